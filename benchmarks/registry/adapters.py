"""Checks a user's generator, benchmark or metric, and adapts it to what the runner needs."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from fedgenbench.benchmarks.core import privacy, settings
from fedgenbench.benchmarks.core.settings import Setting, Settings
from fedgenbench.benchmarks.core.specs import (
    KINDS,
    METRIC_INPUTS,
    BenchmarkSpec,
    Generator,
    Metric,
    MetricColumn,
    Plugin,
    inputs_of,
    unknown,
)
from fedgenbench.benchmarks.registry import rows
from fedgenbench.benchmarks.training.hyperparameters import (
    IMAGE_UNITS,
    has_latents,
    has_sampler,
    sampling_rule,
)
from fedgenbench.data.errors import InputError

OWN_LINE_UP = "fedavg_vae", "alone", "real_data"
"""That of a user's benchmark, whose scores may need a model that encodes and decodes."""

B = TypeVar("B", bound=BenchmarkSpec)


def generator(
    benchmark: BenchmarkSpec, plugin: Plugin, others: Sequence[BenchmarkSpec]
) -> Generator:
    """`others` are suggested if the generator does not suit this benchmark."""
    from fedgenbench.federated.algorithms.averaging.custom import Averaging
    from fedgenbench.models.base import GradientTrained

    cls = plugin.value
    kinds, name = kinds_of(plugin), cls.__name__
    if "/" in name or name.startswith("."):  # It names a folder.
        raise InputError(f"{name!r} cannot name a row. Rename your class.")
    _check_pairing(name, kinds, benchmark, others)
    if name in rows.entries(benchmark):
        raise InputError(f"{name} is the name of a built-in generator. Rename your class.")
    strategy, model = (None, cls) if issubclass(cls, GradientTrained) else (cls, None)
    entry: rows.Entry = {}
    if model or issubclass(cls, Averaging):
        model = model or cls.trains
        entry = _entry_of(benchmark, strategy, model)
    elif benchmark.kind != "tables" and not set(cls.privacy_units) <= {*IMAGE_UNITS}:
        raise InputError(f'{name}.privacy_units must list "image", "client" or both.')
    for kind in {model, strategy} - {None}:
        _check_constructor(kind)
        if not isinstance(getattr(kind, "outside_data", ""), str):
            raise InputError(f"{name}.outside_data must be a text that names the data or weights.")
    row = rows.assembled(benchmark, name, entry, strategy, model)
    defaults = {**getattr(model, "defaults", {}), **getattr(cls, "defaults", {})}
    if benchmark.kind == "tables" and "clip_norm" in defaults.keys() - cls.settings.keys():
        raise InputError(f"In {name}.defaults, say training.clip_norm or privacy.clip_norm.")
    return dataclasses.replace(
        row,
        summary=first_line(cls, "Your own generator."),
        settings=_with_defaults(name, {**row.settings, **_rule(benchmark, model)}, defaults),
        privacy_units=("row", "client") if entry else ("row",),
        origin=plugin,
    )


def _entry_of(benchmark: BenchmarkSpec, averaging: type | None, model: type | None) -> rows.Entry:
    """An `Averaging` is its own strategy, and without a model it has only the stages."""
    entry = rows.your_model(benchmark)
    if not averaging:
        return entry
    if not model:
        cohort = {name: v for name, v in entry["training"].items() if name == "cohort"}
        entry = {"has": ["stages", "privacy"], "training": cohort}
    unit = {"unit": "client"} if "privacy.unit" in benchmark.row_settings else {}
    return {**entry, "strategies": (), "privacy": unit}


def _rule(benchmark: BenchmarkSpec, model: Any) -> dict[str, Setting]:
    """A model that has a `sample` is sampled by it."""
    if not model or benchmark.kind == "tables":
        return {}
    rules = benchmark.row_settings["sampling.rule"].choices if has_latents(model) else ["model"]
    return sampling_rule(*dict.fromkeys(["model"] * has_sampler(model) + [*rules]))


def _check_constructor(cls: Any) -> None:
    names = list(map(settings.last_part, declared_settings(cls.__name__, cls.settings)))
    try:
        inspect.signature(cls.__init__).bind(None, None, **dict.fromkeys(names))
    except TypeError as error:
        wanted = ", ".join(["self", "spec", *names])
        raise InputError(
            f"{cls.__name__} needs `__init__({wanted})`, to match its settings: {error}."
        ) from None


def benchmark(plugin: Plugin) -> BenchmarkSpec:
    """A user's `Benchmark`, with the generators of `custom_images` and all that it leaves out."""
    from fedgenbench.benchmarks.metrics.memorisation import MEMORISATION, MEMORISATION_COLUMN
    from fedgenbench.benchmarks.suite.images.settings import ROW_SETTINGS

    subclass = isinstance(plugin.value, type) and issubclass(plugin.value, BenchmarkSpec)
    spec = plugin.value() if subclass else plugin.value
    if not isinstance(spec, BenchmarkSpec):
        raise InputError(
            f"{plugin.reference or spec} must be a subclass of fedgenbench.Benchmark, or be made "
            "by fedgenbench.image_benchmark."
        )
    check_name("benchmark", spec.name)
    if spec.kind != "images":
        raise InputError(f"{spec.name} has the kind {spec.kind!r}. Yours can only hold images.")
    if not (spec.metrics and getattr(spec.metrics[0], "better", None)):
        raise InputError(f"{spec.name} needs `metrics`, the first of them with a direction.")
    for index, metric in enumerate(spec.metrics):
        _check_metric(metric, spec.name, spec.metrics[:index])
    datasets = spec.datasets or {spec.name: "Its own."}
    columns = spec.columns or [MetricColumn(m.name, m.name, ".3g") for m in spec.metrics]
    if all(metric.name != MEMORISATION.name for metric in spec.metrics):
        spec = spec.replace(metrics=[*spec.metrics, MEMORISATION])
        columns = [*columns, MEMORISATION_COLUMN]
    return spec.replace(
        origin=plugin,
        summary=spec.summary or first_line(type(spec), "Your own benchmark."),
        datasets=datasets,
        offline_dataset=spec.offline_dataset or next(iter(datasets)),
        settings=privacy.NOISE | declared_settings(spec.name, spec.settings),
        default_generators=spec.default_generators or OWN_LINE_UP,
        row_settings=ROW_SETTINGS,
        columns=columns,
        breakdowns=spec.breakdowns or [_parts_of(m) for m in spec.metrics if m.score],
    )


def first_line(documented: Any, default: str) -> str:
    return inspect.cleandoc(documented.__doc__ or default).splitlines()[0]


def kinds_of(plugin: Plugin) -> Sequence[str]:
    """The kinds of data that a generator declares, or else that its methods suit."""
    from fedgenbench.federated.algorithms.averaging.custom import Averaging
    from fedgenbench.federated.api.protocol import Protocol
    from fedgenbench.models.base import GradientTrained

    cls: Any = plugin.value
    if not (isinstance(plugin.value, type) and issubclass(cls, GradientTrained | Protocol)):
        raise InputError(
            f"{plugin.reference or cls} must be a subclass of fedgenbench.Model, .TorchModel, "
            ".Protocol or .Process."
        )
    if cls.takes:
        return _checked_kinds(cls.__name__, cls.takes)
    if issubclass(cls, Averaging) and cls.trains:
        return kinds_of(dataclasses.replace(plugin, value=cls.trains, reference=""))
    methods = {"images": "sample", "tasks": "model", "tables": "sample_rows"}
    kinds = [kind for kind, method in methods.items() if _defines(cls, method)]
    if issubclass(cls, GradientTrained):
        of_images = ["images", "tasks"] if hasattr(cls, "log_likelihood") else ["images"]
        return ["tables"] if "tables" in kinds else of_images
    if not {"images", "tables"} & set(kinds):
        raise InputError(
            f"{cls.__name__} needs `sample`, for images, or `sample_rows`, for tables."
        )
    return kinds


def _defines(cls: type, method: str) -> bool:
    """Whether the class has a method that it does not merely inherit from us."""
    return not getattr(cls, method, _defines).__module__.startswith("fedgenbench.")


def _checked_kinds(name: str, takes: Sequence[str]) -> Sequence[str]:
    kinds = [takes] if isinstance(takes, str) else list(takes)
    for kind in kinds:
        if kind not in KINDS:
            raise unknown(f"kind of data for {name} to take called", kind, KINDS)
    return kinds


def _check_pairing(
    name: str, kinds: Sequence[str], benchmark: BenchmarkSpec, others: Sequence[BenchmarkSpec]
) -> None:
    if benchmark.kind not in kinds:
        fitting = ", ".join(other.name for other in others if other.kind in kinds)
        why = " That needs a likelihood." if benchmark.kind == "tasks" else ""
        raise InputError(
            f"{name} takes {' and '.join(kinds)}, but {benchmark.name} has {KINDS[benchmark.kind]}."
            f"{why} It runs on {fitting}."
        )


def declared_settings(name: str, declared: Mapping[str, Any]) -> dict[str, Setting]:
    """A bare value stands for a setting with that default."""
    try:
        return {k: v if isinstance(v, Setting) else Setting(v) for k, v in declared.items()}
    except (TypeError, AttributeError) as error:
        raise InputError(f"{name}.settings must map names to settings. {error}") from None


def _with_defaults(
    name: str, known: Mapping[str, Setting], defaults: Settings
) -> dict[str, Setting]:
    """They hold under `quick` and `paper`. `smoke` keeps its own short schedule."""
    try:
        own = [setting for setting in known if setting.startswith("model.")]
        quick = settings.with_full_names(defaults, known, own)
        smoke = {key: value for key, value in quick.items() if not key.endswith(_SCHEDULE)}
        return settings.with_values(known, quick, smoke=smoke)
    except InputError as error:
        raise InputError(f"In {name}.defaults: {error}") from None


_SCHEDULE = "rounds", "local_steps", "local_epochs", "batch_size"


def check_name(kind: str, name: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)):
        raise InputError(f"A {kind}'s name has only letters, digits, _ and -, unlike {name!r}.")


def _check_metric(metric: Any, benchmark: str, earlier: Sequence[Metric]) -> None:
    if not isinstance(metric, Metric):
        raise InputError(f"{metric!r:.80} must be a fedgenbench.Metric.")
    check_name("metric", metric.name)
    if metric.better not in ("higher", "lower", None):
        raise InputError(
            f'{metric.name} is better "higher", "lower" or None, not {metric.better!r}.'
        )
    for name in inputs_of(metric.score)[1] if callable(metric.score) else ():
        if name not in METRIC_INPUTS:
            raise unknown(f"input for the metric {metric.name} called", name, METRIC_INPUTS)
    if any(metric.name == other.name for other in earlier):
        raise InputError(f"{benchmark} has a metric {metric.name} already. Rename yours.")


def with_metric(benchmark: B, metric: Any, others: Sequence[BenchmarkSpec]) -> B:
    """The benchmark with one more metric, which gets a column."""
    if not callable(getattr(metric, "score", None)):
        raise InputError(f"{metric!r:.80} must be a fedgenbench.Metric with a `score` function.")
    # It takes the place of one of ours of that name, so that no new metric of ours breaks it.
    name, ranking = getattr(metric, "name", None), [c.metric for c in benchmark.columns[:1]]
    kept = [m for m in benchmark.metrics if m.score or m.name != name or name in ranking]
    _check_metric(metric, benchmark.name, kept)
    _check_pairing(metric.name, _checked_kinds(metric.name, metric.takes), benchmark, others)
    return benchmark.replace(
        metrics=[*kept, metric],
        breakdowns=[*benchmark.breakdowns, _parts_of(metric)],
        columns=[*benchmark.columns, MetricColumn(metric.name, metric.name, ".3g")],
    )


def _parts_of(metric: Metric) -> MetricColumn:
    return MetricColumn(metric.name, f"Parts of {metric.name}", ".3g")
