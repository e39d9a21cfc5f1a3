"""Transposed convolutions as products, the weights that a loop carries, and tf2onnx's Fourier transform."""

import numpy as np
import onnx
import pytest
from onnx import helper

from tools.harness import (
    Case,
    InferError,
    Oracle,
    encode_request,
    model_from_nodes,
    model_from_text,
    normal,
    run_batchd,
)


def transposed(name, weights, extents, has_bias=True, **attributes):
    constants = {"w": normal(*weights)} | ({"b": normal(weights[1])} if has_bias else {})
    requests = [{"x": normal(rows, weights[0], *each, seed=rows)} for each in extents for rows in (1, 2)]
    node = helper.make_node("ConvTranspose", ["x", *constants], ["y"], **attributes)
    return Case(name, model_from_nodes([node], requests[0], constants), requests)


def looping(name, carried, outputs=""):
    model = model_from_text(
        f"""(float[N,4] x) => (float[N,4] y{outputs}) {{
            y, last = Loop<body = b (int64 i, bool go, float[?,4] h, float[4,4] u) =>
                                    (bool on, float[?,4] g, float[4,4] v) {{
                on = Identity(go) p = MatMul(h, u) g = Tanh(p) v = {carried}(u) }}>(turns, yes, x, w) }}""",
        {"w": normal(4, 4), "turns": np.array(3), "yes": np.array(True)},
    )
    return Case(name, model, [{"x": normal(rows, 4)} for rows in (1, 3)])


def on_the_left(name, order, last, error=0):
    angles = 2 * np.pi * np.outer(range(4), range(6)) / 6
    waves = np.float32([np.cos(angles), -np.sin(angles)])
    waves[1, 3, 5] += error
    model = model_from_text(
        f"""(float[N,M] x) => (float[?,?,?] y) {{
            t = Transpose<perm={order}>(x) p = MatMul(w, t) y = {last}(p) }}""",
        {"w": waves},
    )
    return Case(name, model, [{"x": normal(rows, 6)} for rows in ((6, 6) if order == [0, 1] else (1, 7))])


SCAN = model_from_text(
    """(float[N,2,4] x) => (float[N,2,4] y) {
        last, y = Scan<num_scan_inputs=1,
            body = b (float[4,4] u, float[2,4] h) => (float[4,4] v, float[2,4] g) {
            v = Identity(u) p = MatMul(h, u) g = Tanh(p) }>(w, x) }""",
    {"w": normal(4, 4)},
)
LINES, IMAGES = [(2,), (700,)], [(2, 2), (5, 9)]
CASES = [
    transposed("vocoder", (6, 33, 16), LINES, strides=[8], pads=[4, 4]),
    transposed("one_channel", (22, 1, 20), [(1,), (1000,)], False, strides=[5]),
    transposed("gaps", (3, 5, 2), LINES, strides=[4], output_padding=[3]),
    transposed("dilated", (3, 7, 3), LINES, strides=[2], dilations=[5], pads=[3, 1]),
    transposed("image", (5, 3, 4, 3), IMAGES, strides=[2, 3], dilations=[2, 1], pads=[1, 0, 2, 1]),
    transposed("same", (2, 18, 3, 3), IMAGES, False, strides=[2, 2], auto_pad="SAME_UPPER"),
    transposed("shaped", (2, 3, 3, 3), [(3, 3)], strides=[3, 2], output_shape=[10, 6]),
    transposed("crowded", (2, 3, 12), LINES),
    looping("kept", "Identity"),
    looping("kept_and_read", "Identity", ", float[4,4] last"),
    looping("changed", "Neg"),
    on_the_left("fourier", [1, 0], "Transpose<perm=[0,2,1]>"),
    on_the_left("fourier_as_it_lies", [1, 0], "Neg"),
    on_the_left("nearly", [1, 0], "Neg", 0.001),
    on_the_left("not_transposed", [0, 1], "Neg"),
    Case("scanned", SCAN, [{"x": normal(rows, 2, 4)} for rows in (1, 3)]),
]
BY_NAME = {case.name: case for case in CASES}


def test_model(suite, case):
    suite.check(case)


def test_a_nan_reaches_only_its_own_patch(suite):
    case = BY_NAME["dilated"]
    x = normal(1, 3, 20)
    x[0, 1, 7] = np.nan

    y = suite.infer(case.name, {"x": x})["y"]

    np.testing.assert_array_equal(np.isnan(y), np.isnan(Oracle(case.model)({"x": x})["y"]))


def test_rows_of_another_length_are_not_transformed(suite):
    with pytest.raises(InferError, match="400"):
        suite.infer("fourier", {"x": normal(2, 12)})


@pytest.mark.parametrize(
    ("name", "words", "is_there"),
    [
        ("vocoder", "nn / conv", True),
        ("crowded", "nn / conv", True),
        ("fourier", "nn / fourier", True),
        ("nearly", "nn / fourier", False),
        ("not_transposed", "nn / fourier", False),
        ("kept", "MatMul+Tanh", True),
        ("scanned", "MatMul+Tanh", True),
        ("changed", "MatMul+Tanh", False),
    ],
)
def test_what_runs(tmp_path, name, words, is_there):
    onnx.save(BY_NAME[name].model, tmp_path / "model.onnx")
    (tmp_path / "request.json").write_bytes(encode_request(BY_NAME[name].requests[0], binary=False)[0])

    report = run_batchd("profile", tmp_path / "model.onnx", tmp_path / "request.json").stdout

    assert "Time by op" in report
    assert (words in report) == is_there
