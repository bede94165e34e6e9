"""What a privately learnt schema keeps, what it never shows, and what it costs."""

import numpy as np
import opendp.prelude as dp
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import certainty, schema_file, user_tables, writing
from fedgenbench.data.tables.learning import counting, losses, tables
from fedgenbench.data.tables.learning.learner import Allowance
from fedgenbench.data.tables.user_tables import TableOptions

ROWS = 3000
ALLOWANCE = Allowance(rho=0.0285, delta=5e-6)  # ε = 1.
DAYS = pd.Timestamp("2022-01-03") + pd.to_timedelta(np.arange(ROWS) * 37 % 700, "D")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def load(folder, columns, **options):
    pd.DataFrame(columns).to_csv(folder / "t.csv", index=False)
    return user_tables.load(folder / "t.csv", TableOptions(**options))


def learn(table, add_noise, allowance=ALLOWANCE):
    learnt = tables.learn(table, np.arange(len(table.rows)), allowance, add_noise)
    losses.of(table.source, table.schema, learnt.schema)  # As every run does, with any schema.
    return learnt


def written(folder, table, rng, allowance=ALLOWANCE):
    """The table as it comes back, when the learnt schema's file is given as a declared one."""
    (folder / "s.toml").write_text(schema_file.as_text(learn(table, rng.normal, allowance).schema))
    coded = user_tables.load(folder / "t.csv", TableOptions(schema=str(folder / "s.toml")))
    texts = coded.schema.texts(coded.rows, coded.schema.numbers(coded.rows, rng))
    writing.write_csv(folder / "back.csv", texts)
    return pd.read_csv(
        folder / "back.csv", dtype=str, keep_default_na=False, skip_blank_lines=False
    )


@pytest.fixture
def through(tmp_path, rng):
    return lambda **columns: written(tmp_path, load(tmp_path, columns, header="yes"), rng)


@pytest.mark.parametrize(("sigma", "delta", "rows"), [(30, 1e-6, 1), (3, 1e-9, 5), (200, 1e-3, 2)])
def test_the_threshold_costs_what_opendp_says(sigma, delta, rows):
    """A person changes a key for each row. One that comes into play counts 2 at most."""
    dp.enable_features("contrib")
    keys = dp.map_domain(dp.atom_domain(T=str), dp.atom_domain(T=float, nan=False))
    space = keys, dp.l02inf_distance(dp.absolute_distance(T=float))
    least = counting.threshold(sigma, delta, rows)
    _, theirs = dp.m.make_gaussian_threshold(*space, float(sigma), least).map((rows, 2.0, 2.0))
    assert theirs == pytest.approx(delta, rel=0.01)
    rho, _ = dp.m.make_gaussian_threshold(*space, float(sigma), least).map((rows, 1.0, 1.0))
    assert counting.sigma_of(rho) == pytest.approx(sigma)


def test_money_keeps_its_zeros_unit_decimals_and_deciles(through, rng):
    cost = np.where(rng.random(ROWS) < 0.3, 0, rng.lognormal(5, 1.2, ROWS))
    back = through(cost=[f"${amount:,.2f}" for amount in cost]).cost
    assert back.str.fullmatch(r"\$\d+\.\d\d").all()
    amounts = back.str[1:].astype(float)
    assert (amounts == 0).mean() == pytest.approx((cost == 0).mean(), abs=0.005)
    levels = [0.4, 0.5, 0.9]
    assert amounts.quantile(levels).tolist() == pytest.approx(np.quantile(cost, levels), rel=0.05)


def test_markers_placeholders_steps_and_empty_cells_come_back(through, rng):
    coin = rng.random(ROWS)
    crp = np.select([coin < 0.15, coin < 0.25], ["<0.5", "NA"], rng.gamma(3, 2, ROWS).round(1))
    pay = np.where(coin > 0.85, 999_999, rng.integers(20, 90, ROWS) * 1000)
    back = through(crp=crp, pay=pay, grade=rng.choice(["1", "1A", "2"], ROWS))
    assert ((back.crp == "<0.5") == (crp == "<0.5")).all()
    assert ((back.crp == "") == (crp == "NA")).all()
    assert ((back.pay == "999999") == (pay == 999_999)).all()
    assert back.pay.str.fullmatch(r"\d+000|999999").all() and set(back.grade) == {"1", "1A", "2"}


def test_a_decimal_comma_is_voted_on_and_settles_doubtful_cells(through, rng):
    amounts = rng.uniform(500, 3000, ROWS).round(0) + 0.5 * (np.arange(ROWS) % 2)
    texts = [f"{amount:_}".removesuffix(".0").translate({46: ",", 95: "."}) for amount in amounts]
    back = through(amount=texts).amount.astype(float)
    assert abs(back - amounts).quantile(0.98) < 150


@pytest.mark.parametrize("form", ["%m/%d/%Y", "%d/%m/%y", "%d.%m.%Y", "%Y%m%d", "%d %b %Y"])
def test_dates_keep_their_format_and_order(through, form):
    back = pd.to_datetime(through(seen=DAYS.strftime(form)).seen, format=form)
    assert abs(back - DAYS).dt.days.quantile(0.98) < 35


def test_a_very_old_date_among_short_years_is_clipped(through):
    back = through(seen=["1700-01-01", *DAYS.strftime("%d/%m/%y")]).seen
    assert pd.to_datetime(back, format="%d/%m/%y").dt.year.min() > 2020


def test_dates_keep_their_gaps_and_rhythm(through, rng):
    start = DAYS - pd.to_timedelta(DAYS.weekday // 5 * 2, "D")  # No weekends.
    start += pd.to_timedelta(rng.integers(36, 48, ROWS) * 15, "m")
    end = start + pd.to_timedelta(rng.integers(1, 200, ROWS), "h")
    back = through(start=start, end=end, month=DAYS.strftime("%Y-%m-01")).apply(pd.to_datetime)
    assert (back.end >= back.start).all() and (back.month.dt.day == 1).all()
    assert (back.start.dt.minute % 15 == 0).all()
    assert (back.start.dt.hour.between(9, 11) & (back.start.dt.weekday < 5)).mean() > 0.95


def test_times_in_digits_and_survey_codes_are_learnt(tmp_path, rng):
    moments, coin = DAYS + pd.to_timedelta(rng.integers(300, 1400, ROWS), "min"), rng.random(ROWS)
    columns = {form: moments.strftime(form) for form in ("%Y%m", "%-H%M", "%-m%d%Y")}
    columns["amount"] = rng.integers(300, 2300, ROWS)
    columns["sugar"] = rng.lognormal(4.8, 0.4, ROWS).astype(int)
    columns["drinks"] = np.select([coin < 0.02, coin < 0.04], [77, -1], rng.integers(70, size=ROWS))
    columns["finding"] = np.resize([*range(100, 999, 30), "250.01", "V57"], ROWS)
    back = written(tmp_path, load(tmp_path, columns), rng, ALLOWANCE._replace(rho=2))
    for form, width in ("%Y%m", 6), ("%-H%M", 4), ("%-m%d%Y", 8):
        pd.to_datetime(back[form].str.zfill(width), format=form.replace("-", ""))
        assert back[form].nunique() > 20 and not back[form].str.startswith("0").any()
    assert all((back[name].astype(int) % 100 >= 60).mean() > 0.3 for name in ("amount", "sugar"))
    assert ((back.drinks == "-1") == (columns["drinks"] == -1)).all()
    assert (back.finding == columns["finding"]).all()


def test_a_date_that_is_often_empty_stays_before_the_next(tmp_path, rng):
    first, last = pd.Series(DAYS), pd.Series(DAYS + pd.to_timedelta(np.arange(ROWS) % 6, "D"))
    last[:30] -= pd.Timedelta(99, "D")
    table = load(tmp_path, {"first": first.mask(first.index >= 2000), "last": last})
    back = written(tmp_path, table, rng, ALLOWANCE._replace(rho=50)).apply(pd.to_datetime)
    assert (back["last"] - back["first"])[:2000].dt.days.between(0, 5).all()


def test_spellings_are_one_category_under_one_that_many_use(through):
    back = through(ill=["Yes"] * 1200 + ["yes."] * 600 + ["YES"] + ["No"] * 1199)
    assert back.ill.value_counts().to_dict() == {"Yes": 1801, "No": 1199}


def test_what_one_person_holds_vanishes_even_without_noise(tmp_path):
    remarks = ["Huntington" if row < 50 else "none to speak of" for row in range(ROWS)]
    columns = {"who": [f"p{row // 50}" for row in range(ROWS)], "remark": remarks}
    table = load(tmp_path, columns, person_column="who")
    lucky = learn(table, lambda counts, sigma: counts + 1e6, Allowance(1e3, 0.01, 50))
    assert "Huntington" not in schema_file.as_text(lucky.schema)
    assert "none to speak of" in schema_file.as_text(lucky.schema)


@pytest.mark.parametrize("most", [1, 4])
def test_one_person_moves_the_counts_by_no_more_than_is_booked(tmp_path, rng, most):
    days = DAYS[np.arange(ROWS) % 70]
    columns = {"who": np.arange(ROWS) // most, "ward": rng.choice(["a", "b"], ROWS)}
    columns |= {"age": rng.integers(20, 80, ROWS), "in": days, "out": days + pd.Timedelta(days=3)}
    frame, answers, asked = pd.DataFrame(columns), [], []

    def first(counts, sigma):
        asked.append(counts)
        answers.append(rng.normal(counts, sigma))
        return answers[-1]

    def again(counts, sigma):
        costs.append(np.sum((counts - asked[len(costs)]) ** 2) / (2 * sigma**2))
        return answers[len(costs) - 1]

    allowance, costs = ALLOWANCE._replace(rows_per_person=most), []
    learnt = learn(load(tmp_path, frame, person_column="who"), first, allowance)
    assert learn(load(tmp_path, frame[most:], person_column="who"), again, allowance) == learnt
    assert 0.3 * learnt.rho < sum(costs) <= learnt.rho * (1 + 1e-9) <= 0.501 * allowance.rho


def test_a_fixed_cost_is_the_same_for_any_table(tmp_path, rng):
    fixed, sigmas = ALLOWANCE._replace(fixed=True), []

    def add_noise(counts, sigma):
        sigmas.append(sigma)
        return rng.normal(counts, sigma)

    small = learn(load(tmp_path, {"age": range(30)}), rng.normal, fixed)
    large = learn(load(tmp_path, {"age": np.arange(ROWS) % 70}), add_noise, fixed)
    assert small.rho == large.rho >= sum(1 / (2 * sigma**2) for sigma in sigmas)


def test_many_rare_texts_of_a_small_table_do_not_pass_for_the_common_one(tmp_path, rng):
    comment = [f"remark {row}x" if row % 3 == 0 else "no remarks" for row in range(300)]
    table = load(tmp_path, {"age": rng.integers(20, 80, 300), "comment": comment})
    kept = [list(learn(table, rng.normal).schema.columns[1].categories) for _ in range(10)]
    assert ["no remarks"] not in kept and ["no remarks", "other"] in kept


def test_only_what_is_not_declared_is_learnt_and_losses_are_named(tmp_path, rng):
    (tmp_path / "s.toml").write_text(
        'format_version = 1\n[[column]]\nname = "ill"\nkind = "category"\n'
        'categories = ["rare", "no"]'
    )
    columns = {"ill": ["rare"] + ["no"] * 399, "ward": ["a"] * 360 + ["b"] * 40}
    columns["town"] = [f"town {row % 25}x" for row in range(400)]
    table = load(tmp_path, columns, schema=str(tmp_path / "s.toml"))
    schema = learn(table, rng.normal).schema
    assert [list(c.categories) for c in schema.columns] == [
        ["rare", "no"],
        ["a", "other"],
        [],
    ]
    lost = losses.of(table.source, table.schema, schema)
    assert (lost.whole, lost.partly) == (["ward", "town"], [])


@pytest.mark.parametrize(("most_days", "partly"), [(9, []), (300, ["left"])])
def test_a_gap_between_dates_is_lost_beyond_its_bounds(tmp_path, rng, most_days, partly):
    stays = rng.integers(10, size=ROWS)
    table = load(tmp_path, {"came": DAYS, "left": DAYS + pd.to_timedelta(stays, "D")})
    schema = learn(table, rng.normal, ALLOWANCE._replace(rho=50)).schema
    assert schema.columns[1].after == "came"
    stays[::10] = most_days
    table = load(tmp_path, {"came": DAYS, "left": DAYS + pd.to_timedelta(stays, "D")})
    assert losses.of(table.source, table.schema, schema)[:3] == ([], [], partly)


CELLS = st.sampled_from(
    [
        *("", "NA", "0", "7", "-3", "1.5", "1,5", "1,234", "1e-30", "9e99", "$4.10", "12%", "007"),
        *("123456789012345", "0.1234567890123456", "a", "A", "other", "=1", 'x"y', ">89", "inf"),
        *("2024-02-29", "9999-12-31", "01/02/03", "13/02/2003", "10:30", "2 days 01:00:00"),
        *("2024-01-01 10:00:00", "2024-03", "20240101", "1700-01-01", "2024-01-01T10:00:00Z"),
    ]
)


@settings(max_examples=15, deadline=None)
@given(st.lists(CELLS, min_size=1, max_size=4), st.lists(CELLS, min_size=1, max_size=3), st.data())
def test_any_table_gives_a_schema_that_codes_it(tmp_path_factory, one, other, data):
    """Since its budget is spent by then."""
    folder, rng = tmp_path_factory.mktemp("t"), np.random.default_rng(data.draw(st.integers(0, 9)))
    columns = {"id": range(60), "a": np.resize(one, 60), "b": np.resize(other, 60)}
    try:
        table = load(folder, columns, header="yes")
    except InputError:
        return
    allowance = ALLOWANCE._replace(rho=data.draw(st.sampled_from([1e-3, 1, 1e3])))
    assert len(written(folder, table, rng, allowance)) == 60


def test_long_floats_read_back_as_themselves_and_a_lost_tail_is_named(tmp_path, rng):
    sizes, rare = np.resize([2, 3, 5], ROWS), np.arange(ROWS) * (np.arange(ROWS) % 150 == 0)
    table = load(tmp_path, {"log": np.log(sizes), "rare": rare})
    schema = learn(table, lambda counts, sigma: counts).schema
    rows = user_tables.encoded("", schema, table.source.files).rows
    texts = schema.texts(rows, schema.numbers(rows, rng).round(12))
    back = user_tables.read_back(texts, schema, table.schema)
    assert np.array_equal(back.rows[:, 0], table.rows[:, 0])
    assert losses.of(table.source, table.schema, schema)[:2] == (["rare"], [])


def test_a_flag_keeps_its_rare_side(through):
    assert through(died=[1] * 30 + [0] * 2970).died.value_counts().to_dict() == {"0": 2970, "1": 30}


def test_a_few_hundred_rows_get_no_far_bounds(tmp_path, rng):
    table = load(tmp_path, {name: rng.integers(18, 90, 300) for name in "abcdef"})
    columns = [c for _ in range(10) for c in learn(table, rng.normal).schema.columns if c.bins]
    assert len(columns) > 40 and all(c.maximum < 512 for c in columns)


@pytest.mark.parametrize(
    ("first", "rest", "words"),
    [
        ("Anna Meier,unknown,F", "P{0}x,{0},F", "not certain that the line"),
        ("Anna Meier,Huntington", "P{0}x,flu", "not certain that the line"),
        ("ward,town\nward,x", "a,b", "is a record and no header"),
        ("ward,age,", "a,{0},", None),
        ("ward,age,\nb,1,Huntington", "a,{0},", "no name and is nearly empty"),
        ("Anna Meier,Huntington,AB,Bern", "P{0}x,flu,A,Chur", "not certain that the line"),
        ("Anna Price,Type 2,Ward B", "P{0}x,flu,A", "not certain that the line"),
        (
            "Anna Meier,refused,not measured,unknown,Huntington",
            "P{0}x,{0},{0},1,flu",
            "not certain",
        ),
        ("Anna Meier,forty,twelve", "P{0}x,{0},{0}", "not certain that the line"),
        ("anna_m,rare_disease", "user_{0},common_cold", "not certain that the line"),
        ("Ort,Alter,Gewicht,Datum", "a,{0},{0}.5,2024-01-31", None),
        ("First Name,diagnosis,blood_group,HbA1c", "P{0}x,flu,A,high", None),
        ("q1,q2,q3", "yes,no,no", None),
        ("1,a b,c", "{0},a;b,c", "could part its columns"),
    ],
)
def test_a_layout_that_one_row_could_sway_is_refused(tmp_path, first, rest, words):
    (tmp_path / "t.csv").write_text("\n".join([first, *map(rest.format, range(60))]))
    source = user_tables.load(tmp_path / "t.csv", TableOptions()).source
    if words:
        with pytest.raises(InputError, match=words):
            certainty.check_layout(source)
    else:
        certainty.check_layout(source)
