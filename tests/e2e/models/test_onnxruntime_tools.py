"""The test exports after onnxruntime's optimisers and quantisers."""

import pytest

from support.cases import exports
from support.onnxruntime_tools import rewritten
from tools.harness import Oracle, Suite, assert_close

EXACT = 1e-4
ROUNDED = 0.08  # where a rounding step can flip

# An export, its tools in turn, an operator that they must write, and the tolerance.
RECIPES = [
    ("resnet_ts", "extended", "FusedConv", EXACT),
    ("bag_mean_ts", "extended", "FusedGemm", EXACT),
    ("t5_encoder_ts", "all", "SimplifiedLayerNormalization", EXACT),
    ("legacy_bert_ts_opset12", "heads", "MultiHeadAttention", EXACT),
    ("bert_ts", "fp4", "MatMulBnb4", EXACT),
    ("vit_dynamo", "nf4", "MatMulBnb4", EXACT),
    ("lstm_ts", "dynamic", "DynamicQuantizeLSTM", ROUNDED),
    ("lstm_packed_ts", "channels", "DynamicQuantizeLSTM", ROUNDED),
    ("albert_ts", "unsigned all", "DynamicQuantizeMatMul", ROUNDED),
    ("bert_ts", "dynamic all", "MatMulIntegerToFloat", ROUNDED),
    ("bert_optimised", "dynamic", "QEmbedLayerNormalization", ROUNDED),
    ("bert_optimised", "channels", "QAttention", ROUNDED),
    ("resnet_ts", "qdq all", "NhwcMaxPool", ROUNDED),
    ("mobilenet_v3_ts", "qdq all", "QLinearGlobalAveragePool", ROUNDED),
    ("resnet_ts", "16bit", "QuantizeLinear", 0.002),
    ("se_resnext_dynamo", "qoperator", "QLinearMul", ROUNDED),
    ("text_cnn_ts", "4bit", "DequantizeLinear", ROUNDED),
]


@pytest.mark.parametrize(("name", "tools", "op_type", "tolerance"), RECIPES)
def test_a_rewritten_export_gives_onnxruntimes_answers_alone_and_together(name, tools, op_type, tolerance):
    case = rewritten(next(case for case in exports.CASES if case.name == name), tools.split(), tolerance)
    assert op_type in {node.op_type for node in case.model.graph.node}
    oracle = Oracle(case.model, optimise=False)

    with Suite([case]) as suite:
        for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
            assert_close(answer, oracle(inputs), tolerance)
        suite.check_together_against_alone(case)
