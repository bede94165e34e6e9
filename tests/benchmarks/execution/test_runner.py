"""The runner's promises, through the public interface."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.reporting.text import closing_table
from tests.benchmarks import faults

PLUGINS = Path(__file__).parents[1] / "plugin_generators.py"
BENCHMARK = "fedssyn_dsprites"


def smoke(output_dir, generator, **options):
    return fgb.run(BENCHMARK, generator, preset="smoke", output_dir=output_dir, **options)


def numbers(result):
    with np.load(result.folder / "synthetic.npz") as synthetic:
        return result.metrics, result.communication, result.history(), synthetic["images"].tobytes()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    settings = {"algorithm": "scaffold", "downstream.participation": 0.5, "strategy": "fedavg"}
    options = {"generator": f"{PLUGINS}:PixelCoins", "settings": settings}
    return options, smoke(tmp_path_factory.mktemp("unbroken"), **options, workers=3)[0]


@pytest.mark.slow
def test_a_plug_in_model_is_scored_on_what_it_can_do(unbroken):
    _, result = unbroken
    assert (result.status, result.generator, result.settings["model.start"]) == (
        "completed",
        "PixelCoins",
        -3,
    )
    assert 300 < result.metrics["nll"] < 1000
    assert result.metrics["elbo"] is None and "`elbo`" in result.metric_notes["elbo"]
    model_bytes = 12 * 4096 * 4
    expected = {"bytes_up": 2 * model_bytes, "bytes_down": 2 * model_bytes, "rounds": 2}
    assert result.communication["by_phase"]["generator"] == expected
    assert result.communication["by_phase"]["synthesis"]["bytes_down"] == model_bytes


@pytest.mark.slow
def test_one_worker_interrupted_at_every_checkpoint_gives_the_same_numbers(
    unbroken, tmp_path, monkeypatch
):
    options, expected = unbroken
    faults.interrupt_after(monkeypatch, ("generator", 1), ("downstream", 2))
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            smoke(tmp_path, **options, workers=1)
    assert not list(tmp_path.rglob("result.json"))
    assert numbers(smoke(tmp_path, **options, workers=1)[0]) == numbers(expected)


@pytest.mark.slow
def test_a_finished_run_is_reused_untouched(unbroken, capsys):
    options, first = unbroken
    stamp = (first.folder / "result.json").stat().st_mtime_ns
    assert smoke(first.folder.parents[1], **options) == [first]
    assert "reusing" in capsys.readouterr().err
    assert (first.folder / "result.json").stat().st_mtime_ns == stamp


def test_an_edit_to_a_plug_in_or_to_what_it_imports_is_a_new_run(tmp_path):
    from fedgenbench.benchmarks.execution import planning

    def folder():
        benchmark = registry.find_benchmark(BENCHMARK)
        return planning.plan(
            benchmark, [f"{tmp_path}/own.py:Own"], "smoke", [0], [], None, tmp_path
        )[0].folder(tmp_path)

    source = "import fedgenbench\nfrom own_sizes import WIDTH\nclass Own(fedgenbench.Model): pass\n"
    (tmp_path / "own.py").write_text(source)
    (tmp_path / "own_sizes.py").write_text("WIDTH = 1")
    first = folder()
    (tmp_path / "unrelated.py").write_text("")
    assert folder() == first
    (tmp_path / "own_sizes.py").write_text("WIDTH = 2")
    second = folder()
    (tmp_path / "own.py").write_text(source + "EDITED = True")
    assert len({first, second, folder()}) == 3


@pytest.mark.slow
def test_broken_generators_leave_rows_that_say_why_and_the_others_finish(tmp_path):
    broken = [f"{PLUGINS}:{name}" for name in ("TurnsNan", "Raises", "TooFew", "TooBright")]
    nan, raises, few, bright, fine = outcome = smoke(tmp_path, [*broken, "no_synthetic"])
    assert [r.status for r in outcome] == ["diverged", "failed", "failed", "failed", "completed"]
    assert nan.error == "generator, round 3: NaN in the server's state"
    assert (
        raises.error.startswith("generator, round 1: KeyError")
        and 'return {}["forgotten"]' in raises.error
    )
    assert "(15, 64, 64, 1), where (16, 64, 64, 1)" in few.error
    assert "pixels in [0, 1]" in bright.error
    assert "Traceback" in (raises.folder / "error.txt").read_text()
    stored = json.loads((nan.folder / "result.json").read_text(), parse_constant=pytest.fail)
    assert stored["metrics"].keys() == stored["metric_notes"].keys() == fine.metrics.keys()
    lines = closing_table(outcome).splitlines()
    assert "no_synthetic" in lines[4] and "TurnsNan" in lines[5] and "diverged" in lines[5]
    assert max(map(len, lines[:-1])) <= 100


@pytest.mark.slow
def test_sampling_from_a_plug_ins_run_needs_the_plug_in_named(unbroken):
    options, result = unbroken
    with pytest.raises(fgb.InputError, match=r"--generator=FILE\.py:PixelCoins"):
        fgb.sample(result.folder, 5)
    assert fgb.sample(result.folder, 5, generator=options["generator"])["images"].shape == (
        5,
        64,
        64,
    )
