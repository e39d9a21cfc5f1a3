"""Seeded random convolutions and pools of every kind that has a kernel of its own."""

from random import Random

import numpy as np
import pytest
from onnx import helper

from tools.harness import Case, Oracle, model_from_nodes, normal

# The groups, and the input and output channels of each.
CHANNELS = {
    "plain": (1, 9, 20),
    "deep": (1, 70, 35),
    "few_outputs": (1, 40, 3),
    "one_output": (1, 33, 1),
    "wide_groups": (2, 64, 5),
    "groups_of_4": (5, 4, 4),
    "groups_of_8": (3, 8, 8),
    "depthwise": (19, 1, 1),
    "multiplier": (7, 1, 3),
}


def requests_for(random, channels, least):
    longest = {1: 300, 2: 17, 3: 5}[len(least)]
    shapes = [[extent + random.randrange(most) for extent in least] for most in (1, longest)]
    return [{"x": normal(rows, channels, *shape, seed=rows)} for shape in shapes for rows in (1, 2)]


def convolution(op, kind, axes):
    name = f"{op}_{kind}_{axes}d"
    random = Random(name)
    groups, inputs, outputs = CHANNELS[kind]
    size, strides, dilations = (
        [random.choice(choices) for _ in range(axes)]
        for choices in ((1, 2, 3, 3, 5), (1, 1, 2, 3), (1, 1, 2, 3))
    )
    spans = [(taps - 1) * gap + 1 for taps, gap in zip(size, dilations, strict=True)]
    attributes = {"group": groups, "strides": strides, "dilations": dilations}
    if op == "Conv":
        pads = [random.randrange(span + 2) for span in spans * 2]
        least = [max(span - pads[i] - pads[axes + i], 1) for i, span in enumerate(spans)]
        weights = normal(groups * outputs, inputs, *size)
    else:
        pads, least = [random.randrange((span + 1) // 2) for span in spans * 2], [1] * axes
        weights = normal(groups * inputs, outputs, *size)
        attributes["output_padding"] = [random.randrange(stride) for stride in strides]
    nodes = [
        helper.make_node(op, ["x", "w", "b"], ["p"], pads=pads, **attributes),
        helper.make_node("BatchNormalization", ["p", "b", "b", "b", "variance"], ["n"]),
        helper.make_node(random.choice(["Relu", "LeakyRelu", "Identity"]), ["n"], ["y"]),
    ]
    bias = normal(groups * outputs)
    constants = {"w": weights / np.float32(inputs**0.5), "b": bias, "variance": bias**2 + 1}
    requests = requests_for(random, groups * inputs, least)
    return Case(name, model_from_nodes(nodes, requests[0], constants), requests)


def pool(op, seed):
    random = Random(seed)
    size = [random.randint(1, 3) for _ in range(3)]
    attributes = {
        "kernel_shape": size,
        "strides": [random.randint(1, taps) for taps in size],
        "pads": [random.randrange(taps) for taps in size * 2],
        "ceil_mode": seed % 2,
    }
    if op == "AveragePool":
        attributes["count_include_pad"] = seed // 2 % 2
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["p"]),
        helper.make_node(op, ["p"], ["y"], **({} if op.startswith("Global") else attributes)),
    ]
    requests = requests_for(random, 2, size)
    model = model_from_nodes(nodes, requests[0], {"w": normal(19, 2, 1, 1, 1)})
    return Case(f"{op}_{seed}", model, requests)


def planar_pool(op, axes):
    """No convolution comes before it, so its channels stay first."""
    random = Random(f"{op}{axes}")
    size = [random.randint(2, 5) for _ in range(axes)]
    node = helper.make_node(
        op,
        ["x"],
        ["y"],
        kernel_shape=size,
        strides=[random.randint(1, taps) for taps in size],
        pads=[random.randrange(taps) for taps in size * 2],
        ceil_mode=axes % 2,
    )
    requests = requests_for(random, 3, size)
    return Case(f"planar_{op}_{axes}d", model_from_nodes([node], requests[0], {}), requests)


def residual_volume():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["p"], pads=[1] * 6),
        helper.make_node("Add", ["p", "x"], ["s"]),
        helper.make_node("Relu", ["s"], ["y"]),
    ]
    requests = [{"x": normal(rows, 10, depth, 9, 13)} for rows in (1, 2) for depth in (1, 5)]
    model = model_from_nodes(nodes, requests[0], {"w": normal(10, 10, 3, 3, 3) / 16})
    return Case("residual_volume", model, requests)


CONVOLUTIONS = [
    convolution(op, kind, axes) for op in ("Conv", "ConvTranspose") for kind in CHANNELS for axes in (1, 2, 3)
]
CASES = [
    *CONVOLUTIONS,
    *(pool(op, seed) for op in ("MaxPool", "AveragePool") for seed in range(4)),
    *(planar_pool(op, axes) for op in ("MaxPool", "AveragePool") for axes in (1, 2, 3)),
    pool("GlobalAveragePool", 0),
    residual_volume(),
]


def test_operator(suite, case):
    suite.check(case)


@pytest.mark.parametrize("chosen", CONVOLUTIONS[1::3], ids=lambda case: case.name)
def test_a_nan_reaches_only_its_own_windows_and_group(suite, chosen):
    model = type(chosen.model)()
    model.CopyFrom(chosen.model)
    del model.graph.node[1:]
    model.graph.node[0].output[0] = "y"
    x = chosen.requests[-1]["x"].copy()
    x[0, 1, x.shape[2] // 2, x.shape[3] // 2] = np.nan

    y = suite.infer(chosen.name, {"x": x})["y"]

    np.testing.assert_array_equal(np.isnan(y), np.isnan(Oracle(model)({"x": x})["y"]))
