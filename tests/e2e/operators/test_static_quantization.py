"""Statically quantised layers run on integers, round where the model rounds, and leave near misses alone.

Scales are powers of two, so floats hold every sum exactly and the answers must equal onnxruntime's
unoptimised ones, which take each node as written."""

import re

import numpy as np
import pytest

from support.quantized_graphs import CONSTANTS, IMAGES, MATRICES, STEPS, graph, integers, steps_of
from tools.harness import InferError, Oracle, Suite, assert_close, assert_same_bits, model_from_text, normal
from tools.harness.gpu import GpuServer


def product(name, weights, steps="QuantizedDense"):
    return graph(name, f"m = DequantizeLinear{weights} y = MatMul(a, m)", steps)


FIRST_CONV = "ToBytes ChannelsLast FromBytes+QuantizedConv+ToBytes"


def conv(name, weights, attributes, steps=f"{FIRST_CONV} ChannelsFirst FromBytes", shapes=IMAGES):
    body = f"m = DequantizeLinear<axis=0>({weights}) c = Conv<{attributes}>(a, m, b) y = Round(c, t, i)"
    return graph(name, body, steps, shapes)


W = "m = DequantizeLinear(w, ws)"
K = "m = DequantizeLinear(k1, ws)"
FLOAT_CONV = "Requantize ChannelsLast Conv+Requantize ChannelsFirst"
TWO_LAYERS = "QuantizedDense+ToBytes FromBytes+QuantizedDense"
PRODUCTS = [
    product("one_scale", "(w, ws)"),
    product("by_column", "<axis=-1>(w, each, zeros)"),
    product("unsigned", "(wu, ws, u)"),
    product("seven_bits", "(w7, each)"),
    product("by_row", "<axis=0>(w, each)", "Requantize MatMul"),
    product("few_columns", "(narrow, ws)"),
    graph("only_weights", f"{W} y = MatMul(x, m)", "MatMul"),
    graph("transposed_weights", f"{W} n = Transpose(m) y = MatMul(a, n)", "Requantize MatMul"),
    graph("weights_as_output", f"{W} y = MatMul(a, m)", "QuantizedDense", outputs="y, m"),
    graph("signed_input", f"{W} v = Round(x, t, i) y = MatMul(v, m)", "QuantizedDense"),
    graph(
        "negative_scale",
        f"{W} v = Round(x, negative, i) y = MatMul(v, m)",
        "QuantizeLinear DequantizeLinear MatMul",
    ),
    graph(
        "other_scale_back",
        f"{W} q = QuantizeLinear(x, s, u) v = DequantizeLinear(q, t, u) y = MatMul(v, m)",
        "QuantizeLinear FromBytes+QuantizedDense",
    ),
    graph(
        "gemm",
        """m = DequantizeLinear<axis=0>(w, each)
           g = Gemm<transB=1, alpha=0.5, beta=2.0>(a, m, b) y = Round(g, t, u)""",
        "QuantizedDense",
        MATRICES,
    ),
    graph(
        "bias_between_roundings",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) v = Add(r, b) y = Round(v, s, u)",
        "QuantizedDense+Add+Requantize",
    ),
    graph(
        "shared_weights",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) y = MatMul(r, m)",
        TWO_LAYERS,
    ),
    graph(
        "rounded_twice",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) v = Round(r, s, u) y = MatMul(v, m)",
        "QuantizedDense+ToBytes ByteTable FromBytes+QuantizedDense",
    ),
    graph(
        "bytes_read_as_output_too",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) y = MatMul(r, m)",
        "QuantizedDense+ToBytes FromBytes FromBytes+QuantizedDense",
        outputs="y, r",
    ),
    graph(
        "readers_on_two_grids",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) v = Round(p, s, u) z = MatMul(r, m) y = MatMul(v, m)",
        "QuantizedDense QuantizedDense QuantizedDense",
        outputs="y, z",
    ),
    graph(
        "bytes_as_input_and_residual",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) q = MatMul(r, m) y = Add(q, r)",
        "QuantizedDense+ToBytes FromBytes+FromBytes+QuantizedDense+Add",
    ),
    graph(
        "byte_residual_broadcasts",
        f"""{W} top = ReduceMax(x, middle) c = Round(top, s, u) p = MatMul(c, m) r = Round(p, t, i)
            z = MatMul(r, m) q = MatMul(a, m) e = Add(q, r) f = Round(e, t, u) y = MatMul(f, m)""",
        f"ReduceMax {TWO_LAYERS} FromBytes+QuantizedDense+Add+ToBytes FromBytes+QuantizedDense",
        outputs="y, z",
    ),
    graph(
        "curved_activation_keeps_floats",
        f"{W} p = MatMul(a, m) l = LeakyRelu<alpha=0.25>(p) r = Round(l, t, i) y = MatMul(r, m)",
        "QuantizedDense+LeakyRelu QuantizedDense",
    ),
    graph(
        "sums_read_too",
        f"{W} p = MatMul(a, m) y = Round(p, t, i)",
        "QuantizedDense Requantize",
        outputs="y, p",
    ),
    graph(
        "first_token",
        f"{W} p = MatMul(a, m) r = Round(p, t, i) y = Gather<axis=1>(r, first)",
        "Gather QuantizedDense",
    ),
    graph(
        "operator_form",
        """q = QuantizeLinear(x, s, u) p = QLinearMatMul(q, s, u, w7, each, none, t, u)
           r = Reshape(p, flat) y = QLinearMatMul(r, t, u, w7, each, none, t, u)""",
        f"{TWO_LAYERS}+ToBytes",
    ),
]
CONVOLUTIONS = [
    conv("padded", "k, each, none", "pads=[1,2,0,1], strides=[2,1]"),
    conv("dilated", "k, each, zeros", "pads=[2,2,2,2], dilations=[2,3]"),
    conv("unsigned_filters", "ku, ws, u", 'auto_pad="SAME_UPPER"'),
    conv("pointwise", "k1, ws", "group=1"),
    conv("stem", "stem, ws", "pads=[3,3,3,3], strides=[2,2]", shapes=[(2, 3, 9, 11), (1, 3, 9, 11)]),
    conv("one_axis", "line, ws", "pads=[1,1]", shapes=[(2, 64, 7), (1, 64, 3)]),
    conv("dilated_stem", "stem, ws", "pads=[3,3,3,3], dilations=[1,2]", FLOAT_CONV, [(2, 3, 9, 11)]),
    conv("grouped", "halves, ws", "group=2"),
    graph(
        "residual_block",
        f"""{K} c = Conv(a, m, b) r = Round(c, t, u) d = Conv(r, m) e = Round(d, t, i)
            f = Add(e, a) g = Relu(f) y = Round(g, s, u)""",
        "Requantize ChannelsLast QuantizedConv+ToBytes FromBytes+QuantizedConv+Add+Relu+Requantize+ToBytes "
        "ChannelsFirst FromBytes",
        IMAGES,
    ),
    graph(
        "blocks_of_bytes",
        f"""{K} n = DequantizeLinear(k7, ws) c = Conv(a, m, b) r = Round(c, t, u)
            d = Conv<pads=[1,0,0,1]>(r, n) e = Round(d, t, i) f = Add(e, r) g = Relu(f) h = Round(g, s, u)
            y = Conv<strides=[2,2]>(h, m)""",
        f"{FIRST_CONV} FromBytes+FromBytes+QuantizedConv+Add+Relu+ToBytes "
        "FromBytes+QuantizedConv ChannelsFirst",
        IMAGES,
    ),
    graph(
        "depthwise_between",
        f"""{K} n = DequantizeLinear(filters, ws) c = Conv(a, m) r = Round(c, t, u)
            d = Conv<group=64>(r, n) e = Round(d, s, i) f = LeakyRelu<alpha=0.25>(e) y = Round(f, t, u)""",
        f"{FIRST_CONV} ByteDepthwise ByteTable ChannelsFirst FromBytes",
        IMAGES,
    ),
    graph(
        "clip_after_rounding",
        "n = DequantizeLinear(filters, ws) d = Conv<group=64>(a, n) e = Round(d, t, i) y = Clip(e, ws, s)",
        "ToBytes ChannelsLast ByteDepthwise FromBytes Clip ChannelsFirst",
        IMAGES,
    ),
    graph(
        "pooled_bytes",
        """q = QuantizeLinear(x, s, u) c = QLinearConv(q, s, u, k7, each, none, t, u, bi)
           p = MaxPool<kernel_shape=[2,2]>(c) d = QLinearConv(p, t, u, k7, each, none, t, u)
           y = DequantizeLinear(d, t, u)""",
        f"{FIRST_CONV} MaxPool FromBytes+QuantizedConv+ToBytes ChannelsFirst FromBytes",
        IMAGES,
    ),
    graph(
        "pool_read_as_output_too",
        f"{K} c = Conv(a, m) r = Round(c, t, u) p = MaxPool<kernel_shape=[2,2]>(r) v = Round(p, t, u) "
        "y = Conv(v, m)",
        f"{FIRST_CONV} MaxPool ChannelsFirst FromBytes FromBytes+QuantizedConv ChannelsFirst",
        IMAGES,
        outputs="y, p",
    ),
    graph(
        "float_layer_reads_the_image_first",
        f"{K} n = DequantizeLinear(filters, ws) z = Conv<group=64>(a, n) y = Conv(a, m)",
        "Requantize ChannelsLast Conv ChannelsFirst QuantizedConv ChannelsFirst",
        IMAGES,
        outputs="y, z",
    ),
    graph(
        "sum_reads_the_image_first",
        f"""{K} n = DequantizeLinear(filters, ws) c = Conv<group=64, pads=[1,1,1,1]>(x, n) r = Round(c, t, u)
            z = Add(r, a) y = Conv(a, m)""",
        "Requantize ChannelsLast ChannelsLast Conv+Requantize Add ChannelsFirst QuantizedConv ChannelsFirst",
        IMAGES,
        outputs="y, z",
    ),
]
CASES = PRODUCTS + CONVOLUTIONS


def test_the_answers_are_those_of_the_graph_as_written(suite, case):
    oracle = Oracle(case.model, optimise=False)
    tolerance = 1e-5 if case.name == "only_weights" else 0

    for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
        assert_close(answer, oracle(inputs), tolerance)
    suite.check_together_against_alone(case)


@pytest.fixture
def has_integer_layers(suite):
    if re.search("(baseline|neon) kernels", suite.log):
        pytest.skip("floats are faster on this instruction set")


@pytest.mark.usefixtures("has_integer_layers")
def test_the_plan_has_the_expected_steps(case, tmp_path):
    assert steps_of(case, tmp_path) == STEPS[case.name]


@pytest.mark.parametrize("settings", [{"engine.profiler": "any_panic"}, {"engine.isa": "baseline"}], ids=str)
def test_a_panic_mode_and_the_float_kernels_give_the_same_bits(suite, settings):
    exact = [case for case in CASES if case.name != "only_weights"]
    with Suite(exact, settings) as other:
        for case in exact:
            for actual, expected in zip(other.alone(case), suite.alone(case), strict=True):
                assert_same_bits(actual, expected)


def random_network(seed):
    """Eight steps, each reading any earlier values, so that the passes meet in many orders."""
    random = np.random.default_rng(seed)
    steps = [
        "Conv({0}, m)",
        "Conv<pads=[1,0,0,1]>({0}, square, b)",
        "Conv<group=64, pads=[1,1,1,1]>({0}, depthwise)",
        "MaxPool<kernel_shape=[2,2], pads=[0,1,1,0]>({0})",
        "Add({0}, {1})",
        "Relu({0})",
        "Sub({0}, {1})",
        "Mul({0}, {1})",
        "Mul(planes, {0})",
        "LeakyRelu<alpha=0.25>({0})",
        "Conv<group=8, pads=[1,1,1,1]>({0}, grouped)",
    ]
    body = f"{K} square = DequantizeLinear(k7, ws) depthwise = DequantizeLinear(filters, ws)"
    body += " grouped = DequantizeLinear(eighths, ws)"
    values, unread = ["a"], set()
    for n in range(8):
        operands = random.choice(values, 2)
        step = random.choice(steps).format(*operands)
        body += f" p{n} = {step} v{n} = Round(p{n}, {random.choice(['s, u', 't, u', 't, i'])})"
        unread = unread - set(re.findall(r"\w+", step)) | {f"v{n}"}
        values.append(f"v{n}")
    return graph(f"random_{seed}", body, "", IMAGES, ", ".join(sorted(unread)))


def test_random_networks_give_the_answers_of_the_graph_as_written():
    cases = [random_network(seed) for seed in range(60)]

    with Suite(cases) as suite:
        for case in cases:
            oracle = Oracle(case.model, optimise=False)
            for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
                assert_close(answer, oracle(inputs), 0)
            suite.check_together_against_alone(case)


def test_winograd_rounds_its_results(serve):
    case = conv("winograd", "k3, ws", "pads=[1,1,1,1]", shapes=[(1, 64, 9, 9)])

    answer = serve({"m": case.model}).infer("m", case.requests[0])["y"]

    steps = (answer - Oracle(case.model, optimise=False)(case.requests[0])["y"]) / CONSTANTS["t"]
    assert set(np.unique(steps)) <= {-1, 0, 1}
    assert np.mean(steps != 0) < 0.01


@pytest.mark.parametrize(
    ("body", "device"),
    [
        ("y = MatMul(x, m)", "cuda:0"),
        ("y = MatMul(a, m)", "cpu"),
        ("p = MatMul(x, m) y = Round(p, t, u)", "cpu"),
    ],
    ids=["only_weights", "integer_layer", "rounded_float_layer"],
)
def test_a_gpu_takes_only_what_it_can_compute(body, device):
    case = graph("placed", f"{W} {body}", "")
    with GpuServer({"m": case.model}, {"engine.device": "auto" if device == "cpu" else device}) as server:
        answer = server.infer("m", case.requests[0])

        assert server.runs_on("m", device)
        assert ("it has no GPU form" in server.log) == (device == "cpu")
    assert_close(answer, Oracle(case.model, optimise=False)(case.requests[0]))


@pytest.mark.heavy
@pytest.mark.usefixtures("has_integer_layers")
def test_weights_stay_bytes(serve):
    def resident(columns):
        text = """(float[N,4096] x) => (y) { q = QuantizeLinear(x, s) a = DequantizeLinear(q, s)
                                             m = DequantizeLinear(w, s) y = MatMul(a, m) }"""
        model = model_from_text(text, {"w": integers(4096, columns), "s": CONSTANTS["s"]})
        return serve({"m": model}).resident_bytes()

    assert resident(4096) - resident(16) < 2 * 4096 * 4096


@pytest.mark.parametrize(
    ("body", "shape", "message"),
    [
        (f"{W} y = MatMul(a, m)", (1, 2, 5), "expected a last axis of 64"),
        (f"{K} y = Conv(a, m)", (1, 3, 5, 5), "3 channels; expected 64"),
    ],
    ids=["product", "conv"],
)
def test_a_request_that_does_not_fit_is_refused(serve, body, shape, message):
    case = graph("any_shape", body, "", [shape, (1,) * len(shape)])

    with pytest.raises(InferError, match=f"400: .*{message}"):
        serve({"m": case.model}).infer("m", {"x": normal(*shape)})


def test_a_subgraph_reads_weights_from_outside_it(serve):
    branches = "then_branch = g () => (p) { p = MatMul(a, m) }, else_branch = g () => (n) { n = Neg(a) }"
    case = graph(
        "branch", f"{W} top = ReduceMax<keepdims=0>(x) c = Greater(top, s) y = If<{branches}>(c)", ""
    )

    answer = serve({"m": case.model}).infer("m", case.requests[0])

    assert_close(answer, Oracle(case.model, optimise=False)(case.requests[0]), 0)
