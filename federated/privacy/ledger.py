"""The privacy accountant, through which all of a run's budget is spent.

A method asks the ledger for a `Step`, whose cost is charged at once, and then draws its noise
through that step. Clients hold disjoint rows, so one charge covers all of them. The step refuses
to let any client take part more often than was paid for.
"""

import math
from collections.abc import Sequence
from typing import Any

import dp_accounting
import numpy as np

from fedgenbench.federated.privacy.budget import Budget, rho_of
from fedgenbench.federated.privacy.noise import Key, Noise

_ROUNDING = 1e-12
_ORDERS = [*range(2, 64), *(round(64 * 1.3**power) for power in range(14))]

Entry = dict[str, Any]


class BudgetExceededError(RuntimeError):
    """A step would exceed the budget, or a client would use a step more often than was paid for."""


def _event(entry: Entry) -> dp_accounting.DpEvent:
    """A ρ-zCDP step has the Rényi curve of one Gaussian with multiplier 1/√(2ρ)."""
    once = dp_accounting.GaussianDpEvent(1 / math.sqrt(2 * entry["rho"] / entry["uses"]))
    if entry["sampling"] < 1:
        once = dp_accounting.PoissonSampledDpEvent(entry["sampling"], once)
    return dp_accounting.SelfComposedDpEvent(once, entry["uses"])


class Step:
    """A privacy mechanism that has been paid for, from `Ledger.gaussian` or `Ledger.selection`."""

    def __init__(self, entry: Entry, number: int, noise: Noise) -> None:
        self._entry = entry
        self._number = number
        self._noise = noise

    def _use(self, mechanism: str, clients: Sequence[int]) -> Key:
        entry, members = self._entry, list(clients)
        if entry["mechanism"] != mechanism:
            raise TypeError(f"The step {entry['what']!r} was booked as {entry['mechanism']}.")
        if (entry["used"][members] >= entry["uses"]).any():
            raise BudgetExceededError(
                f"A client enters {entry['what']!r} over {entry['uses']} times."
            )
        entry["used"][members] += 1
        return self._number, members[0], int(entry["used"][members[0]])

    def add_noise(self, total: np.ndarray, clients: Sequence[int]) -> np.ndarray:
        """Adds Gaussian noise to a sum. The step must come from `Ledger.gaussian`.

        Args:
          total: A sum over rows, which one row changes by at most 1 in the L2 norm.
          clients: The indices of the clients whose rows are in it. Each spends one use.

        Returns:
          The sum with noise of standard deviation σ on each entry.
        """
        return self._noise.gaussian(total, self._entry["scale"], self._use("gaussian", clients))

    def choose(self, scores: np.ndarray, sensitivity: float, clients: Sequence[int]) -> int:
        """Picks a candidate by the exponential mechanism. Needs a step of `Ledger.selection`.

        Args:
          scores: One for each candidate; higher is better.
          sensitivity: The most by which one row can change a score.
          clients: The indices of the clients whose rows were scored. Each spends one use.

        Returns:
          An index into `scores`, drawn with probability ∝ exp(η · score / (2 · sensitivity)).
        """
        scale = 2 * sensitivity / self._entry["scale"]
        return self._noise.noisy_max(scores, scale, self._use("exponential", clients))


class Ledger:
    """Charges privacy mechanisms to a budget. Its `entries` are all its state."""

    budget: Budget

    def __init__(self, budget: Budget, noise: Noise, clients: int) -> None:
        self.budget = budget
        self.entries: list[Entry] = []
        self._noise = noise
        self._clients = clients

    @property
    def rho_spent(self) -> float:
        """The zCDP spent so far, ignoring any amplification by subsampling."""
        return math.fsum(entry["rho"] for entry in self.entries)

    def _drawn(self) -> dict[str, bool]:
        """For each name of a step, whether any of its noise has been drawn."""
        used = {entry["what"] for entry in self.entries if entry["used"].any()}
        return {entry["what"]: entry["what"] in used for entry in self.entries}

    def gaussian(self, what: str, sigma: float, uses: int = 1, sampling: float = 1.0) -> Step:
        """Pays for a Gaussian mechanism, at ρ = uses / (2σ²), or less with subsampling.

        Args:
          what: Names the step in the result's privacy report.
          sigma: The standard deviation of the noise, for a sum of L2 sensitivity 1.
          uses: How many noisy sums each client may take part in.
          sampling: The probability with which each row, independently, joins a sum.

        Returns:
          The step, whose `add_noise` draws the noise.

        Raises:
          BudgetExceededError: If too little of the budget is left.
        """
        return self._spend(self._entry(what, "gaussian", sigma, 1 / (2 * sigma**2), uses, sampling))

    def selection(self, what: str, eta: float, uses: int = 1) -> Step:
        """Pays for an exponential mechanism, at ρ = uses · η² / 8.

        Args:
          what: Names the step in the result's privacy report.
          eta: The ε of one selection, in pure differential privacy.
          uses: How many selections each client may take part in.

        Returns:
          The step, whose `choose` makes a selection.

        Raises:
          BudgetExceededError: If too little of the budget is left.
        """
        return self._spend(self._entry(what, "exponential", eta, eta**2 / 8, uses, 1.0))

    def find_step(self, what: str) -> Step:
        """The latest step of this name, for one that is used over several rounds."""
        number = max(i for i, entry in enumerate(self.entries) if entry["what"] == what)
        return Step(self.entries[number], number, self._noise)

    def least_sigma(self, uses: int, sampling: float) -> float:
        """The smallest σ, to within 1%, of a `gaussian` step that the remaining budget allows."""
        low, high = 1e-2, 1e7
        while high / low > 1.01:
            sigma = math.sqrt(low * high)
            entry = self._entry("", "gaussian", sigma, 1 / (2 * sigma**2), uses, sampling)
            low, high = (low, sigma) if self._fits([*self.entries, entry]) else (sigma, high)
        return high

    def _entry(
        self, what: str, mechanism: str, scale: float, rho: float, uses: int, sampling: float
    ) -> Entry:
        if not (0 < scale < math.inf and uses >= 1 and 0 < sampling <= 1):
            raise ValueError(f"{what!r} needs a positive scale, uses, and a sampling in (0, 1].")
        fields = {"what": what, "mechanism": mechanism, "scale": float(scale), "uses": int(uses)}
        used = np.zeros(self._clients, np.int32)
        return fields | {"sampling": sampling, "rho": float(uses * rho), "used": used}

    def _fits(self, entries: Sequence[Entry]) -> bool:
        if math.fsum(entry["rho"] for entry in entries) <= self.budget.rho * (1 + _ROUNDING):
            return True
        # Subsampling is credited through Rényi curves, which hold for single rows only.
        if self.budget.rows_per_unit > 1 or all(entry["sampling"] == 1 for entry in entries):
            return False
        before = [
            {"rho": c.rho, "uses": 1, "sampling": 1} for c in self.budget.spent_before if c.rho
        ]
        event = dp_accounting.ComposedDpEvent(list(map(_event, [*before, *entries])))
        accountant = dp_accounting.rdp.RdpAccountant(_ORDERS).compose(event)
        return accountant.get_epsilon(self.budget._delta_left) <= self.budget.epsilon

    def _spend(self, entry: Entry) -> Step:
        if not self._fits([*self.entries, entry]):
            raise BudgetExceededError(
                f"{entry['what']!r} costs ρ = {entry['rho']:.3g}, and {self.rho_spent:.3g} of "
                f"{self.budget.rho:.3g} is spent already."
            )
        self.entries.append(entry)
        return self.find_step(entry["what"])

    def report(self) -> dict[str, Any]:
        """The guarantee and the cost of each kind of step. Each ρ is for one protected unit.

        The whole `rho` holds unless a charge fails, whose chance is the `delta` of its line.
        """
        budget = self.budget
        spent: dict[tuple[Any, ...], Entry] = {}
        for entry in self.entries:
            kind = {key: entry[key] for key in ("what", "mechanism", "scale", "sampling")}
            total = spent.setdefault(tuple(kind.values()), kind | {"uses": 0, "rho": 0.0})
            total["uses"] += entry["uses"]
            total["rho"] += entry["rho"] * budget.rows_per_unit**2
        for total in spent.values():
            total["rho"] = total["rho"] if total["sampling"] == 1 else None  # zCDP cannot price it.
        before = [
            {
                "what": charge.what,
                "mechanism": "gaussian",
                "scale": 1 / math.sqrt(2 * charge.rho) if charge.rho else None,
                "sampling": 1.0,
                "uses": 1,
                "rho": charge.rho,
                "delta": charge.delta,
            }
            for charge in budget.spent_before
        ]
        sampled = any(entry["sampling"] < 1 for entry in self.entries)
        return {
            "epsilon": budget.epsilon,
            "delta": budget.delta,
            "unit": budget.unit,
            "rows_per_unit": budget.rows_per_unit,
            "rho": None if sampled else rho_of(budget.epsilon, budget._delta_left),
            "spent": [*before, *spent.values()],
        }
