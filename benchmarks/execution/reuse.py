"""Gives a job its keys, and finds what it can take over from runs that share some of them."""

import functools
import glob
import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core import npz, progress, results, upgrade
from fedgenbench.benchmarks.core.job import Job, Keys
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.registry import own_code
from fedgenbench.data import files

TRAINED = Path("checkpoint/generator.npz")
_OUTCOME = "result.json", "history.jsonl", "error.txt", "source"


def _key(digits: int, *identity: Any) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:digits]


def _deciding(job: Job) -> dict[str, Any]:
    """Its settings, less the total, and with a schema's content (in the data) for its path."""
    paths = {"table.schema": bool(job.settings.get("table.schema"))}
    return {n: paths.get(n, v) for n, v in job.settings.items() if n != "privacy.total_epsilon"}


def keys_of(job: Job, stored: Result | None = None) -> Keys:
    """With `stored`, those of another scoring of that run."""
    benchmark, generator = job.benchmark, job.generator
    origins = [origin.key.hex() for origin in (benchmark.origin, generator.origin) if origin]
    scores = [metric.name for metric in benchmark.metrics if not metric.score]
    data = getattr(job.data, "scoring_fingerprint", job.data.fingerprint)
    code = own_code.of_scoring(job)
    added = [metric.name for metric in benchmark.metrics if metric.score]
    return Keys(
        upgrade.training_key(stored) if stored else _training_key(job),
        _key(6, benchmark.version, job.preset, _deciding(job), data, code, origins, scores),
        _key(6, added, [metric.key.hex() for metric in benchmark.added_metrics]),
    )


def _training_key(job: Job) -> str:
    benchmark, generator = job.benchmark, job.generator
    if job.external:
        return _key(10, job.external.digest + generator.outside_data, job.seed)
    origins = [generator.origin]
    if not type(benchmark).__module__.startswith("fedgenbench."):  # Else its code only loads data.
        origins.append(benchmark.origin)
    return _key(
        10,
        benchmark.name,
        benchmark.training_version or benchmark.version,
        generator.usual_name,
        job.seed,
        {name: value for name, value in _deciding(job).items() if not benchmark.only_scores(name)},
        getattr(job.data, "training_fingerprint", job.data.fingerprint),
        own_code.of_training(job),
        [origin.key.hex() for origin in origins if origin],
    )


def finished(folder: Path) -> Result | None:
    """An earlier result that stands. A divergence would repeat; any other error may not."""
    if not (result := _ended(folder, ("completed", "diverged"))):
        return None
    spends_again = result.seed is None and not (folder / "noise").exists()
    raised = any(note.startswith(results.METRIC_RAISED) for note in result.metric_notes.values())
    wanting = (raised or _damaged(folder)) and not spends_again
    return None if wanting else result


def _damaged(folder: Path) -> bool:
    """A checkpoint that is gone was deleted on purpose, and is no reason to train again."""
    paths = folder.glob("checkpoint/generator*.npz")
    return not all(_is_whole(path, path.stat().st_mtime_ns) for path in paths)


def _clear_if_damaged(folder: Path) -> None:
    """The later stages go too, since a new generator need not be quite the same."""
    if _damaged(folder):
        progress.say("  its generator's checkpoint is damaged; training it again")
        for path in folder / "result.json", *folder.glob("checkpoint/*.npz"):
            path.unlink(missing_ok=True)


@functools.lru_cache(10_000)
def _is_whole(path: Path, written: int) -> bool:
    return npz.is_whole(path)


def relatives(job: Job, folder: Path) -> list[Path]:
    """The folders beside a run's own that hold, or will hold, the same trained generator."""
    pattern = f"*-seed{job.seed}-{glob.escape(job.keys.training)}*"
    return sorted(path for path in folder.parent.glob(pattern) if path != folder and path.is_dir())


def sources(job: Job, folder: Path) -> list[Path]:
    """The run's folder, and all from which it can take work over."""
    return [folder, *relatives(job, folder), *filter(None, [job.stored_in])]


def trains(job: Job, folder: Path) -> bool:
    """Whether the job has any training left to do."""
    trained = any(map(_ended, [folder, *relatives(job, folder)]))
    return not (job.stored_in or job.external or trained)


def take_over(job: Job, folder: Path, others: Sequence[Path]) -> None:
    """Copies the work of a completed relative, or else moves that of unfinished ones here.

    Moving leaves only one run that can go on, so a release never draws its noise twice.
    """
    _clear_if_damaged(folder)
    if (folder / TRAINED).exists():
        return
    # A release takes over even a damaged relative's noise, or it would spend twice.
    others = [other for other in others if (other / "noise").exists() or not _damaged(other)]
    completed = [result for path in [*others, job.stored_in] if (result := _ended(path))]
    if completed:
        alike = [r for r in completed if upgrade.has_scoring_key(r, job.keys.scoring)]
        source = max(alike or completed, key=lambda r: len(_patterns(job, r)))
        progress.say(f"  taking the trained generator from {source.folder.name}")
        _copy(source.folder, _patterns(job, source), folder)
        return
    for other in others:
        if _ended(other, ["diverged"]):
            _copy(other, _patterns(job, None), folder)
            continue
        for path in _files(other, _patterns(job, None)):
            (folder / path).parent.mkdir(exist_ok=True)
            (other / path).replace(folder / path)


def _copy(source: Path, patterns: Sequence[str], folder: Path) -> None:
    for path in _files(source, patterns):
        files.copy(source / path, folder / path)


def _ended(folder: Path | None, statuses: Sequence[str] = ("completed",)) -> Result | None:
    try:
        result = results.load_result(folder) if folder else None
    except npz.CorruptFileError:
        return None
    return result if result and result.status in statuses else None


def _patterns(job: Job, source: Result | None) -> list[str]:
    if source and upgrade.has_scoring_key(source, job.keys.scoring):
        return ["**/*"]
    patterns = ["noise/*", "checkpoint/generator*"]
    if (
        source
        and upgrade.has_scoring_code(source, own_code.of_scoring(job))
        and source.provenance["data_hash"] == job.data.fingerprint
    ):
        changed = {
            name for name, value in source.settings.items() if job.settings.get(name) != value
        }
        kept = registry.implementation(job.benchmark).stages_unmoved_by(changed)
        patterns += [f"checkpoint/{stage}.npz" for stage in kept]
    return patterns


def _files(folder: Path, patterns: Sequence[str]) -> list[Path]:
    """A release's ticket is first, and the generator last, so that a cut leaves nothing unsafe."""
    found = (p for pattern in patterns for p in folder.glob(pattern) if p.is_file())
    paths = (path.relative_to(folder) for path in found if not path.name.startswith("."))
    wanted = [path for path in paths if path.parts[0] not in _OUTCOME]
    return sorted(wanted, key=lambda path: (path == TRAINED, path.name != "ticket"))
