"""How well single codes line up with single factors, after Locatello et al. (2019).

Each function takes codes (n, d) and factor indices (n, k), and ignores constant factors.
"""

import numpy as np
from scipy import stats
from sklearn import ensemble, metrics


def _varying(factors: np.ndarray) -> np.ndarray:
    return factors[:, np.ptp(factors, axis=0) > 0]


def mutual_information_gap(codes: np.ndarray, factors: np.ndarray, bins: int = 20) -> float:
    """The lead of each factor's best code over its second, as a share of its entropy."""
    binned = [np.digitize(code, np.histogram_bin_edges(code, bins)[:-1]) for code in codes.T]
    gaps = []
    for factor in _varying(factors).T:
        tables = (metrics.cluster.contingency_matrix(factor, code) for code in binned)
        information = [metrics.mutual_info_score(None, None, contingency=t) for t in tables]
        information = sorted([0.0, *information])
        gaps.append((information[-1] - information[-2]) / stats.entropy(np.bincount(factor)))
    return float(np.mean(gaps))


def factor_vae_score(
    codes: np.ndarray,
    factors: np.ndarray,
    rng: np.random.Generator,
    votes: int = 10_000,
    group_size: int = 64,
) -> float:
    """How often the least varying code tells which factor a group of images has in common."""
    factors, spread = _varying(factors), codes.std(axis=0)
    active = np.ascontiguousarray(codes.T[spread >= 0.05] / spread[spread >= 0.05, None])
    if not active.size:
        return 0.0

    def tally(count: int) -> np.ndarray:
        table = np.zeros((len(active), factors.shape[1]), np.int64)
        fixed = rng.integers(factors.shape[1], size=count)
        values = factors[rng.integers(len(factors), size=count), fixed]
        groups, sizes = np.unique(np.stack([fixed, values], axis=1), axis=0, return_counts=True)
        for (factor, value), size in zip(groups, sizes, strict=True):
            members = rng.choice(np.flatnonzero(factors[:, factor] == value), (size, group_size))
            np.add.at(table[:, factor], active.take(members, axis=1).var(axis=2).argmin(axis=0), 1)
        return table

    majority = tally(votes).argmax(axis=1)
    fresh = tally(votes // 2)
    return float(fresh[np.arange(len(fresh)), majority].sum() / fresh.sum())


def dci(codes: np.ndarray, factors: np.ndarray, rng: np.random.Generator) -> dict[str, float]:
    """Eastwood and Williams' three scores, from boosted trees fitted to two thirds of the rows."""
    cut = 2 * len(codes) // 3
    importances, accuracies = [], []
    for factor in factors.T[np.ptp(factors[:cut], axis=0) > 0]:
        trees = ensemble.GradientBoostingClassifier(random_state=int(rng.integers(2**31)))
        trees.fit(codes[:cut], factor[:cut])
        importances.append(trees.feature_importances_)
        accuracies.append(trees.score(codes[cut:], factor[cut:]))
    by_factor = np.abs(importances)
    return {
        "dci_disentanglement": concentration(by_factor.T),
        "dci_completeness": concentration(by_factor),
        "dci_informativeness": float(np.mean(accuracies)),
    }


def concentration(importances: np.ndarray) -> float:
    """One minus each row's normalised entropy, weighted by the row's share of the total."""
    rows = importances[importances.sum(axis=1) > 0]
    if not rows.size or rows.shape[1] == 1:
        return float(rows.size > 0)
    entropies = stats.entropy(rows, base=rows.shape[1], axis=1)
    return float(np.average(1 - entropies, weights=rows.sum(axis=1)))
