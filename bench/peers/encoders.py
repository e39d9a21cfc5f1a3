"""Libraries that embed text, on one thread: `python -m bench.peers.encoders NAME FOLDER`.

It reads a line with a JSON list of texts. Each further line is a batch size, which it answers with the
seconds that the texts took and the first text's vector.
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


def sentence_transformers(folder: Path) -> Encoder:
    import torch
    from sentence_transformers import SentenceTransformer

    torch.set_num_threads(1)
    model = SentenceTransformer(str(folder), device="cpu", local_files_only=True)
    return lambda texts, size: model.encode(texts, batch_size=size)


def main() -> None:
    peers = {peer.__name__: peer for peer in (onnx_runtime, fastembed, sentence_transformers)}
    encode = peers[sys.argv[1]](Path(sys.argv[2]))
    texts = json.loads(input())
    for line in sys.stdin:
        start = time.perf_counter()
        vectors = encode(texts, int(line))
        print(json.dumps([time.perf_counter() - start, vectors[0].tolist()]), flush=True)


main()
