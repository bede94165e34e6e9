"""The ε of steps of which some are on a Poisson sample, which zCDP cannot price."""

import functools
import math
from typing import NamedTuple

import dp_accounting

_ORDERS = [*range(2, 64), *(round(64 * 1.3**power) for power in range(14))]
# Beyond these, the grid of privacy losses grows too long, or δ is lost in its rounding.
_MOST_EPSILON, _LEAST_DELTA = 50, 1e-12


class Cost(NamedTuple):
    """A step. Its `rho` is that of one of its `uses`, without any credit for `sampling`."""

    rho: float
    uses: int = 1
    sampling: float = 1.0
    gaussian: bool = True


@functools.lru_cache(1024)
def within(costs: tuple[Cost, ...], epsilon: float, delta: float) -> bool:
    """Whether the steps together give (ε, δ)-DP.

    Gaussian steps are composed by their privacy loss distributions (PLD), which is nearly exact.
    Any other ρ-zCDP step only shares its Rényi curve with a Gaussian one, so those are used then.
    """
    if all(cost.gaussian for cost in costs) and epsilon <= _MOST_EPSILON and delta >= _LEAST_DELTA:
        # About a twentieth of the deviation of one use's loss. Any grid errs on the safe side.
        grid = epsilon / (100 * math.sqrt(sum(cost.uses for cost in costs)))
        accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=grid)
    else:
        accountant = dp_accounting.rdp.RdpAccountant(_ORDERS)
    if rho := math.fsum(cost.rho * cost.uses for cost in costs if cost.sampling == 1):
        accountant.compose(_gaussian(rho))
    for cost in (cost for cost in costs if cost.sampling < 1):
        once = dp_accounting.PoissonSampledDpEvent(cost.sampling, _gaussian(cost.rho))
        accountant.compose(once, cost.uses)
    return bool(accountant.get_epsilon(delta) <= epsilon)


def _gaussian(rho: float) -> dp_accounting.DpEvent:
    return dp_accounting.GaussianDpEvent(1 / math.sqrt(2 * rho))
