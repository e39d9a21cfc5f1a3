"""`./dev export broad [NAME]...`"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from tools.export.broad import FOLDER, KINDS, audio, converted, sequences, vision

RECIPES = vision.RECIPES | audio.RECIPES | sequences.RECIPES | converted.RECIPES


def main() -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[1:] or KINDS:
        torch.manual_seed(0)
        # An export that is interrupted must not look finished.
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            folder = Path(scratch) / name
            folder.mkdir()
            np.savez(folder / "request.npz", allow_pickle=False, **RECIPES[name](folder / "model.onnx"))
            shutil.rmtree(FOLDER / name, ignore_errors=True)
            print("exported", folder.rename(FOLDER / name), flush=True)


main()
