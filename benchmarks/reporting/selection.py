"""Chooses the runs, boards and columns that a leaderboard shows."""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.reporting import finding, ranking, traffic_limit, view
from fedgenbench.benchmarks.reporting.ranking import Board
from fedgenbench.benchmarks.reporting.view import Link, View
from fedgenbench.data.errors import InputError

FILTERS = "benchmark", "generator", "preset", "dataset"


@dataclasses.dataclass(frozen=True)
class Selection:
    """The arguments of `leaderboard`. A `brief` table leaves out what a page has no room for."""

    folders: Sequence[str | os.PathLike[str]]
    published: bool
    benchmark: Sequence[str]
    generator: Sequence[str]
    preset: Sequence[str]
    dataset: Sequence[str]
    where: Mapping[str, Any]
    columns: Sequence[str]
    sort: str
    brief: bool
    link: Link = dataclasses.field(default_factory=Link)
    megabytes: float | None = None


def _gathered(asked: Selection) -> tuple[list[Result], list[str]]:
    folders = asked.folders or ([] if asked.published else ["runs"])
    paths = [Path(name).expanduser() for name in folders]
    results, notes = finding.read(paths)
    if paths and not results:
        nothing = f"No result can be read below {', '.join(map(str, paths))}."
        raise InputError(" ".join([nothing, *notes]))
    if asked.published:
        ours = finding.read([ranking.PUBLISHED])[0]
        ours = _beside(results, ours, notes) if paths else ours
        results += [run for run in ours if not any(map(ranking.is_published, results))]
    results.sort(key=lambda run: (run.benchmark, run.preset != "quick", run.generator))
    return results, notes


def _beside(
    results: Sequence[Result], published: Sequence[Result], notes: list[str]
) -> list[Result]:
    """The published runs under the same rules. A note says why any runs have none."""
    wanted = set()
    tables = list({ranking.rules(run): run for run in published}.values())
    for run in {ranking.rules(run): run for run in results}.values():
        alike = [other for other in tables if other.benchmark == run.benchmark]
        if not alike:
            notes.append(f"The runs of {run.benchmark} have no published rows beside them.")
            continue
        nearest = min(
            alike,
            key=lambda other: (other.preset != run.preset, len(ranking.kept_apart(run, other))),
        )
        if not (differences := ranking.kept_apart(run, nearest)):
            wanted.add(ranking.rules(nearest))
        else:
            notes.append(
                f"Some runs of {run.benchmark} have no published rows beside them, since they have "
                f"{'; '.join(differences)}."
            )
    guarantees = set(map(ranking.guarantee_of, results))
    return [
        run
        for run in published
        if ranking.rules(run) in wanted
        and (run.reference or ranking.guarantee_of(run) in guarantees or ranking.one_budget(run))
    ]


def _filtered(asked: Selection, results: list[Result]) -> list[Result]:
    for name in FILTERS:
        present = sorted({Path(getattr(run, name)).name for run in results})
        wanted = [Path(value).name for value in getattr(asked, name)]
        for missing in set(wanted) - set(present):
            raise unknown(f"run with the {name}", missing, present)
        results = [run for run in results if Path(getattr(run, name)).name in (wanted or present)]
    known = {name for run in results for name in run.settings}
    for name, written in settings.with_full_names(asked.where, known).items():
        kind = next(run.settings[name] for run in results if name in run.settings)
        value = settings.parse(name, settings.Setting(kind), written)
        if all(run.settings.get(name) != value for run in results):
            raise InputError(f"No run has {name}={written}.")
        results = [run for run in results if run.settings.get(name, value) == value]
    return results


def _views(asked: Selection, boards: Sequence[Board]) -> list[View]:
    link = asked.link
    if not (0 < link.megabits < math.inf and 0 <= link.latency_ms < math.inf):
        raise InputError("--link_mbps must be above 0, and --latency_ms at least 0.")
    known = dict.fromkeys(name for board in boards for name in view.fields_of(board, link))
    sorted_by = [asked.sort.removeprefix("-")] if asked.sort else []
    for name in [*asked.columns, *sorted_by]:
        if name not in known:
            raise unknown("column", name, known)

    def columns(board: Board) -> list[str]:
        more = [view.SEEDS, "examples_seen", *view.costs_of(board), view.TRANSFER, view.FRONT]
        if asked.megabytes is not None:  # The other costs are those of the whole run.
            more = [view.SEEDS, "bytes_up", "bytes_down", view.FRONT]
        usual = board.score_names + (["bytes_up", "bytes_down"] if asked.brief else more)
        return list(asked.columns or dict.fromkeys(usual + sorted_by))

    return [view.view_of(board, columns(board), link, asked.sort) for board in boards]


def views_of(asked: Selection) -> tuple[list[View], list[str]]:
    results, notes = _gathered(asked)
    boards = ranking.boards_of(_filtered(asked, results))
    if asked.megabytes is not None:
        if not 0 <= asked.megabytes < math.inf:
            raise InputError(f"--megabytes must be a number from 0, not {asked.megabytes}.")
        boards = [traffic_limit.limited(board, 1e6 * asked.megabytes) for board in boards]
    for board in boards if asked.generator else ():
        board.notes.append("Ranks are among the chosen generators alone.")
    return _views(asked, boards), notes
