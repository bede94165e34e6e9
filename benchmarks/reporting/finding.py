"""Finds the results below some folders."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from fedgenbench.benchmarks.core.results import Result, load_result
from fedgenbench.benchmarks.reporting import ranking, view
from fedgenbench.data.errors import InputError


def read(folders: Sequence[Path]) -> tuple[list[Result], list[str]]:
    """The results, oldest first, and a note on each run that cannot be shown."""
    notes: list[str] = []
    results, seen = [], set()
    for folder in folders:
        if not folder.exists():
            raise InputError(f"There is no folder {folder}. Give the --output_dir of your runs.")
        for path in _runs(folder, notes) if folder.is_dir() else [folder]:
            if path.resolve() not in seen:
                seen.add(path.resolve())
                try:
                    results.append(_checked(load_result(path)))
                except InputError as error:
                    notes.append(f"Left out: {error}")
    return sorted(results, key=lambda run: (run.folder / "result.json").stat().st_mtime), notes


def _runs(folder: Path, notes: list[str]) -> Iterator[Path]:
    visited = set()
    for root, inner, names in os.walk(
        folder, True, lambda error: notes.append(f"Left out: {error}."), True
    ):
        inner[:] = [] if os.path.realpath(root) in visited else sorted(inner)  # Links can loop.
        visited.add(os.path.realpath(root))
        if "result.json" in names:
            yield Path(root, "result.json")
        elif ".lock" in names and ("checkpoint" in inner or len(names) == 1):
            notes.append(f"Left out: {root} has not finished.")


def _checked(result: Result) -> Result:
    """Shows the run alone first, so that one with odd contents cannot spoil the others' table."""
    try:
        (board,) = ranking.boards_of([result])
        alone = view.view_of(board, list(view.fields_of(board, view.Link())), view.Link())
        texts = [result.generator, board.title, *alone.notes, *map(str, alone.cells(alone.rows[0]))]
        texts += [result.provenance[name] for name in ("data_source", "command", "package_version")]
        " ".join([*texts, result.layout["curve"], *(field.title for field in alone.fields)])
        if type(result.seed) not in (int, type(None)):
            raise TypeError(f"its seed is {result.seed!r}")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"{result.folder / 'result.json'} is damaged ({reason}).") from None
    return result
