"""A bad model file is refused with its name and the cause."""

import os
import pickle
import random
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper

from support import SUPPORT
from tools.harness import BATCHD, model_from_text, normal, run_batchd

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
HEADER = '<ir_version: 10, opset_import: ["" : 20, "my" : 1]>'
FUNCTION = '<domain: "my", opset_import: ["" : 20, "my" : 1]>'


def graph(nodes, constants=None, opset=20):
    return model_from_text(f"(float[N,4] x) => (float[N,4] y) {{ {nodes} }}", constants, opset)


def with_weight(**fields):
    model = graph("y = Add(x, w)")
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [4]} | fields)
    return model


def with_external(location, **entries):
    entries = [{"key": key, "value": value} for key, value in ({"location": location} | entries).items()]
    return with_weight(data_location=TensorProto.EXTERNAL, external_data=entries)


def with_functions(bodies):
    functions = "".join(f"{FUNCTION} F{i}(x) => (y) {{ {body} }}" for i, body in enumerate(bodies))
    return onnx.parser.parse_model(
        f"{HEADER} g (float[N,4] x) => (float[N,4] y) {{ y = my.F0(x) }} {functions}"
    )


def field(number, payload):
    """A length-prefixed protobuf field, for files that the onnx package refuses to write."""
    size, prefix = len(payload), bytearray([number << 3 | 2])
    while size > 127:
        prefix.append(size & 127 | 128)
        size >>= 7
    return bytes([*prefix, size]) + payload


def nested_graphs(depth):
    inner = b""
    for _ in range(depth):
        inner = field(1, field(4, b"If") + field(5, field(6, inner)))
    return graph("y = Neg(x)").SerializeToString() + field(7, inner)


def nested_types(depth):
    inner = b""
    for _ in range(depth):
        inner = field(4, field(1, inner))
    model = model_from_text("() => (float[N,4] y) { y = Neg(x) }")
    return model.SerializeToString() + field(7, field(11, field(1, b"x") + field(2, inner)))


def huge_sparse():
    model = graph("y = Add(x, w)")
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1])
    indices = helper.make_tensor("", TensorProto.INT64, [1], [0])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [1 << 36, 4]))
    return model


def trees(**changes):
    lists = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_featureids": [0, 0, 0],
        "nodes_values": [0.5, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
    }
    model = graph("y = ai.onnx.ml.TreeEnsembleRegressor<n_targets=4>(x)")
    model.graph.node[0].attribute.extend(helper.make_attribute(*item) for item in (lists | changes).items())
    return model


WHOLE = graph("y = Add(x, w)", {"w": normal(4)}).SerializeToString()
BRANCHES = (
    "<then_branch = g () => (float[N,4] t) {{ t = {} }}, else_branch = g () => (float[N,4] e) {{ e = {} }}>"
)
CONDITION = "s = ReduceMax<keepdims=0>(x)  c = Cast<to=9>(s)"

BAD = {
    "empty": (b"", "is empty"),
    "lfs_pointer": (LFS_POINTER, "git-lfs pointer"),
    "checkpoint": (b"PK\x03\x04" + bytes(99), "zip archive"),
    "pickle": (pickle.dumps({"w": 1}), "pickle"),
    "web_page": (b"<!DOCTYPE html><html>Not found</html>", "web page"),
    "text": (b"hello, world\n", "not an ONNX model"),
    "truncated": (WHOLE[: len(WHOLE) // 2], "truncated"),
    "truncated_between_fields": (WHOLE[:-6], "truncated"),
    "nested_types": (nested_types(8000), "nested too deeply"),
    "nested_graphs": (nested_graphs(3000), "nested too deeply"),
    "nested_functions": (
        with_functions([f"y = my.F{i + 1}(x)" for i in range(99)] + ["y = Neg(x)"]),
        "nested too deeply",
    ),
    "merged_over_and_over": (WHOLE + field(7, field(1, b"")) * 100_000, "times its size"),
    "cycle": (graph("a = Add(x, b)  b = Neg(a)  y = Neg(b)"), "cycle"),
    "cycle_through_a_branch": (
        graph(f"{CONDITION} y = If(c) {BRANCHES.format('Neg(y)', 'Neg(x)')}"),
        "cycle",
    ),
    "recursion": (with_functions(["y = my.F1(x)", "y = my.F0(x)"]), "'F0' calls itself"),
    "doubling_functions": (
        with_functions([f"h = my.F{i + 1}(x)  y = my.F{i + 1}(h)" for i in range(50)] + ["y = Neg(x)"]),
        "too large",
    ),
    "undefined": (graph("y = Add(x, nowhere)"), "'nowhere' is not defined"),
    "defined_twice": (graph("y = Neg(x)  y = Abs(x)"), "'y' is defined twice"),
    "no_outputs": (model_from_text("(float[N,4] x) => () { y = Neg(x) }"), "no outputs"),
    "short_weight": (with_weight(raw_data=bytes(12)), "weight 'w': has the wrong size: 12 bytes"),
    "long_weight": (with_weight(float_data=[0] * 5), "weight 'w': has the wrong size: 5 values"),
    "absent_weight": (with_weight(dims=[1 << 40]), "weight 'w': has the wrong size: 0 values"),
    "negative_extent": (with_weight(dims=[-4]), "weight 'w'"),
    "overflowing_extents": (with_weight(dims=[1 << 32, 1 << 32]), "weight 'w'"),
    "huge_sparse": (huge_sparse(), "far more than its files hold"),
    "float8": (with_weight(data_type=TensorProto.FLOAT8E4M3FN), "FLOAT8E4M3FN is not supported"),
    "complex_input": (
        model_from_text("(complex64[2] x) => (complex64[2] y) { y = Identity(x) }"),
        "input 'x': type COMPLEX64",
    ),
    "sequence_output": (
        model_from_text("(float[2] x) => (seq(float[2]) y) { y = SplitToSequence(x) }"),
        "output 'y': is a sequence",
    ),
    "wrong_output_type": (graph("y = Cast<to=7>(x)"), "declared as FP32, but the graph computes INT64"),
    "future_opset": (graph("y = Neg(x)", opset=99), "opset 99"),
    "internal_operator": (graph("y = batchd.internal.Convert<dtype=99>(x)"), "batchd.internal.Convert"),
    "unknown_attribute": (
        graph("y = Relu<colour=1>(x)"),
        "node 'Relu_y' (Relu): attribute 'colour' is not supported",
    ),
    "attribute_of_wrong_kind": (graph('y = Softmax<axis="last">(x)'), "'axis' must be an integer"),
    "missing_attribute": (graph("y = Concat(x, x)"), "'axis' is missing"),
    "missing_input": (graph("y = Add(x)"), "needs at least 2"),
    "bad_constant_work": (
        graph("c = Add(a, b)  y = Add(x, c)", {"a": normal(3), "b": normal(4)}),
        "node 'Add_c'",
    ),
    "unlike_branches": (
        graph(f"{CONDITION} y = If(c) {BRANCHES.format('Neg(x)', 'Shape(x)')}"),
        "must be a tensor of FP32",
    ),
    "tree_cycle": (trees(nodes_falsenodeids=[0, 0, 0]), "a tree has a cycle"),
    "tree_child": (trees(nodes_truenodeids=[7, 0, 0]), "tree 0 has no node 7"),
    "tree_twins": (trees(nodes_nodeids=[0, 1, 1]), "two nodes with id 1"),
    "tree_feature": (trees(nodes_featureids=[-1, 0, 0]), "feature -1"),
    "tree_target": (trees(target_ids=[0, 4]), "target 4"),
    "tree_lists": (trees(nodes_values=[0.5]), "'nodes_values' has 1 values, but needs 3"),
    "tree_mode": (trees(nodes_modes=["BRANCH_ODD", "LEAF", "LEAF"]), "BRANCH_ODD"),
    "data_missing": (with_external("gone.bin"), "'gone.bin': No such file"),
    "data_short": (with_external("data.bin", offset="4"), "is truncated: it has 16 bytes, but 20"),
    "data_of_wrong_length": (with_external("data.bin", length="8"), "wrong size: 8 bytes"),
    "data_offset": (with_external("data.bin", offset="-4"), "offset of its external data is '-4'"),
    "data_pointer": (with_external("pointer.bin"), "'pointer.bin': is a git-lfs pointer"),
    "data_fifo": (with_external("fifo"), "not a regular file"),
    "data_above": (with_external("../outside.bin"), "outside the model's folder"),
    "data_in_a_like_named_folder": (with_external("../models2/data.bin"), "outside the model's folder"),
    "data_linked_out": (with_external("link.bin"), "outside the model's folder"),
}


@pytest.fixture
def folder(tmp_path):
    models = tmp_path / "models"
    for place in [models / "data.bin", tmp_path / "models2/data.bin", tmp_path / "outside.bin"]:
        place.parent.mkdir(exist_ok=True)
        place.write_bytes(bytes(16))
    (models / "link.bin").symlink_to(tmp_path / "outside.bin")
    (models / "pointer.bin").write_bytes(LFS_POINTER)
    os.mkfifo(models / "fifo")
    return models


def refusal(folder, model):
    path = folder / "bad.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    result = run_batchd("check", path)
    assert result.returncode == 1
    assert str(path) in result.stderr
    return result.stderr.split(str(path))[-1]


@pytest.mark.parametrize("name", BAD)
def test_is_refused_with_the_cause(folder, name):
    model, cause = BAD[name]
    assert cause in refusal(folder, model)


def test_an_absolute_location_is_refused(folder):
    assert "relative to the model's folder" in refusal(folder, with_external(str(folder / "data.bin")))


def test_every_missing_operator_is_listed_once(folder):
    branches = BRANCHES.format("Twist(d)", "my.F1(x)")
    body = f"a = Fold(x)  b = other.Bend(a)  d = Fold(b)  {CONDITION}  y = If(c) {branches}"
    message = refusal(folder, with_functions([body, "h = Knot(x)  y = Relu(h)"]))
    assert "does not support: Fold, other.Bend, Twist, Knot\n" in message


def test_an_unreadable_file_is_not_called_missing():
    user = {"user": 65534} if os.geteuid() == 0 else {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        onnx.save(with_external("data.bin"), folder / "model.onnx")
        (folder / "data.bin").write_bytes(bytes(16))
        command = [shutil.copy(BATCHD, folder), "check", folder / "model.onnx"]
        for locked in ["data.bin", "model.onnx"]:
            (folder / locked).chmod(0)
            result = subprocess.run(command, capture_output=True, text=True, check=False, **user)
            assert result.returncode == 1
            assert f"{locked}: Permission denied" in result.stderr.replace("'", "")


def test_damaged_copies_of_real_exports_load_or_are_refused(tmp_path):
    exports = SUPPORT / "exports"
    chance = random.Random(1)
    for name in [
        "bag_mean_ts",
        "sk_columns_missing",
        "sk_svc_probabilities",
        "sk_neighbours",
        "lightgbm_binary",
    ]:
        whole = np.fromfile(exports / f"{name}.onnx", np.uint8)
        for copy in range(60):
            damaged = whole.copy()
            damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
            damaged.tofile(tmp_path / f"{name}_{copy}.onnx")
    result = run_batchd("check", tmp_path)
    assert result.returncode == 1
    assert "truncated or damaged" in result.stderr
