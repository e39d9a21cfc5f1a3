"""Runs the tests, the benchmark, the soak and compute-sanitizer on the GPU, within eight minutes."""

import argparse
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from tools.gpu_bundle import EMULATION, MODULE, PROGRAM_LIST, PYTHONS, ROOT

TOTAL_SECONDS = 470
SOAK_REPEATS = 10_000


@dataclass(frozen=True)
class Check:
    name: str
    command: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)


def cublas_folders() -> list[str]:
    """A toolkit's, and the copy that PyTorch brought. The loader's own places come after them."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
    wheels = importlib.util.find_spec("nvidia")
    found = list(toolkit.glob("lib*/libcublas.so.*"))
    for folder in (wheels and wheels.submodule_search_locations) or []:
        found = [*Path(folder).glob("*/lib/libcublas.so.*"), *found]
    return list(dict.fromkeys(str(path.parent) for path in found))


def shared_variables(is_emulated: bool) -> dict[str, str]:
    libraries = [*cublas_folders(), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return os.environ | {
        "BATCHD": str(ROOT / "build/batchd"),
        "BATCHD_CUDA_MODULE": str(ROOT / (EMULATION if is_emulated else MODULE)),
        "BATCHD_TEST_HARDWARE": "" if is_emulated else "1",
        "LD_LIBRARY_PATH": ":".join(libraries),
        "OPENBLAS_NUM_THREADS": "1",
        "PYTHONPATH": f"{ROOT}:{ROOT / 'python'}",
        "PYTHONUNBUFFERED": "1",
    }


def run(check: Check, variables: Mapping[str, str], deadline: float, logs: Path) -> bool:
    start, log = time.monotonic(), logs / f"{check.name}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            check.command,
            cwd=ROOT,
            env={**variables, **check.variables},
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # so that its servers end with it
        )
    try:
        verdict = "passed" if process.wait(max(deadline - start, 0)) == 0 else "FAILED"
    except subprocess.TimeoutExpired:
        verdict = "FAILED: out of time"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
    lines = log.read_text(errors="replace").splitlines()
    if check.command[0].endswith("compute-sanitizer") and "Device not supported" in "".join(lines[:5]):
        verdict = "skipped: not supported on this machine"
    shown = lines[-20:] if verdict.startswith("FAILED") or check.name == "benchmark" else []
    heading = f"{check.name:<32} {time.monotonic() - start:4.0f} s  {verdict}"
    print("\n".join([heading, *(f"    {line[:200]}" for line in shown)]), flush=True)
    return not verdict.startswith("FAILED")


def under_sanitizer(programs: Mapping[str, Check], is_emulated: bool) -> list[Check]:
    """The tests that launch every kernel. The tools for races look only at ours, whose names hold `3gpu`."""
    tool = shutil.which("compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin")
    if is_emulated or not tool:
        print("compute-sanitizer is skipped:", "it needs a GPU" if is_emulated else "it is not installed")
        return []
    ours = ["--kernel-name", "kns=3gpu"]
    return [
        Check(
            f"{kind}_{name}",
            [
                tool,
                "--tool",
                kind,
                "--error-exitcode",
                "1",
                "--report-api-errors",
                "no",
                *options,
                *programs[name].command,
            ],
        )
        for kind, options in {"memcheck": [], "racecheck": ours, "synccheck": ours}.items()
        for name in ("gpu_layers", "gpu_ops")
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./check", description=__doc__)
    parser.add_argument("--emulation", action="store_true", help="rehearse without a GPU, which takes longer")
    parser.add_argument("--logs", type=Path, default=ROOT / "logs", help="the folder for each check's output")
    options = parser.parse_args()
    if "{}.{}".format(*sys.version_info) not in PYTHONS:
        parser.error(f"the bundle has packages for Python {', '.join(PYTHONS)}")
    options.logs.mkdir(parents=True, exist_ok=True)

    programs = {entry["name"]: Check(**entry) for entry in json.loads((ROOT / PROGRAM_LIST).read_text())}
    soak = programs.pop("soak")
    if not options.emulation:
        soak = Check("soak", [soak.command[0], str(SOAK_REPEATS)], soak.variables)
    # -S hides the machine's packages, so that the bundle's own are shown to be enough.
    models = Check("models", [sys.executable, "-S", "-m", "pytest", "-q", "tests/e2e/gpu/test_gpu_models.py"])
    stages = [  # each with the most seconds that it may take
        (170, [models, *programs.values()]),
        (150, [Check("benchmark", [sys.executable, "-m", "tools.gpu_bundle.benchmark"])]),
        (90, [soak]),
        (TOTAL_SECONDS, under_sanitizer(programs, options.emulation)),
    ]

    start, variables = time.monotonic(), shared_variables(options.emulation)
    patience = 20 if options.emulation else 1
    results: list[bool] = []
    for seconds, checks in stages:
        deadline = min(time.monotonic() + seconds * patience, start + TOTAL_SECONDS * patience)
        with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
            runs = [pool.submit(run, check, variables, deadline, options.logs) for check in checks]
        results += [each.result() for each in runs]
    where, elapsed = "the emulation" if options.emulation else "the GPU", time.monotonic() - start
    print(f"{results.count(False)} of {len(results)} checks failed on {where}, in {elapsed:.0f} s")
    sys.exit(0 if all(results) else 1)
