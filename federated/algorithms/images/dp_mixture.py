"""A private Gaussian mixture for each class, fitted from a few noisy sums."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.federated.algorithms.images.private_moments import Measurement
from fedgenbench.federated.api.client import SCRATCH, Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models.chunking import at_once, chunks
from fedgenbench.models.frequencies import Frequencies
from fedgenbench.models.image_mixture import Basis, ImageMixture
from fedgenbench.models.saturation import MARGIN, widened
from fedgenbench.models.setting import Setting

Pieces = Iterator[tuple[np.ndarray, np.ndarray]]

_SHARES = {
    "the classes' sizes": 0.01,
    "the mean image": 0.015,
    "the distance from it": 0.005,
    "the principal axes": 0.11,
    "the components' centres": 0.12,
    "the components' covariances": 0.74,
}
"""Of the budget's ρ."""

_K_MEANS_STEPS = 4  # The first finds the means of the classes.
_USUAL_DISTANCE = 10.0  # Between images, as `Frequencies` scales them.
_SCALE = 0.27  # Of a sum, as a share of its points' length.
_FLATTENING = 0.2  # An axis is divided by this power of its variance, so that small ones count.
_FREQUENCIES_FOR_AN_AXIS = 6
_MOST_AXES = 128
_MOST_COMPONENTS = 16
_POINTS_AT_ONCE = 4096


class _Axes(NamedTuple):
    """How codes become frequencies; the codes' variances; and the deviation along the last axis."""

    basis: Basis
    variances: np.ndarray
    rest: float


@dataclasses.dataclass(eq=False)
class DpMixture(Protocol):
    """Fits an `ImageMixture` to each class, in one round of several exchanges.

    All that the server learns comes through `private_moments`. A class's noisy size, against the
    noise, decides how many axes and components it can afford.
    """

    privacy_units = "image", "client"
    can_release = True
    settings = {
        "code_size": Setting(0, "Principal axes; 0 to follow the noise.", minimum=0, maximum=256),
        "components": Setting(0, "Of each class; 0 to follow the noise.", minimum=0, maximum=100),
        "margin": MARGIN,
        "spread": Setting(
            1.3, "Widens the components, which come out narrow.", above=0, maximum=10
        ),
        "texture": Setting(1.0, "The strength of noise in place of detail.", minimum=0, maximum=10),
    }
    personalised = False
    gaussian_only = True

    spec: Any
    code_size: int
    components: int
    margin: float
    spread: float
    texture: float

    def __post_init__(self) -> None:
        self._frequencies = Frequencies(self.spec.shape)
        self._share = 1.0  # Of the budget.

    def _images(self, examples: Any) -> Pieces:
        """Widened images and their labels, in at least one piece."""
        for part in chunks(max(1, len(examples)), at_once(self.spec.shape)):
            yield widened(examples[part].images, self.margin), examples.labels[part]

    def _measure(
        self,
        federation: Federation,
        what: str,
        scale: float = _USUAL_DISTANCE,
        groups: int = 1,
        steps: int = 1,
    ) -> Measurement:
        return Measurement(federation, what, self._share * _SHARES[what] / steps, scale, groups)

    def round(self, state: Tree, federation: Federation) -> Tree:
        counts = self._measure(federation, "the classes' sizes", groups=self.spec.classes).means(
            _labels
        )
        sizes = counts.weights.clip(1e-9)
        signal = sizes * math.sqrt(self._share * federation.ledger.budget.rho)
        affordable = np.clip(5 * (signal.sum() / max(len(sizes), 10)) ** (1 / 3), 4, _MOST_AXES)
        axes = self._principal_axes(federation, self.code_size or round(affordable))
        parts = self.components or np.rint((signal / 150) ** 0.6).clip(1, _MOST_COMPONENTS)
        classes = np.repeat(np.arange(len(sizes), dtype=np.int32), np.int32(parts))
        mixtures = self._mixtures(federation, axes.variances, classes)
        return {"sizes": sizes, "basis": list(axes.basis), "rest": axes.rest, "mixtures": mixtures}

    def _principal_axes(self, federation: Federation, size: int) -> _Axes:
        """Leaves each client with the codes of its images."""

        def transform(client: Client, length: int) -> None:
            pieces = (self._frequencies.of(images) for images, _ in self._images(client.examples))
            client.state[SCRATCH] = {"points": np.vstack([p[:, :length].copy() for p in pieces])}

        def encode(client: Client, received: Tree) -> None:
            codes = [points @ received[1] for points, _ in _centred(client, received[0])]
            client.state[SCRATCH] = {"points": np.vstack(codes)}

        length = _FREQUENCIES_FOR_AN_AXIS * size
        federation.run(transform, np.int32(length))
        grey = self._frequencies.of(np.full((1, *self.spec.shape), 0.5, np.float32))[0, :length]
        mean = grey + self._measure(federation, "the mean image").means(_centred, grey).means[0]
        far = self._measure(federation, "the distance from it").means(_distances, mean).means[0, 0]
        scale = _SCALE * np.clip(far, _USUAL_DISTANCE / 20, 4 * _USUAL_DISTANCE)
        found = self._measure(federation, "the principal axes", scale).gaussians(_centred, mean)
        variances = found.variances[0, :size].clip(1e-3 * scale**2)
        axes, stretch = found.axes[0, :, :size], variances**_FLATTENING
        axes = axes * np.sign(axes.sum(axis=0) + 1e-12)  # Or rounding could flip one.
        federation.run(encode, (mean, (axes / stretch).astype(np.float32)))
        basis = Basis(mean.astype(np.float32), (axes * stretch).astype(np.float32))
        return _Axes(basis, variances / stretch**2, math.sqrt(variances[-1]))

    def _mixtures(self, federation: Federation, variances: np.ndarray, classes: np.ndarray) -> Tree:
        """k-means within each class, and then a Gaussian around each centre."""
        scale, what = _SCALE * math.sqrt(variances.sum()), "the components' centres"

        def moved(centres: np.ndarray, owners: np.ndarray) -> np.ndarray:
            step = self._measure(federation, what, scale, len(owners), _K_MEANS_STEPS)
            return centres + step.means(_residuals, (centres, owners)).means

        each = np.unique(classes)
        centres = moved(np.zeros((len(each), len(variances))), each)[classes]
        centres += federation.rng.normal(0, 0.1 * np.sqrt(variances), centres.shape)
        for _ in range(_K_MEANS_STEPS - 1):
            centres = moved(centres, classes)
        last = self._measure(federation, "the components' covariances", scale, len(classes))
        found = last.gaussians(_residuals, (centres, classes))
        wide = self.spread**2 * found.variances.clip(1e-6 * scale**2)
        covariances = (found.axes * wide[:, None]) @ found.axes.transpose(0, 2, 1)
        parts = found.sizes.clip(1e-9), centres + found.means, covariances, centres[:, :0]
        return [[part[classes == label] for part in parts] for label in each]

    def label_weights(self, published: Tree) -> np.ndarray:
        return published["sizes"]

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        basis, length, rng = Basis(*published["basis"]), self._frequencies.count, client.rng
        size = basis.axes.shape[1]
        codes = np.zeros((len(labels), size))
        for label in np.unique(labels):
            mixture = ImageMixture(*published["mixtures"][label])
            codes[labels == label] = mixture.draw(np.count_nonzero(labels == label), rng)[0]
        smooth = self._frequencies.images(basis.decode(codes, length)).clip(0, 1)
        # The detail falls off with frequency, and fades where the image is black or white.
        deviations = self.texture * published["rest"] / np.sqrt(1 + np.arange(length) / size)
        detail = self._frequencies.images(rng.normal(0, deviations, (len(labels), length)))
        return (smooth + 2 * np.sqrt(smooth * (1 - smooth)) * detail).clip(0, 1)


def _labels(client: Client, message: Tree) -> Pieces:
    yield np.zeros((len(client.examples), 0)), client.examples.labels


def _points(client: Client) -> Pieces:
    points, labels = client.state[SCRATCH]["points"], client.examples.labels
    for part in chunks(max(1, len(labels)), _POINTS_AT_ONCE):
        yield points[part].astype(np.float64), labels[part]


def _centred(client: Client, centre: np.ndarray) -> Pieces:
    return ((points - centre, 0 * labels) for points, labels in _points(client))


def _distances(client: Client, centre: np.ndarray) -> Pieces:
    for points, groups in _centred(client, centre):
        yield np.linalg.norm(points, axis=1, keepdims=True), groups


def _residuals(client: Client, message: Tree) -> Pieces:
    """Each code, less the nearest centre of its class."""
    centres, classes = message
    for codes, labels in _points(client):
        nearness = codes @ centres.T - np.square(centres).sum(axis=1) / 2
        nearest = np.where(labels[:, None] == classes, nearness, -np.inf).argmax(axis=1)
        yield codes - centres[nearest], nearest
