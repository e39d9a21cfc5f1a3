"""onnxruntime as the reference, and the two ways in which answers are compared."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from tools.harness.server import Model
from tools.harness.tensors import Array, Tensors, datatype_of, to_binary


def _as_tensor(output: Any) -> Array:
    """ZipMap gives a list of maps, which batchd serves as [N, classes]."""
    if isinstance(output, list):
        return np.array([list(row.values()) for row in output], np.float32)
    return np.asarray(output)


def open_session(model: Model, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    options.log_severity_level = 3
    source = str(model) if isinstance(model, Path) else model.SerializeToString()
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


class Oracle:
    """A session of onnxruntime on one thread; call it with a request's inputs."""

    def __init__(self, model: Model, optimise: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.inter_op_num_threads = 1
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # By default its int8 products saturate on x86 without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        self.session = open_session(model, options)
        self.output_names = [output.name for output in self.session.get_outputs()]

    def __call__(self, inputs: Tensors) -> dict[str, Array]:
        outputs = self.session.run(None, {name: np.asarray(value) for name, value in inputs.items()})
        return dict(zip(self.output_names, map(_as_tensor, outputs), strict=True))


def _pairs(actual: Tensors, expected: Tensors) -> list[tuple[str, Array, Array]]:
    def layout(tensors: Tensors) -> dict[str, tuple[str, tuple[int, ...]]]:
        return {name: (datatype_of(tensor), tensor.shape) for name, tensor in tensors.items()}

    assert layout(actual) == layout(expected), f"got {layout(actual)}, expected {layout(expected)}"
    return [(name, actual[name], expected[name]) for name in expected]


def assert_close(actual: Tensors, expected: Tensors, tolerance: float = 1e-4) -> float:
    """Floats agree within `tolerance` of each output's largest finite value; all else is equal.

    Returns the largest such error.
    """
    worst = 0.0
    for name, got, want in _pairs(actual, expected):
        if datatype_of(want) not in {"FP16", "BF16", "FP32", "FP64"}:
            np.testing.assert_array_equal(got, want, err_msg=name)
            continue
        wide_got, wide_want = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(wide_want)
        largest = np.abs(wide_want[finite]).max(initial=np.finfo(np.float32).tiny)
        np.testing.assert_allclose(wide_got, wide_want, rtol=0, atol=tolerance * largest, err_msg=name)
        worst = max(worst, np.abs(wide_got[finite] - wide_want[finite]).max(initial=0) / largest)
    return float(worst)


def assert_same_bits(actual: Tensors, expected: Tensors) -> None:
    for name, got, want in _pairs(actual, expected):
        if to_binary(got) != to_binary(want):
            np.testing.assert_array_equal(got, want, err_msg=name)
            raise AssertionError(f"{name} differs in the sign of a zero or the bits of a NaN")
