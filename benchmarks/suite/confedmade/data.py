"""Loads a stream of tasks, and writes one out so that it can be read back."""

from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import Settings, scope
from fedgenbench.data import task_orders, task_sources, task_streams
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.task_streams import Stream, Task

_SPLITS = Task._fields[1:]
_DOMAIN_SHARE = 0.6  # Of a domain of `non_miid`, in each task.


def load(settings: Settings, dataset: str, data_dir: Path) -> Stream:
    options = scope(settings, "tasks")
    if Path(dataset).is_absolute() and Path(dataset).is_file():
        return read(Path(dataset))
    sources = task_sources.load(dataset, data_dir)
    count = len(sources.by_name)
    if options["scenario"] == "random":
        sizes = options["clients"], options["count"], options["sources"]
        order = task_orders.random_task_order(count, *sizes, options["seed"])
    else:
        one_each = dataset in ("non_miid", *task_sources.SINGLE_TABLES)
        clients = count if one_each else options["clients"]
        order = task_orders.task_order(dataset, options["scenario"], count, clients)
    order = [tasks[: options["first"] or None] for tasks in order]
    share = _DOMAIN_SHARE if dataset == "non_miid" else 1.0
    caps = options["size"], options["held_out_size"], options["held_out_size"]
    return task_streams.build(sources, order, options["seed"], share, caps)


def held_out(stream: Stream, settings: Settings) -> list[list[Examples]]:
    return [
        [getattr(task, settings["evaluation.split"]) for task in tasks] for tasks in stream.tasks
    ]


def _idle_settings(job: Job) -> list[str]:
    """The `tasks.*` settings that have no effect on this stream."""
    scenario, is_users = job.settings["tasks.scenario"], job.dataset not in job.benchmark.datasets
    if is_users and Path(job.dataset).is_file():
        return [name for name in job.settings if name.startswith("tasks.")]
    if scenario == "random":
        return []
    has_clients = is_users and scenario in ("standard", "cumulative")
    return ["tasks.count", "tasks.sources", *([] if has_clients else ["tasks.clients"])]


def check(job: Job) -> None:
    settings, stream = job.settings, job.data
    if idle := sorted(job.overridden.intersection(_idle_settings(job))):
        raise InputError(
            f"{idle[0]} has no effect on this data set in the scenario "
            f"{settings['tasks.scenario']}. Leave it out; --describe says where it applies."
        )
    if min(len(part) for tasks in stream.tasks for task in tasks for part in task[1:]) < 2:
        raise InputError("Every task needs at least 2 training and 2 held-out rows.")


def write(stream: Stream, path: Path) -> None:
    arrays = {
        f"{split}_{client}_{position}": getattr(task, split).packed
        for client, tasks in enumerate(stream.tasks)
        for position, task in enumerate(tasks)
        for split in _SPLITS
    }
    names = [[task.name for task in tasks] for tasks in stream.tasks]
    fields = {"source": stream.source, "shape": stream.spec.shape, "names": names}
    npz.export(path, arrays | {key: np.array(value) for key, value in fields.items()})


def read(path: Path) -> Stream:
    try:
        with npz.opened(path) as arrays:
            height, width, channels = map(int, arrays["shape"])
            spec = DataSpec((height, width, channels), classes=1, binary=True)

            def part(key: str) -> Examples:
                rows = arrays[key]
                if (rows.dtype, rows.shape[1:]) != (
                    np.uint8,
                    (-(-height * width * channels // 8),),
                ):
                    raise ValueError(f"{key} does not hold packed rows of shape {spec.shape}")
                return Examples(spec, rows, np.zeros(len(rows), np.int32))

            clients, count = (names := arrays["names"]).shape
            tasks = [
                [
                    Task(str(names[c, t]), *(part(f"{s}_{c}_{t}") for s in _SPLITS))
                    for t in range(count)
                ]
                for c in range(clients)
            ]
            if not names.size:
                raise ValueError("it has no tasks")
            return Stream(str(arrays["source"]), tasks)
    except npz.CorruptFileError as error:
        raise InputError(f"{error} Give a run's tasks.npz, or a folder of tasks.") from None
