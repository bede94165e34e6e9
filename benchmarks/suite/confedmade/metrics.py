"""Scores likelihoods over tasks, sizes and samples."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.results import RoundRecord
from fedgenbench.benchmarks.core.specs import Metric
from fedgenbench.benchmarks.metrics.parts import Scores, measures
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.suite.confedmade import data
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.benchmarks.training.sampling import TrainedGenerator
from fedgenbench.data.examples import Examples
from fedgenbench.federated.algorithms.continual.fedweit import KNOWLEDGE_PHASE
from fedgenbench.federated.api.abilities import HasTaskAdaptiveWeights, SharesOneModel
from fedgenbench.models.base import apply_in_batches

VIEWS = {"": "task_nll", "latest_": "latest_task_nll"}
"""The prefix of each view's metrics, and the history's key for its rows of the NLL matrix."""

_VIEW = (
    Metric("average_nll", "lower", "Nats an example after the last task, over all tasks."),
    Metric("base_nll", "lower", "The same on the first task."),
    Metric("new_nll", "lower", "On each task, just after training on it."),
    Metric("forgetting", "lower", "How far old tasks ended above their best NLL."),
)
_OF_MADE = (
    Metric("capacity", "lower", "A client's stored entries, as a share of the dense matrices'."),
    Metric("knowledge_base_capacity", "lower", "The same for its knowledge base."),
    Metric("base_up_share", "lower", "A client's bytes up a round, as a share of those matrices'."),
    Metric("base_down_share", "lower", "The same down."),
    Metric("knowledge_base_share", "lower", "The same for the knowledge base, both ways."),
)
_NO_LIKELIHOOD = "the generator has no `log_likelihood` method"
_DRAWS = 20  # For models whose likelihood is an estimate.


def _nlls(
    trained: TrainedGenerator, index: int, task: int, sets: Sequence[Examples]
) -> list[float]:
    model = trained.model(index, task)

    def nll(examples: Examples) -> float:
        rng = trained.client(index, "nll", task).rng
        values = apply_in_batches(lambda b: model.log_likelihood(b, _DRAWS), examples, rng, 1000)
        return -float(values.mean(dtype=np.float64))

    return list(map(nll, sets))


def after_round(run: Run, trained: TrainedGenerator) -> RoundRecord:
    """Each client's NLL on its current task and, where that ends, on every task so far."""
    protocol, population = trained.protocol, trained.population
    held_out, current = data.held_out(run.data, run.settings), population.task(trained.round)
    last = current if population.tasks > 1 else len(held_out[0]) - 1  # Offline, all are met.
    ends = trained.round % protocol.rounds == 0

    def of_client(index: int) -> RoundRecord:
        if not hasattr(trained.model(index, last), "log_likelihood"):
            return {}
        met = held_out[index][: last + 1]
        trained_on = trained.client(index, "nll", last).examples[: len(met[-1])]
        *latest, training = _nlls(trained, index, last, [*met[0 if ends else -1 :], trained_on])
        scores: RoundRecord = {"nll": latest[-1], "training_nll": training}
        if ends:
            old = [_nlls(trained, index, task, [part])[0] for task, part in enumerate(met[:-1])]
            scores |= {"task_nll": [*old, latest[-1]], "latest_task_nll": latest}
        return scores

    clients = trained.map_users(of_client, range(len(held_out)))
    record: RoundRecord = {"task": current}
    record |= {key: [scores[key] for scores in clients] for key in clients[0]}
    if isinstance(protocol, HasTaskAdaptiveWeights):
        record["stored_entries"] = population.map_clients("capacity", protocol.stored_entries)
    elif "nll" in record and isinstance(protocol, SharesOneModel) and protocol.shares_one_model:
        record["server_nll"] = np.mean(record["nll"])
    return record


def nll_matrix(history: Sequence[RoundRecord], key: str) -> np.ndarray:
    """N[client, after task t, on task j], with NaN for tasks not met yet. Offline, one t."""
    rows = [np.array(line[key], float) for line in history if key in line]
    tasks = rows[-1].shape[1]
    padded = (np.pad(r, [(0, 0), (0, tasks - r.shape[1])], constant_values=np.nan) for r in rows)
    return np.stack(list(padded), axis=1)


def continual_scores(matrix: np.ndarray) -> dict[str, float]:
    _, stages, tasks = matrix.shape
    scores = {"average_nll": matrix[:, -1].mean(), "base_nll": matrix[:, -1, 0].mean()}
    if stages == tasks:
        scores["new_nll"] = np.diagonal(matrix, axis1=1, axis2=2).mean()
    if stages > 1:
        scores["forgetting"] = np.mean(matrix[:, -1, :-1] - np.nanmin(matrix[:, :-1, :-1], axis=1))
    return scores


@measures(
    *_VIEW,
    *(Metric(f"latest_{m.name}", "lower", f"{m.name} without the task index.") for m in _VIEW),
    Metric("uses_task_index", None, "1 if being told the task changes the scores, else 0."),
)
def score_likelihoods(*, run: Run) -> Scores | str:
    if not any("task_nll" in line for line in run.history):
        return _NO_LIKELIHOOD
    scores: Scores = {
        prefix + m.name: "it trains on no sequence" for prefix in VIEWS for m in _VIEW
    }
    matrices = {prefix: nll_matrix(run.history, key) for prefix, key in VIEWS.items()}
    for prefix, matrix in matrices.items():
        scores |= {prefix + name: value for name, value in continual_scores(matrix).items()}
    aware, latest = matrices.values()
    return scores | {"uses_task_index": int(not np.array_equal(aware, latest, equal_nan=True))}


@measures(Metric("others_nll", "lower", "Of a client's last model, on tasks that only others met."))
def score_others_tasks(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    streams, last = run.data.tasks, len(run.data.tasks[0]) - 1
    if not any("task_nll" in line for line in run.history):
        return _NO_LIKELIHOOD
    held_out = chain(*data.held_out(run.data, run.settings))
    by_name = {task.name: part for task, part in zip(chain(*streams), held_out, strict=True)}

    def of_client(index: int) -> list[float]:
        met = {source for task in streams[index] for source in task.name.split("+")}
        others = [part for name, part in by_name.items() if met.isdisjoint(name.split("+"))]
        return _nlls(trained, index, last, others)

    scored = alone.places(run.job, streams)
    each = trained.map_users(lambda place: of_client(scored[place]), scored)
    if not any(each):
        return "no task is met by some clients only"
    return {"others_nll": np.mean([np.mean(nlls) for nlls in each if nlls])}


@measures(
    *_OF_MADE,
    Metric("bytes_base", "lower", "All traffic but the knowledge base's, both ways."),
    Metric("bytes_knowledge_base", "lower", "The knowledge base's traffic, both ways."),
)
def score_sizes(*, run: Run, trained: TrainedGenerator) -> Scores | str:
    spent = results.communication(run.history)
    knowledge = spent["by_phase"].get(KNOWLEDGE_PHASE, {"bytes_up": 0, "bytes_down": 0})
    up, down = (spent[way] - knowledge[way] for way in ("bytes_up", "bytes_down"))
    of_knowledge = knowledge["bytes_up"] + knowledge["bytes_down"]
    traffic: Scores = {"bytes_base": up + down, "bytes_knowledge_base": of_knowledge}

    live: list[np.ndarray] = trained.query_model(
        lambda model: getattr(model, "live_entries", list)()
    )
    if not live:
        return traffic | {m.name: "it is defined for MADE's matrices" for m in _OF_MADE}
    dense = sum(mask.size for mask in live)
    stored = [sum(map(np.count_nonzero, live))]
    if isinstance(trained.protocol, HasTaskAdaptiveWeights):
        stored = run.history[-1]["stored_entries"]
    full_traffic = 4 * dense * len(trained.population) * trained.round
    return traffic | {
        "capacity": np.mean(stored) / dense,
        "knowledge_base_capacity": sum(n.get("knowledge_entries", 0) for n in run.history) / dense,
        "base_up_share": up / full_traffic,
        "base_down_share": down / full_traffic,
        "knowledge_base_share": of_knowledge / full_traffic,
    }
