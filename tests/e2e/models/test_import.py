"""The forms that a valid ONNX file can take: encodings, order, opsets, functions and external data."""

import json

import numpy as np
import onnx
import onnx.parser
import pytest
from google.protobuf import descriptor_pb2
from grpc_tools import protoc
from onnx import TensorProto, helper, numpy_helper

from tools.harness import ROOT, Case, Oracle, assert_close, model_from_text, normal, run_batchd

ROWS = [{"x": normal(3, 4)}, {"x": normal(1, 4)}]
PRODUCT = "(float[N,4] x) => (float[N,2] y) { h = MatMul(x, w)  r = Relu(h)  y = Add(r, b) }"


def product():
    return model_from_text(PRODUCT, {"w": normal(4, 2), "b": normal(2)})


def with_functions(text):
    header = '<ir_version: 10, opset_import: ["" : 20, "my" : 1]>'
    return onnx.parser.parse_model(
        header + text.replace("FUNCTION", '<domain: "my", opset_import: ["" : 20, "my" : 1]')
    )


def every_type(raw):
    types = ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]
    model = model_from_text("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
    for dtype in map(np.dtype, types):
        limits = np.iinfo(dtype) if dtype.kind in "iu" else None
        values = np.array([limits.min, limits.max, 1] if limits else [0, -1.5, 3], dtype)
        number = helper.np_dtype_to_tensor_dtype(dtype)
        model.graph.initializer.append(
            helper.make_tensor(dtype.name, number, [3], values.tobytes() if raw else values, raw)
        )
        model.graph.node.append(helper.make_node("Identity", [dtype.name], [f"{dtype.name}_out"]))
        model.graph.output.append(helper.make_tensor_value_info(f"{dtype.name}_out", number, [3]))
    return model


def sparse(coordinates):
    model = model_from_text(PRODUCT, {"b": normal(2)})
    indices = np.array([[0, 1], [3, 0]] if coordinates else [1, 6])
    values = numpy_helper.from_array(normal(2), "w")
    model.graph.sparse_initializer.append(
        helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [4, 2])
    )
    return model


UNSORTED = """(float[N,4] x) => (float[N,4] y) {
        y = If(c) <then_branch = g () => (float[N,4] t) { t = Relu(n) },
                   else_branch = g () => (float[N,4] e) { e = Abs(n) }>
        c = Greater(s, zero)  s = ReduceSum<keepdims=0>(x)  n = Neg(x)  zero = Constant<value_float=0.0>()
}"""


def weights_as_inputs():
    model = product()
    model.graph.input.insert(0, helper.make_tensor_value_info("w", TensorProto.FLOAT, [4, 2]))
    return model


def untidy_opsets():
    model = product()
    model.opset_import.extend([helper.make_opsetid("ai.onnx", 20), helper.make_opsetid("unused", 7)])
    return model


CONSTANTS = """(float[N,4] x) => (float[N,4] y, int64[2] i, string[2] s, string t, float[0] none) {
    a = Constant<value_floats=[1.0, 2.0, 3.0, 4.0]>()  k = Constant<value_int=3>()  b = CastLike(k, x)
    c = Mul(a, b)  y = Add(x, c)  i = Constant<value_ints=[7, -8]>()
    s = Constant<value_strings=["", "東京"]>()  t = Constant<value_string="one">()
    none = Constant<value=float[0] {}>()
}"""

FUNCTIONS = """
    graph (float[N,4] x) => (float[N,4] y, float[N,4] z, float[N,4] same) {
        a, b = my.Outer<slope=0.5>(x)   y = Add(a, b)   z, unused = my.Outer(x)   same = my.Limit(x)
    }
    FUNCTION> Outer<slope: float = 0.125>(x) => (y, z) {
        y = my.Inner<factor: float = @slope>(x)  z = my.Inner(y)
    }
    FUNCTION> Inner<factor: float = 0.75>(x) => (y) { y = LeakyRelu<alpha: float = @factor>(x) }
    FUNCTION> Limit(x, low) => (y) { y = Clip(x, low) }
"""

OVERLOADS = """
    graph (float[N,4] x) => (float[N,4] y, float[N,4] z) { y = my.Act:soft(x)  z = my.Act(x) }
    FUNCTION, overload: "soft"> Act(x) => (y) { y = Sigmoid(x) }
    FUNCTION> Act(x) => (y) { y = Relu(x) }
"""

FUNCTION_IN_LOOP = """
    graph (float[N,4] x) => (float[N,4] y) { y = my.Repeat<times=3>(x) }
    FUNCTION> Repeat<times>(x) => (y) {
        n = Constant<value_int: int = @times>()
        y = Loop(n, , x) <body = g (int64 i, bool c, float[N,4] v) => (bool d, float[N,4] w) {
            d = Identity(c)  w = my.Plus(v, x)
        }>
    }
    FUNCTION> Plus(a, b) => (y) { y = Add(a, b) }
"""

CASES = [
    Case("raw_bytes", every_type(raw=True), ROWS, 0),
    Case("typed_fields", every_type(raw=False), ROWS, 0),
    Case("sparse_positions", sparse(coordinates=False), ROWS),
    Case("sparse_coordinates", sparse(coordinates=True), ROWS),
    Case("constants", model_from_text(CONSTANTS), ROWS),
    Case("unsorted", model_from_text(UNSORTED), ROWS),
    Case("weights_as_inputs", weights_as_inputs(), ROWS),
    Case("untidy_opsets", untidy_opsets(), ROWS),
    Case(
        "passed_through",
        model_from_text("(float[N,4] x) => (float[N,4] y, float[N,4] z) { y = Identity(x) z = Identity(y) }"),
        ROWS,
    ),
    Case(
        "half",
        model_from_text(
            PRODUCT.replace("float", "float16"), {"w": normal(4, 2).astype("f2"), "b": normal(2).astype("f2")}
        ),
        [{"x": request["x"].astype("f2")} for request in ROWS],
        2e-3,
    ),
    Case("functions", with_functions(FUNCTIONS), ROWS),
    Case("overloads", with_functions(OVERLOADS), ROWS),
    Case("function_in_loop", with_functions(FUNCTION_IN_LOOP), ROWS),
]


def test_gives_onnxruntimes_answers_alone_and_together(suite, case):
    suite.check(case)


def test_weights_listed_as_inputs_are_not_asked_for(suite):
    inputs = suite.client.get("/v2/models/weights_as_inputs").json()["inputs"]
    assert inputs == [{"name": "x", "datatype": "FP32", "shape": [-1, 4]}]


def inspect(tmp_path, model):
    onnx.save(model, tmp_path / "model.onnx")
    result = run_batchd("inspect", tmp_path / "model.onnx")
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_constant_work_and_unread_nodes_leave_no_step(tmp_path):
    text = """(float[N,4] x) => (float[N,4] y) {
        a = Exp(w)  b = CastLike(k, x)  c = Mul(a, b)  unread = Sin(x)  same = Identity(x)
        y = If(yes) <then_branch = g () => (float[N,4] t) { t = Sub(same, c) },
                     else_branch = g () => (float[N,4] e) { e = Cos(x) }>
    }"""
    listing = inspect(
        tmp_path, model_from_text(text, {"w": normal(4), "k": np.array(2), "yes": np.array(True)})
    )
    assert "Sub_t" in listing
    assert not any(op in listing for op in ["Exp", "Cast", "Mul", "Sin", "Identity", "If", "Cos"])


def test_a_long_chain_in_reverse_order_loads(tmp_path):
    count = 30_000
    model = model_from_text(f"(float[N,4] v0) => (float[N,4] v{count}) {{}}")
    model.graph.node.extend(helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in reversed(range(count)))
    onnx.save(model, tmp_path / "chain.onnx")
    request = {"inputs": [{"name": "v0", "datatype": "FP32", "shape": [1, 4], "data": [1, 2, 3, 4]}]}
    result = run_batchd("run", tmp_path / "chain.onnx", "-", stdin=json.dumps(request))
    assert json.loads(result.stdout)["outputs"][0]["data"] == [1, 2, 3, 4]


def save_external(folder, location="model.onnx.data", **options):
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(
        product(),
        folder / "model.onnx",
        save_as_external_data=True,
        location=location,
        size_threshold=0,
        **options,
    )
    return folder / "model.onnx"


def in_one_file(root):
    return save_external(root)


def in_a_file_each(root):
    return save_external(root, all_tensors_to_one_file=False)


def in_a_subfolder(root):
    (root / "weights").mkdir()
    return save_external(root, "weights/all.bin")


def beside_the_links_target(root):
    (root / "served").mkdir()
    (root / "served/model.onnx").symlink_to(save_external(root / "store"))
    return root / "served/model.onnx"


def in_a_hub_cache(root):
    save_external(root / "blobs")
    (root / "snapshot").mkdir()
    for name, blob in [("model.onnx", "a1"), ("model.onnx.data", "b2")]:
        (root / "blobs" / name).rename(root / "blobs" / blob)
        (root / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    return root / "snapshot/model.onnx"


@pytest.mark.parametrize(
    "place", [in_one_file, in_a_file_each, in_a_subfolder, beside_the_links_target, in_a_hub_cache]
)
def test_external_data_is_found(serve, tmp_path, place):
    server = serve(place(tmp_path))
    assert_close(server.infer("model", ROWS[0]), Oracle(product())(ROWS[0]))


def test_overwriting_the_files_does_not_change_a_loaded_model(serve, tmp_path):
    server = serve(save_external(tmp_path))
    (tmp_path / "model.onnx.data").write_bytes(b"")
    assert_close(server.infer("model", ROWS[0]), Oracle(product())(ROWS[0]))


@pytest.mark.heavy
def test_a_loaded_model_holds_little_more_than_its_weights(serve, minilm):
    server = serve({"minilm": minilm})
    assert server.resident_bytes() <= 20e6 + 1.3 * minilm.stat().st_size


@pytest.mark.heavy
def test_weights_in_many_small_pieces_are_held_once(serve):
    count = 600
    products = " ".join(f"t{i} = Transpose(w{i})  v{i + 1} = MatMul(v{i}, t{i})" for i in range(count))
    weights = {f"w{i}": normal(128, 128, seed=i) for i in range(count)}
    server = serve(
        {"m": model_from_text(f"(float[N,128] v0) => (float[N,128] v{count}) {{ {products} }}", weights)}
    )
    assert server.resident_bytes() <= 20e6 + 1.3 * sum(w.nbytes for w in weights.values())


def test_the_schema_has_the_specifications_names_numbers_and_types(tmp_path):
    schema = ROOT / "src/model/import/onnx/onnx.proto"
    assert protoc.main(["", f"-I{schema.parent}", f"-o{tmp_path / 'schema'}", schema.name]) == 0
    (ours,) = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "schema").read_bytes()).file
    theirs = descriptor_pb2.FileDescriptorProto.FromString(TensorProto.DESCRIPTOR.file.serialized_pb)

    def entries(messages, within=""):
        for message in messages:
            place = f"{within}.{message.name}"
            yield from ((place, f.name, f.number, f.type, f.label) for f in message.field)
            yield from ((place, v.name, v.number) for enum in message.enum_type for v in enum.value)
            yield from entries(message.nested_type, place)

    own = set(entries(ours.message_type)) - set(entries(theirs.message_type))
    assert {entry[:2] for entry in own} == {(".AttributeProto", "spans"), (".TensorProto", "spans")}
