"""FedCurv (Shoham et al., 2019)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.federated.aggregators.aggregator import Upload, scratch_of
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.continual.ewc import fisher
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import NO_PENALTY, QuadraticPenalty, Trainer
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models.setting import Setting


class FedCurv(FedAvg):
    """FedAvg under the penalty λ Σ Fₖ (w − wₖ)², over the other clients k of the last round.

    Clients send the change of their weights, and their diagonal Fisher information F. The server
    returns its weights x, ΣFₖ and ΣFₖ(wₖ − x), and each client subtracts its own terms. Sums around
    x lose far less to compression than ΣFₖwₖ would.
    """

    settings = {"penalty.strength": Setting(0.3, "The penalty's λ.", minimum=0)}

    def __init__(self, trainer: Trainer, *, strength: float, **options: Any) -> None:
        super().__init__(trainer, **options)
        self._strength = strength
        self.aggregator = dataclasses.replace(self.aggregator, extras=1, derive=lambda d, f: d * f)
        self.fused = False

    def train(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        aggregator, sums = self.aggregator, state.get("sums", [])
        new, total, cohort = aggregator.round(state, federation, self._update, sums)
        curvature = total.extras[0].clip(0)  # Noise can make it negative.
        moved = aggregator.flat(new["weights"]) - aggregator.flat(state["weights"])
        sums = list(map(aggregator.shaped, (curvature, total.extras[1] - curvature * moved)))
        return new | {"sums": sums}, self.take_metrics(cohort)

    def _update(self, client: Client, weights: Weights, sums: Sequence[Weights]) -> Upload:
        trained = self.train_client(client, weights, self._penalty(client, weights, sums))
        diagonal = self.aggregator.clipped(fisher(self.trainer, trained, client))
        scratch_of(client)["sent"] = client.round, trained, diagonal
        return Upload(weights, trained, [diagonal])

    def _penalty(self, client: Client, start: Weights, sums: Sequence[Weights]) -> QuadraticPenalty:
        if not sums:
            return NO_PENALTY
        curvature, pull = sums
        round_, trained, diagonal = scratch_of(client).pop("sent", (-1, (), ()))
        if round_ == client.round - 1:
            curvature = [np.maximum(s - f, 0) for s, f in zip(curvature, diagonal, strict=True)]
            parts = zip(pull, diagonal, trained, start, strict=True)
            pull = [u - f * (w - x) for u, f, w, x in parts]
        factor = np.float32(2 * self._strength)
        return QuadraticPenalty([factor * s for s in curvature], start, [-factor * u for u in pull])
