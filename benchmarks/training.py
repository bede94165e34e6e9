"""Builds trainers and strategies from settings, and trains a run's generator."""

import functools
from typing import Any

from fedgenbench.benchmarks import progress
from fedgenbench.benchmarks.definitions import builder
from fedgenbench.benchmarks.running import Observer, Run
from fedgenbench.benchmarks.settings import Settings, scope
from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.aggregators import codecs, server_optimizers
from fedgenbench.federated.aggregators.averaging import Stages
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.algorithms.base import Strategy
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.model_factory import ModelFactory
from fedgenbench.federated.client.optimizers import Adam, Optimizer, Sgd
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.federated.privacy.budget import Budget
from fedgenbench.federated.privacy.ledger import Ledger
from fedgenbench.federated.privacy.noise import SEEDED_CAVEAT, SeededNoise

STAGE = "generator"
"""The stage of a run in which its generator is trained."""

_ONLY_WEIGHTS = (
    "It covers the server's trained weights. Not covered: the samples, which follow each client's "
    "own labels; any density over codes, whose sums a cluster gets without noise; and the scores."
)


def network_of(model: Any, spec: DataSpec, settings: Settings) -> ModelFactory:
    """Takes a `Model` subclass, or its `module:Name`."""
    return ModelFactory(functools.partial(builder(model), spec, settings), spec.shape)


def trainer_of(network: ModelFactory, settings: Settings, prefix: str) -> Trainer:
    """Reads the settings that `training_settings.declare` made under `prefix`."""
    own = scope(settings, prefix)
    rates = own["learning_rate"], own.get("rate_decay", 0)
    optimizer: Optimizer = Sgd(*rates)
    if own.get("optimizer") == "adam":
        optimizer = Adam(*rates, own.get("beta1", Adam.beta1))
    work = own.get("local_steps", 0), own.get("local_epochs", 0)
    return Trainer(network, optimizer, ClientWork(own["rounds"], own["batch_size"], *work))


def _stages_of(settings: Settings) -> Stages | None:
    if not (own := scope(settings, "stages")):
        return None
    down = own["compression" if own["compression_down"] == "same" else "compression_down"]
    server = own["server_optimizer"], own["server_rate"], own["server_momentum"]
    return Stages(
        up=codecs.named(own["compression"], own["topk_share"]),
        down=codecs.named(down, own["topk_share"]),
        server=server_optimizers.named(*server),
        dropout=own["dropout"],
        clip_norm=settings["privacy.clip_norm"] if settings.get("privacy.epsilon") else 0.0,
    )


def averaging(trainer: Trainer, settings: Settings, strategy: str, **options: Any) -> FedAvg:
    """FedProx, or for any other `strategy` FedAvg, with the stages that the settings choose."""
    options |= {
        "participation": settings.get("training.participation", 1.0),
        "stages": _stages_of(settings),
    }
    if strategy == "fedprox":
        return FedProx(trainer, strength=settings["penalty.strength"], **options)
    return FedAvg(trainer, **options)


def trained(
    spec: DataSpec, settings: Settings, model: Any, strategy: str | None, weighted: bool = False
) -> Strategy:
    """A model under `local`, `fedavg` or `fedprox`; if None, under what the settings choose."""
    trainer = trainer_of(network_of(model, spec, settings), settings, "training")
    strategy = strategy or settings["training.strategy"]
    rule = settings.get("sampling.rule", "model")
    if strategy == "local":
        return Local(trainer, sampling_rule=rule)
    return averaging(trainer, settings, strategy, weighted=weighted, sampling_rule=rule)


def protect_clients(run: Run, population: Population) -> None:
    """Opens a ledger whose unit is the client, if the settings ask for privacy."""
    if not run.settings.get("privacy.epsilon"):
        return
    budget = Budget(run.settings["privacy.epsilon"], run.settings["privacy.delta"], "client")
    population.ledger = ledger = Ledger(budget, SeededNoise(run.job.seed), len(population))
    run.privacy = lambda: ledger.report() | {"not_covered": [_ONLY_WEIGHTS, SEEDED_CAVEAT]}
    run.note(
        f"{run.job.generator.name} has ε = {budget.epsilon:g} and δ = {budget.delta:g} for each "
        f"client. {_ONLY_WEIGHTS}"
    )


def train(
    run: Run,
    protocol: Protocol,
    population: Population,
    observe: Observer | None = None,
    **options: Any,
) -> Tree:
    """`Run.rounds` for a generator of images, with its privacy and its training budget."""
    protect_clients(run, population)
    state = run.rounds(STAGE, protocol, population, observe, **options)
    lines = [line for line in run.history if line["stage"] == STAGE and "examples" in line]
    if lines:
        run.record(examples_seen=sum(line["examples"] for line in lines))
    else:
        run.omit(["examples_seen"], "the protocol logs no `examples`")
    progress.say("  sampling and scoring")
    run.activity = "sampling"
    return state


def estimate_seconds(run: Run) -> float:
    """For a benchmark in which only the generator trains, on one set of data."""
    protocol = run.build_generator()
    if not isinstance(protocol, Strategy):
        return 0.0
    sizes = list(map(len, run.job.benchmark.population(run, protocol).examples))
    return protocol.estimate_seconds(sizes, run.runtime.pool.workers)
