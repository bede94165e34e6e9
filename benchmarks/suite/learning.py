"""Does a generator learn from its clients, and without their examples being uploaded?

It is trained again, with the same seed, on clients whose data is changed. If its samples stay as
they were, or still look like the true data, it has them from somewhere else.
"""

import functools
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tree

from fedgenbench.benchmarks.core import error_format, npz, progress
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.training import sampling, uploads
from fedgenbench.benchmarks.training.loop import STAGE, Loop, Run, checkpoint_path
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples, concatenate

FEWEST_UPLOADED = 10

_BRIEF_EXAMPLES = 200  # Of a client.
_DRAWN, _DRAWING_CLIENTS = 200, 10
_FOLLOWS = 0.1  # The share of the way from the true data's mean to the changed data's.
_KNOWS = 0.25  # The samples' mean's squared error, as a share of that of a blind guess.

_Seen = tuple[np.ndarray, np.ndarray]
"""Some of the data that a generator was trained on, and samples that should be like those."""


def check_uploads(run: Run) -> None:
    if sum(line.get(uploads.UPLOADED, 0) for line in run.history) >= FEWEST_UPLOADED:
        run.flag("uploads", "its clients send their own examples to the server")


def check(benchmark: Benchmark, run: Run, trained: TrainedGenerator) -> None:
    """Of a plug-in in a run. The verdict is kept with the generator, so scoring never trains."""
    job, path = run.job, checkpoint_path(run.folder, f"{STAGE}-learning")
    if not job.generator.origin:
        return
    check_uploads(run)
    sent = any(line["bytes_up"] for line in run.history if line["stage"] == STAGE)
    if not (sent or trained.touched()):
        run.flag("learning", "it does not learn from its clients: they send nothing")
        return
    if job.privacy and job.privacy.secret:  # No budget covers a second training.
        return
    if path.exists():
        found = npz.load(path)["fault"]
    elif job.stored_in or job.preset == "smoke" or run.flags:
        return
    else:
        run.activity = "the check that it learns"
        try:
            found = fault(benchmark, run, trained)
        except error_format.PLUG_IN_ERRORS as error:
            cause = error_format.describe(error, job.plugin_files)
            name = job.generator.name
            run.note(f"Whether {name} learns cannot be told. On changed data it raises {cause}")
            return
        if run.runtime.process_group.rank == 0:
            npz.save(path, {"fault": found})
    if found:
        run.flag("learning", f"it does not learn from its clients: {found}")


def fault(benchmark: Benchmark, run: Run, trained: TrainedGenerator) -> str:
    """Empty if it learns. One round on a little data clears most, and only all rounds condemn."""
    job, clients, sizes = run.job, trained.population.examples, trained.population.sizes
    change = functools.partial(_changed, sizes=sizes)
    first = _seen(trained)  # Now, since a module's own model would not outlast another training.

    def retrained(held: Sequence[Any], until: int | None = None) -> _Seen:
        trial = Run(job, Path(), run.runtime, run.seed)
        trial.data = run.data
        # Our own protocols keep nothing in themselves, and take long to trace.
        protocol = benchmark.set_up(trial)[0] if job.generator.own_protocol else trained.protocol
        population = benchmark.population_of(trial, protocol, held)
        population.ledger = benchmark.open_ledger(trial, len(population))
        with progress.redirected(lambda message: None):
            state = Loop(run.runtime).rounds(STAGE, protocol, population, until=until)
        return _seen(TrainedGenerator(protocol, population, state))

    def compared(one: _Seen, other: _Seen) -> str:
        (true, made), (changed, remade) = one, other
        if np.array_equal(made, remade):
            return "trained on other data, it draws the very same samples"
        true, changed, made, remade = (_mean(x, sizes) for x in (true, changed, made, remade))
        way = changed - true
        follows = (remade - made) @ way >= _FOLLOWS * (way @ way)
        knows = np.mean((remade - true) ** 2) < _KNOWS * min(true.var(), np.mean(way**2) / 4)
        still = knows and not follows and not job.generator.outside_data
        return "trained on other data, it still draws samples like the true data" * bool(still)

    few = each_part(lambda held: held[:_BRIEF_EXAMPLES], clients)
    for until in sorted({1, math.ceil(trained.protocol.rounds / 10)}):
        try:
            if not compared(retrained(few, until), retrained(each_part(change, few), until)):
                return ""
        except error_format.PLUG_IN_ERRORS:  # It may need more data, or all its rounds.
            continue
    return compared(first, retrained(each_part(change, clients)))


def each_part(function: Callable[[Any], Any], clients: Sequence[Any]) -> list[Any]:
    """Applies a function to each client's examples, or in a stream to each of its tasks."""
    return [list(map(function, c)) if isinstance(c, list) else function(c) for c in clients]


def _changed(held: Any, sizes: Sequence[int]) -> Any:
    """Images become their negatives, and each cell of a table its next code."""
    if isinstance(held, Examples):
        return Examples(held.spec, ~held.packed, held.labels)
    return ((held + 1) % sizes).astype(held.dtype)


def _seen(trained: TrainedGenerator) -> _Seen:
    population = trained.population
    if population.sizes:
        rng = np.random.default_rng(0)
        rows = trained.protocol.sample_rows(trained.state, 10 * _DRAWN, rng)
        return np.concatenate(population.examples), np.asarray(rows)
    holders = [i for i, held in enumerate(population.examples) if all(map(len, tree.flatten(held)))]
    users = holders[:: math.ceil(len(holders) / _DRAWING_CLIENTS)]
    counts = sampling.even_counts(_DRAWN, len(users))

    def draw(place: int) -> tuple[Examples, np.ndarray]:
        client = population.client(users[place], 1, "learning")
        return client.examples[: 5 * counts[place]], trained.draw_images(client, counts[place])[0]

    real, made = zip(*trained.map_users(draw, users), strict=True)
    return concatenate(real).images, np.concatenate(made)


def _mean(examples: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """The mean image, or the shares of all codes in all columns."""
    if not sizes:
        return examples.mean(axis=0, dtype=float).ravel()
    columns = zip(examples.T, sizes, strict=True)
    return np.concatenate([np.bincount(c, minlength=size) for c, size in columns]) / len(examples)
