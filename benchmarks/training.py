"""Builds trainers from settings, and draws checked samples from any protocol."""

import functools
import pkgutil
from typing import Any

import numpy as np

from benchmarks import plugins
from benchmarks.running import Run
from benchmarks.settings import Settings, scope
from data.examples import DataSpec, Examples, concatenate
from federated.batching import Schedule
from federated.network import Network
from federated.optimizers import OPTIMIZERS
from federated.protocol import Client, Diverged, Protocol, Tree
from federated.trainer import Trainer


def network_of(model: Any, spec: DataSpec, settings: Settings) -> Network:
    """Takes a `Model` subclass, or its `module:Name`."""
    kind = pkgutil.resolve_name(model) if isinstance(model, str) else model
    return Network(functools.partial(plugins.construct, kind, spec, settings), spec.shape)


def trainer_of(network: Network, settings: Settings, prefix: str) -> Trainer:
    """Reads the settings that `training_settings.declare` made under `prefix`."""
    own = scope(settings, prefix)
    optimizer = OPTIMIZERS[own.get("optimizer", "sgd")](
        own["learning_rate"], own.get("rate_decay", 0)
    )
    work = own.get("local_steps", 0), own.get("local_epochs", 0)
    return Trainer(network, optimizer, Schedule(own["rounds"], own["batch_size"], *work))


def record_examples_seen(run: Run, stage: str) -> None:
    counts = [
        line["examples"] for line in run.history if line["stage"] == stage and "examples" in line
    ]
    if counts:
        run.record(examples_seen=sum(counts))
    else:
        run.omit(["examples_seen"], "the protocol logs no `examples`")


def draw_images(
    protocol: Protocol, published: Tree, client: Client, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Has a client sample images, labelled like its own data, and checks them."""
    labels = client.rng.choice(client.examples.labels, count)
    images = np.asarray(protocol.sample(published, client, labels))
    shape = (count, *client.examples.spec.shape)
    if images.shape not in (shape, shape[:-1] if shape[-1] == 1 else shape):
        raise ValueError(f"`sample` returned shape {images.shape}, where {shape} was asked for.")
    if not np.isfinite(images).all():
        raise Diverged(f"NaN in the samples of client {client.index}")
    if images.min() < 0 or images.max() > 1:
        raise ValueError(
            f"`sample` must return pixels in [0, 1], but they span {images.min():.3g} to "
            f"{images.max():.3g}."
        )
    return images.reshape(shape), labels


def even_shares(count: int, parts: int) -> list[int]:
    return [count // parts + (part < count % parts) for part in range(parts)]


def synthetic_arrays(per_client: list[Examples]) -> dict[str, np.ndarray]:
    """The contents of `synthetic.npz`."""
    pooled = concatenate(per_client)
    clients = np.repeat(np.arange(len(per_client), dtype=np.int32), list(map(len, per_client)))
    return {"images": pooled.exported(), "labels": pooled.labels, "clients": clients}
