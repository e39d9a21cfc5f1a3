"""`precision = int16`, for the process or for one model."""

import re

import numpy as np
import onnx
import pytest

from support.reloading import Reloading
from tools.harness import (
    Case,
    Oracle,
    Server,
    Suite,
    assert_close,
    assert_same_bits,
    encode_request,
    model_from_text,
    normal,
    run_batchd,
)

INT16 = {"engine.precision": "int16"}
BOUND = 1e-3


def weights(*shape, seed=0):
    return normal(*shape, seed=seed) / np.float32(np.sqrt(np.prod(shape[1:])))


MLP = model_from_text(
    """(float[N,200] x) => (float[N,96] y) {
        h = Gemm<transB=1>(x, w0)  r = Relu(h)  y = Gemm<transB=1>(r, w1)
    }""",
    {"w0": weights(256, 200), "w1": weights(96, 256)},
)
X = {"x": normal(5, 200)}


def is_rounded(answer):
    return assert_close(answer, Oracle(MLP)(X), BOUND) > 1e-5


def needs_int16(server):
    if "stay float32" in server.log:
        pytest.skip("this CPU gains nothing from int16")


def convolution(name, node, shape, sizes):
    axes = ",".join("DHW"[-len(sizes[0]) :])
    model = model_from_text(f"(float[N,136,{axes}] x) => (y) {{ y = {node}(x, w) }}", {"w": weights(*shape)})
    requests = [{"x": normal(1, 136, *size, seed=seed)} for seed, size in enumerate(sizes)]
    return Case(name, model, requests, BOUND)


def cases():
    images = [(9, 7), (9, 7), (20, 13)]
    lstm = model_from_text(
        "(float[3,N,136] x) => (y) { y = LSTM<hidden_size=64>(x, w, r) }",
        {"w": weights(256, 136)[None], "r": weights(256, 64)[None]},
    )
    joined = model_from_text(
        """(float[N,136,H,W] x) => (y) {
            a = Conv(x, w0)  s = Sigmoid(a)  b = Conv(x, w1)  c = Concat<axis=1>(s, b)  y = Conv(c, w2)
        }""",
        {"w0": weights(264, 136, 1, 1), "w1": weights(270, 136, 1, 1), "w2": weights(96, 534, 1, 1)},
    )
    return [
        Case("joined", joined, [{"x": normal(1, 136, *size)} for size in images], BOUND),
        Case("mlp", MLP, [{"x": normal(rows, 200, seed=rows)} for rows in (1, 7, 300)], BOUND),
        Case("lstm", lstm, [{"x": normal(3, 2, 136, seed=seed)} for seed in range(2)], BOUND),
        convolution("pointwise", "Conv", (264, 136, 1, 1), images),
        convolution("plain", "Conv<pads=[1,1,1,1]>", (264, 136, 3, 3), images),
        convolution("strided", "Conv<pads=[1,1,1,1], strides=[2,2]>", (264, 136, 3, 3), images),
        convolution("dilated", "Conv<pads=[4,4,4,4], dilations=[4,4]>", (264, 136, 3, 3), images),
        convolution("transposed", "ConvTranspose<strides=[2,2]>", (136, 264, 3, 3), images),
        convolution("volume", "Conv", (264, 136, 2, 2, 2), [(3, 4, 5), (3, 4, 5)]),
    ]


@pytest.mark.parametrize("isa", ["auto", "avx2"])
def test_layers_stay_within_the_bound_with_the_same_bits_alone_or_together(isa):
    with Suite(cases(), INT16 | {"engine.isa": isa}) as suite:
        needs_int16(suite)
        for case in cases():
            suite.check(case)
            error = assert_close(suite.alone(case)[0], Oracle(case.model)(case.requests[0]), BOUND)
            assert error > 1e-5, f"{case.name} stayed float32"


def test_features_in_their_own_units_get_right_answers():
    """The first layer has taken in a scaler: a time stamp and a year are among small features."""
    means, spreads = np.zeros(200), np.logspace(-4, 4, 200)
    means[:2], spreads[:2] = (1.7e9, 2020), (3e6, 5)
    first = weights(256, 200) / spreads
    model = model_from_text(
        "(float[N,200] x) => (y) { h = Gemm<transB=1>(x, w0, b)  r = Relu(h)  y = Gemm<transB=1>(r, w1) }",
        {"w0": first.astype("f4"), "b": (-first @ means).astype("f4"), "w1": weights(96, 256)},
    )
    case = Case(
        "table", model, [{"x": (normal(n, 200) * spreads + means).astype("f4")} for n in (1, 9)], BOUND
    )

    with Suite([case], INT16) as suite:
        suite.check(case)


@pytest.mark.parametrize("order", [1, -1])
def test_features_are_checked_by_a_layer_that_shares_its_weights_with_a_hidden_one(order):
    shared = weights(256, 256)
    layers = ["n = LayerNormalization(x, ones)  h = MatMul(n, w)", "y = MatMul(x, w)"][::order]
    model = model_from_text(
        f"(float[N,256] x) => (h, y) {{ {' '.join(layers)} }}",
        {"w": shared - shared.mean(0), "ones": np.ones(256, "f4")},
    )
    case = Case("tied", model, [{"x": normal(3, 256) + 100}], BOUND)

    with Suite([case], INT16) as suite:
        suite.check(case)


@pytest.mark.parametrize(("process", "own"), [("fp32", "int16"), ("int16", "fp32")])
def test_a_models_own_precision_wins(process, own):
    settings = {"engine.precision": process, "model.own.precision": own}
    with Server({"own": MLP, "other": MLP}, settings) as server:
        needs_int16(server)
        assert is_rounded(server.infer("own", X)) == (own == "int16")
        assert is_rounded(server.infer("other", X)) == (process == "int16")


def test_a_reload_changes_the_precision(tmp_path):
    onnx.save(MLP, tmp_path / "mlp.onnx")
    section = "[model mlp]\npath = mlp.onnx\n"
    with Reloading(tmp_path, section) as server:
        assert not is_rounded(server.infer("mlp", X))

        assert "restart" not in server.reload(section + "[engine]\nprecision = int16")
        needs_int16(server)
        assert is_rounded(server.infer("mlp", X))

        log = server.reload(section + "[engine]\nprecision = tf32")
        assert "a restart is needed to change precision on a GPU" in log
        assert not is_rounded(server.infer("mlp", X))


def test_a_cpu_that_would_not_gain_warns_and_changes_nothing():
    settings = {"engine.isa": "baseline", "model.asked.precision": "int16"}
    with Server({"asked": MLP, "plain": MLP}, settings) as server:
        assert_same_bits(server.infer("asked", X), server.infer("plain", X))
        assert re.findall(r'warning: precision = int16 needs .* model "(\w+)"', server.log) == ["asked"]


def test_profile_shows_the_error_that_the_server_has_on_the_same_request(tmp_path):
    onnx.save(MLP, tmp_path / "m.onnx")
    with Server({"narrow": MLP, "wide": MLP}, {"model.narrow.precision": "int16"}) as server:
        needs_int16(server)
        error = assert_close(server.infer("narrow", X), server.infer("wide", X), BOUND)
    request = encode_request(X, binary=False)[0].decode()

    shown = run_batchd("profile", tmp_path / "m.onnx", "-", "--precisions", stdin=request).stdout

    rows = {line.split()[0]: line.split()[1:] for line in shown.splitlines()[1:4]}
    assert rows["fp32"][3:] == ["1.00x", "0.0e+00", "0.0e+00", "0"]
    median, least, most, _, found, angle, _ = rows["int16"]
    assert 0 < float(least) <= float(median) <= float(most)
    assert float(found) == pytest.approx(error, rel=0.06)
    assert 0 < float(angle) < 1e-6
    assert "made up" not in shown


def test_profile_says_when_it_made_the_request_up_and_needs_a_model(tmp_path):
    onnx.save(MLP, tmp_path / "m.onnx")

    assert "made up" in run_batchd("profile", tmp_path / "m.onnx", "--precisions").stdout
    assert run_batchd("profile", "--precisions").returncode == 2
    assert (
        "standard input" in run_batchd("profile", tmp_path / "m.onnx", "-", "--precisions", stdin="{").stderr
    )
