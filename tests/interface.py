"""Lists the names that a release promises.

The first release's recorder in tests/released/ is frozen. It imports our folders by their bare
names, as that release had them, and knows only the kinds of names that it had.
"""

import contextlib
import importlib.util
import pkgutil
import sys
from unittest import mock

import fedgenbench as fgb
from fedgenbench.__main__ import COMMANDS
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.registry import rows
from fedgenbench.federated.runtime import startup
from fedgenbench.models.common import GradientTrained

_BARE_NAMES = [
    "benchmarks",
    *(f"benchmarks.{command}" for command in COMMANDS),
    "data",
    "data.examples",
    "federated",
    "federated.privacy",
    "federated.privacy.budget",
    "federated.privacy.ledger",
    "federated.runtime",
    "federated.runtime.handles",
]
# Of these classes, only the members that the manual names are public.
_PARTLY_PUBLIC = {
    "fedgenbench:Benchmark": ("load", "clients", "train", "generate", "evaluate", "plot"),
    "fedgenbench:Examples": ("images", "labels", "from_images"),
    "fedgenbench.benchmarks.metrics.parts:Parts": ("samples", "train", "held_out"),
    "fedgenbench.benchmarks.training.loop:Run": (
        *("data", "settings", "folder"),
        *("record", "omit", "rng", "note"),
    ),
    "fedgenbench.benchmarks.training.sampling:TrainedGenerator": ("sample", "map_models"),
}


@contextlib.contextmanager
def first_recorder():
    startup.load_tensorflow()
    modules = {name: importlib.import_module(f"fedgenbench.{name}") for name in _BARE_NAMES}
    sys.modules.update(modules)
    try:
        yield importlib.import_module("tests.released.record")
    finally:
        for name in modules:
            del sys.modules[name]


def current():
    """Every name that a program or a command line can rely on today, by its home."""
    with_rows = {b.name: b.replace(generators=rows.every(b)) for b in registry.BUILT_IN}
    with first_recorder() as recorder, mock.patch.dict(registry.BENCHMARKS, with_rows):
        found = recorder.interface()
    if importlib.util.find_spec("torch"):
        found |= recorder._members(fgb.TorchModel)
    for home in {"Model.", "TorchModel."} & found.keys():
        found[home] += recorder._members(GradientTrained)["GradientTrained."]
    for home, public in _PARTLY_PUBLIC.items():
        kind = pkgutil.resolve_name(home)
        found = {key: own for key, own in found.items() if not key.startswith(f"{kind.__name__}.")}
        for key, names in recorder._members(kind, public).items():
            # The manual gives none of their keyword-only arguments.
            found[key] = [name for name in names if key.endswith(".") or " at " in name]
    return found
