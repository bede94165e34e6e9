"""Runs a timed round of Flower's FedAvg for each line on standard input: `flower_peer WORKLOAD`.

It runs in the peers' environment, in a private network namespace, with one client on each core.
"""

import functools
import os
import sys
import time
from typing import Any

from scripts.timing import stock
from scripts.timing.cases import CASES


@functools.cache
def _kept(workload: str) -> tuple[Any, Any, Any]:
    """A worker builds its model and data once, as ours does."""
    from scripts.timing import torch_models

    return torch_models.for_one_core(workload)


def train(message: Any, context: Any) -> Any:
    import torch
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict

    workload = message.content["config"]["workload"]
    (model, images, make_optimizer), case = _kept(workload), CASES[workload]
    model.load_state_dict(message.content["arrays"].to_torch_state_dict())
    optimizer = make_optimizer(model.parameters(), lr=1e-4)
    for batch in images[torch.randperm(case.size)].split(case.batch):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()
    size = MetricRecord({"num-examples": case.size})
    return Message(
        RecordDict({"arrays": ArrayRecord(model.state_dict()), "size": size}), reply_to=message
    )


def main(workload: str) -> None:
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    stock.raise_loopback()
    os.environ.update(
        FLWR_TELEMETRY_ENABLED="0",
        FLWR_DISABLE_UPDATE_CHECK="1",
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    )
    from flwr.app import ArrayRecord, ConfigRecord
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation
    from ray._private import node

    from scripts.timing import flower_peer  # By name, so that workers import it and keep its cache.

    node.Node.start_api_server = lambda *_, **__: None  # It would ask cloud metadata addresses.
    clients, client, server = CASES[workload].clients, ClientApp(), ServerApp()
    client.train()(flower_peer.train)

    @server.main()
    def serve(grid: Any, context: Any) -> None:
        strategy = FedAvg(fraction_evaluate=0, min_train_nodes=clients, min_available_nodes=clients)
        arrays = ArrayRecord(_kept(workload)[0].state_dict())
        print("ready", file=answers, flush=True)
        for number, _ in enumerate(sys.stdin, 1):
            started = time.perf_counter()
            sent = strategy.configure_train(
                number, arrays, ConfigRecord({"workload": workload}), grid
            )
            replies = list(grid.send_and_receive(sent))
            if len(replies) != clients or any(reply.has_error() for reply in replies):
                os._exit(1)  # A round that skipped clients must not pass for a fast one.
            arrays = strategy.aggregate_train(number, replies)[0]
            print(time.perf_counter() - started, file=answers, flush=True)

    cores = len(os.sched_getaffinity(0))
    resources = {
        "client_resources": {"num_cpus": 1, "num_gpus": 0},
        "init_args": {"num_cpus": cores},
    }
    run_simulation(server, client, clients, backend_config=resources)


if __name__ == "__main__":
    main(sys.argv[1])
