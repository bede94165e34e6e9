"""Trains a frozen feature network. Doing so moves scores, so the benchmark's version must rise.

python -m benchmarks.metrics.train_features dsprites
"""

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from absl import flags

from fedgenbench.benchmarks import archive, cli, plugins, progress, runner
from fedgenbench.benchmarks.definitions import unknown
from fedgenbench.data import dsprites, dsprites_sources, labelled_images
from fedgenbench.data.examples import Examples, concatenate

_BATCH_SIZE = 64
_STEPS_PER_ROUND = 500
_LEARNING_RATES = {1e-3: 30, 1e-4: 6}  # Rounds at each.


@dataclasses.dataclass(frozen=True)
class _Task:
    """Training and validation images, labelled with the row-major index of their `heads`."""

    train: Examples
    validation: Examples
    heads: tuple[int, ...]


def _dsprites(data_dir: Path) -> _Task:
    """Shape, scale and both positions, so that the features ignore none of them."""
    heads = (3, 6, 32, 32)

    def pooled(clients: Sequence[dsprites.Sprites]) -> Examples:
        factors = np.concatenate([client.factors for client in clients])[:, [1, 2, 4, 5]]
        labels = np.ravel_multi_index(tuple(factors.T), heads).astype(np.int32)
        return dataclasses.replace(concatenate([c.examples for c in clients]), labels=labels)

    source = dsprites_sources.open_source("rendered", data_dir)
    train, validation = dsprites.divide(source, "validation", 20_000, 1000)
    return _Task(pooled(train), pooled(validation), heads)


def _labelled(name: str, data_dir: Path) -> _Task:
    images = labelled_images.for_validation(labelled_images.load(name, data_dir))
    return _Task(images.train, images.test, (images.train.spec.classes,))


_TASKS: dict[str, Callable[[Path], _Task]] = {
    "dsprites": _dsprites,
    **{name: functools.partial(_labelled, name) for name in ("fashion_mnist", "mnist", "digits")},
}


def _train(name: str, task: _Task) -> None:
    plugins.require_tensorflow()
    from fedgenbench.benchmarks.metrics import features
    from fedgenbench.federated.algorithms.local import Local
    from fedgenbench.federated.api.federation import Federation
    from fedgenbench.federated.api.population import Population
    from fedgenbench.federated.client.batching import ClientWork
    from fedgenbench.federated.client.optimizers import Adam
    from fedgenbench.federated.client.trainer import Trainer
    from fedgenbench.federated.runtime.context import Runtime

    network = features.classifier(task.train.spec, "dense", task.heads)
    steps = min(_STEPS_PER_ROUND, max(20, len(task.train) // 250))  # Small sets soon overfit.
    schedule = ClientWork(sum(_LEARNING_RATES.values()), _BATCH_SIZE, steps)
    stages = {rate: Local(Trainer(network, Adam(rate), schedule)) for rate in _LEARNING_RATES}
    plan = [stages[rate] for rate, rounds in _LEARNING_RATES.items() for _ in range(rounds)]
    with Runtime() as runtime, progress.rounds(name, 0, len(plan)) as report:
        population = Population(runtime, [task.train], 0, "features")
        plan[0].initial_state(Federation(population, 0))
        for number, strategy in enumerate(plan, 1):
            strategy.round({}, Federation(population, number))
            report(number)
        weights = population.states[0]["weights"]
        predicted = features.apply(runtime.pool, network, weights, "predict", task.validation)
        found = features.apply(runtime.pool, network, weights, "features", task.validation)
    # Distances are easier to read at unit scale. The last layer undoes it, so predictions stay.
    scale = np.sqrt(np.square(found).mean())
    weights[-4:-1] = weights[-4] / scale, weights[-3] / scale, weights[-2] * scale
    truth = np.stack(np.unravel_index(task.validation.labels, task.heads), axis=1)
    accuracy = (predicted == truth).mean(axis=0).round(4).tolist()
    stored = {"weights": weights, "heads": task.heads, "accuracy": accuracy}
    archive.save(features.WEIGHTS / f"{name}.npz", stored)
    print(f"{name}: validation accuracy of each head {accuracy}")


def main(argv: Sequence[str]) -> int:
    given = flags.FlagValues()
    cli.define_data_dir(given)

    def train_each(names: Sequence[str]) -> int:
        for name in names or [""]:
            if name not in _TASKS:
                raise unknown("feature network", name, _TASKS)
            _train(name, _TASKS[name](runner.data_folder(given.data_dir)))
        return 0

    return cli.execute(train_each, given, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
