"""The rules by which a client draws images from a trained model."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from fedgenbench.models import latent_density
from fedgenbench.models.base import apply_in_batches, draw_seed
from fedgenbench.models.chunking import chunks

_MIXTURE_COMPONENTS = 10
_EM_STEPS = 25


def sample(
    model: Any, rule: str, examples: Any, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draws one image for each label.

    The rule `model` is the model's own sampler. The others decode draws from a density fitted to
    the latents of the `examples` of each class: `class_mean` is a unit Gaussian around their mean,
    `gaussian` has their covariance too, and `mixture` has ten components.
    """
    if rule == "model":
        parts = [tf.constant(labels[chunk]) for chunk in chunks(len(labels))]
        return np.concatenate([model.sample(p, tf.constant(draw_seed(rng))) for p in parts])
    real = apply_in_batches(model.encode, examples, rng)
    if not np.isfinite(real).all():
        raise FloatingPointError("NaN in the codes of the training examples")
    latents = np.zeros((len(labels), real.shape[1]), np.float32)
    for label in np.unique(labels):
        wanted = labels == label
        latents[wanted] = _draw(model, rule, real[examples.labels == label], wanted.sum(), rng)
    return decode(model, latents, labels)


def _draw(
    model: Any, rule: str, real: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    # A latent vector may end in observed entries, which are resampled rather than modelled.
    learnt, observed = np.split(real, [real.shape[1] - getattr(model, "OBSERVED", 0)], axis=1)
    density = fit_density(rule, functools.partial(latent_density.moments, learnt), rng)
    if rule == "class_mean":
        density = density._replace(covariances=np.eye(learnt.shape[1])[None])
    return np.hstack([latent_density.draw(density, count, rng), rng.choice(observed, count)])


def fit_density(
    rule: str, summed_moments: Callable[[Any], latent_density.Moments], rng: np.random.Generator
) -> latent_density.Mixture:
    components = _MIXTURE_COMPONENTS if rule == "mixture" else 1
    return latent_density.fit(summed_moments, components, _EM_STEPS, rng)


def decode(model: Any, latents: np.ndarray, labels: np.ndarray) -> np.ndarray:
    latents = latents.astype(np.float32)
    parts = [(tf.constant(latents[c]), tf.constant(labels[c])) for c in chunks(len(latents))]
    return np.concatenate([model.decode(*part) for part in parts])
