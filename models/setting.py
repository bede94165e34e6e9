"""What a model, a protocol or a benchmark lets its users set."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any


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
      datasets: Values for particular data sets, by name, which hold unless `smoke` does.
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


def scoped(prefix: str, **declared: Setting) -> dict[str, Setting]:
    return {f"{prefix}.{name}": setting for name, setting in declared.items()}
