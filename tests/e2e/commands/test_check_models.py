"""`./dev check-models` is too slow for CI. These show that it leaves no recipe out, and that it can fail."""

import re

import onnx
import pytest
from onnx import numpy_helper

from bench.spread import Distances, Yardstick
from bench.workloads import sentences
from tools.harness import ROOT, hub
from tools.harness.recipes import all_recipes, recipe


def test_every_recipe_in_the_docs_is_run():
    sources = "".join(path.read_text() for path in ROOT.glob("tests/recipes/test_*.py"))
    run = {recipe(*arguments) for arguments in re.findall(r'\brecipe\("(.+?)", "(.+?)"\)', sources)}

    assert run
    assert run == set(all_recipes())


@pytest.mark.heavy
def test_a_quantised_model_is_within_onnxruntimes_spread_unless_a_scale_is_wrong(serve):
    path, requests = hub.minilm("model_quantized.onnx"), sentences(48)
    spoiled = onnx.load(path)
    product = [node for node in spoiled.graph.node if node.op_type == "MatMulInteger"][-1]
    name = product.input[1].replace("_quantized", "_scale")
    (scale,) = (tensor for tensor in spoiled.graph.initializer if tensor.name == name)
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * 1.25, name))
    server = serve({"right": path, "spoiled": spoiled})
    judge = Yardstick(path, requests)

    right, wrong = (judge([server.infer(model, x) for x in requests]) for model in ("right", "spoiled"))

    assert right.is_within_spread
    assert not wrong.is_within_spread


@pytest.mark.parametrize(
    ("ours", "unoptimised", "passes"),
    [(1e-9, 0, True), (1e-6, 0, False), (1e-4, 2e-5, False), (0.1, 0.1, False), (float("nan"), 1e-3, False)],
)
def test_the_limit_follows_the_spread_between_two_bounds(ours, unoptimised, passes):
    assert Distances(ours, unoptimised).is_within_spread == passes
