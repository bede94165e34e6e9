"""On a user's table, one person more or less shows nowhere but through the noise."""

import tomllib

import numpy as np
import pandas as pd
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import export, registry
from fedgenbench.benchmarks.checks import audit
from fedgenbench.benchmarks.execution import planning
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


@pytest.mark.parametrize(("name", "rows"), [("south.tsv", 299), ("south (1).csv", 300)])
def test_a_site_that_was_saved_twice_is_refused(visits, tmp_path, name, rows):
    saved(visits[:300], tmp_path / "sites/south.csv")
    saved(visits[300:], tmp_path / "sites/north.csv")
    plan(tmp_path / "sites")
    saved(visits[:rows], tmp_path / "sites" / name)
    with pytest.raises(fgb.InputError, match="one site saved twice"):
        plan(tmp_path / "sites")


@pytest.mark.parametrize(
    ("generator", "settings", "words"),
    [
        ("independent", {"partition": "cluster"}, "one row can move others"),
        ("independent", {"release": True, "epsilon": 0.01}, "too few rows share all values of"),
        ("independent", {"coding": 1}, "for built-in tables"),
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
    assert any("all values of town" in note for note in result.provenance["notes"])
    again = fgb.evaluate(result.folder, settings={"auc": False})
    assert again.metrics["k_marginal"] == result.metrics["k_marginal"]
    options = {"dataset": path, "preset": "smoke", "settings": {"synthetic.rows": 0}}
    file = result.folder / "synthetic.csv"
    external = fgb.evaluate(samples=file, benchmark="flaim", output_dir=tmp_path / "e", **options)
    assert external.metrics["k_marginal"] == pytest.approx(result.metrics["k_marginal"], abs=5)
    path.unlink()
    assert set(fgb.sample(result.folder, 99, where={"finding": "flu"})["finding"]) == {"flu"}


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
