"""Public tables whose rows come from real sites, each with a schema of public knowledge."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fedgenbench.data import download
from fedgenbench.data.tables import published, sources, user_tables
from fedgenbench.data.tables.columns import Category, Column, Number
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import TableOptions
from fedgenbench.data.tables.user_tables import Table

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


def _codes(name: str, first: int, last: int, *others: str, missing: bool = False) -> Column:
    return Category(name, [*others, *map(str, range(first, last + 1))], missing=missing)


def _range(
    name: str, minimum: float, maximum: float, bins: int, *markers: str, **more: Any
) -> Column:
    bounds: dict[str, Any] = {"minimum": minimum, "maximum": maximum, "missing": False}
    return Number(name, markers, bins=bins, **bounds | more)


_INCOMES = [1, 2500, *range(5000, 60_000, 5000), *range(60_000, 100_000, 10_000)]
_INCOMES += [100_000, 125_000, 150_000, 200_000, 300_000, 500_000]

# NIST's dictionary lists no industries, nor its areas' densities. These are the ones in its excerpt
# of 2018, which has other persons. A row with another one takes the nearest.
_INDUSTRIES = """
170 180 190 280 290 370 380 390 470 490 570 580 590 670 680 690 770 1070 1080 1090 1170 1180 1190
1270 1280 1290 1370 1480 1590 1691 1870 1880 1890 1990 2070 2090 2170 2180 2190 2270 2280 2290 2370
2380 2390 2480 2490 2570 2590 2670 2690 2770 2870 2880 2890 2980 2990 3070 3080 3095 3170 3180 3291
3365 3370 3380 3390 3470 3490 3570 3580 3590 3670 3680 3770 3780 3790 3875 3895 3960 3970 3980 3990
4070 4080 4090 4170 4180 4195 4265 4270 4280 4290 4370 4380 4390 4470 4480 4490 4560 4570 4580 4585
4590 4670 4680 4690 4770 4780 4795 4870 4880 4890 4971 4972 4980 4990 5070 5080 5090 5170 5180 5190
5275 5280 5295 5370 5381 5391 5470 5480 5490 5570 5580 5593 5670 5680 5690 5790 6070 6080 6090 6170
6180 6190 6270 6280 6290 6370 6380 6390 6470 6480 6490 6570 6590 6670 6672 6680 6690 6695 6770 6780
6870 6880 6890 6970 6991 6992 7071 7072 7080 7181 7190 7270 7280 7290 7370 7380 7390 7460 7470 7480
7490 7570 7580 7590 7670 7680 7690 7770 7780 7790 7860 7870 7880 7890 7970 7980 7990 8070 8080 8090
8170 8180 8191 8192 8270 8290 8370 8380 8390 8470 8561 8562 8563 8564 8570 8580 8590 8660 8670 8680
8690 8770 8780 8790 8870 8891 8970 8980 8990 9070 9080 9090 9160 9170 9180 9190 9290 9370 9380 9390
9470 9480 9490 9570 9590 9670 9680 9690 9770 9780 9790 9920
"""
_DENSITIES = """
16.3 73.0 90.7 2674.3 2731.2 3305.1 3393.2 3572.3 3670.4 4187.9 4817.2 5434.8 7990.5 11162.8 11171.6
11224.3 15097.5 33632.6 50441.6 52864.7
"""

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
    Number("DENSITY", missing=False, decimals=1, values=list(map(float, _DENSITIES.split()))),
    Number("INDP", ["N"], missing=False, lenient=True, values=list(map(int, _INDUSTRIES.split()))),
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
    file = sources.read_columns(download.fetch(_ACS, data_dir), TableOptions(header="yes"))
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
        urls = published.at_uci("heart-disease", "45/heart+disease", name)
        remote = download.RemoteFile(f"heart/{name}", urls, f"sha256:{digest}")
        path, names = download.fetch(remote, data_dir), [column.name for column in schema.columns]
        files.append(sources.read_columns(path, TableOptions(header="no"), names))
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
