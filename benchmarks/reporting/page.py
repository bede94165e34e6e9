"""The HTML report: one file, which needs no network."""

import base64
from collections.abc import Sequence
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from fedgenbench.benchmarks.reporting import charts, plots
from fedgenbench.benchmarks.reporting.ranking import Row, is_published
from fedgenbench.benchmarks.reporting.view import View

_GALLERY = "samples.png", "marginals.png"


def _address(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _drawn(canvas: Figure | None) -> str:
    return _address(plots.as_png(canvas)) if canvas else ""


def _samples(row: Row) -> str:
    paths = (run.folder / name for run in row.runs for name in _GALLERY)
    return next((_address(path.read_bytes()) for path in paths if path.is_file()), "")


def render(views: Sequence[View], notes: Sequence[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        views=views,
        notes=notes,
        pareto=lambda view: _drawn(charts.pareto(view)),
        curves=lambda view: _drawn(charts.curves(view)),
        samples=_samples,
        is_published=is_published,
    )
