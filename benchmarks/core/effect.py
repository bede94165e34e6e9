"""Tells which settings have an effect, so that no label or caption names one that has none."""

from typing import Any

from fedgenbench.benchmarks.core.settings import Settings

# A setting acts only where one of these others has that value, or where the run has none of them.
_ACTS_IF: dict[str, dict[str, tuple[str, ...]]] = {
    "clients.concentration": {"clients.partition": ("dirichlet",)},
    "clients.shards": {"clients.partition": ("shards",)},
    "clients.beta": {"clients.partition": ("label_skew",)},
    "penalty.strength": {"training.strategy": ("fedprox",)},
    "penalty.alpha": {"training.strategy": ("feddyn",)},
    "training.rate_decay": {"training.schedule": ("linear",)},
    "stages.topk_share": {"stages.compression": ("topk",), "stages.compression_down": ("topk",)},
    "stages.server_momentum": {"stages.server_optimizer": ("momentum", "nesterov", "adam", "yogi")},
    "downstream.proximal_strength": {"downstream.algorithm": ("fedprox",)},
    "downstream.alpha": {"downstream.algorithm": ("feddyn",)},
    "downstream.corrected_layers": {"downstream.algorithm": ("fedpvr",)},
}


def effective(values: Settings) -> dict[str, Any]:
    def acts(name: str) -> bool:
        met = [values[n] in fit for n, fit in _ACTS_IF.get(name, {}).items() if n in values]
        return any(met) or not met

    return {name: value for name, value in values.items() if acts(name)}
