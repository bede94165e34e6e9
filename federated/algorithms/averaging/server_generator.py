"""FedAvg-GAN (Augenstein et al., 2020): clients train the critic, and the server the generator."""

import dataclasses
from typing import Any

from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.errors import InterfaceError
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.client.model_factory import Role
from fedgenbench.federated.client.trainer import Trainer
from fedgenbench.federated.runtime.handles import AtClients
from fedgenbench.models.setting import Setting

_GROUP = "generator"


class ServerGenerator(FedAvg):
    """FedAvg of all variable groups but `generator`, which goes down to the clients and never up.

    After each round the server trains that group against the new mean of the others. It has no
    data, so its batches hold blank images, and labels of all classes alike.
    """

    settings = {
        "training.server_steps": Setting(6, "The server's steps of the generator.", minimum=1),
    }

    def __init__(self, trainer: Trainer, classes: int, server_steps: int, **options: Any) -> None:
        others = tuple(name for name in trainer.groups if name != _GROUP)
        self._positions = trainer.groups[_GROUP].positions if _GROUP in trainer.groups else ()
        shared = {p for name in others for p in trainer.groups[name].positions}
        if not (self._positions and shared) or shared.intersection(self._positions):
            raise InterfaceError(
                "variable_groups",
                f"must name a group `{_GROUP}` for the server to train, and another, with other "
                "variables, for the clients.",
            )
        super().__init__(dataclasses.replace(trainer, only=others), **options)
        self._server = dataclasses.replace(trainer, only=(_GROUP,))
        self._classes, self._steps, self.fused = classes, server_steps, False
        roles = enumerate(self.aggregator.roles)
        on_server = [Role.SERVER if p in self._positions else role for p, role in roles]
        self.aggregator = dataclasses.replace(self.aggregator, roles=on_server)

    def initial_state(self, federation: Federation) -> Tree:
        return super().initial_state(federation) | {_GROUP: [*self._server.fresh_optimizer()]}

    def _aggregated(self, state: Tree, federation: Federation) -> tuple[Tree, AtClients]:
        state, metrics = super()._aggregated(state, federation)
        start = state["weights"], state[_GROUP]
        update = self._server.update_on_server(*start, self._steps, self._classes, federation)
        weights = list(state["weights"])
        for position in self._positions:
            weights[position] = update.weights[position]
        return state | {"weights": weights, _GROUP: [*update.optimizer]}, metrics
