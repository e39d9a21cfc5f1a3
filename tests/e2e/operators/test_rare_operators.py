"""Operators that few models use: onnxruntime's answers, and the same bits together as alone."""

from itertools import product

import numpy as np
import pytest
from onnx import TensorProto

from support.operator_cases import PROFILED, NodeCase, Rows, check_batch, floats, indices, ints, node
from tools.harness import (
    InferError,
    Oracle,
    Server,
    Suite,
    assert_close,
    assert_same_bits,
    model_from_text,
    normal,
)

ALONE = {"calls": 3}
MICROSOFT = {"domain": "com.microsoft"}


def whole(*shape, dtype):
    return lambda rows, random: random.integers(-1, 2, (rows, *shape)).astype(dtype)


def unique_cases():
    for dtype, is_sorted in product((np.float32, np.float64, np.int64, np.int8), (0, 1)):
        yield node("Unique", whole(9, 2, dtype=dtype), outputs=4, sorted=is_sorted, **ALONE)
    for axis, is_sorted in product((0, 1, -1), (0, 1)):
        yield node("Unique", whole(30, 1, 2, dtype=np.int64), outputs=4, axis=axis, sorted=is_sorted, **ALONE)
    yield node("Unique", Rows(12, dtype=str), outputs=4, **ALONE)
    yield node("Unique", Rows(12, dtype=str, low=0, high=2), outputs=4, axis=1, sorted=0, **ALONE)
    yield node("Unique", indices(3000, low=-900, high=900), outputs=["values", "", "", "counts"], **ALONE)
    yield node("Unique", whole(dtype=np.float32), outputs=3, **MICROSOFT, **ALONE)


def loss_cases():
    for operator, reduction in product(
        ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), ("none", "sum", "mean")
    ):
        how = {"reduction": reduction, "calls": 1 if reduction == "none" else 3}
        yield node(operator, Rows(5), indices(low=0, high=5), **how)
        yield node(
            operator, Rows(4, 3, 2), indices(3, 2, low=-1, high=4), abs(normal(4)), ignore_index=-1, **how
        )
    yield node(
        "SoftmaxCrossEntropyLoss", Rows(4, 3), Rows(3, dtype=np.int32, low=0), outputs=2, reduction="none"
    )


def stateful_cases():
    new = {"opset": 27, "outputs": 2}
    yield node("CausalConvWithState", Rows(3, 6), normal(3, 1, 4), **new)
    yield node(
        "CausalConvWithState", Rows(3, 1), normal(3, 1, 3), normal(3), Rows(3, 2), activation="silu", **new
    )
    yield node("CausalConvWithState", Rows(3, 5), normal(3, 1, 2), None, Rows(3, 1), outputs=2, **MICROSOFT)
    small = {"low": -0.5, "high": 0.5}
    tokens = Rows(5, 12, **small), Rows(5, 6, **small), Rows(5, 150, **small)
    by_head, by_row, rates = Rows(5, 2, high=0), Rows(5, 6, high=0), Rows(5, 2, low=0, high=1)
    for rule, more in [
        ("linear", ()),
        ("gated", (None, by_head)),
        ("delta", (Rows(2, 3, 75), None, Rows(5, 1))),
        ("gated_delta", (Rows(2, 3, 75), by_row, rates)),
    ]:
        heads = {"q_num_heads": 4, "kv_num_heads": 2, "update_rule": rule}
        yield node("LinearAttention", *tokens, *more, **heads, **new)
        yield node("LinearAttention", *tokens, *more, scale=0.3, outputs=2, **heads, **MICROSOFT)


def normalization_cases():
    yield node("MeanVarianceNormalization", Rows(3, 4, 5), axes=[0, 2, 3], **ALONE)
    yield node("MeanVarianceNormalization", Rows(3, 4), axes=[1, 2], opset=9)
    for across, divides in product((0, 1), (0, 1)):
        how = {"across_channels": across, "normalize_variance": divides}
        yield node("MeanVarianceNormalization", Rows(3, 4, 5), opset=8, **how, **ALONE)
    statistics = [abs(normal(3, seed=i)) for i in range(4)]
    yield node(
        "BatchNormalization", Rows(3, 4), *statistics, outputs=3, training_mode=1, momentum=0.7, **ALONE
    )
    yield node(
        "BatchNormalization", Rows(3, 4), *[abs(normal(3, 4, seed=i)) for i in range(4)], spatial=0, opset=7
    )
    yield node("LayerNormalization", Rows(8), normal(8), stash_type=TensorProto.DOUBLE)


def experimental_cases():
    image, old = Rows(3, 5, 6), {"opset": 8}
    for operator in "Affine", "ScaledTanh", "ParametricSoftplus":
        yield node(operator, image, alpha=1.5, beta=-0.7, **old)
    yield node("Scale", image, scale=2.5, **old)
    yield node("ImageScaler", image, scale=0.5, bias=[1.0, 2.0, -3.0], **old)
    yield node("Crop", image, border=[1, 2, 3, 0], **old)
    yield node("Crop", image, border=[2, 1, 0, 0], scale=[3, 4], **old)
    yield node("DynamicSlice", image, ints(1, -4), ints(9, -1), ints(1, 3), **old)


def other_cases():
    for side in 1, 2, 7:
        yield node("Det", Rows(2, side, side))
        yield node("Inverse", Rows(side, side, dtype=np.float64), **MICROSOFT)
    yield node("Det", whole(20, 3, 3, dtype=np.float32))
    for dtype, exclusive, reverse in product((np.float32, np.int64), (0, 1), (0, 1)):
        yield node(
            "CumProd", Rows(5, 3, dtype=dtype), np.int64(1), exclusive=exclusive, reverse=reverse, opset=26
        )
    yield node("CumProd", Rows(3), np.int32(0), opset=26, **ALONE)
    for dtype, to in (np.float32, "INT32"), (np.int8, "UINT8"), (np.float64, "UINT64"), (np.float16, "INT16"):
        yield node("BitCast", Rows(4, dtype=dtype), to=getattr(TensorProto, to), opset=26)
    yield node("BitCast", Rows(4, dtype=np.uint16, low=0, high=30000), to=TensorProto.FLOAT16, opset=26)
    yield node("TensorScatter", Rows(2, 6, 3), Rows(2, 2, 3), indices(low=0, high=5), opset=24)
    yield node(
        "TensorScatter", Rows(6, 3), Rows(4, 3), indices(low=0, high=20), mode="circular", axis=1, opset=24
    )
    yield node(
        "TensorScatter", indices(2, 5, low=0, high=9), indices(2, 1, low=9, high=19), axis=-1, opset=24
    )
    for dtype in np.uint8, np.int8, np.int32:
        yield node(
            "Resize", Rows(2, 4, 6, dtype=dtype, low=0, high=120), None, floats(1, 1, 2, 0.5), mode="linear"
        )


def old_scan(name, lengths, directions):
    text = f"""(float[N,2] start, float[N,4,2] x, int64[N] lengths) => (float[N,2] last, float[N,4,2] sums) {{
        [tested] last, sums = Scan<num_scan_inputs=1, directions=[{directions}],
            body=step (float[2] a, float[2] b) => (float[2] c, float[2] d) {{
                c = Add(a, b)  d = Neg(c) }}>({lengths}, start, x) }}"""
    requests = [{"start": normal(n, 2), "x": normal(n, 4, 2), "lengths": ints(2, 4, 1)[:n]} for n in (1, 3)]
    return NodeCase(name, model_from_text(text, opset=8), requests, calls=2)


CASES = [
    *unique_cases(),
    *loss_cases(),
    *stateful_cases(),
    *normalization_cases(),
    *experimental_cases(),
    *other_cases(),
    old_scan("scan-whole", '""', 0),
    old_scan("scan-short", "lengths", 0),
    old_scan("scan-backwards", "lengths", 1),
]


@pytest.fixture(scope="module")
def suite():
    with Suite(CASES, PROFILED) as server:
        yield server


def test_answers_are_onnxruntimes(suite, case):
    suite.check_against_onnxruntime(case)


def test_a_batch_keeps_the_bits_and_stacks_as_declared(suite, case):
    check_batch(suite, case)


@pytest.mark.parametrize(
    ("prefix", "name", "message"),
    [
        ("NegativeLogLikelihoodLoss", "in1", "1000"),
        ("SoftmaxCrossEntropyLoss", "in1", "1000"),
        ("TensorScatter", "in2", "2 tokens at index 1000 do not fit in a cache of 6"),
        ("scan-short", "lengths", "has length 1000; expected 1 to 4"),
    ],
)
def test_a_bad_index_is_refused(suite, prefix, name, message):
    case = next(case for case in CASES if case.name.startswith(prefix))
    request = case.requests[0]
    with pytest.raises(InferError, match=message) as refusal:
        suite.infer(case.name, request | {name: np.full_like(request[name], 1000)})
    assert refusal.value.status == 400


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_vectors_give_the_same_answers(isa):
    vectorised = [case for case in CASES if case.name.startswith("LinearAttention")]
    with Suite(vectorised, {"engine.isa": isa}) as server:
        for case in vectorised:
            server.check_against_onnxruntime(case)


def test_unique_takes_nans_as_one_value_and_nothing_as_nothing():
    model = model_from_text("(float[N] x) => (float[K] y, int64[K] n) { y, first, inverse, n = Unique(x) }")
    x = floats(np.nan, 2, -np.inf, np.nan, 2, 0)
    values, counts = np.unique(x, return_counts=True)
    with Server({"model": model}) as server:
        assert_same_bits(server.infer("model", {"x": x}), {"y": values, "n": counts})
        assert_same_bits(server.infer("model", {"x": floats()}), Oracle(model)({"x": floats()}))


def test_unique_refuses_more_empty_slices_than_it_may_sort():
    model = model_from_text("(float[N,M] x) => (float[K,M] y) { y = Unique<axis=0>(x) }")
    with (
        Server({"model": model}) as server,
        pytest.raises(InferError, match=r"413: .*sorting 1000000000000 slices"),
    ):
        server.infer("model", {"x": np.zeros((10**12, 0), np.float32)})


def test_a_folded_training_normalization_keeps_its_epsilon(serve):
    model = model_from_text(
        """(float[2,3] x) => (float[2,3] y) {
            n, a, b = BatchNormalization<training_mode=1, epsilon=0.5>(c, v, v, m, s)  y = Add(x, n) }""",
        {"c": normal(2, 3), "v": normal(3), "m": normal(3, seed=1), "s": abs(normal(3, seed=2))},
    )
    request = {"x": normal(2, 3, seed=1)}

    assert_close(serve({"m": model}).infer("m", request), Oracle(model, optimise=False)(request))
