"""A job in a form that can travel to another process or machine, with its data and plug-ins."""

import dataclasses
import functools
import hashlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import frameworks
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.specs import Plugin
from fedgenbench.benchmarks.registry import plugins
from fedgenbench.data import files
from fedgenbench.data.errors import InputError


@dataclasses.dataclass(frozen=True)
class _Source:
    """A plug-in, with its files as they were when the job was planned."""

    reference: str
    file: Path | None
    sources: Mapping[Path, bytes]
    roots: Mapping[Path, Path]

    @classmethod
    def of(cls, plugin: Plugin) -> "_Source":
        return cls(plugin.reference, plugin.file, plugin.sources, plugin.roots)

    def unpack(self) -> str:
        """A reference that works on this machine. The original files serve, if they are here."""
        roots = self.roots
        if not all(_holds(roots[path] / path, content) for path, content in self.sources.items()):
            key = hashlib.sha256(repr(self.sources).encode()).hexdigest()[:12]
            roots = dict.fromkeys(roots, Path(_scratch().name, key))
            for path, content in self.sources.items():
                with files.atomic_write(roots[path] / path) as file:
                    file.write(content)
        for root in roots.values():
            plugins.make_importable(root)
        place, _, name = self.reference.rpartition(":")
        if self.file and place.endswith(".py"):
            return f"{roots[self.file] / self.file}:{name}"
        return self.reference


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fedgenbench-")


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False


def check_portable(job: Job) -> None:
    if job.privacy and job.privacy.release:
        raise InputError(
            "A release keeps its noise and its accounts on this machine. Leave --engine out, and "
            "in a sweep use --processes=1."
        )
    if not all(plugin.reference for plugin in job.plugins):
        raise InputError("Other processes can only load plug-ins that you give as file.py:Name.")


@dataclasses.dataclass(frozen=True)
class SerializedJob:
    benchmark: str | _Source
    generator: str | _Source
    name: str
    metrics: Sequence[_Source]
    fields: Mapping[str, Any]
    code_hash: str

    @classmethod
    def of(cls, job: Job) -> "SerializedJob":
        benchmark, generator = job.benchmark, job.generator
        names = "preset", "seed", "settings", "dataset", "data", "command", "keys"
        return cls(
            _Source.of(benchmark.origin) if benchmark.origin else benchmark.name,
            _Source.of(generator.origin) if generator.origin else generator.usual_name,
            generator.name,
            list(map(_Source.of, benchmark.added_metrics)),
            {name: getattr(job, name) for name in names},
            job.code_hash,
        )

    def open(self) -> Job:
        def named(part: str | _Source) -> str:
            return part if isinstance(part, str) else part.unpack()

        frameworks.require_tensorflow()
        benchmark = registry.find_benchmark(named(self.benchmark), list(map(named, self.metrics)))
        generator = registry.find_generator(benchmark, named(self.generator)).renamed(self.name)
        job = Job(benchmark, generator, **self.fields)
        if job.code_hash != self.code_hash:
            raise InputError(
                "A worker has another version of fedgenbench, or of a plug-in's package, than this "
                "command. Install the same everywhere, and start again."
            )
        return job
