"""Our own method: all pairs' rank correlations at once, then AIM at a grain that the noise allows.

It asks each client three questions, and sees only the secure sums of the answers.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fedgenbench.federated.algorithms.tabular.marginal_method import (
    COUNT_BITS,
    MEAN_NOISE,
    worthwhile_marginals,
)
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import ClientStep, Federation
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.privacy.budget import noise_scales
from fedgenbench.models import denoising, marginals, mixture_fit, rank_correlations
from fedgenbench.models.grains import CODES, Grains, Query, grouped
from fedgenbench.models.marginals import Marginal
from fedgenbench.models.mixture_fit import Evidence, Measurement
from fedgenbench.models.product_mixture import ProductMixture
from fedgenbench.models.setting import Setting

# Shares of ρ. The correlations take what gives them `_RANKS_NOISE`, within their limits.
_COLUMNS_SHARE = 0.25
_RANKS_SHARES = 0.03, 0.6
_RANKS_NOISE = 0.02
_NAMED_SHARE = 0.6  # Of what is left after both.
_MEASURING_SHARE = 0.85  # Of what is left after that. The rest is for choosing.

_PASSES = 3
_MOST_A_PASS = 60
_MOST_CELLS = 4096, 2_000_000  # Of a marginal, and of a client's upload.
_LEAST_MEAN_COUNT = 0.25, 3.0  # In σ: of a candidate's cells, and of a named marginal's.
_NOISE_LEFT = 0.35  # The part of a marginal's noise that gets into the fit.
_MOST_JOINT = 4  # A named group of more columns is measured only in pairs.

_DIGITS, _DIGIT_BITS = 3, 14  # 2¹⁷ clients' digits add up within 31 bits.


class _Pace(NamedTuple):
    """How many marginals a pass measures, and the noise scales of measuring and choosing."""

    picks: int
    sigma: float
    eta: float


class MixtureAim(Protocol):
    """Measures the columns, their rank correlations, and then the marginals that it fits worst.

    One mixture is fitted to all of these. Every choice of a budget's share, a count or a grain
    follows from the schema and from earlier noisy answers.
    """

    privacy_units: ClassVar[Sequence[str]] = ("row",)
    can_release = True
    rounds = 2
    settings = {
        "components": Setting(256, "Of the mixture.", minimum=2, maximum=4096, smoke=32),
        "iterations": Setting(100, "Of the fit after each round.", minimum=1, smoke=10),
        "training.for_label": Setting(False, "Spend the budget on marginals with the label."),
        "training.keep": Setting("", "Columns whose relations must survive, as in a,b;c,d,e."),
    }

    def __init__(
        self,
        spec: Any,
        participation: float = 1.0,
        *,
        components: int,
        iterations: int,
        for_label: bool = False,
        keep: str = "",
    ) -> None:
        super().__init__(spec)
        self.participation, self.components, self.iterations = participation, components, iterations
        self.sizes, columns = spec.sizes, range(len(spec.sizes))
        self.orders = spec.orders or list(map(range, spec.sizes))
        pairs = list(itertools.combinations(columns, 2))
        self.candidates = marginals.closure([*pairs, *spec.workload])
        # A learnt schema may have lost a named column, which the closing table then says.
        groups = [{c for c in columns if spec.names[c] in names} for names in named_groups(keep)]
        self.named = _marginals_of(groups + [{spec.label}] * for_label, pairs)

    def initial_state(self, federation: Federation) -> Tree:
        def count(client: Client, message: None) -> np.ndarray:
            each = zip(client.examples.T, self.sizes, strict=True)
            return np.concatenate([np.bincount(codes, minlength=size) for codes, size in each])

        sizes, ledger = np.array(self.sizes), federation.ledger
        sigma = (2 * _COLUMNS_SHARE * ledger.budget.rho) ** -0.5
        step = ledger.gaussian("columns at the start", sigma)
        with federation.phase("start_up"):
            exact = self._total(federation, count)
        # These make the sum of all counts' errors least. Their squares add up to 1.
        weights = np.cbrt(sizes) / np.linalg.norm(np.cbrt(sizes))
        each = np.repeat(weights, sizes)
        noisy = step.add_noise(exact * each, federation.members) / each
        columns, sigmas = np.split(noisy, np.cumsum(sizes)[:-1]), sigma / weights
        totals = [counts.sum() for counts in columns]
        rows = max(1.0, float(np.average(totals, weights=weights**2 / sizes)))
        shares = [denoising.shares(x, rows, s) for x, s in zip(columns, sigmas, strict=True)]
        scores = list(map(rank_correlations.rank_scores, shares, self.orders))
        return {"rows": rows, "sigmas": sigmas, "shares": shares, "scores": scores}

    def round(self, state: Tree, federation: Federation) -> Tree:
        learn = self._with_marginals if "logits" in state else self._with_correlations
        state = learn(state, federation)
        federation.log(rho_spent=federation.ledger.rho_spent)
        return state

    def _with_correlations(self, state: Tree, federation: Federation) -> Tree:
        ledger, rows = federation.ledger, state["rows"]
        each = list(zip(state["shares"], state["scores"], strict=True))
        variances = np.array([shares @ scores**2 for shares, scores in each])
        most, least = ((2 * share * ledger.budget.rho) ** -0.5 for share in _RANKS_SHARES)
        sigma = min(max(_RANKS_NOISE / rank_correlations.noise(variances, rows, 1), least), most)
        step = ledger.gaussian("rank correlations", sigma)

        def multiply(client: Client, message: Tree) -> np.ndarray:
            return _as_digits(rank_correlations.products(client.examples, *message))

        message = state["scores"], np.float64(rank_correlations.unit(variances, rows, sigma))
        exact = _from_digits(self._total(federation, multiply, message, bits=31))
        noisy = step.add_noise(exact * rank_correlations.scales(len(each)), federation.members)
        state = state | rank_correlations.estimated(noisy, variances, rows, sigma)._asdict()
        logits = [mixture_fit.first_logits(*both, self.components, federation.rng) for both in each]
        evidence = _evidence(state, Grains([]))
        return state | {"logits": mixture_fit.refitted(logits, evidence, self.iterations)}

    def _with_marginals(self, state: Tree, federation: Federation) -> Tree:
        """The exact sums stay within this call, so no checkpoint holds them."""
        ledger, members = federation.ledger, federation.members
        rows, logits, left = state["rows"], state["logits"], ledger.budget.rho - ledger.rho_spent
        pace = self._pace(rows, left * (1 - _NAMED_SHARE * bool(self.named)))
        each = zip(state["shares"], self.orders, strict=True)
        grains = Grains([grouped(rows * shares, order, pace.sigma) for shares, order in each])
        evidence = _evidence(state, grains)

        def finest(wanted: Sequence[Marginal], least_count: float) -> list[Query]:
            most = min(rows / least_count, _MOST_CELLS[0], _MOST_CELLS[1] / len(wanted))
            return [_finest(grains, columns, most) for columns in wanted]

        if self.named:
            sigma, _ = noise_scales(_NAMED_SHARE * left, len(self.named), 0, 1)
            named = finest(self.named, _LEAST_MEAN_COUNT[1] * sigma)
        candidates = finest(self.candidates, _LEAST_MEAN_COUNT[0] * pace.sigma)
        exact = self._counts(federation, grains, candidates + (named if self.named else []))
        if self.named:
            step = ledger.gaussian("named marginals", sigma, len(named))
            for query in named:
                noisy = step.add_noise(exact[query], members).astype(np.float32)
                evidence.measurements.append(Measurement(query, noisy, sigma**2))
            logits = mixture_fit.refitted(logits, evidence, self.iterations)

        pool = _at_all_grains(grains, {query: exact[query] for query in candidates})
        for last in reversed(range(_PASSES)):
            gains = _gains(pool, mixture_fit.mixture_of(logits), evidence, pace.sigma)
            evidence.measurements.extend(_measure_worst(federation, pool, gains, pace))
            logits = mixture_fit.refitted(logits, evidence, self.iterations * (1 if last else 2))
        return {"rows": rows, "logits": logits}

    def _pace(self, rows: float, rho: float) -> _Pace:
        wanted = round(worthwhile_marginals(rows, rho) / _PASSES)
        count = max(1, min(wanted, _MOST_A_PASS, 1 + math.comb(len(self.sizes), 2) // 3))
        return _Pace(count, *noise_scales(rho / _PASSES, count, count, _MEASURING_SHARE))

    def _counts(
        self, federation: Federation, grains: Grains, queries: Sequence[Query]
    ) -> dict[Query, np.ndarray]:
        """All clients' exact counts. Use them only through a privacy step."""
        wanted = [*self.candidates, *self.named]

        def count(client: Client, message: Tree) -> np.ndarray:
            groups, levels = message
            both = zip(groups, client.examples.T, strict=True)
            grouped_rows = np.stack([group[:, codes] for group, codes in both], axis=1)
            sizes = Grains(groups).sizes
            each = zip(wanted, levels.tolist(), strict=True)
            return np.concatenate(
                [marginals.counts(grouped_rows[g].T, sizes[g], q) for q, g in each]
            )

        message = grains.groups, np.array([query.grain for query in queries], np.uint8)
        ends = np.cumsum([math.prod(grains.shape(query)) for query in queries])
        parts = np.split(self._total(federation, count, message), ends[:-1])
        return dict(zip(queries, parts, strict=True))

    def _total(
        self, federation: Federation, step: ClientStep, message: Tree = None, bits: int = COUNT_BITS
    ) -> np.ndarray:
        """A secure sum over all clients. The question stays open until cohorts have met each."""
        waiting, total, draw = set(federation.members), np.zeros((), np.int64), 0
        while waiting:
            met = waiting.intersection(
                federation.independent_cohort(self.participation, draw).members
            )
            if met:
                total = total + federation.cohort(sorted(met)).secure_sum(step, message, bits=bits)
            waiting, draw = waiting - met, draw + 1
        federation.log(cohorts=draw)
        return total

    def publish(self, state: Tree) -> Tree:
        return state.get("logits", [])

    def table_model(self, state: Tree) -> ProductMixture | None:
        return mixture_fit.mixture_of(state["logits"]) if "logits" in state else None

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        return mixture_fit.mixture_of(state["logits"]).sample(count, rng)

    def estimated_rows(self, state: Tree) -> float:
        return state["rows"]


def named_groups(keep: str) -> list[list[str]]:
    """The groups of names in the setting `keep`."""
    groups = ([name.strip() for name in group.split(",")] for group in keep.split(";"))
    return [names for group in groups if (names := list(filter(None, group)))]


def _marginals_of(groups: Sequence[set[int]], pairs: Sequence[Marginal]) -> list[Marginal]:
    """A group's pairs, and a small group as a whole. A lone column stands for all its pairs."""
    found = {tuple(sorted(group)) for group in groups if 0 < len(group) <= _MOST_JOINT}
    for group in groups:
        found.update(q for q in pairs if group and len(group.intersection(q)) == min(2, len(group)))
    return sorted(found)


def _as_digits(numbers: np.ndarray) -> np.ndarray:
    """Those of the two's complement, since a secure sum takes only small, unsigned numbers."""
    return (numbers >> _DIGIT_BITS * np.arange(_DIGITS)[:, None]).ravel() % 2**_DIGIT_BITS


def _from_digits(sums: np.ndarray) -> np.ndarray:
    half = 2 ** (_DIGITS * _DIGIT_BITS - 1)
    whole = 2 ** (_DIGIT_BITS * np.arange(_DIGITS)) @ sums.reshape(_DIGITS, -1)
    return (whole + half) % (2 * half) - half


def _evidence(state: Tree, grains: Grains) -> Evidence:
    rows, sigmas = state["rows"], state["sigmas"]
    columns = [
        Measurement(Query((c,), CODES), (rows * shares).astype(np.float32), float(sigmas[c]) ** 2)
        for c, shares in enumerate(state["shares"])
    ]
    correlations = rank_correlations.Correlations(state["correlations"], state["variances"])
    sigma = float(np.mean(sigmas**-2.0) ** -0.5)
    return Evidence(rows, sigma, state["scores"], correlations, grains, columns)


def _finest(grains: Grains, columns: Marginal, most_cells: float) -> Query:
    queries = [Query(columns, grain) for grain in range(CODES)]
    return [q for q in queries if not q.grain or math.prod(grains.shape(q)) <= most_cells][-1]


def _at_all_grains(grains: Grains, finest: dict[Query, np.ndarray]) -> dict[Query, np.ndarray]:
    """Grains that give a marginal the same groups count once."""
    pool = {}
    for query, counts in finest.items():
        coarser = (Query(query.columns, grain) for grain in range(query.grain + 1))
        for each in {grains.shape(q): q for q in coarser}.values():
            pool[each] = counts if each == query else grains.coarsened(counts, query, each.grain)
    return pool


def _gains(
    pool: dict[Query, np.ndarray], model: ProductMixture, evidence: Evidence, sigma: float
) -> np.ndarray:
    """Each query's L1 error, less what noise would leave of it. One row moves each by at most 1."""
    models = [
        ProductMixture([evidence.grains.merged(p, c, grain) for c, p in enumerate(model.chances)])
        for grain in range(CODES)
    ]

    def gain(query: Query, counts: np.ndarray) -> float:
        expected = evidence.rows * models[query.grain].marginal(query.columns).astype(float)
        # The fit takes little noise into a cell that it believes to be empty.
        noise = np.minimum(MEAN_NOISE * sigma, 2 * expected).sum()
        return abs(counts - expected).sum() - _NOISE_LEFT * noise

    return np.array(list(itertools.starmap(gain, pool.items())))


def _measure_worst(
    federation: Federation, pool: dict[Query, np.ndarray], gains: np.ndarray, pace: _Pace
) -> list[Measurement]:
    """One pass. No two of its marginals share a pair, since one would mend the other."""
    choosing = federation.ledger.selection("choosing marginals", pace.eta, pace.picks)
    measuring = federation.ledger.gaussian("chosen marginals", pace.sigma, pace.picks)
    queries, allowed, measured = list(pool), np.arange(len(pool)), []
    columns = np.array([(*query.columns, -1, -1)[:3] for query in queries])
    for _ in range(pace.picks):
        query = queries[allowed[choosing.choose(gains[allowed], 1, federation.members)]]
        allowed = allowed[np.isin(columns[allowed], query.columns).sum(axis=1) < 2]
        noisy = measuring.add_noise(pool[query], federation.members)
        measured.append(Measurement(query, noisy.astype(np.float32), pace.sigma**2))
    return measured
