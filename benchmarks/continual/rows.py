"""Builds the protocol behind each row."""

import dataclasses

from fedgenbench.benchmarks.settings import Settings, scope
from fedgenbench.benchmarks.training import averaging, network_of, trainer_of
from fedgenbench.data.examples import DataSpec
from fedgenbench.federated.algorithms.continual.ewc import Ewc
from fedgenbench.federated.algorithms.continual.fedcurv import FedCurv
from fedgenbench.federated.algorithms.continual.fedweit import FedWeit, Masking
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.protocol import Protocol
from fedgenbench.models.decomposition import Penalty
from fedgenbench.models.made import Made


def made(spec: DataSpec, settings: Settings, strategy: str) -> Protocol:
    trainer = trainer_of(network_of(Made, spec, settings), settings, "training")
    trainer, penalty = dataclasses.replace(trainer, fused=True), scope(settings, "penalty")
    match strategy:
        case "fedavg" | "fedprox" | "federated_offline":
            return averaging(trainer, settings, strategy)
        case "fedcurv":
            return FedCurv(trainer, **penalty)
        case "ewc":
            return Ewc(trainer, **penalty)
        case "confedmade" | "fedweit_made":
            own = scope(settings, "training")
            options = {name: own[name] for name in ("sparsity", "by_magnitude", "on_plateau")}
            masking = Masking(**scope(settings, "masking"))
            return FedWeit(trainer, Penalty(**penalty), masking, **options)
    return Local(trainer)
