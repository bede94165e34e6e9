"""The settings of `clustered_fashion_mnist`."""

from fedgenbench.benchmarks.core.settings import Setting, scoped
from fedgenbench.benchmarks.metrics.features import FEATURES
from fedgenbench.benchmarks.training.hyperparameters import (
    SPLIT,
)

SETTINGS = {
    **scoped(
        "clients",
        clusters=Setting(9, "Each favours another class.", minimum=2, maximum=10, smoke=3),
        users=Setting(5, "Users in each cluster.", minimum=1, smoke=2),
        heterogeneity=Setting(1.0, "The share of a cluster's own class.", minimum=0.1, maximum=1),
        cluster_size=Setting(
            1000,
            "Training images of a cluster.",
            minimum=1,
            smoke=100,
            paper=6000,
            datasets={"digits": 100},
        ),
        test_size=Setting(
            1000,
            "Held-out images of a cluster.",
            minimum=3,
            smoke=30,
            datasets={"digits": 30, "mnist": 850},
        ),
    ),
    **scoped(
        "evaluation",
        split=SPLIT,
        features=FEATURES,
        samples=Setting(50, "Samples that each user draws.", minimum=3, smoke=10, paper=200),
    ),
}
