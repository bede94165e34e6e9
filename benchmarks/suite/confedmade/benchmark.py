"""How `confedmade` runs."""

import dataclasses
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import NOISE
from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import (
    YES_OR_NO,
    MetricColumn,
)
from fedgenbench.benchmarks.metrics import budget, memorisation, quality
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.metrics.parts import metrics_of
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.confedmade import data, metrics, plots
from fedgenbench.benchmarks.suite.confedmade.settings import SETTINGS
from fedgenbench.benchmarks.suite.usual import CHECKS, Arrays
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.hyperparameters import (
    SHARED,
    sampling_rule,
)
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.data.task_streams import Stream
from fedgenbench.federated.api.client import Tree

_SHIPPED_FEATURES = {(28, 28, 1): "mnist", (8, 8, 1): "digits"}


class Confedmade(Benchmark):
    name = "confedmade"
    version = 2
    training_version = 1
    summary = "Can clients learn the densities of task after task, together, without forgetting?"
    kind = "tasks"
    datasets = {
        "mnist": "A task is a digit of binarised MNIST: found in the data folder, or downloaded.",
        "binary": "A task is one of the 0/1 tables adult, connect4, tretail and rcv1.",
        "non_miid": "A task is MNIST or half of EMNIST's letters, which you supply.",
        "digits": "A task is one of scikit-learn's 8×8 digits; needs no download.",
        **{
            name: f"One client with one task, the 0/1 table {name}, in its published splits."
            for name in ("adult", "mushrooms", "dna")
        },
    }
    offline_dataset = "digits"
    user_data = "a folder with a sub-folder of 0/1 files for each task, or a run's tasks.npz"
    refused_datasets = {
        "non_iid_50": "it is FedWeIT's supervised benchmark of colour images, and no density task"
    }
    settings = SETTINGS | NOISE
    side_settings = ("evaluation.features", "evaluation.samples")
    rows = "confedmade/rows.toml"
    row_settings = SHARED | sampling_rule("model")
    default_generators = ("task_mixture", "finetune", "fedavg", "confedmade", "fedweit_made")
    scorers = (
        metrics.score_likelihoods,
        metrics.score_others_tasks,
        metrics.score_sizes,
        quality.score,
        memorisation.exact_copies,
        *CHECKS,
        budget.score,
    )
    metrics = metrics_of(*scorers)
    columns = (
        MetricColumn("latest_average_nll", "NLL", ".1f"),
        MetricColumn("latest_forgetting", "forgetting", ".1f"),
        MetricColumn("others_nll", "others' NLL", ".1f"),
        MetricColumn("uses_task_index", "task index", YES_OR_NO),
        MetricColumn("average_nll", "told NLL", ".1f"),
        MetricColumn("forgetting", "told forgetting", ".1f"),
        MEMORISATION_COLUMN,
    )
    curve = "nll"
    weighted_mean = False

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> Stream:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        hyperparameters.check_pooled_work(job.generator, job.settings)
        data.check(job)
        if job.settings["evaluation.features"] != "auto" and not self.usual_features(job):
            raise InputError("evaluation.features has no effect, since these tasks are not images.")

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
            case "clients" | "one_client":
                return [[concatenate(list(itertools.chain(*alone.handed(run, clients))))]]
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
        return trained.sample(self.sample_counts(run.job, count), tasks=len(run.data.tasks[0]))

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        parts = len(job.data.tasks) * len(job.data.tasks[0])
        return sampling.even_counts(count or job.settings["evaluation.samples"] * parts, parts)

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

    def uploaded(self, samples: Sequence[Examples]) -> None:
        """Each client's model is scored by itself."""

    def export(self, run: Run, samples: Sequence[Examples]) -> Arrays:
        arrays = sampling.as_arrays(samples)
        clients, tasks = np.divmod(arrays["clients"], len(run.data.tasks[0]))
        images = arrays["images"][:][:, 0] if run.data.spec.shape[0] == 1 else arrays["images"]
        return {"images": images, "clients": clients, "tasks": tasks}

    def real_parts(self, job: Job) -> tuple[list[Examples], list[Examples]]:
        held_out = data.held_out(job.data, job.settings)
        train = [task.train for tasks in job.data.tasks for task in tasks]
        return train, [task for tasks in held_out for task in tasks]

    def usual_features(self, job: Job) -> str | None:
        return _SHIPPED_FEATURES.get(job.data.spec.shape)

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        plots.draw(run, trained, self.real_parts(run.job)[1], samples)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)
