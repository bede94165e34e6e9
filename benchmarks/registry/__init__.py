"""Finds benchmarks, generators and metrics by name."""

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, cast

from fedgenbench.benchmarks.core import frameworks, upgrade
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator, Metric, Plugin, unknown
from fedgenbench.benchmarks.registry import adapters, declarations, plugins, rows
from fedgenbench.benchmarks.training import hyperparameters
from fedgenbench.data.errors import InputError

if TYPE_CHECKING:
    from fedgenbench.benchmarks.suite.base import Benchmark

BENCHMARKS = declarations.benchmarks()
"""What each built-in one declares, which needs no TensorFlow. `find_benchmark` gives it whole."""
BUILT_IN = tuple(BENCHMARKS.values())


def implementation(spec: BenchmarkSpec) -> "Benchmark":
    """The lower floors know a job's benchmark only by what it declares."""
    return cast("Benchmark", spec)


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


def find_benchmark(
    which: str | type | BenchmarkSpec, metrics: Sequence[str | Metric] = ()
) -> BenchmarkSpec:
    """A benchmark, with any `metrics` of the user's added."""
    if isinstance(which, str) and which in declarations.BENCHMARKS:
        benchmark = hyperparameters.imported(declarations.BENCHMARKS[which])()
    else:
        benchmark = adapters.benchmark(_benchmark_plugin(which))
        if benchmark.name in BENCHMARKS:
            raise InputError(f"{benchmark.name} is the name of a built-in benchmark. Rename yours.")
    for metric in metrics:
        if isinstance(metric, str):
            plugin = _load("metric", metric, ())
        else:
            plugin = plugins.from_object(metric, getattr(metric, "score", None))
        benchmark = adapters.with_metric(benchmark, plugin.value, BUILT_IN)
        benchmark = benchmark.replace(added_metrics=[*benchmark.added_metrics, plugin])
    return benchmark


def _benchmark_plugin(which: str | type | BenchmarkSpec) -> Plugin:
    if isinstance(which, str):
        return _load("benchmark", which, BENCHMARKS)
    cls = which if isinstance(which, type) else type(which)
    if isinstance(which, type) or not cls.__module__.startswith("fedgenbench."):
        return plugins.from_object(which, cls)
    # An `image_benchmark`. Its data has a hash, so only the metrics' code can change unseen.
    keys = (plugins.from_object(m, m.score).key for m in which.metrics if m.score)
    return Plugin(which, "", b"".join([b"metrics", *keys]))


def load_generator(which: str | type, benchmark: BenchmarkSpec | None = None) -> Plugin:
    if isinstance(which, str) and not plugins.is_reference(which):
        homes = [spec.name for spec in BUILT_IN if which in rows.entries(spec)]
        if homes and benchmark:
            names = ", ".join(rows.entries(benchmark))
            raise InputError(f"{which} runs on {', '.join(homes)}. {benchmark.name} has {names}.")
        if homes:
            raise InputError(
                f"{which} is a built-in row. Give a class of your own as file.py:Name."
            )
    elif not str(which).endswith(".py"):  # That lacks its class, and is refused at once.
        frameworks.require_tensorflow()  # Quietly, before the plug-in imports it.
    if not isinstance(which, str):
        return plugins.from_object(which, which)
    if which in plugins.installed("generator"):
        frameworks.require_tensorflow()
    if benchmark is None:
        return _load("generator", which, ())
    described = f"generator of {benchmark.name} called"
    return _load("generator", which, rows.entries(benchmark), described)


def find_generator(benchmark: BenchmarkSpec, which: str | type | Generator) -> Generator:
    """Takes a built-in generator's name, a class, or anything that `_load` does."""
    if isinstance(which, Generator):
        return which
    if isinstance(which, str) and which in rows.entries(benchmark):
        return rows.built_in(benchmark, which)
    return adapters.generator(benchmark, load_generator(which, benchmark), BUILT_IN)


def renamed(benchmark: BenchmarkSpec, generator: Generator, name: str) -> Generator:
    """The generator under the name that the user gives its row, which also names its folders."""
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]{0,49}", name)):
        raise InputError(
            f"{name!r} cannot name a row. Use up to 50 letters, digits and _ . + -, as in vae-wide."
        )
    if name != generator.usual_name and name in rows.entries(benchmark):
        raise InputError(f"{name} is the name of a built-in generator. Choose another --name.")
    return generator.renamed(name)


def parts_of(
    result: Result,
    benchmark: str | type | BenchmarkSpec | None,
    generator: str | type | None,
    metrics: Sequence[str | Metric] = (),
) -> tuple[BenchmarkSpec, Generator]:
    """What made a stored run. The user names any plug-ins, since a folder never makes code load."""
    if benchmark is None and result.benchmark not in BENCHMARKS:
        raise InputError(
            f"This run is of your own {result.benchmark}. Add --benchmark=FILE.py:Name."
        )
    spec = find_benchmark(benchmark or result.benchmark, metrics)
    if spec.name != result.benchmark:
        raise InputError(f"This run is of {result.benchmark}, not {spec.name}.")
    name = result.provenance.get("renamed_from", result.generator)
    if generator is None and name not in rows.entries(spec):
        raise InputError(f"This run used a plug-in. Add --generator=FILE.py:{name}.")
    used = find_generator(spec, generator or name)
    if used.name != name:
        raise InputError(f"This run used {name}, not {used.name}.")
    return spec, upgrade.generator(result, used).renamed(result.generator)
