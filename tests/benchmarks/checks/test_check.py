from pathlib import Path

import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import check

BROKEN = Path(__file__).parents[1] / "broken_generators.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "trial", "words", "line"),
    [
        ("VectorLoss", "finite scalar", "must be a scalar, but has shape (1,)", "def loss"),
        ("NanLoss", "finite scalar", "`loss` is nan", "def loss"),
        ("NoGradient", "finite scalar", "has no gradient", "def loss"),
        ("FixedBatch", "finite scalar", "InvalidArgumentError", "return super().loss("),
        ("HiddenVariable", "finite scalar", "neither sent nor saved", "def __init__"),
        ("SamplesLogits", "shapes and ranges", "pixels in [0, 1], but they span -3", "def sample"),
        ("SamplesFlat", "shapes and ranges", "(7, 64), where (7, 8, 8, 1)", "def sample"),
        ("SamplesNan", "shapes and ranges", "`sample` returned a NaN", "def sample"),
        ("MeanLikelihood", "shapes and ranges", "a number an example", "def elbo"),
        ("IgnoresSeed", "its samples", "whatever the seed", "def sample"),
        ("UnseededLoss", "nothing but the seed", "tf.random.stateless_*", "def loss"),
        (
            "UnseededSampler",
            "nothing but the seed",
            "other samples for the same seed",
            "def sample",
        ),
        ("CountsInPython", "traced loss", "Its Python runs only once", "def loss"),
        ("Flat", "it learns", "`loss` did not fall", "def loss"),
        ("WrongSign", "it learns", "Is its sign right?", "def loss"),
        ("KeepsInSelf", "a checkpoint", "none in `self`", "def round"),
        ("KeepsAnObject", "a checkpoint", "a type cannot be checkpointed", "def round"),
        ("Exits", "it trains", "SystemExit: gave up", 'sys.exit("gave up")'),
        ("RandomRows", "it learns", "teaches it nothing", "def round"),
        ("NoSuchCode", "its samples", "no code of x0", "def sample_rows"),
    ],
)
def test_each_fault_fails_its_own_trial_at_the_authors_line(capsys, name, trial, words, line):
    assert check.main([f"--generator={BROKEN}:{name}"]) == 1
    _, failure = " ".join(capsys.readouterr().out.split()).split("FAILED")
    assert trial in failure[:60] and words in failure
    number = int(failure.partition("(at broken_generators.py, line ")[2].partition(":")[0])
    above = BROKEN.read_text().splitlines()[:number]
    assert line in above[-1] and f"class {name}(" in [x for x in above if x[:5] == "class"][-1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "Name your generator"),
        (["--generator=beta_vae"], "built-in row"),
        ([f"{BROKEN}:ForgetsSetting"], "needs `__init__(self, spec, start, width)`"),
        ([f"{BROKEN}:WrongDefault"], "The nearest are training.learning_rate"),
        ([f"{BROKEN}:WrongKind"], "Choose from images, tasks, tables"),
        ([f"{BROKEN}:NoSampler"], "needs `sample`, for images, or `sample_rows`"),
    ],
)
def test_what_cannot_be_loaded_is_bad_input(capsys, flags, words):
    assert check.main(flags) == 2
    assert words in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_sound_model_passes_under_other_strategies_too():
    sound = f"{BROKEN.with_name('plugin_generators.py')}:PixelCoins"
    assert check.main([sound, "--set=strategy=local"]) == 0
    assert check.main([sound, "--benchmark=clustered_fashion_mnist"]) == 0


def test_from_python_the_verdicts_are_a_data_frame():
    first, *rest = fgb.check(f"{BROKEN}:NanLoss").to_dict("records")
    assert first["verdict"] == "FAILED" and "`loss` is nan" in first["remark"]
    assert {line["verdict"] for line in rest} == {"not run"}
