"""A setting that no machine could serve is refused before any memory is spent."""

import functools
import resource

import psutil
import pytest
import tensorflow as tf

import fedgenbench as fgb
from fedgenbench.benchmarks import registry, run
from fedgenbench.benchmarks.core.settings import last_part
from fedgenbench.benchmarks.execution import memory, planning
from fedgenbench.benchmarks.registry import rows
from fedgenbench.federated.client import footprint

HUGE = 10**9
NEEDED = {
    "clients.shards": {"clients.partition": "shards"},
    "training.local_steps": {"training.local_epochs": 0},
    "training.local_epochs": {"training.local_steps": 0},
    "downstream.local_steps": {"downstream.local_epochs": 0},
    "downstream.local_epochs": {"downstream.local_steps": 0},
    **{f"tasks.{name}": {"tasks.scenario": "random"} for name in ("clients", "count", "sources")},
}
ONLY_TIME = {"iterations", "final_iterations", "classifier_steps", "sync_every"}
CUT_TO_THE_DATA = {
    *("batch_size", "cohort", "first", "size", "held_out_size", "images", "accuracy_images"),
    *("likelihood_images", "corrected_layers", "fedavg_spatial_vae samples"),
    *("federated_gmm components", "clustered_gmm components", "federated_pca code_size"),
    *("fedavg_flow width", "mixture_clients"),
}


@pytest.fixture
def memory_cap():
    """Whatever slips through ends in a MemoryError, and not in the machine's swapping."""
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**31, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_AS, limits)


def numeric_settings(benchmark):
    """Each one once, with a row that has it; those of a model once for each model."""
    found = {}
    for row in rows.every(benchmark):
        for name, setting in {**benchmark.settings, **row.settings}.items():
            if type(setting.default) in (int, float) and not setting.choices:
                owner = row.model if name.startswith("model.") else None
                found.setdefault((name, setting.help, owner), (row, name, setting))
    return found.values()


@pytest.mark.slow
@pytest.mark.parametrize("benchmark", registry.BUILT_IN, ids=lambda benchmark: benchmark.name)
def test_every_numeric_setting_at_its_extremes(benchmark, memory_cap, monkeypatch, tmp_path):
    benchmark = registry.find_benchmark(benchmark.name)
    load = functools.cache(
        lambda values, *rest, load=planning.load: load(benchmark, dict(values), *rest)
    )
    monkeypatch.setattr(
        planning, "load", lambda _, values, *rest: load(tuple(values.items()), *rest)
    )

    def accepts(row, name, value):
        layers, dataset = [NEEDED.get(name, {}), {name: value}], benchmark.offline_dataset
        try:
            (job,) = planning.plan(benchmark, [row.name], "smoke", [0], layers, dataset, None)
            memory.check(job)
        except fgb.InputError:
            return False
        return True

    endless = set()
    for row, name, setting in numeric_settings(benchmark):
        if setting.minimum is not None or setting.above is not None:
            assert not accepts(row, name, -HUGE), name
        if setting.maximum is not None:
            assert not accepts(row, name, 2 * setting.maximum + 1), name
        elif accepts(row, name, HUGE) and type(setting.default) is int:
            endless.add((row.name, last_part(name)))
    harmless = ONLY_TIME | CUT_TO_THE_DATA
    assert [pair for pair in endless if harmless.isdisjoint([pair[1], " ".join(pair)])] == []


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--generator=fedavg_vae", "--set=width=1e6"], "the model of fedavg_vae would take over"),
        (["--set=partition=shards", "--set=shards=1e9"], "Lower clients.shards"),
        (["--set=synthetic.count=1e10"], "the samples of fedavg_vae would take over 640 GB"),
        (["--timeout=0"], "--timeout takes seconds"),
    ],
)
def test_a_refusal_names_the_cause_and_makes_nothing(tmp_path, capsys, memory_cap, flags, words):
    assert run.main(["--benchmark=custom_images", f"--output_dir={tmp_path}/runs", *flags]) == 2
    assert words in capsys.readouterr().err and not (tmp_path / "runs").exists()


def test_a_larger_model_that_fits_is_accepted():
    benchmark = registry.find_benchmark("custom_images")
    (job,) = planning.plan(benchmark, ["fedavg_vae"], "smoke", [0], [{"width": 256}], None, None)
    (need,) = (need for need in memory._needs(job) if need.what == "the model")
    weights = registry.implementation(benchmark).recipe(job).trainer.factory.zeros
    assert 6 <= need.size / sum(weight.nbytes for weight in weights) < 8
    memory.check(job)


def test_a_model_that_needs_real_tensors_is_left_to_the_run():
    class Eager(fgb.Model):
        def __init__(self):
            self.size = int(tf.ones(()).numpy())

    assert footprint.of(Eager, Eager, (8, 8, 1), 4)[0] == 0
