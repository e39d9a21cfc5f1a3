"""Inputs that a request may leave out: those with an initializer, and ONNX's optionals."""

import numpy as np
import pytest
import tritonclient.grpc
from onnx import TensorProto, helper

from support.microsoft_cases import INT4, graph_case, integers, microsoft, scales
from support.operator_cases import Rows, indices
from support.repositories import lay_out
from tools.harness import Case, InferError, Oracle, assert_close, model_from_text, normal, run_batchd
from tools.harness.tensors import HEADER_LENGTH

X, W = normal(2, 4), normal(4, 3)
SCALED = model_from_text(
    """(float[3] bias, float[N,4] x, float scale, float[4,3] w, int64[?] shape) => (float[?,?] y) {
        product = MatMul(x, w)  shifted = Add(product, bias)  scaled = Mul(shifted, scale)
        y = Reshape(scaled, shape) }""",
    {"w": W, "bias": normal(3), "scale": np.float32(2), "shape": np.int64([-1, 3])},
)
OTHER_TYPES = model_from_text(
    """(string[N] x, string[1] suffix, float16[?] half) => (string[N] y, float16[?] z) {
        y = StringConcat(x, suffix)  z = Identity(half) }""",
    {"suffix": np.array(["-é"], object), "half": np.float16([0.1, 2])},
)
MASKED = model_from_text("""(float[N,4] x, optional(float[N,4]) mask) => (float[N,4] y) {
    given = OptionalHasElement(mask)
    y = If(given) <then_branch = yes () => (float[N,4] a) { m = OptionalGetElement(mask)  a = Mul(x, m) },
                   else_branch = no () => (float[N,4] b) { b = Neg(x) }> }""")
WORDS = np.array(["a", "b"], object)


def with_none(text, held):
    """Gives each Optional that has no input the type `held`."""
    model = model_from_text(text)
    graphs = [model.graph, *(a.g for node in model.graph.node for a in node.attribute)]
    for node in (node for graph in graphs for node in graph.node):
        if node.op_type == "Optional" and not node.input:
            node.attribute.append(helper.make_attribute("type", held))
    return model


TENSOR = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
BY_SIGN = """(float[N,4] x) => (float[?,4] y) {{
    total = ReduceSum<keepdims=0>(x)  zero = Constant<value_float=0.0>()  positive = Greater(total, zero)
    maybe = If(positive) <then_branch = some () => (a) {{ held = {}  a = Optional(held) }},
                          else_branch = none () => (b) {{ b = Optional() }}>
    has = OptionalHasElement(maybe)
    y = If(has) <then_branch = yes () => (float[?,4] c) {{ got = OptionalGetElement(maybe)  c = {} }},
                 else_branch = no () => (float[?,4] d) {{ d = Identity(x) }}> }}"""
SIGNS = [{"x": abs(X)}, {"x": -abs(normal(3, 4))}]
MAPPED = """(float[N,4] x, float[4] shift) => (float[N,4] y, float[?] sums) {
    rows = SplitToSequence(x)  twice = Add(shift, shift)
    moved, totals = SequenceMap(rows, rows, shift) <body = each (float[1,4] a, float[1,4] b, float[4] c) => (
        float[1,4] d, float[1] e) {
        p = Mul(a, b)  q = Add(p, c)  d = Sub(q, twice)  e = Einsum<equation="ij->i">(a) }>
    y = ConcatFromSequence<axis=0>(moved)  sums = ConcatFromSequence<axis=0>(totals) }"""

CASES = [
    Case(
        "defaults",
        SCALED,
        [
            {"x": X},
            {"x": normal(1, 4), "scale": np.array(-3, np.float32)},
            {"x": normal(3, 4), "w": normal(4, 3, seed=1), "bias": normal(3, seed=1)},
            {"x": normal(4, 4), "shape": np.int64([2, 6])},
            {"x": normal(5, 4)},
        ],
    ),
    Case(
        "read_often",
        model_from_text(
            """(float[N,3] x, float[4,3] w) => (float[N,4] y) { t = Transpose(w)
                a = MatMul(x, t)  b = MatMul(a, w)  c = MatMul(b, t)  d = MatMul(c, w)  y = MatMul(d, t) }""",
            {"w": W},
        ),
        [{"x": normal(2, 3)}, {"x": normal(1, 3), "w": -W}],
    ),
    Case("types", OTHER_TYPES, [{"x": WORDS}, {"x": WORDS, "suffix": WORDS[:1], "half": np.float16([3])}]),
    Case("optional", MASKED, [{"x": X}, {"x": X, "mask": normal(2, 4, seed=1)}, {"x": normal(1, 4)}]),
    Case("tensor_or_none", with_none(BY_SIGN.format("Neg(x)", "Exp(got)"), TENSOR), SIGNS),
    Case(
        "integers_or_none",
        with_none(
            BY_SIGN.format("Cast<to=7>(x)", "Cast<to=1>(got)"),
            helper.make_tensor_type_proto(TensorProto.INT64, None),
        ),
        SIGNS,
    ),
    Case(
        "sequence_or_none",
        with_none(
            BY_SIGN.format("SequenceConstruct(x, x)", "ConcatFromSequence<axis=0>(got)"),
            helper.make_sequence_type_proto(TENSOR),
        ),
        SIGNS,
    ),
    Case(
        "sequence_map",
        model_from_text(MAPPED),
        [{"x": normal(n, 4), "shift": normal(4, seed=n)} for n in (3, 1)],
    ),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def names(ports):
    return [port["name"] for port in ports]


def test_defaults_are_listed_apart_from_the_inputs_that_clients_fill(serve):
    server = serve({"m": SCALED, "masked": MASKED}, tcp=True)

    metadata = server.client.get("/v2/models/m").json()

    assert (
        names(metadata["inputs"]) == names(server.client.get("/v2/models/m/config").json()["input"]) == ["x"]
    )
    assert names(metadata["inputs_with_defaults"]) == ["bias", "scale", "w", "shape"]
    with tritonclient.grpc.InferenceServerClient(server.address) as client:
        assert [port.name for port in client.get_model_metadata("m").inputs] == ["x"]
        assert [port.optional for port in client.get_model_config("masked").config.input] == [False, True]


def test_bare_and_raw_requests_need_no_defaults(serve):
    model = model_from_text("(float[4] w, float[N,4] x) => (float[N,4] y) { y = Add(x, w) }", {"w": X[1]})
    server = serve({"m": model})

    raw = server.client.post("/v2/models/m/infer", X.tobytes(), {HEADER_LENGTH: "0"})

    assert_close(raw.outputs(), {"y": X + X[1]})
    assert_close(server.infer("m", {"x": X[0]}), {"y": X[0] + X[1]})
    assert_close(server.infer("m", {"x": X[0], "w": X[0]}), {"y": 2 * X[0]})


def layers(lists_weights, ir_version=10, depth=3):
    weights = {f"w{i}": normal(4, 4, seed=i) for i in range(depth)}
    listed = "".join(f", float[4,4] {name}" for name in weights if lists_weights)
    body = " ".join(f"p{i} = MatMul(h{i}, w{i})  h{i + 1} = Relu(p{i})" for i in range(depth))
    model = model_from_text(f"(float[N,4] h0{listed}) => (float[N,4] h{depth}) {{ {body} }}", weights)
    model.ir_version = ir_version
    return model


@pytest.mark.parametrize(("ir_version", "depth"), [(3, 1), (3, 3), (10, 3)])
def test_listed_weights_are_planned_as_constants(tmp_path, serve, ir_version, depth):
    lay_out(tmp_path, {"a/m.onnx": layers(False, depth=depth), "b/m.onnx": layers(True, ir_version, depth)})

    plain, listed = (run_batchd("inspect", tmp_path / each / "m.onnx").stdout for each in "ab")

    assert "MatMul+Relu" in plain
    assert listed == plain
    with pytest.raises(InferError, match=r"400: .*w0.*unless config.pbtxt lists it"):
        serve(tmp_path / "b/m.onnx").infer("m", {"h0": X, "w0": normal(4, 4)})


def dequantized_product():
    nodes = [
        helper.make_node("DequantizeLinear", ["q", "s"], ["w"]),
        helper.make_node("MatMul", ["x", "w"], ["y"]),
    ]
    return graph_case(nodes, {"x": Rows(4), "q": integers(INT4, 4, 3), "s": scales()})


def quantized_lstm():
    w, r = integers(np.int8, 1, 3, 8), integers(np.int8, 1, 2, 8)
    grid = [scales(1), np.zeros(1, np.int8)]
    return microsoft("DynamicQuantizeLSTM", Rows(1, 3), w, r, *[None] * 5, *grid, *grid, hidden_size=2)


@pytest.mark.parametrize(
    "built",
    [
        microsoft("MatMulNBits", Rows(16), integers(np.uint8, 3, 1, 8), scales(3), K=16, N=3, block_size=16),
        microsoft(
            "GatherBlockQuantized",
            integers(np.uint8, 3, 8),
            indices(low=0, high=3),
            scales(3, 1),
            block_size=16,
        ),
        quantized_lstm(),
        dequantized_product(),
    ],
    ids=lambda built: built.name,
)
def test_listed_weights_that_no_request_could_replace_stay_constant(serve, built):
    graph = built.model.graph
    graph.input.extend(helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer)
    request = built.requests[0]

    assert_close(serve({"m": built.model}).infer("m", request), Oracle(built.model)(request), 1e-3)


@pytest.mark.parametrize(
    "body",
    [
        "v = Cast<to=1>(w)  y = MatMul(x, v)",
        "v = Identity(w)  y = MatMul(x, v)",
        """y = If(c) <then_branch = yes () => (float[N,80] a) { a = MatMul(x, w) },
                      else_branch = no () => (float[N,80] b) { b = Neg(x) }>""",
    ],
)
def test_listed_weights_are_found_behind_other_steps_and_in_branches(tmp_path, body):
    for folder, listed in [("a", ""), ("b", ", float[80,80] w")]:
        text = f"(float[N,80] x, bool c{listed}) => (float[N,80] y) {{ {body} }}"
        lay_out(tmp_path, {f"{folder}/m.onnx": model_from_text(text, {"w": normal(80, 80)})})

    plain, listed = (run_batchd("inspect", tmp_path / each / "m.onnx").stdout for each in "ab")

    assert "steps" in plain.lower()
    assert listed == plain


def configured(folder, model, config):
    return lay_out(folder, {"m/1/model.onnx": model, "m/config.pbtxt": config})


def test_a_config_chooses_which_initializers_are_inputs(tmp_path, serve):
    model = layers(True)
    server = serve(
        configured(tmp_path, model, 'input [{name: "h0"}, {name: "w0" optional: true}, {name: "w1"}]')
    )
    required = {"h0": X, "w1": normal(4, 4, seed=7)}

    for request in (required, required | {"w0": normal(4, 4, seed=8)}):
        assert_close(server.infer("m", request), Oracle(model)(request))
    assert names(server.client.get("/v2/models/m").json()["inputs"]) == ["h0", "w0", "w1"]
    config = server.client.get("/v2/models/m/config").json()
    assert [port["optional"] for port in config["input"]] == [False, True, False]
    with pytest.raises(InferError, match=r'400: input "w1" is missing'):
        server.infer("m", {"h0": X})
    with pytest.raises(InferError, match=r"400: .*w2.*no such input"):
        server.infer("m", required | {"w2": normal(4, 4)})


def test_an_optional_input_has_the_batch_axis_and_its_reshape(tmp_path, serve):
    model = model_from_text(
        "(float[N] x, float[M] w) => (float[N] y) { y = Mul(x, w) }", {"w": np.float32([2])}
    )
    config = """max_batch_size: 8 input { name: "x" dims: 1 reshape { shape: [] } }
        input { name: "w" data_type: TYPE_FP32 dims: 1 reshape { shape: [] } optional: true }"""
    server = serve(configured(tmp_path, model, config))
    x = normal(3, 1)

    assert_close(server.infer("m", {"x": x}), {"y": 2 * x})
    assert_close(server.infer("m", {"x": x, "w": x}), {"y": x * x})
    assert "ignored" not in server.log


def test_optional_without_a_default_is_a_warning_and_stays_required(tmp_path, serve):
    server = serve(configured(tmp_path, layers(False), 'input { name: "h0" optional: true }'))

    assert 'input "h0" is marked optional, but the model has no default for it' in server.log
    with pytest.raises(InferError, match=r'400: input "h0" is missing'):
        server.infer("m", {})


def test_an_optional_that_holds_nothing_is_left_out_of_the_reply_and_cannot_be_read(serve):
    declared = "(float[N,4] x, optional(float16[N]) z) => "
    passes = model_from_text(
        declared + "(float[N,4] y, optional(float16[N]) w) { y = Neg(x)  w = Identity(z) }"
    )
    reads = model_from_text(declared + "(float16[N] y) { y = OptionalGetElement(z) }")
    server = serve({"passes": passes, "reads": reads})
    z = np.float16([1, 2])

    assert_close(server.infer("passes", {"x": X}), {"y": -X})
    assert_close(server.infer("passes", {"x": X, "z": z}), {"y": -X, "w": z})
    with pytest.raises(InferError, match=r"400: .*optional 'z', which has no value"):
        server.infer("reads", {"x": X})


def test_sequences_of_unequal_lengths_cannot_be_mapped(serve):
    model = model_from_text("""(float[N] x, float[M] z) => (float[?] y) {
        a = SplitToSequence(x)  b = SplitToSequence(z)
        c = SequenceMap(a, b) <body = each (float[1] p, float[1] q) => (float[1] r) { r = Add(p, q) }>
        y = ConcatFromSequence<axis=0>(c) }""")
    with pytest.raises(InferError, match=r"400: .*lengths 3 and 2"):
        serve({"m": model}).infer("m", {"x": normal(3), "z": normal(2)})
