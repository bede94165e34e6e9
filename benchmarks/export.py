"""Writes the trained weights of a finished run to a file.

python -m benchmarks.export RUN_FOLDER --output=model.safetensors
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from fedgenbench.benchmarks import cli
from fedgenbench.benchmarks.api.trained_model import load_model
from fedgenbench.benchmarks.core.results import load_result
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string("output", "model.safetensors", "The new file.", options)
    flags.DEFINE_integer("client", 0, "The client whose model it is.", flag_values=options)
    flags.DEFINE_integer(
        "task", None, "In a stream, the task it serves. Default: the last.", flag_values=options
    )
    cli.define_stored_run_flags(options)
    return options


def _export(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    if len(arguments) != 1:
        raise InputError(f"Give the folder of one finished run; got {len(arguments)} arguments.")
    result, output = load_result(arguments[0]), Path(options.output).expanduser()
    if output.suffix.lower() != ".safetensors":
        raise InputError(
            f"Cannot export to {output}. Choose an --output that ends in .safetensors."
        )
    if output.exists():
        raise InputError(f"{output} exists already. Choose another --output.")
    model = load_model(
        result.folder,
        client=options.client,
        task=options.task,
        generator=options.generator,
        benchmark=options.benchmark,
        dataset=options.dataset,
        data_dir=options.data_dir,
    )
    from fedgenbench.benchmarks.api import weights

    try:
        count = weights.write(output, model, result, options.client, options.task)
    except OSError as error:
        raise InputError(f"Cannot write {output} ({error}). Choose another --output.") from None
    print(f"Wrote {count} arrays of weights to {output}")
    return 0


def main(argv: Sequence[str]) -> int:
    return cli.execute(_export, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
