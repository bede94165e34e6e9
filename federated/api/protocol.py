"""The base class of every federated generator."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from fedgenbench.federated.api.client import Client, Tree

if TYPE_CHECKING:  # Defining a protocol needs no TensorFlow.
    from fedgenbench.federated.api.federation import Federation


class Protocol:
    """A generator, written as the exchanges between a server and its clients.

    It is built as `Protocol(spec, **settings)`, with the global random generators seeded by the
    run. Whatever changes during a run belongs in the server's state or a client's, which are
    checkpointed, and never in `self`. Further optional methods are listed in
    `fedgenbench.federated.api.abilities`.

    Args:
      spec: Describes the data: a `DataSpec` for images, or a `TableSpec` for tables.
    """

    settings: ClassVar[dict[str, Any]] = {}
    """The constructor's keyword arguments, each a `Setting`. Users set them as `model.<name>`."""

    takes: ClassVar[Sequence[str]] = ()
    """Which of `images`, `tasks` and `tables` it accepts. By default, inferred from its methods."""

    outside_data: ClassVar[str] = ""
    """Names any data or pretrained weights that it uses besides its clients'. It is then ranked
    only among such rows."""

    privacy_units: ClassVar[Sequence[str]] = ()
    """Which of `image` and `client` it protects, the default first. With any, it gets the settings
    `privacy.epsilon`, `.delta` and `.unit` on images, and a ledger. On tables it always has one."""

    gaussian_only: ClassVar[bool] = False
    """True if it never calls `ledger.selection`. Gaussian noise alone is priced exactly, so the
    same ε then gives a larger `budget.rho`: by 18% at ε = 1 and δ = 10⁻⁵."""

    rounds: int = 1
    """How many times `round` is called; in a stream of tasks, for each task."""

    parallel: bool | None = None
    """Whether several clients may run its steps, `sample` and `model` at once. By default they do,
    unless its attributes hold a TensorFlow or PyTorch model, which they would share."""

    personalised: bool | None = None
    """True if `sample` needs a client's data or state. If False, the server draws the images, and
    the `client` that `sample` gets has only an `rng`. If it is not set, `federated_images` takes it
    to be False, and the other benchmarks sample on the clients."""

    # Built-in methods also declare these, which are not public.
    never_private: ClassVar[str] = ""  # Why noise on its sums would not make it private.
    can_release: ClassVar[bool] = False  # It measures few enough sums for OpenDP's samplers.
    one_cohort: ClassVar[bool] = False  # The same clients take part from start to end.
    trains_alone: ClassVar[bool] = False  # Nothing is ever sent.
    most_pixels: ClassVar[int | None] = None

    def __init__(self, spec: Any) -> None:
        self.spec = spec

    def initial_state(self, federation: "Federation") -> Tree:
        """Makes the server's state before the first round.

        Args:
          federation: The clients, in round 0. Exchanges are allowed, and counted.

        Returns:
          Arrays and numbers, nested in lists, tuples and dictionaries. By default, `{}`.
        """
        return {}

    def round(self, state: Tree, federation: "Federation") -> Tree:
        """Runs one round of training.

        Args:
          state: The server's state after the previous round.
          federation: The clients, with which it may make any number of exchanges.

        Returns:
          The server's new state.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `round`.")

    def finished(self, state: Tree) -> bool:
        """Decides whether to stop training early.

        Args:
          state: The server's current state.

        Returns:
          True to skip the remaining rounds. By default, False.
        """
        return False

    def publish(self, state: Tree) -> Tree:
        """Selects what a client needs from the server in order to sample.

        Args:
          state: The server's current state.

        Returns:
          What `sample` and `model` receive as `published`. By default, the whole state.
        """
        return state

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        """Draws synthetic images. Runs on a client, or on the server: see `personalised`.

        Args:
          published: The result of `publish`.
          client: The client that draws them. Use `client.rng` for randomness.
          labels: The class of each image to draw.

        Returns:
          Pixels in [0, 1], of shape (len(labels), height, width, channels).
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `sample`.")

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        """Draws a synthetic table. Runs on the server, and replaces `sample` for tables.

        Args:
          state: The server's current state.
          count: How many rows to draw.
          rng: The source of randomness.

        Returns:
          Each cell's category, as integers of shape (count, columns).
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `sample_rows`.")

    def model(self, published: Tree, client: Client) -> Any:
        """Gives the model that serves a client, for metrics that need more than samples.

        Args:
          published: The result of `publish`.
          client: The client whose model is scored.

        Returns:
          An object with any of `Model`'s optional methods, such as `log_likelihood`; or None,
          the default, which leaves those metrics out.
        """
        return None
