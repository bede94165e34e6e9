"""FLAIM (Maddock, Cormode and Maple, 2024): clients choose marginals, and send only those."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.tabular.marginal_method import (
    MarginalMethod,
    Plan,
    with_counts,
)
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.privacy.ledger import Step
from fedgenbench.models import marginals
from fedgenbench.models.marginals import Marginal
from fedgenbench.models.private_pgm import Term
from fedgenbench.models.setting import Setting


@dataclasses.dataclass(frozen=True)
class Shortlist:
    """The marginals that a client may choose, and the model's probabilities for each."""

    state: Tree
    allowed: list[Marginal]
    shares: list[np.ndarray]


WEIGHTING = Setting(
    "plain", "The rows that a noisy sum counts for.", choices=("plain", "noisy_size")
)


class NaiveFlaim(MarginalMethod):
    """Each client picks the marginals that the model fits worst on its rows, even unusual rows."""

    settings = MarginalMethod.settings | {
        "training.local_steps": Setting(
            1, "Marginals that a client chooses in a round.", minimum=1
        ),
        "training.weighting": WEIGHTING,
        "training.stalled_share": Setting(
            0.0, "Annealing waits for this share of choices to stall, or one.", minimum=0, maximum=1
        ),
    }
    ERROR_TERMS = 1
    """How many L1 distances a client's score has. One row changes each by at most 2."""

    def __init__(
        self, spec: Any, plan: Plan, *, local_steps: int, weighting: str, stalled_share: float
    ) -> None:
        super().__init__(spec, plan)
        self._local_steps = local_steps
        self._weighting = weighting
        self._stalled_share = stalled_share

    def round_cost(self, last: bool) -> tuple[int, int]:
        return 2 * self._local_steps - 1, self._local_steps

    def start(self, federation: Federation, step: Step, sigma: float) -> Tree:
        return self.start_on_cohorts(federation, step, sigma, self._weighting) | {"choices": []}

    def references(self, state: Tree) -> Tree:
        """The estimates of the whole table that the server sends for `skews`, if any."""
        return []

    def skews(self, rows: np.ndarray, allowed: Sequence[Marginal], references: Tree) -> Any:
        """For each marginal, how much a client's rows differ from all clients' rows."""
        return 0.0

    def wanted(self) -> list[Marginal]:
        return self.candidates

    def shortlist(self, state: Tree, max_cells: float) -> Shortlist:
        allowed = self.within_cap(state["fit"], self.wanted(), max_cells)
        allowed = allowed or self.within_cap(state["fit"], self.candidates, max_cells)
        return Shortlist(state, allowed, list(map(self.table_model(state).marginal, allowed)))

    def score_rows(
        self, rows: np.ndarray, options: Shortlist, references: Tree, sigma: float
    ) -> Any:
        """A client's scores, and their sensitivity."""
        pairs = zip(options.allowed, options.shares, strict=True)
        errors = np.array([marginals.distance(rows, self.sizes, q, p, len(rows)) for q, p in pairs])
        errors -= self.skews(rows, options.allowed, references)
        sensitivity = 2 * self.ERROR_TERMS * self.max_weight(options.allowed)
        return self.scores(options.allowed, errors, sigma), sensitivity

    def iterate(self, state: Tree, federation: Federation) -> tuple[Tree, bool]:
        ledger, sigma = federation.ledger, state["sigma"]
        cohort = federation.independent_cohort(self.plan.participation)
        measurement = ledger.gaussian("chosen marginals", sigma, self._local_steps)
        choosers = self._collect_choices(state, cohort)
        before, measured = state["fit"], []
        for q, members in choosers.items():
            # Each choice passed the cap alone; together they might not.
            if self.within_cap(state["fit"], [q], self.max_cells(federation)):
                (exact,) = self.summed_counts(federation.cohort(members), [q])
                noisy = measurement.add_noise(exact, members)
                state = with_counts(state, q, noisy, sigma, self._weighting, exact.sum())
                measured.append(q)
        state = self.after_choices(state, cohort)
        fit, made = self.refitted(state["fit"]), [(q, [c]) for q in choosers for c in choosers[q]]
        stalled = sum(self.barely_moved(before, fit, measured))
        state = state | {"fit": fit, "choices": [*state["choices"], *made]}
        return state, stalled >= max(1, self._stalled_share * len(measured))

    def after_choices(self, state: Tree, cohort: Federation) -> Tree:
        return state

    def _collect_choices(self, state: Tree, cohort: Federation) -> dict[Marginal, list[int]]:
        ledger, steps, sigma = cohort.ledger, self._local_steps, state["sigma"]
        selection = ledger.selection("choosing marginals", state["eta"], steps)
        local = ledger.gaussian("local steps", sigma, steps - 1) if steps > 1 else None
        message = {
            "model": _packed(state["fit"], len(self.sizes), with_measurements=steps > 1),
            "numbers": np.array([state["rows"], self.max_cells(cohort)]),
            "references": self.references(state),
        }
        # Every client would compute the same shortlist from this message, so it is made only once.
        rows, max_cells = message["numbers"]
        sent = {"fit": _unpacked(message["model"], self.sizes), "rows": rows}
        shared = self.shortlist(sent, max_cells)

        def choose(client: Client, received: Tree) -> np.ndarray:
            options, ids, chosen = shared, [client.index], []
            own, references = client.examples, received["references"]
            while True:
                scores, bound = self.score_rows(own, options, references, sigma)
                chosen.append(options.allowed[selection.choose(scores, bound, ids)])
                if local is None or len(chosen) == steps:
                    indices = list(map(self.candidates.index, dict.fromkeys(chosen)))
                    return np.array(indices, np.uint16)
                exact = marginals.counts(client.examples, self.sizes, chosen[-1])
                noisy, size = local.add_noise(exact, ids), len(client.examples)
                new = with_counts(options.state, chosen[-1], noisy, sigma, self._weighting, size)
                options = self.shortlist(new | {"fit": self.refitted(new["fit"])}, max_cells)

        choosers: dict[Marginal, list[int]] = {}
        for member, choices in zip(cohort.members, cohort.collect(choose, message), strict=True):
            for index in choices:
                choosers.setdefault(self.candidates[index], []).append(member)
        return choosers


def _packed(fit: Any, columns: int, with_measurements: bool) -> Tree:
    """Encodes a fit for sending: a bit for each column of each marginal, and float32 numbers."""

    def joined(arrays: Sequence[Any]) -> np.ndarray:
        return np.concatenate([[], *arrays], axis=None).astype(np.float32)

    members = np.array([np.isin(range(columns), q) for q in fit], bool).reshape(-1, columns)
    sent = list(fit.values()) if with_measurements else []
    return {
        "marginals": np.packbits(members, axis=1),
        "parameters": joined([term.parameters for term in fit.values()]),
        "shares": joined([term.shares for term in sent]),
        "precisions": joined([term.precision for term in sent]),
    }


def _unpacked(packed: Tree, sizes: Sequence[int]) -> dict[Marginal, Term]:
    fit, start = {}, 0
    for i, members in enumerate(np.unpackbits(packed["marginals"], axis=1)):
        q = tuple(np.flatnonzero(members).tolist())
        piece = slice(start, start := start + marginals.cells(sizes, q))
        shares, parameters = (packed[key][piece].astype(float) for key in ("shares", "parameters"))
        fit[q] = Term(shares, float(packed["precisions"][i : i + 1].sum()), parameters)
    return fit
