"""What a benchmark, a generator and a metric declare about themselves."""

import copy
import dataclasses
import difflib
import functools
import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from fedgenbench.benchmarks.core.privacy import asked_by
from fedgenbench.benchmarks.core.settings import Setting, Settings, resolve
from fedgenbench.data.errors import InputError

KINDS = {"images": "images", "tasks": "a stream of tasks", "tables": "a table"}
"""The kinds of data, by the names under which plug-ins declare them."""

METRIC_INPUTS = "train", "model", "features", "rng", "parts", "run", "trained", "samples"
"""What a metric's function can ask for by name."""
_LEADING_INPUTS = "synthetic", "real"

# Formats of a column, besides Python's.
YES_OR_NO = "yes or no"
BYTES = "bytes"


def size(count: float) -> str:
    """Bytes, in decimal units."""
    for unit in ("B", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def unknown(kind: str, name: str, known: Iterable[str], also: str = "") -> InputError:
    names = list(known)
    close = difflib.get_close_matches(name, names, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return InputError(f"There is no {kind} {name!r}.{guess} Choose from {', '.join(names)}{also}.")


@dataclasses.dataclass(frozen=True)
class Metric:
    """A number that every run of a benchmark reports.

    Attributes:
      name: What results and tables call it.
      better: Its direction; None for a figure that describes a run without ranking it.
      help: One line for `--describe`.
      score: Computes it from the synthetic data and the held-out real data. Both are dictionaries
        like a run's `synthetic.npz`, or of the columns of its `synthetic.csv`. Further arguments
        without a default ask for more by their names: `train`, `model`, `features`, `rng`,
        `parts`, `run`, `trained` or `samples`. It returns a number, a text that says why there is
        none, or a dictionary of those.
      takes: The kinds of data that `score` suits.
    """

    name: str
    better: Literal["higher", "lower"] | None
    help: str
    score: Callable[..., Any] | None = None
    takes: Sequence[str] = ("images", "tasks")


def inputs_of(score: Callable[..., Any]) -> tuple[Sequence[str], Sequence[str]]:
    """What a metric's function takes by position, and what it asks for by name."""
    try:
        parameters = list(inspect.signature(score).parameters.values())
    except ValueError:  # Some compiled functions have no signature.
        return _LEADING_INPUTS, ()
    leading = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][:2]
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    asked = [p.name for p in named if p not in leading and p.default is p.empty]
    return _LEADING_INPUTS[: 2 if takes_any else len(leading)], asked


@dataclasses.dataclass(frozen=True)
class MetricColumn:
    """How the closing table shows a metric."""

    metric: str
    heading: str
    format: str = ".3f"

    def show(self, value: float) -> str:
        if self.format == YES_OR_NO:
            return "yes" if value else "no"
        if self.format == BYTES:
            return size(value)
        return re.sub(r"^-(?=[0.]+%?$)", "", format(value, self.format))  # Never "-0.00".


@dataclasses.dataclass(frozen=True)
class Plugin:
    """A generator, benchmark or metric that a user wrote.

    Attributes:
      value: The class, benchmark or metric.
      reference: Its `file.py:Name` or `module:Name`; empty if it has none, as in a notebook.
      fingerprint: Changes with what its code does. Empty if that cannot be told.
      file: Which of the `sources` defines it.
      sources: Its source files as they were when it was loaded, by the paths that import them.
      roots: For each of those paths, the folder from which it starts.
    """

    value: Any
    reference: str
    fingerprint: bytes = b""
    file: Path | None = None
    sources: Mapping[Path, bytes] = dataclasses.field(default_factory=dict)
    roots: Mapping[Path, Path] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def key(self) -> bytes:
        """A new key makes a new run, so code that has no fingerprint is never reused."""
        return self.fingerprint or os.urandom(32)

    @property
    def code(self) -> list[Path]:
        return [root / path for path, root in self.roots.items()]


@dataclasses.dataclass(frozen=True)
class Generator:
    """A method that makes synthetic data. It gets one row in a benchmark's table.

    Attributes:
      name: What `--generator` and the table call it.
      summary: One line for `--list`.
      strategy: Its `Protocol` subclass. Without one, the setting `training.strategy` chooses.
      model: The `Model` or `TorchModel` subclass that the strategy trains, if any.
      settings: Its settings, by scoped name.
      reference: Whether it only frames the other generators, and so is shown but never ranked.
      pooled: What it is handed together that others get apart: the data of all `clients`, all
        `tasks` of a client, or a client's `past_tasks`. `one_client` gets one's data, and
        serves all. Only reference generators are.
      privacy_units: What it can protect, where the benchmark has the budget. Empty for nothing.
      outside_data: The data or pretrained weights that it declares, besides its clients'.
      origin: The plug-in, if it is one.
      renamed_from: Its usual name, if `name` is one that the user chose for the row.
      when_private: For a unit of privacy, its settings with the defaults that hold under it.
      sends_frozen: Whether its model's frozen weights travel, as they did in some stored runs.
    """

    name: str
    summary: str
    strategy: Any = None
    model: Any = None
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    reference: bool = False
    pooled: Literal["", "clients", "tasks", "past_tasks", "one_client"] = ""
    privacy_units: Sequence[str] = ("row",)
    outside_data: str = ""
    origin: Plugin | None = None
    renamed_from: str = ""
    when_private: Mapping[str, Mapping[str, Setting]] = dataclasses.field(default_factory=dict)
    sends_frozen: bool = False

    def values(
        self, preset: str, dataset: str, overrides: Settings, traits: Sequence[str] = ()
    ) -> dict[str, Any]:
        """Those of all its settings."""
        values = resolve(self.settings, preset, dataset, overrides, traits)
        if (private := asked_by(values)) and private.unit in self.when_private:
            return resolve(self.when_private[private.unit], preset, dataset, overrides, traits)
        return values

    @property
    def generates(self) -> bool:
        """False for a reference row that shows what happens without any generator."""
        return bool(self.strategy or self.model)

    @property
    def can_release(self) -> bool:
        return not self.origin and getattr(self.strategy, "can_release", False)

    @property
    def own_protocol(self) -> bool:
        """Whether a user wrote its exchanges, and not only its model."""
        return bool(self.origin and self.strategy)

    @property
    def usual_name(self) -> str:
        """That of its class, or the one under which it is built in."""
        return self.renamed_from or self.name

    def renamed(self, name: str) -> "Generator":
        usual = self.usual_name
        return dataclasses.replace(self, name=name, renamed_from="" if name == usual else usual)

    @property
    def identity(self) -> dict[str, str | None]:
        """The entries of a result's `provenance` that say which code it is."""
        told = {"renamed_from": self.renamed_from, "outside_data": self.outside_data}
        key = self.origin.key.hex() if self.origin else None
        return {"plug_in": key, **{name: text for name, text in told.items() if text}}

    def has_code_of(self, provenance: Mapping[str, Any]) -> bool:
        """Whether it is what made a result."""
        stored = provenance.get("plug_in_fingerprint", provenance["plug_in"])
        return stored == self.identity["plug_in"]


class BenchmarkSpec:
    """What a benchmark declares: all that `--list`, `--describe` and `--set` need to know.

    Attributes:
      name: What `--benchmark` calls it.
      version: Rises with every change that moves scores.
      training_version: The last version that changed training; 0 if each may have.
      summary: One line for `--list`.
      kind: Of its data; one of `KINDS`.
      datasets: Describes each name that `--dataset` takes. The first is the default.
      offline_dataset: One of them that needs no download.
      user_data: Describes the files that `--dataset` takes, if it takes any.
      refused_datasets: Names that users may expect to work, each with the reason why it does not.
      settings: Those that hold for all generators alike.
      scoring_settings: The starts of the names of those that training does not depend on.
      side_settings: Those that cannot move the ranked metric, and so part no tables.
      rows: The file below `suite/` that lists its built-in generators.
      row_settings: Those that any of its generators may have, besides their classes' own.
      default_generators: The line-up, which runs when no generator is named.
      weighted_mean: Whether FedAvg weights the clients by their sizes.
      metrics: Every run reports each of them, or why it cannot.
      columns: Those of the closing table. The first ranks the generators.
      breakdowns: Metrics whose parts, where there are any, get a table of their own.
      curve: The entry of a run's history that makes its learning curve.
      origin: The plug-in, if it is one.
      added_metrics: The plug-ins behind the metrics that the user has added.
    """

    name: str = ""
    version: int = 1
    training_version: int = 0
    summary: str = ""
    kind: str = "images"
    datasets: Mapping[str, str] = {}
    offline_dataset: str = ""
    user_data: str = ""
    refused_datasets: Mapping[str, str] = {}
    settings: Mapping[str, Setting] = {}
    scoring_settings: Sequence[str] = ("evaluation.",)
    side_settings: Sequence[str] = ()
    rows: str = "images/rows.toml"
    row_settings: Mapping[str, Setting] = {}
    default_generators: Sequence[str] = ()
    weighted_mean: bool = True
    metrics: Sequence[Metric] = ()
    columns: Sequence[MetricColumn] = ()
    breakdowns: Sequence[MetricColumn] = ()
    curve: str = "loss"
    origin: Plugin | None = None
    added_metrics: Sequence[Plugin] = ()

    @property
    def sample_suffix(self) -> str:
        """That of a file of its synthetic data."""
        return ".csv" if self.kind == "tables" else ".npz"

    def is_own(self, dataset: str) -> bool:
        """Whether the data is a user's, and so must be taken to be secret."""
        return bool(self.origin) or dataset not in self.datasets

    def only_scores(self, setting: str) -> bool:
        """Whether a trained generator serves all values of this setting."""
        return setting.startswith(tuple(self.scoring_settings)) and setting != "evaluation.split"

    def with_dataset_defaults(self, dataset: str, overrides: Settings) -> Self:
        """The benchmark with the defaults that suit `dataset`, given the user's `overrides`."""
        return self

    def private_defaults(self, settings: Settings, overrides: Settings) -> Settings:
        """Those that hold once any row of a command on own data is private."""
        return {"privacy.noise": "secret"}

    def replace(self, **attributes: Any) -> Self:
        """A copy with other values for these attributes."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed
