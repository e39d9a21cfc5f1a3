"""Holds the arrows between the folders of src/, which the linker would not."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path, PurePath

_ENGINE = {"base", "core"}
_BELOW_SERVING = _ENGINE | {"image", "model", "batching", "text", "fetch", "config"}
MAY_USE = {
    "base": set(),
    "core": {"base"},
    "gpu": _ENGINE,
    "image": _ENGINE,
    "model": _ENGINE | {"image"},
    "batching": _ENGINE,
    "text": _ENGINE,
    "fetch": _ENGINE | {"model"},
    "config": _ENGINE | {"batching", "fetch"},
    "serving": _BELOW_SERVING,
    "server": _BELOW_SERVING | {"serving"},
    "cli": _BELOW_SERVING | {"serving", "server"},
}

# Within each of these, a part may include only itself and the parts before it. "." is the folder's own files.
ORDER = {
    "base": ". json",
    "core": "simd memory threads array device profiler ops nn ml",
    "core/nn": "common weights quantize bytes matmul pool conv norm attention rnn resize signal vision",
    "model": "graph ops passes import exec .",
    "model/import": "common hub onnx .",
    "model/ops": ". control ml tensor nn quantized vision",
    "text": ". normalizers pre_tokenizers models post_processors",
    "serving": "format regions infer cache catalog text_settings "
    "servable repository call served_model sequences ensemble tasks images loader .",
    "server": "codec trace net loop metrics control http grpc .",
}


def part_of(folder: str, path: PurePath) -> str | None:
    """The sub-folder of `folder` in which a file lies, "." for its own files, or None for others."""
    if not path.is_relative_to(folder):
        return None
    first, *rest = path.relative_to(folder).parts
    return first if rest else "."


def check_place(path: PurePath) -> Iterator[str]:
    if path.parts[0] not in MAY_USE:
        yield f"{path.parts[0]} is not a layer"
    for folder, order in ORDER.items():
        if (part := part_of(folder, path)) and part not in order.split():
            yield f"{folder}/{part} has no place in ORDER"


def check_include(path: PurePath, included: PurePath) -> Iterator[str]:
    layer, used = path.parts[0], included.parts[0]
    if ".." in included.parts:
        yield "write the path from src/"
    if used in MAY_USE.keys() - MAY_USE[layer] - {layer}:
        yield f"{layer} may not use {used}"
    for folder, order in ORDER.items():
        parts, own, other = order.split(), part_of(folder, path), part_of(folder, included)
        if own and other in parts[parts.index(own) + 1 :]:
            yield f"{folder}/{own} may not use {folder}/{other}"


def problems(source: Path) -> Iterator[str]:
    for file in sorted(source.rglob("*")):
        if file.suffix not in {".c", ".h", ".cpp", ".inc", ".cu", ".cuh"}:
            continue
        path = file.relative_to(source)
        if misplaced := list(check_place(path)):
            yield from (f"{file}: {problem}" for problem in misplaced)
            continue
        for number, line in enumerate(file.read_text().splitlines(), 1):
            if include := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
                for problem in check_include(path, PurePath(include[1])):
                    yield f"{file}:{number}: {problem}"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path("src"))) or None)
