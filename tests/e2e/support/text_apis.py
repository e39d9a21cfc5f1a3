"""One server with a small model for each text task, and what those models should answer."""

from functools import cache

import numpy as np

from support.text_models import WIDTH, classifier, encoder, files, reference
from tools.harness import Server, normal
from tools.harness.text import quotations, unit, write_folder

LIMIT = 32
TEXTS = ["A lone word", 'Crème "brûlée" in 東京 😀\\', "very " * 100, *quotations()[:5]]
QUERY = "What will tomorrow bring?"
PROMPTS = {"query": "query: ", "document": "passage: ", "clustering": "topic: "}
MOODS = ["sad", 'so "so"', "glad"]
TAGS = ["O", "B-PER", "I-PER", "B-LOC"]
VOCABULARY = 30522


def _token_logits(width, bias=0):
    steps = "product = MatMul(hidden, head)\nlogits = Add(product, bias)"
    return encoder("float[B,N,L] logits", steps, head=normal(WIDTH, width), bias=np.float32(bias))


def _config(head, labels=()):
    names = {"id2label": dict(enumerate(labels))} if labels else {}
    return {"model_type": "bert", "architectures": [f"BertFor{head}"]} | names


@cache
def folders():
    """The files of each model, by its name."""
    short = {"sentence_bert_config": {"max_seq_length": LIMIT}}
    prompts = {"config_sentence_transformers": {"prompts": PROMPTS}}
    splade = [
        {"path": "", "type": "sentence_transformers.sparse_encoder.models.MLMTransformer"},
        {"path": "1_SpladePooling", "type": "sentence_transformers.sparse_encoder.models.SpladePooling"},
    ]
    return {
        "vectors": files(encoder(), **prompts, **short),
        "scores": files(classifier(), **short),
        "moods": files(classifier(3), config=_config("SequenceClassification", MOODS), **short),
        "tags": files(_token_logits(len(TAGS)), config=_config("TokenClassification", TAGS), **short),
        "sparse": files(
            _token_logits(VOCABULARY, bias=-15),
            config=_config("MaskedLM"),
            config_sentence_transformers={"model_type": "SparseEncoder"},
            modules=splade,
            **short,
        )
        | {"1_SpladePooling/config.json": {"pooling_strategy": "max", "activation_function": "relu"}},
    }


def serving(folder, names, settings=None):
    """`names` maps each served name to one of folders(), or lists those."""
    for name in names:
        write_folder(folder / name, folders()[names[name] if isinstance(names, dict) else name])
    return Server(folder, settings, tcp=True)


@cache
def oracle(name, direction="right"):
    made = reference(folders()[name]["model.onnx"])
    made.tokenizer.enable_truncation(LIMIT, direction=direction)
    return made


def pooled(texts, prompt="", direction="right"):
    return np.stack([oracle("vectors", direction)(prompt + text).mean(axis=0) for text in texts])


def vectors(texts, prompt="", direction="right"):
    return unit(pooled(texts, prompt, direction))


def sigmoid(logits):
    return 1 / (1 + np.exp(-logits))


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(axis=-1, keepdims=True)


def logits(texts):
    """Of the cross-encoder, against QUERY."""
    return np.array([oracle("scores")(QUERY, text)[0] for text in texts])


def assert_near(ours, theirs):
    assert np.shape(ours) == np.shape(theirs)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def assert_ranking(pairs, scores, count=None):
    """`pairs` of an index and a score are the best `count` of `scores`, in order."""
    order = np.argsort(-scores)[:count]
    assert [index for index, _ in pairs] == order.tolist()
    assert_near([score for _, score in pairs], scores[order])
