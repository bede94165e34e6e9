import json
import math
import os
import shlex

import dp_accounting
import numpy as np
import pytest
import safetensors
from PIL import Image

import fedgenbench as fgb
from fedgenbench.benchmarks import check, export, registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data import labelled_images
from fedgenbench.federated.privacy.noise import ReleaseNoise
from tests.benchmarks.plugin_generators import PixelCoins

DIGITS = labelled_images.load("digits", None).train
DECLARED = {"sites": "a, b, c, idle", "classes": "2,1,0,unseen", "size": 8, "colour": "grey"}


def smoke(output, generators, dataset="digits", **settings):
    options = {"dataset": str(dataset), "preset": "smoke", "output_dir": output}
    return fgb.run("custom_images", generators, settings=settings, **options)


def plan(generators, benchmark="custom_images", dataset="digits", data_dir=None, **settings):
    spec = registry.find_benchmark(benchmark)
    return planning.plan(spec, generators, "quick", [0], [settings], str(dataset), data_dir)


@pytest.fixture
def sites(tmp_path):
    for index in np.flatnonzero(DIGITS.labels < 3)[:120]:
        folder = tmp_path / "sites" / "abc"[index % 3] / str(DIGITS.labels[index])
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(DIGITS.pixels[index, ..., 0]).save(folder / f"{index}.png")
    return tmp_path / "sites"


class NoisyMeans(fgb.Protocol):
    privacy_units = ("image",)

    def round(self, state, federation):
        return federation.private_sum(lambda part, _: part.images, clip_norm=8, share=1)

    def sample(self, published, client, labels):
        return (published / 1500 + client.rng.normal(0, 0.1, (len(labels), 8, 8, 1))).clip(0, 1)


@pytest.mark.slow
def test_private_samples_follow_neither_the_clients_labels_nor_their_sizes(tmp_path):
    rare = DIGITS[(DIGITS.labels == 1) | (np.arange(len(DIGITS)) < 60) & (DIGITS.labels < 3)]
    np.savez(tmp_path / "rare.npz", images=rare.pixels, labels=rare.labels)
    rows = ["dp_mixture", "fedavg_flow", NoisyMeans]
    counted, *even = results = smoke(
        tmp_path, rows, tmp_path / "rare.npz", epsilon=50, **{"synthetic.count": 300}
    )
    for result in results:
        assert (result.error, result.sampled_by) == (
            None,
            "server",
        ) and "epsilon" not in result.flags
        assert result.privacy["unit"] == "image"
        assert "no client" in result.metric_notes["worst_client_kernel_distance"]
        with np.load(result.folder / "synthetic.npz") as samples:
            assert not {"clients", "client_names"} & set(samples)
            share = np.mean(samples["labels"] == 1)
        assert share > 0.8 if result is counted else 0.25 < share < 0.42

    (count, gradients) = even[0].privacy["spent"]
    step = dp_accounting.GaussianDpEvent(gradients["scale"])
    accountant = dp_accounting.pld.PLDAccountant(value_discretization_interval=0.01)
    accountant.compose(dp_accounting.GaussianDpEvent(count["scale"]))
    accountant.compose(dp_accounting.PoissonSampledDpEvent(0.05, step), gradients["uses"])
    assert 25 < accountant.get_epsilon(1e-5) <= 50

    assert fgb.sample(counted.folder, 3, labels=[2, 0])["labels"].tolist() == [2, 0, 2]
    with pytest.raises(fgb.InputError, match="belong to no client"):
        fgb.sample(counted.folder, 3, client=0)


def test_a_budget_changes_the_line_up_and_has_one_unit():
    units = {job.generator.name: job.privacy and job.privacy.unit for job in plan([], epsilon=3)}
    private = dict.fromkeys(("fedavg_vae", "dp_patches", "dp_mixture"), "image")
    assert units == private | {"alone": None, "real_data": None}
    with pytest.raises(fgb.InputError, match="one unit of privacy"):
        plan(["dp_mixture", "fedavg_gan"], epsilon=3)


def test_the_board_has_dpimagebenchs_delta_and_a_private_line_up(real_data):
    folder = real_data("eurosat").parent
    *private, real = plan([], "federated_images", "eurosat", folder, epsilon=1, unit="client")
    names = [job.generator.name for job in private]
    assert names == ["dp_patches", "dp_mixture", "dp_merf", "fedavg_gan"]
    for job in private:
        size = sum(map(len, real.data.train))
        assert job.settings["privacy.delta"] == pytest.approx(1 / (size * math.log(size)), 0.01)


@pytest.mark.parametrize(
    ("row", "settings", "cause"),
    [
        ("fedavg_diffusion", {"epsilon": 1, "local_steps": 3}, "no place for training.local_steps"),
        ("fedavg_diffusion", {"epsilon": 1, "compression": "int8"}, "no place for stages.comp"),
        ("fedavg_diffusion", {"unit": "client"}, "gives no privacy without"),
        ("fedavg_vae", {"epsilon": 1, "unit": "client", "sampling": 0.5}, "is for DP-SGD"),
        ("fedavg_gan", {"epsilon": 1, "unit": "image"}, "no place for"),
        ("dp_mixture", {"epsilon": 0}, "at least 0.01"),
        ("dp_mixture", {"release": True}, "for your own --dataset"),
    ],
)
def test_privacy_that_cannot_be_had_is_refused(row, settings, cause):
    with pytest.raises(fgb.InputError, match=cause):
        plan([row], **settings)


@pytest.mark.parametrize(
    ("row", "changes", "cause"),
    [
        ("dp_mixture", {"size": 0}, "Declare their form"),
        ("dp_mixture", {"colour": "auto"}, "Declare their form"),
        ("dp_mixture", {"sites": ""}, "lie at CLASS/IMAGE"),
        ("dp_mixture", {"classes": "0,1"}, "'2' is not among the declared classes"),
        ("dp_mixture", {"classes": "0,1,2,../x"}, "distinct names"),
        ("dp_mixture", {"split": "validation"}, "no effect on a release"),
        ("dp_mixture", {"noise": "seeded"}, "noise is secret"),
        ("fedavg_diffusion", {"epsilon": 1}, "cannot make a release"),
    ],
)
def test_a_release_needs_its_form_declared(sites, row, changes, cause):
    with pytest.raises(fgb.InputError, match=cause):
        plan([row], dataset=sites, release=True, **DECLARED | changes)


def test_in_a_release_no_image_changes_how_another_is_read(tmp_path):
    def read(images):
        np.savez(tmp_path / "own.npz", images=images)
        (job,) = plan([], dataset=tmp_path / "own.npz", release=True, size=8, colour="grey")
        assert not any(map(len, job.data.held_out)) and not job.data.spec.binary
        return sorted(map(bytes, job.data.train[0].packed))

    faint = 255 * np.uint8(
        DIGITS.pixels[:20] > 128
    )  # Which alone would be taken for black and white.
    assert read(faint) == sorted(map(bytes, faint.reshape(20, -1)))
    assert set(read(faint)) < set(read(np.vstack([faint, DIGITS.pixels[:1]])))
    with pytest.raises(fgb.InputError, match="as uint8"):
        read(DIGITS.images[:20])


@pytest.mark.slow
def test_a_release_spends_once_whatever_happens_and_keeps_a_total(sites, tmp_path, monkeypatch):
    gaussian, answers = ReleaseNoise.gaussian, {}

    def crash_once(self, values, sigma, key):
        answer, fresh = gaussian(self, values, sigma, key), key not in answers
        np.testing.assert_array_equal(answers.setdefault(key, answer), answer)
        if fresh and len(answers) == 5:
            raise KeyboardInterrupt
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(ReleaseNoise, "gaussian", crash_once)
        with pytest.raises(KeyboardInterrupt):
            smoke(tmp_path / "first", None, sites, release=True, **DECLARED)
        (first,) = smoke(tmp_path / "first", None, sites, release=True, **DECLARED)
    statement = json.loads((first.folder / "share/privacy.json").read_text())
    assert first.seed is None and first.privacy["collection_total"]["releases"] == 1
    assert statement["epsilon"] == 1 and "collection_total" not in statement
    assert sorted(os.listdir(first.folder / "share")) == ["privacy.json", "synthetic.npz"]
    with np.load(first.folder / "share/synthetic.npz") as samples:
        assert set(samples) == {"format_version", "images", "labels", "class_names"}
        assert samples["class_names"].tolist() == ["2", "1", "0", "unseen"]
        for index, (image, label) in enumerate(
            zip(samples["images"], samples["labels"], strict=True)
        ):
            path = first.folder / "synthetic" / samples["class_names"][label] / f"{index:02}.png"
            assert np.allclose(Image.open(path), 255 * image)

    moved = sites.rename(tmp_path / "moved")
    for path in sorted(moved.rglob("*.png"))[12:]:
        path.unlink()
    with pytest.raises(fgb.InputError, match=f"released before: dp_patches .* in {first.folder}"):
        smoke(tmp_path / "second", "dp_merf", moved, release=True, **DECLARED)
    assert not (tmp_path / "second").exists()
    more = {"release": True, "total_epsilon": 2}
    (second,) = smoke(tmp_path / "second", "dp_merf", moved, **more, **DECLARED)
    assert 1.4 < second.privacy["collection_total"]["epsilon"] < 1.7
    assert json.loads((second.folder / "share/privacy.json").read_text())["total_epsilon"] == 2
    assert len(fgb.sample(second.folder, 5)["images"]) == 5
    assert export.main([str(second.folder), f"--output={tmp_path}/weights.safetensors"]) == 0
    with safetensors.safe_open(tmp_path / "weights.safetensors", "np") as weights:
        assert not {"data_hash", "run"} & weights.metadata().keys()
    declared = [f"--set={name}={value}" for name, value in DECLARED.items()]
    asked = ["dp_mixture", "--benchmark=custom_images", f"--dataset={moved}", "--set=release=true"]
    assert check.main([*asked, *declared]) == 2


@pytest.mark.parametrize("settings", [{}, {"rounds": 100, "blocks": 3}, {"hidden_size": 256}])
def test_the_recorded_command_gives_the_same_settings(sites, settings):
    (job,) = plan(["fedavg_flow"], dataset=sites, epsilon=1, **settings)
    words = [word.split("=")[1:] for word in shlex.split(job.command) if word.startswith("--set")]
    assert len(words) == 2 + len(settings)  # With epsilon and noise.
    assert plan(["fedavg_flow"], dataset=sites, **dict(words))[0].settings == job.settings


def test_a_private_default_can_be_turned_off():
    class Private(PixelCoins):
        defaults = {"privacy.epsilon": 3.0}

    assert plan([Private], epsilon=0)[0].settings["privacy.epsilon"] == 0


def test_a_plug_ins_own_epsilon_is_not_the_budget():
    class Own(NoisyMeans):
        privacy_units, settings = (), {"epsilon": 1.0}

        def __init__(self, spec, epsilon):
            super().__init__(spec)

    assert plan([Own], epsilon=5000)[0].settings["model.epsilon"] == 5000
