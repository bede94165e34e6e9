"""Trains a generator briefly on a benchmark's own clients, with nothing scored."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tree

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import progress
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import RoundRecord
from fedgenbench.benchmarks.training import sampling
from fedgenbench.benchmarks.training.loop import EVERY_ROUND, STAGE, Loop, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.runtime.context import Runtime

DRAWN = 200


class _Interrupted(Exception):
    pass


def same(one: Tree, other: Tree) -> bool:
    ours, theirs = tree.flatten(one), tree.flatten(other)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))


@dataclasses.dataclass
class DryRun:
    """One short run."""

    job: Job
    runtime: Runtime
    folder: Path | None = None  # It resumes from checkpoints there, halfway and at the end.
    altered: Callable[[Any], Any] | None = None  # Changes the list of the clients' examples.

    def __post_init__(self) -> None:
        self.benchmark = registry.implementation(self.job.benchmark)
        self.run = Run(self.job, self.folder or Path(), self.runtime)
        self.tabular = self.benchmark.kind == "tables"
        self.sampler = "sample_rows" if self.tabular else "sample"
        self.history: list[RoundRecord] = []

    def _train(self, interrupt: bool = False) -> TrainedGenerator:
        protocol, population = self.benchmark.set_up(self.run)
        if self.altered:
            population.examples = self.altered(population.examples)
        population.ledger = self.benchmark.open_ledger(self.run, len(population))
        loop = Loop(self.run.runtime, self.folder)
        loop.policy, self.history = EVERY_ROUND, loop.history

        def observe(number: int, state: Tree) -> RoundRecord:
            if interrupt and number > protocol.rounds * population.tasks // 2:
                raise _Interrupted
            return {}

        with progress.redirected(lambda message: None):
            state = loop.rounds(STAGE, protocol, population, observe)
        last = loop.history[-1]["round"] if loop.history else 0
        return TrainedGenerator(protocol, population, state, last)

    @functools.cached_property
    def trained(self) -> TrainedGenerator:
        if self.folder:
            with contextlib.suppress(_Interrupted):
                self._train(interrupt=True)
            self._train()
        return self._train()

    @property
    def numbers(self) -> Tree:
        """All that the server and the clients hold at the end."""
        return self.trained.state, self.trained.population.states

    def draw(self, purpose: str, labels: np.ndarray | None = None) -> np.ndarray:
        """The first client's images, or the server's rows. `purpose` picks the randomness."""
        trained = self.trained
        if self.tabular:
            rng, spec = self.run.rng(purpose), self.run.data.spec
            return sampling.draw_rows(trained.protocol, trained.state, spec, 10 * DRAWN, rng)
        client = trained.client(0, purpose, trained.population.tasks - 1)
        return trained.draw_images(client, DRAWN, labels)[0]
