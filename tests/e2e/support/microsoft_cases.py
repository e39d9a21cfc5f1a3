"""Builds cases of onnxruntime's own operators, whose results ONNX cannot type."""

from itertools import count

import ml_dtypes
import numpy as np
from onnx import ValueInfoProto, helper, numpy_helper

from support.operator_cases import ROW_COUNTS, NodeCase
from tools.harness import normal

INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4
_numbers = count()


def integers(dtype, *shape, seed=0):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 100 + 0.003, np.float32)


def graph_case(nodes, operands, calls=1, tolerance=1e-4, opset=21):
    """An operand is a constant, or a function of (rows, generator). The outputs are what no node reads."""
    random = np.random.default_rng(0)
    requests = [{name: x(rows, random) for name, x in operands.items() if callable(x)} for rows in ROW_COUNTS]
    inputs = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            [a if a == b else None for a, b in zip(x.shape, requests[1][name].shape, strict=True)],
        )
        for name, x in requests[0].items()
    ]
    read = {"", *(name for node in nodes for name in node.input)}
    outputs = [ValueInfoProto(name=name) for node in nodes for name in node.output if name not in read]
    constants = [numpy_helper.from_array(np.asarray(x), k) for k, x in operands.items() if not callable(x)]
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "graph", inputs, outputs, constants)
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    return NodeCase(f"{nodes[-1].op_type}-{next(_numbers)}", model, requests, tolerance, calls)


def microsoft(op_type, *inputs, outputs=1, calls=1, tolerance=1e-4, domain="com.microsoft", **attributes):
    """As operator_cases.node."""
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    results = [f"out{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    proto = helper.make_node(op_type, names, results, "tested", domain=domain, **attributes)
    operands = {name: x for name, x in zip(names, inputs, strict=True) if name}
    return graph_case([proto], operands, calls, tolerance)
