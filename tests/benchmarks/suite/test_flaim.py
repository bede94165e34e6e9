import itertools
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import fedgenbench as fgb
from fedgenbench.benchmarks import rerun, sample
from fedgenbench.benchmarks.metrics import tables, written_values
from fedgenbench.data.tables import federations
from fedgenbench.data.tables.columns import Number
from fedgenbench.federated.privacy.noise import ReleaseNoise


def smoke(output_dir, generator, dataset="synthfs", **settings):
    options = {"preset": "smoke", "dataset": dataset, "output_dir": output_dir}
    done = fgb.run("flaim", generator, settings=settings, **options)
    assert [result.error for result in done] == [None] * len(done)
    return {result.generator: result for result in done}


@pytest.mark.slow
@pytest.mark.all_cores
def test_every_row_runs_offline_and_says_whether_it_is_private(tmp_path):
    names = (
        "aim,distaim,naive_flaim,augflaim_private,pooled_aim,random_marginals,independent,local_aim"
    )
    rows = smoke(
        tmp_path, f"{names},dp_ctgan,augflaim_oracle,real_data", **{"synthetic.rows": 4500}
    )
    for name in names.split(","):
        privacy = rows[name].privacy
        assert (privacy["epsilon"], privacy["delta"], privacy["unit"]) == (1, 1e-5, "row")
        rho = 0.0359257 if name in ("random_marginals", "independent") else 0.0305566
        assert sum(line["rho"] for line in privacy["spent"]) == pytest.approx(rho, rel=1e-5)
    for name in ("augflaim_oracle", "real_data"):
        assert rows[name].privacy is None and "NOT PRIVATE" in rows[name].provenance["notes"][0]
    copy, private = rows["real_data"].metrics, rows["aim"].metrics
    assert copy["workload_error"] == pytest.approx(0) and copy["membership_auc"] > 0.99
    assert abs(private["membership_auc"] - 0.5) < 0.05
    assert rows["local_aim"].communication["bytes_up"] > rows["aim"].communication["bytes_up"] == 0
    assert "no likelihood" in rows["dp_ctgan"].metric_notes["nll"]


def test_scores_against_pandas_and_scikit_learn():
    rng = np.random.default_rng(0)
    clients = [rng.integers([2, 3, 2 + i], size=(count, 3)) for i, count in enumerate((5, 0, 30))]
    everyone, sizes = np.concatenate(clients), (2, 3, 2**21)

    def error(rows, q):
        ours, theirs = (
            pd.DataFrame(part).value_counts(list(q), normalize=True) for part in (rows, everyone)
        )
        return ours.sub(theirs, fill_value=0).abs().sum()

    every = [q for order in (1, 2, 3) for q in itertools.combinations(range(3), order)]
    expected = np.array([[error(rows, q) for q in every] for rows in clients[::2]])
    np.testing.assert_allclose(
        [tables.marginal_error(everyone, clients[0], sizes, q) for q in every], expected[0]
    )
    np.testing.assert_allclose(tables.heterogeneity(clients, sizes), expected.mean(axis=1) / 2)
    labels, chances = rng.integers(3, size=50), rng.dirichlet([1, 1, 1], 50)
    assert tables.auc(labels, chances) == pytest.approx(
        metrics.roc_auc_score(labels, chances, multi_class="ovo")
    )
    one_class = tables.label_predictor(np.zeros((9, 3), int), 0, 2)
    assert tables.auc(everyone[:, 0], one_class(everyone)) == 0.5


def test_columns_that_do_not_correlate_at_all_have_a_pair_trend():
    def table(*numbers):
        columns = [Number(name, values=[0, 1]) for name in "ab"]
        return written_values.Written(columns, np.array(numbers), np.array(numbers, float))

    real = table([0, 0], [0, 1], [1, 0], [1, 1])
    assert written_values.pair_trends(real, table([0, 0], [1, 1])) == pytest.approx(0.5)


@pytest.fixture
def sites(tmp_path):
    rng, folder = np.random.default_rng(0), tmp_path / "sites"
    folder.mkdir()
    for name, count, mean in (("north", 900, 40), ("south", 600, 65), ("new", 0, 0)):
        age = rng.normal(mean, 9, count).round().astype(int)
        days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=count), "D")
        columns = {
            "person": [f"{name}-{i // 3}" for i in range(count)],
            "age": age,
            "ward": rng.choice(["007", "=A1", ""], count),
            "seen": days.strftime("%d.%m.%Y"),
            "ill": np.where(age > 50, "yes", "no"),
        }
        pd.DataFrame(columns).to_csv(folder / f"{name}.csv", index=False)
    return folder


@pytest.mark.slow
def test_real_sites_get_their_own_table_back_and_a_score_each(sites, tmp_path):
    settings = {"label": "ILL", "epsilon": 30, "person_column": "person", "rows_per_person": 2}
    rows = smoke(tmp_path, None, sites, **settings, **{"model.iterations": 60})
    ours, alone = rows["mixture_aim"], rows["local_aim"]
    assert ours.settings["federation.participation"] == 1 and ours.metrics["auc"] > 0.9
    assert (ours.privacy["unit"], ours.privacy["rows_per_unit"]) == ("person", 2)
    assert ours.privacy["not_covered"] == [] and "learnt schema" in ours.metric_notes["nll"]
    assert any(note.startswith("500 rows beyond") for note in ours.provenance["notes"])
    assert alone.metrics["site_workload_error/south"] < ours.metrics["site_workload_error/south"]
    assert "too few rows" in ours.metric_notes["site_auc/new"]

    assert sample.main([str(ours.folder), "--count=200", f"--output={tmp_path}/more.csv"]) == 0
    for path in (ours.folder / "synthetic.csv", tmp_path / "more.csv"):
        made = pd.read_csv(path, dtype=str, keep_default_na=False)
        assert list(made) == ["person", "age", "ward", "seen", "ill"]
        assert set(made["ward"]) == {"007", "'=A1", ""} and made["person"].is_unique
        assert pd.to_datetime(made["seen"], format="%d.%m.%Y").dt.year.eq(2024).mean() > 0.95
        assert 40 < made["age"].astype(int).mean() < 60


@pytest.mark.slow
def test_a_run_is_made_again_after_its_schema_has_gone(sites, tmp_path, capsys):
    learnt = smoke(tmp_path, "independent", sites)["independent"].folder / "schema.toml"
    schema = tmp_path / "mine.toml"
    schema.write_bytes(content := f"# Ours.\n{learnt.read_text()}".encode("utf-8-sig"))
    (first,) = smoke(tmp_path, "independent", sites, schema=str(schema), noise="seeded").values()
    schema.unlink()
    capsys.readouterr()
    assert rerun.main([str(first.folder), f"--output_dir={tmp_path}/again"]) == 0
    assert {line.split()[-1] for line in capsys.readouterr().out.splitlines()[2:]} == {"equal"}
    (kept,) = tmp_path.glob("again/flaim/*/inputs/table.schema")
    assert kept.read_bytes() == content


@pytest.mark.slow
@pytest.mark.parametrize("content", ["a\nx\n", "a,b\n1,x\n2,x\n3,y\n"])
def test_tiny_tables_work(tmp_path, content):
    (tmp_path / "tiny.csv").write_text(content)
    for result in smoke(tmp_path, None, tmp_path / "tiny.csv").values():
        assert (
            0 <= result.metrics["workload_error"] <= 2 and "no label" in result.metric_notes["auc"]
        )


def test_too_many_cells_are_refused_before_any_is_allocated(tmp_path):
    lines = [",".join([f"k{i % 400}k"] * 3) for i in range(800)]
    (tmp_path / "wide.csv").write_text("\n".join(["a,b,c", *lines]))
    with pytest.raises(fgb.InputError, match=r"a \(400\) × b \(400\) × c \(400\)"):
        smoke(tmp_path, "aim", tmp_path / "wide.csv")


@pytest.mark.slow
def test_a_release_spends_once_whatever_happens_and_keeps_a_total(sites, tmp_path, monkeypatch):
    def released(output, generator="augflaim_private", dataset=sites, **more):
        return smoke(tmp_path / output, generator, dataset, release=True, **more)

    for generator, words in (
        ("aim,mst", "one generator"),
        ("augflaim_oracle", "cannot make a release"),
    ):
        with pytest.raises(fgb.InputError, match=words):
            released("first", generator)

    gaussian, answers = ReleaseNoise.gaussian, {}

    def crash_once(self, values, sigma, key):
        answer = gaussian(self, values, sigma, key)
        fresh = key not in answers
        np.testing.assert_array_equal(answers.setdefault(key, answer), answer)
        if fresh and len(answers) == 7:
            raise KeyboardInterrupt
        return answer

    with monkeypatch.context() as patch:
        patch.setattr(ReleaseNoise, "gaussian", crash_once)
        with pytest.raises(KeyboardInterrupt):
            released("first")
        (first,) = released("first").values()
    assert first.seed is None and first.privacy["not_covered"] == []
    assert first.privacy["table_total"]["releases"] == 1
    assert json.loads((first.folder / "privacy.json").read_text())["epsilon"] == 1
    assert all((first.folder / name).exists() for name in first.privacy["safe_to_share"])
    assert "result.json" not in first.privacy["safe_to_share"] and first.metrics["nll"] is None

    moved = sites.rename(tmp_path / "moved")
    (second,) = released("second", dataset=moved, total_epsilon=2).values()
    assert second.metrics["workload_error"] != first.metrics["workload_error"]
    assert second.privacy["table_total"]["releases"] == 2
    assert second.privacy["table_total"]["epsilon"] == pytest.approx(1.6, abs=0.01)
    Path(os.environ["XDG_DATA_HOME"], "fedgenbench/releases.json").write_text("{")
    with pytest.raises(fgb.InputError, match="record of earlier releases"):
        released("third", dataset=moved)


class NoisyColumns(fgb.Protocol):
    def round(self, state, federation):
        sizes, ledger = self.spec.sizes, federation.ledger
        step = ledger.gaussian("columns", (len(sizes) / (2 * ledger.budget.rho)) ** 0.5, len(sizes))
        counts = federation.sum(
            lambda client, _: [
                np.bincount(c, minlength=n) for c, n in zip(client.examples.T, sizes, strict=True)
            ]
        )
        return [step.add_noise(part, federation.members).clip(1e-9) for part in counts]

    def sample_rows(self, state, count, rng):
        return np.stack(
            [rng.choice(len(part), count, p=part / part.sum()) for part in state], axis=1
        )


class Noiseless(NoisyColumns):
    def round(self, state, federation):
        return [np.ones(size) for size in self.spec.sizes]


@pytest.mark.slow
def test_a_plug_in_is_private_only_if_it_draws_from_the_ledger(tmp_path):
    noisy, plain = smoke(tmp_path, [NoisyColumns, Noiseless]).values()
    assert noisy.privacy["spent"][0]["uses"] == 10 and plain.privacy is None
    assert noisy.metrics["workload_error_1way"] < plain.metrics["workload_error_1way"] / 3


@pytest.mark.slow
def test_a_skewed_column_keeps_its_deciles_and_rows_come_under_conditions(tmp_path, capsys):
    rng = np.random.default_rng(0)
    rare = np.arange(3000) < 30
    cost = (rng.lognormal(4, 1.2, 3000) * np.where(rare, 30, 1)).round(2)
    pd.DataFrame({"kind": np.where(rare, "rare", "usual"), "cost": cost}).to_csv(
        tmp_path / "costs.csv", index=False
    )
    rows = smoke(
        tmp_path, "pooled_aim,local_aim", tmp_path / "costs.csv", epsilon=1000, final_iterations=300
    )
    for result in rows.values():
        made = pd.read_csv(result.folder / "synthetic.csv").cost
        levels = [0.1, 0.5, 0.9]
        assert made.quantile(levels).tolist() == pytest.approx(np.quantile(cost, levels), rel=0.2)
        drawn = fgb.sample(result.folder, 300, where={"kind": "usual", "cost": "50.5..60"})
        assert set(drawn["kind"]) == {"usual"} and len(drawn["cost"]) == 300
        assert pd.Series(drawn["cost"], dtype=float).between(50.5, 60).all()

    folder, output = str(rows["pooled_aim"].folder), f"--output={tmp_path}/rare.csv"
    assert sample.main([folder, "--where=kind=rare", "--where=kind=usual", output]) == 2
    assert "once for a column" in capsys.readouterr().err
    assert sample.main([folder, "--where=kind=rare", "--count=500", output]) == 0
    assert pd.read_csv(tmp_path / "rare.csv").cost.median() > 5 * np.median(cost)


def test_k_marginal_gives_nists_figures_for_real_subsamples(real_data):
    table = federations.load("nist_acs_ten", real_data("nist_acs").parent)
    assert (len(table.rows), len(table.site_names)) == (27_253, 20)
    rng = np.random.default_rng(0)
    numbers = table.schema.numbers(table.rows, rng, table.amounts)
    real = written_values.Written(table.schema.modelled, table.rows, numbers)

    def score(share):
        part = real.rows(rng.permutation(len(real))[: round(share * len(real))])
        return tables.k_marginal(*written_values.by_percentile(real, part))

    means = [np.mean([score(share) for _ in range(5)]) for share in (0.1, 0.2, 0.4)]
    assert means == pytest.approx([969, 977, 987], abs=2.5)


def test_the_real_federations_are_read_whole(real_data):
    census = federations.load("nist_acs", real_data("nist_acs").parent)
    written = pd.read_csv(real_data("nist_acs/national2019.csv"), dtype=str)
    rng = np.random.default_rng(0)
    cells = census.schema.texts(
        census.rows, census.schema.numbers(census.rows, rng, census.amounts)
    )
    assert ["PUMA", *cells] == list(written)
    industries = cells.pop("INDP")
    assert set(industries) <= set(written["INDP"]) and (industries != written["INDP"]).sum() == 21
    for name, texts in cells.items():
        ours, theirs = (pd.to_numeric(x, errors="coerce") for x in (texts, written[name]))
        np.testing.assert_allclose(ours, theirs, atol=0.5)

    heart = federations.load("heart", real_data("heart").parent)
    assert np.bincount(heart.sites).tolist() == [303, 294, 123, 200]
    ill = np.bincount(heart.sites, heart.rows[:, -1]) / np.bincount(heart.sites)
    assert ill == pytest.approx([0.46, 0.36, 0.93, 0.74], abs=0.006)


@pytest.mark.slow
def test_a_metric_gets_the_real_numbers_as_they_were_written(tmp_path):
    cost = np.random.default_rng(0).uniform(1, 900, 400).round(2)
    pd.DataFrame({"kind": ["a", "b"] * 200, "cost": cost}).to_csv(tmp_path / "t.csv", index=False)

    def known(synthetic, real, train):
        return sorted(map(float, [*real["cost"], *train["cost"]])) == sorted(cost)

    options = {"dataset": tmp_path / "t.csv", "preset": "smoke", "output_dir": tmp_path}
    metric = fgb.Metric("known", "higher", "", known, takes=["tables"])
    (result,) = fgb.run("flaim", "independent", metrics=[metric], **options)
    assert result.metrics["known"] == 1


@pytest.mark.slow
def test_coarse_bins_are_named_and_the_inputs_punctuation_comes_back(tmp_path):
    cost = np.random.default_rng(0).lognormal(4, 1.8, 600).round(2)
    frame = pd.DataFrame({"kind": ["v1.5", "b"] * 300, "cost": cost})
    frame.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    (tmp_path / "coarse.toml").write_text(
        'format_version = 1\n[[column]]\nname = "cost"\nkind = "number"\ndecimals = 2\n'
        f"minimum = 0\nmaximum = {cost.max()}"
    )
    declared = {"schema": str(tmp_path / "coarse.toml"), "decimal": "comma"}
    options = {"dataset": tmp_path / "t.csv", "punctuation": "input", "epsilon": 1000}
    good, coarse = (
        smoke(tmp_path, "independent", noise="seeded", final_iterations=300, **options, **more)[
            "independent"
        ]
        for more in ({}, declared)
    )
    assert coarse.metrics["workload_error_1way"] < 0.1
    assert (
        good.metrics["column_distance/cost"] < 0.08 < 0.2 < coarse.metrics["column_distance/cost"]
    )
    assert not any("cost" in note for note in good.provenance["notes"])
    notes = " ".join(coarse.provenance["notes"])
    assert "badly under independent: cost." in notes and "bins of cost are too coarse" in notes

    assert sample.main([str(good.folder), f"--output={tmp_path}/more.csv"]) == 0
    for path in good.folder / "synthetic.csv", tmp_path / "more.csv":
        made = pd.read_csv(path, sep=";", decimal=",")
        assert set(made["kind"]) == {"v1.5", "b"}
        assert made["cost"].median() == pytest.approx(np.median(cost), rel=0.2)

    # Samples from elsewhere are scored by their own numbers, whatever the bins.
    options = {"dataset": tmp_path / "t.csv", "settings": declared, "output_dir": tmp_path}
    copy = fgb.evaluate(samples=tmp_path / "t.csv", benchmark="flaim", name="copy", **options)
    assert copy.metrics["column_distance/cost"] < 0.03


@pytest.mark.slow
def test_fedtabdiff_learns_how_columns_go_together(tmp_path):
    kinds = np.random.default_rng(0).integers(3, size=600)
    columns = {"a": kinds, "b": (kinds + 1) % 3, "label": kinds == 0}
    pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False)
    settings = {"label": "label", "rounds": 12, "local_steps": 20, "learning_rate": 0.02}
    settings |= {
        "private": False,
        "steps": 16,
        "clients": 2,
        "participation": 1,
        "partition": "iid",
    }
    (result,) = smoke(tmp_path, "fedtabdiff", tmp_path / "t.csv", **settings).values()
    made = pd.read_csv(result.folder / "synthetic.csv")
    assert ((made.a + 1) % 3 == made.b).mean() > 0.85 and result.metrics["auc"] == 1
    assert result.privacy is None and not (result.folder / "schema.toml").exists()
    (tmp_path / "t.csv").unlink()
    assert set(fgb.sample(result.folder, 50)["a"]) == {"0", "1", "2"}
