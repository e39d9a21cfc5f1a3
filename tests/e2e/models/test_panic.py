"""A panic mode fails the request that produced a NaN or an infinity, names the node, and spares the rest."""

import numpy as np
import pytest
from onnx import helper

from tools.harness import Case, Suite, assert_same_bits, model_from_nodes


def row(*values):
    return {"x": np.array([values], np.float32)}


def chain(*steps, constants=None):
    """Each step is a node's name, its operator and its inputs after the first."""
    names = ["x", *(name for name, *_ in steps)]
    nodes = [
        helper.make_node(op, [names[i], *more], [name], name) for i, (name, op, *more) in enumerate(steps)
    ]
    return model_from_nodes(nodes, row(1, 1), constants)


LOGARITHM = Case(
    "logarithm",
    chain(("copy", "Neg"), ("logarithm", "Log"), ("squash", "Tanh")),
    [row(-1, -2), row(-1, 5), row(-3, -4), row(0, 0), row(-5, -6)],
)

# The Relu, which is fused into the product, turns the overflow into a harmless-looking 0.
OVERFLOW = Case(
    "overflow",
    chain(
        ("product", "MatMul", "w"),
        ("bias", "Add", "b"),
        ("rectify", "Relu"),
        constants={"w": np.full((2, 2), -1e30, np.float32), "b": np.full(2, -3e38, np.float32)},
    ),
    [row(-1, 1), row(1e30, 0), row(1e8, 0), row(-3.2e8, 0)],
)

NAN, INFINITY = 'node "logarithm" (Log) produced 1 ', 'node "logarithm" (Log) produced 2 '


@pytest.mark.parametrize(
    ("case", "mode", "failures"),
    [
        (LOGARITHM, "nan_panic", {1: NAN + "NaN value"}),
        (LOGARITHM, "inf_panic", {3: INFINITY + "infinite values"}),
        (LOGARITHM, "any_panic", {1: NAN, 3: INFINITY}),
        (LOGARITHM, "all", {}),
        (OVERFLOW, "inf_panic", {1: 'node "product" (MatMul)', 2: 'node "bias" (Add)'}),
        (OVERFLOW, "nan_panic", {}),
    ],
    ids=lambda value: getattr(value, "name", value if isinstance(value, str) else ""),
)
def test_only_the_guilty_requests_fail(case, mode, failures):
    with Suite([case]) as plain, Suite([case], {"engine.profiler": mode}) as watchful:
        expected, replies = plain.alone(case), watchful.together(case)

    for index, reply in enumerate(replies):
        if index in failures:
            assert reply.status == 500
            assert failures[index] in reply.json()["error"]
        else:
            assert_same_bits(reply.outputs(), expected[index])
