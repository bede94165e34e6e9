"""The settings, rows and metrics of `custom_images`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self

from fedgenbench.benchmarks.core.privacy import RELEASE
from fedgenbench.benchmarks.core.settings import Setting, Settings, scoped, turns_on, with_defaults
from fedgenbench.benchmarks.core.specs import Generator, MetricColumn
from fedgenbench.benchmarks.metrics.specs import MEMORISATION_COLUMN
from fedgenbench.benchmarks.suite.images import private_rows, spec
from fedgenbench.benchmarks.training.hyperparameters import STAGES, sampling_rule

PARTITION = scoped(
    "clients",
    count=Setting(10, "Unless your images come divided.", minimum=1, maximum=100_000, smoke=3),
    partition=Setting("iid", "How they are dealt.", choices=("iid", "dirichlet", "shards")),
    concentration=Setting(0.5, "Of dirichlet; the lower, the more skewed.", minimum=1e-6),
    shards=Setting(2, "Of shards: how many, each of about one class, a client gets.", minimum=1),
    partition_seed=Setting(0, "All rows and seeds share the partition.", minimum=0, maximum=2**31),
)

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
    classes=Setting("", "Declares the classes, parted by commas, so that none is guessed."),
    sites=Setting("", "Declares the clients likewise."),
    bits=Setting(
        0,
        "How many a 16-bit image uses; 0 to see that for each client.",
        choices=(0, 8, 10, 12, 14, 16),
    ),
    reading=Setting(1, "2 for your images; 1 reads them as version 1 did.", choices=(1, 2)),
)


def _with_earlier(row: Generator, extra: Mapping[str, Setting]) -> Generator:
    """In version 1, the row's model was a convolutional VAE with a standard normal prior."""
    model = {name: row.settings[name] for name in ("model.latent_size", "model.width")}
    settings = model | spec.USER_TRAINING | sampling_rule("model", "gaussian", "mixture")
    earlier = dataclasses.replace(row, model="conditional_vae", settings={**settings, **extra})
    return dataclasses.replace(row, earlier=earlier)


_LOCAL = Generator(
    "local",
    "That VAE on each client alone, for as many steps in all.",
    "local",
    "patch_vae",
    spec.vae(12, 3) | spec.ALONE,
    reference=True,
)
_CENTRALIZED = Generator(
    "centralized",
    "That VAE on all images, pooled, for as many steps.",
    "local",
    "patch_vae",
    spec.vae(120, 30),
    reference=True,
    pooled="clients",
)
_PCA = Generator(
    "federated_pca",
    "Probabilistic PCA of all images, from one round of sums. It ignores labels.",
    "federated_pca",
    settings=scoped("model", code_size=Setting(32, "The length of a code.", minimum=1)),
    most_pixels=4096,
)


class CustomImagesSpec(spec.ImageSpec):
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
    user_data = "a folder of PNG and JPEG files, or an npz or npy file of images"
    settings = _READING | PARTITION | spec.SCORING | RELEASE
    # Where the reading matters, the data differs anyway.
    side_settings = (*spec.ImageSpec.side_settings, "images.reading")
    generators = (
        *spec.ROWS,
        _with_earlier(spec.FEDAVG_VAE, STAGES),
        _with_earlier(_LOCAL, {}),
        _with_earlier(_CENTRALIZED, {}),
        _PCA,
        *private_rows.ROWS,
        spec.REAL_DATA,
    )
    default_generators: Sequence[str] = (
        "fedavg_vae",
        "fedavg_diffusion",
        "federated_gmm",
        "local",
        "real_data",
    )
    columns = (
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("precision", "precision", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MetricColumn("train_on_synthetic_accuracy", "accuracy"),
        MEMORISATION_COLUMN,
        MetricColumn("copy_rate", "copies", ".2f"),
    )

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """Under privacy, the line-up has the private mixture; in a release, nothing else."""
        if self.origin:
            return self
        if dataset not in self.datasets:
            self = self.replace(settings=with_defaults(self.settings, reading=2))
        if turns_on(overrides, "privacy.release", RELEASE["privacy.release"]):
            return self.replace(default_generators=["dp_mixture"])
        if not spec.asks_for_privacy(overrides):
            return self
        return self.replace(default_generators=["fedavg_vae", "dp_mixture", "local", "real_data"])
