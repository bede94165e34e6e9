"""Images with their labels and clients, however they were stored."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.images.pixels import ImageOptions

_DARK = 32


@dataclasses.dataclass(frozen=True)
class Collection:
    """A set of images of one shape.

    Attributes:
      description: Says where they came from.
      examples: All of them. Without labels, there is one class.
      class_names: Empty without labels.
      owners: Each image's client, if they came divided.
      client_names: The clients' names, if they came divided.
      notes: What the user should know about how they were read.
    """

    description: str
    examples: Examples
    class_names: Sequence[str]
    owners: np.ndarray | None = None
    client_names: Sequence[str] = ()
    notes: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        description: str,
        pixels: np.ndarray,
        labels: Any,
        clients: Any,
        notes: Sequence[str],
        options: ImageOptions,
    ) -> "Collection":
        """`labels` and `clients` have a number or a name for each image, or are None."""
        if declared := options.declared:
            class_names, ids = _declared_ids(labels, "classes", declared["classes"])
            client_names, owners = _declared_ids(clients, "sites", declared["sites"])
        else:
            class_names, ids = _names_and_ids(labels)
            client_names, owners = _names_and_ids(clients)
        if (brightest := pixels.max()) < _DARK:
            hint = "If their range is smaller than their type's, as with 12 bits, scale them."
            notes = [
                *notes,
                f"The images are nearly black: no pixel exceeds {brightest} of 255. {hint}",
            ]
        binary = not options.release and bool(((pixels == 0) | (pixels == 255)).all())
        _, height, width, channels = pixels.shape
        spec = DataSpec((height, width, channels), max(1, len(class_names)), binary)
        flat = pixels.reshape(len(pixels), -1)
        examples = Examples(
            spec,
            np.packbits(flat > 0, axis=1) if binary else flat,
            np.zeros(len(pixels), np.int32) if ids is None else ids,
        )
        return cls(description, examples, class_names, owners, client_names, notes)


def _declared_ids(values: Any, kind: str, names: list[str]) -> tuple[list[str], np.ndarray | None]:
    if values is None and names:
        raise InputError(f"images.{kind} is declared, but the images have no {kind}.")
    if values is None:
        return [], None
    found, ids = _names_and_ids(values)
    if odd := [name for name in found if name not in names]:
        raise InputError(f"{odd[0]!r} is not among the declared {kind}. Add it to images.{kind}.")
    return names, np.array(list(map(names.index, found)), np.int32)[ids]


def _names_and_ids(values: Any) -> tuple[list[str], np.ndarray | None]:
    if values is None:
        return [], None
    names, ids = np.unique(values, return_inverse=True)
    if names.dtype.kind == "U" and all(name.isdecimal() for name in names):  # 2 before 10.
        order = np.argsort(list(map(int, names)), kind="stable")
        names, ids = names[order], np.argsort(order)[ids]
    return list(map(str, names)), ids.astype(np.int32)
