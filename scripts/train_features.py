"""Trains a frozen feature network. Doing so moves scores, so the benchmark's version must rise.

python -m scripts.train_features dsprites
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.core import frameworks, npz
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data import dsprites, dsprites_sources, labelled_images
from fedgenbench.data.examples import Examples, concatenate

_BATCH_SIZE = 64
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


_DATASETS: dict[str, Callable[[Path], _Labelled]] = {
    "dsprites": _dsprites,
    **{name: functools.partial(_labelled, name) for name in ("mnist", "digits")},
}


def _fitted(runtime: Any, factory: Any, train: Examples) -> list[np.ndarray]:
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.population import Population
    from fedgenbench.federated.client.batching import ClientWork
    from fedgenbench.federated.client.keras_trainer import KerasTrainer
    from fedgenbench.federated.client.optimizers import Adam

    population = Population(runtime, [train], 0, "features")
    weights = factory.initial_weights(Federation(population, 0).rng)
    steps = min(_STEPS_PER_ROUND, max(20, len(train) // 250))  # Small sets soon overfit.
    work = ClientWork(sum(_LEARNING_RATES.values()), _BATCH_SIZE, steps)
    trainers = {rate: KerasTrainer(factory, Adam(rate), work) for rate in _LEARNING_RATES}
    plan = [trainers[rate] for rate, count in _LEARNING_RATES.items() for _ in range(count)]
    optimizer = plan[0].fresh_optimizer()
    for number, trainer in enumerate(plan, 1):
        batches = trainer.batches(population.client(0, number, 0))
        weights, optimizer, *_ = trainer.update(weights, optimizer, batches)
    return list(weights)


def _train(name: str, images: _Labelled) -> None:
    frameworks.require_tensorflow()
    from fedgenbench.benchmarks.metrics import classifiers, features
    from fedgenbench.federated.runtime.context import Runtime

    factory = classifiers.factory_of(images.train.spec, "dense", images.heads)
    with Runtime() as runtime:
        weights = _fitted(runtime, factory, images.train)
        predicted, found = (
            classifiers.apply(runtime.pool, factory, weights, method, images.validation)
            for method in ("predict", "features")
        )
    # Distances are easier to read at unit scale. The last layer undoes it.
    scale = np.sqrt(np.square(found).mean())
    *trunk, kernel, bias, head, head_bias = weights
    weights = [*trunk, kernel / scale, bias / scale, head * scale, head_bias]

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
