"""A plug-in that hangs or dies costs its own row, and no other."""

import io
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent import futures
from pathlib import Path

import psutil
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks.execution import child

PLUGINS = """
import os, pathlib, signal, time
import fedgenbench as fgb

class Fine(fgb.Protocol):
    def round(self, state, federation):
        return state

    def sample(self, published, client, labels):
        return client.rng.random((len(labels), *self.spec.shape))

class Raises(Fine):
    def round(self, state, federation):
        print("tried", file=pathlib.Path(__file__).with_name("tries").open("a"), flush=True)
        raise ValueError("no")

class Exits(Fine):
    def round(self, state, federation):
        os._exit(0)

class Killed(Fine):
    def round(self, state, federation):
        os.kill(os.getpid(), signal.SIGKILL)

class Hangs(Fine):
    def round(self, state, federation):
        marker = pathlib.Path(__file__).with_name("hanging")
        federation.run(lambda client, _: marker.touch() or time.sleep(10_000))
"""

SCRIPT = """
import contextlib, ctypes, io, threading
from own import *

class Crashes(Fine):
    def round(self, state, federation):
        ctypes.string_at(0)

class Prints(Fine):
    def round(self, state, federation):
        print("process", os.getpid())
        return state

lock = threading.Lock()

class Unpicklable(Prints):
    guard = lock

def processes(*generators, **options):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        rows = fgb.run("custom_images", generators, preset="smoke", **options)
    return [row.error for row in rows], set(map(int, printed.getvalue().split()[1::2]))

errors, first = processes(Crashes, Prints)
assert errors == ["running: its process crashed (Segmentation fault)", None], errors
assert len(first) == 1 and os.getpid() not in first
own = fgb.Metric("own", None, "", lambda synthetic, real: 1.0)
assert processes(Prints, "own.py:Fine", seed=1, metrics=own) == ([None, None], first)
assert processes(Unpicklable) == ([None], {os.getpid()})
errors, _ = processes("own.py:Hangs", timeout=1)
assert errors == ["running: it took longer than --timeout"], errors
"""


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    monkeypatch.delenv("FEDGENBENCH_IN_PROCESS")
    (tmp_path / "own.py").write_text(PLUGINS)
    return tmp_path / "own.py"


def command(plugins, *names):
    flags = ["--benchmark=custom_images", "--preset=smoke", f"--output_dir={plugins.parent}/runs"]
    generators = ",".join(f"{plugins}:{name}" for name in names)
    # A background job would ignore Ctrl-C.
    start = ["env", "--default-signal=INT", sys.executable, "-m", "benchmarks.run"]
    return [*start, *flags, f"--generator={generators}"]


@pytest.mark.slow
def test_each_death_leaves_a_failed_row_with_its_cause(plugins):
    done = subprocess.run(
        command(plugins, "Raises", "Exits", "Killed", "Fine"), capture_output=True, text=True
    )
    rows = {r.generator: r for r in map(fgb.load_result, plugins.parent.glob("runs/*/*/"))}
    assert done.returncode == 1 and done.stdout.count("Results and pictures") == 1, done.stderr
    assert rows["Exits"].error == "running: its process exited with the status 0"
    assert "lack of memory" in rows["Killed"].error and rows["Fine"].status == "completed"
    assert (plugins.parent / "tries").read_text() == "tried\n" and "ValueError" in done.stdout
    assert done.stderr.count("Exits failed") == 1


@pytest.mark.slow
def test_the_first_ctrl_c_stops_a_run_that_hangs(plugins):
    with subprocess.Popen(command(plugins, "Hangs"), stderr=subprocess.PIPE, text=True) as process:
        while not (plugins.parent / "hanging").exists() and process.poll() is None:
            time.sleep(0.1)
        (worker,) = psutil.Process(process.pid).children()
        process.send_signal(signal.SIGINT)
        told = process.communicate(timeout=60)[1]
    assert process.returncode == 130 and told.count("Interrupted") == 1 and not worker.is_running()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_script_without_a_guard_outlives_its_own_classes(plugins, tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "[2/2] Prints, seed 0" in done.stderr and "cannot pickle" in done.stderr
    (hung,) = tmp_path.glob("runs/*/Hangs-*")
    assert fgb.load_result(hung).status == "failed"


def test_a_child_is_kept_until_a_file_that_it_imported_is_edited(tmp_path, monkeypatch):
    def look():
        child.replace_if_outdated()
        return child.call(lambda: (os.getpid(), __import__("own_width").WIDTH, os.environ["OWN"]))

    (tmp_path / "own_width.py").write_text("WIDTH = 1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OWN", "a")
    with futures.ThreadPoolExecutor(1) as thread:
        first, *seen = thread.submit(look).result()
        monkeypatch.setenv("OWN", "b")
        assert seen == [1, "a"] and thread.submit(look).result() == (first, 1, "b")
        (tmp_path / "own_width.py").write_text("WIDTH = 22")
        second, width, _ = thread.submit(look).result()
        with pytest.raises(ZeroDivisionError):
            thread.submit(child.call, lambda: 1 / 0).result()
    assert width == 22 and not psutil.pid_exists(first) and not psutil.pid_exists(second)


def test_a_table_that_cannot_be_written_is_an_error_but_a_runs_print_is_not(monkeypatch):
    with io.TextIOWrapper(io.FileIO("/dev/full", "w"), write_through=True) as full:
        monkeypatch.setattr(sys, "stdout", full)
        assert child.call(lambda: print("log") or 1, threading.Event()) == 1
        with pytest.raises(OSError, match="No space"):
            child.call(lambda: print("table"))


def test_a_finished_run_whose_checkpoint_is_damaged_is_made_again(tmp_path):
    (first,) = fgb.run("custom_images", "federated_pca", preset="smoke", output_dir=tmp_path)
    drawn, path = fgb.sample(first.folder, 3)["images"], first.folder / "checkpoint/generator.npz"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(fgb.InputError, match="damaged"):
        fgb.sample(first.folder, 3)
    (again,) = fgb.run("custom_images", "federated_pca", preset="smoke", output_dir=tmp_path)
    assert again.metrics == first.metrics and (fgb.sample(first.folder, 3)["images"] == drawn).all()


def test_a_name_makes_no_nested_folders(tmp_path):
    slashed = type("vae/wide", (fgb.Protocol,), {"sample": lambda *_: None})
    for generator, name in (slashed, None), ("real_data", "vae/wide"):
        with pytest.raises(fgb.InputError, match="cannot name a row"):
            fgb.run("custom_images", generator, name=name, output_dir=tmp_path)


@pytest.mark.slow
def test_repairing_a_release_never_spends_again(tmp_path):
    stored = Path(__file__).parents[2] / "released/0.1.0"
    options = {"dataset": stored / "visits.csv", "preset": "smoke", "output_dir": tmp_path}

    def release(rows):
        settings = {"schema": str(stored / "schema.toml"), "release": True, "synthetic.rows": rows}
        (result,) = fgb.run("flaim", "independent", settings=settings, **options)
        (result.folder / "checkpoint/generator.npz").write_bytes(b"damaged")
        return result

    first, repaired, longer = release(50), release(50), release(60)
    shutil.rmtree(first.folder / "noise")
    for result in repaired, longer, release(50):
        assert result.privacy["table_total"]["releases"] == 1
    assert repaired.metrics == first.metrics
