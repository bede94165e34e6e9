"""How `clustered_fashion_mnist` runs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.metrics import quality
from fedgenbench.benchmarks.suite.base import Arrays, Benchmark, Scorer
from fedgenbench.benchmarks.suite.clustered_fashion_mnist import data, metrics, plots
from fedgenbench.benchmarks.suite.clustered_fashion_mnist.spec import ClusteredSpec
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.hyperparameters import has_latents
from fedgenbench.benchmarks.training.loop import Observer, Run, is_milestone
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol


def _told_clusters(job: Job) -> bool:
    """A method that fits a model to each class gets the known clusters as its classes."""
    return job.generator.strategy == "federated_gmm"


class ClusteredFashionMnist(ClusteredSpec, Benchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.Users:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        settings, users = job.settings, len(job.data.train)
        hyperparameters.check_pooled_work(job.generator, settings)
        if settings.get("training.models", 0) > users:
            raise InputError(f"training.models must not exceed the {users} users.")
        if (
            settings.get("training.strategy", job.generator.strategy) == "ifca"
            and settings["training.warm_up"] >= settings["training.rounds"]
        ):
            raise InputError(
                "training.warm_up must be below training.rounds, or no clusters are found."
            )

    def recipe(self, job: Job) -> Recipe:
        size = job.settings["clients.cluster_size"] // job.settings["clients.users"]
        clusters = job.data.clusters.tolist()
        spec = job.data.with_cluster_labels[0].spec if _told_clusters(job) else job.data.spec
        recipe = super().recipe(job)
        return dataclasses.replace(recipe, spec=spec, clusters=clusters, client_size=size)

    def clients(self, run: Run) -> Sequence[Examples]:
        if _told_clusters(run.job):
            return run.data.with_cluster_labels
        whole_set = run.settings.get("training.whole_set")
        held = [run.data.images.train] if whole_set else super().clients(run)
        return list(map(run.data.unlabelled, held))

    def observer(self, run: Run, protocol: Protocol, population: Population) -> Observer:
        def observe(number: int, state: Tree) -> dict[str, np.ndarray]:
            so_far = TrainedGenerator(protocol, population, state)
            if is_milestone(number, protocol.rounds) and so_far.query_model(has_latents):
                return {"bce": metrics.bce(run, so_far, run.data.held_out)}
            return {}

        return observe

    def restore(self, run: Run, checkpoint: float | None) -> TrainedGenerator:
        return dataclasses.replace(super().restore(run, checkpoint), round=0)

    def generate(
        self, run: Run, trained: TrainedGenerator, count: int | None = None
    ) -> list[Examples]:
        """An even part for each user, also where one client serves them all."""
        ends = np.cumsum(self.sample_counts(run.job, count))
        count = int(ends[-1])
        counts = sampling.even_counts(count, len(trained.population))
        pooled = run.data.unlabelled(concatenate(trained.sample(counts, stream="samples")))
        return [pooled[part] for part in np.split(np.arange(count), ends[:-1])]

    def holdings(self, run: Run) -> Sequence[Examples]:
        if _told_clusters(run.job):
            return run.data.with_cluster_labels
        return list(map(run.data.unlabelled, run.data.train))

    def export(self, run: Run, samples: Sequence[Examples]) -> Arrays:
        arrays = sampling.as_arrays(samples)
        del arrays["labels"]  # These generators know of none.
        return arrays | {"clusters": run.data.clusters[arrays["clients"]].astype(np.int32)}

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        users = len(job.data.train)
        return sampling.even_counts(count or job.settings["evaluation.samples"] * users, users)

    def shipped_features(self, job: Job) -> str:
        return job.dataset

    def scorers(self, run: Run) -> Sequence[Scorer]:
        return (
            metrics.score_traffic,
            metrics.score_clusters,
            metrics.score_reconstructions,
            metrics.score_by_cluster,
            metrics.score_copies,
            quality.score,
            *super().scorers(run),
        )

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        plots.draw(run, trained, samples)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)
