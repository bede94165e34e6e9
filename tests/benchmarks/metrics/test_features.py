"""Scores in a network's features. A small projection stands in for the pretrained networks."""

import tracemalloc
from pathlib import Path

import huggingface_hub.constants
import numpy as np
import pytest
from PIL import Image
from scipy import linalg

import fedgenbench as fgb
from fedgenbench.benchmarks import leaderboard, registry, sample
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.metrics import feature_cache, pretrained
from fedgenbench.data import download, labelled_images
from fedgenbench.data.examples import DataSpec, Examples, Joined

DIGITS = labelled_images.load("digits", None).train
RELEASED = Path(__file__).parents[2] / "released/0.2.0"


class Projection:
    """Counts the images that it sees, and is interrupted once they are more than `most`."""

    def __init__(self, most=np.inf):
        self.seen, self.most = 0, most

    def __call__(self, images):
        self.seen += len(images)
        if self.seen > self.most:
            raise KeyboardInterrupt
        matrix = np.random.default_rng(0).normal(size=(64, 5))
        return np.tanh(images.reshape(-1, 64) @ matrix / 4).astype(np.float32)


def frechet(x, y):
    a, b = np.cov(x.T), np.cov(y.T)
    return np.square(x.mean(0) - y.mean(0)).sum() + np.trace(a + b - 2 * linalg.sqrtm(a @ b).real)


def test_the_cache_resumes_and_mends_itself(tmp_path):
    def cached(images, network):
        return feature_cache.through([tmp_path], images, lambda part: network(part.images), "")

    with pytest.raises(KeyboardInterrupt):
        cached(DIGITS[:600], Projection(most=300))
    shuffled = DIGITS[np.random.default_rng(0).permutation(1200) % 600]
    for new in 600 - 256, 0:
        found = cached(shuffled, network := Projection())
        np.testing.assert_allclose(found, Projection()(shuffled.images), atol=1e-6)
        assert network.seen == new
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-30])
    np.testing.assert_allclose(cached(shuffled, Projection()), found, atol=1e-6)


def test_the_cache_never_copies_all_images_of_several_clients(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(2000, 128 * 128 * 3), dtype=np.uint8)
    images = Examples(DataSpec((128, 128, 3), 1, False), pixels, np.zeros(2000, np.int32))
    backwards = Joined([images[:900], images[900:]], np.arange(2000)[::-1])
    tracemalloc.start()
    try:
        found = feature_cache.through(
            [tmp_path], backwards, lambda part: part.packed[:, :4] + 0, ""
        )
        assert tracemalloc.get_traced_memory()[1] < pixels.nbytes / 2
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(found, pixels[::-1, :4])


@pytest.mark.slow
def test_fid_is_against_all_held_out_images_and_own_images_stay_with_their_runs(
    tmp_path, monkeypatch, capsys
):
    inception, mine = Projection(), Projection()
    monkeypatch.setattr(pretrained, "fetch", lambda network: None)
    monkeypatch.setattr(pretrained, "extractor", lambda network, shape: inception)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    np.savez(path := tmp_path / "own.npz", images=DIGITS.pixels[:900])
    settings = {"features": "inception", "synthetic.count": 70}
    options = {"settings": settings, "dataset": path, "output_dir": tmp_path / "runs"}
    metric = fgb.feature_metric("mine", lambda images: 2 * mine(images))
    results = fgb.run("custom_images", "federated_pca", seed=[0, 1], metrics=[metric], **options)

    request = ["real_data"], "quick", [0], [], str(path), None
    held_out = planning.plan(registry.find_benchmark("custom_images"), *request)[0].data.held_out
    real = Projection()(np.concatenate([part.images for part in held_out]))
    for result in results:
        made = Projection()(np.load(result.folder / "synthetic.npz")["images"])
        assert result.metrics["fid"] == pytest.approx(frechet(real, made), rel=1e-3)
        assert result.metrics["mine"] == pytest.approx(4 * result.metrics["fid"], rel=1e-3)
        assert result.metrics["kid"] == result.metrics["kernel_distance"]
        assert result.metrics["mine/recall"] == result.metrics["recall"]
        assert not (result.folder / "checkpoint/features").exists()
    assert inception.seen == len(real) + 2 * 70 and len(real) > 2 * 70
    assert not (download.user_cache() / "features").exists()
    assert leaderboard.main([str(tmp_path / "runs")]) == 0
    assert {"FID↓", "KID↓"} <= set(capsys.readouterr().out.split())


def test_weights_that_cannot_be_had_stop_a_run_before_it_trains(tmp_path, monkeypatch):
    monkeypatch.setattr(pretrained, "fetch", pretrained.fetch.__wrapped__)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "empty"))
    np.savez(path := tmp_path / "own.npz", images=DIGITS.pixels[:100])
    options = {"dataset": path, "output_dir": tmp_path / "runs"}
    with pytest.raises(fgb.InputError, match=r"needs timm/resnet18.*HF_HOME"):
        fgb.run("custom_images", "federated_pca", **options)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_, **__: path)
    with pytest.raises(fgb.InputError, match="are damaged"):
        fgb.run("custom_images", "federated_pca", **options)
    assert not list(tmp_path.glob("runs/*/*"))


def test_samples_as_png_files(tmp_path, capsys):
    run = RELEASED / "custom_images"
    flags = ["--png", "--count=12", f"--output={tmp_path}/samples"]
    table = f"{RELEASED}/flaim", f"--dataset={RELEASED}/visits.csv"
    assert sample.main([*table, *flags]) == 2 and "not images" in capsys.readouterr().err
    assert sample.main([str(run), *flags]) == 0
    drawn, paths = fgb.sample(run, 12), sorted((tmp_path / "samples").iterdir())
    assert [path.name for path in paths] == [
        f"{index:02}_{label}.png" for index, label in enumerate(drawn["labels"])
    ]
    pixels = np.array([Image.open(path) for path in paths])
    np.testing.assert_allclose(pixels / 255, drawn["images"], atol=1e-6)
    assert sample.main([str(run), *flags]) == 2 and "exists already" in capsys.readouterr().err
