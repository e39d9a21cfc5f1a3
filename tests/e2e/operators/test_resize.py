"""Resize against the specification's formulas in exact arithmetic."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest

from tools.harness import Oracle, Server, assert_close, model_from_text, normal

HALF = Fraction(1, 2)
START, END = Fraction(1, 10), Fraction(6, 5)
OUTSIDE = -1


def symmetric(i, size, resized, scale):
    return size * HALF * (1 - resized / (scale * size)) + (i + HALF) / scale - HALF


def cropped(i, size, resized, _):
    part = START + i * (END - START) / (resized - 1) if resized > 1 else (START + END) / 2
    return part * (size - 1) if part * (size - 1) <= size - 1 else None


TRANSFORMS = {
    "half_pixel": lambda i, _size, _resized, scale: (i + HALF) / scale - HALF,
    "half_pixel_symmetric": symmetric,
    "pytorch_half_pixel": lambda i, _size, resized, scale: (i + HALF) / scale - HALF if resized > 1 else 0,
    "align_corners": lambda i, size, resized, _scale: Fraction(i * (size - 1), max(resized - 1, 1)),
    "asymmetric": lambda i, _size, _resized, scale: i / scale,
    "tf_half_pixel_for_nn": lambda i, _size, _resized, scale: (i + HALF) / scale,
    "tf_crop_and_resize": cropped,
}
ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def nearest(transform, given):
    """Has an output for each nearest_mode. `given` is "sizes" or "scales"."""
    operands = "x, roi, , given" if given == "sizes" else "x, roi, given"
    nodes = (
        f'{mode} = Resize<coordinate_transformation_mode="{transform}", nearest_mode="{mode}", '
        f"extrapolation_value={OUTSIDE}.0>({operands})"
        for mode in ROUNDINGS
    )
    inputs = f"float[?] x, {'int64' if given == 'sizes' else 'float'}[1] given"
    outputs = ", ".join(f"float[?] {mode}" for mode in ROUNDINGS)
    roi = np.array([START, END], np.float32)
    return model_from_text(f"({inputs}) => ({outputs}) {{ {' '.join(nodes)} }}", {"roi": roi})


def to_sizes(attributes):
    body = f"y = Resize<{attributes}>(x, , , given)"
    return model_from_text(f"(float[?,?] x, int64[2] given) => (float[?,?] y) {{ {body} }}")


MODELS = {
    **{f"{name}-{given}": nearest(name, given) for name in TRANSFORMS for given in ("sizes", "scales")},
    "not_larger": to_sizes('keep_aspect_ratio_policy="not_larger"'),
    "not_smaller": to_sizes('keep_aspect_ratio_policy="not_smaller"'),
    "linear": to_sizes('mode="linear", coordinate_transformation_mode="align_corners"'),
    "cubic": to_sizes('mode="cubic", coordinate_transformation_mode="align_corners"'),
}


@pytest.fixture(scope="module")
def server():
    with Server(MODELS) as running:
        yield running


def exact_picks(transform, size, resized, scale):
    if scale == 1 and transform != "tf_crop_and_resize":  # such an axis is not resized
        return {mode: list(range(size)) for mode in ROUNDINGS}
    places = [TRANSFORMS[transform](i, size, resized, scale) for i in range(resized)]
    return {
        mode: [OUTSIDE if at is None else min(max(rounded(at), 0), size - 1) for at in places]
        for mode, rounded in ROUNDINGS.items()
    }


def pixels(size, given):
    return {"x": np.arange(size, dtype=np.float32), "given": np.array([given])}


def as_lists(answer):
    return {name: values.tolist() for name, values in answer.items()}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.slow
def test_nearest_takes_the_exact_pixel_between_any_two_sizes(server, transform):
    for size, resized in itertools.product(range(1, 41), repeat=2):
        answer = server.infer(f"{transform}-sizes", pixels(size, resized))

        expected = exact_picks(transform, size, resized, Fraction(resized, size))
        assert as_lists(answer) == expected, (size, resized)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_scale_means_the_fraction_that_it_was_rounded_from(server, transform):
    model = f"{transform}-scales"
    oracle = Oracle(MODELS["asymmetric-scales"])
    scales = map(Fraction, ["3/10", "1/3", "3/5", "7/10", "11/10", "6/5", "5/3", "32/13", "3"])
    for size, scale in itertools.product([7, 20, 26, 39, 100], scales):
        inputs = pixels(size, np.float32(scale))

        answer = server.infer(model, inputs)

        resized = len(oracle(inputs)["floor"])
        assert as_lists(answer) == exact_picks(transform, size, resized, scale), (size, scale)


def test_a_tie_that_float32_misses_is_broken_as_in_onnxruntime(server):
    inputs = pixels(20, 6)

    answer = server.infer("half_pixel-sizes", inputs)

    assert answer["round_prefer_ceil"].tolist() == [1, 5, 8, 11, 15, 18]
    assert_close(answer, Oracle(MODELS["half_pixel-sizes"])(inputs), 0)


def test_a_long_signal_is_placed_exactly(server):
    size, resized = 441_000, 160_000

    answer = server.infer("asymmetric-sizes", pixels(size, resized))

    np.testing.assert_array_equal(answer["floor"], np.arange(resized) * size // resized)


@pytest.mark.parametrize(("policy", "choose"), [("not_larger", min), ("not_smaller", max)])
def test_an_extent_that_keeps_the_aspect_ratio_rounds_half_up(server, policy, choose):
    for height, width, side in itertools.product([22, 26, 46], [11, 13, 23, 33, 92], range(1, 32, 2)):
        answer = server.infer(policy, {"x": normal(height, width), "given": np.array([side, side])})

        scale = choose(Fraction(side, height), Fraction(side, width))
        assert answer["y"].shape == tuple(math.floor(scale * extent + HALF) for extent in (height, width))


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_sample_that_falls_on_a_pixel_takes_nothing_from_its_neighbours(server, mode, value):
    x = normal(6, 23)
    x[2, 7] = x[5, 22] = value

    y = server.infer(mode, {"x": x, "given": np.array([16, 67])})["y"]

    np.testing.assert_array_equal(y[::3, ::3], x)


def test_a_long_signal_is_interpolated_in_pieces(server):
    x = normal(2, 1000)

    y = server.infer("linear", {"x": x, "given": np.array([2, 100_000])})["y"]

    expected = [np.interp(np.linspace(0, 999, 100_000), np.arange(1000), row) for row in x]
    np.testing.assert_allclose(y, expected, atol=1e-5)
