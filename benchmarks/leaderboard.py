"""Ranks the runs in any folders, in a table for each set of runs that may be compared.

  python -m benchmarks.leaderboard runs
  python -m benchmarks.leaderboard runs --published --output=report.html

A result that cannot be read is named on standard error, and the rest are still shown.
"""

import math
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.core import progress, settings
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import unknown
from fedgenbench.benchmarks.reporting import finding, markup, ranking, records, text, view
from fedgenbench.benchmarks.reporting.ranking import Board
from fedgenbench.benchmarks.reporting.text import printable
from fedgenbench.benchmarks.reporting.view import Link, View
from fedgenbench.data import files
from fedgenbench.data.errors import InputError


def _html(views: Sequence[View], notes: Sequence[str]) -> str:
    from fedgenbench.benchmarks.reporting import page  # Only this format needs Matplotlib.

    return page.render(views, notes)


FORMATS = {
    "text": (".txt", text.render),
    "markdown": (".md", markup.markdown),
    "csv": (".csv", records.as_csv),
    "json": (".json", records.as_json),
    "latex": (".tex", markup.latex),
    "html": (".html", _html),
}
_FILTERS = "benchmark", "generator", "preset", "dataset"


def define_flags() -> flags.FlagValues:
    options, link = flags.FlagValues(), Link()
    flags.DEFINE_string(
        "format", None, f"{', '.join(FORMATS)}. Default: by --output, or text.", options
    )
    flags.DEFINE_string("output", None, "A file to write, in place of standard output.", options)
    flags.DEFINE_bool(
        "published", False, "Add the published rows that yours can be compared with.", options
    )
    for name in _FILTERS:
        flags.DEFINE_list(name, None, "Show only these.", options)
    flags.DEFINE_multi_string("where", [], "name=value: only runs with that setting.", options)
    flags.DEFINE_list(
        "columns", None, "Metrics, or seeds, bytes_up, core_seconds, pareto and more.", options
    )
    flags.DEFINE_string("sort", "", "A column; with a leading -, the other way round.", options)
    flags.DEFINE_float(
        "link_mbps", link.megabits, "The link behind `transfer`.", flag_values=options
    )
    flags.DEFINE_float(
        "latency_ms", link.latency_ms, "Its delay for each round.", flag_values=options
    )
    return options


def _gathered(options: flags.FlagValues, folders: Sequence[str]) -> tuple[list[Result], list[str]]:
    paths = [Path(name).expanduser() for name in folders or ([] if options.published else ["runs"])]
    results, notes = finding.read(paths)
    if paths and not results:
        raise InputError(
            " ".join([f"No result can be read below {', '.join(map(str, paths))}.", *notes])
        )
    if options.published:
        ours = finding.read([ranking.PUBLISHED])[0]
        ours = _beside(results, ours, notes) if paths else ours
        results += [run for run in ours if not any(map(ranking.is_published, results))]
    return sorted(
        results, key=lambda run: (run.benchmark, run.preset != "quick", run.generator)
    ), notes


def _beside(
    results: Sequence[Result], published: Sequence[Result], notes: list[str]
) -> list[Result]:
    """The published runs under the same rules, or failing that under an older version of them."""
    wanted = set()
    tables = list({ranking.rules(run): run for run in published}.values())
    for run in {ranking.rules(run): run for run in results}.values():
        alike = [other for other in tables if other.benchmark == run.benchmark]
        if not alike:
            notes.append(f"The runs of {run.benchmark} have no published rows beside them.")
            continue
        nearest = min(
            alike,
            key=lambda other: (other.preset != run.preset, len(ranking.kept_apart(run, other))),
        )
        same_data = (run.preset, run.dataset) == (nearest.preset, nearest.dataset)
        if not (differences := ranking.kept_apart(run, nearest)) or (
            same_data and nearest.benchmark_version < run.benchmark_version
        ):
            wanted.add(ranking.rules(nearest))
        if differences:
            notes.append(
                f"Some runs of {run.benchmark} have no published rows beside them, since they have "
                f"{'; '.join(differences)}."
            )
    guarantees = set(map(ranking.guarantee_of, results))
    return [
        run
        for run in published
        if ranking.rules(run) in wanted
        and (run.reference or ranking.guarantee_of(run) in guarantees or _one_budget(run))
    ]


def _one_budget(run: Result) -> bool:
    """Whether its benchmark's rules include the budget, as on tables."""
    return "privacy.epsilon" in run.layout["benchmark_settings"]


def _filtered(options: flags.FlagValues, results: list[Result]) -> list[Result]:
    for name in _FILTERS:
        present = sorted({Path(getattr(run, name)).name for run in results})
        wanted = [Path(value).name for value in options[name].value or ()]
        for missing in set(wanted) - set(present):
            raise unknown(f"run with the {name}", missing, present)
        results = [run for run in results if Path(getattr(run, name)).name in (wanted or present)]
    known = {name for run in results for name in run.settings}
    for name, written in settings.with_full_names(
        settings.split_assignments(options.where), known
    ).items():
        kind = next(run.settings[name] for run in results if name in run.settings)
        value = settings.parse(name, settings.Setting(kind), written)
        if all(run.settings.get(name) != value for run in results):
            raise InputError(f"No run has {name}={written}.")
        results = [run for run in results if run.settings.get(name, value) == value]
    return results


def _views(options: flags.FlagValues, boards: Sequence[Board]) -> list[View]:
    link = Link(options.link_mbps, options.latency_ms)
    if not (0 < link.megabits < math.inf and 0 <= link.latency_ms < math.inf):
        raise InputError("--link_mbps must be above 0, and --latency_ms at least 0.")
    known = dict.fromkeys(name for board in boards for name in view.fields_of(board, link))
    for name in [
        *(options.columns or ()),
        *([options.sort.removeprefix("-")] if options.sort else []),
    ]:
        if name not in known:
            raise unknown("column", name, known)

    def columns(board: Board) -> list[str]:
        usual = [*(column.metric for column in board.columns()), view.SEEDS, "examples_seen"]
        usual += [*view.costs_of(board), view.TRANSFER, view.FRONT]
        return options.columns or list(dict.fromkeys([*usual, options.sort.removeprefix("-")]))

    return [view.view_of(board, columns(board), link, options.sort) for board in boards]


def views_of(options: flags.FlagValues, folders: Sequence[str]) -> tuple[list[View], list[str]]:
    results, notes = _gathered(options, folders)
    return _views(options, ranking.boards_of(_filtered(options, results))), notes


def _show(options: flags.FlagValues, folders: Sequence[str]) -> int:
    output = Path(options.output).expanduser() if options.output else None
    by_suffix = (
        name for name, (suffix, _) in FORMATS.items() if output and output.suffix == suffix
    )
    if (form := options.format or next(by_suffix, "text")) not in FORMATS:
        raise unknown("format", form, FORMATS)
    if output and output.name in ("result.json", "history.jsonl"):
        raise InputError(f"{output.name} is the name of a run's own file. Choose another --output.")
    views, notes = views_of(options, folders)
    rendered = FORMATS[form][1](views, notes)
    for note in notes:
        progress.say(printable(note))
    if output is None:
        sys.stdout.write(rendered)
        return 0
    try:
        files.write_text(output, rendered.encode(errors="replace").decode())
    except OSError as error:
        raise InputError(
            f"Cannot write {output} ({error.strerror}). Choose another --output."
        ) from None
    progress.say(f"Wrote {output}")
    return 0


def main(argv: Sequence[str]) -> int:
    return cli.execute(_show, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
