"""Trains the shape classifier that the synthetic images are meant to help."""

import dataclasses
import math
from typing import Any

from fedgenbench.benchmarks import results
from fedgenbench.benchmarks.fedssyn import clients
from fedgenbench.benchmarks.fedssyn.definition import TO_TARGET
from fedgenbench.benchmarks.metrics import declared, features
from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.settings import scope
from fedgenbench.benchmarks.training import trainer_of
from fedgenbench.data.examples import Examples
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.feddyn import FedDyn
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.averaging.scaffold import Scaffold
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.client.trainer import Trainer

STAGE = "downstream"


def _doing_the_work_of(clients: int, trainer: Trainer) -> Trainer:
    """More steps, each as much shorter: their rate is unstable where no mean follows a round."""
    schedule, optimizer = trainer.schedule, trainer.optimizer
    if not schedule.local_steps:  # An epoch grows with the data anyway.
        return trainer
    return dataclasses.replace(
        trainer,
        schedule=dataclasses.replace(schedule, local_steps=schedule.local_steps * clients),
        optimizer=dataclasses.replace(optimizer, learning_rate=optimizer.learning_rate / clients),
    )


def strategy(run: Run, client_size: int) -> Strategy:
    """The chosen algorithm, for clients that hold `client_size` images, real and synthetic."""
    own = scope(run.settings, STAGE)
    trainer = trainer_of(features.classifier(run.data.spec, own["classifier"]), run.settings, STAGE)
    schedule = trainer.schedule
    if run.job.generator.pooled:
        return Local(_doing_the_work_of(len(run.data.real), trainer))
    if schedule.local_epochs:  # More data must not mean more work.
        epochs = max(1, schedule.local_epochs * run.settings["clients.size"] // client_size)
        trainer = dataclasses.replace(
            trainer, schedule=dataclasses.replace(schedule, local_epochs=epochs)
        )
    algorithms: dict[str, tuple[type[FedAvg], dict[str, Any]]] = {
        "fedavg": (FedAvg, {}),
        "fedprox": (FedProx, {"strength": own["proximal_strength"]}),
        "scaffold": (Scaffold, {}),
        "fedpvr": (Scaffold, {"corrected": 2 * own["corrected_layers"]}),  # Kernels and biases.
        "feddyn": (FedDyn, {"alpha": own["alpha"]}),
    }
    algorithm, options = algorithms[own["algorithm"]]
    return algorithm(trainer, participation=own["participation"], **options)


def train(run: Run, data: list[Examples]) -> None:
    """Trains on each client's `data`, and records accuracy and the cost of reaching the target."""
    method = strategy(run, len(data[0]))
    population = run.population(STAGE, data)
    held_out = clients.pooled(run.data.held_out, run.settings["evaluation.accuracy_images"])

    def observe(number: int, state: Tree) -> dict[str, float]:
        published, first = method.publish(state), population.client(0, number, "accuracy")
        (weights,) = population.map_at(lambda _: method.weights(published, first), [0])
        network = method.trainer.network
        return {"accuracy": features.accuracy(run.runtime.pool, network, weights, held_out)}

    run.rounds(STAGE, method, population, observe)

    curve = [line["accuracy"] for line in run.history if line["stage"] == STAGE]
    final = curve[-math.ceil(len(curve) / 10) :]  # Single rounds can dip by 0.25.
    run.record(accuracy=sum(final) / len(final))
    target = run.settings["downstream.target"]
    for index, line in enumerate(run.history):
        if line["stage"] == STAGE and line["accuracy"] >= target:
            spent = results.communication(run.history[: index + 1])
            total = spent["bytes_up"] + spent["bytes_down"]
            run.record(rounds_to_target=line["round"], bytes_to_target=total)
            return
    run.omit(declared.names(TO_TARGET), f"accuracy {target} not reached in {len(curve)} rounds")
