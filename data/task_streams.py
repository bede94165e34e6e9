"""The examples of each client's each task."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.data import examples
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.task_orders import Timetable
from fedgenbench.data.task_sources import Sources


class Task(NamedTuple):
    name: str
    train: Examples
    validation: Examples
    test: Examples


@dataclasses.dataclass(frozen=True)
class Stream:
    """Each client's tasks, in the order in which it meets them."""

    source: str
    tasks: list[list[Task]]

    @property
    def spec(self) -> DataSpec:
        return self.tasks[0][0].train.spec

    @functools.cached_property
    def fingerprint(self) -> str:
        return examples.fingerprint(part for own in self.tasks for task in own for part in task[1:])


def cut(source: Examples) -> Sequence[Examples]:
    """Five sevenths to train on, and a seventh each to validate and test. No seed moves this."""
    order = np.random.RandomState(0).permutation(len(source))
    seventh = len(source) // 7
    return [source[rows] for rows in np.split(order, [-2 * seventh, -seventh])]


def build(
    sources: Sources, table: Timetable, seed: int, share: float, most: Sequence[int]
) -> Stream:
    """Cuts each source once, and only then makes tasks, so no held-out row is ever trained on.

    Args:
      sources: The examples.
      table: Which of them make each task.
      seed: Decides which rows a task takes, if it does not take all, and their order.
      share: The share of its sources' rows that a task takes.
      most: Caps on its training, validation and test rows; 0 for none.
    """
    names, splits = list(sources.by_name), list(map(cut, sources.by_name.values()))

    def task(client: int, position: int, chosen: Sequence[int]) -> Task:
        parts = []
        for split, cap in enumerate(most):
            pool = examples.concatenate([splits[source][split] for source in chosen])
            order = np.random.RandomState([seed, client, position, split]).permutation(len(pool))
            parts.append(pool[order[: max(2, round(share * len(pool)))][: cap or None]])
        return Task("+".join(names[source] for source in chosen), *parts)

    tasks = [[task(c, t, chosen) for t, chosen in enumerate(own)] for c, own in enumerate(table)]
    return Stream(sources.description, tasks)
