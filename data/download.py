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

from fedgenbench import __version__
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
      urls: Mirrors, tried in turn. "ADDRESS#MEMBER" is a member of a zip file, and so on inwards.
      checksum: "algorithm:hex digest". For a .gz file it is that of the unpacked bytes, since
        mirrors and Linux distributions pack the same content differently. Archives that hold the
        same files have a digest each, parted by "|". With None, only a web page is refused.
      system_folders: Where operating-system packages put it.
      hint: Another way to get it.
      packed: Whether the checksum is that of a .gz file as it is.
    """

    path: str
    urls: Sequence[str]
    checksum: str | None
    system_folders: Sequence[str] = ()
    hint: str = ""
    packed: bool = False

    def matches(self, file: IO[bytes]) -> bool:
        """Whether the content of `file` has the expected checksum."""
        file.seek(0)
        if self.checksum is None:  # A server may send its error page as if it were the file.
            return not file.read(100).lstrip().startswith(b"<")
        algorithm, expected = self.checksum.split(":")
        unpack = self.path.endswith(".gz") and not self.packed
        content: Any = gzip.GzipFile(fileobj=file) if unpack else file
        try:
            return hashlib.file_digest(content, algorithm).hexdigest() in expected.split("|")
        except (gzip.BadGzipFile, EOFError, zlib.error):
            return False


def user_cache() -> Path:
    return platformdirs.user_cache_path("fedgenbench")


def default_data_dir() -> Path:
    return Path(os.environ.get("FEDGENBENCH_DATA") or user_cache()).expanduser()


def find(path: str, data_dir: Path) -> Path | None:
    """The path of a file in `data_dir` or the user's cache, or None. It is not verified."""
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
            fault = f"its checksum is not {remote.checksum}" if remote.checksum else "a web page"
            raise InputError(
                f"{place} is damaged or is another file: {fault}. "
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


def _download(remote: RemoteFile, destination: Path, scratch: IO[bytes]) -> Any:
    """Tries each mirror several times, and returns a verified open file, backed by `scratch`."""
    import pooch

    # Zenodo refuses the User-Agent of the HTTP library.
    headers = {"Accept-Encoding": "identity", "User-Agent": f"fedgenbench/{__version__}"}
    options = {"timeout": TIMEOUT_SECONDS, "headers": headers}
    get = pooch.HTTPDownloader(progressbar=True, chunk_size=1 << 16, **options)
    failures, outer_error = {}, sys.exception()
    for attempt in range(ATTEMPTS):
        time.sleep(attempt * PAUSE_SECONDS)
        for url in remote.urls:
            try:
                scratch.truncate(scratch.seek(0))
                address, *members = url.split("#")
                get(address, content := scratch, None)
                for member in members:
                    content = zipfile.ZipFile(content).open(member)  # noqa: SIM115
                if remote.matches(content):
                    return content
                failures[url] = "wrong checksum" if remote.checksum else "a web page"
            except (*files.READ_ERRORS, KeyError) as error:
                cause: Any = error
                while cause.__context__ not in (None, outer_error):  # The root cause is clearest.
                    cause = cause.__context__
                failures[url] = str(cause)
    tried = "; ".join(f"{url} ({reason})" for url, reason in failures.items())
    raise InputError(
        f"{destination} is missing, and {ATTEMPTS} attempts to download it failed: {tried}. "
        f"Fetch it on another machine and save it there. {remote.hint}".strip()
    )
