"""The HTML report: one file, which needs no network."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2

from fedgenbench.benchmarks.core import upgrade
from fedgenbench.benchmarks.core.effect import effective
from fedgenbench.benchmarks.core.results import Result, address_of, data_address, picture_of
from fedgenbench.benchmarks.core.settings import PRESETS
from fedgenbench.benchmarks.reporting import charts, plots, words
from fedgenbench.benchmarks.reporting.ranking import Row, is_published
from fedgenbench.benchmarks.reporting.view import View

_CAPTIONS: dict[charts.Panel, str] = {
    charts.pareto: "Final quality against traffic. Reference rows are hollow, and flagged ones "
    "are crosses. External ones have no known traffic.",
    charts.by_traffic: "Quality in training, against the traffic so far.",
    charts.by_round: "Quality by round. Curves are means over the seeds at hand.",
}


def _plots(view: View) -> list[tuple[str, str]]:
    """Captions and pictures."""
    drawn = {caption: charts.figure(view, [panel]) for panel, caption in _CAPTIONS.items()}
    drawn["Each model's own training loss."] = charts.losses(view)
    return [(text, data_address(plots.rendered(c), "png")) for text, c in drawn.items() if c]


def _samples(row: Row) -> str:
    return next(map(address_of, filter(None, map(picture_of, row.runs))), "")


def _index(views: Sequence[View]) -> dict[str, dict[str, list[tuple[int, str, View]]]]:
    """By benchmark and data set, each board's number and what tells it from the others there."""
    groups: dict[str, dict[str, list[View]]] = {}
    for view in views:
        name, data = view.board.first.benchmark, re.split("[,:] ", view.board.source)[0]
        title = f"{words.BENCHMARKS[name]} ({name})" if name in words.BENCHMARKS else name
        groups.setdefault(title, {}).setdefault(data, []).append(view)
    numbers = itertools.count(1)
    return {
        title: {
            data: [(next(numbers), *pair) for pair in sorted(_told_apart(alike), key=_in_order)]
            for data, alike in by_data.items()
        }
        for title, by_data in groups.items()
    }


def _told_apart(views: Sequence[View]) -> Iterator[tuple[str, View]]:
    def traits(run: Result) -> dict[str, Any]:
        own = effective(upgrade.benchmark_settings(run))
        named = {"version": run.benchmark_version, "dataset": Path(run.dataset).name}
        return named | {name: v for name, v in own.items() if not name.startswith("privacy.")}

    for view in views:
        board, own = view.board, traits(view.board.first)
        alike = [traits(v.board.first) for v in views if v.board.first.preset == board.first.preset]
        differing = {n: v for n, v in own.items() if any(o.get(n, v) != v for o in alike)}
        ladder = {
            n: own[n] for n in words.OF_PARTITION if n in own and words.PARTITION in differing
        }
        yield ", ".join(filter(None, [board.kind, words.phrase(differing | ladder)])), view


def _in_order(pair: tuple[str, View]) -> Any:
    board = pair[1].board
    return PRESETS.index(board.first.preset), board.guarantee or (), pair[0]


def render(views: Sequence[View], notes: Sequence[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        index=_index(views),
        many=len(views) > 1,
        notes=notes,
        plots=_plots,
        samples=_samples,
        is_published=is_published,
    )
