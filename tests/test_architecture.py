"""Imports point one way, and the build files say so."""

import ast
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import fedgenbench

ROOT = Path(__file__).parents[1]
DEPENDENCIES = {
    "data": set(),
    "models": set(),
    "federated": {"models"},
    "benchmarks": {"data", "federated", "models"},
    "fedgenbench": {"benchmarks", "data", "federated", "models"},
}
FORBIDDEN = {
    "data": {"tensorflow", "tensorflow_probability", "tensorflow_federated", "absl"},
    "models": {"tensorflow_federated", "absl", "pathlib"},
    "federated": {"absl", "pathlib"},
    "benchmarks": {"tensorflow_federated"},
    "fedgenbench": {"tensorflow_federated"},
}


def imports(package):
    found = set()
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                found.add(node.module)
    return {name.split(".")[0] for name in found} - {package}


@pytest.mark.parametrize("package", DEPENDENCIES)
def test_imports_point_one_way(package):
    assert imports(package) & DEPENDENCIES.keys() == DEPENDENCIES[package]
    assert not imports(package) & (FORBIDDEN[package] | {"pickle"})
    stated = re.findall(r'"//(\w+)"', (ROOT / package / "BUILD.bazel").read_text())
    assert set(stated) == DEPENDENCIES[package]


def test_one_file_knows_tffs_internals():
    internal = re.compile(r"tff\.framework|tensorflow_federated\.")
    knowing = [
        path.name
        for path in (ROOT / "federated").rglob("*.py")
        if internal.search(path.read_text())
    ]
    assert knowing == ["tff_tree.py"]


@pytest.mark.skipif(not shutil.which("bazel"), reason="needs bazel")
def test_the_build_files_load(tmp_path):
    command = ["bazel", "--batch", f"--output_user_root={tmp_path}", "query", "//..."]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert {f"//{name}:{name}" for name in DEPENDENCIES} <= set(done.stdout.split()), done.stderr


def test_every_public_name_loads_and_is_documented():
    manual = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    for name in fedgenbench.__all__:
        assert getattr(fedgenbench, name).__doc__
        assert re.search(rf"`(fedgenbench\.)?{name}\b", manual), name
