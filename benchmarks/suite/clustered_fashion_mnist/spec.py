"""The settings, rows and metrics of `clustered_fashion_mnist`."""

from collections.abc import Mapping
from typing import Any

from fedgenbench.benchmarks.core.settings import Setting, scoped, with_defaults
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Metric, MetricColumn
from fedgenbench.benchmarks.metrics.specs import (
    COPYING,
    EXAMPLES_SEEN,
    FEATURES,
    LEAST_EPSILON,
    MEMORISATION_COLUMN,
    SAMPLE_QUALITY,
    WORST_CLIENT,
)
from fedgenbench.benchmarks.suite.images.spec import GMM
from fedgenbench.benchmarks.training.hyperparameters import (
    AVERAGING,
    SPLIT,
    STAGES,
    declare,
    for_user_model,
    sampling_rule,
)

_SETTINGS = {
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

_CODE_SIZE = Setting(196, "The length of a code.", minimum=1, datasets={"digits": 16})
_AUTOENCODER = scoped(
    "model",
    hidden_size=Setting(392, "Units in each hidden layer.", minimum=1, datasets={"digits": 128}),
    code_size=_CODE_SIZE,
)


def _training(batch_size: tuple[int, int, int] = (25, 50, 50)) -> dict[str, Setting]:
    return declare(
        "training",
        rounds=(3, 40, 70),
        local_steps=0,
        local_epochs=1,
        batch_size=batch_size,
        learning_rate=1e-3,
        rate_decay=0.0,
        optimizer="adam",
    )


_TWO_LEVELS = scoped(
    "training",
    form=Setting(
        "local_epoch",
        "Users send trained weights, or the gradient of each batch, as a round of its own.",
        choices=("local_epoch", "one_batch"),
    ),
    sync_every=Setting(0, "The server's model replaces the clusters' every τ rounds.", minimum=0),
)
_MODELS = scoped(
    "training", models=Setting(0, "Clusters to look for; 0 for the true number.", minimum=0)
)
_WARM_UP = scoped(
    "training", warm_up=Setting(10, "Rounds in which ifca shares one model.", minimum=0, smoke=1)
)
_STRATEGIES = "clustered", "auto_clustered", "ifca", *AVERAGING, "local"


def _autoencoder(
    name: str, summary: str, extra: Mapping[str, Setting], strategy: str = "", **traits: Any
) -> Generator:
    settings = {**_AUTOENCODER, **_training(), **sampling_rule("gaussian", "mixture"), **extra}
    return Generator(name, summary, strategy or name, "autoencoder", settings, **traits)


_GENERATORS = (
    Generator(
        "clustered_gmm",
        "Ours: a Gaussian mixture for each known cluster, on shared principal axes, from sums.",
        "federated_gmm",
        settings=with_defaults(GMM, cohort=0),
    ),
    Generator(
        "federated_pca",
        "Probabilistic PCA of all users' images, from one round of sums.",
        "federated_pca",
        settings=scoped("model", code_size=_CODE_SIZE),
    ),
    _autoencoder(
        "clustered",
        "One autoencoder for each known cluster, and their mean at the server.",
        _TWO_LEVELS | STAGES,
    ),
    _autoencoder(
        "auto_clustered",
        "The same, with clusters found from each user's mean image.",
        _TWO_LEVELS | _MODELS | {n: s for n, s in STAGES.items() if not n.startswith("privacy")},
    ),
    _autoencoder("fedavg", "One autoencoder for all users.", STAGES),
    _autoencoder(
        "ifca",
        "Users pick among k autoencoders by their loss.",
        _MODELS | _WARM_UP | STAGES,
    ),
    _autoencoder("local", "Each user trains alone.", {}, reference=True),
    _autoencoder(
        "centralized",
        "One autoencoder on all users' images, pooled.",
        _training(batch_size=(25, 128, 256))
        | scoped("training", whole_set=Setting(False, "Train on the whole training set instead.")),
        "local",
        reference=True,
        pooled="clients",
    ),
)


RECONSTRUCTION = (
    Metric("bce", "lower", "Cross-entropy per pixel on each cluster's own held-out mixture."),
    Metric("excess_bce", "lower", "The same, less the images' cross-entropy with themselves."),
    Metric("dominant_class_bce", "lower", "On all held-out images of the cluster's own class."),
    Metric("all_classes_bce", "lower", "On all held-out images."),
    Metric("code_size", None, "Entries of the code behind those reconstructions."),
    Metric("compression_ratio", None, "Pixels for each entry of a code."),
)
BY_CLUSTER = (
    Metric("cluster_kernel_distance", "lower", "kernel_distance on each cluster's own images."),
    Metric("cluster_frechet_distance", "lower", "The same for frechet_distance."),
)
CLUSTERING = (
    Metric("adjusted_rand_index", "higher", "Agreement of the found clusters with the true ones."),
    Metric("cluster_accuracy", "higher", "Share of users placed right, under the best matching."),
)


class ClusteredSpec(BenchmarkSpec):
    name = "clustered_fashion_mnist"
    version = 2
    training_version = 1
    summary = (
        "Should clusters of users with unlike images share one autoencoder, or have their own?"
    )
    datasets = {
        "fashion_mnist": "Fashion-MNIST: found on this machine, or downloaded.",
        "mnist": "MNIST: found in the data folder, or downloaded.",
        "digits": "scikit-learn's 8×8 digits; needs no download.",
    }
    offline_dataset = "digits"
    settings = _SETTINGS
    generators = _GENERATORS
    default_generators = (
        "clustered_gmm",
        "federated_pca",
        "clustered",
        "auto_clustered",
        "fedavg",
        "local",
    )
    metrics = (
        *BY_CLUSTER,
        *RECONSTRUCTION,
        Metric("server_bce", "lower", "Of the server's one model, on all clusters' mixtures."),
        *CLUSTERING,
        *SAMPLE_QUALITY,
        *WORST_CLIENT,
        *COPYING,
        LEAST_EPSILON,
        Metric("bytes_user_cluster", "lower", "Traffic on the users' links, both ways."),
        Metric("bytes_cluster_server", "lower", "Traffic between clusters and server, both ways."),
        EXAMPLES_SEEN,
    )
    columns = (
        MetricColumn("cluster_kernel_distance", "cluster MMD"),
        MEMORISATION_COLUMN,
        MetricColumn("bce", "BCE", ".4f"),
        MetricColumn("code_size", "code", ".0f"),
        MetricColumn("excess_bce", "excess", ".4f"),
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("coverage", "coverage", ".2f"),
        MetricColumn("adjusted_rand_index", "ARI", ".2f"),
    )
    curve = "bce"
    model_settings = _training() | for_user_model(*_STRATEGIES) | _MODELS | _WARM_UP
