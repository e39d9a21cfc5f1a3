"""The exported models that run on a GPU, and their requests. The GPU bundle takes this without onnx."""

import numpy as np

from support import SUPPORT
from tools.harness.server import ROOT
from tools.harness.tensors import DTYPES

EXPORTS = SUPPORT / "exports"

# Families whose launches must not depend on the number of requests, or on their lengths.
STEADY = """
    albert_ts bert_dynamo bert_dynamo_half bert_half bert_optimised bert_optimised_sdpa bert_ts
    bert_ts_eager_opset14 deberta_ts distilbert_dynamo legacy_bert_ts_opset12 modernbert_dynamo mpnet_ts
    qwen_dynamo roberta_dynamo_opset23 sentence_encoder_dynamo t5_encoder_ts
    convnext_dynamo convnext_v2_ts densenet_ts efficientnet_dynamo mobilenet_v2_dynamo mobilenet_v3_ts
    resnet_dynamo_batch1 resnet_half resnet_ts resnet_ts_opset9 se_resnext_dynamo shufflenet_ts
    dinov2_ts swin_ts vit_dynamo vit_ts_batch1 mixer_dynamo digits
""".split()  # noqa: SIM905
MODELS = {name: EXPORTS / f"{name}.onnx" for name in [*STEADY, "sk_kmeans", "text_cnn_ts"]}
MODELS["digits"] = ROOT / "examples/digits/digits.onnx"
BERT = {"bert_ts": MODELS["bert_ts"]}


def make_request(server, model, tokens):
    """One row, whose values follow from its number of tokens."""
    random = np.random.default_rng(tokens)
    inputs = {}
    for port in server.client.get(f"/v2/models/{model}").json()["inputs"]:
        shape = [1, *(tokens if extent < 0 else extent for extent in port["shape"][1:])]
        match port["name"]:
            case "input_ids":
                values = random.integers(2, 64, shape)
            case "attention_mask":
                values = np.arange(tokens).reshape(shape) < tokens - tokens % 3
            case "token_type_ids":
                values = random.integers(0, 2, shape)
            case _:
                values = random.standard_normal(shape) + random.standard_normal()
        inputs[port["name"]] = values.astype(DTYPES[port["datatype"]])
    return inputs


def make_requests(server, model, count):
    return [make_request(server, model, 4 + index) for index in range(count)]


def assert_near(actual, expected, tolerance=1e-4):
    assert actual.keys() == expected.keys()
    for name, want in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (want.dtype, want.shape)
        share = {"float32": tolerance, "float16": 0.01}.get(want.dtype.name, 0)
        wide = want.astype(np.float64)
        np.testing.assert_allclose(actual[name], wide, rtol=0, atol=share * np.abs(wide).max(), err_msg=name)
