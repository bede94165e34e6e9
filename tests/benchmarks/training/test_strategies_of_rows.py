"""A built-in row that averages takes the variants of FedAvg."""

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.training.hyperparameters import strategy_of
from fedgenbench.benchmarks.training.strategies import Recipe
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.federated.algorithms.averaging.fedavg import FedAvg
from fedgenbench.federated.algorithms.averaging.fedprox import FedProx
from fedgenbench.federated.client.model_factory import Role
from tests.federated import toys


@pytest.mark.parametrize("benchmark", ["federated_images", "fedssyn_dsprites"])
def test_every_row_that_averages_takes_fedprox(benchmark):
    spec = registry.find_benchmark(benchmark)
    rows = [registry.find_generator(spec, name) for name in registry.rows.entries(spec)]
    rows = [r for r in rows if issubclass(strategy_of(r, r.values("smoke", "", {})), FedAvg)]
    assert len(rows) > 1
    for row in rows:
        kind = strategy_of(row, row.values("smoke", "", {"training.strategy": "fedprox"}))
        assert issubclass(kind, FedProx) and issubclass(kind, row.strategy or FedAvg)


@pytest.mark.slow
def test_scaffold_below_a_servers_generator_corrects_the_critic_alone(runtime):
    row = registry.find_generator(registry.find_benchmark("custom_images"), "fedavg_gan")
    spec, rng = DataSpec((8, 8, 1), 2, False), np.random.default_rng(0)
    clients = [Examples.from_images(spec, rng.random((9, 64)), np.full(9, c)) for c in (0, 1)]
    values = row.values(
        "smoke", "", {"training.strategy": "scaffold", "stages.compression": "none"}
    )
    method = Recipe(spec, values, row.model, clients=2).build(strategy_of(row, values))
    (first, last), population = toys.play(runtime, method, clients, rounds=1)
    critic, generator = (
        lambda arrays, role=role: method.aggregator.flat(arrays, role)
        for role in (Role.TRAINABLE, Role.SERVER)
    )
    held = [critic(state["scratch"]["variates"]) for state in population.states]
    np.testing.assert_allclose(critic(last["memory"]), np.mean(held, axis=0), atol=1e-6)
    assert critic(last["memory"]).any() and not generator(last["memory"]).any()
    assert (generator(last["weights"]) != generator(first["weights"])).any()


def test_dp_sgd_does_not_pass_over_a_strategy(tmp_path):
    settings = {"strategy": "fedprox", "epsilon": 1}
    with pytest.raises(fgb.InputError, match="no place for fedprox"):
        fgb.run("custom_images", "fedavg_vae", settings=settings, output_dir=tmp_path)
