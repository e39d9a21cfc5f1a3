"""NaN, infinities, no-data values and division by zero: the table in docs/kernels.md."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tools.harness import Case, InferError, Oracle, assert_close, assert_same_bits, model_from_text, normal

FILTERS = normal(64, 64, 3, 3) / 80
ENDS = np.array([[-np.inf], [-2], [3], [np.inf], [np.nan]], np.float32)


def on_rows(name, body, x, constants=None, kind="float", outputs=None):
    axes = ",".join("?" * x.ndim)
    outputs = outputs or f"{kind}[{axes}] y"
    model = model_from_text(f"({kind}[{axes}] x) => ({outputs}) {{ {body} }}", constants)
    return Case(name, model, [{"x": x}])


def image_with(value):
    x = normal(1, 64, 16, 16)
    x[0, :, 0, 0] = x[0, 5, 9, 6] = value
    return {"x": x}


CONV = Case(
    "conv",
    on_rows("", "y = Conv<pads=[1,1,1,1]>(x, w)", normal(1, 1, 1, 1), {"w": FILTERS}).model,
    [image_with(value) for value in (0, np.nan, np.inf, 1e9, -9999, np.finfo(np.float32).min)],
)
ONE = {"one": np.float32(1), "w": np.ones((1, 1), np.float32)}
CLIPS = [
    on_rows("no_min", "y = Clip(x, , one)", ENDS, ONE),
    on_rows("no_max", "y = Clip(x, one)", ENDS, ONE),
    on_rows("no_bounds", "y = Clip(x)", ENDS),
    on_rows("doubles", "y = Clip(x)", ENDS.astype(np.float64), kind="double"),
    on_rows("fused_no_min", "p = MatMul(x, w) y = Clip(p, , one)", ENDS, ONE),
    on_rows("fused_no_max", "p = MatMul(x, w) y = Clip(p, one)", ENDS, ONE),
]
DIVISIONS = [
    Case(
        name,
        model_from_text(f"(int64[?] x, int64[?] by) => (int64[?] y) {{ y = {op}(x, by) }}"),
        [{"x": np.array([7, -7]), "by": np.array(by)} for by in ([2, 256], [3, 0], [-4, 1])],
    )
    for name, op in [("div", "Div"), ("mod", "Mod"), ("fmod", "Mod<fmod=1>")]
]
POOL = on_rows(
    "pool",
    "y, at = MaxPool<kernel_shape=[2], strides=[2]>(x)",
    np.array([[[1, np.nan, np.nan, 2, 3, 4, np.nan, np.nan]]], np.float32),
    outputs="float[?,?,?] y, int64[?,?,?] at",
)
LIMITS = [
    on_rows("gelu", "y = Gelu(x)", ENDS),
    on_rows("swish", "s = Sigmoid(x) y = Mul(x, s)", ENDS),
]
MEAN = on_rows("mean", "y = ReduceMean(x, axes)", normal(2, 0), {"axes": np.array([1])})
CASES = [CONV, *CLIPS, *DIVISIONS, POOL, *LIMITS, MEAN]


def test_a_no_data_pixel_changes_only_the_outputs_whose_windows_hold_it(suite):
    is_reached = np.zeros((16, 16), bool)
    is_reached[:2, :2] = is_reached[8:11, 5:8] = True
    padded = np.pad(CONV.requests[0]["x"][0].astype(np.float64), [(0, 0), (1, 1), (1, 1)])
    expected = np.einsum("cyxij,ocij->oyx", sliding_window_view(padded, (3, 3), (1, 2)), FILTERS)

    answers = suite.alone(CONV)

    for answer in answers:
        np.testing.assert_allclose(answer["y"][0][:, ~is_reached], expected[:, ~is_reached], atol=1e-5)
    assert np.isnan(answers[1]["y"][0][:, is_reached]).all()
    assert np.isinf(answers[2]["y"][0, :, 8:11, 5:8]).all()
    suite.check_together_against_alone(CONV)


@pytest.mark.parametrize("case", CLIPS, ids=lambda case: case.name)
def test_a_missing_bound_of_clip_is_the_last_finite_value(suite, case):
    (answer,) = suite.alone(case)

    assert_close(answer, Oracle(case.model)(case.requests[0]), 0)
    assert np.isfinite(answer["y"][:4]).all()


@pytest.mark.parametrize("case", DIVISIONS, ids=lambda case: case.name)
def test_dividing_an_integer_by_zero_fails_that_request_alone(suite, case):
    first, refused, last = suite.together(case)

    with pytest.raises(InferError, match="400: .*an integer is divided by 0"):
        refused.outputs()
    assert_same_bits(first.outputs(), Oracle(case.model)(case.requests[0]))
    assert_same_bits(last.outputs(), Oracle(case.model)(case.requests[2]))


def test_a_max_pool_gives_a_windows_first_nan_and_its_place(suite):
    (answer,) = suite.alone(POOL)

    np.testing.assert_array_equal(answer["y"].ravel(), [np.nan, np.nan, 4, np.nan])
    assert answer["at"].ravel().tolist() == [1, 2, 5, 6]


@pytest.mark.parametrize("case", LIMITS, ids=lambda case: case.name)
def test_an_activation_gives_its_limit_at_an_infinity(suite, case):
    (answer,) = suite.alone(case)

    np.testing.assert_array_equal(answer["y"][[0, 3, 4], 0], [0, np.inf, np.nan])


def test_the_mean_of_nothing_is_nan(suite):
    (answer,) = suite.alone(MEAN)

    np.testing.assert_array_equal(answer["y"], np.full((2, 1), np.nan, np.float32), strict=True)


def test_every_half_widens_exactly(serve):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    server = serve({"m": model_from_text("(float16[N] x) => (float[N] y) { y = Cast<to=1>(x) }")})

    y = server.infer("m", {"x": halves})["y"]

    np.testing.assert_array_equal(y, halves.astype(np.float32))
    assert (np.signbit(y) == np.signbit(halves))[~np.isnan(halves)].all()
