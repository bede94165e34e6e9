"""Boards for a terminal, and the table that closes a run."""

import math
import statistics
import textwrap
from collections.abc import Sequence

from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import MetricColumn, size
from fedgenbench.benchmarks.reporting.ranking import boards_of
from fedgenbench.benchmarks.reporting.view import Field, Link, View, costs_of, metric_field, view_of

WIDTH = 100
_LONGEST_NAME = 28
_MOST_PARTS = 12


def summary(result: Result) -> str:
    """One run on one line, shown as soon as it ends."""
    if result.status != "completed":
        return f"{result.generator} {result.status} in {result.error}"
    scores = [
        f"{column.metric} {column.show(value)}"
        for column in (MetricColumn(**fields) for fields in result.layout["columns"][:3])
        if (value := result.metrics[column.metric]) is not None
    ]
    sent = result.communication
    costs = [] if result.external else [size(sent["bytes_up"] + sent["bytes_down"])]
    costs.append(f"{result.timing['total_seconds']:.0f} s")
    costs += [f"flagged for {name}" for name in result.flags]
    return f"{result.generator}: {', '.join(scores + costs)}"


def closing_table(results: Sequence[Result]) -> str:
    views = [
        view_of(board, [*board.score_names, *costs_of(board), "total_seconds"], Link())
        for board in boards_of(results)
    ]
    tables = "\n\n".join(_table(view, _LONGEST_NAME, for_owner=True) for view in views)
    return f"{tables}\nResults and pictures: {results[0].folder.parent}"


def render(views: Sequence[View], notes: Sequence[str]) -> str:
    """`notes` are left to standard error, which the same terminal shows."""
    return "\n\n".join(_table(view, WIDTH) for view in views) + "\n"


def _table(view: View, longest: int, for_owner: bool = False) -> str:
    """Only a run's own closing table says what may quote own data. A leaderboard may be shared."""
    board = view.board
    source = board.first.provenance["data_source"] if for_owner else board.source
    notes = dict.fromkeys([*(view.run_notes if for_owner else ()), *view.notes])
    rows = [["#", "generator", *(field.heading + field.arrow for field in view.fields)]]
    for row in view.rows:
        cells = view.cells(row)
        rows.append([row.mark, _shortened(row.name, longest), *(cell.text for cell in cells)])
        if any(cell.spread for cell in cells):  # Below their means, to keep the table narrow.
            rows.append(["", "", *(cell.spread and f"±{cell.spread}" for cell in cells)])
    seeds = sorted({run.seed for run in board.runs if run.seed is not None})
    named = f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds)) or 'none'}"
    lines = [*_wrapped(f"{board.title}, {named}. Data: {source}."), ""]
    for block in _blocks(view, rows):
        lines += [*_aligned(block), ""]
    for column in board.columns("breakdowns"):
        lines += _breakdown(view, column)
    return "\n".join(lines + [line for note in notes for line in _wrapped(note)]).rstrip()


def _blocks(view: View, rows: list[list[str]]) -> list[list[list[str]]]:
    """A table that is too wide is cut after the scores, and wherever else it must be."""

    def block(columns: Sequence[int]) -> list[list[str]]:
        lines = ([*row[:2], *(row[2 + column] for column in columns)] for row in rows)
        return [line for line in lines if any(line)]

    def fits(columns: Sequence[int]) -> bool:
        return len(_aligned(block(columns))[0]) <= WIDTH

    if fits(range(len(view.fields))):
        return [rows]
    scores = view.board.score_names
    is_score, cuts = [field.name in scores for field in view.fields], [[0]]
    for column in range(1, len(view.fields)):
        if is_score[column] >= is_score[column - 1] and fits([*cuts[-1], column]):
            cuts[-1].append(column)
        else:
            cuts.append([column])
    return list(map(block, cuts))


def _breakdown(view: View, column: MetricColumn) -> list[str]:
    """A metric's parts, such as sites, against the generators. Of many, only the worst."""
    names = dict.fromkeys(name for run in view.board.runs for name in run.metrics)
    parts = [name for name in names if name.startswith(f"{column.metric}/")]
    fields = [metric_field(view.board, MetricColumn(part, part, column.format)) for part in parts]
    heading = column.heading

    def badness(field: Field) -> float:
        values = [value for row in view.rows if (value := field.cell(row).mean) is not None]
        return (-1 if field.descends else 1) * statistics.fmean(values) if values else -math.inf

    if len(fields) > _MOST_PARTS:
        heading += f": the worst {_MOST_PARTS} of {len(fields)}. result.json has them all."
        fields = sorted(fields, key=badness, reverse=True)[:_MOST_PARTS]
    rows = [["", "", *(_shortened(row.name, _LONGEST_NAME) for row in view.rows)]]
    for field in fields:
        name = _shortened(field.name.partition("/")[2], _LONGEST_NAME)
        rows.append(["", name, *(field.cell(row).text for row in view.rows)])
    return [heading, *_aligned(rows), ""] if fields else []


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _shortened(name: str, longest: int) -> str:
    return name if len(name) <= longest else name[: longest - 1] + "…"


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else " "
    lines = [
        gap.join(
            printable(cell.ljust(width) if index == 1 else cell.rjust(width))
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    return [lines[0], "-" * len(lines[0]), *lines[1:]]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(printable(text), WIDTH, subsequent_indent="  ", break_on_hyphens=False)
