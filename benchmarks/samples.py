"""Draws synthetic data from a trained generator, and checks what it returns."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from fedgenbench.benchmarks.running import Run
from fedgenbench.benchmarks.training import STAGE
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples, concatenate
from fedgenbench.data.tables.schema import TableSpec
from fedgenbench.federated.api.client import Client, Tree
from fedgenbench.federated.api.errors import DivergenceError, InterfaceError
from fedgenbench.federated.api.population import Population
from fedgenbench.federated.api.protocol import Protocol

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class TrainedGenerator:
    """A protocol and its clients after some round, as a scorer sees them.

    A benchmark counts users. Each is a client, except in a pooled run, where one serves them all.
    """

    protocol: Protocol
    population: Population
    state: Tree
    round: int = 0

    def client(self, user: int, purpose: str, task: int = 0) -> Client:
        """A client that is asked to serve `task`, while it holds the data of its current one."""
        client = self.population.client(user % len(self.population), self.round, purpose)
        return dataclasses.replace(client, task=min(task, client.task))

    def model(self, user: int, task: int = 0) -> Any:
        """Only for use inside `visit`, since it may be made of the client's state."""
        published = self.protocol.publish(self.state)
        return self.protocol.model(published, self.client(user, "model", task))

    def map_at(self, function: Callable[[int], T], users: Sequence[int]) -> list[T]:
        """`function(i)` for each i, in parallel, each run where `users[i]` is served."""
        return self.population.map_at(function, [user % len(self.population) for user in users])

    def ask(self, question: Callable[[Any], T]) -> T:
        """Something about the first user's model."""
        return self.map_at(lambda _: question(self.model(0)), [0])[0]

    def draw(self, client: Client, count: int) -> Examples:
        """Has a client sample so many images, if any. For use inside `visit`."""
        if not count:
            return client.examples[:0]
        drawn = draw_images(self.protocol, self.protocol.publish(self.state), client, count)
        return Examples.from_images(client.examples.spec, *drawn)


def restored(run: Run, checkpoint: float | None) -> TrainedGenerator:
    """A finished run's generator, in a benchmark that keeps only its last checkpoint."""
    if checkpoint not in (None, 1):
        raise InputError("This benchmark keeps only the last checkpoint. Leave --checkpoint out.")
    protocol = run.build_generator()
    population = run.job.benchmark.population(run, protocol)
    state = run.restore(STAGE, population)
    return TrainedGenerator(protocol, population, state, population.tasks * protocol.rounds)


def draw_images(
    protocol: Protocol, published: Tree, client: Client, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Has a client sample images, labelled like its own data, and checks them."""
    labels = client.rng.choice(client.examples.labels, count)
    images = protocol.sample(published, client, labels)
    method = "sample" if getattr(protocol, "sampling_rule", "model") == "model" else "decode"
    return checked_images(method, images, count, client.examples.spec), labels


def checked_images(method: str, returned: Any, count: int, spec: DataSpec) -> np.ndarray:
    """Grey images may lack their last axis."""
    images, shape = np.asarray(returned), (count, *spec.shape)
    if images.shape not in (shape, shape[:-1] if shape[-1] == 1 else shape):
        raise InterfaceError(method, f"returned shape {images.shape}, where {shape} was asked for.")
    if not np.isfinite(images).all():
        raise DivergenceError(f"NaN or infinity in what `{method}` returned")
    if images.min() < 0 or images.max() > 1:
        span = f"{images.min():.3g} to {images.max():.3g}"
        raise InterfaceError(method, f"must return pixels in [0, 1], but they span {span}.")
    return images.reshape(shape)


def draw_rows(
    protocol: Protocol, state: Tree, spec: TableSpec, count: int, rng: np.random.Generator
) -> np.ndarray:
    rows, shape = np.asarray(protocol.sample_rows(state, count, rng)), (count, len(spec.sizes))
    if rows.shape != shape or rows.dtype.kind not in "iu":
        raise InterfaceError(
            "sample_rows",
            f"returned {rows.dtype} of shape {rows.shape}, where whole numbers of shape {shape} "
            "were asked for.",
        )
    if (outside := ((rows < 0) | (rows >= spec.sizes)).any(axis=0)).any():
        raise InterfaceError("sample_rows", f"returned no code of {spec.names[outside.argmax()]}.")
    return rows.astype(np.int16)


def even_shares(count: int, parts: int) -> list[int]:
    return [count // parts + (part < count % parts) for part in range(parts)]


def shares_by_size(count: int, sizes: Any) -> list[int]:
    ends = np.cumsum(sizes)
    return np.diff(np.rint(ends / ends[-1] * count), prepend=0).astype(int).tolist()


def as_arrays(per_client: Sequence[Examples]) -> dict[str, np.ndarray]:
    """The contents of `synthetic.npz`."""
    pooled = concatenate(per_client)
    clients = np.repeat(np.arange(len(per_client), dtype=np.int32), list(map(len, per_client)))
    return {"images": pooled.exported(), "labels": pooled.labels, "clients": clients}
