"""Fills a template from docs/configuration.md, the one place that describes the config keys.

Usage: generate.py CONFIGURATION.md TEMPLATE. @KEYS@ becomes every SECTION.KEY, and @SECTIONS@ the page
as scdoc, from its first section on.
"""

import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path

KEY_ROW = re.compile(r"^\| `(\w+)` \|(.*?)\|(.*)\|$", re.MULTILINE)


def sections(page: str) -> list[tuple[str, str]]:
    return re.findall(r"^## (.*?)\n(.*?)(?=^## |\Z)", page, re.MULTILINE | re.DOTALL)


def key_names(page: str) -> Iterator[str]:
    """Those of [model NAME] are left out, as a flag cannot give them without a name."""
    for title, body in sections(page):
        if section := re.fullmatch(r"\[(\w+)\]", title):
            yield from (f"{section[1]}.{row[0]}" for row in KEY_ROW.findall(body))


def inline(markdown: str) -> str:
    """One line, with code in bold. A link leaves its words, and names its page."""
    text = re.sub(r"\[([^]]+)\]\(([\w-]+\.md)[^)]*\)", r"\1 (\2)", " ".join(markdown.split()))
    text = re.sub(r"\[([^]]+)\]\([^)]*\)", r"\1", text).replace("**", "")
    text = re.sub(r"[\\*_]", r"\\\g<0>", text).replace("`", "*")
    return re.sub(r"^[#\[|.;-]", r"\\\g<0>", text)


def table(block: str) -> Iterator[str]:
    """A page is too narrow for columns, so each row becomes a paragraph under its first cell."""
    for row in block.splitlines()[2:]:
        name, *cells = (inline(cell) for cell in row.strip("|").split("|"))
        if KEY_ROW.match(row):
            default, meaning = cells
            cells = [meaning, f"Default: {default}" if default else ""]
        yield f"{name}\n\t" + ". ".join(cell for cell in cells if cell) + "."


def paragraphs(body: str) -> Iterator[str]:
    for block in re.findall(r"^```.*?^```|^\S.*?(?=\n\n|\n?\Z)", body, re.MULTILINE | re.DOTALL):
        if block.startswith("```"):
            yield textwrap.indent(re.sub(r"^```\w+", "```", block).replace("\\", "\\\\"), "\t")
        elif block.startswith("|"):
            yield from table(block)
        elif block.startswith("#"):
            yield "## " + block.lstrip("# ")
        elif re.match(r"(-|1\.) ", block):
            mark = "- " if block.startswith("-") else ". "
            items = re.split(r"^(?:-|\d+\.) ", block, flags=re.MULTILINE)[1:]
            yield "\n".join(mark + inline(item) for item in items)
        else:
            yield inline(block)


def scdoc(page: str) -> Iterator[str]:
    for title, body in sections(page):
        yield f"# SECTION {title}" if title.startswith("[") else f"# {title.upper()}"
        yield from paragraphs(body)


def main() -> None:
    page, template = (Path(name).read_text(encoding="utf-8") for name in sys.argv[1:])
    filled = template.replace("@KEYS@", " ".join(key_names(page)))
    sys.stdout.buffer.write(filled.replace("@SECTIONS@", "\n\n".join(scdoc(page))).encode())


main()
