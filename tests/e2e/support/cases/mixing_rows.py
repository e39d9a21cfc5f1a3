"""Models whose rows depend on each other."""

import numpy as np

from tools.harness import Case, model_from_text, normal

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
