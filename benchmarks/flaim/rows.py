"""Builds the protocol behind each row."""

import dataclasses

import numpy as np

from benchmarks.settings import Settings, scope
from data.tables.schema import TableSpec
from federated.algorithms.aim import LocalAim
from federated.algorithms.augflaim import OracleFlaim, PrivateFlaim
from federated.algorithms.distaim import DistAim
from federated.algorithms.flaim import NaiveFlaim
from federated.algorithms.marginal_method import Plan
from federated.algorithms.pooled_aim import PooledAim
from federated.algorithms.unchosen_marginals import Independent, RandomMarginals
from federated.federation import Federation
from federated.protocol import Protocol, Tree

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
        from federated.algorithms.dp_ctgan import DpCtgan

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
