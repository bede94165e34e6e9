"""A Gaussian mixture for each class, fitted by EM from sums over the clients."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models import latent_density
from fedgenbench.models.chunking import chunks
from fedgenbench.models.frequencies import PCA_FREQUENCIES, Frequencies
from fedgenbench.models.image_mixture import Basis, ImageMixture, Sums, expectation, maximisation
from fedgenbench.models.latent_density import Mixture
from fedgenbench.models.saturation import MARGIN
from fedgenbench.models.setting import Setting

_EM_SIZE = 12
_FEWEST_IMAGES = 50  # For each component.
_FIRST_SPREAD = 0.5


@dataclasses.dataclass(eq=False)
class FederatedGmm(Protocol):
    """Fits an `ImageMixture` to each class.

    The first round finds the principal axes, and one Gaussian for each class. Every later round is
    a step of EM. To save traffic, all but the last work on the leading axes alone. The server sees
    only sums, so it does not matter how the images are divided among the clients.
    """

    one_cohort = True
    settings = {
        "code_size": Setting(128, "Principal axes.", minimum=1, maximum=4096, smoke=16),
        "components": Setting(100, "Of all classes together; fewer on small data.", minimum=1),
        "margin": MARGIN,
        "texture": Setting(0.0, "The share of the finer detail to add.", minimum=0, maximum=1),
        "training.rounds": Setting(12, "One of PCA, and then of EM.", minimum=1, smoke=3),
    }
    personalised = False

    spec: Any
    code_size: int
    components: int
    margin: float
    texture: float
    participation: float
    rounds: int

    def __post_init__(self) -> None:
        self._frequencies = Frequencies(self.spec.shape)

    def initial_state(self, federation: Federation) -> Tree:
        return {"members": np.array(federation.random_cohort(self.participation).members)}

    def round(self, state: Tree, federation: Federation) -> Tree:
        cohort = federation.cohort(state["members"])
        if federation.round == 1:
            state = state | self._start(cohort)
            if self.rounds > 1:
                return state
        step = self._whole_sums if federation.round == self.rounds else _leading_sums
        totals = _summed(cohort, step, [mixture[:3] for mixture in state["mixtures"]])
        federation.log(examples=round(sum(total.counts.sum() for total in totals)))
        return state | {"mixtures": [list(maximisation(total)) for total in totals]}

    def fit(self, cohort: Federation) -> tuple[Basis, list[Sums]]:
        """The exchanges of all rounds at once. Returns the basis, and each class's last sums."""
        state = self._start(cohort)
        mixtures = [mixture[:3] for mixture in state["mixtures"]]
        for _ in range(self.rounds - 2):
            mixtures = [[*maximisation(t)[:3]] for t in _summed(cohort, _leading_sums, mixtures)]
        return Basis(*state["basis"]), _summed(cohort, self._whole_sums, mixtures)

    def _vectors(self, examples: Any) -> Iterator[np.ndarray]:
        return self._frequencies.in_pieces(examples, self.margin)

    def _by_class(self, client: Client) -> Iterator[Iterator[np.ndarray]]:
        labels = client.examples.labels
        return (self._vectors(client.examples[labels == c]) for c in range(self.spec.classes))

    def _start(self, cohort: Federation) -> Tree:
        length = max(PCA_FREQUENCIES, self.code_size)

        def moments(client: Client, message: None) -> list[Sums]:
            parts = (vectors[:, :length] for vectors in self._vectors(client.examples))
            return [_added(expectation(part, part[:, :0], None) for part in parts)]

        def encode(client: Client, received: Tree) -> list[Sums]:
            basis = Basis(*received)
            codes = [np.vstack(list(map(basis.encode, parts))) for parts in self._by_class(client)]
            leading = [of_class[:, :_EM_SIZE].copy() for of_class in codes]
            client.state[SCRATCH] = {"basis": received, "codes": leading}
            return [expectation(of_class, of_class[:, :0], None) for of_class in leading]

        (total,) = _summed(cohort, moments)
        basis, images = list(Basis.fit(total.moments, self.code_size)), round(total.counts[0])
        per_image, mixtures = min(self.components / max(images, 1), 1 / _FEWEST_IMAGES), []
        for of_class in _summed(cohort, encode, basis):
            count = max(1, round(of_class.counts[0] * per_image))
            gaussian = maximisation(of_class).of_codes
            mixture = latent_density.split(gaussian, count, cohort.rng, _FIRST_SPREAD)
            mixtures.append([part.astype(np.float32) for part in (*mixture, np.zeros((count, 0)))])
        cohort.log(examples=images)
        return {"basis": basis, "mixtures": mixtures}

    def _whole_sums(self, client: Client, mixtures: Sequence[Tree]) -> list[Sums]:
        basis = Basis(*client.state[SCRATCH]["basis"])

        def of_part(vectors: np.ndarray, mixture: Tree) -> Sums:
            codes = basis.encode(vectors)
            residuals = vectors - basis.decode(codes, vectors.shape[1])
            return expectation(codes, residuals, Mixture(*mixture))

        pairs = zip(self._by_class(client), mixtures, strict=True)
        return [_added(of_part(part, mixture) for part in parts) for parts, mixture in pairs]

    def publish(self, state: Tree) -> Tree:
        return state["basis"], state["mixtures"]

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        basis, length = Basis(*published[0]), self._frequencies.count
        vectors = np.zeros((len(labels), length), np.float32)
        for label in np.unique(labels):
            wanted = np.flatnonzero(labels == label)
            codes, residuals = ImageMixture(*published[1][label]).draw(len(wanted), client.rng)
            vectors[wanted] = basis.decode(codes, length)
            vectors[wanted, : residuals.shape[1]] += self.texture * residuals
        return self._frequencies.images(vectors).clip(0, 1)


def _leading_sums(client: Client, mixtures: Sequence[Tree]) -> list[Sums]:
    pairs = zip(client.state[SCRATCH]["codes"], mixtures, strict=True)
    return [expectation(codes, codes[:, :0], Mixture(*mixture)) for codes, mixture in pairs]


def _added(parts: Iterable[Sums]) -> Sums:
    return functools.reduce(lambda total, part: Sums(*map(np.add, total, part)), parts)


def _summed(
    cohort: Federation, step: Callable[[Client, Tree], list[Sums]], message: Tree = None
) -> list[Sums]:
    """Adds up the clients' lists of sums, which travel in the form of `_centred`."""

    def reply(client: Client, received: Tree) -> list[np.ndarray]:
        return [array for sums in step(client, received) for array in _centred(sums)]

    flat = [part.astype(np.float64) for part in cohort.sum(reply, message, decode=_uncentred)]
    return [Sums(*flat[part]) for part in chunks(len(flat), len(Sums._fields))]


def _centred(sums: Sums) -> list[np.ndarray]:
    """Counts, means, covariances and variances. The last two lose little in float16."""
    means, products, squares = (part / sums.counts.clip(1e-9)[:, None] for part in sums[1:])
    rows, columns = np.triu_indices(means.shape[1])
    covariances = products - means[:, rows] * means[:, columns]
    exact, rounded = (sums.counts, means), (covariances, squares)
    return [*(a.astype(np.float32) for a in exact), *(a.astype(np.float16) for a in rounded)]


def _uncentred(reply: Sequence[tf.Tensor]) -> list[tf.Tensor]:
    arrays = [tf.cast(array, tf.float32) for array in reply]
    sums = []
    for part in chunks(len(arrays), len(Sums._fields)):
        counts, means, covariances, squares = arrays[part]
        rows, columns = (index.astype(np.int32) for index in np.triu_indices(means.shape[1]))
        products = covariances + tf.gather(means, rows, axis=1) * tf.gather(means, columns, axis=1)
        sums += [counts, *(counts[:, None] * mean for mean in (means, products, squares))]
    return sums
