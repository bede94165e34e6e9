import itertools
import re
from types import SimpleNamespace

import pytest

from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.federated_images import plots as image_plots
from fedgenbench.benchmarks.suite.fedssyn import plots as fedssyn_plots


def quality(folder, history):
    job = SimpleNamespace(generator=SimpleNamespace(name="row"))
    image_plots.quality_by_traffic(SimpleNamespace(job=job, history=history, folder=folder))


def accuracy(folder, history):
    fedssyn_plots._only_curves(folder / "accuracy.png", [("row", history)], 0.9)


@pytest.mark.parametrize("draw", [quality, accuracy])
@pytest.mark.parametrize("sent", [[8e6], [4e8, 4e8, 9e8, 18e8], [1e3, 1e10]])
def test_a_curve_against_traffic_has_plain_labels_that_stand_apart(
    tmp_path, monkeypatch, draw, sent
):
    saved = []
    monkeypatch.setattr(plots, "save", lambda canvas, _: saved.append(canvas))
    line = {"stage": "downstream", "bytes_down": 0, "accuracy": 0.8}
    scores = ({"bytes_up": up, "frechet_distance": 1.5 - i / 10} for i, up in enumerate(sent))
    draw(tmp_path, [line | score for score in scores])
    saved[0].draw_without_rendering()
    axes = saved[0].axes[-1]
    across, up = (
        [label for label in axis.get_ticklabels(which="both") if label.get_text()]
        for axis in (axes.xaxis, axes.yaxis)
    )
    assert len(across) >= 2 and all(re.fullmatch(r"[\d.]+ [kMG]?B", x.get_text()) for x in across)
    assert all(re.fullmatch(r"[\d.]+", label.get_text()) for label in up)
    boxes = [label.get_window_extent() for label in across]
    assert not any(left.overlaps(right) for left, right in itertools.pairwise(boxes))
    assert axes.get_xlim()[0] < sent[0] <= sum(sent) < axes.get_xlim()[1]
