"""The HTML report: one file, which needs no network."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from fedgenbench.benchmarks.core.results import address_of, data_address, picture_of
from fedgenbench.benchmarks.reporting import charts, plots
from fedgenbench.benchmarks.reporting.ranking import Row, is_published
from fedgenbench.benchmarks.reporting.view import View

_CAPTIONS: dict[charts.Panel, str] = {
    charts.pareto: "Final quality against traffic. Reference rows are hollow; flagged and external "
    "ones are left out.",
    charts.by_traffic: "Quality in training, against the traffic so far.",
    charts.by_round: "Quality by round. Curves are means over the seeds at hand.",
}


def _plots(view: View) -> list[tuple[str, str]]:
    """Captions and pictures."""
    drawn = {caption: charts.figure(view, [panel]) for panel, caption in _CAPTIONS.items()}
    drawn["Each model's own training loss."] = charts.losses(view)
    return [(text, data_address(plots.rendered(c), "png")) for text, c in drawn.items() if c]


def _samples(row: Row) -> str:
    return next(map(address_of, filter(None, map(picture_of, row.runs))), "")


def render(views: Sequence[View], notes: Sequence[str]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        views=views, notes=notes, plots=_plots, samples=_samples, is_published=is_published
    )
