"""Encoders of transformers. `ts` in a name is the TorchScript exporter, and `dynamo` the newer one."""

from functools import partial
from pathlib import Path
from typing import Any

import transformers

from tools.export.exporters import export_text_model
from tools.export.small import Recipes, randomised

_SIZES = {
    "vocab_size": 64,
    "hidden_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 40,
    "max_position_embeddings": 48,
    "num_labels": 3,
    "pad_token_id": 1,
}


def export(
    architecture: str, path: Path, dynamo: bool, opset: int | None = None, half: bool = False, **config: Any
) -> None:
    model_class = getattr(transformers, architecture)
    model = randomised(model_class(model_class.config_class(**_SIZES, **config)))
    export_text_model(model.half() if half else model, path, dynamo, opset_version=opset)


ts = partial(export, dynamo=False)
dynamo = partial(export, dynamo=True)

RECIPES: Recipes = {
    "bert_ts": partial(ts, "BertForSequenceClassification"),
    "bert_ts_eager_opset14": partial(ts, "BertForTokenClassification", opset=14, attn_implementation="eager"),
    "bert_dynamo": partial(dynamo, "BertModel"),
    "bert_dynamo_half": partial(dynamo, "BertForSequenceClassification", half=True),
    "roberta_dynamo_opset23": partial(dynamo, "RobertaForSequenceClassification", opset=23),
    "distilbert_dynamo": partial(dynamo, "DistilBertForSequenceClassification", hidden_dim=40),
    "albert_ts": partial(ts, "AlbertModel", embedding_size=16),
    "mpnet_ts": partial(ts, "MPNetModel"),
    "deberta_ts": partial(
        ts, "DebertaV2Model", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"]
    ),
    "modernbert_dynamo": partial(dynamo, "ModernBertModel", local_attention=8),
    "t5_encoder_ts": partial(ts, "T5EncoderModel", d_kv=12, d_ff=40),
    "qwen_dynamo": partial(dynamo, "Qwen2Model", num_key_value_heads=1, use_cache=False),
}
