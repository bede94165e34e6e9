"""Fedssyn's experiment: clients are dealt everyone's samples, and then train a classifier."""

from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.metrics import downstream, gradients
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.fedssyn import plots
from fedgenbench.benchmarks.training import hyperparameters
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Client, Tree

METRICS = *downstream.METRICS, *gradients.METRICS


class Shuffling(Benchmark):
    """A subclass's `evaluate` calls `deal` and then `train_classifier`.

    Some reference rows have no generator, and only train the classifier.
    """

    curve = "accuracy"

    def check(self, job: Job) -> None:
        super().check(job)
        hyperparameters.check_local_work(job.settings, downstream.STAGE)

    def train(self, run: Run) -> TrainedGenerator:
        if run.job.generator.generates:
            return super().train(run)
        return TrainedGenerator(*self.set_up(run), None)

    def restore(self, run: Run, checkpoint: float | None) -> TrainedGenerator:
        check_generates(run)
        return super().restore(run, checkpoint)

    def uploaded(self, samples: Any) -> None:
        """`deal` has its own step for that."""

    def why_unscored(self, run: Run) -> str:
        return "" if run.job.generator.generates else "this row has no generator"

    def stages_unmoved_by(self, changed: Set[str]) -> Sequence[str]:
        elsewhere = {*self.side_settings, "evaluation.classifier_steps"}
        return [downstream.STAGE] if changed <= elsewhere else []

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)


def check_generates(run: Run) -> None:
    if not run.job.generator.generates:
        raise InputError(f"The row {run.job.generator.name} has no generator to draw from.")


def deal(run: Run, samples: Sequence[Examples], on_server: bool = False) -> list[Examples]:
    """Gives each client an equal part of all samples or, without shuffling, its own.

    The clients have drawn them, unless they are `on_server`. An image travels as it is stored, with
    one byte for its label.
    """
    shuffled = run.settings["synthetic.shuffle"]
    if not (run.job.generator.generates and (shuffled or on_server)):
        return list(samples)

    def message(part: Examples) -> Tree:
        return part.packed, part.labels.astype(np.uint8)

    def receive(client: Client, part: Tree) -> None:
        client.state["dealt"] = part

    population = run.population("sharing", samples)
    with run.one_round("sharing", population) as federation:
        if on_server:
            parts = list(map(message, samples))
        else:
            parts = federation.collect(lambda client, _: message(client.examples))
        if shuffled:
            packed, labels = map(np.concatenate, zip(*parts, strict=True))
            order = np.array_split(federation.rng.permutation(len(labels)), len(federation))
            parts = [(packed[places], labels[places]) for places in order]
        federation.run(receive, messages=parts)
    dealt = population.map_clients("dealt", lambda client: client.state["dealt"])
    return [Examples(samples[0].spec, packed, labels.astype(np.int32)) for packed, labels in dealt]


def train_classifier(
    run: Run, real: Sequence[Examples], dealt: Sequence[Examples], held_out: Examples
) -> None:
    sizes = list(map(len, real))
    if downstream.pooled(run):
        real, dealt = [concatenate(alone.handed(run, real))], dealt[:1]
    gradients.measure(run, real, dealt)
    downstream.train(run, list(map(concatenate, zip(real, dealt, strict=True))), sizes, held_out)


def classifier_seconds(run: Run, real: Sequence[Examples], samples: Sequence[int]) -> float:
    """An estimate, for clients that draw so many `samples`."""
    own, extra = list(map(len, real)), run.job.generator.generates * sum(samples) // len(real)
    sizes = [sum(own)] if downstream.pooled(run) else [size + extra for size in own]
    method = downstream.strategy(run, own, sum(sizes))
    return method.estimate_seconds(sizes, run.runtime.pool.workers)
