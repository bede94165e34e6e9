"""Trains a federated classifier on real and shared images, to see how much the samples help."""

import math
from collections.abc import Sequence
from typing import Any

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.settings import scope, scoped
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import classifiers
from fedgenbench.benchmarks.training import hyperparameters
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.client import Tree
from fedgenbench.models.classifiers import Classifier

STAGE = "downstream"
METRICS = (
    Metric("accuracy", "higher", "Of the federated classifier, over its last tenth of rounds."),
    Metric("rounds_to_target", "lower", "The first round that reaches downstream.target."),
    Metric("bytes_to_target", "lower", "All traffic up to then, the generator's included."),
)


def pooled(run: Run) -> str:
    """Whose data one classifier gets, if any. A row with a generator pools only for that."""
    return "" if run.job.generator.generates else run.job.generator.pooled


def strategy(run: Run, real: Sequence[int], total: int) -> Any:
    """The chosen algorithm, for clients with so many `real` images, and a `total` with samples."""
    training, whose = scope(run.settings, STAGE), pooled(run)
    if whose == "clients" and training["local_steps"]:  # An epoch grows with the data anyway.
        # More steps, each as much shorter: the rate is unstable where no mean follows a round.
        training["local_steps"] *= len(real)
        training["learning_rate"] /= len(real)
    elif not whose and training["local_epochs"]:  # More data must not mean more work.
        training["local_epochs"] = max(1, training["local_epochs"] * sum(real) // total)
    settings = scoped("training", **training) | {
        "model.architecture": training["classifier"],
        "penalty.strength": training["proximal_strength"],
        "penalty.alpha": training["alpha"],
        "penalty.layers": training["corrected_layers"],
    }
    algorithm = hyperparameters.STRATEGIES["local" if whose else training["algorithm"]]
    return Recipe(run.data.spec, settings, Classifier).build(hyperparameters.imported(algorithm))


def train(run: Run, clients: list[Examples], real: Sequence[int], held_out: Examples) -> None:
    """Records the accuracy on `held_out`, and the cost of reaching the target."""
    method = strategy(run, real, sum(map(len, clients)))
    population = run.population(STAGE, clients)
    factory = classifiers.factory_of(run.data.spec, run.settings["downstream.classifier"])

    def observe(number: int, state: Tree) -> dict[str, float]:
        published, first = method.publish(state), population.client(0, number, "accuracy")
        (weights,) = population.map_on_hosts(lambda _: method.weights(published, first), [0])
        return {"accuracy": classifiers.accuracy(run.runtime.pool, factory, weights, held_out)}

    run.rounds(STAGE, method, population, observe)

    curve = [record["accuracy"] for record in run.history if record["stage"] == STAGE]
    final = curve[-math.ceil(len(curve) / 10) :]  # Single rounds can dip by 0.25.
    run.record(accuracy=sum(final) / len(final))
    target = run.settings["downstream.target"]
    for index, record in enumerate(run.history):
        if record["stage"] == STAGE and record["accuracy"] >= target:
            spent = results.communication(run.history[: index + 1])
            total = spent["bytes_up"] + spent["bytes_down"]
            run.record(rounds_to_target=record["round"], bytes_to_target=total)
            return
    reason = f"accuracy {target} not reached in {len(curve)} rounds"
    run.omit(["rounds_to_target", "bytes_to_target"], reason)
