"""Brings the README, and the files that the pages link to, into the site that mkdocs builds."""

from pathlib import Path
from typing import Any

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
_LINKED = (
    "CHANGELOG.md",
    "CITATION.bib",
    "examples/*.py",
    "results/published.toml",
    "results/*/*-seed0/result.json",
)


def on_files(files: Any, config: Any) -> Any:
    files.append(File.generated(config, "index.md", abs_src_path=str(ROOT / "README.md")))
    for path in (path for pattern in _LINKED for path in ROOT.glob(pattern)):
        files.append(File.generated(config, str(path.relative_to(ROOT)), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if page.file.src_uri in ("index.md", "CHANGELOG.md"):
        return markdown.replace("](docs/", "](")
    if "/" in page.file.src_uri:
        return markdown
    return markdown.replace("](../README.md", "](index.md").replace("](../", "](")
