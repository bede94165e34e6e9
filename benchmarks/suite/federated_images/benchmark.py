"""How `federated_images` runs."""

import math
from collections.abc import Sequence
from pathlib import Path

from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.suite.base import Scorer
from fedgenbench.benchmarks.suite.federated_images import metrics, plots
from fedgenbench.benchmarks.suite.federated_images.spec import FederatedImagesSpec
from fedgenbench.benchmarks.suite.images.benchmark import ImageBenchmark
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.training.loop import Observer, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import image_federations
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol

_CURVE_POINTS = 0.125, 0.25, 0.5, 1.0  # Shares of training.


class FederatedImages(FederatedImagesSpec, ImageBenchmark):
    def load(self, settings: Settings, dataset: str, data_dir: Path) -> ImageClients:
        validation = settings["evaluation.split"] == "validation"
        loaded = image_federations.load(dataset, validation, data_dir)
        source = loaded.description + ", validation split" * validation
        names = loaded.client_names, loaded.class_names
        return ImageClients(source, loaded.train, loaded.held_out, *names)

    def members(self, job: Job) -> Sequence[Examples]:
        """Writers that are held out come last, and take no part."""
        return [held for held in super().members(job) if len(held)]

    def on_server(self, trained: TrainedGenerator) -> bool:
        return not trained.personalised

    def train(self, run: Run) -> TrainedGenerator:
        trained = super().train(run)
        run.personalised = bool(trained.personalised)
        return trained

    def observer(self, run: Run, protocol: Protocol, population: Population) -> Observer:
        """Scores a few rounds, from the first that follows an upload."""
        points = {math.ceil(share * protocol.rounds) for share in _CURVE_POINTS}
        distance = metrics.FrechetDistance(run, self.shipped_features(run.job))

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
            return {self.curve: distance(samples)}

        return observe

    def shipped_features(self, job: Job) -> str:
        return job.dataset.removesuffix("_writers")

    def scorers(self, run: Run) -> Sequence[Scorer]:
        return metrics.score_unseen_clients, *super().scorers(run)

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        super().plot(run, trained, samples)
        plots.quality_by_traffic(run)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)
