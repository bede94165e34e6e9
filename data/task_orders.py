"""The order in which each client meets its tasks in continual learning."""

import itertools

import numpy as np

from fedgenbench.data.errors import InputError

SCENARIOS = ("standard", "cumulative", "single_client", "random", "attention_probe", "pooled")

TaskOrder = list[list[tuple[int, ...]]]
"""Indexed by client and then task: the indices of the sources that make up that task."""

# One row a task, one column a client.
_DIGITS = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 0, 1], [2, 3, 4]]
_PUBLISHED = {
    "mnist": _DIGITS,
    "digits": _DIGITS,
    "binary": [[2, 3, 1, 0], [0, 1, 3, 2], [1, 2, 0, 3], [3, 0, 2, 1]],
}
_EVENS_AND_ODDS = [[2 * task, 2 * task + 1] for task in range(5)]
_ATTENTION_PROBE = [[1, 3, 5, 6], [6, 5, 3, 1]]


def task_order(dataset: str, scenario: str, sources: int, clients: int) -> TaskOrder:
    """The tasks of any scenario but `random`.

    Where the paper gives no order, each of the `clients` cycles through the sources, starting at
    a different one.
    """
    in_turn = [[(task + c) % sources for c in range(clients)] for task in range(sources)]
    rows, of_digits = _PUBLISHED.get(dataset, in_turn), dataset in ("mnist", "digits")
    match scenario:
        case "pooled":
            return [[tuple(range(sources))]]
        case "single_client":
            rows = [[source] for source in range(sources)]
        case "cumulative" if of_digits:
            rows = _EVENS_AND_ODDS
        case "attention_probe" if of_digits:
            rows = _ATTENTION_PROBE
        case "attention_probe":
            raise InputError("The scenario attention_probe needs --dataset=mnist or digits.")
    streams: TaskOrder = [[(source,) for source in stream] for stream in zip(*rows, strict=True)]
    if scenario in ("cumulative", "single_client"):
        return [list(itertools.accumulate(stream)) for stream in streams]
    return streams


def random_task_order(sources: int, clients: int, tasks: int, each: int, seed: int) -> TaskOrder:
    if each > sources:
        raise InputError(f"tasks.sources is {each}, but this data set has only {sources}.")
    shuffler = np.random.RandomState(seed)
    return [
        [tuple(sorted(shuffler.permutation(sources)[:each].tolist())) for _ in range(tasks)]
        for _ in range(clients)
    ]
