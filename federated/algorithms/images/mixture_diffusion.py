"""A Gaussian mixture from sums, and a network by FedAvg that learns what the mixture misses."""

import dataclasses
from typing import Any

import numpy as np

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.images.gmm import FederatedGmm
from fedgenbench.federated.api.client import SCRATCH, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Role
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models.mixture_denoiser import CompactMixture
from fedgenbench.models.setting import Setting

_GMM_ROUNDS = 12


class MixtureDiffusion(FedAvg):
    """Trains a `CorrectedMixture`. The first round begins by fitting its mixture.

    A client is sent the mixture once, when it is first drawn. After that only the network travels.
    """

    settings = {
        "training.mixture_clients": Setting(
            50, "The most clients whose sums make the mixture; 0 for all.", minimum=0
        ),
    }

    def __init__(self, trainer: Trainer, spec: Any, mixture_clients: int, **options: Any) -> None:
        super().__init__(trainer, **options)
        self.spec, self.fused, self._mixture_clients = spec, False, mixture_clients
        roles = [Role.FROZEN if role is Role.BUFFER else role for role in self.aggregator.roles]
        # `train` draws the cohort itself, to know who is new.
        self.aggregator = dataclasses.replace(self.aggregator, roles=roles, participation=1.0)

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        with federation.phase("mixture"):
            if federation.round == 1:
                state = self._with_mixture(state, federation)
            cohort = federation.random_cohort(self.participation)
            new = np.setdiff1d(cohort.members, state["informed"])
            # All clients' copies are alike, so the simulation keeps one, among the weights.
            cohort.cohort(new.tolist()).run(lambda client, mixture: None, state["mixture"])
        return super().train(state | {"informed": np.union1d(state["informed"], new)}, cohort)

    def _with_mixture(self, state: Tree, federation: Federation) -> Tree:
        model = self.trainer.factory.prototype.model
        share = min(1.0, self._mixture_clients / len(federation)) or 1.0
        cohort = federation.random_cohort(share)
        form = model.code_size, model.components, model.margin
        gmm = FederatedGmm(self.spec, *form, texture=0, participation=1, rounds=_GMM_ROUNDS)
        mixture = CompactMixture.fit(*gmm.fit(cohort))
        cohort.run(lambda client, _: client.state.pop(SCRATCH))
        values = iter(model.mixture.values_for(mixture))
        pairs = zip(self.aggregator.roles, state["weights"], strict=True)
        weights = [next(values) if role is Role.FROZEN else array for role, array in pairs]
        return state | {"weights": weights, "mixture": list(mixture), "informed": np.zeros(0, int)}
