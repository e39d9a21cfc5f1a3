"""The limits of a load lie above what exporters write."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from tools.harness import model_from_text, run_batchd

IMPORTS = [helper.make_opsetid("", 20), helper.make_opsetid("my", 1)]


def answer(tmp_path, model):
    onnx.save(model, tmp_path / "model.onnx")
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1], "data": [0]}]}
    result = run_batchd("run", tmp_path / "model.onnx", "-", stdin=json.dumps(request))
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["outputs"][0]["data"]


def calling(body, times, **options):
    """x goes through a function of that body, again and again."""
    names = ["x", *(f"v{i}" for i in range(1, times)), "y"]
    model = model_from_text("(float[1] x) => (float[1] y) {}")
    model.graph.node.extend(
        helper.make_node("F", [names[i]], [names[i + 1]], domain="my") for i in range(times)
    )
    model.functions.append(helper.make_function("my", "F", ["x"], ["y"], body, IMPORTS, **options))
    model.opset_import.append(IMPORTS[1])
    return model


def test_stack_traces_do_not_count_against_inlining(tmp_path):
    add = helper.make_node("Add", ["x", "one"], ["y"], doc_string="a" * 2**19)
    add.metadata_props.add(key="pkg.torch.onnx.stack_trace", value="b" * 2**19)
    model = calling([helper.make_node("Constant", [], ["one"], value_float=1.0), add], 3000)

    assert answer(tmp_path, model) == [3000]


def test_a_functions_constant_may_be_read_by_many_calls(tmp_path):
    body = [
        helper.make_node("Constant", [], ["mask"], value=numpy_helper.from_array(np.ones(2**20, "f4"))),
        helper.make_node("ReduceMax", ["mask"], ["one"]),
        helper.make_node("Add", ["x", "one"], ["y"]),
    ]

    assert answer(tmp_path, calling(body, 100)) == [100]


def test_a_function_may_have_an_attribute_for_each_of_many_constants(tmp_path):
    names = [f"k{i}" for i in range(1000)]
    body = [helper.make_node("Constant", [], [name]) for name in names]
    for node, name in zip(body, names, strict=True):
        node.attribute.add(name="value_float", type=onnx.AttributeProto.FLOAT, ref_attr_name=name)
    body.append(helper.make_node("Sum", ["x", *names], ["y"]))
    model = calling(body, 2, attribute_protos=[helper.make_attribute(name, 1.0) for name in names])
    model.graph.node[0].attribute.extend(helper.make_attribute(name, 2.0) for name in names)

    assert answer(tmp_path, model) == [3000]


def test_a_long_chain_of_constant_work_is_folded_to_its_end(tmp_path):
    chain = " ".join(f"c{i + 1} = Neg(c{i})" for i in range(100))
    text = f"(float[1] x) => (float[1] y) {{ {chain} m = ReduceMax(c100)  y = Add(x, m) }}"

    assert answer(tmp_path, model_from_text(text, {"c0": np.ones(2**20, "f4")})) == [1]
    assert "Neg" not in run_batchd("inspect", tmp_path / "model.onnx").stdout


@pytest.mark.heavy
def test_a_very_sparse_table_loads(tmp_path):
    model = model_from_text(
        "(float[1] x) => (float[1] y) { i = Cast<to=7>(x)  y = Gather(table, i) }",
    )
    values, indices = (
        numpy_helper.from_array(np.array([7], "f4"), "table"),
        numpy_helper.from_array(np.array([0])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [70_000_000]))

    assert answer(tmp_path, model) == [7]
