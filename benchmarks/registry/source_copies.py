"""The copies of its plug-ins' source files that a run keeps. They are never loaded unasked."""

import shlex
from pathlib import Path
from typing import Any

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
    """Its main file and the hash of its sources, and that of its class if it has no reference."""
    return {
        "file": plugin.file and plugin.file.as_posix(),
        "files_hash": plugin.file and fingerprints.of_sources(plugin.sources.values()).hex(),
        "class_hash": None if plugin.reference else plugin.fingerprint.hex() or None,
    }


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
    for role, plugin in _by_role(benchmark, generator).items():
        stored = result.provenance.get("sources", {}).get(role)
        if stored:
            current = _describe(plugin)
            hashes = [key for key in ("class_hash", "files_hash") if stored[key] and current[key]]
            edited = bool(hashes) and stored[hashes[0]] != current[hashes[0]]
        else:  # An older run, whose hash is random unless its plug-in came from a file.
            from_files = plugin.reference and "=FILE.py:" not in result.provenance["command"]
            edited = (
                role == "generator" and from_files and not generator.has_code_of(result.provenance)
            )
        if edited and not role.startswith("metric-"):
            name = generator.usual_name if role == "generator" else benchmark.name
            cure = _cure(result.folder / _FOLDER / role, stored and stored["file"], role, plugin)
            warnings[role] = f"{name} has been edited since this run was made. {cure}"
    return warnings


def _cure(root: Path, file: str | None, role: str, plugin: Plugin) -> str:
    if not (file and (root / file).is_file()):
        return "The run has no copy of its source, so go back to the code that it used."
    if len(Path(file).parts) > 1:  # Part of a package, which only Python's path can stand in for.
        return f"To use the run's copy, put {root} first on Python's path."
    name = plugin.reference.rpartition(":")[2] or getattr(plugin.value, "__name__", "Name")
    return f"To use the run's copy, give {shlex.quote(f'--{role}={root / file}:{name}')}."
