"""Runs one timed FedAvg round for each line on standard input: `workloads WORKLOAD RUNTIME`."""

import functools
import os
import sys
import time
from typing import Any

import numpy as np

from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.runtime import startup
from scripts.timing import stock
from scripts.timing.cases import CASES


def build(workload: str, runtime: str = "ours") -> tuple[Any, Examples]:
    """FedAvg as the benchmarks use it, and one client's images."""
    from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
    from fedgenbench.federated.client.batching import ClientWork
    from fedgenbench.federated.client.keras_models import keras_factory
    from fedgenbench.federated.client.keras_trainer import KerasTrainer
    from fedgenbench.federated.client.optimizers import Adam, Sgd
    from fedgenbench.models.autoencoder import Autoencoder
    from fedgenbench.models.beta_vae import BetaVae
    from fedgenbench.models.classifiers import Classifier
    from fedgenbench.models.made import Made

    case = CASES[workload]
    spec = DataSpec((case.side, case.side, 1), 3, binary=workload != "dense")
    objective = {
        "objective": "beta",
        "beta": 4.0,
        "gamma": 0.0,
        "capacity": 0.0,
        "capacity_ramp": 1.0,
    }
    masks = {"natural_order": True, "orders": 1, "connectivities": 1, "connectivity_weights": False}
    kind, options = {
        "dense": (Autoencoder, {"hidden_size": 392, "code_size": 196}),
        "beta_vae": (BetaVae, {"latent_size": 10, "output_bias": -3.0, **objective}),
        "classifier": (Classifier, {"architecture": "pooled"}),
        "made": (Made, {"hidden_size": 400, "hidden_layers": 1, "direct": True, **masks}),
    }[workload]
    trainer = KerasTrainer(
        keras_factory(functools.partial(kind, spec, **options), spec.shape),
        (Adam if case.optimizer == "Adam" else Sgd)(1e-4),
        ClientWork(1, case.batch, local_epochs=1),
        jit_compile=workload == "made"
        and runtime == "ours",  # The stock worker has no XLA compiler.
    )
    images = np.random.default_rng(0).random((case.size, *spec.shape)) ** 8
    return FedAvg(trainer), Examples.from_images(spec, images, np.zeros(case.size))


def _round(workload: str, runtime: str = "ours") -> tuple[Any, Any, list[Any]]:
    """The round's computation, its first state, and its other arguments."""
    from fedgenbench.federated.api.client import Client

    (method, examples), count = build(workload, runtime), CASES[workload].clients
    state = method.first_state(method.trainer.factory.initial_weights(np.random.default_rng(0)))
    clients = (Client(index, examples, {}, 1, 0, (0, "speed"), 0) for index in range(count))
    scratch = [method.first_scratch(state["weights"])] * count
    return method.computation, state, [1.0, scratch, list(map(method.trainer.batches, clients))]


def main(workload: str, runtime: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The stock worker writes to stdout.
    startup.load_tensorflow()  # The stock worker inherits its choice of oneDNN.
    from fedgenbench.federated.runtime import tff_tree
    from fedgenbench.federated.runtime.context import Runtime

    computation, state, arguments = _round(workload, runtime)
    with Runtime() if runtime == "ours" else tff_tree.install(stock.context()):
        print("ready", file=answers, flush=True)
        for _ in sys.stdin:
            started = time.perf_counter()
            state = computation(state, *arguments)[0]
            print(time.perf_counter() - started, file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
