"""A run that has been checked, but not yet made."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core import provenance
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Plugin


@dataclasses.dataclass(frozen=True)
class Job:
    """Everything that decides one run's numbers.

    `overridden` names the settings that the user gave. `training_seed` is the seed of the stored
    run, where `seed` is another, for drawing more from it. `first_release` says whether that
    release made it.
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
    first_release: bool = False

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
        return f"{self.generator.name}, seed {self.seed}"

    def folder(self, output_dir: Path) -> Path:
        """The run's folder, whose name changes with its settings, data and code."""
        identity = [self.benchmark.version, self.settings, self.data.fingerprint, self.code_hash]
        identity += [metric.name for metric in self.benchmark.metrics if metric.score]
        if self.generator.renamed_from:  # One label may be given to several classes of a file.
            identity.append(self.generator.renamed_from)
        key = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:10]
        name = f"{self.generator.name}-{self.preset}-seed{self.seed}-{key}"
        return output_dir / self.benchmark.name / name
