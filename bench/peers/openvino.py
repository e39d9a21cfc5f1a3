"""OpenVINO in this process, on one thread and in float32."""

import importlib
import sys
from pathlib import Path
from typing import Any

from bench.rival import Rival
from tools.harness import Tensors
from tools.harness.server import Model


def _openvino() -> Any:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # it reports its import to Intel
    return importlib.import_module("openvino")


def openvino(model: Model) -> Rival:
    """With the model's free axes left free, as a server must leave them."""
    core = _openvino().Core()
    graph = core.read_model(model if isinstance(model, Path) else model.SerializeToString())
    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32", "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()

    def run(inputs: Tensors) -> object:
        return request.infer(inputs, share_inputs=True, share_outputs=True)

    return Rival(run)
