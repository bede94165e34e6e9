"""Makes generators from their classes, and from their entries in a benchmark's `rows.toml`."""

import functools
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core.settings import Setting, with_values
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator
from fedgenbench.benchmarks.training import hyperparameters

Entry = Mapping[str, Any]

YOUR_MODEL = "_your_model"
"""The entry for a user's model. Like all that start with `_`, it is no row."""

_SUITE = Path(__file__).parents[1] / "suite"
_FEDAVG = "averaging.fedavg:FedAvg"
_ANY_AVERAGING = {"strategies": ("fedavg", "fedprox", "scaffold", "feddyn")}
_SCOPES = "model", "training", "sampling", "stages", "privacy", "penalty", "masking"


def _merged(base: Entry, changes: Entry) -> dict[str, Any]:
    nested = {k: _merged(base[k], v) for k, v in changes.items() if isinstance(base.get(k), dict)}
    return {**base, **changes, **nested}


@functools.cache
def _read(file: str) -> dict[str, Entry]:
    written = tomllib.loads((_SUITE / file).read_text("utf-8"))

    def whole(name: str) -> Entry:
        return functools.reduce(
            _merged, [*map(whole, written[name].get("like", ())), written[name]]
        )

    return {name: whole(name) for name in written}


def entries(benchmark: BenchmarkSpec) -> dict[str, Entry]:
    """Its built-in rows. A user's benchmark has those of `custom_images`."""
    home = "custom_images" if benchmark.origin else benchmark.name
    every = _read(benchmark.rows).items()
    here = ((n, e) for n, e in every if not n.startswith("_") and e.get("only_on", home) == home)
    return {entry.get("name", key): entry for key, entry in here}


def your_model(benchmark: BenchmarkSpec) -> Entry:
    return _read(benchmark.rows)[YOUR_MODEL]


def built_in(
    benchmark: BenchmarkSpec, name: str, find: Callable[[str], Any] = hyperparameters.imported
) -> Generator:
    """`find` gives the class that an entry names, or a stand-in with its declarations."""
    entry = entries(benchmark)[name]
    if entry.get("strategy") == _FEDAVG:
        entry = {key: entry[key] for key in entry.keys() - {"strategy"}} | _ANY_AVERAGING
    strategy = find(f"federated.algorithms.{entry['strategy']}") if "strategy" in entry else None
    model = find(f"models.{entry['trains']}") if "trains" in entry else None
    return assembled(benchmark, name, entry, strategy, model, find)


def every(
    benchmark: BenchmarkSpec, find: Callable[[str], Any] = hyperparameters.imported
) -> list[Generator]:
    return [built_in(benchmark, name, find) for name in entries(benchmark)]


def assembled(
    benchmark: BenchmarkSpec,
    name: str,
    entry: Entry,
    strategy: Any,
    model: Any,
    find: Callable[[str], Any] = hyperparameters.imported,
) -> Generator:
    """It has the settings that its classes declare, and the shared ones that its entry names."""
    choices: Sequence[str] = entry.get("strategies", ())
    groups = (hyperparameters.GROUPS[group] for group in entry.get("has", ()))
    wanted = {*_stated(entry), *(setting for group in groups for setting in group)}
    declared = {n: s for n, s in benchmark.row_settings.items() if n in wanted}
    if choices:
        declared["training.strategy"] = Setting(choices[0], "How it is trained.", choices=choices)
    for kind in model, strategy, *(find(hyperparameters.STRATEGIES[c]) for c in choices):
        declared |= hyperparameters.declared_by(kind) if kind else {}
    if hyperparameters.in_torch(model):
        declared |= hyperparameters.PRECISION
    units = getattr(strategy, "privacy_units", ())
    if units and benchmark.kind != "tables":
        declared |= hyperparameters.budget(benchmark.row_settings, units)
    declared = dict(sorted(_with_entry(declared, entry).items()))
    return Generator(
        name,
        entry.get("summary", ""),
        strategy,
        model,
        declared,
        when_private={u: _with_entry(declared, e) for u, e in entry.get("private", {}).items()},
        privacy_units=units if benchmark.kind == "tables" and not model else ("row", "client"),
        outside_data="; ".join(
            filter(None, (getattr(k, "outside_data", "") for k in (model, strategy)))
        ),
        **{trait: entry[trait] for trait in ("reference", "pooled") if trait in entry},
    )


def _stated(entry: Entry) -> dict[str, Any]:
    return {f"{s}.{name}": value for s in _SCOPES for name, value in entry.get(s, {}).items()}


def _with_entry(declared: Mapping[str, Setting], entry: Entry) -> dict[str, Setting]:
    others = entry.get("paper", {}), entry.get("smoke", {}), entry.get("on", {})
    return with_values(declared, _stated(entry), *others)
