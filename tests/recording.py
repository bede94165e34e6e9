"""Stores what a release writes and offers, for every later one to be tested against.

  python -m tests.recording tests/released/NEW_VERSION

The first release's recorder does its part, and this adds the models and formats that came later.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import fedgenbench as fgb
from fedgenbench.benchmarks import export, registry, sample
from tests import interface

_EXAMPLES = Path(__file__).parents[1] / "examples"
DRAWN = 24
_SMALL = {"width": 1, "hidden_size": 2}
_FEW = {"synthetic.count": 24}
IMAGE_RELEASE = {"release": True, "sites": "a,b", "classes": "0,1", "size": 8, "colour": "grey"}
TABLE_RELEASE = {"release": True, "epsilon": 8}  # So few rows need it, for a schema to be learnt.
# One row for each way of training and each model.
_RUNS = [
    ("fedssyn_dsprites", "fedavg_spatial_vae", None, {"width": 2, "clients.size": 16}),
    ("clustered_fashion_mnist", "clustered_gmm", "digits", {"code_size": 2, "components": 2}),
    ("confedmade", "task_mixture", "tasks.npz", {"hidden_size": 4}),
    ("custom_images", "federated_gmm", "scans.npz", _FEW | {"code_size": 2, "components": 2}),
    ("custom_images", "fedavg_flow", "scans.npz", _FEW | _SMALL),
    ("custom_images", "fedavg_diffusion", "scans.npz", _FEW | {"width": 1}),
    ("custom_images", "mixture_diffusion", "scans.npz", _FEW | {"width": 1, "code_size": 2}),
    ("custom_images", "dp_patches", "scans.npz", _FEW | {"noise": "seeded"}),
    ("custom_images", "fedgan", "scans.npz", _FEW | _SMALL | {"latent_size": 2}),
    ("custom_images", "fedavg_gan", "scans.npz", _FEW | _SMALL | {"latent_size": 2}),
    ("custom_images", "fedcvae", "scans.npz", _FEW | _SMALL | {"latent_size": 2}),
    ("custom_images", "dp_merf", "scans.npz", _FEW | _SMALL | {"random_features": 8}),
    ("custom_images", "dp_mixture", "scans.npz", _FEW | IMAGE_RELEASE),
    ("flaim", "mst", "claims.csv", {"synthetic.rows": 50}),
    ("flaim", "fedtabdiff", "claims.csv", {"synthetic.rows": 50, "width": 2, "embedding_size": 2}),
    ("flaim", "mixture_aim", "claims.csv", {"synthetic.rows": 50, "components": 4} | TABLE_RELEASE),
    ("custom_images", "torch_vae.py:TorchVae", "scans.npz", _FEW | {"latent_size": 1}),
    ("denoising_benchmark.py:Denoising", "conditional_vae.py:DenseVae", None, {"latent_size": 1}),
]


def _write_inputs(folder):
    digits, rng = load_digits(n_class=2), np.random.default_rng(0)
    images, labels = (15 * digits.images[:160]).astype(np.uint8), digits.target[:160]
    np.savez_compressed(folder / "scans.npz", images=images, labels=labels, clients=["a", "b"] * 80)
    # A long tail and a marker, which need version 2 of the schema.
    cost = np.where(rng.random(300) < 0.1, "n/a", rng.lognormal(5, 2, 300).round(2))
    claims = {"kind": rng.choice(["car", "home"], 300), "cost": cost}
    pd.DataFrame(claims).to_csv(folder / "claims.csv", index=False)


def _keep(result, target):
    left_out = shutil.ignore_patterns("*.png", "synthetic", ".lock", "downstream.npz", "clients")
    return shutil.copytree(result.folder, target / "runs" / result.generator, ignore=left_out)


def _record_runs(target, scratch):
    for benchmark, row, dataset, settings in _RUNS:
        plugs_in = ":" in row
        benchmark, row = (f"{scratch}/" * (":" in name) + name for name in (benchmark, row))
        if dataset and "." in dataset:
            dataset = scratch / dataset
        options = {"dataset": dataset, "settings": settings, "output_dir": scratch / "runs"}
        (result,) = fgb.run(benchmark, row, preset="smoke", **options)
        more = _keep(result, target) / f"more{registry.find_benchmark(benchmark).sample_suffix}"
        flags = [f"--count={DRAWN}", f"--output={more}"]
        flags += [f"--benchmark={benchmark}", f"--generator={row}"] * plugs_in
        assert sample.main([str(result.folder), *flags]) == 0


def _record_exports(target, scratch):
    request = ["--benchmark=custom_images", "--preset=smoke", f"--dataset={scratch}/scans.npz"]
    assert export.main([*request, f"--output={target}/clients"]) == 0
    assert export.main([f"{target}/custom_images", f"--output={target}/model.safetensors"]) == 0
    options = {"preset": "smoke", "dataset": scratch / "scans.npz", "output_dir": scratch / "runs"}
    samples = shutil.copy(target / "runs/federated_gmm/more.npz", scratch / "elsewhere.npz")
    _keep(fgb.evaluate(samples=samples, benchmark="custom_images", **options), target)


def record(target, scratch):
    # Its list of names is replaced below.
    with interface.first_recorder() as recorder, mock.patch.object(recorder, "interface", dict):
        recorder.record(target, scratch)
    _write_inputs(scratch)
    shutil.copytree(_EXAMPLES, scratch, dirs_exist_ok=True)
    shutil.copy(target / "confedmade/tasks.npz", scratch)
    _record_runs(target, scratch)
    _record_exports(target, scratch)
    for name in "scans.npz", "claims.csv", "fedgenbench/releases.json":
        shutil.copy(scratch / name, target)
    entries = (f"{json.dumps(home)}: {json.dumps(n)}" for home, n in interface.current().items())
    (target / "interface.json").write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="example-") as temporary:
        record(Path(sys.argv[1]), Path(temporary))
