"""Ranks the runs in any folders, in a table for each set of runs that may be compared.

  python -m benchmarks.leaderboard runs
  python -m benchmarks.leaderboard runs --published --output=report.html
  python -m benchmarks.leaderboard runs --megabytes=100
  python -m benchmarks.leaderboard runs --output=quality.pdf

A result that cannot be read is named on standard error, and the rest are still shown.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.core import progress, settings
from fedgenbench.benchmarks.reporting import output, selection
from fedgenbench.benchmarks.reporting.output import FORMATS
from fedgenbench.benchmarks.reporting.selection import Selection
from fedgenbench.benchmarks.reporting.text import printable
from fedgenbench.benchmarks.reporting.view import Link


def define_flags() -> flags.FlagValues:
    options, link = flags.FlagValues(), Link()
    flags.DEFINE_string(
        "format", None, f"{', '.join([*FORMATS, *output.FIGURES])}. Default: by --output.", options
    )
    flags.DEFINE_string("output", None, "A file to write, in place of standard output.", options)
    flags.DEFINE_bool(
        "published", False, "Add the published rows that yours can be compared with.", options
    )
    for name in selection.FILTERS:
        flags.DEFINE_list(name, None, "Show only these.", options)
    flags.DEFINE_multi_string("where", [], "name=value: only runs with that setting.", options)
    flags.DEFINE_list(
        "columns", None, "Metrics, or seeds, bytes_up, core_seconds, pareto and more.", options
    )
    flags.DEFINE_string("sort", "", "A column; with a leading -, the other way round.", options)
    flags.DEFINE_float(
        "megabytes", None, "Rank by the best score within this traffic.", flag_values=options
    )
    flags.DEFINE_float(
        "link_mbps", link.megabits, "The link behind `transfer`.", flag_values=options
    )
    flags.DEFINE_float(
        "latency_ms", link.latency_ms, "Its delay for each round.", flag_values=options
    )
    return options


def selection_of(options: flags.FlagValues, folders: Sequence[str], form: str = "") -> Selection:
    return Selection(
        folders,
        options.published,
        where=settings.split_assignments(options.where),
        sort=options.sort,
        brief=form == "latex",
        link=Link(options.link_mbps, options.latency_ms),
        megabytes=options.megabytes,
        **{name: options[name].value or () for name in (*selection.FILTERS, "columns")},
    )


def _show(options: flags.FlagValues, folders: Sequence[str]) -> int:
    path = Path(options.output).expanduser() if options.output else None
    form = output.format_for(path, options.format)
    views, notes = selection.views_of(selection_of(options, folders, form))
    for note in notes:
        progress.say(printable(note))
    if path:
        output.write(views, notes, path, form)
    else:
        sys.stdout.write(FORMATS[form][1](views, notes))
    return 0


def main(argv: Sequence[str]) -> int:
    return cli.execute(_show, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
