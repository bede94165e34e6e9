"""Other processes and machines give the numbers of this one, and their deaths lose nothing."""

import contextlib
import ipaddress
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent import futures
from pathlib import Path

import pandas as pd
import psutil
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry, run, sweep
from fedgenbench.benchmarks.execution import planning, runner
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.execution.engines import ray_session
from scripts.timing import stock

PLUGINS = Path(__file__).parents[1] / "plugin_generators.py"
NODE = {"num_cpus": 1, "node_ip_address": "127.0.0.1"}
OWN = """
import os, pathlib, signal, time, numpy as np
from own_base import MeanImage

class OneClientFails(MeanImage):
    def round(self, state, federation):
        return federation.sum(lambda client, _: 1 / (client.index - 2))

class Mortal(MeanImage):
    settings = {"lives": 0}

    def __init__(self, spec, lives):
        self.spec, self.lives = spec, lives

    def round(self, state, federation):
        deaths = pathlib.Path(FOLDER, f"deaths-{self.lives}")
        deaths.touch()
        if federation.round == 3 and len(deaths.read_text()) < self.lives:
            print(end="x", file=deaths.open("a"), flush=True)
            os.kill(os.getpid(), signal.SIGKILL)
        return super().round(state, federation)

class InTheStore(MeanImage):
    def round(self, state, federation):
        def look(client, _):
            held = [part.packed for part in federation._population.examples if part.packed.size]
            return np.int32([len(held), client.examples.packed.flags.writeable])

        federation.log(seen=federation.sum(look).tolist())
        return super().round(state, federation)

class Waits(MeanImage):
    def round(self, state, federation):
        pathlib.Path(FOLDER, f"waiting-{os.getpid()}").touch()
        while not pathlib.Path(FOLDER, "go").exists():
            time.sleep(0.2)
        return super().round(state, federation)
"""


@pytest.fixture(autouse=True)
def fair_share(monkeypatch):
    """Ray's workers usually yield to everything else, such as the tests that run beside these."""
    monkeypatch.setenv("RAY_worker_niceness", "0")


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "own").mkdir()
    shutil.copy(PLUGINS, tmp_path / "own/own_base.py")
    (tmp_path / "own/own.py").write_text(f"FOLDER = {str(tmp_path)!r}{OWN}")
    return tmp_path / "own/own.py"


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@contextlib.contextmanager
def cluster_of(nodes):
    pytest.importorskip("ray")
    with ray_session.on_loopback():
        from ray.cluster_utils import Cluster

        cluster = Cluster()
        cluster.add_node(include_dashboard=False, **NODE)
        for _ in range(nodes - 1):
            cluster.add_node(**NODE)
    try:
        yield cluster
    finally:
        cluster.shutdown()


@pytest.fixture
def two_nodes():
    with cluster_of(2) as cluster:
        yield cluster


@pytest.fixture
def one_node():
    with cluster_of(1) as cluster:
        yield cluster


def numbers(result):
    return result.error, result.metrics, result.communication, result.privacy, result.history()


STAGES = {"compression": "topk", "epsilon": 3, "participation": 0.6, "dropout": 0.2}
TABLES = [("flaim", ["augflaim_private"], "synthfs", {"local_steps": 2})]
NETWORKS = [
    ("fedssyn_dsprites", ["real_data"], None, {"algorithm": "scaffold"}),
    ("clustered_fashion_mnist", ["ifca"], "digits", {}),
    ("confedmade", ["confedmade"], "digits", {}),
    ("custom_images", ["fedavg_vae"], None, STAGES | {"privacy.unit": "client"}),
]


@pytest.mark.slow
@pytest.mark.parametrize("rows", [TABLES, pytest.param(NETWORKS, marks=pytest.mark.exhaustive)])
def test_clients_divided_between_two_nodes_give_the_local_numbers(
    two_nodes, plugin, tmp_path, rows
):
    requests = [("custom_images", [f"{plugin}:OneClientFails"], None, {}), *rows]
    planned = [
        job
        for name, rows, dataset, settings in requests
        for job in planning.plan(
            registry.find_benchmark(name), rows, "smoke", [0], [settings], dataset, tmp_path
        )
    ]
    here = runner.run_jobs(planned, tmp_path / "here", Resources(), side_by_side=False)
    shutil.rmtree(plugin.parent)  # So the workers can only have it from the job.
    on_ray = Resources(engine="ray", ray_address=two_nodes.address)
    there = runner.run_jobs(planned, tmp_path / "there", on_ray, side_by_side=False)
    for local, remote in zip(here, there, strict=True):
        assert numbers(remote) == numbers(local) and remote.provenance["machines"] == 2
        files = [{p.relative_to(r.folder) for p in r.folder.rglob("*")} for r in (local, remote)]
        assert files[0] == files[1]
    assert [bool(result.error) for result in there] == [1] + [0] * len(rows)
    assert "ZeroDivisionError" in there[0].error and "own.py, line 7" in there[0].error


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_sweep_retries_a_run_whose_worker_is_killed(plugin, tmp_path):
    (plugin.parent / "grid.toml").write_text(
        'format_version = 1\nbenchmark = "custom_images"\npreset = "smoke"\n'
        'generators = ["own.py:Mortal"]\n[[grid]]\nlives = [1, 3, 0]'
    )
    flags = ["--processes=2", f"--output_dir={tmp_path}"]
    assert sweep.main([str(plugin.parent / "grid.toml"), *flags]) == 1
    table = pd.read_csv(tmp_path / "custom_images/grid.csv").set_index("model.lives")
    assert (tmp_path / "deaths-1").read_text() == "x"
    assert table["frechet_distance"][1] == table["frechet_distance"][0] > 0
    assert table["status"][3] == "failed" and "each of 3 tries" in table["error"][3]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "ending", "status"),
    [
        (["--engine=ray"], signal.SIGINT, 130),
        pytest.param([], signal.SIGKILL, -9, marks=pytest.mark.exhaustive),
    ],
)
def test_workers_listen_only_on_loopback_and_end_with_the_command(
    plugin, tmp_path, monkeypatch, flags, ending, status
):
    monkeypatch.delenv("FEDGENBENCH_IN_PROCESS")
    (plugin.parent / "grid.toml").write_text(
        'format_version = 1\nbenchmark = "custom_images"\n'
        'generators = ["own.py:Waits"]\nseeds = [0, 1]'
    )
    command = [
        sys.executable,
        "-m",
        "benchmarks.sweep",
        plugin.parent / "grid.toml",
        "--processes=2",
    ]
    command = ["env", "--default-signal=INT", *command]  # A background job would ignore Ctrl-C.
    with subprocess.Popen([*command, f"--output_dir={tmp_path}", *flags]) as process:
        try:
            wait_for(lambda: any(tmp_path.glob("waiting-*")) or process.poll() is not None)
            family = psutil.Process(process.pid).children(recursive=True)
            sockets = [
                c for member in family for c in member.net_connections() if c.status == "LISTEN"
            ]
            hosts = {ipaddress.ip_address(c.laddr.ip.removeprefix("::ffff:")) for c in sockets}
        finally:
            process.send_signal(ending)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(60)
            process.kill()
    assert process.returncode == status and len(family) >= 2
    assert all(host.is_loopback for host in hosts) and bool(hosts) == bool(flags)
    alive = psutil.wait_procs(family, timeout=30)[1]
    assert [member for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--engine=rey"], "Did you mean ray?"),
        (["--ray_address=127.0.0.1:1"], "need --engine=ray"),
        (["--processes=2"], "needs --engine=ray"),
        (["--engine=ray", "--gpus=0"], "use --ray_gpus"),
        (["--engine=ray", "--ray_address=no_port"], "No Ray cluster answers"),
    ],
)
def test_wrong_resources_are_explained(tmp_path, capsys, flags, words):
    assert run.main(["--benchmark=custom_images", f"--output_dir={tmp_path}", *flags]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_sweep_ends_on_one_node_when_the_other_is_lost(one_node, plugin, tmp_path):
    (plugin.parent / "grid.toml").write_text(
        'format_version = 1\nbenchmark = "custom_images"\npreset = "smoke"\n'
        'generators = ["own.py:Waits"]\nseeds = [0, 1, 2]'
    )

    def remove(node):
        try:
            wait_for(lambda: len(list(tmp_path.glob("waiting-*"))) >= 2 or ended.is_set())
            one_node.remove_node(node, allow_graceful=False)
        finally:
            (tmp_path / "go").touch()

    # Of two nodes with one address, a driver joins either. So it joins while the head is alone.
    flags = ["--engine=ray", f"--ray_address={one_node.address}", f"--output_dir={tmp_path}"]
    ended = threading.Event()
    with ray_session.session(one_node.address), futures.ThreadPoolExecutor() as threads:
        removal = threads.submit(remove, one_node.add_node(**NODE))
        try:
            assert sweep.main([str(plugin.parent / "grid.toml"), "--processes=2", *flags]) == 0
        finally:
            ended.set()
        removal.result()
    assert pd.read_csv(tmp_path / "custom_images/grid.csv")["status"].tolist() == ["completed"] * 3


@pytest.mark.slow
@pytest.mark.exhaustive
def test_two_nodes_in_namespaces_give_the_local_numbers_from_their_own_data(plugin, tmp_path):
    pytest.importorskip("ray")
    if not (prefix := stock.isolation()) or not shutil.which("ip"):
        pytest.skip("needs private network namespaces, and iproute2")
    rows, settings = f"fedavg_vae,{plugin}:InTheStore", {"clients.count": 4, "epsilon": 3}
    here = fgb.run("custom_images", rows, preset="smoke", settings=settings, output_dir=tmp_path)
    flags = ["--benchmark=custom_images", f"--generator={rows}", "--preset=smoke"]
    flags += ["--set=clients.count=4", "--set=epsilon=3", f"--output_dir={tmp_path}/there"]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # For Ray's sockets.
        script = [sys.executable, Path(__file__).with_name("two_machines.py"), short]
        command = [*prefix, "--pid", "--kill-child", "--mount-proc", *script]
        done = subprocess.run(
            [*command, sys.executable, "-m", "benchmarks.run", *flags],
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stderr
    there = [fgb.load_result(tmp_path / "there/custom_images" / r.folder.name) for r in here]
    assert numbers(there[0]) == numbers(here[0]) and there[0].provenance["machines"] == 2
    # Each of four clients saw the pixels of two, and none of them in memory of its own process.
    assert (here[1].history()[0]["seen"], there[1].history()[0]["seen"]) == ([16, 4], [8, 0])
    assert int(done.stdout.partition("here:")[2].split()[0]) > 10_000  # Bytes over the cable.


@pytest.mark.parametrize(
    ("gpus", "each", "processes"), [(2, 0.6, 2), (2, 0.5, 4), (1, 0.1, 10), (4, 3, 1), (0, 0.5, 0)]
)
def test_a_share_never_spans_two_gpus(gpus, each, processes):
    pytest.importorskip("ray")
    from fedgenbench.benchmarks.execution.engines import ray_cluster

    assert ray_cluster.shares(gpus, each) == processes


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_worker_that_is_given_a_gpu_and_sees_none_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(NODE, "num_gpus", 1)
    monkeypatch.setenv("RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7000")
    flags = ["--benchmark=custom_images", f"--output_dir={tmp_path}", "--engine=ray"]
    with cluster_of(1) as cluster:
        assert run.main([*flags, f"--ray_address={cluster.address}", "--ray_gpus=1"]) == 2
    assert "TensorFlow sees none on a worker" in capsys.readouterr().err


def test_another_version_of_ray_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(pytest.importorskip("ray"), "__version__", "2.53.0")
    assert run.main(["--benchmark=custom_images", f"--output_dir={tmp_path}", "--engine=ray"]) == 2
    assert "needs Ray 2.52, and this is 2.53.0" in capsys.readouterr().err
