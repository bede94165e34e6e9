import csv
import dataclasses
import html
import io
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import markdown_it
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fedgenbench as fgb
from fedgenbench.benchmarks import leaderboard, registry
from fedgenbench.benchmarks.core import results
from fedgenbench.benchmarks.core.results import Result
from fedgenbench.benchmarks.core.specs import MetricColumn, size
from fedgenbench.benchmarks.reporting import charts, markup, ranking, view
from fedgenbench.benchmarks.reporting import page as report
from fedgenbench.benchmarks.reporting.text import closing_table, printable
from tests.latex import assert_compiles, needs_latex

HOSTILE = r"""=1+1|<img src=x onerror="document.title='run'">*a* \input{x} 5% $y_1$"""


def result(generator, accuracy, seed=0, sent=1_234_567, of="fedssyn_dsprites", **changes):
    benchmark = registry.find_benchmark(of)
    by_accuracy = sorted(benchmark.columns, key=lambda column: column.metric != "accuracy")
    columns = [dataclasses.asdict(column) for column in by_accuracy]
    layout = {"columns": columns, "breakdowns": [], "curve": "accuracy"}
    layout |= {
        "better": {m.name: m.better for m in benchmark.metrics},
        "benchmark_settings": ["clients.size"],
    }
    about = {"data_source": "a test", "data_hash": "abcdef01", "plug_in": None}
    base = Result(
        Path("runs/x/y"), of, 1, generator, False, "rendered", "quick", seed, "completed", None,
        {"clients.size": 9, "model.beta": 4.0},
        {column.metric: 100.0 for column in benchmark.columns} | {"accuracy": accuracy}, {},
        {"bytes_up": sent, "bytes_down": 999_999, "rounds": 20}, None, {"total_seconds": 12345.0},
        about | {"command": "fedgenbench run", "package_version": "0"}, layout,
    )  # fmt: skip
    merged = {
        k: getattr(base, k) | v for k, v in changes.items() if k in ("settings", "provenance")
    }
    return dataclasses.replace(base, **changes | merged)


def seeds(generator, accuracies, **changes):
    return [result(generator, value, seed, **changes) for seed, value in enumerate(accuracies)]


def marks(runs):
    return [[(row.mark, row.name) for row in board.rows] for board in ranking.boards_of(runs)]


def test_a_metric_without_a_format_has_a_short_spread():
    runs = seeds("a", [0.5, 0.6])
    for run, score in zip(runs, (981.0, 982.0), strict=True):
        run.metrics["mine"] = score
    (board,) = ranking.boards_of(runs)
    assert str(view.fields_of(board, view.Link())["mine"].cell(board.rows[0])) == "981.5 ± 0.71"


@pytest.mark.parametrize(
    ("form", "value", "text"),
    [(".2f", -0.004, "0.00"), (".2f", -0.006, "-0.01"), (".0%", -0.004, "0%")],
)
def test_a_score_that_rounds_to_zero_has_no_sign(form, value, text):
    assert MetricColumn("mine", "mine", form).show(value) == text


def test_rows_are_ranked_then_references_then_failures():
    runs = [result("lucky", 0.99), result("lucky", None, 1, status="failed", error="x")]
    runs += [
        result("oracle", 1.0, reference=True),
        result("worse", 0.5),
        *seeds("better", [0.6, 0.8]),
    ]
    assert [line.split()[:3] for line in closing_table(runs).split("\n\n")[1].splitlines()[2:]] == [
        ["1", "better", "0.700"],
        ["±0.141"],
        ["2", "worse", "0.500"],
        ["ref", "oracle", "1.000"],
        ["!", "lucky", "failed"],
    ]
    assert marks([result("only", 0.5, preset="smoke")]) == [[("", "only")]]


@pytest.mark.parametrize("benchmark", registry.BENCHMARKS)
def test_the_closing_table_fits_100_columns(benchmark):
    rows = seeds("x" * 60, [100, 0], of=benchmark, reference=True)
    assert max(map(len, closing_table(rows).splitlines())) <= 100


@pytest.mark.parametrize(
    ("count", "text"), [(0, "0 B"), (999, "999 B"), (999_999, "1 MB"), (2.134e9, "2.13 GB")]
)
def test_sizes(count, text):
    assert size(count) == text


def test_rows_tie_with_their_leader_only_where_the_seeds_cannot_tell():
    scores = {
        "a": [0.90, 0.92, 0.94],
        "b": [0.87, 0.90, 0.93],
        "c": [0.84, 0.86, 0.87],
        "d": [0.1, 0.2, 0.3],
    }
    p = {
        pair: stats.ttest_ind(*map(scores.get, pair), equal_var=False).pvalue
        for pair in ("ab", "ac", "bc")
    }
    assert p["ac"] < 0.05 < min(p["ab"], p["bc"])
    runs = [run for name, values in scores.items() for run in seeds(name, values)]
    assert marks(runs) == [[("=1", "a"), ("=1", "b"), ("3", "c"), ("4", "d")]]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=7))
def test_the_pareto_front_is_what_a_sweep_by_traffic_finds(points):
    runs = [result(f"g{i}", score, sent=sent) for i, (sent, score) in enumerate(points)]
    (board,) = ranking.boards_of([*runs, result("oracle", 9, sent=0, reference=True)])
    best, front = -1, set()
    for sent, alike in itertools.groupby(sorted(points), lambda point: point[0]):
        if (top := max(score for _, score in alike)) > best:
            front.add((sent, best := top))
    assert {row.name for row in board.rows if row.on_front} == {
        f"g{i}" for i, point in enumerate(points) if point in front
    }


def private(epsilon, unit="client"):
    return {"privacy": {"epsilon": epsilon, "delta": 1e-5, "unit": unit}}


@pytest.mark.parametrize(
    "change",
    [
        {"benchmark_version": 2},
        {"preset": "paper"},
        {"provenance": {"data_hash": "0123456"}},
        {"settings": {"clients.size": 10}},
        private(2),
        private(1, "row"),
        {"privacy": None},
    ],
)
def test_runs_under_other_rules_get_a_table_of_their_own(change):
    boards = ranking.boards_of(
        [result("a", 0.5, **private(1)), result("b", 0.6, **private(1) | change)]
    )
    assert len({board.title for board in boards}) == 2


def test_references_frame_private_rows_and_variants_are_not_averaged():
    runs = [result("a", 0.5, **private(1)), result("a", 0.9), result("real", 1, reference=True)]
    runs += [result("a", 0.8, settings={"model.beta": 2.0})]
    runs += [result("Own", 0.1 * i, provenance={"plug_in": code}) for i, code in enumerate("xy")]
    assert marks(runs) == [
        [("1", "a"), ("ref", "real")],
        [
            ("1", "a (beta=4.0)"),
            ("2", "a (beta=2.0)"),
            ("3", "Own (code=y)"),
            ("4", "Own (code=x)"),
            ("ref", "real"),
        ],
    ]


def test_a_repeated_seed_counts_once_and_is_noted():
    failed = result("a", None, status="failed", timing={"total_seconds": 1.0})
    (board,) = ranking.boards_of([failed, result("a", 0.5)])
    assert [len(row.runs) for row in board.rows] == [1] and "(failed)" in board.notes[0]


@pytest.fixture
def folder(tmp_path):
    runs = [*seeds("small", [0.5, 0.6], sent=1), *seeds("good", [0.9, 0.91], sent=24_000_001)]
    runs += [result(HOSTILE, 0.1), result("dead", None, status="failed", error=HOSTILE)]
    for i, run in enumerate(runs):
        results.write_result(run := dataclasses.replace(run, folder=tmp_path / "runs" / str(i)))
        results.write_history(run.folder, [{"round": n, "accuracy": n / 9} for n in (1, 2)])
    return tmp_path / "runs"


def shown(capsys, *arguments):
    assert leaderboard.main(list(map(str, arguments))) == 0
    return capsys.readouterr()


def test_json_has_means_deviations_and_the_transfer_time(folder, capsys):
    out = shown(capsys, folder, "--format=json", "--link_mbps=10", "--latency_ms=100").out
    good = json.loads(out)["boards"][0]["rows"][0]
    assert (good["generator"], good["seeds"], good["pareto"]) == ("good", 2, True)
    assert good["values"]["accuracy"] == pytest.approx({"mean": 0.905, "sd": 0.01 / 2**0.5})
    assert good["values"]["transfer_seconds"]["mean"] == pytest.approx(25 * 8 / 10 + 20 * 0.1)


def test_filters_sorting_and_columns(folder, capsys):
    flags = (
        "--format=csv",
        "--generator=small,good",
        "--sort=bytes_up",
        "--columns=recall",
        "--where=beta=4",
    )
    rows = list(csv.DictReader(io.StringIO(shown(capsys, folder, *flags).out)))
    assert [row["generator"] for row in rows] == ["small", "good"]
    assert "recall_sd" in rows[0] and "accuracy" not in rows[0]


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--format=tex", "Did you mean"),
        ("--columns=acuracy", "Did you mean accuracy?"),
        ("--generator=god", "Did you mean good?"),
        ("--where=beta=5", "No run has model.beta=5"),
        ("--link_mbps=0", "above 0"),
        ("absent", "no folder absent"),
        ("--output=result.json", "a run's own file"),
        ("--format=pdf", "ends in .pdf"),
        ("--output=table.xlsx", "may end in .txt, .md"),
    ],
)
def test_a_wrong_request_is_explained(folder, capsys, flag, words):
    assert leaderboard.main([str(folder), flag]) == 2
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:99],
        lambda text: "[]",
        lambda text: text.replace('"format_version": 1', '"format_version": 9'),
        lambda text: text.replace('"accuracy": 0.1', '"accuracy": "high"'),
        lambda text: text.replace('"accuracy": 0.1', '"accuracy": NaN'),
        lambda text: text.replace('"bytes_up"', '"up"'),
        lambda text: text.replace('"seed": 0', '"seed": [0]'),
    ],
)
def test_an_unreadable_result_is_named_and_the_rest_shown(folder, capsys, damage):
    path = folder / "4/result.json"
    path.write_text(damage(path.read_text()))
    out, err = shown(capsys, folder)
    assert str(path) in err and "good" in out and "small" in out


def test_names_stay_text(folder, capsys):
    table = list(csv.reader(io.StringIO(shown(capsys, folder, "--format=csv").out)))
    assert f"'{HOSTILE}" in table[3]
    rendered = markdown_it.MarkdownIt("js-default", {"html": True}).render(
        shown(capsys, folder, "--format=markdown").out
    )
    assert (
        HOSTILE in map(html.unescape, re.findall(r"<td>([^<]*)</td>", rendered))
        and "<img" not in rendered
    )
    latex = shown(capsys, folder, "--format=latex").out
    assert r"\textbackslash{}input\{x\} 5\% \$y\_1\$" in latex and r"\input" not in latex


@given(st.text("ab_*`[]()<>|\\~&#!;:/ -+\n", min_size=1))
def test_any_name_survives_markdown(name):
    cell = markup.escape_markdown(f"x{name}y")
    rendered = markdown_it.MarkdownIt("js-default", {"html": True}).render(
        f"| h |\n|---|\n| {cell} |"
    )
    assert html.unescape(re.findall(r"<td>([^<]*)</td>", rendered)[0]) == printable(f"x{name}y")


@pytest.mark.slow
def test_no_format_imports_tensorflow(folder, tmp_path):
    program = (
        "import sys; from fedgenbench.benchmarks import leaderboard as board\n"
        "for name in board.FORMATS: assert board.main([sys.argv[1], f'--format={name}']) == 0\n"
        "assert 'tensorflow' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program, folder], check=True, stdout=subprocess.DEVNULL)


def test_a_flagged_row_is_marked_in_every_plot(monkeypatch):
    line = {"round": 1, "bytes_up": 9, "accuracy": 0.5, "loss": 1.0}
    monkeypatch.setattr(Result, "history", lambda _: [line])
    runs = [result("good", 0.8), result("cheat", 0.9, flags=["x"], flag_notes={"x": "why"})]
    table = view.view_of(*ranking.boards_of(runs), ["accuracy"], view.Link())
    for panel in charts.pareto, charts.by_traffic, charts.by_round:
        canvas = charts.figure(table, [panel])
        crosses = [line.get_gid() for line in canvas.axes[0].lines if line.get_marker() == "x"]
        assert crosses == ["cheat (flagged)"]
        assert " cheat (flagged)" in [text.get_text() for text in canvas.legends[0].texts]


def test_the_index_and_the_titles_name_only_what_has_an_effect(monkeypatch):
    def run(partition, concentration):
        own = {"clients.partition": partition, "clients.concentration": concentration}
        one = result("row", 0.5, settings=own, provenance={"data_source": "MNIST, 10 clients"})
        return dataclasses.replace(one, layout=one.layout | {"benchmark_settings": list(own)})

    boards = ranking.boards_of([run("iid", 0.5), run("dirichlet", 0.5), run("dirichlet", 0.1)])
    assert boards[0].apart == "partition=iid" and "concentration=0.1" in boards[2].apart
    monkeypatch.setattr(report, "_plots", lambda _: [])
    text = report.render([view.view_of(board, [], view.Link()) for board in boards], [])
    assert re.findall(r"<(?:h3|h4|a)\b[^>]*>([^<]*)", text.partition("</nav>")[0]) == [
        "Synthetic sprites for a federated classifier (fedssyn_dsprites)",
        "MNIST",
        *(f"preset quick, {kind}" for kind in ("Dirichlet 0.1", "Dirichlet 0.5", "IID")),
    ]


PROBE = """<script>
addEventListener("load", () => {
  const names = () => [...document.querySelectorAll("tbody th")].map((cell) => cell.textContent);
  const up = [...document.querySelectorAll("thead button")].find((b) => b.textContent === "up");
  const orders = [names(), (up.click(), names()), (up.click(), names())];
  const images = [...document.images].map((image) => image.naturalWidth > 0);
  const overflow = document.documentElement.scrollWidth > innerWidth;
  const fetched = performance.getEntriesByType("resource").length;
  document.body.dataset.found = JSON.stringify([orders, images, overflow, fetched, document.title]);
});
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_report_sorts_and_fits_a_narrow_screen_in_chromium(folder, tmp_path, capsys):
    page = tmp_path / "report.html"
    shown(capsys, folder, f"--output={page}")
    page.write_text(page.read_text().replace("</body>", f"{PROBE}</body>"))
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync dump-dom window-size=390,800"
    flags += " no-sandbox" * (os.geteuid() == 0)
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/own",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    orders, *rest = json.loads(html.unescape(re.search('data-found="(.*?)"', dom)[1]))
    assert orders == [
        ["good", "small", HOSTILE, "dead"],
        ["small", HOSTILE, "good", "dead"],
        ["good", HOSTILE, "small", "dead"],
    ]
    assert rest == [[True, True], False, 0, "fedgenbench leaderboard"]


@needs_latex
def test_a_paper_compiles_with_the_table_and_the_figure(folder, tmp_path, capsys):
    for name in "table.tex", "figure.pdf":
        shown(capsys, folder, f"--output={tmp_path}/{name}")
    table = (tmp_path / "table.tex").read_text()
    assert r"\textbf{0.905} $\pm$ 0.007" in table and r"\textbf{0.550}" not in table
    shown(capsys, "--published", "--preset=quick", f"--output={tmp_path}/published.tex")
    assert_compiles(
        tmp_path, r"\input{table}\includegraphics[width=0.9\linewidth]{figure}\input{published}"
    )
    assert r"\newlabel{tab:fedssyn-dsprites}" in (tmp_path / "paper.aux").read_text()


def test_the_leaderboard_as_a_data_frame_and_a_result_in_brief(folder, tmp_path):
    table = fgb.leaderboard(folder, generator="good,small", output=tmp_path / "figure.svg")
    assert table[["rank", "name"]].values.tolist() == [[1, "good"], [2, "small"]]
    assert table["accuracy"].tolist() == pytest.approx([0.905, 0.55])
    assert "<svg" in (tmp_path / "figure.svg").read_text()
    stored = fgb.load_result(folder / "4")
    assert repr(stored).startswith(f"<Result {HOSTILE} on fedssyn_dsprites, seed 0: accuracy=0.1")
    assert "<img" not in stored._repr_html_()
    (folder / "4/samples.png").write_bytes(b"PNG")
    assert '<img src="data:image/png;base64,UE5H">' in stored._repr_html_()
