"""Operators given bad, extreme and random parameters, and those that onnxruntime cannot check."""

import itertools

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.operator_cases import PROFILED, Rows, check_batch, floats, ints, node
from tools.harness import (
    InferError,
    Oracle,
    Server,
    Suite,
    assert_close,
    model_from_text,
    normal,
)

# Each takes x [?,?] and lists a, b, c and d, as far as it names them.
GRAPHS = {
    "gather": "y = Gather<axis=1>(x, a)",
    "gather_elements": "i = Unsqueeze(a, zero) y = GatherElements<axis=1>(x, i)",
    "gather_nd": "y = GatherND(x, a)",
    "scatter_nd": "i = Unsqueeze(a, zero) u = Cast<to=1>(zero) y = ScatterND(x, i, u)",
    "reshape": "y = Reshape(x, a)",
    "expand": "y = Expand(x, a)",
    "tile": "y = Tile(x, a)",
    "squeeze": "y = Squeeze(x, a)",
    "unsqueeze": "y = Unsqueeze(x, a)",
    "split": "y, z = Split<axis=1>(x, a)",
    "slice": "y = Slice(x, a, b, c, d)",
    "pad": "p = Concat<axis=0>(a, b) y = Pad(x, p)",
    "reflect": 'p = Concat<axis=0>(a, b) y = Pad<mode="reflect">(x, p)',
    "centre": "y = CenterCropPad(x, a)",
    "top": "y, i = TopK(x, a)",
    "trilu": "y = Trilu(x, a)",
    "cumsum": "y = CumSum(x, a)",
    "sum": "y = ReduceSum(x, a)",
    "range": "r = Range(a, b, c) y = Cast<to=1>(r)",
    "fill": "y = ConstantOfShape(a)",
    "one_hot": "v = Cast<to=1>(pair) y = OneHot(a, b, v)",
    "divide": "q = Div(a, b) r = Mod(a, b) s = Add(q, r) y = Cast<to=1>(s)",
    "resize": 'y = Resize<mode="linear", antialias=1>(x, "", "", a)',
    "rescale": 's = Cast<to=1>(a) y = Resize(x, "", s)',
    "reverse": "y = ReverseSequence<batch_axis=0, time_axis=1>(x, a)",
    "lstm": 's = Unsqueeze(x, two) n = Cast<to=6>(a) y = LSTM<hidden_size=1>(s, w, w, "", n)',
}
CONSTANTS = {"zero": ints(0), "two": ints(2), "pair": ints(0, 1), "w": normal(1, 4, 1)}
SIGNATURE = "(float[?,?] x, int64[?] a, int64[?] b, int64[?] c, int64[?] d) => (float[] y)"
MODELS = {name: model_from_text(f"{SIGNATURE} {{ {body} }}", CONSTANTS) for name, body in GRAPHS.items()}


def request(*lists, shape=(2, 3)):
    padded = [*lists, (), (), (), ()]
    return {"x": normal(*shape)} | {name: ints(*values) for name, values in zip("abcd", padded, strict=False)}


@pytest.fixture(scope="module")
def server():
    with Server(MODELS) as running:
        yield running


@pytest.mark.parametrize(
    ("model", "lists", "message"),
    [
        ("gather", [[0, 3]], "index 3 is out of range for axis 1; expected -3 to 2"),
        ("gather_elements", [[-4]], "index -4 is out of range for axis 1"),
        ("gather_nd", [[2, 0]], "index 2 is out of range for axis 0; expected -2 to 1"),
        ("gather_nd", [[0, 0, 0]], r"indices of shape \[3\] do not fit data of shape \[2,3\]"),
        ("scatter_nd", [[1, 3]], "index 3 is out of range for axis 1"),
        ("scatter_nd", [[1]], r"updates has shape \[1\]; expected \[1,3\]"),
        ("reshape", [[4, -1]], r"cannot reshape \[2,3\] to \[4,-1\]"),
        ("reshape", [[-1, -1]], "cannot reshape"),
        ("expand", [[2, -3]], "shape holds -3; expected 0 or more"),
        ("tile", [[2]], "repeats has 1 values; expected 2"),
        ("squeeze", [[1]], r"cannot squeeze axis 1 of \[2,3\]"),
        ("unsqueeze", [[1, -3]], "axis 1 is listed twice"),
        ("unsqueeze", [range(7)], "rank 9; the most is 8"),
        ("split", [[4, -1]], "lengths that add up to 3"),
        ("slice", [[0], [1], [0], [0]], "a step is 0"),
        ("slice", [[0], [1], [2], [1]], "axis 2 does not exist in a tensor of rank 2"),
        ("pad", [[0, -2], [0, -2]], r"cannot extend axis 1 of \[2,3\] by -2 and -2"),
        ("top", [[4]], "k is 4; expected 0 to 3"),
        ("range", [[0], [5], [0]], "cannot count from 0 to 5 in steps of 0"),
        ("rescale", [[1, 0]], "cannot scale an extent of 3 by 0"),
        ("reverse", [[1, 4]], "sequence_lens holds 4; expected 0 to 3"),
        ("lstm", [[1, 2, 3]], "sequence_lens holds 3; expected 0 to 2"),
    ],
)
def test_a_bad_parameter_is_named_with_what_was_expected(server, model, lists, message):
    with pytest.raises(InferError, match=f"400: .*{message}"):
        server.infer(model, request(*lists))


@pytest.mark.parametrize("model", GRAPHS)
def test_extreme_parameters_are_answered_or_refused(server, model):
    extremes = ints(-(2**63), -(2**62), -(2**32), -2, -1, 0, 0, 1, 1, 2, 3, 2**32, 2**62, 2**63 - 1)
    random = np.random.default_rng(0)
    for _ in range(150):
        lists = random.choice(extremes, (4, random.choice([0, 1, 1, 2, 2, 2, 3])))
        shape = [(2, 3), (2, 3), (1, 1), (0, 3), (3, 0)][random.integers(5)]
        server.client.send_infer(model, request(*lists, shape=shape))
        reply = server.client.receive()
        assert reply.status in {200, 400, 413}, (shape, lists, reply.body)


def test_resize_refuses_an_extent_that_its_coordinates_cannot_count(server):
    with pytest.raises(InferError, match="413: .*cannot resize axis 1 to 16777217; the most is 16777216"):
        server.infer("resize", request([1, 2**24 + 1]))


def test_every_small_slice_is_onnxruntimes(server):
    oracle = Oracle(MODELS["slice"])
    for start, end, step in itertools.product(range(-5, 6), range(-5, 6), (-3, -1, 1, 2)):
        inputs = request([start], [end], [1], [step])
        assert_close(server.infer("slice", inputs), oracle(inputs), 0)


def test_reflection_goes_on_past_the_far_edge(server):
    inputs = request([3, 7], [1, 5])
    assert_close(server.infer("reflect", inputs), {"y": np.pad(inputs["x"], [(3, 1), (7, 5)], "reflect")}, 0)


def test_top_k_puts_nan_above_every_number(server):
    inputs = request([4]) | {"x": floats([-0.0, np.inf, np.nan, 0.0, -1])}
    assert server.infer("top", inputs)["y"].tobytes() == floats(np.nan, np.inf, -0.0, 0.0).tobytes()


def test_casts_round_to_half_precision_and_read_text_exactly(serve):
    half = "(float[?] x) => (float[?] y) { h = Cast<to=10>(x) y = Cast<to=1>(h) }"
    text = "(string[?] x) => (int64[?] y) { y = Cast<to=7>(x) }"
    server = serve({"half": model_from_text(half), "text": model_from_text(text)})
    x = floats(0.1, 2049, 65519, -1e-7)
    assert_close(server.infer("half", {"x": x}), {"y": x.astype(np.float16).astype(np.float32)}, 0)
    words = np.array(["9007199254740993", " +12\r\n", "-100.5", "1e3"], object)
    assert server.infer("text", {"x": words})["y"].tolist() == [2**53 + 1, 12, -100, 1000]
    for bad in ("", "12 apples"):
        with pytest.raises(InferError, match=f"400: .*'{bad}' is not a number"):
            server.infer("text", {"x": np.array([bad], object)})


def cosine(x, y):
    return (x * y).sum(2) / np.linalg.norm(x, axis=2) / np.linalg.norm(y, axis=2)


def softmax_derivative(x):
    softmax = np.exp(x) / np.exp(x).sum(-1, keepdims=True)
    return softmax * (1 - softmax)


def extra(op_type, *inputs, **attributes):
    case = node(op_type, *inputs, domain="ai.batchd", **attributes)
    case.model.graph.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    return case


cube = Rows(3, 20)
EXTRAS = [
    (extra("Std", cube, axes=[1]), lambda x: x.std(1, ddof=1, keepdims=True)),
    (extra("Std", cube, ints(-1), correction=0, keepdims=0), lambda x: x.std(2)),
    (extra("Std", cube, keepdims=0, calls=3), lambda x: np.asarray(x.std(ddof=1))),
    (extra("CosineSimilarity", cube, cube, axes=[2], keepdims=0), cosine),
    (extra("ManhattanDistance", cube, cube, axes=[1, 2], keepdims=0), lambda x, y: abs(x - y).sum((1, 2))),
    (extra("SoftmaxDerivative", cube), softmax_derivative),
]


def test_the_extra_operators_agree_with_numpy_and_stack():
    with Suite([case for case, _ in EXTRAS], PROFILED) as suite:
        for case, reference in EXTRAS:
            for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
                assert_close(answer, {"out0": reference(*inputs.values())})
            check_batch(suite, case)
