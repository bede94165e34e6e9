"""What clients reach without talking: each for itself, or with their samples pooled."""

import types

import numpy as np
import pytest
import tree
from sklearn import datasets

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.reporting import ranking, traffic_limit
from fedgenbench.benchmarks.suite import alone
from fedgenbench.benchmarks.training.loop import Run
from tests.benchmarks.cheating_generators import Coins


def test_the_seeds_take_each_client_with_data_once():
    def turns(privacy):
        row = types.SimpleNamespace(pooled="one_client")
        job = {"generator": row, "privacy": privacy, "training_seed": None}
        jobs = (types.SimpleNamespace(seed=seed, **job) for seed in range(3 + privacy))
        return sorted(alone.places(one, ["ab", "", "c", "def"])[0] for one in jobs)

    assert (turns(False), turns(True)) == ([0, 2, 3], [0, 1, 2, 3])


@pytest.mark.parametrize("name", ["clustered_fashion_mnist", "confedmade", "flaim"])
def test_alone_gets_one_clients_examples(runtime, tmp_path, name):
    benchmark = registry.find_benchmark(name)
    (job,) = planning.plan(benchmark, ["alone"], "smoke", [0], [], benchmark.offline_dataset, None)
    run = Run(job, tmp_path, runtime)

    def rows(held):
        return [
            row.tobytes() for part in tree.flatten(held) for row in getattr(part, "packed", part)
        ]

    (given,) = job.benchmark.clients(run)
    assert list(map(rows, job.benchmark.holdings(run))).count(rows(given)) == 1


@pytest.mark.slow
def test_one_site_draws_only_the_classes_that_it_has(runtime, tmp_path):
    images, labels = datasets.load_digits(return_X_y=True)
    own = tmp_path / "own.npz"
    np.savez(own, images=images.reshape(-1, 8, 8) / 16, labels=labels, clients=labels // 5)
    benchmark = registry.find_benchmark("custom_images")
    (job,) = planning.plan(benchmark, ["alone"], "smoke", [0], [{"width": 2}], own, None)
    run = Run(job, tmp_path, runtime)
    samples = job.benchmark.generate(run, job.benchmark.train(run))
    (note,) = (note for note in run.provenance["notes"] if "own model of" in note)
    (site,) = {label // 5 for part in samples for label in part.labels}
    assert f"own model of {job.data.names[site]}," in note and all(map(len, samples))
    assert not any(line["bytes_up"] for line in run.history)


@pytest.mark.slow
def test_sites_that_pool_private_tables_keep_their_epsilon_and_need_that_traffic(tmp_path):
    settings = {"auc": False, "workload.size": 2, "federation.clients": 2, "synthetic.rows": 50}
    options = {"dataset": "synthfs", "preset": "smoke", "output_dir": tmp_path}
    (pooled,) = fgb.run("flaim", "local_aim", settings=settings, **options)
    sent = 50 * 2 * len((pooled.folder / "synthetic.csv").read_text().split()[0].split(","))
    assert pooled.communication["generator"]["bytes_up"] == sent
    assert pooled.privacy and not (pooled.flags or pooled.reference)
    (board,) = ranking.boards_of([pooled])
    within = (traffic_limit.limited(board, limit).runs[0] for limit in (sent - 1, sent))
    assert [run.metrics["workload_error"] is None for run in within] == [True, False]


class Remembers(fgb.Protocol):
    """Each client keeps the pixels' shares of its last task."""

    def round(self, state, federation):
        def step(client, message):
            client.state["shares"] = client.examples.images.mean(axis=0).clip(0.01, 0.99)

        federation.run(step)
        return state

    def model(self, published, client):
        return Coins(client.state["shares"])

    def sample(self, published, client, labels):
        return client.rng.random((len(labels), *self.spec.shape)) < client.state["shares"]


@pytest.mark.slow
def test_a_client_is_scored_on_the_tasks_that_only_others_met(tmp_path):
    options = {"dataset": "digits", "preset": "smoke", "settings": {"tasks.first": 2}}
    (result,) = fgb.run("confedmade", f"{__file__}:Remembers", output_dir=tmp_path, **options)
    with np.load(result.folder / "tasks.npz") as tasks:
        bits = {n: np.unpackbits(tasks[n], axis=1) for n in tasks if n.startswith(("tr", "te"))}

    def nll(client, other, task):
        shares, held = bits[f"train_{client}_1"].mean(0).clip(0.01, 0.99), f"test_{other}_{task}"
        return -np.log(np.where(bits[held], shares, 1 - shares)).sum(axis=1).mean()

    every = [nll(c, other, t) for c, other, t in np.ndindex(3, 3, 2) if other != c]
    assert result.metrics["others_nll"] == pytest.approx(np.mean(every), rel=1e-4)
    assert result.communication["bytes_up"] == 0
