"""No written row breaks a schema's rules, as judged by pandas on the texts."""

import numpy as np
import pandas as pd
import pytest

from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import agreement, schema_file, user_tables
from fedgenbench.data.tables.learning import tables
from fedgenbench.data.tables.learning.learner import Allowance
from fedgenbench.data.tables.sources import TableOptions

ROWS = 1500
TOWNS = [[f"R{town // 3}", f"T{town}"] for town in range(12)]
RULES = f"""format_version = 3
column = [
  {{name = "total", kind = "number", decimals = 2, formula = "fee + 2 * `drug costs`"}},
  {{name = "weeks", kind = "number", decimals = 0, formula = "(left - came) // 7"}},
]
rule = [
  {{order = ["missed", "visits"]}},
  {{columns = ["region", "town"], allowed = {TOWNS}}},
  {{one_hot = ["h0", "h1", "h2"]}},
  {{filled = "missed", only_if = {{region = ["R0", "R1"], visits = "3..", fee = true}}}},
]
"""


@pytest.fixture
def real():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(np.array(TOWNS)[rng.integers(12, size=ROWS)], columns=["region", "town"])
    rows[["h0", "h1", "h2"]] = rng.multinomial(1, [0.6, 0.3, 0.1], ROWS)
    rows["fee"], rows["drug costs"] = rng.uniform(5, 99, (2, ROWS)).round(2)
    rows["total"] = (rows.fee + 2 * rows["drug costs"]).round(2)
    rows["visits"] = rng.integers(1, 60, ROWS)
    rows["missed"] = rng.integers(rows.visits + 1)
    rows["missed"] = rows.missed.where((rows.region < "R2") & (rows.visits >= 3))
    rows["came"] = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(300, size=ROWS), "D")
    rows["left"] = rows.came + pd.to_timedelta(rng.integers(30, size=ROWS), "D")
    return rows.assign(weeks=(rows.left - rows.came).dt.days // 7)


def load(folder, rows, rules=RULES):
    rows.to_csv(folder / "t.csv", index=False)
    (folder / "s.toml").write_text(rules)
    table = user_tables.load(folder / "t.csv", TableOptions(schema=str(folder / "s.toml")))
    return table, agreement.broken_rules(table)


@pytest.mark.parametrize("rho", [None, 1.0, 1e-4])
def test_independent_columns_are_mended_and_keep_their_shares(tmp_path, real, rho):
    """With the least budget, the learnt columns have lost all their values."""
    (table, notes), rng = load(tmp_path, real), np.random.default_rng(1)
    schema = schema_file.from_text(schema_file.as_text(table.schema))
    if rho:
        schema = tables.learn(table, np.arange(ROWS), Allowance(rho, 1e-6), rng.normal).schema
    shuffled = rng.permuted(user_tables.encoded("", schema, table.source.files).rows, axis=0)
    texts = pd.DataFrame(schema.texts(*schema.obeying(shuffled, rng)))
    made = texts.apply(pd.to_numeric, errors="coerce")
    assert list(texts) == list(real) and not notes
    assert texts[["region", "town"]].apply(list, axis=1).isin(TOWNS).all()
    assert (made[["h0", "h1", "h2"]].sum(axis=1) == 1).all()
    np.testing.assert_allclose(made.total, made.fee + 2 * made["drug costs"])
    filled = texts.missed != ""
    assert ((texts.region < "R2") & (made.visits >= 3) & ~(made.missed > made.visits))[filled].all()
    if rho != 1e-4:
        days = (pd.to_datetime(texts.left) - pd.to_datetime(texts.came)).dt.days
        assert (made.weeks == days // 7).all() and days.min() >= 0
        # Two rules press on `missed`, so its largest values often find no place.
        for name, error in ("h2", 0.05), ("visits", 0.02), ("missed", 0.2):
            assert made[name].sum() == pytest.approx(real[name].sum(), rel=error)


def test_real_rows_that_break_a_rule_are_counted(tmp_path, real):
    real.loc[[3, 7], "total"] = 999
    assert load(tmp_path, real)[1] == [
        "2 real rows break the formula of total, as in t.csv, line 5. No synthetic row does."
    ]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("fee + 2", "fee - 2", "That is most of them"),
        ("fee + 2", "fees + 2", "names 'fees'"),
        ("fee + 2", "abs(fee) + 2", "only numbers, columns"),
        ('["missed", "visits"]', '["missed", "town"]', "only numbers, or only dates"),
        ('["missed", "visits"]', '["missed", "total"]', "'total', which is not among"),
        ('["missed", "visits"]', '["missed"]', "two or more columns"),
        ("{order", "{sort", "needs one of the keys"),
        ("only_if", "if", "takes the keys filled and only_if"),
        ('"R1"], visits', '"R9"], visits', "never holds 'R9'"),
        ("'T0']", "'T0', 'x']", "a cell for each"),
    ],
)
def test_a_faulty_rule_is_named(tmp_path, real, old, new, words):
    with pytest.raises(InputError, match=words):
        load(tmp_path, real[:60], RULES.replace(old, new))
