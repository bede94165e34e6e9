"""A metric and a benchmark from outside.

fedgenbench run --benchmark=examples/own_benchmark.py:TURNED_DIGITS
fedgenbench run --benchmark=fedssyn_dsprites --metric=examples/own_benchmark.py:INK_GAP
"""

import numpy as np
from scipy import stats
from sklearn import datasets

import fedgenbench as fgb


def ink_gap(synthetic: dict, real: dict) -> float:
    ink = (side["images"].reshape(len(side["images"]), -1).mean(1) for side in (synthetic, real))
    return stats.wasserstein_distance(*ink)


INK_GAP = fgb.Metric("ink_gap", "lower", "How far apart the images' amounts of ink lie.", ink_gap)


def turned_digits(turns: int) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Can one generator serve clients whose scanners turn the page differently?"""
    digits = datasets.load_digits()
    images, labels = digits.images / 16, digits.target
    return {
        f"{90 * turn} degrees": (np.rot90(images[turn::turns], turn, (1, 2)), labels[turn::turns])
        for turn in range(turns)
    }


TURNED_DIGITS = fgb.image_benchmark(
    "turned_digits",
    turned_digits,
    settings={"turns": fgb.Setting(4, "Clients, a quarter turn apart.", minimum=1, maximum=4)},
    metrics=[INK_GAP],
)
