"""Each benchmark's line-up at the quick preset, from start-up to table."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.core.results import load_result


def main(keep: str | None = None) -> None:
    print(f"\nruns: {__doc__}")
    if keep:
        Path(keep).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        output = Path(tempfile.mkdtemp(dir=keep or temporary))  # Empty, or runs would be reused.
        for name in registry.BENCHMARKS:
            command = [
                sys.executable,
                "-m",
                "benchmarks.run",
                f"--benchmark={name}",
                f"--output_dir={output}",
            ]
            with (output / f"{name}.txt").open("w+") as log:
                started = time.monotonic()
                child = subprocess.Popen(command, stdout=log, stderr=log)
                _, status, usage = os.wait4(child.pid, 0)
                seconds = time.monotonic() - started
                if status:
                    log.seek(0)
                    print(f"  {name} failed: {log.read()[-400:]}")
                    continue
            runs = map(load_result, (output / name).glob("*/result.json"))
            outside = 1 - sum(run.timing["train_seconds"] for run in runs) / seconds
            print(
                f"  {name:24}{seconds:4.0f} s, {outside:.0%} of it outside training, "
                f"peak memory {usage.ru_maxrss * 1024 / 1e9:.1f} GB",
                flush=True,
            )
