"""The splits that a user's images come with."""

import collections
import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.images.options import FEWEST_ALIKE

TRAIN, VALIDATION, TEST = "train", "validation", "test"
WORD = re.compile(
    r"(?<![a-z])(train|test|val|valid|eval|dev|hold_?out)(ing|u?ation|s)?_?(set)?(?![a-z])"
)


def named_in(text: str) -> str:
    """The split that a file's or a folder's name speaks of last; empty if there is none."""
    word = ["", *(match[1] for match in WORD.finditer(text.lower()))][-1]
    if word in ("", TRAIN):
        return word
    return VALIDATION if word in ("val", "valid", "eval", "dev") else TEST


def check_shared(splits: Sequence[str], units: Iterable[Hashable], unit: str) -> None:
    """Refuses a split that few units of privacy make. Without it, others would be held out."""
    held = collections.defaultdict(set)
    for split, owner in zip(splits, units, strict=True):
        held[split].add(owner)
    fewest = 2 if unit == "client" else FEWEST_ALIKE
    for split, owners in held.items():
        central = unit == "client" and "" in owners
        if len(held) > 1 and len(owners) < fewest and not central:
            raise InputError(
                f"Only {len(owners)} of the {unit}s are in the {split} split. Under privacy, so "
                "few may not decide how all are split. Add --set images.given_splits=false."
            )


def given(splits: Any, notes: list[str]) -> np.ndarray | None:
    """Each image's split, or None if all are in one. Without a test split, validation is that."""
    if splits is None or len(kinds := set(splits := np.asarray(splits, "U10"))) < 2:
        return None
    if TRAIN not in kinds:
        raise InputError(
            f"There are the splits {' and '.join(sorted(kinds))}, but none to train on."
        )
    if TEST not in kinds:
        notes.append("The validation split serves as the test split, since there is no other.")
        splits = np.where(splits == VALIDATION, TEST, splits)
    notes.append(f"The test split is the given one, of {np.sum(splits == TEST)} images.")
    return splits


def at_training_clients(clients: Any, labels: Any, splits: np.ndarray, notes: list[str]) -> Any:
    """Deals held-out images of no training client to those clients, in step with their classes."""
    clients, trains = np.array(clients), splits == TRAIN
    strays = ~np.isin(clients, clients[trains])
    labels = np.zeros(len(clients)) if labels is None else np.asarray(labels)
    for label in np.unique(labels[strays]):
        alike, its = trains & (labels == label), np.flatnonzero(strays & (labels == label))
        owners = np.sort(clients[alike if alike.any() else trains])
        clients[its] = owners[(2 * np.arange(len(its)) + 1) * len(owners) // (2 * len(its))]
    if count := strays.sum():
        notes.append(
            f"{count} held-out images belong to no client that trains, and were shared out."
        )
    return clients
