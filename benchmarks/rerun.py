"""Makes a stored or published run again, and compares the two.

  python -m benchmarks.rerun flaim/pooled_aim-quick-seed0
  python -m benchmarks.rerun runs/flaim/aim-quick-seed0-0123456789

Another kind of processor rounds differently, which acts like another seed. So a score agrees if it
is equal, or within three deviations of the seeds stored beside it. The exit status is 1 if any
score of the table does not.
"""

import math
import statistics
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.core import progress, upgrade
from fedgenbench.benchmarks.core.job import Job
from fedgenbench.benchmarks.core.results import Result, load_result
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.execution import planning, reuse, runner
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.benchmarks.reporting import finding, ranking, view
from fedgenbench.benchmarks.reporting.ranking import Row
from fedgenbench.data.errors import InputError

_DEVIATIONS = 3


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string("generator", None, "The plug-in that the run used, if any.", options)
    flags.DEFINE_string("benchmark", None, "The same for a benchmark of your own.", options)
    flags.DEFINE_list("metric", [], "The same for metrics of your own.", options)
    flags.DEFINE_string("dataset", None, "Where the run's own data is, if it moved.", options)
    flags.DEFINE_string("output_dir", None, "Where to keep the new run. Default: nowhere.", options)
    cli.define_data_dir(options)
    return options


def _stored(name: str) -> Result:
    for path in Path(name).expanduser(), ranking.PUBLISHED / name:
        if path.exists():
            return load_result(path)
    published = sorted(ranking.PUBLISHED.glob("*/*-seed0"))
    raise unknown("folder or published run", name, [f"{p.parent.name}/{p.name}" for p in published])


def _job(options: flags.FlagValues, stored: Result) -> Job:
    if stored.seed is None:
        raise InputError("A release has no seed, and making it again would spend more privacy.")
    if stored.privacy and stored.privacy.get("noise") == "secret":
        raise InputError("Its noise was secret, so no run can repeat it. Use --set noise=seeded.")
    if stored.external:
        raise InputError("Its samples were made elsewhere. To score them again, use `evaluate`.")
    if upgrade.was_a_flow(stored):
        raise InputError(f"{stored.generator} has another model now. Its old one is fedavg_flow's.")
    benchmark, generator = registry.parts_of(
        stored, options.benchmark, options.generator, options.metric
    )
    if benchmark.version < stored.benchmark_version:
        raise InputError(
            f"The run is of version {stored.benchmark_version} of {benchmark.name}, and this is "
            f"version {benchmark.version}. Install the fedgenbench that its result.json names."
        )

    if benchmark.version > stored.benchmark_version:
        progress.say(
            f"The run is of version {stored.benchmark_version} of {benchmark.name}. It is made "
            f"again by version {benchmark.version}, in which scores may have moved."
        )
    names = [generator.name] if generator.renamed_from else []

    def planned(settings: dict[str, object]) -> Job:
        request = (
            [options.generator or generator.usual_name],
            stored.preset,
            [stored.seed or 0],
            [settings],
        )
        dataset, data_dir = options.dataset or stored.dataset, options.data_dir
        return planning.plan(benchmark, *request, dataset, data_dir, names)[0]

    # Only what is not the default, since some settings may not even be named on some data.
    named = {*benchmark.settings, *stored.settings, *upgrade.of_an_older_model(stored)}
    wanted = {name: value for name, value in upgrade.settings_of(stored).items() if name in named}
    changed = planning.departures(benchmark, generator, stored.preset, stored.dataset, wanted)
    command = stored.provenance["command"]
    changed |= {name: wanted[name] for name in planning.ANSWERS if f"--set={name}=" in command}
    job = planned(changed)
    if rest := {name: value for name, value in wanted.items() if job.settings[name] != value}:
        job = planned(changed | rest)
    if job.data.fingerprint != stored.provenance["data_hash"]:
        raise upgrade.other_data(stored, job.dataset)
    return job


def _verdict(before: float | None, after: float | None, room: float) -> str:
    if before is None or after is None:
        return "equal" if before == after else "DIFFERS"
    if math.isclose(before, after, rel_tol=1e-6):
        return "equal"
    return "within the seeds' spread" if abs(before - after) <= room else "DIFFERS"


def _agrees(stored: Result, new: Result) -> bool:
    boards = ranking.boards_of([*finding.read([stored.folder.parent])[0], stored])
    board, row = next((b, row) for b in boards for row in b.rows if stored in row.runs)
    names = [*(column.metric for column in board.columns()), "bytes_up", "bytes_down"]
    fields, agreed = view.fields_of(board, view.Link()), stored.status == new.status
    print(f"{'':28}{'stored':>12}{'now':>12}\n{'status':28}{stored.status:>12}{new.status:>12}")
    for field in (fields[name] for name in names):
        before, after = (field.cell(Row("", [run])) for run in (stored, new))
        each = [x for run in row.runs if (x := field.cell(Row("", [run])).mean) is not None]
        room = _DEVIATIONS * statistics.stdev(each) if len(each) > 1 else 0.0
        verdict = _verdict(before.mean, after.mean, room)
        agreed &= verdict != "DIFFERS"
        print(f"{field.name:28}{before.text:>12}{after.text:>12}  {verdict}")
    return agreed


def _rerun(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        raise InputError(
            "Give one run's folder, or a published run as BENCHMARK/NAME-PRESET-seedN."
        )
    job = _job(options, stored := _stored(arguments[0]))
    with tempfile.TemporaryDirectory() as temporary:
        output = Path(options.output_dir or temporary).expanduser()
        if not reuse.trains(job, job.folder(output)) or not runner.unfinished([job], output):
            raise InputError(f"{output} holds this run already. Choose another --output_dir.")
        (new,) = runner.run_jobs([job], output, Resources(), side_by_side=False)
    return int(not _agrees(stored, new))


def main(argv: Sequence[str]) -> int:
    return cli.execute(cli.in_child(_rerun), define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
