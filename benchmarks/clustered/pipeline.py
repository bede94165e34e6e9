"""One run of `clustered_fashion_mnist`."""

import numpy as np

from benchmarks import archive, progress
from benchmarks import pictures as drawing
from benchmarks.clustered import pictures, scoring
from benchmarks.clustered.scoring import Models
from benchmarks.running import Run, is_milestone, refuse_earlier_checkpoint
from benchmarks.training import draw_images, even_shares, record_examples_seen, synthetic_arrays
from benchmarks.training_settings import has_codes
from data.examples import Examples, concatenate
from federated.algorithms.base import Strategy
from federated.federation import Population
from federated.protocol import Tree

_STAGE = "generator"
_SHOWN = 8


def _population(run: Run) -> Population:
    held = run.data.train
    if run.job.generator.name == "centralized":
        held = [run.data.images.train if run.settings["training.whole_set"] else concatenate(held)]
    return run.population(_STAGE, [run.data.unlabelled(own) for own in held])


def execute(run: Run) -> None:
    protocol, population = run.build_generator(), _population(run)

    def observe(number: int, state: Tree) -> dict[str, np.ndarray]:
        models = Models(run, protocol, population, state)
        if is_milestone(number, protocol.rounds) and has_codes(models.of(0)):
            return {"bce": models.bce(run.data.held_out)}
        return {}

    state = run.rounds(_STAGE, protocol, population, observe)
    progress.say("  sampling and scoring")
    run.activity = "sampling"
    models = Models(run, protocol, population, state)
    samples = _samples(models, run.settings["evaluation.samples"] * len(run.data.train))
    archive.export(run.folder / "synthetic.npz", _arrays(run, samples))

    run.activity = "scoring"
    found = protocol.found_clusters(state) if hasattr(protocol, "found_clusters") else None
    record_examples_seen(run, _STAGE)
    scoring.score_traffic(run)
    scoring.score_clusters(run, found)
    scoring.score_reconstructions(models)
    scoring.score_samples(run, samples)
    run.activity = "pictures"
    pictures.make_up(run.folder / "clusters.png", run.data, found)
    _draw_images(models, samples)


def _samples(models: Models, count: int) -> list[Examples]:
    """Draws `count` images, in an even share for each user."""
    published, users = models.protocol.publish(models.state), len(models.run.data.train)
    shares = even_shares(count, users)
    clients = len(models.population)

    def draw(index: int) -> Examples:
        wanted = count if clients == 1 else shares[index]
        drawn = draw_images(
            models.protocol, published, models.client(index, "samples"), max(wanted, 1)
        )
        return Examples.from_images(models.run.data.spec, *drawn)[:wanted]

    pooled = concatenate(models.run.runtime.pool.map(draw, range(clients)))
    return [pooled[rows] for rows in np.split(np.arange(count), np.cumsum(shares)[:-1])]


def _arrays(run: Run, samples: list[Examples]) -> dict[str, np.ndarray]:
    arrays = synthetic_arrays(samples)
    del arrays["labels"]  # These generators know of none.
    return arrays | {"clusters": run.data.clusters[arrays["clients"]].astype(np.int32)}


def _draw_images(models: Models, samples: list[Examples]) -> None:
    run, data, name = models.run, models.run.data, models.run.job.generator.name
    first_users = np.unique(data.clusters, return_index=True)[1]
    real = [data.held_out[user][:_SHOWN] for user in first_users]

    def draw(file: str, title: str, rows: list[np.ndarray]) -> None:
        panels = {"held-out": [own.images for own in real], title: rows}
        drawing.side_by_side(run.folder / file, f"{name}: {title}", panels, data.cluster_names)

    draw("samples.png", "samples", [own[:_SHOWN].images for own in data.by_cluster(samples)])
    if has_codes(models.of(0)):
        pairs = zip(first_users, real, strict=True)
        rebuilt = [models.apply(scoring.reconstruct, models.of(user), own) for user, own in pairs]
        draw("reconstructions.png", "reconstructions", rebuilt)
        pictures.bce_curves(run.folder / "bce.png", name, run.history, data.cluster_names)


def estimate(run: Run) -> float:
    protocol = run.build_generator()
    if not isinstance(protocol, Strategy):
        return 0.0
    sizes = list(map(len, _population(run).examples))
    return protocol.estimate_seconds(sizes, run.runtime.pool.workers)


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    refuse_earlier_checkpoint(checkpoint)
    population = _population(run)
    models = Models(run, run.build_generator(), population, run.restore(_STAGE, population))
    return _arrays(run, _samples(models, count))
