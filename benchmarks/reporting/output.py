"""Writes a leaderboard in the format that is named, or that its file's name calls for."""

from collections.abc import Sequence
from pathlib import Path

from fedgenbench.benchmarks.core import destinations, progress
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.reporting import markup, records, text
from fedgenbench.benchmarks.reporting.view import View
from fedgenbench.data.errors import InputError


def _html(views: Sequence[View], notes: Sequence[str]) -> str:
    from fedgenbench.benchmarks.reporting import page  # Only this format needs Matplotlib.

    return page.render(views, notes)


FORMATS = {
    "text": (".txt", text.render),
    "markdown": (".md", markup.markdown),
    "csv": (".csv", records.as_csv),
    "json": (".json", records.as_json),
    "latex": (".tex", markup.latex),
    "html": (".html", _html),
}
FIGURES = "pdf", "svg", "png"
_NO_TEXT = *FIGURES, "docx", "xlsx", "jpg"


def format_for(path: Path | None, named: str | None) -> str:
    by_suffix = {suffix: name for name, (suffix, _) in FORMATS.items()}
    suffix = path.suffix.lower() if path else ""
    form = named or (suffix[1:] if suffix[1:] in FIGURES else by_suffix.get(suffix, "text"))
    if form not in (*FORMATS, *FIGURES):
        raise unknown("format", form, [*FORMATS, *FIGURES])
    if path and path.name in ("result.json", "history.jsonl"):
        raise InputError(f"{path.name} is the name of a run's own file. Choose another --output.")
    if not named and suffix[1:] in _NO_TEXT and form != suffix[1:]:
        endings = ", ".join([*by_suffix, *(f".{name}" for name in FIGURES)])
        raise InputError(f"No {suffix} file can be written. --output may end in {endings}.")
    if form != suffix[1:] and (form in FIGURES or suffix[1:] in _NO_TEXT):
        ending = FORMATS[form][0] if form in FORMATS else f".{form}"
        raise InputError(f"The format {form} needs an --output that ends in {ending}.")
    return form


def _figure(views: Sequence[View], form: str) -> bytes:
    from fedgenbench.benchmarks.reporting import charts, plots

    if len(views) > 1:
        titles = "; ".join(view.board.title for view in views[:4])
        raise InputError(
            f"A figure shows one table, and these runs make {len(views)}: {titles}. Choose one "
            "with --benchmark, --preset, --dataset, --generator or --where."
        )
    if not (canvas := charts.figure(views[0], [charts.pareto, charts.by_traffic])):
        raise InputError("No row has both a score and its traffic, so there is nothing to draw.")
    return plots.rendered(canvas, form)


def write(views: Sequence[View], notes: Sequence[str], path: Path, form: str) -> None:
    if form in FIGURES:
        content = _figure(views, form)
    else:
        content = FORMATS[form][1](views, notes).encode(errors="replace")
    destinations.write_report(path, content, "leaderboard", form, "--output")
    progress.say(f"Wrote {path}")
