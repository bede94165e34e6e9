"""Time and memory of FedAvg on the dense autoencoder, as rounds and cohorts grow.

Clients share one batch of 50 images and keep no state, so only the runtime's own memory shows.
"""

import json
import os
import subprocess
import sys
import time

import numpy as np

from fedgenbench.federated.runtime import startup
from scripts.timing import peers, workloads


def _play(sizes: list[int]) -> None:
    """Prints each round's seconds and resident gigabytes, and the peak so far."""
    startup.load_tensorflow()
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.population import Population
    from fedgenbench.federated.runtime.context import Runtime

    method, examples = workloads.build("dense")
    with Runtime() as runtime:
        population = Population(runtime, [examples[:50]] * max(sizes), 0, "speed")
        state = method.initial_state(Federation(population, 0))
        for number, size in enumerate(sizes, 1):
            started = time.perf_counter()
            state = method.round(state, Federation(population, number).cohort(range(size)))
            seconds = time.perf_counter() - started
            print(
                json.dumps([seconds, *(peers.memory(os.getpid(), f) for f in ("VmRSS", "VmHWM"))])
            )


def _measured(sizes: list[int]) -> np.ndarray:
    command = [sys.executable, "-m", "scripts.timing.scale", *map(str, sizes)]
    lines = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    return np.array(list(map(json.loads, lines)))


def main() -> None:
    print(f"\nscale: {__doc__.splitlines()[0]}")
    resident = _measured(np.random.default_rng(0).integers(1, 41, 500).tolist())[:, 1]
    print(
        f"  500 rounds with cohorts of 1 to 40: {resident[49]:.3f} GB after round 50, and at most "
        f"{resident[49:].max() / resident[49]:.2f}× that later",
        flush=True,
    )
    measured = {
        size: _measured([2, *[size] * times])[1:]
        for size, times in ((100, 15), (1000, 3), (10_000, 1))
    }
    summary = {size: (np.median(rows[:, 0]), rows[-1, 2]) for size, rows in measured.items()}
    for size, (seconds, peak) in summary.items():
        print(
            f"  a cohort of {size:6,}: {seconds:6.2f} s ({seconds / summary[100][0]:5.1f}×), "
            f"peak memory {peak:.2f} GB ({peak / summary[100][1]:.2f}×)"
        )


if __name__ == "__main__":
    _play(list(map(int, sys.argv[1:])))
