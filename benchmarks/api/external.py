"""The way out and back for a generator that is trained elsewhere: its data, and its samples."""

import json
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.job import External, Job
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import Examples
from fedgenbench.data.images import arrays
from fedgenbench.data.tables import schema_file, user_tables, writing
from fedgenbench.federated.runtime import seeds

FORMAT_VERSION = 1


def write_clients(job: Job, folder: Path) -> int:
    """Writes a file for each client, and `manifest.json` last. Returns how many clients there are.

    Test data stays behind, so that nobody tunes on it by accident. Validation data is written.
    """
    benchmark, data = registry.implementation(job.benchmark), job.data
    train, held_out = benchmark.real_parts(job)
    about: dict[str, Any]
    if benchmark.kind == "tables":
        about = {"columns": data.spec.names, "workload": data.spec.workload}
        ends = np.cumsum(list(map(len, data.clients)))[:-1]
        train = list(map(data.written().rows, np.split(np.arange(len(data.train)), ends)))
        held_out = [data.written(held_out=True)]
        if not (job.own_data and data.schema.inferred):  # Or it could pass for a declared one.
            files.write_text(folder / "schema.toml", schema_file.as_text(data.schema))
    else:
        about = {"shape": data.spec.shape, "binary": data.spec.binary, "classes": data.spec.classes}
        about["class_names"] = list(getattr(data, "class_names", ()))
    names, clients = _part_names(job, len(train)), len(train) // _tasks(job)
    sides = {"train": zip(names, train, strict=True)}
    if job.settings.get("evaluation.split") == "validation":
        sides["validation"] = zip(
            names if benchmark.kind != "tables" else ["all"], held_out, strict=True
        )
    written = {
        side: [_write_part(job, folder, f"{side}/{name}", part) for name, part in parts]
        for side, parts in sides.items()
    }
    manifest = {
        "format_version": FORMAT_VERSION,
        "benchmark": benchmark.name,
        "benchmark_version": benchmark.version,
        "data_source": data.source,
        "data_hash": data.fingerprint,
        "settings": dict(job.settings),
        "clients": clients,
        **about,
        **written,
        "samples_wanted": benchmark.sample_counts(job),
        "command": command(job, f"FILE{benchmark.sample_suffix}"),
    }
    files.write_text(folder / "manifest.json", json.dumps(manifest, indent=2) + "\n")
    return clients


def command(job: Job, samples: str) -> str:
    """The command that scores this file under the job's rules."""
    flags = [word for word in shlex.split(job.command)[2:] if not word.startswith("--generator=")]
    flags += [f"--outside_data={job.generator.outside_data}"] * bool(job.generator.outside_data)
    return shlex.join(["fedgenbench", "evaluate", f"--samples={samples}", *flags])


def _tasks(job: Job) -> int:
    return len(job.data.tasks[0]) if job.benchmark.kind == "tasks" else 1


def _part_names(job: Job, count: int) -> list[str]:
    places = (divmod(part, _tasks(job)) for part in range(count))
    width, in_stream = max(2, len(str(count - 1))), job.benchmark.kind == "tasks"
    return [f"client_{client:0{width}}" + f"_task_{task}" * in_stream for client, task in places]


def _write_part(job: Job, folder: Path, name: str, part: Any) -> str:
    name += job.benchmark.sample_suffix
    if isinstance(part, Examples):
        labels = {"labels": part.labels} if job.data.spec.classes > 1 else {}
        npz.export(folder / name, {"images": part.exported(), **labels})
    else:
        writing.write_csv(folder / name, job.data.schema.texts(part.codes, part.numbers))
    return name


def read(job: Job, path: Path) -> External:
    """Takes as many samples as the benchmark's own rows draw, or all if there are fewer."""
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    benchmark, rng = registry.implementation(job.benchmark), seeds.generator(job.seed, "external")
    wanted = benchmark.sample_counts(job)
    if benchmark.kind == "tables":
        schema = job.data.schema
        table = user_tables.read_samples(path, schema, any_cell=job.own_data and schema.inferred)
        given = len(table.rows)
        table = table.of_rows(np.sort(rng.permutation(given)[: wanted[0]]))
        made, used = benchmark.from_parts(job, [table]), len(table.rows)
    else:
        names = getattr(job.data, "class_names", ())
        samples, places = arrays.read_samples(path, job.data.spec, names)
        if "clients" in places:
            owners = _named_parts(job, path, places, len(wanted))
            held = (np.flatnonzero(owners == part) for part in range(len(wanted)))
            parts = [
                samples[np.sort(rng.permutation(h)[:n])] for h, n in zip(held, wanted, strict=True)
            ]
        else:
            parts = _dealt(samples, benchmark.real_parts(job)[0], wanted, rng)
        made, given, used = benchmark.from_parts(job, parts), len(samples), sum(map(len, parts))
    name, notes = job.generator.name, []
    if used < given:
        notes.append(f"{name}: {used} of its {given} samples were drawn for scoring.")
    if used < sum(wanted):
        notes.append(f"{name} has {used} samples, where other rows have {sum(wanted)}.")
    return External(made, files.digest(path), notes)


def _named_parts(job: Job, path: Path, places: Mapping[str, np.ndarray], parts: int) -> np.ndarray:
    tasks = _tasks(job)
    if tasks > 1 and "tasks" not in places:
        raise InputError(f"{path} names each sample's client, so it must name its task too.")
    for name, count in ("clients", parts // tasks), ("tasks", tasks):
        if odd := set(places[name].tolist() if name in places else ()) - set(range(count)):
            raise InputError(
                f"{path} has {odd.pop()!r} among its {name}, which go from 0 to {count - 1}."
            )
    return places["clients"].astype(int) * tasks + places.get("tasks", 0)


def _dealt(
    samples: Examples, train: Sequence[Examples], wanted: Sequence[int], rng: np.random.Generator
) -> list[Examples]:
    """Gives each part its share, as far as possible of the labels that it holds."""
    from fedgenbench.benchmarks.training.sampling import counts_by_size

    counts = counts_by_size(min(len(samples), sum(wanted)), wanted)
    chosen = samples[rng.permutation(len(samples))[: sum(counts)]]
    asked = [rng.choice(part.labels, n) for part, n in zip(train, counts, strict=True) if n]
    slots = np.lexsort((rng.random(len(chosen)), np.concatenate(asked)))
    order = np.argsort(chosen.labels, kind="stable")[np.argsort(slots)]
    return [chosen[part] for part in np.split(order, np.cumsum(counts)[:-1])]
