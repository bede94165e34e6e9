"""Gaussian mixtures over an autoencoder's latents (Ghosh et al., 2020).

They are fitted from sums alone, so the latents may lie with one client or with many.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import special

from fedgenbench.models.base import draw_seed

tfd = tfp.distributions

_RIDGE = 1e-5  # Relative to the mean variance. Dead latent units leave the covariance singular.


class Mixture(NamedTuple):
    """Weights (components,), means (components, size), covariances (components, size, size)."""

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray


class Moments(NamedTuple):
    """Per component: Σr, Σr·z and the upper triangle of Σr·zzᵀ, r being the responsibilities."""

    counts: np.ndarray
    sums: np.ndarray
    products: np.ndarray


def responsibilities(latents: np.ndarray, mixture: Mixture | None) -> np.ndarray:
    """Each component's share of each latent. Without a mixture, one component takes them all.

    The mixture may be one of the leading entries alone.
    """
    if mixture is None:
        return np.ones((len(latents), 1))
    latents = latents[:, : mixture.means.shape[1]].astype(np.float64)
    # Whitening for all components by matrix products is far quicker than a solve for each.
    roots = np.linalg.cholesky(mixture.covariances)
    whitening = np.linalg.inv(roots)
    white = whitening @ latents.T - whitening @ mixture.means[:, :, None]
    scales = np.log(mixture.weights) - np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
    return special.softmax(scales - np.einsum("kin,kin->nk", white, white) / 2, axis=1)


def moments(latents: np.ndarray, mixture: Mixture | None) -> Moments:
    """The E step."""
    return weighted_moments(latents, responsibilities(latents, mixture))


def weighted_moments(latents: np.ndarray, weights: np.ndarray) -> Moments:
    latents = latents.astype(np.float64)
    rows, columns = np.triu_indices(latents.shape[1])
    products = (weights.T[:, None] * latents.T) @ latents
    return Moments(weights.sum(axis=0), weights.T @ latents, products[:, rows, columns])


def from_moments(total: Moments) -> Mixture:
    """The M step."""
    counts = total.counts + 1e-9  # A component may have lost all its latents.
    components, size = total.sums.shape
    means = total.sums / counts[:, None]
    second = np.zeros((components, size, size))
    rows, columns = np.triu_indices(size)
    second[:, rows, columns] = second[:, columns, rows] = total.products / counts[:, None]
    covariances = second - means[:, :, None] * means[:, None, :]
    weights = counts / counts.sum()
    scale = weights @ np.trace(covariances, axis1=1, axis2=2) / size
    return Mixture(weights, means, covariances + (_RIDGE * scale + 1e-9) * np.eye(size))


def fit(
    summed_moments: Callable[[Mixture | None], Moments],
    components: int,
    steps: int,
    rng: np.random.Generator,
    spread: float = 1.0,
) -> Mixture:
    """Fits one Gaussian, and then, for more components, takes `steps` of EM from draws of it.

    `summed_moments` gives the `moments` of all the latents, wherever they lie. `spread` is as for
    `split`: narrow components part sooner.
    """
    mixture = from_moments(summed_moments(None))
    if components == 1:
        return mixture
    mixture = split(mixture, components, rng, spread)
    for _ in range(steps):
        mixture = from_moments(summed_moments(mixture))
    return mixture


def split(gaussian: Mixture, components: int, rng: np.random.Generator, spread: float) -> Mixture:
    """A start for EM: components at draws from the Gaussian, with this share of its covariance."""
    covariances = np.repeat(spread * gaussian.covariances, components, axis=0)
    weights = np.full(components, 1 / components)
    return Mixture(weights, draw(gaussian, components, rng), covariances)


def draw(mixture: Mixture, count: int, rng: np.random.Generator) -> np.ndarray:
    choice = tfd.Categorical(probs=mixture.weights)
    parts = tfd.MultivariateNormalTriL(mixture.means, tf.linalg.cholesky(mixture.covariances))
    density = tfd.MixtureSameFamily(choice, parts)
    return density.sample(count, seed=draw_seed(rng)).numpy()
