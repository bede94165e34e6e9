import json

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry, sample
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.metrics import downstream, features, true_shapes
from fedgenbench.benchmarks.suite.fedssyn_dsprites.benchmark import Fedssyn
from fedgenbench.benchmarks.training.loop import Run
from fedgenbench.data import dsprites
from fedgenbench.data.examples import Examples

CLASSIFIER_BYTES = 15_027 * 4
VAE_BYTES = (252_052 + 249_953) * 4


def smoke(output_dir, generator=None, **settings):
    results = fgb.run(
        "fedssyn_dsprites", generator, preset="smoke", output_dir=output_dir, settings=settings
    )
    assert [result.error for result in results] == [None] * len(results)
    return {result.generator: result for result in results}


@pytest.fixture(scope="module")
def line_up(tmp_path_factory):
    return smoke(tmp_path_factory.mktemp("line_up"), target=0.01)


def idle_run(runtime, tmp_path, generator="real_data", preset="smoke", **settings):
    benchmark = registry.find_benchmark("fedssyn_dsprites")
    (job,) = planning.plan(benchmark, [generator], preset, [0], [settings], None, tmp_path)
    return Run(job, tmp_path, runtime)


@pytest.mark.slow
def test_each_folder_holds_what_the_format_promises(line_up):
    assert list(line_up) == [
        "fedavg_spatial_vae",
        "no_synthetic",
        "real_data",
        "centered_vae",
        "beta_vae",
        "fedavg_beta_vae",
    ]
    for result in line_up.values():
        stored = json.loads((result.folder / "result.json").read_text(), parse_constant=pytest.fail)
        assert (stored["format_version"], stored["dataset"], stored["privacy"]) == (
            1,
            "rendered",
            None,
        )
        assert "renderer" in stored["provenance"]["data_source"]
        assert {name for name, value in stored["metrics"].items() if value is None} == stored[
            "metric_notes"
        ].keys()
        assert fgb.load_result(result.folder) == result
        assert (
            sum(line["bytes_up"] for line in result.history()) == result.communication["bytes_up"]
        )
    vae = line_up["beta_vae"]
    assert all(vae.metrics[name] is not None for name in ("elbo", "nll", "mig", "precision"))
    assert not any(result.flags for result in line_up.values())
    assert (
        line_up["fedavg_spatial_vae"].metrics["pooled_mig"] >= 0
        and vae.metrics["pooled_mig"] is None
    )
    assert {path.name for path in vae.folder.glob("*.png")} == {
        "accuracy.png",
        "samples.png",
        "training.png",
        "traversals.png",
    }


@pytest.mark.parametrize(("steps", "epochs", "rate"), [(2, 0, 0.1 / 12), (0, 1, 0.1)])
def test_the_pooled_classifier_takes_all_clients_steps(runtime, tmp_path, steps, epochs, rate):
    work = {"downstream.local_steps": steps, "downstream.local_epochs": epochs}
    run = idle_run(runtime, tmp_path, "centralized", **work)
    trainer = downstream.strategy(run, [64] * 12, 768).trainer
    assert (trainer.work.local_steps, trainer.optimizer.learning_rate) == (12 * steps, rate)


@pytest.mark.slow
def test_counted_bytes_equal_the_formulas(line_up):
    def both_ways(name, phase):
        counted = line_up[name].communication["by_phase"][phase]
        return counted["bytes_up"], counted["bytes_down"]

    images, keys = 12 * 16 * 513, 12 * 4
    assert both_ways("beta_vae", "sharing") == (images + keys, images)
    assert both_ways("beta_vae", "downstream") == (3 * 12 * CLASSIFIER_BYTES,) * 2
    assert both_ways("fedavg_beta_vae", "generator") == (2 * 12 * VAE_BYTES,) * 2
    assert line_up["beta_vae"].communication["by_phase"].keys() == {
        "sharing",
        "downstream",
    }
    assert (
        line_up["beta_vae"].metrics["bytes_to_target"] == 2 * images + keys + 24 * CLASSIFIER_BYTES
    )
    assert line_up["beta_vae"].metrics["examples_seen"] == 12 * 2 * 2 * 16


@pytest.mark.slow
def test_the_reference_rows_frame_the_others(line_up):
    real, none = line_up["real_data"].metrics, line_up["no_synthetic"].metrics
    assert real["copy_rate"] == 1 and real["label_agreement"] > 0.97
    assert real["frechet_distance"] < line_up["beta_vae"].metrics["frechet_distance"] / 5
    assert real["gradient_dissimilarity"] / none["gradient_dissimilarity"] == pytest.approx(
        0.64, abs=0.06
    )
    judged = [
        r.provenance["feature_network"] for r in line_up.values() if r.generator != "no_synthetic"
    ]
    assert all(network == judged[0] for network in judged)


@pytest.mark.slow
def test_dealing_moves_every_image_once_and_mixes_the_classes(line_up):
    made, dealt = (
        fgb.load_fedssyn(line_up["real_data"].folder, part).clients
        for part in ("synthetic", "dealt")
    )

    def contents(clients):
        return sorted(
            (image.tobytes(), label)
            for client in clients
            for image, label in zip(client["images"], client["labels"], strict=True)
        )

    assert contents(made) == contents(dealt)
    assert [set(client["labels"]) for client in made] == [{client // 4} for client in range(12)]
    assert all(len(client["labels"]) == 16 and len(set(client["labels"])) > 1 for client in dealt)


@pytest.mark.slow
def test_the_data_set_loads_as_numpy_and_as_client_data(line_up):
    real = fgb.load_fedssyn(line_up["beta_vae"].folder, "real")
    np.testing.assert_array_equal(
        real.clients[7]["images"], fgb.render_dsprites(real.clients[7]["factors"])
    )
    client_data = real.client_data()
    assert len(client_data.client_ids) == 12
    (batch,) = client_data.create_tf_dataset_for_client("07").batch(100)
    np.testing.assert_array_equal(batch["images"], real.clients[7]["images"])


@pytest.mark.slow
@pytest.mark.exhaustive
def test_more_samples_follow_the_seed_and_the_checkpoint(line_up, tmp_path):
    folder = line_up["centered_vae"].folder
    assert sample.main([str(folder), "--count=30", f"--output={tmp_path}/more.npz"]) == 0
    assert sample.main([str(folder), "--count=1", f"--output={tmp_path}/more.npz"]) == 2
    more = np.load(tmp_path / "more.npz")  # The second call overwrote nothing.
    assert np.bincount(more["clients"]).tolist() == [3] * 6 + [2] * 6
    np.testing.assert_array_equal(fgb.sample(folder, 30)["images"], more["images"])
    for change in ({"seed": 1}, {"checkpoint": 0.25}):
        assert not np.array_equal(fgb.sample(folder, 30, **change)["images"], more["images"])
    assert fgb.load_fedssyn(folder, checkpoint=0.5).clients[11]["images"].shape == (16, 64, 64)
    with pytest.raises(fgb.InputError, match="has the checkpoints"):
        fgb.sample(folder, 1, checkpoint=0.3)
    with pytest.raises(fgb.InputError, match="no generator"):
        fgb.sample(line_up["no_synthetic"].folder, 1)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_no_shuffle_grey_images_an_early_checkpoint_and_fedpvr(line_up, tmp_path):
    settings = {"shuffle": False, "form": "grey", "checkpoint": 0.5, "algorithm": "fedpvr"}
    result = smoke(tmp_path, "centered_vae", **settings)["centered_vae"]
    each_way = 3 * 12 * (CLASSIFIER_BYTES + 99 * 4)
    assert result.communication["by_phase"] == {
        "downstream": {"bytes_up": each_way, "bytes_down": each_way, "rounds": 3}
    }
    dealt = fgb.load_fedssyn(result.folder, "dealt").clients[4]
    assert set(dealt["labels"]) == {1} and len(np.unique(dealt["images"])) > 2
    stopped = fgb.sample(result.folder, 12)["images"]
    np.testing.assert_array_equal(
        stopped > 0.5,
        fgb.sample(line_up["centered_vae"].folder, 12, checkpoint=0.5)["images"],
    )


@pytest.mark.slow
def test_real_dsprites_from_a_file_and_the_centralised_row(real_data, tmp_path):
    path = real_data("dsprites/dsprites_real_10k.npz")
    (result,) = fgb.run(
        "fedssyn_dsprites", "centralized", preset="smoke", dataset=path, output_dir=tmp_path
    )
    assert result.provenance["data_source"] == "the file dsprites_real_10k.npz"
    assert (result.communication["bytes_up"], result.metrics["gradient_dissimilarity"]) == (0, 0)
    assert result.history()[-1]["examples"] == 12 * 2 * 16


def test_the_frozen_network_reads_real_dsprites(real_data, runtime, tmp_path):
    real = np.load(real_data("dsprites/dsprites_real_10k.npz"))
    factors = real["latents_classes"][::10]
    examples = Examples.from_images(dsprites.SPEC, real["imgs"][::10], factors[:, 1])
    predicted = features.ShippedClassifier(idle_run(runtime, tmp_path), "dsprites").apply(
        "predict", examples
    )
    assert (predicted == factors[:, [1, 2, 4, 5]]).mean(axis=0).min() > 0.97


def test_true_shapes_are_real_sprites_under_their_own_label_and_nothing_else(real_data, runtime):
    real = np.load(real_data("dsprites/dsprites_real_10k.npz"))
    images, labels = real["imgs"][::20], real["latents_classes"][::20, 1]

    def share(images, labels=labels):
        return true_shapes.share(runtime.pool, Examples.from_images(dsprites.SPEC, images, labels))

    rows, columns = np.indices((64, 64)) - 30
    discs = np.pi * (rows**2 + columns**2) < images.sum(axis=(1, 2))[:, None, None]
    littered = images | (np.random.default_rng(0).random(images.shape) < 0.02)
    assert share(images) > 0.98
    assert share(images, (labels + 1) % 3) == share(0 * images) == share(littered) == 0
    assert share(discs) < 0.02


@pytest.mark.slow
def test_the_spatial_vae_is_sampled_by_the_server_where_the_clients_sprites_lie(line_up):
    result = line_up["fedavg_spatial_vae"]
    assert (result.sampled_by, line_up["fedavg_beta_vae"].sampled_by) == ("server", "clients")
    assert result.communication["by_phase"]["density"]["bytes_up"] > 0
    for checkpoint in (0.1, 1.0):
        assert len(fgb.sample(result.folder, 12, checkpoint=checkpoint)["images"]) == 12


def test_ten_local_epochs_become_eight_with_a_fifth_synthetic(runtime, tmp_path):
    run = idle_run(
        runtime, tmp_path, **{"downstream.local_steps": 0, "downstream.local_epochs": 10}
    )
    works = [downstream.strategy(run, [28, 100], total).trainer.work for total in (128, 160)]
    assert [work.local_epochs for work in works] == [10, 8]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_paper_preset_has_the_published_numbers_and_announces_its_duration(
    tmp_path, capsys, monkeypatch
):
    def stop(benchmark, run):
        raise KeyboardInterrupt

    monkeypatch.setattr(Fedssyn, "train", stop)
    small = {"clients.size": 64, "synthetic.count": 16, "training.batch_size": 4}
    with pytest.raises(KeyboardInterrupt):
        fgb.run("fedssyn_dsprites", "beta_vae", preset="paper", output_dir=tmp_path, settings=small)
    spec = registry.find_benchmark("fedssyn_dsprites")
    seen = planning.defaults(spec, registry.find_generator(spec, "beta_vae"), "paper", "rendered")
    names = (
        "clients.size",
        "training.batch_size",
        "training.rounds",
        "training.local_epochs",
        "synthetic.count",
    )
    assert [seen[name] for name in names] == [55_296, 256, 360, 1, 13_824]
    assert "beta_vae: about" in capsys.readouterr().err
