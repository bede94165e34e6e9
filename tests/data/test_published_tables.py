"""The published tables, and how their rows are dealt to clients."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data import download, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import clustering, published, user_tables
from fedgenbench.data.tables.user_tables import TableOptions
from fedgenbench.models import marginals


@given(
    st.lists(st.integers(0, 300), min_size=1, max_size=4), st.integers(1, 40), st.floats(1e-6, 9)
)
def test_partitions_give_every_row_one_client(class_sizes, clients, beta):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    assert np.ptp(np.bincount(partitions.iid(len(labels), clients, 0), minlength=clients)) <= 1
    owners = partitions.label_skew(labels, clients, beta, 0)
    np.testing.assert_array_equal(owners, partitions.label_skew(labels, clients, beta, 0))
    for label, size in enumerate(class_sizes):
        held = np.bincount(owners[labels == label], minlength=clients)
        assert len(held) == clients and (size < clients or held.min() >= 1)


def test_the_cluster_partition_is_cached_and_a_damaged_cache_is_redone(monkeypatch):
    calls, rows = [], np.repeat([[0, 0], [50, 0], [0, 50]], 10, axis=0).astype(np.int16)
    monkeypatch.setattr(clustering, "_embedded", lambda rows, seed: calls.append(seed) or rows)
    first = clustering.cluster(rows, 3, 7)
    assert np.ptp(first.reshape(3, 10), axis=1).tolist() == [0] * 3 and len(set(first)) == 3
    assert np.array_equal(clustering.cluster(rows, 3, 7), first) and calls == [7]
    for path in clustering.download.user_cache().glob("partitions/*"):
        path.write_bytes(path.read_bytes()[:50])
    assert np.array_equal(clustering.cluster(rows, 3, 7), first) and calls == [7, 7]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_raw_uci_files_read_as_users_tables(real_data):
    adult = user_tables.load(real_data("adult_raw"), TableOptions())
    assert np.bincount(adult.sites).tolist() == [32_561, 16_281]
    assert adult.schema.columns[14].categories == ["<=50K", ">50K"]
    assert np.bincount(adult.rows[:, 14]).tolist() == [37_155, 11_687]
    assert np.bincount(adult.rows[:, 1])[-1] == 2799  # The missing work classes.
    for path, shape in {
        "magic/magic04.data": (19_020, 11),
        "marketing/bank-additional-full.csv": (41_188, 21),
        "mushroom/agaricus-lepiota.data": (8124, 23),
        "nursery/nursery.data": (12_960, 9),
    }.items():
        assert user_tables.load(real_data(path), TableOptions()).rows.shape == shape
        table = published.load(path.partition("/")[0], real_data(path).parents[1])
        assert table.rows.shape == shape
        assert (table.rows.max(axis=0) < [column.size for column in table.schema.columns]).all()


def test_adults_workload_is_the_published_one(real_data):
    path = real_data("adult/workload_seed123.json")
    columns = published.load("adult", path.parents[1]).schema.columns
    workload = marginals.draw_workload(14, 64, 123)
    assert [[columns[i].name for i in q] for q in workload] == json.loads(path.read_text())
    closure, sizes = marginals.closure(workload), [column.size for column in columns]
    assert sum(marginals.cells(sizes, q) for q in closure) == 2_870_490
    assert max(marginals.weight(q, workload) for q in closure) == 51


def test_tables_that_were_never_met_load_from_files_in_their_documented_form(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for name in ("covtype", "census"):
        (tmp_path / name).mkdir()
    cover = np.hstack([rng.integers(255, size=(200, 10)), rng.integers(2, size=(200, 44))])
    np.savetxt(
        tmp_path / "covtype/covtype.data.gz", np.c_[cover, np.arange(200) % 7 + 1], "%d", ","
    )
    with pytest.raises(InputError, match="checksum"):
        published.load("covtype", tmp_path)
    monkeypatch.setattr(download.RemoteFile, "matches", lambda self, file: True)
    table = published.load("covtype", tmp_path)
    assert [c.size for c in table.schema.columns] == [32] * 6 + [256] * 3 + [32] + [2] * 44 + [7]
    with pytest.raises(InputError, match=r"census/census\.csv"):
        published.load("census", tmp_path)
    (tmp_path / "census/census.csv").write_text("age,label\n" + "30,a\n41,b\n" * 30)
    assert (len(table.rows), len(published.load("census", tmp_path).rows)) == (40, 18)
    codes = "".join(f"{code},{code % 2}\n" for code in range(52))
    (tmp_path / "census/census.csv").write_text(f"detailed industry recode,label\n{codes}")
    published.load.cache_clear()
    assert published.load("census", tmp_path).schema.columns[0].size == 52
