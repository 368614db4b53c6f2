"""The manual's pages, as fenced blocks, links and headings. CONTRIBUTING.md explains the markers."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"(?:^ *<!-- (?P<marker>not run|serve): (?P<note>[^\n]+?) -->\n+)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Block:
    place: str
    language: str
    code: str
    runs: bool
    repository: str | None
    """What must be served from this block on, and any flags."""


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in _BLOCK.finditer(text):
        line = text.count("\n", 0, match.start("code"))
        language = {"sh": "bash", "shell": "bash", "py": "python"}.get(match["language"], match["language"])
        yield Block(
            place=f"{page.name}:{line}",
            language=language,
            code=textwrap.dedent(match["code"]),
            runs=language in ("bash", "python") and match["marker"] != "not run",
            repository=match["note"] if match["marker"] == "serve" else None,
        )


def prose(page):
    return _BLOCK.sub("", page.read_text(encoding="utf-8"))


def links(page):
    return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ +(.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
