"""Public tables whose rows come from real sites, each with a schema of public knowledge."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.data import download
from fedgenbench.data.tables import user_tables
from fedgenbench.data.tables.columns import (
    Category,
    Column,
    Number,
)
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.user_tables import Table, TableOptions

_ACS = download.RemoteFile(
    "nist_acs/national2019.csv",
    [
        "https://media.githubusercontent.com/media/usnistgov/SDNist/f048b1c2ca38/BenchmarkData/"
        "ACSDataExcerpts/national/national2019.csv"
    ],
    "sha256:b49ba83e18472b6b76438bb511a01668bdbe2c1ace54521614a32edcc748f79a",
)
_HOSPITALS = {
    "cleveland": "a74b7efa387bc9d108d7d0115d831fe9b414b29ae7124f331b622b4efa0427c8",
    "hungarian": "d1ad108f785768cd3d7e82dc522e6f5a61eea93cccfb3a46ee8076f73fc3d796",
    "switzerland": "834a405ccf5b66ab4056bb77794adc8df0b7125186454c0a1d002d33c6c3b314",
    "va": "e7c93d8d0d2acdadfa4c5e8de768e2191e7f618b952e29623f1f0d5949ff6b8f",
}
_HEART = "https://archive.ics.uci.edu/ml/machine-learning-databases/heart-disease"


def _codes(name: str, first: int, last: int, *others: str, missing: bool = False) -> Column:
    return Category(name, [*others, *map(str, range(first, last + 1))], missing=missing)


def _range(
    name: str, minimum: float, maximum: float, bins: int, *markers: str, **more: Any
) -> Column:
    bounds: dict[str, Any] = {"minimum": minimum, "maximum": maximum, "missing": False}
    return Number(name, markers, bins=bins, **bounds | more)


_INCOMES = [1, 2500, *range(5000, 60_000, 5000), *range(60_000, 100_000, 10_000)]
_INCOMES += [100_000, 125_000, 150_000, 200_000, 300_000, 500_000]

# The categories and bounds of NIST's data dictionary. The bins are ours.
_ACS_COLUMNS = (
    _range("AGEP", 0, 99, 25),
    _codes("SEX", 1, 2),
    _codes("MSP", 1, 6, "N"),
    _codes("HISP", 0, 4),
    _codes("RAC1P", 1, 9),
    _codes("NOC", 0, 19, "N"),
    _codes("NPF", 2, 20, "N"),
    _codes("HOUSING_TYPE", 1, 3),
    _codes("OWN_RENT", 0, 2),
    _range("DENSITY", 16.3, 52864.7, 32, decimals=1, scale="log"),
    _range("INDP", 0, 9999, 50, "N"),
    _codes("INDP_CAT", 0, 18, "N"),
    _codes("EDU", 1, 12, "N"),
    _range("PINCP", -9000, 1_341_000, 32, "N", values=[0], edges=_INCOMES),
    _codes("PINCP_DECILE", 0, 9, "N"),
    _range("POVPIP", 0, 500, 20, "N", values=[501]),
    _codes("DVET", 1, 6, "N"),
    _codes("DREM", 1, 2, "N"),
    _codes("DPHY", 1, 2, "N"),
    _codes("DEYE", 1, 2),
    _codes("DEAR", 1, 2),
    _range("PWGTP", 1, 9999, 32, scale="log"),
    _range("WGTP", 1, 9999, 32, values=[0], scale="log"),
)
_DEMOGRAPHIC = "AGEP SEX MSP RAC1P HOUSING_TYPE OWN_RENT EDU PINCP_DECILE DVET DEYE"

_HEART_COLUMNS = (
    _range("age", 25, 84, 6),
    _codes("sex", 0, 1),
    _codes("cp", 1, 4),
    _range("trestbps", 80, 199, 6, values=[0], missing=True),
    _range("chol", 100, 499, 8, values=[0], missing=True),
    _codes("fbs", 0, 1, missing=True),
    _codes("restecg", 0, 2, missing=True),
    _range("thalach", 60, 209, 6, missing=True),
    _codes("exang", 0, 1, missing=True),
    _range("oldpeak", -3, 6.9, 10, decimals=1, values=[0], missing=True),
    _codes("slope", 1, 3, missing=True),
    _codes("ca", 0, 3, missing=True),
    Category("thal", ["3", "6", "7"]),
    Category("disease", ["0", "1"], other="1", missing=False),  # Grades 1 to 4.
)


def _acs(data_dir: Path, ten: bool) -> Table:
    file = user_tables.read_columns(download.fetch(_ACS, data_dir), TableOptions(header="yes"))
    schema = Schema([c for c in _ACS_COLUMNS if not ten or c.name in _DEMOGRAPHIC.split()])
    table = user_tables.encoded(
        f"NIST's ACS excerpts, {len(schema.columns)} columns", schema, [file]
    )
    site_names, sites = user_tables.groups([file], "puma")
    return dataclasses.replace(table, site_names=site_names, sites=sites)


def _heart(data_dir: Path) -> Table:
    schema, files = Schema(_HEART_COLUMNS, "disease"), []
    for hospital, digest in _HOSPITALS.items():
        name = f"processed.{hospital}.data"
        remote = download.RemoteFile(f"heart/{name}", [f"{_HEART}/{name}"], f"sha256:{digest}")
        path, names = download.fetch(remote, data_dir), [column.name for column in schema.columns]
        files.append(user_tables.read_columns(path, TableOptions(header="no"), names))
    sites = np.repeat(np.arange(len(files)), [len(file["age"].cells.ids) for file in files])
    table = user_tables.encoded("Heart disease at four hospitals", schema, files)
    return dataclasses.replace(table, site_names=list(_HOSPITALS), sites=sites)


class _Federation(NamedTuple):
    summary: str
    read: Callable[[Path], Table]


TABLES = {
    "nist_acs": _Federation(
        "NIST's census excerpts, in 20 areas: found in the data folder, or downloaded.",
        functools.partial(_acs, ten=False),
    ),
    "nist_acs_ten": _Federation(
        "The same, with the ten columns of NIST's sample reports.",
        functools.partial(_acs, ten=True),
    ),
    "heart": _Federation(
        "Heart disease at four hospitals: found in the data folder, or downloaded.", _heart
    ),
}


@functools.lru_cache(1)
def load(name: str, data_dir: Path) -> Table:
    return TABLES[name].read(data_dir)
