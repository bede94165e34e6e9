"""A board with its columns chosen and its rows in order: all that a format needs."""

import dataclasses
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from fedgenbench.benchmarks.core import progress
from fedgenbench.benchmarks.core.results import BAD_COLUMNS, LOST_PAIRS, Result, on_own_data
from fedgenbench.benchmarks.core.specs import MetricColumn, size
from fedgenbench.benchmarks.core.upgrade import generator_traffic
from fedgenbench.benchmarks.reporting.ranking import SIGNIFICANCE, Board, Row, generator_bytes

NO_VALUE = "-"
SEEDS, FRONT, TRANSFER, SAMPLER = "seeds", "pareto", "transfer_seconds", "sampled_by"
OWN_BYTES = "generator_bytes"
_GENERAL = ".4g"  # The format of a metric that has none of its own.


class Link(NamedTuple):
    """The server's connection, which all clients share."""

    megabits: float = 100.0
    latency_ms: float = 50.0

    def seconds(self, run: Result) -> float | None:
        if run.external:
            return None
        spent = run.communication
        bits = 8 * (spent["bytes_up"] + spent["bytes_down"])
        return bits / (1e6 * self.megabits) + spent["rounds"] * self.latency_ms / 1000


class Cell(NamedTuple):
    """A mean and a standard deviation over seeds, where there are any, and how they are shown."""

    mean: float | None
    sd: float | None
    text: str
    spread: str = ""

    def __str__(self) -> str:
        return f"{self.text} ± {self.spread}" if self.spread else self.text


@dataclasses.dataclass(frozen=True)
class Field:
    """A column: a metric, a cost, or a fact about a whole row."""

    name: str
    heading: str
    better: str | None
    cell: Callable[[Row], Cell]

    @property
    def descends(self) -> bool:
        """Whether its greatest values come first, when it is sorted by."""
        return self.better == "higher" or self.name == FRONT

    @property
    def arrow(self) -> str:
        return {"higher": "↑", "lower": "↓", None: ""}[self.better]

    @property
    def title(self) -> str:
        return f"{self.heading} {self.arrow}".strip()


def _over_seeds(
    of: Callable[[Result], float | None], show: Callable[[float], str], rough: bool = False
) -> Callable[[Row], Cell]:
    """If `rough`, the spread is shown to two significant digits."""

    def cell(row: Row) -> Cell:
        if not (values := row.values(of)):
            return Cell(None, None, NO_VALUE)
        mean, sd = statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None
        spread = ""
        if sd and row.status == "completed":
            spread = show(float(f"{sd:.2g}") if rough else sd)
        return Cell(mean, sd, show(mean), spread * any(map(str.isdigit, spread)))

    return cell


def metric_field(board: Board, column: MetricColumn) -> Field:
    rough = column.format == _GENERAL
    cell = _over_seeds(lambda run: run.metrics.get(column.metric), column.show, rough)
    whole, _, part = column.metric.partition("/")
    better = board.better.get(part if part in board.better else whole)  # As for `mine/recall`.
    return Field(column.metric, column.heading, better, cell)


def _seconds(value: float) -> str:
    return f"{value:.{int(value < 10)}f}"


def _count(value: float) -> str:
    return size(value).removesuffix("B").replace(" ", "")


def _parameters(row: Row) -> Cell:
    cell = _over_seeds(lambda run: run.parameters, _count)(row)
    frozen = _over_seeds(lambda run: run.frozen_parameters, _count)(row)
    if not (cell.mean and frozen.mean):
        return cell
    return Cell(cell.mean, cell.sd, f"{_count(cell.mean - frozen.mean)} + {frozen.text} frozen")


def fields_of(board: Board, link: Link) -> dict[str, Field]:
    """Every column that the board could show, by name."""
    names = dict.fromkeys(name for run in board.runs for name in run.metrics)
    columns = [*(MetricColumn(name, name, _GENERAL) for name in names), *board.columns()]
    fields = [metric_field(board, column) for column in columns]
    if "examples_seen" in names:
        seen = _over_seeds(lambda run: run.metrics.get("examples_seen"), _count)
        fields.append(Field("examples_seen", "examples", None, seen))
    costs: list[tuple[str, str, Callable[[Result], float | None], Callable[[float], str]]] = [
        ("bytes_up", "up", lambda run: run.communication["bytes_up"], size),
        ("bytes_down", "down", lambda run: run.communication["bytes_down"], size),
        ("rounds", "all rounds", lambda run: run.communication["rounds"], "{:.0f}".format),
        ("total_seconds", "seconds", lambda run: run.timing["total_seconds"], "{:.0f}".format),
        (TRANSFER, "transfer", link.seconds, progress.duration),
        (OWN_BYTES, "generator's", generator_bytes, size),
        ("core_seconds", "core-seconds", lambda run: run.timing.get("core_seconds"), _seconds),
    ]
    fields += [
        Field(name, heading, None, _over_seeds(of, show)) for name, heading, of, show in costs
    ]
    fields += [
        Field("parameters", "parameters", None, _parameters),
        Field(SEEDS, SEEDS, None, lambda row: Cell(len(row.runs), None, str(len(row.runs)))),
        Field(
            SAMPLER, "sampled by", None, lambda row: Cell(None, None, row.sampled_by or NO_VALUE)
        ),
        Field(FRONT, "Pareto", None, lambda row: Cell(int(row.on_front), None, "*" * row.on_front)),
    ]
    # These columns give way to a user's metric of the same name.
    yielding = OWN_BYTES, SAMPLER, "core_seconds", "parameters"
    own = {field.name: field for field in fields[: len(columns)] if field.name in yielding}
    return {field.name: field for field in fields} | own


def costs_of(board: Board) -> list[str]:
    """The usual columns after the scores, of those that say anything about this board."""
    runs, names = board.runs, ["bytes_up", "bytes_down"]
    if any(generator_traffic(run)["bytes_up"] != run.communication["bytes_up"] for run in runs):
        names.append(OWN_BYTES)
    if any(run.sampled_by for run in runs):
        names += ["core_seconds", "parameters", SAMPLER]
    return names


@dataclasses.dataclass(frozen=True)
class View:
    board: Board
    fields: Sequence[Field]
    rows: Sequence[Row]
    link: Link

    def cells(self, row: Row) -> list[Cell]:
        """A row that did not complete says so in place of its first score."""
        first, *rest = (field.cell(row) for field in self.fields)
        return [first if row.status == "completed" else first._replace(text=row.status), *rest]

    @property
    def notes(self) -> list[str]:
        """What a reader of the table must know."""
        board, shown = self.board, {field.name for field in self.fields}
        notes = [
            f"! {row.name}, seed {run.seed}, {run.status} in {run.error}"
            for row in self.rows
            for run in row.runs
            if run.status != "completed"
        ]
        notes += [
            f"{row.name} is flagged, and has no rank: {reason}."
            for row in self.rows
            for reason in row.flags.values()
        ]
        notes += self._outside_data
        notes += [] if on_own_data(board.first) else self.run_notes
        if board.first.preset == "smoke":
            notes.append(
                "The smoke preset only shows that everything runs; its rows are not ranked."
            )
        legend = " ".join(self._keys(shown))
        return [*notes, *board.notes, *([legend] if legend else [])]

    @property
    def _outside_data(self) -> list[str]:
        using = [row for row in self.rows if row.outside_data]
        return [f"{row.name} uses outside data: {row.outside_data.rstrip('.')}." for row in using]

    @property
    def run_notes(self) -> list[str]:
        """On own data they can quote it, so only the closing table shows them."""
        told: dict[str, str] = {}
        for note in (note for run in self.board.runs for note in run.provenance.get("notes", ())):
            topic = note.partition(": ")[0] if note.startswith((BAD_COLUMNS, LOST_PAIRS)) else note
            told[topic] = max(told.get(topic, ""), note, key=len)
        return list(told.values())

    @property
    def marks_explained(self) -> list[str]:
        """The little that a printed table needs beside its caption."""
        flagged = [f"{r.name} is flagged for {', '.join(r.flags)}." for r in self.rows if r.flags]
        keys = self._keys({field.name for field in self.fields})
        marks = (key for key in keys if not key.startswith(("±", NO_VALUE)))
        return [*flagged, *self._outside_data, *marks]

    def _keys(self, shown: set[str]) -> Iterator[str]:
        cells = [cell for row in self.rows for cell in self.cells(row)]
        if any(cell.spread for cell in cells):
            yield "±: the standard deviation over seeds."
        if any(row.tied for row in self.rows):
            yield f"=: equal, or too close for the seeds to tell (t-test, p ≥ {SIGNIFICANCE})."
        if FRONT in shown and any(row.on_front for row in self.rows):
            yield f"*: no ranked row beats it on both {self.board.columns()[0].heading} and bytes."
        if TRANSFER in shown:
            link = f"{self.link.megabits:g} Mbit/s with {self.link.latency_ms:g} ms a round"
            yield f"transfer: an estimate, for a shared link of {link}."
        if OWN_BYTES in shown:
            yield "generator's: its own part of that traffic, both ways."
        if SAMPLER in shown and any(row.sampled_by == "clients" for row in self.rows):
            yield "sampled by clients: sampling read a client's data or state."
        if any(run.external for run in self.board.runs):
            yield "external: samples made elsewhere, at an unknown cost."
        if any(run.reference for run in self.board.runs):
            yield "ref: a reference row, never ranked."
        if any(cell.text == NO_VALUE for cell in cells):
            yield f"{NO_VALUE}: no value; result.json gives the reason."


def view_of(board: Board, columns: Sequence[str], link: Link, sort: str = "") -> View:
    """Columns that the board lacks are passed over. `sort` keeps the best of a column on top."""
    every, rows = fields_of(board, link), list(board.rows)
    if field := every.get(sort.removeprefix("-")):
        sign = -1 if field.descends != sort.startswith("-") else 1

        def place(row: Row) -> tuple[bool, bool, float]:
            mean = field.cell(row).mean
            return row.status != "completed", mean is None, sign * (mean or 0)

        rows.sort(key=place)
    fields = [every[name] for name in columns if name in every]
    return View(board, fields or [every[SEEDS]], rows, link)
