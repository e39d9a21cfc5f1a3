"""The code in the docs that makes or fetches a model. tests/recipes runs it as it stands."""

import re
from dataclasses import dataclass

from tools.harness.server import ROOT

_BLOCK = re.compile(r"^ *```(\w+)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_MAKES_A_MODEL = re.compile(
    r"\.export\(|_onnx\b|onnx\.save|save_model|save_pretrained|quantize_|optimum|hf download|_download\("
)


@dataclass(frozen=True)
class Recipe:
    page: str
    code: str


def all_recipes() -> list[Recipe]:
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
    return [
        Recipe(str(page.relative_to(ROOT)), code)
        for page in pages
        for language, code in _BLOCK.findall(page.read_text())
        if _MAKES_A_MODEL.search(code) or (page.name, language) == ("models.md", "python")
    ]


def recipe(page: str, words: str) -> Recipe:
    """The one recipe of the page that holds these words."""
    found = [each for each in all_recipes() if each.page == page and words in each.code]
    assert len(found) == 1, f"{page} has {len(found)} recipes with {words!r}"
    return found[0]
