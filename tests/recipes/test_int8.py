"""The recipes that quantise, on small exports of each family of layers."""

import shutil
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest

from bench.report import cosine
from support.cases.exports import TOLERANCES, make_case
from tools.harness import ROOT, Oracle, Server, assert_close
from tools.harness.recipes import recipe

EXPORTS = ROOT / "tests/e2e/support/exports"
SEQUENCES = ["bert_ts", "bert_dynamo", "bert_optimised", "gru_ts", "lstm_ts", "lstm_dynamo", "text_cnn_ts"]
CONVOLUTIONAL = ["resnet_ts", "resnet_dynamo_batch1", "mobilenet_v2_dynamo"]


def quantise_and_check(run, int8_recipe, name):
    case = make_case(EXPORTS / f"{name}.onnx")
    shutil.copy(case.model, "model.onnx")
    for weights in EXPORTS.glob(f"{name}.onnx.data"):
        shutil.copy(weights, ".")
    path = Path("model_int8.onnx")

    run(int8_recipe, calibration_reader=SimpleNamespace(get_next=partial(next, iter(case.requests), None)))

    assert any(tensor.name.endswith("_quantized") for tensor in onnx.load(path).graph.initializer)
    with Server(path) as server:
        answers = [server.infer(path.stem, inputs) for inputs in case.requests]
    oracle = Oracle(path)
    for answer, inputs in zip(answers, case.requests, strict=True):
        assert_close(answer, oracle(inputs), TOLERANCES["int8"])
    assert cosine(answers, list(map(Oracle(case.model), case.requests))) > 0.99


@pytest.mark.parametrize("name", [*SEQUENCES, *CONVOLUTIONAL, "vit_dynamo"])
def test_dynamic_quantisation(run, name):
    quantise_and_check(run, recipe("docs/models.md", "quantize_dynamic"), name)


def test_dynamic_quantisation_reaches_an_lstm(run):
    quantise_and_check(run, recipe("docs/models.md", "quantize_dynamic"), "lstm_packed_ts")

    assert "DynamicQuantizeLSTM" in {node.op_type for node in onnx.load("model_int8.onnx").graph.node}


@pytest.mark.parametrize("name", CONVOLUTIONAL)
def test_static_quantisation(run, name):
    quantise_and_check(run, recipe("docs/models.md", "quantize_static"), name)
