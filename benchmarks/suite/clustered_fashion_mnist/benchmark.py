"""How `clustered_fashion_mnist` runs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Setting, Settings
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics import budget, quality
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.metrics.parts import metrics_of
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.clustered_fashion_mnist import data, metrics, plots
from fedgenbench.benchmarks.suite.clustered_fashion_mnist.settings import SETTINGS
from fedgenbench.benchmarks.suite.usual import CHECKS, Arrays
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.hyperparameters import (
    SHARED,
    has_latents,
    sampling_rule,
    strategy_of,
)
from fedgenbench.benchmarks.training.loop import Observer, Run, is_milestone
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate, without
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.clustered.per_cluster import PerCluster
from fedgenbench.federated.algorithms.images.gmm import FederatedGmm
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol


def _told_clusters(job: Job) -> bool:
    """A method that fits a model to each class gets the known clusters as its classes."""
    return job.generator.strategy is FederatedGmm


class ClusteredFashionMnist(Benchmark):
    name = "clustered_fashion_mnist"
    version = 3
    training_version = 1
    summary = (
        "Should clusters of users with unlike images share one autoencoder, or have their own?"
    )
    datasets = {
        "fashion_mnist": "Fashion-MNIST: found on this machine, or downloaded.",
        "mnist": "MNIST: found in the data folder, or downloaded.",
        "digits": "scikit-learn's 8×8 digits; needs no download.",
    }
    offline_dataset = "digits"
    settings = SETTINGS
    rows = "clustered_fashion_mnist/rows.toml"
    row_settings = {
        **SHARED,
        **sampling_rule("gaussian", "mixture", "model"),
        "training.whole_set": Setting(False, "Train on the whole training set instead."),
    }
    default_generators = (
        "clustered_gmm",
        "federated_pca",
        "clustered",
        "auto_clustered",
        "fedavg",
        "local",
    )
    scorers = (
        metrics.score_by_cluster,
        metrics.score_reconstructions,
        metrics.score_clusters,
        quality.score_on_all,
        metrics.score_copies,
        *CHECKS,
        metrics.score_traffic,
        budget.score,
    )
    metrics = metrics_of(*scorers)
    columns = (
        MetricColumn("cluster_kernel_distance", "cluster MMD"),
        MEMORISATION_COLUMN,
        MetricColumn("bce", "BCE", ".4f"),
        MetricColumn("code_size", "code", ".0f"),
        MetricColumn("excess_bce", "excess", ".4f"),
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("coverage", "coverage", ".2f"),
        MetricColumn("adjusted_rand_index", "ARI", ".2f"),
    )
    curve = "bce"

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.Users:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        settings, users = job.settings, len(job.data.train)
        hyperparameters.check_pooled_work(job.generator, settings)
        if settings.get("training.models", 0) > users:
            raise InputError(f"training.models must not exceed the {users} users.")
        warms_up = "training.warm_up" in strategy_of(job.generator, settings).settings
        if warms_up and settings["training.warm_up"] >= settings["training.rounds"]:
            raise InputError(
                "training.warm_up must be below training.rounds, or no clusters are found."
            )

    def recipe(self, job: Job) -> Recipe:
        size = job.settings["clients.cluster_size"] // job.settings["clients.users"]
        clusters = job.data.clusters.tolist()
        spec = job.data.with_cluster_labels[0].spec if _told_clusters(job) else job.data.spec
        recipe = super().recipe(job)
        return dataclasses.replace(recipe, spec=spec, assignment=clusters, client_size=size)

    def _build(self, job: Job) -> Protocol:
        """One shared model is one big cluster, so that it samples as the clusters' models do."""
        protocol = super()._build(job)
        if not isinstance(protocol, FedAvg):
            return protocol
        return PerCluster(protocol, [0] * len(job.data.train), sampling_rule=protocol.sampling_rule)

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

    def unused_images(self, job: Job) -> Examples:
        data = job.data
        return without([data.images.train, data.images.test], [*data.train, *data.held_out])

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        plots.draw(run, trained, samples)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)
