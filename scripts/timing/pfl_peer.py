"""Runs a timed round of pfl-research's FedAvg for each line on standard input: `pfl_peer WORKLOAD`.

It runs in the peers' environment, in a private network namespace, with one process on each core.
"""

import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from scripts.timing import stock
from scripts.timing.cases import CASES

_FOREVER = 10**9


def _train(workload: str, rank: int, between_rounds: Callable[[int], None]) -> None:
    os.environ["RANK"] = str(rank)
    import torch
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset
    from pfl.data.dataset import Dataset
    from pfl.data.sampling import get_user_sampler
    from pfl.hyperparam import NNTrainHyperParams
    from pfl.metrics import Metrics, Weighted
    from pfl.model.pytorch import PyTorchModel

    from scripts.timing import torch_models

    class Pause(TrainingProcessCallback):
        def after_central_iteration(self, *_: Any, central_iteration: int) -> tuple[bool, Any]:
            between_rounds(central_iteration)
            return False, Metrics()

    case, (module, images, optimizer) = CASES[workload], torch_models.for_one_core(workload)
    module.loss = module.forward
    module.metrics = lambda batch: {"loss": Weighted(module(batch).item(), 1)}
    model = PyTorchModel(module, optimizer, torch.optim.SGD(module.parameters(), lr=1))
    users = FederatedDataset(
        lambda user: Dataset((images[torch.randperm(case.size)],), user_id=user),
        get_user_sampler("minimize_reuse", list(range(case.clients))),
    )
    FederatedAveraging().run(
        NNAlgorithmParams(_FOREVER, _FOREVER, case.clients, None),
        SimulatedBackend(users, None),
        model,
        NNTrainHyperParams(case.batch, local_num_epochs=1, local_learning_rate=1e-4),
        callbacks=[Pause()],
        send_metrics_to_platform=False,
    )


def main(workload: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    stock.raise_loopback()
    cores = len(os.sched_getaffinity(0))
    os.environ.update(  # What torchrun would set.
        TORCHELASTIC_RUN_ID="speed",
        WORLD_SIZE=str(cores),
        MASTER_ADDR="127.0.0.1",
        MASTER_PORT="29500",
        GLOO_SOCKET_IFNAME="lo",
    )
    together, started = multiprocessing.Barrier(cores), 0.0

    def lead(number: int) -> None:
        """pfl evaluates every client in its first round, which is therefore part of start-up."""
        nonlocal started
        print(time.perf_counter() - started if number else "ready", file=answers, flush=True)
        sys.stdin.readline()
        started = time.perf_counter()
        together.wait()

    # Under any other name, pfl takes a worker for a data loader's process.
    workers = [
        multiprocessing.Process(
            None, _train, "MainProcess", (workload, rank, lambda _: together.wait()), daemon=True
        )
        for rank in range(1, cores)
    ]
    stock.start_watched(workers)
    _train(workload, 0, lead)


if __name__ == "__main__":
    main(sys.argv[1])
