"""Estimates a run's memory, to refuse what cannot fit before any of it is spent.

The estimates are low on purpose, so a run that passes may still be too large.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.specs import size
from fedgenbench.benchmarks.training.hyperparameters import strategy_of
from fedgenbench.data import limits
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime.pool import available_cores
from fedgenbench.models.chunking import SMALL_IMAGE

_A_RECORD = 500  # The bytes of one round of the history, or of one entry of a ledger.
_A_CELL = 30  # Those of a table's cell, as it is decoded and written.
_COPIES_OF_WEIGHTS = 6  # The server's, a client's, their gradients and the optimiser's state.
_A_PIXEL_IN_A_STEP = 50
_A_RUN = 3_000_000_000
_FOR_STEPS = 400_000_000
_SAMPLE_COUNTS = "synthetic.count", "synthetic.rows", "evaluation.samples"


class _Need(NamedTuple):
    what: str
    size: float
    settings: Sequence[str]


def affordable_processes() -> int:
    """One for each core, as far as the memory goes."""
    return max(1, min(available_cores(), limits.memory() // _A_RUN))


def has_large_images(job: Job) -> bool:
    return not _is_table(job) and _example_bytes(job) > SMALL_IMAGE


def affordable_workers(job: Job) -> int:
    """One for each core, unless large images would make their steps outweigh the data."""
    if not has_large_images(job):
        return available_cores()
    example = _example_bytes(job)
    data = example * sum(map(len, registry.implementation(job.benchmark).real_parts(job)[0]))
    a_worker = example * _A_PIXEL_IN_A_STEP * job.settings.get("training.batch_size", 64)
    return min(available_cores(), max(1, (_FOR_STEPS + data) // a_worker))


def check(job: Job) -> None:
    for need in _needs(job):
        given = [
            f"{n}={v}" for n, v in job.settings.items() if n in job.overridden & {*need.settings}
        ]
        if given and need.size > limits.memory():
            raise InputError(
                f"With {' and '.join(given)}, {need.what} of {job.generator.name} would take over "
                f"{size(need.size)}, and this machine has {size(limits.memory())}. Choose less."
            )


def check_samples(job: Job, count: int) -> None:
    """For samples that are returned as whole arrays."""
    if (need := count * _example_bytes(job) * (1 if _is_table(job) else 4)) > limits.memory():
        raise InputError(
            f"{count} samples would take over {size(need)}, and this machine has "
            f"{size(limits.memory())}. Draw fewer at a time, with another --seed each."
        )


def _is_table(job: Job) -> bool:
    return job.benchmark.kind == "tables"


def _example_bytes(job: Job) -> int:
    spec = job.data.spec
    return _A_CELL * len(spec.sizes) if _is_table(job) else math.prod(spec.shape)


def _needs(job: Job) -> Iterator[_Need]:
    settings, example = job.settings, _example_bytes(job)
    benchmark = registry.implementation(job.benchmark)
    if job.overridden.intersection(settings.keys() & _SAMPLE_COUNTS):
        yield _Need("the samples", sum(benchmark.sample_counts(job)) * example, _SAMPLE_COUNTS)
    if job.overridden.isdisjoint(_raised(job)):
        return
    largest = max(map(len, job.data.clients if _is_table(job) else benchmark.real_parts(job)[0]))
    for stage in "training", "downstream":
        names = [f"{stage}.{n}" for n in ("rounds", "local_steps", "local_epochs", "batch_size")]
        rounds, steps, epochs, batch = (settings.get(name, 0) for name in names)
        yield _Need("the history", _A_RECORD * rounds * (1 if batch else max(steps, 1)), names[:2])
        examples = steps * min(batch, largest) + epochs * largest
        yield _Need("a round's batches", examples * (8 if _is_table(job) else example), names[1:])
    if "training.server_steps" in strategy_of(job.generator, settings).settings:
        names = ["training.server_steps", "training.batch_size"]
        yield _Need("the server's batches", example * math.prod(settings[n] for n in names), names)
    shaping = [n for n in _raised(job) if n.startswith("model.") or n == "training.batch_size"]
    if job.generator.model and job.overridden.intersection(shaping):
        from fedgenbench.federated.client import footprint

        make_model, kind, shape = benchmark.recipe(job).blueprint
        batch = min(settings["training.batch_size"], largest)
        weights, activations = footprint.of(make_model, kind, shape, batch)
        yield _Need("the model", _COPIES_OF_WEIGHTS * weights + activations, shaping)


def _raised(job: Job) -> list[str]:
    """The whole numbers that are above their default."""
    declared = {**job.benchmark.settings, **job.generator.settings}
    whole = {name: s.default for name, s in declared.items() if type(s.default) is int}
    return [name for name, default in whole.items() if job.settings[name] > default]
