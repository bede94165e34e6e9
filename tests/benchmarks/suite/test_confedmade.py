import math
from pathlib import Path

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.reporting import ranking
from fedgenbench.benchmarks.suite.confedmade import data, metrics
from tests.benchmarks import faults

PLUGINS = Path(__file__).parents[1] / "plugin_generators.py"
SPEC = registry.find_benchmark("confedmade")
FAST_LEARNING = {"learning_rate": 0.01, "local_epochs": 20}


def smoke(output_dir, generator, dataset="digits", **settings):
    options = {"preset": "smoke", "dataset": dataset, "output_dir": output_dir}
    done = fgb.run("confedmade", generator, settings=settings, **options)
    assert [result.error for result in done] == [None] * len(done)
    return {result.generator: result for result in done}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    names = "task_mixture,confedmade,fedweit_made,finetune,replay,offline,federated_offline"
    return smoke(tmp_path_factory.mktemp("rows"), names, **FAST_LEARNING)


def test_the_scores_of_a_matrix_by_hand():
    matrix = np.array([[[10, np.nan, np.nan], [8, 20, np.nan], [14, 19, 30]]])
    expected = {"average_nll": 21, "base_nll": 14, "new_nll": 20, "forgetting": (6 - 1) / 2}
    assert metrics.continual_scores(matrix) == expected


@pytest.mark.slow
def test_decomposition_forgets_less_and_masking_sends_less(rows):
    ours, plain, alone = (rows[n].metrics for n in ("confedmade", "fedweit_made", "finetune"))
    assert (
        ours["forgetting"] < alone["forgetting"] / 2
        and ours["forgetting"] < ours["latest_forgetting"]
    )
    assert rows["replay"].metrics["forgetting"] < alone["forgetting"] / 2
    assert (ours["uses_task_index"], alone["uses_task_index"]) == (1, 0)
    assert ours["bytes_base"] < 0.6 * plain["bytes_base"]
    assert plain["base_up_share"] == pytest.approx(0.8, abs=0.03)
    assert ours["bytes_knowledge_base"] > alone["bytes_knowledge_base"] == 0
    assert ours["average_nll"] < 64 * math.log(2)


@pytest.mark.slow
def test_the_mixture_needs_no_task_index_and_outranks_the_rows_that_do(rows):
    mixture, told = rows["task_mixture"], rows["confedmade"]
    assert mixture.communication == told.communication and not mixture.flags
    assert mixture.metrics["uses_task_index"] == 0
    assert mixture.metrics["latest_average_nll"] <= told.metrics["average_nll"] + math.log(2)
    assert told.metrics["average_nll"] < mixture.metrics["average_nll"]
    (board,) = ranking.boards_of([told, mixture])
    assert [row.name for row in board.rows] == ["task_mixture", "confedmade"]


def test_a_single_table_keeps_its_published_splits(real_data):
    folder = real_data("debd/dna")
    settings = planning.defaults(
        SPEC, registry.find_generator(SPEC, "task_mixture"), "paper", "dna"
    )
    ((task,),) = data.load(settings, "dna", folder.parents[1]).tasks
    for examples, name in zip(task[1:], ("train", "valid", "test"), strict=True):
        published = np.loadtxt(folder / f"dna.{name}.data", delimiter=",")
        assert sorted(examples.images[:, 0, :, 0].tolist()) == sorted(published.tolist())


@pytest.mark.slow
def test_offline_rows_see_the_same_examples_and_have_no_forgetting(rows):
    for name in ("offline", "federated_offline"):
        assert rows[name].metrics["examples_seen"] == rows["finetune"].metrics["examples_seen"]
        assert "no sequence" in rows[name].metric_notes["forgetting"]


@pytest.mark.slow
def test_every_round_logs_every_client_and_the_run_draws_its_pictures(rows):
    result = rows["confedmade"]
    lines = [line for line in result.history() if line["round"]]
    assert [line["task"] for line in lines] == [0, 0, 1, 1]
    for line in lines:
        assert {len(line[key]) for key in ("nll", "training_nll", "base_entries_up")} == {3}
        places = line["traffic"]["base"]["bytes_up"] - 4 * sum(line["base_entries_up"])
        assert places == 3 * (3 + 2 * 8 + 4)  # For each matrix, a byte, and a bit a column.
    pictures = {path.stem for path in result.folder.glob("*.png")}
    assert pictures == {"attention", "forgetting", "nll_matrix", "samples"}
    drawn = fgb.sample(result.folder, 6)
    assert (drawn["clients"].tolist(), drawn["tasks"].tolist()) == ([0, 0, 1, 1, 2, 2], [0, 1] * 3)


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_written_stream_and_interruptions_give_the_same_numbers(rows, tmp_path, monkeypatch):
    first = rows["confedmade"]
    faults.interrupt_after(monkeypatch, ("generator", 2), ("generator", 3))

    def run():
        settings = FAST_LEARNING | {"hidden_size": first.settings["model.hidden_size"]}
        return smoke(tmp_path, "confedmade", first.folder / "tasks.npz", **settings)["confedmade"]

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run()
    resumed = run()
    assert (resumed.metrics, resumed.history()) == (first.metrics, first.history())


@pytest.mark.slow
def test_a_folder_of_own_tasks_with_plug_ins(tmp_path):
    rng = np.random.default_rng(0)
    for name, width in (("north", 9), ("$south^", 12)):
        (tmp_path / "own" / name).mkdir(parents=True)
        np.savetxt(tmp_path / "own" / name / "rows.csv", rng.random((70, width)) < 0.2, "%d", ",")
    (tmp_path / "own/README").touch()
    generators = f"{PLUGINS}:PixelCoins,{PLUGINS}:MeanOfTasks"
    model, protocol = smoke(tmp_path, generators, tmp_path / "own").values()
    assert "north (70 rows); not read: README" in model.provenance["data_source"]
    assert 3 < model.metrics["average_nll"] < 12 and "not images" in model.metric_notes["precision"]
    assert "`log_likelihood`" in protocol.metric_notes["average_nll"]
    assert np.load(model.folder / "synthetic.npz")["images"].shape == (48, 12)


def test_what_is_no_task_set_is_refused_with_the_reason(tmp_path):
    for dataset, words in (("non_iid_50", "supervised"), (__file__, "tasks.npz")):
        with pytest.raises(fgb.InputError, match=words):
            smoke(tmp_path, None, dataset)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tasks.clients": 7}, "no effect"),
        ({"local_steps": 2, "local_epochs": 0}, "count its work"),
    ],
)
def test_settings_that_would_mislead_are_refused(tmp_path, settings, words):
    with pytest.raises(fgb.InputError, match=words):
        smoke(tmp_path, "offline", **settings)
