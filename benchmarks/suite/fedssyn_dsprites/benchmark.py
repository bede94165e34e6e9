"""How `fedssyn_dsprites` runs: train generators, share their samples, train a classifier."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import NOISE
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics import budget, memorisation
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.metrics.parts import Parts, metrics_of
from fedgenbench.benchmarks.suite.fedssyn import benchmark as fedssyn
from fedgenbench.benchmarks.suite.fedssyn_dsprites import data, metrics, plots
from fedgenbench.benchmarks.suite.fedssyn_dsprites.settings import SETTINGS
from fedgenbench.benchmarks.suite.usual import CHECKS, Arrays
from fedgenbench.benchmarks.training import sampling
from fedgenbench.benchmarks.training.hyperparameters import (
    CHECKPOINTS,
    SHARED,
    sampling_rule,
)
from fedgenbench.benchmarks.training.loop import Run, is_milestone
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.protocol import Protocol


class Samples(NamedTuple):
    """All that each client has `drawn` for the scores, and the leading part that it `shares`."""

    drawn: list[Examples]
    shared: list[Examples]


class Fedssyn(fedssyn.Shuffling):
    name = "fedssyn_dsprites"
    version = 3
    training_version = 1
    summary = "Do shuffled synthetic sprites help 12 one-shape clients to train a classifier?"
    datasets = {
        "rendered": "dSprites from the built-in renderer; needs no download.",
        "official": "The official dSprites archive, downloaded and verified.",
    }
    offline_dataset = "rendered"
    user_data = "an npz file with the official arrays imgs and latents_classes"
    settings = SETTINGS | NOISE
    scoring_settings = (
        "evaluation.",
        "downstream.",
        "synthetic.count",
        "synthetic.form",
        "synthetic.shuffle",
    )
    side_settings = (
        "downstream.target",
        "evaluation.dci",
        "evaluation.features",
        "evaluation.importance_draws",
        "evaluation.likelihood_images",
    )
    rows = "fedssyn_dsprites/rows.toml"
    row_settings = SHARED | sampling_rule("mixture", "model", "class_mean", "gaussian")
    default_generators = (
        "fedavg_spatial_vae",
        "no_synthetic",
        "real_data",
        "centered_vae",
        "beta_vae",
        "fedavg_beta_vae",
    )
    scorers = (
        metrics.score_usefulness,
        metrics.score_quality,
        metrics.score_shapes,
        metrics.score_likelihoods,
        metrics.score_disentanglement,
        memorisation.exact_copies,
        *CHECKS,
        budget.score,
    )
    metrics = (*metrics_of(*scorers), *fedssyn.METRICS)
    columns = (
        MetricColumn("train_on_synthetic_accuracy", "samples alone"),
        MetricColumn("true_shape_share", "true shapes", ".2f"),
        MetricColumn("accuracy", "federated"),
        MetricColumn("rounds_to_target", "rounds", ".0f"),
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MEMORISATION_COLUMN,
    )
    weighted_mean = False

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.SpriteClients:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        data.check(job.settings)

    def clients(self, run: Run) -> Sequence[Examples]:
        return run.data.for_generators(run.settings)

    def train(self, run: Run) -> TrainedGenerator:
        if not run.job.generator.generates:
            return super().train(run)
        protocol, population = self.set_up(run)
        population.ledger = self.open_ledger(run, len(population))
        last = _round_at(protocol, run.settings["synthetic.checkpoint"])

        def observe(number: int, state: Tree) -> dict[str, float]:
            if not is_milestone(number, last):
                return {}
            so_far = TrainedGenerator(protocol, population, state)
            elbo = metrics.mean_over_held_out(run, so_far, "elbo")
            return {} if elbo is None else {"elbo": elbo}

        snapshots = [_round_at(protocol, share) for share in CHECKPOINTS]
        return run.train_generator(protocol, population, observe, until=last, snapshots=snapshots)

    def restore(self, run: Run, checkpoint: float | None) -> TrainedGenerator:
        fedssyn.check_generates(run)
        kept = [share for share in CHECKPOINTS if share <= run.settings["synthetic.checkpoint"]]
        if checkpoint is not None and checkpoint not in kept:
            raise InputError(f"This run has the checkpoints {kept}, not {checkpoint}.")
        protocol, population = self.set_up(run)
        wanted, last = (_round_at(protocol, share) for share in (checkpoint or kept[-1], kept[-1]))
        trained = run.restore(protocol, population, wanted if wanted < last else None)
        return dataclasses.replace(trained, round=0)

    def generate(self, run: Run, trained: TrainedGenerator, count: int | None = None) -> Samples:
        clients, form = len(trained.population), run.settings["synthetic.form"]
        if count or not run.job.generator.generates:
            counts = sampling.even_counts(count or 0, clients)
            return Samples(*[trained.sample(counts, stream="more samples", form=form)] * 2)
        counts = self.sample_counts(run.job)
        population = trained.population.with_stream_name("synthesis")
        with run.one_round("synthesis", population) as federation:
            # The clients sample, so they must be sent the generator. That is exchange 0.
            federation.run(lambda client, message: None, trained.protocol.publish(trained.state))
            on_clients = dataclasses.replace(trained, population=population, round=1)
            drawn = on_clients.sample(counts, stream=0, form=form)
        return self.from_parts(run.job, drawn)

    def sample_counts(self, job: Job, count: int | None = None) -> list[int]:
        each = max(job.settings["synthetic.count"], metrics.compared_count(job))
        return [each] * len(job.data.real)

    def from_parts(self, job: Job, parts: Sequence[Examples]) -> Samples:
        shared = min(job.settings["synthetic.count"], *map(len, parts))
        if not shared:
            raise InputError(f"Each of the {len(parts)} clients needs at least one sample.")
        return Samples(list(parts), [images[:shared] for images in parts])

    def holdings(self, run: Run) -> Sequence[Examples]:
        return self.clients(run)

    def generate_by_user(
        self,
        run: Run,
        trained: TrainedGenerator,
        counts: Sequence[int],
        labels: Sequence[np.ndarray] = (),
    ) -> Samples:
        drawn = trained.sample(counts, form=run.settings["synthetic.form"], labels=labels)
        return Samples(drawn, drawn)

    def export(self, run: Run, samples: Samples) -> Arrays:
        return sampling.as_arrays(samples.shared)

    def export_real(self, run: Run, parts: Sequence[Examples]) -> Arrays:
        return sampling.as_arrays(parts)

    def real_parts(self, job: Job) -> tuple[list[Examples], list[Examples]]:
        held_out = [client.examples for client in job.data.held_out]
        return job.data.for_generators(job.settings), held_out

    def parts(self, run: Run, samples: Samples) -> Parts:
        each = metrics.compared_count(run.job)
        return super().parts(run, [part[:each] for part in samples.drawn])

    def usual_features(self, job: Job) -> str:
        return "dsprites"

    def evaluate(self, run: Run, trained: TrainedGenerator, samples: Samples) -> None:
        real = [client.examples for client in run.data.real]
        dealt = fedssyn.deal(run, samples.shared)
        run.activity = "export"
        run.runtime.pool.for_each(
            len(real), lambda i: run.data.write(run.folder, i, samples.shared[i], dealt[i])
        )
        held_out = data.pooled(run.data.held_out, run.settings["evaluation.accuracy_images"])
        fedssyn.train_classifier(run, real, dealt, held_out)

    def plot(self, run: Run, trained: TrainedGenerator, samples: Samples) -> None:
        plots.draw(run, trained, samples.shared)

    def estimate_seconds(self, run: Run) -> float:
        real = [client.examples for client in run.data.real]
        shared = [run.settings["synthetic.count"]] * len(real)
        generator = run.settings["synthetic.checkpoint"] * super().estimate_seconds(run)
        return generator + fedssyn.classifier_seconds(run, real, shared)


def _round_at(protocol: Protocol, share: float) -> int:
    return math.ceil(round(share * protocol.rounds, 9))
