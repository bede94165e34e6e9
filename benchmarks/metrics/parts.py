"""Samples beside the real data that they are compared with."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.data import examples

Scorer = Callable[..., Any]
Scores = dict[str, Any]
"""By name: a number, or a text that says why there is none."""


class Parts(NamedTuple):
    """Each has an `Examples` for each client, or in a stream for each task of each client.

    A table has a single part, which is an array of codes.
    """

    samples: Sequence[Any]  # What the generator made.
    train: Sequence[Any]  # What it was trained on.
    held_out: Sequence[Any]  # What it never saw.

    def complete(self) -> list[tuple[Any, ...]]:
        """The three sides of each part that has examples on all of them."""
        return [three for three in zip(*self, strict=True) if all(map(len, three))]


def joined(parts: Sequence[Any], order: np.ndarray | None = None) -> Any:
    """The parts as one. Images are copied only once they are indexed."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[slice(None) if order is None else order]
    return examples.Joined(parts, order)


def owners(parts: Sequence[Any]) -> np.ndarray:
    """For each example of `joined(parts)`, the number of its part."""
    return np.repeat(np.arange(len(parts)), list(map(len, parts)))


def some(held: Any, most: int, rng: np.random.Generator) -> Any:
    """At most so many examples, in random order."""
    return held[rng.permutation(len(held))[:most]]


def drawn(parts: Sequence[Any], most: int, rng: np.random.Generator) -> Any:
    """`some` of the `joined` parts, which are not copied yet."""
    return joined(parts, rng.permutation(sum(map(len, parts)))[:most])


def measures(*metrics: Metric) -> Callable[[Scorer], Scorer]:
    """Declares the metrics of a function, which asks for its inputs as a `Metric.score` does.

    It returns their values by name, or a text that says why it has none.
    """

    def declared(scorer: Scorer) -> Scorer:
        vars(scorer)["metrics"] = metrics
        return scorer

    return declared


def metrics_of(*scorers: Scorer) -> list[Metric]:
    return [metric for scorer in scorers for metric in vars(scorer).get("metrics", ())]


def by_name(scorer: Scorer, returned: Scores | str) -> Scores:
    return {m.name: returned for m in metrics_of(scorer)} if isinstance(returned, str) else returned
