"""A job in a form that can travel to another process or machine, with its data and plug-ins."""

import dataclasses
import functools
import hashlib
import io
import pickle
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from fedgenbench.benchmarks.core import error_format, frameworks, provenance
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.specs import Plugin
from fedgenbench.benchmarks.registry import plugins
from fedgenbench.data import files
from fedgenbench.data.errors import InputError

_UNSENT = "The job cannot go to another process ({}); give its plug-ins as file.py:Name."


@dataclasses.dataclass(frozen=True)
class SerializedJob:
    """Plug-ins that have a file travel as their source. All else is pickled, code included.

    Arrays are kept out of the pickle, so that they are not copied, and Ray can share them.
    """

    sources: Sequence[Plugin]
    pickled: bytes
    arrays: Sequence[np.ndarray]
    code_hash: str

    @classmethod
    def of(cls, job: Job) -> "SerializedJob":
        code_hash = job.code_hash  # First, so that keys which are drawn at random travel along.
        with_files = [plugin for plugin in job.plugins if plugin.reference]
        places = {id(part): place for place, part in enumerate(_parts(with_files))}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, value: Any) -> int | None:
                return places.get(id(value))

        file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        try:
            Pickler(file, buffer_callback=buffers.append).dump(job)
        except Exception as error:
            raise InputError(_UNSENT.format(error_format.describe(error))) from None
        sources = [dataclasses.replace(plugin, value=None) for plugin in with_files]
        arrays = [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers]
        return cls(sources, file.getvalue(), arrays, code_hash)

    def open(self) -> Job:
        frameworks.require_tensorflow()
        parts = _parts([plugins.load("plug-in", unpack(source)) for source in self.sources])

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return parts[place]

        try:
            job = Unpickler(io.BytesIO(self.pickled), buffers=self.arrays).load()
        except Exception as error:
            raise InputError(_UNSENT.format(error_format.describe(error))) from None
        if provenance.code_hash(job.plugins) != self.code_hash:
            raise InputError(
                "A worker has another version of fedgenbench, or of a plug-in's package, than this "
                "command. Install the same everywhere, and start again."
            )
        return job


def _parts(loaded: Sequence[Plugin]) -> list[Any]:
    return [*loaded, *(plugin.value for plugin in loaded)]


def unpack(plugin: Plugin) -> str:
    """A reference that works on this machine. The original files serve, if they are here."""
    roots, sources = plugin.roots, plugin.sources
    if not all(_holds(roots[path] / path, content) for path, content in sources.items()):
        key = hashlib.sha256(repr(sources).encode()).hexdigest()[:12]
        roots = dict.fromkeys(roots, Path(_scratch().name, key))
        for path, content in sources.items():
            with files.atomic_write(roots[path] / path) as file:
                file.write(content)
    for root in roots.values():
        plugins.make_importable(root)
    place, _, name = plugin.reference.rpartition(":")
    if plugin.file and place.endswith(".py"):
        return f"{roots[plugin.file] / plugin.file}:{name}"
    return plugin.reference


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fedgenbench-")


def _holds(path: Path, content: bytes) -> bool:
    try:
        return path.read_bytes() == content
    except OSError:
        return False
