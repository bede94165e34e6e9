"""Reads and writes a run's `result.json` and `history.jsonl`."""

import base64
import contextlib
import dataclasses
import html
import json
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import npz
from fedgenbench.data import files
from fedgenbench.federated.runtime.meter import Meter

FORMAT_VERSION = 1

POOLING = "pooling"
GENERATOR_STAGES = "generator", "synthesis", POOLING
"""The stages whose traffic is the generator's own: its training, and its way to the clients."""

BAD_COLUMNS = "Came out badly under "
LOST_PAIRS = "Strong pairs lost under "
"""Each starts a note of which a table shows only the longest for each generator."""

METRIC_RAISED = "its `score` failed with "
"""Starts the note of a metric that the same command tries again."""

PUBLISHED_PICTURE = "samples.avif"
_PICTURES = "samples.png", "marginals.png", PUBLISHED_PICTURE

UNKNOWN_TRAFFIC = {"bytes_up": None, "bytes_down": None, "rounds": None}
_LATER_FIELDS = (
    "flags",
    "flag_notes",
    "sampled_by",
    "parameters",
    "external",
    "personalised",
    "frozen_parameters",
)

RoundRecord = dict[str, Any]
"""One round of the history."""


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """The outcome of one run: its folder, and the fields of its `result.json`.

    Attributes:
      folder: Holds the run's files.
      benchmark: Its name.
      benchmark_version: Scores may only be compared within one version.
      generator: Its name.
      reference: Whether the generator only frames the others, and is never ranked.
      dataset: A data set's name, or the path of your own.
      preset: `smoke`, `quick` or `paper`.
      seed: None for a release, whose noise follows from no seed.
      status: `completed`, `diverged` or `failed`.
      error: The phase and the cause, unless the run completed.
      settings: Every value used, by scoped name.
      metrics: Each metric's value, or None.
      metric_notes: For each metric without a value, the reason.
      communication: `bytes_up`, `bytes_down` and `rounds`: in all, `by_phase`, and the
        `generator`'s own. They are None for external samples.
      privacy: None, or `epsilon`, `delta`, `unit` and what the budget was `spent` on.
      timing: `total_seconds`, `train_seconds`, and the generator's `core_seconds` in training.
      provenance: The code, libraries, data and device behind the run.
      layout: How a leaderboard shows the run.
      flags: The checks that it failed. A flagged run has no rank.
      flag_notes: For each of them, the reason.
      sampled_by: `clients` if sampling read a client's data or state, and otherwise `server`.
        None if that is unknown.
      parameters: How many numbers one client needs in order to sample, if that is known.
      frozen_parameters: How many of those are frozen, so that training neither changes nor sends
        them. None if the generator has no `Model` or `TorchModel`, or the run is of 0.2.0.
      external: Whether its samples were made elsewhere, and only scored here.
      personalised: Whether it is ranked in a table of its own, among those that sample on clients.
    """

    folder: Path
    benchmark: str
    benchmark_version: int
    generator: str
    reference: bool
    dataset: str
    preset: str
    seed: int | None
    status: str
    error: str | None
    settings: dict[str, Any]
    metrics: dict[str, float | None]
    metric_notes: dict[str, str]
    communication: dict[str, Any]
    privacy: dict[str, Any] | None
    timing: dict[str, float]
    provenance: dict[str, Any]
    layout: dict[str, Any]
    flags: list[str] = dataclasses.field(default_factory=list)
    flag_notes: dict[str, str] = dataclasses.field(default_factory=dict)
    sampled_by: str | None = None
    parameters: int | None = None
    external: bool = False
    personalised: bool = False
    frozen_parameters: int | None = None

    def history(self) -> list[RoundRecord]:
        """Reads `history.jsonl`.

        Returns:
          One dictionary for each round of each stage.
        """
        return read_history(self.folder)

    def __repr__(self) -> str:
        columns = (column["metric"] for column in self.layout.get("columns", ()))
        scores = [f"{n}={x:.3g}" for n in columns if (x := self.metrics.get(n)) is not None]
        state = [*scores[:3], *self.flags] if self.status == "completed" else [self.status]
        return (
            f"<Result {self.generator} on {self.benchmark}, seed {self.seed}: {', '.join(state)}>"
        )

    def _repr_html_(self) -> str:
        """What a notebook shows."""
        image = f'<img src="{address_of(path)}">' if (path := picture_of(self)) else ""
        return f"<pre>{html.escape(repr(self))}</pre>{image}"


def on_own_data(run: Result) -> bool:
    return run.provenance.get("own_data", False) or os.path.isabs(run.dataset)


def picture_of(run: Result) -> Path | None:
    """The one for reports and notebooks. Own data has none, since its pictures show real data."""
    if on_own_data(run):
        return None
    return next((run.folder / name for name in _PICTURES if (run.folder / name).is_file()), None)


def address_of(picture: Path) -> str:
    return data_address(picture.read_bytes(), picture.suffix[1:])


def data_address(image: bytes, form: str) -> str:
    return f"data:image/{form};base64,{base64.b64encode(image).decode()}"


def read_history(folder: Path) -> list[RoundRecord]:
    path = folder / "history.jsonl"
    with _reading(path):
        lines = [json.loads(line) for line in path.read_bytes().splitlines()]
        for line in lines:
            npz.check_version(line["format_version"], FORMAT_VERSION, path)
    return lines


def input_copy(setting: str) -> Path:
    """Where, in its folder, a run keeps the file that a setting names."""
    return Path("inputs", setting)


def settings_of(result: Result) -> dict[str, Any]:
    """A run's settings, with its own copies for files, which may since have moved or changed."""
    copies = {name: result.folder / input_copy(name) for name in result.settings}
    return result.settings | {name: str(path) for name, path in copies.items() if path.is_file()}


def write_result(result: Result) -> None:
    fields = {"format_version": FORMAT_VERSION, **dataclasses.asdict(result)}
    del fields["folder"]
    text = json.dumps(fields, indent=2, allow_nan=False)
    files.write_text(result.folder / "result.json", text + "\n")


def load_result(folder: str | os.PathLike[str]) -> Result:
    """Reads a stored result.

    Args:
      folder: A run's folder, or the `result.json` in it.

    Returns:
      The result.

    Raises:
      InputError: The file is missing or damaged, or is of a newer format.
    """
    path = Path(folder).expanduser()
    path = path if path.name == "result.json" else path / "result.json"
    if not os.path.lexists(path):
        raise npz.CorruptFileError(f"There is no {path}. Give the folder of one finished run.")
    with _reading(path):
        fields = json.loads(path.read_bytes(), parse_constant=_refuse_constant)
        npz.check_version(fields["format_version"], FORMAT_VERSION, path)
        names = [field.name for field in dataclasses.fields(Result)[1:]]
        present = (name for name in names if name in fields or name not in _LATER_FIELDS)
        return Result(path.parent, **{name: fields[name] for name in present})


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        reason = f"it has no {error}" if isinstance(error, KeyError) else error
        raise npz.CorruptFileError(f"Cannot read {path} ({reason}).") from None


def _refuse_constant(text: str) -> None:
    raise TypeError(f"it holds a {text}")


def write_synthetic(
    path: Path, arrays: Mapping[str, Any], suffix: str, provenance: Mapping[str, Any]
) -> None:
    """In the form that the run with this `provenance` asked for."""
    if suffix == ".csv":
        from fedgenbench.data.tables import writing

        writing.write_csv(path, arrays, **provenance.get("punctuation", {}))
    else:
        npz.export(path, arrays)


def write_history(folder: Path, lines: Iterable[RoundRecord]) -> None:
    records = ({"format_version": FORMAT_VERSION, **_strict(line)} for line in lines)
    files.write_text(folder / "history.jsonl", "".join(json.dumps(r) + "\n" for r in records))


def _strict(value: Any) -> Any:
    """Replaces what JSON has no number for with null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def communication(history: Sequence[RoundRecord]) -> dict[str, Any]:
    """Adds up the traffic that the runtime counted. A round counts if anything crossed in it."""
    phases: dict[str, dict[str, int]] = {}
    for line in history:
        for phase, traffic in line["traffic"].items():
            total = phases.setdefault(phase, {"bytes_up": 0, "bytes_down": 0, "rounds": 0})
            total["bytes_up"] += traffic["bytes_up"]
            total["bytes_down"] += traffic["bytes_down"]
            total["rounds"] += 1
    scoring = phases.pop(Meter.SCORING, {"bytes_up": 0, "bytes_down": 0, "rounds": 0})
    own = [line for line in history if line["stage"] in GENERATOR_STAGES]
    return _totals(history) | {"generator": _totals(own), "by_phase": phases, "scoring": scoring}


def _totals(history: Sequence[RoundRecord]) -> dict[str, Any]:
    return {
        "bytes_up": sum(line["bytes_up"] for line in history),
        "bytes_down": sum(line["bytes_down"] for line in history),
        "rounds": sum(1 for line in history if line["bytes_up"] or line["bytes_down"]),
    }
