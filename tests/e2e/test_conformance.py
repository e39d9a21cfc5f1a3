"""ONNX's own node cases, from the installed package: each gives the right answer or is refused by name."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from tools.harness import DTYPES, InferError, Server

REQUIRED_PASSES = 1000

# batchd computes these as float32, while the expected values were rounded at every step.
HALF_TOLERANCE = {DTYPES["FP16"]: 4e-3, DTYPES["BF16"]: 3e-2}

REFUSAL = re.compile(r"not supported|unsupported|does not support|cannot serve", re.IGNORECASE)


def as_arrays(values, declared):
    arrays = (numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values)
    return dict(zip((value.name for value in declared), arrays, strict=True))


def compare(got, want, node_case):
    assert got.shape == want.shape, f"shape {got.shape}, expected {want.shape}"
    if want.dtype.kind in "OU":
        assert got.tolist() == want.tolist()
        return
    assert got.dtype == want.dtype, f"type {got.dtype}, expected {want.dtype}"
    if want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want)
        return
    rtol = max(node_case.rtol, HALF_TOLERANCE.get(want.dtype, 0))
    np.testing.assert_allclose(got.astype(float), want.astype(float), rtol, node_case.atol)


def run(server, node_case):
    """Returns None if the case passes, or the message that refused it. Anything else raises."""
    if server.client.get(f"/v2/models/{node_case.name}/ready").status != 200:
        return server.load_errors[node_case.name]
    graph = node_case.model.graph
    for inputs, outputs in node_case.data_sets:
        try:
            answer = server.infer(node_case.name, as_arrays(inputs, graph.input))
        except InferError as error:
            if error.status != 501:
                raise
            return error.message
        for name, want in as_arrays(outputs, graph.output).items():
            compare(answer[name], want, node_case)
    return None


@pytest.fixture(scope="module")
def outcomes():
    """For each case: None, the message of its refusal, or the exception that shows what went wrong."""
    with warnings.catch_warnings(action="ignore"):
        node_cases = collect_testcases(None)
    results = {}
    models = {node_case.name: node_case.model for node_case in node_cases}
    with Server(models, {"server.strict_readiness": False}) as server:
        server.load_errors = dict(re.findall(r"/(test_[^/ ]+)/model\.onnx: (.*)", server.log))
        for node_case in node_cases:
            try:
                results[node_case.name] = run(server, node_case)
            except (AssertionError, InferError) as error:
                results[node_case.name] = error
    return results


def test_no_case_gives_a_wrong_answer(outcomes):
    wrong = [f"{name}: {result}" for name, result in outcomes.items() if isinstance(result, Exception)]
    assert not wrong, "\n".join(wrong)


def test_refusals_say_what_is_not_supported(outcomes):
    refusals = {name: result for name, result in outcomes.items() if isinstance(result, str)}
    assert {name: message for name, message in refusals.items() if not REFUSAL.search(message)} == {}


def test_enough_cases_pass(outcomes):
    passed = sum(result is None for result in outcomes.values())
    print(f"{passed} of {len(outcomes)} cases pass")
    assert passed >= REQUIRED_PASSES
