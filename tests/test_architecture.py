"""The layers hold, the build files say so, and our folders' names clash with nobody's."""

import ast
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fedgenbench
from fedgenbench.__main__ import COMMANDS

ROOT = Path(__file__).parents[1]
DEPENDENCIES = {
    "data": set(),
    "models": set(),
    "federated": {"models"},
    "benchmarks": {"data", "federated", "models"},
    "fedgenbench": {"benchmarks", "data", "federated", "models"},
}


@pytest.mark.parametrize("package", DEPENDENCIES)
def test_a_build_file_states_what_its_package_imports(package):
    source = "".join(path.read_text() for path in (ROOT / package).rglob("*.py"))
    imported = set(re.findall(r"^ *from fedgenbench\.(\w+)", source, re.MULTILINE)) - {package}
    stated = re.findall(r'"//(\w+)"', (ROOT / package / "BUILD.bazel").read_text())
    assert imported == set(stated) == DEPENDENCIES[package]


def test_every_benchmark_has_the_same_files():
    from fedgenbench.benchmarks import registry

    for name in registry.BENCHMARKS:
        files = {path.stem for path in (ROOT / "benchmarks/suite" / name).glob("*.py")}
        usual = {"__init__", "settings", "data", "benchmark", "metrics", "plots"}
        shared = usual - {"settings", "benchmark"} if name.endswith("_images") else set()
        assert usual - shared <= files


def test_one_file_knows_tffs_internals():
    internal = re.compile(r"tff\.framework|tensorflow_federated\.")
    knowing = [
        path.name
        for path in (ROOT / "federated").rglob("*.py")
        if internal.search(path.read_text())
    ]
    assert knowing == ["tff_tree.py"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("bazel"), reason="needs bazel")
def test_the_build_files_load(tmp_path):
    command = ["bazel", "--batch", f"--output_user_root={tmp_path}", "query", "//..."]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert {f"//{name}:{name}" for name in DEPENDENCIES} <= set(done.stdout.split()), done.stderr


def _check_docstring(function):
    text = inspect.getdoc(function) or ""
    signature = inspect.signature(function)
    for argument in signature.parameters.keys() - {"self", "cls"}:
        assert re.search(rf"^  \**{argument}: ", text, re.MULTILINE), (function, argument)
    assert signature.return_annotation is None or "Returns:" in text, function


@pytest.mark.parametrize("name", fedgenbench.__all__)
def test_a_public_name_is_in_the_manual_and_documents_its_arguments(name):
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    assert re.search(rf"`(fedgenbench\.)?{name}\b", manual)
    value = getattr(fedgenbench, name)
    if inspect.isfunction(value):
        _check_docstring(value)
        return
    # Dataclasses and named tuples get a docstring of their own making, which this does not see.
    assert ast.get_docstring(ast.parse(inspect.getsource(value)).body[0])
    for member, function in vars(value).items():
        if inspect.isfunction(function) and re.search(rf"`{member}\(", manual):
            _check_docstring(function)


PLUG_IN = """
import atexit, os, sys
import data
from models.base import Coins

class Mine(Coins):
    def __init__(self, spec, start):
        from federated import START  # Long after the file was loaded.
        super().__init__(spec, START + data.OFFSET)

@atexit.register
def name_modules_loaded_twice():
    modules = {id(module): vars(module).get("__file__") for module in list(sys.modules.values())}
    files = [os.path.realpath(file) for file in modules.values() if file]
    ours = [file for file in files if "site-packages" not in file or "fedgenbench" in file]
    print("loaded twice:", sorted({file for file in ours if files.count(file) > 1}))
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """A folder into which the package is installed, from a copy without links, as a zip is."""
    folder = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__", "bazel-*")
    shutil.copytree(ROOT, folder / "clone", symlinks=True, ignore=ignored)
    for link in [path for path in folder.rglob("*") if path.is_symlink()]:
        link.unlink()
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run(
        [sys.executable, "-c", build], cwd=folder / "clone", check=True, capture_output=True
    )
    shutil.unpack_archive(next(folder.glob("*.whl")), folder / "site", "zip")
    return folder / "site"


@pytest.mark.slow
def test_a_wheel_holds_the_package_and_only_the_commands_beside_it(wheel):
    names = {path.name for path in wheel.iterdir() if path.suffix != ".dist-info"}
    assert names == {"benchmarks", "fedgenbench"}
    assert {path.stem for path in (wheel / "benchmarks").iterdir()} == set(COMMANDS)
    for folder in "benchmarks", "data", "federated", "models":
        for path in (ROOT / folder).rglob("*"):
            if path.is_file() and path.suffix not in (".pyc", ".bazel"):
                assert (wheel / "fedgenbench" / path.relative_to(ROOT)).exists(), path
    assert list(wheel.glob("fedgenbench/benchmarks/published/*/*/result.json"))
    assert sum(path.stat().st_size for path in wheel.rglob("*.*")) < 15_000_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [
        "module of a wheel",
        *(
            pytest.param(how, marks=pytest.mark.exhaustive)
            for how in ("script", "module in the clone")
        ),
    ],
)
def test_a_plug_in_imports_its_authors_data_and_models(request, tmp_path, how):
    (tmp_path / "models").mkdir()
    coins = (ROOT / "tests/benchmarks/plugin_generators.py").read_text()
    (tmp_path / "models/base.py").write_text(coins.replace("PixelCoins", "Coins"))
    (tmp_path / "data.py").write_text("OFFSET = 1.0")
    (tmp_path / "federated.py").write_text("START = -2.0")
    (tmp_path / "mine.py").write_text(PLUG_IN)
    command = [sys.executable, "-m", "benchmarks.run"]
    if how == "script":
        command = [Path(sys.executable).with_name("fedgenbench"), "run"]
    command += ["--benchmark=custom_images", "--preset=smoke", f"--output_dir={tmp_path}/runs"]
    path = {"PYTHONPATH": str(request.getfixturevalue("wheel"))} if "wheel" in how else {}
    done = subprocess.run(
        [*command, f"--generator={tmp_path}/mine.py:Mine"],
        cwd=ROOT if "clone" in how else tmp_path,
        env=os.environ | path,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "loaded twice: []" in done.stdout, done.stderr
    (result,) = map(fedgenbench.load_result, tmp_path.glob("runs/*/Mine*"))
    head = subprocess.run(["git", "rev-parse", "HEAD"], cwd=ROOT, capture_output=True, text=True)
    commit = "" if "wheel" in how else head.stdout.strip()  # Empty, too, outside a repository.
    assert (result.provenance["commit"] or "")[:7] == commit[:7]
