"""The round loop, and the run in progress that a benchmark works with."""

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core import npz, progress, results
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import RoundRecord
from fedgenbench.benchmarks.core.settings import Settings
from fedgenbench.benchmarks.training.sampling import TrainedGenerator, try_untrained
from fedgenbench.federated.api import shared_models
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.errors import DivergenceError, InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.messages import check_numbers
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.runtime import seeds
from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.federated.runtime.meter import Meter

STAGE = "generator"
"""The stage of a run in which its generator is trained."""

Observer = Callable[[int, Tree], Mapping[str, Any]]
"""Scores the server's state after a round, and returns entries for that round's record."""


def is_milestone(number: int, last: int) -> bool:
    """Picks about ten rounds, with the first and last, for scores too slow for every round."""
    return number in (1, last) or number % math.ceil(last / 10) == 0


@dataclasses.dataclass(frozen=True)
class CheckpointPolicy:
    """Saves every so many `seconds`, or less often if that would exceed this `share` of time."""

    seconds: float = 10.0
    share: float = 0.03

    def pause_after(self, stage: str, number: int, cost: float) -> float:
        """The seconds until the next checkpoint, after one of this round that took `cost`."""
        return max(self.seconds, cost / self.share)


CHECKPOINTS = CheckpointPolicy()
EVERY_ROUND = CheckpointPolicy(0, math.inf)


class _CoreClock:
    """Adds up the processor time of all threads, and of child processes that have ended."""

    seconds = 0.0

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        started = self._now()
        yield
        self.seconds += self._now() - started

    def _now(self) -> float:
        times = os.times()
        return time.process_time() + times.children_user + times.children_system


class Loop:
    """Runs protocols round by round.

    Args:
      runtime: Runs the exchanges, and counts their bytes.
      folder: Where checkpoints and the history are saved. Without one, nothing is.
      recorded: Whether rounds enter the history. Those of a scorer's classifier do not.
    """

    def __init__(self, runtime: Runtime, folder: Path | None = None, recorded: bool = True) -> None:
        self.runtime = runtime
        self.policy = CHECKPOINTS
        self.history: list[RoundRecord] = []
        self.activity = "set-up"  # Named in the error, should there be one.
        self.train_seconds = 0.0
        self.restored_seconds = 0.0
        self.core_seconds: dict[str, float] = {}  # By stage. NaN if an old checkpoint has none.
        self._folder = folder
        self._recorded = recorded

    @contextlib.contextmanager
    def one_round(
        self, stage: str, population: Population, number: int = 1
    ) -> Iterator[Federation]:
        """Yields the federation of a round, and adds the round's traffic to the history."""
        self.activity = f"{stage}, round {number}"
        federation = Federation(population, number)
        with (
            self.runtime.meter.phase(stage),
            population.taking_turns(),
            population.watch(federation),
        ):
            yield federation
        if not self._recorded:
            return
        traffic = self.runtime.meter.take()
        charged = [bytes_ for phase, bytes_ in traffic.items() if phase != Meter.SCORING]
        record = {
            "stage": stage,
            "round": number,
            "bytes_up": sum(bytes_.up for bytes_ in charged),
            "bytes_down": sum(bytes_.down for bytes_ in charged),
            "traffic": {p: {"bytes_up": t.up, "bytes_down": t.down} for p, t in traffic.items()},
        }
        if clash := record.keys() & federation._logged.keys():
            raise ValueError(f"{sorted(clash)} cannot be logged: the runner keeps those itself.")
        if number or traffic or federation._logged:
            self.history.append(record | federation._logged)

    def rounds(
        self,
        stage: str,
        protocol: Protocol,
        population: Population,
        observe: Observer | None = None,
        *,
        until: int | None = None,
        snapshots: Sequence[int] = (),
    ) -> Tree:
        """Runs a protocol, or what an earlier attempt left of it, and returns its final state.

        Args:
          stage: Names the checkpoint, the history's records and the phase of the traffic.
          protocol: The method.
          population: Its clients, whose states are filled in.
          observe: Called after each round.
          until: The last round, if training stops early.
          snapshots: Rounds whose states are kept for `Run.restore`, besides the last.
        """
        last = protocol.rounds * population.tasks if until is None else until
        if last < 1:
            raise InterfaceError("round", f"is never called, since `rounds` is {protocol.rounds}.")
        if population.ledger and protocol.gaussian_only:
            population.ledger._keep_to_gaussians()
        first_record, group = len(self.history), self.runtime.process_group
        saved, cores = self._resume(stage, population), _CoreClock()
        if saved is None:
            with cores.running(), self.one_round(stage, population, 0) as federation:
                state = self._detached(protocol.initial_state(federation))
            saved = {"round": 0, "server": state, "seconds": 0.0, "core_seconds": 0.0}
        state, seconds, done = saved["server"], saved["seconds"], saved["round"]
        self.core_seconds[stage] = earlier = saved.get("core_seconds", math.nan)
        del saved  # Or the first state would stay in memory.

        def save(number: int, *, resumable: bool, snapshot: int | None = None) -> None:
            fields = population.checkpoint_state(resumable)
            self.core_seconds[stage] = earlier + sum(group.gather(cores.seconds))
            fields |= {"round": number, "server": state, "seconds": seconds}
            fields["core_seconds"] = self.core_seconds[stage]
            fields["gpus"] = sorted(self.runtime.gpus_used)
            if self._folder and group.rank == 0:
                path = checkpoint_path(self._folder, stage, snapshot)
                npz.save(path, fields | {"history": self.history[first_record:]})

        next_save = time.monotonic() + self.policy.seconds
        with progress.rounds(stage, done, last) as report:
            for number in range(done + 1, last + 1):
                if protocol.finished(state):
                    break
                started = time.monotonic()
                with self.one_round(stage, population, number) as federation:
                    with cores.running():
                        state = self._detached(protocol.round(state, federation))
                    check_numbers(state, "the server's state")
                    elapsed = time.monotonic() - started
                    federation.log(**(observe(number, state) if observe else {}))
                seconds += elapsed
                self.train_seconds += elapsed
                if number in snapshots and number < last:
                    save(number, resumable=False, snapshot=number)
                ended = number == last or protocol.finished(state)
                if self._folder and (ended or group.gather(time.monotonic() >= next_save)[0]):
                    saving = time.monotonic()
                    save(number, resumable=not ended)
                    results.write_history(self._folder, self.history)
                    cost = time.monotonic() - saving
                    next_save = saving + self.policy.pause_after(stage, number, cost)
                loss = federation._logged.get("loss")
                report(number, float(loss) if isinstance(loss, float | np.floating) else None)
        population.drop_scratch()
        return state

    def _detached(self, state: Tree) -> Tree:
        """The server's state, in memory that no client's use of a shared model can change."""
        return shared_models.copied(state) if self.runtime.pool.takes_turns else state

    def _resume(self, stage: str, population: Population) -> dict[str, Any] | None:
        if not self._folder or not (path := checkpoint_path(self._folder, stage)).exists():
            return None
        try:
            saved = npz.load(path)
        except npz.CorruptFileError as error:
            progress.say(f"  {error} Starting {stage} again.")
            return None
        progress.say(f"  {stage}: resuming after round {saved['round']}")
        population.restore(saved)
        self.history += saved["history"]
        self.runtime.gpus_used.update(saved.get("gpus", ()))
        self.train_seconds += saved["seconds"]
        self.restored_seconds += saved["seconds"]
        return saved


def checkpoint_path(folder: Path, stage: str, snapshot: int | None = None) -> Path:
    name = stage if snapshot is None else f"{stage}-round{snapshot}"
    return folder / "checkpoint" / f"{name}.npz"


class Run(Loop):
    """One run in progress, as the methods of a `Benchmark` see it.

    Those methods must be deterministic, since they are called again from the start after every
    interruption. Rounds are restored from checkpoints, and the short steps between them repeat.

    Attributes:
      settings: Every setting's value, by scoped name.
      data: What `Benchmark.load` returned.
      folder: Where the run's files go.
    """

    settings: Settings
    data: Any
    folder: Path

    def __init__(
        self, job: Job, folder: Path, runtime: Runtime, seed: seeds.Seed | None = None
    ) -> None:
        super().__init__(runtime, folder)
        self.job = job
        self.seed = job.seed if seed is None else seed  # Of the generator's noise and coins.
        self.settings = job.settings
        self.data = job.data
        self.folder = folder
        self.metrics: dict[str, float] = {}
        self.metric_notes: dict[str, str] = {}
        self.flags: dict[str, str] = {}
        self.sampled_by: str | None = None
        self.personalised = False
        self.parameters: int | None = None
        self.frozen_parameters: int | None = None
        self.provenance: dict[str, Any] = {}
        self.guarantee: Callable[[], dict[str, Any] | None] = lambda: None  # Asked even on failure.
        self.spent_in_all: dict[str, Any] = {}  # By the data's releases, if this is one.

    def rng(self, *path: int | str) -> np.random.Generator:
        """Randomness for the benchmark.

        Args:
          *path: Any names and numbers, such as `"noise", client`.

        Returns:
          A generator that is the same whenever a run with this seed asks for this path.
        """
        return seeds.generator(self.job.seed, "benchmark", *path)

    def record(self, **metrics: Any) -> None:
        """Gives metrics their values.

        Args:
          **metrics: Numbers by the metric's name. NaN or infinity marks the run as diverged.
        """
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise DivergenceError(f"{name} is {value}")
            self.metrics[name] = np.asarray(value).item()

    def omit(self, names: Sequence[str], reason: str) -> None:
        """Leaves metrics without a value.

        Args:
          names: The metrics.
          reason: Why, such as "the generator has no `encode` method".
        """
        self.metric_notes |= dict.fromkeys(names, reason)

    def note(self, text: str) -> None:
        """Adds a note below the table.

        Args:
          text: Something that a reader of the scores must know.
        """
        self.provenance.setdefault("notes", []).append(text)

    def flag(self, check: str, reason: str) -> None:
        """Takes the row's rank away, for the first reason given. A reference has none to lose."""
        if not self.job.generator.reference:
            self.flags.setdefault(check, reason)

    def population(self, name: str, examples: Sequence[Any]) -> Population:
        seed = self.seed if name == STAGE else self.job.seed
        return Population(self.runtime, examples, seed, name)

    def train_generator(
        self,
        protocol: Protocol,
        population: Population,
        observe: Observer | None = None,
        **options: Any,
    ) -> TrainedGenerator:
        """`rounds` for the generator's stage."""
        if self.job.stored_in:  # Not even edited code may train it on.
            options["until"] = npz.load(checkpoint_path(self.folder, STAGE))["round"]
        elif self.job.generator.origin:
            self.activity = "sampling before training"
            try_untrained(protocol, self.data.spec)
        state = self.rounds(STAGE, protocol, population, observe, **options)
        progress.say("  sampling and scoring")
        return TrainedGenerator(protocol, population, state)

    def restore(
        self, protocol: Protocol, population: Population, snapshot: int | None = None
    ) -> TrainedGenerator:
        """A finished run's generator, or a snapshot of it. Fills in the clients' states."""
        saved = npz.load(checkpoint_path(self.folder, STAGE, snapshot))
        population.restore(saved)
        last = population.tasks * protocol.rounds
        return TrainedGenerator(protocol, population, saved["server"], last)
