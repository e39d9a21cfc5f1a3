"""Holds the arrows between the layers of src/, which the linker would not."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

_ENGINE = {"base", "core"}
_SERVING = _ENGINE | {"model", "batching", "text"}
MAY_USE = {
    "base": set(),
    "core": {"base"},
    "gpu": _ENGINE,
    "model": _ENGINE,
    "batching": _ENGINE,
    "text": _ENGINE,
    "server": _SERVING,
    "cli": _SERVING | {"server"},
}


def problems(source: Path) -> Iterator[str]:
    for path in sorted(source.rglob("*")):
        if path.suffix not in {".c", ".h", ".cpp", ".inc", ".cu", ".cuh"}:
            continue
        layer = path.relative_to(source).parts[0]
        if layer not in MAY_USE:
            yield f"{path}: {layer} is not a layer"
            continue
        for number, line in enumerate(path.read_text().splitlines(), 1):
            include = re.match(r'\s*#\s*include\s*["<](.+?)[">]', line)
            parts = Path(include[1]).parts if include else (layer,)
            if ".." in parts:
                yield f"{path}:{number}: write the path from src/"
            elif parts[0] in MAY_USE.keys() - MAY_USE[layer] - {layer}:
                yield f"{path}:{number}: {layer} may not use {parts[0]}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path("src"))) or None)
