"""`./dev export families`: what transformers answers for a tiny model of each family, head and setting.

The configs are written by hand, as on the hub, and leave most keys to their defaults. The weights follow from
their names, so tests/e2e/support/families holds only their shapes.
"""

import json
import re
import tempfile
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from safetensors import safe_open

from tools.harness.checkpoints import FOLDER, VOCABULARY, Checkpoint
from tools.harness.tensors import Array

Json = dict[str, Any]

HEADS = {
    "": "Model",
    "sequence": "ForSequenceClassification",
    "tokens": "ForTokenClassification",
    "masked": "ForMaskedLM",
}
LABELS = {"id2label": {"0": "a", "1": "b", "2": "c"}}
SIZES = {"vocab_size": VOCABULARY, "hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 40}
DISTILLED = {"vocab_size": VOCABULARY, "dim": 24, "n_layers": 2, "n_heads": 2, "hidden_dim": 40}
DEBERTA_V3 = SIZES | {
    "relative_attention": True,
    "position_buckets": 8,
    "max_relative_positions": 16,
    "pos_att_type": "p2c|c2p",
    "share_att_key": True,
    "norm_rel_ebd": "layer_norm",
    "position_biased_input": False,
}
MODERN = SIZES | {"num_hidden_layers": 4, "local_attention": 6, "pad_token_id": 0}
MODERN |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1)
QWEN = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "pad_token_id": 0}
GEMMA = QWEN | {"head_dim": 8, "query_pre_attn_scalar": 12, "sliding_window": 7, "sliding_window_pattern": 2}
GEMMA |= {"num_hidden_layers": 3}

# By model_type: how its classes' names begin, and a config.
FAMILIES: dict[str, tuple[str, Json]] = {
    "bert": ("Bert", SIZES),
    "distilbert": ("DistilBert", DISTILLED),
    "roberta": ("Roberta", SIZES | {"type_vocab_size": 1}),
    "xlm-roberta": ("XLMRoberta", SIZES),
    "camembert": ("Camembert", SIZES | {"type_vocab_size": 1, "pad_token_id": 0}),
    "mpnet": ("MPNet", SIZES),
    "electra": ("Electra", SIZES | {"embedding_size": 16}),
    "deberta-v2": ("DebertaV2", DEBERTA_V3),
    "modernbert": ("ModernBert", MODERN),
    "nomic_bert": ("NomicBert", SIZES),
    "qwen2": ("Qwen2", QWEN),
    "qwen3": ("Qwen3", QWEN | {"head_dim": 8}),
    "gemma3_text": ("Gemma3Text", GEMMA),
}


@dataclass
class Case:
    family: str
    head: str = ""
    config: Json = field(default_factory=dict)
    fields: Json = field(default_factory=dict)  # of the Checkpoint
    renames: Json = field(default_factory=dict)  # in the tensors' names
    extra: Json = field(default_factory=dict)  # further tensors' shapes
    original_names: bool = True


def by_layer_type(full: Json, sliding: Json) -> Json:
    return {"rope_parameters": {"full_attention": full, "sliding_attention": sliding}}


SLIDING_FIRST = {
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "sliding_attention"]
}
LINEAR = {"rope_type": "linear", "factor": 3.0}
DYNAMIC = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 300.0}
WINDOWED = {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}
BIASES = dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True)
ACTIVATIONS = ["gelu_new", "gelu_fast", "quick_gelu", "relu", "swish", "tanh", "linear"]

CASES = {
    f"{family}-{head}".strip("-"): Case(family, head)
    for family, (start, _) in FAMILIES.items()
    for head, end in HEADS.items()
    if hasattr(transformers, start + end)
}
CASES |= {f"bert-{name}": Case("bert", config={"hidden_act": name}) for name in ACTIVATIONS}
CASES |= {
    "bert-f16": Case("bert", "masked", fields={"dtype": "F16"}),
    "bert-epsilon": Case("bert", config={"layer_norm_eps": 0.3}),
    "bert-gamma": Case("bert", "masked", renames={"Norm.weight": "Norm.gamma", "Norm.bias": "Norm.beta"}),
    "bert-untied": Case("bert", "masked", {"tie_word_embeddings": False}),
    "bert-tied-twice": Case("bert", "masked", extra={"cls.predictions.decoder.weight": [VOCABULARY, 24]}),
    "bert-tied-in-head": Case(
        "bert", "masked", renames={"bert.embeddings.word_embeddings": "cls.predictions.decoder"}
    ),
    "bert-one-layer": Case("bert", "sequence", {"num_hidden_layers": 1}),
    "roberta-relu": Case("roberta", "masked", {"hidden_act": "relu"}),
    "roberta-left": Case("roberta", fields={"pads_left": True}),
    "electra-wide": Case("electra", "sequence", {"embedding_size": 24}),
    "mpnet-long": Case("mpnet", fields={"lengths": [510, 140]}),
    "deberta-long": Case(
        "deberta-v2",
        config={"position_buckets": 256, "max_relative_positions": -1, "pos_att_type": ["p2c", "c2p"]},
        fields={"lengths": [600, 200]},
    ),
    "deberta-absolute": Case(
        "deberta-v2",
        "masked",
        {
            "relative_attention": False,
            "position_biased_input": True,
            "type_vocab_size": 2,
            "embedding_size": 16,
        },
    ),
    "deberta-unshared": Case(
        "deberta-v2", "sequence", {"share_att_key": False, "position_buckets": -1, "norm_rel_ebd": "none"}
    ),
    "deberta-c2p": Case("deberta-v2", config={"pos_att_type": ["c2p"], "share_att_key": False}),
    "deberta-p2c": Case("deberta-v2", config={"pos_att_type": "P2C"}),
    "deberta-conv": Case("deberta-v2", config={"conv_kernel_size": 3, "conv_act": "gelu"}),
    "deberta-grouped": Case(
        "deberta-v2", "sequence", {"conv_kernel_size": 5, "conv_groups": 2, "num_hidden_layers": 1}
    ),
    "deberta-new-head": Case("deberta-v2", "masked", {"legacy": False}),
    "modernbert-long": Case("modernbert", config={"local_attention": 128}, fields={"lengths": [700, 90]}),
    "modernbert-mean": Case("modernbert", "sequence", BIASES | {"classifier_pooling": "mean"}),
    "modernbert-old-keys": Case(
        "modernbert",
        "sequence",
        {"global_attn_every_n_layers": 2, "global_rope_theta": 500.0, "local_rope_theta": 30.0},
    ),
    "modernbert-new-keys": Case(
        "modernbert",
        "masked",
        SLIDING_FIRST | by_layer_type({"rope_theta": 500.0}, LINEAR) | {"decoder_bias": False},
    ),
    "nomic-new-names": Case("nomic_bert", "masked", {"head_dim": 8}, original_names=False),
    "nomic-dynamic": Case("nomic_bert", config={"max_position_embeddings": 12, "rope_parameters": DYNAMIC}),
    "qwen2-window": Case("qwen2", config=WINDOWED | {"rope_theta": 200.0, "rope_scaling": None}),
    "qwen2-bidirectional": Case("qwen2", config=WINDOWED | {"is_causal": False}),
    "qwen2-scaled": Case("qwen2", config={"rope_scaling": {"type": "linear", "factor": 2.0}}),
    "qwen3-bf16": Case("qwen3", config={"attention_bias": True}, fields={"dtype": "BF16"}),
    "qwen3-left": Case("qwen3", "sequence", {"rope_parameters": {"rope_theta": 1e6}}, {"pads_left": True}),
    "gemma3-bidirectional": Case("gemma3_text", config={"use_bidirectional_attention": True}),
    "gemma3-old-keys": Case(
        "gemma3_text", config={"rope_theta": 500.0, "rope_local_base_freq": 30.0, "rope_scaling": LINEAR}
    ),
    "gemma3-new-keys": Case(
        "gemma3_text",
        config=SLIDING_FIRST | by_layer_type(LINEAR, {"rope_theta": 30.0}) | {"num_hidden_layers": 4},
    ),
}


def describe(name: str, case: Case, folder: Path) -> Checkpoint:
    """Has transformers save such a model, to learn the names and shapes of its tensors."""
    start, config = FAMILIES[case.family]
    architecture = start + HEADS[case.head]
    config = {"model_type": case.family, "architectures": [architecture]} | config | case.config
    config |= LABELS if case.head in {"sequence", "tokens"} else {}
    (folder / "config.json").write_text(json.dumps(config))
    parsed = transformers.AutoConfig.from_pretrained(folder)
    model = getattr(transformers, architecture)(parsed)
    model.save_pretrained(folder, save_original_format=case.original_names)
    shapes = dict(case.extra)
    with safe_open(folder / "model.safetensors", "np") as file:
        for key in file.keys():  # noqa: SIM118
            pattern = re.sub(r"\.\d+\.", ".#.", key)
            for old, new in case.renames.items():
                pattern = pattern.replace(old, new)
            shapes[pattern] = file.get_slice(key).get_shape()
    has_types = getattr(parsed, "type_vocab_size", 0) > 1
    checkpoint = Checkpoint(name, config, shapes, parsed.num_hidden_layers, padding=parsed.pad_token_id)
    return replace(checkpoint, has_types=has_types, **case.fields)


def answer(checkpoint: Checkpoint, folder: Path) -> Array:
    kind = getattr(transformers, checkpoint.config["architectures"][0])
    model, report = kind.from_pretrained(
        checkpoint.write(folder), dtype=torch.float32, output_loading_info=True
    )
    assert not report["missing_keys"], (checkpoint.name, report)
    with torch.no_grad():
        output = model(**{name: torch.tensor(values) for name, values in checkpoint.request().items()})[0]
    return checkpoint.sample(output.numpy())


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines, answers = [], {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            checkpoint = describe(name, case, Path(scratch))
            answers[name] = answer(checkpoint, Path(scratch))
        lines.append(json.dumps(asdict(checkpoint), separators=(",", ":")) + "\n")
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / "checkpoints.jsonl").write_text("".join(lines))
    np.savez_compressed(FOLDER / "answers.npz", allow_pickle=False, **answers)


if __name__ == "__main__":
    main()
