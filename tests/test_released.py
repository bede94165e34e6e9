"""What users have stored with a release still opens, and what they have written still runs."""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import leaderboard, registry, sweep
from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data.tables import schema_file
from tests import interface

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/interface.json"))
DRAWN = 24
IMAGES = "fedssyn_dsprites", "clustered_fashion_mnist", "confedmade", "custom_images"


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request):
    return request.param


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "0.1.0"


def test_every_name_argument_flag_and_setting_is_still_there(stored):
    now = interface.current()
    for home, names in json.loads((stored / "interface.json").read_text()).items():
        assert set(names) - set(now[home]) == set(), home


def test_every_setting_that_a_released_run_used_keeps_its_default(stored):
    """Unless the benchmark's version has risen. The command names those that were changed."""
    for path in stored.glob("*/result.json"):
        result = fgb.load_result(path)
        benchmark, generator = registry.parts_of(result, None, None)
        if benchmark.version == result.benchmark_version:
            benchmark = benchmark.with_dataset_defaults(result.dataset, {})
            defaults = planning.defaults(benchmark, generator, result.preset, result.dataset)
            moved = {name for name, value in result.settings.items() if defaults[name] != value}
            assert moved == set(re.findall(r"--set=([\w.]+)=", result.provenance["command"]))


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
    for path in stored.glob("*/result.json"):
        fields, result = json.loads(path.read_text()), fgb.load_result(path)
        del fields["format_version"]
        assert {name: getattr(result, name) for name in fields} == fields
        assert sum(n["bytes_up"] for n in result.history()) == fields["communication"]["bytes_up"]
    assert leaderboard.main([str(stored), "--format=json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert {entry["benchmark"] for entry in shown["boards"]} == {*IMAGES, "flaim"}
    assert not shown["notes"]


def test_a_newer_history_is_refused(stored, tmp_path):
    shutil.copy(stored / "flaim/result.json", tmp_path)
    (tmp_path / "history.jsonl").write_text('{"format_version": 99}\n')
    with pytest.raises(fgb.InputError, match="version 99"):
        fgb.load_result(tmp_path).history()


@pytest.mark.parametrize("benchmark", IMAGES)
def test_a_checkpoint_draws_the_images_that_it_drew(stored, benchmark):
    folder = stored / benchmark
    dataset = folder / "tasks.npz" if benchmark == "confedmade" else None
    drawn = fgb.sample(folder, DRAWN, dataset=dataset)
    with npz.opened(folder / "more.npz") as then, np.load(folder / "synthetic.npz") as synthetic:
        assert set(then) == set(synthetic) == {*drawn, "format_version"}
        assert np.array_equal(drawn["clients"], then["clients"])
        # Another processor may round a pixel the other way.
        assert np.isclose(drawn["images"], then["images"], atol=0.005).mean() > 0.995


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
    drawn = fgb.sample(stored / "flaim", DRAWN, dataset=stored / "visits.csv")
    then = pd.read_csv(stored / "flaim/more.csv", dtype=str, keep_default_na=False)
    assert {name: list(cells) for name, cells in drawn.items()} == then.to_dict("list")
    noise = [npz.load(path) for path in (stored / "flaim/noise").glob("*.npz")]
    assert noise and all(np.isfinite(answer).all() for answer in noise)


def test_what_a_table_has_spent_is_remembered(stored, tmp_path):
    (home := Path(os.environ["XDG_DATA_HOME"], "fedgenbench")).mkdir()
    shutil.copy(stored / "releases.json", home)
    settings = {"schema": str(stored / "schema.toml"), "release": True}
    options = {"dataset": stored / "visits.csv", "settings": settings, "output_dir": tmp_path}
    (result,) = fgb.run("flaim", "independent", preset="smoke", **options)
    first = json.loads((stored / "flaim/privacy.json").read_text())
    assert result.privacy["table_total"]["rho"] == pytest.approx(2 * first["rho"])


@pytest.mark.parametrize(("flags", "runs"), [([], 10), (["--reduced"], 5)])
def test_a_sweep_file_plans_the_same_runs(stored, tmp_path, capsys, flags, runs):
    assert (
        sweep.main([f"{stored}/sweep.toml", "--dry_run", f"--output_dir={tmp_path}", *flags]) == 0
    )
    assert f": {runs} runs," in capsys.readouterr().out
