"""Times a CONFEDMADE client's epoch on each of five tasks: 784-400-784, 5,000 images, batch 100."""

import statistics
import time

import numpy as np

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import settings
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.runtime import startup

_CLIENTS, _TASKS, _ROUNDS = 3, 5, 3


def main() -> None:
    startup.load_tensorflow()
    from fedgenbench.benchmarks.training.strategies import Recipe
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.population import TaskPopulation
    from fedgenbench.federated.runtime.context import Runtime

    generator = registry.find_generator(registry.find_benchmark("confedmade"), "confedmade")
    values = settings.resolve(generator.settings, "paper", "mnist", {"training.rounds": _ROUNDS})
    spec, rng = DataSpec((28, 28, 1), 1, binary=True), np.random.default_rng(0)
    task = Examples.from_images(spec, rng.random((5000, 784)) < 0.13, np.zeros(5000))
    print(f"\nconfedmade: {__doc__}")
    with Runtime(workers=1) as runtime:
        method = Recipe(spec, values, generator.model).build(generator.strategy)
        population = TaskPopulation(runtime, [[task] * _TASKS] * _CLIENTS, 0, "speed", _ROUNDS)
        state = method.initial_state(Federation(population, 0))
        for index in range(_TASKS):
            seconds = []
            for number in range(index * _ROUNDS + 1, (index + 1) * _ROUNDS + 1):
                started = time.perf_counter()
                state = method.round(state, Federation(population, number))
                seconds.append((time.perf_counter() - started) / _CLIENTS)
            print(
                f"  task {index + 1}: {statistics.median(seconds):.2f} s an epoch on one core, "
                f"messages included (the first: {seconds[0]:.1f} s)",
                flush=True,
            )
