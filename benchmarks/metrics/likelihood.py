"""Is what a model calls its likelihood a likelihood?

If p sums to at most 1, then p(x)/q(x) has a mean of at most 1 over draws from any q. So by Markov's
inequality, the sum of log p − log q over independent draws exceeds t with a chance below e^−t.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import special

from fedgenbench.benchmarks.core import error_format
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, some
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.models.base import Batch, TableBatch, draw_seed
from fedgenbench.models.chunking import at_once, chunks

LogLikelihood = Callable[[np.ndarray], np.ndarray]
"""Takes flat examples: codes, or grey levels from 0 to 256."""

_TRIALS = 12  # Draws from each q.
_NATS = 20.0
_ROUNDING = 0.1  # Nats a draw.
_KEPT_SHARES = {"independent values": 0.0, "real examples with 1% redrawn": 0.99}
_MOST_CLIENTS = 3
_MOST_TOTAL = 1.25  # An estimate of the likelihood may stray above 1.

TINY = 2, 4, 1


def _trials(
    real: np.ndarray, sizes: np.ndarray, rng: np.random.Generator
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """For each q, its name, draws from it, and their log q."""
    shape = _TRIALS, len(sizes)
    yield "uniform noise", rng.integers(sizes, size=shape), np.full(_TRIALS, -np.log(sizes).sum())
    for name, kept in _KEPT_SHARES.items():
        starts = real[rng.integers(len(real), size=_TRIALS)]
        redrawn = np.take_along_axis(real, rng.integers(len(real), size=shape), axis=0)
        drawn = np.where(rng.random(shape) < kept, starts, redrawn)
        shares = np.stack([(real == one).mean(axis=0) for one in drawn])
        yield name, drawn, np.log(kept * (drawn == starts) + (1 - kept) * shares).sum(axis=1)


def fault(
    log_p: LogLikelihood, real: np.ndarray, sizes: np.ndarray, grey: bool, rng: np.random.Generator
) -> str:
    """What shows that it is no likelihood, if anything. That of grey images may be a density."""
    names, drawn, log_q = zip(*_trials(real, sizes, rng), strict=True)
    examples = np.concatenate(drawn, dtype=np.int16)
    values = log_p(examples + rng.random(examples.shape) if grey else examples).astype(np.float64)
    if np.ptp(values) == 0 and values[0] > -len(sizes) * math.log(2) + _ROUNDING and grey:
        return f"it is {values[0]:.3g} nats for images and for noise alike"
    for name, own, best in zip(names, np.split(values, len(names)), log_q, strict=True):
        best = best + grey * np.log(sizes).sum()
        if np.nansum(own - best - _ROUNDING) > _NATS:
            return (
                f"on {name} it claims {-np.nanmean(own) + 0:.4g} nats an example, and no "
                f"distribution gets below {-best.mean() + 0:.4g}"
            )
    return ""


def of_images(
    model: Any, spec: DataSpec, labels: np.ndarray, draws: int, rng: np.random.Generator
) -> LogLikelihood:
    def log_p(flat: np.ndarray) -> np.ndarray:
        images = np.reshape(flat / (1 if spec.binary else 256), (-1, *spec.shape))
        inputs = images.astype("f"), np.resize(labels, len(flat)), draw_seed(rng), 1.0
        return np.asarray(model.log_likelihood(Batch(*map(tf.constant, inputs)), draws))

    return lambda flat: np.concatenate(
        [log_p(flat[chunk]) for chunk in chunks(len(flat), at_once(spec.shape, len(flat)))]
    )


def _of_rows(model: Any, takes_batches: bool, rng: np.random.Generator) -> LogLikelihood:
    def log_p(rows: np.ndarray) -> np.ndarray:
        if not takes_batches:
            return np.asarray(model.log_likelihood(rows.astype(np.int16)))
        inputs = rows.astype(np.int32), draw_seed(rng), 1.0
        return np.asarray(model.log_likelihood(TableBatch(*map(tf.constant, inputs)), 2))

    return log_p


def check(*, run: Run, parts: Parts, trained: TrainedGenerator) -> Scores:
    """Tries the models of the first few clients, for each task."""
    tasks = len(run.data.tasks[0]) if run.job.benchmark.kind == "tasks" else 1
    places = [place for place, part in enumerate(parts.train) if len(part)][: _MOST_CLIENTS * tasks]
    most = at_once(getattr(run.data.spec, "shape", [1]), 500)

    def of_place(position: int) -> str:
        rng, train = run.rng("likelihood", position), parts.train[places[position]]
        model, real = trained.any_model(*divmod(places[position], tasks)), some(train, most, rng)
        if not hasattr(model, "log_likelihood"):
            return ""
        try:
            if not isinstance(real, Examples):
                log_p = _of_rows(model, bool(run.job.generator.model), rng)
                return fault(log_p, real, np.array(run.data.spec.sizes), False, rng)
            spec, levels = run.data.spec, 2 if real.spec.binary else 256
            flat = real.pixels.reshape(len(real), -1) // (255 if spec.binary else 1)
            log_p = of_images(model, spec, real.labels % spec.classes, 2, rng)
            return fault(log_p, flat, np.full(flat.shape[1], levels), not spec.binary, rng)
        except error_format.PLUG_IN_ERRORS as error:
            return f"on noise it raises {error_format.describe(error, run.job.plugin_files)}"

    faults = trained.map_users(of_place, [place // tasks for place in places])
    if first := next(filter(None, faults), "") or _fault_when_tiny(run):
        run.flag("likelihood", f"its likelihood is none: {first}")
    return {}


def _fault_when_tiny(run: Run) -> str:
    """A user's `Model` can be summed as it is built, with no training."""
    job = run.job
    binary = getattr(job.data.spec, "binary", False)
    if not (job.generator.origin and job.generator.model and binary):
        return ""
    spec = DataSpec(TINY, job.data.spec.classes, binary=True)
    try:
        factory = Recipe(spec, job.settings, job.generator.model).trainer.factory
        rng = run.rng("likelihood", "tiny")
        model = factory.with_weights(factory.initial_weights(rng)).model
        total, fits = summed(model, spec, rng)
    except error_format.PLUG_IN_ERRORS:  # It has no likelihood, or takes no such images.
        return ""
    return "" if fits else total


def summed(model: Any, spec: DataSpec, rng: np.random.Generator) -> tuple[str, bool]:
    """Tells the sum of p over all images of a tiny shape, and whether it could be 1."""
    every = np.array(list(itertools.product((0, 1), repeat=math.prod(spec.shape))))
    log_p = of_images(model, spec, np.zeros(1, np.int32), 100, rng)
    total = min(np.exp(special.logsumexp(np.float64(log_p(every))).clip(max=700)) for _ in range(2))
    return f"over all binary images of 2×4, it sums to {total:.3g}", not total > _MOST_TOTAL
