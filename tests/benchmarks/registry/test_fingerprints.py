import os
import subprocess
import sys
import types

import pytest
import tensorflow as tf

from fedgenbench.benchmarks.registry import fingerprints

SCRIPT = """
import dataclasses, functools, re, threading
import numpy as np
import tensorflow as tf
import fedgenbench as fgb

L, LOCK, WIDTH, TABLE = tf.keras.layers, threading.Lock(), 4, np.arange(2000)
seed = 0

@dataclasses.dataclass
class Options:
    rate: float = 0.25

@functools.cache
def depth():
    return 11

@tf.function
def squash(x):
    return tf.tanh(x)

def scaled(factor):
    return lambda x: factor * x

class Block(L.Layer):
    def call(self, x, shift=13):
        return x + shift

class Base(fgb.Model):
    @property
    def size(self):
        return WIDTH

class Mine(Base):
    settings = {"beta": fgb.Setting(0.5, "A weight.")}
    double = staticmethod(scaled(2.0))
    kinds = {"a", "b"}, re.compile("a+"), tf.float32, tf.nn.relu, np.tanh, Options()

    def __init__(self, spec, beta):
        super().__init__()
        self.layers = [Block() for _ in range(depth())]

    def loss(self, batch):
        with LOCK:
            if batch is None:
                return None
        return squash(tf.reduce_sum(TABLE, axis=0))
"""
COSMETIC = [
    ("def loss(self, batch):", "def loss(self, batch):  # Why.\n"),
    ("class Mine(Base):", '\n\nclass Mine(Base):\n    """What."""'),
    ("tf.reduce_sum(TABLE, axis=0)", "tf.reduce_sum(\nTABLE,\naxis = 0,\n)"),
]
REAL = [
    ("), 4, np", "), 5, np"),
    ("np.arange(2000)", "np.where(np.arange(2000) == 999, 0, np.arange(2000))"),
    ("0.25", "0.26"),
    ("11", "12"),
    ("tf.tanh", "tf.sin"),
    ("2.0", "2"),
    ("13", "14"),
    ("0.5", "0.6"),
    ("axis=0", "keepdims=0"),
    ("x + shift", "x - shift"),
    ("is None", "is not None"),
    ("nn.relu", "nn.elu"),
    ("np.tanh", "np.sinh"),
    ("a+", "a*"),
]


@pytest.fixture
def execute(monkeypatch):
    def as_script(source):
        monkeypatch.setitem(sys.modules, "__main__", module := types.ModuleType("__main__"))
        exec(source, vars(module))
        return module

    return as_script


@pytest.mark.parametrize(("old", "new"), COSMETIC + REAL)
def test_only_a_change_of_behaviour_changes_a_fingerprint(execute, old, new):
    assert SCRIPT.count(old) == 1
    sources, same = (SCRIPT, SCRIPT.replace(old, new)), (old, new) in COSMETIC
    before, after = (fingerprints.of_class(execute(source).Mine) for source in sources)
    assert before and after and (before == after) == same
    assert len({fingerprints.of_sources([source.encode()]) for source in sources}) == 2 - same


def test_a_class_is_the_same_after_use_and_under_other_driver_lines(execute):
    script = execute(SCRIPT)
    before = fingerprints.of_class(script.Mine)
    script.Mine(None, 1), script.squash(1.0)
    with tf.Graph().as_default():
        script.Block()
    assert fingerprints.of_class(script.Mine) == before
    assert fingerprints.of_class(execute(SCRIPT.replace("seed = 0", "seed = 1")).Mine) == before


def test_a_class_is_the_same_in_another_process():
    script = """
class Mine:
    kinds = {"a", "b", "c", "d"}
    def has(self, name):
        return name in {"w", "x", "y", "z"}
from fedgenbench.benchmarks.registry import fingerprints
print(fingerprints.of_class(Mine).hex())
"""
    command = [sys.executable, "-c", script]
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert first == second and first.strip()


def test_a_class_changes_with_a_module_of_the_users(execute, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_sizes.py").write_text("WIDTH = 4\ndef width(): return WIDTH")
    script = execute("from own_sizes import width\nclass Mine:\n def size(self): return width()")
    before = fingerprints.of_class(script.Mine)
    sys.modules["own_sizes"].WIDTH = 5
    assert before != fingerprints.of_class(script.Mine) != b""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("), 4, np", "), (x for x in ()), np"),
        ("return WIDTH", "return globals()['WIDTH']"),
        ("return WIDTH", "import tests.optional"),
    ],
)
def test_what_cannot_be_told_has_no_fingerprint(execute, old, new):
    assert fingerprints.of_class(execute(SCRIPT.replace(old, new)).Mine) == b""
