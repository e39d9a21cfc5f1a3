"""all-MiniLM-L6-v2 from text to vectors: over TCP, against libraries in a process of their own."""

import json
import random
import statistics
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import numpy as np

from bench.measure import ROUNDS, SERVER_CORE, Result, Row, alternate, effort, on_cores
from bench.rival import BATCH_SIZES
from bench.text_peer import seconds_of, text_peer
from tools.harness import ROOT, Server, hub
from tools.harness.tensors import Array
from tools.harness.text import MINILM, embed, load_tokenizer, minilm_folder, quotations, write_folder

_CALLERS = 32


@cache
def sentences() -> list[str]:
    return random.Random(0).sample(quotations(), 64 if effort.is_quick else 256)


@contextmanager
def serving() -> Iterator[tuple[Server, Path]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = minilm_folder(Path(scratch))
        with Server(folder, prefix=on_cores(SERVER_CORE), tcp=True) as server:
            yield server, folder


def in_one_request(server: Server) -> Array:
    return embed(server.client, sentences())


def one_by_one(server: Server) -> Array:
    def call(texts: Sequence[str]) -> list[Array]:
        with server.connect() as client:
            return [embed(client, text)[0] for text in texts]

    with ThreadPoolExecutor(_CALLERS) as callers:
        shares = callers.map(call, [sentences()[first::_CALLERS] for first in range(_CALLERS)])
        return np.vstack(list(shares))


@contextmanager
def library(name: str, folder: Path, first_vector: Array) -> Iterator[Callable[[int], float]]:
    """Yields the texts per second at a batch size."""
    write_folder(
        folder,
        {file: hub.download(MINILM, file) for file in ("model.safetensors", "special_tokens_map.json")},
    )
    with text_peer(name, folder) as peer:

        def rate(size: int) -> float:
            seconds, vectors = peer(sentences(), size)
            np.testing.assert_allclose(first_vector, vectors[0], rtol=0, atol=1e-4)
            return len(sentences()) / seconds

        yield rate


def against(name: str, send: Callable[[Server], Array] = in_one_request) -> Result:
    with serving() as (server, folder), library(name, folder, send(server)[0]) as rate:
        rate(1)
        size = max(BATCH_SIZES * (1 if effort.is_quick else 2), key=rate)
        return alternate(
            lambda: len(sentences()) / seconds_of(partial(send, server)),
            partial(rate, size),
            "texts/s",
            3 if effort.is_quick else ROUNDS,
            note=f"batch {size}",
        )


def tokenizing() -> Result:
    """A request whose last text is too long is read and tokenized whole, then refused before any text runs.
    Its round trip bounds the time of tokenizing from above."""
    with serving() as (server, _):
        fitting = [text for text, count in zip(sentences(), token_counts(), strict=True) if count <= 256]
        body = json.dumps({"input": [*fitting, "x " * 256], "truncate": False}).encode()
        refuse = partial(server.client.post, "/v1/embeddings", body)
        assert f"input[{len(fitting)}]" in refuse().json()["error"]["message"]
        whole = min(seconds_of(partial(embed, server.client, fitting)) for _ in range(3))
        percent = 100 * statistics.median(seconds_of(refuse) for _ in range(21)) / whole
    return Result(percent, 2, 2 / percent, "% of the time")


def token_counts() -> list[int]:
    tokenizer = load_tokenizer(hub.download(MINILM, "tokenizer.json"), 512)
    return [len(encoding.ids) for encoding in tokenizer.encode_batch(sentences())]


def summary(_: Sequence[Result]) -> str:
    counts = token_counts()
    pins = (ROOT / "requirements/text.txt").read_text().splitlines()
    peers = ", ".join(line.replace("==", " ") for line in pins if "==" in line)
    return (
        f"{len(counts)} quotations of {min(counts)} to {max(counts)} tokens, "
        f"median {statistics.median(counts):g}. {peers}."
    )


ROWS = [
    Row("texts in one request", "tokenizers with onnxruntime", partial(against, "onnx_runtime"), 1.25),
    Row("texts in one request", "fastembed", partial(against, "fastembed"), 1.25),
    Row("texts in one request", "sentence-transformers", partial(against, "sentence_transformers")),
    Row(
        f"a text a request, {_CALLERS} callers",
        "tokenizers with onnxruntime",
        partial(against, "onnx_runtime", one_by_one),
        1.25,
    ),
    Row("reading and tokenizing", "the target", tokenizing, 1),
]
