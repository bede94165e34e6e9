"""How far samples lie from held-out images in a feature space: overall, and client by client."""

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.specs import Metric, MetricColumn
from fedgenbench.benchmarks.metrics import distances
from fedgenbench.benchmarks.metrics.features import Features
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, measures, owners
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Examples

_DISTANCES = (
    Metric("frechet_distance", "lower", "Between Gaussians fitted to real and synthetic features."),
    Metric("kernel_distance", "lower", "Unbiased squared MMD of the features, cubic kernel."),
    Metric("kernel_distance_sd", None, "Its standard deviation over subsets."),
    Metric("precision", "higher", "Share of samples that lie near real images."),
    Metric("recall", "higher", "Share of real images that lie near samples."),
    Metric("density", "higher", "How crowded the real images are around a sample; 1 is natural."),
    Metric("coverage", "higher", "Share of real images with a sample among their neighbours."),
)
WORST_CLIENT = (
    Metric("worst_client_kernel_distance", "lower", "On the client that is served worst."),
    Metric("worst_client_frechet_distance", "lower", "The same, if clients have enough images."),
    Metric("real_worst_client_kernel_distance", None, "The first of these, for training images."),
)
_OF_INCEPTION = {
    "frechet_distance": Metric("fid", "lower", "frechet_distance in Inception's features."),
    "kernel_distance": Metric("kid", "lower", "kernel_distance in Inception's features."),
}
METRICS = (
    *_DISTANCES,
    *_OF_INCEPTION.values(),
    *(Metric(f"real_{m.name}", None, f"{m.name} of real training images.") for m in _DISTANCES),
    *WORST_CLIENT,
)

_MOST_SAMPLES, _MOST_HELD_OUT = 10_000, 20_000
_FEWEST_OF_A_GROUP, _FEWEST_FOR_FRECHET = 6, 64
_TOO_FEW = "there are too few images"


def columns(job: Job) -> list[MetricColumn]:
    """The benchmark's. In Inception's features, the distances go by the names that papers use."""
    usual = job.benchmark.columns
    if job.settings.get("evaluation.features") != "inception":
        return list(usual)
    named = {"frechet_distance": MetricColumn("fid", "FID", ".1f")}
    return [*(named.get(c.metric, c) for c in usual), MetricColumn("kid", "KID", ".4f")]


class Side(NamedTuple):
    """Images, or their features, and the part that each came from."""

    values: Any
    parts: np.ndarray


def matched(parts: Parts) -> list[Side]:
    """Samples, training and held-out images, with equally many of each part on every side."""
    counts = [min(map(len, three)) for three in zip(*parts, strict=True)]
    cuts = ([part[:count] for part, count in zip(side, counts, strict=True)] for side in parts)
    return [Side(joined(cut), owners(cut)) for cut in cuts]


def _chosen(parts: Sequence[Examples], places: np.ndarray) -> Side:
    return Side(joined(parts, places), owners(parts)[places])


def _by_content(parts: Sequence[Examples], most: int) -> Side:
    """Real images in an order that follows from their pixels, and from no seed or partition."""
    checksums = [zlib.crc32(image.tobytes()) for part in parts for image in part.packed]
    return _chosen(parts, np.argsort(checksums, kind="stable")[:most])


def reference(run: Run, held_out: Sequence[Examples], samples: int) -> Side:
    """The held-out images with which so many samples are compared."""
    return _by_content(held_out, samples if run.job.preset == "smoke" else _MOST_HELD_OUT)


def with_all_held_out(run: Run, parts: Parts, rng: np.random.Generator) -> list[Side]:
    """Samples, as many training images, and the held-out images, from all parts together."""
    places = rng.permutation(sum(map(len, parts.samples)))[:_MOST_SAMPLES]
    train, held_out = (
        _by_content(parts.train, len(places)),
        reference(run, parts.held_out, len(places)),
    )
    return [_chosen(parts.samples, places), train, held_out]


def by_group(real: Side, other: Side, groups: np.ndarray, run: Run) -> dict[int, dict[str, float]]:
    """The distances within each group that has enough images. `groups` has one for each part."""
    of_real, of_other = groups[real.parts], groups[other.parts]

    def of_group(group: int) -> dict[str, float]:
        one = real.values[of_real == group]
        two = other.values[of_other == group]
        scores = {"kernel": distances.kernel_distance(one, two, run.rng("kernel", group))[0]}
        if min(len(one), len(two)) >= _FEWEST_FOR_FRECHET:
            scores["frechet"] = distances.frechet_distance(one, two)
        return scores

    sizes = (np.bincount(each, minlength=groups.max() + 1) for each in (of_real, of_other))
    large = np.flatnonzero(np.minimum(*sizes) >= _FEWEST_OF_A_GROUP).tolist()
    return dict(zip(large, run.runtime.pool.map(of_group, large), strict=True))


def over_groups(
    groups: dict[int, dict[str, float]], kind: str, combine: Callable[[list[float]], float]
) -> float | str:
    if not groups:
        return _TOO_FEW
    if not all(kind in scores for scores in groups.values()):
        return f"some have fewer than {_FEWEST_FOR_FRECHET} images"
    return combine([scores[kind] for scores in groups.values()])


@measures(*METRICS)
def score(*, run: Run, parts: Parts, features: Features) -> Scores | str:
    """`compare`, where every part counts equally on all sides."""
    tasks = len(run.data.tasks[0]) if run.job.benchmark.kind == "tasks" else 1
    return compare(run, matched(parts), features, np.arange(len(parts.train)) // tasks)


@measures(*METRICS)
def score_on_all(
    *, run: Run, parts: Parts, features: Features, rng: np.random.Generator
) -> Scores | str:
    """`compare`, with all held-out images, however few the samples are."""
    return compare(run, with_all_held_out(run, parts, rng), features, np.arange(len(parts.train)))


def why_too_few(sides: Sequence[Side]) -> str:
    return _TOO_FEW if min(len(side.parts) for side in sides) <= distances.NEIGHBOURS else ""


def overall(real: np.ndarray, other: np.ndarray, rng: np.random.Generator) -> Scores:
    """Neighbourhoods depend on a set's size, so they take equally many from the start of each."""
    mean, spread = distances.kernel_distance(real, other, rng)
    count = min(len(real), len(other))
    return {
        "frechet_distance": distances.frechet_distance(real, other),
        "kernel_distance": mean,
        "kernel_distance_sd": spread,
        **distances.neighbourhood_scores(real[:count], other[:count]),
    }


def compare(
    run: Run, sides: Sequence[Side], features: Features, clients: np.ndarray
) -> Scores | str:
    """How far the samples are from held-out images, and how far training images are."""
    if reason := why_too_few(sides):
        return reason
    _check_count(run, min(len(side.parts) for side in sides))
    if features.name == "random":
        run.note("Samples are compared in random features, which can misrank generators.")
    samples, train, held_out = sides
    real = features.of_real(held_out.values)
    others = {"": Side(features(samples.values), samples.parts)}
    if features.name != "inception":
        others["real_"] = Side(features.of_real(train.values), train.parts)

    def of_side(prefix: str) -> Scores:
        side = others[prefix]
        groups = by_group(Side(real, held_out.parts), side, clients, run)
        scores = overall(real, side.values, run.rng("kernel", prefix)) | {
            f"worst_client_{kind}_distance": over_groups(groups, kind, max)
            for kind in ("kernel", "frechet")
        }
        return {prefix + name: value for name, value in scores.items()}

    scores = {n: v for part in run.runtime.pool.map(of_side, others) for n, v in part.items()}
    if features.name != "inception":
        return scores | {
            m.name: "it needs evaluation.features=inception" for m in _OF_INCEPTION.values()
        }
    if (made := len(samples.parts)) < _MOST_SAMPLES:
        run.note(f"fid is of {made} samples. That of {_MOST_SAMPLES}, which papers give, is lower.")
    unscored = {m.name: "it would double Inception's time; see the row real_data" for m in METRICS}
    return unscored | scores | {m.name: scores[name] for name, m in _OF_INCEPTION.items()}


def _check_count(run: Run, count: int) -> None:
    """With so few images, chance decides."""
    if count >= _FEWEST_FOR_FRECHET:
        return
    ranks = run.job.benchmark.columns[0].metric == "frechet_distance"
    # The smoke preset draws few samples on purpose.
    if ranks and (
        run.job.preset != "smoke" or sum(map(len, run.data.held_out)) < _FEWEST_FOR_FRECHET
    ):
        reason = f"its Fréchet distance compares {count} images, and needs {_FEWEST_FOR_FRECHET}"
        run.flag("too_few_images", reason)
    elif run.job.preset != "smoke":
        run.note(f"Fréchet distances compare {count} images: too few to trust.")
