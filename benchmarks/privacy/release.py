"""Release mode: noise that is drawn once, and a running total of what each table has spent."""

import datetime
import json
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import user_tables

FORMAT_VERSION = 1
SAFE_TO_SHARE = ("synthetic.csv", "schema.toml", "privacy.json")

SHARING_NOTE = f"""\
Safe to share, under the guarantee in privacy.json: {", ".join(SAFE_TO_SHARE)}.

NOT safe to share: everything else here, and this folder's name. The scores, history and pictures
are computed on the real rows, and a checkpoint can hold exact counts.
"""


def check_request(jobs: Sequence[Job]) -> None:
    job = jobs[0]
    if not job.settings["privacy.release"]:
        return
    if len(jobs) > 1 or job.seed:
        raise InputError(
            "Every release spends budget, so it takes one generator and no --seed. Choose it, as "
            "in --generator=pooled_aim."
        )
    if not job.generator.can_release:
        raise InputError(
            f"{job.generator.name} cannot make a release: that is for the built-in private methods "
            "that measure whole counts, such as pooled_aim."
        )
    if job.data.schema.inferred:
        raise InputError(
            "A release needs a schema of public categories and bounds. Edit the schema.toml of an "
            "ordinary run, delete its line `inferred = true`, and give it as "
            "--set table.schema=FILE."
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
            "it, what your tables have spent is unknown."
        ) from None


def record(job: Job, folder: Path, unit: str, rho: float) -> list[dict[str, Any]]:
    """Records the whole budget before any noise is drawn, and returns this table's releases.

    A table is the same if it lies at the same path, or has a file with the same bytes. The ticket
    lies with the noise, so a run that has lost its noise is recorded again.
    """
    ticket, path = folder / "noise" / "ticket", accounts_path()
    if not ticket.exists():
        files.write_text(ticket, uuid.uuid4().hex)
    sources = user_tables.table_files(Path(job.dataset))
    entry = {
        "ticket": ticket.read_text(),
        "date": datetime.date.today().isoformat(),
        "table": job.dataset,
        "identities": [job.dataset, *map(files.digest, sources)],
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


def _related(releases: list[dict[str, Any]], identities: set[str]) -> list[dict[str, Any]]:
    """Follows a table through edits and moves."""
    related = [release for release in releases if identities.intersection(release["identities"])]
    wider = identities.union(*(release["identities"] for release in related))
    return related if wider == identities else _related(releases, wider)
