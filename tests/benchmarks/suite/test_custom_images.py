import json
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image
from scipy import ndimage

import fedgenbench as fgb
from fedgenbench.benchmarks import registry, run
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.metrics import distances
from fedgenbench.data import labelled_images
from fedgenbench.models import random_features

DIGITS = labelled_images.load("digits", None).train


def planned(tmp_path, dataset, **settings):
    benchmark = registry.find_benchmark("custom_images")
    return planning.plan(benchmark, ["real_data"], "quick", [0], [settings], dataset, tmp_path)[
        0
    ].data


@pytest.mark.parametrize(
    ("images", "channels", "clients", "expected"),
    [
        (9000, 1, 10, (0, 128, 50)),
        (9000, 3, 10, (1, 256, 50)),
        (900, 3, 10, (1, 128, 50)),
        (9000, 3, 100, (1, 256, 100)),
    ],
)
def test_defaults_follow_from_the_data_and_not_its_name(
    tmp_path, images, channels, clients, expected
):
    pixels = np.random.default_rng(0).integers(256, size=(images, 4, 4, channels), dtype=np.uint8)
    np.savez(path := tmp_path / "digits.npz", images=pixels)
    request = ["federated_gmm"], "quick", [0], [{"clients.count": clients}], str(path), tmp_path
    (job,) = planning.plan(registry.find_benchmark("custom_images"), *request)
    names = "model.texture", "model.code_size", "training.cohort"
    assert tuple(job.settings[name] for name in names) == expected
    assert "--set=model" not in job.command


@pytest.mark.slow
@pytest.mark.all_cores
def test_a_folder_of_colour_photos_gives_a_table_pictures_and_images(tmp_path, capsys):
    for index, (image, label) in enumerate(zip(DIGITS.pixels[:90], DIGITS.labels, strict=False)):
        path = tmp_path / "photos" / ("Oslo", "東京")[index % 2] / ("even", "odd")[label % 2]
        path.mkdir(parents=True, exist_ok=True)
        tinted = Image.fromarray(image // np.uint8([1, 2, 4])).resize((20 + index, 30))
        tinted.save(path / f"{index}.{('png', 'jpg')[index % 3 == 0]}")
    (tmp_path / "photos/README.txt").touch()
    flags = [f"--dataset={tmp_path}/photos", "--set=size=10", f"--output_dir={tmp_path}/runs"]
    rows = "--generator=fedavg_vae,federated_pca,centralized"
    assert run.main(["--benchmark=custom_images", "--preset=smoke", rows, *flags]) == 0
    table = " ".join(capsys.readouterr().out.split())
    assert "90 colour images of 10×10, 2 classes, 2 clients" in table and "README.txt" in table
    (folder,) = tmp_path.glob("runs/*/fedavg_vae*")
    assert (folder / "samples.png").exists() and (folder.parent / "comparison-smoke.png").exists()
    with np.load(folder / "synthetic.npz") as made:
        assert made["images"].shape == (60, 10, 10, 3) and set(made["labels"]) == {0, 1}
        assert [*made["class_names"], *made["client_names"]] == ["even", "odd", "Oslo", "東京"]
    assert fgb.sample(folder, 1)["images"].shape == (1, 10, 10, 3)


def test_unlabelled_images_and_a_copy_is_caught(tmp_path):
    np.savez(tmp_path / "own.npz", images=DIGITS.pixels[:300])
    options = {"dataset": tmp_path / "own.npz", "preset": "smoke", "output_dir": tmp_path}
    (result,) = fgb.run("custom_images", "real_data", **options)
    assert result.metrics["copy_rate"] == 1 and result.metrics["real_copy_rate"] == 0
    assert "no classes" in result.metric_notes["train_on_synthetic_accuracy"]
    (means,) = fgb.run("custom_images", "federated_pca", **options)
    assert "labels" not in np.load(means.folder / "synthetic.npz")


@pytest.mark.slow
def test_empty_clients_take_part_without_harm(tmp_path):
    settings = {"partition": "dirichlet", "concentration": 0.001, "clients.count": 200}
    assert sum(not len(part) for part in planned(tmp_path, "digits", **settings).train) > 100
    settings |= {"participation": 0.005, "rounds": 5}
    (result,) = fgb.run(
        "custom_images", "fedavg_vae", preset="smoke", settings=settings, output_dir=tmp_path
    )
    assert result.error is None and 0 in [line["examples"] for line in result.history()]


@pytest.mark.parametrize(("partition", "most"), [("iid", 0.2), ("dirichlet", 1), ("shards", 0.6)])
def test_splits_are_disjoint_and_partitions_as_skewed_as_asked(tmp_path, partition, most):
    def rows(parts):
        return {row.tobytes() for part in parts for row in part.packed}

    test, validation = (
        planned(tmp_path, "digits", partition=partition, split=split)
        for split in ("test", "validation")
    )
    assert (
        len(rows(test.train)) + len(rows(test.held_out))
        == len(rows(test.train + test.held_out))
        == 1797
    )
    assert rows(validation.train + validation.held_out) == rows(test.train)
    skew = np.mean([np.bincount(part.labels).max() / len(part) for part in test.train])
    assert skew <= most and (skew > 0.25) == (partition != "iid")


@pytest.mark.parametrize(
    ("contents", "settings", "words"),
    [
        ({}, {"partition": "shards"}, "these images have none"),
        ({}, {"clients.count": 99}, "too few for 99 clients"),
        ({"clients": np.arange(40) % 2}, {"clients.count": 5}, "come divided"),
        ({"clients": np.arange(40) % 2}, {"clients.count": 3}, "come divided"),
        ({"clients": np.arange(40) % 2}, {"partition": "iid"}, "come divided"),
        ({"labels": np.arange(40)}, {}, "40 different labels"),
    ],
)
def test_requests_that_do_not_suit_the_images(tmp_path, contents, settings, words):
    np.savez(tmp_path / "own.npz", images=DIGITS.pixels[:40], **contents)
    with pytest.raises(fgb.InputError, match=words):
        planned(tmp_path, str(tmp_path / "own.npz"), **settings)


def test_the_limit_on_pixels_is_that_of_pca_alone(tmp_path):
    class Sketch(fgb.Protocol):
        settings, takes = {"code_size": 8}, ["images"]

        def __init__(self, spec, code_size):
            super().__init__(spec)

    benchmark = registry.find_benchmark("custom_images")
    np.savez(tmp_path / "own.npz", images=np.full((12, 40, 40, 3), 99, np.uint8))
    request = "smoke", [0], [], str(tmp_path / "own.npz"), tmp_path
    assert planning.plan(benchmark, [Sketch], *request)[0].data.spec.shape == (40, 40, 3)
    with pytest.raises(fgb.InputError, match="at most 4096; these have 4800"):
        planning.plan(benchmark, ["federated_pca"], *request)


def test_the_random_features_rank_damage_by_its_amount():
    real, other = DIGITS.images[::2], DIGITS.images[1::2]
    noise = np.random.default_rng(0).normal(size=other.shape).astype("f")
    for damaged in (
        [(other + amount * noise).clip(0, 1) for amount in (0, 0.15, 0.4)],
        [ndimage.gaussian_filter(other, (0, amount, amount, 0)) for amount in (0, 0.5, 1)],
        [other[DIGITS.labels[1::2] < classes] for classes in (10, 5, 2)],
    ):
        base = random_features.extract(real)
        scores = [
            distances.frechet_distance(base, random_features.extract(part)) for part in damaged
        ]
        assert scores == sorted(scores) and scores[-1] > 3 * scores[0]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_large_images_are_scored_in_blocks(tmp_path):
    """Python's own count of bytes, which leaves out TensorFlow's and depends on no machine."""
    images = np.random.default_rng(0).integers(256, size=(300, 256, 256, 3), dtype=np.uint8)
    np.savez(tmp_path / "large.npz", images=images, labels=np.arange(300) % 2)
    settings = {"size": 256, "synthetic.count": 300}
    options = {"dataset": tmp_path / "large.npz", "preset": "smoke", "output_dir": tmp_path}
    tracemalloc.start()
    try:
        (result,) = fgb.run("custom_images", "real_data", settings=settings, workers=1, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.metrics["copy_rate"] == 1 and peak < 2 * images.nbytes + 400e6


def test_a_run_on_images_that_0_2_0_read_otherwise_still_samples(tmp_path):
    planes = np.random.default_rng(0).integers(4096, size=(15, 32, 32, 3), dtype=np.uint16)
    (tmp_path / "scans").mkdir()

    def save(images):
        for index, image in enumerate(images):
            tifffile.imwrite(tmp_path / f"scans/{index}.tif", image, photometric="rgb")

    save((planes >> 8).astype(np.uint8))  # What it saw of them.
    options = {"dataset": tmp_path / "scans", "preset": "smoke", "output_dir": tmp_path / "runs"}
    (run,) = fgb.run("custom_images", "class_means", **options)
    expected = fgb.sample(run.folder, 3)["images"]
    save([*planes[:-1], planes[-2:]])
    tifffile.imwrite(tmp_path / "scans/0.tif", planes[0, :9, :9])
    with pytest.raises(fgb.InputError, match="not the data"):
        fgb.sample(run.folder, 3)
    stored = json.loads((run.folder / "result.json").read_text())
    del stored["settings"]["images.pages"]
    (run.folder / "result.json").write_text(json.dumps(stored))
    np.testing.assert_array_equal(fgb.sample(run.folder, 3)["images"], expected)
