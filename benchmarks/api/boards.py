"""The leaderboard, from Python."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fedgenbench.benchmarks.core import progress
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.benchmarks.reporting import output as formats
from fedgenbench.benchmarks.reporting import records, selection

Names = str | Sequence[str]


def leaderboard(
    folders: AnyPath | Sequence[AnyPath] = (),
    *,
    published: bool = False,
    benchmark: Names = (),
    generator: Names = (),
    preset: Names = (),
    dataset: Names = (),
    where: Mapping[str, Any] | None = None,
    columns: Names = (),
    sort: str = "",
    megabytes: float | None = None,
    output: AnyPath | None = None,
) -> pd.DataFrame:
    """Ranks the runs in any folders, like `fedgenbench leaderboard`.

    Args:
      folders: Where the runs are. By default `runs`, or with `published` none.
      published: Whether to add the published rows that yours can be compared with.
      benchmark: Shows only these.
      generator: Shows only these.
      preset: Shows only these.
      dataset: Shows only these.
      where: Shows only runs with these values of settings.
      columns: The metrics and costs to show, in place of the benchmark's usual ones.
      sort: A column to order by, best first.
      megabytes: Ranks each run by its best score within this traffic, both ways.
      output: A file to write too: a table such as `.tex` or `.html`, or a `.pdf` or `.svg` figure.

    Returns:
      A line for each row, with each column's mean and its `_sd`. Rows share a table, and their
      ranks can be compared, only if they have the same `title`.
    """

    def listed(names: Names) -> Sequence[str]:
        return names.split(",") if isinstance(names, str) else names

    path = Path(output).expanduser() if output else None
    form = formats.format_for(path, None)
    asked = selection.Selection(
        [folders] if isinstance(folders, str | os.PathLike) else folders,
        published,
        listed(benchmark),
        listed(generator),
        listed(preset),
        listed(dataset),
        where or {},
        listed(columns),
        sort,
        brief=form == "latex",
        megabytes=megabytes,
    )
    views, notes = selection.views_of(asked)
    for note in notes:
        progress.say(note)
    if path:
        formats.write(views, notes, path, form)
    table = pd.DataFrame(records.lines_of(views)).astype({"rank": "Int64"})
    shown = [field.name for view in views for field in view.fields if field.name in table]
    return table[list(dict.fromkeys(["rank", "name", *shown, *table]))]
