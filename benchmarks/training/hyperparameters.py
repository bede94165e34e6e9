"""The settings that generators share, and the checks that they fit together."""

import functools
import pkgutil
from collections.abc import Mapping, Sequence, Set
from typing import Any

from fedgenbench.benchmarks.core import frameworks, privacy
from fedgenbench.benchmarks.core.settings import Setting, Settings, scoped
from fedgenbench.benchmarks.core.specs import Generator
from fedgenbench.data.errors import InputError

STRATEGIES = {
    "local": "federated.algorithms.local:Local",
    "fedavg": "federated.algorithms.averaging.fedavg:FedAvg",
    "fedprox": "federated.algorithms.averaging.fedprox:FedProx",
    "scaffold": "federated.algorithms.averaging.scaffold:Scaffold",
    "fedpvr": "federated.algorithms.averaging.scaffold:FedPvr",
    "feddyn": "federated.algorithms.averaging.feddyn:FedDyn",
    "server_generator": "federated.algorithms.averaging.server_generator:ServerGenerator",
    "ensemble": "federated.algorithms.images.ensemble:Ensemble",
    "clustered": "federated.algorithms.clustered.two_level:Clustered",
    "auto_clustered": "federated.algorithms.clustered.auto_clustered:AutoClustered",
    "ifca": "federated.algorithms.clustered.ifca:Ifca",
}
"""Those that a setting can choose, by their names."""

SPLIT = Setting("test", "Choose settings on validation.", choices=("test", "validation"))

CHECKPOINTS = (0.1, 0.25, 0.5, 1.0)
"""The shares of training at which Fedssyn keeps a generator, and can stop it."""

IMAGE_UNITS = "image", "client"

SCHEDULE = scoped(
    "training",
    rounds=Setting(1, "Rounds of training.", minimum=1),
    local_steps=Setting(0, "Steps of a client in a round; 0 to count in epochs.", minimum=0),
    local_epochs=Setting(0, "Epochs (of whole batches) a round; 0 to count in steps.", minimum=0),
    batch_size=Setting(1, "Examples in a step.", minimum=1),
    learning_rate=Setting(1e-3, "The clients' learning rate.", above=0),
    rate_decay=Setting(0.0, "The last share of rounds, in which it falls.", minimum=0, maximum=1),
)
_CONTROLS = scoped(
    "training",
    optimizer=Setting("sgd", "The clients'.", choices=("adam", "sgd", "adamw", "rmsprop", "muon")),
    beta1=Setting(0.9, "Adam's and Muon's decay of the first moment.", minimum=0, maximum=0.999),
    beta2=Setting(0.999, "Adam's decay of its second moment.", minimum=0, maximum=0.999999),
    weight_decay=Setting(0.0, "Decoupled, as in AdamW; for adamw, 0 means 0.01.", minimum=0),
    clip_norm=Setting(0.0, "The longest gradient of a group; 0 for no limit.", minimum=0),
    schedule=Setting("linear", "cosine replaces rate_decay.", choices=("linear", "cosine")),
    rate_warmup=Setting(0.0, "The share of steps in which the rate rises.", minimum=0, maximum=0.9),
    ema_decay=Setting(0.0, "Of the moving average that is sampled.", minimum=0, maximum=0.9999),
)
PRECISION = scoped(
    "training",
    precision=Setting(
        "float32", "bfloat16 is mixed precision, by autocast.", choices=("float32", "bfloat16")
    ),
)
"""Only a `TorchModel` has it."""

_CODECS = "none", "float16", "int8", "int4", "topk"
_SERVERS = "sgd", "momentum", "nesterov", "adam", "yogi"
_STAGES = scoped(
    "stages",
    compression=Setting("none", "Encodes the clients' changes.", choices=_CODECS),
    compression_down=Setting("same", "Encodes the server's weights.", choices=("same", *_CODECS)),
    topk_share=Setting(0.05, "The share of entries that topk sends.", above=0, maximum=1),
    server_optimizer=Setting("sgd", "Follows the mean change.", choices=_SERVERS),
    server_rate=Setting(0.0, "Its rate; 0 for 1, or for 0.01 with adam and yogi.", minimum=0),
    server_momentum=Setting(0.9, "Of all but sgd.", minimum=0, maximum=0.999),
    dropout=Setting(0.0, "The chance that a drawn client never answers.", minimum=0, maximum=1),
)
COHORTS = scoped(
    "training",
    participation=Setting(1.0, "The share of clients drawn for a round.", above=0, maximum=1),
    cohort=Setting(0, "The most clients that train together; 0 for all.", minimum=0),
)
BUDGET = scoped(
    "privacy",
    epsilon=Setting(0.0, "The ε of the guarantee; 0 for no privacy.", minimum=0, maximum=1000),
    delta=Setting(1e-5, "Its δ.", minimum=1e-30, maximum=0.1),
)
TRAINING = (
    SCHEDULE
    | _CONTROLS
    | _STAGES
    | scoped(
        "privacy", clip_norm=Setting(0.1, "The longest gradient or change under privacy.", above=0)
    )
)
SHARED = TRAINING | COHORTS | BUDGET
"""The usual `row_settings` of a benchmark."""

GROUPS = {
    "controls": [*SCHEDULE, *_CONTROLS],
    "stages": [*_STAGES, "training.participation"],
    "privacy": [*BUDGET, *(f"privacy.{n}" for n in ("clip_norm", "unit", "sampling", "private"))],
}
"""What a row's `has` can name. It gets those that its benchmark's `row_settings` declare."""

_LOCAL_WORK = "training.local_steps", "training.local_epochs", "training.batch_size"


def imported(reference: str) -> Any:
    frameworks.require_tensorflow()
    return pkgutil.resolve_name(f"fedgenbench.{reference}")


def strategy_of(generator: Generator, settings: Settings) -> Any:
    """Its `Protocol` subclass; the empty base class if it has none."""
    name = settings.get("training.strategy", "")
    chosen = imported(STRATEGIES.get(name, "federated.api.protocol:Protocol"))
    if generator.strategy and "training.strategy" in generator.settings:
        return _on_top_of(generator.strategy, chosen)
    return generator.strategy or chosen


@functools.cache
def _on_top_of(own: Any, chosen: Any) -> Any:
    """A row's own additions to FedAvg, over another variant of it."""
    if issubclass(own, chosen):
        return own
    members = {"settings": chosen.settings | own.settings, "__module__": own.__module__}
    return type(own.__name__, (own, chosen), members)


def full_name(name: str) -> str:
    """That of a setting which a class declares."""
    return name if "." in name else f"model.{name}"


def declared_by(kind: Any) -> dict[str, Setting]:
    """A class's settings, by their full names. A bare value stands for a setting's default."""
    return {
        full_name(name): value if isinstance(value, Setting) else Setting(value)
        for name, value in kind.settings.items()
    }


def budget(shared: Mapping[str, Setting], units: Sequence[str]) -> dict[str, Setting]:
    """The settings of a protocol that is always private. The first unit is the default."""
    unit = Setting(units[0], "What the guarantee hides.", choices=units)
    return scoped(
        "privacy",
        epsilon=Setting(1.0, "The ε of the guarantee.", minimum=0.01, maximum=1000),
        delta=shared["privacy.delta"],
        unit=unit,
    )


def sampling_rule(default: str, *others: str) -> dict[str, Setting]:
    text = "The model's own sampler, or a density fitted to the codes of its training images."
    return scoped("sampling", rule=Setting(default, text, choices=(default, *others)))


def in_torch(model: object) -> bool:
    return getattr(model, "_in_torch", False)


def has_latents(model: object) -> bool:
    return hasattr(model, "encode") and hasattr(model, "decode")


def has_sampler(model: Any) -> bool:
    return model.sample.__module__ not in (
        "fedgenbench.models.base",
        "fedgenbench.models.torch_base",
    )


def by_dp_sgd(settings: Settings) -> bool:
    """Clipping a client's change would not hide one row."""
    private = privacy.asked_by(settings)
    return bool(private and private.unit != "client" and "privacy.clip_norm" in settings)


def check_pooled_work(generator: Generator, settings: Settings) -> None:
    """A reference row that pools data would take as few steps as a single client does."""
    if generator.pooled and settings.get("training.local_steps"):
        raise InputError(
            f"{generator.name} pools data, so it must count its work in epochs. Leave it out, or "
            "training.local_steps."
        )


def _stages_in_use(settings: Settings) -> list[str]:
    names = *_STAGES, "training.participation", "privacy.epsilon", "privacy.clip_norm"
    return [name for name in names if settings.get(name) not in (None, 0, SHARED[name].default)]


def check(generator: Generator, settings: Settings, given: Set[str]) -> None:
    """Refuses training settings that contradict each other, or that would have no effect."""
    check_local_work(settings, "training")
    strategy, rule = strategy_of(generator, settings), settings.get("sampling.rule", "model")
    name, used = settings.get("training.strategy", generator.name), _stages_in_use(settings)
    if "training.cohort" in (given := _changed(generator, settings, given)):
        if settings.get("training.participation"):
            raise InputError("Set training.cohort or training.participation, and not both.")
        if strategy.trains_alone and not generator.strategy:
            raise InputError(
                f"training.cohort has no effect: each client trains {generator.name} alone."
            )
    idle = [n for n in used if strategy.trains_alone or n != "training.participation"]
    if idle and strategy.one_cohort:
        raise InputError(
            f"{idle[0]} needs --set training.strategy=fedavg: {name} averages nothing."
        )
    if strategy.personalised is False and rule != "model":
        raise InputError(f"The server samples {name}, so it needs --set sampling.rule=model.")
    if rule == "model" and "sampling.rule" in given and not has_sampler(generator.model):
        raise InputError(f"{generator.name} has no `sample`, so choose another sampling.rule.")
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


def check_private_training(generator: Generator, settings: Settings, given: Set[str]) -> None:
    unit, strategy = settings.get("privacy.unit"), strategy_of(generator, settings)
    name = settings.get("training.strategy", generator.name)
    if by_dp_sgd(settings):
        staged = [name for name in _stages_in_use(settings) if name.startswith("stages.")]
        other = ["its own round" if generator.strategy else name]
        other *= strategy is not imported(STRATEGIES["fedavg"])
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
    if strategy.never_private:
        raise InputError(
            f"{name} {strategy.never_private}. So it cannot be private. Choose another generator "
            "or strategy."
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
