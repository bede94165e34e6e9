"""The copies of its plug-ins' source files that a run keeps. They are never loaded unasked."""

import shlex
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import upgrade
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Plugin
from fedgenbench.benchmarks.registry import fingerprints
from fedgenbench.data import files

_FOLDER = "source"


def _by_role(benchmark: BenchmarkSpec, generator: Generator) -> dict[str, Plugin]:
    plugins = {"benchmark": benchmark.origin, "generator": generator.origin}
    plugins |= {f"metric-{metric.value.name}": metric for metric in benchmark.added_metrics}
    return {role: plugin for role, plugin in plugins.items() if plugin}


def _describe(plugin: Plugin) -> dict[str, Any]:
    """Where it is defined, its files' hash, and its fingerprint under the way it was taken."""
    described = {
        "file": plugin.file and plugin.file.as_posix(),
        "name": plugin.reference.rpartition(":")[2] or getattr(plugin.value, "__name__", "Name"),
        "files_hash": plugin.file and fingerprints.of_sources(plugin.sources.values()).hex(),
    }
    if plugin.fingerprint and (plugin.reference or isinstance(plugin.value, type)):
        described["by_name" if plugin.reference else "by_value"] = plugin.fingerprint.hex()
    return described


def write(job: Job, folder: Path) -> dict[str, Any]:
    """Copies the files as they were when the job was planned. Returns entries for `provenance`."""
    plugins = _by_role(job.benchmark, job.generator)
    for role, plugin in plugins.items():
        for path, content in plugin.sources.items():
            with files.atomic_write(folder / _FOLDER / role / path) as file:
                file.write(content)
    return {"sources": {role: _describe(p) for role, p in plugins.items()}} if plugins else {}


def edits(result: Result, benchmark: BenchmarkSpec, generator: Generator) -> dict[str, str]:
    """A warning for the benchmark or generator, if it is known not to be what the run used."""
    warnings = {}
    names = {"benchmark": benchmark.name, "generator": generator.usual_name}
    for role, plugin in _by_role(benchmark, generator).items():
        if role in names and _is_edited(plugin, result, role):
            stored = result.provenance.get("sources", {}).get(role, {})
            name = stored.get("name") or _describe(plugin)["name"]
            cure = _cure(result.folder / _FOLDER / role, stored.get("file"), role, name)
            warnings[role] = f"{names[role]} has been edited since this run was made. {cure}"
    return warnings


def _is_edited(plugin: Plugin, result: Result, role: str) -> bool:
    stored, current = result.provenance.get("sources", {}).get(role, {}), _describe(plugin)
    for way in {"by_name", "by_value"} & stored.keys() & current.keys():
        return stored[way] != current[way]
    return upgrade.was_edited(plugin, result, role, fingerprints.of_sources)


def _cure(root: Path, file: str | None, role: str, name: str) -> str:
    if not (file and (root / file).is_file()):
        return "The run has no copy of its source, so go back to the code that it used."
    if len(Path(file).parts) > 1:  # Part of a package, which only Python's path can stand in for.
        return f"To use the run's copy, put {root} first on Python's path."
    return f"To use the run's copy, give {shlex.quote(f'--{role}={root / file}:{name}')}."
