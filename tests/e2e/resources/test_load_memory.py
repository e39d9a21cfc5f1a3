"""Loading takes little more memory than the model then holds, and is refused where it cannot fit."""

import os
import resource
import signal

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.large_forests import FEATURES, Forest, length_prefixed
from support.wire import wait_until
from tools.harness import assert_close, model_from_text

pytestmark = [pytest.mark.heavy, pytest.mark.slow]

MIB = 2**20
WIDTH, LAYERS = 1024, 40  # 160 MiB: held twice, that is well past the bound


def integers(*shape, dtype="f4", seed=0):
    """-1, 0 and 1, so that sums are exact in any order. A tile of prime length is quick to repeat."""
    tile = np.random.default_rng(seed).integers(-1, 2, 10_007, "i1").astype(dtype)
    return np.resize(tile, shape)


def product(nodes, weights, depth):
    return model_from_text(f"(float[N,{depth}] x) => (float[N,M] y) {{ {nodes} }}", weights)


def side_by_side(layer, dtype="f4", width=WIDTH, count=LAYERS, **constants):
    """The sum of many layers. Returns the model and the sum of their weights."""
    weights = {f"w{i}": integers(width, width, dtype=dtype, seed=i) for i in range(count)}
    layers = " ".join(layer.replace("#", str(i)) for i in range(count))
    nodes = f"{layers} y = Sum({', '.join(f'y{i}' for i in range(count))})"
    return product(nodes, weights | constants, width), sum(w.astype("f4") for w in weights.values())


def raw_data():
    return side_by_side("y# = MatMul(x, w#)")


def small_pieces():
    return side_by_side("y# = MatMul(x, w#)", width=112, count=2000)


def typed_fields():
    model, total = raw_data()
    for tensor in model.graph.initializer:
        tensor.MergeFromString(length_prefixed(4, tensor.raw_data))
        tensor.ClearField("raw_data")
    return model, total


def constant_nodes():
    model, total = raw_data()
    while model.graph.initializer:
        tensor = model.graph.initializer.pop()
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    return model, total


def halves():
    return side_by_side("f# = Cast<to=1>(w#)  y# = MatMul(x, f#)", "f2")


def folded():
    model, total = side_by_side("t# = Transpose(w#)  n# = Neg(t#)  y# = MatMul(x, n#)")
    return model, -total.T


def folded_in_a_function():
    model, total = folded()
    inputs = ["x", *(tensor.name for tensor in model.graph.initializer)]
    model.functions.append(
        helper.make_function("my", "All", inputs, ["y"], model.graph.node, model.opset_import)
    )
    del model.graph.node[:]
    model.graph.node.append(helper.make_node("All", inputs, ["y"], domain="my"))
    model.opset_import.add(domain="my", version=1)
    return model, total


ONE, ZERO = np.float32(1), np.int8(0)
ROUNDED_INPUT = "q = QuantizeLinear(x, one, zero)  r = DequantizeLinear(q, one, zero)"


def dequantized():
    return side_by_side("f# = DequantizeLinear(w#, one)  y# = MatMul(x, f#)", "i1", one=ONE)


def quantized_at_load():
    layer = "b# = QuantizeLinear(w#, one, zero)  f# = DequantizeLinear(b#, one)  y# = MatMul(r, f#)"
    model, total = side_by_side(layer, one=ONE, zero=ZERO)
    model.graph.node.extend(product(ROUNDED_INPUT, {}, WIDTH).graph.node)
    return model, total


def one_matrix(depth, columns, nodes="y = MatMul(x, w)", dtype="f4", factor=1, **constants):
    def make():
        is_transposed = "trans" in nodes.lower()
        w = integers(*((columns, depth) if is_transposed else (depth, columns)), dtype=dtype)
        return product(nodes, {"w": w} | constants, depth), w.T if is_transposed else w, factor

    return make


def one_convolution():
    w = integers(2001, 401, 7, 7)
    nodes = "image = Reshape(x, shape)  c = Conv(image, w)  y = Flatten(c)"
    return product(nodes, {"w": w, "shape": np.array([-1, 401, 7, 7])}, w[0].size), w.reshape(2001, -1).T


def one_recurrent_cell():
    """Its one step starts from a state of zeros, so only the input's weights count."""
    w, r = integers(1, 4001, 6007), integers(1, 4001, 4001)
    nodes = """steps = Unsqueeze(x, first)  all, last = RNN<hidden_size=4001, activations=["Affine"],
        activation_alpha=[1.0], activation_beta=[0.0]>(steps, w, r)  y = Squeeze(last, first)"""
    return product(nodes, {"w": w, "r": r, "first": np.array([0])}, 6007), w[0].T


def one_linear_model():
    w = integers(401, 100_003)
    model = product("y = ai.onnx.ml.LinearRegressor<targets=401>(x)", {}, w.shape[1])
    coefficients = model.graph.node[0].attribute.add(name="coefficients", type=onnx.AttributeProto.FLOATS)
    coefficients.MergeFromString(length_prefixed(7, w.tobytes()))
    return model, w.T


def one_support_vector_machine():
    vectors, coefficients = integers(10_001, 4003), integers(10_001, seed=1)
    model = product("y = ai.onnx.ml.SVMRegressor<n_supports=10001, rho=[0.0]>(x)", {}, vectors.shape[1])
    for name, values in {"support_vectors": vectors, "coefficients": coefficients}.items():
        attribute = model.graph.node[0].attribute.add(name=name, type=onnx.AttributeProto.FLOATS)
        attribute.MergeFromString(length_prefixed(7, values.tobytes()))
    return model, (coefficients @ vectors)[:, None]


GEMM = "y = Gemm<transB=1>(x, w)"
BYTES = "q = Cast<to=3>(x)  s = MatMulInteger(q, w)  y = Cast<to=1>(s)"
MODELS = {
    make.__name__: make
    for make in [
        raw_data,
        small_pieces,
        typed_fields,
        constant_nodes,
        halves,
        folded,
        folded_in_a_function,
        dequantized,
        quantized_at_load,
        one_convolution,
        one_recurrent_cell,
        one_linear_model,
        one_support_vector_machine,
    ]
} | {
    "external_data": raw_data,
    "tall": one_matrix(41_003, 1001),
    "wide": one_matrix(601, 70_001),
    "tall_transposed": one_matrix(41_003, 1001, GEMM),
    "wide_transposed": one_matrix(601, 70_001, "t = Transpose(w)  y = MatMul(x, t)"),
    "square_scaled": one_matrix(
        6401, 6403, "h = Gemm<transB=1, alpha=2.0>(x, w)  y = Mul(h, k)", factor=6, k=np.float32(3)
    ),
    "square_halves": one_matrix(6401, 6403, "f = Cast<to=1>(w)  y = MatMul(x, f)", "f2"),
    "square_bytes": one_matrix(12_001, 12_003, BYTES, "i1"),
    "tall_bytes": one_matrix(
        30_001,
        4801,
        f"{ROUNDED_INPUT}  f = DequantizeLinear(w, one)  y = MatMul(r, f)",
        "i1",
        one=ONE,
        zero=ZERO,
    ),
}


def assert_peak_is_small(server):
    assert server.resident_bytes("VmHWM") <= 1.3 * server.resident_bytes() + 64 * MIB


@pytest.mark.parametrize("name", MODELS)
def test_loading_peaks_near_what_the_model_then_holds(serve, tmp_path, name):
    model, matrix, *factor = MODELS[name]()
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=name == "external_data")

    server = serve(tmp_path / "m.onnx")

    assert_peak_is_small(server)
    for file in tmp_path.iterdir():
        os.truncate(file, 0)
    x = integers(1, len(matrix), seed=99)
    expected = sum(x[:, i : i + 512] @ matrix[i : i + 512] for i in range(0, len(matrix), 512))
    np.testing.assert_array_equal(server.infer("m", {"x": x})["y"], expected * np.prod(factor))


@pytest.mark.parametrize("name", ["raw_data", "tall", "wide", "one_convolution"])
def test_it_peaks_no_higher_under_int16(serve, tmp_path, name):
    model, matrix, *_ = MODELS[name]()
    onnx.save(model, tmp_path / "m.onnx")

    server = serve(tmp_path / "m.onnx", {"engine.precision": "int16"})

    assert_peak_is_small(server)
    x = integers(1, len(matrix), seed=99)
    assert_close(server.infer("m", {"x": x}), {"y": x @ matrix}, 1e-3)


ROWS = np.random.default_rng(1).random((200, FEATURES), "f4")
FORESTS = {  # trees, depth and classes
    "a_million_nodes": (122, 12),
    "three_million_nodes": (92, 14),
    "three_million_nodes_of_three_classes": (367, 12, 3),
    "a_million_nodes_of_ten_classes": (122, 12, 10),
    "a_million_nodes_in_small_trees": (7875, 6),
}


@pytest.mark.parametrize("name", FORESTS)
def test_a_large_forest_peaks_near_what_it_then_holds(serve, tmp_path, name):
    forest = Forest(*FORESTS[name])

    server = serve(forest.save(tmp_path / "m.onnx"))

    assert_peak_is_small(server)
    os.truncate(tmp_path / "m.onnx", 0)
    np.testing.assert_array_equal(server.infer("m", {"x": ROWS})["y"], forest.scores(ROWS))


@pytest.mark.parametrize("layout", ["packed", "weights_reversed", "trees_interleaved", "last_tree_in_halves"])
def test_a_forest_of_several_parts_may_be_listed_in_any_way(serve, tmp_path, layout):
    forest = Forest(51, 9)
    forest.weights = np.round(forest.weights * 8)  # sums are exact in any order
    lists = forest.lists()
    for name, values in lists.items():
        if layout == "trees_interleaved" and name.startswith("nodes"):
            lists[name] = values.reshape(51, -1).T.ravel()
        if layout == "weights_reversed" and name.startswith("target"):
            lists[name] = values[::-1].copy()
        if layout == "last_tree_in_halves" and name.startswith("target"):
            half = values[-512:] / 2 if name == "target_weights" else values[-512:]
            lists[name] = np.concatenate([values[:-512], half, half])

    server = serve(forest.save(tmp_path / "m.onnx", lists, is_packed=layout == "packed"))

    np.testing.assert_array_equal(server.infer("m", {"x": ROWS})["y"], forest.scores(ROWS))


def test_weights_that_something_else_reads_are_not_consumed(serve):
    w = integers(3001, 2003)
    text = """(float[N,2003] x, int64[N] i) => (float[N,3001] y, float[N,2003] rows, float[N,3001] z) {
        t = Transpose(w)  y = MatMul(x, t)  rows = Gather(w, i)  z = Gemm<transB=1, alpha=2.0>(x, w) }"""
    x, i = integers(2, 2003, seed=1), np.array([0, 2999])

    outputs = serve({"m": model_from_text(text, {"w": w})}).infer("m", {"x": x, "i": i})

    np.testing.assert_array_equal(outputs["y"], x @ w.T)
    np.testing.assert_array_equal(outputs["z"], 2 * x @ w.T)
    np.testing.assert_array_equal(outputs["rows"], w[i])


def test_an_unrolled_graph_holds_its_shared_weights_once(serve):
    steps = " ".join(f"t{i} = Transpose(w)  v{i + 1} = MatMul(v{i}, t{i})" for i in range(500))
    w = np.roll(np.eye(WIDTH, dtype="f4"), 1, axis=0)
    x = integers(1, WIDTH)

    server = serve({"m": product(f"v0 = Neg(x)  {steps}  y = Neg(v500)", {"w": w}, WIDTH)})

    assert server.resident_bytes("VmHWM") < 64 * MIB
    np.testing.assert_array_equal(server.infer("m", {"x": x})["y"], np.roll(x, 500))


def test_a_real_model_peaks_near_what_it_then_holds(serve, minilm):
    assert_peak_is_small(serve({"minilm": minilm}))


def publish(folder, version, mebibytes):
    """A model of that size, which multiplies by its version. Its weights are a hole in a file."""
    count = mebibytes // 4
    layers = " ".join(f"y{i} = MatMul(x, w{i})" for i in range(count))
    nodes = f"{layers} own = Mul(x, k)  y = Sum(own, {', '.join(f'y{i}' for i in range(count))})"
    model = product(nodes, {"k": np.float32(version)}, WIDTH)
    for i in range(count):
        entries = [{"key": "location", "value": "data"}, {"key": "offset", "value": str(i * 4 * MIB)}]
        model.graph.initializer.add(
            name=f"w{i}",
            data_type=TensorProto.FLOAT,
            dims=[WIDTH, WIDTH],
            data_location=TensorProto.EXTERNAL,
            external_data=entries,
        )
    place = folder / "m" / str(version)
    place.mkdir(parents=True)
    with (place / "data").open("wb") as data:
        data.truncate(mebibytes * MIB)
    onnx.save(model, place / "model.onnx")


def served_version(server):
    return server.infer("m", {"x": np.ones((1, WIDTH), "f4")})["y"][0, 0]


@pytest.mark.parametrize("limit", ["as", "data"])
def test_a_reload_that_cannot_fit_is_refused_and_one_that_can_is_not(serve, tmp_path, limit):
    publish(tmp_path, 1, 200)
    server = serve(tmp_path, {"server.threads": 2}, prefix=["prlimit", f"--{limit}={1024 * MIB}"])

    publish(tmp_path, 2, 900)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "goes on serving" in server.log)
    assert "does not fit in memory" in server.log
    assert "ulimit" in server.log
    assert served_version(server) == 1
    assert server.resident_bytes() < 250 * MIB

    publish(tmp_path, 3, 200)
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: served_version(server) == 3)


def test_a_forest_that_cannot_be_built_in_the_room_left_is_refused(serve, tmp_path):
    publish(tmp_path, 1, 4)
    server = serve(tmp_path, {"server.threads": 2})
    limit = server.resident_bytes("VmData") + 48 * MIB
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))

    (tmp_path / "next").mkdir()
    Forest(92, 14).save(tmp_path / "next" / "model.onnx")
    (tmp_path / "next").rename(tmp_path / "m" / "2")
    server.process.send_signal(signal.SIGHUP)

    wait_until(lambda: "goes on serving" in server.log)
    assert "does not fit in memory" in server.log
    assert served_version(server) == 1
