"""Libraries that run text models, on one thread: `python -m bench.peers.encoders NAME MODEL`.

Each line that it reads is the JSON of some texts and a batch size. It answers with the seconds that they
took, and their results.
"""

import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

Encoder = Callable[[list[str], int], Any]
LENGTH_LIMIT = 256


def unpadded_tokenizer(folder: Path) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(LENGTH_LIMIT)
    return tokenizer


def onnx_runtime(folder: Path) -> Encoder:
    """Texts are sorted by their count of tokens, so that a batch holds the least padding."""
    tokenizer = unpadded_tokenizer(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(folder / "onnx/model.onnx"), options)

    def encode(texts: list[str], size: int) -> Any:
        rows = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = np.argsort([len(row) for row in rows])
        sums = []
        for start in range(0, len(rows), size):
            batch = [rows[index] for index in order[start : start + size]]
            ids = np.array([row + [0] * (len(batch[-1]) - len(row)) for row in batch])
            mask = np.sign(ids)
            inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
            sums.append((mask[:, None].astype(np.float32) @ session.run(None, inputs)[0])[:, 0])
        vectors = np.vstack(sums)[np.argsort(order)]
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    return encode


def fastembed(folder: Path) -> Encoder:
    """It gets a tokenizer that does not pad to a fixed length, and texts that are sorted by length."""
    from fastembed import TextEmbedding

    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(folder, Path(scratch, "model"), symlinks=True)
        (copy / "model.onnx").symlink_to(folder / "onnx/model.onnx")
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (copy / name).unlink()
        unpadded_tokenizer(folder).save(str(copy / "tokenizer.json"))
        settings = {"model_max_length": LENGTH_LIMIT, "pad_token": "[PAD]"}
        (copy / "tokenizer_config.json").write_text(json.dumps(settings))
        name = f"sentence-transformers/{folder.name}"
        model = TextEmbedding(name, cache_dir=scratch, threads=1, specific_model_path=str(copy))

    def encode(texts: list[str], size: int) -> Any:
        order = np.argsort([len(text) for text in texts])
        return np.array(list(model.embed([texts[index] for index in order], size)))[np.argsort(order)]

    return encode


def sentence_transformers(source: Path) -> Encoder:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(source), device="cpu", model_kwargs={"dtype": "float32"})
    return lambda texts, size: model.encode(texts, batch_size=size, normalize_embeddings=True)


def cross_encoder(source: Path) -> Encoder:
    """Logits, with the first text as the query."""
    import torch
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(str(source), device="cpu", activation_fn=torch.nn.Identity())
    return lambda texts, size: model.predict([(texts[0], text) for text in texts], batch_size=size)


def sorted_pipeline(task: str, source: Path, **options: Any) -> Encoder:
    """Texts are sorted by length, as sentence-transformers sorts them."""
    from transformers import pipeline

    run = pipeline(task, str(source), device="cpu", dtype="float32")

    def predict(texts: list[str], size: int) -> Any:
        order = np.argsort([len(text) for text in texts])
        results = run([texts[index] for index in order], batch_size=size, **options)
        return [results[index] for index in np.argsort(order)]

    return predict


def classifier(source: Path) -> Encoder:
    return sorted_pipeline("text-classification", source, top_k=None, truncation=True)


def entities(source: Path) -> Encoder:
    return sorted_pipeline("token-classification", source, aggregation_strategy="simple")


def main() -> None:
    peers = onnx_runtime, fastembed, sentence_transformers, cross_encoder, classifier, entities
    encode = {peer.__name__: peer for peer in peers}[sys.argv[1]](Path(sys.argv[2]))
    for line in sys.stdin:
        texts, size = json.loads(line)
        start = time.perf_counter()
        results = encode(texts, size)
        seconds = time.perf_counter() - start
        print(json.dumps([seconds, results], default=lambda array: array.tolist()), flush=True)


if __name__ == "__main__":
    main()
