"""Ranks runs by the best score that they reached within so many bytes."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

from fedgenbench.benchmarks.core.npz import CorruptFileError
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import size
from fedgenbench.benchmarks.reporting import ranking
from fedgenbench.benchmarks.reporting.ranking import Board, Row

ROUND = "best_round"


class _Point(NamedTuple):
    score: float | None
    round: int | None
    sent: dict[str, Any]

    def fits(self, limit: float) -> bool:
        up, down = self.sent["bytes_up"], self.sent["bytes_down"]
        return self.score is not None and up is not None and up + down <= limit


def limited(board: Board, limit: float) -> Board:
    """Each run has the score and the traffic of its best point within `limit` bytes, both ways."""
    curves = {run.folder: _curve(run) for run in board.runs}
    ended = [row.name for row in board.rows if not any(curves[run.folder] for run in row.runs)]

    def within(row: Row) -> Row:
        """A final score is measured otherwise than a curve, so no row mixes the two."""
        whole = row.name in ended or row.status != "completed"
        runs = [run for run in row.runs if whole or curves[run.folder]]
        return Row(row.name, [_at_best(run, curves[run.folder], limit) for run in runs])

    apart = ", ".join(filter(None, [board.apart, f"within {size(limit)}"]))
    board = dataclasses.replace(board, rows=list(map(within, board.rows)), apart=apart)
    ranking.rank(board)
    if len(ended) < len(board.rows):
        board.notes.append(_choice_of_round(board.first))
    if len(board.runs) < len(curves):
        board.notes.append("Seeds whose curve was not kept are left out.")
    if ended:
        names = ", ".join(ended) if len(ended) < len(board.rows) else "these rows"
        board.notes.append(f"There is no curve of the score for {names}: only the end counts.")
    if over := [r.name for r in board.rows if r.status == "completed" and not board.scores(r)]:
        board.notes.append(f"These need more traffic for a first score: {', '.join(over)}.")
    return board


def _ranked_metric(run: Result) -> str:
    return run.layout["columns"][0]["metric"]


def _curve(run: Result) -> list[_Point]:
    """Empty unless the run has recorded the metric that ranks."""
    name, points, up, down = _ranked_metric(run), [], 0, 0
    if name == "frechet_distance" and run.settings.get("evaluation.features", "auto") != "auto":
        return []  # Its curve is in the usual features.
    with contextlib.suppress(CorruptFileError):  # A published seed may have no history.
        for line in run.history() if run.layout["curve"] == name else ():
            up, down = up + line["bytes_up"], down + line["bytes_down"]
            if line.get(name) is not None:
                sent = {"bytes_up": up, "bytes_down": down, "rounds": line["round"]}
                points.append(_Point(line[name], line["round"], sent))
    return points


def _at_best(run: Result, curve: Sequence[_Point], limit: float) -> Result:
    """Without a point that fits, it has no score, and the traffic of its first one."""
    name = _ranked_metric(run)
    points = curve or [_Point(run.metrics.get(name), None, run.communication)]
    sign = -1 if run.layout["better"][name] == "higher" else 1
    fitting = [point for point in points if point.fits(limit)]
    none = _Point(None, None, points[0].sent)
    best = min(fitting, key=lambda point: sign * (point.score or 0), default=none)
    columns = [run.layout["columns"][0], {"metric": ROUND, "heading": "round", "format": ".0f"}]
    return dataclasses.replace(
        run,
        metrics={name: best.score, ROUND: best.round},
        communication=best.sent,
        layout=run.layout | {"columns": columns, "breakdowns": []},
    )


def _choice_of_round(run: Result) -> str:
    note = "Each seed shows the best point of its curve."
    if run.settings.get("evaluation.split") == "validation":
        return note
    return (
        f"{note} That round is chosen on the data that scores it, which flatters a noisy curve. To "
        "choose one without test data, run with --set split=validation."
    )
