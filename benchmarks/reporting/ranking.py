"""Sorts runs into boards of rows that may be compared, and ranks each board."""

import dataclasses
import json
import statistics
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from fedgenbench.benchmarks.core import upgrade
from fedgenbench.benchmarks.core.effect import effective
from fedgenbench.benchmarks.core.results import Result, on_own_data
from fedgenbench.benchmarks.core.settings import last_part
from fedgenbench.benchmarks.core.specs import MetricColumn

_INSTALLED = Path(__file__).resolve().parents[1] / "published"
PUBLISHED = _INSTALLED if _INSTALLED.is_dir() else _INSTALLED.parents[1] / "results"
SIGNIFICANCE = 0.05

T = TypeVar("T")
Guarantee = tuple[float, float, str] | None


@dataclasses.dataclass
class Row:
    """The runs of one generator that differ only in their seed."""

    name: str
    runs: Sequence[Result]
    rank: int | None = None
    tied: bool = False
    on_front: bool = False

    @property
    def status(self) -> str:
        return next((run.status for run in self.runs if run.status != "completed"), "completed")

    @property
    def mark(self) -> str:
        if self.status != "completed":
            return "!"
        if self.flags:
            return "flag"
        return "ref" if self.runs[0].reference else "=" * self.tied + str(self.rank or "")

    @property
    def flags(self) -> dict[str, str]:
        """The checks that any of its seeds failed, each with a reason."""
        return {name: run.flag_notes[name] for run in reversed(self.runs) for name in run.flags}

    @property
    def outside_data(self) -> str:
        return outside_data_of(self.runs[0])

    @property
    def sampled_by(self) -> str | None:
        return min((run.sampled_by for run in self.runs if run.sampled_by), default=None)

    def values(self, of: Callable[[Result], float | None]) -> list[float]:
        """Over seeds; nothing unless all have one, since a mean of the rest would flatter."""
        values = [value for run in self.runs if (value := of(run)) is not None]
        return values if len(values) == len(self.runs) else []

    @property
    def traffic(self) -> float | None:
        """The generator's own, both ways. That of external samples is unknown."""
        return statistics.fmean(values) if (values := self.values(generator_bytes)) else None


def outside_data_of(run: Result) -> str:
    return run.provenance.get("outside_data", "")


def generator_bytes(run: Result) -> int | None:
    sent = upgrade.generator_traffic(run)
    return None if run.external else sent["bytes_up"] + sent["bytes_down"]


@dataclasses.dataclass
class Board:
    """Rows on the same data under the same rules, best first. `apart` tells it from its like."""

    rows: list[Row]
    guarantee: Guarantee
    personalised: bool = False
    outside_data: bool = False
    apart: str = ""
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def runs(self) -> list[Result]:
        return [run for row in self.rows for run in row.runs]

    @property
    def first(self) -> Result:
        return self.rows[0].runs[0]

    @property
    def title(self) -> str:
        return _listed(
            f"{self.first.benchmark} v{self.first.benchmark_version}", self.kind, self.apart
        )

    @property
    def kind(self) -> str:
        """Its preset and its privacy, and why else its rows stand apart."""
        privacy = ""
        if self.guarantee:
            privacy = ", ε = {:g} and δ = {:g} for each {}".format(*self.guarantee)
            if not any(map(_holds_guarantee, self.rows)):
                privacy = privacy.replace(",", ", no row holds its claim of", 1)
            elif any(map(_only_simulates, self.runs)):
                privacy = privacy.replace(",", ", simulated", 1)
        kinds = "personalised" * self.personalised, "with outside data" * self.outside_data
        return _listed(f"preset {self.first.preset}{privacy}", *kinds)

    @property
    def source(self) -> str:
        """That of own data is only its name, since a description has exact counts."""
        first = self.first
        return Path(first.dataset).name if on_own_data(first) else first.provenance["data_source"]

    @property
    def score_names(self) -> list[str]:
        return [column.metric for column in self.columns()]

    @property
    def better(self) -> Mapping[str, str | None]:
        return {name: way for run in self.runs for name, way in run.layout["better"].items()}

    def columns(self, kind: str = "columns") -> list[MetricColumn]:
        every = (MetricColumn(**fields) for run in self.runs for fields in run.layout[kind])
        return list({column.metric: column for column in every}.values())

    def scores(self, row: Row) -> list[float]:
        """The row's values of the metric that ranks, signed so that lower is better."""
        metric = self.first.layout["columns"][0]["metric"]
        sign = -1 if self.first.layout["better"][metric] == "higher" else 1
        return [sign * value for value in row.values(lambda run: run.metrics.get(metric))]


def _listed(*texts: str) -> str:
    return ", ".join(filter(None, texts))


def _holds_guarantee(row: Row) -> bool:
    return row.status == "completed" and bool(row.runs[0].privacy) and "epsilon" not in row.flags


def _only_simulates(run: Result) -> bool:
    """On public data, seeded noise deceives nobody."""
    privacy = run.privacy or {"release": True}
    return on_own_data(run) and not (privacy["release"] or privacy.get("noise") == "secret")


def is_published(run: Result) -> bool:
    return run.folder.resolve().is_relative_to(PUBLISHED)


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Any, list[T]]:
    groups: dict[Any, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def rules(run: Result) -> str:
    """All that must agree before two runs may share a table, privacy aside."""
    names = run.benchmark, run.benchmark_version, run.preset, run.provenance["data_hash"]
    return json.dumps([*names, upgrade.benchmark_settings(run)], sort_keys=True)


def guarantee_of(run: Result) -> Guarantee:
    if run.privacy:
        return run.privacy["epsilon"], run.privacy["delta"], run.privacy["unit"]
    asked = run.settings
    if run.status != "completed" and asked.get("privacy.epsilon"):  # It never opened its ledger.
        return asked["privacy.epsilon"], asked["privacy.delta"], asked.get("privacy.unit", "client")
    return None


def one_budget(run: Result) -> bool:
    """Whether its benchmark's rules include the budget, as on tables."""
    return "privacy.epsilon" in run.layout["benchmark_settings"]


def _varied(each: Sequence[Mapping[str, Any]]) -> list[str]:
    names = dict.fromkeys(name for traits in each for name in traits)
    return [name for name in names if len({str(traits.get(name)) for traits in each}) > 1]


def kept_apart(run: Result, other: Result) -> list[str]:
    """What keeps two runs of one benchmark out of one table, privacy aside."""
    if run.benchmark_version != other.benchmark_version:
        return [f"version {run.benchmark_version}, not {other.benchmark_version}"]
    ours, theirs = ({"preset": r.preset, "dataset": Path(r.dataset).name} for r in (run, other))
    if ours == theirs:
        ours, theirs = upgrade.benchmark_settings(run), upgrade.benchmark_settings(other)
    named = [f"{n}={ours.get(n)}, not {theirs.get(n)}" for n in _varied([ours, theirs])]
    return named or ["other data"] * (rules(run) != rules(other))


def _differences(each: Sequence[Mapping[str, Any]]) -> list[str]:
    """For each, its values of whatever is not the same in all."""
    varied = _varied(each)
    return [
        ", ".join(f"{last_part(n)}={traits[n]}" for n in varied if n in traits) for traits in each
    ]


def boards_of(results: Sequence[Result]) -> list[Board]:
    boards = []
    for runs in _grouped(results, rules).values():
        # A reference without privacy frames the private rows too, since it is never ranked.
        frames = [run for run in runs if run.reference and not guarantee_of(run)]
        others = _grouped(
            (run for run in runs if not run.reference or guarantee_of(run)),
            lambda run: (guarantee_of(run), run.personalised, bool(outside_data_of(run))),
        )
        boards += [
            _board([*ranked, *frames], *key)
            for key, ranked in (others or {(None, False, False): []}).items()
        ]
    budgeted = {rules(board.first) for board in boards if board.guarantee}
    for board in boards:
        plain = [row.name for row in board.rows if not any(map(guarantee_of, row.runs))]
        of_tables = one_budget(board.first)  # Each such run has a note that says so.
        if plain and (on_own_data(board.first) if of_tables else rules(board.first) in budgeted):
            board.notes.append(f"NOT PRIVATE: {', '.join(plain)}.")
    for alike in _grouped(boards, lambda board: board.title).values():
        traits = [
            effective(upgrade.benchmark_settings(b.first)) | {"dataset": Path(b.first.dataset).name}
            for b in alike
        ]
        texts = _differences(traits)
        for board, text in zip(alike, texts, strict=True):
            data = f"data {board.first.provenance['data_hash'][:6]}" * (texts.count(text) > 1)
            board.apart = _listed(text, data)
    return boards


def _board(
    runs: Sequence[Result], guarantee: Guarantee, personalised: bool, outside_data: bool
) -> Board:
    code_of = upgrade.plug_in_codes(runs)

    def traits(run: Result) -> dict[str, Any]:
        usual_name = run.provenance.get("renamed_from", run.generator)
        aside = upgrade.side_settings(run)
        settings = {name: value for name, value in run.settings.items() if name not in aside}
        return upgrade.in_effect(settings) | {"generator": usual_name, "code": code_of(run)[:6]}

    board = Board([], guarantee, personalised, outside_data)
    by_name = _grouped(runs, lambda run: (run.generator, is_published(run)))
    for (name, ours), named in by_name.items():
        variants = _grouped(named, lambda run: json.dumps(traits(run), sort_keys=True)).values()
        texts = _differences([traits(seeds[0]) for seeds in variants])
        mixed = ours and not all(map(is_published, runs))
        for seeds, text in zip(variants, texts, strict=True):
            extra = _listed(text, "external" * seeds[0].external, "published" * mixed)
            label = f"{name} ({extra})" if extra else name
            board.rows.append(Row(label, _distinct(seeds, label, board.notes)))
    names = dict.fromkeys(n for run in board.runs for n in upgrade.side_settings(run))
    aside = [{n: run.settings.get(n, upgrade.IMPLIED.get(n)) for n in names} for run in board.runs]
    if varied := _varied(aside):
        board.notes.append(
            f"These runs differ in {', '.join(varied)}. That cannot move a rank, but it can "
            "move other columns."
        )
    rank(board)
    return board


def _distinct(runs: Sequence[Result], label: str, notes: list[str]) -> list[Result]:
    """A repeated seed would feign agreement, so only the last one given counts."""
    by_seed = _grouped(runs, lambda run: run.folder if run.seed is None else run.seed)
    for *earlier, last in by_seed.values():
        # Another scoring of one trained generator is no repeat.
        if earlier := [
            run for run in earlier if upgrade.training_key(run) != upgrade.training_key(last)
        ]:
            passed = ", ".join(f"{run.folder.name} ({run.status})" for run in earlier)
            notes.append(f"{label}, seed {last.seed}, was run again since {passed}.")
    return sorted((repeats[-1] for repeats in by_seed.values()), key=lambda run: run.seed or 0)


def rank(board: Board) -> None:
    def bars(row: Row) -> list[bool]:
        """What keeps it from a rank, the gravest first."""
        failed = row.status != "completed"
        return [failed, row.runs[0].reference, bool(row.flags), not board.scores(row)]

    def score(row: Row) -> float:
        return statistics.fmean(board.scores(row) or [0])

    board.rows = sorted(board.rows, key=lambda row: (bars(row), score(row)))
    ranked = [row for row in board.rows if board.first.preset != "smoke" and not any(bars(row))]
    for place, row in enumerate(ranked, 1):
        leader = ranked[(ranked[place - 2].rank or 1) - 1] if place > 1 else None
        row.rank = place
        if leader and indistinct(board.scores(leader), board.scores(row)):
            row.rank, row.tied, leader.tied = leader.rank, True, True
    metered = [(row, (score(row), row.traffic)) for row in ranked if row.traffic is not None]
    for row, point in metered:
        row.on_front = not any(
            p != point and p[0] <= point[0] and p[1] <= point[1] for _, p in metered
        )


def indistinct(one: Sequence[float], other: Sequence[float]) -> bool:
    """By a t-test. With a single seed, or no spread, only equal means tie.

    Welch's degrees of freedom fall to 1 with two seeds, where even rows ten standard errors apart
    would tie. So there are at least Student's, which are exact for two like rows of as many seeds.
    """
    fewer, gap = min(len(one), len(other)), abs(statistics.fmean(one) - statistics.fmean(other))
    if fewer < 2 or not (statistics.stdev(one) or statistics.stdev(other)):
        return not gap
    from scipy import stats

    first, second = (statistics.variance(x) / len(x) for x in (one, other))
    share = first / (first + second)
    welch = 1 / (share**2 / (len(one) - 1) + (1 - share) ** 2 / (len(other) - 1))
    chance = 2 * stats.t.sf(gap / (first + second) ** 0.5, max(welch, 2 * (fewer - 1)))
    return bool(chance >= SIGNIFICANCE)
