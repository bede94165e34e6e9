"""Gives what earlier releases stored the form that today's code reads."""

import csv
from pathlib import Path
from typing import Any

from fedgenbench.benchmarks.core.results import Result, on_own_data
from fedgenbench.data.errors import InputError


def table_coding(folder: Path) -> dict[str, Any]:
    """The schema and size of a run on a user's table, which 0.2.0 kept in no checkpoint."""
    try:
        schema = (folder / "schema.toml").read_text("utf-8")
    except OSError as error:
        raise InputError(f"The run's schema is needed to draw from it: {error}.") from None
    rows = None
    if "\ninferred = true" in schema and (folder / "synthetic.csv").is_file():
        with (folder / "synthetic.csv").open(encoding="utf-8", newline="") as file:
            rows = sum(1 for _ in csv.reader(file)) - 1  # By default it had the table's size.
    return {"schema": schema, "rows": rows}


def other_data(result: Result, dataset: str) -> InputError:
    """For data whose fingerprint is not the stored run's."""
    own_table = result.benchmark == "flaim" and on_own_data(result)
    if own_table and "table.person_ids" not in result.settings and result.seed is not None:
        return InputError(
            f"The run is from before 0.3.0, which holds other rows of {dataset} out, so it cannot "
            "be scored or made again. `sample` still draws from it. For scores, start a new run."
        )
    return InputError(f"{dataset} is not the data that this run used. Give that with --dataset.")
