"""Times a round of FedAvg on a `TorchModel`, in turns with a bare PyTorch loop on all cores."""

import functools
import importlib.util
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import threadpoolctl

from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.runtime import startup
from fedgenbench.federated.runtime.pool import available_cores
from scripts.timing.cases import CASES

_ROUNDS = 5


def _bare_round(workload: str, examples: Examples) -> Callable[[int], None]:
    import torch

    from scripts.timing.torch_models import MODELS

    case, model = CASES[workload], MODELS[workload]()
    images = torch.tensor(examples.images).movedim(-1, 1).contiguous()
    server = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    def run(number: int) -> None:
        torch.set_num_threads(available_cores())
        total = {name: torch.zeros_like(tensor) for name, tensor in server.items()}
        for _ in range(case.clients):
            model.load_state_dict(server)
            optimizer = getattr(torch.optim, case.optimizer)(model.parameters(), lr=1e-4)
            for batch in images[torch.randperm(case.size)].split(case.batch):
                optimizer.zero_grad()
                model(batch).backward()
                optimizer.step()
            for name, tensor in model.state_dict().items():
                total[name] += tensor
        server.update({name: tensor / case.clients for name, tensor in total.items()})
        torch.set_num_threads(1)

    return run


def _our_round(workload: str, examples: Examples, runtime: Any) -> Callable[[int], None]:
    from fedgenbench.benchmarks.training.strategies import Recipe
    from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.population import Population
    from fedgenbench.models.torch_base import TorchModel
    from scripts.timing.torch_models import MODELS

    class Timed(TorchModel):
        def __init__(self, spec: DataSpec) -> None:
            super().__init__()
            self.net = MODELS[workload]()

        def loss(self, batch: Any) -> Any:
            return self.net(batch.images)

    case = CASES[workload]
    training = {"rounds": 1 + _ROUNDS, "batch_size": case.batch, "local_epochs": 1}
    training |= {"optimizer": case.optimizer.lower(), "learning_rate": 1e-4}
    settings = {f"training.{name}": value for name, value in training.items()}
    method = Recipe(examples.spec, settings, Timed).build(FedAvg)
    federation = functools.partial(
        Federation, Population(runtime, [examples] * case.clients, 0, "")
    )
    states = [method.initial_state(federation(0))]
    return lambda number: states.append(method.round(states.pop(), federation(number)))


def main() -> None:
    print(f"\npytorch: {__doc__}")
    if importlib.util.find_spec("torch") is None:
        print("  Skipped: PyTorch is not installed.")
        return
    startup.load_tensorflow()
    from fedgenbench.federated.runtime.context import Runtime

    for workload, case in CASES.items():
        spec = DataSpec((case.side, case.side, 1), 1, binary=False)
        images = np.random.default_rng(0).random((case.size, *spec.shape)) ** 8
        examples = Examples.from_images(spec, images, np.zeros(case.size))
        with Runtime() as runtime:
            rounds = _our_round(workload, examples, runtime), _bare_round(workload, examples)
            seconds: tuple[list[float], list[float]] = [], []
            for number in range(1, 2 + _ROUNDS):
                for run, times, threads in zip(rounds, seconds, (1, None), strict=True):
                    with threadpoolctl.threadpool_limits(threads or available_cores()):
                        started = time.perf_counter()
                        run(number)
                        times.append(time.perf_counter() - started)
        ours, bare = (statistics.median(times[1:]) for times in seconds)
        print(f"  {workload:11}{ours:6.2f} s against {bare:6.2f} s: {ours / bare:.2f}×", flush=True)
