"""Private-PGM (McKenna, Sheldon and Miklau, 2019): a graphical model fitted to noisy marginals.

It works in fractions of the rows rather than in counts, so it needs no table size.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fedgenbench.models.graphical_model import Structure
from fedgenbench.models.marginals import Marginal

_MOST_HALVINGS = 25
_GROWTH = 1.25  # Doubling the step would make the line search reject nearly every first try.


class Term(NamedTuple):
    """All that is known of one marginal, and the model's parameters for it.

    Repeated measurements merge exactly into their mean `shares`, weighted by `precision`, 1/σ².
    """

    shares: np.ndarray
    precision: float
    parameters: np.ndarray


Fit = Mapping[Marginal, Term]


def with_measurement(fit: Fit, marginal: Marginal, shares: np.ndarray, sigma: float) -> Fit:
    old = fit.get(marginal) or Term(shares, 0.0, np.zeros(len(shares)))
    precision = old.precision + sigma**-2
    merged = old.shares + (shares - old.shares) * (sigma**-2 / precision)
    return {**fit, marginal: Term(merged, precision, old.parameters)}


def parameters_of(fit: Fit) -> dict[Marginal, np.ndarray]:
    return {marginal: term.parameters for marginal, term in fit.items()}


def refitted(fit: Fit, sizes: Sequence[int], iterations: int) -> Fit:
    """Mirror descent on ½ Σ precision · ‖p(q) − shares‖², from the parameters so far.

    The gradient is a sum of residuals in the marginals' own shapes, so the parameters keep those
    shapes, and a warm start loses nothing when the junction tree changes.
    """
    if not fit:
        return fit
    structure, terms = Structure(sizes, list(fit)), list(fit.values())
    lengths = [len(term.shares) for term in terms]
    pieces = [slice(end - n, end) for end, n in zip(np.cumsum(lengths), lengths, strict=True)]
    targets = np.concatenate([term.shares for term in terms])
    weights = np.repeat([term.precision for term in terms], lengths)

    def evaluate(theta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        shares = structure.marginals([theta[piece] for piece in pieces])
        gradient = weights * (shares - targets)
        return gradient @ (shares - targets) / 2, gradient, shares

    theta, step = np.concatenate([term.parameters for term in terms]), 1 / weights.max()
    loss, gradient, shares = evaluate(theta)
    for _ in range(iterations):
        step *= _GROWTH
        for _ in range(_MOST_HALVINGS):
            moved = theta - step * gradient
            trial = evaluate(moved)
            if loss - trial[0] >= gradient @ (shares - trial[2]) / 2 > 0:
                break
            step /= 2
        else:
            break  # No step lowers the loss any more.
        theta, (loss, gradient, shares) = moved, trial
    return {
        marginal: Term(term.shares, term.precision, theta[piece])
        for marginal, term, piece in zip(fit, terms, pieces, strict=True)
    }
