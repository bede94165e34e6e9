"""`DpMixture`, with a part of the budget spent on a mixture of patches, which adds the detail."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.federated.algorithms.images.dp_mixture import DpMixture, Pieces
from fedgenbench.federated.algorithms.images.private_moments import Exact, Measurement
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.models import patch_mixture, saturation, sharpened_mixture
from fedgenbench.models.chunking import at_once, chunks
from fedgenbench.models.gaussians import Gaussians
from fedgenbench.models.image_mixture import Basis, ImageMixture
from fedgenbench.models.patch_mixture import ZONES, Patches, PatchMixture
from fedgenbench.models.setting import Setting
from fedgenbench.models.sharpened_mixture import WholeImages

_STEP_SHARES = 0.14, 0.14, 0.17, 0.5  # Of the patches' budget, for each step of EM.
_COUNTS_SHARE = 0.05
_MOST_SIDE = 64  # Larger images are drawn at this size, and enlarged.
_MOST_COMPONENTS = 32
_DRAWS = 3000  # So many of the server's own images stand for its mixture.
_SCALE = 2.0  # Of a sum of whitened patches.
# In units of the images' contrast. Detail that is fainter decides nothing, and is not magnified.
_CHOOSING_NOISE, _WHITENING_NOISE = 0.07, 0.13
_IMAGES_AT_ONCE = 50


@dataclasses.dataclass(eq=False)
class DpPatches(DpMixture):
    """An image has many patches, so they bear much more noise than whole images do.

    The server fits a second mixture to the patches of its own draws, which costs no privacy. The
    two tell `sharpened_mixture.sample` what those draws lack.
    """

    settings = {name: s for name, s in DpMixture.settings.items() if name != "texture"} | {
        "patch_share": Setting(0.15, "The patches' part of the budget.", minimum=0.01, maximum=0.9),
        "patch_components": Setting(0, "0 to follow the noise.", minimum=0, maximum=256, smoke=2),
        "steps": Setting(8, "Steps from noise to a sample.", minimum=1, maximum=1000, smoke=2),
        "guidance": Setting(1.5, "Multiplies the patches' correction.", minimum=0, maximum=10),
    }

    texture: float = dataclasses.field(default=0.55, init=False)
    patch_share: float
    patch_components: int
    steps: int
    guidance: float

    def __post_init__(self) -> None:
        *sides, channels = self._full_shape = self.spec.shape
        shrink = min(1, _MOST_SIDE / max(sides))
        shape = *(math.ceil(shrink * side) for side in sides), channels
        self.spec = dataclasses.replace(self.spec, shape=shape)
        super().__post_init__()
        self._share = 1 - self.patch_share

    def _images(self, examples: Any) -> Pieces:
        for part in chunks(max(1, len(examples)), at_once(self._full_shape, _IMAGES_AT_ONCE)):
            images = _resized(examples[part].images, self.spec.shape, "area")
            yield saturation.widened(images, self.margin), examples.labels[part]

    def round(self, state: Tree, federation: Federation) -> Tree:
        state, rng = super().round(state, federation), federation.rng
        sizes, mixtures = state["sizes"], [ImageMixture(*parts) for parts in state["mixtures"]]
        rest = self.texture * state["rest"]
        whole = WholeImages.of(self.spec.shape, Basis(*state["basis"]), mixtures, rest)
        labels = rng.choice(len(sizes), _DRAWS, p=sizes / sizes.sum())
        pieces = (labels[part] for part in chunks(_DRAWS, _IMAGES_AT_ONCE))
        draws = [(whole.draw(some, rng), some) for some in pieces]

        signal = sizes.sum() * math.sqrt(self.patch_share * federation.ledger.budget.rho)
        count = self.patch_components or int(np.clip(math.sqrt(signal / 30), 1, _MOST_COMPONENTS))
        blurred = np.vstack([images for images, _ in draws[:10]])
        guess = patch_mixture.first_guess(blurred, count, rng)

        def of_client(client: Client) -> Pieces:
            return ((2 * images - 1, labels) for images, labels in self._images(client.examples))

        privately = Measurement(federation, "the patches", self.patch_share, _SCALE)
        fit = _Fit(privately, of_client, self.spec, whole.contrast)
        real = fit.mixture(guess, _STEP_SHARES)
        exactly = Exact(**vars(privately))
        fit = dataclasses.replace(fit, measurement=exactly, images_of=lambda _: iter(draws))
        drawn = fit.mixture(Gaussians(*real[:3]), _STEP_SHARES[:2])
        return {"sizes": sizes, "whole": list(whole), "real": list(real), "drawn": list(drawn)}

    def sample(self, published: Tree, client: Client, labels: np.ndarray) -> np.ndarray:
        whole = WholeImages(*published["whole"])
        real, drawn = (PatchMixture(*published[name]) for name in ("real", "drawn"))
        rest = self.steps, self.guidance, client.rng
        images = sharpened_mixture.sample(whole, real, drawn, labels, *rest)
        return _resized(images, self._full_shape, "bicubic").clip(0, 1)


@dataclasses.dataclass(frozen=True)
class _Fit:
    """Fits a `PatchMixture` by hard EM, to images around [−1, 1], from shares of a `measurement`.

    A message has the grid's offset, the images' contrast, the logarithms of the components'
    chances, and `Gaussians`.
    """

    measurement: Measurement
    images_of: Callable[[Client], Pieces]
    spec: Any
    contrast: float

    def mixture(self, gaussians: Gaussians, shares: Sequence[float]) -> PatchMixture:
        count = len(gaussians.means)
        chances = np.full(count, 1 / count)
        for share in shares:
            step = self._part("covariances", share, count)
            found = step.gaussians(self._whitened, self._message(chances, gaussians))
            # The sums are of whitened patches, so that the noise is small in every direction.
            back = np.linalg.inv(_whitening(gaussians, self.contrast)).swapaxes(1, 2)
            means = gaussians.means + np.einsum("kij,kj->ki", back, found.means)
            axes = back @ found.axes
            gaussians = Gaussians.of(means, (axes * found.variances[:, None]) @ axes.swapaxes(1, 2))
            chances = found.weights / found.weights.sum()

        last = self._part("counts", _COUNTS_SHARE, self.spec.classes)
        sums, sigma = last.sums(self._counted, self._message(chances, gaussians))
        cells = (sums[:, 1:] - sigma).clip(0).reshape(-1, ZONES, count)
        cells += count * chances * (0.3 * sigma + 1e-3 * cells.mean())  # None is ruled out.
        log_priors = np.log(cells / cells.sum(axis=2, keepdims=True)).astype(np.float32)
        return PatchMixture(*gaussians, log_priors)

    def _part(self, what: str, share: float, groups: int) -> Measurement:
        whole = self.measurement
        named = f"{whole.what}' {what}"
        return dataclasses.replace(whole, what=named, share=whole.share * share, groups=groups)

    def _message(self, chances: np.ndarray, gaussians: Gaussians) -> Tree:
        offset = self.measurement.federation.rng.integers(2**16, size=2)
        return offset, np.float64(self.contrast), np.log(chances), *gaussians

    def _assigned(self, client: Client, message: Tree) -> Iterator[tuple[np.ndarray, ...]]:
        """Patches, their components, the images' labels, and the patches' zones."""
        offset, contrast, log_priors, *parts = message
        grid, gaussians = Patches(self.spec.shape, offset), Gaussians(*parts)
        for images, labels in self.images_of(client):
            # In float32, rounding could let one image change the component of another's patch.
            patches = grid.of(images.astype(np.float64))
            chosen = gaussians.likeliest(patches, _CHOOSING_NOISE * contrast, log_priors)
            yield patches, chosen, labels, grid.zones

    def _whitened(self, client: Client, message: Tree) -> Pieces:
        whitening = _whitening(gaussians := Gaussians(*message[3:]), message[1])
        for patches, chosen, *_ in self._assigned(client, message):
            yield gaussians.centred(patches, chosen, whitening), chosen

    def _counted(self, client: Client, message: Tree) -> Pieces:
        """For each image, how many of its patches in each zone have each component."""
        count = len(message[2])
        for _, chosen, labels, zones in self._assigned(client, message):
            cells = np.zeros((len(labels), ZONES * count))
            np.add.at(cells, (np.arange(len(labels))[:, None], zones * count + chosen), 1)
            yield cells, labels


def _whitening(gaussians: Gaussians, contrast: float) -> np.ndarray:
    return gaussians.whitening(_WHITENING_NOISE * float(contrast)).astype(np.float64)


def _resized(images: np.ndarray, shape: Sequence[int], method: str) -> np.ndarray:
    if images.shape[1:] == tuple(shape):
        return images
    return tf.image.resize(images, shape[:2], method).numpy().round(4)  # So that white stays 1.
