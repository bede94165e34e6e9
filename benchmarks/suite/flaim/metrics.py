"""Scores a synthetic table, overall and at each site."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics import tables, written_values
from fedgenbench.benchmarks.metrics.parts import Scores, by_name, measures, metrics_of
from fedgenbench.benchmarks.metrics.relations import STRONG, Relations
from fedgenbench.benchmarks.metrics.written_values import Written
from fedgenbench.benchmarks.suite.flaim.data import TableClients
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.tables import user_tables
from fedgenbench.federated.api.abilities import ChoosesMarginals
from fedgenbench.models import marginals
from fedgenbench.models.marginals import Marginal

_BY_ORDER = tuple(
    Metric(f"workload_error_{order}way", "lower", f"The same over marginals of {order} columns.")
    for order in (1, 2, 3)
)
_BY_SITE = (
    Metric("site_workload_error", "lower", "workload_error against one real site's rows."),
    Metric("site_nll", "lower", "nll on one real site's held-out rows."),
    Metric("site_auc", "higher", "auc on one real site's held-out rows."),
)
_HETEROGENEITY = tuple(
    Metric(f"heterogeneity{suffix}", None, f"The {word} over clients of their distance from all.")
    for suffix, word in (("", "mean"), ("_sd", "deviation"), ("_min", "least"), ("_max", "most"))
)
_UNSEEN_SEED = 125
_NOTHING_HELD_OUT = "no rows are held out"
_MOST_CLASSES = 50
_FEWEST_ROWS = 20
_BAD_DISTANCE = 0.15
_MOST_NAMED = 6
_MOST_PAIRS_NAMED = 3
_FEWEST_RELATED = 100  # Among fewer rows, chance makes pairs strong.


@dataclasses.dataclass(frozen=True)
class Synthetic:
    """What a generator made: one table for all clients, or one for each.

    Attributes:
      parts: The tables.
      models: For each, an object with `log_likelihood(rows)`, or None.
      data: That in whose codes they are.
      amounts: The `Table.amounts` of one that was read from its written values, or mended.
      site_parts: The part that serves each site, unless that is the one in its position.
    """

    parts: Sequence[np.ndarray]
    models: Sequence[Any]
    data: TableClients
    amounts: Mapping[int, np.ndarray] | None = None
    site_parts: Sequence[int] = ()
    _scored: list["Synthetic"] = dataclasses.field(default_factory=list, init=False, repr=False)

    @functools.cached_property
    def rows(self) -> np.ndarray:
        return np.asfortranarray(np.concatenate(self.parts))

    @functools.cached_property
    def predictor(self) -> Callable[[np.ndarray], np.ndarray]:
        label = self.data.spec.label or 0
        classes = max(self.data.spec.sizes[label], self.rows[:, label].max() + 1)
        return tables.label_predictor(self.rows, label, classes)

    def written(self, run: Run) -> Written:
        """With the numbers of `synthetic.csv`."""
        schema = self.data.schema
        numbers = schema.numbers(self.rows, run.rng("values"), self.amounts)
        return Written(schema.modelled, self.rows, numbers)

    def as_scored(self, run: Run) -> "Synthetic":
        """In the codes of the scores. What a learnt schema wrote is read back, as from a file."""
        if self.data is run.job.data:
            return self
        if not self._scored:
            schema, exact = self.data.schema, run.job.data
            texts = schema.texts(self.rows, self.written(run).numbers)
            table = user_tables.read_back(texts, schema, exact.schema)
            parts = np.split(table.rows, np.cumsum(list(map(len, self.parts)))[:-1])
            models, sites = [None] * len(parts), self.data.site_clients
            self._scored.append(Synthetic(parts, models, exact, table.amounts, sites))
        return self._scored[0]

    def nll(self, rows: np.ndarray) -> float | None:
        """Under the mixture that the tables form together."""
        if any(model is None for model in self.models):
            return None
        pairs = [
            (m, len(part)) for m, part in zip(self.models, self.parts, strict=True) if len(part)
        ]
        terms = [model.log_likelihood(rows) + np.log(n / len(self.rows)) for model, n in pairs]
        return -float(np.logaddexp.reduce(terms).mean())

    def of_site(self, site: int) -> "Synthetic":
        if len(self.parts) == 1:
            return self
        part = self.site_parts[site] if self.site_parts else site
        return Synthetic([self.parts[part]], [self.models[part]], self.data)


def _sizes(data: TableClients) -> list[int]:
    """With a code for what a learnt schema writes and no real row holds, such as `other`."""
    return [size + bool(data.own) for size in data.spec.sizes]


def errors(
    data: TableClients, real: np.ndarray, synthetic: np.ndarray, wanted: Sequence[Marginal]
) -> np.ndarray:
    return np.array([tables.marginal_error(real, synthetic, _sizes(data), q) for q in wanted])


def model_error(run: Run, model: Any) -> float:
    """The workload error of a model's own marginals, which has no sampling noise."""
    train, spec = run.data.train, run.data.spec

    def error(q: Marginal) -> float:
        return marginals.distance(train, spec.sizes, q, model.marginal(q), len(train)) / len(train)

    return float(np.mean(run.runtime.pool.map(error, marginals.closure(spec.workload))))


@measures(
    Metric("workload_error", "lower", "Mean L1 distance of the workload's marginals, 0 to 2."),
    *_BY_ORDER,
    Metric("unseen_workload_error", "lower", "The same on triples that no generator is told of."),
)
def _score_marginals(run: Run, synthetic: Synthetic) -> Scores | str:
    data, workload = run.job.data, run.job.data.spec.workload
    wanted = marginals.closure(workload)
    gaps = errors(run.job.data, data.train, synthetic.rows, wanted)
    orders = np.array(list(map(len, wanted)))
    scores: Scores = {"workload_error": gaps.mean()}
    for order, metric in enumerate(_BY_ORDER, 1):
        too_few = "the table has too few columns"
        scores[metric.name] = gaps[orders == order].mean() if order in orders else too_few
    size = run.settings["workload.size"]
    unseen = marginals.draw_workload(len(data.spec.sizes), size, _UNSEEN_SEED, apart=workload)
    if not unseen:
        return scores | {"unseen_workload_error": "the workload has every triple of columns"}
    gaps = errors(run.job.data, data.train, synthetic.rows, marginals.closure(unseen))
    return scores | {"unseen_workload_error": gaps.mean()}


@measures(
    Metric("k_marginal", "higher", "NIST's score of all pairs of columns, on the written values."),
    Metric("column_distance", "lower", "Between a column's real and written values, 0 to 1."),
    Metric("pair_trends", "higher", "How alike pairs of columns vary together, 0 to 1."),
    Metric("detection_auc", "lower", "Of telling written rows from real ones; 0.5 is not at all."),
    Metric("attribute_inference", "lower", "How much better a training row's cell is guessed."),
)
def _score_values(run: Run, synthetic: Synthetic) -> Scores | str:
    real, made = run.job.data.written(), synthetic.written(run)
    distances = written_values.column_distances(real, made)
    _name_bad_columns(run, real, made, distances)
    scores: Scores = {
        "k_marginal": tables.k_marginal(*written_values.by_percentile(real, made)),
        "column_distance": distances.mean(),
        **{f"column_distance/{c.name}": d for c, d in zip(real.columns, distances, strict=True)},
    }
    one_column = "the table has one column" * (len(real.columns) < 2)
    scores["pair_trends"] = one_column or written_values.pair_trends(real, made)
    held_out = run.job.data.written(held_out=True)
    if min(len(held_out), len(made)) < _FEWEST_ROWS:
        few = f"fewer than {_FEWEST_ROWS} rows are held out or synthetic"
        return scores | {"detection_auc": few, "attribute_inference": few}
    return scores | {
        "detection_auc": written_values.detection_auc(held_out, made),
        "attribute_inference": one_column
        or written_values.attribute_inference(real, held_out, made),
    }


def _name_bad_columns(run: Run, real: Written, made: Written, distances: np.ndarray) -> None:
    """Those far beyond what another sample of the real rows would give."""
    halves = (real.rows(slice(first, None, 2)) for first in (0, 1))
    chance = written_values.column_distances(*halves) if len(real) > 1 else 0 * distances
    bad = np.flatnonzero(distances > _BAD_DISTANCE + chance)
    if not len(bad):
        return
    names = [real.columns[i].name for i in bad[np.argsort(-distances[bad])]]
    more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
    name = run.job.generator.name
    run.note(f"{results.BAD_COLUMNS}{name}: {', '.join(names[:_MOST_NAMED])}{more}.")
    for column, position in ((real.columns[i], i) for i in bad):
        error = tables.marginal_error(real.codes, made.codes, _sizes(run.job.data), (position,))
        if column.bins and distances[position] > error / 2 + _BAD_DISTANCE:
            run.note(
                f"The bins of {column.name} are too coarse for any generator. In a schema, give "
                'it `edges` or scale = "log".'
            )


@measures(
    Metric("strong_pairs", None, "Pairs of columns whose real correlation is beyond 0.3."),
    Metric("pairs_kept", "higher", "The share of them that keep their sign and half their size."),
    Metric("pairs_invented", "lower", "The share of the synthetic strong pairs that are not real."),
    Metric("coefficient_shift", "lower", "How far a regression's coefficients move; 1 loses all."),
)
def _score_relations(run: Run, synthetic: Synthetic) -> Scores | str:
    real, made = run.job.data.written(), synthetic.written(run)
    if len(real.columns) < 2 or min(len(real), len(made)) < _FEWEST_RELATED:
        return f"a table has one column, or fewer than {_FEWEST_RELATED} rows"
    relations = Relations(real, made)
    ours, theirs = relations.real_pairs(), relations.synthetic_pairs()
    strong, names = int(ours.strong.sum()), [column.name for column in real.columns]
    if lost := ours.worst():
        worst = ", ".join(
            f"{names[a]} × {names[b]} ({ours.own[a, b]:.2f} → {ours.other[a, b]:.2f})"
            for a, b in lost[:_MOST_PAIRS_NAMED]
        )
        more = f" and {len(lost) - _MOST_PAIRS_NAMED} more" * (len(lost) > _MOST_PAIRS_NAMED)
        run.note(f"{results.LOST_PAIRS}{run.job.generator.name}: {worst}{more}, of {strong}.")
    shift = relations.coefficient_shift(run.job.data.spec.label)
    return {
        "strong_pairs": strong,
        "pairs_kept": 1 - len(lost) / strong if strong else f"no correlation is beyond {STRONG}",
        "pairs_invented": theirs.missed.sum() / max(1, theirs.strong.sum()),
        "coefficient_shift": "all real coefficients are 0" if shift is None else shift,
    }


def _why_no_auc(run: Run) -> str:
    label = run.job.data.spec.label
    if not run.settings["evaluation.auc"]:
        return "evaluation.auc is off"
    if label is None:
        return "the table has no label; --set table.label=COLUMN names one"
    if run.job.data.spec.sizes[label] > _MOST_CLASSES:
        return f"the label has over {_MOST_CLASSES} classes"
    return "" if len(run.job.data.held_out) else _NOTHING_HELD_OUT


@measures(
    Metric("nll", "lower", "Nats for each held-out row."),
    Metric("auc", "higher", "Of boosted trees that learn the label from synthetic rows."),
    *_BY_SITE,
)
def _score_predictions(run: Run, synthetic: Synthetic) -> Scores | str:
    data, label, no_auc = run.job.data, run.job.data.spec.label, _why_no_auc(run)

    def held_out_scores(made: Synthetic, rows: np.ndarray) -> dict[str, float | None]:
        if not len(rows):
            return {"nll": None, "auc": None}
        auc = None if no_auc else tables.auc(rows[:, label], made.predictor(rows))
        return {"nll": made.nll(rows), "auc": auc}

    no_nll = "the generator has no likelihood"
    if run.data is not data:
        no_nll = "a learnt schema has codes of its own, on which likelihoods do not compare"
    reasons = {
        "nll": no_nll if len(data.held_out) else _NOTHING_HELD_OUT,
        "auc": no_auc or "the held-out rows have only one class",
        "workload_error": "no site has rows",
    }
    overall = held_out_scores(synthetic, data.held_out).items()
    scores: Scores = {name: reasons[name] if value is None else value for name, value in overall}
    if not data.site_names:
        return scores | {metric.name: "the clients are not real sites" for metric in _BY_SITE}
    wanted, by_site = marginals.closure(data.spec.workload), {}
    for site, (name, rows) in enumerate(zip(data.site_names, data.clients, strict=True)):
        made = synthetic.of_site(site)
        by_site[name] = dict.fromkeys(reasons)
        if len(rows) and len(made.rows):
            by_site[name] = held_out_scores(made, data.held_out[data.held_out_sites == site])
            by_site[name]["workload_error"] = errors(run.job.data, rows, made.rows, wanted).mean()
    for metric, reason in reasons.items():
        known = {n: site[metric] for n, site in by_site.items() if site[metric] is not None}
        scores[f"site_{metric}"] = np.array(list(known.values())).mean() if known else reason
        for name in by_site if known else ():
            scores[f"site_{metric}/{name}"] = known.get(name, "this site has too few rows")
    return scores


@measures(
    Metric("membership_auc", "lower", "Of telling training rows by their nearest synthetic one."),
    Metric("copy_membership_auc", None, "The same for a generator that copies: the control."),
)
def _score_membership(run: Run, synthetic: Synthetic) -> Scores | str:
    train, held_out, pool = run.job.data.train, run.job.data.held_out, run.runtime.pool
    if not len(held_out):
        return _NOTHING_HELD_OUT
    return {
        "membership_auc": tables.membership_auc(pool, train, held_out, synthetic.rows),
        "copy_membership_auc": tables.membership_auc(pool, train, held_out, train),
    }


@measures(*_HETEROGENEITY)
def _score_heterogeneity(run: Run, synthetic: Synthetic) -> Scores | str:
    each = tables.heterogeneity(run.job.data.clients, run.job.data.spec.sizes)
    values = each.mean(), each.std(), each.min(), each.max()
    return {metric.name: value for metric, value in zip(_HETEROGENEITY, values, strict=True)}


_STEPS = (
    _score_predictions,
    _score_marginals,
    _score_values,
    _score_relations,
    _score_membership,
    _score_heterogeneity,
)


@measures(*metrics_of(*_STEPS))
def score(*, run: Run, trained: TrainedGenerator, samples: Synthetic) -> Scores:
    """The classifier is by far the slowest, so the rest runs beside it."""
    scored = samples.as_scored(run)
    with trained.population.taking_turns():  # Several scores call the table's model.
        each = run.runtime.pool.map(lambda step: by_name(step, step(run, scored)), _STEPS)
    return {name: value for scores in each for name, value in scores.items()}


@measures(Metric("choice_heterogeneity", None, "Choosers' distance from all, on what they chose."))
def score_choices(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    data, protocol = run.data, trained.protocol
    choices: Sequence[tuple[Marginal, Sequence[int]]] = []
    if isinstance(protocol, ChoosesMarginals):
        choices = protocol.marginal_choices(trained.state)
    held = (
        (q, np.concatenate([data.clients[member] for member in members])) for q, members in choices
    )
    gaps = [
        tables.marginal_error(data.train, rows, data.spec.sizes, q) for q, rows in held if len(rows)
    ]
    none = "no choice was made on some clients' rows"
    return {"choice_heterogeneity": np.mean(gaps) if gaps else none}


@measures(
    Metric("bytes_up_per_client", "lower", "Over the whole run, for a client that took part."),
    Metric("bytes_down_per_client", "lower", "The same, down."),
)
def score_traffic(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    spent, contacted = results.communication(run.history), len(trained.population.contacted)
    return {
        f"{way}_per_client": spent[way] / max(1, contacted) for way in ("bytes_up", "bytes_down")
    }
