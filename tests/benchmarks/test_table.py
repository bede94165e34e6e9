import dataclasses
from pathlib import Path

import pytest

from benchmarks import registry, table
from benchmarks.results import Result

BENCHMARK = registry.find_benchmark("fedssyn_dsprites")
LAYOUT = {
    "columns": list(map(dataclasses.asdict, BENCHMARK.columns)),
    "breakdowns": [],
    "better": {metric.name: metric.better for metric in BENCHMARK.metrics},
}


def result(generator, accuracy, seed=0, **changes):
    metrics = {column.metric: 100.0 for column in BENCHMARK.columns} | {"accuracy": accuracy}
    base = Result(
        Path("runs/x/y"), BENCHMARK.name, 1, generator, False, "rendered", "quick", seed,
        "completed", None, {}, metrics, {}, {"bytes_up": 1_234_567, "bytes_down": 999_999}, None,
        {"total_seconds": 12345.0}, {"data_source": "a test"}, LAYOUT,
    )  # fmt: skip
    return dataclasses.replace(base, **changes)


def body(results):
    return [line.split() for line in table.render(results).split("\n\n")[1].splitlines()[2:]]


def test_rows_are_ranked_then_references_then_failures():
    rows = body(
        [
            result("lucky", 0.99),
            result("lucky", None, seed=1, status="failed", error="x"),
            result("oracle", 1.0, reference=True),
            result("worse", 0.5),
            result("better", 0.6),
            result("better", 0.8, seed=1),
        ]
    )
    assert [row[:3] for row in rows] == [
        ["1", "better", "0.700"],
        ["±0.141", "±0", "±0.00"],
        ["2", "worse", "0.500"],
        ["ref", "oracle", "1.000"],
        ["!", "lucky", "failed"],
    ]


def test_smoke_rows_have_no_rank():
    assert body([result("only", 0.5, preset="smoke")])[0][0] == "only"


@pytest.mark.parametrize("benchmark", registry.BENCHMARKS.values(), ids=registry.BENCHMARKS)
def test_the_table_fits_100_columns(benchmark):
    metrics = {column.metric: 100.0 for column in benchmark.columns}
    rows = [result("x" * 60, 0, seed, metrics=metrics, reference=True) for seed in (0, 1)]
    assert max(map(len, table.render(benchmark, rows).splitlines())) <= 100


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 B"), (999, "999 B"), (999_999, "1 MB"), (2.134e9, "2.13 GB")]
)
def test_sizes(count, text):
    assert table.size(count) == text
