import functools
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import fedgenbench as fgb
from fedgenbench.benchmarks import check, registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.training.loop import Loop, Run
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.shared_models import needs_turns
from tests.benchmarks import model_holders

HOLDERS = Path(model_holders.__file__)


def holding(value, **attributes):
    protocol = type("Holder", (fgb.Protocol,), attributes)(None)
    protocol.held = value
    return protocol


def play(runtime, protocol, clients=4):
    population = Population(runtime, [None] * clients, 0, "test")
    population.needs_turns = functools.partial(needs_turns, protocol)
    return Loop(runtime).rounds("test", protocol, population), population


def set_up(runtime, folder, generator, seed=0):
    benchmark = registry.find_benchmark("custom_images")
    (job,) = planning.plan(benchmark, [generator], "smoke", [seed], [], "digits", folder)
    return job.benchmark.set_up(Run(job, folder, runtime))


def test_a_model_is_noticed_wherever_it_is_held(monkeypatch):
    variable, loop = tf.Variable(0.0), []
    loop.append(loop)
    for value in variable, [({"a": tf.Module()},)], types.SimpleNamespace(net=variable):
        assert needs_turns(holding(value)) and not needs_turns(holding(value, parallel=True))
    for value in np.zeros(3), tf.zeros(3), loop, tf, {"a": [1.0, "b"]}:
        assert not needs_turns(holding(value)) and needs_turns(holding(value, parallel=False))
    assert needs_turns(holding(None, net=variable))
    nn = types.SimpleNamespace(Module=type("Module", (), {}), Parameter=type("Parameter", (), {}))
    monkeypatch.setitem(sys.modules, "torch.nn", nn)
    assert needs_turns(holding([nn.Module()]))


def test_clients_take_turns_in_order_from_the_moment_that_a_model_is_made(runtime):
    events = []

    def visit(client, message=None):
        events.append(client.index)
        time.sleep(0.01)
        events.append(client.index)

    class Late(fgb.Protocol):
        def initial_state(self, federation):
            self.net = tf.Variable(0.0)
            federation.run(visit)
            return {}

        def round(self, state, federation):
            return state

    play(runtime, Late(None))[1].map_clients("scoring", visit)
    assert events == [0, 0, 1, 1, 2, 2, 3, 3] * 2
    play(runtime, model_holders.Meeting(None))


def test_nothing_that_is_sent_or_kept_shares_the_models_memory(runtime):
    (first, replies), population = play(runtime, model_holders.Aliasing(None))
    assert first == 1 and np.ravel(replies).tolist() == [1, 2, 3, 4]
    assert [state["kept"].item() for state in population.states] == [1, 2, 3, 4]


@pytest.mark.slow
def test_a_shared_layer_is_seeded_and_trains_as_separate_ones_would(runtime, tmp_path):
    made = [set_up(runtime, tmp_path, model_holders.SharedLayer, seed) for seed in (0, 0, 1)]
    first, again, other = (protocol.parts["layers"][0].kernel.numpy() for protocol, _ in made)
    assert np.array_equal(first, again) and not np.allclose(first, other)
    population = made[0][1]
    mean = np.mean([part.images.mean(axis=0).ravel() for part in population.examples], axis=0)
    assert Loop(runtime).rounds("test", *made[0]) == pytest.approx(0.75 * mean, abs=1e-6)
    assert not set_up(runtime, tmp_path, "federated_pca")[1].needs_turns()


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("SharedLayer", None),
        ("Declared", None),
        ("AtModuleLevel", "Set `parallel = False`"),
        ("Unseeded", "Draw only from `client.rng`"),
    ],
)
def test_check_tells_a_shared_model_from_unseeded_draws(capsys, monkeypatch, name, words):
    monkeypatch.setattr("fedgenbench.federated.runtime.context.available_cores", lambda: 2)
    assert check.main([f"{HOLDERS}:{name}"]) == bool(words)
    assert (words or "it learns") in " ".join(capsys.readouterr().out.split())
