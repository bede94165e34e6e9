"""The settings of `federated_images`."""

import dataclasses
import math

from fedgenbench.benchmarks.core.settings import Setting, scoped, with_values
from fedgenbench.benchmarks.suite.images.settings import PARTITION, SCORING
from fedgenbench.data.image_federations import FEDERATIONS

# At `paper`, accuracy is measured much as DPImageBench does.
WITH_LABELS = {
    **with_values(PARTITION, {"partition": "dirichlet"}),
    **SCORING,
    "synthetic.count": dataclasses.replace(SCORING["synthetic.count"], paper=60_000),
    **scoped(
        "evaluation",
        classifier=Setting(
            "small", "Behind the accuracies.", choices=("small", "large"), paper="large"
        ),
    ),
}
SETTINGS = WITH_LABELS | {
    "clients.labelled": Setting(True, "If false, the images lose their labels once they are dealt.")
}

# δ is 1/(N ln N) for N training images, as in DPImageBench.
DELTAS = {
    name: {"privacy.delta": float(f"{1 / (source.size * math.log(source.size)):.3g}")}
    for name, source in FEDERATIONS.items()
}
