"""One run in progress: its round loop, checkpoints, history and scores."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedgenbench.benchmarks import archive, progress, results
from fedgenbench.benchmarks.jobs import Job
from fedgenbench.benchmarks.results import RoundRecord
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.errors import DivergenceError
from fedgenbench.federated.api.federation import Federation, check_numbers
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.runtime import seeds
from fedgenbench.federated.runtime.context import Runtime
from fedgenbench.federated.runtime.meter import Meter

CHECKPOINT_SECONDS = 10.0
_CHECKPOINT_SHARE = 0.03  # Large states are saved less often, to cost at most this share of time.

Observer = Callable[[int, Tree], Mapping[str, Any]]
"""Scores the server's state after a round, and returns figures for that round's line."""


def is_milestone(number: int, last: int) -> bool:
    """Picks about ten rounds, with the first and last, for scores too slow for every round."""
    return number in (1, last) or number % math.ceil(last / 10) == 0


class Run:
    """What a benchmark's pipeline works with.

    A pipeline is deterministic and is run from its start after every interruption. Its `rounds`
    are restored from checkpoints; the short steps between them are simply repeated.
    """

    def __init__(self, job: Job, folder: Path, runtime: Runtime) -> None:
        self.job = job
        self.settings = job.settings
        self.data = job.data
        self.folder = folder
        self.runtime = runtime
        self.history: list[RoundRecord] = []
        self.metrics: dict[str, float] = {}
        self.notes: dict[str, str] = {}
        self.provenance: dict[str, Any] = {}
        self.privacy: Callable[[], dict[str, Any] | None] = lambda: None  # Asked even on failure.
        self.repeatable = True
        self.activity = "set-up"  # Named in the error, should there be one.
        self.train_seconds = 0.0
        self.restored_seconds = 0.0

    def rng(self, *path: int | str) -> np.random.Generator:
        return seeds.generator(self.job.seed, "benchmark", *path)

    def population(self, name: str, examples: Sequence[Any]) -> Population:
        return Population(self.runtime, examples, self.job.seed, name)

    def build_generator(self) -> Any:
        return self.job.generator.build(self.data.spec, self.settings)

    def record(self, **metrics: Any) -> None:
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise DivergenceError(f"{name} is {value}")
            self.metrics[name] = np.asarray(value).item()

    def export(
        self, synthetic: Mapping[str, np.ndarray], held_out: Callable[[], Mapping[str, np.ndarray]]
    ) -> None:
        """Writes the synthetic data, and has the user's metrics compare it with the real."""
        path = self.folder / f"synthetic{self.job.benchmark.sample_suffix}"
        results.write_synthetic(path, synthetic, self.job.benchmark.sample_suffix)
        for metric in self.job.benchmark.metrics:
            if metric.score and not len(next(iter(synthetic.values()))):
                self.omit([metric.name], "this row has no synthetic data")
            elif metric.score:
                self.activity = f"the metric {metric.name}"
                copies = {name: array.copy() for name, array in synthetic.items()}
                value = float(metric.score(copies, held_out()))
                if not math.isfinite(value):  # That is no divergence of the generator.
                    raise ValueError(f"Its `score` returned {value}.")
                self.record(**{metric.name: value})
        self.activity = "scoring"

    def note(self, text: str) -> None:
        """Says something that a reader of the table must know."""
        self.provenance.setdefault("notes", []).append(text)

    def omit(self, names: Sequence[str], reason: str) -> None:
        """Says why these metrics have no value."""
        self.notes |= dict.fromkeys(names, reason)

    @contextlib.contextmanager
    def one_round(
        self, stage: str, population: Population, number: int = 1
    ) -> Iterator[Federation]:
        """Yields the federation of a round, and adds the round's traffic to the history."""
        self.activity = f"{stage}, round {number}"
        federation = Federation(population, number)
        with self.runtime.meter.phase(stage):
            yield federation
        traffic = self.runtime.meter.take()
        charged = [bytes_ for phase, bytes_ in traffic.items() if phase != Meter.SCORING]
        books = {
            "stage": stage,
            "round": number,
            "bytes_up": sum(bytes_.up for bytes_ in charged),
            "bytes_down": sum(bytes_.down for bytes_ in charged),
            "traffic": {p: {"bytes_up": t.up, "bytes_down": t.down} for p, t in traffic.items()},
        }
        if clash := books.keys() & federation._figures.keys():
            raise ValueError(f"{sorted(clash)} cannot be logged: the runner keeps those itself.")
        if number or traffic or federation._figures:
            self.history.append(books | federation._figures)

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
          stage: Names the checkpoint, the history's lines and the phase of the traffic.
          protocol: The method.
          population: Its clients, whose states are filled in.
          observe: Called after each round.
          until: The last round, if it is not the protocol's own.
          snapshots: Rounds whose states are kept for `restore`, besides the last.
        """
        last = protocol.rounds if until is None else until
        if last < 1:
            raise ValueError(f"A protocol needs at least one round, not {last}.")
        first_line, path = len(self.history), self._checkpoint_path(stage)
        saved = self._resume(stage, population)
        if saved is None:
            with self.one_round(stage, population, 0) as federation:
                saved = {"round": 0, "server": protocol.initial_state(federation), "seconds": 0.0}
        state, seconds, process_group = (
            saved["server"],
            saved["seconds"],
            self.runtime.process_group,
        )

        def save(to: Path, number: int, resumable: bool) -> None:
            fields = population.saved(resumable) | {
                "round": number,
                "server": state,
                "seconds": seconds,
            }
            if process_group.rank == 0:
                archive.save(to, fields | {"history": self.history[first_line:]})

        next_save = time.monotonic() + CHECKPOINT_SECONDS
        with progress.rounds(stage, saved["round"], last) as report:
            for number in range(saved["round"] + 1, last + 1):
                if protocol.finished(state):
                    break
                started = time.monotonic()
                with self.one_round(stage, population, number) as federation:
                    state = protocol.round(state, federation)
                    check_numbers(state, "the server's state")
                    elapsed = time.monotonic() - started
                    federation.log(**(observe(number, state) if observe else {}))
                seconds += elapsed
                self.train_seconds += elapsed
                if number in snapshots and number < last:
                    save(self._checkpoint_path(stage, number), number, resumable=False)
                ended = number == last or protocol.finished(state)
                if ended or process_group.gather(time.monotonic() >= next_save)[0]:
                    saving = time.monotonic()
                    save(path, number, resumable=not ended)
                    results.write_history(self.folder, self.history)
                    cost = time.monotonic() - saving
                    next_save = saving + max(CHECKPOINT_SECONDS, cost / _CHECKPOINT_SHARE)
                report(number)
        population.drop_scratch()
        return state

    def restore(self, stage: str, population: Population, snapshot: int | None = None) -> Tree:
        """The server's state at the end of a stage, or at a snapshot. Fills in the clients' too."""
        saved = archive.load(self._checkpoint_path(stage, snapshot))
        population.restore(saved)
        return saved["server"]

    def _checkpoint_path(self, stage: str, snapshot: int | None = None) -> Path:
        name = stage if snapshot is None else f"{stage}-round{snapshot}"
        return self.folder / "checkpoint" / f"{name}.npz"

    def _resume(self, stage: str, population: Population) -> dict[str, Any] | None:
        path = self._checkpoint_path(stage)
        if not path.exists():
            return None
        try:
            saved = archive.load(path)
        except archive.CorruptFileError as error:
            progress.say(f"  {error} Starting {stage} again.")
            return None
        progress.say(f"  {stage}: resuming after round {saved['round']}")
        population.restore(saved)
        self.history += saved["history"]
        self.train_seconds += saved["seconds"]
        self.restored_seconds += saved["seconds"]
        return saved
