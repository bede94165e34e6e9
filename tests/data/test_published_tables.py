"""The published tables, and how their rows are dealt to clients."""

import dataclasses
import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data import download, partitions
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import clustering, published, user_tables, values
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


def test_the_large_tables_are_checked_and_sampled_and_keep_their_sizes(tmp_path, monkeypatch):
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


# Lines of Covertype (Blackard and Dean), Census-Income (US Census Bureau) and KDD Cup 1999, from
# the UCI repository, and of Credit Card Fraud Detection (Worldline and ULB). All but the first
# have the columns, headings and labels that the scripts in SDGym's rdata_maker give them.
REAL_LINES = {
    "covtype": [
        "2596,51,3,258,0,510,221,232,148,6279,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,"
        "0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,5",
        "2590,56,2,212,-6,390,220,235,151,6225,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,"
        "0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,5",
        "2804,139,9,268,65,3180,234,238,135,6121,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,"
        "0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,2",
        "2785,155,18,242,118,3090,238,238,122,6211,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,"
        "0,0,0,0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,2",
        "2595,45,2,153,-1,391,220,234,150,6172,1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,"
        "0,0,0,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,0,5",
    ],
    "credit": [
        "V0,V1,V2,V3,V4,V5,V6,V7,V8,V9,V10,V11,V12,V13,V14,V15,V16,V17,V18,V19,V20,V21,V22,V23,"
        "V24,V25,V26,V27,Amount,label",
        "-1.3598071,-0.072781175,2.5363467,1.3781552,-0.33832076,0.46238777,0.23959856,"
        "0.0986979,0.36378697,0.09079417,-0.55159956,-0.61780083,-0.9913899,-0.31116936,"
        "1.468177,-0.4704005,0.20797125,0.02579058,0.40399295,0.2514121,-0.018306779,0.27783757,"
        "-0.11047391,0.066928074,0.12853935,-0.18911484,0.13355838,-0.021053053,149.62,0",
        "1.1918571,0.2661507,0.16648011,0.4481541,0.06001765,-0.08236081,-0.07880298,0.08510166,"
        "-0.25542513,-0.16697441,1.6127267,1.0652353,0.489095,-0.14377229,0.63555807,0.46391705,"
        "-0.11480466,-0.18336128,-0.14578304,-0.06908313,-0.22577524,-0.63867193,0.10128802,"
        "-0.33984646,0.1671704,0.12589453,-0.008983099,0.014724169,2.69,0",
        "-0.8872869,1.3900015,1.2196858,1.6614252,1.0092279,-0.7339085,0.85582894,7.684623e-05,"
        "-1.2756315,-0.43339393,0.141179,-0.46034846,-0.36786792,-1.1683394,0.15210763,"
        "0.88223183,0.60180485,-0.30409238,-2.1917644,-0.26834738,-0.08373438,-0.34693027,"
        "-0.050618708,0.23104443,-0.4507599,-0.37620538,0.03450437,0.15777533,7.58,1",
    ],
    "census": [
        "age,class of worker,detailed industry recode,detailed occupation recode,education,"
        "wage per hour,enroll in edu inst last wk,marital stat,major industry code,"
        "major occupation code,race,hispanic origin,sex,member of a labor union,"
        "reason for unemployment,full or part time employment stat,capital gains,capital losses,"
        "dividends from stocks,tax filer stat,region of previous residence,"
        "state of previous residence,detailed household and family stat,"
        "detailed household summary in household,migration code-change in msa,"
        "migration code-change in reg,migration code-move within reg,"
        "live in this house 1 year ago,migration prev res in sunbelt,"
        "num persons worked for employer,family members under 18,country of birth father,"
        "country of birth mother,country of birth self,citizenship,"
        "own business or self employed,fill inc questionnaire for veteran's admin,"
        "veterans benefits,weeks worked in year,year,label",
        "73,Not in universe,0,0,High school graduate,0,Not in universe,Widowed,"
        "Not in universe or children,Not in universe,White,All other,Female,Not in universe,"
        "Not in universe,Not in labor force,0,0,0,Nonfiler,Not in universe,Not in universe,"
        "Other Rel 18+ ever marr not in subfamily,Other relative of householder,?,?,?,"
        "Not in universe under 1 year old,?,0,Not in universe,United-States,United-States,"
        "United-States,Native- Born in the United States,0,Not in universe,2,0,95,- 50000",
        "58,Self-employed-not incorporated,4,34,Some college but no degree,0,Not in universe,"
        "Divorced,Construction,Precision production craft & repair,White,All other,Male,"
        "Not in universe,Not in universe,Children or Armed Forces,0,0,0,Head of household,South,"
        "Arkansas,Householder,Householder,MSA to MSA,Same county,Same county,No,Yes,1,"
        "Not in universe,United-States,United-States,United-States,"
        "Native- Born in the United States,0,Not in universe,2,52,94,- 50000",
        "66,Not in universe,0,0,Masters degree(MA MS MEng MEd MSW MBA),0,Not in universe,"
        "Married-civilian spouse present,Not in universe or children,Not in universe,White,NA,"
        "Male,Not in universe,Not in universe,Children or Armed Forces,20051,0,250,"
        "Joint one under 65 & one 65+,Not in universe,Not in universe,Householder,Householder,"
        "Nonmover,Nonmover,Nonmover,Yes,Not in universe,0,Not in universe,?,United-States,"
        "United-States,Native- Born in the United States,0,Not in universe,2,0,94,50000+",
    ],
    "intrusion": [
        "duration,protocol_type,service,flag,src_bytes,dst_bytes,land,wrong_fragment,urgent,hot,"
        "num_failed_logins,logged_in,num_compromised,root_shell,su_attempted,num_root,"
        "num_file_creations,num_shells,num_access_files,num_outbound_cmds,is_host_login,"
        "is_guest_login,count,srv_count,serror_rate,srv_serror_rate,rerror_rate,srv_rerror_rate,"
        "same_srv_rate,diff_srv_rate,srv_diff_host_rate,dst_host_count,dst_host_srv_count,"
        "dst_host_same_srv_rate,dst_host_diff_srv_rate,dst_host_same_src_port_rate,"
        "dst_host_srv_diff_host_rate,dst_host_serror_rate,dst_host_srv_serror_rate,"
        "dst_host_rerror_rate,dst_host_srv_rerror_rate,label",
        "0,tcp,http,SF,181,5450,0,0,0,0,0,1,0,0,0,0,0,0,0,0,0,0,8,8,0.00,0.00,0.00,0.00,1.00,"
        "0.00,0.00,9,9,1.00,0.00,0.11,0.00,0.00,0.00,0.00,0.00,normal",
        "184,tcp,telnet,SF,1511,2957,0,0,0,3,0,1,2,1,0,0,1,0,0,0,0,0,1,1,0.00,0.00,0.00,0.00,"
        "1.00,0.00,0.00,1,3,1.00,0.00,1.00,0.67,0.00,0.00,0.00,0.00,u2r",
        "0,tcp,other,REJ,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,1,1,0.00,0.00,1.00,1.00,1.00,0.00,"
        "0.00,6,6,1.00,0.00,0.17,0.00,0.00,0.00,1.00,1.00,normal",
        "0,icmp,ecr_i,SF,1032,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,316,316,0.00,0.00,0.00,0.00,"
        "1.00,0.00,0.00,148,3,0.02,0.02,0.02,0.00,0.00,0.00,0.00,0.00,dos",
    ],
}


@pytest.fixture
def load_real_lines(tmp_path, monkeypatch):
    """Gives the table of all of a file's `REAL_LINES`, and what pandas reads of them."""

    def load(name):
        source = dataclasses.replace(published.TABLES[name], fraction=1.0)
        monkeypatch.setitem(published.TABLES, name, source)
        path, text = tmp_path / source.remote.path, "\n".join([*REAL_LINES[name], ""]).encode()
        path.parent.mkdir()
        path.write_bytes(gzip.compress(text) if source.remote.packed else text)
        monkeypatch.setattr(download, "fetch", lambda *_: path)  # The checksum refuses an excerpt.
        frame = pd.read_csv(path, names=source.names.split() or None, keep_default_na=False)
        return published.load(name, tmp_path), frame

    return load


@pytest.mark.parametrize(
    ("name", "width", "labels", "sizes"),
    [
        ("covtype", 55, [1, 1, 0, 0, 1], {"to_water_up": 32, "hillshade_3pm": 256, "soil_29": 2}),
        ("credit", 30, [0, 0, 1], {"V7": 32, "Amount": 32}),
        ("census", 41, [0, 0, 1], {"detailed occupation recode": 47, "hispanic origin": 2}),
        ("intrusion", 42, [1, 2, 1, 0], {"src_bytes": 32, "logged_in": 2, "is_host_login": 1}),
    ],
)
def test_real_lines_are_read_as_pandas_reads_them(load_real_lines, name, width, labels, sizes):
    table, frame = load_real_lines(name)
    columns = table.schema.columns
    assert [column.name for column in columns] == list(frame) and len(columns) == width
    assert table.schema.label == columns[-1].name and table.rows[:, -1].tolist() == labels
    assert {column.name: column.size for column in columns if column.name in sizes} == sizes
    for place, column in enumerate(columns):
        cells, codes = frame[column.name], table.rows[:, place]
        if place in table.amounts:
            np.testing.assert_allclose(table.amounts[place], cells)
            assert (codes[cells.argmin()], codes[cells.argmax()]) == (0, column.size - 1)
        elif column.ranked:
            assert [column.values[code] for code in codes] == cells.tolist()
        else:
            texts = [*column.categories, *["?"] * column.missing]
            assert "?" not in column.categories
            assert [texts[code] for code in codes] == list(map(str, cells))


def test_real_lines_of_numbers_are_parsed_once(load_real_lines, monkeypatch):
    """All of `credit` has millions of distinct numbers."""
    read, names = values.read_numbers, []
    monkeypatch.setattr(
        values, "read_numbers", lambda cells, *rest: names.append(cells.name) or read(cells, *rest)
    )
    _, frame = load_real_lines("credit")
    assert names == list(frame)
