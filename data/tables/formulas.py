"""Columns that are computed from others, and so need no model."""

import ast
import dataclasses
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from fedgenbench.data.tables.columns import Number

_OPERATIONS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.FloorDiv: np.floor_divide, ast.Pow: np.power},
}
_LONGEST = 900  # Letters, which keeps the recursion shallow.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Derived(Number):
    """Numbers that follow from a `formula` of other columns, in which dates count in days."""

    formula: str

    modelled, keys = False, ("formula", "decimals", "prefix", "suffix", "decimal_comma")

    def __post_init__(self) -> None:
        try:
            self.computed(lambda name: np.ones(1))
        except (SyntaxError, KeyError, OverflowError):
            raise ValueError(
                f"needs a `formula` of up to {_LONGEST} letters, with only numbers, columns, "
                "brackets and + - * / // **. Put a name with other signs in `backticks`."
            ) from None

    @property
    def operands(self) -> list[str]:
        names = []

        def column(name: str) -> np.ndarray:
            names.append(name)
            return np.ones(1)

        self.computed(column)
        return names

    def computed(self, column: Callable[[str], np.ndarray]) -> np.ndarray:
        """Takes a function that gives a column's amounts. NaN where the result is not finite."""

        def value(node: ast.AST) -> Any:
            match node:
                case ast.Name(name) | ast.Constant(str(name)):
                    return column(name)
                case ast.Constant(int(number) | float(number)):
                    return float(number)
                case ast.UnaryOp(ast.USub(), operand):
                    return -value(operand)
                case ast.BinOp(left, operation, right):
                    return _OPERATIONS[type(operation)](value(left), value(right))
            raise SyntaxError

        if len(self.formula) > _LONGEST:
            raise SyntaxError
        quoted = re.sub("`([^`]*)`", lambda name: repr(name[1]), self.formula.strip())
        with np.errstate(all="ignore"):
            result = value(ast.parse(quoted, mode="eval").body)
        if not np.ndim(result):  # It names no column.
            raise SyntaxError
        return np.where(np.isfinite(result), result, np.nan)
