"""Checks the types of values read from TOML, with messages that say what to write instead."""

from collections.abc import Mapping
from typing import Any

import msgspec

from fedgenbench.data.errors import InputError

KeyTypes = Mapping[str, tuple[Any, str]]
"""For each key, its type and the words that describe that type to a user."""


def convert(value: Any, expected: Any, message: str) -> Any:
    """Returns `value` as the `expected` type, or raises an `InputError` with `message`."""
    try:
        return msgspec.convert(value, expected)
    except msgspec.ValidationError:
        raise InputError(message) from None


def check(key: str, value: Any, types: KeyTypes, prefix: str = "") -> None:
    expected, description = types[key]
    convert(value, expected, f"{prefix}`{key}` must be {description}, not {value!r}.")
