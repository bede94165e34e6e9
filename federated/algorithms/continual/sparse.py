"""Sparse encoding of a matrix, with the shortest of four descriptions of the positions."""

from typing import NamedTuple

import numpy as np

_COLUMNS, _BITMAP, _PRESENT, _ABSENT = range(4)


class Packet(NamedTuple):
    """The sent entries in row-major order, and their positions, whose first byte is the format."""

    values: np.ndarray
    places: np.ndarray


def _index_type(count: int) -> np.dtype:
    return np.min_scalar_type(count).newbyteorder("<")


def encode(matrix: np.ndarray, sent: np.ndarray, support: np.ndarray) -> Packet:
    """Packs the entries where `sent` and `support` are true. Both sides know the `support`."""
    sent = sent & support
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
    return Packet(matrix[sent], np.insert(options[kind], 0, kind))


def decode(packet: Packet, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The matrix, with zeros for what was not sent, and where entries were sent."""
    values, places = packet
    kind, description = places[0], places[1:]
    if kind == _COLUMNS:
        sent = support & np.unpackbits(description, count=support.shape[1]).view(bool)
    else:
        count = np.count_nonzero(support)
        if kind == _BITMAP:
            flags = np.unpackbits(description, count=count).view(bool)
        else:
            flags = np.full(count, kind == _ABSENT)
            flags[np.frombuffer(description.tobytes(), _index_type(count))] = kind == _PRESENT
        sent = np.zeros_like(support)
        sent[support] = flags
    matrix = np.zeros(support.shape, values.dtype)
    matrix[sent] = values
    return matrix, sent
