"""Causal, windowed and masked attention: the specification's answers, in memory linear in the length."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from support.cases.nn_operators import MICROSOFT, one
from support.warm_up import write_warm_up
from tools.harness import (
    Case,
    InferError,
    Oracle,
    Suite,
    assert_close,
    assert_same_bits,
    model_from_text,
    normal,
    write_repository,
)
from tools.harness.gpu import GpuServer

# Queries and keys. The kernels take 48, 64 and 256 queries at a time.
LENGTHS = [(1, 7), (50, 50), (270, 290), (70, 9)]
CAUSAL = {"is_causal": 1}
WINDOW = {"left_window_size": 37, "right_window_size": 5}
SLIDING = CAUSAL | {"left_window_size": 20}


def operands(queries, keys):
    return {"q": (2, 4, queries, 5), "k": (2, 2, keys, 5), "v": (2, 2, keys, 35)}


def padding(_, keys):
    """On the left, so that under a causal flag the first queries see nothing."""
    return {"m": (np.arange(keys) >= np.array([[0], [keys // 3]])).reshape(2, 1, 1, keys)}


def past(*_):
    return {"pk": (2, 2, 33, 5), "pv": (2, 2, 33, 35)}


def counts(_, keys):
    return {"n": np.array([keys, keys // 2])}


def operator(name, inputs="", more=lambda *_: {}, outputs="y", dtype=np.float32, **attributes):
    shapes = [operands(*size) | more(*size) for size in LENGTHS]
    case = one(name, "Attention", "q,k,v" + inputs, shapes, None, outputs, 25, dtype, **attributes)
    return Case(name, case.model, case.requests, 1e-5 if dtype == np.float32 else 1e-7)


FORMS = {
    "causal": CAUSAL,
    "window": WINDOW,
    "left_only": {"left_window_size": 0},
    "capped": SLIDING | {"softcap": 1.5},
    "padded": CAUSAL | {"inputs": ",m", "more": padding},
    "added_mask": WINDOW | {"inputs": ",m", "more": lambda queries, keys: {"m": (4, queries, keys)}},
    "short_mask": {"inputs": ",m", "more": lambda queries, keys: {"m": (queries, keys - 3)}},
    "one_key_mask": {"inputs": ",m", "more": lambda queries, _: {"m": (1, 1, queries, 1)}},
    "past": SLIDING | {"inputs": ",,pk,pv", "more": past, "outputs": "y,ak,av"},
    "counts": {"inputs": ",,,,n", "more": counts},
    "counts_sliding": SLIDING | {"inputs": ",m,,,n", "more": lambda *size: padding(*size) | counts(*size)},
} | {
    f"scores_{mode}": SLIDING
    | {"inputs": ",m,,,n", "more": lambda queries, keys: {"m": (queries, keys - 1)} | counts(queries, keys)}
    | {"outputs": "y,,,s", "qk_matmul_output_mode": mode, "softcap": 2.0 * (mode > 0)}
    for mode in range(4)
}
OPERATORS = [
    operator(f"{name}_{dtype.__name__}", dtype=dtype, **form)
    for name, form in FORMS.items()
    for dtype in (np.float32, np.float64)
]


def unidirectional(name, op, inputs, shapes, constants=None):
    return one(name, op, inputs, shapes, constants, domain=MICROSOFT, num_heads=2, unidirectional=1)


def tokens(length, mask):
    return {"x": (2, length, 8), "m": np.array(mask, np.int32)}


PROJECTION = {"w": (8, 24), "b": (24,)}
FOR_ONNXRUNTIME = [
    one("causal", "Attention", "q,k,v", [operands(*size) for size in LENGTHS], opset=23, **CAUSAL),
    one(
        "causal_counts",
        "Attention",
        "q,k,v,,,,n",
        [operands(n, 2 * n) | counts(n, 2 * n) for n in (3, 60)],
        opset=24,
        **CAUSAL,
    ),
    one(
        "causal_rank_3",
        "Attention",
        "x,x,x",
        [(2, 60, 12), (1, 3, 12)],
        opset=23,
        q_num_heads=3,
        kv_num_heads=3,
        **CAUSAL,
    ),
    unidirectional("lengths", "Attention", "x,w,b,m", [tokens(n, [n, n // 2]) for n in (5, 110)], PROJECTION),
    unidirectional("ranges", "Attention", "x,w,b,m", [tokens(n, [n, 4, 0, 0]) for n in (5, 60)], PROJECTION),
    unidirectional(
        "flags_and_bias",
        "Attention",
        "x,w,b,m,,a",
        [tokens(n, np.arange(n) < [[n], [3]]) | {"a": (1, 2, n, n)} for n in (5, 60)],
        PROJECTION,
    ),
    unidirectional(
        "separate",
        "MultiHeadAttention",
        "q,k,v",
        [{"q": (2, n, 8), "k": (2, keys, 8), "v": (2, keys, 6)} for n, keys in [(60, 60), (1, 5)]],
    ),
]
CASES = OPERATORS + FOR_ONNXRUNTIME


def expected(case, inputs):
    if any(case is other for other in FOR_ONNXRUNTIME):
        return Oracle(case.model)(inputs)
    if "m" in inputs:  # the reference would take a mask's one row for that of the only query
        mask = inputs["m"]
        inputs = inputs | {
            "m": np.broadcast_to(mask, (*mask.shape[:-2], inputs["q"].shape[2], mask.shape[-1]))
        }
    reference = ReferenceEvaluator(case.model)
    return dict(zip(reference.output_names, reference.run(None, inputs), strict=True))


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    folder = write_repository(tmp_path_factory.mktemp("models"), {case.name: case.model for case in CASES})
    for case in CASES:
        write_warm_up(folder / case.name, case.requests[0])
    with GpuServer(folder) as server:
        yield server


@pytest.fixture(scope="module")
def many_threads():
    with Suite(CASES, {"server.threads": 5}) as server:
        yield server


def test_the_answer_is_the_references(suite, case):
    for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
        assert_close(answer, expected(case, inputs), case.tolerance)


def test_the_gpu_gives_it_too(on_gpu, case):
    inputs = case.requests[1]

    assert_close(on_gpu.infer(case.name, inputs), expected(case, inputs), case.tolerance)


@pytest.mark.threaded
def test_neither_the_batch_nor_the_threads_change_a_bit(suite, many_threads, case):
    for answer, reply in zip(suite.alone(case), many_threads.together(case), strict=True):
        assert_same_bits(reply.outputs(), answer)


def named(name):
    return next(case for case in CASES if case.name == name)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("where", "size"), [("suite", 2), ("on_gpu", 1)])
@pytest.mark.parametrize(("operand", "value"), [("k", np.nan), ("v", np.nan), ("v", np.inf)])
def test_a_key_outside_the_window_stays_hidden(request, where, size, dtype, operand, value):
    case, key = named(f"window_{dtype}"), 44
    clean = case.requests[size]
    spoilt = clean[operand].copy()
    spoilt[:, :, key] = value

    y = request.getfixturevalue(where).infer(case.name, clean | {operand: spoilt})["y"]

    distance = key - np.arange(y.shape[2])
    sees_it = (distance >= -WINDOW["left_window_size"]) & (distance <= WINDOW["right_window_size"])
    assert not np.isfinite(y[:, :, sees_it]).any()
    assert_close({"y": y[:, :, ~sees_it]}, {"y": expected(case, clean)["y"][:, :, ~sees_it]}, case.tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("where", ["suite", "on_gpu"])
def test_what_lies_past_an_examples_keys_is_not_read(request, where, dtype):
    case = named(f"counts_{dtype}")
    clean = case.requests[1]
    spoilt = {name: clean[name].copy() for name in "kv"}
    for operand in spoilt.values():
        operand[1, :, clean["n"][1] :] = np.nan

    answer = request.getfixturevalue(where).infer(case.name, clean | spoilt)

    assert_close(answer, expected(case, clean), case.tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("where", ["suite", "on_gpu"])
def test_a_query_whose_keys_are_all_masked_gives_zeros_even_if_it_is_nan(request, where, dtype):
    case = named(f"padded_{dtype}")
    inputs = case.requests[1] | {"q": case.requests[1]["q"].copy()}
    inputs["q"][1, :, 2] = np.nan

    answer = request.getfixturevalue(where).infer(case.name, inputs)

    assert not answer["y"][1, :, 2].any()
    assert_close(answer, expected(case, inputs), case.tolerance)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("where", ["suite", "on_gpu"])
def test_key_counts_out_of_range_leave_no_key_in_the_window(request, where, dtype):
    case = named(f"counts_sliding_{dtype}")

    y = request.getfixturevalue(where).infer(
        case.name, case.requests[1] | {"n": np.array([2**63 - 1, -(2**63)])}
    )

    assert not y["y"].any()


SPELLED_OUT = "t = Transpose<perm=[0,1,3,2]>(x) p = MatMul(x, t) {} a = Softmax(s) y = MatMul(a, x)"
ROW = "r = ReduceMax(x, last) c = Transpose<perm=[0,1,3,2]>(r)"
UNIDIRECTIONAL = "com.microsoft.MultiHeadAttention<num_heads=1, unidirectional=1>"
# Each takes x of [1, 1, length, 2].
LONG = {
    "causal": "y = Attention<is_causal=1>(x, x, x)",
    "window": "y = Attention<left_window_size=9, right_window_size=9>(x, x, x)",
    "capped_and_padded": f"{ROW} m = Less(c, one) y = Attention<is_causal=1, softcap=2.0>(x, x, x, m)",
    "with_past": "y, k, v = Attention<is_causal=1, left_window_size=99>(x, x, x, , x, x)",
    "with_counts": "n = Shape<start=2, end=3>(x) y = Attention<is_causal=1>(x, x, x, , , , n)",
    "short_mask": f"{ROW} y = Attention(x, x, x, r)",
    "float64": "d = Cast<to=11>(x) e = Attention<is_causal=1, left_window_size=9>(d, d, d) y = Cast<to=1>(e)",
    "float16": "d = Cast<to=10>(x) e = Attention<is_causal=1>(d, d, d) y = Cast<to=1>(e)",
    "mask_of_queries": f"{ROW} {SPELLED_OUT.format('s = Add(p, r)')}",
    "masks_that_cross": f"{ROW} {SPELLED_OUT.format('u = Add(p, r) s = Add(u, c)')}",
    "fill_that_crosses": f"{ROW} h = Less(r, one) "
    + SPELLED_OUT.format("u = Add(p, c) s = Where(h, lowest, u)"),
    "nan_under_a_fill": "l = Log(x) t = Transpose<perm=[0,1,3,2]>(x) p = MatMul(l, t) "
    f"{ROW} h = Less(c, one) s = Where(h, lowest, p) a = Softmax(s) y = MatMul(a, x)",
    "no_heads": "z = Squeeze(x) t = Transpose(z) p = MatMul(z, t) a = Softmax(p) y = MatMul(a, z)",
    "unidirectional": f"z = Squeeze(x, first) y = {UNIDIRECTIONAL}(z, z, z)",
}
CONSTANTS = {"first": [0], "last": [-1], "one": np.float32(1), "lowest": np.finfo(np.float32).min}


def long_model(nodes):
    return model_from_text(f"(float[1,1,L,2] x) => (y) {{ {nodes} }}", CONSTANTS, opset=25)


@pytest.mark.heavy
@pytest.mark.parametrize("name", LONG)
def test_peak_memory_is_linear_in_the_length(serve, name):
    server = serve({"m": long_model(LONG[name])})
    server.infer("m", {"x": normal(1, 1, 300, 2)})
    before = server.resident_bytes("VmHWM")

    for length in (3_000, 12_000):
        server.infer("m", {"x": normal(1, 1, length, 2)})

        # Even one byte for each score would take 12,000 for each position.
        assert server.resident_bytes("VmHWM") - before < length * 4_000 + (4 << 20)


@pytest.mark.heavy
def test_causal_attention_has_no_limit_of_its_own_on_the_length(serve):
    x = normal(1, 1, 20_000, 2)

    y = serve({"m": long_model(LONG["causal"])}).infer("m", {"x": x})["y"]

    for query in (0, 16_384, 19_999):
        seen = x[0, 0, : query + 1].astype(np.float64)
        weights = np.exp(seen @ seen[-1] / np.sqrt(2))
        np.testing.assert_allclose(y[0, 0, query], weights @ seen / weights.sum(), atol=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("nodes", "share"),
    [
        ("z = Attention(x, x, x)", 1),
        ("z = Attention<is_causal=1>(x, x, x)", 1 / 2),
        (f"z = Attention<is_causal=1, left_window_size={2**22}>(x, x, x)", 3 / 8),
        (f"u = Squeeze(x, first) z = {UNIDIRECTIONAL}(u, u, u)", 1 / 2),
    ],
    ids=["full", "causal", "sliding", "unidirectional"],
)
def test_only_the_keys_that_are_seen_count_as_work(serve, nodes, share):
    length = 2**23
    body = f"x = ConstantOfShape(size) {nodes} y = ReduceSum(z)"
    server = serve({"m": model_from_text(f"(int64[4] size) => (y) {{ {body} }}", CONSTANTS, opset=25)})

    with pytest.raises(InferError, match=r"413: .* operations") as refusal:
        server.infer("m", {"size": np.array([1, 1, length, 2])})

    needed = float(re.search(r"needs (\S+) operations", str(refusal.value))[1])
    assert needed == pytest.approx(share * 8 * length**2, rel=0.03)
