import importlib
import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import run
from fedgenbench.benchmarks.execution.engines.serialized_job import unpack
from fedgenbench.benchmarks.registry import imports, plugins
from tests.benchmarks.plugin_generators import MeanImage

PLUGINS = Path(__file__).parents[1] / "plugin_generators.py"
BROKEN = PLUGINS.with_name("broken_generators.py")
COINS = f"--generator={PLUGINS}:PixelCoins"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "flags", "words"),
    [
        (
            "flaim",
            [COINS],
            "clustered_fashion_mnist, confedmade, federated_images, custom_images.",
        ),
        ("confedmade", [f"--generator={PLUGINS}:MeanImage"], "That needs a likelihood. It runs on"),
        ("custom_images", [f"--generator={BROKEN}:RandomRows"], "It runs on flaim."),
        ("custom_images", ["--generator=beta_vae"], "beta_vae runs on fedssyn_dsprites."),
        ("custom_images", ["--metric=json:loads"], "must be a fedgenbench.Metric"),
        ("custom_images", ["--metric=sharpness"], "no metric 'sharpness'"),
        ("json:loads", [], "subclass of fedgenbench.Benchmark"),
        (
            "fedssyn_dsprites",
            [COINS, "--set=compression=int8"],
            "strategy=fedavg: local averages nothing",
        ),
        ("custom_images", ["--generator=math:pi"], "must be a subclass"),
        ("custom_images", ["--set=clip_norm=2"], "gives no privacy without"),
        ("custom_images", ["--set=epsilon=0.001"], "at least 0.01"),
        (
            "clustered_fashion_mnist",
            [COINS, "--dataset=digits", "--set=epsilon=1", "--set=strategy=auto_clustered"],
            "cannot be private",
        ),
    ],
)
def test_a_wrong_pairing_is_refused_with_those_that_work(capsys, tmp_path, benchmark, flags, words):
    assert (
        run.main([f"--benchmark={benchmark}", "--preset=smoke", f"--output_dir={tmp_path}", *flags])
        == 2
    )
    assert words in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "own_lab-1.0.dist-info").mkdir()
    (tmp_path / "own_lab-1.0.dist-info/METADATA").write_text("Name: own-lab\nVersion: 1.0\n")
    (tmp_path / "own_lab-1.0.dist-info/entry_points.txt").write_text(
        "[fedgenbench.generators]\nmean = own_lab:MeanImage\n"
        "[fedgenbench.metrics]\nmade = own_lab:MADE\n"
        "[fedgenbench.benchmarks]\nnoise = own_lab:NOISE\n"
    )
    (tmp_path / "own_lab.py").write_text(
        PLUGINS.read_text()
        + 'MADE = fgb.Metric("made", None, "", lambda made, real: len(made["images"]))\n'
        + "IMAGES = np.random.RandomState(0).rand(60, 4, 4)\n"
        + 'NOISE = fgb.image_benchmark("noise", lambda: {"a": IMAGES})\n'
    )
    monkeypatch.syspath_prepend(tmp_path)
    plugins.entry_points.cache_clear()
    yield
    plugins.entry_points.cache_clear()


def test_entry_points_are_listed_and_run_and_the_recorded_command_repeats_it(
    package, tmp_path, capsys
):
    assert run.main(["--list"]) == 0 and "own_lab:MeanImage" in capsys.readouterr().out
    options = {"preset": "smoke", "settings": {"count": 21}, "output_dir": tmp_path}
    (result,) = fgb.run("noise", "mean", metrics=["made"], **options)
    assert (result.generator, result.metrics["made"]) == ("MeanImage", 21)
    assert (
        run.main([*shlex.split(result.provenance["command"])[2:], f"--output_dir={tmp_path}"]) == 0
    )
    out, err = capsys.readouterr()
    assert "reusing" in err and "made" in out.split()


def test_a_metric_on_a_table_gets_its_columns_and_a_failing_one_is_named(tmp_path):
    options = {"dataset": "synthfs", "preset": "smoke", "output_dir": tmp_path}

    def score(function):
        metric = fgb.Metric("own", "lower", "", function, takes=["tables"])
        return fgb.run("flaim", "real_data", metrics=[metric], **options)[0]

    assert score(lambda made, real: len(made["x0"]) + len(real["x9"])).metrics["own"] == 2000 + 500
    failed = score(lambda made, real: made["absent"])
    assert failed.status == "completed" and failed.metrics["own"] is None
    assert all(word in failed.metric_notes["own"] for word in ("KeyError", "test_plugins.py"))
    assert "returned nan" in score(lambda made, real: np.nan).metric_notes["own"]


def test_a_function_that_no_file_shows_whole_is_never_the_same():
    metric = fgb.Metric("own", None, "", lambda made, real: 0)
    assert len({plugins.from_object(metric, metric.score).key for _ in range(2)}) == 2
    named = plugins.load("generator", "tests.benchmarks.plugin_generators:MeanImage")
    assert plugins.from_object(MeanImage, MeanImage) == named


def test_each_plug_in_gets_its_own_neighbour_as_it_is_now(tmp_path):
    for folder, width in ("p", 1), ("q", 2), ("p", 3):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "own.py").write_text("from own_width import WIDTH")
        (tmp_path / folder / "own_width.py").write_text(f"WIDTH = {width}")
        assert plugins.load("generator", f"{tmp_path}/{folder}/own.py:WIDTH").value == width
    (tmp_path / "p/own.py").write_text("from json import WIDTH")
    (tmp_path / "p/json.py").touch()
    with pytest.raises(fgb.InputError, match=r"json\.py has the name of a package"):
        plugins.load("generator", f"{tmp_path}/p/own.py:WIDTH")


def test_a_module_that_was_edited_after_its_import_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_edited.py").write_text("class Own: pass")
    plugins.load("generator", "own_edited:Own")
    (tmp_path / "own_edited.py").write_text("class Own: width = 2")
    with pytest.raises(fgb.InputError, match="edited after"):
        plugins.load("generator", "own_edited:Own")


def test_an_edit_between_an_import_and_the_first_run_is_refused(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    (tmp_path / "own_early.py").write_text("class Own: pass")
    module = importlib.import_module("own_early")
    (tmp_path / "own_early.py").write_text("class Own: width = 2")
    with pytest.raises(fgb.InputError, match="edited after"):
        plugins.from_object(module.Own, module.Own)
    assert plugins.from_object(importlib.reload(module).Own, module.Own).value.width == 2


@pytest.mark.parametrize(
    ("way", "text"),
    [
        ("path", "from NAME.helper import WIDTH"),
        ("path", "import importlib\nWIDTH = importlib.import_module('NAME.helper').WIDTH"),
        ("insert", "import sys\nsys.path.insert(0, 'ELSEWHERE')\nfrom NAME.helper import WIDTH"),
        ("installed", "from NAME import helper\nWIDTH = helper.WIDTH"),
    ],
)
def test_a_module_counts_wherever_it_lies(tmp_path, monkeypatch, way, text):
    name, elsewhere = f"own_{way}_{len(text)}", tmp_path / "elsewhere"
    if way == "installed":
        (about := tmp_path / f"site-packages/{name}-1.dist-info").mkdir(parents=True)
        (about / "direct_url.json").write_text(json.dumps({"dir_info": {}}))
        (about / "RECORD").write_text(f"{name}/helper.py,,")
        monkeypatch.setattr(imports, "_from_source", imports._from_source.__wrapped__)
        elsewhere = about.parent
    (elsewhere / name).mkdir(parents=True)
    monkeypatch.syspath_prepend(tmp_path / "absent" if way == "insert" else elsewhere)
    (tmp_path / "gens").mkdir()
    text = text.replace("NAME", name).replace("ELSEWHERE", str(elsewhere))
    (tmp_path / "gens/gen.py").write_text(f"import numpy, json\n{text}")
    (elsewhere / name / "helper.py").write_text("from .inner import WIDTH")

    def loaded(inner):
        (elsewhere / name / "inner.py").write_text(inner)
        return plugins.load("generator", f"{tmp_path}/gens/gen.py:WIDTH")

    first, reworded, edited = map(loaded, ["WIDTH = 1", "WIDTH = 1  # Why.", "WIDTH = 2"])
    assert (first.value, edited.value) == (1, 2) and first.key == reworded.key != edited.key
    assert set(map(str, first.sources)) == {"gen.py", f"{name}/helper.py", f"{name}/inner.py"}
    on_a_worker = plugins.load("generator", unpack(first))
    assert (on_a_worker.value, on_a_worker.key) == (1, first.key) or way == "insert"


def test_the_name_after_the_colon_counts(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_pair").mkdir()
    (tmp_path / "own_pair/__init__.py").write_text("from . import a, b")
    for module in "ab":
        (tmp_path / f"own_pair/{module}.py").write_text(f"class Own: kind = {module!r}")
    (tmp_path / "made.py").write_text(
        "def make(p):\n class Own: share = p\n return Own\nSmall, Large = make(0), make(1)"
    )
    references = "own_pair.a:Own", "own_pair.b:Own", "made.py:Small", "made.py:Large"
    monkeypatch.chdir(tmp_path)
    assert len({plugins.load("generator", name).key for name in references * 2}) == 4


@pytest.mark.slow
@pytest.mark.parametrize(
    ("benchmark", "rounds"), [("clustered_fashion_mnist", 3), ("confedmade", 4)]
)
def test_all_stages_combine_on_a_built_in_row(tmp_path, benchmark, rounds):
    stages = {"compression": "int8", "server_optimizer": "yogi", "dropout": 0.2, "epsilon": 4}
    options = {"dataset": "digits", "preset": "smoke", "output_dir": tmp_path}
    row = "clustered" if rounds == 3 else "fedprox"
    (result,) = fgb.run(benchmark, row, settings=stages | {"participation": 0.7}, **options)
    assert result.error is None
    assert (
        sum(line["stage"] == "generator" and line["round"] > 0 for line in result.history())
        == rounds
    )
    # One samples from a density without noise, and the other by a counter that stays on clients.
    assert result.flags == ["epsilon"] and result.privacy is None
