"""Finds benchmarks, generators and metrics by name."""

import dataclasses
from collections.abc import Iterable, Sequence

from fedgenbench.benchmarks import adoption, plugins
from fedgenbench.benchmarks.clustered.definition import CLUSTERED
from fedgenbench.benchmarks.continual.definition import CONFEDMADE
from fedgenbench.benchmarks.custom.definition import CUSTOM_IMAGES
from fedgenbench.benchmarks.definitions import Benchmark, Generator, Metric, Plugin, unknown
from fedgenbench.benchmarks.fedssyn.definition import FEDSSYN
from fedgenbench.benchmarks.flaim.definition import FLAIM
from fedgenbench.benchmarks.results import Result
from fedgenbench.data.errors import InputError

_BUILT_IN = FEDSSYN, CLUSTERED, CONFEDMADE, FLAIM, CUSTOM_IMAGES
BENCHMARKS = {benchmark.name: benchmark for benchmark in _BUILT_IN}


def _load(kind: str, name: str, built_in: Iterable[str], described: str = "") -> Plugin:
    """Takes `file.py:Name`, `module:Name`, or the name of a package's entry point."""
    if plugins.is_reference(name):
        return plugins.load(kind, name)
    installed = plugins.installed(kind)
    if name not in installed:
        also = ", or give your own as file.py:Name"
        if not (known := [*built_in, *installed]):
            raise InputError(f"There is no {kind} {name!r}. Give your own as file.py:Name.")
        raise unknown(described or kind, name, known, also)
    return plugins.load(kind, installed[name])


def find_benchmark(which: str | Benchmark, metrics: Sequence[str | Metric] = ()) -> Benchmark:
    """A benchmark, with any `metrics` of the user's added."""
    benchmark = BENCHMARKS.get(which) if isinstance(which, str) else which
    if benchmark is None:
        plugin = _load("benchmark", str(which), BENCHMARKS)
        if not isinstance(plugin.value, Benchmark):
            raise InputError(f"{which} must be made by fedgenbench.image_benchmark.")
        benchmark = dataclasses.replace(plugin.value, origin=plugin)
    elif benchmark.name not in BENCHMARKS and not benchmark.origin:
        # The data has a hash of its own, so only the metrics' code can change unseen.
        digests = (plugins.given(own, own.score).digest for own in benchmark.metrics if own.score)
        benchmark = dataclasses.replace(
            benchmark, origin=Plugin(benchmark, "", None, {}, b"".join(digests))
        )
    if benchmark.load is not BENCHMARKS.get(benchmark.name, benchmark).load:
        raise InputError(f"{benchmark.name} is the name of a built-in benchmark. Rename yours.")
    for metric in metrics:
        if isinstance(metric, str):
            plugin = _load("metric", metric, ())
        else:
            plugin = plugins.given(metric, getattr(metric, "score", None))
        benchmark = adoption.with_metric(benchmark, plugin.value, _BUILT_IN)
        benchmark = dataclasses.replace(benchmark, added_metrics=[*benchmark.added_metrics, plugin])
    return benchmark


def load_generator(which: str | type, benchmark: Benchmark | None = None) -> Plugin:
    if isinstance(which, str) and not plugins.is_reference(which):
        homes = [own.name for own in _BUILT_IN if any(row.name == which for row in own.generators)]
        if homes and benchmark:
            rows = ", ".join(row.name for row in benchmark.generators)
            raise InputError(f"{which} runs on {', '.join(homes)}. {benchmark.name} has {rows}.")
        if homes:
            raise InputError(
                f"{which} is a built-in row. Give a class of your own as file.py:Name."
            )
    elif not str(which).endswith(".py"):  # That lacks its class, and is refused at once.
        plugins.require_tensorflow()  # Quietly, before the plug-in imports it.
    if not isinstance(which, str):
        return plugins.given(which, which)
    if which in plugins.installed("generator"):
        plugins.require_tensorflow()
    if benchmark is None:
        return _load("generator", which, ())
    names = [row.name for row in benchmark.generators]
    return _load("generator", which, names, f"generator of {benchmark.name} called")


def find_generator(benchmark: Benchmark, which: str | type) -> Generator:
    """Takes a built-in row's name, a class, or anything that `_load` does."""
    for row in benchmark.generators:
        if row.name == which:
            return row
    return adoption.generator(benchmark, load_generator(which, benchmark), _BUILT_IN)


def parts_of(
    result: Result,
    benchmark: str | Benchmark | None,
    generator: str | type | None,
    metrics: Sequence[str] = (),
) -> tuple[Benchmark, Generator]:
    """What made a stored run. The user names any plug-ins, since a folder never makes code load."""
    if benchmark is None and result.benchmark not in BENCHMARKS:
        raise InputError(
            f"This run is of your own {result.benchmark}. Add --benchmark=FILE.py:Name."
        )
    found = find_benchmark(benchmark or result.benchmark, metrics)
    if found.name != result.benchmark:
        raise InputError(f"This run is of {result.benchmark}, not {found.name}.")
    if generator is None and all(row.name != result.generator for row in found.generators):
        raise InputError(f"This run used a plug-in. Add --generator=FILE.py:{result.generator}.")
    row = find_generator(found, generator or result.generator)
    if row.name != result.generator:
        raise InputError(f"This run used {result.generator}, not {row.name}.")
    return found, row
