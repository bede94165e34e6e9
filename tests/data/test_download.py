import dataclasses
import gzip
import hashlib
import http.server
import io
import os
import threading
import tracemalloc
import zipfile
from concurrent import futures

import pytest

from fedgenbench.data import download, files, labelled_images
from fedgenbench.data.errors import InputError

CONTENT = bytes(range(256)) * 400
CHECKSUM = f"sha256:{hashlib.sha256(CONTENT).hexdigest()}"


@pytest.fixture
def serve(monkeypatch, tmp_path):
    """Starts a loopback server that answers successive requests with these faults or bodies."""
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(download, "PAUSE_SECONDS", 0)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    script, finished = [], threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            way = script.pop(0)
            if not self.headers["User-Agent"].startswith("fedgenbench/"):
                return self.send_error(403)  # As Zenodo answers the HTTP library's own.
            if way == "missing":
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(way if type(way) is bytes else CONTENT)))
            self.end_headers()
            if type(way) is bytes:
                return self.wfile.write(way)
            self.wfile.write({"whole": CONTENT, "wrong": CONTENT[::-1]}.get(way, CONTENT[:1000]))
            return way == "stall" and finished.wait(30)

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=[0.01]).start()

    def start(*ways):
        script.extend(ways)
        url = f"http://127.0.0.1:{server.server_port}/file"
        return download.RemoteFile("set/file.bin", [url], CHECKSUM, hint="Or ask a friend.")

    yield start
    finished.set()
    server.shutdown()
    server.server_close()
    assert not script, "every scripted request was made"


@pytest.mark.parametrize("fault", ["stall", "truncate", "wrong", "missing"])
def test_a_fault_is_retried_and_the_file_is_fetched_only_once(serve, tmp_path, fault):
    remote = serve(fault, "whole")
    for _ in range(2):
        assert download.fetch(remote, tmp_path) == tmp_path / "set/file.bin"
    assert (tmp_path / "set/file.bin").read_bytes() == CONTENT


def test_two_downloads_into_one_cache_leave_one_whole_file(serve, tmp_path, monkeypatch):
    remote, both_writing = serve("whole", "whole"), threading.Barrier(2, timeout=20)
    monkeypatch.setattr(os, "fsync", lambda descriptor: both_writing.wait())
    with futures.ThreadPoolExecutor(2) as threads:
        (path,) = set(threads.map(download.fetch, [remote] * 2, [tmp_path] * 2))
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("stall", "timed out"),
        ("truncate", "1000 bytes read"),
        ("wrong", "checksum"),
        ("missing", "404"),
    ],
)
def test_a_lasting_fault_is_named_with_the_cure_and_leaves_no_file(serve, tmp_path, fault, words):
    with pytest.raises(InputError, match=f"set/file.bin is missing.*{words}.*ask a friend"):
        download.fetch(serve(fault, fault, fault), tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_file_is_taken_out_of_nested_zip_files(serve, tmp_path):
    def zipped(name, content):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(name, content)
        return buffer.getvalue()

    remote = serve("whole", zipped("other", b""), zipped("inner.zip", zipped("file", CONTENT)))
    remote = dataclasses.replace(remote, urls=[f"{remote.urls[0]}#inner.zip#file"])
    assert download.fetch(remote, tmp_path).read_bytes() == CONTENT


def test_a_download_is_never_whole_in_memory(serve, tmp_path):
    download.fetch(serve("whole"), tmp_path / "first")  # So that imports are not measured.
    large = CONTENT * 200
    remote = dataclasses.replace(serve(large), checksum=f"md5:{hashlib.md5(large).hexdigest()}")
    tracemalloc.start()
    try:
        assert download.fetch(remote, tmp_path).stat().st_size == len(large)
        assert tracemalloc.get_traced_memory()[1] < len(large) / 4
    finally:
        tracemalloc.stop()


def test_the_next_mirror_is_tried_and_the_error_says_how_else_to_get_the_data(
    serve, tmp_path, monkeypatch
):
    (url,) = serve(*["missing"] * 2 * download.ATTEMPTS).urls
    real = labelled_images.REMOTE["fashion_mnist"][0]
    remote = dataclasses.replace(real, urls=[f"{url}1", f"{url}2"], system_folders=[])
    monkeypatch.setitem(labelled_images.REMOTE, "fashion_mnist", [remote])
    words = r"file1 \(404.*file2 \(404.*apt install dataset-fashion-mnist.*digits"
    with pytest.raises(InputError, match=words):
        labelled_images.load("fashion_mnist", tmp_path)


def test_an_unwritable_data_folder_sends_the_file_to_the_cache(serve, tmp_path):
    (tmp_path / "set").write_text("in the way, even of root")
    assert download.fetch(serve("whole"), tmp_path) == tmp_path / "cache/fedgenbench/set/file.bin"


def test_the_unpacked_bytes_are_checked_and_a_damaged_file_is_left_alone(tmp_path):
    remote = download.RemoteFile("set/file.gz", [], CHECKSUM, system_folders=[str(tmp_path)])
    for level in (1, 9):
        (tmp_path / "file.gz").write_bytes(gzip.compress(CONTENT, level))
        assert download.fetch(remote, tmp_path / "empty") == tmp_path / "file.gz"
    (tmp_path / "file.gz").write_bytes(gzip.compress(CONTENT)[:-20])
    with pytest.raises(InputError, match="damaged"):
        download.fetch(remote, tmp_path / "empty")
    assert (tmp_path / "file.gz").exists()


def test_an_interrupted_write_keeps_the_old_file(tmp_path):
    files.write_text(tmp_path / "file", "old")
    with pytest.raises(KeyboardInterrupt), files.atomic_write(tmp_path / "file") as file:
        file.write(b"ne")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_file_without_a_checksum_is_no_web_page_and_a_packed_one_is_checked_as_it_is():
    unverified = download.RemoteFile("a.gz", [], None)
    assert not unverified.matches(io.BytesIO(b"\n<!DOCTYPE html>"))
    packed = gzip.compress(b"1,2")
    assert unverified.matches(io.BytesIO(packed))
    checksum = f"sha256:{hashlib.sha256(packed).hexdigest()}"
    assert download.RemoteFile("a.gz", [], checksum, packed=True).matches(io.BytesIO(packed))
    assert not download.RemoteFile("a.gz", [], checksum).matches(io.BytesIO(packed))
