"""The rows, settings and metrics that the two image benchmarks share."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from fedgenbench.benchmarks.core.settings import (
    Setting,
    Settings,
    scoped,
    turns_on,
    with_defaults,
    with_full_names,
)
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Metric
from fedgenbench.benchmarks.metrics.specs import (
    COPYING,
    EXAMPLES_SEEN,
    FEATURES,
    LEAST_EPSILON,
    SAMPLE_QUALITY,
    TRAINED_ON_SAMPLES,
    WORST_CLIENT,
)
from fedgenbench.benchmarks.training.hyperparameters import (
    AVERAGING,
    CONTROLS,
    IMAGE_UNITS,
    SPLIT,
    STAGES,
    declare,
    for_user_model,
    privacy_unit,
    private_training,
    sampling_rule,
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


def _cohort(clients: int) -> dict[str, Setting]:
    return scoped(
        "training",
        cohort=Setting(clients, "Clients drawn for a round, at most; 0 for all.", minimum=0),
        participation=Setting(0.0, "Their share, in place of cohort.", minimum=0, maximum=1),
    )


def _taking_part(clients: int) -> dict[str, Setting]:
    text = "Clients that take part, at most; 0 for all."
    return scoped("training", cohort=Setting(clients, text, minimum=0))


def _tuned(settings: Mapping[str, Setting], **by_dataset: Settings) -> dict[str, Setting]:
    """With other defaults on some data sets, and on users' images that resemble them."""
    tuned = dict(settings)
    for dataset, values in by_dataset.items():
        for name, value in with_full_names(values, settings).items():
            datasets = {**tuned[name].datasets, dataset: value}
            tuned[name] = dataclasses.replace(tuned[name], datasets=datasets)
    return tuned


def _at_paper(settings: Mapping[str, Setting], **values: Any) -> dict[str, Setting]:
    named = with_full_names(values, settings).items()
    return {**settings, **{n: dataclasses.replace(settings[n], paper=value) for n, value in named}}


def training(
    rounds: tuple[int, int], steps: int, batch_size: int, rate: float, **controls: Any
) -> dict[str, Setting]:
    """`rounds` are those of `quick` and `paper`."""
    schedule = declare(
        "training",
        rounds=(2, *rounds),
        local_steps=(2, steps, steps),
        local_epochs=0,
        batch_size=(16, batch_size, batch_size),
        learning_rate=rate,
        rate_decay=0.3,
        optimizer="adam",
    )
    chosen = {f"training.{name}": CONTROLS[f"training.{name}"] for name in controls}
    return schedule | with_defaults(chosen, **controls)


def _stages(cohort: int, **defaults: Any) -> dict[str, Setting]:
    return with_defaults(STAGES, **defaults) | _cohort(cohort)


def _changed(row: Generator, **defaults: Any) -> dict[str, Setting]:
    """Those of a row's settings that are named. A tuple has the values of `quick` and `paper`."""
    changed = {}
    for name, value in with_full_names(defaults, row.settings).items():
        quick, paper = value if isinstance(value, tuple) else (value, None)
        changed[name] = dataclasses.replace(
            row.settings[name], default=quick, paper=paper, datasets={}
        )
    return changed


def _with_dp_sgd(row: Generator, **defaults: Any) -> Generator:
    """Noise calls for a small network, and for few steps on large batches."""
    row = dataclasses.replace(row, settings={**row.settings, **private_training(*IMAGE_UNITS)})
    plain = {"compression": "none", "server_optimizer": "sgd", "server_momentum": 0.9, "cohort": 0}
    schedule = {"rounds": (300, 2000), "sampling": (0.007, 0.02), "learning_rate": 2.5e-3}
    private = _tuned(
        _changed(row, **plain | schedule | {"rate_decay": 0.5, "hidden_size": 64} | defaults),
        mnist_writers={"cohort": 20, "sampling": 0.2},
        eurosat={"sampling": 0.05},
        digits={"sampling": 0.3},
    )
    idle = _changed(row, local_steps=row.settings["training.local_steps"].default)
    return dataclasses.replace(row, when_private={"image": private | idle})


def network(**others: Setting) -> dict[str, Setting]:
    return scoped(
        "model",
        width=Setting(16, "Channels for each patch of the image.", minimum=1),
        hidden_size=Setting(256, "Units in the dense layers.", minimum=2, smoke=32),
        **others,
    )


MARGIN = Setting(0.3, "How far pure black and white move outwards.", minimum=0, maximum=1)
_FLOW = network(
    blocks=Setting(3, "Residual blocks between them.", minimum=1, maximum=1000, smoke=1),
    steps=Setting(20, "Steps from noise to a sample.", minimum=1, maximum=100_000, smoke=2),
    margin=MARGIN,
)
_GAN = network(
    latent_size=Setting(32, "The length of the noise.", minimum=1),
    gamma=Setting(0.3, "The weight of the penalty on the critic's slope.", minimum=0),
)
_VAE = network(
    latent_size=Setting(16, "The length of a code.", minimum=1),
    components=Setting(10, "Of each class's prior.", minimum=1),
    beta=Setting(0.3, "The weight of the KL term.", minimum=0),
)
GMM = _tuned(
    scoped(
        "model",
        code_size=Setting(128, "Principal axes.", minimum=1, maximum=4096, smoke=16, paper=256),
        components=Setting(100, "Of all classes' mixtures together.", minimum=1, paper=400),
        margin=MARGIN,
        texture=Setting(0.0, "The share of the finer detail to add.", minimum=0, maximum=1),
    )
    | scoped(
        "training", rounds=Setting(12, "One of PCA, and then of EM.", minimum=1, smoke=3, paper=40)
    )
    | _taking_part(50),
    mnist_writers={"cohort": 100},
    eurosat={"texture": 1.0, "code_size": 256},
    digits={"texture": 1.0},
)
_SERVER_STEPS = scoped(
    "training", server_steps=Setting(6, "The server's steps of the generator.", minimum=1)
)
_MOMENTUM = {"compression": "int8", "server_optimizer": "nesterov", "server_momentum": 0.6}
_ADVERSARIAL = {"beta1": 0.5, "beta2": 0.99}
# Small clients drift, so more of them take fewer and shorter steps.
_MANY_CLIENTS = {"cohort": 6, "local_steps": 20, "learning_rate": 1e-3}
ALONE = _tuned(_taking_part(30), mnist_writers={"cohort": 10})


def _flow(steps: int, on_digits: int) -> dict[str, Setting]:
    """A wide network would learn few images by heart."""
    schedule = training((100, 300), steps, 64, 1.5e-3, beta2=0.99, ema_decay=0.85)
    few_images = {"local_steps": on_digits, "hidden_size": 64}
    larger = {"hidden_size": 512, "steps": 30, "learning_rate": 1e-3, "ema_decay": 0.95}
    settings = _at_paper(_FLOW | with_defaults(schedule, rate_decay=0.6), **larger)
    return _tuned(settings, digits=few_images)


def _vae(rounds: tuple[int, int], steps: int, on_digits: int) -> dict[str, Setting]:
    """On few images, a long training or a rich prior would learn them by heart."""
    few_images = {"local_steps": on_digits, "components": 2, "beta": 0.1, "latent_size": 32}
    return _tuned(_VAE | training(rounds, steps, 64, 3e-3, beta2=0.99), digits=few_images)


def vae(steps: int, on_digits: int) -> dict[str, Setting]:
    """The settings of `fedavg_vae`'s model, for so many steps a round."""
    return _vae((80, 1400), steps, on_digits) | sampling_rule("model", "gaussian", "mixture")


_FEDAVG_VAE = Generator(
    "fedavg_vae",
    "One VAE with a prior for each class, by FedAvg.",
    "fedavg",
    "patch_vae",
    _tuned(vae(40, 10) | _stages(3, **_MOMENTUM), mnist_writers=_MANY_CLIENTS),
)

FEDAVG_VAE = _with_dp_sgd(_FEDAVG_VAE)
_DIFFUSION = Generator(
    "fedavg_diffusion",
    "One flow from noise to images, by FedAvg, with a moving average of its weights.",
    "fedavg",
    "flow",
    _tuned(
        _flow(40, 15) | _at_paper(_stages(3, **_MOMENTUM), cohort=4, compression="float16"),
        mnist_writers=_MANY_CLIENTS,
    ),
)
_FEDGAN = Generator(
    "fedgan",
    "FedGAN: clients train both players of a GAN, and both are averaged.",
    "fedavg",
    "patch_gan",
    _tuned(
        _GAN
        | training((150, 900), 20, 64, 3e-3, **_ADVERSARIAL, ema_decay=0.9)
        | _stages(2, compression="int8"),
        mnist_writers={"cohort": 4, "local_steps": 10},
        digits={"local_steps": 10},
    ),
)
_FEDAVG_GAN = Generator(
    "fedavg_gan",
    "FedAvg-GAN: clients train the critic, and the server the generator.",
    "server_generator",
    "patch_gan",
    _GAN
    | training((420, 2500), 6, 64, 3e-3, **_ADVERSARIAL, ema_decay=0.97)
    | _SERVER_STEPS
    | privacy_unit("client")
    | _stages(2, compression="int8"),
)
_DP_FEDAVG_GAN = {
    "rounds": (300, 2000),
    "cohort": 20,
    "local_steps": 1,
    "server_steps": 1,
    "learning_rate": 1e-3,
    "clip_norm": 0.15,
    "width": 8,
    "hidden_size": 64,
    "ema_decay": 0.9,
}

ROWS = (
    _with_dp_sgd(_DIFFUSION, blocks=1, steps=10),
    Generator(
        "federated_gmm",
        "A Gaussian mixture for each class, on principal axes, from sums alone.",
        "federated_gmm",
        settings=GMM,
    ),
    _with_dp_sgd(_FEDGAN),
    dataclasses.replace(
        _FEDAVG_GAN, when_private={"client": _changed(_FEDAVG_GAN, **_DP_FEDAVG_GAN)}
    ),
    Generator(
        "fedcvae",
        "FedCVAE: each client trains a VAE alone, and uploads its decoder once.",
        "ensemble",
        "patch_vae_with_local_encoder",
        _tuned(
            _vae((20, 100), 50, 6) | _taking_part(10),
            mnist_writers={"cohort": 40, "local_steps": 12, "components": 1},
            digits={"components": 1},
        ),
    ),
    Generator("class_means", "The mean image of each class.", "class_means", reference=True),
    Generator(
        "local_diffusion",
        "fedavg_diffusion's model on each client alone, for about as many steps in all.",
        "local",
        "flow",
        _flow(12, 5) | ALONE,
        reference=True,
    ),
    Generator(
        "centralized_diffusion",
        "The same model on all images, pooled, for as many steps.",
        "local",
        "flow",
        _flow(120, 45),
        reference=True,
        pooled="clients",
    ),
)
"""With `FEDAVG_VAE` and `REAL_DATA`, those of both benchmarks."""

REAL_DATA = Generator(
    "real_data", "Copies the training images: the ideal generator.", "real_images", reference=True
)

USER_TRAINING = training((40, 200), 20, 32, 2e-3)


def asks_for_privacy(overrides: Settings) -> bool:
    return turns_on(overrides, "privacy.epsilon", STAGES["privacy.epsilon"])


class ImageSpec(BenchmarkSpec):
    scoring_settings = ("evaluation.", "synthetic.")
    side_settings: Sequence[str] = (
        "evaluation.classifier",
        "evaluation.classifier_steps",
        "evaluation.importance_draws",
        "evaluation.likelihood_images",
    )
    metrics = (
        *SAMPLE_QUALITY,
        *TRAINED_ON_SAMPLES,
        Metric("nll", "lower", "Negative log-likelihood of a client's held-out images, in nats."),
        *WORST_CLIENT,
        *COPYING,
        LEAST_EPSILON,
        EXAMPLES_SEEN,
    )
    model_settings = (
        USER_TRAINING
        | for_user_model(*AVERAGING, "local", "server_generator", "ensemble")
        | _SERVER_STEPS
        | _cohort(10)
        | private_training(*IMAGE_UNITS)
    )
