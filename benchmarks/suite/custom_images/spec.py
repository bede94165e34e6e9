"""The settings, rows and metrics of `custom_images`."""

from collections.abc import Mapping
from typing import Any

from fedgenbench.benchmarks.core.settings import Setting, scoped
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Metric, MetricColumn
from fedgenbench.benchmarks.metrics.specs import (
    COPYING,
    EXAMPLES_SEEN,
    FEATURES,
    LEAST_EPSILON,
    MEMORISATION_COLUMN,
    SAMPLE_QUALITY,
    TRAINED_ON_SAMPLES,
    WORST_CLIENT,
)
from fedgenbench.benchmarks.training.hyperparameters import (
    AVERAGING,
    SPLIT,
    STAGES,
    declare,
    for_user_model,
    sampling_rule,
)

PARTITION = scoped(
    "clients",
    count=Setting(10, "Unless your images come divided.", minimum=1, maximum=100_000, smoke=3),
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
        importance_draws=Setting(10, "Draws behind nll.", minimum=1, smoke=2, paper=500),
    ),
}

_READING = scoped(
    "images",
    size=Setting(
        0,
        "The side to crop and scale to; 0 keeps equal ones up to 64, else 32.",
        minimum=0,
        maximum=256,
    ),
    colour=Setting("auto", "auto is grey if all images are.", choices=("auto", "grey", "rgb")),
    background=Setting("white", "What shows through transparency.", choices=("white", "black")),
    folders=Setting("auto", "What the outer folders are.", choices=("auto", "classes", "clients")),
    skip_damaged=Setting(False, "Leave out files that cannot be read, and name them."),
)

_TRAINING = declare(
    "training",
    rounds=(2, 40, 200),
    local_steps=(2, 20, 20),
    local_epochs=0,
    batch_size=(16, 32, 32),
    learning_rate=2e-3,
    rate_decay=0.3,
    optimizer="adam",
)

_VAE = scoped(
    "model",
    latent_size=Setting(16, "The length of a code.", minimum=1),
    width=Setting(16, "Channels of the first convolution.", minimum=1),
)


def _vae(
    name: str, summary: str, strategy: str, extra: Mapping[str, Setting], **traits: Any
) -> Generator:
    settings = {**_VAE, **_TRAINING, **sampling_rule("model", "gaussian", "mixture"), **extra}
    return Generator(name, summary, strategy, "conditional_vae", settings, **traits)


_GENERATORS = (
    _vae(
        "fedavg_vae", "One convolutional VAE, told the label, trained by FedAvg.", "fedavg", STAGES
    ),
    Generator(
        "federated_pca",
        "Probabilistic PCA of all images, from one round of sums. It ignores labels.",
        "federated_pca",
        settings=scoped("model", code_size=Setting(32, "The length of a code.", minimum=1)),
        most_pixels=4096,
    ),
    _vae("local", "The same VAE on each client alone.", "local", {}, reference=True),
    _vae(
        "centralized",
        "The same VAE on all images, pooled, for as many steps as ten clients take.",
        "local",
        declare("training", local_steps=(2, 200, 200)),
        reference=True,
        pooled="clients",
    ),
    Generator(
        "real_data",
        "Copies the training images: the ideal generator.",
        "real_images",
        reference=True,
    ),
)


class CustomImagesSpec(BenchmarkSpec):
    name = "custom_images"
    version = 2
    training_version = 1
    summary = "Which generator makes usable images from your own clients' data, and at what cost?"
    datasets = {
        "digits": "scikit-learn's 8×8 digits, to try it out; needs no download.",
        "fashion_mnist": "Fashion-MNIST: found on this machine, or downloaded.",
        "mnist": "MNIST: found in the data folder, or downloaded.",
    }
    offline_dataset = "digits"
    user_data = "a folder of PNG and JPEG files, or an npz file of images, labels and clients"
    settings = _READING | PARTITION | SCORING
    scoring_settings = ("evaluation.", "synthetic.")
    side_settings = (
        "evaluation.classifier_steps",
        "evaluation.importance_draws",
        "evaluation.likelihood_images",
    )
    generators = _GENERATORS
    default_generators = ("fedavg_vae", "local", "real_data")
    metrics = (
        *SAMPLE_QUALITY,
        *TRAINED_ON_SAMPLES,
        Metric("nll", "lower", "Negative log-likelihood of a client's held-out images, in nats."),
        *WORST_CLIENT,
        *COPYING,
        LEAST_EPSILON,
        EXAMPLES_SEEN,
    )
    columns = (
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("precision", "precision", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MetricColumn("train_on_synthetic_accuracy", "accuracy"),
        MEMORISATION_COLUMN,
        MetricColumn("copy_rate", "copies", ".2f"),
    )
    model_settings = _TRAINING | for_user_model(*AVERAGING, "local")
