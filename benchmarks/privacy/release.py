"""Release mode: noise that is drawn once, and a running total of what each data set has spent."""

import datetime
import json
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np
import platformdirs

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import folders
from fedgenbench.data.tables import user_tables

FORMAT_VERSION = 1
_IMAGE_DIGITS = 12  # Of each image's digest, since there are many.


class Product(NamedTuple):
    """What a release of one kind of data is made of, and the words for it."""

    safe_to_share: Sequence[str]
    whole: str
    examples: str
    generator: str

    @property
    def sharing_note(self) -> str:
        return (
            f"Safe to share, under the guarantee in privacy.json: {', '.join(self.safe_to_share)}."
            "\n\nNOT safe to share: everything else here, and this folder's name. The scores, "
            f"history and pictures\nare computed on the real {self.examples}, and a checkpoint can "
            "hold exact counts.\n"
        )


_TABLE = Product(("synthetic.csv", "schema.toml", "privacy.json"), "table", "rows", "pooled_aim")
_IMAGES = Product(
    ("synthetic.npz", "synthetic/", "privacy.json"), "collection", "images", "dp_mixture"
)


def product(job: Job) -> Product:
    return _TABLE if job.benchmark.kind == "tables" else _IMAGES


def check_request(jobs: Sequence[Job]) -> None:
    job = jobs[0]
    if not job.settings.get("privacy.release"):
        return
    if len(jobs) > 1 or job.seed:
        raise InputError(
            "Every release spends budget, so it takes one generator and no --seed. Choose it, as "
            f"in --generator={product(job).generator}."
        )
    if not job.generator.can_release:
        raise InputError(
            f"{job.generator.name} cannot make a release: that is for the built-in private methods "
            f"that measure whole counts or sums, such as {product(job).generator}."
        )
    _read_accounts(accounts_path())


def journal(folder: Path) -> Callable[[tuple[int, ...], Callable[[], np.ndarray]], np.ndarray]:
    """Stores each noisy answer before anything sees it. A damaged one is an error, not redrawn."""

    def recorded(key: tuple[int, ...], draw: Callable[[], np.ndarray]) -> np.ndarray:
        path = folder / "noise" / f"{'-'.join(map(str, key))}.npz"
        if not path.exists():
            npz.save(path, draw())
        return npz.load(path)

    return recorded


def accounts_path() -> Path:
    """Not in a cache, nor below --output_dir, since both come and go."""
    return platformdirs.user_data_path("fedgenbench") / "releases.json"


def _read_accounts(path: Path) -> list[dict[str, Any]]:
    if not path.exists():
        return []
    try:
        stored = json.loads(path.read_bytes())
        npz.check_version(stored["format_version"], FORMAT_VERSION, path)
        return list(stored["releases"])
    except (OSError, json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise InputError(
            f"{path}, the record of earlier releases, is damaged ({error}). Restore it. Without "
            "it, what your data has spent is unknown."
        ) from None


def record(job: Job, folder: Path, unit: str, rho: float) -> list[dict[str, Any]]:
    """Records the whole budget before any noise is drawn, and returns this data's releases.

    Data is the same if it lies at the same path, or has a file with the same bytes. The ticket
    lies with the noise, so a run that has lost its noise is recorded again.
    """
    ticket, path = folder / "noise" / "ticket", accounts_path()
    if not ticket.exists():
        files.write_text(ticket, uuid.uuid4().hex)
    entry = {
        "ticket": ticket.read_text(),
        "date": datetime.date.today().isoformat(),
        "table": job.dataset,
        "identities": [job.dataset, *_digests(job)],
        "generator": job.generator.name,
        "epsilon": job.settings["privacy.epsilon"],
        "delta": job.settings["privacy.delta"],
        "unit": unit,
        "rho": rho,
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_suffix(".lock")):
        releases = _read_accounts(path)
        if all(release["ticket"] != entry["ticket"] for release in releases):
            releases.append(entry)
            stored = {"format_version": FORMAT_VERSION, "releases": releases}
            files.write_text(path, json.dumps(stored, indent=2) + "\n")
    return _related(releases, set(entry["identities"]))


def _digests(job: Job) -> list[str]:
    path = Path(job.dataset)
    if job.benchmark.kind == "tables":
        return list(map(files.digest, user_tables.table_files(path)))
    sources = folders.image_files(path) if path.is_dir() else [path]
    return sorted({files.digest(source)[:_IMAGE_DIGITS] for source in sources})


def _related(releases: list[dict[str, Any]], identities: set[str]) -> list[dict[str, Any]]:
    """Follows data through edits and moves."""
    related = [release for release in releases if identities.intersection(release["identities"])]
    wider = identities.union(*(release["identities"] for release in related))
    return related if wider == identities else _related(releases, wider)
