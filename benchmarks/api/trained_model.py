"""Gives a finished run's trained model."""

from typing import Any

from fedgenbench.benchmarks.api import stored_run
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.benchmarks.core.specs import BenchmarkSpec
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.data.errors import InputError


def load_model(
    run: AnyPath,
    *,
    client: int = 0,
    task: int | None = None,
    generator: str | type | None = None,
    benchmark: str | type | BenchmarkSpec | None = None,
    dataset: AnyPath | None = None,
    data_dir: AnyPath | None = None,
) -> Any:
    """Loads the trained model that serves one client of a finished run.

    Args:
      run: The run's folder.
      client: The client's index. It matters where clients or clusters have models of their own.
      task: In a stream of tasks, the one to serve, from 0; by default, the last.
      generator: The plug-in that the run used, if any. A run's folder never makes code load.
      benchmark: The same for a benchmark of your own.
      dataset: Where the run's own data file is now, if it has moved.
      data_dir: Where data sets are looked for.

    Returns:
      For a `Model`, a new instance with the trained weights. For a `Protocol`, what its `model` or
      `table_model` returns. Nothing else uses the object, so it is yours to keep and to change.

    Raises:
      InputError: The run has no such client or task, or its generator gives no model.
    """
    result = load_result(run)
    with stored_run.restored(result, generator, benchmark, dataset, data_dir) as stored:
        holdings, trained = stored.benchmark.holdings(stored.run), stored.trained
        client = stored_run.checked_index("client", client, len(holdings))
        tasks = len(holdings[client]) if stored.benchmark.kind == "tasks" else 1
        task = stored_run.checked_index("task", tasks - 1 if task is None else task, tasks)
        model = trained.any_model(client, task)
    if model is None:
        cure = "Draw from it with `sample`."
        if stored.run.job.generator.origin:
            method = "table_model" if stored.benchmark.kind == "tables" else "model"
            cure = f"Give the class a `{method}` method that returns one."
        raise InputError(f"{result.generator} gives no model for client {client}. {cure}")
    return getattr(model, "__wrapped__", model)
