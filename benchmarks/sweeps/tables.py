"""A sweep's table for a paper: methods against conditions, in Markdown and LaTeX."""

import collections
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.reporting import markup, ranking, view, words
from fedgenbench.benchmarks.reporting.words import OF_PARTITION, PARTITION
from fedgenbench.benchmarks.sweeps import conditions
from fedgenbench.benchmarks.sweeps.conditions import Trial
from fedgenbench.benchmarks.sweeps.report import COSTS
from fedgenbench.benchmarks.sweeps.sweep_file import PlotSpec

_MOST_COLUMNS = 8
_LACKS, _APART, _FLAGGED = "†", "‡", " (flagged)"
_MARKS = {
    _LACKS: "†: the method lacks a setting of this condition, and runs as it does without.",
    _APART: "‡: ranked apart, for its privacy, its outside data or who samples.",
}


class Entry(NamedTuple):
    mean: str = ""
    spread: str = ""
    marks: str = ""
    best: bool = False
    close: bool = False  # The seeds cannot tell it from the best.


class Table(NamedTuple):
    """Under each metric's title, the entries of each row, by its name."""

    caption: str
    corner: str
    columns: list[str]
    blocks: dict[str, dict[str, list[Entry]]]
    notes: list[str]


def table_of(trials: Sequence[Trial], title: str, figure: PlotSpec | None) -> Table:
    """It shows the figure's metrics, or else those that rank."""
    lines = figure.lines if figure else ""
    ranked_by = [*dict.fromkeys(trial.jobs[0].benchmark.columns[0].metric for trial in trials)]
    metrics = [*figure.y, *(cost for cost in COSTS if cost == figure.x)] if figure else ranked_by

    def method(trial: Trial) -> str:
        return trial.method(lines) + " (reference)" * trial.runs[0].reference

    columns: dict[str, list[Trial]] = collections.defaultdict(list)
    for trial in trials:
        columns[words.phrase(trial.condition(lines)) or "default"].append(trial)
    boards = {name: _boards(column) for name, column in columns.items()}
    methods = [*dict.fromkeys(map(method, sorted(trials, key=lambda t: t.runs[0].reference)))]
    turned = len(columns) > max(_MOST_COLUMNS, len(methods))
    blocks = {}
    for field in (conditions.field_of(trials, metric) for metric in metrics):
        entries = collections.defaultdict[tuple[str, str], Entry](Entry)
        for name, column in columns.items():
            for trial, entry in zip(column, _entries(column, boards[name], field), strict=True):
                entries[method(trial), name] = entry
        blocks[field.title] = (
            {name: [entries[m, name] for m in methods] for name in columns}
            if turned
            else {m: [entries[m, name] for name in columns] for m in methods}
        )
    every = [board for each in boards.values() for board in each]
    shown = [entry for block in blocks.values() for row in block.values() for entry in row]
    # Side settings cannot move the ranking score, nor traffic.
    sides_act = not {*metrics} <= {*ranked_by, "fid", "kid", "bytes_up", "bytes_down"}
    caption = [
        f"{title.rstrip('.')}.",
        *_setting(trials, every, sides_act),
        *_legend(trials, shown),
    ]
    notes = [text for mark, text in _MARKS.items() if any(mark in e.marks for e in shown)]
    notes += [f"{t.row.name} is flagged for {flag}." for t in trials for flag in t.row.flags]
    notes += [
        f"{t.row.name} uses outside data: {data.rstrip('.')}."
        for t in trials
        if (data := t.row.outside_data)
    ]
    notes += [note for board in every for note in board.notes]
    corner, heads = ("condition", methods) if turned else ("method", list(columns))
    return Table(" ".join(caption), corner, heads, blocks, [*dict.fromkeys(notes)])


def _boards(column: Sequence[Trial]) -> list[ranking.Board]:
    """As the leaderboard parts them. The largest is first."""
    boards = ranking.boards_of([run for trial in column for run in trial.runs])
    return sorted(boards, key=lambda board: -sum(bool(row.rank) for row in board.rows))


def _entries(
    column: Sequence[Trial], boards: Sequence[ranking.Board], field: view.Field
) -> Iterator[Entry]:
    together = {run.folder for run in boards[0].runs}
    ranked = {run.folder for row in boards[0].rows if row.rank for run in row.runs}
    sign = -1 if field.descends else 1

    def scores(trial: Trial) -> list[float]:
        """Lower is better. There are none if it does not compete."""
        competes = field.better and field.name != "memorisation" and trial.runs[0].folder in ranked
        values = trial.row.values(lambda run: run.metrics.get(field.name)) if competes else []
        return [sign * value for value in values]

    rivals = list(filter(None, map(scores, column)))
    top = min(rivals, key=lambda each: sum(each) / len(each)) if len(rivals) > 1 else []
    for trial in column:
        row, cell, own = trial.row, field.cell(trial.row), scores(trial)
        if row.status != "completed":
            yield Entry(row.status)
            continue
        lacks = not trial.point.keys() <= trial.values.keys()
        apart = trial.runs[0].folder not in together and not trial.runs[0].reference
        marks = _LACKS * lacks + _APART * apart + _FLAGGED * bool(row.flags)
        best = bool(top and own and sum(own) / len(own) == sum(top) / len(top))
        close = bool(top and own and not best and ranking.indistinct(top, own))
        yield Entry(cell.text, cell.spread, marks, best, close)


def _setting(
    trials: Sequence[Trial], boards: Sequence[ranking.Board], sides_act: bool
) -> Iterator[str]:
    """What the table's heads do not say, and a reader could not assume."""
    varied = dict.fromkeys(name for trial in trials for name in trial.point)
    task = {n: trials[0].values[n] for n in ("benchmark", "dataset", "preset") if n not in varied}
    if "benchmark" in task:
        task["benchmark"] += f" v{trials[0].runs[0].benchmark_version}"
    if task:
        yield f"On {words.phrase(task)}."
    budgets = {board.guarantee for board in boards}
    if len(budgets) == 1 and (budget := budgets.pop()):
        yield "ε = {:g} and δ = {:g} for each {}.".format(*budget)
    if any("simulated" in board.title for board in boards):
        yield "ε is simulated, since the noise is seeded."
    whose = collections.defaultdict[str, dict[str, None]](dict)
    for trial in trials:
        job = trial.jobs[0]
        traits = registry.implementation(job.benchmark).traits(job.settings, job.data)
        asked = job.benchmark, job.generator, job.preset, job.dataset, job.settings, traits
        idle = () if sides_act else job.benchmark.side_settings
        changed = planning.departures(*asked).keys() & job.overridden & trial.values.keys()
        if {*OF_PARTITION} & {*changed, *varied}:  # Their words name it.
            changed.discard(PARTITION)
        for name in sorted(changed - {*varied, *idle}):
            whose[words.phrase({name: trial.values[name]})][job.generator.name] = None
    groups = collections.defaultdict(list)
    everyone = {trial.row.name for trial in trials}
    for change, names in whose.items():
        groups["" if {*names} == everyone else f"for {' and '.join(names)}, "].append(change)
    if groups:
        listed = "; ".join(who + ", ".join(changes) for who, changes in sorted(groups.items()))
        yield f"Changed from the defaults: {listed}."
    rest = {
        name: trial.values[name]
        for name in varied
        for trial in trials
        if name in trial.jobs[0].benchmark.settings and name in trial.values.keys() - trial.point
    }
    if rest:
        yield f"Unless a condition says otherwise: {words.phrase(rest)}."


def _legend(trials: Sequence[Trial], entries: Sequence[Entry]) -> Iterator[str]:
    seeds = sorted({len(trial.runs) for trial in trials})
    over = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]
    yield f"Mean ± standard deviation over {over} seeds." if seeds[-1] > 1 else "One seed."
    if any(entry.best for entry in entries):
        yield "Each condition's best is bold."
    if any(entry.close for entry in entries):
        yield f"Italics: too close for the seeds to tell (t-test, p ≥ {ranking.SIGNIFICANCE})."


def markdown(table: Table) -> str:
    escaped = markup.escape_markdown

    def cell(entry: Entry) -> str:
        stars = "**" * entry.best + "*" * entry.close
        return f"{stars}{entry.mean}{stars}{entry.spread and ' ± '}{entry.spread}{entry.marks}"

    alone = len(table.blocks) == 1
    rows = [[*map(escaped, [next(iter(table.blocks)) if alone else table.corner, *table.columns])]]
    rows.append(["---", *["--:"] * len(table.columns)])
    for title, block in table.blocks.items():
        rows += [[f"**{escaped(title)}**", *[""] * len(table.columns)]] * (not alone)
        rows += [[escaped(name), *map(cell, entries)] for name, entries in block.items()]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([escaped(table.caption), grid, *map(escaped, table.notes)]) + "\n"


def latex(table: Table, label: str) -> str:
    escaped = markup.escape_latex

    def cell(entry: Entry) -> str:
        mean = escaped(re.sub(r"^-(?=\d)", "−", entry.mean))
        style = r"\textbf" * entry.best + r"\textit" * entry.close
        rest = escaped(f"{entry.spread and ' ± '}{entry.spread}{entry.marks}")
        return (f"{style}{{{mean}}}" if style else mean) + rest

    alone, width = len(table.blocks) == 1, len(table.columns)
    heads = next(iter(table.blocks)) if alone else table.corner, *table.columns
    rows = [" & ".join(map(escaped, heads)) + r" \\"]
    for title, block in table.blocks.items():
        rows.append(r"\midrule")
        rows += [rf"\multicolumn{{{width + 1}}}{{l}}{{\emph{{{escaped(title)}}}}} \\"] * (not alone)
        rows += [" & ".join([escaped(n), *map(cell, row)]) + r" \\" for n, row in block.items()]
    lines = markup.latex_float("l" + "r" * width, rows, table.caption, label, " ".join(table.notes))
    return "\n".join([markup.LATEX_NEEDS, *lines]) + "\n"
