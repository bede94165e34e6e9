"""Keeps the features of each image on disk, so that a network sees it only once."""

import contextlib
import hashlib
from collections.abc import Callable, Container, Iterator, Sequence
from pathlib import Path

import numpy as np

from fedgenbench.benchmarks.core import npz, progress
from fedgenbench.data import files
from fedgenbench.data.examples import Examples, Joined
from fedgenbench.models.chunking import at_once, chunks

_IMAGES_A_FILE = 256  # An interruption loses the work on at most so many.


Extractor = Callable[[Examples | Joined], np.ndarray]


def keys_of(images: Examples | Joined) -> list[str]:
    form = f"{images.spec.shape} {images.spec.binary}".encode()
    pieces = (images[part].packed for part in chunks(len(images), at_once(images.spec.shape)))
    return [hashlib.sha256(form + row.tobytes()).hexdigest()[:32] for p in pieces for row in p]


def through(
    folders: Sequence[Path], images: Examples | Joined, extract: Extractor, label: str
) -> np.ndarray:
    """The features of `images`. Those that no folder has are extracted, and added to the first."""
    keys = keys_of(images)
    known = dict(_stored(folders, set(keys)))
    missing = list({key: index for index, key in enumerate(keys) if key not in known}.values())
    advance, writable = progress.counter(label, len(known), len(known) + len(missing)), True
    for part in chunks(len(missing), _IMAGES_A_FILE):
        new, values = [keys[index] for index in missing[part]], extract(images[missing[part]])
        known.update(zip(new, values, strict=True))
        writable = writable and _store(folders[0], new, values)
        advance(len(known))
    return np.array([known[key] for key in keys])


def _stored(folders: Sequence[Path], wanted: Container[str]) -> Iterator[tuple[str, np.ndarray]]:
    """What a damaged file held is extracted again."""
    for path in (path for folder in folders for path in sorted(folder.glob("*.npz"))):
        with contextlib.suppress(npz.CorruptFileError), npz.opened(path) as arrays:
            keys = arrays["keys"].tolist()
            if rows := [row for row, key in enumerate(keys) if key in wanted]:
                yield from zip([keys[row] for row in rows], arrays["features"][rows], strict=True)


def _store(folder: Path, keys: list[str], values: np.ndarray) -> bool:
    name = hashlib.sha256("".join(keys).encode()).hexdigest()[:20]
    try:
        folder.mkdir(files.OWNER_ONLY, parents=True, exist_ok=True)
        npz.export(folder / f"{name}.npz", {"keys": np.array(keys), "features": values})
    except OSError as error:
        progress.say(f"  The features cannot be cached ({error}), so the next run needs as long.")
        return False
    return True
