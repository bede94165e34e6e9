"""One run of `clustered_fashion_mnist`."""

import numpy as np

from fedgenbench.benchmarks import pictures as drawing
from fedgenbench.benchmarks import training
from fedgenbench.benchmarks.clustered import pictures, scoring
from fedgenbench.benchmarks.running import Run, is_milestone
from fedgenbench.benchmarks.samples import TrainedGenerator, as_arrays, even_shares, restored
from fedgenbench.benchmarks.training import STAGE
from fedgenbench.benchmarks.training_settings import has_codes
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol

_SHOWN = 8


def population_of(run: Run, protocol: Protocol) -> Population:
    held = run.data.train
    if run.job.generator.pooled:
        held = [run.data.images.train if run.settings["training.whole_set"] else concatenate(held)]
    return run.population(STAGE, [run.data.unlabelled(own) for own in held])


def execute(run: Run) -> None:
    protocol = run.build_generator()
    population = population_of(run, protocol)

    def observe(number: int, state: Tree) -> dict[str, np.ndarray]:
        trained = TrainedGenerator(protocol, population, state)
        if is_milestone(number, protocol.rounds) and trained.ask(has_codes):
            return {"bce": scoring.bce(run, trained, run.data.held_out)}
        return {}

    state = training.train(run, protocol, population, observe)
    trained = TrainedGenerator(protocol, population, state)
    samples = _samples(run, trained, run.settings["evaluation.samples"] * len(run.data.train))
    run.export(_arrays(run, samples), lambda: _arrays(run, run.data.held_out))

    found = protocol.found_clusters(state) if hasattr(protocol, "found_clusters") else None
    scoring.score_traffic(run)
    scoring.score_clusters(run, found)
    scoring.score_reconstructions(run, trained)
    scoring.score_samples(run, samples)

    run.activity = "pictures"
    pictures.make_up(run.folder / "clusters.png", run.data, found)
    _draw_images(run, trained, samples)


def _samples(run: Run, trained: TrainedGenerator, count: int) -> list[Examples]:
    """Draws `count` images, in an even share for each user."""
    wanted = even_shares(count, len(trained.population))
    drawn = trained.population.map_clients(
        "samples", lambda own: trained.draw(own, wanted[own.index])
    )
    pooled, shares = concatenate(drawn), even_shares(count, len(run.data.train))
    return [pooled[rows] for rows in np.split(np.arange(count), np.cumsum(shares)[:-1])]


def _arrays(run: Run, samples: list[Examples]) -> dict[str, np.ndarray]:
    arrays = as_arrays(samples)
    del arrays["labels"]  # These generators know of none.
    return arrays | {"clusters": run.data.clusters[arrays["clients"]].astype(np.int32)}


def _draw_images(run: Run, trained: TrainedGenerator, samples: list[Examples]) -> None:
    data, name = run.data, run.job.generator.name
    first_users = np.unique(data.clusters, return_index=True)[1].tolist()
    real = [data.held_out[user][:_SHOWN] for user in first_users]

    def draw(file: str, title: str, rows: list[np.ndarray]) -> None:
        panels = {"held-out": [own.images for own in real], title: rows}
        drawing.side_by_side(run.folder / file, f"{name}: {title}", panels, data.cluster_names)

    def rebuild(at: int) -> np.ndarray:
        return scoring.apply(run, scoring.reconstruct, trained.model(first_users[at]), real[at])

    draw("samples.png", "samples", [own[:_SHOWN].images for own in data.by_cluster(samples)])
    if trained.ask(has_codes):
        draw("reconstructions.png", "reconstructions", trained.map_at(rebuild, first_users))
        pictures.bce_curves(run.folder / "bce.png", name, run.history, data.cluster_names)


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    return _arrays(run, _samples(run, restored(run, checkpoint), count))
