import subprocess
import sys

import pytest

from fedgenbench.federated.algorithms import base
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.clustered.ifca import Ifca
from fedgenbench.federated.algorithms.continual.fedcurv import FedCurv
from fedgenbench.federated.algorithms.continual.fedweit import FedWeit, Masking
from fedgenbench.federated.algorithms.local import Local
from fedgenbench.federated.algorithms.real_data import RealRows
from fedgenbench.federated.algorithms.tabular.aim import LocalAim
from fedgenbench.federated.algorithms.tabular.augflaim import OracleFlaim
from fedgenbench.federated.algorithms.tabular.dp_ctgan import DpCtgan
from fedgenbench.federated.api import abilities
from fedgenbench.models.decomposition import Penalty
from tests.federated import toys

MARGINAL_METHOD = {"HasTableModel", "EstimatesRows", "ChoosesMarginals"}


@pytest.mark.parametrize(
    ("algorithm", "expected"),
    [
        (Local, {"EstimatesSeconds"}),
        (FedAvg, {"EstimatesSeconds", "SharesOneModel"}),
        (FedCurv, {"EstimatesSeconds", "SharesOneModel"}),
        (FedWeit, {"EstimatesSeconds", "HasTaskAdaptiveWeights"}),
        (Ifca, {"EstimatesSeconds", "FindsClusters", "HasServerModel"}),
        (LocalAim, MARGINAL_METHOD | {"KeepsTablesOnClients"}),
        (OracleFlaim, MARGINAL_METHOD | {"NeedsPooledRows"}),
        (DpCtgan, {"EstimatesRows"}),
        (RealRows, set()),
    ],
)
def test_an_algorithm_has_exactly_its_abilities(algorithm, expected):
    generator = object.__new__(algorithm)
    names = {
        name
        for name, ability in vars(abilities).items()
        if getattr(ability, "__module__", "") == abilities.__name__
        and isinstance(generator, ability)
    }
    assert names == expected


def test_estimates_grow_with_participation_and_with_fedweits_tasks(monkeypatch):
    monkeypatch.setattr(base, "_step_seconds", lambda trainer, batch_size: 1.0)
    trainer, sizes = toys.trainer(), [4, 4]  # 3 rounds of 3 steps on each of 2 clients.
    assert FedAvg(trainer, participation=0.5).estimate_seconds(sizes, 1, task=1) == 9
    fedweit = FedWeit(trainer, Penalty(0, 0, 0, 0), Masking(*[True] * 4), sparsity=0)
    seconds = [fedweit.estimate_seconds(sizes, 2, task) for task in (0, 1)]
    assert seconds == pytest.approx([1.7 * 9, 2.4 * 9])


def test_abilities_load_no_tensorflow():
    code = f"import sys, {abilities.__name__}; sys.exit('tensorflow' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
