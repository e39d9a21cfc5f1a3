"""What the workloads take: the core's arithmetic, memory, and both at ten times the usual request."""

import json
import math
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime

from bench import workloads
from bench.load import LoadedServer
from bench.measure import Row, alternate
from bench.report import figure
from bench.workloads import Workload
from tools.harness import ROOT, Tensors, assert_close
from tools.harness.oracle import Oracle, open_session

COLUMNS = [
    "Workload",
    "GFLOP/s",
    "Of the FMA peak",
    "Idle, MB",
    "Under load, MB",
    "One request, MB",
    "Ten times, MB",
    "Ten times: work",
    "Ten times: time",
]
_USUAL_TOKENS = 25


def arithmetic(workload: Workload) -> float:
    """The mean operations a request in products and convolutions as the model file spells them, from the
    shapes that onnxruntime's profiler saw."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.disable_prepacking", "1")  # or weights have no shape
    with tempfile.TemporaryDirectory() as folder:
        options.enable_profiling, options.profile_file_prefix = True, f"{folder}/profile"
        session = open_session(workload.model, options)
        for inputs in workload.requests:
            session.run(None, inputs)
        events = json.loads(Path(session.end_profiling()).read_text())
    total = 0
    for step in (event["args"] for event in events if event["name"].endswith("_kernel_time")):
        if step["op_name"] in {"MatMul", "Gemm", "Conv"}:
            tensors = step["input_type_shape"][:2] + step["output_type_shape"]
            left, right, result = (tensor["float"] for tensor in tensors)
            total += 2 * math.prod(result) * (math.prod(right[1:]) if step["op_name"] == "Conv" else left[-1])
    return total / len(workload.requests)


def fma_peak() -> float:
    return float(subprocess.check_output(ROOT / "build/bench/fma_peak"))


def sized(workload: Workload, times: int) -> Workload:
    """One request: a sentence that many times as long as the median, or that many times the rows."""
    first = workload.requests[0]
    request: Tensors = {name: np.concatenate([tensor] * times) for name, tensor in first.items()}
    if "input_ids" in first:
        request = workloads.sentence(_USUAL_TOKENS * times)
    return replace(workload, requests=[request], connections=1)


def megabytes(server: LoadedServer, load: Callable[[], object]) -> str:
    """The peak of resident memory during `load`, leaving out the peak of loading the model."""
    Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")
    load()
    return figure(server.resident_bytes("VmHWM") / 1e6)


def measure(make: Callable[[], Workload], count: int) -> list[str]:
    workload = make()
    gigaflops = arithmetic(workload) / 1e9
    with LoadedServer(workload) as server:
        memory = [figure(server.resident_bytes() / 1e6)]
        memory.append(megabytes(server, partial(server.requests_per_second, count)))
        speed = alternate(lambda: gigaflops * server.requests_per_second(count), fma_peak, "GFLOP/s", 5)
    share = [figure(speed.ours), f"{speed.ratio:.0%} of {speed.theirs:.0f}"] if gigaflops else ["", ""]

    usual, large = sized(workload, 1), sized(workload, 10)
    repeats = max(3, count // 20)
    with LoadedServer(usual) as small_server, LoadedServer(large) as large_server:
        times = [partial(each.latency_ms, repeats) for each in (small_server, large_server)]
        memory += [megabytes(small_server, times[0]), megabytes(large_server, times[1])]
        growth = statistics.median(times[1]() / times[0]() for _ in range(5))
        assert_close(
            large_server.infer(large.name, large.requests[0]), Oracle(large.model)(large.requests[0])
        )
    work = arithmetic(large) / arithmetic(usual) if gigaflops else 10
    return [*share, *memory, f"{work:.1f}x", f"{growth:.1f}x"]


ROWS = [
    Row(make.__name__, "", partial(measure, make, count))
    for make, count in (
        (workloads.mlp, 19_200),
        (workloads.cnn, 1920),
        (workloads.resnet, 24),
        (workloads.encoder, 96),
        (workloads.trees, 1920),
    )
]
