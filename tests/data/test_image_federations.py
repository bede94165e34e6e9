import hashlib
import shutil
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data import cifar10, eurosat, examples, image_federations, partitions
from fedgenbench.data.errors import InputError

TEN = partitions.Partition()


def rows(parts):
    return {row.tobytes() for part in parts for row in part.packed}


@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 80))
def test_held_out_images_are_as_skewed_as_the_training_ones(seed, clients, count):
    rng = np.random.default_rng(seed)
    train, test = np.arange(200) % 3, rng.integers(3, size=count)
    owners = partitions.label_skew(train, clients, 0.5, seed)
    held_by = partitions.skewed_like(test, train, owners)
    for label in np.unique(test):
        shares = np.bincount(owners[train == label], minlength=clients) / np.sum(train == label)
        counts = np.bincount(held_by[test == label], minlength=clients)
        assert np.abs(counts - shares * np.sum(test == label)).max() <= 1 + 1e-9


def test_the_small_eurosat_is_the_official_one_averaged(real_data):
    archive = real_data("eurosat/first_20_of_each_class.zip")
    derived = eurosat.load(real_data(eurosat.DERIVED).parents[1])
    first = derived[np.arange(len(derived)) % eurosat.PER_CLASS < 20]
    assert np.array_equal(eurosat.read_archive(archive, 20), first.pixels)
    with np.load(real_data(eurosat.DERIVED)) as arrays:
        assert list(arrays["labels"]) == [eurosat.CLASS_NAMES[c] for c in derived.labels]


def test_another_file_in_place_of_eurosat_is_named(tmp_path):
    (tmp_path / "eurosat").mkdir()
    with zipfile.ZipFile(tmp_path / eurosat.ARCHIVE.path, "w") as archive:
        archive.writestr("EuroSAT_RGB/AnnualCrop/AnnualCrop_1.jpg", "no picture")
    with pytest.raises(InputError, match=r"EuroSAT_RGB\.zip is damaged or is another file"):
        eurosat.load(tmp_path)
    np.savez(tmp_path / eurosat.DERIVED, images=np.zeros((10_000, 32, 32, 3), np.uint8))
    with pytest.raises(InputError, match="its images are others"):
        eurosat.load(tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes"), [("mnist", (55_000, 5000, 10_000)), ("eurosat", (7000, 1000, 2000))]
)
def test_both_splits_train_on_the_same_images_and_hold_out_others(real_data, name, sizes):
    folder = real_data(name).parent
    validation, test = (
        image_federations.load(name, choice, folder, TEN) for choice in (True, False)
    )
    assert examples.fingerprint(*validation.train) == examples.fingerprint(*test.train)
    sides = test.train, validation.held_out, test.held_out
    assert tuple(sum(map(len, side)) for side in sides) == sizes
    assert len(set().union(*map(rows, sides))) == sum(len(rows(side)) for side in sides)
    assert np.mean([np.bincount(part.labels).max() / len(part) for part in test.train]) > 0.25


@pytest.mark.parametrize(
    ("clients", "fewest_classes", "most_classes"),
    [
        (partitions.Partition(7, "iid"), 10, 10),
        (partitions.Partition(300, "dirichlet", concentration=0.1), 10, 10),
        (partitions.Partition(10, "shards", shards=4), 2, 4),
    ],
    ids=str,
)
def test_every_partition_deals_the_same_images(real_data, clients, fewest_classes, most_classes):
    folder = real_data("eurosat").parent
    usual, dealt = (image_federations.load("eurosat", False, folder, c) for c in (TEN, clients))
    assert len(dealt.train) == len(dealt.held_out) == clients.count
    for ours, theirs in (dealt.train, usual.train), (dealt.held_out, usual.held_out):
        assert rows(ours) == rows(theirs) and sum(map(len, ours)) == sum(map(len, theirs))
    for own, held in zip(dealt.train, dealt.held_out, strict=True):
        assert set(held.labels) <= set(own.labels)
        assert fewest_classes <= len(set(own.labels)) <= most_classes


@pytest.mark.parametrize(
    ("clients", "words"),
    [
        (partitions.Partition(7001, "iid"), "too few for 7001 clients"),
        (partitions.Partition(1000, "shards", shards=8), "too few for 8 shards"),
        (partitions.Partition(2000, concentration=0.01), "would get no image"),
    ],
)
def test_a_partition_that_leaves_a_client_empty_is_refused(real_data, clients, words):
    with pytest.raises(InputError, match=words):
        image_federations.load("eurosat", False, real_data("eurosat").parent, clients)


def test_cifar10_is_read_from_its_folder_or_archive(tmp_path, monkeypatch):
    """From batches in the official layout, each with two images."""
    pixels = np.random.default_rng(0).integers(256, size=(6, 2, 32, 32, 3), dtype=np.uint8)
    (folder := tmp_path / "unpacked" / cifar10.FOLDER).mkdir(parents=True)
    for label, (name, images) in enumerate(zip(cifar10.BATCHES, pixels, strict=True)):
        planes = ([image[..., channel].tobytes() for channel in range(3)] for image in images)
        (folder / name).write_bytes(content := b"".join(b"%c%b%b%b" % (label, *p) for p in planes))
        monkeypatch.setitem(cifar10.BATCHES, name, hashlib.sha256(content).hexdigest())
    archive = shutil.make_archive(tmp_path / "archive", "gztar", folder.parent)
    monkeypatch.setattr(cifar10.download, "fetch", lambda *_: tmp_path / archive)
    for train, test in map(cifar10.load, (folder.parent, tmp_path)):
        assert np.array_equal(np.concatenate([train.pixels, test.pixels]), np.concatenate(pixels))
        assert (train.labels.tolist(), test.labels.tolist()) == (sorted([*range(5)] * 2), [5, 5])
    (folder / "test_batch.bin").write_bytes(content[:-1])
    with pytest.raises(InputError, match=r"test_batch\.bin is damaged"):
        cifar10.load(folder.parent)


def test_writers_are_held_out_whole(real_data):
    folder = real_data("qmnist").parent
    test, validation = (
        image_federations.load("mnist_writers", v, folder, TEN) for v in (False, True)
    )
    sizes = [len(part) for part in test.train if len(part)]
    assert (len(sizes), min(sizes), max(sizes), sum(sizes)) == (539, 19, 131, 60_000)
    assert sum(map(bool, map(len, test.held_out))) == 297
    assert len(set(test.client_names)) == 539 + 297
    assert sorted(validation.client_names) == sorted(test.client_names[:539])
    for loaded in test, validation:
        pairs = zip(loaded.train, loaded.held_out, strict=True)
        assert all(bool(len(own)) != bool(len(held)) for own, held in pairs)
