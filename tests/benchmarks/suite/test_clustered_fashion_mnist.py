from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

import fedgenbench as fgb
from fedgenbench.benchmarks.suite.clustered_fashion_mnist import metrics
from fedgenbench.data import labelled_images

BENCHMARK = "clustered_fashion_mnist"
PLUGINS = Path(__file__).parents[1] / "plugin_generators.py"
DIGITS_BYTES = 4 * (65 * 128 + 129 * 16 + 17 * 128 + 129 * 64)
needs_fashion = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").exists(), reason="needs dataset-fashion-mnist"
)


def smoke(output_dir, generator=None, dataset="digits", **settings):
    options = {"preset": "smoke", "dataset": dataset, "output_dir": output_dir}
    results = fgb.run(BENCHMARK, generator, settings=settings, **options)
    assert [result.error for result in results] == [None] * len(results)
    return {result.generator: result for result in results}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    names = "federated_pca,clustered,auto_clustered,fedavg,ifca,local,centralized"
    return smoke(tmp_path_factory.mktemp("rows"), names, learning_rate=0.02)


@pytest.mark.slow
def test_found_clusters_train_like_known_ones_and_beat_one_model(rows):
    known, discovered = rows["clustered"].metrics, rows["auto_clustered"].metrics
    assert discovered["adjusted_rand_index"] == discovered["cluster_accuracy"] == 1
    assert discovered["bce"] == known["bce"] < rows["fedavg"].metrics["bce"]
    assert known["bce"] < known["server_bce"] and known["bce"] < known["all_classes_bce"]
    assert known["bce"] == pytest.approx(known["dominant_class_bce"])  # At heterogeneity 1.
    assert known["adjusted_rand_index"] is rows["local"].metrics["server_bce"] is None
    assert all(0 < row.metrics["excess_bce"] < row.metrics["bce"] for row in rows.values())


@pytest.mark.slow
def test_counted_bytes_equal_the_formulas(rows):
    result = rows["clustered"]
    assert result.communication["by_phase"]["user_cluster"] == {
        "bytes_up": 3 * 6 * (DIGITS_BYTES + 4),
        "bytes_down": 3 * 6 * DIGITS_BYTES,
        "rounds": 3,
    }
    assert result.metrics["bytes_cluster_server"] == 3 * 3 * (DIGITS_BYTES + 4)
    assert rows["local"].metrics["bytes_user_cluster"] == 6 * 10 * 64  # Its samples.


@pytest.mark.slow
def test_every_row_generates_and_draws(rows):
    for result in rows.values():
        drawn = fgb.sample(result.folder, 7)
        assert drawn["images"].shape == (7, 8, 8) and drawn["images"].std() > 0.1
        assert drawn["clusters"].tolist() == [0, 0, 0, 1, 1, 2, 2]
        stored = np.load(result.folder / "synthetic.npz")["images"]
        assert not np.array_equal(fgb.sample(result.folder, len(stored))["images"], stored)
        pictures = {path.stem for path in result.folder.glob("*.png")}
        assert pictures == {"bce", "clusters", "reconstructions", "samples"}


@pytest.mark.slow
def test_the_one_batch_form_sees_as_many_examples_in_more_rounds(rows, tmp_path):
    result = smoke(tmp_path, "clustered", form="one_batch", rule="mixture")["clustered"]
    assert result.metrics["examples_seen"] == rows["clustered"].metrics["examples_seen"] == 900
    assert result.communication["by_phase"]["user_cluster"]["rounds"] == 6


@pytest.mark.slow
def test_plug_ins_of_both_doors_run_here_too(tmp_path):
    for result in smoke(tmp_path, f"{PLUGINS}:PixelCoins,{PLUGINS}:MeanImage").values():
        assert "`encode`" in result.metric_notes["bce"] and result.metrics["frechet_distance"] > 0


def test_scores_against_scikit_learn_and_by_hand():
    rng = np.random.default_rng(0)
    bits, guesses = rng.integers(2, size=(1, 50)), rng.random((1, 50))
    expected = log_loss(bits[0], guesses[0])
    assert metrics.cross_entropy(bits, guesses) == pytest.approx([expected])
    scores = metrics.clustering_scores(np.array([0, 0, 1, 1, 2]), np.array([5, 5, 5, 3, 3]))
    assert scores["cluster_accuracy"] == 3 / 5


@pytest.mark.slow
@needs_fashion
def test_real_fashion_mnist_has_the_known_entropy_floors(tmp_path):
    test = labelled_images.load("fashion_mnist", tmp_path).test
    floors = [metrics.entropy_floor(part) for part in (test, test[test.labels == 3])]
    assert floors == pytest.approx([0.2422, 0.2032], abs=1e-4)
    result = smoke(tmp_path, "federated_pca", "fashion_mnist", heterogeneity=0.5)["federated_pca"]
    assert result.provenance["data_source"] == "Fashion-MNIST"
    assert result.metrics["compression_ratio"] == 4
    with pytest.raises(fgb.InputError, match=r"clients\.cluster_size=6000"):
        smoke(tmp_path, "clustered", "fashion_mnist", cluster_size=6001)


@pytest.mark.slow
def test_real_mnist(real_data, tmp_path):
    real_data("mnist")
    assert smoke(tmp_path, "federated_pca", "mnist")["federated_pca"].metrics["excess_bce"] < 0.1
