"""Atomic writes, and reads of users' files."""

import contextlib
import hashlib
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from fedgenbench.data import limits, outputs

PARTIAL_SUFFIX = ".partial"
OWNER_ONLY = 0o700  # The mode of a folder.

READ_ERRORS = OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error
"""What a missing or damaged file raises as it is read, be it plain, zipped or gzipped."""


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only if the block ends without an error."""
    partial = _partial(path)
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Like `atomic_write`, where `path` is nothing yet or an empty folder."""
    partial = _partial(path)
    partial.mkdir()
    try:
        yield partial
        partial.replace(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _partial(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def copy(source: Path, target: Path) -> None:
    with source.open("rb") as old, atomic_write(target) as new:
        shutil.copyfileobj(old, new)  # type: ignore[misc]


class _Npz(np.lib.npyio.NpzFile):
    def __getitem__(self, name: str) -> Any:
        if (member := f"{name}.npy") in self.zip.namelist():
            limits.check_fits(f"its {name}", self.zip.getinfo(member).file_size, "Use fewer")
        return super().__getitem__(name)


def open_npz(path: Path) -> np.lib.npyio.NpzFile:
    """Unlike `numpy.load`, it takes no file for a pickle, and unpacks no array that cannot fit."""
    return _Npz(path, allow_pickle=False)  # type: ignore[arg-type]


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def visible(folder: Path) -> list[Path]:
    """A folder's entries, in order, without what systems, editors and our commands leave behind."""
    entries = (p for p in folder.iterdir() if not p.name.startswith((".", "~$", "__")))
    return sorted(p for p in entries if not outputs.is_output(p))
