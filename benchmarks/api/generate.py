"""Draws more synthetic data from a finished run."""

from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import load_result, settings_of
from fedgenbench.benchmarks.core.settings import resolve
from fedgenbench.benchmarks.core.specs import BenchmarkSpec
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.execution.planning import AnyPath
from fedgenbench.data.errors import InputError
from fedgenbench.federated.runtime import seeds


def sample(
    run: AnyPath,
    count: int,
    *,
    seed: int = 0,
    checkpoint: float | None = None,
    generator: str | type | None = None,
    benchmark: str | type | BenchmarkSpec | None = None,
    dataset: AnyPath | None = None,
    data_dir: AnyPath | None = None,
) -> dict[str, Any]:
    """Draws `count` new examples from a finished run, spread evenly over its clients.

    Args:
      run: The run's folder.
      count: How many to draw.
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
    if result.status != "completed":
        raise InputError(f"The run in {result.folder} {result.status}, so it has no generator.")
    spec, used = registry.parts_of(result, benchmark, generator)
    benchmark = registry.implementation(spec)
    located = planning.locate_dataset(benchmark, str(dataset or result.dataset))
    declared = {**benchmark.settings, **used.settings}
    settings = resolve(declared, result.preset, located, settings_of(result))
    data = planning.load(benchmark, settings, located, planning.data_folder(data_dir))
    if data.fingerprint != result.provenance["data_hash"]:
        raise InputError(f"{located} is not the data that this run used. Give that with --dataset.")

    from fedgenbench.benchmarks.training.loop import Run
    from fedgenbench.federated.runtime.context import Runtime

    # A stream of its own, or the default seed would repeat the run's own samples.
    fresh = int(seeds.generator(result.seed or 0, "more samples", seed).integers(2**63))
    job = Job(
        benchmark,
        used,
        result.preset,
        fresh,
        settings,
        located,
        data,
        training_seed=result.seed or 0,
    )
    with Runtime() as runtime:
        again = Run(job, result.folder, runtime)
        samples = benchmark.generate(again, benchmark.restore(again, checkpoint), count)
        return dict(benchmark.export(again, samples))
