"""Declares settings, and turns `--set name=value` into checked values."""

import contextlib
import dataclasses
import difflib
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from fedgenbench.data.errors import InputError

PRESETS = ("smoke", "quick", "paper")

Settings = Mapping[str, Any]
"""Values by their scoped names, such as `model.beta`."""

LATER_SETTINGS: Mapping[str, Any] = {
    "training.beta2": 0.999,
    "training.weight_decay": 0.0,
    "training.clip_norm": 0.0,
    "training.schedule": "linear",
    "training.rate_warmup": 0.0,
    "training.ema_decay": 0.0,
    "training.cohort": 0,
    "training.server_steps": 6,
    "training.for_label": False,
    "penalty.alpha": 0.01,
    "privacy.private": False,
    "privacy.sampling": 0.1,
    "evaluation.features": "auto",
}
"""Names that the first release lacked, with the values that it acted by.

Given by its last part alone, such a name yields to an older one, which a program may rely on.
"""

NO_STAGES: Mapping[str, Any] = {
    "training.participation": 1.0,
    "stages.compression": "none",
    "stages.compression_down": "same",
    "stages.topk_share": 0.05,
    "stages.server_optimizer": "sgd",
    "stages.server_rate": 0.0,
    "stages.server_momentum": 0.9,
    "stages.dropout": 0.0,
    "privacy.epsilon": 0.0,
    "privacy.delta": 1e-5,
    "privacy.clip_norm": 0.1,
}

LATER_RULES: Mapping[str, Any] = {
    "privacy.unit": "client",
    "privacy.release": False,
    "privacy.noise": "seeded",
    "privacy.total_epsilon": 0.0,
    "images.classes": "",
    "images.sites": "",
    "images.bits": 0,
    "images.reading": 1,
    "evaluation.classifier": "small",
    "table.encoding": "",
    "table.coding": 1,
    "table.person_ids": "auto",
    "synthetic.punctuation": "standard",
}
"""Like `LATER_SETTINGS`, but they part no tables, and some benchmarks had them from the start."""

IMPLIED = {**NO_STAGES, **LATER_SETTINGS, **LATER_RULES}
"""What a stored run acted by, where it is older than a setting of its generator."""

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@dataclasses.dataclass(frozen=True)
class Setting:
    """Something that a user can set. Its type is that of its default.

    Attributes:
      default: A bool, int, float or str: the value under the `quick` preset.
      help: One line for `--describe`.
      choices: If given, the only values allowed.
      minimum: The least value allowed.
      above: A bound that values must exceed.
      maximum: The greatest value allowed.
      smoke: The value under the `smoke` preset, if it differs.
      paper: The value under the `paper` preset, if it differs.
      datasets: Values for particular data sets, by name, which hold under every preset.
    """

    default: bool | int | float | str
    help: str = ""
    _: dataclasses.KW_ONLY
    choices: Sequence[Any] = ()
    minimum: float | None = None
    above: float | None = None
    maximum: float | None = None
    smoke: Any = None
    paper: Any = None
    datasets: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        if type(self.default) not in (bool, int, float, str):
            raise TypeError(f"A setting is a bool, int, float or str, not {self.default!r}.")


def preset_value(setting: Setting, preset: str) -> Any:
    value = {"smoke": setting.smoke, "paper": setting.paper}.get(preset)
    return setting.default if value is None else value


def allowed_values(setting: Setting) -> str:
    if setting.choices:
        return "one of " + ", ".join(map(str, setting.choices))
    kinds = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
    bounds = {"at least": setting.minimum, "above": setting.above, "at most": setting.maximum}
    limits = " and ".join(f"{word} {bound}" for word, bound in bounds.items() if bound is not None)
    return kinds[type(setting.default)] + (f", {limits}" if limits else "")


def parse(name: str, setting: Setting, raw: Any) -> Any:
    """Converts text, or a Python value, to the setting's type, and checks it."""
    value = _converted(raw, type(setting.default))
    if (
        value is None
        or (setting.choices and value not in setting.choices)
        or (setting.minimum is not None and value < setting.minimum)
        or (setting.above is not None and value <= setting.above)
        or (setting.maximum is not None and value > setting.maximum)
    ):
        raise InputError(f"{name} cannot be {raw!r}: it must be {allowed_values(setting)}.")
    return value


def _converted(raw: Any, kind: type) -> Any:
    if kind is str:
        return raw.strip() if isinstance(raw, str) else None
    if kind is bool:
        return _BOOLEANS.get(str(raw).strip().lower())
    if isinstance(raw, bool) or not isinstance(raw, str | numbers.Real):
        return None
    try:
        number = float(raw)
    except (ValueError, OverflowError):
        return None
    if not math.isfinite(number) or (kind is int and (number % 1 or abs(number) >= 2**53)):
        return None
    return kind(number)


def split_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """Reads `name=value` texts. Of two for the same name, the later counts."""
    result = {}
    for text in assignments:
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise InputError(f"--set takes name=value, as in --set model.beta=4; got {text!r}.")
        result[name.strip()] = value
    return result


def with_full_names(
    overrides: Settings, known: Iterable[str], later: Iterable[str] = ()
) -> dict[str, Any]:
    """Expands names given by their last part alone, and refuses unknown or ambiguous ones.

    The `later` names yield to others, as `LATER_SETTINGS` do.
    """
    names, yielding = sorted(set(known)), {*LATER_SETTINGS, *LATER_RULES, *later}
    result = {}
    for short, value in overrides.items():
        matches = [name for name in names if short in (name, last_part(name))]
        matches = [name for name in matches if name not in yielding] or matches
        if len(matches) > 1:
            raise InputError(f"The setting {short} is ambiguous: say {' or '.join(matches)}.")
        if not matches:
            close = difflib.get_close_matches(last_part(short), set(map(last_part, names)), 3, 0.5)
            nearest = [name for part in close for name in names if last_part(name) == part]
            hint = f" The nearest are {', '.join(nearest)}." if nearest else ""
            raise InputError(
                f"Neither the benchmark nor a chosen generator has the setting {short}.{hint} "
                "--describe lists them all."
            )
        result[matches[0]] = value
    return result


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def resolve(
    declared: Mapping[str, Setting], preset: str, dataset: str, overrides: Settings
) -> dict[str, Any]:
    """The value of every declared setting. Overrides of other settings are passed over."""
    values = {}
    for name, setting in sorted(declared.items()):
        default = setting.datasets.get(dataset, preset_value(setting, preset))
        values[name] = parse(name, setting, overrides.get(name, default))
    return values


def turns_on(overrides: Settings, name: str, setting: Setting) -> bool:
    """A value that does not fit is refused later, unless it is for a plug-in's own setting."""
    with contextlib.suppress(InputError):
        given = (overrides[key] for key in (name, last_part(name)) if key in overrides)
        return any(parse(name, setting, value) for value in given)
    return False


def in_effect(values: Settings) -> dict[str, Any]:
    """With what they imply, and without the details of a privacy that is off."""
    private = values.get("privacy.epsilon")
    return {
        n: v for n, v in {**IMPLIED, **values}.items() if private or not n.startswith("privacy.")
    }


def scope(settings: Settings, prefix: str) -> dict[str, Any]:
    """The settings below `prefix`, by their last part: ready to be keyword arguments."""
    return {last_part(n): value for n, value in settings.items() if n.startswith(f"{prefix}.")}


def scoped(prefix: str, **declared: Setting) -> dict[str, Setting]:
    return {f"{prefix}.{name}": setting for name, setting in declared.items()}


def with_defaults(declared: Mapping[str, Setting], **defaults: Any) -> dict[str, Setting]:
    """The same settings, with other defaults for those that are named by their last part."""
    return {
        name: dataclasses.replace(setting, default=defaults.get(last_part(name), setting.default))
        for name, setting in declared.items()
    }
