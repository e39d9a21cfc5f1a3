"""Small ONNX models, each built in a line or two."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from tools.harness.tensors import Array, Tensors

_IR_VERSION = 10
_OTHER_DOMAINS = {"ai.onnx.ml": 3, "com.microsoft": 1, "ai.batchd": 1}


def normal(*shape: int, seed: int = 0) -> Array:
    """Standard normal float32 values, fixed by the shape and the seed."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32))


def _model(graph: onnx.GraphProto, constants: Tensors | None, opset: int) -> onnx.ModelProto:
    for name, value in (constants or {}).items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
    used = {node.domain for node in graph.node}
    versions = {"": opset} | {domain: v for domain, v in _OTHER_DOMAINS.items() if domain in used}
    imports = [helper.make_opsetid(domain, version) for domain, version in versions.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)


def model_from_text(text: str, constants: Tensors | None = None, opset: int = 20) -> onnx.ModelProto:
    """From ONNX's text syntax: `(float[N,4] x) => (float[N,2] y) { y = MatMul(x, w) }`."""
    return _model(onnx.parser.parse_graph(f"graph {text}"), constants, opset)


def model_from_nodes(
    nodes: Sequence[onnx.NodeProto], example: Tensors, constants: Tensors | None = None, opset: int = 20
) -> onnx.ModelProto:
    """The inputs take the types and ranks of `example`, with every extent free.

    The outputs are the values that no node reads, typed by ONNX's inference.
    """
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for name, x in example.items()
    ]
    read = {"", *(name for node in nodes for name in node.input)}
    outputs = [onnx.ValueInfoProto(name=name) for node in nodes for name in node.output if name not in read]
    model = _model(helper.make_graph(nodes, "graph", inputs, outputs), constants, opset)
    return onnx.shape_inference.infer_shapes(model, strict_mode=True)
