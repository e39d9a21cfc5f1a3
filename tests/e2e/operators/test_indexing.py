"""Gathers, scatters and ops along an axis, at the sizes where they change their method."""

import itertools

import numpy as np

from tools.harness import DTYPES, Case, model_from_text, normal

RANDOM = np.random.default_rng(0)
TYPES = {"float": "FP32", "double": "FP64", "int32": "INT32", "int64": "INT64", "uint8": "UINT8"}


def numbers(kind, *shape):
    return RANDOM.integers(1, 4, shape).astype(DTYPES[TYPES[kind]])


def indices(shape, extent):
    """Most rows repeat one index, as exporters write a choice of rows."""
    chosen = RANDOM.integers(-extent, extent, shape)
    return np.where(RANDOM.random((*shape[:-1], 1)) < 0.8, chosen[..., :1], chosen)


def scatter(kind, reduction, axis):
    text = f'y = ScatterElements<axis={axis}, reduction="{reduction}">(x, i, u)'
    model = model_from_text(
        f"({kind}[N,A,B] x, int64[N,C,D] i, {kind}[N,C,D] u) => (y) {{ {text} }}", opset=18
    )
    requests = [
        {
            "x": numbers(kind, 2, 30, width + 1),
            "i": indices((2, 20, width), min(30, width)),
            "u": numbers(kind, 2, 20, width),
        }
        for width in (3, 8, 32, 45, 512)[: 2 if reduction == "mul" else None]
    ]
    return Case(f"scatter_{kind}_{reduction}_{axis}", model, requests)


def gather_elements(axis):
    model = model_from_text(
        f"(float[N,A,B] x, int32[N,C,D] i) => (y) {{ y = GatherElements<axis={axis}>(x, i) }}"
    )
    requests = [
        {"x": normal(2, 30, width + 1), "i": indices((2, 25, width), min(30, width)).astype(np.int32)}
        for width in (1, 7, 8, 64, 600)
    ]
    return Case(f"gather_elements_{axis}", model, requests)


def gather(count):
    model = model_from_text(
        "(uint8[N,20,B] x) => (y) { y = Gather<axis=1>(x, i) }", {"i": indices((count, 1), 20)}
    )
    sizes = (1, 4, 12, 15, 16, 17, 48, 256, 257)
    return Case(
        f"gather_{count}", model, [{"x": RANDOM.integers(0, 256, (3, 20, size), np.uint8)} for size in sizes]
    )


def along(name, text):
    model = model_from_text(
        f"(float[N,A,B] x) => (y) {{ y = {text} }}", {"one": np.array(1), "axes": np.array([1])}, 18
    )
    shapes = [(300, 2, 1), (1, 12, 1), (257, 13, 1), (2, 128, 8), (2, 129, 8), (1, 5, 300), (3, 4, 7)]
    return Case(name, model, [{"x": normal(*shape)} for shape in shapes])


def top(kind, largest, count):
    text = f"y, i = TopK<axis=1, largest={largest}>(x, k)"
    model = model_from_text(f"({kind}[N,A,B] x) => (y, i) {{ {text} }}", {"k": np.array([count])})
    spread = [
        normal(2, 100, 1) * 1e4,
        normal(1, 500, 3) * 100,
        np.round(normal(1, 300, 1)),
        np.zeros((1, 100, 1)),
    ]
    return Case(
        f"top_{kind}_{largest}_{count}", model, [{"x": x.astype(DTYPES[TYPES[kind]])} for x in spread]
    )


CASES = [
    *(top(*choice) for choice in itertools.product(["float", "double", "int64"], [0, 1], [47, 100])),
    *(
        scatter(kind, reduction, axis)
        for kind, reduction, axis in itertools.product(TYPES, ["none", "add", "mul", "max", "min"], [1, 2])
        if kind == "float" or (axis == 1 and reduction in {"add", "min"})
    ),
    gather_elements(1),
    gather_elements(2),
    gather(1),
    gather(30),
    along("softmax", "Softmax<axis=1>(x)"),
    along("log_softmax", "LogSoftmax<axis=1>(x)"),
    along("cumsum", "CumSum<exclusive=1, reverse=1>(x, one)"),
    along("sum", "ReduceSum(x, axes)"),
    along("min", "ReduceMin(x, axes)"),
    along("argmax", "ArgMax<axis=1>(x)"),
]


def test_operator(suite, case):
    suite.check(case)
