"""Makes batchd-gpu-bundle.tar.xz from build/: `./dev gpu-bundle`."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tools.gpu_bundle import EMULATION, MODULE, PROGRAM_LIST, PYTHONS, ROOT, graphs

NAME = "batchd-gpu-bundle"
MOST_BYTES = 50_000_000

SOURCES = [
    "examples/digits/digits.onnx",
    "tests/e2e/support/exports/*",
    "tests/e2e/support/__init__.py",
    "tests/e2e/support/gpu_models.py",
    "tests/e2e/gpu/test_gpu_models.py",
    *(f"tools/gpu_bundle/{name}.py" for name in ("__init__", "benchmark", "check", "models")),
    *(f"tools/harness/{name}.py" for name in ("client", "gpu", "server", "tensors")),
]
WRITTEN = {
    "check": "#!/usr/bin/env python3\nfrom tools.gpu_bundle.check import main\n\nmain()\n",
    "pytest.ini": "[pytest]\npythonpath = tests/e2e\naddopts = --tb=short -p no:cacheprovider\n"
    "markers =\n  heavy\n  threaded\n",
    "python/onnx.py": "class ModelProto: ...  # the harness names it, but here every model is a file\n",
    "tools/__init__.py": "",
    "tools/harness/__init__.py": "",
}

# These must be the machine's own: they go with its loader, or with its CUDA.
PROVIDED = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|cublas\w*)\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, target: Path) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return Path(shutil.copy(source, target))


def device_tests() -> list[dict[str, Any]]:
    """Whatever meson runs on the emulated module, the bundle runs on the real one."""
    return [
        {
            "name": test["name"].removesuffix("_on_emulation"),
            "command": [os.path.relpath(test["cmd"][0], ROOT), *test["cmd"][1:]],
            "variables": {key: value for key, value in test["env"].items() if key.startswith("BATCHD_TEST")},
        }
        for test in json.loads(output_of("meson", "introspect", "--tests", ROOT / "build"))
        if "BATCHD_CUDA_MODULE" in test["env"]
    ]


def add_binary(bundle: Path, name: str) -> None:
    """It finds its libraries by an RPATH, since LD_LIBRARY_PATH would hand them to Python too."""
    binary = copy(ROOT / name, bundle / name)
    for library, path in re.findall(r"(\S+) => (/\S+)", output_of("ldd", binary)):
        if not PROVIDED.match(library):
            copy(Path(path), bundle / "lib" / library)
    output_of("strip", "--strip-debug", binary)
    libraries = os.path.relpath(bundle / "lib", binary.parent)
    output_of("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{libraries}", binary)


def add_python_packages(folder: Path, wheels: Path) -> None:
    """Extensions have the Python version in their names, so one folder serves several."""
    wanted = [f"{name}=={version(name)}" for name in ("numpy", "ml_dtypes")]
    wanted += re.findall(r"^pytest==\S+", (ROOT / "requirements/test.txt").read_text(), re.MULTILINE)
    platform = f"--platform=manylinux_2_28_{os.uname().machine}"
    for python in PYTHONS:
        options = [
            "--quiet",
            "--only-binary=:all:",
            f"--python-version={python}",
            platform,
            f"--dest={wheels}",
        ]
        output_of(sys.executable, "-m", "pip", "download", *options, *wanted)
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder, [name for name in archive.namelist() if "/tests/" not in name])


def fill(bundle: Path, scratch: Path) -> None:
    tests = device_tests()
    for name in {"build/batchd", MODULE, EMULATION, *(test["command"][0] for test in tests)}:
        add_binary(bundle, name)
    for source in (path for pattern in SOURCES for path in ROOT.glob(pattern)):
        copy(source, bundle / source.relative_to(ROOT))
    add_python_packages(bundle / "python", scratch / "wheels")
    for name, text in (WRITTEN | {PROGRAM_LIST: json.dumps(tests, indent=1)}).items():
        (bundle / name).write_text(text)
    (bundle / "check").chmod(0o755)
    (bundle / "graphs").mkdir()
    for name in ("encoder", "resnet"):
        graphs.export(name, bundle / "graphs" / f"{name}.onnx")


def main() -> None:
    archive = ROOT / f"{NAME}.tar.xz"
    with tempfile.TemporaryDirectory() as scratch:
        fill(Path(scratch, NAME), Path(scratch))
        output_of("tar", "--create", "--sort=name", "-I", "xz -T0 -4", "--file", archive, "-C", scratch, NAME)
    size = archive.stat().st_size
    if size >= MOST_BYTES:
        sys.exit(f"{archive.name} has {size} bytes, and must have under {MOST_BYTES}")
    print(f"{archive.name}, {size / 1e6:.0f} MB. On the machine with the GPU:")
    print(f"  tar xf {archive.name} && {NAME}/check")


if __name__ == "__main__":
    main()
