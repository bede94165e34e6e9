"""Images with their labels and clients, however they were stored."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples
from fedgenbench.data.images import splits
from fedgenbench.data.images.options import ImageOptions, folded, some
from fedgenbench.data.tables.values import id_key

_DARK = 32


class Named(NamedTuple):
    """Classes or clients in an order of their own, and each image's place among them."""

    names: list[str]
    ids: np.ndarray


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
      patients: Each image's patient by name, if that is known.
      splits: Each image's, if they came split.
    """

    description: str
    examples: Examples
    class_names: Sequence[str]
    owners: np.ndarray | None = None
    client_names: Sequence[str] = ()
    notes: Sequence[str] = ()
    patients: np.ndarray | None = None
    splits: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        description: str,
        pixels: np.ndarray,
        labels: Any,
        clients: Any,
        notes: Sequence[str],
        options: ImageOptions,
        patients: np.ndarray | None = None,
        where: Sequence[str] | None = None,
    ) -> "Collection":
        """`labels` and `clients` have a number or a name for each image, or are `Named` or None.

        `where` has each image's split, or is None.
        """
        notes = list(notes)
        if pooled := (options.release or not options.given_splits) and len({*(where or ())}) > 1:
            notes.append("The given splits were pooled.")
            where = None
        sites = _site_of_each(clients, len(pixels))  # Before held-out images are shared out.
        if patients is not None:
            patients = _patients(list(map(str, patients.tolist())), sites, options)
        if options.secret and where is not None:
            splits.check_shared(where, _units(options.unit, sites, patients), options.unit)
        if (given := splits.given(where, notes)) is not None and clients is not None:
            clients = _with_held_out(clients, labels, given, notes)
        if pooled and clients is not None and "" in sites:
            raise InputError(
                "The test images have no client, so they cannot be pooled. Leave them out."
            )
        if declared := options.declared:
            class_names, ids = _declared_ids(labels, "classes", declared["classes"])
            client_names, owners = _declared_ids(clients, "sites", declared["sites"])
        else:
            class_names, ids = _names_and_ids(labels)
            client_names, owners = _names_and_ids(clients)
            for names, each in (class_names, ids), (client_names, owners):
                options.check_names([] if each is None else [names[index] for index in each])
            if ids is not None and owners is not None:
                class_names, ids = _in_one_case(class_names, ids, owners, options)
        flat = pixels.reshape(len(pixels), -1)
        for text in _doubts(flat, owners, client_names):
            options.doubt(text, notes)
        binary = not (options.secret or options.release) and all(
            ((row == 0) | (row == 255)).all() for row in flat
        )
        _, height, width, channels = pixels.shape
        spec = DataSpec((height, width, channels), max(1, len(class_names)), binary)
        examples = Examples(
            spec,
            np.packbits(flat, axis=1) if binary else flat,
            np.zeros(len(pixels), np.int32) if ids is None else ids,
        )
        return cls(description, examples, class_names, owners, client_names, notes, patients, given)


def _patients(ids: Sequence[str], sites: Sequence[str], options: ImageOptions) -> np.ndarray:
    """An id at two sites is one patient, unless the sites are said to number their own."""
    pairs = list(zip(sites, map(id_key, map(folded, ids)), strict=True))
    if options.patient_ids == "by_site":
        return np.array(list(map("/".join, pairs)))
    at_sites = collections.Counter(name for _, name in set(pairs))
    shared = sorted(name for name, count in at_sites.items() if count > 1)
    if shared and options.secret and options.patient_ids == "auto":
        raise InputError(
            f"The patients {some(shared)} are at several sites. If each site numbers its own, add "
            "--set images.patient_ids=by_site, and otherwise --set images.patient_ids=shared."
        )
    return np.array([name for _, name in pairs])


def _site_of_each(clients: Any, count: int) -> list[str]:
    """Empty for an image of no client."""
    if clients is None:
        return [""] * count
    if isinstance(clients, Named):
        names = list(map(folded, clients.names))
        return [names[index] if index >= 0 else "" for index in clients.ids]
    known = {name: "" if str(name) == "-1" else folded(str(name)) for name in set(clients)}
    return [known[name] for name in clients]


def _units(unit: str, sites: Sequence[str], patients: np.ndarray | None) -> Iterable[Hashable]:
    """Each image's unit of privacy."""
    if unit == "client":
        return sites
    if unit == "patient" and patients is not None:
        return patients
    return range(len(sites))


def _with_held_out(clients: Any, labels: Any, where: np.ndarray, notes: list[str]) -> Any:
    classes = labels.ids if isinstance(labels, Named) else labels
    if isinstance(clients, Named):
        return Named(clients.names, splits.at_training_clients(clients.ids, classes, where, notes))
    return splits.at_training_clients(clients, classes, where, notes)


def _doubts(flat: np.ndarray, owners: np.ndarray | None, sites: Sequence[str]) -> list[str]:
    """What suggests that the pixels were misread."""
    tops = flat.max(axis=1)
    if flat.min() == tops.max():
        return [
            "All images are one colour. If they are light shapes on transparency, use "
            "--set images.background=black."
        ]
    dark = [] if owners is None else [sites[i] for i in np.setdiff1d(owners, owners[tops >= _DARK])]
    if tops.max() >= _DARK and not dark:
        return []
    whose = f" of {some(dark)}" * bool(tops.max() >= _DARK)
    return [
        f"The images{whose} are nearly black: no pixel reaches {_DARK} of 255. If their range is "
        "smaller than their type's, scale them, or set images.bits."
    ]


def _in_one_case(
    names: list[str], ids: np.ndarray, owners: np.ndarray, options: ImageOptions
) -> tuple[list[str], np.ndarray]:
    """Names that differ only in case are one class, unless some client has both."""
    if options.secret and len(set(map(str.casefold, names))) < len(names):
        raise InputError(
            "Some classes' names differ only in case, and under privacy no image may decide if "
            "they are one. Spell them alike, or declare images.sites and images.classes."
        )
    held = {(owner, names[label]) for owner, label in zip(owners.tolist(), ids, strict=True)}
    spellings = collections.Counter((owner, name.casefold()) for owner, name in held)
    apart = {folded for (_, folded), count in spellings.items() if count > 1}
    first = {name.casefold(): name for name in reversed(names)}
    merged = [name if name.casefold() in apart else first[name.casefold()] for name in names]
    kept = list(dict.fromkeys(merged))
    return kept, np.array(list(map(kept.index, merged)), np.int32)[ids]


def _declared_ids(values: Any, kind: str, names: list[str]) -> tuple[list[str], np.ndarray | None]:
    if values is None and names:
        raise InputError(f"images.{kind} is declared, but the images have no {kind}.")
    if values is None:
        return [], None
    found, ids = _names_and_ids(values)
    loose = {folded(name): index for index, name in enumerate(names)}
    if odd := [name for name in found if folded(name) not in loose]:
        raise InputError(f"{odd[0]!r} is not among the declared {kind}. Add it to images.{kind}.")
    places = [names.index(name) if name in names else loose[folded(name)] for name in found]
    return names, np.array(places, np.int32)[ids]


def _names_and_ids(values: Any) -> tuple[list[str], np.ndarray | None]:
    if values is None:
        return [], None
    if isinstance(values, Named):
        used, ids = np.unique(values.ids, return_inverse=True)
        return [values.names[index] for index in used], ids.astype(np.int32)
    names, ids = np.unique(values, return_inverse=True)
    if names.dtype.kind == "U" and all(name.isdecimal() for name in names):  # 2 before 10.
        order = np.argsort(list(map(int, names)), kind="stable")
        names, ids = names[order], np.argsort(order)[ids]
    return list(map(str, names)), ids.astype(np.int32)
