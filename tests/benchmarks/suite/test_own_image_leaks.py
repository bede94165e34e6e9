"""With a budget and default settings, nothing that leaves a run depends on one image."""

import json
import shutil

import dp_accounting
import numpy as np
import pytest
from PIL import Image

import fedgenbench as fgb
from fedgenbench.benchmarks import leaderboard
from fedgenbench.data.images import arrays, in_memory
from tests.benchmarks.suite.test_image_privacy import DECLARED, DIGITS, plan, sites, smoke

__all__ = ["sites"]
STRANGER = DIGITS.pixels[-1, ..., 0]


def add(folder, place, pixels=STRANGER):
    (folder / place).mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(folder / place / "0-more.png")


def samples(result):
    with np.load(result.folder / "synthetic.npz") as stored:
        return dict(stored)


@pytest.mark.parametrize("row", ["dp_mixture", "fedavg_vae"])
def test_who_knows_the_other_images_cannot_make_the_samples_again(sites, tmp_path, row):
    one, other = (smoke(tmp_path / name, row, sites, epsilon=1)[0] for name in "ab")
    assert not np.array_equal(samples(one)["images"], samples(other)["images"])
    assert one.privacy["noise"] == "secret"
    assert set(samples(one)) == {"format_version", "images", "labels"}
    assert one.folder.stat().st_mode & 0o077 == 0

    before = samples(one)["images"]
    for path in one.folder / "result.json", *one.folder.glob("checkpoint/*"):
        path.unlink()
    (resumed,) = smoke(tmp_path / "a", row, sites, epsilon=1)
    assert np.array_equal(samples(resumed)["images"], before)


def test_seeded_noise_repeats_and_says_so(sites, tmp_path, capsys):
    options = {"epsilon": 1, "noise": "seeded"}
    one, other = (smoke(tmp_path / name, "dp_mixture", sites, **options)[0] for name in "ab")
    assert np.array_equal(samples(one)["images"], samples(other)["images"])
    assert leaderboard.main([str(one.folder)]) == 0
    assert "simulated ε = 1" in capsys.readouterr().out


@pytest.mark.parametrize("partition", ["iid", "dirichlet"])
def test_one_more_image_moves_no_other_across_the_split_or_to_another_client(tmp_path, partition):
    def places(part):
        np.savez(tmp_path / "own.npz", images=part.pixels, labels=part.labels)
        (job,) = plan(["dp_mixture"], dataset=tmp_path / "own.npz", partition=partition)
        clients = enumerate([*job.data.train, *job.data.held_out])
        return {(place, bytes(image)) for place, held in clients for image in held.packed}

    fewer, more = places(DIGITS[1:600]), places(DIGITS[:600])
    assert fewer < more and len(more) == 600
    assert np.mean([place >= 10 for place, _ in more]) == pytest.approx(1 / 6, abs=0.05)


@pytest.mark.parametrize(
    ("place", "pixels", "cure"),
    [
        ("a/rare_disease", STRANGER, "images.classes"),
        ("elsewhere/1", STRANGER, "images.sites"),
        ("a/1", np.tile(STRANGER, (2, 2)), "images.size"),
        ("a/1", np.dstack([STRANGER, STRANGER, 0 * STRANGER]), "images.colour"),
        ("a/1", STRANGER.astype(np.uint16) * 16, "images.bits"),
    ],
    ids=["class", "site", "size", "colour", "depth"],
)
def test_one_image_cannot_change_the_form_of_the_samples(sites, place, pixels, cure):
    plan(["dp_mixture"], dataset=sites)
    add(sites, place, pixels)
    with pytest.raises(fgb.InputError, match=cure):
        plan(["dp_mixture"], dataset=sites)
    plan(["federated_gmm"], dataset=sites)


def test_one_grey_image_does_not_show_among_black_and_white_ones(tmp_path):
    def form(last):
        images = np.vstack([255 * np.uint8(DIGITS.pixels[:40] > 128), last])
        np.savez(tmp_path / "own.npz", images=images)
        return plan(["dp_mixture"], dataset=tmp_path / "own.npz")[0].data.spec

    assert form(DIGITS.pixels[:0]) == form(DIGITS.pixels[:1])


def test_the_exact_number_of_images_chooses_no_network(tmp_path):
    def settings(count):
        images = np.random.default_rng(0).integers(256, size=(count, 2, 2), dtype=np.uint8)
        np.savez(tmp_path / "own.npz", images=images)
        return plan(["fedavg_vae"], dataset=tmp_path / "own.npz", epsilon=1)[0].settings

    assert settings(5000) == settings(7000)


def test_an_image_that_is_saved_twice_counts_once(sites):
    for path in list(sites.glob("a/*/*.png")):
        shutil.copy(path, path.with_stem(f"{path.stem} - Copy"))
    (job,) = plan([], dataset=sites, release=True, **DECLARED)
    assert sum(map(len, job.data.train)) == 120 and "read once" in job.data.notes[-1]
    for other in sites / "b/1/copy.png", sites / "a/2/copy.png":
        shutil.copy(next(sites.glob("a/1/*.png")), other)
        with pytest.raises(fgb.InputError, match="at another site or in another class"):
            plan([], dataset=sites, release=True, **DECLARED)
        other.unlink()


def test_one_bright_image_cannot_darken_its_client():
    masks = np.uint8(DIGITS.pixels[:40] > 128)
    assert arrays.from_clients("masks", {"a": masks}, secret=True).examples.pixels.max() == 255
    with pytest.raises(fgb.InputError, match="Only 1 of the images exceed 1"):
        arrays.from_clients("masks", {"a": np.vstack([masks, 255 * masks[:1]])}, secret=True)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [(STRANGER.astype(np.uint16) * 16, r"images\.bits"), (STRANGER // 16, "nearly black")],
    ids=["deep", "dark"],
)
def test_a_release_of_misread_images_is_refused_before_it_spends(sites, pixels, cause):
    add(sites, "idle/1", pixels)
    with pytest.raises(fgb.InputError, match=cause):
        plan([], dataset=sites, release=True, **DECLARED)


@pytest.mark.parametrize(
    ("rows", "settings", "cause"),
    [
        (["federated_gmm", "dp_mixture"], {}, "federated_gmm cannot keep to privacy.epsilon"),
        (["fedavg_vae"], {"rule": "gaussian"}, "reads your images without noise"),
        (["fedavg_vae"], {"unit": "client"}, "no site may decide"),
    ],
)
def test_a_row_that_would_escape_the_budget_is_refused(sites, rows, settings, cause):
    with pytest.raises(fgb.InputError, match=cause):
        plan(rows, dataset=sites, epsilon=1, **settings)


def test_made_up_clients_are_no_unit(sites):
    with pytest.raises(fgb.InputError, match="clients that are made up"):
        plan(["dp_mixture"], dataset=sites / "a", unit="client")


def test_a_model_that_can_encode_is_still_sampled_by_its_own_sampler(sites):
    (job,) = plan(["examples/conditional_vae.py:DenseVae"], dataset=sites, epsilon=1)
    assert (job.settings["sampling.rule"], job.privacy.unit) == ("model", "image")


def test_by_client_the_labels_follow_no_site(sites, tmp_path):
    shutil.rmtree(sites / "c/0")
    options = {"epsilon": 1, "unit": "client", "synthetic.count": 400, **DECLARED}
    drawn = samples(smoke(tmp_path, "fedavg_vae", sites, **options)[0])
    assert set(drawn) == {"format_version", "images", "labels", "class_names"}
    assert np.bincount(drawn["labels"]) == pytest.approx([100] * 4, abs=30)


def test_no_real_image_leaves_in_a_file_a_report_or_a_cache(sites, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    options = {"dataset": sites, "preset": "smoke", "settings": {"epsilon": 1}, "tensorboard": True}
    runs = tmp_path / "runs"
    _, real = fgb.run("custom_images", ["dp_mixture", "real_data"], output_dir=runs, **options)
    assert real.metrics["memorisation"] > 0.9 and not list(real.folder.glob("synthetic*"))
    with pytest.raises(fgb.InputError, match="only copies your data"):
        fgb.sample(real.folder, 5)
    assert leaderboard.main([str(runs), f"--output={tmp_path}/report.html"]) == 0
    report = (tmp_path / "report.html").read_text()
    assert "NOT PRIVATE: real_data" in report
    assert "120 grey images" not in report and "0 is 0" not in report
    picture = fgb.benchmarks.core.results.address_of(real.folder / "samples.png")
    assert picture not in report and picture not in real._repr_html_()
    assert not any(b"PNG" in log.read_bytes() for log in runs.rglob("events.*"))
    assert not list((tmp_path / "cache").rglob("*.npz"))


@pytest.fixture
def patients(tmp_path):
    """The path of 60 patients' images, of which each has one to four, given its last patient."""

    def save(last=59):
        who = np.repeat(np.arange(60), 1 + np.arange(60) % 4)
        part = DIGITS[np.flatnonzero(who <= last)]
        stored = {"images": part.pixels, "labels": part.labels % 2, "who": who[who <= last]}
        np.savez(tmp_path / "own.npz", **stored)
        return tmp_path / "own.npz"

    return save


BY_PATIENT = {"patient_column": "who", "classes": "0,1", "size": 8, "colour": "grey"}


def whose(parts):
    """The patient of each image."""
    who = dict(
        zip(
            map(bytes, DIGITS.packed), np.repeat(np.arange(60), 1 + np.arange(60) % 4), strict=False
        )
    )
    return [who[bytes(image)] for part in parts for image in part.packed]


@pytest.mark.parametrize("row", ["dp_mixture", "federated_gmm"])
def test_held_out_images_are_other_patients(patients, row):
    (job,) = plan([row], dataset=patients(), **BY_PATIENT)
    trained, held_out = whose(job.data.train), whose(job.data.held_out)
    assert set(trained).isdisjoint(held_out) and len({*trained, *held_out}) == 60
    assert len(trained + held_out) == (60 if job.privacy else 150) and len(set(held_out)) > 4
    assert sum(len(set(whose([client]))) for client in job.data.train) == len(set(trained))


def test_a_patient_adds_only_so_many_images_and_the_noise_covers_them_all(patients, tmp_path):
    def places(last):
        (job,) = plan(["dp_mixture"], dataset=patients(last), images_per_patient=3, **BY_PATIENT)
        clients = enumerate([*job.data.train, *job.data.held_out])
        return {(place, bytes(image)) for place, held in clients for image in held.packed}

    fewer, more = places(58), places(59)
    assert fewer < more and len(more - fewer) == 3
    options = {"epsilon": 2, "release": True, "images_per_patient": 3, **BY_PATIENT}
    (result,) = smoke(tmp_path, "dp_mixture", patients(), **options)
    accountant = dp_accounting.pld.PLDAccountant()
    for step in result.privacy["spent"]:
        accountant.compose(dp_accounting.GaussianDpEvent(step["scale"] / 3), step["uses"])
    assert result.privacy["unit"] == "patient"
    assert accountant.get_epsilon(1e-5) == pytest.approx(2, abs=0.01)


def test_the_unit_is_the_patient_unless_another_is_asked_for(patients):
    def unit(**settings):
        return plan(["dp_mixture"], dataset=patients(), **settings)[0].privacy.unit

    assert (unit(**BY_PATIENT), unit(unit="image", **BY_PATIENT)) == ("patient", "image")
    with pytest.raises(fgb.InputError, match="no patient may decide"):
        unit(patient_column="who")
    with pytest.raises(fgb.InputError, match="needs the patients"):
        unit(images_per_patient=2)


def saved(tmp_path, **more):
    """120 images, of 24 patients at 4 sites."""
    numbers = np.arange(120)
    stored = {"images": DIGITS.pixels[:120], "who": numbers // 5, "clients": numbers // 30}
    np.savez(tmp_path / "own.npz", labels=numbers % 2, **stored | more)
    return tmp_path / "own.npz"


FORM = {"sites": "0,1,2,3", "classes": "0,1", "size": 8, "colour": "grey"}
UNITS = {
    "image": ({}, 1),
    "patient": ({"patient_column": "who"}, 5),
    "client": ({"unit": "client"}, 30),
}


@pytest.mark.parametrize("unit", UNITS)
def test_one_unit_cannot_be_the_test_split_and_so_free_the_others(tmp_path, unit):
    settings, images = UNITS[unit]
    path = saved(tmp_path, splits=np.where(np.arange(120) < images, "test", "train"))
    with pytest.raises(fgb.InputError, match=f"Only 1 of the {unit}s are in the test split"):
        plan(["dp_mixture"], dataset=path, **FORM, **settings)
    path = saved(tmp_path, splits=np.where(np.arange(120) % 60 < 15, "test", "train"))
    (job,) = plan(["dp_mixture"], dataset=path, **FORM, **settings)
    assert sum(map(len, job.data.held_out)) == (6 if unit == "patient" else 30)


@pytest.mark.parametrize("unit", ["patient", "client"])
def test_one_unit_cannot_decide_the_range_of_all_pixels(tmp_path, unit):
    settings, images = UNITS[unit]
    pixels = DIGITS.pixels[:120] / np.where(np.arange(120) < images, 1, 255)[:, None, None, None]
    with pytest.raises(fgb.InputError, match="from 0 to 255 as uint8"):
        plan(["dp_mixture"], dataset=saved(tmp_path, images=pixels), **FORM, **settings)


def test_a_patient_of_a_central_test_set_displaces_no_training_image(tmp_path):
    def trained(first):
        part, who = DIGITS[200 + first : 260], np.arange(first, 60) // 3
        more = {"images_test": part.pixels, "labels_test": who % 2, "who_test": who}
        settings = {"patient_column": "who", "patient_ids": "by_site", **FORM}
        (job,) = plan(["dp_mixture"], dataset=saved(tmp_path, **more), **settings)
        return [bytes(image) for held in job.data.train for image in held.packed]

    assert trained(0) == trained(3) and len(trained(0)) == 24


def test_a_folder_of_parquet_files_is_known_again_when_moved_and_resized(tmp_path):
    pictures = [Image.fromarray(pixels[..., 0]) for pixels in DIGITS.pixels[:40]]
    folder = in_memory.save(pictures, tmp_path / "held").parent
    form = {"release": True, "colour": "grey"}
    smoke(tmp_path / "first", None, folder, size=8, **form)
    with pytest.raises(fgb.InputError, match="released before"):
        smoke(tmp_path / "second", None, folder.rename(tmp_path / "moved"), size=4, **form)


def test_each_user_of_leaf_has_a_range_of_their_own_if_they_are_the_unit(tmp_path):
    pixels = DIGITS.pixels[:120].reshape(4, 30, 64)
    scaled = [pixels[0], *(pixels[1:] / 255)]
    users = {n: {"x": x.tolist(), "y": [0, 1] * 15} for n, x in enumerate(scaled)}
    (tmp_path / "all.json").write_text(json.dumps({"user_data": users}))
    (job,) = plan(["dp_mixture"], dataset=tmp_path / "all.json", unit="client", **FORM)
    read = {bytes(image) for held in (*job.data.train, *job.data.held_out) for image in held.packed}
    assert read == set(map(bytes, pixels.reshape(120, 64)))
