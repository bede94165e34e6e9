"""Scoring is apart from training: new metrics, `evaluate`, upgrades, and samples from elsewhere."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import evaluate, export, leaderboard, registry
from fedgenbench.benchmarks.core import provenance
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.registry import own_code
from fedgenbench.benchmarks.training.loop import Loop
from tests.benchmarks import faults

TESTS = Path(__file__).parents[2]
COINS = f"{TESTS}/benchmarks/plugin_generators.py:PixelCoins"
HONEST = f"{TESTS}/benchmarks/cheating_generators.py:Honest"
INK = fgb.Metric("ink", None, "", lambda made, real: made["images"].mean())


@pytest.fixture
def stages(monkeypatch):
    """The stages of which any round has been run."""
    seen, one_round = set(), Loop.one_round

    def spy(self, stage, *arguments):
        seen.add(stage)
        return one_round(self, stage, *arguments)

    monkeypatch.setattr(Loop, "one_round", spy)
    return seen


def smoke(folder, benchmark, generator, **options):
    return fgb.run(benchmark, generator, preset="smoke", output_dir=folder, **options)[0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_new_metric_or_way_of_scoring_trains_no_generator(tmp_path, stages, capsys):
    first = smoke(tmp_path, "fedssyn_dsprites", COINS)
    before = contents(first.folder)
    assert {"generator", "downstream", "scoring"} <= stages and first.timing["core_seconds"] > 0

    stages.clear()
    added = smoke(tmp_path, "fedssyn_dsprites", COINS, metrics=[INK])
    assert stages == {"synthesis"} and 0 < added.metrics["ink"] < 1
    assert added.metrics == first.metrics | {"ink": added.metrics["ink"]}
    assert (added.history(), added.communication) == (first.history(), first.communication)
    assert added.timing["core_seconds"] == first.timing["core_seconds"]
    assert (added.folder / "samples.png").exists()

    aside = fgb.evaluate(first.folder, generator=COINS, settings={"likelihood_images": 2})
    assert not {"generator", "downstream"} & stages and aside.metrics["nll"] != first.metrics["nll"]
    assert aside.metrics["accuracy"] == first.metrics["accuracy"]

    capsys.readouterr()
    assert leaderboard.main([str(tmp_path), "--format=json"]) == 0
    (board,) = json.loads(capsys.readouterr().out)["boards"]
    assert [row["name"] for row in board["rows"]] == ["PixelCoins"]

    settings = {"evaluation.images": 20, "downstream.rounds": 2}
    reused = smoke(tmp_path, "fedssyn_dsprites", COINS, settings=settings)
    assert "generator" not in stages and "downstream" in stages
    afresh = smoke(tmp_path / "afresh", "fedssyn_dsprites", COINS, settings=settings)
    assert (reused.metrics, reused.communication) == (afresh.metrics, afresh.communication)
    assert contents(first.folder) == before


def test_a_run_is_not_scored_with_other_code_than_trained_it(tmp_path):
    plugin = Path(shutil.copy(HONEST.partition(":")[0], tmp_path / "mine.py"))
    stored = smoke(tmp_path, "custom_images", f"{plugin}:Honest")
    plugin.write_text(plugin.read_text().replace("total + 1", "total + 2"))
    with pytest.raises(fgb.InputError, match="Honest has been edited"):
        fgb.evaluate(stored.folder, generator=f"{plugin}:Honest")
    kept = f"{stored.folder}/source/generator/mine.py:Honest"
    assert fgb.evaluate(stored.folder, generator=kept, metrics=[INK]).metrics["ink"] > 0


def test_a_metric_that_raised_is_tried_again_and_its_namesake_is_another(tmp_path, stages):
    (tmp_path / "m.py").write_text(
        "import pathlib, fedgenbench as fgb\n"
        "def times(n):\n"
        "    path = pathlib.Path(__file__).with_name('ref.txt')\n"
        "    return fgb.Metric('own', None, '', lambda a, b: n * int(path.read_text()))\n"
        "M, N = times(1), times(2)"
    )

    def scored(name):
        return smoke(tmp_path, "custom_images", HONEST, metrics=[f"{tmp_path}/m.py:{name}"])

    failed = scored("M")
    assert "FileNotFoundError" in failed.metric_notes["own"]
    stages.clear()
    (tmp_path / "ref.txt").write_text("7")
    mended = scored("M")
    assert (mended.folder, mended.metrics) == (failed.folder, failed.metrics | {"own": 7})
    assert mended.communication == failed.communication and "notes" not in mended.provenance
    assert scored("N").metrics["own"] == 14 and "generator" not in stages


@pytest.mark.slow
def test_a_release_draws_nothing_anew_for_a_metric_that_raised(tmp_path, stages):
    (tmp_path / "m.py").write_text(
        "import pathlib, fedgenbench as fgb\n"
        "PATH = pathlib.Path(__file__).with_name('ref.txt')\n"
        "M = fgb.Metric('own', None, '', lambda a, b: int(PATH.read_text()), ['tables'])"
    )
    stored = TESTS / "released/0.1.0"
    options = {"dataset": stored / "visits.csv", "metrics": [f"{tmp_path}/m.py:M"]}
    options["settings"] = {"schema": str(stored / "schema.toml"), "release": True, "auc": False}
    failed = smoke(tmp_path, "flaim", "independent", **options)
    shared = contents(failed.folder / "share")
    stages.clear()
    (tmp_path / "ref.txt").write_text("7")
    mended = smoke(tmp_path, "flaim", "independent", **options)
    assert (failed.metrics["own"], mended.metrics["own"]) == (None, 7)
    assert shared and contents(mended.folder / "share") == shared
    assert mended.privacy == failed.privacy and "generator" not in stages


def keys(generator="fedavg_vae", benchmark="custom_images", **settings):
    spec = registry.find_benchmark(benchmark)
    return planning.plan(spec, [generator], "smoke", [0], [settings], spec.offline_dataset, None)[
        0
    ].keys


def test_only_what_training_depends_on_changes_its_key():
    usual = keys()
    for settings in {"classifier_steps": 3}, {"synthetic.count": 9}, {"features": "random"}:
        assert keys(**settings).training == usual.training != keys(**settings).scoring
        assert keys(**settings).scoring != usual.scoring
    for settings in {"split": "validation"}, {"width": 3}, {"clients.count": 2}:
        assert keys(**settings).training != usual.training


@pytest.mark.parametrize(
    ("file", "text", "trained", "scored"),
    [
        ("models/beta_vae.py", "# A comment.", True, True),
        ("benchmarks/reporting/text.py", "WIDTH = 80", True, True),
        ("models/made.py", "NEW = 1", True, True),
        ("benchmarks/metrics/distances.py", "NEIGHBOURS = 3", True, False),
        ("federated/algorithms/averaging/scaffold.py", "NEW = 1", True, False),
        ("models/vae.py", "NEW = 1", False, True),
        ("federated/algorithms/averaging/fedavg.py", "NEW = 1", False, False),
        ("federated/client/optimizers.py", "NEW = 1", False, False),
    ],
)
def test_an_upgrade_keeps_the_work_that_it_leaves_alone(monkeypatch, file, text, trained, scored):
    request = {"generator": "fedavg_beta_vae", "benchmark": "fedssyn_dsprites"}
    request["algorithm"] = "scaffold"
    before, read_bytes = keys(**request), Path.read_bytes
    edited = lambda path: read_bytes(path) + f"\n{text}\n".encode() * str(path).endswith(file)  # noqa: E731
    monkeypatch.setattr(Path, "read_bytes", edited)
    monkeypatch.setattr(own_code, "_digest", own_code._digest.__wrapped__)
    monkeypatch.setattr(provenance, "_package_hash", provenance._package_hash.__wrapped__)
    after = keys(**request)
    assert (after.training == before.training, after.scoring == before.scoring) == (trained, scored)


@pytest.mark.slow
def test_a_release_spends_nothing_more_on_other_scores(tmp_path, monkeypatch):
    stored = TESTS / "released/0.1.0"
    settings = {"schema": str(stored / "schema.toml"), "release": True}

    def release(**more):
        options = {"dataset": stored / "visits.csv", "settings": settings | more}
        return smoke(tmp_path, "flaim", "aim", **options)

    faults.interrupt_after(monkeypatch, ("generator", 1))
    with pytest.raises(KeyboardInterrupt):
        release()
    tables = [
        release(auc=False),
        release(),
        fgb.evaluate(release().folder, settings={"auc": False}),
    ]
    assert len({(table.folder / "synthetic.csv").read_bytes() for table in tables}) == 1
    accounts = Path(os.environ["XDG_DATA_HOME"], "fedgenbench/releases.json")
    assert len(json.loads(accounts.read_text())["releases"]) == 1


@pytest.mark.slow
def test_a_metric_gets_what_it_asks_for(tmp_path):
    def several(made, real, train, model, features, rng, own_default="kept"):
        assert features(made).shape == (60, 64) and own_default == "kept"
        return {"rows": len(train["images"]), "mean": model.chances.mean(), "draw": rng.random()}

    def pair(*, parts):
        return {"clients": len(parts.train), "absent": "it has none"}

    metrics = [fgb.Metric(name, None, "", pair) for name in ("clients", "absent")]
    metrics += [
        fgb.Metric("several", None, "", several),
        fgb.Metric("raises", None, "", lambda a, b: 1 / 0),
    ]
    metrics += [fgb.Metric("memorisation", None, "An older one of the user's.", lambda a, b: 7)]
    result = smoke(tmp_path, "custom_images", HONEST, metrics=metrics)
    values, notes = result.metrics, result.metric_notes
    assert (result.status, values["clients"], values["several/rows"]) == (
        "completed",
        3,
        1797 - 299,
    )
    assert values["several/mean"] == pytest.approx(0.305, abs=0.01) and values["memorisation"] == 7
    assert values["raises"] is None and "ZeroDivisionError" in notes["raises"]
    assert notes["absent"] == "it has none"
    again = smoke(tmp_path / "again", "custom_images", HONEST, metrics=metrics[2:3])
    assert again.metrics["several/draw"] == values["several/draw"]
    with pytest.raises(fgb.InputError, match="Did you mean train"):
        smoke(
            tmp_path,
            "custom_images",
            HONEST,
            metrics=fgb.Metric("x", None, "", lambda a, b, trian: 0),
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    "benchmark", [n for n in registry.BENCHMARKS if (TESTS / "released/0.1.0" / n).exists()]
)
def test_a_released_run_is_scored_again_without_training(tmp_path, stages, benchmark):
    stored = TESTS / "released/0.1.0"
    dataset = {"confedmade": stored / "confedmade/tasks.npz", "flaim": stored / "visits.csv"}
    old, before = fgb.load_result(stored / benchmark), contents(stored)
    new = fgb.evaluate(old.folder, dataset=dataset.get(benchmark), output_dir=tmp_path)
    assert new.error is None and "generator" not in stages and contents(stored) == before
    assert (new.benchmark_version, new.flags) == (registry.BENCHMARKS[benchmark].version, [])
    assert new.communication["bytes_up"] == old.communication["bytes_up"]
    for name in {"accuracy", "bce", "average_nll", "workload_error", "nll"} & old.metrics.keys():
        assert new.metrics[name] == pytest.approx(old.metrics[name], rel=0.02)
    drawn = [fgb.sample(run.folder, 6, dataset=dataset.get(benchmark)) for run in (old, new)]
    np.testing.assert_equal(*drawn)


def test_a_stored_run_is_never_trained_on_or_afresh(tmp_path, capsys):
    shutil.copytree(TESTS / "released/0.1.0/custom_images", tmp_path / "run")
    flags = [f"{tmp_path}/run", f"--output_dir={tmp_path}/out"]
    for setting in "rounds=9", "split=validation":
        assert evaluate.main([*flags, f"--set={setting}"]) == 2
        assert "decides training" in capsys.readouterr().err
    (tmp_path / "run/checkpoint/generator.npz").write_bytes(b"cut")
    assert evaluate.main(flags) == 2 and "damaged" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "benchmark",
    [
        name
        if name in ("flaim", "custom_images")
        else pytest.param(name, marks=pytest.mark.exhaustive)
        for name in registry.BENCHMARKS
    ],
)
def test_exported_clients_that_come_back_as_samples_are_caught(tmp_path, benchmark):
    dataset = registry.BENCHMARKS[benchmark].offline_dataset
    flags = [f"--benchmark={benchmark}", f"--dataset={dataset}", "--preset=smoke"]
    assert export.main([*flags, f"--output={tmp_path}/clients"]) == 0
    manifest = json.loads((tmp_path / "clients/manifest.json").read_text())
    paths = [tmp_path / "clients" / name for name in manifest["train"]]
    if benchmark == "flaim":
        pd.concat(map(pd.read_csv, paths)).to_csv(file := tmp_path / "mine.csv", index=False)
    else:
        parts = list(map(np.load, paths))
        names = {"images", "labels"} & set(parts[0])
        np.savez(
            file := tmp_path / "mine.npz",
            **{n: np.concatenate([p[n] for p in parts]) for n in names},
        )
    settings = {"evaluation.samples": 40} if benchmark == "clustered_fashion_mnist" else {}
    result = fgb.evaluate(
        samples=file,
        benchmark=benchmark,
        dataset=dataset,
        preset="smoke",
        settings=settings,
        output_dir=tmp_path,
    )
    assert result.error is None and (result.generator, result.external) == ("mine", True)
    assert result.provenance["data_hash"] == manifest["data_hash"]
    assert result.communication["bytes_up"] is None and result.privacy is None
    assert all(value is None for name, value in result.metrics.items() if "bytes" in name)
    assert result.flags == ["memorisation"] * (benchmark != "confedmade")  # That ranks no samples.


@pytest.mark.slow
def test_a_runs_own_samples_score_alike_from_outside_and_have_no_pareto_mark(tmp_path, capsys):
    settings = {"classifier_steps": 1, "synthetic.count": 300}
    (inside,) = fgb.run("custom_images", HONEST, settings=settings, output_dir=tmp_path)
    flags = [f"--samples={inside.folder}/synthetic.npz", "--benchmark=custom_images", "--name=out"]
    flags += [f"--set={name}={value}" for name, value in settings.items()]
    assert evaluate.main([*flags, f"--output_dir={tmp_path}"]) == 0
    assert "out (external)" in capsys.readouterr().out
    for form in "html", "csv", "latex", "json":
        assert leaderboard.main([str(tmp_path), f"--format={form}"]) == 0
        shown = capsys.readouterr().out
    ours, theirs = sorted(json.loads(shown)["boards"][0]["rows"], key=lambda row: row["external"])
    assert ours["values"]["frechet_distance"] == theirs["values"]["frechet_distance"]
    assert (ours["rank"], theirs["rank"], ours["pareto"], theirs["pareto"]) == (1, 1, True, False)
    assert theirs["values"]["bytes_up"]["mean"] is None


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"x": np.zeros((9, 8, 8))}, "needs an array called images"),
        ({"images": np.zeros((9, 28, 28))}, "(count, 8, 8, 1)"),
        ({"images": np.zeros((9, 8, 8))}, "needs an array called labels"),
        ({"images": np.zeros((9, 8, 8)), "labels": np.full(9, 10)}, "the label 10"),
        ({"images": np.full((9, 8, 8), -1.0), "labels": np.zeros(9)}, "span 0 to 1"),
        (
            {"images": np.zeros((9, 8, 8)), "labels": np.zeros(9), "clients": np.full(9, 10)},
            "0 to 9",
        ),
    ],
)
def test_a_file_of_samples_that_does_not_fit_is_refused(tmp_path, capsys, arrays, words):
    np.savez(tmp_path / "bad.npz", **arrays)
    flags = [f"--samples={tmp_path}/bad.npz", "--benchmark=custom_images"]
    assert evaluate.main([*flags, f"--output_dir={tmp_path}/out"]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "out").exists()
