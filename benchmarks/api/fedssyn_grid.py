"""Makes the Fedssyn data set: samples at every share of the data and of training, and its card."""

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.api import fedssyn_data, stored_run
from fedgenbench.benchmarks.core import npz, progress
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.metrics import true_shapes, tstr
from fedgenbench.benchmarks.metrics.parts import joined
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.fedssyn_dsprites import data
from fedgenbench.benchmarks.training.hyperparameters import CHECKPOINTS
from fedgenbench.data import files
from fedgenbench.data.dsprites import CLIENT_NAMES

_SHOWN_CLIENTS = 0, 2, 5, 7, 9, 11  # Two of each shape.
_TABLES = {
    "train_on_synthetic_accuracy": "Test accuracy of a classifier trained on the samples alone",
    "true_shape_share": "Share of the samples that have the shape of their label",
}
_CARD = """\
# The Fedssyn data set

Synthetic dSprites for federated learning, after Li, Esfandiari, Schmidt, Alstrøm and Stich (2023).
Each of 12 clients holds one shape in one quadrant: {size:,} real images, and {held_out:,} held out.
The generator `{generator}` was trained on a *fraction* of each client's images. At each
*checkpoint*, a share of its training, each client drew {count:,} samples.

It was made by fedgenbench {version}, from {source}:

    {command}

| file | holds |
|---|---|
| `clients/client_NN.npz` | A client's `real_` and `held_out_` `images`, `labels` and `factors`. |
| `synthetic/fraction-F-checkpoint-C.npz` | `images`, `labels`, and the `clients` that drew them. |
| `{manifest}` | The settings, and the scores below. |
| `runs/` | The trained generators. The data set loads without them. |

Images have 64×64 pixels in [0, 1]. The labels are 0 for a square, 1 for an ellipse and 2 for a
heart. NumPy reads the files, and so does
`fedgenbench.load_fedssyn(folder, fraction=0.08, checkpoint=0.5)`.

![Samples of six clients](samples.png)

{tables}
The samples are not private: a generator that has seen few images copies them. dSprites is by
Matthey, Higgins, Hassabis and Lerchner (2017), under Apache-2.0.
"""


def write(
    folder: Path, runs: Sequence[Result], plugin: str | None, data_dir: str | None, command: str
) -> str:
    """From a finished run for each of the `FRACTIONS`. Returns its card's tables."""
    (folder / "synthetic").mkdir(exist_ok=True)
    cells = []
    for result, checkpoint in itertools.product(runs, CHECKPOINTS):
        fraction = result.settings["clients.fraction"]
        progress.say(f"Drawing at fraction {fraction:g}, checkpoint {checkpoint:g}")
        restoring = stored_run.restored(result, plugin, None, None, data_dir, checkpoint=checkpoint)
        with restoring as stored:
            scores = _drawn(stored, fedssyn_data.place(folder, fraction, checkpoint))
        cells.append({"fraction": fraction, "checkpoint": checkpoint, **scores})

    whole = runs[-1]
    for client in range(len(CLIENT_NAMES)):
        data.copy_real(whole.folder, folder, client)
    settings = {name: value for name, value in whole.settings.items() if name != "clients.fraction"}
    manifest = {
        "format_version": fedssyn_data.FORMAT_VERSION,
        "generator": whole.generator,
        "seed": whole.seed,
        "settings": settings,
        "cells": cells,
        "federated_accuracy": [run.metrics["accuracy"] for run in runs],
    }
    _draw(folder, whole.generator)
    tables = _tables(manifest)
    card = _CARD.format(
        size=settings["clients.size"],
        held_out=len(data.read(folder, 0, "held_out")["labels"]),
        generator=whole.generator,
        count=settings["synthetic.count"],
        version=whole.provenance["package_version"],
        source=whole.provenance["data_source"],
        command=command,
        manifest=fedssyn_data.MANIFEST,
        tables=tables,
    )
    files.write_text(folder / "README.md", card)
    files.write_text(folder / fedssyn_data.MANIFEST, json.dumps(manifest, indent=2) + "\n")
    return tables


def _drawn(stored: stored_run.Restored, path: Path) -> dict[str, float]:
    benchmark, run, trained = stored
    each = run.settings["synthetic.count"]
    samples = benchmark.generate(run, trained, each * len(CLIENT_NAMES))
    npz.export(path, benchmark.export(run, samples))
    synthetic, real = joined(samples.shared), data.pooled(run.data.real, each)
    held_out, classifier = data.pooled(run.data.held_out), run.settings["downstream.classifier"]
    learnt = tstr.score(run, synthetic, real, held_out, classifier)
    return learnt | {"true_shape_share": true_shapes.share(run.runtime.pool, synthetic)}


def _tables(manifest: Mapping[str, Any]) -> str:
    """The scores, in Markdown."""

    def line(*cells: Any) -> str:
        return f"| {' | '.join(cells)} |\n"

    head = line("checkpoint", *(f"{fraction:.0%}" for fraction in fedssyn_data.FRACTIONS))
    head += line("---", *["--:"] * len(fedssyn_data.FRACTIONS))
    text = ""
    for metric, title in _TABLES.items():
        text += f"{title}, by the fraction of the data:\n\n{head}"
        for share in CHECKPOINTS:
            row = (cell[metric] for cell in manifest["cells"] if cell["checkpoint"] == share)
            text += line(f"{share:.0%}", *(f"{value:.2f}" for value in row))
        text += "\n"
    federated = line("100%", *(f"{value:.2f}" for value in manifest["federated_accuracy"]))
    title = "Test accuracy of the federated classifier, on real images and shuffled samples"
    return f"{text}{title}:\n\n{head}{federated}"


def _draw(folder: Path, generator: str) -> None:
    def firsts(fraction: float, checkpoint: float) -> np.ndarray:
        with npz.opened(fedssyn_data.place(folder, fraction, checkpoint)) as arrays:
            return arrays["images"][np.searchsorted(arrays["clients"], _SHOWN_CLIENTS)][..., None]

    panels = {
        f"{share:.0%} of training": [firsts(fraction, share) for fraction in fedssyn_data.FRACTIONS]
        for share in CHECKPOINTS
    }
    rows = [f"{fraction:.0%} of the data" for fraction in fedssyn_data.FRACTIONS]
    title = f"{generator}: the first sample of two clients with squares, ellipses and hearts"
    plots.side_by_side(folder / "samples.png", title, panels, rows)
