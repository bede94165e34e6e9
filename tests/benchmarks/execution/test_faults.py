"""Whatever happens to a run, it ends with the numbers of an unbroken one."""

import errno
import os
import random
import shutil
import signal

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry, run
from fedgenbench.benchmarks.execution import planning
from tests.benchmarks import faults

IMAGES, *OTHERS = (
    pytest.param(name, marks=pytest.mark.exhaustive)
    for name in ("custom_images", "fedssyn_dsprites", "clustered_fashion_mnist", "confedmade")
)


@pytest.fixture(scope="module")
def unbroken(request, tmp_path_factory):
    """A benchmark, the folder of its run, and how many moments that has."""
    output, moments = tmp_path_factory.mktemp("unbroken"), []
    with pytest.MonkeyPatch.context() as patch:
        faults.at_every_moment(moments.append, patch.setattr)
        assert run.main(faults.arguments(request.param, output)) == 0
    return request.param, output, len(moments)


@pytest.mark.slow
@pytest.mark.parametrize("unbroken", ["flaim", IMAGES], indirect=True, scope="module")
def test_kills_and_ctrl_c_and_then_two_processes_at_once(unbroken, tmp_path):
    benchmark, expected, moments = unbroken
    flags = faults.arguments(benchmark, tmp_path)
    log = tmp_path / "log"
    rng = random.Random(benchmark)
    for number, status in (signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9):
        process = faults.start(flags, log, rng.randint(moments // 4, moments // 3), number)
        process.join()
        assert process.exitcode == status and not list(tmp_path.glob("*/*/result.json"))
    pair = [faults.start(flags, log) for _ in range(2)]
    assert [process.join() or process.exitcode for process in pair] == [0, 0]
    assert faults.numbers(tmp_path) == faults.numbers(expected)
    told = log.read_text()
    assert "resuming after round" in told and told.count("reusing the finished run") == 1
    assert "Traceback" not in told and not list(tmp_path.rglob("*.partial"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "unbroken", ["flaim", "custom_images", *OTHERS], indirect=True, scope="module"
)
def test_truncated_files_and_then_a_full_disk(unbroken, tmp_path, monkeypatch, capsys):
    benchmark, expected, _ = unbroken
    shutil.copytree(expected, tmp_path, dirs_exist_ok=True)
    for path in [*tmp_path.glob("*/*/checkpoint/*"), *tmp_path.glob("*/*/result.json")]:
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    checkpoints = {path: path.stat().st_size for path in tmp_path.glob("*/*/checkpoint/*")}

    def fsync(descriptor):
        if any(p.exists() and p.stat().st_size != size for p, size in checkpoints.items()):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert run.main(faults.arguments(benchmark, tmp_path)) == 1
    out, err = capsys.readouterr()
    assert "damaged" in err and "No space left on device" in " ".join(out.split())
    assert not list(tmp_path.rglob("*.partial"))
    assert run.main(faults.arguments(benchmark, tmp_path)) == 0
    assert "resuming after round" in capsys.readouterr().err
    assert faults.numbers(tmp_path) == faults.numbers(expected)


@pytest.mark.parametrize(
    ("benchmark", "dataset", "file"),
    [
        ("fedssyn_dsprites", "official", "dsprites/dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz"),
        ("clustered_fashion_mnist", "fashion_mnist", "fashion_mnist/train-images-idx3-ubyte.gz"),
        ("confedmade", "mnist", "mnist/train-images-idx3-ubyte.gz"),
        ("flaim", "adult", "adult/adult.csv"),
        ("custom_images", "mnist", "mnist/train-images-idx3-ubyte.gz"),
    ],
)
def test_a_truncated_data_set_is_named_and_kept(tmp_path, benchmark, dataset, file):
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_bytes(b"\x1f\x8b\x08\x00")
    with pytest.raises(fgb.InputError, match=f"{file} is damaged"):
        fgb.run(benchmark, dataset=dataset, data_dir=tmp_path, output_dir=tmp_path / "runs")
    assert (tmp_path / file).exists() and not (tmp_path / "runs").exists()


def _write(benchmark, folder, changed):
    rng = np.random.default_rng(0)
    bits = rng.integers(2, size=(240, 64, 64), dtype=np.uint8)
    bits[:, 0, 0] ^= changed
    if benchmark in ("flaim", "confedmade"):
        (folder / "task").mkdir(exist_ok=True)
        header = "a,b,c" * (benchmark == "flaim")
        np.savetxt(folder / "task/own.csv", bits[:, 0, :3], "%d", ",", header=header, comments="")
        return folder / "task/own.csv" if benchmark == "flaim" else folder
    client = np.arange(240) % 12
    factors = np.stack(
        [
            0 * client,
            client // 4,
            0 * client,
            np.arange(240) // 12,
            client % 2 * 16,
            client // 2 % 2 * 16,
        ],
        1,
    )
    np.savez(folder / "own.npz", imgs=bits, latents_classes=factors)
    return folder / "own.npz"


@pytest.mark.parametrize("name", ["fedssyn_dsprites", "confedmade", "flaim", "custom_images"])
def test_a_changed_data_file_is_a_new_run(tmp_path, name):
    def folder(changed):
        dataset, benchmark = str(_write(name, tmp_path, changed)), registry.find_benchmark(name)
        small = {"clients.size": 10} if name == "fedssyn_dsprites" else {}
        return planning.plan(benchmark, [], "smoke", [0], [small], dataset, tmp_path)[0].folder(
            tmp_path
        )

    assert folder(0) == folder(0) != folder(1)
