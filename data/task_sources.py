"""The sets of binary examples from which tasks are made: digits, letters and tables."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedgenbench.data import bit_files, download, files, labelled_images
from fedgenbench.data.errors import InputError
from fedgenbench.data.examples import DataSpec, Examples, concatenate

MOST_VARIABLES = 4096  # Direct connections grow with the square of this.
_FEWEST_ROWS = 14

SINGLE_TABLES = "adult", "mushrooms", "dna"
"""Each is one task, with the splits that its published results use."""

_SPLITS = ("train", "valid", "test")
_DEBD = "https://raw.githubusercontent.com/arranger1044/DEBD/8509086/datasets"
_DEBD_ROWS = {"adult": 32_561, "connect4": 67_557, "tretail": 29_387, "rcv1": 48_000}
_DEBD_SHA256 = {
    "adult.train": "5590ab772dd51ed1b29bb972d2b416a58aee902b88be2f89b8c77f28f3e3db77",
    "adult.valid": "dbd7472c04c648e988264b90b76dc086294958ef4b395ee916090b2b82146e59",
    "connect4.train": "1cf1f300a290a33e15f8989364dd7e87c008699c3627e05cc70a5f2dd01cafd8",
    "connect4.valid": "e4657afaf1b6880aed84b64e348d2d502b32d90ad3177bea730dd5e0384fd3b8",
    "dna.test": "fec3ae7b26804020a9c43c99828441c5e08bb76b23719368a74ad2b09af99100",
    "dna.train": "bb8de0ca4b6ad9b610036b7a302962ebecd4b504354b14c02c7d0bee48d207d9",
    "dna.valid": "4b0fc89cda5eaf5c75926e281afb6af99de194a546070d5b81b524ba251f4f3f",
    "mushrooms.test": "313c5f04b5d0a18bee2f2ffa264be265d09f5362aad6f714637acd9552f81aa0",
    "mushrooms.train": "465c712c066bbbee3ccceded24bbe42b4c379df67b524e28cce9bf3a8b83f27b",
    "mushrooms.valid": "5a067e6854df71623415e6adc8e913cbff766637a324788882ba800907aa5385",
    "rcv1.valid": "d3a9c4b4d67fac28fcdf979acbc471b6ed688fce0c1cd7949379dd291021312e",
    "tretail.test": "474ffe4b10b213c0539a95d070955c35f042eb80d5a6198f7fca849cae28b378",
    "tretail.valid": "69024b394252f491a518ca93e164029fdae7d8c8eae7105739e8ab517b62e418",
}


@dataclasses.dataclass(frozen=True)
class Sources:
    """Named sets of examples of one shape, and a description that says which rows they are."""

    description: str
    by_name: Mapping[str, Examples]
    cuts: Sequence[int] = ()  # Where validation and test rows begin, if a paper has fixed that.


def load(dataset: str, data_dir: Path) -> Sources:
    """Loads a data set by its name, or a folder with a sub-folder for each source."""
    if dataset in SINGLE_TABLES:
        return _single_table(dataset, data_dir)
    if dataset in ("mnist", "digits"):
        images = labelled_images.load(dataset, data_dir)
        everything = concatenate([images.train, images.test])
        by_digit = {str(d): _binarised(everything[everything.labels == d]) for d in range(10)}
        return Sources(f"{images.description}, all {len(everything)} images, binarised", by_digit)
    if dataset == "binary":
        return _published_tables(data_dir)
    return _digits_and_letters(data_dir) if dataset == "non_miid" else _user_tables(Path(dataset))


def _binarised(grey: Examples) -> Examples:
    spec = DataSpec(grey.spec.shape, classes=1, binary=True)
    return Examples(spec, np.packbits(grey.packed > 127, axis=1), np.zeros(len(grey), np.int32))


def _digits_and_letters(data_dir: Path) -> Sources:
    digits = labelled_images.load("mnist", data_dir)
    letters, split = labelled_images.load_letters(data_dir)
    last = int(letters.labels.max())
    middle = last // 2  # M, if all letters are there.
    halves = {
        f"{chr(ord('@') + first)}-{chr(ord('@') + end)}": _binarised(
            letters[(letters.labels >= first) & (letters.labels <= end)]
        )
        for first, end in ((1, middle), (middle + 1, last))
    }
    counts = " and ".join(f"{name} ({len(half)} images)" for name, half in halves.items())
    sources = {"0-9": _binarised(concatenate([digits.train, digits.test])), **halves}
    return _checked(f"MNIST, and EMNIST letters {counts} of the {split} split, binarised", sources)


def _published_tables(data_dir: Path) -> Sources:
    tables, notes = {}, []
    for name, full_size in _DEBD_ROWS.items():
        remotes = {split: _remote(name, split) for split in _SPLITS}
        present = [split for split, file in remotes.items() if download.find(file.path, data_dir)]
        # A user may supply only some splits, but a download that broke off is taken up again.
        unfinished = download.user_cache() / "debd" / f"{name}.unfinished"
        paths = {}
        for split in _SPLITS if not present or unfinished.exists() else present:
            paths[split] = download.fetch(remotes[split], data_dir)
            if not present:
                files.write_text(unfinished, "")
        unfinished.unlink(missing_ok=True)
        tables[name] = _joined(list(paths.values()))[:full_size]
        notes.append(f"{name} ({len(tables[name])} of {full_size} rows: {', '.join(paths)})")
    return _padded(f"DEBD's {', '.join(notes)}", tables)


def _single_table(name: str, data_dir: Path) -> Sources:
    parts = [bit_files.read_bits(download.fetch(_remote(name, s), data_dir)) for s in _SPLITS]
    train, validation, test = map(len, parts)
    description = f"DEBD's {name}: {train} training, {validation} validation and {test} test rows"
    whole = _padded(description, {name: np.concatenate(parts)})
    return dataclasses.replace(whole, cuts=(train, train + validation))


def _remote(name: str, split: str) -> download.RemoteFile:
    path, known = f"{name}/{name}.{split}.data", _DEBD_SHA256.get(f"{name}.{split}")
    hint = "Or use --dataset=digits, which needs no file."
    return download.RemoteFile(
        f"debd/{path}", [f"{_DEBD}/{path}"], known and f"sha256:{known}", (), hint
    )


def _user_tables(folder: Path) -> Sources:
    tables, unread = {}, []
    for path in files.visible(folder):
        if not path.is_dir():
            unread.append(path.name)
            continue
        wanted = [file for file in files.visible(path) if file.suffix.lower() in bit_files.SUFFIXES]
        if not wanted:
            raise InputError(f"{path} holds no file that ends in {', '.join(bit_files.SUFFIXES)}.")
        unread += [f"{path.name}/{file.name}" for file in files.visible(path) if file not in wanted]
        tables[path.name] = _joined(wanted)
    if not tables:
        raise InputError(f"{folder} has no sub-folders. Give each task one, with its 0/1 files.")
    counts = ", ".join(f"{name} ({len(table)} rows)" for name, table in tables.items())
    passed_over = f"; not read: {', '.join(unread)}" if unread else ""
    return _padded(f"the folder {folder.name}: {counts}{passed_over}", tables)


def _joined(paths: Sequence[Path]) -> np.ndarray:
    parts = list(map(bit_files.read_bits, paths))
    for path, part in zip(paths, parts, strict=True):
        if part.shape[1] != parts[0].shape[1]:
            raise InputError(
                f"{path} has {part.shape[1]} columns, but {paths[0].name} beside it has "
                f"{parts[0].shape[1]}. The files of one task must agree."
            )
    return np.concatenate(parts)


def _padded(description: str, tables: Mapping[str, np.ndarray]) -> Sources:
    """Narrower tables get columns of zeros on the right."""
    width = max(table.shape[1] for table in tables.values())
    if not 2 <= width <= MOST_VARIABLES:
        raise InputError(f"Rows must have 2 to {MOST_VARIABLES} values, but these have {width}.")
    spec, sources = DataSpec((1, width, 1), classes=1, binary=True), {}
    for name, table in tables.items():
        padded = np.pad(table, [(0, 0), (0, width - table.shape[1])])
        sources[name] = Examples.from_images(spec, padded, np.zeros(len(table)))
    return _checked(description, sources)


def _checked(description: str, sources: Mapping[str, Examples]) -> Sources:
    for name, examples in sources.items():
        if len(examples) < _FEWEST_ROWS:
            raise InputError(
                f"{name} has {len(examples)} rows. Training, validation and test sets need at "
                f"least {_FEWEST_ROWS} together."
            )
    return Sources(description, sources)
