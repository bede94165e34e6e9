"""What users have stored with a release still opens, and what they have written still runs."""

import importlib.util
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import fedgenbench as fgb
from fedgenbench.benchmarks import export, leaderboard, registry, sweep
from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data.tables import schema_file
from tests import interface, recording

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/interface.json"))
LATER_RUNS = sorted(path.parent for path in Path(__file__).parent.glob("released/*/runs/*/more.*"))
CHANGELOG = (Path(__file__).parents[1] / "CHANGELOG.md").read_text()
IMAGES = "fedssyn_dsprites", "clustered_fashion_mnist", "confedmade", "custom_images"
CLASSES = {
    "denoising_benchmark.py": "Denoising",
    "conditional_vae.py": "DenseVae",
    "torch_vae.py": "TorchVae",
}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request):
    return request.param


@pytest.fixture(params=RELEASES[1:], ids=lambda path: path.name)
def later(request):
    return request.param


def test_every_release_is_kept():
    assert [release.name for release in RELEASES[:2]] == ["0.1.0", "0.2.0"]
    assert RELEASES[-1].name == fgb.__version__


def test_every_name_argument_flag_and_setting_is_still_there_or_in_the_changelog(stored):
    now = interface.current()
    for home, names in json.loads((stored / "interface.json").read_text()).items():
        if not home.startswith("TorchModel.") or importlib.util.find_spec("torch"):
            gone = {name.partition("=")[0] for name in set(names) - set(now[home])}
            gone -= {"images.folders"} & set(now[home])  # Its choices are now some of many.
            assert {name for name in gone if f"`{name}`" not in CHANGELOG} == set(), home


def test_a_default_moves_only_if_the_changelog_names_it():
    """The recorded command names the settings that the run itself changed."""
    for path in RELEASES[-1].glob("*/result.json"):
        result = fgb.load_result(path)
        benchmark, generator = registry.parts_of(result, None, None)
        benchmark = benchmark.with_dataset_defaults(result.dataset, {})
        traits = ["under_20000", "under_5000"] * (result.dataset == "digits")
        defaults = planning.defaults(benchmark, generator, result.preset, result.dataset, traits)
        moved = {name for name, value in result.settings.items() if defaults.get(name) != value}
        moved -= set(re.findall(r"--set=([\w.]+)=", result.provenance["command"]))
        assert {name for name in moved if f"`{name}`" not in CHANGELOG} == set(), path


@pytest.mark.slow
def test_optional_methods_are_called_as_the_release_called_them(tmp_path):
    generators = Path(__file__).parent / "benchmarks/plugin_generators.py"

    def smoke(benchmark, name, dataset):
        options = {"dataset": dataset, "preset": "smoke", "output_dir": tmp_path}
        return fgb.run(benchmark, f"{generators}:{name}", **options)[0]

    images = smoke("clustered_fashion_mnist", "EveryImageMethod", "digits").metrics
    assert images["adjusted_rand_index"] == 1 and images["compression_ratio"] == 1
    assert images["excess_bce"] == pytest.approx(0, abs=1e-5)
    assert images["server_bce"] == pytest.approx(images["bce"])
    sprites = smoke("fedssyn_dsprites", "OnlyLikelihoods", None).metrics
    assert (sprites["elbo"], sprites["nll"]) == (-5000, 4000)

    (tmp_path / "schema.toml").write_text(
        'format_version = 1\n[[column]]\nname = "a"\nkind = "category"\ncategories = ["x", "y"]'
    )
    (tmp_path / "table.csv").write_text("a\n" + "x\n" * 40)
    options = {"settings": {"schema": f"{tmp_path}/schema.toml", "synthetic.rows": 0}}
    options |= {"dataset": tmp_path / "table.csv", "preset": "smoke", "output_dir": tmp_path}
    (table,) = fgb.run("flaim", f"{generators}:EveryTableMethod", **options)
    assert table.metrics["nll"] == pytest.approx(np.log(2))
    assert table.history()[-1]["workload_error"] == pytest.approx(1)
    assert len(pd.read_csv(table.folder / "synthetic.csv")) == 17


def test_results_and_histories_open_whole(stored, capsys):
    benchmarks = set()
    for path in stored.rglob("result.json"):
        fields, result = json.loads(path.read_text()), fgb.load_result(path)
        del fields["format_version"]
        assert {name: getattr(result, name) for name in fields} == fields
        sent = sum(line["bytes_up"] for line in result.history())
        assert sent == (0 if result.external else fields["communication"]["bytes_up"])
        benchmarks.add(result.benchmark)
    assert leaderboard.main([str(stored), "--format=json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert {entry["benchmark"] for entry in shown["boards"]} == benchmarks >= {*IMAGES, "flaim"}
    assert not shown["notes"]


def test_a_newer_history_is_refused(stored, tmp_path):
    shutil.copy(stored / "flaim/result.json", tmp_path)
    (tmp_path / "history.jsonl").write_text('{"format_version": 99}\n')
    with pytest.raises(fgb.InputError, match="version 99"):
        fgb.load_result(tmp_path).history()


def assert_same_images(drawn, folder):
    with npz.opened(folder / "more.npz") as then, np.load(folder / "synthetic.npz") as synthetic:
        assert set(then) == set(synthetic) == {*drawn, "format_version"}
        for name in drawn.keys() - {"images"}:
            assert np.array_equal(drawn[name], then[name])
        # Another processor may round a pixel the other way.
        assert np.isclose(drawn["images"], then["images"], atol=0.005).mean() > 0.995


def assert_same_rows(drawn, folder):
    then = pd.read_csv(folder / "more.csv", dtype=str, keep_default_na=False)
    assert {name: list(cells) for name, cells in drawn.items()} == then.to_dict("list")


@pytest.mark.parametrize("benchmark", IMAGES)
def test_a_checkpoint_draws_the_images_that_it_drew(stored, benchmark):
    folder = stored / benchmark
    dataset = folder / "tasks.npz" if benchmark == "confedmade" else None
    assert_same_images(fgb.sample(folder, recording.DRAWN, dataset=dataset), folder)


@pytest.mark.parametrize("folder", LATER_RUNS, ids=lambda run: f"{run.parts[-3]}-{run.name}")
def test_each_later_model_and_a_plug_in_of_that_time_draw_what_they_drew(folder):
    result, options = fgb.load_result(folder), {}
    if (name := Path(result.dataset)).suffix:
        options["dataset"] = next(folder.parents[1].rglob(name.name))
    for role, source in result.provenance.get("sources", {}).items():
        options[role] = f"{folder}/source/{role}/{source['file']}:{CLASSES[source['file']]}"
    if result.generator == "TorchVae":
        pytest.importorskip("torch")
    assert_same = assert_same_rows if result.benchmark == "flaim" else assert_same_images
    assert_same(fgb.sample(folder, recording.DRAWN, **options), folder)


def test_exported_weights_keep_their_names(later, tmp_path):
    assert export.main([f"{later}/custom_images", f"--output={tmp_path}/model.safetensors"]) == 0
    then, now = (safetensors.numpy.load_file(f / "model.safetensors") for f in (later, tmp_path))
    np.testing.assert_equal(now, then)


def test_exported_clients_are_still_those_that_samples_are_scored_against(later, tmp_path):
    request = ["--benchmark=custom_images", "--preset=smoke", f"--dataset={later}/scans.npz"]
    assert export.main([*request, f"--output={tmp_path}/clients"]) == 0
    then, now = (json.loads((f / "clients/manifest.json").read_text()) for f in (later, tmp_path))
    assert then.keys() <= now.keys() and then["train"] == now["train"]
    for name in then["train"]:
        with np.load(later / "clients" / name) as old, np.load(tmp_path / "clients" / name) as new:
            np.testing.assert_equal(dict(new), dict(old))


def test_the_fedssyn_data_set_opens(stored):
    folder = stored / "fedssyn_dsprites"
    made, real = (fgb.load_fedssyn(folder, part).clients for part in ("synthetic", "real"))
    with np.load(folder / "synthetic.npz") as synthetic:
        assert np.array_equal(
            np.concatenate([client["images"] for client in made]), synthetic["images"]
        )
    assert np.array_equal(real[5]["images"], fgb.render_dsprites(real[5]["factors"]))


def test_a_released_table_is_drawn_from_after_its_files_have_moved(stored):
    assert schema_file.read(stored / "flaim/schema.toml") == schema_file.read(
        stored / "schema.toml"
    )
    drawn = fgb.sample(stored / "flaim", recording.DRAWN, dataset=stored / "visits.csv")
    assert_same_rows(drawn, stored / "flaim")
    noise = [npz.load(path) for path in (stored / "flaim/noise").glob("*.npz")]
    assert noise and all(np.isfinite(answer).all() for answer in noise)


def test_what_a_table_has_spent_is_remembered(stored, tmp_path):
    (home := Path(os.environ["XDG_DATA_HOME"], "fedgenbench")).mkdir()
    shutil.copy(stored / "releases.json", home)
    settings = {"schema": str(stored / "schema.toml"), "release": True, "total_epsilon": 2}
    options = {"dataset": stored / "visits.csv", "settings": settings, "output_dir": tmp_path}
    (result,) = fgb.run("flaim", "independent", preset="smoke", **options)
    first = json.loads((stored / "flaim/privacy.json").read_text())
    assert result.privacy["table_total"]["rho"] >= first["rho"] + 0.99 * result.privacy["rho"]


def test_what_a_collection_of_images_has_spent_is_remembered(later, tmp_path):
    (home := Path(os.environ["XDG_DATA_HOME"], "fedgenbench")).mkdir()
    shutil.copy(later / "releases.json", home)
    options = {"dataset": later / "scans.npz", "preset": "smoke", "output_dir": tmp_path}
    with pytest.raises(fgb.InputError, match="released before: dp_mixture at ε = 1"):
        fgb.run("custom_images", "dp_mixture", settings=recording.IMAGE_RELEASE, **options)
    settings = recording.IMAGE_RELEASE | {"total_epsilon": 2}
    (result,) = fgb.run("custom_images", "dp_mixture", settings=settings, **options)
    assert result.privacy["collection_total"]["releases"] == 2


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda path: path.name)
def test_a_table_without_a_schema_keeps_its_learnt_one_and_its_total(release, tmp_path):
    share = release / "runs/mixture_aim/share"
    columns = schema_file.read(share / "schema.toml").columns
    assert [column.name for column in columns] == list(pd.read_csv(share / "synthetic.csv"))
    (home := Path(os.environ["XDG_DATA_HOME"], "fedgenbench")).mkdir()
    shutil.copy(release / "releases.json", home)
    options = {"dataset": release / "claims.csv", "preset": "smoke", "output_dir": tmp_path}
    with pytest.raises(fgb.InputError, match="released before: mixture_aim at ε = 8"):
        fgb.run("flaim", "mixture_aim", settings=recording.TABLE_RELEASE, **options)


@pytest.mark.parametrize(("flags", "runs"), [([], 10), (["--reduced"], 5)])
def test_a_sweep_file_plans_the_same_runs(stored, tmp_path, capsys, flags, runs):
    assert (
        sweep.main([f"{stored}/sweep.toml", "--dry_run", f"--output_dir={tmp_path}", *flags]) == 0
    )
    assert f": {runs} runs," in capsys.readouterr().out
