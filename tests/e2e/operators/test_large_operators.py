"""Operators at sizes where they change their method or cut their work into pieces."""

import numpy as np
import pytest
from onnx import helper

from tools.harness import Oracle, assert_close, model_from_nodes, normal


def serve_node(serve, node, inputs, constants=None):
    model = model_from_nodes([node], inputs, constants)
    return serve({"m": model}), model


@pytest.mark.parametrize(
    ("op", "shape", "weights", "attributes"),
    [
        ("Conv", (2, 3, 3, 270, 250), (2, 3, 3, 3, 3), {"pads": [1, 1, 1, 1, 1, 1]}),
        ("Conv", (1, 2, 5, 5, 90_000), (2, 1, 3, 3, 3), {"strides": [2, 2, 1], "group": 2}),
        ("ConvTranspose", (1, 2, 2, 240, 240), (2, 3, 3, 3, 3), {"strides": [2, 1, 2], "pads": [1] * 6}),
    ],
)
def test_a_volume_with_large_planes_is_convolved_in_pieces(serve, op, shape, weights, attributes):
    inputs = {"x": normal(*shape)}
    node = helper.make_node(op, ["x", "w"], ["y"], **attributes)
    server, model = serve_node(serve, node, inputs, {"w": normal(*weights)})

    assert_close(server.infer("m", inputs), Oracle(model)(inputs))


@pytest.mark.heavy
def test_a_volumes_scratch_does_not_grow_with_its_planes(serve):
    """The windows of one plane are 500 MB."""
    inputs = {"x": normal(1, 1, 1, 1000, 1000)}
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[2] * 6)
    server, _ = serve_node(serve, node, inputs, {"w": normal(1, 1, 5, 5, 5)})
    before = server.resident_bytes("VmHWM")

    server.infer("m", inputs)

    assert server.resident_bytes("VmHWM") - before < 100e6


def test_a_forest_may_test_a_whole_vocabulary(serve):
    features = 70_000
    trees, weights = np.arange(features), normal(features)
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_treeids=np.repeat(trees, 3).tolist(),
        nodes_nodeids=[0, 1, 2] * features,
        nodes_featureids=np.repeat(trees, 3).tolist(),
        nodes_modes=["BRANCH_GT", "LEAF", "LEAF"] * features,
        nodes_values=[0.0] * 3 * features,
        nodes_truenodeids=[1, 0, 0] * features,
        nodes_falsenodeids=[2, 0, 0] * features,
        target_treeids=trees.tolist(),
        target_nodeids=[1] * features,
        target_ids=[0] * features,
        target_weights=weights.tolist(),
    )
    inputs = {"x": normal(9, features)}
    server, _ = serve_node(serve, node, inputs)

    expected = (inputs["x"] > 0) @ weights.astype(np.float64)
    assert_close(server.infer("m", inputs), {"y": expected.astype(np.float32)[:, None]})
