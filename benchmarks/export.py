"""Writes a benchmark's clients as plain files, or the trained weights of a finished run.

python -m benchmarks.export --benchmark=custom_images --output=clients
python -m benchmarks.export RUN_FOLDER --output=model.safetensors
"""

import sys
from collections.abc import Sequence

from absl import flags

from fedgenbench.benchmarks import cli, registry
from fedgenbench.benchmarks.api import external
from fedgenbench.benchmarks.api.trained_model import load_model
from fedgenbench.benchmarks.core import destinations, settings
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.execution import planning
from fedgenbench.data.errors import InputError


def define_flags() -> flags.FlagValues:
    options = flags.FlagValues()
    flags.DEFINE_string(
        "output", None, "Default: model.safetensors, or the folder `clients`.", options
    )
    flags.DEFINE_integer("client", 0, "The client whose model it is.", flag_values=options)
    flags.DEFINE_integer(
        "task", None, "In a stream, the task it serves. Default: the last.", flag_values=options
    )
    flags.DEFINE_string("preset", "quick", "Without a run: whose clients to write.", options)
    flags.DEFINE_multi_string("set", [], "Without a run: name=value, as in a run.", options)
    cli.define_stored_run_flags(options, "Without a run")
    return options


def _export(options: flags.FlagValues, arguments: Sequence[str]) -> int:
    of_clients = not arguments and options.benchmark
    for name in ("client", "task", "generator") if of_clients else ("preset", "set"):
        if options[name].present:
            what = "a benchmark's clients" if of_clients else "a run's weights"
            raise InputError(f"--{name} has no effect on {what}. Leave it out.")
    if not (arguments or of_clients):
        raise InputError("Give --benchmark for its clients, or the folder of one finished run.")
    print(_clients(options) if of_clients else _weights(options, cli.one_run(arguments)))
    return 0


def _clients(options: flags.FlagValues) -> str:
    output = destinations.new(options.output or "clients")
    asked = settings.split_assignments(options.set)
    request = "external", options.preset, 0, asked, options.dataset, options.data_dir
    job = planning.without_generator(registry.find_benchmark(options.benchmark), *request)
    destinations.check_outside_data(output, job.dataset)
    with destinations.writing(output):
        count = external.write_clients(job, output)
    scoring = external.command(job, f"FILE{job.benchmark.sample_suffix}")
    return f"Wrote {count} clients to {output}. To score samples made from them:\n  {scoring}"


def _weights(options: flags.FlagValues, result: Result) -> str:
    output = destinations.new(options.output or "model.safetensors")
    if output.suffix.lower() != ".safetensors":
        raise InputError(
            f"Cannot export to {output}. Choose an --output that ends in .safetensors."
        )
    place = {"client": options.client, "task": options.task}
    model = load_model(result.folder, **place, **cli.stored_run_options(options))

    from fedgenbench.benchmarks.api import weights

    with destinations.writing(output):
        count = weights.write(output, model, result, **place)
    return f"Wrote {count} arrays of weights to {output}"


def main(argv: Sequence[str]) -> int:
    return cli.execute(_export, define_flags(), __doc__, argv)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
