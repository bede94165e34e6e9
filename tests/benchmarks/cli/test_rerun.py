import itertools
import json
import shutil
from pathlib import Path

import pytest

from fedgenbench.benchmarks import leaderboard, registry, rerun
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.settings import resolve
from fedgenbench.benchmarks.core.upgrade import in_effect
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.registry.rows import entries
from fedgenbench.benchmarks.reporting import finding, ranking
from fedgenbench.benchmarks.sweeps import sweep_file
from scripts import publishing

NAME = "custom_images/federated_pca-quick-seed0"
OF_VERSION_1 = Path(__file__).parent / "of_version_1"


def test_every_published_result_reads_and_holds_no_local_path():
    results, notes = finding.read([ranking.PUBLISHED])
    assert len(results) == len(list(ranking.PUBLISHED.glob("*/*/result.json"))) > 0 and not notes
    for result in results:
        assert result.folder.name.startswith(result.generator)
        assert result.folder.name.endswith(f"-{result.preset}-seed{result.seed}")
        assert "=/" not in result.provenance["command"]


TRAITS = {
    "digits": ["under_20000", "under_5000"],
    "cifar10": ["colour"],
    "eurosat": ["colour", "under_20000"],
    "mnist_writers": ["many_clients"],
}


def test_the_published_rows_are_those_listed_and_in_a_release_all_of_today():
    """Results are published once for each release, so they may lag behind unreleased changes."""
    released = "## Unreleased" not in (ranking.PUBLISHED.parent / "CHANGELOG.md").read_text()
    runs, _ = finding.read([ranking.PUBLISHED])
    published, listed = {(r.benchmark, r.folder.name): r for r in runs}, set()
    for part in sweep_file.read(str(ranking.PUBLISHED / "published.toml")).parts:
        benchmark = registry.find_benchmark(part.benchmark)
        rows = [registry.find_generator(benchmark, name) for name in part.generators]
        if (part.benchmark, part.dataset) != ("fedssyn_images", "cifar10"):  # It has one seed.
            assert len(part.seeds) >= 3 or part.fixed["evaluation.features"] == "inception"
        if part.preset == "quick":
            listed |= {(benchmark.name, row.name) for row in rows}
        for row, seed, varied in itertools.product(rows, part.seeds, part.points):
            point = part.fixed | varied
            dataset = planning.locate_dataset(benchmark, point.pop("dataset", part.dataset))
            declared = benchmark.with_dataset_defaults(dataset, point).settings
            shared = resolve(declared, part.preset, dataset, point)
            values = shared | row.values(part.preset, dataset, point, TRAITS.get(dataset, ()))
            job = Job(benchmark, row, part.preset, seed, values, dataset, None, frozenset(point))
            if not (run := published.pop(publishing.place(job).parts[1:], None)):
                assert not released
                continue
            assert (run.dataset, run.generator) == (dataset, row.name)
            assert run.status != "failed" and (seed or (run.folder / "history.jsonl").exists())
            if released:
                assert run.benchmark_version == benchmark.version
                assert in_effect(run.settings) == in_effect(values)
                assert row.has_code_of(run.provenance)
    assert not published
    if released:  # The private rows need more images than custom_images' digits are.
        unlisted = {(b.name, name) for b in registry.BUILT_IN for name in entries(b)} - listed
        unlisted = {pair for pair in unlisted if pair[0] != "fedssyn_images"}
        assert unlisted == {("custom_images", f"dp_{n}") for n in ("patches", "mixture", "merf")}


@pytest.mark.slow
def test_a_published_row_is_made_again_and_shown_among_the_others(tmp_path, capsys, monkeypatch):
    """On a copy that has today's version, since the published results may lag behind."""
    shutil.copytree(ranking.PUBLISHED / "custom_images", tmp_path / "ours/custom_images")
    version = {"benchmark_version": registry.BENCHMARKS["custom_images"].version}
    for path in tmp_path.rglob("result.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | version))
    monkeypatch.setattr(ranking, "PUBLISHED", tmp_path / "ours")
    tmp_path /= "yours"
    rerun.main(["custom_images/real_data-quick-seed0", f"--output_dir={tmp_path}"])
    verdicts = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert verdicts["bytes_up"].endswith("equal") and "DIFFERS" not in verdicts["frechet_distance"]
    assert leaderboard.main([str(tmp_path), "--published", "--format=json"]) == 0
    (board,) = json.loads(capsys.readouterr().out)["boards"]
    names = {row["name"] for row in board["rows"]}
    assert {"real_data", "real_data (published)", "federated_pca (published)"} <= names


@pytest.mark.slow
def test_a_row_of_an_older_version_is_made_again_and_shown_apart(tmp_path, capsys):
    rerun.main([str(OF_VERSION_1), f"--output_dir={tmp_path}"])
    printed = capsys.readouterr()
    verdicts = {line.split()[0]: line for line in printed.out.splitlines()}
    assert verdicts["bytes_up"].endswith("equal") and verdicts["copy_rate"].endswith("equal")
    assert "of version 1 of custom_images" in printed.err
    assert leaderboard.main([str(tmp_path), str(OF_VERSION_1), "--format=json"]) == 0
    boards = json.loads(capsys.readouterr().out)["boards"]
    assert [[row["name"] for row in board["rows"]] for board in boards] == [["federated_pca"]] * 2


@pytest.mark.slow
def test_a_stored_score_that_does_not_repeat_is_caught(tmp_path, capsys):
    shutil.copytree(ranking.PUBLISHED / NAME, tmp_path / "run")
    stored = json.loads((tmp_path / "run/result.json").read_text())
    stored["metrics"]["copy_rate"] = 0.5
    (tmp_path / "run/result.json").write_text(json.dumps(stored))
    assert rerun.main([str(tmp_path / "run")]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert ["copy_rate", "0.50", "0.00", "DIFFERS"] in map(str.split, lines)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("flaim/aim-quick", "Did you mean flaim/aim-quick-seed0?"),
        ("custom_images/Gan-quick-seed0", "FILE.py:Gan"),
    ],
)
def test_a_wrong_request_is_explained(capsys, name, words):
    assert rerun.main([name]) == 2
    assert words in capsys.readouterr().err
