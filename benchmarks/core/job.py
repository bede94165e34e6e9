"""A run that has been checked, but not yet made."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fedgenbench.benchmarks.core import provenance
from fedgenbench.benchmarks.core.privacy import Privacy, asked_by
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Plugin


class Keys(NamedTuple):
    """Hashes of what decides a run's generator, its built-in scores, and its added metrics."""

    training: str = ""
    scoring: str = ""
    metrics: str = ""


class External(NamedTuple):
    """Samples that were made elsewhere, in the form that the benchmark's `generate` returns."""

    samples: Any
    digest: str
    notes: Sequence[str]


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that decides one run's numbers.

    `overridden` names the settings that the user gave. `training_seed` is the seed of the stored
    run, where `seed` is another, for drawing more from it. `trained_by` is the version of
    the package that made it. A job that only scores has the run that its generator is `stored_in`,
    or `external` samples. `point` tells it from a sweep's other runs.
    """

    benchmark: BenchmarkSpec
    generator: Generator
    preset: str
    seed: int
    settings: Settings
    dataset: str
    data: Any
    overridden: frozenset[str] = frozenset()
    command: str = ""
    training_seed: int | None = None
    trained_by: str = ""
    keys: Keys = dataclasses.field(default_factory=Keys)
    stored_in: Path | None = None
    external: External | None = None
    point: str = ""

    @functools.cached_property
    def privacy(self) -> Privacy | None:
        """None if the run is not private."""
        return asked_by(self.settings) if self.generator.privacy_units else None

    @property
    def brief(self) -> bool:
        """Whether it trains for too few steps to repay optimising its graphs."""
        return self.preset == "smoke"

    @property
    def own_data(self) -> bool:
        return self.benchmark.is_own(self.dataset)

    @property
    def plugins(self) -> list[Plugin]:
        origins = self.benchmark.origin, self.generator.origin
        return [*(origin for origin in origins if origin), *self.benchmark.added_metrics]

    @property
    def plugin_files(self) -> list[Path]:
        return [path for plugin in self.plugins for path in plugin.code]

    @functools.cached_property
    def code_hash(self) -> str:
        return provenance.code_hash(self.plugins)

    @property
    def label(self) -> str:
        return f"{self.generator.name}, seed {self.seed}" + f", {self.point}" * bool(self.point)

    def folder(self, output_dir: Path) -> Path:
        """The run's folder. Those of one trained generator have keys that start alike."""
        name = f"{self.generator.name}-{self.preset}-seed{self.seed}-{''.join(self.keys)}"
        return output_dir / self.benchmark.name / name
