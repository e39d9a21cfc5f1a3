"""Integers of 2 and 4 bits, and weights with a scale for each block."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from support.microsoft_cases import INT4, UINT4, graph_case, integers, microsoft, scales
from support.operator_cases import PROFILED, Rows, check_batch, indices
from tools.harness import Oracle, Server, Suite, assert_close, assert_same_bits, normal, run_batchd


@pytest.fixture(scope="module")
def suite():
    with Suite(CASES, PROFILED) as server:
        yield server


def nbits_weights(depth, columns, bits, block):
    blocks = -(-depth // block)
    return integers(np.uint8, columns, blocks, block * bits // 8), scales(columns, blocks)


def nbits(depth, columns, bits=4, block=32, zeros=None, bias=False, tokens=()):
    weights, steps = nbits_weights(depth, columns, bits, block)
    zero_points = {
        None: None,
        "packed": integers(np.uint8, columns, -(-steps.shape[1] * bits // 8)),
        "real": normal(*steps.shape) + 7,
    }[zeros]
    inputs = [Rows(*tokens, depth), weights, steps, zero_points, None, normal(columns) if bias else None]
    return microsoft("MatMulNBits", *inputs, K=depth, N=columns, bits=bits, block_size=block)


def bnb4(depth, columns, kind, block=16):
    weights, steps = integers(np.uint8, -(-depth * columns // 2)), scales(-(-depth * columns // block))
    return microsoft(
        "MatMulBnb4", Rows(depth), weights, steps, K=depth, N=columns, block_size=block, quant_type=kind
    )


def dequantized(dtype, shape, grid, zeros=True, product=("MatMul", {}), **attributes):
    op_type, options = product
    operands = {"x": Rows(shape[options.get("transB", 0)]), "w": integers(dtype, *shape), "s": scales(*grid)}
    operands |= {"z": integers(dtype, *grid, seed=1)} if zeros else {}
    nodes = [
        make_node("DequantizeLinear", list(operands)[1:], ["real"], **attributes),
        make_node(op_type, ["x", "real"], ["y"], "tested", **options),
    ]
    return graph_case(nodes, operands)


def gather(dtype, shape, grid, zeros=None, low=-5, high=5, calls=1, **attributes):
    zero_points = integers(dtype, *zeros, seed=1) if zeros else None
    inputs = [integers(dtype, *shape), indices(4, low=low, high=high), scales(*grid), zero_points]
    return microsoft("GatherBlockQuantized", *inputs, calls=calls, block_size=16, **attributes)


def round_trip(dtype, grid=(), zeros=True, calls=1, opset=21, **attributes):
    """Many of the values saturate."""
    operands = {"x": Rows(6, 5), "s": scales(*grid) * 20} | ({"z": integers(dtype, *grid)} if zeros else {})
    typed = {} if zeros else {"output_dtype": onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))}
    nodes = [
        make_node("QuantizeLinear", list(operands), ["q"], "tested", **attributes, **typed),
        make_node("DequantizeLinear", ["q", *list(operands)[1:]], ["y"], **attributes),
    ]
    return graph_case(nodes, operands, calls, opset=opset)


PRODUCTS = [
    nbits(64, 64),
    nbits(300, 70, zeros="packed", bias=True),
    nbits(37, 3, block=16, zeros="real"),
    nbits(530, 129, block=256, tokens=(5,)),
    nbits(5, 1, block=16),
    nbits(150, 33, bits=8, zeros="packed"),
    nbits(96, 20, bits=8, bias=True),
    nbits(150, 33, bits=2),
    nbits(160, 17, bits=2, zeros="packed"),
    bnb4(128, 70, 0, block=64),
    bnb4(72, 9, 1),
    bnb4(21, 5, 1),
    dequantized(INT4, (70, 19), (5, 19), axis=0, block_size=16),
    dequantized(UINT4, (70, 19), (3, 19), zeros=False, axis=-2, block_size=32),
    dequantized(INT4, (21, 5), (7, 5), axis=0, block_size=3),
    dequantized(INT4, (21, 5), (5,), zeros=False),
    dequantized(UINT4, (21, 5), ()),
    dequantized(INT4, (9, 40), (9, 3), product=("Gemm", {"transB": 1}), axis=1, block_size=16),
    dequantized(INT4, (9, 40), (9,), product=("Gemm", {"transB": 1}), axis=0),
]
CASES = [
    *PRODUCTS,
    dequantized(INT4, (8, 40), (8, 3), axis=1, block_size=16),
    dequantized(INT4, (8, 5), (8,), axis=0),
    dequantized(np.int8, (70, 19), (5, 19), axis=0, block_size=16),
    gather(INT4, (5, 37), (5, 3)),
    gather(INT4, (5, 37), (5, 3), (5, 3)),
    gather(UINT4, (5, 32), (5, 2)),
    gather(UINT4, (20, 3, 4), (2, 3, 4), (2, 3, 4), quantize_axis=0),
    gather(INT4, (3, 5, 20), (3, 5, 2), calls=3, gather_axis=1, quantize_axis=-1),
    gather(np.uint8, (5, 24), (5, 3)),
    gather(np.uint8, (5, 24), (5, 3), (5, 2)),
    gather(np.uint8, (5, 40), (5, 3), (5, 3), bits=8),
    gather(np.uint8, (5, 12), (5, 3), (5, 1), bits=2),
    gather(INT4, (5, 37), (5, 3), low=-12, high=12),
    round_trip(INT4),
    round_trip(UINT4),
    round_trip(INT4, zeros=False),
    round_trip(UINT4, (5,), axis=-1),
    round_trip(ml_dtypes.int2, opset=25),
    round_trip(ml_dtypes.uint2, (6,), opset=25),
]


def test_a_node_gives_onnxruntimes_answers(suite, case):
    """Its optimiser would round a dequantised product's input to bytes."""
    oracle = Oracle(case.model, optimise=False)

    for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
        assert_close(answer, oracle(inputs), 1e-5)


def test_requests_get_the_same_bits_together_as_alone(suite, case):
    check_batch(suite, case)


@pytest.mark.parametrize("isa", ["baseline", "avx2", "auto"])
def test_a_row_has_the_same_bits_among_any_number_on_each_instruction_set(isa):
    with Server({case.name: case.model for case in PRODUCTS}, {"engine.isa": isa}) as server:
        for case in PRODUCTS:
            ((name, example),) = case.requests[0].items()
            x = normal(200, *example.shape[1:])
            whole = server.infer(case.name, {name: x})

            assert_close(whole, Oracle(case.model, optimise=False)({name: x}), 1e-5)
            for rows in range(1, 6):
                assert_same_bits(
                    server.infer(case.name, {name: x[:rows]}), {k: y[:rows] for k, y in whole.items()}
                )


@pytest.mark.parametrize("rows", [1, 9])
def test_a_bias_a_residual_and_an_activation_are_fused(tmp_path, rows):
    weights, steps = nbits_weights(80, 80, 4, 16)
    sizes = {"K": 80, "N": 80, "block_size": 16}
    nodes = [
        make_node("MatMulNBits", ["x", "w", "s"], ["p"], domain="com.microsoft", **sizes),
        make_node("Add", ["p", "b"], ["q"]),
        make_node("Add", ["q", "x"], ["r"]),
        make_node("Relu", ["r"], ["t"]),
        make_node("MatMulNBits", ["t", "w", "s"], ["u"], domain="com.microsoft", **sizes),
        make_node("Tanh", ["u"], ["y"]),
    ]
    model = graph_case(nodes, {"x": Rows(80), "w": weights, "s": steps, "b": normal(80)}).model
    onnx.save(model, tmp_path / "model.onnx")
    inputs = {"x": normal(rows, 80)}

    with Server({"m": model}) as server:
        assert_close(server.infer("m", inputs), Oracle(model)(inputs))
    steps = run_batchd("inspect", tmp_path / "model.onnx").stdout
    assert "MatMulNBits+Add+Add+Relu" in steps
    assert "MatMulNBits+Tanh" in steps


def product_of(*operands, **attributes):
    return microsoft("MatMulNBits", Rows(32), *operands, **{"K": 32, "N": 4, "block_size": 16} | attributes)


WEIGHTS, STEPS = nbits_weights(32, 4, 4, 16)
REFUSED = {
    "call for 128 elements": product_of(WEIGHTS, STEPS, K=64),
    "call for 8 elements": product_of(WEIGHTS, STEPS[:3]),
    "call for 4 elements": product_of(WEIGHTS, STEPS, integers(np.uint8, 3)),
    "'K' is 1152921504606846976": product_of(WEIGHTS, STEPS, K=1 << 60),
    "'block_size' is 0": product_of(WEIGHTS, STEPS, block_size=0),
    "only as 2, 4 or 8": product_of(WEIGHTS, STEPS, bits=3),
    "g_idx": product_of(WEIGHTS, STEPS, None, np.zeros(32, np.int32)),
    "must be constant": product_of(WEIGHTS, Rows(2)),
    "quant_type": bnb4(16, 2, 2),
    "scales has shape": gather(INT4, (5, 37), (5, 2)),
    "zero_points has shape": gather(np.uint8, (5, 24), (5, 3), (5, 1)),
    "different widths": graph_case(
        [make_node("DequantizeLinear", ["x", "s", "z"], ["y"])],
        {"x": Rows(2, dtype=np.int8), "s": scales(), "z": integers(INT4)},
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_weights_that_do_not_fit_their_attributes_are_refused_by_name(tmp_path, words):
    onnx.save(REFUSED[words].model, tmp_path / "model.onnx")

    result = run_batchd("check", tmp_path / "model.onnx")

    assert result.returncode == 1
    assert words in result.stderr
