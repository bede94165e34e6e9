"""What can be done with a finished run: loading, exporting, sampling, and adding seeds to it."""

import dataclasses
import hashlib
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors
import tensorflow as tf

import fedgenbench as fgb
from fedgenbench.benchmarks import export, registry, rerun, run, sample
from fedgenbench.benchmarks.api import weights
from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.execution import planning
from fedgenbench.benchmarks.execution.engines.serialized_job import SerializedJob
from fedgenbench.benchmarks.reporting import ranking
from tests.benchmarks import model_holders

RELEASED = Path(__file__).parents[2] / "released/0.1.0"
TINY = {"dataset": "digits", "preset": "smoke"}
SETTINGS = {"classifier_steps": 1, "partition": "shards"}
SOURCE = '''
import tensorflow as tf
import fedgenbench as fgb
from class_means_size import PIXELS

class ClassMeans(fgb.Model):
    """Each image shows its label in its first pixel."""

    def __init__(self, spec):
        super().__init__()
        self.net = tf.keras.Sequential([tf.keras.layers.Dense(PIXELS, "sigmoid")])

    def loss(self, batch):
        images = tf.reshape(batch.images, (-1, PIXELS))
        return tf.reduce_mean((self.net(tf.one_hot(batch.labels, 10)) - images) ** 2)

    def sample(self, labels, seed):
        marks = tf.cast(labels, tf.float32)[:, None] / 255
        images = tf.concat([marks, self.net(tf.one_hot(labels, 10))[:, 1:]], 1)
        return tf.reshape(images, (-1, 8, 8, 1))
'''

pytestmark = pytest.mark.slow


def write_plug_in(folder, source=SOURCE):
    (folder / "class_means_size.py").write_text("PIXELS = 64")
    (folder / "class_means.py").write_text(source)
    return f"{folder}/class_means.py:ClassMeans"


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    """A named run with a model on each client, and its plug-in."""
    folder = tmp_path_factory.mktemp("local")
    plug_in, settings = write_plug_in(folder), SETTINGS | {"strategy": "local"}
    options = {"name": "means-v1.0", "settings": settings, "output_dir": folder / "runs"}
    (result,) = fgb.run("custom_images", plug_in, **options, **TINY)
    assert result.error is None
    return result, plug_in


def planned(result, generator, name):
    benchmark, settings = registry.find_benchmark(result.benchmark), [result.settings]
    return planning.plan(benchmark, [generator], "smoke", [0], settings, "digits", None, [name])[0]


def test_each_client_gets_a_lasting_model_with_its_checkpoints_weights(local):
    result, plug_in = local
    models = [fgb.load_model(result.folder, client=i, generator=plug_in) for i in (0, 2)]
    saved = npz.load(result.folder / "checkpoint/generator.npz")["clients"]
    for model, state in zip(models, saved[::2], strict=True):
        kernel, bias = state["weights"]
        assert type(model).__name__ == "ClassMeans"
        assert model.net(np.eye(10)).numpy() == pytest.approx(1 / (1 + np.exp(-kernel - bias)))
    for wrong in {"client": 3}, {"client": -1}, {"task": 1}:
        with pytest.raises(fgb.InputError, match="Choose from 0 to"):
            fgb.load_model(result.folder, generator=plug_in, **wrong)


def test_export_writes_that_model_and_the_runs_identity(local, tmp_path, capsys):
    result, plug_in = local
    flags = [str(result.folder), f"--generator={plug_in}", "--client=1"]
    output = f"--output={tmp_path}/model.safetensors"
    assert export.main([*flags, output]) == 0 and not capsys.readouterr().err
    saved = npz.load(result.folder / "checkpoint/generator.npz")["clients"][1]["weights"]
    with safetensors.safe_open(tmp_path / "model.safetensors", "numpy") as file:
        assert sorted(file.keys()) == ["net.layers.0.bias", "net.layers.0.kernel"]
        assert np.array_equal(file.get_tensor("net.layers.0.kernel"), saved[0])
        about = {"format_version": "1", "generator": "means-v1.0", "seed": "0", "client": "1"}
        assert about.items() <= file.metadata().items()
    for wrong, words in (output, "exists already"), ("--output=model.h5", "ends in .safetensors"):
        assert export.main([*flags, wrong]) == 2 and words in capsys.readouterr().err


def test_every_variable_gets_one_name_that_does_not_depend_on_the_instance():
    layers = tf.keras.layers

    class Unheld(layers.Layer):
        def build(self, shape):
            self.add_weight("scale", ())

    def make():
        model, inputs = tf.Module(), tf.keras.Input((2, 3))
        model.net = tf.keras.Model(inputs, Unheld()(layers.BatchNormalization()(inputs)))
        model.blocks = [{"a": layers.Dense(2, use_bias=False)}, model.net]
        model.blocks[0]["a"].build((None, 2))
        model.attention = layers.MultiHeadAttention(1, 2, use_bias=False)
        model.attention(tf.ones((1, 2, 3)), tf.ones((1, 2, 3)))
        model.odd = {"a.b": tf.Variable(1), "a": {"b": tf.Variable(2)}}
        return model

    model = make()
    named = weights.named(model)
    assert list(named) == list(weights.named(make())) and len(named) == len(model.variables)
    assert {"blocks.0.a.kernel", "blocks.1.layers.1.moving_mean"} < set(named)
    assert {"attention._key_dense.kernel", "blocks.1.layers.2.weights.0"} < set(named)
    assert (named["odd.a.b"], named["odd.a.b_2"]) == (1, 2)
    stateful = type("Stateful", (), {"state_dict": lambda self: {"0.weight": np.eye(2, 3).T}})
    assert weights.named(stateful())["0.weight"].tolist() == np.eye(3, 2).tolist()


def test_labels_come_in_turn_from_their_holders_or_from_one_client(local, tmp_path):
    result, plug_in = local
    train = planned(result, plug_in, "any").data.train
    drawn = fgb.sample(result.folder, 9, labels=[9, "0", 4, 2], generator=plug_in)
    assert drawn["labels"].tolist() == [9, 0, 4, 2, 9, 0, 4, 2, 9]
    assert np.array_equal(np.rint(255 * drawn["images"][:, 0, 0]), drawn["labels"])
    assert all(k in train[i].labels for k, i in zip(drawn["labels"], drawn["clients"], strict=True))
    drawn = fgb.sample(result.folder, 20, client=1, generator=plug_in)
    assert set(drawn["clients"]) == {1} and set(drawn["labels"]) <= set(train[1].labels)
    flags = [str(result.folder), f"--generator={plug_in}", f"--output={tmp_path}/more.npz"]
    assert sample.main([*flags, "--count=10", "--labels=0,1,2,3,4,5,6,7,8,9", "--client=2"]) == 0
    with np.load(tmp_path / "more.npz") as drawn:
        assert drawn["labels"].tolist() == list(range(10)) and set(drawn["clients"]) == {2}


@pytest.mark.parametrize(
    ("benchmark", "choice", "words"),
    [
        ("flaim", {"client": 0}, "drawn whole"),
        ("clustered_fashion_mnist", {"labels": 0}, "saw no labels"),
        ("confedmade", {"labels": 0}, "saw no labels"),
        ("custom_images", {"labels": ["cat"]}, "no class 'cat'"),
        ("custom_images", {"labels": [10]}, "Choose from 0 to 9"),
        ("custom_images", {"labels": []}, "at least one label"),
        ("fedssyn_dsprites", {"labels": [1], "client": 0}, "choose a holder, such as 4"),
    ],
)
def test_a_choice_that_cannot_apply_is_refused(benchmark, choice, words):
    with pytest.raises(fgb.InputError, match=words):
        fgb.sample(RELEASED / benchmark, 4, **choice, **data_of(benchmark))


def data_of(benchmark):
    moved = {"flaim": "visits.csv", "confedmade": "confedmade/tasks.npz"}
    return {"dataset": RELEASED / moved[benchmark]} if benchmark in moved else {}


@pytest.mark.parametrize("benchmark", [n for n in registry.BENCHMARKS if (RELEASED / n).exists()])
def test_a_released_run_gives_its_model_and_one_clients_samples(benchmark):
    model = fgb.load_model(RELEASED / benchmark, **data_of(benchmark))
    if benchmark == "flaim":
        assert model.marginal((0,)).sum() == pytest.approx(1)
        return
    assert len(weights.named(model)) == len(getattr(model, "variables", ()))
    drawn = fgb.sample(RELEASED / benchmark, 3, client=1, **data_of(benchmark))
    assert drawn["clients"].tolist() == [1, 1, 1]


def test_a_comment_is_no_edit_but_new_code_warns_and_the_copy_serves(local, tmp_path, capsys):
    result, plug_in = local
    expected, output = fgb.sample(result.folder, 4, generator=plug_in), result.folder.parents[1]
    reworded = write_plug_in(tmp_path, "# A note.\n" + SOURCE.replace("Each image", "An image"))
    assert planned(result, reworded, result.generator).folder(output) == result.folder
    fgb.sample(result.folder, 4, generator=reworded)
    assert not capsys.readouterr().err

    edited = write_plug_in(tmp_path, SOURCE.replace("/ 255", "/ 10"))
    assert planned(result, edited, result.generator).folder(output) != result.folder
    fgb.load_model(result.folder, generator=edited)
    warning = capsys.readouterr().err
    assert "ClassMeans has been edited" in warning
    copy = warning.partition("--generator=")[2].rstrip(".\n")
    assert Path(copy.partition(":")[0]).read_text() == SOURCE and str(result.folder) in copy
    assert np.array_equal(
        fgb.sample(result.folder, 4, generator=copy)["images"], expected["images"]
    )
    assert not capsys.readouterr().err

    unfit = write_plug_in(tmp_path, SOURCE.replace(", 10)", ", 11)"))
    with pytest.raises(fgb.InputError, match=r"does not fit the run.*run's copy"):
        fgb.sample(result.folder, 4, generator=unfit)


def test_an_older_run_shares_its_row_and_notices_an_edit(local, tmp_path, capsys):
    result, plug_in = local
    older = Path(shutil.copytree(result.folder, tmp_path / "older"))
    fields = json.loads((older / "result.json").read_text())
    del fields["provenance"]["sources"]
    sources = b"".join(map(Path.read_bytes, sorted(older.glob("source/generator/*.py"))))
    fields["provenance"]["plug_in"] = digest = hashlib.sha256(sources).hexdigest()
    (older / "result.json").write_text(json.dumps(fields | {"seed": 1}))
    both = {"plug_in": digest, "plug_in_fingerprint": result.provenance["plug_in"]}
    later = dataclasses.replace(result, seed=2, provenance=result.provenance | both)
    other = dataclasses.replace(result, provenance=result.provenance | {"renamed_from": "Other"})
    (board,) = ranking.boards_of([result, fgb.load_result(older), later, other])
    assert [len(row.runs) for row in board.rows] == [3, 1]
    for generator, warns in (plug_in, False), (write_plug_in(tmp_path, SOURCE + "X = 1"), True):
        fgb.load_model(older, generator=generator)
        assert ("has no copy" in capsys.readouterr().err) == warns


def test_a_run_of_the_first_release_comes_back_as_it_was_trained(local, tmp_path):
    result, plug_in = local
    older = Path(shutil.copytree(result.folder, tmp_path / "older"))
    fields = json.loads((older / "result.json").read_text())
    fields["provenance"]["package_version"] = "0.1.0"
    del fields["provenance"]["keys"]
    (older / "result.json").write_text(json.dumps(fields))
    source = SOURCE.replace('"sigmoid")', '"sigmoid", kernel_constraint="non_neg")')
    ignored_then = write_plug_in(tmp_path, source + "    def train_step(self): pass")
    kernel = fgb.load_model(older, generator=ignored_then).net.weights[0].numpy()
    stored = fgb.load_model(result.folder, generator=plug_in).net.weights[0]
    assert np.array_equal(kernel, stored) and kernel.min() < 0
    assert fgb.load_model(result.folder, generator=ignored_then).net.weights[0].numpy().min() == 0


def test_a_named_run_is_repeated_rerun_and_sent_under_its_name(local, capsys):
    result, plug_in = local
    assert result.generator == "means-v1.0" and result.folder.name.startswith("means-v1.0-smoke")
    flags, output = shlex.split(result.provenance["command"])[2:], result.folder.parents[1]
    assert run.main([*flags, f"--output_dir={output}"]) == 0
    assert "reusing" in capsys.readouterr().err
    assert rerun.main([str(result.folder), f"--generator={plug_in}"]) == 0
    assert "means-v1.0, seed 0" in capsys.readouterr().err
    sent = SerializedJob.of(planned(result, plug_in, result.generator))
    assert sent.open().folder(output) == result.folder
    with pytest.raises(fgb.InputError, match=r"--generator=FILE\.py:ClassMeans"):
        fgb.sample(result.folder, 1)


@pytest.mark.parametrize(
    ("generator", "name", "words"),
    [
        ("real_data", "fedavg_vae", "name of a built-in"),
        ("real_data", "../up", "cannot name a row"),
        ("real_data", "a,b", "got 2 for 1"),
        (None, "a", "got 1 for 0"),
        ("real_data,fedavg_vae", "a,a", "the same name"),
    ],
)
def test_a_wrong_name_is_refused(tmp_path, generator, name, words):
    with pytest.raises(fgb.InputError, match=words):
        fgb.run("custom_images", generator, name=name, output_dir=tmp_path, **TINY)


def test_a_scripts_class_keeps_its_row_and_is_rebuilt_from_its_runs_seed(tmp_path, capsys):
    kernels = []

    def make(scale):
        class Own(model_holders.SharedLayer):
            def publish(self, state):
                return scale * state

        return Own

    def one(kind, seed):
        options = {"seed": seed, "settings": SETTINGS, "output_dir": tmp_path}
        return fgb.run("custom_images", kind, **options, **TINY)[0]

    results = [one(make(1), 0), one(make(1), 1), one(make(0.5), 2)]
    assert sorted(len(row.runs) for row in ranking.boards_of(results)[0].rows) == [1, 2]
    capsys.readouterr()

    class Own(make(1)):
        def sample(self, published, client, labels):
            kernels.append(self.model(published, client).kernel.numpy())
            return super().sample(published, client, labels)

    layer = fgb.load_model(results[1].folder, generator=make(1))
    assert not capsys.readouterr().err
    fgb.sample(results[1].folder, 1, seed=7, generator=Own)
    assert np.array_equal(kernels[0], layer.kernel) and "edited" in capsys.readouterr().err
    Own.model = fgb.Protocol.model
    with pytest.raises(fgb.InputError, match="Give the class a `model` method"):
        fgb.load_model(results[1].folder, generator=Own)
