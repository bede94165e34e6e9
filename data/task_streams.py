"""Builds the training, validation and test examples of every client's tasks."""

import dataclasses
import functools
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from fedgenbench.data import examples
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.task_orders import TaskOrder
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
        return examples.fingerprint(*(part for task in chain(*self.tasks) for part in task[1:]))


def cut(source: Examples, cuts: Sequence[int] = ()) -> Sequence[Examples]:
    """Training, validation and test sets: at `cuts`, or else 5:1:1, the same in every run."""
    if cuts:
        return [source[rows] for rows in np.split(np.arange(len(source)), cuts)]
    order = np.random.RandomState(0).permutation(len(source))
    seventh = len(source) // 7
    return [source[rows] for rows in np.split(order, [-2 * seventh, -seventh])]


def build(
    sources: Sources, table: TaskOrder, seed: int, fraction: float, caps: Sequence[int]
) -> Stream:
    """Cuts each source once, and only then makes tasks, so no held-out row is ever trained on.

    Args:
      sources: The examples.
      table: The sources of each client's tasks.
      seed: Decides which rows a task takes, if it does not take all, and their order.
      fraction: The fraction of its sources' rows that a task takes.
      caps: Limits on its training, validation and test rows; 0 for none.
    """
    names = list(sources.by_name)
    splits = [cut(source, sources.cuts) for source in sources.by_name.values()]

    def task(client: int, position: int, chosen: Sequence[int]) -> Task:
        parts = []
        for split, cap in enumerate(caps):
            pool = examples.concatenate([splits[source][split] for source in chosen])
            order = np.random.RandomState([seed, client, position, split]).permutation(len(pool))
            parts.append(pool[order[: max(2, round(fraction * len(pool)))][: cap or None]])
        return Task("+".join(names[source] for source in chosen), *parts)

    tasks = [[task(c, t, ids) for t, ids in enumerate(stream)] for c, stream in enumerate(table)]
    return Stream(sources.description, tasks)
