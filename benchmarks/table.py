"""The closing table."""

import statistics
import textwrap
from collections.abc import Callable, Mapping, Sequence

from benchmarks.definitions import Column, size
from benchmarks.results import Result

WIDTH = 100
_ARROWS = {"higher": "↑", "lower": "↓", None: ""}
_LONGEST_NAME = 28


def _columns(result: Result, part: str = "columns") -> list[Column]:
    return [Column(**fields) for fields in result.layout[part]]


def summary(result: Result) -> str:
    """One run on one line, shown as soon as it ends."""
    if result.status != "completed":
        return f"{result.generator} {result.status} in {result.error}"
    scores = [
        f"{column.metric} {column.show(value)}"
        for column in _columns(result)[:3]
        if (value := result.metrics[column.metric]) is not None
    ]
    traffic = result.communication["bytes_up"] + result.communication["bytes_down"]
    costs = [size(traffic), f"{result.timing['total_seconds']:.0f} s"]
    return f"{result.generator}: {', '.join(scores + costs)}"


def render(results: Sequence[Result]) -> str:
    """One row a generator, best first, with the mean and standard deviation over seeds."""
    by_generator: dict[str, list[Result]] = {}
    for result in results:
        by_generator.setdefault(result.generator, []).append(result)
    first = results[0]
    directions, ranking = first.layout["better"], _columns(first)[0]

    def standing(runs: list[Result]) -> tuple[bool, bool, bool, float]:
        scores = _values(runs, ranking.metric)
        score = statistics.fmean(scores) if scores else 0.0
        sign = -1 if directions[ranking.metric] == "higher" else 1
        return _broken(runs), runs[0].reference, not scores, sign * score

    headings = [c.heading + _ARROWS[directions[c.metric]] for c in _columns(first)]
    rows = [["#", "generator", *headings, "up", "down", "seconds"]]
    for place, runs in enumerate(sorted(by_generator.values(), key=standing), 1):
        ranked = first.preset != "smoke" and not any(standing(runs)[:3])
        mark = (
            "!" if _broken(runs) else "ref" if runs[0].reference else str(place) if ranked else ""
        )
        rows += _rows(mark, runs)

    seeds = sorted({result.seed for result in results if result.seed is not None})
    title = (
        f"{first.benchmark} v{first.benchmark_version}, preset {first.preset}, "
        f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds)) or 'none'}. "
        f"Data: {first.provenance['data_source']}."
    )
    notes = [*_wrapped(title), "", *_aligned(rows), ""]
    for column in _columns(first, "breakdowns"):
        notes += _breakdown(column, by_generator)
    return "\n".join(notes + [line for note in _footnotes(results) for line in _wrapped(note)])


def _breakdown(column: Column, by_generator: Mapping[str, Sequence[Result]]) -> list[str]:
    """A metric's parts, such as sites, against the generators."""
    names = (name for runs in by_generator.values() for run in runs for name in run.metrics)
    parts = [name for name in dict.fromkeys(names) if name.startswith(f"{column.metric}/")]
    rows = [["", "", *map(_shortened, by_generator)]]
    for part in parts:
        scores = (_values(runs, part) for runs in by_generator.values())
        means = [column.show(statistics.fmean(values)) if values else "-" for values in scores]
        rows.append(["", _shortened(part.partition("/")[2]), *means])
    return [column.heading, *_aligned(rows), ""] if parts else []


def _shortened(name: str) -> str:
    name = "".join(letter if letter.isprintable() else " " for letter in name)
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _broken(runs: Sequence[Result]) -> bool:
    return any(run.status != "completed" for run in runs)


def _values(runs: Sequence[Result], metric: str) -> list[float]:
    """The metric over seeds; nothing unless all have it, since a mean of the rest would flatter."""
    values = [value for run in runs if (value := run.metrics.get(metric)) is not None]
    return values if len(values) == len(runs) else []


def _rows(mark: str, runs: Sequence[Result]) -> list[list[str]]:
    """A generator's line of means and, with several seeds, a line of deviations below it."""
    columns: list[tuple[list[float], Callable[[float], str]]] = [
        (_values(runs, column.metric), column.show) for column in _columns(runs[0])
    ]
    columns += [
        ([run.communication[way] for run in runs], size) for way in ("bytes_up", "bytes_down")
    ]
    columns.append(([run.timing["total_seconds"] for run in runs], "{:.0f}".format))
    name = _shortened(runs[0].generator)
    means = [show(statistics.fmean(values)) if values else "-" for values, show in columns]
    if _broken(runs):
        means[0] = next(run.status for run in runs if run.status != "completed")
    if len(runs) == 1 or _broken(runs):
        return [[mark, name, *means]]
    spreads = [f"±{show(statistics.stdev(values))}" if values else "" for values, show in columns]
    spreads = [spread if any(map(str.isdigit, spread)) else "" for spread in spreads]
    return [[mark, name, *means], ["", "", *spreads]]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    gap = "  " if sum(widths) + 2 * (len(widths) - 1) <= WIDTH else " "
    lines = [
        gap.join(
            cell.ljust(width) if index == 1 else cell.rjust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    return [lines[0], "-" * len(lines[0]), *lines[1:]]


def _footnotes(results: Sequence[Result]) -> list[str]:
    notes = [
        f"! {result.generator}, seed {result.seed}, {result.status} in {result.error}"
        for result in results
        if result.status != "completed"
    ]
    notes += dict.fromkeys(
        note for result in results for note in result.provenance.get("notes", ())
    )
    if results[0].preset == "smoke":
        notes.append("The smoke preset only shows that everything runs; its rows are not ranked.")
    legend = "ref: a reference row, never ranked. " * any(result.reference for result in results)
    notes.append(f"{legend}-: no value; result.json gives the reason.")
    return [*notes, f"Results and pictures: {results[0].folder.parent}"]


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(text, WIDTH, subsequent_indent="  ", break_on_hyphens=False)
