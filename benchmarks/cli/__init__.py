"""What all commands share: flag parsing, and exit statuses."""

import dataclasses
import functools
import io
import sys
import types
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from fedgenbench.benchmarks.core import streams
from fedgenbench.benchmarks.core.results import Result, load_result
from fedgenbench.benchmarks.execution import child
from fedgenbench.benchmarks.execution.engine import Resources
from fedgenbench.data.errors import InputError

Command = Callable[[flags.FlagValues, Sequence[str]], int]
"""Takes the flags and the other arguments, and returns the exit status."""

_BROKEN_PIPE = 141  # What a shell reports for SIGPIPE.


def execute(command: Command, options: flags.FlagValues, usage: str, argv: Sequence[str]) -> int:
    """Parses `argv` and runs `command`. Bad input gives one message and the status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with streams.outlasting_readers() as output:
        status = _status(command, options, usage, argv)
    return status or (_BROKEN_PIPE if output.is_broken else 0)


def _status(command: Command, options: flags.FlagValues, usage: str, argv: Sequence[str]) -> int:
    try:
        if {"-h", "--help", "--helpfull", "--helpshort"} & set(argv):
            entries = options.get_help(include_special_flags=False).strip().partition("\n")[2]
            print(f"{usage.strip()}\n\nFlags:\n{entries}")
            return 0
        status = command(options, options(["fedgenbench", *argv])[1:])
        sys.stdout.flush()
    except flags.Error as error:
        print(f"error: {str(error).rstrip('.')}. --help lists the flags.", file=sys.stderr)
        return 2
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("\nInterrupted. The same command again resumes.", file=sys.stderr)
        return 130
    except child.LostError as error:
        print(f"error: the command ended, since {error}.", file=sys.stderr)
        return 1
    except OSError as error:  # Such as a full disk. What was finished is whole.
        print(f"error: {error}", file=sys.stderr)
        return 1
    return status


def in_child(command: Command) -> Command:
    """Moves a command that makes runs, so that only the child loads TensorFlow and the data."""

    def moved(options: flags.FlagValues, arguments: Sequence[str]) -> int:
        values = types.SimpleNamespace(**options.flag_values_dict())
        return child.call(functools.partial(command, values, arguments))

    return moved if child.is_wanted() else command


def define_data_dir(options: flags.FlagValues) -> None:
    text = "Holds data sets. Default: $FEDGENBENCH_DATA, else your cache."
    flags.DEFINE_string("data_dir", None, text, options)


def define_stored_run_flags(options: flags.FlagValues, without_run: str = "") -> None:
    """The flags of every command that restores a finished run's generator."""
    benchmark, dataset = "The same for a benchmark of your own.", "Where the run's own data is now."
    if without_run:
        benchmark += f" {without_run}, any benchmark."
        dataset += f" {without_run}, any data set."
    flags.DEFINE_string("generator", None, "The plug-in that the run used, if any.", options)
    flags.DEFINE_string("benchmark", None, benchmark, options)
    flags.DEFINE_string("dataset", None, dataset, options)
    define_data_dir(options)


def stored_run_options(options: flags.FlagValues) -> dict[str, Any]:
    return {
        name: getattr(options, name) for name in ("generator", "benchmark", "dataset", "data_dir")
    }


def data_of(options: flags.FlagValues, result: Result) -> str:
    """A run's data set: its name, or the absolute path at which it is now."""
    return str(Path(options.dataset).expanduser().resolve()) if options.dataset else result.dataset


def one_run(arguments: Sequence[str]) -> Result:
    if len(arguments) != 1:
        raise InputError(f"Give the folder of one finished run; got {len(arguments)} arguments.")
    return load_result(arguments[0])


def define_run_flags(options: flags.FlagValues, processes: str) -> None:
    """The flags of every command that makes runs."""
    define_data_dir(options)
    flags.DEFINE_multi_string("set", [], "name=value; --describe lists the names.", options)
    flags.DEFINE_list("metric", [], "Your own metrics to add, as file.py:Name.", options)
    flags.DEFINE_string("output_dir", "runs", "Each run gets a folder below it.", options)
    flags.DEFINE_integer(
        "workers", None, "How many clients train at once. Default: the cores.", flag_values=options
    )
    flags.DEFINE_list("gpus", None, "The GPUs to use; empty for none. Default: all.", options)
    flags.DEFINE_string("engine", "local", "Or ray, to use a cluster.", options)
    flags.DEFINE_integer("processes", None, processes, flag_values=options)
    flags.DEFINE_string("ray_address", None, "A running cluster. Default: a private one.", options)
    flags.DEFINE_float("ray_gpus", 0, "The GPUs that Ray gives each process.", flag_values=options)
    flags.DEFINE_float("timeout", None, "The seconds after which a run fails.", flag_values=options)
    flags.DEFINE_bool("tensorboard", False, "Write logs to OUTPUT_DIR/tensorboard.", options)


def resources(options: flags.FlagValues) -> Resources:
    return Resources(**resource_flags(options))


def resource_flags(options: flags.FlagValues) -> dict[str, Any]:
    gpus = None if options.gpus is None else whole_numbers("gpus", options.gpus)
    names = (field.name for field in dataclasses.fields(Resources) if hasattr(options, field.name))
    return {name: getattr(options, name) for name in names} | {"gpus": gpus}


def status_of(results: Sequence[Result]) -> int:
    return int(any(result.status != "completed" for result in results))


def whole_numbers(flag: str, texts: Sequence[str]) -> list[int]:
    if not all(text.isascii() and text.isdigit() for text in texts):
        raise InputError(
            f"--{flag} takes whole numbers from 0, as in --{flag}=0,1; got {','.join(texts)!r}."
        )
    return [int(text) for text in texts]
