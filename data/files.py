"""Atomic writes, and reads of users' files."""

import codecs
import contextlib
import hashlib
import os
import shutil
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import chardet
import numpy as np

from fedgenbench.data import outputs

PARTIAL_SUFFIX = ".partial"
OWNER_ONLY = 0o700  # The mode of a folder.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"

READ_ERRORS = OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error
"""What a missing or damaged file raises as it is read, be it plain, zipped or gzipped."""


@contextlib.contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yields a file that takes the place of `path` only if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def copy(source: Path, target: Path) -> None:
    with source.open("rb") as old, atomic_write(target) as new:
        shutil.copyfileobj(old, new)  # type: ignore[misc]


def open_npz(path: Path) -> np.lib.npyio.NpzFile:
    """Unlike `numpy.load`, it never takes a file of another kind for a pickle."""
    zipfile.ZipFile(path).close()
    return np.load(path, allow_pickle=False)


def decoded(content: bytes, encoding: str = "") -> tuple[str, str]:
    """The text, and its encoding: the one that is named, or else one of `_ENCODINGS`."""
    if not encoding:
        found = chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)
        encoding = found["encoding"] or "utf-8"
        if not encoding.lower().startswith(("utf-16", "ascii")):
            lines = content.removeprefix(codecs.BOM_UTF8).splitlines(True)
            return "".join(map(_decoded_line, lines)), encoding
    return content.decode(encoding), encoding


def _decoded_line(line: bytes) -> str:
    """Alone, since a release is private only if no row changes how another is read."""
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def visible(folder: Path) -> list[Path]:
    """A folder's entries, in order, without what systems, editors and our commands leave behind."""
    entries = (p for p in folder.iterdir() if not p.name.startswith((".", "~$", "__")))
    return sorted(p for p in entries if not outputs.is_output(p))
