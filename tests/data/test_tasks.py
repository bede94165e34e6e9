import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fedgenbench.data import bit_files, download, files, task_orders, task_sources, task_streams
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples

SHAPES = arrays.array_shapes(min_dims=2, max_dims=2)


@given(
    arrays.arrays(np.uint8, SHAPES, elements=st.integers(0, 1)),
    st.sampled_from([",", ";", "\t", " ", ", "]),
    st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    st.sampled_from(["{}", '"{}"', "{:.1e}"]),
    st.sampled_from(["ascii", "utf-8-sig"]),
)
def test_bits_read_the_same_however_they_were_saved(tmp_path_factory, bits, comma, end, cell, code):
    path = tmp_path_factory.getbasetemp() / "bits.data"
    path.write_bytes(end.join(comma.join(map(cell.format, row)) for row in bits).encode(code))
    np.testing.assert_array_equal(bit_files.read_bits(path), bits)


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "no sub-folders"),
        ({"a/notes.md": ""}, "holds no file"),
        ({"a/x.data": "\n"}, "x.data holds no rows"),
        ({"a/x.data": "0,1\n\n0,2"}, "x.data, line 3, column 2 holds '2'"),
        ({"a/x.data": "0,,1"}, "line 1, column 2 holds ''"),
        ({"a/x.data": "0,1\n0,1,1"}, "line 2 has 3 values"),
        ({"a/x.data": "0,1", "a/y.data": "0,1,1"}, "y.data has 3 columns"),
        ({"a/x.data": "0,1\n" * 13}, "a has 13 rows"),
        ({"a/x.data": "0\n" * 20}, "2 to 4096 values"),
    ],
)
def test_a_wrong_folder_is_explained(tmp_path, files, words):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=words):
        task_sources.load(str(tmp_path), tmp_path)


def numbered_sources():
    """Every row is unique."""
    spec, rows = DataSpec((1, 16, 1), 1, True), np.arange(700, dtype=np.uint16).view(np.uint8)
    parts = np.split(rows.reshape(-1, 2), 10)
    return task_sources.Sources(
        "", {str(i): Examples(spec, part, np.zeros(70, "i")) for i, part in enumerate(parts)}
    )


@pytest.mark.slow
@given(st.sampled_from(task_orders.SCENARIOS), st.integers(0, 99), st.sampled_from([0.6, 1]))
def test_no_task_ever_trains_on_a_row_that_any_task_holds_out(scenario, seed, share):
    table = task_orders.task_order("mnist", scenario, 10, 3)
    if scenario == "random":
        table = task_orders.random_task_order(10, 3, 4, 2, seed)
    stream, again, other = (
        task_streams.build(numbered_sources(), table, s, share, (0, 0, 0))
        for s in (seed, seed, 100)
    )
    assert stream.fingerprint == again.fingerprint != other.fingerprint
    tasks = [task for part in stream.tasks + other.tasks for task in part]
    splits = [{bytes(row) for task in tasks for row in task[i].packed} for i in (1, 2, 3)]
    assert len(set.union(*splits)) == sum(map(len, splits))
    for task, chosen in zip(tasks, (chosen for part in table for chosen in part), strict=False):
        assert set(task.train.packed.view(np.uint16).ravel() // 70) == set(chosen)
        assert list(map(len, task[1:])) == [round(share * len(chosen) * n) for n in (50, 10, 10)]


def test_the_published_task_orders():
    def spelled(dataset, scenario, letters):
        table = task_orders.task_order(dataset, scenario, len(letters), len(letters))
        return [" ".join("".join(letters[s] for s in task) for task in part) for part in table]

    digits = "0123456789"
    assert spelled("mnist", "standard", digits) == ["0 3 6 9 2", "1 4 7 0 3", "2 5 8 1 4"]
    assert spelled("mnist", "cumulative", digits)[1] == "1 13 135 1357 13579"
    assert spelled("mnist", "attention_probe", digits) == ["1 6", "3 5", "5 3", "6 1"]
    assert spelled("binary", "standard", "ACTR") == ["T A C R", "R C T A", "C R A T", "A T R C"]
    assert spelled("binary", "single_client", "ACTR") == ["A AC ACT ACTR"]
    assert spelled("non_miid", "standard", "012") == ["0 1 2", "1 2 0", "2 0 1"]


def test_a_download_of_the_tables_that_broke_off_is_completed(tmp_path, monkeypatch):
    asked = []

    def fetch(remote, data_dir):
        path = data_dir / remote.path
        if not path.exists():
            asked.append(path.name)
            if asked == ["adult.train.data", "adult.valid.data"]:
                raise KeyboardInterrupt
            files.write_text(path, "0,1\n" * 5)
        return path

    monkeypatch.setattr(download, "fetch", fetch)
    with pytest.raises(KeyboardInterrupt):
        task_sources.load("binary", tmp_path)
    assert set(map(len, task_sources.load("binary", tmp_path).by_name.values())) == {15}
    assert asked.count("adult.train.data") == 1


@pytest.mark.slow
def test_real_tables_and_letters_say_which_rows_they_are(real_data):
    tables = task_sources.load("binary", real_data("debd").parent)
    adult = tables.by_name["adult"].images[:, 0, :, 0]
    assert adult.shape == (32_561, 150) and not adult[:, 123:].any()
    assert adult[:, :123].mean() == pytest.approx(0.113, abs=1e-3)
    assert f"rcv1 ({len(tables.by_name['rcv1'])} of 48000 rows" in tables.description
    domains = task_sources.load("non_miid", real_data("emnist").parent)
    assert all(
        f"{name} ({len(part)} images)" in domains.description
        for name, part in list(domains.by_name.items())[1:]
    )
    assert len(domains.by_name["0-9"]) == 70_000
