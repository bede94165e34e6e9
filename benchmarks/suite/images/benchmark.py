"""How the two image benchmarks train, sample and score."""

import itertools
from collections.abc import Sequence

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import budget, quality
from fedgenbench.benchmarks.metrics.parts import Scorer, metrics_of
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.images import metrics, plots
from fedgenbench.benchmarks.suite.images.data import ImageClients
from fedgenbench.benchmarks.suite.images.settings import ROW_SETTINGS
from fedgenbench.benchmarks.suite.usual import CHECKS, Arrays
from fedgenbench.benchmarks.training import sampling
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.abilities import WeighsLabels
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.privacy.ledger import Ledger

_SIZES = 20_000, 5000, 500  # Of training sets.
_MANY_CLIENTS = 100
_PUBLIC_FORM = (
    "Taken to be public: the numbers of classes and clients, and the images' size and colour."
)


class ImageBenchmark(Benchmark):
    """Its data is an `ImageClients`."""

    scoring_settings: Sequence[str] = ("evaluation.", "synthetic.")
    side_settings: Sequence[str] = (
        "evaluation.classifier",
        "evaluation.classifier_steps",
        "evaluation.importance_draws",
        "evaluation.likelihood_images",
    )
    scorers: Sequence[Scorer] = (
        metrics.omit_worst_client,
        quality.score_on_all,
        metrics.score_usefulness,
        metrics.score_copies,
        metrics.score_likelihood,
        *CHECKS,
        budget.score,
    )
    metrics: Sequence[Metric] = metrics_of(*scorers)
    row_settings = ROW_SETTINGS
    not_covered: Sequence[str] = (_PUBLIC_FORM,)  # By a private row's ε.

    def traits(self, settings: Settings, data: ImageClients) -> Sequence[str]:
        secret = settings.get("privacy.noise") == "secret"  # Then their number must choose nothing.
        images = _SIZES[1] if secret else sum(map(len, data.train))
        holds = {
            "colour": data.spec.shape[-1] > 1,
            **{f"under_{size}": images < size for size in _SIZES},
            "many_clients": len(data.train) >= _MANY_CLIENTS,
        }
        return [trait for trait, true in holds.items() if true]

    def train(self, run: Run) -> TrainedGenerator:
        for note in run.data.notes:
            run.note(note)
        clients = sum(map(bool, map(len, run.data.train)))
        most = run.settings.get("training.cohort")
        if getattr(run.job.generator.strategy, "one_cohort", False) and most and most < clients:
            name = run.job.generator.name
            run.note(f"{name} uses {most} of the {clients} clients. --set cohort=0 uses them all.")
        return super().train(run)

    def on_server(self, trained: TrainedGenerator) -> bool:
        """Whether the server draws the samples, with no client in reach."""
        raise NotImplementedError

    def hides_labels(self, job: Job) -> bool:
        return bool(job.privacy)

    def open_ledger(self, run: Run, clients: int) -> Ledger | None:
        return guarantee.open_ledger(run, clients, not_covered=self.not_covered)

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        counts = super().sample_counts(job, count)
        if not self.hides_labels(job):
            return counts
        even = sampling.even_counts(sum(counts), len(self.members(job)))
        return even + [0] * (len(counts) - len(even))

    def generate(
        self, run: Run, trained: TrainedGenerator, count: int | None = None
    ) -> list[Examples]:
        return self.generate_by_user(run, trained, self.sample_counts(run.job, count))

    def generate_by_user(
        self,
        run: Run,
        trained: TrainedGenerator,
        counts: Sequence[int],
        labels: Sequence[np.ndarray] = (),
    ) -> list[Examples]:
        on_server = self.on_server(trained)
        if not labels and self.hides_labels(run.job):
            weights, rng = _label_weights(trained, run.data.spec.classes), run.rng("labels")
            labels = [rng.choice(len(weights), count, p=weights).astype("i") for count in counts]
        if not (on_server or run.job.generator.pooled):
            return trained.sample(counts, examples=run.data.train, labels=labels)
        # One model serves all, so it draws in one go, however many the clients are.
        if not labels and alone.is_alone(run.job):
            labels = _known_labels(run, trained.population.examples[0], counts)
        elif not labels:
            rng, pairs = run.rng("labels"), zip(run.data.train, counts, strict=False)
            labels = [rng.choice(held.labels, count) for held, count in pairs]
        wanted = np.concatenate(labels)
        if on_server:
            drawn = trained.sample_on_server(run.data.spec, wanted)
        else:
            (drawn,) = trained.sample([len(wanted)], labels=[wanted])
        return [drawn[start:end] for start, end in itertools.pairwise(np.cumsum([0, *counts]))]

    def export(self, run: Run, samples: Sequence[Examples]) -> Arrays:
        hidden = ("clients", "client_names") if self.hides_labels(run.job) else ()
        return {n: array for n, array in self.export_real(run, samples).items() if n not in hidden}

    def export_real(self, run: Run, parts: Sequence[Examples]) -> Arrays:
        arrays = sampling.as_arrays(parts) | {"client_names": np.array(run.data.names)}
        if not run.data.class_names:
            del arrays["labels"]
            return arrays
        return arrays | {"class_names": np.array(run.data.class_names)}

    def unused_images(self, job: Job) -> Examples | None:
        return job.data.unused

    def why_unscored(self, run: Run) -> str:
        return "" if any(map(len, run.data.held_out)) else "nothing is held out"

    def plot(self, run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
        plots.draw(run, samples)


def _known_labels(run: Run, own: Examples, counts: Sequence[int]) -> list[np.ndarray]:
    """In the federation's shares, as other rows get them, but only of classes that it has seen."""
    labels, rng = np.concatenate([held.labels for held in run.data.train]), run.rng("labels")
    known = labels[np.isin(labels, own.labels)]
    return [rng.choice(known, count) for count in counts]


def _label_weights(trained: TrainedGenerator, classes: int) -> np.ndarray:
    protocol, published = trained.protocol, trained.protocol.publish(trained.state)
    if not isinstance(protocol, WeighsLabels):
        return np.full(classes, 1 / classes)
    weights = np.asarray(protocol.label_weights(published), float)
    if weights.shape != (classes,) or not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
        raise InterfaceError("label_weights", f"must return {classes} numbers, none negative.")
    return weights / weights.sum()
