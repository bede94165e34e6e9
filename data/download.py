"""Finds a data set's files on this machine, or downloads and verifies them."""

import dataclasses
import gzip
import hashlib
import os
import shutil
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import platformdirs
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
    return platformdirs.user_cache_path("fedgenbench")


def default_data_dir() -> Path:
    return Path(os.environ.get("FEDGENBENCH_DATA") or user_cache()).expanduser()


def find(path: str, data_dir: Path) -> Path | None:
    """A file that is on this machine already, unverified."""
    return next((p for p in (data_dir / path, user_cache() / path) if p.is_file()), None)


def fetch(remote: RemoteFile, data_dir: Path) -> Path:
    """The path of a verified copy. Downloads go to the user's cache if `data_dir` is read-only."""
    places = [data_dir / remote.path, user_cache() / remote.path]
    system_places = [Path(folder, places[0].name) for folder in remote.system_folders]
    for place in places + system_places:
        if place.is_file():
            with place.open("rb") as file:
                if remote.matches(file):
                    return place
            raise InputError(
                f"{place} is damaged or is another file: its checksum is not {remote.checksum}. "
                "Move it away, and it will be downloaded again."
            )
    with tempfile.TemporaryFile() as scratch:
        content = _download(remote, places[0], scratch)
        for place in places:
            try:
                with files.atomic_write(place) as file:
                    content.seek(0)
                    shutil.copyfileobj(content, file)
                return place
            except OSError as error:
                reason = error
    raise InputError(f"Cannot store {remote.path}: {reason}. Give a writable --data_dir.")


def _download(remote: RemoteFile, destination: Path, scratch: IO[bytes]) -> IO[bytes]:
    """Tries each mirror several times, and returns the verified content, backed by `scratch`."""
    failures, outer_error = {}, sys.exception()
    for attempt in range(ATTEMPTS):
        time.sleep(attempt * PAUSE_SECONDS)
        for url in remote.urls:
            try:
                content = _stream(url, destination.name, scratch)
                for member in remote.members:
                    content = zipfile.ZipFile(content).open(member)
                if remote.matches(content):
                    return content
                failures[url] = "wrong checksum"
            except (*files.READ_ERRORS, KeyError) as error:
                cause: Any = error
                while cause.__context__ not in (
                    None,
                    outer_error,
                ):  # The innermost is the plainest.
                    cause = cause.__context__
                failures[url] = str(cause)
    tried = "; ".join(f"{url} ({reason})" for url, reason in failures.items())
    raise InputError(
        f"{destination} is missing, and {ATTEMPTS} attempts to download it failed: {tried}. "
        f"Fetch it on another machine and save it there. {remote.hint}".strip()
    )


def _stream(url: str, name: str, file: IO[bytes]) -> IO[bytes]:
    import pooch

    file.truncate(file.seek(0))
    # pooch sets the true total, but takes a bar without one for no bar.
    with tqdm.tqdm(desc=name, total=1, unit="B", unit_scale=True, leave=False) as bar:
        pooch.HTTPDownloader(bar, 1 << 16, timeout=TIMEOUT_SECONDS)(url, file, None)
    file.seek(0)
    return file
