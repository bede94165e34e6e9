"""Measures how well releases of a table keep its relations, by pandas and not by our own scores.

  python -m scripts.table_relations FILE.csv [--draws=3] [--generator=NAME] [--set NAME=VALUE]
      [--regress="y ~ a + b"]

Each draw is a real release with no schema, booked in a folder that is then thrown away. So give it
only public data. A pair of numeric columns is strong if its rank correlation, with empty cells
lowest, is beyond 0.3. Another table keeps it if it has the same sign and half the size.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd


def _correlations(table: pd.DataFrame) -> np.ndarray:
    matrix = table.rank(na_option="top").corr().fillna(0).to_numpy()
    return matrix[np.triu_indices(len(matrix), 1)]


def _strong_and_kept(ours: np.ndarray, theirs: np.ndarray) -> tuple[int, int]:
    strong = abs(ours) > 0.3
    return strong.sum(), (strong & (theirs * np.sign(ours) >= abs(ours) / 2)).sum()


def _coefficients(table: pd.DataFrame, formula: str) -> dict[str, float]:
    """By least squares, on the complete rows. A term is an expression, as in `log(pay)`."""
    terms = [term.strip() for term in formula.replace("~", "+").split("+")]
    values = pd.DataFrame({term: table.eval(term, engine="python") for term in terms}).astype(float)
    outcome, *others = values[np.isfinite(values).all(axis=1)].to_numpy().T
    fitted = np.linalg.lstsq(np.c_[(*others, np.ones(len(outcome)))], outcome, rcond=None)[0]
    return dict(zip(terms[1:], fitted, strict=False))


def _released(path: Path, flags: list[str]) -> tuple[pd.DataFrame, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.run", "--benchmark=flaim", f"--dataset={path}"]
        command += [f"--output_dir={folder}/runs", "--set=release=true", *flags]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command, env=os.environ | {"XDG_DATA_HOME": folder}, stdout=2, check=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        cost = {"CPU seconds": sum(after[:2]) - sum(before[:2]), "peak MB": after.ru_maxrss / 1e3}
        return pd.read_csv(next(Path(folder).glob("runs/*/*/share/synthetic.csv"))), cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--generator", default="mixture_aim")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--regress", default="")
    options = parser.parse_args()
    real = pd.read_csv(options.path)
    persons = [each.partition("=")[2] for each in options.set if "person_column=" in each]
    numeric = real.select_dtypes("number").columns.difference(persons)
    flags = [f"--generator={options.generator}", *(f"--set={each}" for each in options.set)]

    def figures(table: pd.DataFrame) -> dict[str, float]:
        table[numeric] = table[numeric].apply(pd.to_numeric, errors="coerce")
        ours, theirs = _correlations(real[numeric]), _correlations(table[numeric])
        strong, real_too = _strong_and_kept(theirs, ours)
        pairs = {"pairs kept": _strong_and_kept(ours, theirs)[1], "invented": strong - real_too}
        return pairs | (_coefficients(table, options.regress) if options.regress else {})

    columns = {"real": figures(real)}
    for draw in range(1, options.draws + 1):
        made, cost = _released(options.path, flags)
        columns[f"draw {draw}"] = figures(made) | cost
    print(pd.DataFrame(columns).to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
