"""Train on synthetic, test on real: how well a classifier learns from samples alone."""

import functools

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import classifiers
from fedgenbench.benchmarks.metrics.parts import Scores
from fedgenbench.benchmarks.training.loop import Loop, Run
from fedgenbench.data.examples import DataSpec, Examples, Joined
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.keras_trainer import KerasTrainer
from fedgenbench.federated.client.optimizers import Adam
from fedgenbench.federated.runtime.meter import Meter

METRICS = (
    Metric("train_on_synthetic_accuracy", "higher", "Of a classifier trained on samples alone."),
    Metric("train_on_real_accuracy", None, "The same with equally many real images."),
)


@functools.lru_cache(2)  # Tracing takes a second, and every row of a board needs the same graph.
def _trainer(spec: DataSpec, architecture: str, steps: int, annealed: bool) -> KerasTrainer:
    rounds = -(-steps // 250)  # Short ones, since a round's images are all in memory at once.
    rate, batch_size = (3e-3, 64) if architecture == "large" else (2e-3, 32)
    work = ClientWork(rounds, batch_size, -(-steps // rounds))
    factory = classifiers.factory_of(spec, architecture)
    return KerasTrainer(factory, Adam(rate, cosine=annealed), work)


def score(
    run: Run,
    synthetic: Examples | Joined,
    real: Examples | Joined,
    held_out: Examples | Joined,
    architecture: str,
    annealed: bool = False,
) -> Scores:
    """Trains a fresh classifier on each of the two sets, side by side.

    If `annealed`, the learning rate falls to 0, which makes the accuracies less noisy.
    """
    synthetic, real, held_out = map(classifiers.shrunk, (synthetic, real, held_out))
    steps = run.settings["evaluation.classifier_steps"]
    trainer = _trainer(real.spec, architecture, steps, annealed)
    population = run.population("fresh classifiers", [synthetic, real])
    Loop(run.runtime, recorded=False).rounds(Meter.SCORING, Local(trainer), population)
    on_synthetic, on_real = (
        classifiers.accuracy(run.runtime.pool, trainer.factory, weights, held_out)
        for weights in population.map_clients("weights", lambda client: client.state["weights"])
    )
    return {"train_on_synthetic_accuracy": on_synthetic, "train_on_real_accuracy": on_real}
