"""Small text models on BERT's real vocabulary, as the files of a folder."""

import numpy as np

from tools.harness import hub, model_from_text, normal
from tools.harness.text import Reference

WIDTH = 8
_THREE = "int64[B,N] input_ids, int64[B,N] attention_mask, int64[B,N] token_type_ids"


def bert_tokenizer(vocabulary="uncased"):
    return hub.download(f"google-bert/bert-base-{vocabulary}", "tokenizer.json")


def encoder(outputs="float[B,N,W] hidden", steps="", inputs=_THREE, positions=512, seed=0, **constants):
    """`hidden` depends on each token's id and position, and on its type and mask if those are inputs."""
    more = """
        kinds = Gather(types, token_type_ids)
        weights = Gather(masks, attention_mask)
        typed = Add(placed, kinds)
        hidden = Mul(typed, weights)"""
    text = f"""({inputs}) => ({outputs}) {{
        words = Gather(table, input_ids)
        length = Shape<start=1>(input_ids)
        used = Slice(places, zero, length)
        placed = Add(words, used)
        {more if inputs == _THREE else "hidden = Identity(placed)"}
        {steps}
    }}"""
    tables = {"table": 30522, "places": positions, "types": 2, "masks": 2}
    weights = {name: normal(rows, WIDTH, seed=seed + len(name)) for name, rows in tables.items()}
    return model_from_text(text, weights | {"zero": [0], "one": [1]} | constants)


def classifier(labels=1):
    steps = "mean = ReduceMean<keepdims=0>(hidden, one)\nlogits = MatMul(mean, head)"
    return encoder("float[B,L] logits", steps, head=normal(WIDTH, labels))


def slow_encoder(seed=0):
    """Some milliseconds for a text of a hundred tokens."""
    steps = ["wide0 = MatMul(hidden, up)"]
    steps += [f"sum{i} = MatMul(wide{i}, square)\nwide{i + 1} = Tanh(sum{i})" for i in range(4)]
    weights = {"up": normal(WIDTH, 512), "square": normal(512, 512) / np.float32(23)}
    return encoder("float[B,N,W] wide4", "\n".join(steps), seed=seed, **weights)


def files(model, **others):
    """Each keyword names a JSON file."""
    named = {f"{name}.json": content for name, content in others.items()}
    return {"model.onnx": model, "tokenizer.json": bert_tokenizer()} | named


def reference(model, limit=512):
    return Reference(bert_tokenizer(), model, limit)
