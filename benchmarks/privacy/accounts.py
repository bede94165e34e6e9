"""The record of what each data set's releases have spent, and the limit that they keep to."""

import datetime
import hashlib
import json
import math
import uuid
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import platformdirs

from fedgenbench.benchmarks.core import npz
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.privacy import journal
from fedgenbench.data import examples, files
from fedgenbench.data.errors import InputError
from fedgenbench.data.images import folders, records
from fedgenbench.data.tables import coins
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.sources import table_files
from fedgenbench.federated.privacy.budget import epsilon_of, rho_of

FORMAT_VERSION = 1
_IMAGE_DIGITS = 12  # Of each image's digest, since there are many.
_MOST_STRETCHES = 200
_ROUNDING = 1e-6
_TICKET = Path(journal.FOLDER, "ticket")

Entry = dict[str, Any]
"""One release."""


def record_path() -> Path:
    """Not in a cache, nor below --output_dir, since both come and go."""
    return platformdirs.user_data_path("fedgenbench") / "releases.json"


def check(job: Job, folders: Iterable[Path]) -> None:
    """Refuses a release that would pass the total, unless one of its `folders` has booked it."""
    entries = _read(record_path())
    tickets = {(f / _TICKET).read_text() for f in folders if (f / _TICKET).exists()}
    if tickets.isdisjoint(entry["ticket"] for entry in entries):
        _admit(_entry(job, entries), entries)


def book(job: Job, folder: Path) -> dict[str, Any]:
    """Records the whole budget, and returns what the data has spent with it.

    The ticket lies with the noise, so a run that has lost its noise is booked again.
    """
    ticket, path = folder / _TICKET, record_path()
    if not ticket.exists():
        files.write_text(ticket, uuid.uuid4().hex)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.parent.chmod(files.OWNER_ONLY)
    with filelock.FileLock(path.with_suffix(".lock")):
        entries = _read(path)
        entry = next((e for e in entries if e["ticket"] == ticket.read_text()), None)
        if entry is None:
            entry = _entry(job, entries)
            _admit(entry, entries)
            entries.append(entry | {"ticket": ticket.read_text(), "folder": str(folder.resolve())})
            stored = {"format_version": FORMAT_VERSION, "releases": entries}
            files.write_text(path, json.dumps(stored, indent=2) + "\n")
            path.chmod(0o600)
    related = _related(entries, set(entry["identities"]))
    others = sum(other["unit"] != entry["unit"] for other in related)
    return _spent(related) | {"limit": _limit(entry), "releases_for_other_units": others}


def receipt(folder: Path) -> str:
    """Names the release that is booked in `folder`, and is safe to publish."""
    return _receipt((folder / _TICKET).read_text())


def has_booked(job: Job, receipt: str) -> bool:
    """Whether that release was of the job's data. It goes by the path, so no row decides it."""
    entries = _read(record_path())
    return any(e["table"] == job.dataset and _receipt(e["ticket"]) == receipt for e in entries)


def _receipt(ticket: str) -> str:
    return hashlib.sha256(ticket.encode()).hexdigest()[:16]


def unit_of(job: Job) -> str:
    assert job.privacy
    person = name_key(job.settings.get("table.person_column", ""))
    return f"person ({person})" if person else job.privacy.unit


def _read(path: Path) -> list[Entry]:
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


def _entry(job: Job, earlier: Sequence[Entry]) -> Entry:
    """Its limit is published, so it follows from the settings and the path, and from no row."""
    assert job.privacy
    privacy = job.privacy
    limits = [_limit(entry) for entry in earlier if entry["table"] == job.dataset]
    return {
        "date": datetime.date.today().isoformat(),
        "table": job.dataset,
        "identities": [job.dataset, *_digests(job)],
        "generator": job.generator.name,
        "epsilon": privacy.epsilon,
        "delta": privacy.delta,
        "unit": unit_of(job),
        "rho": rho_of(privacy.epsilon, privacy.delta, gaussian_only=True),  # The most it can be.
        "total_epsilon": privacy.total_epsilon or [privacy.epsilon, *limits][-1],
    }


def _limit(entry: Entry) -> float:
    return entry.get("total_epsilon", entry["epsilon"])


def _admit(entry: Entry, entries: Sequence[Entry]) -> None:
    earlier = _related(entries, set(entry["identities"]))
    if earlier and entry["delta"] > (first := earlier[0]["delta"]):  # Or δ could buy back ε.
        raise InputError(f"This data was released before at δ = {first:g}. Use no larger δ.")
    total = _spent([*earlier, entry])["epsilon"]
    if total <= _limit(entry) + _ROUNDING:
        return
    if not earlier:
        raise InputError(f"privacy.total_epsilon must be at least this release's ε of {total:g}.")
    named = "; ".join(
        f"{e['generator']} at ε = {e['epsilon']:g} on {e['date']}, in {e.get('folder', e['table'])}"
        for e in earlier
    )
    raise InputError(
        f"This data was released before: {named}. With this release it would have spent "
        f"ε = {total:.3g}, over its total of {_limit(entry):g}, so nothing was drawn. `fedgenbench "
        "sample` draws more from an earlier release at no cost. To spend more, add "
        f"--set privacy.total_epsilon={math.ceil(100 * total - _ROUNDING) / 100:g}."
    )


def _spent(entries: Sequence[Entry]) -> dict[str, Any]:
    """The better of two bounds: the sum of the ε, and that of the ρ. The δ add up in both."""
    rho, delta, epsilon = (
        math.fsum(e[key] for e in entries) for key in ("rho", "delta", "epsilon")
    )
    # Half of each δ may have gone to a schema's thresholds.
    epsilon = min(epsilon, epsilon_of(rho, delta / 2))
    return {"releases": len(entries), "rho": rho, "epsilon": epsilon, "delta": delta}


def _digests(job: Job) -> list[str]:
    """Those of its files, and those of its content, which outlast another way of saving it."""
    path = Path(job.dataset)
    if job.benchmark.kind == "tables":
        saved = list(map(files.digest, table_files(path)))
        return saved + _row_digests(coins.row_hashes(job.data.own.source))
    sources = records.files_of(path) or (folders.image_files(path) if path.is_dir() else [path])
    pixels = (examples.fingerprint(image) for held in job.data.train for image in held.packed)
    return sorted({digest[:_IMAGE_DIGITS] for digest in (*map(files.digest, sources), *pixels)})


def _row_digests(rows: np.ndarray) -> list[str]:
    """One of all rows in any order, and the least of those of runs of rows that differ enough.

    Single rows would not do: two hospitals can well have one alike.
    """
    stretches = coins.stretches(rows)[:_MOST_STRETCHES]
    return [examples.fingerprint(np.sort(rows)), *map("{:016x}".format, stretches)]


def _related(entries: Sequence[Entry], identities: set[str]) -> list[Entry]:
    """Follows data through edits and moves, by its path and by its digests."""
    related = [entry for entry in entries if identities.intersection(entry["identities"])]
    wider = identities.union(*(entry["identities"] for entry in related))
    return related if wider == identities else _related(entries, wider)
