"""Markdown tables, printed and kept current in the docs."""

import platform
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tools.harness import ROOT, Tensors


def cpu_name() -> str:
    text = Path("/proc/cpuinfo").read_text()
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", text, re.MULTILINE))
    if "model name" not in fields:
        return platform.machine()
    flags = fields.get("flags", "").split()
    names = {"amx_tile": "AVX-512 and AMX", "avx512f": "AVX-512", "avx2": "AVX2"}
    isa = next((name for flag, name in names.items() if flag in flags), "no AVX2")
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')}, {isa})"


def cosine(answers: Sequence[Tensors], expected: Sequence[Tensors]) -> float:
    """Over all the values of all the answers."""
    a, b = (
        np.concatenate([tensors[name].ravel() for tensors in side for name in expected[0]]).astype(float)
        for side in (answers, expected)
    )
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def figure(value: float) -> str:
    """Three significant digits, with no exponent."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def ratio(value: float) -> str:
    return f"**{value:.2f}x**" if value >= 0.1 else f"**{value:.2g}x**"


def median_and_quartiles(ratios: Sequence[float]) -> str:
    low, median, high = statistics.quantiles(ratios, method="inclusive")
    return f"{ratio(median)} ({low:.2f}-{high:.2f})"


def verdict(value: float, target: float | None) -> str:
    return "" if target is None else f"{target:g}x" + (", **missed**" if value < target else "")


class Table:
    """Prints each line as it is added, since a row takes seconds to measure."""

    def __init__(self, name: str, columns: Sequence[str], is_printed: bool = True) -> None:
        self.name = name
        self.is_printed = is_printed
        self.lines: list[str] = []
        self.add_row(columns)
        self._add_line("|---" * len(columns) + "|")

    def add_row(self, cells: Sequence[str]) -> None:
        self._add_line(f"| {' | '.join(cells)} |")

    def add_caption(self, text: str) -> None:
        self._add_line(f"\n{text} CPU: {cpu_name()}.".replace("\n ", "\n"))
        self._add_line("")

    def write_to_docs(self) -> None:
        """Replaces what stands between `<!-- table NAME -->` and `<!-- end -->` on any page."""
        start, end = f"<!-- table {self.name} -->", "<!-- end -->"
        pages = [page for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")] if start in page.read_text()]
        if not pages:
            raise SystemExit(f"no page has the marker {start}")
        for page in pages:
            before, rest = page.read_text().split(start)
            page.write_text("\n".join([before + start, *self.lines, rest[rest.index(end) :]]))

    def _add_line(self, line: str) -> None:
        self.lines.append(line)
        if self.is_printed:
            print(line, flush=True)
