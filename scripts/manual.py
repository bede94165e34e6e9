"""Fills the manual's tables and figures from the published results: python -m scripts.manual

A table stands between `<!-- leaderboard FLAGS -->` and `<!-- end -->`. A figure is a link to a
published `result.json` of seed 0, whose title names a column of the leaderboard, such as "fid" or
"kid × 1000". It shows the mean over the seeds.
"""

import re
import shlex
from pathlib import Path

from fedgenbench.benchmarks import leaderboard
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.benchmarks.reporting import markup, ranking, selection, view
from fedgenbench.data import files

_TABLE = re.compile(r"(<!-- leaderboard (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
_FIGURE = re.compile(
    r"\[[^][]*\](?P<link>\((?:\.\./)?results/(?P<row>\S+)-seed0/result\.json "
    r'"(?P<column>\w+)(?: × (?P<factor>\d+))?"\))'
)


def pages(root: Path) -> list[Path]:
    return [root / "README.md", *sorted(root.glob("docs/*.md"))]


def _table(match: re.Match[str]) -> str:
    options = leaderboard.define_flags()
    options(["", "--published", *shlex.split(match[2])])
    views, _ = selection.views_of(leaderboard.selection_of(options, []))
    if len(views) != 1:
        raise LookupError(f"{match[2]} gives {len(views)} tables. Publish the rest of that board.")
    return f"{match[1]}{markup.markdown_table(views[0])}\n{match[3]}"


def _figure(match: re.Match[str]) -> str:
    runs = [load_result(path) for path in sorted(ranking.PUBLISHED.glob(f"{match['row']}-seed*"))]
    if not runs:
        raise LookupError(f"The manual cites {match['row']}, which is not published.")
    board, *others = ranking.boards_of(runs)
    if others or len(board.rows) > 1:
        raise LookupError(f"The seeds of {match['row']} are no one row. Publish the rest of them.")
    (row,) = board.rows
    cell = view.fields_of(board, view.Link())[match["column"]].cell(row)
    text = f"{cell.mean * int(match['factor']):.1f}" if match["factor"] and cell.mean else cell.text
    return f"[{text}]{match['link']}"


def filled(text: str) -> str:
    return _FIGURE.sub(_figure, _TABLE.sub(_table, text))


def rewrite(root: Path) -> None:
    for path in pages(root):
        files.write_text(path, filled(path.read_text()))


if __name__ == "__main__":
    rewrite(Path())
