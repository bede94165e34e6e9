"""Names a model's weights, and writes them as safetensors."""

import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import tensorflow as tf

from fedgenbench.benchmarks.core.results import Result, on_own_data
from fedgenbench.data import files
from fedgenbench.data.errors import InputError

FORMAT_VERSION = 1

# Lists in which Keras repeats what a layer's own attributes hold.
_BOOKKEEPING = "_self_", "_trainable_weights", "_non_trainable_weights"


def write(path: Path, model: Any, result: Result, client: int, task: int | None) -> int:
    """Returns how many arrays it wrote."""
    if not (arrays := named(model)):
        raise InputError(
            f"The model of {result.generator}, a {type(model).__name__}, has no TensorFlow "
            "variables and no `state_dict`. Use it in Python, through fedgenbench.load_model."
        )
    fields = "benchmark", "benchmark_version", "generator", "preset", "seed"
    metadata = {
        "format_version": FORMAT_VERSION,
        "run": result.folder.resolve().name,
        **{name: getattr(result, name) for name in fields},
        **{name: result.provenance[name] for name in ("package_version", "code_hash", "data_hash")},
        "client": client,
        "task": task,
    }
    if result.privacy and on_own_data(result):  # These two are hashes of the real data.
        del metadata["run"], metadata["data_hash"]
    texts = {name: str(value) for name, value in metadata.items() if value is not None}
    with files.atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, texts))
    return len(arrays)


def named(model: Any) -> dict[str, np.ndarray]:
    """Each weight by its `state_dict` key, or else by the attributes that lead to it."""
    arrays: dict[str, np.ndarray] = {}
    for path, value in _walk(model, (), {}):
        name = ".".join(path)
        numbered = (f"{name}_{number}" for number in itertools.count(2))
        name = next(free for free in itertools.chain([name], numbered) if free not in arrays)
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if "bfloat16" in str(value.dtype) else value  # NumPy has none.
        arrays[name] = np.array(value.numpy() if hasattr(value, "numpy") else value, order="C")
    return arrays


def _walk(
    value: Any, path: tuple[str, ...], seen: dict[int, Any]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """A variable that several paths lead to gets the first."""
    if id(value) in seen:
        return
    seen[id(value)] = value  # Kept, or a later value could get its id.
    if isinstance(value, tf.Variable):
        yield path or ("variable",), value
    elif callable(getattr(value, "state_dict", None)) and not isinstance(value, type):
        yield from (((*path, key), weight) for key, weight in value.state_dict().items())
    else:
        for key, part in _parts(value, is_root=not path):
            yield from _walk(part, (*path, str(key)), seen)


def _parts(value: Any, is_root: bool) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return [(k if isinstance(k, str | int) else i, value[k]) for i, k in enumerate(value)]
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if not (isinstance(value, tf.Module) or is_root):
        return []
    # Keras numbers its layers across the whole process, so their positions stand for their names.
    is_network = isinstance(value, tf.keras.Sequential) or getattr(
        value, "_is_graph_network", False
    )
    layers = [("layers", value.layers)] if is_network else []
    attributes = getattr(value, "__dict__", {})
    names = attributes.keys() - getattr(value, "_TF_MODULE_IGNORED_PROPERTIES", set())
    ordered = sorted(names, key=lambda n: (n.startswith(_BOOKKEEPING), n.startswith("_"), n))
    plain = [(name, attributes[name]) for name in ordered if not name.startswith(_BOOKKEEPING)]
    # What `add_weight` made, and no attribute holds.
    kept = [attributes.get(name, []) for name in _BOOKKEEPING[1:]]
    rest = [(name, attributes[name]) for name in ordered[len(plain) :]]
    return [*layers, *plain, ("weights", list(itertools.chain(*kept))), *rest]
