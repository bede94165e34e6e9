"""Atomic writes, and reads that cope with how users' programs save files."""

import codecs
import contextlib
import hashlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

PARTIAL_SUFFIX = ".partial"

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


def open_npz(path: Path) -> np.lib.npyio.NpzFile:
    """Unlike `numpy.load`, it never takes a file of another kind for a pickle."""
    zipfile.ZipFile(path).close()
    return np.load(path, allow_pickle=False)


def decoded(content: bytes) -> str:
    """UTF-16 where the bytes say so, and else UTF-8 or Windows-1252, line by line."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    for nulls, encoding in ((content[1:40:2], "utf-16-le"), (content[:40:2], "utf-16-be")):
        if 2 * nulls.count(0) > len(nulls):
            return content.decode(encoding)
    return "".join(map(_decoded_line, content.removeprefix(codecs.BOM_UTF8).splitlines(True)))


def _decoded_line(line: bytes) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return line.decode("cp1252", "replace")


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, algorithm).hexdigest()


def visible(folder: Path) -> list[Path]:
    """A folder's entries, in order, without those that systems and editors leave behind."""
    return sorted(p for p in folder.iterdir() if not p.name.startswith((".", "~$", "__")))
