"""A privacy guarantee, and its size in zero-concentrated differential privacy (zCDP)."""

import dataclasses
import functools
import math
from typing import NamedTuple

from scipy import optimize, special


def delta_of(rho: float, epsilon: float) -> float:
    """The δ at which ρ-zCDP gives (ε, δ)-DP (Canonne, Kamath and Steinke, 2020)."""

    def log_delta(log_excess: float) -> float:
        excess = math.exp(log_excess)  # The Rényi order, less 1.
        order = 1 + excess
        return excess * (order * rho - epsilon) - order * math.log1p(1 / excess) - log_excess

    best = optimize.minimize_scalar(log_delta, bounds=(-15, 30), method="bounded")
    return math.exp(min(0.0, best.fun))


def gaussian_delta_of(rho: float, epsilon: float) -> float:
    """The exact δ of Gaussian mechanisms whose ρ add up to this (Balle and Wang, 2018)."""
    mu = math.sqrt(2 * rho)
    other = math.exp(min(0.0, epsilon + special.log_ndtr(-mu / 2 - epsilon / mu)))
    return special.ndtr(mu / 2 - epsilon / mu) - other


@functools.cache
def rho_of(epsilon: float, delta: float, gaussian_only: bool = False) -> float:
    """The largest ρ that gives (ε, δ)-DP. It is larger if only Gaussian mechanisms spend it."""
    delta_at = gaussian_delta_of if gaussian_only else delta_of
    low, high = 0.0, epsilon + 1
    for _ in range(70):
        middle = (low + high) / 2
        low, high = (middle, high) if delta_at(middle, epsilon) <= delta else (low, middle)
    return low


def epsilon_of(rho: float, delta: float) -> float:
    """The least ε for which ρ-zCDP gives (ε, δ)-DP."""
    simple_bound = rho + 2 * math.sqrt(rho * math.log(1 / delta))
    if delta_of(rho, 0) <= delta:
        return 0.0
    return optimize.bisect(lambda epsilon: delta_of(rho, epsilon) - delta, 0, simple_bound)


class Charge(NamedTuple):
    """A Gaussian mechanism that has read the data before a method starts."""

    what: str  # Names it in the result's privacy report.
    rho: float  # Its cost in zCDP for one protected unit, however many rows that has.
    delta: float = 0.0  # The chance that it fails, as when a threshold lets a unit's value through.


@dataclasses.dataclass(frozen=True)
class Budget:
    """An (ε, δ) guarantee of differential privacy for adding or removing one unit."""

    epsilon: float
    delta: float
    unit: str = "row"  # What is protected, such as a row or a client.
    rows_per_unit: int = 1  # The most that one unit can have.
    spent_before: tuple[Charge, ...] = ()  # Besides the method's steps, as for learning a schema.
    gaussian_only: bool = False  # The method forgoes all other mechanisms, and so has more ρ.

    def __post_init__(self) -> None:
        if not all(charge.rho >= 0 and charge.delta >= 0 for charge in self.spent_before):
            raise ValueError(f"A charge's ρ and δ are at least 0, unlike in {self.spent_before}.")
        if self.spent_before and not (self._delta_left > 0 and self.rho > 0):
            raise ValueError(f"Nothing is left of the budget after {self.spent_before}.")

    @property
    def _delta_left(self) -> float:
        return self.delta - math.fsum(charge.delta for charge in self.spent_before)

    @property
    def _whole_rho(self) -> float:
        return rho_of(self.epsilon, self._delta_left, self.gaussian_only)

    @property
    def rho(self) -> float:
        """The budget in zCDP that a method's mechanisms may spend on one row.

        It is the ρ of (ε, δ), less what was spent before, and divided by k², since protecting k
        rows at once costs k² times as much.
        """
        before = math.fsum(charge.rho for charge in self.spent_before)
        return (self._whole_rho - before) / self.rows_per_unit**2


def noise_scales(
    rho: float, measurements: int, selections: int, fraction: float
) -> tuple[float, float]:
    """Splits ρ, and returns the σ of each Gaussian measurement and the η of each selection.

    The measurements get `fraction` of it, or all if there are no selections.
    """
    fraction = fraction if selections else 1.0
    eta = math.sqrt(8 * (1 - fraction) * rho / selections) if selections else 0.0
    return math.sqrt(measurements / (2 * fraction * rho)), eta
