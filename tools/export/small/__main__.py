"""`./dev export small [NAME]...`"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from tools.export.small import FOLDER, converted, detection, images, sequences, tables, text

RECIPES = (
    text.RECIPES | images.RECIPES | detection.RECIPES | sequences.RECIPES | tables.RECIPES | converted.RECIPES
)


def strip_notes(message: Any) -> None:
    for field, value in message.ListFields():
        if field.name in {"doc_string", "metadata_props"}:
            message.ClearField(field.name)
        elif field.message_type:
            for child in value if field.is_repeated else [value]:
                strip_notes(child)


def shrink(path: Path) -> None:
    """PyTorch notes a stack trace on each node, with the paths of the exporting machine."""
    model = onnx.load(path, load_external_data=False)
    strip_notes(model)
    path.write_bytes(model.SerializeToString())


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or RECIPES:
        torch.manual_seed(0)
        np.random.seed(0)
        path = FOLDER / f"{name}.onnx"
        RECIPES[name](path)
        shrink(path)
        print("exported", name, flush=True)


main()
