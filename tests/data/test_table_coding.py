"""What an inferred or declared coding keeps, judged on the written values."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import agreement, coding, conditions, schema_file, user_tables
from fedgenbench.data.tables.columns import Category, Number
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.user_tables import TableOptions

ROWS = 600
DAYS = pd.Timestamp("2022-01-03") + pd.to_timedelta(np.arange(ROWS) * 37 % 700, "D")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def read(tmp_path):
    def table(options=None, encoding="utf-8", **columns):
        frame = pd.DataFrame(columns)
        frame.insert(0, "ward", np.resize(["north", "south", "west"], len(frame)))
        frame.to_csv(tmp_path / "t.csv", index=False, encoding=encoding)
        return user_tables.load(tmp_path / "t.csv", TableOptions(**(options or {})))

    return table


@pytest.fixture
def through(read, tmp_path, rng):
    """The columns as they come back. The written schema must give the same codes."""

    def decoded(**columns):
        table = read(**columns)
        (tmp_path / "schema.toml").write_text(schema_file.as_text(table.schema))
        again = read({"schema": str(tmp_path / "schema.toml")}, **columns)
        assert np.array_equal(again.rows, table.rows)
        return pd.DataFrame(again.schema.texts(again.rows, again.schema.numbers(again.rows, rng)))

    return decoded


@pytest.mark.parametrize("sigma", [0.5, 1.2, 3])
@pytest.mark.parametrize("sign", [1, -1])
def test_skewed_amounts_keep_their_deciles(through, rng, sigma, sign):
    cost = sign * rng.lognormal(4, sigma, ROWS).round(2)
    deciles = np.quantile(through(cost=cost).cost.astype(float), [0.1, 0.5, 0.9])
    assert deciles == pytest.approx(np.quantile(cost, [0.1, 0.5, 0.9]), rel=0.15)


def test_a_log_scale_keeps_deciles_from_public_bounds_alone(rng):
    column = Number("cost", maximum=1e6, bins=64, decimals=2, scale="log")
    cost = rng.lognormal(4, 1.2, 5000).round(2)
    back = column.numbers(column.number_codes(cost), rng)
    assert np.quantile(back, [0.1, 0.5, 0.9]) == pytest.approx(
        np.quantile(cost, [0.1, 0.5, 0.9]), 0.1
    )


def test_placeholders_and_zeros_stay_apart(through, rng):
    age, copay = rng.integers(18, 90, ROWS), rng.uniform(5, 400, ROWS).round(2)
    age[:12], age[12:15], copay[:40] = 9999, -999, 0
    seen = DAYS.where(np.arange(ROWS) > 9, pd.Timestamp("1900-01-01"))
    back = through(age=age, copay=copay, seen=seen)
    assert back.age[:15].tolist() == ["9999"] * 12 + ["-999"] * 3
    assert back.age[15:].astype(int).between(18, 89).all()
    assert np.array_equal(back.copay == "0.00", copay == 0)
    assert set(back.seen.str[:4]) == {"1900", "2022", "2023"}


@pytest.mark.parametrize(
    ("others", "odd", "back"),
    [
        *(("{}", marker, marker) for marker in (">89", "<0.10", "inf", "N")),
        ("{}", "\\N", ""),
        ("$ {}.50", "$ -", "$ 0.00"),
        ("$ {}.50", "$ (300.50)", "-$ 300.50"),
        ("19{}-02-01", "9999-12-31", "9999-12-31"),
    ],
)
def test_a_marker_among_numbers_comes_back(through, others, odd, back):
    cells = [odd] * 3 + [others.format(number) for number in range(30, 90)]
    column = through(x=cells).x
    assert column[:3].tolist() == [back] * 3 and back not in column[3:].tolist()


def test_survey_codes_and_scattered_codes_come_back_as_they_were(through, rng):
    coin, codes = rng.random(ROWS), rng.choice(np.arange(100, 999), 50, False).astype(str)
    columns = {
        "income": np.select([coin < 0.04, coin < 0.08], [-9, -1], rng.integers(90_000, size=ROWS)),
        "drinks": np.select([coin < 0.02, coin < 0.04], [77, 99], rng.integers(45, size=ROWS)),
        "procedure": np.resize(codes, ROWS),
        "finding": np.resize([*codes, "250.01", "V57", "E849"], ROWS),
    }
    real, back = pd.DataFrame(columns).astype(str), through(**columns)
    assert back[["procedure", "finding"]].equals(real[["procedure", "finding"]])
    assert back.income[coin < 0.08].equals(real.income[coin < 0.08])
    assert back.drinks[coin < 0.04].equals(real.drinks[coin < 0.04])
    assert back.income[coin > 0.08].astype(int).min() >= 0
    assert back.drinks[coin > 0.04].astype(int).max() < 45


def test_numbers_among_many_different_texts_are_read(through, rng):
    tickets = [f"{'PC ' * (row % 4 == 0)}{17_000 + 7 * (row % 450)}" for row in range(ROWS)]
    words = [f"ask {letter}" for letter in "abcdefg"]
    level = ["1.33333333333333", *words, *rng.uniform(1, 9, ROWS - 8).round(2)]
    back = through(ticket=tickets, level=level)
    assert set(back.ticket) - set(tickets) == {"other"} and set(back.level[1:8]) == {"other"}
    assert back.level.drop(range(1, 8)).str.fullmatch(r"\d\.\d\d").all()


@pytest.mark.parametrize("form", ["%Y%m", "%H%M", "%-H%M", "%d%m%Y", "%-m%d%Y"])
def test_digits_that_are_times_stay_valid(through, rng, form):
    moments = DAYS + pd.to_timedelta(rng.integers(600, 1440, ROWS) % 1380, "min")
    plain = form.replace("-", "")
    written = moments.strftime(plain).map(lambda text: str(int(text)) if "-" in form else text)
    back = through(at=written)["at"]
    assert back.str.match("0.").any() == written.str.match("0.").any()
    ours, theirs = (
        pd.to_datetime([*cells.str.zfill(max(map(len, written)))], format=plain)
        for cells in (back, written)
    )
    assert abs(ours - theirs).max() <= (theirs.max() - theirs.min()) / 8


def test_a_grain_is_kept(through, rng):
    weekdays = DAYS[DAYS.weekday < 5][rng.integers(400, size=ROWS)]
    back = through(
        salary=1000 * rng.integers(30, 200, ROWS),
        fee=[f"${fee:,}.00" for fee in rng.integers(900, 9000, ROWS)],
        total=[0.1 + 0.2, *rng.uniform(1, 99, ROWS - 1).round(2)],
        charge=[f"{charge:.2f}e-19" for charge in rng.uniform(1, 9, ROWS)],
        booked=weekdays + pd.to_timedelta(15 * rng.integers(32, 68, ROWS), "min"),
        born=(DAYS - pd.Timedelta(9000, "D")).strftime("%Y-%m-%d 00:00:00"),
        billed=[
            f"{1970 + month // 12}-{month % 12 + 1:02}-01" for month in rng.integers(99, size=ROWS)
        ],
    )
    forms = {"salary": r"\d+000", "fee": r"\$\d+\.00", "total": r"\d+\.\d\d"}
    for name, form in (forms | {"born": ".* 00:00:00", "billed": r"197\d-\d\d-01"}).items():
        assert back[name].str.fullmatch(form).all(), name
    assert back.charge.astype(float).between(1e-19, 9e-19).all() and back.charge.nunique() > 100
    booked = pd.to_datetime(back.booked).dt
    assert (set(booked.hour), set(booked.weekday)) == ({*range(8, 17)}, {*range(5)})
    assert set(booked.minute) == {0, 15, 30, 45}


@pytest.mark.parametrize("empty", ["none", "first", "both"])
def test_dates_keep_their_order_despite_slips_and_empty_cells(read, rng, empty):
    first, last = pd.Series(DAYS), pd.Series(DAYS + pd.to_timedelta(np.arange(ROWS) % 6, "D"))
    last[:5] -= pd.Timedelta(365, "D")
    first[100 : 100 + 200 * (empty != "none")] = last[300 : 300 + 99 * (empty == "both")] = pd.NaT
    table = read(first=first, last=last)
    schema = schema_file.from_text(schema_file.as_text(table.schema))
    back = pd.DataFrame(schema.texts(*schema.obeying(table.rows, rng)))
    starts, ends = pd.to_datetime(back["first"]), pd.to_datetime(back["last"])
    assert not (starts > ends).any() and bool(schema.rules) == (empty == "both")
    assert [starts.count(), ends.count()] == pytest.approx([first.count(), last.count()], abs=10)
    assert empty == "both" or (ends - starts).max().days == 5


def test_dates_keep_their_order_and_gaps(through, rng):
    stay, wait = (pd.to_timedelta(rng.integers(most, size=ROWS), "D") for most in (6, 90))
    paid = (DAYS + stay + wait).where(np.arange(ROWS) % 7 > 0)
    back = through(paid=paid, admitted=DAYS, left=DAYS + stay, also=DAYS)
    back = back.drop(columns="ward").apply(pd.to_datetime)
    assert np.array_equal(back.left - back.admitted, stay) and back.also.equals(back.admitted)
    assert np.array_equal(back.paid.isna(), paid.isna())
    assert (back.paid - back.left).dropna().dt.days.between(0, 89).all()


@pytest.mark.parametrize(
    "form", ["%Y%m%d", "%Y-%m-%d %H:%M:%S UTC", "%m/%d/%Y, %I:%M:%S %p", "%d%b%Y"]
)
def test_more_kinds_of_dates_come_back_as_dates(through, form):
    back = pd.to_datetime(through(seen=DAYS.strftime(form).str.upper()).seen, format=form)
    assert abs(back - DAYS).max() < pd.Timedelta(23, "D")


def test_durations_and_more_kinds_of_numbers(through, rng):
    waited, amounts = pd.to_timedelta(rng.integers(300_000, size=ROWS), "s"), np.arange(ROWS) + 0.5
    wide = str.maketrans("0123456789.", "０１２３４５６７８９．")
    back = through(
        waited=waited,
        price=[f"R$ {x}" for x in amounts],
        x=[str(x).translate(wide) for x in amounts],
    )
    assert abs(pd.to_timedelta(back.waited) - waited).max() < pd.Timedelta(3, "h")
    for cells in back.price.str.removeprefix("R$ "), back.x:
        assert np.allclose(cells.astype(float), amounts, atol=19)


def test_codes_stay_codes_and_people_are_left_out(through, rng):
    people = rng.integers(80, size=ROWS)
    kept = {
        "zipCode": (10_000 + 997 * people).astype(str),
        "icd9": np.resize(["250.0", "250.00", "401.9"], ROWS),
        "stage": np.resize(["1", "1A", "2", "2A"], ROWS),
    }
    left_out = {
        "patient_id": 7000 + people,
        "contact": [f"person{number}@example.org" for number in people],
        "ticket": [f"{'QX ' * (row % 4 == 0)}{30_000 + 7 * row}" for row in range(ROWS)],
    }
    back = through(**kept, **left_out, city=np.resize(["Gen\u00e8ve", "Gene\u0300ve"], ROWS))
    assert all(np.array_equal(back[name], cells) for name, cells in kept.items())
    assert all(back[name].tolist() == [str(n + 1) for n in range(ROWS)] for name in left_out)
    assert set(back.city) == {"Gen\u00e8ve"}


def test_a_name_alone_makes_no_measurement_a_code_and_no_answer_a_person(read, rng):
    table = read(
        score_post=rng.integers(10, 51, ROWS) / 10,
        lines_of_code=rng.integers(9000, size=ROWS),
        email=np.resize(["yes", "no", "unknown"], ROWS),
        phone=rng.integers(4, size=ROWS),
    )
    assert [c.kind for c in table.schema.columns[1:]] == ["number", "number", "category", "number"]


def test_odd_cells_do_not_change_what_a_column_is(through, rng):
    bounds = ["<0.1", "<0.2", "<0.5", "<1", ">100", "-inf"]
    back = through(
        lab=[*bounds, *rng.uniform(1, 99, ROWS - 6).round(2)],
        until=["99991231", *DAYS[1:].strftime("%Y%m%d")],
        waited=["04:05:11", *(f"{day % 9 + 1} days 07:44:09" for day in range(ROWS - 1))],
        share=np.resize([f"{100 * k / 19:.15g}" for k in range(1, 19)], ROWS),
        huge=rng.integers(1, 900, ROWS) * 1e19,
    )
    assert back.lab[:6].tolist() == bounds and back.until[0] == "99991231"
    assert pd.to_datetime(back.until[1:], format="%Y%m%d").dt.year.isin([2022, 2023]).all()
    assert back.waited[:2].tolist() == ["0 days 04:05:11", "1 days 07:44:09"]


def test_gaps_of_short_years_and_of_clocks_and_a_rare_hour(through, rng):
    first = rng.integers(1440, size=ROWS)
    last = np.minimum(first + rng.integers(200, size=ROWS), 1439)
    start, end = pd.to_timedelta(first, "min"), pd.to_timedelta(last, "min")
    later = DAYS + pd.to_timedelta(rng.integers(90, size=ROWS), "D")
    back = through(a=DAYS.strftime("%d/%m/%y"), b=later.strftime("%d/%m/%y"))
    a, b = (pd.to_datetime(back[name], format="%d/%m/%y") for name in "ab")
    assert (b - a).dt.days.between(0, 89).all() and (b - a).dt.days.mean() > 35
    back = through(start=(DAYS + start).strftime("%H:%M"), end=(DAYS + end).strftime("%H:%M"))
    assert (back.start <= back.end).all()
    mondays = pd.date_range("2022-01-03 08:00", periods=ROWS, freq="7D")
    assert set(pd.to_datetime(through(at=mondays)["at"]).dt.strftime("%a %H")) == {"Mon 08"}


def test_an_ordinary_first_row_and_timestamps_are_no_misread(tmp_path):
    (path := tmp_path / "t.csv").write_text(
        "pid,band\nP,Unknown\n" + "".join(f"P{n},{n % 3}\n" for n in range(30))
    )
    assert len(user_tables.load(path, TableOptions(header="yes")).rows) == 31
    path.write_text("visit time\n" + "".join(f"2020-02-{n:02} 20:03\n" for n in range(1, 29)))
    (column,) = user_tables.load(path, TableOptions()).schema.columns
    (condition,) = conditions.parse([column], {"visit time": "2020-02-03"})
    assert condition.holds(np.array([2]), np.array([pd.Timestamp("2020-02-03 20:03").timestamp()]))


@pytest.mark.parametrize("encoding", ["cp1251", "utf-16", "utf-16-le"])
def test_another_encoding_than_utf_8_must_be_named(read, encoding):
    cities = {"city": ["Москва", "Тула"] * 5, "encoding": encoding}
    assert read({"encoding": encoding}, **cities).schema.columns[1].categories == ["Москва", "Тула"]
    for wrong in "", "no-such":
        with pytest.raises(InputError, match=r"table\.encoding="):
            read({"encoding": wrong}, **cities)


def test_each_site_can_have_its_own_marks_and_encoding(tmp_path):
    (tmp_path / "bonn.csv").write_text("town;mass;seen\nKöln;1,250;02/01/1970", "cp1252")
    (tmp_path / "boston.csv").write_text("town,mass,seen\nKöln,1.250,01/02/1970")
    own = {"decimal": "bonn:comma,point", "dates": "month_first, bonn.csv:day_first"}
    columns = user_tables.load(tmp_path, TableOptions(encoding="bonn:cp1252", **own)).schema.columns
    assert [*columns[0].categories, *columns[1].values, *columns[2].values] == [
        "Köln",
        1.25,
        86_400,
    ]
    for options, words in (
        ({"encoding": "bern:cp1252"}, "no file"),
        ({"dates": "iso"}, "takes auto"),
    ):
        with pytest.raises(InputError, match=words):
            user_tables.load(tmp_path, TableOptions(**{"encoding": "bonn:cp1252"} | options))


@pytest.mark.parametrize(
    ("texts", "cause"),
    [
        (["Q1,Q2\nHow satisfied?,Again?\n(1 to 5),(yes or no)\n" + "1,yes\n4,no\n" * 15], "line 2"),
        (["ward visits\n" + "north 6\nwest 7\n" * 15], "no comma, semicolon"),
        (
            ["x,y\n55%,a\n61%,b\n", "x,y\n0.55,a\n0.4,b\n"],
            r"unit % in .*0.csv, and none in .*1.csv",
        ),
        (["x,y\n1O,a\n" + "".join(f"{n},a\n" for n in range(40))], "line 2.*identifiers=x"),
    ],
)
def test_a_likely_misread_stops_the_run(tmp_path, texts, cause):
    for site, text in enumerate(texts):
        (tmp_path / f"{site}.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        user_tables.load(tmp_path, TableOptions(header="yes"))


@pytest.mark.parametrize(
    ("ours", "theirs", "doubt"),
    [
        (["True", "False", ""], ["1", "0", ""], "share no value of x."),
        ([0, 1], [1, 2], "have other codes for x: 0, 1 against 1, 2."),
        (
            [0.7, 0.9, 1, 1.1, 1.4],
            [60, 70, 88, 90, 99],
            "have x on other scales: near 1.0 and 88.0.",
        ),
        (["a", "b"], ["b", "c"], None),
        ([0, 1], [0, 1, 2], None),
        (range(2000, 2010), range(2010, 2020), None),
    ],
)
def test_sites_that_code_a_column_differently_are_found(tmp_path, ours, theirs, doubt):
    for name, cells in ("a", ours), ("b", theirs):
        pd.DataFrame({"ward": "w", "x": [*cells] * 10}).to_csv(
            tmp_path / f"{name}.csv", index=False
        )
    found = agreement.doubts(user_tables.load(tmp_path, TableOptions(header="yes")))
    assert found == [f"a.csv and b.csv {doubt}"] * bool(doubt)


def test_texts_that_occur_once_are_one_category_if_there_are_many(through):
    comment = [f"remark {n}x" if n % 3 == 0 else "no remarks" for n in range(ROWS)]
    assert through(comment=comment).comment.value_counts().to_dict() == {
        "no remarks": 400,
        "other": 200,
    }


def test_categories_without_room_are_other_and_the_common_ones_stay(read):
    table = read(town=[f"town {n}x" for n in [*range(1200), *range(1200), *range(1100, 1200)]])
    assert len(kept := table.schema.columns[1].categories) == 999 and "town 1150x" in kept
    assert table.notes == ["Their rarest texts are one category, `other`: town."]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('kind="number"\ndecimals=0\nminimum=0\nmaximum=9\nedges=[5, 3]', "rising `edges`"),
        ('kind="number"\ndecimals=0\nminimum=0\nmaximum=9\nedges=[3]\nbins=4', "no bins"),
        ('kind="number"\ndecimals=0\nminimum=0\nmaximum=9\nstep=0', "above 0"),
        ('kind="number"\ndecimals=2\nminimum=0\nmaximum=9\nstep=0.001', "finer"),
        ('kind="date"\nminimum=0\nmaximum=9\nafter="x"', "no ring"),
        ('kind="date"\nminimum=2020-01-01\nmaximum=2021-01-01\nafter="y"', "number of days"),
        ('kind="date"\nminimum=2020-01-01\nmaximum=2021-01-01\nhours=[1]', "24 weights"),
    ],
)
def test_a_faulty_coding_is_named(tmp_path, keys, cause):
    (tmp_path / "s.toml").write_text(f'format_version = 2\n[[column]]\nname="x"\n{keys}')
    with pytest.raises(InputError, match=cause):
        schema_file.read(tmp_path / "s.toml")


@given(
    st.lists(st.integers(-(10**7), 10**9) | st.integers(-3, 40), min_size=1, max_size=120),
    st.sampled_from([1, 5, 1000]),
    st.integers(0, 3),
)
def test_every_number_decodes_into_its_own_code(whole, step, decimals):
    numbers = (np.array(whole) * step / 10**decimals).round(decimals)
    column = coding.fitted(Number("x", decimals=decimals), numbers)
    codes = column.number_codes(numbers)
    least, most = column.code_ranges()
    assert (codes >= 0).all()
    assert (least[codes] - 1e-4 <= numbers).all() and (numbers <= most[codes] + 1e-4).all()
    back = column.number_codes(column.numbers(codes, np.random.default_rng(0)))
    assert ((back == codes) | (back < len(column.values))).all()  # A bin may hold a listed value.


AGE = Number("age", [">89"], values=[0], minimum=10, maximum=89, bins=8)
SCHEMA = Schema([Category("Sex", ["F", "M"], missing=False), AGE])


@pytest.mark.parametrize(
    ("text", "codes"),
    [(">89", [0]), ("0", [1]), ("25..41", [3, 4, 5]), ("..10", [1, 2]), ("85..", [9]), ("", [10])],
)
def test_a_condition_allows_the_codes_that_overlap_it(text, codes):
    (condition,) = conditions.parse(SCHEMA.modelled, {"AGE": text})
    assert np.flatnonzero(condition.codes).tolist() == codes


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ({"sex": "X"}, "never holds 'X'"),
        ({"sex": ""}, "never holds"),
        ({"age": "5"}, "never holds 5"),
        ({"age": "44..41"}, "never holds"),
        ({"age": "old"}, "LOW..HIGH"),
        ({"height": "5"}, "no column 'height'"),
    ],
)
def test_an_impossible_condition_is_named(where, cause):
    with pytest.raises(InputError, match=cause):
        conditions.parse(SCHEMA.modelled, where)
