"""One run of `confedmade`."""

import itertools

import numpy as np

from fedgenbench.benchmarks import training
from fedgenbench.benchmarks.continual import pictures, scoring, streams
from fedgenbench.benchmarks.results import RoundRecord
from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.samples import TrainedGenerator, as_arrays, even_shares, restored
from fedgenbench.benchmarks.training import STAGE
from fedgenbench.data.examples import Examples, concatenate
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.algorithms.continual.fedcurv import FedCurv
from fedgenbench.federated.algorithms.continual.fedweit import FedWeit
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import TaskPopulation
from fedgenbench.federated.api.protocol import Protocol

_DECOMPOSITION_COST = 0.7  # Each adaptive adds about this share of a plain step's time.


def _training_sets(run: Run) -> list[list[Examples]]:
    """Each client's data at each stage. Only reference rows get more than the current task."""
    tasks = [[task.train for task in own] for own in run.data.tasks]
    match run.job.generator.name:
        case "replay":
            return [list(itertools.accumulate(own, lambda *two: concatenate(two))) for own in tasks]
        case "federated_offline":
            return [[concatenate(own)] for own in tasks]
        case "offline":
            return [[concatenate([task for own in tasks for task in own])]]
    return tasks


def population_of(run: Run, protocol: Protocol) -> TaskPopulation:
    return TaskPopulation(run.runtime, _training_sets(run), run.job.seed, STAGE, protocol.rounds)


def execute(run: Run) -> None:
    streams.write(run.data, run.folder / "tasks.npz")
    protocol = run.build_generator()
    population = population_of(run, protocol)
    last = population.tasks * protocol.rounds
    held_out = streams.held_out(run.data, run.settings)
    tasks, in_sequence = len(held_out[0]), last > protocol.rounds

    def observe(number: int, state: Tree) -> RoundRecord:
        task = population.task(number) if in_sequence else tasks - 1
        trained, ends = (
            TrainedGenerator(protocol, population, state, number),
            number % protocol.rounds == 0,
        )
        line = {"task": population.task(number), **scoring.figures(trained, held_out, task, ends)}
        if isinstance(protocol, FedWeit):
            line["stored_entries"] = population.map_clients("capacity", protocol.stored_entries)
        elif "nll" in line and isinstance(protocol, FedAvg | FedCurv):
            line["server_nll"] = np.mean(line["nll"])  # Every client is served by its model.
        return line

    state = training.train(run, protocol, population, observe, until=last)
    trained = TrainedGenerator(protocol, population, state, last)
    real = [rows for own in held_out for rows in own]
    samples = _samples(run, trained, run.settings["evaluation.samples"] * len(real))
    run.export(_arrays(run, samples), lambda: _arrays(run, real))

    scoring.score_likelihoods(run)
    scoring.score_sizes(run, trained)
    scoring.score_samples(run, samples, real)

    run.activity = "pictures"
    name = run.job.generator.name
    pictures.samples(run.folder / "samples.png", name, run.data, real, samples)
    if "average_nll" in run.metrics:
        pictures.nll_matrices(run.folder / "nll_matrix.png", name, run.history)
        pictures.forgetting(run.folder / "forgetting.png", name, run.history, run.data)
    if isinstance(protocol, FedWeit) and tasks > 1:
        weights = population.map_clients("attention", protocol.attention)
        pictures.attention(run.folder / "attention.png", name, run.data, weights)


def _samples(run: Run, trained: TrainedGenerator, count: int) -> list[Examples]:
    """Draws an even share of `count` for each client's each task, client by client."""
    tasks = len(run.data.tasks[0])
    shares = even_shares(count, len(run.data.tasks) * tasks)

    def draw(place: int) -> Examples:
        client = trained.client(place // tasks, f"samples {place}", place % tasks)
        return trained.draw(client, shares[place])

    return trained.map_at(draw, [place // tasks for place in range(len(shares))])


def _arrays(run: Run, samples: list[Examples]) -> dict[str, np.ndarray]:
    arrays = as_arrays(samples)
    clients, tasks = np.divmod(arrays["clients"], len(run.data.tasks[0]))
    images = arrays["images"][:, 0] if run.data.spec.shape[0] == 1 else arrays["images"]
    return {"images": images, "clients": clients, "tasks": tasks}


def estimate(run: Run) -> float:
    protocol, seconds = run.build_generator(), 0.0
    if isinstance(protocol, Strategy):
        for task, sets in enumerate(zip(*_training_sets(run), strict=True), 1):
            extra = _DECOMPOSITION_COST * task * isinstance(protocol, FedWeit)
            sizes = list(map(len, sets))
            seconds += (1 + extra) * protocol.estimate_seconds(sizes, run.runtime.pool.workers)
    return seconds


def resample(run: Run, count: int, checkpoint: float | None) -> dict[str, np.ndarray]:
    return _arrays(run, _samples(run, restored(run, checkpoint), count))
