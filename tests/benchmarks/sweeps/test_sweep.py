import importlib
import json
import math
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import fedgenbench as fgb
from fedgenbench.benchmarks import registry, sweep
from fedgenbench.benchmarks.core import settings
from fedgenbench.benchmarks.sweeps import sweep_file

HEAD = """
format_version = 1
benchmark = "clustered_fashion_mnist"
dataset = "digits"
preset = "smoke"
generators = ["federated_pca"]
"""


def run(tmp_path, text, *flags):
    (tmp_path / "own.toml").write_text(text)
    return sweep.main(
        [str(tmp_path / "own.toml"), f"--output_dir={tmp_path}/runs", "--processes=1", *flags]
    )


@pytest.mark.slow
def test_a_sweep_runs_its_grid_once_and_reports_it(tmp_path, capsys):
    text = (
        HEAD + '[[grid]]\ncode_size = [2, 8]\n[figure]\nx = "code_size"\ny = ["bce", "bce/1_five"]'
    )
    assert run(tmp_path, text, "--dry_run") == 0
    assert "2 runs, 2 still to do" in capsys.readouterr().out and not (tmp_path / "runs").exists()
    assert run(tmp_path, text, "--dry_run", "--set=code_size=3") == 0
    assert "1 runs" in capsys.readouterr().out
    assert run(tmp_path, text) == run(tmp_path, text) == 0
    out, err = capsys.readouterr()
    assert "2 runs, 0 still to do" in out and "add --set split=validation" in out
    assert "federated_pca, seed 0, code_size=8" in err
    table = pd.read_csv(tmp_path / "runs/clustered_fashion_mnist/own.csv")
    assert table["model.code_size"].tolist() == [2, 8] and table["bce"][1] < table["bce"][0]
    assert (tmp_path / "runs/clustered_fashion_mnist/own.png").stat().st_size > 5000
    text = (tmp_path / "runs/clustered_fashion_mnist/own.md").read_text()
    assert "| method | code size 2 | code size 8 |" in text


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "format_version"),
        ("format_version = 2\nbenchmark = 'x'", "Upgrade"),
        (HEAD + "seed = 3", "Did you mean seeds?"),
        (HEAD + "seeds = 3", "must be a list"),
        (HEAD + "seeds = ['a']", "whole numbers"),
        (HEAD + "[grid]\ncode_size = [1]", "[[grid]]"),
        (HEAD + "[[grid]]\ncode_size = []", "no values"),
        (
            HEAD + "[[grid]]" + "".join(f"\n{n} = {[*range(1000)]}" for n in "abc"),
            "limit is 50,000",
        ),
        (HEAD + "[[grid]]\ncode_size = [4, 0]", "at least 1"),
        (HEAD + "[[grid]]\ncode_sise = [4]", "model.code_size"),
        (HEAD + "[figure]\nx = 'generator'\ny = 'bse'", "Did you mean bce?"),
        (HEAD + "[figure]\nx = 'generator'", "[figure] takes"),
        (HEAD + "title = ", "line 7|end of document"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_wrong_file_is_refused_before_any_run(tmp_path, capsys, text, words):
    assert run(tmp_path, text) == 2
    message = capsys.readouterr().err
    assert any(option in message for option in words.split("|"))
    assert not (tmp_path / "runs").exists()


@given(
    st.dictionaries(st.sampled_from(["a.x", "a.y", "b"]), st.sets(st.integers(0, 9), min_size=1))
)
def test_a_grid_is_the_product_of_its_lists(tmp_path_factory, grid):
    path = tmp_path_factory.getbasetemp() / "grid.toml"
    lines = [f"{name} = {json.dumps(sorted(values))}" for name, values in grid.items()]
    path.write_text("\n".join([HEAD, "[[grid]]", *lines]))
    points = sweep_file.read(str(path)).parts[0].points
    assert len({str(point) for point in points}) == math.prod(map(len, grid.values()))
    assert all(point[name] in values for point in points for name, values in grid.items())


@pytest.mark.slow
@pytest.mark.parametrize("name", sweep_file.SHIPPED)
def test_every_shipped_sweep_passes_its_checks(name, tmp_path, real_data):
    real_data("mnist")
    if not Path("/usr/share/datasets/fashion-mnist").exists():
        pytest.skip("needs dataset-fashion-mnist")
    real_data("adult")
    assert sweep.main([name, "--reduced", "--dry_run", f"--output_dir={tmp_path}"]) == 0


CLAIMS = sorted(map(str, Path(__file__).parents[3].glob("results/claims/*.toml")))


@pytest.mark.parametrize("name", [*sweep_file.SHIPPED, *CLAIMS])
def test_the_full_forms_name_real_data_sets_settings_and_values(name):
    """Without loading the data, some of which only the user can supply."""
    for part in sweep_file.read(name).parts:
        benchmark = registry.find_benchmark(part.benchmark)
        declared = dict(benchmark.settings)
        for row in part.generators or benchmark.default_generators:
            declared |= registry.find_generator(benchmark, row).settings
        for point in part.points:
            values = dict(part.fixed) | point
            assert values.pop("dataset", benchmark.offline_dataset) in benchmark.datasets
            for key, value in values.items():
                assert settings.parse(key, declared[key], value) == value


def test_parts_inherit_and_the_reduced_form_overrides(tmp_path):
    (tmp_path / "own.toml").write_text(
        HEAD
        + "seeds = [0, 1]\nset.a = 1\nreduced = {seeds = [5], set = {b = 3}}\n"
        + '[[part]]\nset.b = 2\n[[part]]\nbenchmark = "flaim"\ngrid = [{dataset = ["x", "y"]}]'
    )
    full, small = (sweep_file.read(f"{tmp_path}/own.toml", reduced).parts for reduced in (0, 1))
    assert [(p.benchmark[:5], p.seeds, p.fixed, len(p.points)) for p in full + small] == [
        ("clust", [0, 1], {"a": 1, "b": 2}, 1),
        ("flaim", [0, 1], {"a": 1}, 2),
        ("clust", [5], {"a": 1, "b": 3}, 1),
        ("flaim", [5], {"a": 1, "b": 3}, 2),
    ]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_sweep_from_python_names_its_best_setting_and_logs_for_tensorboard(tmp_path, capsys):
    (tmp_path / "own.toml").write_text(
        'format_version = 1\nbenchmark = "custom_images"\ngenerators = ["fedavg_vae"]\n'
        '[[grid]]\nlearning_rate = [1e-9, 0.01]\n[figure]\nx = "learning_rate"\ny = "recall"'
    )
    options = {"settings": {"split": "validation", "local_steps": 30}, "preset": "smoke"}
    table = fgb.sweep(tmp_path / "own.toml", output_dir=tmp_path, tensorboard=True, **options)
    assert table["training.learning_rate"][table["frechet_distance"].idxmin()] == 0.01
    assert "for fedavg_vae: training.learning_rate=0.01, with" in capsys.readouterr().err
    assert (tmp_path / "custom_images/own.pdf").read_bytes().startswith(b"%PDF")

    result = fgb.load_result(tmp_path / "custom_images" / table["run"][1])
    log = EventAccumulator(str(tmp_path / "tensorboard/custom_images" / table["run"][1])).Reload()
    losses = [line["loss"] for line in result.history() if "loss" in line]
    assert [event.value for event in log.Scalars("generator/loss")] == pytest.approx(losses)
    sent = result.communication["bytes_up"] + result.communication["bytes_down"]
    assert log.Scalars("generator/bytes_so_far")[-1].value == sent
    assert log.Scalars("scores/recall")[0].value == pytest.approx(result.metrics["recall"])
    assert log.Images("samples")[0].encoded_image_string.startswith(b"\x89PNG")
    assert importlib.import_module("tensorboard.default").get_plugins()  # As its command does.
