"""Sorts a sweep's runs into methods and conditions. Only seeds are ever pooled."""

import collections
import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core.effect import effective
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.reporting import ranking, view, words
from fedgenbench.benchmarks.reporting.words import OF_PARTITION, PARTITION
from fedgenbench.benchmarks.sweeps.planning import Point
from fedgenbench.benchmarks.sweeps.sweep_file import DATASET
from fedgenbench.data.errors import InputError

_GENERATOR = "generator"
_OF_THE_TASK = "benchmark", DATASET, "preset"


@dataclasses.dataclass(frozen=True)
class Trial:
    """One generator at one point of the grid, with all its seeds.

    Attributes:
      point: What tells that point from the others. The generator may lack some of it.
      values: All that decides its runs and has an effect.
      jobs: One for each seed.
      runs: Their results, once there are any.
    """

    point: Settings
    values: Settings
    jobs: Sequence[Job]
    runs: Sequence[Result] = ()

    @property
    def row(self) -> ranking.Row:
        return ranking.Row(self.values[_GENERATOR], self.runs)

    def method(self, lines: str) -> str:
        names = [name for name in _of_method(lines) if name in self.point and name in self.values]
        return words.phrase({name: self.values[name] for name in (_GENERATOR, *names)})

    def condition(self, lines: str, *others: str) -> dict[str, Any]:
        """Its point, less what tells methods apart and any `others`."""
        return {n: v for n, v in self.point.items() if n not in (*_of_method(lines), *others)}


def _of_method(lines: str) -> list[str]:
    return list(dict.fromkeys(("training.strategy", lines)))


def trials_of(points: Sequence[Point]) -> list[Trial]:
    datasets = {job.dataset for point in points for job in point.jobs}
    short = len({Path(dataset).name for dataset in datasets}) == len(datasets)

    def values_of(job: Job) -> dict[str, Any]:
        task = job.benchmark.name, Path(job.dataset).name if short else job.dataset, job.preset
        named = dict(zip(_OF_THE_TASK, task, strict=True)) | {_GENERATOR: job.generator.name}
        return named | effective(job.settings)

    each = [[(job, values_of(job)) for job in point.jobs] for point in points]
    names = _telling(points, each)
    if PARTITION in names:  # With its parameter, it is one ladder.
        for _, values in (pair for pairs in each for pair in pairs if PARTITION in pair[1]):
            ladder = {n: values.pop(n) for n in OF_PARTITION if n in values}
            values[PARTITION] = words.phrase(ladder) or words.value(values[PARTITION])
        by_grid = all(names.get(name, True) for name in (PARTITION, *OF_PARTITION))
        names = {n: v for n, v in names.items() if n not in OF_PARTITION} | {PARTITION: by_grid}
    trials: dict[Any, Trial] = {}
    for point, pairs in zip(points, each, strict=True):
        own = [PARTITION if n in OF_PARTITION and PARTITION in names else n for n in point.varied]
        told = [name for name in names if name in own or not names[name]]
        where = {name: values[name] for name in told for _, values in pairs if name in values}
        for job, values in pairs:
            key = job.generator.name, repr(where)
            trial = trials.setdefault(key, Trial(where, values, []))
            if trial.values != values or len(set(map(_code_of, [job, *trial.jobs]))) > 1:
                raise InputError(
                    f"Two parts run different things under the name {job.generator.name}, and "
                    "the table could not tell them apart. Vary that in a grid, or rename one."
                )
            if all(job.seed != other.seed for other in trial.jobs):
                trials[key] = dataclasses.replace(trial, jobs=[*trial.jobs, job])
    return list(trials.values())


def _code_of(job: Job) -> bytes | None:
    return job.generator.origin.key if job.generator.origin else None


def _telling(
    points: Sequence[Point], each: Sequence[Sequence[tuple[Job, Settings]]]
) -> dict[str, bool]:
    """The names that tell points apart, and for each whether only the grids make it differ.

    What a part sets for its own generators alone is theirs, and no condition.
    """
    seen, by_grid = (collections.defaultdict[Any, set[Any]](set) for _ in range(2))
    for point, pairs in zip(points, each, strict=True):
        for job, values in pairs:
            for name, value in values.items():
                shared = name in _OF_THE_TASK or name in job.benchmark.settings
                whose = name, "" if shared else job.generator.name
                (by_grid[name] if name in point.varied else seen[whose]).add(value)
    given = {*_OF_THE_TASK}.union(*(job.overridden for point in points for job in point.jobs))
    by_parts = {name for (name, _), values in seen.items() if len(values) > 1 and name in given}
    elsewhere = {name for name, _ in seen}
    varied = dict.fromkeys(name for point in points for name in point.varied)
    names = [name for name in varied if len(by_grid[name]) > 1 or name in elsewhere]
    return {name: name not in by_parts for name in (*names, *sorted(by_parts))}


def with_runs(trials: Sequence[Trial], result_of: Callable[[Job], Result]) -> list[Trial]:
    return [dataclasses.replace(t, runs=list(map(result_of, t.jobs))) for t in trials]


def field_of(trials: Sequence[Trial], metric: str) -> view.Field:
    """How a metric or a cost is read off a row and shown, under its name in words."""
    board = ranking.Board([trial.row for trial in trials], None)
    fields = view.fields_of(board, view.Link())
    nothing = view.Field(metric, "", None, lambda _: view.Cell(None, None, view.NO_VALUE))
    return dataclasses.replace(fields.get(metric, nothing), heading=words.name(metric))
