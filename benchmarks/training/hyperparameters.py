"""The settings that every gradient-trained generator has."""

import dataclasses
from collections.abc import Set

from fedgenbench.benchmarks.core import privacy
from fedgenbench.benchmarks.core.settings import NO_STAGES, Setting, Settings, scoped
from fedgenbench.benchmarks.core.specs import Generator
from fedgenbench.data.errors import InputError

_TRAINING = {
    "rounds": Setting(1, "Rounds of training.", minimum=1),
    "local_steps": Setting(0, "Steps of a client in a round; 0 to count in epochs.", minimum=0),
    "local_epochs": Setting(
        0, "Epochs (of whole batches) a round; 0 to count in steps.", minimum=0
    ),
    "batch_size": Setting(1, "Examples in a step.", minimum=1),
    "learning_rate": Setting(1e-3, "The clients' learning rate.", above=0),
    "rate_decay": Setting(
        0.0, "The closing share of rounds over which it falls to 0.", minimum=0, maximum=1
    ),
    "optimizer": Setting(
        "adam", "The clients' optimiser.", choices=("adam", "sgd", "adamw", "rmsprop")
    ),
    "beta1": Setting(0.9, "Adam's decay of its first moment.", minimum=0, maximum=0.999),
    "participation": Setting(1.0, "The share of clients drawn for a round.", above=0, maximum=1),
}


SPLIT = Setting("test", "Choose settings on validation.", choices=("test", "validation"))


CHECKPOINTS = (0.1, 0.25, 0.5, 1.0)
"""The shares of training at which Fedssyn keeps a generator, and can stop it."""

_CODECS = "none", "float16", "int8", "int4", "topk"

STAGES = {
    **scoped("training", participation=_TRAINING["participation"]),
    **scoped(
        "stages",
        compression=Setting("none", "Encodes the clients' changes.", choices=_CODECS),
        compression_down=Setting(
            "same", "Encodes the server's weights.", choices=("same", *_CODECS)
        ),
        topk_share=Setting(0.05, "The share of entries that topk sends.", above=0, maximum=1),
        server_optimizer=Setting(
            "sgd",
            "Follows the mean change.",
            choices=("sgd", "momentum", "nesterov", "adam", "yogi"),
        ),
        server_rate=Setting(0.0, "Its rate; 0 for 1, or for 0.01 with adam and yogi.", minimum=0),
        server_momentum=Setting(0.9, "Of all but sgd.", minimum=0, maximum=0.999),
        dropout=Setting(0.0, "The chance that a drawn client never answers.", minimum=0, maximum=1),
    ),
    **scoped(
        "privacy",
        epsilon=Setting(0.0, "The ε of the guarantee; 0 for no privacy.", minimum=0, maximum=1000),
        delta=Setting(1e-5, "Its δ.", minimum=1e-30, maximum=0.1),
        clip_norm=Setting(0.1, "The longest gradient or change under privacy.", above=0),
    ),
}
"""For every row whose clients average one model's weights."""

IMAGE_UNITS = "image", "client"
_LOCAL_WORK = "training.local_steps", "training.local_epochs", "training.batch_size"

AVERAGING = "fedavg", "fedprox", "scaffold", "feddyn"
"""The strategies that train one shared model, and suit any."""

CONTROLS = scoped(
    "training",
    beta1=_TRAINING["beta1"],
    beta2=Setting(0.999, "Adam's decay of its second moment.", minimum=0, maximum=0.999999),
    weight_decay=Setting(0.0, "Decoupled, as in AdamW; for adamw, 0 means 0.01.", minimum=0),
    clip_norm=Setting(0.0, "The longest gradient of a group; 0 for no limit.", minimum=0),
    schedule=Setting(
        "linear", "linear follows rate_decay; cosine replaces it.", choices=("linear", "cosine")
    ),
    rate_warmup=Setting(
        0.0, "The first share of steps, in which it rises.", minimum=0, maximum=0.9
    ),
    ema_decay=Setting(
        0.0,
        "Samples come from a moving average over rounds; 0 for none.",
        minimum=0,
        maximum=0.9999,
    ),
)

_NEVER_PRIVATE = {
    "auto_clustered": "sends mean images without noise",
    "scaffold": "needs the exact mean of its clients' gradients, which clipping and noise destroy",
    "fedweit": "passes each client's task weights to the others one by one, so no sum hides them",
    "task_mixture": "passes each client's task weights to the others one by one",
    "fedavg_with_density": "fits a density to its clients' codes without noise",
}


def for_user_model(*strategies: str) -> dict[str, Setting]:
    """What a user's model can be trained by, the default first, and the settings of all of them."""
    strategy = Setting(strategies[0], "How the clients train it.", choices=strategies)
    strength = Setting(0.01, "FedProx's μ.", minimum=0)
    return {
        **scoped("training", strategy=strategy),
        **CONTROLS,
        **scoped("penalty", strength=strength, alpha=Setting(0.01, "FedDyn's α.", above=0)),
        **STAGES,
    }


def privacy_unit(*units: str) -> dict[str, Setting]:
    """The first is the default."""
    return scoped("privacy", unit=Setting(units[0], "What the guarantee hides.", choices=units))


def private_training(*units: str) -> dict[str, Setting]:
    """For a model of images, which trains by DP-SGD for each image, or else by DP-FedAvg."""
    sampling = Setting(0.05, "DP-SGD's chance that an image joins a batch.", above=0, maximum=1)
    return privacy_unit(*units) | scoped("privacy", sampling=sampling)


def always_private(*units: str) -> dict[str, Setting]:
    epsilon = Setting(1.0, "The ε of the guarantee.", minimum=0.01, maximum=1000)
    return scoped("privacy", epsilon=epsilon, delta=STAGES["privacy.delta"]) | privacy_unit(*units)


def by_dp_sgd(settings: Settings) -> bool:
    """Clipping a client's change would not hide one row."""
    private = privacy.asked_by(settings)
    return bool(private and private.unit != "client" and "privacy.clip_norm" in settings)


def declare(prefix: str, **values: object) -> dict[str, Setting]:
    """Declares the named settings. A value is one for all presets, or (smoke, quick, paper)."""
    declared = {}
    for name, value in values.items():
        smoke, quick, paper = value if isinstance(value, tuple) else (value,) * 3
        declared[name] = dataclasses.replace(
            _TRAINING[name], default=quick, smoke=smoke, paper=paper
        )
    return scoped(prefix, **declared)


def sampling_rule(default: str, *others: str) -> dict[str, Setting]:
    text = "The model's own sampler, or a density fitted to the codes of its training images."
    return scoped("sampling", rule=Setting(default, text, choices=(default, *others)))


def has_latents(model: object) -> bool:
    return hasattr(model, "encode") and hasattr(model, "decode")


def check_pooled_work(generator: Generator, settings: Settings) -> None:
    """A reference row that pools data would take as few steps as a single client does."""
    if generator.pooled and settings.get("training.local_steps"):
        raise InputError(
            f"{generator.name} pools data, so it must count its work in epochs. Leave it out, or "
            "training.local_steps."
        )


def stages_in_use(settings: Settings) -> list[str]:
    used = [name for name, value in NO_STAGES.items() if settings.get(name, value) != value]
    return [name for name in used if settings[name] and name != "privacy.delta"]


def check(generator: Generator, settings: Settings, given: Set[str]) -> None:
    """Refuses training settings that contradict each other, or that would have no effect."""
    check_local_work(settings, "training")
    if "training.cohort" in (given := _changed(generator, settings, given)):
        _check_cohort(generator, settings)
    used, strategy = stages_in_use(settings), settings.get("training.strategy", generator.strategy)
    if used and strategy == "local":
        raise InputError(f"{used[0]} needs --set training.strategy=fedavg: local sends nothing.")
    if strategy == "ensemble" and (idle := [n for n in used if n != "training.participation"]):
        raise InputError(
            f"{idle[0]} needs --set training.strategy=fedavg: ensemble averages nothing."
        )
    if strategy == "ensemble" and settings.get("sampling.rule", "model") != "model":
        raise InputError("The server samples an ensemble, so it needs --set sampling.rule=model.")
    if used and settings.get("training.form") == "one_batch":
        raise InputError(f"{used[0]} needs training.form=local_epoch, in which weights travel.")
    epsilon = settings.get("privacy.epsilon", 0)
    asked = sorted(name for name in given if name.startswith("privacy."))
    if not epsilon and (idle := [name for name in asked if name != "privacy.epsilon"]):
        raise InputError(f"{idle[0]} gives no privacy without --set privacy.epsilon=NUMBER.")
    if 0 < epsilon < 0.01:
        raise InputError(f"privacy.epsilon is 0, for no privacy, or at least 0.01; not {epsilon}.")
    if epsilon:
        check_private_training(generator, settings, given)


def _changed(generator: Generator, settings: Settings, given: Set[str]) -> set[str]:
    """Leaves out defaults, so that all the settings of a result can be given again."""

    def defaults(setting: Setting) -> list[object]:
        return [setting.default, setting.smoke, setting.paper, *setting.datasets.values()]

    own = generator.settings
    return {name for name in given & own.keys() if settings[name] not in defaults(own[name])}


def _check_cohort(generator: Generator, settings: Settings) -> None:
    if settings.get("training.participation"):
        raise InputError("Set training.cohort or training.participation, and not both.")
    if settings.get("training.strategy") == "local":
        raise InputError(
            f"training.cohort has no effect: each client trains {generator.name} alone."
        )


def check_private_training(generator: Generator, settings: Settings, given: Set[str]) -> None:
    unit = settings.get("privacy.unit", "client")
    strategy = settings.get("training.strategy", generator.strategy)
    if by_dp_sgd(settings):
        staged = [name for name in stages_in_use(settings) if name.startswith("stages.")]
        other = [strategy if isinstance(strategy, str) else "its own round"] * (
            strategy != "fedavg"
        )
        plain = ", or privacy.private=false for no privacy" * ("privacy.private" in settings)
        if idle := [*staged, *sorted(given & {*_LOCAL_WORK}), *other]:
            raise InputError(
                f"By {unit}, {generator.name} trains by DP-SGD: one step a round, on {unit}s drawn "
                f"by privacy.sampling. That has no place for {idle[0]}. Try "
                f"--set privacy.unit=client{plain}."
            )
    elif "privacy.sampling" in given & settings.keys():
        example = "row" if "privacy.private" in settings else "image"
        raise InputError(f"privacy.sampling is for DP-SGD, so it needs unit={example}.")
    if reason := _NEVER_PRIVATE.get(str(strategy)):
        name = strategy if generator.origin else generator.name
        raise InputError(
            f"{name} {reason}. So it cannot be private. Choose another generator or strategy."
        )


def check_local_work(settings: Settings, prefix: str) -> None:
    names = f"{prefix}.local_steps", f"{prefix}.local_epochs"
    if all(name in settings for name in names):
        steps, epochs = (settings[name] for name in names)
        if bool(steps) == bool(epochs):
            raise InputError(
                f"{names[0]} is {steps} and {names[1]} is {epochs}. Local work is counted in one "
                "of them: set that one above 0, and the other to 0."
            )
