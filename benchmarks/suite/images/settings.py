"""The settings that the two image benchmarks share."""

from fedgenbench.benchmarks.core.settings import (
    Setting,
    Settings,
    scoped,
    turns_on,
)
from fedgenbench.benchmarks.metrics.features import FEATURES
from fedgenbench.benchmarks.training.hyperparameters import (
    IMAGE_UNITS,
    SHARED,
    SPLIT,
    sampling_rule,
)

PARTITION = scoped(
    "clients",
    count=Setting(10, "Unless the images come divided.", minimum=1, maximum=100_000),
    partition=Setting("iid", "How they are dealt.", choices=("iid", "dirichlet", "shards")),
    concentration=Setting(0.5, "Of dirichlet; the lower, the more skewed.", minimum=1e-6),
    shards=Setting(2, "Of shards: how many, each of about one class, a client gets.", minimum=1),
    partition_seed=Setting(0, "All rows and seeds share the partition.", minimum=0, maximum=2**31),
)

SCORING = {
    **scoped(
        "synthetic",
        count=Setting(
            2000, "Images to make, shared out by size.", minimum=1, smoke=60, paper=10_000
        ),
    ),
    **scoped(
        "evaluation",
        split=SPLIT,
        features=FEATURES,
        classifier_steps=Setting(
            500, "Steps behind train_on_synthetic_accuracy.", minimum=1, smoke=10, paper=5000
        ),
        likelihood_images=Setting(
            50, "A client's images behind nll.", minimum=1, smoke=4, paper=500
        ),
        importance_draws=Setting(
            10, "Draws behind nll.", minimum=1, maximum=1_000_000, smoke=2, paper=500
        ),
    ),
}


ROW_SETTINGS = {
    **SHARED,
    **sampling_rule("gaussian", "mixture", "model"),
    "training.participation": Setting(
        0.0, "Their share, in place of cohort.", minimum=0, maximum=1
    ),
    **scoped(
        "privacy",
        unit=Setting("image", "What the guarantee hides.", choices=IMAGE_UNITS),
        sampling=Setting(0.05, "DP-SGD's chance that an image joins a batch.", above=0, maximum=1),
    ),
}


def asks_for_privacy(overrides: Settings) -> bool:
    return turns_on(overrides, "privacy.epsilon", SHARED["privacy.epsilon"])
