"""Times the same TFF computation on both runtimes, in turns, so that they meet the same noise."""

import argparse
import contextlib
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import psutil
import threadpoolctl

from federated.runtime.pool import available_cores
from scripts.timing import continual, stock, tables
from scripts.timing.workloads import WORKLOADS

_OURS_ALONE = {"confedmade": continual.main, "flaim": tables.main}


def _peak_gigabytes(pid: int) -> float:
    """The peak resident memory of a process, plus that of its children."""
    pids = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
    statuses = "".join(Path(f"/proc/{one}/status").read_text() for one in pids)
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", statuses))) * 1024 / 1e9


def _gigaflops(side: int = 1500) -> float:
    matrix = np.ones((side, side), np.float32)
    with threadpoolctl.threadpool_limits(1):
        return 2 * side**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1)) / 1e9


def _measure(workload: str, rounds: int, prefixes: dict[str, list[str]]) -> None:
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        children = {
            name: stack.enter_context(
                stock.process(prefix, "scripts.timing.workloads", workload, name, **pipes)
            )
            for name, prefix in prefixes.items()
        }

        def answer(name: str) -> str:
            if line := children[name].stdout.readline():
                return line
            log.seek(0)
            sys.exit(f"The {name} runtime stopped:\n{log.read()}")

        for name in children:
            answer(name)
        seconds: dict[str, list[float]] = {name: [] for name in children}
        for _ in range(1 + rounds):
            for name, child in children.items():
                print(file=child.stdin, flush=True)
                seconds[name].append(float(answer(name)))
        print(f"\n{workload}: {WORKLOADS[workload]}")
        for name, (first, *rest) in seconds.items():
            print(
                f"  {name:6}{statistics.median(rest):6.3f} s a round (the first: {first:.1f} s), "
                f"peak memory {_peak_gigabytes(children[name].pid):.2f} GB"
            )
    if "stock" in seconds:
        ratios = [a / b for a, b in zip(seconds["stock"][1:], seconds["ours"][1:], strict=True)]
        print(
            f"  speed-up {statistics.median(ratios):.2f}× ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def main() -> None:
    parser = argparse.ArgumentParser("scripts/speed", description=__doc__)
    parser.add_argument("--workload", choices=[*WORKLOADS, *_OURS_ALONE], action="append")
    parser.add_argument("--rounds", type=int, default=12, help="timed rounds, after a first one")
    arguments = parser.parse_args()
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    prefixes: dict[str, list[str]] = {"ours": []}
    if isolation := stock.isolation():
        prefixes["stock"] = isolation
    else:
        print("Skipping the stock runtime: this machine allows no private network namespace.")
    print(f"Medians of {arguments.rounds} FedAvg rounds on {available_cores()} cores.")
    print(f"One core multiplies float32 matrices at {_gigaflops():.0f} GFLOP/s.")
    for workload in arguments.workload or [*WORKLOADS, *_OURS_ALONE]:
        if workload in WORKLOADS:
            _measure(workload, arguments.rounds, prefixes)
        else:
            _OURS_ALONE[workload]()


if __name__ == "__main__":
    main()
