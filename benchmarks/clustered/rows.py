"""Builds the protocol behind each row."""

import dataclasses
from typing import Any

from fedgenbench.benchmarks.clustered.users import true_clusters
from fedgenbench.benchmarks.settings import Settings
from fedgenbench.benchmarks.training import averaging, network_of, trainer_of
from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedsgd import FedSgd
from fedgenbench.federated.algorithms.clustered.auto_clustered import AutoClustered
from fedgenbench.federated.algorithms.clustered.ifca import Ifca
from fedgenbench.federated.algorithms.clustered.per_cluster import PerCluster
from fedgenbench.federated.algorithms.clustered.two_level import Clustered
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.federated.client.batching import ClientWork
from fedgenbench.federated.client.trainer import Trainer


def trained(spec: DataSpec, settings: Settings, model: Any, strategy: str | None) -> Protocol:
    """A model under the given strategy, or else under the one that the settings choose."""
    trainer = trainer_of(network_of(model, spec, settings), settings, "training")
    strategy, rule = strategy or settings["training.strategy"], settings["sampling.rule"]
    if strategy in ("local", "centralized"):
        return Local(trainer, sampling_rule=rule)

    inner, truth = _within_cluster(trainer, settings, strategy), true_clusters(settings).tolist()
    wanted = settings.get("training.models") or settings["clients.clusters"]
    sync_every = settings.get("training.sync_every", 0)
    match strategy:
        case "fedavg" | "fedprox":
            return PerCluster(inner, [0] * len(truth), sampling_rule=rule)
        case "ifca":
            return Ifca(inner, wanted, warm_up=settings["training.warm_up"], sampling_rule=rule)
        case "auto_clustered":
            return AutoClustered(inner, wanted, sync_every=sync_every, sampling_rule=rule)
    return Clustered(inner, truth, sync_every=sync_every, sampling_rule=rule)


def _within_cluster(trainer: Trainer, settings: Settings, strategy: str) -> FedAvg:
    if settings.get("training.form") != "one_batch":
        return averaging(trainer, settings, strategy, weighted=True)
    # Every step becomes a round, so that both forms see the same number of examples.
    schedule = trainer.schedule
    steps = schedule.steps(settings["clients.cluster_size"] // settings["clients.users"])
    one_step = ClientWork(schedule.rounds * steps, schedule.batch_size, local_steps=1)
    return FedSgd(dataclasses.replace(trainer, schedule=one_step), weighted=True)
