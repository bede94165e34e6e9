"""The settings that every gradient-trained generator has."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from benchmarks.settings import Setting, Settings, scoped
from data.errors import InputError

_SCHEDULE = {
    "rounds": Setting(1, "Rounds of training.", minimum=1),
    "local_steps": Setting(0, "Steps of a client in a round; 0 to count in epochs.", minimum=0),
    "local_epochs": Setting(
        0, "Epochs (of whole batches) a round; 0 to count in steps.", minimum=0
    ),
    "batch_size": Setting(1, "Examples in a step.", minimum=1),
    "learning_rate": Setting(1e-3, "The clients' learning rate.", above=0),
    "rate_decay": Setting(
        0.0, "The closing share of rounds over which it falls to 0.", minimum=0, maximum=1
    ),
    "optimizer": Setting("adam", "The clients' optimiser.", choices=("adam", "sgd")),
    "participation": Setting(1.0, "The share of clients drawn for a round.", above=0, maximum=1),
}


SPLIT = Setting("test", "Choose settings on validation.", choices=("test", "validation"))


def declare(prefix: str, **values: object) -> dict[str, Setting]:
    """Declares the named settings. A value is one for all presets, or (smoke, quick, paper)."""
    declared = {}
    for name, value in values.items():
        smoke, quick, paper = value if isinstance(value, tuple) else (value,) * 3
        declared[name] = dataclasses.replace(
            _SCHEDULE[name], default=quick, smoke=smoke, paper=paper
        )
    return scoped(prefix, **declared)


def sampling_rule(default: str, *others: str) -> dict[str, Setting]:
    text = "The model's own sampler, or a density fitted to the codes of its training images."
    return scoped("sampling", rule=Setting(default, text, choices=(default, *others)))


def has_codes(model: object) -> bool:
    return hasattr(model, "encode") and hasattr(model, "decode")


def check_pooled_rows(jobs: Sequence[Any]) -> None:
    """A reference row that pools data would take as few steps as a single client does."""
    for job in jobs:
        pools = job.generator.reference and job.generator.name != "local"
        if pools and job.settings.get("training.local_steps"):
            raise InputError(
                f"{job.generator.name} pools data, so it must count its work in epochs. Leave "
                "that row out, or training.local_steps."
            )


def check_local_work(settings: Settings, prefix: str) -> None:
    names = f"{prefix}.local_steps", f"{prefix}.local_epochs"
    if all(name in settings for name in names):
        steps, epochs = (settings[name] for name in names)
        if bool(steps) == bool(epochs):
            raise InputError(
                f"{names[0]} is {steps} and {names[1]} is {epochs}. Local work is counted in one "
                "of them: set that one above 0, and the other to 0."
            )
