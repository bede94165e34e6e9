"""Hashes of the parts of this package that a generator's training, or a run's scoring, uses.

Comments, docstrings and formatting leave them alone. So does any change outside the folders below,
which must either keep all numbers or raise the benchmarks' versions.
"""

import functools
import inspect
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import fedgenbench
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.registry import fingerprints, imports
from fedgenbench.benchmarks.training import hyperparameters

_PACKAGE = Path(fedgenbench.__file__).parent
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
    from fedgenbench.benchmarks.training.strategies import MODELS, STRATEGIES

    generator, roots = job.generator, set()
    for part, named in (
        (generator.strategy or job.settings["training.strategy"], STRATEGIES),
        (generator.model, MODELS),
    ):
        if part:
            roots |= set(_modules_used(named[part] if isinstance(part, str) else part))
    if "fedgenbench.models.torch_base" in roots:
        roots.add("fedgenbench.federated.client.torch_trainer")
    elif generator.model:
        roots.add("fedgenbench.federated.client.keras_trainer")
    if hyperparameters.by_dp_sgd(job.settings):
        roots |= set(_modules_used(STRATEGIES["dp_sgd"]))
    return _digest(frozenset(roots), _TRAINING)


def of_scoring(job: Job) -> str:
    """That of the benchmark and its metrics, and of the algorithm that trains its classifier."""
    from fedgenbench.benchmarks.training.strategies import STRATEGIES

    benchmark = type(registry.implementation(job.benchmark))
    roots = {*_modules_used(benchmark), "fedgenbench.benchmarks.suite.scoring"}
    roots |= set(_modules_used(STRATEGIES.get(job.settings.get("downstream.algorithm", ""))))
    return _digest(frozenset(roots), _SCORING + _TRAINING)


def _modules_used(value: Any) -> Iterator[str]:
    """Those of a class's bases, or of all that a function and its own module's helpers name."""
    if isinstance(value, type):
        yield from (base.__module__ for base in value.__mro__)
    elif inspect.isfunction(value):
        for used in inspect.getclosurevars(value).globals.values():
            if isinstance(used, type) or inspect.getmodule(used) is inspect.getmodule(value):
                yield from _modules_used(used)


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
    return _PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")


@functools.cache
def _imports(module: str) -> Iterable[str]:
    return list(imports.names_in(_path(module), module.split(".")[:-1]))
