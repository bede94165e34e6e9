"""Builds the protocol behind each row."""

import dataclasses

import numpy as np

from fedgenbench.benchmarks.settings import Settings, scope
from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.algorithms.tabular.aim import LocalAim
from fedgenbench.federated.algorithms.tabular.augflaim import OracleFlaim, PrivateFlaim
from fedgenbench.federated.algorithms.tabular.distaim import DistAim
from fedgenbench.federated.algorithms.tabular.flaim import NaiveFlaim
from fedgenbench.federated.algorithms.tabular.marginal_method import Plan
from fedgenbench.federated.algorithms.tabular.pooled_aim import PooledAim
from fedgenbench.federated.algorithms.tabular.unchosen_marginals import Independent, RandomMarginals
from fedgenbench.federated.api.client import Tree
from fedgenbench.federated.api.federation import Federation
from fedgenbench.federated.api.protocol import Protocol

_MARGINAL_METHODS = {
    "aim": LocalAim,
    "local_aim": LocalAim,
    "distaim": DistAim,
    "pooled_aim": PooledAim,
    "naive_flaim": NaiveFlaim,
    "augflaim_private": PrivateFlaim,
    "augflaim_oracle": OracleFlaim,
    "random_marginals": RandomMarginals,
    "independent": Independent,
}


def build(spec: TableSpec, settings: Settings, name: str) -> Protocol:
    own = scope(settings, "model") | scope(settings, "training")
    participation = settings["federation.participation"]
    if name == "real_data":
        return RealRows(spec)
    if name == "dp_ctgan":
        from fedgenbench.federated.algorithms.tabular.dp_ctgan import DpCtgan

        return DpCtgan(spec, participation=participation, **own)
    planned = {f.name: own.pop(f.name) for f in dataclasses.fields(Plan) if f.name in own}
    plan = Plan(**{"rounds": 1, "participation": participation} | planned)
    return _MARGINAL_METHODS[name](spec, plan, **own)


class RealRows(Protocol):
    """Collects the clients' rows, and passes them off as synthetic."""

    def round(self, state: Tree, federation: Federation) -> Tree:
        return np.concatenate(federation.collect(lambda client, _: client.examples))

    def sample_rows(self, state: Tree, count: int, rng: np.random.Generator) -> np.ndarray:
        return state[np.resize(rng.permutation(len(state)), count)]
