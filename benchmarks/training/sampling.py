"""Draws synthetic data from a trained generator, and checks what it returns."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import tensorflow as tf
import tree

from fedgenbench.data.examples import DataSpec, Examples, ExportedImages, concatenate
from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.aggregators.aggregator import PRIVATE_BUFFERS
from fedgenbench.federated.algorithms.averaging.custom import Averaging
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.api import abilities
from fedgenbench.federated.api.client import Client, Server, Tree, WatchedClient
from fedgenbench.federated.api.errors import DivergenceError, InterfaceError
from fedgenbench.federated.api.population import Population, TaskPopulation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models import sampling as rules
from fedgenbench.models.base import apply_in_batches, draw_seed
from fedgenbench.models.chunking import at_once, chunks

T = TypeVar("T")
_PARTS_AT_ONCE = 16
_TRIED = 2


@dataclasses.dataclass(frozen=True)
class TrainedGenerator:
    """A generator after training, as a benchmark samples and scores it.

    A benchmark counts users. Each is a client, except in a pooled run, where one serves them all.

    Attributes:
      protocol: The method.
      population: Its clients, with their states.
      state: The server's.
      round: Names the clients' random streams and, in a stream of tasks, picks their data.
    """

    protocol: Protocol
    population: Population
    state: Tree
    round: int = 0

    @property
    def personalised(self) -> bool | None:
        """As the protocol says; and true if privacy has kept statistics of the model on clients."""
        if self.protocol.personalised is not None:
            return self.protocol.personalised
        keep = self.population.map_clients("kept", lambda client: client._keeps(PRIVATE_BUFFERS))
        return any(keep) or None

    def client(self, user: int, stream: int | str, task: int = 0) -> Client:
        """A client that is asked to serve `task`, while it holds the data of its current one."""
        client = self.population.client(user % len(self.population), self.round, stream)
        return dataclasses.replace(client, task=min(task, client.task))

    def model(self, user: int, task: int = 0) -> Any:
        """Only for use inside `map_users`, since it may be made of the client's state."""
        client = self.client(user, "model", task)
        if isinstance(self.population, TaskPopulation):  # There it is the model that is ranked.
            client = WatchedClient.of(client, self.population.touched)
        return self.protocol.model(self.protocol.publish(self.state), client)

    def any_model(self, user: int, task: int = 0) -> Any:
        """`model`, or failing that a `table_model`."""
        protocol, model = self.protocol, self.model(user, task)
        if model is not None or not isinstance(protocol, abilities.HasTableModel):
            return model
        if isinstance(self.protocol, abilities.KeepsTablesOnClients):
            return protocol.table_model(self.protocol.table_state(self.client(user, "model")))
        return protocol.table_model(self.state)

    def touched(self) -> set[str]:
        """Which of a client's `examples` and `state` sampling has read so far, on any machine."""
        if isinstance(self.protocol, abilities.KeepsTablesOnClients):
            return {"state"}
        return set().union(*self.population.runtime.process_group.gather(self.population.touched))

    def parameters(self) -> int:
        """The numbers in the model that serves a client, or else in all that it samples from."""
        protocol, published = self.protocol, self.protocol.publish(self.state)
        reads_state = "state" in self.touched()

        def count(client: Client) -> int:
            held = published, client.state if reads_state else ()
            if isinstance(protocol, Strategy):
                held = protocol.weights(published, client), ()
            return sum(np.size(leaf) for leaf in tree.flatten(held) if leaf is not None)

        users = range(len(self.population) if reads_state else 1)
        last = self.population.tasks - 1
        return int(max(self.map_users(lambda user: count(self.client(user, 0, last)), users)))

    def frozen_parameters(self) -> int | None:
        """How many of those are frozen, if the protocol trains a model that tells."""
        if not (strategy := _strategy_of(self.protocol)) or strategy.trainer.factory.sends_frozen:
            return None
        model = strategy.trainer.factory.prototype
        return sum(array.size for array in itertools.compress(model.initial_weights, model.frozen))

    def map_users(self, function: Callable[[int], T], users: Sequence[int]) -> list[T]:
        """`function(i)` for each i, in parallel, each on the machine that serves `users[i]`."""
        return self.population.map_on_hosts(
            function, [user % len(self.population) for user in users]
        )

    def map_models(self, function: Callable[[Any, int], T], clients: Sequence[int]) -> list[T]:
        """Scores the model that serves each client, in parallel.

        Args:
          function: Takes the model and the client's index. The model has any of `Model`'s optional
            methods, or is None. It must not be kept.
          clients: Their indices.

        Returns:
          What `function` returned for each of them.
        """
        return self.map_users(lambda i: function(self.model(clients[i]), clients[i]), clients)

    def query_model(self, query: Callable[[Any], T]) -> T:
        """Something about the first user's model."""
        return self.map_models(lambda model, _: query(model), [0])[0]

    def sample(
        self,
        counts: Sequence[int],
        *,
        stream: int | str = "samples {}",
        tasks: int = 1,
        examples: Sequence[Examples] = (),
        form: str = "",
        labels: Sequence[np.ndarray] = (),
    ) -> list[Examples]:
        """Has each client draw images, labelled like its own, and checks them.

        Args:
          counts: How many each client draws; with several `tasks`, for each of them in turn.
          stream: Names the randomness. A `{}` stands for the position in `counts`.
          tasks: How many tasks each client serves.
          examples: Each user's, where one client holds those of all.
          form: `binary` (thresholded), `bernoulli` (drawn) or `grey`; by default, like the data.
          labels: The classes to draw for each of `counts`, in place of the client's own.

        Returns:
          The images for each of `counts`.
        """

        def draw(position: int) -> Examples:
            user, task = divmod(position, tasks)
            name: int | str = stream.format(position) if isinstance(stream, str) else stream
            client = self.client(user, name, task)
            client.examples = examples[user] if examples else client.examples
            if not counts[position]:
                return client.examples[:0]
            count, spec = counts[position], client.examples.spec
            wanted = (
                labels[position] if labels else client.rng.choice(client.examples.labels, count)
            )
            stored = dataclasses.replace(spec, binary=form != "grey") if form else spec

            def of_chunk(chunk: slice) -> Examples:
                images, classes = self.draw_images(client, len(wanted[chunk]), wanted[chunk])
                if form == "bernoulli":
                    images = client.rng.random(images.shape, np.float32) < images
                return Examples.from_images(stored, images, classes)

            return concatenate(
                list(map(of_chunk, chunks(count, at_once(spec.shape, max(count, 500)))))
            )

        return self.map_users(draw, [position // tasks for position in range(len(counts))])

    def draw_images(
        self, client: Client, count: int, labels: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """One client's images, as the generator returned them, and their labels."""
        if labels is None:
            labels = client.rng.choice(client.examples.labels, count)
        watched = WatchedClient.of(client, self.population.touched)
        return self._checked_sample(watched, labels, client.examples.spec), labels

    def sample_on_server(self, spec: DataSpec, labels: np.ndarray) -> Examples:
        """One image for each label, from the published state alone."""
        parts = chunks(len(labels), at_once(spec.shape))
        none = Examples.from_images(spec, np.zeros((0, *spec.shape)), labels[:0])
        packed = np.empty((len(labels), none.packed.shape[1]), np.uint8)

        def draw(first: int, offset: int) -> np.ndarray:
            part = first + offset
            server = Server(0, None, {}, self.round, 0, self.population.seed, f"server {part}")
            images = self._checked_sample(server, labels[parts[part]], spec)
            return Examples.from_images(spec, images, labels[parts[part]]).packed

        for first in range(0, len(parts), _PARTS_AT_ONCE):  # Or all would be in memory twice.
            wave = parts[first : first + _PARTS_AT_ONCE]
            drawn = self.map_users(functools.partial(draw, first), [0] * len(wave))
            packed[wave[0].start : wave[-1].stop] = np.concatenate(drawn)
        return Examples(spec, packed, labels.astype(np.int32))

    def _checked_sample(self, client: Client, labels: np.ndarray, spec: DataSpec) -> np.ndarray:
        images = self.protocol.sample(self.protocol.publish(self.state), client, labels)
        rule = getattr(self.protocol, "sampling_rule", "model")
        method = "sample" if rule == "model" else "decode"
        return checked_images(method, images, len(labels), spec)


def _strategy_of(protocol: Protocol) -> Strategy | None:
    """What trains its model, if it has one."""
    inner = protocol._fedavg if isinstance(protocol, Averaging) else protocol
    return inner if isinstance(inner, Strategy) else None


def checked_images(method: str, returned: Any, count: int, spec: DataSpec) -> np.ndarray:
    """Grey images may lack their last axis."""
    images, shape = np.asarray(returned), (count, *spec.shape)
    if images.shape not in (shape, shape[:-1] if shape[-1] == 1 else shape):
        raise InterfaceError(method, f"returned shape {images.shape}, where {shape} was asked for.")
    if not np.isfinite(images).all():
        raise DivergenceError(f"NaN or infinity in what `{method}` returned")
    if images.min() < 0 or images.max() > 1:
        span = f"{images.min():.3g} to {images.max():.3g}"
        raise InterfaceError(method, f"must return pixels in [0, 1], but they span {span}.")
    return images.reshape(shape)


def draw_rows(
    protocol: Protocol, state: Tree, spec: TableSpec, count: int, rng: np.random.Generator
) -> np.ndarray:
    return _checked_rows(protocol.sample_rows(state, count, rng), count, spec)


def _checked_rows(returned: Any, count: int, spec: TableSpec) -> np.ndarray:
    rows, shape = np.asarray(returned), (count, len(spec.sizes))
    if rows.shape != shape or rows.dtype.kind not in "iu":
        raise InterfaceError(
            "sample_rows",
            f"returned {rows.dtype} of shape {rows.shape}, where whole numbers of shape {shape} "
            "were asked for.",
        )
    if (outside := ((rows < 0) | (rows >= spec.sizes)).any(axis=0)).any():
        raise InterfaceError("sample_rows", f"returned no code of {spec.names[outside.argmax()]}.")
    return rows.astype(np.int16)


def try_untrained(protocol: Protocol, spec: Any) -> None:
    """Draws from a model before it trains, so that a faulty sampler costs no training."""
    method = "sample_rows" if isinstance(spec, TableSpec) else "sample"
    own_sampler = not getattr(protocol, method).__module__.startswith("fedgenbench.")
    if own_sampler or not (strategy := _strategy_of(protocol)):
        return
    factory, rng = strategy.trainer.factory, np.random.default_rng(0)
    model = factory.with_weights(factory.prototype.initial_weights).model
    if factory.tabular:
        _checked_rows(model.sample_rows(_TRIED, tf.constant(draw_seed(rng))), _TRIED, spec)
        return
    labels = np.zeros(_TRIED, np.int32)
    if strategy.sampling_rule == "model":
        images = rules.sample(model, "model", None, labels, rng)
    else:
        blank = Examples.from_images(spec, np.zeros((_TRIED, *spec.shape)), labels)
        codes = apply_in_batches(model.encode, blank, rng)
        method, images = "decode", rules.decode(model, codes, labels)
    with contextlib.suppress(DivergenceError):  # Many steps of a random network may overflow.
        checked_images(method, images, _TRIED, spec)


def even_counts(count: int, parts: int) -> list[int]:
    return [count // parts + (part < count % parts) for part in range(parts)]


def counts_by_size(count: int, sizes: Any) -> list[int]:
    ends = np.cumsum(sizes)
    return np.diff(np.rint(ends / ends[-1] * count), prepend=0).astype(int).tolist()


def as_arrays(per_client: Sequence[Examples]) -> dict[str, Any]:
    """The contents of `synthetic.npz`. `numpy.asarray` makes the images an array."""
    labels = np.concatenate([part.labels for part in per_client])
    clients = np.repeat(np.arange(len(per_client), dtype=np.int32), list(map(len, per_client)))
    return {"images": ExportedImages(per_client), "labels": labels, "clients": clients}
