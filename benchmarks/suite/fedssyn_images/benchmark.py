"""How `fedssyn_images` runs: the generators of `federated_images`, in Fedssyn's experiment."""

from collections.abc import Sequence
from typing import Self

from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.suite.federated_images.benchmark import FederatedImages
from fedgenbench.benchmarks.suite.fedssyn import benchmark as fedssyn
from fedgenbench.benchmarks.suite.fedssyn import plots
from fedgenbench.benchmarks.suite.fedssyn_images.settings import SETTINGS
from fedgenbench.benchmarks.suite.images import plots as image_plots
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol

_OPEN_CLASSIFIER = "ε covers only the samples. The classifier trains on real images, unprotected."


class FedssynImages(fedssyn.Shuffling, FederatedImages):
    name = "fedssyn_images"
    version = 1
    summary = "Do shuffled synthetic photographs help clients with few classes to train together?"
    datasets = {name: FederatedImages.datasets[name] for name in ("fashion_mnist", "cifar10")}
    settings = SETTINGS
    scoring_settings = *FederatedImages.scoring_settings, "downstream."
    side_settings = *FederatedImages.side_settings, "downstream.target", "evaluation.features"
    default_generators = (
        "mixture_diffusion",
        "local_diffusion",
        "federated_gmm",
        "no_synthetic",
        "real_data",
    )
    not_covered = *FederatedImages.not_covered, _OPEN_CLASSIFIER
    metrics = *fedssyn.METRICS, *FederatedImages.metrics
    columns = (
        MetricColumn("accuracy", "accuracy"),
        MetricColumn("rounds_to_target", "rounds", ".0f"),
        MetricColumn("train_on_synthetic_accuracy", "samples alone"),
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MEMORISATION_COLUMN,
    )

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        rows = super().with_dataset_defaults(dataset, overrides).default_generators
        return self.replace(default_generators=tuple(dict.fromkeys([*rows, "no_synthetic"])))

    def train(self, run: Run) -> TrainedGenerator:
        if run.job.privacy:
            run.note(_OPEN_CLASSIFIER)
        return super().train(run)

    def observer(self, run: Run, protocol: Protocol, population: Population) -> None:
        """The curve is the classifier's."""

    def generate(
        self, run: Run, trained: TrainedGenerator, count: int | None = None
    ) -> list[Examples]:
        if not run.job.generator.generates:
            return [held[:0] for held in run.data.train]
        return super().generate(run, trained, count)

    def evaluate(self, run: Run, trained: TrainedGenerator, samples: Sequence[Examples]) -> None:
        by_clients = run.job.external or (trained.personalised and not run.job.generator.pooled)
        dealt = fedssyn.deal(run, samples, on_server=not by_clients)
        fedssyn.train_classifier(run, run.data.train, dealt, concatenate(run.data.held_out))

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        if run.job.generator.generates:
            image_plots.draw(run, samples)
        plots.accuracy_curves(run)

    def estimate_seconds(self, run: Run) -> float:
        classifier = fedssyn.classifier_seconds(run, run.data.train, self.sample_counts(run.job))
        return super().estimate_seconds(run) + classifier
