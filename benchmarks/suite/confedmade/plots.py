"""NLL matrices, forgetting curves, attention and samples."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator

from fedgenbench.benchmarks.core.results import Result, RoundRecord
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite.confedmade.metrics import VIEWS, nll_matrix
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples
from fedgenbench.data.task_streams import Stream
from fedgenbench.federated.api.abilities import HasTaskAdaptiveWeights

_VIEW_NAMES = {"task_nll": "told the task", "latest_task_nll": "latest weights"}
_MOST_CLIENTS = 6


def draw(
    run: Run, trained: TrainedGenerator, real: Sequence[Examples], made: Sequence[Examples]
) -> None:
    name, folder = run.job.generator.name, run.folder
    samples(folder / "samples.png", name, run.data, real, made)
    if "average_nll" in run.metrics:
        nll_matrices(folder / "nll_matrix.png", name, run.history)
        forgetting(folder / "forgetting.png", name, run.history, run.data)
    if isinstance(trained.protocol, HasTaskAdaptiveWeights) and len(run.data.tasks[0]) > 1:
        weights = trained.population.map_clients("attention", trained.protocol.attention_weights)
        attention(folder / "attention.png", name, run.data, weights)


def _label(stream: Stream, client: int, task: int) -> str:
    name = stream.tasks[client][task].name
    return f"client {client}, task {task + 1}: {name if len(name) < 24 else name[:22] + '…'}"


def samples(
    path: Path, name: str, stream: Stream, real: Sequence[Examples], made: Sequence[Examples]
) -> None:
    tasks = len(stream.tasks[0])
    places = range(min(len(real), _MOST_CLIENTS * tasks))

    def shown(examples: Examples, count: int) -> np.ndarray:
        height, width, _ = stream.spec.shape
        if height > 1:
            return examples[:count].images
        # Rows of a table are stacked into one image, a fifth as high as it is wide.
        rows = np.resize(np.arange(len(examples)), max(4, width // 5))
        return examples[rows].images.reshape(1, -1, width, 1)

    panels = {
        "held-out": [shown(real[place], 6) for place in places],
        "samples after the last task": [shown(made[place], 10) for place in places],
    }
    labels = [_label(stream, *divmod(place, tasks)) for place in places]
    plots.side_by_side(path, name, panels, labels)


def nll_matrices(path: Path, name: str, history: Sequence[RoundRecord]) -> None:
    matrices = {key: nll_matrix(history, key).mean(axis=0) for key in VIEWS.values()}
    limits = {"vmin": np.nanmin([*matrices.values()]), "vmax": np.nanmax([*matrices.values()])}
    canvas = plots.figure(10, 4.4, f"{name}: held-out NLL in nats, mean over clients")
    for axes, (key, matrix) in zip(canvas.subplots(1, 2), matrices.items(), strict=True):
        stages, tasks = matrix.shape
        rows = range(tasks - stages + 1, tasks + 1)
        plots.heat_map(axes, matrix, rows, range(1, tasks + 1), ".1f", cmap="YlOrRd", **limits)
        axes.set(title=_VIEW_NAMES[key], xlabel="on task", ylabel="after task")
    plots.save(canvas, path)


def forgetting(path: Path, name: str, history: Sequence[RoundRecord], stream: Stream) -> None:
    aware, latest = (nll_matrix(history, key)[:_MOST_CLIENTS] for key in VIEWS.values())
    clients, stages, tasks = aware.shape
    title = f"{name}: each task's NLL as others follow (dotted: latest weights)"
    canvas = plots.figure(max(7, 3.8 * clients), 4.2, title)
    after = np.arange(tasks - stages, tasks) + 1
    for client, axes in enumerate(canvas.subplots(1, clients, sharey=True, squeeze=False)[0]):
        for task in range(tasks):
            style = {"color": f"C{task}", "marker": "."}
            label = _label(stream, client, task).partition(", ")[2]
            axes.plot(after, aware[client, :, task], label=label, **style)
            axes.plot(after, latest[client, :, task], linestyle=":", **style)
        plots.style_curves(axes, f"client {client}, after task", "" if client else "nats")
        axes.set_xticks(after)
        axes.legend(fontsize=7, frameon=False)
    plots.save(canvas, path)


def attention(
    path: Path, name: str, stream: Stream, weights: Sequence[Sequence[np.ndarray]]
) -> None:
    """`weights[client][task]` weighs the knowledge base, whose entries go task by task."""
    clients, tasks = len(weights), len(weights[0])
    learners = [(client, task) for task in range(1, tasks) for client in range(clients)]
    grid = np.full((len(learners),) * 2, np.nan)
    for row, (client, task) in zip(grid, learners, strict=True):
        row[: clients * task] = weights[client][task]
    side, largest = min(14, 3.5 + 0.5 * len(grid)), float(np.nanmax(abs(grid)))
    canvas = plots.figure(side + 1, side, f"{name}: attention, mean over the matrices")
    axes = canvas.subplots()
    rows = [_label(stream, client, task) for client, task in learners]
    columns = [_label(stream, client, task - 1) for client, task in learners]
    plots.heat_map(axes, grid, rows, columns, ".2f", cmap="RdBu_r", vmin=-largest, vmax=largest)
    axes.tick_params("x", labelrotation=90)
    axes.set(xlabel="to the adaptive of", ylabel="paid by")
    plots.save(canvas, path)


def compare(results: Sequence[Result], path: Path) -> None:
    canvas = plots.figure(10.5, 4, "Mean NLL of the tasks met so far")
    panels = dict(zip(VIEWS.values(), canvas.subplots(1, 2, sharey=True), strict=True))
    for key, axes in panels.items():
        colours = plots.Colours()
        for result in results:
            if result.metrics["average_nll"] is not None:
                matrix = nll_matrix(result.history(), key)
                after = np.isfinite(matrix[0]).sum(axis=1)
                means = np.nanmean(matrix, axis=(0, 2))
                axes.plot(after, means, marker="o", **colours.of(plots.name_of(result)))
        axes.set_title(_VIEW_NAMES[key])
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        plots.style_curves(axes, "after task", "nats")
    canvas.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    plots.save(canvas, path)
