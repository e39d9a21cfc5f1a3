"""Models of many kinds, one request at a time, against onnxruntime."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from bench.load import LoadedServer
from bench.measure import ROUNDS, Row, effort
from bench.report import figure, median_and_quartiles, ratio
from bench.rival import onnx_runtime
from bench.spread import Yardstick
from bench.tables.precision import error_of, own_seconds, server_seconds
from bench.workloads import Workload
from tools.export.broad import KINDS, exported_with_request
from tools.harness import Oracle, Tensors

_MOST_ERROR = {"fp32": 1e-4, "int16": 1e-3}
_MOST_FLOAT16_ERROR = 1e-2
# One minus the cosine. onnxruntime's gpt2_int8 moves by 9e-5 if its scales change in their last bit.
_MOST_INT8_DISTANCE = 2e-4
_RIVAL = "onnxruntime"
_TURN_SECONDS = 0.08
COLUMNS = ["Model", "Kind", f"{_RIVAL}, ms", *(f"batchd {name}" for name in _MOST_ERROR), "Error of int16"]

_ratios: dict[str, dict[str, float]] = {name: {} for name in _MOST_ERROR}


def checked_error(name: str, model: Path, request: Tensors, answer: Tensors, precision: str) -> float:
    if name.endswith("_int8"):
        distances = Yardstick(model, [request])([answer])
        assert distances.is_within_spread or distances.ours < _MOST_INT8_DISTANCE, (
            f"{name} is off: {distances}"
        )
        return distances.ours
    error = error_of(answer, Oracle(model)(request))
    limit = _MOST_FLOAT16_ERROR if name.endswith("_fp16") else _MOST_ERROR[precision]
    assert error < limit, f"{name} is off by {error:.1e} in {precision}"
    return error


def measure(name: str) -> list[str]:
    model, request_file = exported_with_request(name)
    request = dict(np.load(request_file))
    run = partial(onnx_runtime(model).run, request)
    count = math.ceil(_TURN_SECONDS / min(own_seconds(run) for _ in range(3)))

    def repeat(call: Callable[[], object]) -> None:
        for _ in range(count):
            call()

    turns: dict[str, Callable[[], float]] = {_RIVAL: partial(own_seconds, partial(repeat, run))}
    errors = {}
    with ExitStack() as stack:
        for precision in ["fp32"] if name.endswith(("_int8", "_fp16")) else _MOST_ERROR:
            settings = {"engine.precision": precision}
            server = stack.enter_context(LoadedServer(Workload(name, model, [request]), settings))
            if "stay float32" not in server.log:
                send = partial(stack.enter_context(server.connect()).infer, name, request, binary=True)
                errors[precision] = checked_error(name, model, request, send(), precision)
                turns[precision] = partial(server_seconds, server, partial(repeat, send))
        times: dict[str, list[float]] = {side: [] for side in turns}
        for index in range(3 if effort.is_quick else ROUNDS):
            for side in list(turns)[:: -1 if index % 2 else 1]:
                times[side].append(turns[side]())

    def cell(precision: str) -> str:
        speeds = [theirs / ours for theirs, ours in zip(times[_RIVAL], times[precision], strict=True)]
        _ratios[precision][name] = statistics.median(speeds)
        return median_and_quartiles(speeds)

    return [
        KINDS[name],
        figure(1e3 * statistics.median(times[_RIVAL]) / count),
        *(cell(precision) if precision in times else "" for precision in _MOST_ERROR),
        f"{errors['int16']:.0e}" if "int16" in errors else "",
    ]


def summary(_: Sequence[object]) -> str:
    return " ".join(
        f"In {precision} the geometric mean of {len(ratios)} is "
        f"{ratio(statistics.geometric_mean(ratios.values()))}, and the lowest {min(ratios.values()):.2f}x."
        for precision, ratios in _ratios.items()
        if ratios
    )


ROWS = [Row(name, "", partial(measure, name)) for name in KINDS]
