"""The steps below a `Benchmark`'s public methods, as they are for images by client."""

import functools
import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec
from fedgenbench.benchmarks.metrics import features, likelihood, membership, memorisation
from fedgenbench.benchmarks.metrics.parts import Parts, Scorer
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training import hyperparameters, sampling, uploads
from fedgenbench.benchmarks.training.hyperparameters import strategy_of
from fedgenbench.benchmarks.training.loop import STAGE, Observer, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.federated.algorithms.dp_sgd import DpSgd
from fedgenbench.federated.api import shared_models
from fedgenbench.federated.api.abilities import EstimatesSeconds
from fedgenbench.federated.api.population import Population, TaskPopulation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.model_factory import building_seed, seeded_building
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.runtime import seeds
from fedgenbench.federated.runtime.process_group import ProcessGroup

Arrays = Mapping[str, np.ndarray]
CHECKS = memorisation.score, memorisation.check_disguises, membership.score, likelihood.check
"""The scorers that decide whether a row is ranked, on every benchmark."""


class Usual(BenchmarkSpec):
    """Built-in benchmarks override what differs for them. None of it is public."""

    scorers: Sequence[Scorer] = CHECKS  # Of two that give one metric, the first counts.

    def clients(self, run: Run) -> Sequence[Any]:
        raise NotImplementedError

    def traits(self, settings: Settings, data: Any) -> Sequence[str]:
        """What is true of the data, and chooses among the rows' defaults. Later ones prevail."""
        return ()

    def check(self, job: Job) -> None:
        """Raises `InputError` if a job's settings do not suit each other or the data."""
        hyperparameters.check(job.generator, job.settings, job.overridden)
        most, pixels = strategy_of(job.generator, job.settings).most_pixels, job.data.spec.shape
        if most and math.prod(pixels) > most:
            raise InputError(
                f"{job.generator.name} sends a number for each pair of values, and takes images of "
                f"at most {most}; these have {math.prod(pixels)}. Lower images.size."
            )

    def prepare(self, job: Job) -> None:
        """Fetches what scoring will need, before any time is spent on training."""
        if "evaluation.features" in job.settings and not job.settings.get("privacy.release"):
            features.prepare(self.feature_network(job))

    def observer(self, run: Run, protocol: Protocol, population: Population) -> Observer | None:
        """Scores the generator while it trains."""
        return None

    def recipe(self, job: Job) -> Recipe:
        parts = job.data.spec, job.settings, job.generator.model, self.weighted_mean
        clients = len(self.members(job)) if job.settings.get("training.cohort") else 0
        stored = bool(job.stored_in) or job.training_seed is not None
        return Recipe(
            *parts,
            clients=clients,
            stored=stored,
            sends_frozen=job.generator.sends_frozen,
            brief=job.brief,
        )

    def data_to_train(self, job: Job, machine: ProcessGroup) -> Any:
        """The data without what `train` never reads on that machine; None if it may read all."""
        return None

    def data_to_sample(self, result: Result, settings: Settings) -> Any:
        """All that drawing from a stored run needs; None if that takes the data itself."""
        return None

    def members(self, job: Job) -> Sequence[Examples]:
        """The training images of the clients that take part. A local row may limit them."""
        alone = job.generator.strategy and job.generator.strategy.trains_alone
        return job.data.train[: (alone and job.settings.get("training.cohort")) or None]

    def _build(self, job: Job) -> Protocol:
        """The untrained generator, the same whenever the run starts, resumes or is restored."""
        recipe, strategy = self.recipe(job), strategy_of(job.generator, job.settings)
        if not job.generator.own_protocol:
            return recipe.build(DpSgd if hyperparameters.by_dp_sgd(job.settings) else strategy)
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
        if run.job.generator.own_protocol:
            population.needs_turns = functools.partial(shared_models.needs_turns, protocol)
        # What a private model sends, we clip and noise.
        if run.job.generator.own_protocol or (run.job.generator.origin and not run.job.privacy):
            population.watch = functools.partial(uploads.searched, uploads.Search(population))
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

    def uploaded(self, samples: Any) -> Sequence[Any] | None:
        """What each client sends to pool its samples; None if the benchmark needs no such step."""
        return [
            (part.packed, part.labels) if part.spec.classes > 1 else part.packed for part in samples
        ]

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

    def unused_images(self, job: Job) -> Examples | None:
        """The data set's images that are neither trained on nor held out, such as another split."""
        return None

    def parts(self, run: Run, samples: Any) -> Parts:
        return Parts(samples, *self.real_parts(run.job))

    def from_parts(self, job: Job, parts: Sequence[Any]) -> Any:
        """Samples that were made elsewhere, in the form that `generate` returns."""
        return parts

    def usual_features(self, job: Job) -> str | None:
        """The network that `evaluation.features=auto` stands for; None if these are no images."""
        return features.for_images(job)

    def feature_network(self, job: Job) -> str | None:
        usual, choice = self.usual_features(job), job.settings.get("evaluation.features", "auto")
        return choice if usual and choice != "auto" else usual

    def why_unscored(self, run: Run) -> str:
        """Why no scorer can judge this run's generator or samples; empty if they can."""
        return ""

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
