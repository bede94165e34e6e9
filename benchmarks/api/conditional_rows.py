"""Draws rows of a synthetic table that meet conditions."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fedgenbench.benchmarks.api.stored_run import Restored
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import conditions
from fedgenbench.models.graphical_model import GraphicalModel
from fedgenbench.models.product_mixture import ProductMixture

_MOST_DRAWN = 2_000_000


def sample(stored: Restored, count: int, where: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Draws until enough rows fit. A graphical model or a mixture draws only codes that can."""
    benchmark, run, trained = stored
    schema, rng = run.data.schema, run.rng("conditions")
    wanted = conditions.parse(schema.modelled, where)
    model, *others = benchmark.generate(run, trained, 1).models
    exact = isinstance(model, GraphicalModel | ProductMixture) and not others
    exact &= not schema.rules  # Mending needs rows of all kinds.
    for condition in wanted if exact else ():
        model = model.given(condition.position, condition.codes)

    drawn = count
    while True:
        made = None if exact else benchmark.generate(run, trained, drawn)
        rows = made.rows if made else model.sample(drawn, rng)
        numbers = schema.numbers(rows, rng, made and made.amounts)
        fit = np.all([c.holds(rows[:, c.position], numbers[:, c.position]) for c in wanted], axis=0)
        if fit.sum() >= count:
            kept = rng.choice(np.flatnonzero(fit), count, replace=False)
            return schema.texts(rows[kept], numbers[kept])
        if drawn >= (most := max(_MOST_DRAWN, count)):
            raise InputError(
                f"Only {fit.sum()} of {drawn:,} rows meet these conditions, and {count} were asked "
                "for. Ask for fewer, or widen the conditions."
            )
        drawn = min(most, int(1.5 * drawn * (count + 10) / (fit.sum() + 1)))
