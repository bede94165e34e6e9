"""How far samples lie from held-out images in a feature space: overall, and client by client."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import distances
from fedgenbench.benchmarks.metrics.features import Features
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, measures, owners
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data.examples import Joined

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
METRICS = (
    *_DISTANCES,
    *(Metric(f"real_{m.name}", None, f"{m.name} of real training images.") for m in _DISTANCES),
    *WORST_CLIENT,
)

_FEWEST_OF_A_GROUP = 6
_TOO_FEW = "there are too few images"


class Side(NamedTuple):
    """Images, or their features, and the part that each came from."""

    values: Joined | np.ndarray
    parts: np.ndarray


def matched(parts: Parts) -> list[Side]:
    """Samples, training and held-out images, with equally many of each part on every side."""
    counts = [min(map(len, three)) for three in zip(*parts, strict=True)]
    cuts = ([part[:count] for part, count in zip(side, counts, strict=True)] for side in parts)
    return [Side(joined(cut), owners(cut)) for cut in cuts]


def mixed(parts: Parts, most: int, rng: np.random.Generator) -> list[Side]:
    """The same, drawn from all parts together, which suits many small clients."""
    count = min(most, *(sum(map(len, side)) for side in parts))
    picks = [rng.permutation(sum(map(len, side)))[:count] for side in reversed(parts)][::-1]
    return [Side(joined(s, pick), owners(s)[pick]) for s, pick in zip(parts, picks, strict=True)]


def by_group(real: Side, other: Side, groups: np.ndarray, run: Run) -> dict[int, dict[str, float]]:
    """The distances within each group that has enough images. `groups` has one for each part."""
    of_real, of_other = groups[real.parts], groups[other.parts]

    def of_group(group: int) -> dict[str, float]:
        one = np.asarray(real.values)[of_real == group]
        two = np.asarray(other.values)[of_other == group]
        scores = {"kernel": distances.kernel_distance(one, two, run.rng("kernel", group))[0]}
        if min(len(one), len(two)) >= one.shape[1]:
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
        return "some have fewer images than there are features"
    return combine([scores[kind] for scores in groups.values()])


def in_features(sides: Sequence[Side], features: Features) -> list[Side]:
    return [side._replace(values=features(side.values[:])) for side in sides]


@measures(*METRICS)
def score(*, run: Run, parts: Parts, features: Features) -> Scores | str:
    """`compare`, where every part counts equally on all sides."""
    tasks = len(run.data.tasks[0]) if run.job.benchmark.kind == "tasks" else 1
    return compare(run, matched(parts), features, np.arange(len(parts.train)) // tasks)


def compare(
    run: Run, sides: Sequence[Side], features: Features, clients: np.ndarray
) -> Scores | str:
    """How far the samples are from held-out images, and how far training images are."""
    if (count := len(sides[0].parts)) <= distances.NEIGHBOURS:
        return _TOO_FEW
    samples, train, held_out = in_features(sides, features)
    real = np.asarray(held_out.values)
    _check_count(run, count, real.shape[1])

    def overall(named: tuple[str, Side]) -> Scores:
        prefix, other = named[0], np.asarray(named[1].values)
        mean, spread = distances.kernel_distance(real, other, run.rng("kernel", prefix))
        scores = {
            "frechet_distance": distances.frechet_distance(real, other),
            "kernel_distance": mean,
            "kernel_distance_sd": spread,
            **distances.neighbourhood_scores(real, other),
        }
        return {prefix + name: value for name, value in scores.items()}

    of_samples, of_train = run.runtime.pool.map(overall, [("", samples), ("real_", train)])
    made, ideal = (by_group(held_out, side, clients, run) for side in (samples, train))
    worst = {
        "worst_client_kernel_distance": over_groups(made, "kernel", max),
        "worst_client_frechet_distance": over_groups(made, "frechet", max),
        "real_worst_client_kernel_distance": over_groups(ideal, "kernel", max),
    }
    return of_samples | of_train | worst


def _check_count(run: Run, count: int, features: int) -> None:
    """With fewer images than features, the covariances are singular, and chance decides."""
    if count >= features:
        return
    compared = f"{count} images in {features} features"
    ranks = run.job.benchmark.columns[0].metric == "frechet_distance"
    # The smoke preset draws few samples on purpose.
    if ranks and (run.job.preset != "smoke" or sum(map(len, run.data.held_out)) < features):
        run.flag("too_few_images", f"its Fréchet distance compares {compared}, which is too few")
    elif run.job.preset != "smoke":
        run.note(f"Fréchet distances compare {compared}: too few to trust.")
