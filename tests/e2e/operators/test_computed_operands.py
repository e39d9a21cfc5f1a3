"""Products and convolutions whose weights come with the request, and pools and picks of its planes."""

import random

import numpy as np
import pytest

from tools.harness import Case, Server, Suite, model_from_text, normal


def case(name, body, **shapes):
    """The first input has a free first axis."""
    rest = "".join(f", float{list(shape)} {key}" for key, shape in shapes.items() if key != "x")
    text = f"(float[N,{','.join(map(str, shapes['x']))}] x{rest}) => (y) {{ {body} }}"
    requests = [
        {
            key: normal(*[rows] * (key == "x"), *shape, seed=rows + i)
            for i, (key, shape) in enumerate(shapes.items())
        }
        for rows in (1, 2)
    ]
    return Case(name, model_from_text(text), requests)


def convolution(seed):
    rng = random.Random(seed)
    axes = rng.choice([1, 2, 2])
    groups, inputs, outputs = rng.choice([(9, 1, 1), (35, 1, 1), (1, 9, 17), (1, 2, 1), (3, 4, 5)])
    window = [rng.choice([2, 3, 3, 5]) if seed % 3 else 1 for _ in range(axes)]
    is_plain = seed % 2 == 0
    attributes = {
        "group": groups,
        "strides": [1 if is_plain else rng.randint(1, 2) for _ in window],
        "dilations": [1 if is_plain else rng.randint(1, 2) for _ in window],
        "pads": [size // 2 if is_plain else rng.randint(0, 2) for size in window * 2],
    }
    listed = ", ".join(f"{key}={value}" for key, value in attributes.items())
    image = [1100] if axes == 1 else [rng.choice([9, 50]), 51]
    shapes = {
        "x": [groups * inputs, *image],
        "w": [groups * outputs, inputs, *window],
        "b": [groups * outputs],
    }
    return case(f"conv_{seed}", f"y = Conv<{listed}>(x, w, b)", **shapes)


def pool(seed):
    rng = random.Random(seed)
    window = [rng.randint(2, 3) for _ in range(rng.choice([1, 2, 2]))]
    strides, pads = [rng.randint(1, 2) for _ in window], [rng.randint(0, 1) for _ in window * 2]
    op = rng.choice(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
    body = f"y = {op}kernel_shape={window}, strides={strides}, pads={pads}>(x)"
    return case(
        f"pool_{seed}", body, x=[rng.choice([16, 33, 70]), *(rng.choice([3, 14, 49]) for _ in window)]
    )


CASES = [
    *map(convolution, range(30)),
    *map(pool, range(12)),
    case("broadcast", "y = MatMul(x, w)", x=[1, 9, 20], w=[3, 20, 70]),
    case("left", "y = MatMul(w, x)", x=[20, 140], w=[5, 20]),
    case("einsum", 'y = Einsum<equation="nld,dhk->nlhk">(x, w)', x=[7, 20], w=[20, 3, 5]),
]
BEST = [(count, largest, axis) for count in (1, 5, 24) for largest in (0, 1) for axis in (0, 1)]


@pytest.fixture(scope="module")
def suite():
    with Suite(CASES) as server:
        yield server


@pytest.mark.parametrize("chosen", CASES, ids=lambda chosen: chosen.name)
def test_it_matches_onnxruntime_and_has_the_same_bits_together(suite, chosen):
    suite.check(chosen)


def test_a_few_of_the_best_floats_come_in_a_stable_order_with_nan_highest():
    models = {
        f"top_{count}_{largest}_{axis}": model_from_text(
            f"(float[N,M] x) => (v, i) {{ v, i = TopK<axis={axis}, largest={largest}>(x, k) }}",
            {"k": np.array([count])},
        )
        for count, largest, axis in BEST
    }
    x = (normal(24, 203) * 3).round()
    x[::5, ::50], x[1::7, 3::60], x[2], x[3] = np.nan, np.inf, -np.inf, np.nan
    keys = np.nan_to_num(x, nan=2e9, posinf=1e9, neginf=-1e9)

    with Server(models) as server:
        for name, (count, largest, axis) in zip(models, BEST, strict=True):
            expected = np.argsort(-keys if largest else keys, axis, kind="stable").take(range(count), axis)
            np.testing.assert_array_equal(server.infer(name, {"x": x})["i"], expected)


def test_negative_indices_may_follow_rows_that_have_none():
    model = model_from_text("(float[N,M] x, int64[N,K] i) => (y) { y = GatherElements<axis=1>(x, i) }")
    x, indices = normal(5, 9), np.random.default_rng(0).integers(0, 9, (5, 300))
    indices[2, 7] = -9

    with Server({"m": model}) as server:
        answer = server.infer("m", {"x": x, "i": indices})

    np.testing.assert_array_equal(answer["y"], np.take_along_axis(x, indices, 1))
