import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data import clusters, labelled_images
from fedgenbench.data.errors import InputError

LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 60))
SHAPES = st.tuples(st.integers(2, 10), st.integers(1, 6))
LEVELS = st.floats(0.1, 1)


@given(SHAPES, st.integers(6, 60), LEVELS)
def test_users_are_disjoint_and_clusters_have_their_mixture(shape, size, level):
    count, users = shape
    parts = clusters.divide(LABELS, count, users, size, level, "size")
    assert len(parts) == count * users
    assert len(np.unique(np.concatenate(parts))) == count * size
    for cluster, dominant in enumerate(clusters.DOMINANT_CLASSES[:count]):
        members = parts[cluster * users :][:users]
        assert np.ptp(list(map(len, members))) <= 1
        classes = np.bincount(LABELS[np.concatenate(members)], minlength=10)
        assert abs(classes[dominant] - level * size) <= 0.5 + 1e-9
        assert np.ptp(np.delete(classes, dominant)) <= 1


@given(SHAPES, LEVELS)
def test_a_refusal_names_the_largest_size_that_fits(shape, level):
    with pytest.raises(InputError) as refusal:
        clusters.divide(LABELS, *shape, 700, level, "size")
    largest = int(re.search(r"size=(\d+)", str(refusal.value))[1])
    clusters.divide(LABELS, *shape, largest, level, "size")
    for size in range(largest + 1, largest + 12):
        with pytest.raises(InputError):
            clusters.divide(LABELS, *shape, size, level, "size")


def test_validation_images_come_from_the_training_set(tmp_path):
    images = labelled_images.load("digits", tmp_path)
    held = labelled_images.for_validation(images)
    rows = np.concatenate([held.train.packed, held.test.packed])
    assert sorted(map(bytes, rows)) == sorted(map(bytes, images.train.packed))
    assert np.bincount(held.test.labels).tolist() == [30] * 10
