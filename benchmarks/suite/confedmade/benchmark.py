"""How `confedmade` runs."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.suite.base import Arrays, Benchmark
from fedgenbench.benchmarks.suite.confedmade import data, metrics, plots
from fedgenbench.benchmarks.suite.confedmade.spec import ConfedmadeSpec
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.data.task_streams import Stream
from fedgenbench.federated.api.client import Tree


class Confedmade(ConfedmadeSpec, Benchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> Stream:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        hyperparameters.check_pooled_work(job.generator, job.settings)
        data.check(job)

    def clients(self, run: Run) -> list[list[Examples]]:
        """Each client's data for each task. Only references get more than the current task's."""
        clients = [[task.train for task in tasks] for tasks in run.data.tasks]
        match run.job.generator.pooled:
            case "past_tasks":
                return [
                    list(itertools.accumulate(c, lambda *two: concatenate(two))) for c in clients
                ]
            case "tasks":
                return [[concatenate(tasks)] for tasks in clients]
            case "clients":
                return [[concatenate([task for tasks in clients for task in tasks])]]
        return clients

    def train(self, run: Run) -> TrainedGenerator:
        data.write(run.data, run.folder / "tasks.npz")
        protocol, population = self.set_up(run)
        population.ledger = self.open_ledger(run, len(population))

        def observe(number: int, state: Tree) -> RoundRecord:
            return metrics.after_round(run, TrainedGenerator(protocol, population, state, number))

        trained = run.train_generator(protocol, population, observe)
        return dataclasses.replace(trained, round=population.tasks * protocol.rounds)

    def generate(
        self, run: Run, trained: TrainedGenerator, count: int | None = None
    ) -> list[Examples]:
        """An even part for each task of each client, client by client."""
        tasks = len(run.data.tasks[0])
        parts = len(run.data.tasks) * tasks
        counts = sampling.even_counts(count or run.settings["evaluation.samples"] * parts, parts)
        return trained.sample(counts, tasks=tasks)

    def holdings(self, run: Run) -> list[list[Examples]]:
        return [[task.train for task in tasks] for tasks in run.data.tasks]

    def generate_by_user(
        self,
        run: Run,
        trained: TrainedGenerator,
        counts: Sequence[int],
        labels: Sequence[np.ndarray] = (),
    ) -> list[Examples]:
        tasks = len(run.data.tasks[0])
        by_task = [part for count in counts for part in sampling.even_counts(count, tasks)]
        return trained.sample(by_task, tasks=tasks)

    def export(self, run: Run, samples: Sequence[Examples]) -> Arrays:
        arrays = sampling.as_arrays(samples)
        clients, tasks = np.divmod(arrays["clients"], len(run.data.tasks[0]))
        images = arrays["images"][:, 0] if run.data.spec.shape[0] == 1 else arrays["images"]
        return {"images": images, "clients": clients, "tasks": tasks}

    def export_held_out(self, run: Run) -> Arrays:
        return self.export(run, _held_out(run))

    def evaluate(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        metrics.score_likelihoods(run)
        metrics.score_sizes(run, trained)
        metrics.score_samples(run, samples, _held_out(run))

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        plots.draw(run, trained, _held_out(run), samples)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)


def _held_out(run: Run) -> list[Examples]:
    return [task for tasks in data.held_out(run.data, run.settings) for task in tasks]
