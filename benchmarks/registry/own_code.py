"""Hashes of the parts of this package that a generator's training, or a run's scoring, uses.

Comments, docstrings and formatting leave them alone. So does any change outside the folders below,
which must either keep all numbers or raise the benchmarks' versions.
"""

import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.provenance import SOURCE
from fedgenbench.benchmarks.registry import fingerprints, imports
from fedgenbench.benchmarks.training import hyperparameters

_TRAINING = (
    "fedgenbench.models.",
    *(
        f"fedgenbench.federated.{name}."
        for name in ("algorithms", "aggregators", "client", "privacy")
    ),
)
_SCORING = tuple(f"fedgenbench.benchmarks.{name}." for name in ("suite", "metrics", "privacy"))


def of_training(job: Job) -> str:
    """That of the generator's strategy and model, and of all that they import."""
    generator = job.generator
    roots = _modules_of(hyperparameters.strategy_of(generator, job.settings), generator.model)
    if "fedgenbench.models.torch_base" in roots:
        roots.add("fedgenbench.federated.client.torch_trainer")
    elif generator.model:
        roots.add("fedgenbench.federated.client.keras_trainer")
    if hyperparameters.by_dp_sgd(job.settings):
        roots.add("fedgenbench.federated.algorithms.dp_sgd")
    return _digest(frozenset(roots), _TRAINING)


def of_scoring(job: Job) -> str:
    """That of the benchmark and its metrics, and of the algorithm that trains its classifier."""
    algorithm = hyperparameters.STRATEGIES.get(job.settings.get("downstream.algorithm", ""))
    benchmark = type(registry.implementation(job.benchmark))
    roots = _modules_of(benchmark, algorithm and hyperparameters.imported(algorithm))
    roots.add("fedgenbench.benchmarks.suite.scoring")
    return _digest(frozenset(roots), _SCORING + _TRAINING)


def _modules_of(*classes: Any) -> set[str]:
    return {base.__module__ for kind in classes if kind for base in kind.__mro__}


@functools.cache
def _digest(roots: frozenset[str], within: tuple[str, ...]) -> str:
    found: set[str] = set()
    pending = list(roots)
    while pending:
        name = pending.pop()
        if name not in found and name.startswith(within) and _path(name).is_file():
            found.add(name)
            pending += _imports(name)
    return fingerprints.of_sources(_path(name).read_bytes() for name in sorted(found)).hex()


def _path(module: str) -> Path:
    return SOURCE.joinpath(*module.split(".")[1:]).with_suffix(".py")


@functools.cache
def _imports(module: str) -> Iterable[str]:
    return list(imports.names_in(_path(module), module.split(".")[:-1]))
