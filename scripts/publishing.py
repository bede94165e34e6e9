"""Makes the runs of results/published.toml that results/ lacks, and rewrites the manual's tables.

A stored run stands while its benchmark's version, settings, data and plug-in are those of today,
and, for seed 0, if it has its curve. Delete it to have it made again.
--only chooses which of the missing runs to make now.
"""

import itertools
import re
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result, load_result
from fedgenbench.benchmarks.core.settings import last_part
from fedgenbench.benchmarks.core.upgrade import in_effect
from fedgenbench.benchmarks.execution import runner
from fedgenbench.benchmarks.sweeps import planning, sweep_file
from fedgenbench.data import files
from fedgenbench.data.errors import InputError
from scripts import manual

RESULTS = Path("results")
_CURVE_POINTS = 20
_PICTURE_SIDE = 800  # The pictures are half of the package.


def place(job: Job) -> Path:
    """Names a data set other than the default, the switches and choices made, and a set budget."""
    dataset = f"-{job.dataset}" * (job.dataset != next(iter(job.benchmark.datasets)))
    asked = "privacy.epsilon" in job.overridden and job.settings.get("privacy.epsilon")
    budget = f"-{job.settings['privacy.unit']}{asked:g}" if asked else ""
    chosen = sorted(job.overridden & job.settings.keys() - {"privacy.unit"})
    words = "".join(_word(name, job.settings[name]) for name in chosen)
    name = f"{job.generator.name}{dataset}{words}{budget}-{job.preset}-seed{job.seed}"
    return RESULTS / job.benchmark.name / name


def _word(name: str, value: object) -> str:
    if isinstance(value, bool):
        return f"-{'' if value else 'not_'}{last_part(name)}"
    return f"-{value}" if isinstance(value, str) else ""


def _stands(job: Job) -> bool:
    if not (place(job) / ("result.json" if job.seed else "history.jsonl")).exists():
        return False
    stored = load_result(place(job))
    return (
        stored.status != "failed"
        and stored.benchmark_version == job.benchmark.version
        and in_effect(stored.settings) == in_effect(job.settings)
        and stored.provenance["data_hash"] == job.data.fingerprint
        and job.generator.has_code_of(stored.provenance)
    )


def keep(run: Result, folder: Path) -> None:
    """Copies the result, some points of its curve and, of the first seed, its picture."""
    curve, history = run.layout["curve"], run.history()
    places = [place for place, line in enumerate(history) if line.get(curve) is not None]
    spaced = np.linspace(0, len(places) - 1, min(len(places), _CURVE_POINTS)).round().astype(int)
    thinned = (  # Each line has the bytes of those that were left out before it.
        {key: history[end - 1][key] for key in ("stage", "round", curve)}
        | {way: sum(line[way] for line in history[start:end]) for way in ("bytes_up", "bytes_down")}
        for start, end in itertools.pairwise([0, *(places[index] + 1 for index in spaced)])
    )
    results.write_history(folder, thinned)
    if run.seed == 0 and (path := results.picture_of(run)):
        with (
            Image.open(path) as image,
            files.atomic_write(folder / results.PUBLISHED_PICTURE) as file,
        ):
            image.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE), Image.Resampling.LANCZOS)
            image.convert("RGB").save(file, "avif", quality=40)
    files.write_text(folder / "result.json", (run.folder / "result.json").read_text())


def _publish(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    output, chosen = Path(options.output_dir), options.only
    if arguments or options.set or options.metric:
        raise InputError("What is published is chosen in results/published.toml alone.")
    grid = sweep_file.read(str(RESULTS / "published.toml"))
    planned = planning.jobs_of(planning.plan(grid, options.data_dir))
    missing = [job for job in planned if not _stands(job)]
    wanted = [job for job in missing if re.search(chosen, str(place(job).relative_to(RESULTS)))]
    try:
        runner.run_jobs(wanted, output, cli.resources(options), side_by_side=True)
    finally:  # Even after Ctrl-C, keep what has been finished.
        for job in missing:
            if (job.folder(output) / "result.json").exists():
                keep(load_result(job.folder(output)), place(job))
    manual.rewrite(Path())
    left = sum(not _stands(job) for job in missing)
    print(f"{len(planned) - left} of {len(planned)} runs are published.")
    return int(not all(map(_stands, wanted)))


def main(argv: Sequence[str]) -> int:
    options = flags.FlagValues()
    flags.DEFINE_string(
        "only", "", "A regular expression for the runs' folders below results/.", options
    )
    cli.define_run_flags(options, "How many runs are made at once. Default: one a core.")
    return cli.execute(_publish, options, __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
