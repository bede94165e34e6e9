"""Tries a model's loss on random examples, to learn what it keeps from one batch to the next."""

import contextlib
from typing import Any

import numpy as np

from fedgenbench.federated.client.keras_models import KerasInstance
from fedgenbench.federated.client.model_factory import Instance, ModelFactory, seeded_building
from fedgenbench.federated.privacy.snapshot import Snapshot

_SIZE = 8


def find_updated(factory: ModelFactory, spec: Any) -> None:
    """Completes the prototype's `updated`. It was built on zeros, which leave a maximum at zero."""
    model = factory.prototype
    unsure = [p for p, trains in enumerate(model.trainable) if not (trains or p in model.updated)]
    if unsure:
        with seeded_building(0):
            model.run_loss(_random_batch(factory, spec, 0))
        now, first = model.read(), model.initial_weights
        model.updated += [p for p in unsure if not np.array_equal(first[p], now[p])]
        model.assign(first)


def remembered(factory: ModelFactory, spec: Any) -> list[str]:
    """The plain attributes that `loss` changes, if a later loss or sample depends on that."""
    model = factory.prototype
    if isinstance(model, KerasInstance):  # Its loss is traced, so its Python never sees data.
        return []
    snapshot, same = Snapshot(model.module, model.variables), _random_batch(factory, spec, 0)
    before = _behaviour(model, same)
    with seeded_building(0):
        model.run_loss(_random_batch(factory, spec, 1))
    pairs = zip(before, _behaviour(model, same), strict=True)
    if all(np.array_equal(*pair, equal_nan=True) for pair in pairs):
        return []
    return [name for name in snapshot.changed() if name not in ("training", "_buffers")]


def _behaviour(model: Instance, batch: Any) -> list[np.ndarray]:
    model.assign(model.initial_weights)
    drawn = []
    with seeded_building(0):
        with contextlib.suppress(NotImplementedError):  # Its protocol may do the sampling.
            if hasattr(batch, "rows"):
                drawn.append(model.model.sample_rows(2, batch.seed))
            else:
                drawn.append(model.model.sample(batch.labels[:2], batch.seed))
        return [*drawn, model.loss_and_gradients(batch)[0]]


def _random_batch(factory: ModelFactory, spec: Any, seed: int) -> Any:
    rng, shape = np.random.default_rng(seed), (_SIZE, *factory.shape)
    if factory.tabular:
        inputs, labels = rng.integers(spec.sizes, size=shape), np.zeros(_SIZE, int)
    else:
        inputs = 255 * rng.integers(2, size=shape) if spec.binary else rng.integers(256, size=shape)
        labels = rng.integers(max(spec.classes, 1), size=_SIZE)
    return factory.batch(inputs, labels.astype(np.int32), np.zeros(2, np.int32), np.float32(1))
