"""FedCurv (Shoham et al., 2019)."""

import functools

import numpy as np
import tree

from fedgenbench.federated.algorithms.continual.ewc import fisher
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Weights
from fedgenbench.federated.client.trainer import Trainer


class FedCurv(Local):
    """FedAvg under the penalty λ Σ Fₖ (w − wₖ)², over the other clients k of the last round.

    Clients send their weights w and diagonal Fisher information F. The server returns the mean w,
    ΣF and ΣFw, and each client subtracts its own terms from the two sums.
    """

    PENALISED = True
    shares_one_model = True

    def __init__(self, trainer: Trainer, *, strength: float) -> None:
        super().__init__(trainer)
        self._strength = strength

    def initial_state(self, federation: Federation) -> Tree:
        return {"weights": self.trainer.factory.initial_weights(federation.rng), "sums": []}

    def round(self, state: Tree, federation: Federation) -> Tree:
        federation.run(self._receive, state)
        super().round(state, federation)
        weights, fishers = zip(*federation.collect(self._reply), strict=True)
        products = tree.map_structure(np.multiply, weights, fishers)
        total, *sums = (
            [functools.reduce(np.add, arrays) for arrays in zip(*part, strict=True)]
            for part in (weights, fishers, products)
        )
        return {"weights": [array / np.float32(len(federation)) for array in total], "sums": sums}

    def _receive(self, client: Client, message: Tree) -> None:
        if message["sums"]:
            diagonal = client.state.pop("fisher")
            sent = [diagonal, tree.map_structure(np.multiply, client.state["weights"], diagonal)]
            client.state["pull"] = tree.map_structure(
                lambda total, part: 2 * self._strength * (total - part), message["sums"], sent
            )
        client.state["weights"] = message["weights"]

    def quadratic_penalty(self, client: Client) -> Tree:
        return client.state.pop("pull", None) or (self.trainer.factory.zeros,) * 2

    def _reply(self, client: Client, message: None) -> Tree:
        client.state["fisher"] = fisher(self.trainer, client)
        return client.state["weights"], client.state["fisher"]

    def publish(self, state: Tree) -> Tree:
        return state["weights"]

    def weights(self, published: Tree, client: Client) -> Weights:
        return published
