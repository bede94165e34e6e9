"""Makes a row of a user's generator, and adds a user's metric to a benchmark."""

import dataclasses
import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

from fedgenbench.benchmarks import settings
from fedgenbench.benchmarks.definitions import (
    KINDS,
    Benchmark,
    Column,
    Generator,
    Metric,
    Plugin,
    builder,
    unknown,
)
from fedgenbench.benchmarks.settings import Setting, Settings
from fedgenbench.data.errors import InputError


def generator(benchmark: Benchmark, plugin: Plugin, others: Sequence[Benchmark]) -> Generator:
    """`others` are suggested if the generator does not suit this benchmark."""
    from fedgenbench.models.base import Model

    found = plugin.value
    kinds, name = kinds_of(plugin), found.__name__
    _check_pairing(name, kinds, benchmark, others)
    if any(name == row.name for row in benchmark.generators):
        raise InputError(f"{name} is the name of a built-in generator. Rename your class.")
    own = settings.scoped("model", **declared_settings(name, found.settings))
    try:
        inspect.signature(found.__init__).bind(None, None, **dict.fromkeys(found.settings))
    except TypeError as error:
        wanted = ", ".join(["self", "spec", *found.settings])
        raise InputError(
            f"{name} needs `__init__({wanted})`, to match its settings: {error}."
        ) from None
    if not issubclass(found, Model):
        row = Generator(name, "", builder(found), own)
    elif benchmark.adopt:
        row = benchmark.adopt(found, name, own)
        row = dataclasses.replace(row, settings=_with_defaults(name, row.settings, found.defaults))
    else:
        raise InputError(
            f"{name} is a Model. On {benchmark.name}, give a Protocol with `sample_rows`."
        )
    summary = inspect.cleandoc(found.__doc__ or "Your own generator.").splitlines()[0]
    return dataclasses.replace(row, summary=summary, origin=plugin)


def kinds_of(plugin: Plugin) -> Sequence[str]:
    """The kinds of data that a generator declares, or else that its methods suit."""
    from fedgenbench.federated.api.protocol import Protocol
    from fedgenbench.models.base import Model

    found = plugin.value
    if not (isinstance(found, type) and issubclass(found, Model | Protocol)):
        raise InputError(
            f"{plugin.reference or found} must be a subclass of fedgenbench.Model, .Protocol or "
            ".Process."
        )
    if found.takes:
        return _checked_kinds(found.__name__, found.takes)
    if issubclass(found, Model):
        return ["images", "tasks"] if hasattr(found, "log_likelihood") else ["images"]
    methods = {"images": "sample", "tasks": "model", "tables": "sample_rows"}
    kinds = [
        k for k, name in methods.items() if getattr(found, name) is not getattr(Protocol, name)
    ]
    if not {"images", "tables"} & set(kinds):
        raise InputError(
            f"{found.__name__} needs `sample`, for images, or `sample_rows`, for tables."
        )
    return kinds


def _checked_kinds(name: str, takes: Sequence[str]) -> Sequence[str]:
    kinds = [takes] if isinstance(takes, str) else list(takes)
    for kind in kinds:
        if kind not in KINDS:
            raise unknown(f"kind of data for {name} to take called", kind, KINDS)
    return kinds


def _check_pairing(
    name: str, kinds: Sequence[str], benchmark: Benchmark, others: Sequence[Benchmark]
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
    changed = dict(known)
    try:
        for key, given in settings.with_full_names(defaults, known).items():
            value = settings.parse(key, known[key], given)
            smoke = known[key].smoke if key.endswith(_SCHEDULE) else None
            changed[key] = dataclasses.replace(known[key], default=value, smoke=smoke, paper=None)
    except InputError as error:
        raise InputError(f"In {name}.defaults: {error}") from None
    return changed


_SCHEDULE = "rounds", "local_steps", "local_epochs", "batch_size"


def check_name(kind: str, name: Any) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)):
        raise InputError(f"A {kind}'s name has only letters, digits, _ and -, unlike {name!r}.")


def with_metric(benchmark: Benchmark, metric: Any, others: Sequence[Benchmark]) -> Benchmark:
    """The benchmark with one more metric, which gets a column."""
    if not (isinstance(metric, Metric) and callable(metric.score)):
        raise InputError(f"{metric!r:.80} must be a fedgenbench.Metric with a `score` function.")
    check_name("metric", metric.name)
    if metric.better not in ("higher", "lower", None):
        raise InputError(
            f'{metric.name} is better "higher", "lower" or None, not {metric.better!r}.'
        )
    if any(metric.name == own.name for own in benchmark.metrics):
        raise InputError(f"{benchmark.name} has a metric {metric.name} already. Rename yours.")
    _check_pairing(metric.name, _checked_kinds(metric.name, metric.takes), benchmark, others)
    return dataclasses.replace(
        benchmark,
        metrics=[*benchmark.metrics, metric],
        columns=[*benchmark.columns, Column(metric.name, metric.name, ".3g")],
    )
