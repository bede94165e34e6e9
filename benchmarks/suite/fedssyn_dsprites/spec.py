"""The settings, rows and metrics of `fedssyn_dsprites`."""

import dataclasses

from fedgenbench.benchmarks.core.privacy import NOISE
from fedgenbench.benchmarks.core.settings import Setting, scoped, with_defaults
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Metric, MetricColumn
from fedgenbench.benchmarks.metrics.specs import (
    COPYING,
    EXAMPLES_SEEN,
    FEATURES,
    LEAST_EPSILON,
    MEMORISATION_COLUMN,
    SAMPLE_QUALITY,
    TO_TARGET,
    TRAINED_ON_SAMPLES,
    WORST_CLIENT,
)
from fedgenbench.benchmarks.training.hyperparameters import (
    AVERAGING,
    CHECKPOINTS,
    SPLIT,
    STAGES,
    declare,
    for_user_model,
    sampling_rule,
)

_SETTINGS = {
    **scoped(
        "clients",
        size=Setting(2000, "Real images of each client.", minimum=2, smoke=64, paper=55_296),
        fraction=Setting(1.0, "The leading share of them that generators see.", above=0, maximum=1),
    ),
    **scoped(
        "synthetic",
        count=Setting(500, "Images that each client makes.", minimum=1, smoke=16, paper=13_824),
        shuffle=Setting(True, "Pool, shuffle and deal them; if false, each client keeps its own."),
        form=Setting(
            "binary", "Thresholded, as decoded, or drawn.", choices=("binary", "grey", "bernoulli")
        ),
        checkpoint=Setting(1.0, "Stop generators at this share of training.", choices=CHECKPOINTS),
    ),
    **declare(
        "downstream",
        rounds=(3, 30, 100),
        local_steps=(2, 20, 0),
        local_epochs=(0, 0, 10),
        batch_size=(16, 16, 128),
        learning_rate=(0.1, 0.1, 0.05),
        rate_decay=0.0,
        participation=1.0,
    ),
    **scoped(
        "downstream",
        algorithm=Setting(
            "fedavg",
            "Trains the shape classifier.",
            choices=("fedavg", "fedprox", "scaffold", "feddyn", "fedpvr"),
        ),
        classifier=Setting(
            "centered",
            "Convolutions and a maximum, on the window around the centroid or on the whole image "
            "(pooled); or convolutions and a dense layer.",
            choices=("centered", "pooled", "dense"),
            paper="pooled",
        ),
        proximal_strength=Setting(0.01, "FedProx's λ.", minimum=0),
        alpha=Setting(0.01, "FedDyn's α.", above=0),
        corrected_layers=Setting(1, "How many of the last layers FedPVR corrects.", minimum=0),
        target=Setting(0.8, "The accuracy behind rounds_to_target.", above=0, maximum=1),
    ),
    **scoped(
        "evaluation",
        split=SPLIT,
        features=FEATURES,
        images=Setting(1000, "Held-out images a client, at most.", minimum=2, smoke=32, paper=6144),
        accuracy_images=Setting(
            100, "Those of them that score the classifier.", minimum=1, smoke=10, paper=6144
        ),
        samples=Setting(
            250, "Those compared with as many samples.", minimum=2, smoke=16, paper=833
        ),
        likelihood_images=Setting(32, "Those behind elbo and nll.", minimum=1, smoke=4, paper=500),
        importance_draws=Setting(
            10, "Draws behind nll.", minimum=1, maximum=1_000_000, smoke=2, paper=5000
        ),
        classifier_steps=Setting(
            500, "Steps behind train_on_synthetic_accuracy.", minimum=1, smoke=10, paper=10_000
        ),
        dci=Setting(False, "Compute the DCI scores, which is slow.", paper=True),
    ),
}

_LATENT_SIZE = Setting(10, "The length of a code.", minimum=1)

_BETA_VAE = scoped(
    "model",
    latent_size=_LATENT_SIZE,
    objective=Setting("capacity", "R + γ|K − C|, or R + βK.", choices=("capacity", "beta")),
    beta=Setting(4.0, "β; only the beta objective uses it.", minimum=0),
    gamma=Setting(100.0, "γ of the capacity objective.", minimum=0),
    capacity=Setting(20.0, "The final C, in nats.", minimum=0),
    capacity_ramp=Setting(1 / 15, "The share of training over which C climbs.", above=0, maximum=1),
    output_bias=Setting(-3.0, "The first bias of the pixels' logits.", paper=0.0),
)


def _sampling(rule: str) -> dict[str, Setting]:
    rules = "model", "class_mean", "gaussian", "mixture"
    return sampling_rule(rule, *(other for other in rules if other != rule))


def _vae_training(rounds: int, steps: int, batch_size: int) -> dict[str, Setting]:
    return declare(
        "training",
        rounds=(2, rounds, 360),
        local_steps=(2, steps, 0),
        local_epochs=(0, 0, 1),
        batch_size=(16, batch_size, 256),
        learning_rate=(1e-3, 1e-3, 5e-4),
        rate_decay=(0.0, 0.3, 0.0),
        optimizer="adam",
    )


_GENERATORS = (
    Generator(
        "fedavg_spatial_vae",
        "Ours: one conditional β-VAE with an explicit position, by FedAvg. The server samples.",
        "fedavg_with_density",
        "spatial_vae",
        {
            **scoped(
                "model",
                latent_size=dataclasses.replace(_LATENT_SIZE, default=5),
                width=Setting(128, "Hidden units.", minimum=1, smoke=16),
                beta=Setting(1.0, "The final weight of the KL term.", minimum=0),
            ),
            **declare(
                "training",
                rounds=(2, 45, 360),
                local_steps=(2, 20, 100),
                local_epochs=0,
                batch_size=(16, 32, 128),
                learning_rate=5e-3,
                beta1=0.5,
                rate_decay=0.3,
                optimizer="adam",
            ),
            **scoped(
                "training",
                beta2=Setting(
                    0.99, "Adam's decay of its second moment.", minimum=0, maximum=0.999999
                ),
            ),
            **scoped(
                "sampling",
                components=Setting(
                    160, "Of each shape's mixture over codes.", minimum=1, maximum=1000, smoke=2
                ),
            ),
            **with_defaults(
                {name: s for name, s in STAGES.items() if not name.startswith("privacy.")},
                compression="int4",
                compression_down="int8",
                server_optimizer="nesterov",
                server_momentum=0.6,
            ),
        },
    ),
    Generator("no_synthetic", "Clients train on their real data alone.", "none", reference=True),
    Generator(
        "real_data",
        "Clients share real images: the ideal generator.",
        "real_images",
        reference=True,
    ),
    Generator(
        "centered_vae",
        "A small dense VAE on each client, on sprites shifted to their centroid.",
        "local",
        "centered_vae",
        {
            **scoped(
                "model", latent_size=_LATENT_SIZE, width=Setting(128, "Hidden units.", minimum=1)
            ),
            **declare(
                "training",
                rounds=(2, 20, 360),
                local_steps=(2, 60, 0),
                local_epochs=(0, 0, 1),
                batch_size=(16, 64, 256),
                learning_rate=2e-3,
                rate_decay=0.3,
                optimizer="adam",
            ),
            **_sampling("mixture"),
        },
    ),
    Generator(
        "beta_vae",
        "The paper's generator: one β-VAE on each client, never averaged.",
        "local",
        "beta_vae",
        {**_BETA_VAE, **_vae_training(20, 35, 16), **_sampling("class_mean")},
    ),
    Generator(
        "fedavg_beta_vae",
        "One β-VAE trained across the clients by FedAvg; each samples around its own codes.",
        "fedavg",
        "beta_vae",
        {
            **_BETA_VAE,
            # Under averaging, the capacity objective needs more rounds than `quick` has.
            "model.objective": dataclasses.replace(
                _BETA_VAE["model.objective"], default="beta", paper="capacity"
            ),
            **_vae_training(60, 10, 8),
            **STAGES,
            **_sampling("mixture"),
        },
    ),
    Generator(
        "centralized",
        "The classifier trains on all real data, pooled.",
        "none",
        reference=True,
        pooled="clients",
    ),
)


LIKELIHOOD = (
    Metric("elbo", "higher", "Evidence lower bound on the client's held-out images, in nats."),
    Metric("nll", "lower", "Importance-weighted negative log-likelihood of the same, in nats."),
)
DCI = (
    Metric("dci_disentanglement", "higher", "Does each code serve one factor?"),
    Metric("dci_completeness", "higher", "Is each factor held by one code?"),
    Metric("dci_informativeness", "higher", "Accuracy of predicting the factors from the codes."),
)
DISENTANGLEMENT = (
    Metric("mig", "higher", "Mutual information gap."),
    Metric("factor_vae_score", "higher", "Accuracy of telling a fixed factor from the codes."),
    *DCI,
)
POOLED = tuple(
    Metric(
        f"pooled_{metric.name}", metric.better, f"{metric.name} over all clients' images together."
    )
    for metric in DISENTANGLEMENT
)
USEFULNESS = (
    *TRAINED_ON_SAMPLES,
    Metric("label_agreement", "higher", "Share of samples with their client's shape and quadrant."),
    Metric(
        "true_shape_share", "higher", "Share of samples that match a sprite of their own shape."
    ),
    Metric("real_true_shape_share", None, "The same for held-out real images."),
    Metric("blank_share", "lower", "Share of samples with no pixel on."),
)
ABOUT_GENERATOR = (
    *SAMPLE_QUALITY,
    *USEFULNESS,
    *WORST_CLIENT,
    *COPYING,
    LEAST_EPSILON,
    *LIKELIHOOD,
    *DISENTANGLEMENT,
    *POOLED,
    EXAMPLES_SEEN,
)
GRADIENTS = (
    Metric("gradient_dissimilarity", "lower", "ζ²: how far clients' gradients lie apart."),
    Metric("gradient_noise", "lower", "σ²: how far a batch's gradient lies from its client's."),
    Metric("gradient_bias", "lower", "δ²: how far the synthetic gradient lies from the real one."),
)


class FedssynSpec(BenchmarkSpec):
    name = "fedssyn_dsprites"
    version = 2
    training_version = 1
    summary = "Do shuffled synthetic sprites help 12 one-shape clients to train a classifier?"
    datasets = {
        "rendered": "dSprites from the built-in renderer; needs no download.",
        "official": "The official dSprites archive, downloaded and verified.",
    }
    offline_dataset = "rendered"
    user_data = "an npz file with the official arrays imgs and latents_classes"
    settings = _SETTINGS | NOISE
    scoring_settings = (
        "evaluation.",
        "downstream.",
        "synthetic.count",
        "synthetic.form",
        "synthetic.shuffle",
    )
    side_settings = (
        "downstream.target",
        "evaluation.classifier_steps",
        "evaluation.dci",
        "evaluation.features",
        "evaluation.importance_draws",
        "evaluation.likelihood_images",
    )
    generators = _GENERATORS
    default_generators = (
        "fedavg_spatial_vae",
        "no_synthetic",
        "real_data",
        "centered_vae",
        "beta_vae",
        "fedavg_beta_vae",
    )
    metrics = (
        Metric("accuracy", "higher", "Of the federated classifier, over its last tenth of rounds."),
        *TO_TARGET,
        *GRADIENTS,
        *ABOUT_GENERATOR,
    )
    columns = (
        MetricColumn("accuracy", "accuracy"),
        MetricColumn("true_shape_share", "true shapes", ".2f"),
        MetricColumn("rounds_to_target", "rounds", ".0f"),
        MetricColumn("frechet_distance", "Fréchet", ".2f"),
        MetricColumn("precision", "precision", ".2f"),
        MetricColumn("recall", "recall", ".2f"),
        MEMORISATION_COLUMN,
    )
    curve = "accuracy"
    model_settings = _vae_training(20, 50, 32) | for_user_model("local", *AVERAGING)
    sampling_rules = ("mixture", "model", "class_mean", "gaussian")
    weighted_mean = False
