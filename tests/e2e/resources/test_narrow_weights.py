"""Weights of 4 bits take about that in memory."""

import numpy as np
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

from support.microsoft_cases import graph_case
from support.operator_cases import Rows, indices
from tools.harness import Server

pytestmark = pytest.mark.heavy

SIDE, BLOCK, LAYERS = 2048, 64, 16
MICROSOFT = {"domain": "com.microsoft", "block_size": BLOCK}
SIZES = {"K": SIDE, "N": SIDE, **MICROSOFT}
STEPS = np.full((SIDE, SIDE // BLOCK), 0.001, np.float32)
BYTES, NARROW = (TensorProto.UINT8, [SIDE * SIDE // 2]), (TensorProto.INT4, [SIDE, SIDE])

# A layer's nodes, given the names of its weights and of its result, and how the weights are declared.
LAYOUTS = {
    "MatMulNBits": (lambda w, y: [make_node("MatMulNBits", ["x", w, "s"], [y], **SIZES)], BYTES),
    "MatMulBnb4": (lambda w, y: [make_node("MatMulBnb4", ["x", w, "s"], [y], quant_type=1, **SIZES)], BYTES),
    "DequantizeLinear": (
        lambda w, y: [
            make_node("DequantizeLinear", [w, "s"], [f"{w}_real"], axis=1, block_size=BLOCK),
            make_node("Gemm", ["x", f"{w}_real"], [y], transB=1),
        ],
        NARROW,
    ),
    "GatherBlockQuantized": (
        lambda w, y: [make_node("GatherBlockQuantized", [w, "ids", "s"], [y], **MICROSOFT)],
        NARROW,
    ),
}


def resident_bytes(layout, layers):
    make_layer, (dtype, shape) = LAYOUTS[layout]
    nodes = [node for i in range(layers) for node in make_layer(f"w{i}", f"y{i}")]
    case = graph_case(nodes, {"x": Rows(SIDE), "ids": indices(low=0, high=SIDE), "s": STEPS})
    for i in range(layers):
        codes = np.random.default_rng(i).bytes(SIDE * SIDE // 2)
        case.model.graph.initializer.append(helper.make_tensor(f"w{i}", dtype, shape, codes, raw=True))
    with Server({"m": case.model}) as server:
        assert all(y.any() for y in server.infer("m", case.requests[0]).values())
        return server.resident_bytes()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_weight_takes_under_six_bits_with_its_scale(layout):
    growth = resident_bytes(layout, 1 + LAYERS) - resident_bytes(layout, 1)

    assert 3.5 < 8 * growth / (LAYERS * SIDE * SIDE) < 6
