"""The answers to `--list` and `--describe`."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from fedgenbench.benchmarks.core.settings import PRESETS, Setting, allowed_values, preset_value
from fedgenbench.benchmarks.core.specs import BenchmarkSpec, Generator
from fedgenbench.benchmarks.registry import plugins, rows
from fedgenbench.benchmarks.reporting.text import WIDTH

_MARGIN = 34


def _entry(name: str, text: str) -> str:
    head = f"  {name} ".ljust(_MARGIN)
    return textwrap.fill(text or "-", WIDTH, initial_indent=head, subsequent_indent=" " * _MARGIN)


def _row_entry(benchmark: BenchmarkSpec, name: str, row: rows.Entry) -> str:
    star = " *" if name in benchmark.default_generators else ""
    return _entry(name + star, "Reference row. " * row.get("reference", False) + row["summary"])


def listing(benchmarks: Iterable[BenchmarkSpec]) -> str:
    lines = []
    for benchmark in benchmarks:
        lines.append(textwrap.fill(f"{benchmark.name}: {benchmark.summary}", WIDTH))
        lines += [_row_entry(benchmark, *pair) for pair in rows.entries(benchmark).items()]
        lines.append("")
    for kind in "benchmark", "generator", "metric":
        if installed := plugins.installed(kind):
            entries = (_entry(name, place) for name, place in sorted(installed.items()))
            lines += [f"{kind.capitalize()}s from installed packages", *entries, ""]
    return "\n".join([*lines, "* In the line-up, which runs when --generator is left out."])


def defaults_of(setting: Setting) -> str:
    def show(value: object) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value) or '""'

    values = {preset: preset_value(setting, preset) for preset in PRESETS} | dict(setting.datasets)
    others = [f"{p} {show(v)}" for p, v in values.items() if v != setting.default]
    return show(setting.default) + (f" ({', '.join(others)})" if others else "")


def _setting_entries(settings: Mapping[str, Setting]) -> list[str]:
    entries = []
    for name, setting in settings.items():
        default = defaults_of(setting)
        allowed = allowed_values(setting)
        entries.append(
            _entry(name, f"= {default}. {setting.help} {allowed[0].upper()}{allowed[1:]}.")
        )
    return entries


def description(benchmark: BenchmarkSpec, generators: Sequence[Generator]) -> str:
    lines = [textwrap.fill(f"{benchmark.name} v{benchmark.version}: {benchmark.summary}", WIDTH)]
    lines += ["", "Data sets (--dataset; the first is the default)"]
    lines += [_entry(name, text) for name, text in benchmark.datasets.items()]
    if benchmark.user_data:
        lines.append(_entry("PATH", f"Your own: {benchmark.user_data}."))
    lines += ["", "Settings (--set name=value)", *_setting_entries(benchmark.settings)]
    for generator in generators:
        heading = textwrap.fill(f"Generator {generator.name}: {generator.summary}", WIDTH)
        lines += ["", heading, *_setting_entries(generator.settings)]
    lines += ["", "Metrics"]
    for metric in benchmark.metrics:
        direction = f" {metric.better.capitalize()} is better." if metric.better else ""
        lines.append(_entry(metric.name, metric.help + direction))
    return "\n".join(lines)
