"""One run of `fedssyn_dsprites`: train generators, share their samples, train a classifier."""

import math

import numpy as np

from fedgenbench.benchmarks import samples, training
from fedgenbench.benchmarks.fedssyn import downstream, export, gradients, pictures, scoring, sharing
from fedgenbench.benchmarks.fedssyn.definition import (
    ABOUT_SAMPLES,
    CHECKPOINTS,
    DISENTANGLEMENT,
    LIKELIHOOD,
)
from fedgenbench.benchmarks.metrics import declared
from fedgenbench.benchmarks.pictures import generator_curves
from fedgenbench.benchmarks.running import Run, is_milestone
from fedgenbench.benchmarks.training import STAGE
from fedgenbench.benchmarks.training_settings import has_codes
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models import sampling
from fedgenbench.models.base import apply_in_batches


def population_of(run: Run, protocol: Protocol) -> Population:
    return run.population(STAGE, run.data.for_generators(run.settings))


def execute(run: Run) -> None:
    real = [client.examples for client in run.data.real]
    protocol = run.build_generator()
    if protocol is None:
        made = dealt = [own[:0] for own in real]
        unmeasured = (*ABOUT_SAMPLES, *LIKELIHOOD, *DISENTANGLEMENT, declared.EXAMPLES_SEEN)
        run.omit(declared.names(unmeasured), "this row has no generator")
    else:
        made = dealt = _generate(run, protocol)
        if run.settings["synthetic.shuffle"]:
            dealt = sharing.shuffle_and_deal(run, made)

    run.activity = "export"
    held_out = [client.examples for client in run.data.held_out]
    run.export(samples.as_arrays(made), lambda: samples.as_arrays(held_out))
    run.runtime.pool.for_each(
        len(real), lambda i: export.write_client(run.folder, run.data, i, made[i], dealt[i])
    )
    name = run.job.generator.name
    pictures.samples(run.folder / "samples.png", name, real, made)

    if run.job.generator.pooled:
        real, dealt = [concatenate(real)], dealt[:1]
    gradients.measure(run, real, dealt)
    downstream.train(run, [concatenate(pair) for pair in zip(real, dealt, strict=True)])
    run.activity = "pictures"
    target = run.settings["downstream.target"]
    pictures.accuracy_curves(run.folder / "accuracy.png", [(name, run.history)], target)


def _round_at(protocol: Protocol, share: float) -> int:
    return math.ceil(round(share * protocol.rounds, 9))


def _generate(run: Run, protocol: Protocol) -> list[Examples]:
    """Trains and scores the generator, and returns the samples that each client will share."""
    population = population_of(run, protocol)
    last = _round_at(protocol, run.settings["synthetic.checkpoint"])

    def observe(number: int, state: Tree) -> dict[str, float]:
        if not is_milestone(number, last):
            return {}
        elbo = scoring.mean_over_held_out(run, protocol, state, population, "elbo")
        return {} if elbo is None else {"elbo": elbo}

    snapshots = [_round_at(protocol, share) for share in CHECKPOINTS]
    state = training.train(run, protocol, population, observe, until=last, snapshots=snapshots)
    count, form = run.settings["synthetic.count"], run.settings["synthetic.form"]
    drawn = max(count, scoring.compared_count(run))

    def synthesize(client: Client, published: Tree) -> None:
        client.state["made"] = sharing.synthesize(protocol, published, client, drawn, form)

    with run.one_round("synthesis", population.renamed("synthesis")) as federation:
        federation.run(synthesize, protocol.publish(state))
    made = population.map_clients("samples", lambda client: client.state.pop("made"))
    shared = [own[:count] for own in made]

    run.activity = "scoring"
    scoring.score_samples(run, made, shared)
    scoring.score_models(run, protocol, state, population)
    run.activity = "pictures"
    generator_curves(run.folder / "training.png", run.job.generator.name, run.history)
    _draw_traversals(run, protocol, protocol.publish(state), population)
    return shared


def _draw_traversals(run: Run, protocol: Protocol, published: Tree, population: Population) -> None:
    chosen = pictures.TRAVERSED_CLIENTS

    def traverse(at: int) -> np.ndarray | None:
        client = population.client(chosen[at], 0, "traversals")
        model = protocol.model(published, client)
        if not has_codes(model):
            return None
        grid = pictures.traversal_codes(
            apply_in_batches(model.encode, client.examples[:250], client.rng)
        )
        codes = grid.reshape(-1, grid.shape[-1])
        images = sampling.decode(model, codes, np.full(len(codes), client.examples.labels[0]))
        return images.reshape(*grid.shape[:2], *run.data.spec.shape)

    rows = zip(chosen, population.map_at(traverse, chosen), strict=True)
    decoded = {client: images for client, images in rows if images is not None}
    if decoded:
        pictures.traversals(run.folder / "traversals.png", run.job.generator.name, decoded)


def estimate(run: Run) -> float:
    protocol, workers = run.build_generator(), run.runtime.pool.workers
    sizes = [len(client.examples) for client in run.data.real]
    seconds = 0.0
    if isinstance(protocol, Strategy):
        seen = [len(own) for own in run.data.for_generators(run.settings)]
        seconds = run.settings["synthetic.checkpoint"] * protocol.estimate_seconds(seen, workers)
    if protocol is not None:
        sizes = [size + run.settings["synthetic.count"] for size in sizes]
    if run.job.generator.pooled:
        sizes = [sum(sizes)]
    return seconds + downstream.strategy(run, sizes[0]).estimate_seconds(sizes, workers)


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    protocol = run.build_generator()
    if protocol is None:
        raise InputError(f"The row {run.job.generator.name} has no generator to draw from.")
    kept = [share for share in CHECKPOINTS if share <= run.settings["synthetic.checkpoint"]]
    if checkpoint is not None and checkpoint not in kept:
        raise InputError(f"This run has the checkpoints {kept}, not {checkpoint}.")
    wanted, last = (_round_at(protocol, share) for share in (checkpoint or kept[-1], kept[-1]))
    population = population_of(run, protocol)
    published = protocol.publish(run.restore(STAGE, population, wanted if wanted < last else None))
    shares, form = samples.even_shares(count, len(population)), run.settings["synthetic.form"]

    def synthesize(client: Client) -> Examples:
        share = shares[client.index]
        return sharing.synthesize(protocol, published, client, max(share, 1), form)[:share]

    return samples.as_arrays(population.map_clients("more samples", synthesize))
