"""Rows whose clients never talk: one client for itself, or all, who then pool their samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.federated.api.client import Tree


def is_alone(job: Job) -> bool:
    return job.generator.pooled == "one_client"


def places(job: Job, clients: Sequence[Any]) -> Sequence[int]:
    """Those of all clients, or for `alone` that of the one whose turn it is."""
    if not is_alone(job):
        return range(len(clients))
    # Under privacy, not even an empty client may change the choice.
    able = [index for index, held in enumerate(clients) if job.privacy or len(held)]
    seed = job.seed if job.training_seed is None else job.training_seed
    return [int(np.random.RandomState(0).permutation(able)[seed % len(able)])]


def handed(run: Run, clients: Sequence[Any], names: Sequence[str] = ()) -> list[Any]:
    """The data that a pooled row gets. For `alone`, a note says whose it is."""
    chosen = places(run.job, clients)
    if is_alone(run.job):
        who = names[chosen[0]] if names else f"client {chosen[0]}"
        run.note(
            f"With seed {run.job.seed}, {run.job.generator.name} is the own model of {who}, scored "
            "on the data of all. Other seeds take other clients."
        )
    return [clients[index] for index in chosen]


def pool_samples(run: Run, samples: Sequence[Tree]) -> None:
    """Has each client upload its own, since they are scored together."""
    with run.one_round(results.POOLING, run.population(results.POOLING, samples)) as federation:
        federation.collect(lambda client, _: client.examples)
    run.history.insert(0, run.history.pop())  # Every point of its curve needs such an upload.
