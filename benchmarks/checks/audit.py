"""A canary audit (Jagielski et al., 2020): it bounds a private generator's ε from below.

The generator trains many times on two small data sets that differ in one unit of privacy, the
canary. An attack learns from the first runs how the two differ, and then guesses for fresh runs.
Only the ledger's noise changes between runs, since the guarantee must not rest on the public seed.
"""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tree

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import progress
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.metrics.membership import least_epsilon
from fedgenbench.benchmarks.suite.flaim import coding
from fedgenbench.benchmarks.suite.learning import each_part
from fedgenbench.benchmarks.training.loop import STAGE, Loop, Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import DataSpec, Examples, concatenate
from fedgenbench.data.tables import user_tables
from fedgenbench.data.tables.learning import tables
from fedgenbench.data.tables.learning.learner import Allowance
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import Key, Noise, SeededNoise
from fedgenbench.federated.runtime.context import Runtime

Observation = dict[Any, np.ndarray]
"""Flat arrays by name. Runs may differ in the names that they have."""

_EXAMPLES = 100
_ROWS_DRAWN = 20 * _EXAMPLES
_LEARNING_PAIRS = 8
_LOOKS = 10, 30, 80, 200  # Pairs of runs. It stops at the first look that leaves no doubt.
_RISK = 1e-3
_MOST_EPSILON = 1.0  # So few runs could refute no large claim.
# The canary must take part, or it would take thousands of runs to see it.
_CERTAIN = {
    **dict.fromkeys(("federation.participation", "training.participation"), 1.0),
    **dict.fromkeys(("privacy.sampling", "training.sampling"), 1.0),
    "stages.dropout": 0.0,
}
_SHORT = {"training.rounds": 3, "training.local_steps": 2}
_SCHEMA_PERSONS = 1000
_CANARY = {"ward": "Huntington", "pay": "$1,234,567.891", "seen": "1931-05-06 07:08", "grade": "9"}
_MOST_COST = 1.05  # Of the budget, for rounding.
_CURE = (
    "One {} may move what `add_noise` gets by at most 1, and nothing may go round the noise. "
    "`federation.private_sum` sees to both."
)


def check(job: Job, runtime: Runtime) -> str:
    """Raises if the attack proves an ε above the claimed one."""
    settings = {name: _CERTAIN.get(name, value) for name, value in job.settings.items()}
    settings |= {
        name: min(settings[name], most) for name, most in _SHORT.items() if name in settings
    }
    settings["privacy.epsilon"] = min(settings["privacy.epsilon"], _MOST_EPSILON)
    trials = _Trials(dataclasses.replace(job, settings=settings), runtime)
    budget = trials.budget
    with progress.redirected(lambda message: None):
        if (excess := trials.real_cost()) > _MOST_COST:
            raise InterfaceError(
                "round",
                f"has too little noise: one {budget.unit} moves what `add_noise` gets so far that "
                f"it costs {excess:.3g} times the budget. {_CURE.format(budget.unit)}",
            )
        proved, pairs = bound(trials.pair, budget.epsilon, budget.delta)
    runtime.meter.take()
    runs = f"{2 * (_LEARNING_PAIRS + pairs)} runs with and without one {budget.unit}"
    if proved > budget.epsilon:
        raise InterfaceError(
            "round",
            f"has too little noise: {runs} prove ε ≥ {proved:.2g}, where it claims "
            f"{budget.epsilon:g}. {_CURE.format(budget.unit)}",
        )
    verdict = f"{runs} prove only ε ≥ {proved:.2g}, of the claimed {budget.epsilon:g}"
    if job.benchmark.kind == "tables" and job.privacy and budget.unit != "client":
        privacy = dataclasses.replace(job.privacy, epsilon=budget.epsilon)
        verdict += f"; {check_learning(coding.allowance(privacy, job.generator), budget.epsilon)}"
    return verdict


def check_learning(allowance: Allowance, epsilon: float) -> str:
    """The same for the learning of a schema, on a made-up table with every kind of column."""
    trials = _SchemaTrials(allowance)
    proved, pairs = bound(trials.pair, epsilon, 2 * allowance.delta)
    if (excess := trials.real_cost()) > _MOST_COST or proved > epsilon:
        raise RuntimeError(
            f"The learnt schema gives one person away: it costs {excess:.3g} times what it books, "
            f"and an attack proves ε ≥ {proved:.2g}. That is a fault of fedgenbench."
        )
    return f"{2 * (_LEARNING_PAIRS + pairs)} learnt schemas prove only ε ≥ {proved:.2g}"


def bound(
    pair: Callable[[int], Sequence[Observation]], epsilon: float, delta: float
) -> tuple[float, int]:
    """The ε that is proved, and by how many pairs. `pair(n)` runs without and with the canary."""
    attack = _fit_attack(list(map(pair, range(_LEARNING_PAIRS))))
    scores: list[list[float]] = []
    for count in _LOOKS:
        fresh = range(_LEARNING_PAIRS + len(scores), _LEARNING_PAIRS + count)
        scores += [list(map(attack, pair(number))) for number in fresh]
        without, present = np.transpose(scores)
        proved = least_epsilon(present, without, [0.0], delta, _RISK / len(_LOOKS))
        accuracy = np.mean([present >= 0, without < 0])
        if proved > epsilon or accuracy < 1 / (1 + math.exp(-epsilon)):
            break
    return proved, len(scores)


def _fit_attack(pairs: Sequence[Sequence[Observation]]) -> Callable[[Observation], float]:
    """A linear discriminant. The two runs of a pair have the same noise, so it cancels."""
    sizes = {name: len(values) for pair in pairs for seen in pair for name, values in seen.items()}

    def vector(seen: Observation) -> np.ndarray:
        parts = (seen.get(name, np.zeros(size)) for name, size in sizes.items())
        return np.nan_to_num(np.concatenate([[], *parts]))

    learnt = np.array([list(map(vector, pair)) for pair in pairs])
    middle, gap = learnt.mean(axis=(0, 1)), np.mean(learnt[:, 1] - learnt[:, 0], axis=0)
    scale = learnt.std(axis=(0, 1)) + 1e-30
    return lambda seen: float((gap / scale) @ np.clip((vector(seen) - middle) / scale, -4, 4))


class _SameAnswers(SeededNoise):
    """Gives the `answers` of an earlier run again, and keeps the sums, in units of their noise."""

    def __init__(self, answers: Mapping[Any, Any]) -> None:
        super().__init__(0)
        self.answers = dict(answers)
        self.asked: dict[Any, np.ndarray] = {}

    def gaussian(self, values: np.ndarray, sigma: float, key: Key) -> np.ndarray:
        step = key, np.shape(values)
        self.asked[step] = np.asarray(values, float) / sigma
        return np.copy(self.answers.setdefault(step, super().gaussian(values, sigma, key)))

    def noisy_max(self, scores: np.ndarray, scale: float, key: Key) -> int:
        return self.answers.setdefault((key, len(scores)), super().noisy_max(scores, scale, key))


def _stripes(spec: DataSpec) -> Examples:
    """A canary that is unlike any real image: black and white, in broad stripes."""
    rows = np.indices((1, *spec.shape))[1]
    return Examples.from_images(spec, 4 * rows // spec.shape[0] % 2, np.zeros(1))


class _Trials:
    def __init__(self, job: Job, runtime: Runtime) -> None:
        self._benchmark = registry.implementation(job.benchmark)
        self._run = Run(job, Path(), runtime)
        self._protocol, population = self._benchmark.set_up(self._run)
        ledger = self._benchmark.open_ledger(self._run, len(population))
        if ledger is None:
            raise ValueError("This run has no privacy budget.")
        self.budget = ledger.budget
        self._tabular = job.benchmark.kind == "tables"
        self._worlds = self._neighbours(population.examples)
        self._seed_is_secret = False

    @functools.cached_property
    def _canary(self) -> np.ndarray:
        """A row of codes that no other row has."""
        return np.array(self._run.data.spec.sizes, np.int16) - 1

    def _neighbours(self, clients: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        each = max(4, _EXAMPLES // len(clients))
        place = next(index for index, held in enumerate(clients) if len(held))
        present = each_part(lambda held: held[:each], clients)
        if self._tabular:
            present = [np.minimum(rows, (self._canary - 1).clip(0)) for rows in present]
        without = list(present)
        if self.budget.unit == "client":  # The number of clients is public, so it stays, empty.
            (without[place],) = each_part(lambda held: held[:0], [present[place]])
        if self._tabular:
            copies = each if self.budget.unit == "client" else self.budget.rows_per_unit
            present[place] = np.concatenate([without[place], np.tile(self._canary, (copies, 1))])
        elif self.budget.unit != "client":
            canaries = [_stripes(without[place].spec)] * self.budget.rows_per_unit
            present[place] = concatenate([*canaries, without[place]])
        return without, present

    def pair(self, number: int) -> list[Observation]:
        noise = SeededNoise(number)
        return [self._observed(self._trained(world, number, noise)) for world in self._worlds]

    def real_cost(self) -> float:
        """The zCDP that the canary costs in the Gaussian steps, as a multiple of the budget.

        Both worlds are given the same noisy answers, so that they ask the same questions. A sum
        that changes with the order of the rows is random, and its gap proves nothing.
        """
        without, present = self._worlds
        self._trained(without, 0, first := _SameAnswers({}))
        other, control = _SameAnswers(first.answers), _SameAnswers(first.answers)
        if self._seed_is_secret:
            return 0.0
        self._trained(present, 0, other)
        self._trained(each_part(lambda held: held[::-1], without), 0, control)
        gaps = (
            np.sum((sums - other.asked[key]) ** 2)
            for key, sums in first.asked.items()
            if key in other.asked and np.allclose(sums, control.asked.get(key, np.nan), 1e-4)
        )
        return sum(gaps) / 2 / (self.budget.rho * self.budget.rows_per_unit**2)

    def _trained(self, clients: Sequence[Any], number: int, noise: Noise) -> TrainedGenerator:
        run, protocol = self._run, self._protocol
        population = self._benchmark.population_of(run, protocol, clients)
        population.seed = number * self._seed_is_secret, STAGE
        population.ledger = Ledger(self.budget, noise, len(clients))
        state = Loop(run.runtime, recorded=False).rounds(STAGE, protocol, population)
        self.budget = population.ledger.budget  # It has grown if the method is `gaussian_only`.
        # A plug-in that takes credit for sampling may rely on secret coins.
        self._seed_is_secret |= any(entry["sampling"] < 1 for entry in population.ledger.entries)
        return TrainedGenerator(protocol, population, state, protocol.rounds * population.tasks)

    def _observed(self, trained: TrainedGenerator) -> Observation:
        """What the guarantee covers. A plug-in's state may hold exact sums that it never uses."""
        seen: Observation = {}
        own_state = self._tabular and self._run.job.generator.own_protocol
        if not own_state or hasattr(trained.protocol, "average"):
            for path, leaf in tree.flatten_with_path(trained.protocol.publish(trained.state)):
                if (values := np.ravel(leaf)).dtype.kind in "biuf":
                    seen[path, len(values)] = values.astype(float)
        if self._tabular:
            samples = self._benchmark.generate(self._run, trained, _ROWS_DRAWN)
            hits = self._benchmark.parts(self._run, samples).samples[0] == self._canary
            by_row = np.bincount(hits.sum(axis=1), minlength=hits.shape[1] + 1)
            seen["rows"] = np.concatenate([hits.sum(axis=0), by_row]).astype(float)
        return seen


class _SchemaTrials:
    """The canary is a person whose cells are unlike all others, in value and in form."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, rng, count = allowance, np.random.default_rng(0), _SCHEMA_PERSONS
        others = {
            "ward": rng.choice(["north", "south"], count),
            "pay": [f"${amount:.2f}" for amount in rng.uniform(10, 90, count)],
            "seen": np.datetime64("2024-01-01") + rng.integers(300, size=count),
            "grade": rng.integers(1, 4, count),
        }
        without = pd.DataFrame(others).astype(str).assign(who=range(1, count + 1))
        canary = pd.DataFrame([_CANARY | {"who": "canary"}] * allowance.rows_per_person)
        options, self._worlds = user_tables.TableOptions(person_column="who"), []
        with tempfile.TemporaryDirectory() as folder:
            for frame in without, pd.concat([without, canary]):
                frame.to_csv(path := Path(folder, "table.csv"), index=False)
                self._worlds.append(user_tables.load(path, options))

    def _learnt(self, world: user_tables.OwnTable, noise: Noise) -> tables.LearntTable:
        rows = np.arange(len(world.rows))
        return tables.learn(world, rows, self._allowance, coding.drawing_from(noise))

    def pair(self, number: int) -> list[Observation]:
        return [self._observed(self._learnt(world, SeededNoise(number))) for world in self._worlds]

    def real_cost(self) -> float:
        """As for a generator. Given the same answers, the worlds must learn the same."""
        learnt = self._learnt(self._worlds[0], first := _SameAnswers({}))
        if self._learnt(self._worlds[1], other := _SameAnswers(first.answers)) != learnt:
            return math.inf
        gaps = (np.sum((sums - other.asked[key]) ** 2) for key, sums in first.asked.items())
        return sum(gaps) / 2 / learnt.rho

    def _observed(self, learnt: tables.LearntTable) -> Observation:
        seen: Observation = {"rows": np.array([learnt.rows], float)}
        for column in learnt.schema.columns:
            fields = vars(column)
            numbers = (fields.get(key, 0) for key in ("minimum", "maximum", "decimals", "step"))
            seen[column.name] = np.array([column.size, *numbers, column.missing], float)
            texts = column.kind, fields.get("format"), fields.get("prefix"), *column.categories
            seen |= {(column.name, w): np.ones(1) for w in (*texts, *fields.get("values", ()))}
        return seen
