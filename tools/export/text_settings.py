"""`./dev export text_settings`: what sentence-transformers answers under each setting that batchd follows.

It leaves two tiny BERT folders and the answers in tests/e2e/support/text_settings, so that the
tests need no PyTorch.
"""

import json
import shutil
import string
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import BertConfig, BertForSequenceClassification, BertModel, BertTokenizer

from tools.export.small import randomised
from tools.harness import ROOT
from tools.harness.text import edit_folder

FOLDER = ROOT / "tests/e2e/support/text_settings"
WORDS = "the of a query passage is oslo Oslo in norway Norway where creme crème Crème 東 京 東京"
VOCABULARY = [
    *["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ":", "?", ".", "[", "]", "<", ">", "/"],
    *dict.fromkeys([*WORDS.split(), "<s>", "</s>", "<pad>", "<mask>", *string.ascii_lowercase]),
    *(f"##{letter}" for letter in string.ascii_lowercase),
]
LONG = "Where is the passage of Oslo in Norway? a b c d e f g h i j k l m n o p q r s t u v w x y z"
TEXTS = ["", "Oslo is in Norway.", "Crème 東京", "a [MASK] of <new> new york New York [SEP] <mask>", LONG]
QUERY = "Where is Oslo?"

MODEL, ENCODER, POOLING = (
    "config_sentence_transformers.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)
CONFIG, TOKENIZER, TOKENIZER_CONFIG = "config.json", "tokenizer.json", "tokenizer_config.json"
PROMPTS = {"query": "query: ", "document": "the passage: ", "glued": "Osl"}
PROMPTED = {"prompts": PROMPTS, "default_prompt_name": "query"}
LEFT = {"direction": "Left", "max_length": 9, "strategy": "LongestFirst", "stride": 0}
CASED = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": False, "lowercase": False}
CASED |= {"strip_accents": None}
OLD_POOLING = {"pooling_mode": None, "pooling_mode_cls_token": True, "pooling_mode_mean_tokens": True}
POOLINGS = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]


@dataclass
class Case:
    edits: dict[str, Any] = field(default_factory=dict)  # for edit_folder
    fields: dict[str, Any] = field(default_factory=dict)  # of the request to batchd
    arguments: dict[str, Any] = field(default_factory=dict)  # that ask sentence-transformers for the same
    method: str = "encode"
    query: str = QUERY


def modules(*kinds: str) -> list[dict[str, Any]]:
    return [
        {
            "idx": i,
            "name": str(i),
            "path": f"{i}_{kind}" if i else "",
            "type": f"sentence_transformers.models.{kind}",
        }
        for i, kind in enumerate(["Transformer", *kinds])
    ]


def tokenizer_case(**keys: Any) -> Case:
    return Case({TOKENIZER_CONFIG: keys})


def class_case(name: str | None, **keys: Any) -> Case:
    """The two files disagree, so that it shows which of them the class believes."""
    return Case({TOKENIZER_CONFIG: {"tokenizer_class": name} | keys, TOKENIZER: {"normalizer": CASED}})


def call_case(**keys: Any) -> Case:
    return Case({ENCODER: {"processing_kwargs": {"text": keys}}})


def text_arguments(**keys: Any) -> dict[str, Any]:
    return {"processing_kwargs": {"text": keys}}


AS_POOLED = {"normalize_embeddings": False}
NORMALIZED = {"modules.json": modules("Pooling", "Normalize")}
LENGTHS = {ENCODER: {"query_length": 6, "document_length": 30}}
MPNET_TOKENS = {"cls_token": None, "sep_token": None, "pad_token": None, "mask_token": None}
DECODER = {"91": {"content": "<new>", "special": True}, "90": {"content": "new york", "normalized": True}}

CLASSES = [
    *["BertTokenizer", "BertTokenizerFast", "ConvBertTokenizer", "DistilBertTokenizer", "ElectraTokenizer"],
    *["DPRContextEncoderTokenizer", "DPRQuestionEncoderTokenizer", "LayoutLMTokenizer", "LxmertTokenizer"],
    *["MobileBertTokenizer", "SqueezeBertTokenizer", "PreTrainedTokenizerFast", "TokenizersBackend", None],
]

BOTH = {
    "plain": Case(),
    "default_prompt_name": Case({MODEL: PROMPTED}),
    "prompts alone": Case({MODEL: {"prompts": PROMPTS}}),
    "prompt_name": Case({MODEL: PROMPTED}, {"prompt_name": "glued"}, {"prompt_name": "glued"}),
    "empty prompt_name": Case({MODEL: PROMPTED}, {"prompt_name": ""}, {"prompt": ""}),
    "truncation_side": tokenizer_case(truncation_side="left"),
    "truncation_side with a prompt": Case({TOKENIZER_CONFIG: {"truncation_side": "left"}, MODEL: PROMPTED}),
    "direction": Case({TOKENIZER: {"truncation": LEFT}}),
    "truncation_side over direction": Case(
        {TOKENIZER: {"truncation": LEFT}, TOKENIZER_CONFIG: {"truncation_side": "right"}}
    ),
    "max_seq_length": Case({ENCODER: {"max_seq_length": 11}}),
    "processing_kwargs.text": Case({ENCODER: {"max_seq_length": 11} | text_arguments(max_length=28)}),
    "processing_kwargs.common": Case(
        {ENCODER: {"processing_kwargs": {"common": {"max_length": 8}, "text": {"max_length": 12}}}}
    ),
    "padding": call_case(padding="max_length"),
    "only_first": Case(call_case(truncation="only_first", max_length=46).edits, query="a b " * 21),
    "MPNetTokenizer": class_case("MPNetTokenizer", **MPNET_TOKENS),
    **{f"class {name}": class_case(name) for name in CLASSES},
}

EMBEDDING = {
    "input_type query": Case(
        {MODEL: {"prompts": PROMPTS}} | LENGTHS, {"input_type": "query"}, method="encode_query"
    ),
    "input_type document": Case(
        {MODEL: PROMPTED} | LENGTHS, {"input_type": "document"}, method="encode_document"
    ),
    "input_type without its prompt": Case(
        {MODEL: PROMPTED | {"prompts": {"query": "a "}}}, {"input_type": "document"}, method="encode_document"
    ),
    "input_type and prompt_name": Case(
        {MODEL: PROMPTED} | LENGTHS,
        {"input_type": "query", "prompt_name": "glued"},
        {"prompt_name": "glued"},
        "encode_query",
    ),
    "lengths without input_type": Case(LENGTHS),
    **{
        f"include_prompt {mode}": Case(
            {MODEL: PROMPTED, POOLING: {"pooling_mode": mode, "include_prompt": False}},
            {"normalize": False},
            AS_POOLED,
        )
        for mode in POOLINGS
    },
    "include_prompt without a prompt": Case({POOLING: {"include_prompt": False}}),
    "poolings in any order": Case({POOLING: {"pooling_mode": ["mean", "cls"]}}),
    "old pooling keys": Case({POOLING: OLD_POOLING}),
    "no modules": Case({"modules.json": None, POOLING: None}),
    "no modules and causal": Case(
        {"modules.json": None, POOLING: None, CONFIG: {"architectures": ["BertForCausalLM"]}}
    ),
    "Dropout": Case(
        {"modules.json": modules("Pooling", "Dropout"), "2_Dropout/config.json": {"dropout": 0.5}}
    ),
    "truncate_dim": Case({MODEL: {"truncate_dim": 4}}),
    "dimensions over truncate_dim": Case(
        {MODEL: {"truncate_dim": 4}}, {"dimensions": 6}, {"truncate_dim": 6}
    ),
    **{
        name: Case({MODEL: {"similarity_fn_name": name}}, {}, AS_POOLED)
        for name in ["dot", "euclidean", "manhattan"]
    },
    "dot and Normalize": Case({MODEL: {"similarity_fn_name": "dot"}} | NORMALIZED, {}, AS_POOLED),
    "dot, Normalize and truncate_dim": Case(
        {MODEL: {"similarity_fn_name": "dot", "truncate_dim": 3}} | NORMALIZED, {}, AS_POOLED
    ),
    "dot and normalize": Case({MODEL: {"similarity_fn_name": "dot"}}, {"normalize": True}),
    "max_tokens": Case({}, {"max_tokens": 7}, text_arguments(max_length=7)),
    "do_lower_case": tokenizer_case(do_lower_case=False),
    **{
        f"do_lower_case and {name}": tokenizer_case(tokenizer_class=name, do_lower_case=False)
        for name in CLASSES
    },
    "do_lower_case left out": class_case("BertTokenizer", do_lower_case=None),
    "do_lower_case of the module": Case(
        {TOKENIZER_CONFIG: {"do_lower_case": False}, ENCODER: {"do_lower_case": True}}
    ),
    "strip_accents off": tokenizer_case(strip_accents=False),
    "strip_accents on": tokenizer_case(strip_accents=True, do_lower_case=False),
    "tokenize_chinese_chars": tokenizer_case(tokenize_chinese_chars=False),
    "split_special_tokens": tokenizer_case(split_special_tokens=True),
    "cls_token and unk_token": tokenizer_case(cls_token="<s>", unk_token="<pad>", do_lower_case=False),
    "added_tokens_decoder": tokenizer_case(added_tokens_decoder=DECODER),
    "added_tokens_decoder and split": tokenizer_case(added_tokens_decoder=DECODER, split_special_tokens=True),
    "additional_special_tokens": tokenizer_case(additional_special_tokens=["<new>", "New York"]),
    "extra_special_tokens": tokenizer_case(
        extra_special_tokens={"city_token": "New York"}, new_token="<new>"
    ),
    "special_tokens_map.json": Case(
        {"special_tokens_map.json": {"sep_token": "</s>", "mask_token": {"content": "<mask>"}}}
    ),
    "added_tokens.json": Case({"added_tokens.json": {"<new>": 201, "New York": 200}}),
    "max_len": tokenizer_case(model_max_length=None, max_len=10),
    "only max_position_embeddings": tokenizer_case(model_max_length=None),
    "tokenizer_args": Case(
        {ENCODER: {"max_seq_length": 20, "tokenizer_args": {"do_lower_case": False, "model_max_length": 9}}}
    ),
    "processor_kwargs": Case({ENCODER: {"processor_kwargs": {"truncation_side": "left"}}}),
    "sentence_distilbert_config.json": Case(
        {ENCODER: None, "sentence_distilbert_config.json": {"max_seq_length": 7}}
    ),
    "no truncation": call_case(truncation=False),
    "Infinity": Case({CONFIG: {"time_step_limit": [float("-inf"), float("nan"), float("inf")]}}),
}

RERANKING = {
    "sigmoid": Case({}, {"raw_scores": None}, {"activation_fn": None}),
    "a long query": Case(query=LONG[:-2]),
    "a long query and truncation_side": Case(
        {TOKENIZER_CONFIG: {"truncation_side": "left"}}, query=LONG[:-2]
    ),
    "only_second": Case(call_case(truncation="only_second").edits, query=LONG[:50]),
    "model_input_names": tokenizer_case(model_input_names=["input_ids", "attention_mask"]),
}


class _ByPosition(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any, token_type_ids: Any) -> Any:
        return self.model(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids)[0]


def make_folder(folder: Path, is_cross_encoder: bool) -> None:
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    spare_ids = 8  # for the tokens that cases add
    config = BertConfig.from_dict(
        sizes | {"vocab_size": len(VOCABULARY) + spare_ids, "max_position_embeddings": 48, "num_labels": 1}
    )
    model = randomised((BertForSequenceClassification if is_cross_encoder else BertModel)(config))
    with tempfile.TemporaryDirectory() as plain:
        model.save_pretrained(plain)
        vocabulary = {token: i for i, token in enumerate(VOCABULARY)}
        BertTokenizer(vocabulary, model_max_length=24).save_pretrained(plain)
        (CrossEncoder if is_cross_encoder else SentenceTransformer)(plain).save(
            str(folder), create_model_card=False
        )
    names = ["input_ids", "attention_mask", "token_type_ids"]
    torch.onnx.export(
        _ByPosition(model).eval(),
        tuple(torch.ones(2, 5, dtype=torch.int64) for _ in names),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits" if is_cross_encoder else "last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        dynamo=False,
    )


def answer(original: Path, case: Case, is_cross_encoder: bool) -> list[Any]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = str(edit_folder(original, Path(scratch, "model"), case.edits))
        if is_cross_encoder:
            pairs = [(case.query, text) for text in TEXTS]
            logits = {"activation_fn": torch.nn.Identity()}  # they tell the cases apart better
            results = CrossEncoder(folder).predict(pairs, batch_size=1, **logits | case.arguments)
        else:
            encode = getattr(SentenceTransformer(folder), case.method)
            results = encode(TEXTS, batch_size=1, **{"normalize_embeddings": True} | case.arguments)
    return list(np.asarray(results, np.float64).round(6).tolist())


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    lines = []
    for kind, cases in {"encoder": BOTH | EMBEDDING, "cross_encoder": BOTH | RERANKING}.items():
        torch.manual_seed(0)
        is_cross_encoder = kind == "cross_encoder"
        make_folder(FOLDER / kind, is_cross_encoder)
        for name, case in cases.items():
            print(kind, name, flush=True)
            texts = (
                {"query": case.query, "documents": TEXTS, "raw_scores": True}
                if is_cross_encoder
                else {"input": TEXTS}
            )
            entry = {"folder": kind, "name": name, "edits": case.edits, "request": texts | case.fields}
            lines.append(json.dumps(entry | {"answer": answer(FOLDER / kind, case, is_cross_encoder)}))
        (FOLDER / kind / "model.safetensors").unlink()
    (FOLDER / "answers.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
