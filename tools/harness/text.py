"""Text models' folders, real prose, and what `tokenizers` and onnxruntime make of them."""

import base64
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from tools.harness import hub
from tools.harness.client import Client
from tools.harness.oracle import Oracle
from tools.harness.server import Model
from tools.harness.tensors import Array

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MS_MARCO = "cross-encoder/ms-marco-MiniLM-L6-v2"
_TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "config.json"]
_SENTENCE_FILES = ["modules.json", "sentence_bert_config.json", "1_Pooling/config.json"]


def write_folder(folder: Path, files: Mapping[str, Any]) -> Path:
    """A path is linked, a model or bytes are written, and anything else becomes JSON."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        elif isinstance(content, onnx.ModelProto):
            path.write_bytes(content.SerializeToString())
        else:
            path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return folder


def edit_folder(original: Path, folder: Path, edits: Mapping[str, Any]) -> Path:
    """A copy in which an object is laid over the JSON file of its name. None removes a file or a key."""
    shutil.copytree(original, folder)
    for name, edit in edits.items():
        path, content = folder / name, edit
        if isinstance(edit, dict) and path.exists():
            kept = {key: value for key, value in json.loads(path.read_text()).items() if key not in edit}
            content = kept | {key: value for key, value in edit.items() if value is not None}
        if content is None:
            path.unlink()
        else:
            write_folder(folder, {name: content})
    return folder


def minilm_folder(parent: Path) -> Path:
    files = {name: hub.download(MINILM, name) for name in _TOKENIZER_FILES + _SENTENCE_FILES}
    return write_folder(parent / "all-MiniLM-L6-v2", files | {"onnx/model.onnx": hub.minilm()})


def _ms_marco() -> onnx.ModelProto:
    """Its weights in the exported graph of all-MiniLM-L6-v2, which has the same layers, under BERT's
    classifier. That spares the tests an installation of PyTorch."""
    stored = load_file(hub.download(MS_MARCO, "model.safetensors"))
    weights = {name.removeprefix("bert."): value for name, value in stored.items()}
    model = onnx.load(hub.minilm())
    graph = model.graph
    for node in graph.node:  # the exporter transposed each matrix, and left its name on the node
        name = node.name.strip("/").replace("/", ".").replace(".MatMul", ".weight")
        if node.op_type == "MatMul" and name in weights:
            weights[node.input[1]] = weights[name].T
    head = [f"{layer}.{part}" for layer in ("pooler.dense", "classifier") for part in ("weight", "bias")]
    names = [tensor.name for tensor in graph.initializer] + head
    del graph.initializer[:]
    graph.initializer.extend(numpy_helper.from_array(weights[name], name) for name in names)
    graph.node.extend(
        [
            helper.make_node("Constant", [], ["first"], value=numpy_helper.from_array(np.array(0))),
            helper.make_node("Gather", ["last_hidden_state", "first"], ["cls"], axis=1),
            helper.make_node("Gemm", ["cls", *head[:2]], ["dense"], transB=1),
            helper.make_node("Tanh", ["dense"], ["pooled"]),
            helper.make_node("Gemm", ["pooled", *head[2:]], ["logits"], transB=1),
        ]
    )
    graph.output[0].CopyFrom(helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, [None, 1]))
    return model


def ms_marco_folder(parent: Path) -> Path:
    files = {name: hub.download(MS_MARCO, name) for name in _TOKENIZER_FILES}
    return write_folder(parent / "ms-marco-MiniLM-L6-v2", files | {"onnx/model.onnx": _ms_marco()})


def quotations() -> list[str]:
    """English of mixed length, from Debian's fortunes-min."""
    files = [Path("/usr/share/games/fortunes", name) for name in ("fortunes", "literature", "riddles")]
    return [" ".join(entry.split()) for file in files for entry in file.read_text().split("\n%\n") if entry]


def tutorial_paragraphs() -> list[str]:
    """Some thirty languages, from Debian's vim-runtime."""
    files = sorted(Path("/usr/share/vim").glob("vim*/tutor/tutor*.utf-8"))
    return [paragraph for file in files for paragraph in re.split(r"\n\s*\n", file.read_text())]


def load_tokenizer(file: Path, limit: int) -> Tokenizer:
    tokenizer = Tokenizer.from_file(str(file))
    tokenizer.no_padding()
    tokenizer.enable_truncation(limit)
    return tokenizer


def unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True))


class Reference:
    """`tokenizers` and onnxruntime, on one text or one pair at a time."""

    def __init__(self, tokenizer: Path, model: Model, limit: int) -> None:
        self.tokenizer = load_tokenizer(tokenizer, limit)
        self.oracle = Oracle(model)

    def inputs(self, text: str, pair: str | None = None) -> dict[str, Array]:
        encoding = self.tokenizer.encode(text, pair)
        rows = encoding.ids, encoding.attention_mask, encoding.type_ids
        names = "input_ids", "attention_mask", "token_type_ids"
        return {name: np.array([row]) for name, row in zip(names, rows, strict=True)}

    def __call__(self, text: str, pair: str | None = None) -> Array:
        """The model's first output, without its batch axis."""
        return np.asarray(next(iter(self.oracle(self.inputs(text, pair)).values()))[0])

    def embed(self, texts: Sequence[str]) -> Array:
        return unit(np.stack([self(text).mean(axis=0) for text in texts]))


def embed(client: Client, texts: Any, **fields: Any) -> Array:
    """A row for each text. Raises InferError."""
    reply = client.post("/v1/embeddings", {"input": texts, "encoding_format": "base64"} | fields)
    entries = reply.checked().json()["data"]
    return np.stack([np.frombuffer(base64.b64decode(entry["embedding"]), "<f4") for entry in entries])


def rerank(client: Client, query: str, documents: Sequence[str], **fields: Any) -> Array:
    """The scores, in the order of the documents. Raises InferError."""
    reply = client.post("/v1/rerank", {"query": query, "documents": documents} | fields)
    results = sorted(reply.checked().json()["results"], key=lambda result: result["index"])
    return np.array([result["relevance_score"] for result in results], np.float32)
