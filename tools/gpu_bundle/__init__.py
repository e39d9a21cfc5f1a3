"""The GPU checks, packed for a machine that has only CUDA, Python and PyTorch, and no network.

`pack` makes the bundle, which is laid out like the repository. `check` and `benchmark` run inside it.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODULE = "build/src/gpu/libbatchd-cuda.so"
EMULATION = "build/tests/gpu/libbatchd-cuda-emulation.so"
PROGRAM_LIST = "programs.json"
PYTHONS = ("3.11", "3.12", "3.13")
