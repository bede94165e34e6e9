"""Trains a frozen feature network. Doing so moves scores, so the benchmark's version must rise.

python -m scripts.train_features dsprites
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.core import frameworks, npz
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data import dsprites, dsprites_sources, image_federations, labelled_images
from fedgenbench.data.examples import Examples, concatenate

_STEPS_PER_ROUND = 500
_LEARNING_RATES = {1e-3: 30, 1e-4: 6}  # Rounds at each.


@dataclasses.dataclass(frozen=True)
class _Labelled:
    """Training and validation images, labelled with the row-major index of their `heads`."""

    train: Examples
    validation: Examples
    heads: tuple[int, ...]


def _dsprites(data_dir: Path) -> _Labelled:
    """Shape, scale and both positions, so that the features ignore none of them."""
    heads = (3, 6, 32, 32)

    def pooled(clients: Sequence[dsprites.Sprites]) -> Examples:
        factors = np.concatenate([client.factors for client in clients])[:, [1, 2, 4, 5]]
        labels = np.ravel_multi_index(tuple(factors.T), heads).astype(np.int32)
        return dataclasses.replace(concatenate([c.examples for c in clients]), labels=labels)

    source = dsprites_sources.open_source("rendered", data_dir)
    train, validation = dsprites.divide(source, "validation", 20_000, 1000)
    return _Labelled(pooled(train), pooled(validation), heads)


def _labelled(name: str, data_dir: Path) -> _Labelled:
    images = labelled_images.for_validation(labelled_images.load(name, data_dir))
    return _Labelled(images.train, images.test, (images.train.spec.classes,))


def _eurosat(data_dir: Path) -> _Labelled:
    """A view from above may be turned and mirrored, which makes up for having few images."""
    images = image_federations.split("eurosat", True, data_dir)
    pixels, spec = images.train.pixels, images.train.spec
    views = [
        np.rot90(side, turns, (1, 2)) for side in (pixels, pixels[:, ::-1]) for turns in range(4)
    ]
    train = [Examples(spec, view.reshape(len(view), -1), images.train.labels) for view in views]
    return _Labelled(concatenate(train), images.test, (spec.classes,))


_DATASETS: dict[str, Callable[[Path], _Labelled]] = {
    "dsprites": _dsprites,
    "eurosat": _eurosat,
    **{name: functools.partial(_labelled, name) for name in ("fashion_mnist", "mnist", "digits")},
}


def _train(name: str, images: _Labelled) -> None:
    frameworks.require_tensorflow()
    from fedgenbench.benchmarks.metrics import classifiers, features
    from fedgenbench.federated.runtime.context import Runtime

    factory = classifiers.factory_of(images.train.spec, "dense", images.heads)
    steps = min(_STEPS_PER_ROUND, max(20, len(images.train) // 250))  # Small sets soon overfit.
    with Runtime() as runtime:
        weights = classifiers.train_features(runtime, factory, images.train, _LEARNING_RATES, steps)
        predicted = classifiers.apply(runtime.pool, factory, weights, "predict", images.validation)
        weights = classifiers.at_unit_scale(runtime.pool, factory, weights, images.validation)

    truth = np.stack(np.unravel_index(images.validation.labels, images.heads), axis=1)
    accuracy = (predicted == truth).mean(axis=0).round(4).tolist()
    stored = {"weights": weights, "heads": images.heads, "accuracy": accuracy}
    npz.save(features.WEIGHTS / f"{name}.npz", stored)
    print(f"{name}: validation accuracy of each head {accuracy}")


def main(argv: Sequence[str]) -> int:
    options = flags.FlagValues()
    cli.define_data_dir(options)

    def train_each(options: flags.FlagValues, names: Sequence[str]) -> int:
        for name in names or [""]:
            if name not in _DATASETS:
                raise unknown("feature network", name, _DATASETS)
            _train(name, _DATASETS[name](planning.data_folder(options.data_dir)))
        return 0

    return cli.execute(train_each, options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
