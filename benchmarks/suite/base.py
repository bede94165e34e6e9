"""The base class of all benchmarks, and the data that its default methods work with."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.usual import Usual
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data import examples
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples


@dataclasses.dataclass(frozen=True)
class FederatedData:
    """Images that are divided among clients.

    Attributes:
      source: Says where they came from, in the title of the table.
      train: Each client's training images.
      held_out: Each client's test images, which no generator sees.
    """

    source: str
    train: Sequence[Examples]
    held_out: Sequence[Examples]

    def __post_init__(self) -> None:
        parts = [*self.train, *self.held_out]
        if not self.train or len(self.train) != len(self.held_out):
            raise InputError("`train` and `held_out` need one `Examples` for each client.")
        if not all(isinstance(part, Examples) and part.spec == parts[0].spec for part in parts):
            raise InputError("`train` and `held_out` must hold `Examples` of one `DataSpec`.")
        classes = parts[0].spec.classes
        if any(((part.labels < 0) | (part.labels >= classes)).any() for part in parts):
            raise InputError(
                f"The spec has {classes} classes, so labels go from 0 to {classes - 1}."
            )

    @property
    def spec(self) -> DataSpec:
        """What generators are told about the images."""
        return self.train[0].spec

    @functools.cached_property
    def fingerprint(self) -> str:
        """A hash of all the images. Runs share a table only if theirs agree."""
        return examples.fingerprint(*self.train, *self.held_out)


class Benchmark(Usual):
    """Data, clients, protocol and scoring. Subclass it to write your own.

    A subclass sets `name` and `metrics`, and defines `load`. The runner then calls `train`,
    `generate`, `evaluate` and `plot`, in that order. Their defaults suit images.

    Attributes:
      name: What results and tables call it.
      version: Raise it with every change that moves scores.
      settings: Each a `Setting`, by a scoped name such as `data.noise`.
      metrics: Each a `Metric`. The first ranks the generators. One with a `score` function is
        computed for you; `evaluate` must record or omit the others.
      datasets: Describes each name that `--dataset` takes. The first is the default.
    """

    def load(self, settings: Settings, dataset: str, data_dir: Path) -> Any:
        """Reads the data, and divides it among clients. All runs of a command share the result.

        Args:
          settings: The values of the benchmark's settings.
          dataset: One of `datasets`.
          data_dir: Where data sets are looked for and cached.

        Returns:
          A `FederatedData`, which becomes `run.data`.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no `load`.")

    def clients(self, run: Run) -> Sequence[Any]:
        """Says what the generator trains on.

        Args:
          run: The run in progress.

        Returns:
          Each client's examples. A reference generator that pools the data gets one client.
        """
        train = self.members(run.job)
        if not run.job.generator.pooled:
            return train
        return [examples.concatenate(alone.handed(run, train, getattr(run.data, "names", ())))]

    def train(self, run: Run) -> TrainedGenerator:
        """Trains the generator on `clients`, or resumes that.

        Args:
          run: The run in progress.

        Returns:
          The trained generator.
        """
        protocol, population = self.set_up(run)
        population.ledger = self.open_ledger(run, len(population))
        return run.train_generator(protocol, population, self.observer(run, protocol, population))

    def generate(self, run: Run, trained: TrainedGenerator, count: int | None = None) -> Any:
        """Draws the samples that are stored and scored.

        Args:
          run: The run in progress.
          trained: What `train` returned.
          count: How many `fedgenbench sample` asks for; None in a run. Then it is the setting
            `synthetic.count` if there is one, or else the number of held-out images.

        Returns:
          Each client's `Examples`, in proportion to its size.
        """
        return trained.sample(self.sample_counts(run.job, count), examples=run.data.train)

    def evaluate(self, run: Run, trained: TrainedGenerator, samples: Any) -> None:
        """Calls `run.record` or `run.omit` for each metric that has no `score` function.

        Args:
          run: The run in progress.
          trained: What `train` returned.
          samples: What `generate` returned.
        """

    def plot(self, run: Run, trained: TrainedGenerator, samples: Any) -> None:
        """Saves pictures in `run.folder`: by default, samples and the training loss.

        Args:
          run: The run in progress.
          trained: What `train` returned.
          samples: What `generate` returned.
        """
        name, clients = run.job.generator.name, [f"client {i}" for i in range(len(samples))]
        plots.real_and_synthetic(run.folder / "samples.png", name, run.data.train, samples, clients)
        plots.generator_curves(run.folder / "training.png", name, run.history)
