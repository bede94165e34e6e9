"""Bounds ε from below by how well an attack tells members of the training data from others.

Under (ε, δ), every such attack has TPR ≤ e^ε · FPR + δ, and the same holds with the roles swapped
(Kairouz et al., 2015).
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import neighbours
from fedgenbench.benchmarks.metrics.memorisation import RISK
from fedgenbench.benchmarks.metrics.parts import Parts, Scores, joined, measures, some
from fedgenbench.benchmarks.training.loop import Run

_MOST_QUERIES = 1000


def least_epsilon(
    members: np.ndarray, others: np.ndarray, thresholds: Sequence[float], delta: float, risk: float
) -> float:
    """The ε that these scores prove, but for this `risk`, by Clopper and Pearson's intervals."""

    def least_share(hits: np.ndarray) -> float:
        count = hits.sum()
        each = risk / (2 * len(thresholds))
        return stats.beta.ppf(each, count, len(hits) - count + 1) if count else 0.0

    ratios = [1.0]
    for threshold in thresholds:
        found, cleared = least_share(members >= threshold), least_share(others < threshold)
        ratios += [(found - delta) / (1 - cleared), (cleared - delta) / (1 - found)]
    return math.log(max(ratios))


@measures(Metric("least_epsilon", "lower", "The ε that a membership attack proves at least."))
def score(*, run: Run, parts: Parts, rng: np.random.Generator) -> Scores | str:
    """Guesses that an example was trained on if some sample is like it, and checks the run's ε."""
    if not (privacy := run.guarantee()):
        return "the run claims no ε"
    samples, *real = map(joined, parts)
    if not (count := min(_MOST_QUERIES, *map(len, real))) or not len(samples):
        return "nothing is held out"
    pool = run.runtime.pool
    members, others = (
        neighbours.nearest(pool, some(side, count, rng), samples).likeness for side in real
    )
    levels = np.linspace(0.02, 0.98, 25)
    thresholds = np.unique(np.quantile([members, others], levels, method="higher"))
    # To take out one example is to take out its client, and to add that client's others.
    steps, claimed = 1 + (privacy["unit"] == "client"), privacy["epsilon"]
    delta = privacy["delta"] * (1 + (steps - 1) * math.exp(min(claimed, 100)))
    proved = least_epsilon(members, others, list(thresholds), delta, RISK) / steps
    if proved > claimed:
        attack = f"its samples give its training data away, which proves ε ≥ {proved:.2g}"
        run.flag("epsilon", f"{attack}, where it claims {claimed:g}")
    return {"least_epsilon": proved}
