"""Trains a generator briefly on a benchmark's own clients, with nothing scored."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import tree

from fedgenbench.benchmarks import archive, samples, training
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.results import RoundRecord
from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.samples import TrainedGenerator
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import check_numbers
from fedgenbench.federated.runtime.context import Runtime

_DRAWN = 200


@dataclasses.dataclass
class Rehearsal:
    """One short run. If `interrupted`, it goes through a checkpoint halfway and at the end."""

    job: Job
    runtime: Runtime
    folder: Path
    interrupted: bool = False

    def __post_init__(self) -> None:
        self.run = Run(self.job, self.folder, self.runtime)

    def _begin(self) -> TrainedGenerator:
        protocol = self.run.build_generator()
        population = self.job.benchmark.population(self.run, protocol)
        training.protect_clients(self.run, population)
        return TrainedGenerator(protocol, population, None)

    def _resumed(self, before: TrainedGenerator) -> TrainedGenerator:
        path = self.folder / "checkpoint.npz"
        archive.save(path, before.population.saved(with_scratch=True) | {"server": before.state})
        saved, fresh = archive.load(path), self._begin()
        fresh.population.restore(saved)
        return dataclasses.replace(fresh, state=saved["server"], round=before.round)

    @functools.cached_property
    def trained(self) -> TrainedGenerator:
        now = self._begin()
        last = now.protocol.rounds * now.population.tasks
        if last < 1:
            raise InterfaceError(
                "round", f"is never called, since `rounds` is {now.protocol.rounds}."
            )
        for number in range(last + 1):
            if number and now.protocol.finished(now.state):
                break
            with self.run.one_round(training.STAGE, now.population, number) as federation:
                if number:
                    state = now.protocol.round(now.state, federation)
                else:
                    state = now.protocol.initial_state(federation)
                check_numbers(state, "the server's state")
            now = dataclasses.replace(now, state=state, round=number)
            if self.interrupted and number in (last // 2, last):
                now = self._resumed(now)
        now.population.drop_scratch()
        return now

    @property
    def history(self) -> list[RoundRecord]:
        return self.run.history if self.trained else []

    @property
    def numbers(self) -> list[Any]:
        """All that the server and the clients hold at the end."""
        states: Tree = self.trained.state, self.trained.population.states
        return tree.flatten(states)

    def draw(self, purpose: str) -> np.ndarray:
        """The first client's images, or the server's rows. `purpose` picks the randomness."""
        now = self.trained
        if self.job.benchmark.kind == "tables":
            rng = self.run.rng(purpose)
            return samples.draw_rows(now.protocol, now.state, self.job.data.spec, 10 * _DRAWN, rng)
        client = now.client(0, purpose, now.population.tasks - 1)
        return samples.draw_images(now.protocol, now.protocol.publish(now.state), client, _DRAWN)[0]
