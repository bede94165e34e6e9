import json
import shutil

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import fedssyn
from fedgenbench.benchmarks.api import fedssyn_data, fedssyn_grid


@pytest.mark.slow
def test_each_cell_comes_from_its_fraction_and_loads_without_the_runs(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(fedssyn_data, "FRACTIONS", (0.01, 1.0))
    monkeypatch.setattr(fedssyn_grid, "CHECKPOINTS", (1.0,))
    flags = ["--generator=real_data", "--preset=smoke", f"--output={(folder := tmp_path / 'set')}"]
    assert fedssyn.main(flags) == 0
    assert fedssyn.main(flags) == 2 and "exists already" in capsys.readouterr().err
    shutil.rmtree(folder / "runs")

    real = fgb.load_fedssyn(folder, "real").clients[5]
    assert np.array_equal(real["images"], fgb.render_dsprites(real["factors"]))
    few, every = (fgb.load_fedssyn(folder, fraction=share).clients[5] for share in (0.01, None))
    assert few["images"].shape == (16, 64, 64) and set(few["labels"]) == {1}
    seen = set(map(bytes, real["images"][:2]))
    assert set(map(bytes, few["images"])) <= seen and len(set(map(bytes, every["images"]))) > 2
    cells = json.loads((folder / "dataset.json").read_text())["cells"]
    assert [cell["true_shape_share"] > 0.9 for cell in cells] == [True, True]
    assert "| 100% | 1.00 | 1.00 |" in (folder / "README.md").read_text()
    for options, cause in ({"fraction": 0.5}, "Choose a fraction"), ({"seed": 1}, "of the runs"):
        with pytest.raises(fgb.InputError, match=cause):
            fgb.load_fedssyn(folder, **options)


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--set=fraction=0.5", "has every fraction"),
        ("--generator=no_synthetic", "no generator"),
        ("--set=clients.size=64", "fewer than 2"),
        ("--seed=1", "exists already"),
    ],
)
def test_a_wrong_request_writes_nothing(tmp_path, capsys, flag, cause):
    (tmp_path / "README.md").write_text("mine")
    flags = ["--preset=smoke", f"--output={tmp_path}", flag]
    assert fedssyn.main(flags) == 2 and cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["README.md"]
