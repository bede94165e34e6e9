"""Shows that a change moves no number.

  scripts/snapshot record /tmp/before     # on the old commit
  scripts/snapshot record /tmp/after      # on the new one
  scripts/snapshot compare /tmp/before /tmp/after

`record` runs every generator of every benchmark at `smoke`, with and without stages, and keeps each
run's result, history, samples and checkpoints. Rounding differs between processors, so make both
records on one machine. A regular expression after the folder records only the matching cases.
"""

import hashlib
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fedgenbench as fgb

EXAMPLES = Path(__file__).parents[1] / "examples"
VAE, GAN, DIFFUSION, PROCESS, TREE = (
    f"{EXAMPLES}/{name}"
    for name in (
        "conditional_vae.py:DenseVae",
        "gan.py:Gan",
        "diffusion.py:Diffusion",
        "tff_process.py:RowByRow",
        "marginal_tree.py:MarginalTree",
    )
)
STAGES: dict[str, dict[str, Any]] = {
    "int8": {"compression": "int8", "server_optimizer": "adam", "stages.dropout": 0.3},
    "topk": {"compression": "topk", "training.participation": 0.7},
    "private": {"privacy.epsilon": 5, "compression": "float16"},
}
# For each benchmark: a data set that needs no download, its generators, and those with stages.
BENCHMARKS = {
    "fedssyn_dsprites": (
        "rendered",
        "no_synthetic real_data centered_vae beta_vae fedavg_beta_vae centralized "
        "fedavg_spatial_vae",
        "fedavg_beta_vae",
    ),
    "clustered_fashion_mnist": (
        "digits",
        "clustered_gmm federated_pca clustered auto_clustered fedavg ifca local centralized",
        "clustered fedavg",
    ),
    "confedmade": (
        "digits",
        "finetune fedavg confedmade fedweit_made fedprox fedcurv ewc replay offline "
        "federated_offline",
        "fedavg fedprox",
    ),
    "flaim": (
        "synthfs",
        "aim distaim naive_flaim augflaim_private pooled_aim augflaim_oracle random_marginals "
        "independent local_aim dp_ctgan real_data mst fedtabdiff mixture_aim",
        "",
    ),
    "custom_images": (
        "digits",
        "fedavg_vae federated_pca local centralized real_data fedavg_diffusion federated_gmm "
        "fedgan fedavg_gan fedcvae class_means local_diffusion centralized_diffusion "
        "mixture_diffusion fedavg_flow",
        "fedavg_vae",
    ),
}
PRIVATE_IMAGES = "dp_patches", "dp_mixture", "dp_merf"
VARIANTS: list[tuple[str, str, dict[str, Any]]] = [
    *(
        ("fedssyn_dsprites", "real_data", {"algorithm": algorithm})
        for algorithm in ("fedprox", "scaffold", "feddyn", "fedpvr")
    ),
    ("fedssyn_dsprites", "centered_vae", {"checkpoint": 0.5, "form": "bernoulli"}),
    ("fedssyn_dsprites", VAE, {"strategy": "fedprox", "shuffle": False}),
    ("clustered_fashion_mnist", "clustered", {"form": "one_batch", "sync_every": 2}),
    ("clustered_fashion_mnist", "centralized", {"whole_set": True}),
    *(
        ("clustered_fashion_mnist", VAE, {"strategy": strategy})
        for strategy in ("clustered", "auto_clustered", "ifca", "fedprox", "local")
    ),
    ("clustered_fashion_mnist", GAN, {}),
    ("confedmade", "confedmade", {"on_plateau": True}),
    ("confedmade", VAE, {}),
    ("flaim", "augflaim_private", {"rounds": 0, "local_steps": 2}),
    ("flaim", "dp_ctgan", {"unit": "client"}),
    ("flaim", TREE, {}),
    *(("custom_images", private, {"epsilon": 10}) for private in PRIVATE_IMAGES),
    *(("custom_images", example, {}) for example in (VAE, GAN, DIFFUSION, PROCESS)),
    ("custom_images", GAN, STAGES["private"]),
    ("custom_images", "fedavg_vae", {"partition": "dirichlet", "rule": "mixture"}),
]


def cases() -> Iterator[tuple[str, str, dict[str, Any]]]:
    for benchmark, (_, generators, staged) in BENCHMARKS.items():
        yield from ((benchmark, generator, {}) for generator in generators.split())
        yield from ((benchmark, g, stages) for g in staged.split() for stages in STAGES.values())
    yield from VARIANTS


def _digests(arrays: Any) -> dict[str, str]:
    return {
        name: hashlib.sha256(repr(np.asarray(array).tolist()).encode()).hexdigest()
        if np.asarray(array).dtype == object
        else hashlib.sha256(np.asarray(array).tobytes()).hexdigest()
        for name, array in arrays.items()
    }


def _snapshot(result: fgb.Result, generator: str) -> dict[str, Any]:
    """All that a run stores, less its times and the hashes of its code."""
    snapshot = json.loads((result.folder / "result.json").read_text())
    del snapshot["timing"]
    kept = "data_source", "data_hash", "feature_network", "notes"
    snapshot["provenance"] = {key: snapshot["provenance"].get(key) for key in kept}
    snapshot["history"] = dict(enumerate(result.history()))
    for path in sorted(result.folder.rglob("*.*")):
        name = str(path.relative_to(result.folder))
        if path.suffix == ".npz":
            with np.load(path) as arrays:
                snapshot[name] = _digests({k: v for k, v in arrays.items() if k != "structure"})
                text = arrays["structure"].tobytes().decode() if "structure" in arrays else ""
                snapshot[f"{name} structure"] = re.sub(r'"\w*seconds", [\d.e-]+', "", text)
        elif path.suffix in (".csv", ".png", ".toml"):
            snapshot[name] = hashlib.sha256(path.read_bytes()).hexdigest()
    try:
        plugin = generator if ":" in generator else None
        snapshot["more samples"] = _digests(fgb.sample(result.folder, 24, generator=plugin))
    except fgb.InputError as error:
        snapshot["more samples"] = str(error)
    return snapshot


def record(folder: Path, pattern: str = "") -> int:
    folder.mkdir(parents=True, exist_ok=True)
    os.environ.setdefault("FEDGENBENCH_IN_PROCESS", "1")  # Sampling loads TensorFlow here anyway.
    for benchmark, generator, settings in cases():
        words = [
            benchmark,
            generator.rpartition(":")[2],
            *map("{0[0]}={0[1]}".format, settings.items()),
        ]
        if re.search(pattern, name := ",".join(words)):
            with tempfile.TemporaryDirectory() as output:
                by_client = benchmark == "custom_images" and "privacy.epsilon" in settings
                settings = settings | ({"privacy.unit": "client"} if by_client else {})
                options = {"dataset": BENCHMARKS[benchmark][0], "settings": settings}
                (result,) = fgb.run(
                    benchmark, generator, preset="smoke", output_dir=output, **options
                )
                (folder / f"{name}.json").write_text(json.dumps(_snapshot(result, generator)))
    return 0


def _differences(old: Any, new: Any, path: str) -> Iterator[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, "absent"), new.get(key, "absent"), f"{path}/{key}")
    elif old != new:
        yield f"{path}: {old!r:.80} became {new!r:.80}"


def compare(before: Path, after: Path) -> int:
    old, new = (
        {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
        for folder in (before, after)
    )
    differences = list(_differences(old, new, ""))
    print(*differences, f"{len(old | new)} cases, {len(differences)} differences", sep="\n")
    return int(bool(differences) or not old)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["record", folder, *pattern]:
            sys.exit(record(Path(folder), *pattern))
        case ["compare", before, after]:
            sys.exit(compare(Path(before), Path(after)))
    sys.exit(__doc__)
