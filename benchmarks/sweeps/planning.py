"""Turns a sweep into checked jobs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core.effect import effective
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings, last_part
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.sweeps.sweep_file import DATASET, Sweep


class Point(NamedTuple):
    """The jobs of one point of a grid, and the full names of what the grid sets there."""

    varied: list[str]
    jobs: list[Job]


def plan(
    sweep: Sweep,
    data_dir: planning.AnyPath | None,
    *,
    preset: str | None = None,
    seeds: Sequence[int] = (),
    dataset: str | None = None,
    overrides: Settings | None = None,
    metrics: Sequence[str] = (),
) -> list[Point]:
    """The keyword arguments take the place of the file's values, and `metrics` add to its own.

    Points share a job where they differ only in what has no effect on it.
    """
    points, loaded, known = [], planning.Loaded(), dict[Any, Job]()
    for part in sweep.parts:
        benchmark = registry.find_benchmark(part.benchmark, [*part.metrics, *metrics])
        for point in part.points:
            varied = {name: value for name, value in point.items() if name != DATASET}
            jobs = planning.plan(
                benchmark,
                part.generators,
                preset or part.preset,
                seeds or part.seeds,
                [part.fixed, varied, overrides or {}],
                dataset or point.get(DATASET, part.dataset),
                data_dir,
                loaded=loaded,
            )
            given = [DATASET, *sorted(jobs[0].overridden)]
            names = [full for name in point for full in _meant(name, given, part.fixed)]
            shared = [known.setdefault(_identity(job), _told(job, names)) for job in jobs]
            points.append(Point(names, shared))
    return points


def _meant(name: str, given: Sequence[str], fixed: Settings) -> list[str]:
    if name in given:
        return [name]
    matches = [full for full in given if last_part(full) == name]
    return [full for full in matches if full not in fixed] or matches


def _identity(job: Job) -> Any:
    names = job.benchmark.name, job.generator.name, job.dataset, job.preset, job.seed
    return names, *(plugin.key for plugin in job.plugins), repr(effective(job.settings))


def _told(job: Job, names: Sequence[str]) -> Job:
    own = {DATASET: job.dataset, **effective(job.settings)}
    told = ", ".join(f"{last_part(name)}={own[name]}" for name in names if name in own)
    return dataclasses.replace(job, point=told)


def jobs_of(points: Sequence[Point]) -> list[Job]:
    """The distinct runs."""
    return list({job.folder(Path()): job for point in points for job in point.jobs}.values())
