"""The data sets, rows and columns of `federated_images`."""

from fedgenbench.benchmarks.core.specs import MetricColumn
from fedgenbench.benchmarks.metrics.specs import MEMORISATION_COLUMN
from fedgenbench.benchmarks.suite.images import spec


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
    settings = spec.SCORING
    generators = (*spec.ROWS, spec.FEDAVG_VAE, spec.REAL_DATA)
    default_generators = (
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
