"""ONNX's own node cases, from the installed package: each gives the right answer or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator

from support.microsoft_cases import graph_case
from support.operator_cases import Rows
from support.refusals import assert_refused_as_listed
from tools.harness import DTYPES, InferError, Oracle, Server
from tools.harness.tensors import datatype_of

REQUIRED_PASSES = 1000

# batchd computes these as float32, while the expected values were rounded at every step.
HALF_TOLERANCE = {DTYPES["FP16"]: 4e-3, DTYPES["BF16"]: 3e-2}

# Their stored answers hold NumPy's random numbers. test_random_operators.py checks the distributions.
DRAWN = re.compile(r"test_(bernoulli|random|multinomial|training_dropout(?!_zero_ratio))")

REFUSAL = re.compile(r"not supported|does not support|are supported")


def as_arrays(values, declared):
    """An optional that holds nothing is left out."""
    return {
        port.name: numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for port, x in zip(declared, values, strict=True)
        if x is not None
    }


def compare(answer, expected, node_case):
    for name, want in expected.items():
        got = answer[name]
        assert got.shape == want.shape, f"{name} has shape {got.shape}, expected {want.shape}"
        assert datatype_of(got) == datatype_of(want), f"{name} has type {got.dtype}, expected {want.dtype}"
        if DRAWN.match(node_case.name):
            continue
        if want.dtype.kind in "OUbiu":
            assert got.tolist() == want.tolist(), name
            continue
        rtol = max(node_case.rtol, HALF_TOLERANCE.get(want.dtype, 0))
        atol = 1e-6 if "dft_inverse" in node_case.name else node_case.atol  # its stored zeros are inexact
        np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, atol, err_msg=name)


def reachable_answer(node_case, inputs, stored):
    """An expanded case keeps its operator's answer, which the rounding in its own graph may rule out.

    Where ONNX's evaluator misses the stored answer too, the evaluator's is the one to give.
    """
    evaluated = dict(zip(stored, ReferenceEvaluator(node_case.model).run(None, inputs), strict=True))
    try:
        compare(evaluated, stored, node_case)
    except AssertionError:
        return evaluated
    return stored


def check_data_set(server, node_case, data_set):
    inputs = as_arrays(data_set[0], node_case.model.graph.input)
    stored = as_arrays(data_set[1], node_case.model.graph.output)
    answer = server.infer(node_case.name, inputs)
    try:
        compare(answer, stored, node_case)
    except AssertionError:
        if "_expanded" not in node_case.name:
            raise
        compare(answer, reachable_answer(node_case, inputs, stored), node_case)


def outcome(server, node_case):
    try:
        for data_set in node_case.data_sets:
            check_data_set(server, node_case, data_set)
    except InferError as error:
        return error.message if error.status == 501 else error
    except AssertionError as error:
        return error
    return None


@pytest.fixture(scope="module")
def node_cases():
    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


@pytest.fixture(scope="module")
def outcomes(node_cases):
    """For each case: None, the message of its refusal, or the exception that shows what went wrong."""
    models = {node_case.name: node_case.model for node_case in node_cases}
    with Server(models, {"server.strict_readiness": False}) as server:
        refused = dict(re.findall(r"/(test_[^/ ]+)/model\.onnx: (.*)", server.log))
        return refused | {each.name: outcome(server, each) for each in node_cases if each.name not in refused}


def test_no_case_gives_a_wrong_answer(outcomes):
    wrong = [f"{name}: {result}" for name, result in outcomes.items() if isinstance(result, Exception)]
    assert not wrong, "\n".join(wrong)


def test_refusals_say_what_is_not_supported(outcomes):
    refusals = {name: result for name, result in outcomes.items() if isinstance(result, str)}
    assert {name: message for name, message in refusals.items() if not REFUSAL.search(message)} == {}


def test_the_refused_cases_are_the_listed_ones(outcomes):
    reasons = {name: result if isinstance(result, str) else None for name, result in outcomes.items()}
    assert_refused_as_listed("conformance", {name.removeprefix("test_"): r for name, r in reasons.items()})


def fits_the_protocol(node_case):
    carried = {onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in DTYPES.values()}
    ports = [*node_case.model.graph.input, *node_case.model.graph.output]
    return all(port.type.tensor_type.elem_type in carried for port in ports)


def passes_in_onnxruntime(node_case):
    graph = node_case.model.graph
    try:
        oracle = Oracle(node_case.model)
        for inputs, outputs in node_case.data_sets:
            compare(oracle(as_arrays(inputs, graph.input)), as_arrays(outputs, graph.output), node_case)
    except Exception:  # its errors have no other base class
        return False
    return True


def test_every_case_that_onnxruntime_passes_on_the_protocols_types_passes(node_cases, outcomes):
    carried = [each for each in node_cases if fits_the_protocol(each)]
    assert passes_in_onnxruntime(next(each for each in carried if each.name == "test_string_concat"))

    lacking = [each.name for each in carried if outcomes[each.name] and passes_in_onnxruntime(each)]

    assert not lacking


NARROW = [f"{de}quantizelinear_{kind}" for de in ("", "de") for kind in ("int4", "uint4", "int2", "uint2")]


@pytest.mark.parametrize("name", NARROW)
def test_a_case_passes_with_its_narrow_integers_inside_the_graph(serve, node_cases, name):
    """No protocol carries them, so the inputs become weights and a narrow output is cast."""
    case = next(case for case in node_cases if case.name == f"test_{name}")
    ((inputs, (expected,)),) = case.data_sets
    graph = case.model.graph
    arrays = [
        numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)
        for x in [*inputs, expected]
    ]
    operands = {port.name: x for port, x in zip(graph.input, arrays, strict=False)} | {"nothing": Rows()}
    nodes = [
        *graph.node,
        onnx.helper.make_node("Cast", [graph.output[0].name], ["real"], to=onnx.TensorProto.FLOAT),
    ]
    inside = graph_case(nodes, operands, opset=25)

    answer = serve({"m": inside.model}).infer("m", inside.requests[0])

    np.testing.assert_array_equal(answer["real"], arrays[-1].astype(np.float32))


def test_enough_cases_pass(outcomes):
    passed = sum(result is None for result in outcomes.values())
    print(f"{passed} of {len(outcomes)} cases pass")
    assert passed >= REQUIRED_PASSES
