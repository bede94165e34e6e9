import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedgenbench.benchmarks.core import npz
from fedgenbench.data.errors import InputError

Pair = collections.namedtuple("Pair", "left right")
numeric = st.sampled_from([np.float32, np.int64, np.uint8, np.bool_])
leaves = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), st.text(),
    arrays.arrays(numeric, arrays.array_shapes(min_dims=0, min_side=0)),
    numeric.map(lambda kind: kind(1)),
)  # fmt: skip
trees = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner),
        st.builds(Pair, inner, inner),
        st.dictionaries(st.text() | st.integers(), inner, max_size=3),
    ),
)


@given(trees)
def test_any_state_comes_back_with_its_types(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "state.npz"
    npz.save(path, value)
    assert repr(npz.load(path)) == repr(value)
    np.testing.assert_equal(npz.load(path), value)


def test_objects_are_refused_rather_than_pickled(tmp_path):
    with pytest.raises(TypeError, match="set cannot be checkpointed"):
        npz.save(tmp_path / "state.npz", {"seen": {1, 2}})


def test_damaged_and_newer_files_are_told_apart(tmp_path):
    path = tmp_path / "state.npz"
    npz.save(path, np.arange(1000))
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(npz.CorruptFileError):
        npz.load(path)
    np.savez(path, format_version=99)
    with pytest.raises(InputError, match="version 99") as caught:
        npz.load(path)
    assert not isinstance(caught.value, npz.CorruptFileError), "or a resumed run would overwrite it"
