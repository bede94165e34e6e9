"""Stores what a release writes and offers, for every later one to be tested against.

  python -m tests.released.record tests/released/0.1.0

Record a new folder for each release that adds a format or a name. Never change an old one.
"""

import importlib
import inspect
import json
import os
import pkgutil
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

import fedgenbench as fgb
from benchmarks import registry, sample
from fedgenbench.__main__ import COMMANDS

DRAWN = 24
# Not exported, but handed to plug-ins. Only the members that the manual names are public.
REACHED = {
    "data.examples:Examples": ("images", "labels"),
    "federated.privacy.budget:Budget": ("rho",),
    "federated.privacy.ledger:Ledger": ("budget", "gaussian", "selection"),
    "federated.privacy.ledger:Step": ("add_noise", "choose"),
    "federated.runtime.handles:AtClients": ("map",),
}
SCHEMA = """\
format_version = 1
label = "outcome"
rows = 300

[[column]]
name = "visit"
kind = "identifier"

[[column]]
name = "outcome"
kind = "category"
categories = ["home", "ward", "other"]
other = "other"
missing = false

[[column]]
name = "cost"
kind = "number"
minimum = 1
maximum = 900
bins = 4
values = [0]
decimals = 2
prefix = "$"

[[column]]
name = "seen"
kind = "date"
minimum = 2024-01-01
maximum = 2024-12-31
bins = 4
format = "%d.%m.%Y"
"""
SWEEP = """\
format_version = 1
title = "Every key"
preset = "smoke"
seeds = [0, 1]

[set]
evaluation.split = "validation"

[[part]]
benchmark = "flaim"
generators = ["aim", "independent"]
dataset = "synthfs"
metrics = []

[[part.grid]]
epsilon = [0.5, 2]

[[part]]
benchmark = "custom_images"
generators = ["federated_pca"]

[figure]
x = "epsilon"
y = ["workload_error"]
lines = "generator"
panels = ["benchmark"]

[reduced]
seeds = [0]
"""


def _arguments(function):
    """Each one's place, unless it is only given by name, and its default, if it has one."""
    for place, own in enumerate(inspect.signature(function).parameters.values()):
        if not own.name.startswith("_") and own.name != "self":
            where = f" at {place}" * (own.kind is own.POSITIONAL_OR_KEYWORD)
            default = f" = {own.default!r}" * isinstance(own.default, str | int | float | None)
            yield f"{own.name}{where}{default}"


def _members(kind, only=None):
    members = vars(kind).get("__annotations__", {}) | dict(vars(kind))
    names = [own for own in members if not own.startswith("_") and (not only or own in only)]
    methods = filter(lambda own: inspect.isfunction(members[own]), names)
    signatures = {f"{kind.__name__}.{own}": list(_arguments(members[own])) for own in methods}
    return {f"{kind.__name__}.": names, **signatures}


def interface():
    """Every name that a program or a command line can rely on, as a list for each of its homes."""
    found = {"fedgenbench": list(fgb.__all__)}
    for name in fgb.__all__:
        value = getattr(fgb, name)
        if inspect.isfunction(value) or value in (fgb.Metric, fgb.Setting):
            found[name] = list(_arguments(value))
        if inspect.isclass(value):
            found |= _members(value)
    for home, promised in REACHED.items():
        found |= _members(pkgutil.resolve_name(home), promised)
    for command in COMMANDS:
        found[f"--{command}"] = list(
            importlib.import_module(f"benchmarks.{command}").define_flags()
        )
    for name, benchmark in registry.BENCHMARKS.items():
        found[f"{name} data sets"] = list(benchmark.datasets)
        found[f"{name} metrics"] = [metric.name for metric in benchmark.metrics]
        for owner in benchmark, *benchmark.generators:
            choices = (f"{n}={c}" for n, own in owner.settings.items() for c in own.choices)
            found[f"{name} settings of {owner.name}"] = [*owner.settings, *choices]
    return found


def _write_inputs(folder):
    rng = np.random.default_rng(0)
    lines = (
        f"{n},{rng.choice(['home', 'ward'])},${rng.uniform(1, 900):.2f},{n % 28 + 1:02}.03.2024\n"
        for n in range(300)
    )
    (folder / "visits.csv").write_text("visit,outcome,cost,seen\n" + "".join(lines))
    (folder / "schema.toml").write_text(SCHEMA)
    (folder / "sweep.toml").write_text(SWEEP)
    for task, chance in ("sparse", 0.2), ("dense", 0.8):
        (folder / "tasks" / task).mkdir(parents=True)
        np.savetxt(folder / "tasks" / task / "rows.csv", rng.random((140, 9)) < chance, "%d", ",")


def record(target, scratch):
    _write_inputs(scratch)
    os.environ["XDG_DATA_HOME"] = str(scratch)
    small_sprites = {"width": 2, "latent_size": 2, "training.rounds": 1, "clients.size": 16}
    release = {"schema": str(scratch / "schema.toml"), "release": True, "synthetic.rows": 50}
    requests = [
        ("fedssyn_dsprites", "centered_vae", None, small_sprites | {"evaluation.images": 16}),
        ("clustered_fashion_mnist", "clustered", "digits", {"hidden_size": 8, "code_size": 4}),
        ("confedmade", "confedmade", scratch / "tasks", {"hidden_size": 4}),
        ("flaim", "pooled_aim", scratch / "visits.csv", release),
        ("custom_images", "fedavg_vae", None, {"width": 2, "latent_size": 2}),
    ]
    target.mkdir()
    for benchmark, row, dataset, settings in requests:
        options = {"dataset": dataset, "settings": settings, "output_dir": scratch / "runs"}
        (result,) = fgb.run(benchmark, row, preset="smoke", **options)
        left_out = shutil.ignore_patterns("*.png", ".lock", "downstream.npz")
        shutil.copytree(result.folder, target / benchmark, ignore=left_out)
        more = target / benchmark / f"more{registry.BENCHMARKS[benchmark].sample_suffix}"
        assert sample.main([str(result.folder), f"--count={DRAWN}", f"--output={more}"]) == 0
    for name in "visits.csv", "schema.toml", "sweep.toml", "fedgenbench/releases.json":
        shutil.copy(scratch / name, target)
    entries = (f"{json.dumps(home)}: {json.dumps(own)}" for home, own in interface().items())
    (target / "interface.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="example-") as temporary:
        record(Path(sys.argv[1]), Path(temporary))
