import json

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import leaderboard, registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import labelled_images
from fedgenbench.models.patch_gan import PatchGan
from tests.benchmarks.cheating_generators import RunningMean
from tests.benchmarks.plugin_generators import PixelCoins

DIGITS = labelled_images.load("digits", None).train


@pytest.fixture
def smoke(real_data, tmp_path):
    def run(generators, dataset="eurosat", **settings):
        data_dir = real_data({"mnist_writers": "qmnist"}.get(dataset, dataset)).parent
        options = {"dataset": dataset, "data_dir": data_dir, "output_dir": tmp_path}
        return fgb.run("federated_images", generators, preset="smoke", settings=settings, **options)

    return run


@pytest.fixture
def train(runtime, tmp_path_factory):
    """Trains a row of `custom_images`, and draws its samples."""

    def trained(generator, dataset="digits", **settings):
        folder, spec = tmp_path_factory.mktemp("run"), registry.find_benchmark("custom_images")
        (job,) = planning.plan(spec, [generator], "smoke", [0], [settings], str(dataset), folder)
        run = Run(job, folder, runtime)
        return run, job.benchmark.generate(run, job.benchmark.train(run))

    return trained


class Peeking(fgb.Protocol):
    def round(self, state, federation):
        return state

    def sample(self, published, client, labels):
        return client.examples.images.mean(0) * client.rng.random((len(labels), 1, 1, 1))


class Personal(Peeking):
    personalised = True


class Late(fgb.Protocol):
    """Can sample only after its last round."""

    rounds = 4

    def round(self, state, federation):
        count = federation.sum(lambda client, _: np.float32(len(client.examples)))
        return {"level": count / 14_000} if federation.round == self.rounds else {}

    def sample(self, published, client, labels):
        return published["level"] * client.rng.random((len(labels), *self.spec.shape))


@pytest.mark.slow
def test_the_server_samples_unless_a_generator_is_personalised(smoke, tmp_path, capsys):
    peeking, personal, late, means = smoke([Peeking, Personal, Late, "class_means"])
    assert "reads `client.examples`" in peeking.error and "personalised = True" in peeking.error
    assert (personal.sampled_by, late.sampled_by, late.error) == ("clients", "server", None)
    assert "has no curve" in late.provenance["notes"][0]
    capsys.readouterr()
    leaderboard.main([str(tmp_path), "--format=json"])
    boards = json.loads(capsys.readouterr().out)["boards"]
    tables = {"personalised" in b["title"]: {row["name"] for row in b["rows"]} for b in boards}
    assert tables == {True: {"Personal", "class_means"}, False: {"Peeking", "Late", "class_means"}}
    assert means.metrics["recall"] < 0.2  # A class with few samples reaches to its neighbours.
    assert (tmp_path / "federated_images/comparison-smoke.png").exists()


@pytest.mark.slow
def test_statistics_that_privacy_keeps_on_clients_make_a_row_personalised(smoke):
    (result,) = smoke(RunningMean, epsilon=1, unit="client")
    assert result.personalised and result.flags == ["epsilon"]


def test_labels_are_taken_away_after_they_have_dealt_the_images(real_data):
    benchmark, data_dir = registry.find_benchmark("federated_images"), real_data("eurosat").parent

    def data(**settings):
        asked = [{"partition": "shards", **settings}]
        (job,) = planning.plan(benchmark, ["real_data"], "smoke", [0], asked, "eurosat", data_dir)
        return job.data

    labelled, bare = data(), data(labelled=False)
    assert (bare.spec.classes, bare.class_names) == (1, ())
    for before, after in zip(labelled.train, bare.train, strict=True):
        assert len(set(before.labels)) <= 2 and not after.labels.any()
        np.testing.assert_array_equal(before.packed, after.packed)
    assert not any(part.labels.any() for part in bare.held_out)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_writers_get_a_cohort_a_curve_and_scores_on_unseen_writers(smoke):
    (result,) = smoke("fedavg_vae", "mnist_writers", rounds=8, compression="none")
    history, scores = result.history(), result.metrics
    assert [line["round"] for line in history if "frechet_distance" in line] == [2, 4, 8]
    cohort = result.settings["training.cohort"]
    assert {line["bytes_down"] for line in history} == {cohort * 4 * result.parameters}
    assert scores["real_worst_client_kernel_distance"] < scores["worst_client_kernel_distance"]
    assert scores["nll"] > 0 and (result.folder / "quality.png").exists()


def test_one_model_costs_the_same_with_many_clients(train):
    calls = []

    class Counted(fgb.Averaging):
        personalised = False

        def initial_weights(self, rng):
            return [np.zeros(5, np.float32)]

        def round(self, state, federation):
            return self.average(state, federation, lambda client, weights: weights)

        def sample(self, published, client, labels):
            calls.append(len(labels))
            return np.zeros((len(labels), *self.spec.shape))

    def cost(**settings):
        calls.clear()
        run, samples = train(Counted, **settings)
        assert len(samples) == settings["clients.count"]
        return run.history[-1]["bytes_down"] // (5 * 4), list(calls)

    assert cost(**{"clients.count": 10}) == cost(**{"clients.count": 539}) == (10, [60])
    assert cost(**{"clients.count": 50, "participation": 1})[0] == 50
    assert cost(**{"clients.count": 50, "cohort": 0})[0] == 50


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cohort": 2, "participation": 0.5}, "not both"),
        ({"cohort": 2, "strategy": "local"}, "has no effect"),
        ({"strategy": "ensemble", "compression": "int8"}, "averages nothing"),
        ({"strategy": "ensemble", "epsilon": 1}, "averages nothing"),
    ],
)
def test_settings_that_would_be_ignored_are_refused(train, settings, words):

    with pytest.raises(fgb.InputError, match=words):
        train(PixelCoins, **settings)


class MyGan(PatchGan):
    settings = {"latent_size": 32, "width": 16, "hidden_size": 32, "gamma": 0.3}
    settings |= {"detail": 4, "smoothness": 0.1}


@pytest.mark.slow
def test_a_plug_in_can_do_all_that_a_built_in_row_does(train):
    run, ours = train("fedavg_gan")
    settings = {n: v for n, v in run.settings.items() if n in run.job.generator.settings}
    del settings["privacy.unit"], settings["training.strategy"]
    _, theirs = train(MyGan, strategy="server_generator", **settings)
    assert all(np.array_equal(a.packed, b.packed) for a, b in zip(ours, theirs, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize(
    "row",
    [
        "federated_gmm",
        "mixture_diffusion",
        "fedavg_diffusion",
        "fedgan",
        "fedcvae",
        "local_diffusion",
    ],
)
def test_rows_take_unlabelled_colour_images_of_an_odd_size(train, tmp_path, row):
    images = np.random.default_rng(0).integers(256, size=(40, 9, 35, 3), dtype=np.uint8)
    np.savez(tmp_path / "own.npz", images=images)
    run, samples = train(row, tmp_path / "own.npz", cohort=2)
    drawn = np.concatenate([part.images for part in samples])
    assert drawn.shape == (60, 9, 35, 3) and drawn.std(axis=0).mean() > 0
    noted = any("uses 2 of the 3 clients" in note for note in run.provenance.get("notes", ()))
    assert noted == (row in ("federated_gmm", "fedcvae", "local_diffusion"))


def test_a_benchmarks_own_short_name_comes_first(tmp_path):
    def clients(beta):
        return {"a": DIGITS.pixels[:20], "b": DIGITS.pixels[20:40]}

    own = registry.find_benchmark(fgb.image_benchmark("own", clients, settings={"beta": 1.0}))
    job = planning.plan(own, [], "smoke", [0], [{"beta": 7}], None, tmp_path)[0]
    assert job.settings["data.beta"] == 7 != job.settings["model.beta"]
