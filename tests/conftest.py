import gc
import os
import traceback
from pathlib import Path

import hypothesis
import pytest

from fedgenbench.federated.runtime import startup

# Tests patch this process, and a child is slow to start. Those of children unset this.
os.environ["FEDGENBENCH_IN_PROCESS"] = "1"

CORES = "fedgenbench.benchmarks.execution.memory.available_cores"

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


def pytest_pycollect_makemodule(module_path):
    """TensorFlow must be set up before a test imports it. The tests of `data` need none."""
    if module_path.parent.name != "data":
        startup.load_tensorflow()


@pytest.fixture(autouse=True, scope="module")
def quick_garbage_collection():
    """Otherwise each collection walks through all the libraries that have been imported by now."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("home")))


@pytest.fixture(autouse=True, scope="session")
def one_worker():
    """Each worker builds its own graphs, which is most of a smoke run.

    `check`, subprocesses and tests marked `all_cores` keep the real default.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(CORES, lambda: 1)
        yield


@pytest.fixture(autouse=True)
def all_cores(request, monkeypatch):
    if request.node.get_closest_marker("all_cores"):
        monkeypatch.setattr(CORES, lambda: len(os.sched_getaffinity(0)))


@pytest.fixture(autouse=True, scope="module")
def few_pictures():
    """Rendering takes most of a smoke run. So a file of tests renders each kind of picture once."""
    from fedgenbench.benchmarks.reporting import plots

    rendered, render = {}, plots.rendered

    def once(canvas, form="png"):
        kind = form, *((frame.filename, frame.lineno) for frame in traceback.extract_stack(limit=4))
        return rendered.get(kind) or rendered.setdefault(kind, render(canvas, form))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "rendered", once)
        yield


@pytest.fixture
def runtime(request):
    """As `smoke` and `check` have it. The runtime's own tests have that of longer runs."""
    from fedgenbench.federated.runtime.context import Runtime

    with Runtime(workers=2, brief=request.path.parent.name != "runtime") as context:
        yield context


@pytest.fixture(scope="session")
def real_data():
    """Finds a file below $FEDGENBENCH_DATA, or skips the test."""

    def find(relative):
        path = Path(os.environ.get("FEDGENBENCH_DATA", "/nonexistent"), relative)
        if not path.exists():
            pytest.skip(f"needs {relative} below $FEDGENBENCH_DATA")
        return path

    return find
