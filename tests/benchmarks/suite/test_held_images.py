"""Images as researchers hold them: in memory, as Parquet or LEAF's JSON, and with their splits."""

import io
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from pyarrow import parquet

import fedgenbench as fgb
from fedgenbench.benchmarks.core.settings import resolve
from fedgenbench.benchmarks.suite.custom_images import data
from fedgenbench.benchmarks.suite.custom_images.settings import SETTINGS
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import in_memory
from tests.optional import import_torch

# Each image's first pixel is its number, which decides its label, client and split.
IMAGES = np.random.default_rng(0).integers(256, size=(60, 6, 6), dtype=np.uint8)
IMAGES[:, 0, 0] = NUMBERS = np.arange(60)
LABELS, CLIENTS, NAMES = NUMBERS % 3, np.array(["a", "b"])[NUMBERS % 2], ["owl", "cat", "dog"]
SPLITS = {"train": NUMBERS[:42], "test": NUMBERS[42:]}


def load(source, folder, **settings):
    path = source if isinstance(source, Path) else in_memory.save(source, folder)
    return data.load(resolve(SETTINGS, "smoke", "", settings), str(path), folder)


def numbers(parts):
    """Those of the images, each of which must have kept its pixels and its label."""
    pixels = np.concatenate([part.pixels for part in parts])[..., 0]
    found = pixels[:, 0, 0]
    assert np.array_equal(pixels, IMAGES[found])
    assert np.array_equal(np.concatenate([part.labels for part in parts]), LABELS[found])
    return sorted(found)


def png(image):
    Image.fromarray(image).save(file := io.BytesIO(), "png")
    return file.getvalue()


def as_parquet(folder, labels=LABELS):
    about = {"info": {"features": {"label": {"names": NAMES, "_type": "ClassLabel"}}}}
    (folder / "data").mkdir()
    (folder / "README.md").write_text("A card.")
    for split, own in SPLITS.items():
        cells = [{"bytes": png(image), "path": None} for image in IMAGES[own]]
        table = pa.table({"img": cells, "label": labels[own], "writer_id": CLIENTS[own]})
        table = table.replace_schema_metadata({"huggingface": json.dumps(about)})
        parquet.write_table(table, folder / f"data/{split}-00000-of-00001.parquet")
    return folder


def as_leaf(folder):
    for split, own in SPLITS.items():
        held = {name: own[CLIENTS[own] == name] for name in "ab"}
        users = {
            name: {"x": (IMAGES[i].reshape(-1, 36) / 255).tolist(), "y": LABELS[i].tolist()}
            for name, i in held.items()
        }
        (folder / split).mkdir()
        text = json.dumps({"users": ["a", "b"], "user_data": users})
        (folder / split / f"all_data_0_keep_0_{split}_9.json").write_text(text)
    return folder


def as_folders(folder):
    for number, image in enumerate(IMAGES):
        place = folder / CLIENTS[number] / ("train", "test")[number >= 42] / str(LABELS[number])
        place.mkdir(parents=True, exist_ok=True)
        (place / f"{number}.png").write_bytes(png(image))
    return folder


def as_npz(folder):
    roles = {"x": IMAGES, "y": LABELS, "clients": CLIENTS}
    arrays = {f"{n}_{split}": a[own] for n, a in roles.items() for split, own in SPLITS.items()}
    np.savez(folder / "own.npz", **arrays)
    return folder / "own.npz"


def as_mappings(_):
    return {
        split: {"images": IMAGES[own], "labels": LABELS[own], "clients": CLIENTS[own]}
        for split, own in SPLITS.items()
    }


def as_tuples(_):
    return {split: (IMAGES[own] / 255, LABELS[own], CLIENTS[own]) for split, own in SPLITS.items()}


def as_torch(_):
    torch = import_torch()
    images = torch.tensor(IMAGES[:, None] / 127.5 - 1).float()
    whole = torch.utils.data.TensorDataset(images, torch.tensor(LABELS))
    return {
        name: {s: torch.utils.data.Subset(whole, i[CLIENTS[i] == name]) for s, i in SPLITS.items()}
        for name in "ab"
    }


class Rows(list):
    """Like a Hugging Face data set."""

    features = {"label": SimpleNamespace(names=NAMES)}


def as_rows(_):
    def rows(own):
        return Rows({"image": Image.fromarray(IMAGES[i]), "label": int(LABELS[i])} for i in own)

    return {s: {name: rows(i[CLIENTS[i] == name]) for name in "ab"} for s, i in SPLITS.items()}


@pytest.mark.parametrize(
    "form", [as_parquet, as_leaf, as_folders, as_npz, as_mappings, as_tuples, as_torch, as_rows]
)
def test_every_form_gives_the_same_clients_and_keeps_the_test_split(tmp_path, form):
    loaded = load(source := form(tmp_path), tmp_path)
    assert loaded.names == ["a", "b"] and loaded.came_divided
    assert loaded.class_names == (NAMES if form in (as_parquet, as_rows) else ["0", "1", "2"])
    assert [numbers([part]) for part in loaded.train] == [[*range(c, 42, 2)] for c in (0, 1)]
    assert [numbers([part]) for part in loaded.held_out] == [[*range(c, 60, 2)] for c in (42, 43)]
    tuning = load(source, tmp_path, **{"evaluation.split": "validation"})
    assert numbers([*tuning.train, *tuning.held_out]) == [*range(42)]
    assert len(numbers(tuning.held_out)) == 7


def test_a_central_test_set_is_shared_out_by_the_clients_classes(tmp_path):
    train = [(IMAGES[:42][own], LABELS[:42][own]) for own in (LABELS[:42] == 0, LABELS[:42] > 0)]
    loaded = load({"train": train, "test": (IMAGES[42:], LABELS[42:])}, tmp_path)
    assert loaded.names == ["0", "1"] and numbers(loaded.held_out) == [*range(42, 60)]
    assert [{*part.labels} for part in loaded.held_out] == [{0}, {1, 2}]


def test_a_given_validation_split_is_used_and_never_trained_on(tmp_path):
    cuts = {"train": slice(30), "val": slice(30, 42), "test": slice(42, 60)}
    given = {split: (IMAGES[cut], LABELS[cut]) for split, cut in cuts.items()}
    for split, held_out in ("test", range(42, 60)), ("validation", range(30, 42)):
        loaded = load(given, tmp_path, **{"evaluation.split": split})
        assert (numbers(loaded.train), numbers(loaded.held_out)) == ([*range(30)], [*held_out])


def test_splits_can_be_pooled_as_earlier_releases_did(tmp_path):
    loaded = load(as_folders(tmp_path), tmp_path, **{"images.given_splits": False})
    assert len(numbers(loaded.train)) == 50 and min(numbers(loaded.held_out)) < 42


def test_clients_that_number_their_classes_differently_agree_by_name(tmp_path):
    class Folder(list):
        pass

    north, south = (Folder(zip(IMAGES[:30], [0, 1] * 15, strict=True)) for _ in range(2))
    north.classes, south.classes = ["cat", "dog"], ["dog", "owl"]
    loaded = load({"north": north, "south": south}, tmp_path)
    assert loaded.class_names == ["cat", "dog", "owl"]
    assert [{*part.labels} for part in loaded.train] == [{0, 1}, {1, 2}]


def test_the_same_images_get_one_file_that_only_its_owner_reads(tmp_path):
    first, again, other = (in_memory.save((IMAGES, y), tmp_path) for y in (LABELS, LABELS, NUMBERS))
    assert first == again != other and first.parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"images": IMAGES, "lables": LABELS}, "has 'lables'"),
        ((IMAGES, LABELS[:5]), "one entry for each of 60"),
        ({"a": (IMAGES, LABELS), "b": IMAGES}, "all need them"),
        ({"a": IMAGES, "b": IMAGES / 255}, "differ in shape or in type"),
        ({"train": IMAGES, "extra": IMAGES}, "only some are splits"),
        ({"val": IMAGES, "test": IMAGES}, "none to train on"),
        ([IMAGES, IMAGES], "images or clients"),
        (3, "no array"),
        ({}, "no images"),
    ],
)
def test_what_is_unclear_is_refused(tmp_path, given, words):
    with pytest.raises(InputError, match=words):
        load(given, tmp_path)


def test_files_that_cannot_be_used_are_refused(tmp_path):
    with pytest.raises(InputError, match="no class"):
        load(as_parquet(tmp_path, np.where(NUMBERS < 42, LABELS, -1)), tmp_path)
    (tmp_path / "texts.json").write_text('{"user_data": {"a": {"x": ["to be"], "y": ["o"]}}}')
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    for name, words in ("texts.json", "LEAF's form"), ("cut.parquet", "Cannot read"):
        with pytest.raises(InputError, match=words):
            load(tmp_path / name, tmp_path)


@pytest.mark.slow
def test_runs_sample_again_from_memory_and_from_before_splits_were_kept(tmp_path):
    options = {"preset": "smoke", "output_dir": tmp_path / "runs"}
    (new,) = fgb.run("custom_images", "class_means", dataset=as_tuples(None), **options)
    assert "The test split is the given one, of 18 images." in new.provenance["notes"]
    options |= {"dataset": as_folders(tmp_path / "own"), "settings": {"given_splits": False}}
    (old,) = fgb.run("custom_images", "class_means", **options)
    stored = json.loads((old.folder / "result.json").read_text())
    del stored["settings"]["images.given_splits"], stored["settings"]["images.pages"]
    (old.folder / "result.json").write_text(json.dumps(stored))
    assert all(len(fgb.sample(run.folder, 4)["images"]) == 4 for run in (new, old))
    with pytest.raises(InputError, match="go to custom_images"):
        fgb.run("federated_images", dataset=IMAGES)
