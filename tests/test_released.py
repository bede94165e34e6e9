"""What users have stored with a release still opens, and what they have written still runs."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import archive, leaderboard, sweep
from fedgenbench.data.tables import schema_file
from tests.released import record

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("released/*/interface.json"))
IMAGES = "fedssyn_dsprites", "clustered_fashion_mnist", "confedmade", "custom_images"


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def stored(request):
    return request.param


def test_the_first_release_is_kept():
    assert RELEASES[0].name == "0.1.0"


def test_every_name_argument_flag_and_setting_is_still_there(stored):
    now = record.interface()
    for home, names in json.loads((stored / "interface.json").read_text()).items():
        assert set(names) - set(now[home]) == set(), home


def test_results_and_histories_open_whole(stored, capsys):
    for path in stored.glob("*/result.json"):
        fields, result = json.loads(path.read_text()), fgb.load_result(path)
        del fields["format_version"]
        assert {name: getattr(result, name) for name in fields} == fields
        assert sum(n["bytes_up"] for n in result.history()) == fields["communication"]["bytes_up"]
    assert leaderboard.main([str(stored), "--format=json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert {own["benchmark"] for own in shown["boards"]} == {*IMAGES, "flaim"}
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
    drawn = fgb.sample(folder, record.DRAWN, dataset=dataset)
    with archive.opened(folder / "more.npz") as then, np.load(folder / "synthetic.npz") as own:
        assert set(then) == set(own) == {*drawn, "format_version"}
        assert np.array_equal(drawn["clients"], then["clients"])
        # Another processor may round a pixel the other way.
        assert np.isclose(drawn["images"], then["images"], atol=0.005).mean() > 0.995


def test_the_fedssyn_data_set_opens(stored):
    folder = stored / "fedssyn_dsprites"
    made, real = (fgb.load_fedssyn(folder, part).clients for part in ("synthetic", "real"))
    with np.load(folder / "synthetic.npz") as own:
        assert np.array_equal(np.concatenate([client["images"] for client in made]), own["images"])
    assert np.array_equal(real[5]["images"], fgb.render_dsprites(real[5]["factors"]))


def test_a_released_table_is_drawn_from_after_its_files_have_moved(stored):
    assert schema_file.read(stored / "flaim/schema.toml") == schema_file.read(
        stored / "schema.toml"
    )
    drawn = fgb.sample(stored / "flaim", record.DRAWN, dataset=stored / "visits.csv")
    then = pd.read_csv(stored / "flaim/more.csv", dtype=str, keep_default_na=False)
    assert {name: list(cells) for name, cells in drawn.items()} == then.to_dict("list")
    noise = [archive.load(path) for path in (stored / "flaim/noise").glob("*.npz")]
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
