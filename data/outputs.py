"""Tells what our commands have written from a user's own files.

Only the former may be replaced, and only the latter are data. A run is known by its folder, a CSV,
JSON or HTML file by how it starts, and any other by a seal: a comment with its kind and checksum.
"""

import hashlib
import os
import re
import zlib
from pathlib import Path

_STARTS = {
    "leaderboard": re.compile(
        rb"format_version,title,benchmark,benchmark_version,"
        rb'|\{\s*"format_version": \d+,\s*"boards": '
        rb"|(?s:<!doctype html>.*<title>fedgenbench leaderboard</title>)"
    ),
    "sweep": re.compile(rb"format_version,benchmark,dataset,preset,generator,seed,"),
}
_COMMENTS = {
    "text": "\n{}\n",
    "markdown": "\n<!-- {} -->\n",
    "latex": "% {}\n",
    "svg": "<!-- {} -->\n",
    "pdf": "% {}\n",
    "png": "tEXtComment\0{}",
}
_SEAL = re.compile(rb"Written by fedgenbench: (\w+), [0-9a-f]{12}")
_RESULT = re.compile(rb'\{\s*"format_version": \d+,\s*"benchmark": "([^"]+)"')
_RUN_NAME = re.compile(r".+-(smoke|quick|paper)-seed\d+-[0-9a-f]{10,}")
_END_BYTES = 512
_IEND_BYTES = 12  # The chunk that ends a PNG file.


def sealed(content: bytes, kind: str, form: str) -> bytes:
    """The content of a file in this format, so that `kind_of` knows it until it is edited."""
    if form not in _COMMENTS:
        return content
    place = _end_of_seal(content, form)
    return content[:place] + _seal(content, kind, form) + content[place:]


def _seal(content: bytes, kind: str, form: str) -> bytes:
    text = f"Written by fedgenbench: {kind}, {hashlib.sha256(content).hexdigest()[:12]}"
    seal = _COMMENTS[form].format(text).encode()
    if form == "png":  # A chunk: its length, its type and data, and their checksum.
        return (len(seal) - 4).to_bytes(4) + seal + zlib.crc32(seal).to_bytes(4)
    return seal


def _end_of_seal(content: bytes, form: str) -> int:
    if form == "pdf":  # No offset in the file points beyond this.
        return content.rfind(b"startxref")
    return len(content) - _IEND_BYTES * (form == "png")


def _has_seal(content: bytes, kind: str, form: str) -> bool:
    end = _end_of_seal(content, form)
    start = end - len(_seal(b"", kind, form))
    return content[start:end] == _seal(content[:start] + content[end:], kind, form)


def _ends(path: Path) -> tuple[bytes, bytes]:
    """A file's first and last bytes. Both are empty for what is no readable plain file."""
    try:
        if not path.is_file():
            return b"", b""
        with path.open("rb") as file:
            first = file.read(_END_BYTES)
            file.seek(max(0, file.seek(0, os.SEEK_END) - _END_BYTES))
            return first, file.read()
    except OSError:
        return b"", b""


def kind_of(path: Path) -> str:
    """`leaderboard`, `sweep` or `comparison`, if that wrote the file; otherwise empty."""
    first, last = _ends(path)
    if seal := _SEAL.search(last):
        content, kind = path.read_bytes(), seal[1].decode()
        return kind if any(_has_seal(content, kind, form) for form in _COMMENTS) else ""
    return next((kind for kind, start in _STARTS.items() if start.match(first)), "")


def _benchmark_of(folder: Path) -> str:
    result = _RESULT.match(_ends(folder / "result.json")[0])
    return result[1].decode(errors="replace") if result else ""


def is_run(folder: Path) -> bool:
    """Whether it is a run's folder, finished or not."""
    return bool(_RUN_NAME.fullmatch(folder.name) or _benchmark_of(folder))


def is_output(path: Path) -> bool:
    """Whether it is a report, a run, a benchmark's folder of runs, or a folder of only those."""
    try:
        if not path.is_dir():
            return bool(kind_of(path))
        if is_run(path) or path.name in map(_benchmark_of, path.glob("*-seed*")):
            return True
        entries = [entry for entry in path.iterdir() if not entry.name.startswith(".")]
    except OSError:  # Whoever reads it says why that fails.
        return False
    return bool(entries) and all(map(is_output, entries))
