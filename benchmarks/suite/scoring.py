"""Computes a run's metrics. Ours and a user's are functions that ask for their inputs by name."""

import dataclasses
import functools
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core import error_format, npz, progress
from fedgenbench.benchmarks.core.results import METRIC_RAISED
from fedgenbench.benchmarks.core.specs import inputs_of
from fedgenbench.benchmarks.metrics import features
from fedgenbench.benchmarks.metrics.parts import Parts, Scorer, Scores, by_name
from fedgenbench.benchmarks.privacy import guarantee
from fedgenbench.benchmarks.suite import learning
from fedgenbench.benchmarks.suite.base import Benchmark
from fedgenbench.benchmarks.suite.usual import Arrays
from fedgenbench.benchmarks.training.loop import Run, checkpoint_path
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.federated.runtime.pool import release_memory

_KEPT = "history", "flags", "train_seconds"


class _UnavailableError(Exception):
    """This run lacks something that a metric asks for."""


@dataclasses.dataclass
class Inputs:
    """All that a metric can ask for. Each is made only if one does."""

    benchmark: Benchmark
    run: Run
    trained: TrainedGenerator
    samples: Any
    exported: Arrays

    @property
    def synthetic(self) -> Arrays:
        return _copied(self.exported)

    @property
    def real(self) -> Arrays:
        return _copied(self.benchmark.export_real(self.run, self.parts.held_out))

    @property
    def train(self) -> Arrays:
        return _copied(self.benchmark.export_real(self.run, self.parts.train))

    @functools.cached_property
    def parts(self) -> Parts:
        return self.benchmark.parts(self.run, self.samples)

    @property
    def unused(self) -> Any:
        """Only code that is not ours can have read them."""
        job = self.run.job
        return self.benchmark.unused_images(job) if job.generator.origin or job.external else None

    @functools.cached_property
    def features(self) -> features.Features:
        if (name := self.benchmark.feature_network(self.run.job)) is None:
            raise _UnavailableError("these examples are not images")
        named = features.named(name, self.run, self.parts.train)
        self.run.provenance["feature_network"] = named.about
        return named

    def call(self, function: Callable[..., Any], stream: str) -> Any:
        leading, asked = inputs_of(function)
        arguments = [getattr(self, name) for name in leading]
        named = {name: getattr(self, name) for name in asked if name not in ("model", "rng")}
        if "rng" in asked:
            named["rng"] = self.run.rng("metric", stream)
        if "model" not in asked:
            return function(*arguments, **named)

        def with_model(user: int) -> Any:  # On the machine and thread that have it.
            model = self.trained.any_model(user, self.trained.population.tasks - 1)
            if model is None:
                return "the generator gives no model"
            return function(*arguments, **named, model=getattr(model, "__wrapped__", model))

        return self.trained.map_users(with_model, [0])[0]


def _copied(arrays: Arrays) -> Arrays:
    return {name: np.array(array) for name, array in arrays.items()}


def score(inputs: Inputs) -> None:
    """Gives every metric a value or a reason, applies the checks, and draws the pictures."""
    run, metrics = inputs.run, inputs.benchmark.metrics
    if not run.job.external and run.job.generator.generates:
        guarantee.check_sampling(run, inputs.trained)  # Before a metric can touch a client.
        run.parameters = inputs.trained.parameters()
        run.frozen_parameters = inputs.trained.frozen_parameters()
    for function in {id(metric.score): metric.score for metric in metrics if metric.score}.values():
        names = [metric.name for metric in metrics if metric.score is function]
        _record(run, _user_scores(inputs, function, names))
    if not _restore(run):
        notes, started = len(run.provenance.get("notes", ())), time.monotonic()
        _built_in_scores(inputs)
        _save(run, notes, time.monotonic() - started)
    features.forget_samples(run)


def _record(run: Run, scores: Scores) -> None:
    """Keeps what the benchmark declares, and nothing else has given yet."""
    declared = {metric.name for metric in run.job.benchmark.metrics}
    for name, value in scores.items():
        if name.partition("/")[0] in declared and name not in {*run.metrics, *run.metric_notes}:
            if isinstance(value, str):
                run.omit([name], value)
            else:
                run.record(**{name: value})


def _user_scores(inputs: Inputs, function: Callable[..., Any], names: Sequence[str]) -> Scores:
    """Calls the one function of these metrics. Its faults cost their values, and not the run."""
    run = inputs.run
    if not len(next(iter(inputs.exported.values()))):
        return dict.fromkeys(names, "this row has no synthetic data")
    run.activity = f"the metric {names[0]}"

    @functools.wraps(function)
    def guarded(*arguments: Any, **named: Any) -> Scores | str:
        """It may run on one machine alone, and the others must hear how it ended."""
        try:
            returned = function(*arguments, **named)
            if not isinstance(returned, Mapping):
                return dict.fromkeys(names, _checked(returned))
            return {
                key if key in names else f"{names[0]}/{key}": _checked(value)
                for key, value in returned.items()
            }
        except error_format.PLUG_IN_ERRORS as error:
            return METRIC_RAISED + error_format.describe(error, run.job.plugin_files)

    try:
        scores = inputs.call(guarded, names[0])
    except _UnavailableError as error:
        scores = str(error)
    if isinstance(scores, str):
        run.note(f"{', '.join(names)} has no value for {run.job.generator.name}: {scores}")
        return dict.fromkeys(names, scores)
    parts = [name for name in scores if name not in names]
    lacking = f"its `score` gave only {', '.join(parts)}" if parts else "its `score` left it out"
    return dict.fromkeys(names, lacking) | scores


def _checked(value: Any) -> float | str:
    if isinstance(value, str):
        return value
    number = float(value)
    return number if math.isfinite(number) else f"its `score` returned {number}"


def _scores_of(scorer: Scorer, inputs: Inputs) -> Scores | str:
    if inputs_of(scorer)[1] != ["run"] and (reason := inputs.benchmark.why_unscored(inputs.run)):
        return reason
    try:
        return inputs.call(scorer, scorer.__module__)
    except _UnavailableError as error:
        return str(error)


def _built_in_scores(inputs: Inputs) -> None:
    benchmark, run = inputs.benchmark, inputs.run
    run.activity = "scoring"
    for scorer in benchmark.scorers:
        release_memory()
        _record(run, by_name(scorer, _scores_of(scorer, inputs)))
    benchmark.evaluate(run, inputs.trained, inputs.samples)
    if run.job.external:
        unknown = [m.name for m in benchmark.metrics if "bytes_" in m.name and not m.score]
        unknown += [m.name for m in benchmark.metrics if m.name == "examples_seen"]
        run.metrics = {name: value for name, value in run.metrics.items() if name not in unknown}
        run.omit(unknown, "the samples were made elsewhere")
    run.activity = "pictures"
    benchmark.plot(run, inputs.trained, inputs.samples)
    learning.check(benchmark, run, inputs.trained)  # Last, since it may train a shared model anew.


def _save(run: Run, earlier_notes: int, seconds: float) -> None:
    """Keeps the built-in scores, so that one more metric of a user's costs only its own time."""
    own = {metric.name for metric in run.job.benchmark.metrics if metric.score}
    fields = {name: getattr(run, name) for name in _KEPT} | {"seconds": seconds}
    for name in "metrics", "metric_notes":
        values = getattr(run, name).items()
        fields[name] = {key: value for key, value in values if key.partition("/")[0] not in own}
    fields["notes"] = run.provenance.get("notes", [])[earlier_notes:]
    fields["feature_network"] = run.provenance.get("feature_network")
    if run.runtime.process_group.rank == 0:
        npz.save(checkpoint_path(run.folder, "scores"), fields)


def _restore(run: Run) -> bool:
    try:
        saved = npz.load(checkpoint_path(run.folder, "scores"))
    except npz.CorruptFileError:
        return False
    progress.say("  keeping the built-in scores")
    for name in _KEPT:
        setattr(run, name, saved[name])
    run.metrics |= saved["metrics"]
    run.metric_notes |= saved["metric_notes"]
    run.restored_seconds += saved["seconds"]
    for note in saved["notes"]:
        run.note(note)
    if saved["feature_network"]:
        run.provenance["feature_network"] = saved["feature_network"]
    return True
