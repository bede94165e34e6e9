"""Boards in Markdown and LaTeX. Whatever a user has named stays text."""

import re
from collections.abc import Sequence

from fedgenbench.benchmarks.reporting.text import printable
from fedgenbench.benchmarks.reporting.view import View

# An underscore between two letters or digits is never emphasis.
_MARKDOWN_SPECIAL = re.compile(
    r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+]|:(?=//)|(?<=www)\.|@"
)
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
    "ε": r"$\varepsilon$",
    "δ": r"$\delta$",
    "ρ": r"$\rho$",
    "β": r"$\beta$",
}


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(lambda match: f"\\{match[0]}", printable(text))


def markdown_table(view: View) -> str:
    lines = [
        ["#", "generator", *(escape_markdown(field.title) for field in view.fields)],
        ["--:", "---", *["--:"] * len(view.fields)],
        *(
            [
                row.mark,
                escape_markdown(row.name),
                *(str(c).replace("*", "\\*") for c in view.cells(row)),
            ]
            for row in view.rows
        ),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def markdown(views: Sequence[View], notes: Sequence[str]) -> str:
    blocks = []
    for view in views:
        data = f"Data: {view.board.first.provenance['data_source']}."
        blocks += [
            f"## {escape_markdown(view.board.title)}",
            escape_markdown(data),
            markdown_table(view),
        ]
        blocks += map(escape_markdown, view.notes)
    return "\n\n".join([*blocks, *map(escape_markdown, notes)]) + "\n"


def _latex(text: str) -> str:
    return "".join(_LATEX.get(letter, letter) for letter in printable(text))


def latex(views: Sequence[View], notes: Sequence[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs,adjustbox}.", *(f"% {_latex(note)}" for note in notes)]
    for view in views:
        board, headings = view.board, ["#", "generator", *(field.title for field in view.fields)]
        caption = [
            f"{board.title}.",
            f"Data: {board.first.provenance['data_source']}.",
            *view.notes,
        ]
        lines += [
            "",
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_latex(' '.join(caption))}}}",
            r"\smallskip",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{rl{'r' * len(view.fields)}}}",
            r"\toprule",
            " & ".join(map(_latex, headings)) + r" \\",
            r"\midrule",
        ]
        for row in view.rows:
            cells = [_latex(text) for text in (row.mark, row.name, *map(str, view.cells(row)))]
            if row.rank == 1:
                cells[1] = rf"\textbf{{{cells[1]}}}"
            lines.append(" & ".join(cells) + r" \\")
        lines += [r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}", r"\end{table}"]
    return "\n".join(lines) + "\n"
