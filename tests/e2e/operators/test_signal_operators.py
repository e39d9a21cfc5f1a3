"""Fourier transforms, windows and the mel matrix, against onnxruntime and NumPy; and Sin and Cos."""

import numpy as np
import pytest
from onnx import helper

from tools.harness import Case, InferError, Server, assert_close, model_from_nodes, model_from_text, normal


def case(name, op, shapes, *constants, opset=20, dtype=np.float32, **attributes):
    """The constants follow the signal, with None for one that is left out."""
    given = {f"c{i}": np.asarray(value) for i, value in enumerate(constants) if value is not None}
    inputs = ["x", *("" if value is None else f"c{i}" for i, value in enumerate(constants))]
    requests = [{"x": normal(*shape, seed=seed).astype(dtype)} for seed, shape in enumerate(shapes)]
    node = helper.make_node(op, inputs, ["y"], **attributes)
    return Case(name, model_from_nodes([node], requests[0], given, opset), requests)


def signals(parts, *lengths):
    return [(rows, length, parts) for length in lengths for rows in (1, 3)]


def window_case(op, periodic):
    model = model_from_text(f"(int64 n) => (float[?] y) {{ y = {op}<periodic={periodic}>(n) }}")
    return Case(f"{op}_{periodic}", model, [{"n": np.array(size)} for size in (3, 9, 400)], 1e-6)


def mel(bands, length, rate, low, high):
    values = [np.array(bands), np.array(length), np.array(rate), np.float32(low), np.float32(high)]
    return dict(zip("abcde", map(np.asarray, values), strict=True))


MEL = model_from_text(
    "(int64 a, int64 b, int64 c, float d, float e) => (float[?,?] y) { y = MelWeightMatrix(a, b, c, d, e) }"
)
BLOCKS = [(2, 5, 6, 2), (1, 5, 6, 2), (3, 4, 7, 2)]
CASES = [
    case("real", "DFT", signals(1, 1, 2, 8, 15, 20, 74)),
    case("complex", "DFT", signals(2, 1, 16, 21, 37)),
    case("one_sided", "DFT", signals(1, 2, 9, 400), onesided=1),
    case("inverse", "DFT", signals(2, 8, 45), inverse=1),
    case("inverse_of_real", "DFT", signals(1, 8, 7), inverse=1),
    case("inverse_one_sided", "DFT", signals(2, 2, 5, 8), inverse=1, onesided=1),
    case("inverse_one_sided_odd", "DFT", signals(2, 5), 9, inverse=1, onesided=1),
    case("padded_or_cut", "DFT", signals(1, 5, 12, 30), np.int32(12)),
    case("doubles", "DFT", signals(2, 12, 41), dtype=np.float64),
    case("first_axis", "DFT", BLOCKS, None, 0),
    case("inner_axis", "DFT", BLOCKS, 8, -3),
    case("default_axis_17", "DFT", BLOCKS, opset=17),
    case("axis_17", "DFT", BLOCKS, opset=17, axis=2, inverse=1),
    case("stft_window", "STFT", signals(1, 20, 103), 5, normal(20)),
    case("stft_length", "STFT", signals(1, 16, 70), np.int32(24), None, np.int32(15), onesided=0),
    case("stft_both", "STFT", signals(1, 1000), 160, normal(400), 400),
    case("stft_complex", "STFT", signals(2, 40), 3, None, 16, onesided=0),
    case("stft_doubles", "STFT", signals(1, 40), 4, normal(10).astype(float), dtype=np.float64),
    *(
        window_case(f"{name}Window", periodic)
        for name in ("Hann", "Hamming", "Blackman")
        for periodic in (0, 1)
    ),
    Case(
        "mel", MEL, [mel(80, 400, 16000, 0, 8000), mel(8, 16, 8192, 0, 4096), mel(40, 511, 22050, 125, 7600)]
    ),
]

FREE = {
    "dft": "(double[N,L,P] x) => (double[N,L,2] y) { y = DFT(x) }",
    "half": "(double[N,L,P] x, int64 n) => (double[N,?,?] y) { y = DFT<onesided=1>(x, n) }",
    "unhalf": "(double[N,L,P] x, int64 n) => (double[N,?,?] y) { y = DFT<onesided=1, inverse=1>(x, n) }",
    "along": "(double[N,L,P] x, int64 n) => (double[N,L,2] y) { y = DFT(x, , n) }",
    "stft": "(double[N,L] x, int64 n, double[W] w) => (double[N,?,?,2] y) { y = STFT(x, n, w) }",
    "hann": "(int64 n) => (double[?] y) { y = HannWindow<output_datatype=11>(n) }",
    "waves": "(float[N] x) => (float[N] sin, float[N] cos) { sin = Sin(x) cos = Cos(x) }",
}


@pytest.fixture(scope="module")
def server():
    with Server({name: model_from_text(text) for name, text in FREE.items()} | {"mel": MEL}) as server:
        yield server


def doubles(*shape):
    return normal(*shape).astype(float)


def in_parts(z):
    return {"y": np.stack([z.real, z.imag], -1)}


def test_operator(suite, case):
    suite.check(case)


def test_every_length_agrees_with_numpy(server):
    """The large prime would take minutes in quadratic time."""
    for length in [*range(1, 131), 400, 961, 2 * 1009, 4096, 200_003]:
        x, n = doubles(2, length, 2), np.array(length)
        assert_close(server.infer("dft", {"x": x}), in_parts(np.fft.fft(x[..., 0] + 1j * x[..., 1])), 1e-13)
        half = server.infer("half", {"x": x[..., :1], "n": n})
        assert_close(half, in_parts(np.fft.rfft(x[..., 0])), 1e-13)
        assert_close(server.infer("unhalf", {"x": half["y"], "n": n}), {"y": x[..., :1]}, 1e-13)


def test_a_nan_spoils_only_the_frames_that_hold_it(server):
    x = doubles(2, 64)
    x[0, 20] = np.nan

    y = server.infer("stft", {"x": x, "n": np.array(4), "w": np.hamming(8)})["y"]

    frames = np.lib.stride_tricks.sliding_window_view(x, 8, 1)[:, ::4]
    is_spoilt = np.isnan(frames).any(-1)
    np.testing.assert_array_equal(np.isnan(y).any((2, 3)), is_spoilt)
    assert_close({"y": y[~is_spoilt]}, in_parts(np.fft.rfft(frames[~is_spoilt] * np.hamming(8))), 1e-13)


def test_a_negative_real_bin_lies_on_the_side_of_a_phase_of_pi(server):
    y = server.infer("stft", {"x": doubles(1, 400), "n": np.array(5), "w": np.hanning(20)})["y"]

    real, imaginary = np.moveaxis(y[0, :, [0, -1]], -1, 0)
    np.testing.assert_array_equal(imaginary > 0, real < 0)
    np.testing.assert_array_equal(np.hypot(real, imaginary), np.abs(real))


def test_no_signals_give_no_bins(server):
    assert server.infer("dft", {"x": doubles(0, 7, 1)})["y"].shape == (0, 7, 2)
    assert not server.infer("half", {"x": doubles(1, 0, 1), "n": np.array(4)})["y"].any()


@pytest.mark.parametrize(
    ("model", "inputs", "status", "words"),
    [
        ("dft", {"x": doubles(1, 4, 3)}, 400, "last axis of 1"),
        ("dft", {"x": doubles(1, 0, 1)}, 400, "0 points"),
        ("half", {"x": doubles(1, 4, 2), "n": 4}, 400, "takes real numbers"),
        ("unhalf", {"x": doubles(1, 4, 1), "n": 4}, 400, "takes complex numbers"),
        ("half", {"x": doubles(1, 4, 1), "n": -1}, 400, "dft_length is -1"),
        ("half", {"x": doubles(1, 4, 1), "n": 2**63 - 1}, 413, "points"),
        ("half", {"x": doubles(1, 4, 1), "n": 2**30}, 413, "bytes"),
        ("along", {"x": doubles(1, 4, 1), "n": -1}, 400, "the last"),
        ("along", {"x": doubles(1, 4, 1), "n": 3}, 400, "axis"),
        ("stft", {"x": doubles(1, 9), "n": 0, "w": doubles(4)}, 400, "frame_step is 0"),
        ("stft", {"x": doubles(1, 3), "n": 1, "w": doubles(4)}, 400, "fewer than a frame"),
        ("hann", {"n": -1}, 400, "size is -1"),
        ("hann", {"n": 2**40}, 413, "bytes"),
        ("mel", mel(8, 16, 8000, 0, 5000), 400, "half of the sample rate"),
        ("mel", mel(8, 16, 8000, np.nan, 100), 400, "edges"),
        ("mel", mel(8, 16, 0, 0, 100), 400, "sample_rate is 0"),
        ("mel", mel(2**40, 16, 8000, 0, 100), 413, "bytes"),
    ],
)
def test_a_bad_request_is_refused(server, model, inputs, status, words):
    with pytest.raises(InferError, match=words) as refusal:
        server.infer(model, inputs)

    assert refusal.value.status == status


@pytest.mark.parametrize("isa", ["baseline", "avx2", "auto"])
def test_sine_and_cosine_are_within_three_units_in_the_last_place(serve, isa):
    near_zeros = np.arange(-6000, 6000) * np.pi / 2
    sizes = np.concatenate([normal(50_000) * scale for scale in (1e-20, 1, 30, 4000, 1e12)])
    x = np.concatenate([[-0.0, np.inf, np.nan], near_zeros, sizes]).astype(np.float32)

    answer = serve({"waves": model_from_text(FREE["waves"])}, {"engine.isa": isa}).infer("waves", {"x": x})

    assert np.signbit(answer["sin"][0])
    for name, y in answer.items():
        exact = getattr(np, name)(x[3:].astype(float))
        assert np.isnan(y[1:3]).all()
        assert np.abs(y[3:]).max() == 1
        assert (np.abs(y[3:] - exact) / np.spacing(np.abs(exact).astype(np.float32))).max() <= 3
