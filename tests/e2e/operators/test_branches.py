"""Members that take the same branch of an If go through it together."""

from dataclasses import replace

import numpy as np
import pytest

from support.operator_cases import PROFILED, NodeCase, check_batch, ints
from tools.harness import Suite, assert_same_bits, model_from_text, normal

SIGNATURE = "(float[N,4] x, int64[N] ids, bool first, bool second) => (float[N,4] y)"
CONSTANTS = {"w": normal(4, 4), "table": normal(5, 4), "axis": ints(0)}
PRODUCT = "[tested] p = MatMul(x, w)"


def branches(condition, yes, no):
    """Each of the two is some nodes, and the name of their result."""
    then, otherwise = (f"g () => (float[N,4] {name}) {{ {nodes} }}" for nodes, name in (yes, no))
    return f"If<then_branch={then}, else_branch={otherwise}>({condition})"


def branching(name, text, conditions, calls):
    requests = [
        {"x": normal(rows, 4), "ids": np.arange(rows), "first": np.bool_(first), "second": np.bool_(second)}
        for rows, (first, second) in zip((2, 1, 3, 4), conditions, strict=True)
    ]
    return NodeCase(name, model_from_text(f"{SIGNATURE} {{ {text} }}", CONSTANTS), requests, calls=calls)


ALIKE, MIXED = [(1, 1)] * 4, [(1, 0), (0, 0), (1, 1), (1, 1)]
EITHER = branches("first", (PRODUCT, "p"), ("[tested] q = Tanh(x)", "q"))
NESTED = branches(
    "first", (f"n = {branches('second', (PRODUCT, 'p'), ('q = Neg(x)', 'q'))}", "n"), ("r = Abs(x)", "r")
)
PASSED_ON = branches("first", ("p = Identity(e)", "p"), ("q = Sin(e)", "q"))
LOOKED_UP = branches("first", ("p = Gather(table, ids)", "p"), ("q = Neg(x)", "q"))
CASES = [
    branching("alike", f"y = {EITHER}", ALIKE, 1),
    branching("mixed", f"y = {EITHER}", MIXED, 2),
    branching("overwritten", f"z = {EITHER}  y = Relu(z)", ALIKE, 1),
    branching("mixed-and-overwritten", f"z = {EITHER}  y = Relu(z)", MIXED, 2),
    branching("nested", f"y = {NESTED}", MIXED, 1),
    branching("passed-on", f"e = Exp(x)  z = {PASSED_ON}  [tested] n = Neg(z)  y = Div(n, e)", ALIKE, 1),
    branching(
        "partly-passed-on", f"e = Exp(x)  z = {PASSED_ON}  [tested] n = Neg(z)  y = Div(n, e)", MIXED, 1
    ),
    branching("looked-up", f"[tested] y = {LOOKED_UP}", MIXED, 2),
]


@pytest.fixture(scope="module")
def suite():
    with Suite(CASES, PROFILED) as server:
        yield server


def test_answers_are_onnxruntimes(suite, case):
    suite.check_against_onnxruntime(case)


def test_a_batch_keeps_the_bits_and_runs_each_branch_once(suite, case):
    check_batch(suite, case)


def test_a_member_that_fails_in_a_branch_fails_alone(suite):
    looked_up = CASES[-1]
    first, *others = looked_up.requests

    refused, *replies = suite.together(replace(looked_up, requests=[first | {"ids": ints(0, 77)}, *others]))

    assert refused.status == 400
    assert 'node "tested" (If): node "Gather_p"' in refused.json()["error"]
    for reply, request in zip(replies, others, strict=True):
        assert_same_bits(reply.outputs(), suite.infer(looked_up.name, request))
