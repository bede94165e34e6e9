"""How `federated_images` runs."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from fedgenbench.benchmarks.core import error_format, upgrade
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings, last_part, scope, with_values
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics import features
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.suite.federated_images import metrics, plots
from fedgenbench.benchmarks.suite.federated_images.settings import DELTAS, SETTINGS
from fedgenbench.benchmarks.suite.images.benchmark import ImageBenchmark
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.suite.images.settings import PARTITION, ROW_SETTINGS, asks_for_privacy
from fedgenbench.benchmarks.training.loop import Observer, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import image_federations, labelled_images
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.image_federations import FEDERATIONS
from fedgenbench.data.partitions import Partition
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol

_CURVE_POINTS = 0.125, 0.25, 0.5, 1.0  # Shares of training.


class FederatedImages(ImageBenchmark):
    name = "federated_images"
    version = 2
    summary = "Which generator lets a server draw the best images of data that it never sees?"
    datasets = {name: source.summary for name, source in FEDERATIONS.items()}
    offline_dataset = "fashion_mnist"
    refused_datasets = {"digits": "it has no fixed protocol here, but custom_images takes it"}
    settings = SETTINGS
    row_settings = with_values(ROW_SETTINGS, {}, datasets=DELTAS)
    default_generators: Sequence[str] = (
        "mixture_diffusion",
        "federated_gmm",
        "fedavg_diffusion",
        "fedavg_vae",
        "fedcvae",
        "fedgan",
        "fedavg_gan",
        "class_means",
        "real_data",
    )
    scorers = (metrics.score_unseen_clients, *ImageBenchmark.scorers)
    columns: Sequence[MetricColumn] = (
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MetricColumn("train_on_synthetic_accuracy", "accuracy"),
        MEMORISATION_COLUMN,
        MetricColumn("worst_client_kernel_distance", "worst client"),
    )
    curve = plots.CURVE

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """With a budget, the line-up is that of the private rows."""
        given = {last_part(name): value for name, value in overrides.items()}
        if not asks_for_privacy(overrides):
            return self
        trained = "fedavg_gan" if given.get("unit") == "client" else "fedavg_flow"
        rows = "dp_patches", "dp_mixture", "dp_merf", trained, "real_data"
        return self.replace(default_generators=rows)

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
        validation = settings["evaluation.split"] == "validation"
        dealing = scope(settings, "clients")
        labelled = dealing.pop("labelled", True)
        loaded = image_federations.load(dataset, validation, data_dir, Partition(**dealing))
        source = loaded.description + ", validation split" * validation
        names = loaded.client_names, loaded.class_names
        whole = labelled_images.load(dataset.removesuffix("_writers"), data_dir)
        data = ImageClients(source, loaded.train, loaded.held_out, *names)
        data = data.taken_from(whole.train, whole.test)
        return data if labelled else data.without_labels()

    def check(self, job: Job) -> None:
        super().check(job)
        if job.dataset == "mnist_writers" and (idle := sorted(job.overridden & {*PARTITION})):
            raise InputError(f"{idle[0]} has no effect, since the writers are the clients.")
        for name, partition in ("clients.concentration", "dirichlet"), ("clients.shards", "shards"):
            if name in job.overridden and job.settings["clients.partition"] != partition:
                raise InputError(f"{name} has no effect without --set partition={partition}.")

    def prepare(self, job: Job) -> None:
        super().prepare(job)
        if self.curve == plots.CURVE and not (job.stored_in or job.external):
            features.prepare(features.for_images(job))

    def members(self, job: Job) -> Sequence[Examples]:
        """Writers that are held out come last, and take no part."""
        return [held for held in super().members(job) if len(held)]

    def on_server(self, trained: TrainedGenerator) -> bool:
        return not trained.personalised

    def train(self, run: Run) -> TrainedGenerator:
        trained = super().train(run)
        upgrade.drop_older_curve(run.history)
        # Clients that train alone upload their samples, which the server then has.
        run.personalised = bool(trained.personalised) and not trained.protocol.trains_alone
        return trained

    def observer(self, run: Run, protocol: Protocol, population: Population) -> Observer | None:
        """Scores a few rounds, from the first that follows an upload."""
        points = {math.ceil(share * protocol.rounds) for share in _CURVE_POINTS}
        distance = metrics.FrechetDistance(run, features.for_images(run.job))

        def observe(number: int, state: Tree) -> dict[str, float]:
            last = number == protocol.rounds or protocol.finished(state)
            if not (last or (number in points and any(line["bytes_up"] for line in run.history))):
                return {}
            so_far = TrainedGenerator(protocol, population, state)
            try:
                samples = self.generate(run, so_far, distance.count)
            except error_format.PLUG_IN_ERRORS as error:
                if not last:  # After that, `generate` fails again, and the run with it.
                    points.clear()
                    cause = error_format.describe(error, run.job.plugin_files)
                    run.note(f"{run.job.generator.name} has no curve. Sampling early gave {cause}")
                return {}
            return {self.curve: distance(samples), "curve_samples": distance.count}

        return observe

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        super().plot(run, trained, samples)
        plots.quality_by_traffic(run)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)
