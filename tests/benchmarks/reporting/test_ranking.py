"""Ties, tables that stand apart, and ranks within a traffic budget."""

import json

import numpy as np
import pytest
from scipy import stats

import fedgenbench as fgb
from fedgenbench.benchmarks import leaderboard
from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.reporting import ranking
from fedgenbench.benchmarks.reporting.text import closing_table
from tests.benchmarks.reporting.test_leaderboard import marks, result


def two_seeds(mean, deviation):
    return [mean - deviation / 2**0.5, mean + deviation / 2**0.5]


def test_rows_far_apart_do_not_tie_for_want_of_seeds():
    assert not ranking.indistinct(two_seeds(4.65, 0.74), two_seeds(10.42, 0.10))
    assert not ranking.indistinct(two_seeds(4.65, 0.74), [10.32, 10.42, 10.52])
    assert ranking.indistinct(two_seeds(4.65, 0.74), two_seeds(5.5, 0.10))


@pytest.mark.parametrize("seeds", [2, 3])
def test_with_equally_many_seeds_it_is_students_test(seeds):
    one, other = np.random.default_rng(0).normal([[[0]], [[2]]], 1, (2, 200, seeds))
    ours = list(map(ranking.indistinct, one.tolist(), other.tolist()))
    assert ours == (stats.ttest_ind(one, other, axis=1).pvalue >= 0.05).tolist()


def test_rows_with_outside_data_are_ranked_among_themselves():
    runs = [result("plain", 0.5), result("oracle", 1.0, reference=True)]
    runs.append(result("tuned", 0.9, provenance={"outside_data": "ImageNet"}))
    assert marks(runs) == [[("1", "plain"), ("ref", "oracle")], [("1", "tuned"), ("ref", "oracle")]]
    text = closing_table(runs)
    assert "with outside data" in text and "tuned uses outside data: ImageNet." in text


def store(folder, name, curve, megabytes_a_round, seed=0, **changes):
    sent = {"bytes_up": megabytes_a_round * 750_000, "bytes_down": megabytes_a_round * 250_000}
    run = result(name, 0.123, seed, folder=folder / f"{name}{seed}", **changes)
    results.write_result(run)
    lines = [{"round": number, "accuracy": x, **sent} for number, x in enumerate(curve, 1)]
    if lines:
        results.write_history(run.folder, lines)


def test_a_row_counts_with_its_best_point_within_the_budget(tmp_path):
    store(tmp_path, "slow", [None, 0.5, 0.99], 4)
    store(tmp_path, "quick", [0.6, 0.8, 0.7, 0.7], 2)
    store(tmp_path, "quick", [], 2, seed=1)
    store(tmp_path, "heavy", [1.0], 11)
    store(tmp_path, "no_curve", [], 0)  # Its final score took 2.2 MB.

    def table(megabytes):
        found = fgb.leaderboard(tmp_path, megabytes=megabytes).dropna(subset="rank")
        return found[["name", "accuracy", "bytes_up", "seeds"]].to_numpy().tolist()

    assert table(10) == [
        ["quick", 0.8, 3e6, 1],
        ["slow", 0.5, 6e6, 1],
        ["no_curve", 0.123, 1_234_567, 1],
    ]
    assert table(2) == [["quick", 0.6, 1.5e6, 1]]
    assert [row[0] for row in table(12)] == ["heavy", "slow", "quick", "no_curve"]


@pytest.mark.parametrize("split", ["test", "validation"])
def test_a_round_that_is_chosen_on_test_data_is_said_to_be(tmp_path, capsys, split):
    store(tmp_path, "row", [0.6, 0.8], 1, settings={"evaluation.split": split})
    assert leaderboard.main([str(tmp_path), "--megabytes=5", "--format=json"]) == 0
    (board,) = json.loads(capsys.readouterr().out)["boards"]
    assert board["title"].endswith("within 5 MB")
    assert ("chosen on the data that scores it" in str(board["notes"])) == (split == "test")
    assert leaderboard.main([str(tmp_path), "--megabytes=nan"]) == 2


@pytest.mark.parametrize(("better", "worst"), [("lower", "s999"), ("higher", "s0")])
def test_of_a_thousand_sites_the_closing_table_shows_the_worst(better, worst):
    run = result("only", 0.5)
    run.metrics.update({f"error/s{site}": site / 1000 for site in range(1000)})
    run.layout.update(breakdowns=[{"metric": "error", "heading": "At each site"}])
    run.layout["better"]["error"] = better
    lines = closing_table([run]).splitlines()
    first = next(i for i, line in enumerate(lines) if "the worst 12 of 1000" in line) + 3
    assert lines[first].split()[0] == worst and len(lines) < 30
