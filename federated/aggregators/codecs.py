"""Encodings of a float32 vector. A sender encodes in NumPy; an aggregator decodes in TensorFlow."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

BLOCK = 256
"""How many neighbouring entries of a quantised vector share a scale."""


@dataclasses.dataclass(frozen=True)
class Codec:
    """Sends a vector uncompressed. A subclass that leaves entries out sets `IS_SPARSE`."""

    IS_SPARSE: ClassVar[bool] = False
    ARRAYS: ClassVar[int] = 1  # In a packet.

    def encode(self, vector: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        return [vector]

    def decode(self, packet: Sequence[Any], size: int) -> tf.Tensor:
        return tf.cast(packet[0], tf.float32)


class Float16(Codec):
    def encode(self, vector: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        with np.errstate(over="ignore"):
            return [vector.astype(np.float16)]


@dataclasses.dataclass(frozen=True)
class Quantiser(Codec):
    """Unbiased stochastic rounding to `bits` bits, scaled by each block's largest magnitude."""

    bits: int

    ARRAYS = 2

    @property
    def _top(self) -> int:
        return 2 ** (self.bits - 1) - 1

    def encode(self, vector: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        blocks = np.pad(vector, (0, -len(vector) % BLOCK)).reshape(-1, BLOCK)
        steps = abs(blocks).max(axis=1, keepdims=True) / np.float32(self._top)
        with np.errstate(invalid="ignore"):  # A NaN survives in its block's scale.
            levels = blocks / np.where(steps > 0, steps, 1) + rng.random(blocks.shape, np.float32)
            codes = (np.floor(levels).clip(-self._top, self._top) + self._top).astype(np.uint8)
        codes = codes.ravel()
        if self.bits == 4:
            codes = codes[::2] << 4 | codes[1::2]
        return [codes[: math.ceil(len(vector) * self.bits / 8)], steps.ravel()]

    def decode(self, packet: Sequence[Any], size: int) -> tf.Tensor:
        codes, steps = packet
        if self.bits == 4:
            halves = tf.bitwise.right_shift(codes, 4), tf.bitwise.bitwise_and(codes, 15)
            codes = tf.reshape(tf.stack(halves, axis=1), [-1])[:size]
        levels = tf.pad(tf.cast(codes, tf.float32) - self._top, [[0, -size % BLOCK]])
        return tf.reshape(tf.reshape(levels, [-1, BLOCK]) * steps[:, None], [-1])[:size]


@dataclasses.dataclass(frozen=True)
class TopK(Codec):
    """Sends the given fraction of the entries, largest in magnitude, each with a 4-byte index."""

    fraction: float

    IS_SPARSE = True
    ARRAYS = 2

    def encode(self, vector: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
        count = max(1, round(self.fraction * len(vector)))
        indices = np.sort(np.argpartition(abs(vector), -count)[-count:])
        return [vector[indices], indices.astype(np.int32)]

    def decode(self, packet: Sequence[Any], size: int) -> tf.Tensor:
        values, indices = packet
        return tf.scatter_nd(indices[:, None], values, [size])


EXACT = Codec()


def dense(codec: Codec) -> Codec:
    """For a vector of which no entry may be dropped."""
    return EXACT if codec.IS_SPARSE else codec


def named(name: str, topk_share: float) -> Codec:
    return {
        "none": Codec(),
        "float16": Float16(),
        "int8": Quantiser(8),
        "int4": Quantiser(4),
        "topk": TopK(topk_share),
    }[name]
