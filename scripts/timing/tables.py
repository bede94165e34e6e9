"""Times `augflaim_private` at its defaults on Adult, and on ten copies of Adult's rows."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from fedgenbench.benchmarks.execution import planning
from fedgenbench.data import download
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import published, schema_file

_RUN = """
import json, os, re, sys, fedgenbench
os.environ["FEDGENBENCH_IN_PROCESS"] = "1"
table, schema, output = sys.argv[1:]
settings = {"schema": schema, "label": "income>50K"}
options = {"dataset": table, "settings": settings, "output_dir": output}
(result,) = fedgenbench.run("flaim", "augflaim_private", **options)
peak = re.search("VmHWM:(.*)kB", open("/proc/self/status").read())[1]
print(json.dumps([result.error, result.timing, int(peak)]))
"""


def main() -> None:
    print(f"\nflaim: {__doc__}")
    data_dir = planning.data_folder(None)
    try:
        header, *rows = (
            download.fetch(published.TABLES["adult"].remote, data_dir).read_text().splitlines()
        )
    except InputError as error:
        print(f"  Skipped: {error}")
        return
    with tempfile.TemporaryDirectory() as folder:
        table, schema = Path(folder, "adult.csv"), Path(folder, "schema.toml")
        schema.write_text(schema_file.as_text(published.load("adult", data_dir).schema))
        for copies in (1, 10):
            table.write_text("\n".join([header, *rows * copies]))
            command = [sys.executable, "-c", _RUN, table, schema, folder]
            error, seconds, kilobytes = json.loads(
                subprocess.run(command, capture_output=True, check=True).stdout
            )
            if error:
                sys.exit(error)
            print(
                f"  {len(rows) * copies:7,} rows: {seconds['train_seconds']:.1f} s of training, "
                f"{seconds['total_seconds']:.0f} s with scoring, "
                f"peak memory {kilobytes * 1024 / 1e9:.2f} GB",
                flush=True,
            )
