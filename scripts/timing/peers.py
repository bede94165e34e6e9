"""Times one workload on our runtime and its peers, in turns, so that they meet the same noise."""

import contextlib
import functools
import re
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from scripts.timing import stock
from scripts.timing.cases import CASES

IN_PYTORCH = "flower", "pfl"
_ENVIRONMENT = Path(".venv-peers")
_PINS = ["torch==2.13.0", "flwr[simulation]==1.42.0", "pfl==0.6.0"]


@functools.cache
def peers_python() -> str | None:
    """Builds the PyTorch peers' environment, unless it is there. None if that cannot be done."""
    python, stamp = str(_ENVIRONMENT.absolute() / "bin" / "python"), _ENVIRONMENT / "stamp"
    if not stamp.exists() or stamp.read_text() != str(_PINS):
        print(f"Installing Flower and pfl-research into {_ENVIRONMENT}, once.", file=sys.stderr)
        for command in (
            [sys.executable, "-m", "venv", _ENVIRONMENT],
            [python, "-m", "pip", "install", *_PINS],
        ):
            done = subprocess.run(command, capture_output=True, text=True)
            if done.returncode:
                print(
                    f"Skipping both, which did not install:\n{done.stderr[-600:]}", file=sys.stderr
                )
                return None
        stamp.write_text(str(_PINS))
    return python


def memory(pid: int, field: str = "VmHWM") -> float:
    """The peak resident gigabytes of a process, plus those of its children."""
    total = 0
    for member in stock.family(pid):
        with contextlib.suppress(OSError):
            status = Path(f"/proc/{member.pid}/status").read_text()
            total += sum(map(int, re.findall(rf"{field}:\s*(\d+)", status)))
    return total * 1024 / 1e9


def _start(name: str, workload: str, **pipes: Any) -> Any:
    prefix = [] if name == "ours" else stock.isolation() or ["false"]
    if name in IN_PYTORCH:
        module = f"scripts.timing.{name}_peer"
        return stock.process(prefix, module, workload, python=peers_python(), **pipes)
    return stock.process(prefix, "scripts.timing.workloads", workload, name, **pipes)


def measure(workload: str, peers: Sequence[str], rounds: int, peak: float) -> list[dict[str, Any]]:
    """A row for each peer. `peak` is the machine's GFLOP/s."""
    seconds: dict[str, list[float]] = {name: [] for name in ("ours", *peers)}
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log}
        children = {name: stack.enter_context(_start(name, workload, **pipes)) for name in seconds}

        def answer(name: str) -> str:
            if line := children[name].stdout.readline():
                return line
            log.seek(0)
            sys.exit(f"The {name} runtime stopped:\n{log.read()[-4000:]}")

        for name in children:
            answer(name)
        for _ in range(1 + rounds):
            for name, child in children.items():
                stock.send(child.pid, signal.SIGCONT)
                print(file=child.stdin, flush=True)
                seconds[name].append(float(answer(name)))
                stock.send(child.pid, signal.SIGSTOP)  # Flower polls while it is idle.
        gigabytes = {name: memory(child.pid) for name, child in children.items()}
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    return [
        {
            "workload": workload,
            "peer": peer,
            "speedup": statistics.median(
                theirs / ours
                for theirs, ours in zip(seconds[peer][1:], seconds["ours"][1:], strict=True)
            ),
            "memory_ratio": gigabytes["ours"] / gigabytes[peer],
            "seconds": medians["ours"],
            "peer_seconds": medians[peer],
            "gigabytes": gigabytes["ours"],
            "peer_gigabytes": gigabytes[peer],
            "share_of_peak": CASES[workload].gigaflop / medians["ours"] / peak,
        }
        for peer in peers or ["ours"]
    ]
