"""No command replaces a file that it did not write, or reads its own output as data."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import fedgenbench as fgb
from fedgenbench.benchmarks import export, leaderboard, run, sample, sweep
from fedgenbench.benchmarks.reporting import tensorboard
from fedgenbench.data import files
from fedgenbench.data.images import folders
from fedgenbench.data.tables.sources import table_files

RELEASED = Path(__file__).parents[2] / "released/0.2.0"
STORED = RELEASED / "custom_images"
GENERATORS = Path(__file__).parents[1] / "plugin_generators.py"
SWEEP = """
format_version = 1
benchmark = "flaim"
dataset = "synthfs"
preset = "smoke"
generators = ["real_data"]
set = {auc = false}
figure = {x = "generator", y = "workload_error"}
"""


def board(path):
    return leaderboard.main([str(STORED), f"--output={path}"])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("suffix", ["txt", "md", "csv", "json", "tex", "html", "pdf", "svg", "png"])
def test_a_leaderboard_replaces_its_own_file_and_no_other(tmp_path, capsys, suffix):
    path = tmp_path / f"board.{suffix}"
    assert board(path) == board(path) == 0
    assert files.visible(tmp_path) == []
    if suffix == "png":
        Image.open(path).verify()
    if suffix == "svg":
        ElementTree.parse(path)
    edited = b"mine\n" + path.read_bytes()
    for mine in b"age,sex\n41,F\n", b"", edited:
        path.write_bytes(mine)
        assert board(path) == 2 and path.read_bytes() == mine
        assert "Move it away, or choose another --output" in capsys.readouterr().err
        assert files.visible(tmp_path) == [path]


def test_links_and_pipes_stay_what_they_are(tmp_path):
    assert board(tmp_path / "earlier.csv") == 0
    (tmp_path / "link.csv").symlink_to("earlier.csv")
    (tmp_path / "dangling").symlink_to("absent")
    os.mkfifo(tmp_path / "pipe")
    for name in "link.csv", "dangling", "pipe":
        assert board(tmp_path / name) == 2
    for name in "dangling", "pipe":
        assert sample.main([str(STORED), f"--output={tmp_path / name}"]) == 2
        assert export.main(["--benchmark=custom_images", f"--output={tmp_path / name}"]) == 2
    with pytest.raises(fgb.InputError, match="is a link"):
        fgb.leaderboard(STORED, output=tmp_path / "link.csv")
    assert (tmp_path / "pipe").is_fifo() and len(list(tmp_path.iterdir())) == 4
    assert (tmp_path / "link.csv").is_symlink() and (tmp_path / "dangling").is_symlink()


def test_nothing_gets_among_a_runs_own_files(tmp_path, capsys):
    shutil.copytree(STORED, folder := tmp_path / "renamed")
    (folder / "synthetic.npz").unlink()
    (unfinished := tmp_path / "aim-quick-seed0-0123456789abcdef012345").mkdir()
    (tmp_path / "link").symlink_to(folder / "checkpoint")
    before = contents(tmp_path)
    for path in folder / "scores.csv", unfinished / "scores.csv", tmp_path / "link/scores.csv":
        assert board(path) == 2
    for name in "synthetic.npz", "checkpoint/more.npz":
        assert sample.main([str(folder), f"--output={folder / name}"]) == 2
    flags = ["--benchmark=custom_images", "--preset=smoke", "--generator=real_data"]
    assert run.main([*flags, f"--output_dir={folder}"]) == 2
    assert capsys.readouterr().err.count("is a run's folder") == 6
    assert contents(tmp_path) == before


def test_a_sweep_replaces_only_its_own_table_and_figures(tmp_path, capsys):
    (place := tmp_path / "flaim").mkdir()
    (tmp_path / "visits.toml").write_text(SWEEP)
    flags = [f"{tmp_path}/visits.toml", f"--output_dir={tmp_path}", "--processes=1"]
    for name in "visits.csv", "visits.pdf":
        (place / name).write_text("mine")
        assert sweep.main(flags) == 2 and f"{name} exists" in capsys.readouterr().err
        assert contents(place) == {place / name: b"mine"}
        (place / name).unlink()
    assert sweep.main(flags) == sweep.main(flags) == 0
    assert board(place / "visits.csv") == board(place / "visits.svg") == 2
    assert files.visible(place) == []


def test_logs_for_tensorboard_replace_only_their_like(tmp_path):
    (tmp_path / "events.out.tfevents.1.mine").touch()
    for _ in range(2):
        with tensorboard.following(STORED, tmp_path, pictures=True):
            pass
    assert len(list(tmp_path.iterdir())) == 2 and (tmp_path / "events.out.tfevents.1.mine").exists()


@pytest.mark.slow
def test_runs_inside_a_folder_of_images_are_not_images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, image in enumerate(np.random.default_rng(0).integers(0, 255, (80, 8, 8), "uint8")):
        Image.fromarray(image).save(f"{number}.png")
    before = folders.image_files(tmp_path)
    options = {"dataset": ".", "preset": "smoke", "tensorboard": True}
    first = fgb.run("custom_images", f"{GENERATORS}:MeanImage", seed=[0, 1], **options)
    picture = Path("runs/custom_images/comparison-smoke.png")
    Image.open(picture).verify()
    assert board("quality.png") == 0 and folders.image_files(tmp_path) == before

    picture.write_text("mine")
    again = fgb.run("custom_images", f"{GENERATORS}:MeanImage", seed=[0, 2], **options)
    assert again[0] == first[0] and picture.read_text() == "mine"
    assert again[1].provenance["data_source"] == first[0].provenance["data_source"]


def test_samples_stay_out_of_the_folder_of_sites(tmp_path, monkeypatch, capsys):
    (sites := tmp_path / "sites").mkdir()
    monkeypatch.chdir(sites)
    shutil.copy(RELEASED / "visits.csv", sites)
    shutil.copytree(RELEASED / "flaim", "runs/flaim/stored")
    result = Path("runs/flaim/stored/result.json")
    result.write_text(result.read_text().replace(fgb.load_result(result).dataset, str(sites)))
    assert sample.main(["runs/flaim/stored"]) == 2
    assert "Choose an --output outside it" in capsys.readouterr().err
    assert board("board.csv") == 0 and table_files(sites) == [sites / "visits.csv"]

    monkeypatch.chdir(tmp_path)
    sites.rename("moved")
    assert sample.main(["moved/runs/flaim/stored", "--dataset=moved", "--output=moved/a.csv"]) == 2
    assert "Choose an --output outside it" in capsys.readouterr().err


@pytest.mark.slow
def test_a_reader_that_has_gone_costs_no_run_and_no_file(tmp_path):
    (tmp_path / "loud.py").write_text(
        GENERATORS.read_text()
        + "print('loaded', flush=True)\n"
        + "class Loud(MeanImage):\n"
        + "    def round(self, *arguments):\n"
        + "        print('round', flush=True)\n"
        + "        return super().round(*arguments)\n"
    )
    (tmp_path / "own.toml").write_text(
        'format_version = 1\nbenchmark = "custom_images"\npreset = "smoke"\n'
        'generators = ["loud.py:Loud"]'
    )
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "fedgenbench", "sweep", "own.toml", "--processes=1"]
    done = subprocess.run(command, cwd=tmp_path, stdout=writing, stderr=writing)
    os.close(writing)
    assert done.returncode == 141
    assert pd.read_csv(tmp_path / "runs/custom_images/own.csv")["status"].tolist() == ["completed"]
