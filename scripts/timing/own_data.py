"""Runs on a user's own table and images, at a usual size and at ten times it."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

_CLASSES, _SITES = 3, 4


def write_table(path: Path, rows: int) -> None:
    """Visits, with categories, long-tailed amounts and two dates."""
    rng = np.random.default_rng(0)
    age = rng.integers(18, 90, rows)
    admitted = pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(700, size=rows), "D")
    columns = {
        "clinic": rng.choice(["north", "south", "east", "west"], rows),
        "ward": rng.choice(list("ABCDEFGH"), rows),
        "age": age,
        "weight": rng.normal(75, 12, rows).round(1),
        "cost": rng.lognormal(4 + age / 90, 1.2).round(2),
        "admitted": admitted,
        "left": admitted + pd.to_timedelta(rng.geometric(0.3, rows), "D"),
        "outcome": np.where(rng.random(rows) < age / 150, "ward", "home"),
    }
    pd.DataFrame(columns).to_csv(path, index=False)


def write_images(folder: Path, count: int, side: int) -> None:
    """Smooth colour patterns, tinted by their class, as SITE/CLASS/IMAGE."""
    rng = np.random.default_rng(0)
    for index in range(count):
        coarse = rng.integers(160, size=(6, 6, 3), dtype=np.uint8)
        coarse[..., index % _CLASSES] += 95
        place = folder / f"site_{index % _SITES}" / f"class_{index % _CLASSES}"
        place.mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC)
        image.save(place / f"{index}.jpg", quality=90)


def _measured(output: str, *flags: str) -> str:
    command = [sys.executable, "-m", "benchmarks.run", f"--output_dir={output}", *flags]
    with tempfile.TemporaryFile("w+") as log:
        started = time.monotonic()
        child = subprocess.Popen(command, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
        log.seek(0)
        if status:
            sys.exit(log.read()[-800:])
    return f"{time.monotonic() - started:4.0f} s, peak memory {usage.ru_maxrss * 1024 / 1e9:.2f} GB"


def tables() -> None:
    print("\nown_tables: pooled_aim at quick, from start-up to table.")
    for rows in 50_000, 500_000:
        with tempfile.TemporaryDirectory() as folder:
            write_table(path := Path(folder, "visits.csv"), rows)
            flags = "--benchmark=flaim", "--generator=pooled_aim", f"--dataset={path}"
            settings = "--set=label=outcome", "--set=client_column=clinic"
            print(f"  {rows:7,} rows: {_measured(folder, *flags, *settings)}", flush=True)


def images() -> None:
    print("\nown_images: two rounds of fedavg_vae, and all scores at quick.")
    for count, side in (500, 128), (5000, 128), (240, 256), (2400, 256):
        with tempfile.TemporaryDirectory() as folder:
            write_images(path := Path(folder, "images"), count, side)
            flags = "--benchmark=custom_images", "--generator=fedavg_vae", f"--dataset={path}"
            figures = _measured(folder, *flags, f"--set=images.size={side}", "--set=rounds=2")
            size = f"{count * side * side * 3 / 1e6:3.0f} MB"
            print(f"  {count:5,} colour images of {side} pixels, {size}: {figures}", flush=True)
