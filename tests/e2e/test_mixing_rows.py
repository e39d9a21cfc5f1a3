"""Models that joining requests along axis 0 would answer wrongly, or refuse."""

import numpy as np
import pytest

from tools.harness import Case, Suite, assert_same_bits, model_from_text, normal

ROWS = [{"x": normal(rows, 6, seed=seed) * np.float32(1 + seed)} for seed, rows in enumerate([3, 1, 3, 7, 2])]


def over_rows(name, output, body, constants=None):
    return Case(name, model_from_text(f"(float[N,6] x) => ({output} y) {{ {body} }}", constants), ROWS)


CASES = [
    over_rows("mean", "float[6]", "y = ReduceMean<keepdims=0>(x, first)", {"first": np.array([0])}),
    over_rows("centre", "float[N,6]", "m = ReduceMean(x, first)\ny = Sub(x, m)", {"first": np.array([0])}),
    over_rows("softmax", "float[N,6]", "y = Softmax<axis=0>(x)"),
    over_rows("covariance", "float[6,6]", "y = Gemm<transA=1>(x, x)"),
    over_rows("weights_on_the_left", "float[2,N]", "y = Gemm<transB=1>(w, x)", {"w": normal(2, 6)}),
    over_rows(
        "data_dependent",
        "float[K]",
        "p = Greater(x, z)\nn = NonZero(p)\ni = Transpose(n)\ng = GatherND(x, i)\ny = Tanh(g)",
        {"z": np.float32(0)},
    ),
    over_rows(
        "dynamic_scale", "float[N,6]", "q, s, z = DynamicQuantizeLinear(x)\ny = DequantizeLinear(q, s, z)"
    ),
    Case(
        "fixed_at_one",
        model_from_text(
            "(float[1,2,3] x) => (float[1,4] y) { flat = Reshape(x, to)\ny = MatMul(flat, w) }",
            {"to": np.array([1, 6]), "w": normal(6, 4)},
        ),
        [{"x": normal(1, 2, 3, seed=seed)} for seed in range(5)],
    ),
]


def test_each_request_gets_what_it_would_alone(suite, case):
    suite.check(case)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_every_computed_nan_has_the_same_bits(serve, dtype):
    """Where two NaNs meet, the one that survives depends on the loop that the element falls in."""
    kind = {np.float16: "float16", np.float32: "float", np.float64: "double"}[dtype]
    model = model_from_text(f"({kind}[N,3] x) => ({kind}[N,3] y) {{ z = Neg(x)  y = Add(x, z) }}")
    server = serve({"m": model}, {"batching.max_delay": "20ms"})
    requests = [
        {"x": np.full((rows, 3), np.copysign(np.nan, sign), dtype)} for rows in (1, 2, 7) for sign in (1, -1)
    ]

    for inputs, reply in zip(requests, server.infer_at_once("m", requests), strict=True):
        assert_same_bits(reply.outputs(), {"y": np.full(inputs["x"].shape, np.nan, dtype)})


@pytest.mark.parametrize("mode", ["batched", "sequential", "inplace"])
def test_every_mode_gives_the_same_bits(suite, mode):
    with Suite(CASES, {"batching.mode": mode, "server.threads": 3}) as other:
        for case in CASES:
            replies = other.infer_at_once(case.name, case.requests)
            for reply, alone in zip(replies, suite.alone(case), strict=True):
                assert_same_bits(reply.outputs(), alone)
