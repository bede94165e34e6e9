import os
import subprocess
import sys

import pytest

from fedgenbench.benchmarks import run, sample
from fedgenbench.federated.runtime import startup

MAIN = ["--benchmark=fedssyn_dsprites", "--preset=smoke"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Choose a benchmark"),
        (["--benchmark=fedsyn_dsprites"], "Did you mean fedssyn_dsprites?"),
        ([*MAIN, "--generator=betavae"], "Did you mean beta_vae?"),
        ([*MAIN, "--generator=absent.py:X"], "no file absent.py"),
        ([*MAIN, "--generator=absent.py"], "Name the class too"),
        ([*MAIN, "--generator=absent_module:X"], "No module named"),
        ([*MAIN, "--generator=json:JSONDecoder"], "subclass of fedgenbench.Model"),
        ([*MAIN, "--preset=fast"], "smoke, quick, paper"),
        ([*MAIN, "--seed=-1"], "whole numbers"),
        ([*MAIN, "--seed="], "Seeds are whole numbers"),
        ([*MAIN, "--set", "bta=1"], "model.beta"),
        ([*MAIN, "--set", "beta"], "name=value"),
        ([*MAIN, "--set", "rounds=2"], "downstream.rounds or training.rounds"),
        ([*MAIN, "--set", "fraction=0.001"], "fewer than 2"),
        ([*MAIN, "--set", "size=60000"], "clients.size=55296"),
        ([*MAIN, "--set", "training.local_epochs=2"], "the other to 0"),
        ([*MAIN, "--dataset=absent.npz"], "no data set or file"),
        ([*MAIN, f"--dataset={__file__}"], "Cannot read"),
        ([*MAIN, f"--output_dir={__file__}/below"], "another --output_dir"),
        ([*MAIN, "--workers=0"], "at least 1"),
        ([*MAIN, "--workers=many"], "workers"),
        ([*MAIN, "--gpus=97"], "--gpus names [97]"),
        ([*MAIN, "--benchmrk=x"], "benchmrk"),
        ([*MAIN, "stray"], "Unexpected argument"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(arguments, words, capsys, tmp_path):
    assert run.main([f"--output_dir={tmp_path}", *arguments]) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert words in err
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_diverged_run_gives_status_1(capsys, tmp_path):
    flags = ["--generator=no_synthetic", "--set=learning_rate=1e30", f"--output_dir={tmp_path}"]
    assert run.main([*MAIN, *flags]) == 1
    assert "diverged in downstream, round 1" in capsys.readouterr().out


def test_missing_tff_gives_the_line_that_installs_it(capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(startup, "tff_is_installed", lambda: False)
    assert run.main([*MAIN, f"--output_dir={tmp_path}"]) == 2
    assert "pip install --no-deps tensorflow-federated==0.87.0" in capsys.readouterr().err


def test_sample_explains_a_wrong_folder(capsys, tmp_path):
    assert sample.main([str(tmp_path), f"--output={tmp_path}/new.npz"]) == 2
    assert "folder of one finished run" in capsys.readouterr().err


@pytest.fixture
def python(tmp_path):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("TF_")}
    options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
    return lambda *arguments: subprocess.run([sys.executable, *arguments], **options)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--list"], "fedavg_beta_vae"),
        ([*MAIN, "--describe"], "model.beta"),
        (["--help"], "--output_dir"),
    ],
)
def test_questions_are_answered_without_tensorflow(python, flags, words):
    done = python("-X", "importtime", "-m", "fedgenbench", "run", *flags)
    assert done.returncode == 0 and words in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 100
    assert "tensorflow" not in done.stderr and "sklearn" not in done.stderr


@pytest.mark.slow
def test_the_table_goes_to_stdout_progress_to_stderr_and_noise_nowhere(python, tmp_path):
    done = python("-m", "benchmarks.run", *MAIN, "--generator=no_synthetic")
    assert done.returncode == 0
    assert done.stdout.startswith("fedssyn_dsprites v3")
    ours = ("[1/1] no_synthetic", "  no_synthetic: accuracy", "  downstream: round")
    assert all(line.startswith(ours) for line in done.stderr.splitlines()), done.stderr
    assert len(list(tmp_path.glob("runs/*/*/result.json"))) == 1
