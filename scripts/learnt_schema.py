"""Measures what a privately learnt schema costs a table, against a declared one.

  python -m scripts.learnt_schema PATH [--seeds=3] [--epsilon=1]

The declared schema is the exact reading's, with all of the table's categories and its true bounds.
Both kinds of run use mixture_aim on all clients, with seeded noise. Each `synthetic.csv`
is compared with the table by pandas.
"""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import fedgenbench as fgb
from fedgenbench.data.tables import schema_file, user_tables
from fedgenbench.data.tables.columns import Number
from fedgenbench.data.tables.sources import TableOptions
from fedgenbench.data.tables.user_tables import Table


def _figures(table: Table, result: fgb.Result) -> dict[str, float]:
    numbers = table.schema.numbers(table.rows, np.random.default_rng(0), table.amounts)
    real = pd.DataFrame(table.schema.texts(table.rows, numbers))
    made = pd.read_csv(result.folder / "synthetic.csv", dtype=str, keep_default_na=False)
    columns = table.schema.modelled
    kept = [made[c.name].isin(real[c.name]).mean() for c in columns if not c.ranked]
    spent = {line["what"]: line["rho"] for line in (result.privacy or {})["spent"]}
    figures = {
        "k_marginal": result.metrics["k_marginal"] or np.nan,
        "cells with a real category, %": 100 * float(np.mean(kept or np.nan)),
        "the schema's share of ρ, %": 100 * spent.get("the schema", 0) / sum(spent.values()),
        "rows, % of real": 100 * len(made) / len(real),
    }
    for name in (column.name for column in columns if isinstance(column, Number)):
        ours, theirs = (pd.to_numeric(t[name], errors="coerce").median() for t in (made, real))
        if np.isfinite(theirs):
            figures[f"median of {name} (real: {theirs:g})"] = ours
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epsilon", type=float, default=1.0)
    options = parser.parse_args()
    table = user_tables.load(options.path, TableOptions())
    settings = {"epsilon": options.epsilon, "noise": "seeded", "participation": 1, "auc": False}
    columns = {}
    with tempfile.TemporaryDirectory() as folder:
        exact = schema_file.as_text(dataclasses.replace(table.schema, inferred=False))
        (schema := Path(folder, "schema.toml")).write_text(exact)
        for kind, more in ("learnt", {}), ("declared", {"schema": str(schema)}):
            results = fgb.run(
                "flaim",
                "mixture_aim",
                dataset=options.path,
                seed=range(options.seeds),
                settings=settings | more,
                output_dir=folder,
            )
            runs = pd.DataFrame([_figures(table, result) for result in results])
            columns |= {(kind, name): runs.agg(name) for name in ("mean", "min", "max")}
    print(pd.DataFrame(columns).round(2).to_string())


if __name__ == "__main__":
    main()
