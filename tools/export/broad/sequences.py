"""Models of text, time series and tables."""

from pathlib import Path
from typing import Any

import torch
import transformers
from skl2onnx import to_onnx
from sklearn import decomposition, pipeline, preprocessing, svm
from torch import nn
from torch.nn.utils import parametrize

from tools.export.broad.recipes import FirstOutput, Recipe, integers, recipe
from tools.harness import Tensors, normal

_WORDS = 4000


def padding_mask(rows: int) -> Any:
    """Tracing would drop a mask that hides nothing, so each row is a token shorter than the last."""
    return (torch.arange(128) < 128 - torch.arange(rows)[:, None]).long()


def gpt2() -> Any:
    config = transformers.GPT2Config(
        vocab_size=_WORDS, n_embd=256, n_layer=4, n_head=4, use_cache=False, bos_token_id=0, eos_token_id=0
    )
    return FirstOutput(transformers.GPT2LMHeadModel(config))


class Eighth(nn.Module):
    def forward(self, weights: Any) -> Any:
        return weights / 8


def t5() -> Any:
    config = transformers.T5Config(
        vocab_size=_WORDS, d_model=256, d_ff=640, num_layers=4, num_heads=4, feed_forward_proj="gated-gelu"
    )
    model = transformers.T5EncoderModel(config)
    # T5 does not scale its scores. Its query weights start smaller instead.
    for block in model.encoder.block:
        parametrize.register_parametrization(block.layer[0].SelfAttention.q, "weight", Eighth())
    return FirstOutput(model)


def deberta() -> Any:
    config = transformers.DebertaV2Config(
        vocab_size=_WORDS,
        hidden_size=256,
        num_hidden_layers=3,
        num_attention_heads=4,
        intermediate_size=1024,
        relative_attention=True,
        position_buckets=128,
        pos_att_type=["p2c", "c2p"],
        share_att_key=True,
    )
    return FirstOutput(transformers.DebertaV2Model(config))


def patchtst() -> Any:
    config = transformers.PatchTSTConfig(
        num_input_channels=7, context_length=512, patch_length=16, patch_stride=8, prediction_length=96
    )
    return FirstOutput(transformers.PatchTSTForPrediction(config))


class DeepFm(nn.Module):
    FIELDS, VALUES = 39, 1000

    def __init__(self) -> None:
        super().__init__()
        self.linear, self.factors = (nn.Embedding(self.FIELDS * self.VALUES, width) for width in (1, 16))
        self.deep = nn.Sequential(
            nn.Linear(self.FIELDS * 16, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 1)
        )

    def forward(self, x: Any) -> Any:
        x = x + torch.arange(self.FIELDS) * self.VALUES
        factors = self.factors(x)
        pairs = (factors.sum(1) ** 2 - (factors**2).sum(1)).sum(1, keepdim=True) / 2
        return (self.linear(x).mean(1) + pairs / 8 + self.deep(factors.flatten(1))).sigmoid()


def support_vectors(path: Path) -> Tensors:
    x = normal(2000, 64)
    steps = preprocessing.StandardScaler(), decomposition.PCA(32, random_state=0), svm.SVR()
    model = pipeline.make_pipeline(*steps).fit(x, x[:, 0] * x[:, 1] + x[:, 2])
    path.write_bytes(to_onnx(model, x[:1], target_opset={"": 21, "ai.onnx.ml": 3}).SerializeToString())
    return {"X": normal(64, 64, seed=1)}


RECIPES: dict[str, Recipe] = {
    "gpt2": recipe(gpt2, x=integers(_WORDS, 128), mask=padding_mask),
    "t5": recipe(t5, x=integers(_WORDS, 128)),
    "deberta": recipe(deberta, x=integers(_WORDS, 128)),
    "patchtst": recipe(patchtst, dynamo=True, x=(512, 7)),
    "deepfm": recipe(DeepFm, rows=128, x=integers(DeepFm.VALUES, DeepFm.FIELDS)),
    "sklearn": support_vectors,
}
