"""The tables of the FLAIM paper, prepared as its authors describe."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from fedgenbench.data import download
from fedgenbench.data.errors import InputError
from fedgenbench.data.tables import sources, user_tables, values
from fedgenbench.data.tables.columns import DEFAULT_BINS, Category, Column, Number, coded_column
from fedgenbench.data.tables.headers import name_key
from fedgenbench.data.tables.schema import Schema
from fedgenbench.data.tables.sources import TableOptions
from fedgenbench.data.tables.user_tables import Table
from fedgenbench.data.tables.values import FileColumn, is_missing

_UCI = "https://archive.ics.uci.edu"
_FILES = f"{_UCI}/ml/machine-learning-databases"
_ARCHIVES = f"{_UCI}/static/public"
_SAMPLE_SEED = 1034


@dataclasses.dataclass(frozen=True)
class _TableSource:
    """One table.

    Attributes:
      description: Names it in results.
      remote: Its file. Without mirrors, the user supplies it.
      label: The column that classifiers predict.
      names: The columns of a file without a header, separated by spaces.
      sizes: The public number of values of columns that are whole numbers from 0.
      fraction: How much of the table is used.
    """

    description: str
    remote: download.RemoteFile
    label: str
    names: str = ""
    sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)
    fraction: float = 1.0

    @property
    def summary(self) -> str:
        if self.remote.urls:
            return f"{self.description}: found in the data folder, or downloaded."
        return f"{self.description}, which you save as {self.remote.path} in the data folder."


def _remote(path: str, urls: Sequence[str], sha256: str) -> download.RemoteFile:
    hint = "Or use --dataset=synthfs, which needs no file."
    return download.RemoteFile(path, urls, f"sha256:{sha256}", (), hint)


def at_uci(folder: str, archive: str, name: str) -> list[str]:
    """A file's two addresses at the UCI repository: alone, and in its data set's zip file."""
    return [f"{_FILES}/{folder}/{name}", f"{_ARCHIVES}/{archive}.zip#{name}"]


def _from_sdv(name: str, fraction: float) -> _TableSource:
    remote = download.RemoteFile(f"{name}/{name}.csv", [], None)
    return _TableSource(f"SDV's single-table demo {name}", remote, "label", fraction=fraction)


_HILLSHADES = ("hillshade_9am", "hillshade_noon", "hillshade_3pm")
_COVTYPE_NAMES = " ".join(
    [
        "elevation aspect slope to_water_across to_water_up to_roads",
        *_HILLSHADES,
        "to_fire_points",
        *(f"wilderness_{number}" for number in range(1, 5)),
        *(f"soil_{number}" for number in range(1, 41)),
        "cover_type",
    ]
)

TABLES = {
    "adult": _TableSource(
        "Adult, in Private-PGM's coding",
        _remote(
            "adult/adult.csv",
            [
                "https://raw.githubusercontent.com/ryan112358/private-pgm/4d2b3c566b14/data/adult.csv"
            ],
            "de1b8341b65de6081d50863b9c15b90ed976e7e47322a7efc37968db98705400",
        ),
        "income>50K",
        sizes={
            **{"age": 85, "workclass": 9, "fnlwgt": 100, "education-num": 16, "marital-status": 7},
            **{"occupation": 15, "relationship": 6, "race": 5, "sex": 2, "capital-gain": 100},
            **{"capital-loss": 100, "hours-per-week": 99, "native-country": 42, "income>50K": 2},
        },
    ),
    "magic": _TableSource(
        "MAGIC Gamma Telescope",
        _remote(
            "magic/magic04.data",
            at_uci("magic", "159/magic+gamma+telescope", "magic04.data"),
            "e9314b7ebd4b4b59a3b3d65f7316663963777b16a46786877651dbbaa640b36a",
        ),
        "class",
        "fLength fWidth fSize fConc fConc1 fAsym fM3Long fM3Trans fAlpha fDist class",
    ),
    "marketing": _TableSource(
        "Bank Marketing",
        _remote(
            "marketing/bank-additional-full.csv",
            [
                f"{place}bank-additional.zip#bank-additional/bank-additional-full.csv"
                for place in (f"{_ARCHIVES}/222/bank+marketing.zip#", f"{_FILES}/00222/")
            ],
            "74adfc578bf77a7ff4bb1ba4a9f8709d9e3c6907342959c2c8416847e0afb4d8",
        ),
        "y",
        sizes={"age": 99, "campaign": 57, "previous": 8},
    ),
    "mushroom": _TableSource(
        "Mushroom",
        _remote(
            "mushroom/agaricus-lepiota.data",
            at_uci("mushroom", "73/mushroom", "agaricus-lepiota.data"),
            "e65d082030501a3ebcbcd7c9f7c71aa9d28fdfff463bf4cf4716a3fe13ac360e",
        ),
        "class",
        "class cap-shape cap-surface cap-color bruises odor gill-attachment gill-spacing "
        "gill-size gill-color stalk-shape stalk-root stalk-surface-above-ring "
        "stalk-surface-below-ring stalk-color-above-ring stalk-color-below-ring veil-type "
        "veil-color ring-number ring-type spore-print-color population habitat",
    ),
    "nursery": _TableSource(
        "Nursery",
        _remote(
            "nursery/nursery.data",
            at_uci("nursery", "76/nursery", "nursery.data"),
            "8e0389c3dd37590248a921c2726d869ee96b817761a35eb8416afa24f31f931d",
        ),
        "class",
        "parents has_nurs form children housing finance social health class",
    ),
    "covtype": _TableSource(
        "Covertype",
        download.RemoteFile(
            "covtype/covtype.data.gz",
            ["https://ndownloader.figshare.com/files/5976039", f"{_FILES}/covtype/covtype.data.gz"],
            "sha256:614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771",
            packed=True,
        ),
        "cover_type",
        _COVTYPE_NAMES,
        dict.fromkeys(_HILLSHADES, 256),
        fraction=0.2,
    ),
    "credit": _from_sdv("credit", 1.0),
    "census": dataclasses.replace(
        _from_sdv("census", 0.3),
        sizes={"detailed industry recode": 52, "detailed occupation recode": 47},
    ),
    "intrusion": _from_sdv("intrusion", 0.4),
}


@functools.lru_cache(1)  # A sweep asks again for each point of its grid.
def load(name: str, data_dir: Path) -> Table:
    table = TABLES[name]
    remote, sizes = table.remote, table.sizes
    path = download.fetch(remote, data_dir) if remote.urls else download.find(remote.path, data_dir)
    if path is None:
        raise InputError(f"Save {table.description} as {data_dir / remote.path}, with its header.")
    file = sources.read_columns(
        path, TableOptions(header="no" if table.names else "yes"), table.names.split()
    )
    if name_key(table.label) not in file:
        raise InputError(f"{path} has no column {table.label}, so it is not {table.description}.")

    def column(part: FileColumn) -> Column:
        heading = part.cells.name
        if heading in sizes:
            return coded_column(heading, sizes[heading])
        return _plain(part, DEFAULT_BINS if name_key(heading) == name_key(table.label) else 2)

    columns = list(map(column, file.values()))
    label = file[name_key(table.label)].cells.name
    schema = Schema(columns, label, inferred=len(sizes) < len(columns))
    whole = user_tables.encoded(table.description, schema, [file])
    kept = np.arange(len(whole.rows))
    if table.fraction < 1:
        kept = np.random.RandomState(_SAMPLE_SEED).permutation(kept)[
            : round(table.fraction * len(kept))
        ]
    return dataclasses.replace(
        whole.of_rows(kept), description=f"{table.description}, {len(kept)} rows"
    )


def _plain(part: FileColumn, most_values: int) -> Column:
    """A category, or else numbers in equal bins, unless they have only so many values."""
    parsed, name = part.parsed(values.read_numbers, ""), part.cells.name  # Coding reuses it.
    known = np.unique(parsed.numbers[np.isfinite(parsed.numbers)])
    if parsed.unparsed or not len(known):
        texts = sorted(text for text in part.cells.texts if not is_missing(text))
        return Category(name, texts, missing=len(texts) < len(part.cells.texts))
    decimals = max(0, min(14 - int(np.log10(max(abs(known).max(), 1))), parsed.decimals))
    column = Number(name, missing=bool(np.isnan(parsed.numbers).any()), decimals=decimals)
    if len(known := np.unique(known.round(decimals))) <= most_values:
        return dataclasses.replace(column, values=known.tolist())
    return dataclasses.replace(column, minimum=known[0], maximum=known[-1], bins=DEFAULT_BINS)


def synthfs(clients: int, skew: float, seed: int) -> Table:
    """Draws Gaussian columns around each client's means. A smaller `skew` spreads the means."""
    rng, means = np.random.RandomState(seed), np.arange(1, 41)
    chances = means ** -float(skew)
    centres = rng.choice(means, (clients, 1, 10), p=chances / chances.sum())
    drawn = rng.normal(centres, 1, (clients, 500, 10)).reshape(-1, 10)
    rows = np.searchsorted(np.linspace(0, 40, 40), drawn, "right").astype(np.int16)
    schema = Schema([coded_column(f"x{number}", 41) for number in range(10)])
    return Table(f"SynthFS, skew {skew:g}", schema, rows, sites=np.repeat(np.arange(clients), 500))
