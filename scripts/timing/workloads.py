"""Runs one timed FedAvg round for each line on standard input: `workloads WORKLOAD RUNTIME`."""

import functools
import os
import sys
import time
from typing import Any

import numpy as np

from data.examples import DataSpec, Examples
from federated import startup
from scripts.timing import stock

WORKLOADS = {
    "dense": "784-392-196 autoencoder, 45 clients × 200 images, batch 50, SGD",
    "beta_vae": "β-VAE, 12 clients × 256 images, batch 64, SGD",
}


def _round(workload: str) -> tuple[Any, Any, list[Any]]:
    """The computation that the benchmarks use, its first state, and its other arguments."""
    from federated.algorithms.fedavg import FedAvg
    from federated.batching import Schedule
    from federated.network import Network
    from federated.optimizers import Sgd
    from federated.protocol import Client
    from federated.trainer import Trainer
    from models.autoencoder import Autoencoder
    from models.beta_vae import BetaVae

    if workload == "dense":
        spec, clients, size, batch = DataSpec((28, 28, 1), 1, binary=False), 45, 200, 50
        make = functools.partial(Autoencoder, spec, hidden_size=392, code_size=196)
    else:
        spec, clients, size, batch = DataSpec((64, 64, 1), 1, binary=True), 12, 256, 64
        options = {"beta": 4.0, "gamma": 0.0, "capacity": 0.0, "capacity_ramp": 1.0}
        make = functools.partial(
            BetaVae, spec, latent_size=10, objective="beta", output_bias=-3.0, **options
        )
    rng = np.random.default_rng(0)
    method = FedAvg(Trainer(Network(make, spec.shape), Sgd(1e-4), Schedule(1, batch, 0, 1)))
    state = {"weights": method.trainer.network.initial_weights(rng), "memory": []}
    lessons = []
    for index in range(clients):
        examples = Examples.from_images(spec, rng.random((size, *spec.shape)) ** 8, np.zeros(size))
        lessons.append(method.trainer.lesson(Client(index, examples, {}, 1, 0, (0, "speed"), 0)))
    scratch = [method.first_scratch(state["weights"])] * clients
    return method.computation, state, [1.0, scratch, lessons]


def main(workload: str, runtime: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The stock worker writes to stdout.
    given = dict(os.environ)
    startup.load_tensorflow()
    if runtime == "stock":  # Its worker gets the user's environment, not our choice of kernels.
        os.environ.clear()
        os.environ.update(given)
    from federated.runtime import tff_tree
    from federated.runtime.context import Runtime

    computation, state, arguments = _round(workload)
    with Runtime() if runtime == "ours" else tff_tree.install(stock.context()):
        print("ready", file=answers, flush=True)
        for _ in sys.stdin:
            started = time.perf_counter()
            state = computation(state, *arguments)[0]
            print(time.perf_counter() - started, file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
