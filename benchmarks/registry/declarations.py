"""A record of what the built-in classes declare, since importing them takes seconds.

`--list`, `--describe` and the hints in messages read it. Runs never do.
`python -m scripts.reference` writes it, and a test holds it to the code.
"""

import functools
import json
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core.settings import Setting
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Metric
from fedgenbench.benchmarks.registry import rows
from fedgenbench.benchmarks.training import hyperparameters

BENCHMARKS = {
    "fedssyn_dsprites": "benchmarks.suite.fedssyn_dsprites.benchmark:Fedssyn",
    "fedssyn_images": "benchmarks.suite.fedssyn_images.benchmark:FedssynImages",
    "clustered_fashion_mnist": (
        "benchmarks.suite.clustered_fashion_mnist.benchmark:ClusteredFashionMnist"
    ),
    "confedmade": "benchmarks.suite.confedmade.benchmark:Confedmade",
    "flaim": "benchmarks.suite.flaim.benchmark:Flaim",
    "federated_images": "benchmarks.suite.federated_images.benchmark:FederatedImages",
    "custom_images": "benchmarks.suite.custom_images.benchmark:CustomImages",
}
PATH = Path(__file__).with_name("declarations.json")
_PLAIN = (
    *("name", "version", "summary", "kind", "datasets", "offline_dataset", "user_data"),
    *("rows", "default_generators"),
)
_SETTINGS = "settings", "row_settings"


@functools.cache
def _record() -> dict[str, Any]:
    return json.loads(PATH.read_bytes())


def stand_in(reference: str) -> types.SimpleNamespace:
    """What the class declares, as its attributes."""
    fields = dict(_record()[reference])
    for key in fields.keys() & _SETTINGS:
        fields[key] = {name: Setting(**given) for name, given in fields[key].items()}
    fields["metrics"] = [Metric(*given) for given in fields.get("metrics", ())]
    return types.SimpleNamespace(**fields)


def benchmarks() -> dict[str, BenchmarkSpec]:
    known = {name: place for name, place in BENCHMARKS.items() if place in _record()}
    return {name: BenchmarkSpec().replace(**vars(stand_in(place))) for name, place in known.items()}


def as_text() -> str:
    """The record as it should be now, with a line for each attribute."""
    found: dict[str, Any] = {}

    def find(reference: str) -> Any:
        return found.setdefault(reference, hyperparameters.imported(reference))

    for reference in BENCHMARKS.values():
        rows.every(find(reference)(), find)
    entries = (f'"{place}": {{\n{_lines(kind)}\n}}' for place, kind in sorted(found.items()))
    return "{\n" + ",\n".join(entries) + "\n}\n"


def _lines(kind: Any) -> str:
    fields: dict[str, Any] = {"settings": _plain(kind.settings)}
    if issubclass(kind, BenchmarkSpec):
        fields |= {key: getattr(kind, key) for key in _PLAIN}
        fields["row_settings"] = _plain(kind.row_settings)
        fields["metrics"] = [(metric.name, metric.better, metric.help) for metric in kind.metrics]
    elif units := getattr(kind, "privacy_units", ()):
        fields["privacy_units"] = units
    return ",\n".join(f' "{k}": {json.dumps(v, ensure_ascii=False)}' for k, v in fields.items())


def _plain(settings: Mapping[str, Setting]) -> dict[str, Any]:
    unset = vars(Setting("")) | {"default": None}
    return {
        name: {key: value for key, value in vars(setting).items() if value != unset[key]}
        for name, setting in settings.items()
    }
