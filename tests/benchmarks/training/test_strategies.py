"""Every strategy takes the stages, and a protocol of one's own gets them through one call."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import frameworks
from fedgenbench.benchmarks.core.upgrade import IMPLIED
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.federated.api.errors import InterfaceError
from tests.benchmarks.plugin_generators import PixelCoins

EXAMPLES = Path(__file__).parents[3] / "examples"
TVAE = f"{EXAMPLES}/tvae.py:Tvae"


def planned(tmp_path, benchmark, generator, **settings):
    dataset = "synthfs" if benchmark == "flaim" else "digits"
    spec = registry.find_benchmark(benchmark)
    return planning.plan(spec, [generator], "smoke", [0], [settings], dataset, tmp_path)[0]


@pytest.fixture
def train(runtime, tmp_path_factory):
    """Trains a generator on a benchmark's clients, with nothing scored."""

    def trained(benchmark, generator, **settings):
        folder = tmp_path_factory.mktemp("run")
        run = Run(job := planned(folder, benchmark, generator, **settings), folder, runtime)
        protocol, population = job.benchmark.set_up(run)
        population.ledger = job.benchmark.open_ledger(run, len(population))
        return run, run.train_generator(protocol, population)

    return trained


def total(run, key):
    return sum(record.get(key, 0) for record in run.history)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "generator"),
    [
        ("clustered_fashion_mnist", "ifca"),
        pytest.param("confedmade", "fedcurv", marks=pytest.mark.exhaustive),
        pytest.param("confedmade", "confedmade", marks=pytest.mark.exhaustive),
    ],
)
def test_int8_halves_the_upload_and_leaves_the_loss(train, benchmark, generator):
    plain, small = (train(benchmark, generator, compression=c)[0] for c in ("none", "int8"))
    assert total(small, "bytes_up") < 0.5 * total(plain, "bytes_up")
    assert small.history[-1]["loss"] == pytest.approx(plain.history[-1]["loss"], rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "generator", "settings"),
    [
        ("clustered_fashion_mnist", "ifca", {"epsilon": 8}),
        ("clustered_fashion_mnist", "ifca", {"rounds": 5}),
        ("confedmade", "fedcurv", {"epsilon": 8}),
        ("confedmade", "fedweit_made", {"first": 1, "rounds": 4}),
        ("custom_images", PixelCoins, {"strategy": "scaffold", "rounds": 4}),
        ("custom_images", PixelCoins, {"strategy": "feddyn", "epsilon": 8, "unit": "client"}),
    ],
)
def test_all_stages_combine(train, benchmark, generator, settings):
    stages = {"compression": "topk", "server_optimizer": "momentum", "server_momentum": 0.3}
    run, trained = train(benchmark, generator, dropout=0.2, participation=0.7, **stages, **settings)
    examples = [record["examples"] for record in run.history if record["round"]]
    assert 0 < min(filter(None, examples)) < max(examples)  # Some clients stayed away.
    assert np.isfinite(trained.sample([3])[0].images).all()
    if "epsilon" in settings:
        (entry,) = trained.population.ledger.entries
        assert (entry["used"] == entry["uses"]).all() and entry["sampling"] == 0.7


@pytest.mark.parametrize(("generator", "sigma"), [("independent", 3.73063), ("mst", 4.04513)])
def test_a_method_without_selections_spends_its_epsilon_exactly(train, generator, sigma):
    """For ε = 1, one Gaussian step needs the first σ if priced exactly, and the second by zCDP."""
    report = train("flaim", generator)[1].population.ledger.report()
    assert report["rho"] == pytest.approx(sum(line["rho"] for line in report["spent"]))
    assert report["rho"] == pytest.approx(1 / (2 * sigma**2), rel=1e-5)


class Counting(fgb.Model):
    takes = "tables"

    def __init__(self, spec):
        super().__init__()
        self.weight, self.calls = tf.Variable(1.0), tf.Variable(0, trainable=False)

    def loss(self, batch):
        return self.weight * tf.cast(self.calls.assign_add(1), tf.float32)


class Clipped(Counting):
    defaults = {"clip_norm": 1.0}


def test_dp_sgd_refuses_a_counter_that_it_would_reset(train):
    with pytest.raises(InterfaceError, match=r"Use `batch\.progress`"):
        train("flaim", Counting, private=True)


@pytest.mark.parametrize(
    ("benchmark", "generator", "settings", "words"),
    [
        ("confedmade", "confedmade", {"epsilon": 1}, "no sum to hide them"),
        (
            "custom_images",
            PixelCoins,
            {"epsilon": 1, "unit": "client", "strategy": "scaffold"},
            "exact mean",
        ),
        ("flaim", TVAE, {"epsilon": 2}, "privacy.private=true"),
        ("flaim", TVAE, {"private": True, "dropout": 0.5}, "no place for"),
        ("flaim", TVAE, {"private": True, "unit": "client", "privacy.sampling": 0.5}, "unit=row"),
        ("flaim", Clipped, {}, "say training.clip_norm or privacy.clip_norm"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(
    tmp_path, benchmark, generator, settings, words
):
    with pytest.raises(fgb.InputError, match=words):
        planned(tmp_path, benchmark, generator, **settings)


class Proximal(fgb.Averaging):
    trains = PixelCoins
    settings = {"mu": 0.5}

    def __init__(self, spec, mu):
        super().__init__(spec)
        self.mu = mu

    def round(self, state, federation):
        return self.average(state, federation, lambda c, w: self.train(c, w, proximal=self.mu))


@pytest.mark.slow
def test_a_variant_of_ones_own_equals_the_built_in_one(train):
    shared = {"compression": "int8", "server_optimizer": "adam", "ema_decay": 0.5, "start": -1}
    mine, ours = (
        train("custom_images", Proximal, **shared),
        train("custom_images", PixelCoins, strategy="fedprox", strength=0.5, **shared),
    )
    assert mine[0].history == ours[0].history
    np.testing.assert_array_equal(*(t.sample([5])[0].images for _, t in (mine, ours)))


class MeanPixels(fgb.Averaging):
    def initial_weights(self, rng):
        return [np.zeros(self.spec.shape, np.float32)]

    def round(self, state, federation):
        return self.average(state, federation, lambda client, _: [client.examples.images.mean(0)])

    def sample(self, published, client, labels):
        return client.rng.random((len(labels), *self.spec.shape)) < published[0]


def test_a_protocol_without_a_model_gets_the_stages(train):
    run, trained = train("custom_images", MeanPixels, compression="float16")
    everything = np.concatenate([part.images for part in run.data.train])
    np.testing.assert_allclose(trained.state["weights"][0], everything.mean(0), atol=1e-3)
    assert total(run, "bytes_up") == 3 * (2 * 64 + 4) and "training.rounds" not in run.settings


def test_averaging_without_a_model_cannot_claim_privacy_by_row(tmp_path):
    class MeanRows(MeanPixels):
        takes = ("tables",)

    with pytest.raises(fgb.InputError, match="no place for its own round"):
        planned(tmp_path, "flaim", MeanRows, private=True)


def test_a_plug_ins_own_short_name_comes_first(tmp_path):
    class Decayed(PixelCoins):
        settings = {"start": 0.0, "weight_decay": 0.1}

        def __init__(self, spec, start, weight_decay):
            super().__init__(spec, start)

    job = planned(tmp_path, "custom_images", Decayed, weight_decay=0.5, clip_norm=2, epsilon=1)
    assert (job.settings["model.weight_decay"], job.settings["training.weight_decay"]) == (0.5, 0)
    assert (job.settings["privacy.clip_norm"], job.settings["training.clip_norm"]) == (2, 0)
    defaults = planned(tmp_path, "custom_images", PixelCoins).settings
    moved = {name for name, value in IMPLIED.items() if defaults.get(name, value) != value}
    assert moved == {
        "training.cohort",
        "training.participation",
        "privacy.sampling",
        "privacy.unit",
    }


def test_without_pytorch_the_error_names_the_cure(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(fgb.InputError, match="pip install torch"):
        planned(tmp_path, "custom_images", f"{EXAMPLES}/torch_vae.py:TorchVae")
    with pytest.raises(fgb.InputError, match="pip install torch"):
        frameworks.require_torch()
