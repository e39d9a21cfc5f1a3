"""`./dev export text_tasks`: what sentence-transformers' modules and transformers' pipelines answer.

It leaves tiny random models and the answers in tests/e2e/support/text_tasks, so that the tests need no
PyTorch. A folder that has both an ONNX file and safetensors is tested with each.
"""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from sentence_transformers import CrossEncoder, SentenceTransformer, SparseEncoder
from sentence_transformers.sentence_transformer.modules import Dense, LayerNorm

from tools.export.small import randomised
from tools.export.text_settings import CONFIG, ENCODER, LONG, MODEL, POOLING, PROMPTED, QUERY, VOCABULARY
from tools.harness import ROOT
from tools.harness.text import edit_folder

FOLDER = ROOT / "tests/e2e/support/text_tasks"
TEXTS = ["", "Oslo is in Norway.", "Crème 東京 ☃☃ 😀x é", "a [MASK] of [PAD] <pad>  New York", LONG]
PAIRS = [[QUERY, TEXTS[1]], [TEXTS[2]], [LONG, "a b c " * 5], [QUERY, LONG]]
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
ODD_TAGS = ["I-O", "S-A-B", 'say "é"\n', "B-", "I-"]
ACTIVATIONS = ["Tanh", "ReLU", "GELU", "Sigmoid", "SiLU", "LeakyReLU", "ELU", "Softplus", "Mish", "Identity"]
TOKENS = {"module_input_name": "token_embeddings", "module_output_name": "token_embeddings"}
WIDTH = 8


def rounded(values: Any) -> Any:
    return np.asarray(values, np.float64).round(6).tolist()


def embed(folder: str, texts: list[str] = TEXTS, **arguments: Any) -> Any:
    return rounded(SentenceTransformer(folder).encode(texts, batch_size=1, **arguments))


def embed_all(folder: str) -> Any:
    tokens = SentenceTransformer(folder).encode(TEXTS, batch_size=1, output_value="token_embeddings")
    return [rounded(each) for each in tokens]


def embed_sparse(folder: str) -> Any:
    rows = SparseEncoder(folder).encode(TEXTS, batch_size=1).to_dense().tolist()
    return [[{"index": i, "value": rounded(value)} for i, value in enumerate(row) if value] for row in rows]


def rerank(folder: str) -> Any:
    scores = CrossEncoder(folder).predict([(QUERY, text) for text in TEXTS], batch_size=1)
    return [{"index": int(i), "score": rounded(scores[i])} for i in np.argsort(-scores)]


def predict_logits(folder: str) -> Any:
    rows = CrossEncoder(folder).predict([(QUERY, text) for text in TEXTS], batch_size=1)
    return [[{"label": f"LABEL_{i}", "score": rounded(row[i])} for i in np.argsort(-row)] for row in rows]


def classify(folder: str, **arguments: Any) -> Any:
    pipeline = transformers.pipeline("text-classification", folder, top_k=None, truncation=True, **arguments)
    answers = pipeline([dict(zip(["text", "text_pair"], pair, strict=False)) for pair in PAIRS])
    return [[label | {"score": rounded(label["score"])} for label in labels] for labels in answers]


def entities(folder: str) -> Any:
    answers = transformers.pipeline("token-classification", folder, aggregation_strategy="simple")(TEXTS)
    assert sum(map(len, answers)) > len(TEXTS), "too few entities to test with; try another seed"
    return [[entity | {"score": rounded(entity["score"])} for entity in found] for found in answers]


def tokenize(folder: str, prompt: str = "", **arguments: Any) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def tokens(text: str) -> list[dict[str, Any]]:
        encoding = tokenizer(text, **arguments).encodings[0]
        listed = []
        for id_, token, (start, stop), is_special in zip(
            encoding.ids, encoding.tokens, encoding.offsets, encoding.special_tokens_mask, strict=True
        ):
            place = {
                "text": text[start:stop],
                "start": len(text[:start].encode()),
                "stop": len(text[:stop].encode()),
            }
            special = {"text": token, "start": None, "stop": None}
            listed.append({"id": id_, "special": bool(is_special)} | (special if is_special else place))
        return listed

    return [tokens(prompt + text) for text in TEXTS]


@dataclass
class Route:
    path: str
    request: dict[str, Any]
    oracle: Callable[[str], Any]


EMBED = Route("embed", {"inputs": TEXTS}, lambda folder: embed(folder, normalize_embeddings=True))
AS_POOLED = Route("embed", {"inputs": TEXTS, "normalize": False}, embed)
EMBED_ALL = Route("embed_all", {"inputs": TEXTS}, embed_all)
SPARSE = Route("embed_sparse", {"inputs": TEXTS}, embed_sparse)
RERANK = Route("rerank", {"query": QUERY, "texts": TEXTS}, rerank)
LOGITS = Route("predict", {"inputs": [[QUERY, text] for text in TEXTS], "raw_scores": True}, predict_logits)
CLASSIFY = Route("predict", {"inputs": PAIRS}, classify)
RAW = Route(
    "predict",
    {"inputs": PAIRS, "raw_scores": True},
    lambda folder: classify(folder, function_to_apply="none"),
)
ENTITIES = Route("predict", {"inputs": [[text] for text in TEXTS]}, entities)
TOKENIZE = Route("tokenize", {"inputs": TEXTS}, tokenize)
BARE = Route(
    "tokenize",
    {"inputs": TEXTS, "add_special_tokens": False},
    lambda folder: tokenize(folder, add_special_tokens=False),
)


@dataclass
class Case:
    folder: str
    route: Route
    edits: dict[str, Any] = field(default_factory=dict)  # for edit_folder
    keys: dict[str, Any] = field(default_factory=dict)  # of [model NAME]


def modules(*listed: str, first: str = "Transformer", package: str = "models") -> dict[str, Any]:
    """Each is a folder, whose name ends in its class."""
    kinds = {"": first} | {path: path.split("_")[-1] for path in listed}
    entries = [
        {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.{package}.{kind}"}
        for i, (path, kind) in enumerate(kinds.items())
    ]
    return {"modules.json": entries}


def pooled(*listed: str, **configs: dict[str, Any]) -> dict[str, Any]:
    """The modules after a pooling, with keys for their files."""
    return modules("1_Pooling", *listed) | {f"{path}/{CONFIG}": keys for path, keys in configs.items()}


def activated(name: str) -> dict[str, Any]:
    return pooled(
        "narrow_Dense", narrow_Dense={"activation_function": f"{getattr(torch.nn, name).__module__}.{name}"}
    )


def splade(model: dict[str, Any] | None = None, **keys: Any) -> dict[str, Any]:
    listed = modules("1_SpladePooling", first="MLMTransformer", package="sparse_encoder.models")
    return listed | {
        MODEL: {"model_type": "SparseEncoder"} | (model or {}),
        f"1_SpladePooling/{CONFIG}": keys,
    }


def labelled(names: list[str]) -> dict[str, Any]:
    return {CONFIG: {"id2label": dict(reversed(list(enumerate(names)))), "label2id": None}}


def saved_as(library_class: Any, original: Path) -> dict[str, Any]:
    """The files with which that class of today's sentence-transformers describes the model."""
    with tempfile.TemporaryDirectory() as scratch:
        library_class(str(original)).save(scratch, create_model_card=False)
        paths = [
            path
            for path in Path(scratch).rglob("*.json")
            if not (original / path.relative_to(scratch)).exists()
        ]
        return {str(path.relative_to(scratch)): json.loads(path.read_text()) for path in sorted(paths)}


def cases() -> dict[str, Case]:
    for_tokens = {f"narrow_Dense/{CONFIG}": TOKENS, f"unit_Normalize/{CONFIG}": TOKENS}
    scoring = {MODEL: {"model_type": "CrossEncoder"}, POOLING: {"pooling_mode": "cls"}}
    scores = {"module_output_name": "scores"}
    unprompted = {MODEL: PROMPTED, POOLING: {"include_prompt": False}}
    bare = {
        "tokenizer.json": {"post_processor": None},
        "tokenizer_config.json": {"tokenizer_class": "TokenizersBackend"},
    }
    taggers = ["tagger", "roberta_tagger", "xlm_tagger"]
    return {
        **{f"Dense with {name}": Case("encoder", AS_POOLED, activated(name)) for name in ACTIVATIONS},
        "Dense with the default activation": Case(
            "encoder", EMBED, pooled("narrow_Dense", narrow_Dense={"activation_function": None})
        ),
        "two Dense and Normalize": Case(
            "encoder", EMBED, pooled("wide_Dense", "unbiased_Dense", "unit_Normalize")
        ),
        "Normalize before Dense": Case("encoder", AS_POOLED, pooled("unit_Normalize", "narrow_Dense")),
        "Dense after two poolings": Case(
            "encoder", AS_POOLED, pooled("unbiased_Dense") | {POOLING: {"pooling_mode": ["max", "cls"]}}
        ),
        "residuals": Case("encoder", AS_POOLED, pooled("residual_Dense", "projected_Dense")),
        "Dense of bfloat16": Case("encoder", AS_POOLED, pooled("half_Dense")),
        "LayerNorm": Case("encoder", AS_POOLED, pooled("plain_LayerNorm", "narrow_Dense")),
        "Dense and include_prompt": Case("encoder", EMBED, pooled("narrow_Dense") | unprompted),
        "include_prompt with no special tokens": Case(
            "encoder",
            Route(
                "embed", {"inputs": TEXTS[1:], "normalize": False}, lambda folder: embed(folder, TEXTS[1:])
            ),
            unprompted | bare,
        ),
        "token layers before the pooling": Case(
            "encoder", AS_POOLED, modules("narrow_Dense", "unit_Normalize", "1_Pooling") | for_tokens
        ),
        "token layers after the pooling": Case(
            "encoder", AS_POOLED, pooled("narrow_Dense", "unit_Normalize") | for_tokens
        ),
        "token vectors": Case("encoder", EMBED_ALL, pooled("narrow_Dense", "unit_Normalize")),
        "token vectors with a prompt": Case("encoder", EMBED_ALL, unprompted),
        "token vectors through layers": Case(
            "encoder", EMBED_ALL, pooled("narrow_Dense", "unit_Normalize") | for_tokens
        ),
        "position_ids": Case("roberta", EMBED),
        "a cross-encoder of Pooling and Dense": Case(
            "encoder", RERANK, pooled("plain_LayerNorm", "score_Dense") | scoring
        ),
        "a classifier of Pooling and Dense": Case(
            "encoder", LOGITS, pooled("narrow_Dense", narrow_Dense=scores) | scoring
        ),
        "a cross-encoder": Case("ranker", RERANK),
        "a saved CrossEncoder": Case("ranker", RERANK, saved_as(CrossEncoder, FOLDER / "ranker")),
        "a saved CrossEncoder of three labels": Case(
            "classifier",
            LOGITS,
            saved_as(CrossEncoder, FOLDER / "classifier") | labelled([f"LABEL_{i}" for i in range(3)]),
        ),
        "one label": Case("ranker", CLASSIFY),
        "one label that is misnumbered": Case("ranker", RERANK, {CONFIG: {"id2label": {"1": "relevant"}}}),
        "regression": Case("ranker", CLASSIFY, {CONFIG: {"problem_type": "regression"}}),
        "labels": Case("classifier", CLASSIFY),
        "raw_scores": Case("classifier", RAW),
        "normalize off": Case(
            "classifier", Route("predict", CLASSIFY.request, RAW.oracle), keys={"normalize": False}
        ),
        "multi_label_classification": Case(
            "classifier", CLASSIFY, {CONFIG: {"problem_type": "multi_label_classification"}}
        ),
        "labels out of order": Case("classifier", CLASSIFY, labelled(ODD_TAGS[:3])),
        "no id2label": Case(
            "classifier", CLASSIFY, {CONFIG: {"id2label": None, "label2id": None, "num_labels": 3}}
        ),
        "pairs cut on the left": Case(
            "classifier", CLASSIFY, {"tokenizer_config.json": {"truncation_side": "left"}}
        ),
        **{f"entities of {name}": Case(name, ENTITIES) for name in taggers},
        "odd tags": Case("tagger", ENTITIES, labelled(ODD_TAGS)),
        "tags with no prefix": Case("tagger", ENTITIES, labelled(["NOUN", "O", "VERB", "I-NOUN", "B-VERB"])),
        "entities cut on the left": Case(
            "tagger", ENTITIES, {"tokenizer_config.json": {"truncation_side": "left"}}
        ),
        "a saved SparseEncoder": Case("masked_lm", SPARSE, saved_as(SparseEncoder, FOLDER / "masked_lm")),
        "MLMTransformer": Case("masked_lm", SPARSE, splade(pooling_strategy="max")),
        "SPLADE's sum": Case("masked_lm", SPARSE, splade(pooling_strategy="sum", chunk_size=4)),
        "log1p_relu": Case("masked_lm", SPARSE, splade(activation_function="log1p_relu")),
        "max_active_dims and a prompt": Case(
            "masked_lm", SPARSE, splade(PROMPTED | {"max_active_dims": 7}, pooling_strategy="max")
        ),
        "pooling = splade": Case("masked_lm", SPARSE, keys={"pooling": "splade"}),
        "a masked LM embeds without its head": Case("masked_lm", EMBED, {"model.onnx": None}),
        "modules leave out a classifier's head": Case(
            "classifier", EMBED, {"model.onnx": None, POOLING: {"embedding_dimension": WIDTH}} | pooled()
        ),
        **{f"tokens of {name}": Case(name, TOKENIZE) for name in taggers},
        "no special tokens": Case("encoder", BARE),
        "tokens with a prompt": Case(
            "encoder",
            Route("tokenize", TOKENIZE.request, lambda folder: tokenize(folder, "query: ")),
            {MODEL: PROMPTED},
        ),
    }


class _ByName(torch.nn.Module):
    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: Any) -> Any:
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def export(model: Any, folder: Path, third_input: str) -> None:
    names = ["input_ids", "attention_mask", third_input]
    torch.onnx.export(
        _ByName(model, names).eval(),
        tuple(torch.ones(2, 5, dtype=torch.int64) for _ in names),
        folder / "model.onnx",
        input_names=names,
        output_names=["logits" if "For" in type(model).__name__ else "last_hidden_state"],
        dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        dynamo=False,
    )


def make_model(
    name: str, model_class: Any, tokenizer: Any, labels: list[str] | None = None, **keys: Any
) -> Any:
    sizes = {
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    sizes |= {"vocab_size": len(tokenizer), "max_position_embeddings": 32}
    named = {"id2label": dict(enumerate(labels))} if labels else {}
    torch.manual_seed(0)
    model = randomised(model_class(model_class.config_class.from_dict(sizes | named | keys)))
    if hasattr(model, "cls"):  # few logits are above 0, as in a trained SPLADE
        model.cls.predictions.bias.data -= 1.5
    model.save_pretrained(FOLDER / name)
    tokenizer.save_pretrained(FOLDER / name)
    return model


def make_layers(folder: Path) -> None:
    identity = torch.nn.Identity()
    layers = {
        "narrow_Dense": Dense(WIDTH, 5),
        "wide_Dense": Dense(WIDTH, 2 * WIDTH, activation_function=torch.nn.GELU()),
        "unbiased_Dense": Dense(2 * WIDTH, 3, bias=False, activation_function=identity),
        "residual_Dense": Dense(WIDTH, WIDTH, use_residual=True),
        "projected_Dense": Dense(WIDTH, 5, use_residual=True),
        "half_Dense": Dense(WIDTH, 5).bfloat16(),
        "score_Dense": Dense(WIDTH, 1, activation_function=identity, module_output_name="scores"),
        "plain_LayerNorm": LayerNorm(WIDTH),
    }
    for name, layer in layers.items():
        (folder / name).mkdir()
        randomised(layer).save(str(folder / name))


def make_folders() -> None:
    limit = {"model_max_length": 24}
    words = transformers.BertTokenizer({token: i for i, token in enumerate(VOCABULARY)}, **limit)
    berts = {
        "encoder": (transformers.BertModel, None),
        "ranker": (transformers.BertForSequenceClassification, ["LABEL_0"]),
        "classifier": (transformers.BertForSequenceClassification, ["negative", "neutral", "positive"]),
        "tagger": (transformers.BertForTokenClassification, TAGS),
        "masked_lm": (transformers.BertForMaskedLM, None),
    }
    for name, (model_class, labels) in berts.items():
        export(make_model(name, model_class, words, labels), FOLDER / name, "token_type_ids")
    for name, content in saved_as(SentenceTransformer, FOLDER / "encoder").items():
        (FOLDER / "encoder" / name).parent.mkdir(exist_ok=True)
        (FOLDER / "encoder" / name).write_text(json.dumps(content, indent=2) + "\n")
    make_layers(FOLDER / "encoder")

    # Its tokenizer states no limit, so that only the positions do.
    unlimited = transformers.BertTokenizer(
        words.get_vocab(), model_input_names=["input_ids", "attention_mask"]
    )
    roberta = make_model("roberta", transformers.RobertaModel, unlimited, pad_token_id=0, type_vocab_size=1)
    export(roberta, FOLDER / "roberta", "position_ids")

    corpus = [[LONG, TEXTS[1], "Crème New York"] * 3]
    pieces = {
        "roberta_tagger": (transformers.RobertaForTokenClassification, transformers.RobertaTokenizer, 290),
        "xlm_tagger": (transformers.XLMRobertaForTokenClassification, transformers.XLMRobertaTokenizer, 50),
    }
    for name, (model_class, tokenizer_class, size) in pieces.items():
        tokenizer = tokenizer_class(**limit).train_new_from_iterator(corpus, size, show_progress=False)
        make_model(name, model_class, tokenizer, TAGS, type_vocab_size=1)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    make_folders()
    lines = []
    for name, case in cases().items():
        print(name, flush=True)
        # sentence-transformers takes all of RoBERTa's positions for usable, and fails on a longer text.
        usable = {ENCODER: {"max_seq_length": 31}} | pooled() | {POOLING: {"embedding_dimension": WIDTH}}
        with tempfile.TemporaryDirectory() as scratch:
            edits = case.edits | (usable if case.folder == "roberta" else {})
            answer = case.route.oracle(str(edit_folder(FOLDER / case.folder, Path(scratch, "model"), edits)))
        entry = {"name": name, "folder": case.folder, "edits": case.edits, "keys": case.keys}
        lines.append(
            json.dumps(entry | {"route": case.route.path, "request": case.route.request, "answer": answer})
        )
    (FOLDER / "answers.jsonl").write_text("\n".join(lines) + "\n")


main()
