import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data import eurosat, examples, image_federations, partitions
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
    with pytest.raises(InputError, match=r"EuroSAT_RGB\.zip is damaged or is not EuroSAT"):
        eurosat.load(tmp_path)
    np.savez(tmp_path / eurosat.DERIVED, images=np.zeros((5, 32, 32, 3), np.uint8))
    with pytest.raises(InputError, match=r"of shape \(5, 32, 32, 3\)"):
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
