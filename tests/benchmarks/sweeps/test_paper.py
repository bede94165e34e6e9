"""A sweep's table and figure, on runs whose scores are made up so that each cell can be told."""

import dataclasses
from pathlib import Path

import pytest

from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.reporting import words
from fedgenbench.benchmarks.suite.custom_images import data
from fedgenbench.benchmarks.sweeps import conditions, drawing, planning, sweep_file, tables
from fedgenbench.benchmarks.sweeps.sweep_file import PlotSpec
from tests.latex import assert_compiles, needs_latex

HEAD = """
format_version = 1
benchmark = "custom_images"
generators = ["fedavg_vae", "federated_gmm", "real_data"]
seeds = [0, 1]
set = { training.rounds = 4, hidden_size = 7, likelihood_images = 2, topk_share = 0.5 }
"""
LADDER = """
[[grid]]
partition = "iid"
[[grid]]
partition = "dirichlet"
concentration = [0.5, 0.1]
[[grid]]
partition = "shards"
"""
ABLATION = LADDER + "[[grid]]\nclients.count = 30\n[[grid]]\nlocal_steps = 11"
SKEW = {"iid": 0, "dirichlet": 10, "shards": 40}


def made_up(job):
    values, benchmark = job.settings, job.benchmark
    score = {"fedavg_vae": 20, "federated_gmm": 25, "real_data": 1}[job.generator.name]
    vae = job.generator.name == "fedavg_vae"
    score += vae * SKEW[values["clients.partition"]] * (1 + (values["clients.concentration"] < 0.5))
    score += 100 * (values["clients.count"] == 30) + 5 * (values.get("training.local_steps") == 11)
    flags = ["memorisation"] * (not vae and values["clients.partition"] == "shards")
    layout = {
        "columns": list(map(dataclasses.asdict, benchmark.columns)),
        "better": {metric.name: metric.better for metric in benchmark.metrics},
        "benchmark_settings": list(benchmark.settings),
    }
    return Result(
        job.folder(Path()), benchmark.name, 3, job.generator.name,
        job.generator.reference, job.dataset, job.preset, job.seed, "completed", None, values,
        {"frechet_distance": score + 0.2 * job.seed}, {},
        {"bytes_up": 1000 * score, "bytes_down": 0, "rounds": 4}, None, {"total_seconds": 1.0},
        {"data_source": "digits", "data_hash": job.data.fingerprint, "plug_in": None}, layout,
        flags=flags, flag_notes=dict.fromkeys(flags, "it copies"),
    )  # fmt: skip


def points_of(folder, text):
    (folder / "own.toml").write_text(HEAD + text)
    return planning.plan(sweep_file.read(f"{folder}/own.toml"), None)


@pytest.fixture(scope="module")
def ablation(tmp_path_factory):
    points = points_of(tmp_path_factory.mktemp("sweep"), ABLATION)
    return conditions.with_runs(conditions.trials_of(points), made_up)


def test_the_table_has_methods_against_conditions(ablation):
    text = tables.markdown(tables.table_of(ablation, "Ablation", None))
    caption, grid, *notes = text.replace(" ± 0.14", "").strip().split("\n\n")
    assert [line.strip("| ").replace(" | ", "|") for line in grid.splitlines()] == [
        "Fréchet distance ↓|IID|Dirichlet 0.5|Dirichlet 0.1|2 shards|30 clients|11 local steps",
        "---" + "|--:" * 6,
        "fedavg_vae|**20.10**|30.10|40.10|60.10|**120.10**|**25.10**",
        "federated_gmm|25.10|**25.10**|**25.10**|25.10 (flagged)|125.10|**25.10**†",
        "real_data (reference)|1.10|1.10|1.10|1.10 (flagged)|101.10|1.10†",
    ]
    assert "for fedavg_vae, hidden size 7" in caption
    assert "4 rounds" in caption and "otherwise: IID, 10 clients." in caption
    assert not any(idle in caption for idle in ("topk", "likelihood", "Dirichlet", "shards"))
    assert "federated_gmm is flagged for memorisation." in notes


def test_one_of_a_thing_is_singular():
    assert words.phrase({"training.rounds": 1, "clients.count": 11}) == "1 round, 11 clients"


def drawn(trials, x):
    canvas = drawing.draw(trials, PlotSpec(x, ["frechet_distance"]), "")
    curves = [list(bars.lines[0].get_ydata()) for bars in canvas.axes[0].containers]
    return canvas.axes[0], curves, [text.get_text().strip() for text in canvas.legends[0].texts]


def test_a_ladder_is_one_axis(ablation):
    axes, curves, legend = drawn(
        [t for t in ablation if "clients.partition" in t.point], "clients.partition"
    )
    ticks = [label.get_text() for label in axes.get_xticklabels()]
    assert ticks == ["IID", "Dirichlet 0.5", "Dirichlet 0.1", "2 shards"]
    assert all(label.get_rotation() for label in axes.get_xticklabels())  # Or they would overlap.
    assert curves[0] == pytest.approx([20.1, 30.1, 40.1, 60.1]) and legend[-1] == "flagged"
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("partition", "Fréchet distance ↓")


@pytest.mark.parametrize("x", ["bytes_up", "clients.count", "training.local_steps", "condition"])
def test_a_figure_pools_nothing_but_seeds(ablation, x):
    axes, curves, _ = drawn(ablation, x)
    levels = [line.get_ydata()[0] for line in axes.lines if line.get_linestyle() == "--"]
    shown = {round(y, 1) for y in [*levels, *(y for curve in curves for y in curve)]}
    assert shown == {20.1, 30.1, 40.1, 60.1, 120.1, 25.1, 125.1, 1.1, 101.1}


def test_data_is_loaded_once_for_each_data_setting_and_idle_values_add_no_run(
    tmp_path, monkeypatch
):
    loads, load = [], data.load
    monkeypatch.setattr(data, "load", lambda *given: loads.append(1) or load(*given))
    grid = "clients.count = [4, 5]\nsynthetic.count = [50, 60]\nconcentration = 0.5\n"
    points = points_of(tmp_path, f"[[grid]]\n{grid}penalty.strength = [0.1, 1]")
    assert (len(points), len(planning.jobs_of(points)), len(loads)) == (8, 4 * 3 * 2, 2)


def test_strategies_are_methods_and_what_parts_set_is_not_pooled(tmp_path):
    part = (
        '[[part]]\ngenerators = ["fedavg_vae"]\ngrid = [{{ strategy = ["fedavg", "fedprox"] }}]\n'
    )
    part += "set.local_steps = {}\n"
    trials = conditions.trials_of(points_of(tmp_path, part.format(11) + part.format(12)))
    table = tables.table_of(conditions.with_runs(trials, made_up), "", None)
    (block,) = table.blocks.values()
    assert table.columns == ["11 local steps", "12 local steps"]
    assert {name: [entry.mean for entry in row] for name, row in block.items()} == {
        "fedavg_vae, fedavg": ["25.10", "20.10"],
        "fedavg_vae, fedprox": ["25.10", "20.10"],
    }


@needs_latex
def test_the_latex_compiles(ablation, tmp_path):
    figure = PlotSpec("bytes_up", ["frechet_distance", "fid"])
    table = tables.latex(tables.table_of(ablation, "50% of a_b & {c}", figure), "a_b")
    assert r"fedavg\_vae & \textbf{20.10} $\pm$ 0.14 & 30.10" in table
    assert_compiles(tmp_path, f"\n{table}")
