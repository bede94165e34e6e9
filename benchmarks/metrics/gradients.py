"""Measures how unlike the clients' gradients are, which is what shuffling is meant to lower."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import classifiers
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Client
from fedgenbench.federated.runtime.meter import Meter
from fedgenbench.models.base import Batch
from fedgenbench.models.chunking import chunks

METRICS = (
    Metric("gradient_dissimilarity", "lower", "ζ²: how far clients' gradients lie apart."),
    Metric("gradient_noise", "lower", "σ²: how far a batch's gradient lies from its client's."),
    Metric("gradient_bias", "lower", "δ²: how far the synthetic gradient lies from the real one."),
)
_MOST_NOISE_BATCHES = 32

Gradient = Callable[[Examples], np.ndarray]


class ClientGradients(NamedTuple):
    """Exact gradients of a client's mean loss, and the mean squared error of a batch's."""

    real: np.ndarray
    synthetic: np.ndarray
    mixed: np.ndarray
    noise: float


def client_gradients(
    gradient: Gradient,
    real: Examples,
    synthetic: Examples,
    noise_batches: tuple[int, int],
    rng: np.random.Generator,
) -> ClientGradients:
    """The noise is measured on `noise_batches`: so many, of such a size."""

    def summed(examples: Examples) -> np.ndarray:
        parts = [examples[chunk] for chunk in chunks(len(examples))]
        return np.sum([len(part) * gradient(part).astype(np.float64) for part in parts], axis=0)

    everything = concatenate([real, synthetic])
    of_real = summed(real)
    of_synthetic = summed(synthetic) if len(synthetic) else 0 * of_real
    mixed = (of_real + of_synthetic) / len(everything)
    batches = rng.integers(len(everything), size=noise_batches)
    noise = np.mean([np.square(gradient(everything[batch]) - mixed).sum() for batch in batches])
    return ClientGradients(of_real / len(real), of_synthetic / max(len(synthetic), 1), mixed, noise)


def scores(clients: Sequence[ClientGradients], sizes: Any = (None, None)) -> dict[str, float]:
    """The bias is between all real and all synthetic images, of which clients have `sizes`."""
    real, synthetic, mixed, noise = map(np.array, zip(*clients, strict=True))
    bias = np.average(synthetic, 0, sizes[1]) - np.average(real, 0, sizes[0])
    return {
        "gradient_dissimilarity": np.square(mixed - mixed.mean(axis=0)).sum(axis=1).mean(),
        "gradient_noise": noise.mean(),
        "gradient_bias": np.square(bias).sum(),
    }


def measure(run: Run, real: Sequence[Examples], synthetic: Sequence[Examples]) -> None:
    """Records the scores at one untrained classifier, which all rows with this seed share."""
    factory = classifiers.factory_of(run.data.spec, run.settings["downstream.classifier"])
    weights = factory.initial_weights(run.rng("gradients"))
    instance = factory.with_weights(weights)
    model, variables = instance.model, instance.variables
    types = tf.TensorSpec((None, *run.data.spec.shape)), tf.TensorSpec((None,), tf.int32)

    @tf.function(input_signature=types, autograph=False)
    def flat_gradient(images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        loss = model.loss(Batch(images, labels, None, None))
        return tf.concat([tf.reshape(part, [-1]) for part in tf.gradients(loss, variables)], 0)

    def gradient(examples: Examples) -> np.ndarray:
        return flat_gradient(examples.images, examples.labels).numpy()

    def on_client(client: Client, message: None) -> ClientGradients:
        held, received = client.examples
        batch_size = min(run.settings["downstream.batch_size"], len(held) + len(received))
        count = min(_MOST_NOISE_BATCHES, -(-(len(held) + len(received)) // batch_size))
        return client_gradients(gradient, held, received, (count, batch_size), client.rng)

    population = run.population("gradients", list(zip(real, synthetic, strict=True)))
    with run.one_round(Meter.SCORING, population) as federation:
        sizes = [[max(len(part), 1e-9) for part in side] for side in (real, synthetic)]
        measured = scores(federation.collect(on_client), sizes)
    if not any(map(len, synthetic)):
        del measured["gradient_bias"]
        run.omit(["gradient_bias"], "this row has no synthetic images")
    run.record(**measured)
