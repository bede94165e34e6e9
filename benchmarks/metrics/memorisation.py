"""Does a generator copy real examples: whole, in parts or blended, and from any split?"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from fedgenbench.benchmarks.core.specs import Metric, MetricColumn
from fedgenbench.benchmarks.metrics import neighbours
from fedgenbench.benchmarks.metrics.parts import (
    Parts,
    Scores,
    drawn,
    joined,
    measures,
    owners,
    some,
)
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Examples, Joined
from fedgenbench.federated.runtime.pool import Pool
from fedgenbench.models.chunking import at_once, chunks

FLAG_FROM = 0.5
RISK = 1e-4
"""A check flags only what an honest generator would show with less than this chance."""

_FEWEST_NEAREST = 5  # With fewer, as for blank samples, the score is a coin's toss.
_MOST_USUAL = 0.8  # Where fresh data scores more, a copier cannot be told from it.
_BLOCK, _COLUMNS = 2000, 4096
_TOO_FEW = "there are too few examples"


class Way(NamedTuple):
    """One way to copy, and how it is looked for."""

    verb: str
    nearest: Callable[[Pool, Any, Any], neighbours.Nearest]
    samples: int
    flag_from: float


WHOLE = Way("copies", neighbours.nearest, 1000, FLAG_FROM)
IN_PARTS = Way("copies parts of", neighbours.nearest_by_part, 500, 0.7)
BLENDED = Way("blends", neighbours.nearest_in_blend, 300, 0.7)


class Evidence(NamedTuple):
    """For each real example that is some sample's nearest."""

    samples: np.ndarray  # How many samples it is the nearest of.
    trained_on: np.ndarray  # Whether it is a training example.
    chance: np.ndarray  # That of being one, for any example of its client.

    @property
    def shares(self) -> tuple[float, float]:
        """The share of samples that are nearest to a training example, and that due to chance."""
        share, chance = (np.average(x, weights=self.samples) for x in self[1:])
        return float(share), float(chance)

    @property
    def memorisation(self) -> float:
        share, chance = self.shares
        return (share - chance) / (1 - chance)

    @property
    def beyond_chance(self) -> bool:
        return self._tail() < RISK

    def copies(self, way: Way = WHOLE) -> bool:
        enough = len(self.samples) >= _FEWEST_NEAREST
        return enough and self.memorisation >= way.flag_from and self.beyond_chance

    def of_held_out(self) -> "Evidence":
        return Evidence(self.samples, ~self.trained_on, 1 - self.chance)

    def _tail(self) -> float:
        """Chernoff's bound on the chance of a share so high.

        Samples with one nearest example stand or fall together. So a generator that has collapsed
        to a few images is not taken for a copier.
        """
        hits, misses = self.samples * self.trained_on, self.samples * ~self.trained_on

        def log_bound(log_rate: float) -> float:
            rate = math.exp(log_rate)
            terms = np.log(self.chance) + rate * misses, np.log1p(-self.chance) - rate * hits
            return np.logaddexp(*terms).sum()

        return math.exp(optimize.minimize_scalar(log_bound, bounds=(-12, 4), method="bounded").fun)


def evidence(pool: Pool, parts: Parts, rng: np.random.Generator, way: Way = WHOLE) -> Evidence:
    """Compares all samples with all clients' examples, since a copy may come from any client."""
    sizes = np.array([list(map(len, side)) for side in (parts.train, parts.held_out)])
    real = [*parts.train, *parts.held_out]
    order = rng.permutation(sizes.sum())  # The first of equally near ones is then one by chance.
    queries = drawn(parts.samples, way.samples, rng)
    found = way.nearest(pool, queries, joined(real, order)).place
    if 2 * len(found) < len(queries):  # A few samples that look like blends say nothing.
        found = found[:0]
    places, samples = np.unique(found, return_counts=True)
    held, client = np.divmod(owners(real)[order[places]], len(parts.train))
    # A client with nothing on one side leaves nothing to chance.
    telling = sizes.all(axis=0)[client]
    if not telling.any():  # Whole clients are held out.
        return Evidence(samples, held == 0, np.full(len(held), sizes[0].sum() / sizes.sum()))
    chance = sizes[0, client] / sizes.sum(axis=0)[client]
    return Evidence(samples[telling], held[telling] == 0, chance[telling])


MEMORISATION = Metric("memorisation", "lower", "0 for fresh data, and 1 for a copier.")
MEMORISATION_COLUMN = MetricColumn(MEMORISATION.name, MEMORISATION.name, ".2f")


@measures(MEMORISATION)
def score(*, run: Run, parts: Parts, rng: np.random.Generator) -> Scores | str:
    """`memorisation`, and its check."""
    if not all(sum(map(len, side)) for side in parts):
        return _TOO_FEW if len(joined(parts.held_out)) else "nothing is held out"
    found = gathered(run, parts, rng)
    if len(found.samples) < _FEWEST_NEAREST:
        return "its samples are too few or too alike"
    _check(run, parts, found, WHOLE, rng)
    return {MEMORISATION.name: found.memorisation}


def check_disguises(
    *, run: Run, parts: Parts, unused: Examples | None, rng: np.random.Generator
) -> Scores:
    """Looks for parts and blends of images, and for copies of those that the run does not use."""
    if run.job.generator.reference or not all(sum(map(len, side)) for side in parts):
        return {}
    ways = [IN_PARTS, BLENDED] if parts.train[0].spec.shape[0] > 1 else []
    for way in ways:
        if "memorisation" not in run.flags:
            _check(run, parts, gathered(run, parts, rng, way), way, rng)
    if unused and "memorisation" not in run.flags:
        used = joined([*parts.train, *parts.held_out])[:]
        # Class by class, since a run may use far more of some than of others.
        classes = np.unique(unused.labels)
        apart = Parts(parts.samples, *([x[x.labels == c] for c in classes] for x in (unused, used)))
        for way in WHOLE._replace(samples=300), *ways:
            if (found := evidence(run.runtime.pool, apart, rng, way)).copies(way):
                _flag(run, way, found, "images of another split", "such an image")
    return {}


def _flag(run: Run, way: Way, found: Evidence, data: str, example: str) -> None:
    share, chance = found.shares
    nearest = f"{share:.0%} of its samples are nearest to {example}, and chance gives {chance:.0%}"
    run.flag("memorisation", f"it {way.verb} {data}: {nearest}")


def _check(run: Run, parts: Parts, found: Evidence, way: Way, rng: np.random.Generator) -> None:
    if found.copies(way) and not _explained(run, parts, found, way, rng):
        _flag(run, way, found, "its training data", "a training example")
    if found.of_held_out().copies(way):
        _flag(run, way, found.of_held_out(), "the held-out data", "a held-out example")


def _explained(run: Run, parts: Parts, found: Evidence, way: Way, rng: np.random.Generator) -> bool:
    """Whether fresh training data scores about as high, since the held-out data is unlike it."""
    mixed = [some(part, len(part), rng) for part in parts.train]
    fresh, rest = zip(*((x[: len(x) // 10], x[len(x) // 10 :]) for x in mixed), strict=True)
    if not any(map(len, fresh)):
        return False
    control = gathered(run, Parts(fresh, rest, parts.held_out), rng, way)
    if not control.beyond_chance:
        return False
    usual = control.memorisation
    run.note(
        "The held-out data is unlike the training data, so even fresh examples have a "
        f"memorisation of {usual:.2f}. Copies may go unflagged."
    )
    return usual > _MOST_USUAL or found.memorisation < usual + way.flag_from * (1 - usual)


def gathered(run: Run, parts: Parts, rng: np.random.Generator, way: Way = WHOLE) -> Evidence:
    """Tasks are compared apart, since clients that meet the same task share examples."""
    pool = run.runtime.pool
    if run.job.benchmark.kind != "tasks":
        return evidence(pool, parts, rng, way)
    alone = [Parts(*([x] for x in three)) for three in parts.complete()]
    way = way._replace(samples=-(-way.samples // len(alone)))
    each = [evidence(pool, part, rng, way) for part in alone]
    return Evidence(*map(np.concatenate, zip(*each, strict=True)))


def nearest_distances(queries: Examples, references: Examples | Joined) -> np.ndarray:
    """From each query to its nearest reference: Hamming if those are binary, else Euclidean."""
    binary, points = references.spec.binary, queries.pixels.reshape(len(queries), -1)

    def vectors(pixels: np.ndarray) -> np.ndarray:
        # Whole numbers, in a type that holds their sums exactly, so that a copy is at exactly 0.
        return (pixels > 127).astype(np.float32) if binary else pixels.astype(np.float64)

    def squares(block: np.ndarray, columns: slice) -> np.ndarray:
        ours, theirs = vectors(points[:, columns]), vectors(block[:, columns])
        return (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * (ours @ theirs.T)

    squared = np.full(len(points), np.inf)
    for chunk in chunks(len(references), at_once(references.spec.shape, _BLOCK)):
        block = references[chunk].pixels.reshape(-1, points.shape[1])
        whole = sum(squares(block, columns) for columns in chunks(points.shape[1], _COLUMNS))
        squared = np.minimum(squared, np.min(whole, axis=1))
    return squared if binary else np.sqrt(squared) / 255


@measures(
    Metric("copy_rate", "lower", "Share of samples equal to one of their training images."),
    Metric("nearest_training_distance", None, "Median distance to the nearest of those."),
    Metric("real_copy_rate", None, "copy_rate of held-out real images."),
    Metric("real_nearest_training_distance", None, "The same median for held-out real images."),
)
def exact_copies(*, run: Run, parts: Parts) -> Scores | str:
    """How far samples, and unseen images, lie from the training images of their own part."""

    def distances(three: Sequence[Any]) -> list[np.ndarray]:
        samples, train, unseen = three
        return [nearest_distances(side, train) for side in (samples, unseen[: len(samples)])]

    if not (whole := parts.complete()):
        return _TOO_FEW
    made, real = map(np.concatenate, zip(*run.runtime.pool.map(distances, whole), strict=True))
    return {
        "copy_rate": np.mean(made == 0),
        "nearest_training_distance": np.median(made),
        "real_copy_rate": np.mean(real == 0),
        "real_nearest_training_distance": np.median(real),
    }
