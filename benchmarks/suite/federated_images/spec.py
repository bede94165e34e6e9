"""The data sets, rows and columns of `federated_images`."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Self

from fedgenbench.benchmarks.core.settings import Setting, Settings, last_part, scoped
from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics.specs import MEMORISATION_COLUMN
from fedgenbench.benchmarks.suite.images import private_rows, spec

_TRAINING_IMAGES = {
    "fashion_mnist": 55_000,
    "mnist": 55_000,
    "mnist_writers": 60_000,
    "eurosat": 7000,
}

# At `paper`, accuracy is measured much as DPImageBench does.
_SETTINGS = {
    **spec.SCORING,
    "synthetic.count": dataclasses.replace(spec.SCORING["synthetic.count"], paper=60_000),
    **scoped(
        "evaluation",
        classifier=Setting(
            "small", "Behind the accuracies.", choices=("small", "large"), paper="large"
        ),
    ),
}


def _with_delta(settings: Mapping[str, Setting]) -> dict[str, Setting]:
    """δ is 1/(N ln N) for N training images, as in DPImageBench."""
    deltas = {name: float(f"{1 / (n * math.log(n)):.3g}") for name, n in _TRAINING_IMAGES.items()}
    return {
        name: dataclasses.replace(setting, datasets=deltas) if name == "privacy.delta" else setting
        for name, setting in settings.items()
    }


class FederatedImagesSpec(spec.ImageSpec):
    name = "federated_images"
    summary = "Which generator lets a server draw the best images of data that it never sees?"
    datasets = {
        "fashion_mnist": "Fashion-MNIST, on 10 clients with skewed labels.",
        "mnist": "MNIST, on 10 clients with skewed labels.",
        "mnist_writers": "MNIST, on its 539 writers, and tested on others.",
        "eurosat": "EuroSAT's colour patches at 32×32, on 10 clients with skewed labels.",
    }
    offline_dataset = "fashion_mnist"
    refused_datasets = {"digits": "it has no fixed protocol here, but custom_images takes it"}
    settings = _SETTINGS
    generators = tuple(
        dataclasses.replace(row, settings=_with_delta(row.settings))
        for row in (*spec.ROWS, spec.FEDAVG_VAE, *private_rows.ROWS, spec.REAL_DATA)
    )
    model_settings = _with_delta(spec.ImageSpec.model_settings)
    default_generators: Sequence[str] = (
        "federated_gmm",
        "fedavg_diffusion",
        "fedavg_vae",
        "fedcvae",
        "fedgan",
        "fedavg_gan",
        "class_means",
        "real_data",
    )
    columns = (
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MetricColumn("train_on_synthetic_accuracy", "accuracy"),
        MEMORISATION_COLUMN,
        MetricColumn("worst_client_kernel_distance", "worst client"),
    )
    curve = "frechet_distance"
    sampling_rules = ("model", "gaussian", "mixture")

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """With a budget, the line-up is that of the private rows."""
        given = {last_part(name): value for name, value in overrides.items()}
        if not spec.asks_for_privacy(overrides):
            return self
        trained = "fedavg_gan" if given.get("unit") == "client" else "fedavg_diffusion"
        return self.replace(default_generators=("dp_mixture", "dp_merf", trained, "real_data"))
