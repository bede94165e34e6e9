"""Finds a data set's files on this machine, or downloads and verifies them."""

import dataclasses
import gzip
import hashlib
import http.client
import io
import os
import time
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import tqdm

from fedgenbench.data import files
from fedgenbench.data.errors import InputError

ATTEMPTS = 3
TIMEOUT_SECONDS = 30.0
PAUSE_SECONDS = 1.0


@dataclasses.dataclass(frozen=True)
class RemoteFile:
    """A published file.

    Attributes:
      path: Its place below the data folder.
      urls: Mirrors, tried in turn.
      checksum: "algorithm:hex digest". For a .gz file it is that of the unpacked bytes, since
        mirrors and Linux distributions pack the same content differently. None if nobody has
        recorded one.
      system_folders: Where operating-system packages put it.
      hint: Another way to get it.
      members: Where it lies in the zip file that the mirrors serve, and in each zip file within.
    """

    path: str
    urls: Sequence[str]
    checksum: str | None
    system_folders: Sequence[str] = ()
    hint: str = ""
    members: Sequence[str] = ()

    def matches(self, file: IO[bytes]) -> bool:
        if self.checksum is None:
            return True
        algorithm, expected = self.checksum.split(":")
        content: Any = gzip.GzipFile(fileobj=file) if self.path.endswith(".gz") else file
        digest = hashlib.new(algorithm)
        try:
            while block := content.read(1 << 20):
                digest.update(block)
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False
        return digest.hexdigest() == expected


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fedgenbench"


def default_data_dir() -> Path:
    return Path(os.environ.get("FEDGENBENCH_DATA") or user_cache()).expanduser()


def find(path: str, data_dir: Path) -> Path | None:
    """A file that is on this machine already, unverified."""
    return next((p for p in (data_dir / path, user_cache() / path) if p.is_file()), None)


def fetch(remote: RemoteFile, data_dir: Path) -> Path:
    """The path of a verified copy. Downloads go to the user's cache if `data_dir` is read-only."""
    own_places = [data_dir / remote.path, user_cache() / remote.path]
    system_places = [Path(folder, own_places[0].name) for folder in remote.system_folders]
    for place in own_places + system_places:
        if place.is_file():
            with place.open("rb") as file:
                if remote.matches(file):
                    return place
            raise InputError(
                f"{place} is damaged or is another file: its checksum is not {remote.checksum}. "
                "Move it away, and it will be downloaded again."
            )
    content = _download(remote, own_places[0])
    for place in own_places:
        try:
            with files.atomic_write(place) as file:
                file.write(content)
        except OSError as error:
            reason = error
        else:
            return place
    raise InputError(f"Cannot store {remote.path}: {reason}. Give a writable --data_dir.")


def _download(remote: RemoteFile, destination: Path) -> bytes:
    failures = {}
    for attempt in range(ATTEMPTS):
        time.sleep(attempt * PAUSE_SECONDS)
        for url in remote.urls:
            try:
                content = _read(url, destination.name)
                for member in remote.members:
                    content = zipfile.ZipFile(io.BytesIO(content)).read(member)
            except (OSError, http.client.HTTPException, KeyError, zipfile.BadZipFile) as error:
                failures[url] = str(error.reason if type(error) is urllib.error.URLError else error)
                continue
            if remote.matches(io.BytesIO(content)):
                return content
            failures[url] = "wrong checksum"
    tried = "; ".join(f"{url} ({reason})" for url, reason in failures.items())
    raise InputError(
        f"{destination} is missing, and {ATTEMPTS} attempts to download it failed: {tried}. "
        f"Fetch it on another machine and save it there. {remote.hint}".strip()
    )


def _read(url: str, name: str) -> bytes:
    with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response:
        size, content = response.length, bytearray()
        with tqdm.tqdm(desc=name, total=size, unit="B", unit_scale=True, mininterval=1) as bar:
            while block := response.read(1 << 16):
                content += block
                bar.update(len(block))
    if size is not None and len(content) < size:
        raise ConnectionError(f"cut off after {len(content)} of {size} bytes")
    return bytes(content)
