"""Finds benchmarks and generators by name."""

from benchmarks import plugins
from benchmarks.clustered.definition import CLUSTERED
from benchmarks.continual.definition import CONFEDMADE
from benchmarks.definitions import Benchmark, Generator, unknown
from benchmarks.fedssyn.definition import FEDSSYN
from benchmarks.flaim.definition import FLAIM

BENCHMARKS = {benchmark.name: benchmark for benchmark in (FEDSSYN, CLUSTERED, CONFEDMADE, FLAIM)}


def find_benchmark(name: str) -> Benchmark:
    if name not in BENCHMARKS:
        raise unknown("benchmark", name, BENCHMARKS)
    return BENCHMARKS[name]


def find_generator(benchmark: Benchmark, which: str | type) -> Generator:
    """Takes a built-in row's name, `file.py:Name`, `module:Name`, or a class."""
    if not isinstance(which, str) or ":" in which or which.endswith(".py"):
        return plugins.adopt(benchmark, which)
    built_in = {generator.name: generator for generator in benchmark.generators}
    if which not in built_in:
        also = ", or give your own as file.py:Name"
        raise unknown(f"generator of {benchmark.name} called", which, built_in, also)
    return built_in[which]
