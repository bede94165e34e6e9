"""Boards in Markdown and LaTeX. Whatever a user has named stays text."""

import collections
import itertools
import re
from collections.abc import Sequence

from fedgenbench.benchmarks.reporting.text import printable
from fedgenbench.benchmarks.reporting.view import Field, View

# An underscore between two letters or digits is never emphasis.
_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]|:(?=//)|(?<=www)\.|@"
)
LATEX_NEEDS = r"% Needs \usepackage{booktabs,graphicx}."
_LATEX = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # They would be read as part of a `\\\\`.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≥": r"$\geq$",
    "−": "$-$",
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "ρ": r"$\rho$",
    "β": r"$\beta$",
    "†": r"$^\dagger$",
    "‡": r"$^\ddagger$",
}


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(lambda match: f"\\{match[0]}", printable(text))


def markdown_table(view: View) -> str:
    lines = [["#", "generator", *(escape_markdown(field.title) for field in view.fields)]]
    lines.append(["--:", "---", *["--:"] * len(view.fields)])
    for row in view.rows:
        cells = [str(cell).replace("*", "\\*") for cell in view.cells(row)]
        lines.append([row.mark, escape_markdown(row.name), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(views: Sequence[View], notes: Sequence[str]) -> str:
    blocks = []
    for view in views:
        title = f"## {escape_markdown(view.board.title)}"
        blocks += [title, escape_markdown(f"Data: {view.board.source}."), markdown_table(view)]
        blocks += map(escape_markdown, view.notes)
    return "\n\n".join([*blocks, *map(escape_markdown, notes)]) + "\n"


def escape_latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in printable(text))


def _best(view: View, field: Field) -> str | None:
    """The text of the best mean among the ranked rows, if the column has a direction."""
    cells = [field.cell(row) for row in view.rows if row.rank]
    known = {cell.mean: cell.text for cell in cells if cell.mean is not None}
    if not (known and field.better) or field.name == "memorisation":  # Below 0 is no better than 0.
        return None
    return known[(max if field.descends else min)(known)]


def _caption(view: View, bold: bool) -> str:
    board = view.board
    seeds = sorted({len(row.runs) for row in view.rows})
    over = f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]
    spread = f" Mean ± standard deviation over {over} seeds." * (seeds[-1] > 1)
    best = " The best ranked values are bold." * bold
    return f"{board.title}. Data: {board.source}.{spread}{best}"


def _table(view: View, label: str) -> list[str]:
    best, rows = [_best(view, field) for field in view.fields], []
    for above, row in itertools.pairwise([view.rows[0], *view.rows]):
        cells = [escape_latex(row.mark), escape_latex(row.name)]
        for cell, top in zip(view.cells(row), best, strict=True):
            mean = escape_latex(re.sub(r"^-(?=\d)", "−", cell.text))
            spread = escape_latex(f" ± {cell.spread}" * bool(cell.spread))
            cells.append(
                (rf"\textbf{{{mean}}}" if row.rank and cell.text == top else mean) + spread
            )
        rows += [r"\midrule"] * (row.mark == "ref" != above.mark) + [" & ".join(cells) + r" \\"]
    headings = ["#", "generator", *(field.title for field in view.fields)]
    head = " & ".join(map(escape_latex, headings)) + r" \\"
    caption, below = _caption(view, any(best)), " ".join(view.marks_explained)
    table = latex_float(
        f"rl{'r' * len(view.fields)}", [head, r"\midrule", *rows], caption, label, below
    )
    return ["", *(f"% {escape_latex(note)}" for note in view.notes), *table]


def latex_float(
    columns: str, rows: Sequence[str], caption: str, label: str, below: str
) -> list[str]:
    """A table that shrinks to the line's width. `rows` are LaTeX already."""
    return [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape_latex(caption)}}}",
        rf"\label{{tab:{re.sub('[^A-Za-z0-9]', '-', label)}}}",
        r"\smallskip",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        *rows,
        r"\bottomrule",
        r"\end{tabular}}",
        rf"\par\smallskip{{\footnotesize {escape_latex(below)}\par}}",
        r"\end{table}",
    ]


def latex(views: Sequence[View], notes: Sequence[str]) -> str:
    lines = [LATEX_NEEDS, *(f"% {escape_latex(note)}" for note in notes)]
    seen = collections.Counter[str]()
    for view in views:
        seen[name := re.sub(r"[^A-Za-z0-9]", "-", view.board.first.benchmark)] += 1
        lines += _table(view, name + f"-{seen[name]}" * (seen[name] > 1))
    return "\n".join(lines) + "\n"
