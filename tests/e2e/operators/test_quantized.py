"""Quantised operators and models: onnxruntime's answers, alone and together."""

import numpy as np
import pytest

from tools.harness import Case, InferError, model_from_text, normal, run_batchd


def integers(dtype, *shape, seed=0):
    limits = np.iinfo(dtype)
    return np.random.default_rng([seed, *shape]).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def scales(*shape):
    return np.asarray(np.abs(normal(*shape)) / 100 + 0.003, np.float32)


CONSTANTS = {
    "s": np.float32(0.0213),
    "out_s": np.float32(0.0771),
    "u": np.uint8(131),
    "step": np.float32(1 / 256),
    "nil": np.uint8(0),
    "i": np.int8(-7),
    "wide": np.int16(-300),
    "s4": scales(4),
    "i4": integers(np.int8, 4) // 16,
    "blocks": scales(2, 2, 4),
    "block_zeros": integers(np.int8, 2, 2, 4),
    "w": integers(np.int8, 4, 6),
    "wu": integers(np.uint8, 4, 6),
    "ws": scales(6),
    "wz": integers(np.int8, 6) // 16,
    "none": np.zeros(6, np.int8),
    "b": normal(6),
    "real": normal(4, 6),
    "bi": integers(np.int16, 6).astype(np.int32) // 8,
    "k": integers(np.int8, 6, 4, 3, 3),
    "ku": integers(np.uint8, 6, 4, 3, 3),
}
ROWS = [(2, 4, 4), (1, 4, 4), (1, 7, 4)]
IMAGES = [(2, 4, 5, 6), (1, 4, 5, 6), (1, 4, 4, 3)]


def graph(name, body, shapes, outputs="y"):
    """Requests differ in size, so that a scale shared between them would show."""
    inputs = f"float[{','.join('?' * len(shapes[0]))}] x"
    model = model_from_text(f"({inputs}) => ({outputs}) {{ {body} }}", CONSTANTS, opset=21)
    return Case(name, model, [{"x": normal(*shape, seed=i) * (1 + i)} for i, shape in enumerate(shapes)])


def round_trip(name, attributes, grid, shapes=ROWS):
    body = f"q = QuantizeLinear{attributes}(x, {grid}) y = DequantizeLinear{attributes}(q, {grid})"
    return graph(name, body, shapes, "q, y")


def dynamic(product, scale, tail):
    return f"""q, xs, xz = DynamicQuantizeLinear(x) p = {product} f = Cast<to=1>(p)
               both = Mul(xs, {scale}) r = Mul(f, both) {tail}"""


Q = "q = QuantizeLinear(x, s, u)"
DYNAMIC = graph(
    "dynamic_product", dynamic("MatMulInteger(q, w, xz, wz)", "ws", "t = Add(b, r) y = Relu(t)"), ROWS
)
CASES = [
    round_trip("unsigned", "", "s, u"),
    round_trip("no_zero_point", "", "s"),
    round_trip("sixteen_bits", "", "s, wide"),
    round_trip("per_row", "<axis=1>", "s4, i4", ROWS[:2]),
    round_trip("per_column", "<axis=-1>", "s4, i4"),
    round_trip("in_blocks", "<axis=1, block_size=3>", "blocks, block_zeros", 2 * [(2, 4, 4)]),
    graph("dynamic", "q, scale, zero = DynamicQuantizeLinear(x)", ROWS, "q, scale, zero"),
    graph("integer_product", f"{Q} y = MatMulInteger(q, w, u, wz)", ROWS),
    graph("integer_product_unsigned", f"{Q} y = MatMulInteger(q, wu)", ROWS),
    graph("integer_product_computed", f"{Q} y = MatMulInteger(q, q, u, u)", ROWS[:2]),
    graph("integer_conv", f"{Q} y = ConvInteger<pads=[1,1,0,2], strides=[2,1]>(q, ku, u, u)", IMAGES),
    DYNAMIC,
    graph("dynamic_one_scale", dynamic("MatMulInteger(q, wu, xz, u)", "s", "y = Neg(r)"), ROWS),
    graph(
        "dynamic_residual",
        dynamic("MatMulInteger(q, w, xz)", "ws", "g = MatMul(x, real) y = Add(r, g)"),
        ROWS,
    ),
    graph("dynamic_fixed_zero_point", dynamic("MatMulInteger(q, w, u)", "ws", "y = Neg(r)"), ROWS),
    graph("dynamic_conv", dynamic("ConvInteger<pads=[1,1,1,1]>(q, ku, xz, u)", "s", "y = Relu(r)"), IMAGES),
    graph("linear_product", f"{Q} y = QLinearMatMul(q, s, u, w, ws, none, out_s, u)", ROWS),
    graph("linear_conv", f"{Q} y = QLinearConv<pads=[1,1,1,1]>(q, s, u, k, ws, none, out_s, u, bi)", IMAGES),
    graph(
        "linear_gemm", f"{Q} y = com.microsoft.QGemm<alpha=0.5>(q, s, u, w, ws, none, bi)", [(3, 4), (1, 4)]
    ),
    graph("linear_add", f"{Q} y = com.microsoft.QLinearAdd(q, s, u, q, out_s, u, out_s, u)", ROWS),
    graph("linear_mul", f"{Q} y = com.microsoft.QLinearMul(q, s, u, q, s, u, out_s)", ROWS),
    graph("linear_sigmoid", f"{Q} y = com.microsoft.QLinearSigmoid(q, s, u, s, u)", ROWS),
    graph(
        "linear_softmax",
        f"{Q} y = com.microsoft.QLinearSoftmax<opset=13, axis=1>(q, out_s, u, step, nil)",
        ROWS,
    ),
    graph(
        "linear_flat_softmax",
        f"{Q} y = com.microsoft.QLinearSoftmax<opset=11, axis=1>(q, s, u, step, nil)",
        ROWS,
    ),
    graph(
        "linear_concat",
        f"{Q} y = com.microsoft.QLinearConcat<axis=-1>(out_s, u, q, s, u, q, out_s, nil)",
        ROWS,
    ),
    graph(
        "linear_where",
        f"{Q} c = Less(x, s) y = com.microsoft.QLinearWhere(c, q, s, u, q, step, nil, out_s, u)",
        ROWS,
    ),
    graph("linear_leaky", f"{Q} y = com.microsoft.QLinearLeakyRelu<alpha=0.37>(q, s, u, out_s, u)", ROWS),
    graph("linear_mean", f"{Q} y = com.microsoft.QLinearGlobalAveragePool(q, s, u, out_s, u)", IMAGES),
    graph(
        "linear_pool",
        f"{Q} y = com.microsoft.QLinearAveragePool<kernel_shape=[2,2]>(q, s, u, out_s, u)",
        IMAGES,
    ),
]


def test_operator(suite, case):
    suite.check(case)


def test_a_dynamic_product_is_one_step(tmp_path):
    path = tmp_path / "model.onnx"
    text = "(float[N,4] x) => (y) { " + dynamic("MatMulInteger(q, w, xz, wz)", "ws", "y = Add(b, r)") + " }"
    path.write_bytes(model_from_text(text, CONSTANTS).SerializeToString())

    steps = [line.split()[1] for line in run_batchd("inspect", path).stdout.splitlines() if "[1,6]" in line]

    assert steps == ["DynamicDense+Add"]


def test_an_input_of_zeros_has_no_range_and_gives_the_bias(suite):
    answer = suite.infer(DYNAMIC.name, {"x": np.zeros((1, 1, 4), np.float32)})["y"]

    np.testing.assert_array_equal(answer.ravel(), np.maximum(CONSTANTS["b"], 0))


@pytest.mark.parametrize(
    ("name", "shape", "message"),
    [
        ("per_row", (1, 5, 4), "the scale has shape"),
        ("in_blocks", (2, 7, 4), "the scale has shape"),
        ("dynamic_product", (1, 2, 5), "expected a last axis of 4"),
        ("integer_conv", (1, 3, 5, 5), "3 channels; expected 4"),
    ],
)
def test_a_request_that_does_not_fit_is_refused(suite, name, shape, message):
    with pytest.raises(InferError, match=f"400: .*{message}"):
        suite.infer(name, {"x": normal(*shape)})
