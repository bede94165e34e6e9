"""How `fedssyn_dsprites` runs: train generators, share their samples, train a classifier."""

import dataclasses
import math
from collections.abc import Sequence, Set
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.privacy import NOISE
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics import budget, downstream, gradients, memorisation
from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION_COLUMN
from fedgenbench.benchmarks.metrics.parts import Parts, metrics_of
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.fedssyn_dsprites import data, metrics, plots
from fedgenbench.benchmarks.suite.fedssyn_dsprites.settings import SETTINGS
from fedgenbench.benchmarks.suite.usual import CHECKS, Arrays
from fedgenbench.benchmarks.training import hyperparameters, sampling
from fedgenbench.benchmarks.training.hyperparameters import (
    CHECKPOINTS,
    SHARED,
    sampling_rule,
)
from fedgenbench.benchmarks.training.loop import Run, is_milestone
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.protocol import Protocol


class Samples(NamedTuple):
    """All that each client has `drawn` for the scores, and the leading part that it `shares`."""

    drawn: list[Examples]
    shared: list[Examples]


class Fedssyn(Benchmark):
    name = "fedssyn_dsprites"
    version = 2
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
        "evaluation.classifier_steps",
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
        metrics.score_quality,
        metrics.score_usefulness,
        metrics.score_shapes,
        metrics.score_likelihoods,
        metrics.score_disentanglement,
        memorisation.exact_copies,
        *CHECKS,
        budget.score,
    )
    metrics = (*downstream.METRICS, *gradients.METRICS, *metrics_of(*scorers))
    columns = (
        MetricColumn("accuracy", "accuracy"),
        MetricColumn("true_shape_share", "true shapes", ".2f"),
        MetricColumn("rounds_to_target", "rounds", ".0f"),
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("precision", "precision", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MEMORISATION_COLUMN,
    )
    curve = "accuracy"
    weighted_mean = False

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> data.SpriteClients:
        return data.load(settings, dataset, data_dir)

    def check(self, job: Job) -> None:
        super().check(job)
        hyperparameters.check_local_work(job.settings, "downstream")
        data.check(job.settings)

    def clients(self, run: Run) -> Sequence[Examples]:
        return run.data.for_generators(run.settings)

    def train(self, run: Run) -> TrainedGenerator:
        protocol, population = self.set_up(run)
        if not run.job.generator.generates:
            return TrainedGenerator(protocol, population, None)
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
        if not run.job.generator.generates:
            raise InputError(f"The row {run.job.generator.name} has no generator to draw from.")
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

    def uploaded(self, samples: Samples) -> None:
        """The experiment has its own step for that."""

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

    def why_unscored(self, run: Run) -> str:
        return "" if run.job.generator.generates else "this row has no generator"

    def stages_unmoved_by(self, changed: Set[str]) -> Sequence[str]:
        return [downstream.STAGE] if changed <= set(self.side_settings) else []

    def evaluate(self, run: Run, trained: TrainedGenerator, samples: Samples) -> None:
        """The paper's experiment: clients swap samples, and then train a classifier."""
        real, received = [client.examples for client in run.data.real], samples.shared
        if run.job.generator.generates and run.settings["synthetic.shuffle"]:
            received = _shuffle(run, samples.shared)

        run.activity = "export"
        run.runtime.pool.for_each(
            len(real), lambda i: run.data.write(run.folder, i, samples.shared[i], received[i])
        )
        if run.job.generator.pooled:
            real, received = [concatenate(alone.handed(run, real))], received[:1]
        gradients.measure(run, real, received)
        held_out = data.pooled(run.data.held_out, run.settings["evaluation.accuracy_images"])
        downstream.train(run, list(map(concatenate, zip(real, received, strict=True))), held_out)

    def plot(self, run: Run, trained: TrainedGenerator, samples: Samples) -> None:
        plots.draw(run, trained, samples.shared)

    def compare(self, results: Sequence[Result], path: Path) -> None:
        plots.compare(results, path)

    def estimate_seconds(self, run: Run) -> float:
        extra = run.settings["synthetic.count"] * run.job.generator.generates
        sizes = [len(client.examples) + extra for client in run.data.real]
        sizes = [sum(sizes)] if run.job.generator.pooled else sizes
        classifier = downstream.strategy(run, sizes[0])
        generator_seconds = run.settings["synthetic.checkpoint"] * super().estimate_seconds(run)
        return generator_seconds + classifier.estimate_seconds(sizes, run.runtime.pool.workers)


def _round_at(protocol: Protocol, share: float) -> int:
    return math.ceil(round(share * protocol.rounds, 9))


def _shuffle(run: Run, shared: list[Examples]) -> list[Examples]:
    """Sends each client an equal part of everyone's samples. A binary image takes 513 bytes."""

    def upload(client: Client, message: None) -> Tree:
        return client.examples.packed, client.examples.labels.astype(np.uint8)

    def receive(client: Client, part: Tree) -> None:
        client.state["dealt"] = part

    population = run.population("sharing", shared)
    with run.one_round("sharing", population) as federation:
        packed, labels = map(np.concatenate, zip(*federation.collect(upload), strict=True))
        parts = np.split(federation.rng.permutation(len(labels)), len(federation))
        federation.run(receive, messages=[(packed[part], labels[part]) for part in parts])
    received = population.map_clients("dealt", lambda client: client.state["dealt"])
    return [
        Examples(shared[0].spec, packed, labels.astype(np.int32)) for packed, labels in received
    ]
