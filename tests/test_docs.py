"""The manual's examples run as they stand, and its links lead somewhere."""

import functools
import importlib
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import fedgenbench as fgb
from fedgenbench.benchmarks import sweep
from fedgenbench.benchmarks.reporting import finding
from fedgenbench.data.tables import schema_file
from scripts import manual, reference
from tests.optional import import_torch

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "benchmark", "dataset", "bytes_up"),
    [
        ("PixelCoins", "confedmade", "digits", 2 * 2 * 3 * 64 * 4),  # Tasks, rounds, clients.
        ("TorchCoins", "custom_images", "digits", 2 * 3 * (64 + 1) * 4),
        ("HalfSteps", "custom_images", "digits", 2 * 3 * (64 + 1) * 4),
        ("MeanImage", "clustered_fashion_mnist", "digits", 6 * (64 + 1) * 4),
        ("NoisyColumns", "flaim", "synthfs", 10 * 10 * 41 * 4),  # Clients, columns, codes.
    ],
)
def test_the_example_generators(tmp_path, name, benchmark, dataset, bytes_up):
    if "Torch" in name:
        import_torch()
    (tmp_path / "coins.py").write_text(blocks("generators.md", "python")[0])
    examples = blocks("generators.md", "python") + blocks("privacy.md", "python")
    (source,) = (code for code in examples if f"class {name}(" in code)
    (tmp_path / "example.py").write_text(source)
    options = {"dataset": dataset, "preset": "smoke", "output_dir": tmp_path}
    (result,) = fgb.run(benchmark, f"{tmp_path}/example.py:{name}", **options)
    assert result.error is None and result.communication["bytes_up"] == bytes_up


@pytest.mark.slow
def test_the_example_metric(tmp_path):
    (tmp_path / "spread.py").write_text(blocks("scoring.md", "python")[0])
    options = {"metrics": f"{tmp_path}/spread.py:SPREAD", "preset": "smoke", "output_dir": tmp_path}
    (result,) = fgb.run("custom_images", "real_data", **options)
    assert result.metrics["spread"] < 0.1 < result.metrics["spread/of_samples"]


def test_the_example_files(tmp_path, capsys):
    (tmp_path / "schema.toml").write_text(blocks("own-tables.md", "toml")[0])
    assert [column.size for column in schema_file.read(tmp_path / "schema.toml").modelled] == [
        3,
        34,
        33,
    ]
    (tmp_path / "sweep.toml").write_text(blocks("sweeps.md", "toml")[0])
    assert sweep.main([f"{tmp_path}/sweep.toml", "--dry_run", f"--output_dir={tmp_path}"]) == 0
    assert "18 runs" in capsys.readouterr().out


def test_the_tables_and_figures_are_those_of_the_published_results(monkeypatch):
    read = functools.cache(finding.read)  # Each table would read all published runs anew.
    monkeypatch.setattr(finding, "read", lambda folders: tuple(map(list, read(tuple(folders)))))
    texts = {page.name: page.read_text() for page in manual.pages(ROOT)}
    for text in texts.values():
        assert manual.filled(text) == text
    table = texts["fedssyn.md"].replace("| 0.9", "| 0.8", 1)
    figure = re.sub(r"\[[\d.]+\](?=\(results/)", "[0.1]", texts["README.md"], count=1)
    for edited, page in (table, "fedssyn.md"), (figure, "README.md"):
        assert edited != texts[page] == manual.filled(edited)


def test_links_lead_to_pages_and_headings():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, heading in re.findall(r"\]\((?!http)([^)# ]*)#?([^) ]*)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if heading:
                titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                assert heading in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]


def test_the_reference_is_that_of_the_code():
    import_torch()
    for path, text in reference.pages(ROOT / "docs").items():
        assert path.read_text() == text, "Run: python -m scripts.reference"


def test_mkdocs_builds_the_manual_without_a_warning(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", f"--site-dir={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert 'href="examples/conv_gan.py"' in (tmp_path / "generators.html").read_text()
    assert (tmp_path / "examples/conv_gan.py").exists()


def test_the_python_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(blocks("runs.md", "python")[0], names := {})
    assert names["table"]["name"].tolist() == ["pooled_aim", "aim"]


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch, capsys):
    """Another processor moves the numbers a little."""
    import_torch()
    monkeypatch.chdir(tmp_path)
    Path("my_vae.py").write_text(blocks("tutorial.md", "python")[0])
    Path("beta.toml").write_text(blocks("tutorial.md", "toml")[0])

    def is_printed(line):
        parts = re.split(r"(\d+\.\d+)", " ".join(line.split()))
        pattern = r"(\d+\.\d+)".join(map(re.escape, parts[::2]))
        shown = pytest.approx(list(map(float, parts[1::2])), rel=0.25, abs=0.15)
        found = re.finditer(pattern, " ".join(printed.split()))
        return any(list(map(float, match.groups())) == shown for match in found)

    page, printed = (ROOT / "docs/tutorial.md").read_text(), ""
    for language, text in re.findall(r"```(sh|text)\n(.*?)```", page, re.DOTALL):
        if language == "text":
            assert [line for line in text.splitlines() if not is_printed(line.strip("-"))] == []
        for _, name, *flags in map(shlex.split, text.splitlines() if language == "sh" else ()):
            assert importlib.import_module(f"fedgenbench.benchmarks.{name}").main(flags) == 0
            printed = capsys.readouterr().out
            assert name != "sweep" or "for MyVae: model.beta=0.2," in printed
    assert r"\textbf" in Path("table.tex").read_text() and Path("quality.pdf").stat().st_size > 5000
