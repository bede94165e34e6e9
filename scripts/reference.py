"""Writes the manual's reference pages from the code: python -m scripts.reference"""

import collections
import importlib
import inspect
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import fedgenbench
from fedgenbench.__main__ import COMMANDS
from fedgenbench.benchmarks import registry
from fedgenbench.benchmarks.cli import describe
from fedgenbench.benchmarks.core.settings import Setting, allowed_values
from fedgenbench.benchmarks.core.specs import BenchmarkSpec
from fedgenbench.benchmarks.registry import declarations, rows
from fedgenbench.data import files

_SECTION = re.compile(r"^(Args|Attributes|Returns|Raises):$", re.M)
_WRITTEN_BY = "<!-- `python -m scripts.reference` writes this page. -->"


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def _prose(docstring: str) -> str:
    """Turns a docstring's indented entries into a list."""
    text = _SECTION.sub(r"*\1:*\n", docstring)
    text = re.sub(r"^  (\**\w+(?:\(.*?\))?): ", r"- `\1`: ", text, flags=re.M)
    return re.sub(r"\n {3,}", " ", re.sub(r":\n- ", ":\n\n- ", text)).replace("\n  ", "\n")


def _signature(name: str, function: Any) -> str:
    signature, empty = inspect.signature(function), inspect.Parameter.empty
    given = [p.replace(annotation=empty) for p in signature.parameters.values()]
    named = [p for p in given if p.name not in ("self", "cls")]
    return f"`{name}{inspect.Signature(named)}`"


def _members(kind: type, guides: str) -> Iterator[tuple[str, Any]]:
    """A method is public if a guide names it, and it documents its arguments or its result."""
    for name in vars(kind):
        member = getattr(kind, name, None)
        named = not name.startswith("_") and re.search(rf"`(\w+\.)*{name}[(`]", guides)
        if named and callable(member) and _SECTION.search(inspect.getdoc(member) or ""):
            yield name, member


def python_page(guides: str) -> str:
    blocks = ["# The Python interface", "All of these are imported from `fedgenbench`."]
    for name in sorted([*fedgenbench.__all__, "TorchModel"], key=lambda n: (n[0].isupper(), n)):
        value = getattr(fedgenbench, name)
        calls = [_signature(name, value)] if inspect.isfunction(value) else []
        blocks += [f"## {name}", *calls, _prose(inspect.getdoc(value) or "")]
        for member, function in _members(value, guides) if inspect.isclass(value) else ():
            blocks += [f"### {name}.{member}", _signature(member, function)]
            blocks.append(_prose(inspect.getdoc(function) or ""))
    return "\n\n".join(blocks)


def commands_page() -> str:
    blocks = [
        "# Commands and flags",
        "`python -m benchmarks.COMMAND` does the same as `fedgenbench COMMAND`.",
    ]
    for name, summary in COMMANDS.items():
        options = importlib.import_module(f"fedgenbench.benchmarks.{name}").define_flags()
        flags = [options[flag] for flag in sorted(options)]
        rows = (
            [
                f"`--{f.name}`",
                f"`{f.default_unparsed}`" * bool(f.default),
                f.help.partition(";\n")[0],
            ]
            for f in flags
        )
        blocks += [f"## fedgenbench {name}", summary, _table(["flag", "default", "meaning"], rows)]
    return "\n\n".join(blocks)


def _setting_cells(name: str, setting: Setting) -> list[str]:
    return [
        f"`{name}`",
        describe.defaults_of(setting),
        f"{setting.help} Takes {allowed_values(setting)}.",
    ]


def _generator_settings(benchmark: BenchmarkSpec) -> Iterator[list[str]]:
    """Each once, with the rows that have each default."""
    found: dict[tuple[str, str], dict[str, list[str]]] = {}
    yours = rows.assembled(benchmark, "your model", rows.your_model(benchmark), None, None)
    for row in *rows.every(benchmark), yours:
        for name, setting in row.settings.items():
            key, default, meaning = _setting_cells(name, setting)
            found.setdefault((key, meaning), collections.defaultdict(list))[default].append(
                row.name
            )
    for (name, meaning), defaults in sorted(found.items()):
        each = (f"**{default}**: {', '.join(names)}" for default, names in defaults.items())
        yield [name, meaning, "<br>".join(each)]


def benchmark_page(benchmark: BenchmarkSpec) -> str:
    def kind(row: Any) -> str:
        return "Reference row. " * row.reference + "In the line-up. " * (
            row.name in benchmark.default_generators
        )

    shared = (_setting_cells(*pair) for pair in benchmark.settings.items())
    blocks = {
        "Data sets": _table(
            ["`--dataset`", "what it is"], ([f"`{n}`", t] for n, t in benchmark.datasets.items())
        ),
        "Generators": _table(
            ["`--generator`", "what it is"],
            ([f"`{g.name}`", kind(g) + g.summary] for g in rows.every(benchmark)),
        ),
        "Settings of the benchmark": _table(["`--set`", "default", "meaning"], shared),
        "Settings of the generators": _table(
            ["`--set`", "meaning", "default, by generator"], _generator_settings(benchmark)
        ),
        "Metrics": _table(
            ["metric", "better", "meaning"],
            ([f"`{m.name}`", m.better or "", m.help] for m in benchmark.metrics),
        ),
    }
    heading = (
        f"# {benchmark.name}, version {benchmark.version}\n\n{benchmark.summary}\n\n"
        "The first data set is the default. A setting's default holds at the `quick` preset, and "
        "brackets give those of other presets and data sets."
    )
    return "\n\n".join([heading, *(f"## {title}\n\n{table}" for title, table in blocks.items())])


def pages(docs: Path) -> dict[Path, str]:
    names = "generators", "scoring", "runs", "privacy"
    guides = "".join((docs / f"{name}.md").read_text() for name in names)
    texts = {"python": python_page(guides), "commands": commands_page()}
    texts |= {
        name: benchmark_page(registry.find_benchmark(name)) for name in declarations.BENCHMARKS
    }
    written = {docs / f"reference/{n}.md": f"{_WRITTEN_BY}\n{text}\n" for n, text in texts.items()}
    return written | {declarations.PATH: declarations.as_text()}


if __name__ == "__main__":
    for path, text in pages(Path("docs")).items():
        files.write_text(path, text)
