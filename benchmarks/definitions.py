"""What a benchmark, a generator and a metric declare. None of it needs TensorFlow."""

import dataclasses
import difflib
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Protocol

from fedgenbench.benchmarks.settings import Setting, Settings, scope
from fedgenbench.data.errors import InputError

KINDS = {"images": "images", "tasks": "a stream of tasks", "tables": "a table"}
"""The kinds of data, by the names under which plug-ins declare them."""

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


def lazy(target: str, **options: Any) -> Callable[..., Any]:
    """The function `module:name`, imported when first called, so that `--list` stays quick."""
    return lambda *arguments: pkgutil.resolve_name(f"fedgenbench.{target}")(*arguments, **options)


def builder(kind: type | str) -> Callable[[Any, Settings], Any]:
    """Builds a model or a protocol, given as a class or `module:Name`, from `model.*` settings."""

    def build(spec: Any, values: Settings) -> Any:
        found = pkgutil.resolve_name(f"fedgenbench.{kind}") if isinstance(kind, str) else kind
        return found(spec, **scope(values, "model"))

    return build


def unknown(kind: str, name: str, known: Iterable[str], also: str = "") -> InputError:
    names = list(known)
    close = difflib.get_close_matches(name, names, 1)
    guess = f" Did you mean {close[0]}?" if close else ""
    return InputError(f"There is no {kind} {name!r}.{guess} Choose from {', '.join(names)}{also}.")


@dataclasses.dataclass(frozen=True)
class Metric:
    """A score.

    Attributes:
      name: What results and tables call it.
      better: Its direction; None for a figure that describes a run without ranking it.
      help: One line for `--describe`.
      score: Computes it from the synthetic data and the held-out real data. Both are dictionaries
        like a run's `synthetic.npz`, or of the columns of its `synthetic.csv`.
      takes: The kinds of data that `score` suits.
    """

    name: str
    better: Literal["higher", "lower"] | None
    help: str
    score: Callable[[Mapping[str, Any], Mapping[str, Any]], float] | None = None
    takes: Sequence[str] = ("images", "tasks")


@dataclasses.dataclass(frozen=True)
class Column:
    """How the closing table shows a metric."""

    metric: str
    heading: str
    format: str = ".3f"

    def show(self, value: float) -> str:
        if self.format == YES_OR_NO:
            return "yes" if value else "no"
        return size(value) if self.format == BYTES else format(value, self.format)


@dataclasses.dataclass(frozen=True)
class Plugin:
    """Something of the user's own.

    Attributes:
      value: The class, benchmark or metric.
      reference: Its `file.py:Name` or `module:Name`; empty if it has none, as in a notebook.
      root: The folder from which its imports start.
      sources: Its source files as they were when it was loaded, by their paths below `root`.
      digest: Changes with its code, which makes a new run.
    """

    value: Any
    reference: str
    root: Path | None
    sources: Mapping[Path, bytes]
    digest: bytes

    @property
    def code(self) -> list[Path]:
        return [self.root / path for path in self.sources] if self.root else []


@dataclasses.dataclass(frozen=True)
class Generator:
    """One row of a benchmark's table.

    Attributes:
      name: What `--generator` and the table call it.
      summary: One line for `--list`.
      build: Makes its protocol from the data's description and the run's settings.
      settings: Its own settings, by scoped name.
      reference: Whether it only frames the other rows, and so is shown but never ranked.
      pooled: Whether it is handed data that clients hold apart. Only reference rows are.
      origin: The plug-in, if it is one.
    """

    name: str
    summary: str
    build: Callable[[Any, Settings], Any]
    settings: Mapping[str, Setting] = dataclasses.field(default_factory=dict)
    reference: bool = False
    pooled: bool = False
    origin: Plugin | None = None

    @property
    def digest(self) -> str | None:
        """Identifies a plug-in's code in results."""
        return self.origin.digest.hex() if self.origin else None


class Data(Protocol):
    """A benchmark's data, divided among its clients."""

    @property
    def source(self) -> str:
        """Says where the examples came from."""

    @property
    def fingerprint(self) -> str:
        """A hash of all the examples that a run uses."""


@dataclasses.dataclass(frozen=True)
class Benchmark:
    """Data, clients, protocol and scoring.

    Attributes:
      name: What `--benchmark` calls it.
      version: Rises with every change that moves scores.
      summary: One line for `--list`.
      kind: Of its data; one of `KINDS`.
      datasets: Describes each name that `--dataset` takes. The first is the default.
      offline_dataset: One of them that needs no download.
      own_data: Describes the files that `--dataset` takes, if it takes any.
      settings: What holds for all rows alike.
      generators: The built-in rows.
      line_up: The rows that run when none is named.
      metrics: Every run reports each of them, or why it cannot.
      columns: The closing table's. The first ranks the rows.
      curve: The figure in a run's history that makes its learning curve.
      adopt: Makes a row of a user's `Model`, given its name and its `model.*` settings.
      load: Makes the `Data` from the settings, the data set's name or path, and the data folder.
      check: Raises `InputError` if a `Job`'s settings do not suit each other or the data.
      population: The clients that train a `Run`'s protocol.
      execute: Trains and scores one `Run`.
      estimate: Predicts the seconds of training that a `Run` needs, if it can take long.
      resample: Draws from a finished `Run`, given a count and a checkpoint.
      compare: Draws finished runs side by side into a file.
      refused_datasets: Names that users may expect to work, each with the reason why it does not.
      tailored: Changes its defaults for a data set, given the settings that the user chose.
      check_together: Raises `InputError` if the jobs of one request cannot all be run.
      breakdowns: Metrics whose parts, where there are any, get a table of their own.
      sample_suffix: That of a file of its synthetic data.
      origin: The plug-in, if it is one.
      added_metrics: The plug-ins behind the metrics that the user has added.
    """

    name: str
    version: int
    summary: str
    kind: str
    datasets: Mapping[str, str]
    offline_dataset: str
    own_data: str
    settings: Mapping[str, Setting]
    generators: Sequence[Generator]
    line_up: Sequence[str]
    metrics: Sequence[Metric]
    columns: Sequence[Column]
    curve: str
    adopt: Callable[[type, str, Mapping[str, Setting]], Generator] | None
    load: Callable[[Settings, str, Path], Data]
    check: Callable[[Any], None]
    population: Callable[[Any, Any], Any]
    execute: Callable[[Any], None]
    estimate: Callable[[Any], float] | None
    resample: Callable[[Any, int, float | None], Mapping[str, Any]]
    compare: Callable[[Sequence[Any], Path], None]
    refused_datasets: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tailored: Callable[["Benchmark", str, Settings], "Benchmark"] | None = None
    check_together: Callable[[Sequence[Any]], None] | None = None
    breakdowns: Sequence[Column] = ()
    sample_suffix: str = ".npz"
    origin: Plugin | None = None
    added_metrics: Sequence[Plugin] = ()
