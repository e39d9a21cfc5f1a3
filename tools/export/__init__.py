"""Scripts that export models with the frameworks' own exporters. They run in a Python environment
of their own, which `./dev` installs only when a model is missing from the cache."""

import subprocess
from pathlib import Path

from tools.harness import ROOT
from tools.harness.hub import CACHE

EXPORTS = CACHE / "models"


def exported(name: str) -> Path:
    """A model of `real_size.py`, exported on first use."""
    path = EXPORTS / name / "model.onnx"
    if not path.exists():
        subprocess.run([ROOT / "dev", "export", "real_size", name], check=True, stdout=2)
    return path
