"""Boards as JSON and CSV, with numbers in full."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from fedgenbench.benchmarks.reporting.ranking import Row, is_published
from fedgenbench.benchmarks.reporting.view import FRONT, SAMPLER, SEEDS, View

FORMAT_VERSION = 1


def _about_board(view: View) -> dict[str, Any]:
    first, guarantee = view.board.first, view.board.guarantee or (None,) * 3
    return {
        "title": view.board.title,
        **{name: getattr(first, name) for name in ("benchmark", "benchmark_version", "preset")},
        "data_source": view.board.source,
        **dict(zip(("epsilon", "delta", "privacy_unit"), guarantee, strict=True)),
        "link_mbps": view.link.megabits,
        "latency_ms": view.link.latency_ms,
    }


def _about_row(row: Row) -> dict[str, Any]:
    return {
        "rank": row.rank,
        "tied": row.tied,
        FRONT: row.on_front,
        "generator": row.runs[0].generator,
        "name": row.name,
        "reference": row.runs[0].reference,
        "published": is_published(row.runs[0]),
        "external": row.runs[0].external,
        "outside_data": row.outside_data,
        "status": row.status,
        "flags": sorted(row.flags),
        SAMPLER: row.sampled_by,
        "epsilon_claim": (row.runs[0].privacy or {}).get("claim"),
        SEEDS: len(row.runs),
    }


def _values(view: View, row: Row) -> dict[str, dict[str, float | None]]:
    cells = {f.name: f.cell(row) for f in view.fields if f.name not in (SEEDS, FRONT, SAMPLER)}
    return {name: {"mean": cell.mean, "sd": cell.sd} for name, cell in cells.items()}


def as_json(views: Sequence[View], notes: Sequence[str]) -> str:
    def of_row(view: View, row: Row) -> dict[str, Any]:
        runs = [{"seed": r.seed, "folder": str(r.folder), "error": r.error} for r in row.runs]
        details = {"values": _values(view, row), "settings": row.runs[0].settings, "runs": runs}
        return _about_row(row) | {"flag_notes": row.flags} | details

    boards = [
        _about_board(view)
        | {
            "better": {field.name: field.better for field in view.fields},
            "rows": [of_row(view, row) for row in view.rows],
            "notes": view.notes,
        }
        for view in views
    ]
    document = {"format_version": FORMAT_VERSION, "boards": boards, "notes": list(notes)}
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def lines_of(views: Sequence[View]) -> list[dict[str, Any]]:
    """One for each row, with its means and their `_sd`."""
    lines = []
    for view in views:
        for row in view.rows:
            line = _about_board(view) | _about_row(row) | {"flags": " ".join(sorted(row.flags))}
            for name, value in _values(view, row).items():
                line |= {name: value["mean"], f"{name}_sd": value["sd"]}
            lines.append(line)
    return lines


def as_csv(views: Sequence[View], notes: Sequence[str]) -> str:
    from fedgenbench.data.tables.writing import escape_formula

    lines = [{"format_version": FORMAT_VERSION, **line} for line in lines_of(views)]
    names, text = list(dict.fromkeys(name for line in lines for name in line)), io.StringIO()
    table: list[list[Any]] = [names, *([line.get(name) for name in names] for line in lines)]
    csv.writer(text, lineterminator="\n").writerows(map(escape_formula, line) for line in table)
    return text.getvalue()
