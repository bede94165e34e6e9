"""The `fedgenbench COMMAND` script, which does the same as `python -m benchmarks.COMMAND`."""

import importlib
import os
import sys

import fedgenbench

COMMANDS = {
    "run": "Run a benchmark and print its table.",
    "sample": "Draw more synthetic data from a finished run.",
    "evaluate": "Score a stored run again, or samples made anywhere else.",
    "export": "Write a benchmark's clients, or a finished run's weights, as files.",
    "sweep": "Run a grid of settings from a file, and draw its figure.",
    "check": "Tell in seconds what is wrong with your generator.",
    "leaderboard": "Rank the runs in any folders, as a table or a report.",
    "fedssyn": "Make the Fedssyn data set of synthetic dSprites.",
    "rerun": "Make a stored or published run again, and compare.",
}


def main() -> int:
    name, *arguments = sys.argv[1:] or [""]
    if name in COMMANDS:
        sys.path.append(os.getcwd())  # For `module:Name`; last, so that it hides nothing.
        command = importlib.import_module(f"fedgenbench.benchmarks.{name}")
        return command.main(arguments)
    if name == "--version":
        print(fedgenbench.__version__)
        return 0
    entries = "".join(f"\n  {command:13}{text}" for command, text in COMMANDS.items())
    usage = f"usage: fedgenbench COMMAND [--help] [FLAGS]\n{entries}"
    if name in ("-h", "--help"):
        print(usage)
        return 0
    print(f"error: there is no command {name!r}.\n{usage}" if name else usage, file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
