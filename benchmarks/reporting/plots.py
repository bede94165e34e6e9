"""Drawing that several benchmarks share."""

import io
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import NullLocator

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import size
from fedgenbench.data import files
from fedgenbench.data.examples import Examples, Joined

_LONGEST_SIDE = 64  # Of an image in a grid, which shows no more.
_MOST_TICKS = 5

FLAG: dict[str, Any] = {"marker": "x", "color": "black", "linestyle": "", "ms": 11, "zorder": 5}
"""Crosses out the points of a row that has failed a check."""


def in_bytes(value: float, _position: object) -> str:
    return size(value)


def name_of(result: Result) -> str:
    return result.generator + " (flagged)" * bool(result.flags)


def figure(width: float, height: float, title: str) -> Figure:
    canvas = Figure((width, height), dpi=110, layout="constrained")
    canvas.suptitle(title)
    return canvas


def save(canvas: Figure, path: Path) -> None:
    with files.atomic_write(path) as file:
        file.write(rendered(canvas, path.suffix[1:]))


def rendered(canvas: Figure, form: str = "png") -> bytes:
    for text in canvas.findobj(Text):  # Names come from users, so a $ must not start a formula.
        text.set_parse_math("mathdefault" in text.get_text() or not text.get_text())
    # A name in a script that the font lacks is drawn as boxes, which is warning enough.
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        with matplotlib.rc_context({"pdf.fonttype": 42}):  # Many venues refuse Type 3 fonts.
            canvas.savefig(file, format=form)
        return file.getvalue()


def image_grid(
    axes: Axes, rows: Sequence[np.ndarray], title: str, row_names: Sequence[str] = ()
) -> None:
    """Shows rows of images in [0, 1], each of shape (images, height, width, channels)."""
    step = -(-max(rows[0].shape[1:3]) // _LONGEST_SIDE) if rows[0].shape[1] > 1 else 1
    rows = [row[:, ::step, ::step] for row in rows]
    height, width, channels = rows[0].shape[1:]
    sheet = np.full(
        (len(rows), height + 1, max(1, *map(len, rows)), width + 1, channels), 0.45, "f"
    )
    for index, row in enumerate(rows):
        sheet[index, :height, : len(row), :width] = row.transpose(1, 0, 2, 3)
    sheet = sheet.reshape(len(rows) * (height + 1), -1, channels)[:-1, :-1]
    pixels = sheet[..., 0] if channels == 1 else sheet
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_xticks([])
    axes.set_yticks((np.arange(len(row_names)) + 0.5) * (height + 1), row_names, fontsize=8)
    axes.tick_params(length=0)


def side_by_side(
    path: Path, title: str, panels: Mapping[str, Sequence[np.ndarray]], row_names: Sequence[str]
) -> None:
    """Several grids with the same rows, such as real images beside synthetic ones."""
    height, width = next(iter(panels.values()))[0].shape[1:3]
    widths = [max(1, *map(len, rows)) * width / height for rows in panels.values()]
    canvas = figure(0.62 * sum(widths) + 2.1, 0.62 * len(row_names) + 0.8, title)
    all_axes = canvas.subplots(1, len(panels), width_ratios=widths, squeeze=False)[0]
    for index, (axes, (name, rows)) in enumerate(zip(all_axes, panels.items(), strict=True)):
        image_grid(axes, rows, name, () if index else row_names)
    save(canvas, path)


def real_and_synthetic(
    path: Path,
    title: str,
    real: Sequence[Examples | Joined],
    synthetic: Sequence[Examples | Joined],
    row_names: Sequence[str],
) -> None:
    """A row for each of the first 16 names, such as classes or clients."""

    def spread(rows: Sequence[Examples | Joined], most: int) -> list[np.ndarray]:
        places = (np.arange(0, len(row), max(1, len(row) // most))[:most] for row in rows)
        return [row[chosen].images for row, chosen in zip(rows[:16], places, strict=False)]

    panels = {"real": spread(real, 6), "synthetic (evenly spaced, unsorted)": spread(synthetic, 12)}
    panels = {name: rows for name, rows in panels.items() if rows}
    side_by_side(path, title, panels, [name[:24] for name in row_names[:16]])


def sample_rows(results: Sequence[Result], count: int) -> dict[str, np.ndarray]:
    """Evenly spaced samples of each generator that has any, from its first run."""
    first = {name_of(result): result.folder for result in reversed(results)}
    names = dict.fromkeys(map(name_of, results))
    rows = {n: npz.spaced_rows(first[n] / "synthetic.npz", "images", count) for n in names}
    return {n: row.reshape(*row.shape[:3], -1).astype("f") for n, row in rows.items() if len(row)}


def heat_map(
    axes: Axes,
    values: np.ndarray,
    rows: Iterable[Any],
    columns: Iterable[Any],
    form: str,
    **scale: Any,
) -> None:
    """Colours a matrix, and writes its numbers in. NaN leaves a cell empty."""
    image = axes.imshow(values, **scale)
    for (row, column), value in np.ndenumerate(values):
        if np.isfinite(value) and len(values) <= 20:
            ink = "white" if sum(image.to_rgba(value)[:3]) < 1.4 else "black"
            axes.text(column, row, format(value, form), ha="center", va="center", size=8, color=ink)
    axes.set_yticks(range(values.shape[0]), list(map(str, rows)), fontsize=8)
    axes.set_xticks(range(values.shape[1]), list(map(str, columns)), fontsize=8)
    axes.spines[:].set_visible(False)


class Colours:
    """Gives runs of the same name one colour, and one entry in the legend."""

    def __init__(self) -> None:
        self._names: list[str] = []

    def of(self, name: str) -> dict[str, str]:
        """The keyword arguments for the next line of this name."""
        if name in self._names:
            return {"color": f"C{self._names.index(name)}"}
        self._names.append(name)
        return {"color": f"C{len(self._names) - 1}", "label": name}


def style_curves(axes: Axes, x_label: str, y_label: str) -> None:
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)


def bytes_axis(axes: Axes, traffic: Sequence[float], label: str, y_label: str) -> None:
    if sent := [count for count in traffic if count]:
        low, high = math.floor(math.log10(min(sent))), math.ceil(math.log10(1.2 * max(sent)))
        silent = len(sent) < len(traffic)
        step = math.ceil((high - low + 1) / _MOST_TICKS)
        # Linear near 0, for the rows that send nothing.
        axes.set_xscale("symlog", linthresh=10.0**low, linscale=step)
        axes.set_xlim((-0.2 if silent else 0.9) * 10.0**low, 10.0**high)
        axes.set_xticks([0] * silent + [10.0**power for power in range(low, high + 1, step)])
        axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(in_bytes)
    style_curves(axes, label, y_label)


def spread_out(axes: Axes, values: Sequence[float]) -> None:
    """So that one poor row does not squash the good ones together."""
    if values and 0 < 20 * min(values) < max(values):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")


def generator_curves(path: Path, name: str, history: Sequence[Mapping[str, Any]]) -> None:
    labels = {"loss": "training loss", "elbo": "held-out ELBO (nats)"}
    lines = [line for line in history if line["stage"] == "generator"]
    shown = [key for key in labels if any(key in line for line in lines)]
    if shown:
        canvas = figure(5 * len(shown), 3.6, f"{name}: training the generator")
        for axes, key in zip(canvas.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
            points = [(line["round"], line[key]) for line in lines if key in line]
            axes.plot(*zip(*points, strict=True), marker=".")
            style_curves(axes, "round", labels[key])
        save(canvas, path)
