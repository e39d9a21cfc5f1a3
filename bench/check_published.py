"""Checks text models as the hub publishes them against sentence-transformers and transformers."""

import json
import random
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import SERVER_CORE, Result, alternate, on_cores
from bench.report import Table, figure, ratio
from bench.text_peer import Peer, seconds_of, text_peer
from tools.export import exported
from tools.harness import BATCHD, Server, hub
from tools.harness.client import Client
from tools.harness.text import embed, quotations, rerank, tutorial_paragraphs

TOLERANCE, MEGABYTE, ROUNDS = 1e-4, 1e6, 5
LONG_MODEL, LONG_LENGTHS = "nomic-ai/modernbert-embed-base", (1024, 2048, 4096, 8192)
COLUMNS = [
    "Model",
    "Error",
    "batchd, texts/s",
    "Library",
    "Ratio",
    "To its export",
    "Tokenizing, %",
    "File, MB",
    "Resident, MB",
    "Ready, s",
]
NEWS = [
    "Angela Merkel met Emmanuel Macron at the Élysée in Paris, before the NATO summit.",
    "  Ünal Özdemir 🙂 left São Paulo for 東京 with Siemens AG; O'Neill stayed in New York.",
]


def predict(client: Client, texts: Sequence[str]) -> Any:
    return client.post("/predict", {"inputs": [[text] for text in texts]}).checked().json()


@dataclass(frozen=True)
class Task:
    peer: str
    send: Callable[[Client, Sequence[str]], Any]


EMBED = Task("sentence_transformers", lambda client, texts: embed(client, texts, normalize=True).tolist())
RERANK = Task(
    "cross_encoder", lambda client, texts: rerank(client, texts[0], texts, raw_scores=True).tolist()
)
CLASSIFY, ENTITIES = Task("classifier", predict), Task("entities", predict)


@dataclass(frozen=True)
class Entry:
    task: Task
    timed_texts: int
    export: str | None = None  # its name in tools/export/real_size.py


MODELS = {
    "sentence-transformers/all-MiniLM-L6-v2": Entry(EMBED, 128, "all_minilm"),
    "sentence-transformers/all-mpnet-base-v2": Entry(EMBED, 32, "all_mpnet"),
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": Entry(EMBED, 64),
    "sentence-transformers/distiluse-base-multilingual-cased-v2": Entry(EMBED, 48),
    "intfloat/e5-small-v2": Entry(EMBED, 64),
    LONG_MODEL: Entry(EMBED, 32, "modernbert_embed"),
    "mixedbread-ai/mxbai-embed-large-v1": Entry(EMBED, 16),
    "cross-encoder/ms-marco-MiniLM-L6-v2": Entry(RERANK, 64, "ms_marco"),
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": Entry(CLASSIFY, 48, "distilbert_sst2"),
    "dslim/bert-base-NER": Entry(ENTITIES, 32, "bert_ner"),
}


def checked_texts() -> list[str]:
    """Many languages, and one text that is past most models' length limit."""
    draw = random.Random(1).sample
    paragraphs = [paragraph[:200] for paragraph in tutorial_paragraphs() if paragraph.strip()]
    return [*NEWS, *draw(quotations(), 6), *draw(paragraphs, 12), " ".join(NEWS * 14)]


def difference(ours: Any, theirs: Any) -> float:
    """The largest between two floats of like JSON. All else must be equal."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), f"{ours} is not {theirs}"
        return max(difference(ours[key], theirs[key]) for key in theirs)
    if isinstance(theirs, list):
        return max((difference(*pair) for pair in zip(ours, theirs, strict=True)), default=0)
    if isinstance(theirs, float):
        return float(np.nan_to_num(abs(ours - theirs), nan=np.inf))
    assert ours == theirs, f"{ours!r} is not {theirs!r}"
    return 0


def checked_error(client: Client, task: Task, peer: Peer) -> float:
    texts = checked_texts()
    together = task.send(client, texts)
    for text, result in zip(texts, together, strict=True):
        assert task.send(client, [texts[0], text] if task is RERANK else [text])[-1] == result, text
    error = difference(together, peer(texts, 1)[1])
    assert error < TOLERANCE, f"batchd is {error:.1e} from the library"
    return error


def serving(model: str | Path) -> Server:
    return Server(None, arguments=[model], prefix=on_cores(SERVER_CORE), tcp=True)


def rate(server: Server, task: Task, texts: Sequence[str]) -> float:
    return len(texts) / seconds_of(partial(task.send, server.client, texts))


def against_library(ours: Callable[[], float], peer: Peer, texts: Sequence[str]) -> Result:
    def theirs(size: int) -> float:
        return len(texts) / peer(texts, size)[0]

    size = max((2, 4, 8, 16), key=theirs)
    return alternate(ours, partial(theirs, size), "texts/s", ROUNDS, f"batch {size}")


def weights_of(name: str) -> Path:
    return hub.download(name, "model.safetensors")


@contextmanager
def serving_export(name: str, export: str) -> Iterator[Server]:
    """The same folder, in which an ONNX file takes the place of the weights."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "model")
        shutil.copytree(
            weights_of(name).parent, folder, ignore=shutil.ignore_patterns("*.safetensors", "onnx")
        )
        for file in exported(export).parent.iterdir():
            (folder / file.name).symlink_to(file)
        with serving(folder) as server:
            yield server


def tokenizing_seconds(server: Server, texts: Sequence[str]) -> float:
    """An upper bound: /tokenize also writes each token out."""
    send = partial(server.client.post, "/tokenize", json.dumps({"inputs": texts}).encode())
    send().checked()
    return statistics.median(seconds_of(send) for _ in range(11))


def add_model(table: Table, name: str) -> None:
    entry = MODELS[name]
    texts = random.Random(0).sample(quotations(), entry.timed_texts)
    stored = len(weights_of(name).read_bytes())  # and so it is in the page cache
    started = time.perf_counter()
    with serving(f"hf://{name}") as server:
        ready_seconds, resident = time.perf_counter() - started, server.resident_bytes()
        ours = partial(rate, server, entry.task, texts)
        with text_peer(entry.task.peer, name) as peer:
            error = checked_error(server.client, entry.task, peer)
            result = against_library(ours, peer, texts)
        to_export = ""
        if entry.export:
            with serving_export(name, entry.export) as other:
                theirs = partial(rate, other, entry.task, texts)
                theirs()
                to_export = f"{alternate(ours, theirs, 'texts/s', ROUNDS).ratio:.2f}x"
        percent = 100 * tokenizing_seconds(server, texts) * result.ours / len(texts)
    speeds = [figure(result.ours), f"{figure(result.theirs)} ({result.note})", ratio(result.ratio), to_export]
    sizes = [figure(size / MEGABYTE) for size in (stored, resident)]
    table.add_row([name, f"{error:.0e}", *speeds, f"{percent:.2f}", *sizes, f"{ready_seconds:.2f}"])


def long_texts() -> Table:
    """One text that is cut to each length. The library answers for the longest."""
    text = " ".join(quotations())[: 8 * LONG_LENGTHS[-1]]
    table = Table("long texts", ["Tokens", "Seconds", "Peak, MB above idle"])
    with serving(f"hf://{LONG_MODEL}") as server:
        idle = server.resident_bytes()
        for length in LONG_LENGTHS:
            Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
            started = time.perf_counter()
            vector = embed(server.client, [text], max_tokens=length)
            seconds, peak = time.perf_counter() - started, server.resident_bytes("VmHWM")
            table.add_row([f"{length:,}", figure(seconds), figure((peak - idle) / MEGABYTE)])
    with text_peer(EMBED.peer, LONG_MODEL) as peer:
        seconds, expected = peer([text], 1)
    error = difference(vector.tolist(), expected)
    assert error < TOLERANCE, f"batchd is {error:.1e} from the library"
    table.add_caption(
        f"At the longest, sentence-transformers takes {figure(seconds)} s; the error is {error:.0e}."
    )
    return table


def check(names: Sequence[str]) -> list[Table]:
    # Downloads and exports come first, so that their output stays out of the table.
    subprocess.run([BATCHD, "pull", *(f"hf://{name}" for name in names)], check=True, stdout=2)
    for name in names:
        if export := MODELS[name].export:
            exported(export)
    table = Table("published", COLUMNS)
    for name in names:
        add_model(table, name)
    table.add_caption("")
    return [table, long_texts()] if LONG_MODEL in names else [table]
