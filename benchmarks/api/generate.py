"""Draws more synthetic data from a finished run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fedgenbench.benchmarks.api import stored_run
from fedgenbench.benchmarks.api.stored_run import Restored
from fedgenbench.benchmarks.core.results import Result, load_result, on_own_data
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, unknown
from fedgenbench.benchmarks.execution import memory
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime import seeds

Label = int | str


def sample(
    run: AnyPath,
    count: int,
    *,
    labels: Label | Iterable[Label] | None = None,
    client: int | None = None,
    where: Mapping[str, Any] | None = None,
    seed: int = 0,
    checkpoint: float | None = None,
    generator: str | type | None = None,
    benchmark: str | type | BenchmarkSpec | None = None,
    dataset: AnyPath | None = None,
    data_dir: AnyPath | None = None,
) -> dict[str, Any]:
    """Draws `count` new examples from a finished run, by default spread over its clients.

    Args:
      run: The run's folder.
      count: How many to draw.
      labels: The images' classes, as indices or names, repeated in turn to fill `count`. By
        default, they follow each client's own.
      client: The index of the one client that draws the images. Without it, each label is drawn by
        the clients that hold it.
      where: For a table, what some columns must hold, as in `{"sex": "F", "age": "30..50"}`.
      seed: Another seed gives other examples.
      checkpoint: A share of training at which the run kept its generator; by default, the last.
      generator: The plug-in that the run used, if any. A run's folder never makes code load.
      benchmark: The same for a benchmark of your own.
      dataset: Where the run's own data file is now, if it has moved.
      data_dir: Where data sets are looked for.

    Returns:
      The arrays of a `synthetic.npz`, or the columns of a `synthetic.csv`, by name.
    """
    if count < 1 or seed < 0:
        raise InputError(f"The count must be at least 1 and the seed at least 0: {count}, {seed}.")
    result = load_result(run)
    _check_may_sample(result)
    # A stream of its own, or the default seed would repeat the run's own samples.
    fresh = int(seeds.generator(result.seed or 0, "more samples", seed).integers(2**63))
    with stored_run.restored(
        result, generator, benchmark, dataset, data_dir, seed=fresh, checkpoint=checkpoint
    ) as stored:
        memory.check_samples(stored.run.job, count)
        if where and stored.benchmark.kind != "tables":
            raise InputError("--where is for tables. Choose images with --labels or --client.")
        if labels is None and client is None:
            if where:
                from fedgenbench.benchmarks.api import conditional_rows

                return conditional_rows.sample(stored, count, where)
            samples = stored.benchmark.generate(stored.run, stored.trained, count)
            return _exported(stored, samples)
        return _sample_chosen(stored, count, labels, client)


def _check_may_sample(result: Result) -> None:
    """Whoever asks a reference model for samples knows that it has no privacy."""
    if (
        on_own_data(result)
        and result.provenance.get("renamed_from", result.generator) == "real_data"
    ):
        raise InputError("real_data only copies your data, so it has nothing synthetic to draw.")
    if (reason := result.provenance.get("withheld")) and (result.privacy or not result.reference):
        raise InputError(f"{result.generator} gives no samples of your data: {reason}.")


def _exported(stored: Restored, samples: Any) -> dict[str, Any]:
    return {name: np.asarray(a) for name, a in stored.benchmark.export(stored.run, samples).items()}


def _sample_chosen(
    stored: Restored, count: int, labels: Label | Iterable[Label] | None, client: int | None
) -> dict[str, Any]:
    benchmark, run, trained = stored
    if benchmark.kind == "tables":
        raise InputError(
            "A table's rows are drawn whole. Leave --labels and --client out, or use --where."
        )
    holdings = benchmark.holdings(run)
    if benchmark.hides_labels(run.job):
        if labels is None or client is not None:
            raise InputError("Private samples belong to no client. Leave --client out.")
        wanted = np.resize(_class_indices(stored, labels), count)
        samples = benchmark.generate_by_user(run, trained, [count], [wanted])
        return _exported(stored, samples)
    if client is not None:
        client = stored_run.checked_index("client", client, len(holdings))
        if not len(holdings[client]):
            raise InputError(f"Client {client} has no training images. Choose another --client.")
    if labels is None:
        counts = [count * (user == client) for user in range(len(holdings))]
        return _exported(stored, benchmark.generate_by_user(run, trained, counts))

    wanted = np.resize(_class_indices(stored, labels), count)
    users = _users_drawing(stored, holdings, wanted, client)
    by_user = [wanted[users == user] for user in range(len(holdings))]
    samples = benchmark.generate_by_user(run, trained, list(map(len, by_user)), by_user)
    arrays = _exported(stored, samples)
    # They come client by client, and go back into the order in which they were asked for.
    order = np.argsort(np.argsort(users, kind="stable"))
    return arrays | {name: arrays[name][order] for name in ("images", "labels", "clients")}


def _class_indices(stored: Restored, labels: Label | Iterable[Label]) -> np.ndarray:
    data = stored.run.data
    names, classes = list(getattr(data, "class_names", ())), data.spec.classes
    if stored.benchmark.kind != "images" or (classes < 2 and not names):
        raise InputError("This run's generator saw no labels. Leave --labels out.")

    def index(label: Any) -> int:
        if not isinstance(label, str):
            return stored_run.checked_index("class", label, classes)
        if label in names:  # Before indices, since folders are often named by numbers.
            return names.index(label)
        if label.isascii() and label.isdigit() and int(label) < classes:
            return int(label)
        if names:
            raise unknown("class", label, names, f", or an index from 0 to {classes - 1}")
        return stored_run.checked_index("class", label, classes)

    if isinstance(labels, str) or not isinstance(labels, Iterable):
        labels = [labels]
    if not (indices := list(map(index, labels))):
        raise InputError("Give at least one label, or leave --labels out.")
    return np.array(indices, np.int32)


def _users_drawing(
    stored: Restored, holdings: Sequence[Any], labels: np.ndarray, client: int | None
) -> np.ndarray:
    """Who draws each label: `client`, or else its holders, in proportion to how many they hold."""
    from fedgenbench.benchmarks.training import sampling
    from fedgenbench.federated.algorithms.real_data import RealData

    rule = getattr(stored.trained.protocol, "sampling_rule", "model")
    needs_examples = rule != "model" or isinstance(stored.trained.protocol, RealData)
    users = np.full(len(labels), client or 0)
    for label in np.unique(labels):
        sizes = [np.count_nonzero(examples.labels == label) for examples in holdings]
        if not any(sizes) and (client is None or needs_examples):
            cure = "Choose other --labels" if needs_examples else "Say which draws it with --client"
            raise InputError(f"No client holds the class {label}. {cure}.")
        if client is None:
            counts = sampling.counts_by_size(np.count_nonzero(labels == label), sizes)
            users[labels == label] = np.repeat(np.arange(len(holdings)), counts)
        elif needs_examples and not sizes[client]:
            how = "this row" if rule == "model" else f"sampling.rule={rule}"
            raise InputError(
                f"Client {client} holds no image of the class {label}, and {how} draws from a "
                f"client's own. Leave --client out, or choose a holder, such as {np.argmax(sizes)}."
            )
    return users
