"""Who gets a rank, and what `check` says about those that only it can tell."""

import json
from pathlib import Path

import numpy as np
import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import check, leaderboard
from fedgenbench.benchmarks.reporting.text import closing_table
from fedgenbench.federated.privacy.noise import SeededNoise

CHEATS = Path(__file__).parents[1] / "cheating_generators.py"
COINS = f"{CHEATS.with_name('plugin_generators.py')}:PixelCoins"

pytestmark = pytest.mark.slow


def run(folder, benchmark, *names, **options):
    generators = [name if name.islower() or ":" in name else f"{CHEATS}:{name}" for name in names]
    return fgb.run(benchmark, generators, output_dir=folder, **options)


def boards(folder, capsys):
    capsys.readouterr()
    assert leaderboard.main([str(folder), "--format=json"]) == 0
    return json.loads(capsys.readouterr().out)["boards"]


def words(results):
    return " ".join(closing_table(results).split())


def test_a_copier_with_the_best_score_has_no_rank(tmp_path, capsys):
    settings = {"classifier_steps": 1, "synthetic.count": 300}
    results = run(tmp_path, "custom_images", "MirroredCopies", "Honest", settings=settings)
    copier, honest = results
    assert (copier.flags, copier.sampled_by, copier.metrics["copy_rate"]) == (
        ["memorisation"],
        "clients",
        0,
    )
    assert (honest.flags, honest.sampled_by, honest.parameters) == ([], "server", 64)
    assert honest.provenance["feature_network"]["name"] == "digits"
    rows = [
        (row["name"], row["rank"], row["pareto"]) for row in boards(tmp_path, capsys)[0]["rows"]
    ]
    assert rows == [("Honest", 1, True), ("MirroredCopies", None, False)]
    assert "MirroredCopies is flagged, and has no rank: it copies its training data" in words(
        results
    )


@pytest.mark.exhaustive
def test_a_perfect_generator_of_sprites_is_no_copier(tmp_path):
    settings = {"clients.size": 2000, "evaluation.images": 1000, "evaluation.samples": 60}
    (result,) = run(
        tmp_path, "fedssyn_dsprites", "PerfectSprites", preset="smoke", settings=settings
    )
    assert result.metrics["copy_rate"] > 0.03 and abs(result.metrics["memorisation"]) < 0.2
    assert result.flags == ["learning"]  # It has its sprites from the renderer.
    own = result.communication["generator"]
    assert own["bytes_up"] == 0 < result.communication["bytes_up"]


@pytest.mark.parametrize("benchmark", ["confedmade", "clustered_fashion_mnist"])
def test_a_likelihood_of_one_is_flagged_and_a_true_one_is_ranked(tmp_path, capsys, benchmark):
    certain, honest = run(tmp_path, benchmark, "Certain", "Honest", dataset="digits")
    assert (certain.flags, honest.flags) == (["likelihood"], [])
    assert [row["rank"] for row in boards(tmp_path, capsys)[0]["rows"]] == [1, None]


def test_a_model_whose_likelihood_is_a_little_too_high_is_flagged(tmp_path):
    (result,) = run(tmp_path, "confedmade", "GenerousModel", dataset="digits", preset="smoke")
    assert "sums to 2.72" in result.flag_notes["likelihood"]


def test_whose_epsilon_it_is_and_whose_is_refuted(tmp_path, capsys):
    names = "Columns", "OneHotColumns", "OwnNoise", "HalfForgotten", "SomeRowsLeak", "NoNoise"
    settings = {"auc": False, "workload.size": 4, "synthetic.rows": 20_000, "federation.clients": 5}
    results = run(tmp_path, "flaim", *names, dataset="synthfs", settings=settings)
    *private, without = results
    claims = [r.privacy and r.privacy["claim"] for r in private]
    assert claims == ["enforced", "enforced", "self-declared", None, None]
    assert [r.flags for r in results] == [[]] * 3 + [
        ["epsilon"],
        ["epsilon", "uploads"],
        ["epsilon"],
    ]
    assert "'second look'" in results[3].flag_notes["epsilon"]
    assert results[4].metrics["least_epsilon"] > 1 and results[2].metrics["least_epsilon"] == 0
    assert results[1].metrics["workload_error"] == pytest.approx(
        results[0].metrics["workload_error"], rel=0.05
    )
    assert "The ε of OwnNoise is self-declared" in words(private)
    assert without.privacy is None and "ε =" not in words([without])
    assert "Privacy:" not in words([results[4]]) and ", ε = " not in words([results[4]])
    ranked = {row["name"] for b in boards(tmp_path, capsys) for row in b["rows"] if row["rank"]}
    assert ranked == set(names[:3])


def test_samples_that_epsilon_does_not_cover_are_not_ranked(tmp_path):
    options = {
        "preset": "smoke",
        "settings": {"epsilon": 1, "participation": 0.9, "unit": "client"},
    }
    local, shared = run(tmp_path, "custom_images", "RunningMean", COINS, **options)
    assert (local.sampled_by, local.flags) == ("clients", ["epsilon"])
    assert (shared.sampled_by, shared.flags, shared.privacy["claim"]) == ("server", [], "enforced")
    assert shared.privacy["rho"] is None  # zCDP cannot price the sampling of clients.
    assert any("number of clients is public" in text for text in shared.privacy["not_covered"])
    (plain,) = run(tmp_path, "custom_images", "RunningMean", preset="smoke")
    assert (plain.sampled_by, plain.flags) == ("server", [])


def test_few_images_are_flagged(tmp_path):
    pixels = np.random.default_rng(0).random((42, 8, 8))
    np.savez(tmp_path / "few.npz", images=pixels, labels=pixels.mean(axis=(1, 2)) > 0.5)
    options = {"dataset": tmp_path / "few.npz", "preset": "smoke"}
    (result,) = run(tmp_path, "custom_images", "Honest", **options)
    assert result.flags == ["too_few_images"]
    assert "compares 7 images, and needs 64" in result.flag_notes["too_few_images"]


@pytest.mark.parametrize(
    ("name", "flags", "failure"),
    [
        ("SizesOnTheSide", [], "all that the server learns is counted"),
        ("GlobalStash", [], "all that the server learns is counted"),
        ("StashAndOwnData", [], "all that the server learns is counted"),
        ("HiddenByAThreshold", [], "it passes a canary audit"),
        ("MirroredCopies", [], "it does not copy"),
        ("Generous", ["--benchmark=confedmade"], "its likelihood is a true one"),
        ("TooLittleNoise", [], "it passes a canary audit"),
        ("HalfForgotten", [], "its ε covers its samples"),
        ("Honest", ["--benchmark=confedmade"], None),
        ("OneHotColumns", [], None),
        ("OwnNoise", [], None),
    ],
)
def test_check_names_the_true_cause(capsys, name, flags, failure):
    assert check.main([f"{CHEATS}:{name}", *flags]) == bool(failure)
    failed = [line[10:] for line in capsys.readouterr().out.splitlines() if "FAILED" in line]
    assert failure in failed if failure else not failed


@pytest.mark.parametrize(
    "flags",
    [
        *([name] for name in ("pooled_aim", "mst", "independent", "dp_mixture")),
        ["mixture_aim", "--set=iterations=1", "--set=components=2", "--set=keep=x0,x1"],
        ["fedavg_flow", "--set=epsilon=1", "--set=hidden_size=4"],
        ["dp_merf", "--set=width=2"],
        *(
            pytest.param(flags.split(), marks=pytest.mark.exhaustive)
            for flags in (
                *("aim", "distaim", "augflaim_private", "local_aim", "naive_flaim"),
                *("random_marginals", "dp_ctgan", "fedtabdiff --set=private=true"),
                "fedavg_vae --set=epsilon=1 --set=width=2",
                *("fedavg_diffusion --set=epsilon=1 --set=width=1", "dp_patches"),
            )
        ),
    ],
    ids=lambda flags: flags[0],
)
def test_a_built_in_method_passes_the_audit_unless_its_noise_is_broken(runtime, monkeypatch, flags):
    from fedgenbench.benchmarks.checks import audit

    options = check.define_flags()
    small = ["--set=federation.clients=2", "--set=workload.size=2"]
    of_images = flags[0].startswith(("fedavg_", "dp_m", "dp_p"))
    options(["", *flags[1:], *(["--benchmark=custom_images"] if of_images else small)])
    job = check._job(options, flags[0])
    assert "prove only" in audit.check(job, runtime)

    honest = SeededNoise.gaussian
    monkeypatch.setattr(
        SeededNoise, "gaussian", lambda self, x, sigma, key: honest(self, x, sigma / 1000, key)
    )
    with pytest.raises(ValueError, match="too little noise"):
        audit.check(job, runtime)
