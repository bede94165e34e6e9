"""Small runs of every benchmark, and processes that meet a fault at a chosen moment of one."""

import itertools
import multiprocessing
import os
import signal
import sys

from fedgenbench.federated.runtime import startup

startup.load_tensorflow()

from fedgenbench.benchmarks import run
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.benchmarks.execution import execute  # noqa: F401  (The forked runs need not import them.)
from fedgenbench.benchmarks.reporting import plots
from fedgenbench.benchmarks.training import loop
from fedgenbench.federated.api.federation import Federation

FLAGS = {
    "fedssyn_dsprites": ["--generator=real_data", "--set=algorithm=scaffold", "--set=rounds=6"],
    "clustered_fashion_mnist": [
        "--generator=clustered",
        "--dataset=digits",
        "--set=compression=topk",
    ],
    "confedmade": ["--generator=fedcurv", "--dataset=digits"],
    "flaim": ["--generator=augflaim_private", "--dataset=synthfs", "--set=rounds=8"],
    "custom_images": [
        "--generator=fedavg_vae",
        "--set=rounds=6",
        "--set=epsilon=3",
        "--set=unit=client",
        "--set=dropout=0.2",
    ],
}


def arguments(benchmark, output):
    return [
        f"--benchmark={benchmark}",
        "--preset=smoke",
        f"--output_dir={output}",
        *FLAGS[benchmark],
    ]


def numbers(output):
    (path,) = output.glob("*/*/result.json")
    result = load_result(path)
    assert result.error is None
    return result.metrics, result.communication, result.privacy, result.history()


def at_every_moment(action, patch=setattr):
    """Calls `action(number)` at each exchange, and before a written file takes its place."""
    moments = itertools.count(1)

    def hooked(original):
        return lambda *arguments: (action(next(moments)), original(*arguments))[1]

    patch(loop, "CHECKPOINTS", loop.EVERY_ROUND)
    patch(os, "fsync", hooked(os.fsync))
    patch(Federation, "clients", hooked(Federation.clients))


def interrupt_after(monkeypatch, *rounds):
    """Presses Ctrl-C once after each of these (stage, round), as soon as it is checkpointed."""
    pending = list(rounds)

    class Interrupting(loop.CheckpointPolicy):
        def pause_after(self, stage, number, cost):
            if pending and (stage, number) == pending[0]:
                pending.pop(0)
                raise KeyboardInterrupt
            return 0

    monkeypatch.setattr(loop, "CHECKPOINTS", Interrupting(seconds=0))


def hear_ctrl_c():
    """A shell's background jobs, as these tests may be, start out ignoring it."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def _run(flags, environment, log, moment, ending):
    hear_ctrl_c()
    os.environ.update(environment)
    plots.rendered = lambda *_: b""  # It takes most of the time, and writes no file itself.
    sys.stderr = open(log, "a")  # noqa: SIM115
    at_every_moment(lambda number: number == moment and os.kill(os.getpid(), ending))
    sys.exit(run.main(flags))


def start(flags, log, moment=0, ending=0):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    process = context.Process(target=_run, args=(flags, dict(os.environ), log, moment, ending))
    process.start()
    return process
