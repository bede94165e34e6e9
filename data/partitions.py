"""Partitions examples among clients. Each function returns the client of every example."""

import dataclasses
import zlib

import numpy as np

from fedgenbench.data.errors import InputError


@dataclasses.dataclass(frozen=True)
class Partition:
    """How labelled images are dealt to clients. The fields are the settings `clients.*`."""

    count: int = 10
    partition: str = "dirichlet"
    concentration: float = 0.5
    shards: int = 2
    partition_seed: int = 0

    def __str__(self) -> str:
        ways = {
            "iid": "at random",
            "dirichlet": f"by Dirichlet({self.concentration:g})",
            "shards": f"with {self.shards} label shards each",
        }
        return f"{self.count} clients {ways[self.partition]}"

    def check(self, images: int) -> None:
        if self.count > images:
            raise InputError(
                f"{images} images are too few for {self.count} clients. Lower clients.count."
            )
        if self.partition == "shards" and self.shards > max(2, images // self.count):
            raise InputError(
                f"{images} images are too few for {self.shards} shards at each of {self.count} "
                "clients. Lower clients.shards."
            )

    def owners(self, labels: np.ndarray) -> np.ndarray:
        self.check(len(labels))
        if self.partition == "iid":
            return iid(len(labels), self.count, self.partition_seed)
        if self.partition == "shards":
            return shards(labels, self.count, self.shards, self.partition_seed)
        return label_skew(labels, self.count, self.concentration, self.partition_seed)


def iid(rows: int, clients: int, seed: int) -> np.ndarray:
    return np.random.RandomState(seed).permutation(rows) % clients


def _dirichlet(rng: np.random.RandomState, beta: float, clients: int) -> np.ndarray:
    # In logarithms, since all of a small β's gamma draws can underflow.
    logs = np.log(rng.gamma(beta + 1, size=clients)) + np.log(rng.uniform(size=clients)) / beta
    shares = np.exp(logs - logs.max())
    return shares / shares.sum()


def by_coins(
    digests: np.ndarray, labels: np.ndarray, clients: int, beta: float | None, seed: int
) -> np.ndarray:
    """Deals each example by its own 64-bit digest, so that one more example moves no other.

    A class goes to the clients in Dirichlet(β) shares that follow from its label; evenly without β.
    """
    mixer = np.random.RandomState(seed).randint(2**63, dtype=np.uint64) * np.uint64(2) + np.uint64(
        1
    )
    coins = (digests * mixer >> np.uint64(11)) / 2.0**53
    if beta is None:
        return (coins * clients).astype(np.int64)
    owners = np.zeros(len(digests), np.int64)
    for label in np.unique(labels):
        rng = np.random.RandomState([seed, zlib.crc32(str(label).encode())])
        ends = _dirichlet(rng, beta, clients).cumsum()[:-1]
        owners[labels == label] = np.searchsorted(ends, coins[labels == label], "right")
    return owners


def label_skew(labels: np.ndarray, clients: int, beta: float, seed: int) -> np.ndarray:
    """Splits each class in Dirichlet(β) proportions, with a row for every client if possible."""
    rng, owners = np.random.RandomState(seed), np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        probs = _dirichlet(rng, beta, clients)
        if len(rows) < clients:
            amounts = rng.multinomial(len(rows), probs)
        else:
            amounts = np.floor(probs * len(rows)).astype(np.int64).clip(1)
            amounts[amounts.argmin()] += max(0, len(rows) - amounts.sum())
            while (excess := amounts.sum() - len(rows)) > 0:
                amounts[amounts.argmax()] -= min(excess, amounts.max() - 1)
        owners[rows] = np.repeat(np.arange(clients), amounts)
    return owners


def skewed_like(labels: np.ndarray, other_labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Splits each class in the proportions in which `owners` hold it among other examples."""
    result = np.zeros(len(labels), np.int64)
    for label in np.unique(labels):
        rows, holders = np.flatnonzero(labels == label), np.sort(owners[other_labels == label])
        result[rows] = holders[(2 * np.arange(len(rows)) + 1) * len(holders) // (2 * len(rows))]
    return result


def shards(labels: np.ndarray, clients: int, each: int, seed: int) -> np.ndarray:
    """Sorts by label, cuts equal shards, and gives a client `each` (McMahan et al., 2017)."""
    rng, owners = np.random.RandomState(seed), np.zeros(len(labels), np.int64)
    shuffled = rng.permutation(len(labels))
    pieces = np.array_split(shuffled[np.argsort(labels[shuffled], kind="stable")], clients * each)
    for piece, place in zip(pieces, rng.permutation(len(pieces)), strict=True):
        owners[piece] = place % clients
    return owners
