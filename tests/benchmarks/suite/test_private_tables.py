"""On a user's table, one person more or less shows nowhere but through the noise."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import export, registry
from fedgenbench.benchmarks.checks import audit
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.suite.flaim import coding
from fedgenbench.data.tables import clustering
from fedgenbench.data.tables.learning import counting, tables
from fedgenbench.data.tables.learning.learner import Allowance

ROWS = 1500
SEEDED = {"noise": "seeded"}


@pytest.fixture
def visits():
    rng = np.random.default_rng(0)
    days = np.datetime64("2024-01-01") + rng.integers(300, size=ROWS)
    columns = {
        "clinic": rng.choice(["north", "south"], ROWS),
        "finding": rng.choice(["flu", "cold"], ROWS),
        "pay": rng.integers(2000, 5000, ROWS),
        "seen": days,
    }
    return pd.DataFrame(columns).astype(str)


def saved(frame, path):
    path.parent.mkdir(exist_ok=True)
    frame.to_csv(path, index=False)
    return path


def run(path, generator="independent", **settings):
    options = {"dataset": path, "preset": "smoke", "output_dir": path.parent / "runs"}
    (result,) = fgb.run("flaim", generator, settings={"synthetic.rows": 0} | settings, **options)
    assert result.error is None
    return result


def plan(path, generator="independent", **settings):
    flaim = registry.find_benchmark("flaim")
    return planning.plan(flaim, [generator], "smoke", [0], [settings], str(path), None)[0]


@pytest.mark.slow
def test_one_odd_row_leaves_no_trace_in_the_schema_the_size_or_the_clients(visits, tmp_path):
    odd = pd.DataFrame(
        [["island", "Huntington", "1234567.891", "1931-05-06 07:08"]], columns=list(visits)
    )
    seen = []
    for name, frame in ("without", visits), ("with", pd.concat([odd, visits])):
        result = run(saved(frame, tmp_path / f"{name}.csv"), client_column="clinic", **SEEDED)
        columns = tomllib.loads((result.folder / "schema.toml").read_text())["column"]
        made = pd.read_csv(result.folder / "synthetic.csv")
        seen.append(
            {
                "forms": [(c["kind"], c.get("decimals"), c.get("format")) for c in columns],
                "findings": set(made["finding"]),
                "extremes": (columns[1]["maximum"] < 6000, columns[2]["minimum"].year > 2000),
                "size is exact": len(made) == len(frame),
                "clients": clients(result),
            }
        )
        assert len(made) == pytest.approx(ROWS, rel=0.1)
    assert seen[0] == seen[1]
    assert seen[1]["findings"] == {"flu", "cold"} and not seen[1]["size is exact"]
    first = result.privacy["spent"][0]
    assert (first["what"], first["delta"]) == ("the schema", 5e-6)
    assert sum(line["rho"] for line in result.privacy["spent"]) == pytest.approx(
        result.privacy["rho"]
    )


def clients(result):
    return round(result.communication["bytes_up"] / result.metrics["bytes_up_per_client"])


@pytest.mark.parametrize("settings", [[], ["--set=label=finding"]])
def test_one_more_row_moves_no_other_to_another_side_or_client(visits, tmp_path, settings):
    def dealt(name, frame):
        request = ["--benchmark=flaim", f"--dataset={saved(frame, tmp_path / f'{name}.csv')}"]
        assert (
            export.main([*request, "--preset=smoke", *settings, f"--output={tmp_path / name}"]) == 0
        )
        parts = (tmp_path / name).glob("train/*.csv")
        return {(part.name, line) for part in parts for line in part.read_text().splitlines()}

    first = visits[:1].assign(finding="asthma")
    without, present = dealt("without", visits), dealt("with", pd.concat([first, visits]))
    assert len(present ^ without) <= 1 and len(without) == pytest.approx(0.9 * ROWS, rel=0.04)
    assert not (tmp_path / "with/schema.toml").exists()


def test_a_first_record_never_becomes_the_names(visits, tmp_path):
    path = tmp_path / "t.csv"
    visits[["finding", "pay"]].to_csv(path, index=False, header=False)
    assert plan(path).data.spec.names == ("column_1", "column_2")
    path.write_text("Huntington,refused\n" + path.read_text())
    with pytest.raises(fgb.InputError, match=r"table\.header=yes or no"):
        plan(path)


def test_persons_with_several_rows_stop_a_run_until_it_says_how_to_count(visits, tmp_path):
    path = saved(visits.assign(patient_id=np.arange(ROWS) // 6), tmp_path / "t.csv")
    with pytest.raises(fgb.InputError, match=r"one has 6 rows.*person_column=patient_id"):
        plan(path)
    with pytest.raises(fgb.InputError, match=r"up to 6 rows.*rows_per_person"):
        plan(path, person_column="patient_id")
    assert "--set=privacy.unit=row" in plan(path, unit="row").command
    job = plan(path, person_column="patient_id", rows_per_person=2)
    assert job.privacy.unit == "person" and len(job.data.train) + len(job.data.held_out) == 500
    assert len(job.data.held_out) % 2 == 0


def test_sites_that_number_their_own_patients_keep_them_all(visits, tmp_path):
    for name, part in ("north", visits[:300]), ("south", visits[300:600]):
        saved(part.assign(no=range(1, 301)), tmp_path / f"sites/{name}.csv")
    with pytest.raises(fgb.InputError, match="person_ids=by_site"):
        plan(tmp_path / "sites", person_column="no")
    apart = plan(tmp_path / "sites", person_column="no", person_ids="by_site").data
    assert len(apart.train) + len(apart.held_out) == 600
    same = plan(tmp_path / "sites", person_column="no", person_ids="shared", rows_per_person=1)
    assert "most of those at south" in same.data.notes[-1]


COPIES = {
    "south.tsv": lambda rows: rows[:10],
    "south (1).csv": lambda rows: rows[:300],
    "one more.csv": lambda rows: rows[:301],
    "shuffled.csv": lambda rows: rows[1:300].sample(frac=1, random_state=0),
    "all.csv": lambda rows: rows.sort_values(list(rows)),
    "overlap.csv": lambda rows: rows[200:400],
}


@pytest.mark.parametrize("name", COPIES)
@pytest.mark.parametrize("coarse", [False, True])
def test_a_site_that_was_saved_twice_is_refused(visits, tmp_path, name, coarse):
    """With coarse values, each row has many equals by chance."""
    rows = visits.assign(pay=visits["pay"].str[2], seen="2024-01-01") if coarse else visits
    saved(rows[:300], tmp_path / "sites/south.csv")
    saved(rows[300:], tmp_path / "sites/north.csv")
    plan(tmp_path / "sites")
    saved(COPIES[name](rows), tmp_path / "sites" / name)
    with pytest.raises(fgb.InputError, match="one site saved twice"):
        plan(tmp_path / "sites")


def test_a_copy_is_found_in_another_format_and_under_another_sites_name(visits, tmp_path):
    saved(visits, tmp_path / "sites/a.csv")
    saved(visits.assign(pay=visits["pay"] + ".0")[::-1], tmp_path / "sites/b.csv")
    twice = saved(pd.concat([visits.assign(clinic=name) for name in "ab"]), tmp_path / "t.csv")
    for path, settings in (tmp_path / "sites", {}), (twice, {"client_column": "clinic"}):
        with pytest.raises(fgb.InputError, match="one site saved twice"):
            plan(path, **settings)


@pytest.mark.parametrize(
    ("cells", "settings", "words"),
    [
        (["home", "died"], {}, r"values of outcome.*identifiers=outcome"),
        (["2", "5"], {}, r"values of outcome.*identifiers=outcome"),
        (["home", "ward", "died"], {"label": "outcome"}, "share died of the label"),
        (["1", "2", "7"], {"label": "outcome"}, "share 7 of the label"),
    ],
)
def test_a_release_that_would_lose_a_column_or_a_label_is_refused(
    visits, tmp_path, cells, settings, words
):
    outcome = [*np.resize(cells[:-1], ROWS - 25), *cells[-1:] * 25]
    path = saved(visits.assign(outcome=outcome), tmp_path / "t.csv")
    with pytest.raises(fgb.InputError, match=words):
        plan(path, release=True, **settings)
    plan(path, release=True, identifiers="outcome")
    plan(path, release=True, epsilon=30, **settings)


def test_a_column_to_keep_must_exist_and_survive_the_learning(visits, tmp_path):
    path = saved(visits.assign(job=[f"job{i % 60}x" for i in range(ROWS)]), tmp_path / "t.csv")
    plan(path, "mixture_aim", release=True)
    for keep, words in ("jobs", "not among the modelled"), ("job", "job, which training.keep"):
        with pytest.raises(fgb.InputError, match=words):
            plan(path, "mixture_aim", release=True, keep=keep)


def test_a_release_stops_on_what_it_would_misread(visits, tmp_path):
    path, schema = tmp_path / "t.csv", tmp_path / "s.toml"
    visits.replace("flu", "грипп").to_csv(path, index=False, encoding="cp1251")
    with pytest.raises(fgb.InputError, match=r"not UTF-8.*table\.encoding"):
        plan(path, release=True)
    assert "грипп" in plan(path, release=True, encoding="cp1251").data.schema.columns[1].categories

    saved(visits[:1200], tmp_path / "sites/a.csv")
    saved(visits[1200:].replace({"flu": "J11", "cold": "J00"}), tmp_path / "sites/b.csv")
    with pytest.raises(fgb.InputError, match=r"share no value of finding.*Nothing was spent"):
        plan(tmp_path / "sites", release=True)

    saved(visits[1200:].assign(pay=visits["pay"] + "00"), tmp_path / "sites/b.csv")
    schema.write_text(
        'format_version = 1\n[[column]]\nname="pay"\nkind="number"\n'
        "minimum=0\nmaximum=4500\ndecimals=0"
    )
    plan(saved(visits, path), release=True, schema=str(schema))
    with pytest.raises(fgb.InputError, match=r"b\.csv, line 2, column pay.*beyond the schema's"):
        plan(tmp_path / "sites", release=True, schema=str(schema))


@pytest.mark.slow
def test_a_learnt_schema_is_paid_for_when_it_is_given_again(visits, tmp_path):
    path = saved(visits.assign(who=range(ROWS)), tmp_path / "t.csv")
    first = run(path, auc=False)
    given = {"schema": str(first.folder / "schema.toml")}
    release = run(path, release=True, **given)
    learnt, charged = (result.privacy["spent"][0] for result in (first, release))
    assert (charged["rho"], charged["delta"]) == (learnt["rho"], learnt["delta"])
    for settings, words in ({"epsilon": 0.5}, "larger ε"), ({"person_column": "who"}, "each row"):
        with pytest.raises(fgb.InputError, match=words):
            plan(path, **given, **settings)

    published = {"schema": str(release.folder / "share/schema.toml"), "epsilon": 0.5}
    assert coding.unpaid(plan(path, **published)) is None
    with pytest.raises(fgb.InputError, match="larger ε"):
        plan(saved(visits.assign(who=range(ROWS)), tmp_path / "other.csv"), **published)

    seeded = {"schema": str(run(path, auc=False, **SEEDED).folder / "schema.toml")}
    plan(path, **seeded, **SEEDED)
    with pytest.raises(fgb.InputError, match="seeded noise"):
        plan(path, **seeded)


@pytest.mark.parametrize(
    ("generator", "settings", "words"),
    [
        ("independent", {"partition": "cluster"}, "one row can move others"),
        ("independent", {"release": True, "epsilon": 0.01}, "too few rows share the values of"),
        ("dp_ctgan", {"unit": "client"}, "needs real sites"),
        ("dp_ctgan", {"unit": "client", "client_column": "clinic"}, "no schema can be learnt"),
    ],
)
def test_what_cannot_keep_its_promise_is_refused_in_planning(
    visits, tmp_path, monkeypatch, generator, settings, words
):
    monkeypatch.setattr(clustering, "cluster", lambda rows, count, seed: rows[:, 0] % count)
    with pytest.raises(fgb.InputError, match=words):
        plan(saved(visits, tmp_path / "t.csv"), generator, **settings)


def test_a_schema_that_was_read_off_the_data_is_refused(visits, tmp_path):
    (schema := tmp_path / "schema.toml").write_text(
        'format_version = 1\ninferred = true\n[[column]]\nname = "pay"\nkind = "identifier"'
    )
    with pytest.raises(fgb.InputError, match="read off the data"):
        plan(saved(visits, tmp_path / "t.csv"), schema=str(schema))


def test_sites_whose_cells_a_vote_would_misread_are_refused(tmp_path):
    amounts = np.random.default_rng(0).uniform(1, 9, 800)
    saved(pd.DataFrame({"age": 30, "cost": amounts.round(2)}), tmp_path / "sites/a.csv")
    lines = (f"30;{amount:.3f}".replace(".", ",") for amount in [0.5, *amounts[:40]])
    (tmp_path / "sites/b.csv").write_text("\n".join(["age;cost", *lines]))
    with pytest.raises(fgb.InputError, match=r"b\.csv, line 3, column cost.*only other rows"):
        plan(tmp_path / "sites")


@pytest.mark.slow
def test_what_a_learnt_schema_loses_shows_in_the_scores_and_is_said(visits, tmp_path):
    path = saved(visits.assign(town=[f"town {n % 30}x" for n in range(ROWS)]), tmp_path / "t.csv")
    result = run(path, **SEEDED)
    assert (
        result.metrics["column_distance/town"] > 0.99 > 10 * result.metrics["column_distance/pay"]
    )
    assert any("all values of town," in note for note in result.provenance["notes"])
    again = fgb.evaluate(result.folder, settings={"auc": False})
    assert again.metrics["k_marginal"] == result.metrics["k_marginal"]
    options = {"dataset": path, "preset": "smoke", "settings": {"synthetic.rows": 0}}
    file = result.folder / "synthetic.csv"
    external = fgb.evaluate(samples=file, benchmark="flaim", output_dir=tmp_path / "e", **options)
    assert external.metrics["k_marginal"] == pytest.approx(result.metrics["k_marginal"], abs=5)
    path.unlink()
    assert set(fgb.sample(result.folder, 99, where={"finding": "flu"})["finding"]) == {"flu"}


@pytest.mark.slow
def test_a_release_and_its_later_samples_obey_the_rules(visits, tmp_path):
    pay = visits["pay"].astype(int)
    rows = visits.assign(tax=(pay - 999).where(visits["finding"] == "flu"), twice=2 * pay)
    (schema := tmp_path / "s.toml").write_text(
        "format_version = 3\n"
        'column = [{name="twice", kind="number", decimals=0, formula="2*pay"}]\n'
        'rule = [{order=["tax", "pay"]}, {filled="tax", only_if={finding="flu"}}]'
    )
    result = run(saved(rows, tmp_path / "t.csv"), schema=str(schema), release=True, epsilon=5)
    later = fgb.sample(result.folder, 50, where={"finding": "flu"})
    for made in pd.read_csv(result.folder / "share/synthetic.csv"), pd.DataFrame(later):
        tax, pay, twice = (pd.to_numeric(made[name]) for name in ("tax", "pay", "twice"))
        assert list(made) == list(rows) and (twice == 2 * pay).all() and not (tax > pay).any()
        assert set(made["finding"][tax.notna()]) == {"flu"}


def test_the_audit_catches_a_schema_that_leaks(monkeypatch):
    allowance = Allowance(0.0285, 5e-6, 3)
    assert "prove only ε ≥ 0" in audit.check_learning(allowance, 1.0)
    honest = tables.learn

    def exact_bounds(table, *others):
        return honest(table, *others)._replace(schema=table.schema)

    faults = (tables, "learn", exact_bounds), (counting, "sigma_of", lambda rho: rho**-0.5 / 3)
    for fault in faults:
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="one person away"):
            patch.setattr(*fault)
            audit.check_learning(allowance, 1.0)
