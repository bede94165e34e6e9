"""Sparse encoding of a matrix, with the shortest of four descriptions of the positions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.federated.aggregators.codecs import EXACT, Codec, TopK, dense

_COLUMNS, _BITMAP, _PRESENT, _ABSENT = range(4)


class Packet(NamedTuple):
    """The sent entries in row-major order, as their codec wrote them, and their positions.

    The first byte of `places` is their format.
    """

    values: Sequence[np.ndarray]
    places: np.ndarray


def _index_type(count: int) -> np.dtype:
    return np.min_scalar_type(count).newbyteorder("<")


def encode(
    matrix: np.ndarray,
    sent: np.ndarray,
    support: np.ndarray,
    codec: Codec = EXACT,
    rng: Any = None,
    known: np.ndarray | float = 0.0,
) -> Packet:
    """Packs the entries where `sent` and `support` are true. Both sides know the `support`.

    Top-k keeps those of them that differ most from what is `known`. Other codecs round them.
    """
    sent = sent & support
    if isinstance(codec, TopK) and sent.any():
        candidates, sent = np.flatnonzero(sent), np.zeros_like(sent)
        sent.flat[candidates[codec.encode((matrix - known).flat[candidates], rng)[1]]] = True
    flags, columns = sent[support], sent.any(axis=0)
    count = np.count_nonzero(flags)
    kind, listed = (_PRESENT, flags) if 2 * count <= flags.size else (_ABSENT, ~flags)
    options = {
        kind: np.flatnonzero(listed).astype(_index_type(flags.size)).view(np.uint8),
        _BITMAP: np.packbits(flags),
    }
    if np.count_nonzero(support & columns) == count:
        options[_COLUMNS] = np.packbits(columns)
    kind = min(options, key=lambda option: options[option].size)
    return Packet(dense(codec).encode(matrix[sent], rng), np.insert(options[kind], 0, kind))


def positions(packet: Packet, support: np.ndarray) -> np.ndarray:
    """Where entries were sent."""
    kind, description = packet.places[0], packet.places[1:]
    if kind == _COLUMNS:
        return support & np.unpackbits(description, count=support.shape[1]).view(bool)
    count = np.count_nonzero(support)
    if kind == _BITMAP:
        flags = np.unpackbits(description, count=count).view(bool)
    else:
        flags = np.full(count, kind == _ABSENT)
        flags[np.frombuffer(description.tobytes(), _index_type(count))] = kind == _PRESENT
    sent = np.zeros_like(support)
    sent[support] = flags
    return sent


def decode(
    packet: Packet, support: np.ndarray, codec: Codec = EXACT
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix, with zeros for what was not sent, and where entries were sent."""
    matrix, sent = np.zeros(support.shape, np.float32), positions(packet, support)
    if count := np.count_nonzero(sent):
        matrix[sent] = dense(codec).decode(packet.values, count)
    return matrix, sent


def mean(
    packets: Sequence[Packet], support: np.ndarray, codec: Codec
) -> tuple[np.ndarray, np.ndarray]:
    """Each entry's mean over the packets that have it, and where any has one."""
    total, senders = np.zeros((2, *support.shape), np.float32)
    for matrix, sent in (decode(packet, support, codec) for packet in packets):
        total += matrix
        senders += sent
    return total / senders.clip(1), senders > 0
