"""However a table was saved, it gives the same codes, or a message that says where."""

import csv
import datetime
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import certainty, lines, schema_file, user_tables, writing
from fedgenbench.data.tables.columns import Category, Number
from fedgenbench.data.tables.date_columns import Date
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.user_tables import TableOptions

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "Town": RNG.choice(["Zürich", "St. Gallen", "Bern, BE", "NA", None], 60),
        "zip": RNG.choice(["0042", "8001", "0007"], 60),
        "weight": [None, *RNG.normal(70, 40, 59).round(2)],
        "visits": RNG.integers(0, 4, 60),
        "seen": [
            datetime.date(2024, 1, 1) + datetime.timedelta(int(d))
            for d in RNG.integers(300, size=60)
        ],
    }
)


def decoded(table):
    return table.schema.texts(
        table.rows, table.schema.numbers(table.rows, np.random.default_rng(0))
    )


def load(tmp_path, content, name="table.csv", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return user_tables.load(tmp_path / name, TableOptions(**options))


def saved(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


def with_dates(form):
    return FRAME.assign(seen=[day.strftime(form) for day in FRAME["seen"]])


def binary(writer, **options):
    buffer = io.BytesIO()
    writer(buffer, index=False, **options)
    return buffer.getvalue()


def test_a_clean_table_keeps_codes_missing_cells_and_dates(tmp_path):
    table = load(tmp_path, saved())
    town, zip_code, weight, visits, seen = table.schema.columns
    assert (town.categories, town.missing) == (["Bern, BE", "NA", "St. Gallen", "Zürich"], True)
    assert zip_code.categories == ["0007", "0042", "8001"] and visits.values == [0, 1, 2, 3]
    assert (weight.minimum, weight.decimals, weight.size) == (FRAME["weight"].min(), 2, 33)
    assert (seen.kind, seen.format, table.schema.inferred) == ("date", "%Y-%m-%d", True)
    back = pd.DataFrame(decoded(table))
    assert back["Town"].tolist() == FRAME["Town"].fillna("").tolist() and back["weight"][0] == ""
    assert (
        abs(back["weight"][1:].astype(float) - FRAME["weight"][1:]).max()
        < np.ptp(FRAME["weight"][1:]) / 31
    )
    np.testing.assert_array_equal(
        load(tmp_path, saved(back), "back.csv").rows[:, :2], table.rows[:, :2]
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", lambda: saved(sep=";", decimal=",")),
        ("a.csv", lambda: "sep=;\n" + saved(sep=";", quoting=csv.QUOTE_ALL)),
        ("a.tsv", lambda: saved(sep="\t")),
        ("a.csv", lambda: saved(lineterminator="\r\n").encode("utf-8-sig")),
        ("a.csv", lambda: "Visits, 2024\nExported,,,,\n\n" + saved().replace("\n", "\n\n,,,,\n")),
        ("a.csv", lambda: saved(sep="|", na_rep="?").replace("|", "  | ")),
        ("a.csv", lambda: saved().replace("\n", ",,\n")),
        ("a.csv", lambda: saved(FRAME[:30]) + saved(FRAME[30:])),
        ("a.csv", lambda: saved(with_dates("%d/%m/%Y"))),
        ("a.csv", lambda: saved(with_dates("%b %d, %Y"))),
        ("a.xlsx", lambda: binary(FRAME.to_excel, startrow=2, startcol=1)),
        ("a.parquet", lambda: binary(FRAME.astype({"weight": "float32"}).to_parquet)),
    ],
)
def test_files_as_people_save_them_give_the_same_codes(tmp_path, name, content):
    clean, other = load(tmp_path, saved()), load(tmp_path, content(), name)
    assert other.schema.columns[:4] == clean.schema.columns[:4]
    np.testing.assert_array_equal(other.rows, clean.rows)


def test_a_workbook_with_two_tables_needs_one_chosen(tmp_path):
    def saved_with(**sheets):
        buffer = io.BytesIO()
        with pd.ExcelWriter(buffer) as workbook:
            for name, frame in sheets.items():
                frame.to_excel(workbook, sheet_name=name, index=False)
        return buffer.getvalue()

    assert len(load(tmp_path, saved_with(notes=FRAME["zip"][:3], new=FRAME), "a.xlsx").rows) == 60
    both = saved_with(old=FRAME[:50], new=FRAME)
    with pytest.raises(InputError, match="the sheets old, new"):
        load(tmp_path, both, "a.xlsx")
    assert len(load(tmp_path, both, "a.xlsx", sheet="old").rows) == 50


def test_sites_may_differ_in_order_case_and_formats(tmp_path):
    clean, sites = load(tmp_path, saved()), tmp_path / "sites"
    sites.mkdir()
    (sites / "a.csv").write_text(saved(FRAME[:40]))
    shouted = with_dates("%d.%m.%Y")[40:].iloc[:, ::-1].rename(columns=str.upper)
    (sites / "b.csv").write_text(saved(shouted, sep=";", decimal=",").replace("Zürich", "ZÜRICH"))
    (sites / "c.csv").write_text(saved(FRAME[:0]))
    (sites / "notes.md").touch()
    table = user_tables.load(sites, TableOptions())
    assert table.schema == clean.schema and "not read: notes.md" in table.description
    np.testing.assert_array_equal(table.rows, clean.rows)
    assert (table.site_names, np.bincount(table.sites).tolist()) == (["a", "b", "c"], [40, 20])
    (sites / "c.csv").write_text(saved(FRAME.rename(columns={"zip": "code"})))
    with pytest.raises(InputError, match=r"c\.csv lacks zip and adds code"):
        user_tables.load(sites, TableOptions())
    assert len(user_tables.load(sites, TableOptions(identifiers="zip,code")).schema.columns) == 4


@pytest.mark.parametrize(
    ("content", "words", "options", "expected"),
    [
        ("a;b\nx;1\ny;1,234\n", "line 3, column b holds '1,234'", {"decimal": "point"}, 1234),
        ("a;b\nx;1.500\ny;1\n", "line 2, column b holds '1.500'", {"decimal": "comma"}, 1500),
        (
            "a,b\nx,02/01/1970\n",
            "line 2, column b holds '02/01/1970'",
            {"dates": "day_first"},
            86_400,
        ),
        ("a,2019,2020\nx,1,2\ny,3,4\nz,5,6", "line 1, column 2 holds '2019'", {"header": "yes"}, 6),
    ],
)
def test_what_is_ambiguous_is_asked_and_the_answer_is_used(
    tmp_path, content, words, options, expected
):
    with pytest.raises(InputError, match=f"table.csv, {words}"):
        load(tmp_path, content)
    column = load(tmp_path, content, **options).schema.columns[-1]
    assert max([column.maximum, *column.values]) == expected


def test_a_long_text_stays_one_cell_though_a_line_has_as_many_commas_as_a_row(tmp_path):
    text = "Seen today.\nPale, tired.\nSent home.\nTo rest.\nBack in May."
    table = load(tmp_path, "ward,note\n" + f'a,"{text}"\nb,none\n' * 3)
    assert len(table.rows) == 6 and text in table.schema.columns[1].categories


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "is empty"),
        ("a,b\n", "has 0 rows"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "line 3 has 3 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', "line 2: unexpected end of data"),
        ('a,b\n"5 inch,x\n1,y\n"6 inch,x\n', "line 2: .* stray quotation mark"),
        ('a,b\nx,"feels fine\ny,well\nz,scar of 2"\n', "line 2: a quoted cell runs over 3 lines"),
        ('a,b,c\nx,"fine,1\nz,scar of 2",3\n', "line 2: a quoted cell runs over 2 lines"),
        ("a,A\n1,2\n", "a second 'A'"),
        ("a,b\nx,1\ny,2\nTotal,3\n", "line 4, column 1 says 'Total'"),
        ("a\n" + "\n".join(map(str, range(50))) + "\n1O\n5", "line 52, column a holds '1O'"),
        (",".join(f"c{n}" for n in range(201)), "limit is 200"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + bytes(range(256)), "is not UTF-8"),
        (b"a,b\n\0\0", "Cannot read"),
    ],
)
def test_a_broken_file_is_explained(tmp_path, content, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, content)


def test_units_spikes_and_odd_columns(tmp_path):
    lines = [f'{n},u{n * 7}x,k,,"${n * 1000 * (n % 2):,}.50",{n - 9}%' for n in range(1, 81)]
    table = load(tmp_path, "\n".join(["Patient ID,mail,same,empty,pay,rise", *lines]))
    assert [column.kind[0] for column in table.schema.columns] == list("iiccnn")
    assert [column.size for column in table.schema.modelled] == [1, 1, 33, 32]
    back = decoded(table)
    assert [column[1] for column in back.values()][:5] == ["2", "2", "k", "", "$0.50"]
    assert back["rise"][0] in ("-8%", "-7%", "-6%")


NUMBER_COLUMNS = st.builds(
    lambda low, span, bins, decimals, spikes: Number(
        "x",
        values=sorted(spikes),
        minimum=low,
        maximum=low + span,
        bins=bins,
        decimals=decimals,
    ),
    st.integers(-(10**6), 10**6),
    st.integers(0, 10**4),
    st.integers(1, 50),
    st.integers(0, 4),
    st.sets(st.integers(2 * 10**6, 3 * 10**6), max_size=3),
)
TEXTS = st.text(st.characters(exclude_categories=["Cs"]), min_size=1).map(str.strip).filter(bool)


@given(NUMBER_COLUMNS, st.lists(TEXTS, unique=True))
def test_codes_survive_decoding_and_schemas_survive_their_file(tmp_path_factory, column, texts):
    codes = np.repeat(np.arange(column.size - 1), 3)
    numbers = column.texts(codes, column.numbers(codes, np.random.default_rng(0))).astype(float)
    np.testing.assert_array_equal(column.number_codes(numbers), codes)
    day = Date("d", minimum=-86_400, maximum=61, bins=2, format="%d.%m.%Y %H:%M:%S")
    schema = Schema([column, Category("t", texts), day], "t", 5, inferred=True)
    path = tmp_path_factory.getbasetemp() / "schema.toml"
    path.write_bytes(schema_file.as_text(schema).encode())
    assert schema_file.as_text(again := schema_file.read(path)) == schema_file.as_text(schema)
    assert (again.columns[1], again.columns[0].size) == (schema.columns[1], column.size)


def test_the_text_of_a_schema_is_fixed_since_stored_runs_hash_it():
    columns = [
        Category('é"\\', ["\x1b\x7f\t", "日"], missing=False),
        Number("n", values=[-0.0, 1e16], minimum=0.0, maximum=2.5, bins=4, suffix="%"),
        Date("d", values=[0, 61], format="%S"),
    ]
    assert schema_file.as_text(Schema(columns, "n", 5)).split("\n\n[[column]]\n") == [
        'format_version = 1\nrows = 5\nlabel = "n"',
        'name = "é\\"\\\\"\nkind = "category"\ncategories = ["\\u001b\\u007f\\t", "日"]\n'
        "missing = false",
        'name = "n"\nkind = "number"\nvalues = [-0, 1e+16]\nminimum = 0\nmaximum = 2.5\nbins = 4\n'
        'missing = true\ndecimals = 0\nsuffix = "%"',
        'name = "d"\nkind = "date"\nvalues = [1970-01-01, 1970-01-01T00:01:01]\nmissing = true\n'
        'format = "%S"\n',
    ]


SCHEMA = """format_version = 1
[[column]]
name = "Kind"
kind = "category"
categories = ["cat", "dog"]
[[column]]
name = "age"
kind = "number"
minimum = 0
maximum = 9
bins = 5
decimals = 0
"""


def test_a_declared_schema_decides_the_codes(tmp_path):
    path = tmp_path / "schema.toml"
    path.write_text(SCHEMA)
    for content in ("AGE,kind\n3,dog\n40,Cat\n,?\n", "dog,3\ncat,40\n?,NA\n"):
        assert load(tmp_path, content, schema=str(path)).rows.tolist() == [[1, 1], [0, 4], [2, 5]]
    with pytest.raises(InputError, match="line 3, column kind holds 'fox'"):
        load(tmp_path, "kind,age\ndog,1\nfox,2\n", schema=str(path))
    path.write_text(SCHEMA.replace('"dog"]', '"dog"]\nother = "rest"'))
    assert load(tmp_path, "kind,age\nfox,2\n", schema=str(path)).rows.tolist() == [[2, 1]]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("version = 1", "version = 4", "Upgrade"),
        ("bins = 5", "bins = 1000000000", "1 to 1000 bins"),
        ("decimals = 0", "", "needs `decimals`"),
        ("bins", "bin", "has the key `bin`"),
        ("maximum = 9", "maximum = '9'", "a number like"),
        ("maximum = 9", "", "needs a `minimum` and a `maximum`"),
        ('"dog"', '"cat"', "twice"),
        ('"number"', '"float"', "a `kind` of"),
        ("bins = 5", "bins = ", "line 11"),
        ("bins = 5", "bins = true", "column age: `bins` must be a whole number, not True"),
        ("version = 1", "version = 1\nrows = 0", "`rows` must be 1 to"),
    ],
)
def test_a_wrong_schema_is_explained(tmp_path, old, new, words):
    (tmp_path / "schema.toml").write_text(SCHEMA.replace(old, new))
    with pytest.raises(InputError, match=words):
        schema_file.read(tmp_path / "schema.toml")


@pytest.mark.parametrize(
    ("content", "names", "count"),
    [
        ("Report,Q1,2024,\nage,sex,town,cost\n1,m,x,2\n3,m,x,4\n", "age sex town cost", 2),
        ("# id,age\n5,1\n5,2\n", "# id age", 2),
        (",b\n7,x\n7,x\n", "column_1 b", 2),
        ("1,,,x\n2,3,,y\n5,6,,x\n", "column_1 column_2 column_3 column_4", 3),
    ],
)
def test_the_header_is_found_and_no_record_is_taken_for_a_title(tmp_path, content, names, count):
    table = load(tmp_path, content)
    assert (" ".join(c.name for c in table.schema.columns), len(table.rows)) == (names, count)


def test_times_come_back_as_times_and_spreadsheets_keep_their_units(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["at", "clock", "share", "cost"])
    workbook.active.append(["2024-01-01T10:00:07.5+01:00", "10:05", 0.125, -5.5])
    workbook.active["C2"].number_format, workbook.active["D2"].number_format = "0.0%", '"€"0.00'
    workbook.save(tmp_path / "a.xlsx")
    table = user_tables.load(tmp_path / "a.xlsx", TableOptions())
    back = [column[0] for column in decoded(table).values()]
    assert back == ["2024-01-01T09:00:07.000000Z", "10:05", "12.5%", "-€5.5"]
    workbook.active["D2"] = "=1+1"
    workbook.save(tmp_path / "a.xlsx")
    with pytest.raises(InputError, match="line 2, column D holds a formula"):
        user_tables.load(tmp_path / "a.xlsx", TableOptions())


@pytest.mark.parametrize(
    ("shown", "back"), [("0\\%", "0.5%"), ('0" %"', "0.5%"), ("0.0%_);(0.0%)", "50%")]
)
def test_only_a_true_percent_sign_multiplies(tmp_path, shown, back):
    workbook = openpyxl.Workbook()
    workbook.active["A1"], workbook.active["A2"] = "share", 0.5
    workbook.active["A2"].number_format = shown
    workbook.save(tmp_path / "a.xlsx")
    assert decoded(user_tables.load(tmp_path / "a.xlsx", TableOptions()))["share"][0] == back


def test_typed_cells_of_parquet_keep_their_meaning(tmp_path):
    frame = pd.DataFrame(
        {
            "stay": pd.to_timedelta(["1 days 04:05:11"]).as_unit("us"),
            "at": [pd.Timestamp("2024-01-01 07:00:01", tz="America/New_York")],
            "pet": [b"cat"],
        }
    )
    back = decoded(load(tmp_path, binary(frame.to_parquet), "a.parquet"))
    assert [cells[0] for cells in back.values()] == [
        "1 days 04:05:11",
        "2024-01-01 12:00:01",
        "cat",
    ]
    with pytest.raises(InputError, match="column pet holds lists"):
        load(tmp_path, binary(frame.assign(pet=[[1, 2]]).to_parquet), "a.parquet")


def test_today_is_no_date(tmp_path):
    days = "".join(f"2020-01-{day:02}\n" for day in range(1, 29))
    (column,) = load(tmp_path, f"seen\n{days}today\ntoday", header="yes").schema.columns
    assert (column.categories, column.show(column.maximum)) == (["today"], "2020-01-28")


def test_sites_must_agree_on_units_and_any_spelling_is_one_person(tmp_path):
    (tmp_path / "a.csv").write_text("who,mass\nAB1,70 kg\n007,71 kg\n")
    (tmp_path / "b.csv").write_text("who,mass\nab1,\n7.0,150 lb\n")
    with pytest.raises(InputError, match=r"b\.csv, line 3, column mass holds '150 lb'"):
        user_tables.load(tmp_path, TableOptions(identifiers="who"))
    (tmp_path / "b.csv").write_text("who,mass\nab1,60 kg\n7.0,61\n")
    assert (
        user_tables.load(tmp_path, TableOptions(person_column="who")).persons.tolist()
        == ["ab1", "7"] * 2
    )


RELEASE_SCHEMA = """format_version = 1
column = [
  {name = "site", kind = "category", categories = ["a", "b", "c"]},
  {name = "x", kind = "number", minimum = 0, maximum = 2000, decimals = 3},
  {name = "t", kind = "date", minimum = 1940-01-01, maximum = 1999-12-31, format = "%d/%m/%y"},
  {name = "grade", kind = "category", categories = [1, "é"], other = "rest"},
]
"""


@pytest.mark.parametrize(
    ("extra", "refusal"),
    [
        (b"b;1,5;;1", "3, column x holds '1.234', which only other rows explain"),
        (b"b;1;01/13/50;1", "2, column t holds '01/13/50'"),
        (b"d;1;;1", "2, column site holds 'd'"),
        (b"a;1 kg;;1", "2, column x holds '1 kg'"),
        ("c;1;;é".encode(), None),
        (b"a;;;", None),
    ],
)
def test_in_a_private_run_one_more_row_changes_no_other_or_is_refused(tmp_path, extra, refusal):
    (tmp_path / "schema.toml").write_text(RELEASE_SCHEMA)
    options = TableOptions(schema=str(tmp_path / "schema.toml"), client_column="site")

    def read(*more):
        rows = [b"site\tx\tt\tgrade", *more, "b;1.234;02/06/50;é".encode(), b"a;;;1.0"]
        rows = [row.replace(b";", b"\t") for row in rows]
        (tmp_path / "t.csv").write_bytes(b"\n".join(rows))
        table = user_tables.load(tmp_path / "t.csv", options)
        certainty.check_declared_columns(table.source)
        return table.site_names, table.sites[-2:].tolist(), table.rows[-2:].tolist()

    assert read() == (["a", "b", "c"], [1, 0], [[0, 5, 1], [32, 32, 0]])
    if refusal:
        with pytest.raises(InputError, match=f"line {refusal}"):
            read(extra)
    else:
        assert read(extra) == read()


def test_no_written_cell_can_run_as_a_formula(tmp_path):
    risky = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", " =A1", "\t=A1", "a;=A1"]
    writing.write_csv(tmp_path / "out.csv", {"=name": [*risky, "-3.5", "-2 °C", "<=50K", None]})
    cells = [row[0] for row in csv.reader((tmp_path / "out.csv").open(newline=""))]
    assert all(cell.startswith("'") for cell in cells[:7])
    assert cells[7:] == ["a;'=A1", "-3.5", "-2 °C", "<=50K", ""]


def test_too_many_rows_are_refused_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "MOST_ROWS", 100)
    assert len(load(tmp_path, "a,b\n" + '1,"x\ny\nz"\n\n\n\n2,w\n' * 50).rows) == 100
    pd.DataFrame({"a": range(400)}).to_parquet(tmp_path / "long.parquet")
    monkeypatch.setattr(lines, "_split", None)
    with pytest.raises(InputError, match="over 100 rows"):
        load(tmp_path, "a,b\n" + "1,2\n" * 400)
    with pytest.raises(InputError, match="over 100 rows"):
        user_tables.load(tmp_path / "long.parquet", TableOptions())
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(b"1,2\n" * 5_000_000, 1)[:-9])
    with pytest.raises(InputError, match="over 100 rows"):  # Before its damaged end is met.
        user_tables.load(tmp_path / "cut.csv.gz", TableOptions())


def test_a_hidden_column_is_not_modelled_unless_it_is_asked_for(tmp_path):
    workbook = openpyxl.Workbook()
    for row in ["ward", "grade", "secret", "age"], *[["a", "b", "c", 30]] * 5:
        workbook.active.append(row)
    workbook.active.column_dimensions.group("B", "C", hidden=True)
    workbook.save(tmp_path / "a.xlsx")
    table = user_tables.load(tmp_path / "a.xlsx", TableOptions(label="grade"))
    assert [column.name for column in table.schema.modelled] == ["ward", "grade", "age"]
