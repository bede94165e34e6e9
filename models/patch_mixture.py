"""A Gaussian mixture of the overlapping patches of images (Zoran and Weiss, 2011)."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.models.frequencies import Frequencies
from fedgenbench.models.gaussians import Gaussians

_SIDE = 8
_MOST_VALUES = 96  # Of a patch. In colour, its finest frequencies are left out.
_BANDS = 4  # Along a side of the image.

ZONES = _BANDS**2
"""The regions of an image, each of which has its own chances of the components."""


class Patches:
    """Cuts images of one shape into squares that overlap by half, as vectors of frequencies.

    An `offset` moves the grid down and to the right. The patches at the border stay inside.
    """

    def __init__(self, shape: Sequence[int], offset: Sequence[int]) -> None:
        self._shape, self._side = tuple(shape), min(_SIDE, math.ceil(min(shape[:2]) / 2))
        stride, rooms = math.ceil(self._side / 2), np.array(shape[:2]) - self._side
        starts = (
            np.unique(np.arange(shift % stride - stride, room + stride, stride).clip(0, room))
            for room, shift in zip(rooms, offset, strict=True)
        )
        self._corners = np.array(list(itertools.product(*starts)))
        self.zones = (self._corners * _BANDS // (rooms + 1)) @ [_BANDS, 1]
        frequencies = Frequencies((self._side, self._side, shape[2]), _MOST_VALUES)
        waves = frequencies.images(frequencies.scale * np.eye(frequencies.count))
        self._waves = waves.reshape(frequencies.count, -1)

    def of(self, images: np.ndarray) -> np.ndarray:
        """Of shape (images, patches, frequencies)."""
        side, (count, values) = self._side, self._waves.shape
        squares = np.stack([images[:, y : y + side, x : x + side] for y, x in self._corners], 1)
        return (squares.reshape(-1, values) @ self._waves.T).reshape(*squares.shape[:2], count)

    def images(self, patches: np.ndarray) -> np.ndarray:
        """A pixel is a mean over its patches, of which those centred on it count most."""
        side = self._side
        hill = np.sin(np.pi * (np.arange(side, dtype=np.float32) + 0.5) / side)
        window = np.outer(hill, hill)[..., None]
        squares = patches.reshape(-1, len(self._waves)) @ self._waves
        squares = window * squares.reshape(*patches.shape[:2], side, side, -1)
        total, weight = np.zeros((len(patches), *self._shape), "f"), np.zeros(self._shape, "f")
        for index, (y, x) in enumerate(self._corners):
            total[:, y : y + side, x : x + side] += squares[:, index]
            weight[y : y + side, x : x + side] += window
        return total / weight


class PatchMixture(NamedTuple):
    """`Gaussians`, and the logarithms of their chances, of shape (classes, zones, components)."""

    means: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    log_priors: np.ndarray

    def denoised(
        self, patches: np.ndarray, sigma: float, labels: np.ndarray, zones: np.ndarray
    ) -> np.ndarray:
        log_priors = self.log_priors[labels[:, None], zones]
        return Gaussians(*self[:3]).denoised(patches, sigma, log_priors)


def first_guess(images: np.ndarray, count: int, rng: np.random.Generator) -> Gaussians:
    """Components for edges of every direction, from blurred `images` that are given some.

    EM would need many steps to tell edges apart by itself, and each private step costs budget.
    """
    brightness = images.mean(axis=3, keepdims=True)
    light = brightness > np.median(brightness, axis=(1, 2), keepdims=True)
    tones = [
        (images * part).sum((1, 2), keepdims=True) / part.sum((1, 2), keepdims=True).clip(1)
        for part in (light, ~light)
    ]
    sharp = (0.2 * images + 0.8 * np.where(light, tones[0], tones[1])).astype(np.float32)
    points = np.concatenate(Patches(images.shape[1:], (0, 0)).of(sharp))
    shapes = points[:, images.shape[3] :]  # Without the patch's mean colour.
    lengths = np.linalg.norm(shapes, axis=1) + 1e-6
    seeds = rng.choice(len(points), count, p=lengths / lengths.sum())
    nearest = np.abs(shapes @ (shapes[seeds] / lengths[seeds, None]).T).argmax(axis=1)
    centred = points - points.mean(axis=0)
    shared = 0.01 * centred.T @ centred / len(points)
    groups = (centred[nearest == index] for index in range(count))
    covariances = [shared + group.T @ group / max(1, len(group)) for group in groups]
    return Gaussians.of(np.tile(points.mean(axis=0), (count, 1)), np.array(covariances))
