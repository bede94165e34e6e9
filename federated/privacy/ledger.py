"""The privacy accountant, through which all of a run's budget is spent.

A method asks the ledger for a `Step`, whose cost is charged at once, and then draws its noise
through that step. Clients hold disjoint rows, so one charge covers all of them. The step refuses
to let any client take part more often than was paid for.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.privacy import sampled
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.noise import Key, Noise

_ROUNDING = 1e-12
_LEAST_SIGMA = 1e-2

Entry = dict[str, Any]


class BudgetExceededError(RuntimeError):
    """A step would exceed the budget, or a client would use a step more often than was paid for."""


def _cost(entry: Entry) -> sampled.Cost:
    uses, gaussian = entry["uses"], entry["mechanism"] == "gaussian"
    return sampled.Cost(entry["rho"] / uses, uses, entry["sampling"], gaussian)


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

    def _keep_to_gaussians(self) -> None:
        """Comes before any step: a choice that followed from noisy answers would cost more δ."""
        self.budget = dataclasses.replace(self.budget, gaussian_only=True)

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
        if self.budget.gaussian_only:
            raise ValueError(f"To make the selection {what!r}, set `gaussian_only = False`.")
        return self._spend(self._entry(what, "exponential", eta, eta**2 / 8, uses, 1.0))

    def find_step(self, what: str) -> Step:
        """The latest step of this name, for one that is used over several rounds."""
        number = max(i for i, entry in enumerate(self.entries) if entry["what"] == what)
        return Step(self.entries[number], number, self._noise)

    def least_sigma(self, uses: int, sampling: float) -> float:
        """The smallest σ, to within 0.2%, of a `gaussian` step that the remaining budget allows."""

        def fits(sigma: float) -> bool:
            entry = self._entry("", "gaussian", sigma, 1 / (2 * sigma**2), uses, sampling)
            return self._fits([*self.entries, entry])

        left = self.budget.rho - self.rho_spent
        high = math.sqrt(uses / (2 * left)) if left > self.budget.rho * _ROUNDING else 1e7
        while high > _LEAST_SIGMA and fits(high / 2):  # From above, as a small σ is slow to price.
            high /= 2
        low = high / 2
        while high / low > 1.002:
            middle = math.sqrt(low * high)
            low, high = (low, middle) if fits(middle) else (middle, high)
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
        budget = self.budget
        # The credit for subsampling holds for single rows only.
        if budget.rows_per_unit > 1 or all(entry["sampling"] == 1 for entry in entries):
            return False
        costs = *(sampled.Cost(charge.rho) for charge in budget.spent_before), *map(_cost, entries)
        return sampled.within(costs, budget.epsilon, budget._delta_left)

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
        credited = any(entry["sampling"] < 1 for entry in self.entries)
        return {
            "epsilon": budget.epsilon,
            "delta": budget.delta,
            "unit": budget.unit,
            "rows_per_unit": budget.rows_per_unit,
            "rho": None if credited else budget._whole_rho,
            "spent": [*before, *spent.values()],
        }
