"""Settings and metrics as a reader of a paper would name them."""

from typing import Any

from fedgenbench.benchmarks.core.effect import effective
from fedgenbench.benchmarks.core.settings import Settings

PARTITION = "clients.partition"
OF_PARTITION = "clients.concentration", "clients.shards", "clients.beta"

BENCHMARKS = {
    "federated_images": "Images that a server draws",
    "custom_images": "Images from your own clients",
    "clustered_fashion_mnist": "Clustered clients",
    "confedmade": "Continual learning",
    "fedssyn_dsprites": "Synthetic sprites for a federated classifier",
    "fedssyn_images": "Synthetic photographs for a federated classifier",
    "flaim": "Private tables",
}

_PLAIN_SCOPES = "training", "model", "stages", "clients", "federation", "evaluation", "privacy"
_NAMES = {
    "clients.concentration": "Dirichlet concentration",
    "clients.beta": "label skew β",
    "clients.count": "clients",
    "federation.clients": "clients",
    "synthetic.count": "samples",
    "privacy.epsilon": "ε",
    "privacy.delta": "δ",
    "dataset": "data set",
    "frechet_distance": "Fréchet distance",
    "train_on_synthetic_accuracy": "accuracy, trained on samples",
    "bytes_up": "bytes sent up",
    "bytes_down": "bytes sent down",
    "total_seconds": "seconds",
}
_CAPITALS = "fid", "kid", "nll", "bce", "auc", "elbo", "dci", "iid"
_PHRASES = {
    "clients.count": "{} clients",
    "federation.clients": "{} clients",
    "synthetic.count": "{} samples",
    "training.rounds": "{} rounds",
    "training.local_steps": "{} local steps",
    "training.strategy": "{}",
    "privacy.epsilon": "ε = {}",
    "privacy.delta": "δ = {}",
    "clients.concentration": "Dirichlet {}",
    "clients.shards": "{} shards",
    "clients.beta": "label skew {}",
    PARTITION: "{}",
    "dataset": "{}",
    "benchmark": "{}",
    "generator": "{}",
}


def name(of: str) -> str:
    """That of a setting, a metric or a part of one."""
    if of in _NAMES:
        return _NAMES[of]
    if "/" in of:
        return ", ".join(map(name, of.split("/")))
    scope, _, last = of.rpartition(".")
    parts = [scope] * bool(scope and scope not in _PLAIN_SCOPES) + last.split("_")
    return " ".join(part.upper() if part in _CAPITALS else part for part in parts)


def value(of: Any) -> str:
    if isinstance(of, bool):
        return "on" if of else "off"
    return f"{of:.10g}" if isinstance(of, float) else "IID" if of == "iid" else str(of)


def phrase(values: Settings) -> str:
    """Such as `Dirichlet 0.5, 30 clients`."""
    values = effective(values)
    if values.keys() & set(OF_PARTITION):
        values.pop(PARTITION, None)
    return ", ".join(
        _PHRASES[n].removesuffix("s" * (v == 1)).format(value(v))
        if n in _PHRASES
        else f"{name(n)} {value(v)}"
        for n, v in values.items()
    )
