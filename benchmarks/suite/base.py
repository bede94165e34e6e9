"""The base class of all benchmarks, and the data that its default methods work with."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec
from fedgenbench.benchmarks.metrics import features, likelihood, membership, memorisation
from fedgenbench.benchmarks.metrics.parts import Parts, Scores
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.loop import STAGE, Observer, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data import examples
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.api import shared_models
from fedgenbench.federated.api.abilities import EstimatesSeconds
from fedgenbench.federated.api.population import Population, TaskPopulation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.model_factory import building_seed, seeded_building
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.runtime import seeds
from fedgenbench.federated.runtime.process_group import ProcessGroup

Arrays = Mapping[str, np.ndarray]
Scorer = Callable[..., Scores]


@dataclasses.dataclass(frozen=True)
class FederatedData:
    """Images that are divided among clients.

    Attributes:
      source: Says where they came from, in the title of the table.
      train: Each client's training images.
      held_out: Each client's test images, which no generator sees.
    """

    source: str
    train: Sequence[Examples]
    held_out: Sequence[Examples]

    def __post_init__(self) -> None:
        parts = [*self.train, *self.held_out]
        if not self.train or len(self.train) != len(self.held_out):
            raise InputError("`train` and `held_out` need one `Examples` for each client.")
        if not all(isinstance(part, Examples) and part.spec == parts[0].spec for part in parts):
            raise InputError("`train` and `held_out` must hold `Examples` of one `DataSpec`.")
        classes = parts[0].spec.classes
        if any(((part.labels < 0) | (part.labels >= classes)).any() for part in parts):
            raise InputError(
                f"The spec has {classes} classes, so labels go from 0 to {classes - 1}."
            )

    @property
    def spec(self) -> DataSpec:
        """What generators are told about the images."""
        return self.train[0].spec

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all the images. Runs share a table only if theirs agree."""
        return examples.fingerprint([*self.train, *self.held_out])


class Benchmark(BenchmarkSpec):
    """Data, clients, protocol and scoring. Subclass it to write your own.

    A subclass sets `name` and `metrics`, and defines `load`. The runner then calls `train`,
    `generate`, `evaluate` and `plot`, in that order. Their defaults suit images.

    Attributes:
      name: What results and tables call it.
      version: Raise it with every change that moves scores.
      settings: Each a `Setting`, by a scoped name such as `data.noise`.
      metrics: Each a `Metric`. The first ranks the generators. One with a `score` function is
        computed for you; `evaluate` must record or omit the others.
      datasets: Describes each name that `--dataset` takes. The first is the default.
    """

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> Any:
        """Reads the data, and divides it among clients. All runs of a command share the result.

        Args:
          settings: The values of the benchmark's settings.
          dataset: One of `datasets`.
          data_dir: Where data sets are looked for and cached.

        Returns:
          A `FederatedData`, which becomes `run.data`.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `load`.")

    def clients(self, run: Run) -> Sequence[Any]:
        """Says what the generator trains on.

        Args:
          run: The run in progress.

        Returns:
          Each client's examples. A reference generator that pools the data gets one client.
        """
        train = self.members(run.job)
        return [examples.concatenate(train)] if run.job.generator.pooled else train

    def train(self, run: Run) -> TrainedGenerator:
        """Trains the generator on `clients`, or resumes that.

        Args:
          run: The run in progress.

        Returns:
          The trained generator.
        """
        protocol, population = self.set_up(run)
        population.ledger = self.open_ledger(run, len(population))
        return run.train_generator(protocol, population, self.observer(run, protocol, population))

    def generate(self, run: Run, trained: TrainedGenerator, count: int | None = None) -> Any:
        """Draws the samples that are stored and scored.

        Args:
          run: The run in progress.
          trained: What `train` returned.
          count: How many `fedgenbench sample` asks for; None in a run. Then it is the setting
            `synthetic.count` if there is one, or else the number of held-out images.

        Returns:
          Each client's `Examples`, in proportion to its size.
        """
        return trained.sample(self.sample_counts(run.job, count), examples=run.data.train)

    def evaluate(self, run: Run, trained: TrainedGenerator, samples: Any) -> None:
        """Calls `run.record` or `run.omit` for each metric that has no `score` function.

        Args:
          run: The run in progress.
          trained: What `train` returned.
          samples: What `generate` returned.
        """

    def plot(self, run: Run, trained: TrainedGenerator, samples: Any) -> None:
        """Saves pictures in `run.folder`: by default, samples and the training loss.

        Args:
          run: The run in progress.
          trained: What `train` returned.
          samples: What `generate` returned.
        """
        name, clients = run.job.generator.name, [f"client {i}" for i in range(len(samples))]
        plots.real_and_synthetic(run.folder / "samples.png", name, run.data.train, samples, clients)
        plots.generator_curves(run.folder / "training.png", name, run.history)

    # The built-in benchmarks also override these, which are not public.

    def resembles(self, dataset: str, settings: Settings, data: Any) -> str:
        """The data set whose defaults the built-in rows get."""
        return dataset

    def check(self, job: Job) -> None:
        """Raises `InputError` if a job's settings do not suit each other or the data."""
        hyperparameters.check(job.generator, job.settings, job.overridden)
        features.check(job.settings)
        generator, pixels = job.generator, int(np.prod(job.data.spec.shape))
        if generator.most_pixels and pixels > generator.most_pixels:
            raise InputError(
                f"{generator.name} sends a number for each pair of values, and takes images of at "
                f"most {generator.most_pixels}; these have {pixels}. Lower images.size."
            )

    def observer(self, run: Run, protocol: Protocol, population: Population) -> Observer | None:
        """Scores the generator while it trains."""
        return None

    def recipe(self, job: Job) -> Recipe:
        parts = job.data.spec, job.settings, job.generator.model, self.weighted_mean
        clients = len(self.members(job)) if job.settings.get("training.cohort") else 0
        stored = bool(job.stored_in) or job.training_seed is not None
        return Recipe(*parts, first_release=job.first_release, clients=clients, stored=stored)

    def data_to_train(self, job: Job, machine: ProcessGroup) -> Any:
        """The data without what `train` never reads on that machine; None if it may read all."""
        return None

    def data_to_sample(self, result: Result, settings: Settings) -> Any:
        """All that drawing from a stored run needs; None if that takes the data itself."""
        return None

    def members(self, job: Job) -> Sequence[Examples]:
        """The training images of the clients that take part. A local row may limit them."""
        most = job.settings.get("training.cohort") if job.generator.strategy == "local" else None
        return job.data.train[: most or None]

    def _build(self, job: Job) -> Protocol:
        """The untrained generator, the same whenever the run starts, resumes or is restored."""
        recipe = self.recipe(job)
        strategy = "dp_sgd" if hyperparameters.by_dp_sgd(job.settings) else job.generator.strategy
        if not isinstance(strategy, type):
            return recipe.build(strategy)
        # A user's constructor may make layers, which draw from the global generators.
        seed = job.seed if job.training_seed is None else job.training_seed
        with seeded_building(building_seed(seeds.generator(seed, "constructor"))):
            return recipe.build(strategy)

    def set_up(self, run: Run) -> tuple[Protocol, Population]:
        """The untrained generator, and its clients."""
        protocol = self._build(run.job)
        return protocol, self.population_of(run, protocol, self.clients(run))

    def population_of(self, run: Run, protocol: Protocol, clients: Sequence[Any]) -> Population:
        population = (
            TaskPopulation(run.runtime, clients, run.seed, STAGE, protocol.rounds)
            if self.kind == "tasks"
            else run.population(STAGE, clients)
        )
        population.sizes = getattr(run.data.spec, "sizes", ())
        if isinstance(run.job.generator.strategy, type):
            population.needs_turns = functools.partial(shared_models.needs_turns, protocol)
        return population

    def open_ledger(self, run: Run, clients: int) -> Ledger | None:
        return guarantee.open_ledger(run, clients, not_covered=[guarantee.ONLY_WEIGHTS])

    def hides_labels(self, job: Job) -> bool:
        """Whether its samples follow no client's size or labels, so that an ε covers them whole."""
        return False

    def restore(self, run: Run, checkpoint: float | None) -> TrainedGenerator:
        """A finished run's generator, as it was after this share of training."""
        if checkpoint not in (None, 1):
            raise InputError(
                "This benchmark keeps only the last checkpoint. Leave --checkpoint out."
            )
        return run.restore(*self.set_up(run))

    def holdings(self, run: Run) -> Sequence[Any]:
        """Each user's training data, also where one client holds that of all."""
        return self.members(run.job)

    def generate_by_user(
        self,
        run: Run,
        trained: TrainedGenerator,
        counts: Sequence[int],
        labels: Sequence[np.ndarray] = (),
    ) -> Any:
        """Like `generate`, with so many images from each user, of these labels if any are given."""
        return trained.sample(counts, examples=self.holdings(run), labels=labels)

    def export(self, run: Run, samples: Any) -> Arrays:
        """The contents of `synthetic.npz`, or the columns of `synthetic.csv`."""
        return sampling.as_arrays(samples)

    def export_real(self, run: Run, parts: Sequence[Any]) -> Arrays:
        """One side of `real_parts`, in the form of `export`."""
        return self.export(run, parts)

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        """How many samples each part gets, of `count` or of the usual number."""
        count = count or job.settings.get("synthetic.count") or sum(map(len, job.data.held_out))
        counts = sampling.counts_by_size(count, list(map(len, self.members(job))))
        return counts + [0] * (len(job.data.train) - len(counts))

    def real_parts(self, job: Job) -> tuple[Sequence[Any], Sequence[Any]]:
        """The `train` and `held_out` of `Parts`."""
        return job.data.train, job.data.held_out

    def parts(self, run: Run, samples: Any) -> Parts:
        return Parts(samples, *self.real_parts(run.job))

    def from_parts(self, job: Job, parts: Sequence[Any]) -> Any:
        """Samples that were made elsewhere, in the form that `generate` returns."""
        return parts

    def shipped_features(self, job: Job) -> str | None:
        """The name of the data's shipped classifier; empty if it has none, None if not images."""
        return ""

    def scorers(self, run: Run) -> Sequence[Scorer]:
        """The functions behind the built-in metrics and the checks. Each is like a `score`."""
        return memorisation.score, membership.score, likelihood.check

    def stages_unmoved_by(self, changed: Set[str]) -> Sequence[str]:
        """The stages of scoring whose checkpoints still hold if these settings change."""
        return ()

    def estimate_seconds(self, run: Run) -> float:
        """How long training takes from scratch; 0 if the generator cannot tell."""
        protocol, population = self.set_up(run)
        if not isinstance(protocol, EstimatesSeconds):
            return 0.0
        held = population.examples
        by_task = zip(*held, strict=True) if self.kind == "tasks" else [held]
        return sum(
            protocol.estimate_seconds(list(map(len, clients)), run.runtime.pool.workers, task)
            for task, clients in enumerate(by_task)
        )

    def compare(self, results: Sequence[Result], path: Path) -> None:
        """Draws finished runs side by side into a file."""
        rows = plots.sample_rows(results, 16)
        panels = {"evenly spaced, unsorted": list(rows.values())}
        plots.side_by_side(path, "Samples", panels, list(rows))
