"""Declares settings, and turns `--set name=value` into checked values."""

import contextlib
import dataclasses
import difflib
import math
import numbers
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fedgenbench.data.errors import InputError
from fedgenbench.models.setting import Setting, scoped

__all__ = ["Setting", "scoped"]

PRESETS = ("smoke", "quick", "paper")

Settings = Mapping[str, Any]
"""Values by their scoped names, such as `model.beta`."""

_ONLY_IN_FULL = {"training.clip_norm"}  # So that `clip_norm` is always privacy's.
_NONE: Settings = {}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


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
    overrides: Settings, known: Iterable[str], own: Container[str] = ()
) -> dict[str, Any]:
    """Expands names given by their last part alone, and refuses unknown or ambiguous ones.

    A plug-in's `own` names come first, so that no new setting of ours takes one of them over. The
    exception is the budget, which must never be lost by mistake.
    """
    names, result = sorted(set(known)), {}
    for short, value in overrides.items():
        matches = [name for name in names if short in (name, last_part(name))]
        matches = [name for name in matches if name == short or name not in _ONLY_IN_FULL]
        if "privacy.epsilon" not in matches:
            matches = [name for name in matches if name in own] or matches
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
    declared: Mapping[str, Setting],
    preset: str,
    dataset: str,
    overrides: Settings,
    traits: Sequence[str] = (),
) -> dict[str, Any]:
    """The value of every declared setting. Overrides of other settings are passed over.

    The first that is given holds: the override, the value under `smoke`, the data set's, that of
    the data's last trait which has one, the value under `paper`, the default.
    """
    values = {}
    for name, setting in sorted(declared.items()):
        default = preset_value(setting, preset)
        if preset != "smoke" or setting.smoke is None:
            for key in *traits, dataset:
                default = setting.datasets.get(key, default)
        values[name] = parse(name, setting, overrides.get(name, default))
    return values


def turns_on(overrides: Settings, name: str, setting: Setting) -> bool:
    """A value that does not fit is refused later, unless it is for a plug-in's own setting."""
    with contextlib.suppress(InputError):
        given = (overrides[key] for key in (name, last_part(name)) if key in overrides)
        return any(parse(name, setting, value) for value in given)
    return False


def scope(settings: Settings, prefix: str) -> dict[str, Any]:
    """The settings below `prefix`, by their last part: ready to be keyword arguments."""
    return {last_part(name): settings[name] for name in settings if name.startswith(f"{prefix}.")}


def with_values(
    declared: Mapping[str, Setting],
    quick: Settings,
    paper: Settings = _NONE,
    smoke: Settings = _NONE,
    datasets: Mapping[str, Settings] = _NONE,
) -> dict[str, Setting]:
    """The same settings with other defaults. A `quick` one holds wherever no other is given."""
    changed = dict(declared)

    def each(values: Settings) -> Iterator[tuple[str, Any]]:
        for name, value in with_full_names(values, declared).items():
            yield name, parse(name, declared[name], value)

    for name, value in each(quick):
        changed[name] = dataclasses.replace(changed[name], default=value, paper=None, datasets={})
    for preset, values in ("paper", paper), ("smoke", smoke):
        for name, value in each(values):
            changed[name] = dataclasses.replace(changed[name], **{preset: value})
    for dataset, values in datasets.items():
        for name, value in each(values):
            by_dataset = {**changed[name].datasets, dataset: value}
            changed[name] = dataclasses.replace(changed[name], datasets=by_dataset)
    return changed
