"""A light caller's latency while heavy work has every worker, and what that work loses."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import grpc
import numpy as np
from tritonclient.grpc import service_pb2_grpc

from bench import workloads
from bench.measure import LOAD_CORE, SERVER_CORE, Row, effort, on_cores, pinned
from bench.plot import Timeline, timeline_plot
from bench.report import figure
from tools.export import exported
from tools.harness import ROOT, Server, encode_request, normal
from tools.harness.client import Client
from tools.harness.grpc import infer_request
from tools.harness.server import write_repository
from tools.harness.text import minilm_folder, quotations

COLUMNS = ["Light request", "Beside", "Idle p99", "Busy p50", "Busy p99", "Added", "Given away", "Lost"]

_ENCODER = "all-MiniLM-L6-v2"
_PERIOD_SECONDS, _IDLE_SECONDS = 0.025, 1.25
_MOST_ADDED_MS, _MOST_LOST_PERCENT = 10, 3
_timelines: dict[str, Timeline] = {}


@dataclass(frozen=True)
class Heavy:
    """A job of some seconds, which keeps a backlog until it ends."""

    title: str
    model: str
    run: Callable[[Server], None]


@cache
def image() -> tuple[bytes, dict[str, str]]:
    return encode_request(workloads.images(1, 224)[0], binary=True)


def classify_images(server: Server) -> None:
    def call(_: int) -> None:
        with server.connect() as client:
            for _ in range(5):
                client.post("/v2/models/resnet/infer", *image()).checked()

    with ThreadPoolExecutor(8) as callers:
        list(callers.map(call, range(8)))


@cache
def corpus() -> bytes:
    texts = [" ".join(text.split()[:8]) for text in quotations() * 3]
    return json.dumps({"input": texts[:2000]}).encode()


def index_texts(server: Server) -> None:
    with server.connect() as client:
        client.post("/v1/embeddings", corpus()).checked()


@cache
def stream_requests() -> list[object]:
    return [infer_request(_ENCODER, inputs) for inputs in workloads.sentences(300)]


def stream_sentences(server: Server) -> None:
    requests = stream_requests()
    with grpc.insecure_channel(server.address) as channel:
        replies = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(requests))
        assert [reply.error_message for reply in replies] == [""] * len(requests)


IMAGES = Heavy("ResNet-50", "resnet", classify_images)
TEXTS = Heavy("2,000 texts in a request", _ENCODER, index_texts)
STREAM = Heavy("a gRPC stream of 300 sentences", _ENCODER, stream_sentences)


@cache
def thumbnails() -> tuple[bytes, dict[str, str]]:
    """Enough to need a worker."""
    return encode_request({"x": normal(3, 3, 72, 72)}, binary=True)


def ask_cnn(client: Client) -> None:
    client.post("/v2/models/cnn/infer", *thumbnails()).checked()


def ask_query(client: Client) -> None:
    client.post("/v1/embeddings", {"input": "how long do cats sleep"}).checked()


@contextmanager
def serving() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch, pinned([LOAD_CORE]):
        folder = write_repository(
            Path(scratch), {"resnet": exported("resnet50"), "cnn": workloads.cnn().model}
        )
        minilm_folder(folder)
        with Server(folder, prefix=on_cores(SERVER_CORE), tcp=True) as server:
            yield server


def yielded_seconds(server: Server, model: str) -> float:
    lines = server.client.get("/metrics").body.decode().splitlines()
    name = f'batchd_yielded_seconds_total{{model="{model}"'
    return next(float(line.split()[-1]) for line in lines if line.startswith(name))


def span_of(job: Callable[[], None]) -> tuple[float, float]:
    start = time.perf_counter()
    job()
    return start, time.perf_counter()


def probe(ask: Callable[[], None], is_over: Callable[[], bool]) -> list[tuple[float, float]]:
    """At a fixed rate. Each latency counts from when its request was due, so a stall hides none."""
    samples, due = [], time.perf_counter()
    while not is_over():
        due += _PERIOD_SECONDS
        late = time.perf_counter() > due
        time.sleep(max(due - time.perf_counter(), 0))
        start = due if late else time.perf_counter()
        ask()
        samples.append((start, 1000 * (time.perf_counter() - start)))
    return samples


def probe_idle(ask: Callable[[], None]) -> list[tuple[float, float]]:
    end = time.perf_counter() + _IDLE_SECONDS
    return probe(ask, lambda: time.perf_counter() > end)


def batch_ms(server: Server, model: str) -> float:
    batches = [entry["compute_infer"] for entry in server.client.stats(model)["batch_stats"]]
    return float(sum(batch["ns"] for batch in batches) / sum(batch["count"] for batch in batches) / 1e6)


def against_target(value: float, most: float, unit: str) -> str:
    return f"**{value:.1f}{unit}**" + (", **missed**" if value > most else "")


def beside(light: Callable[[Client], None], heavy: Heavy, panel: str | None = None) -> list[str]:
    """Each round with the light caller lies between two without, since a machine's speed drifts."""
    with serving() as server, ThreadPoolExecutor(1) as pool:
        ask, job = partial(light, server.client), partial(heavy.run, server)
        alone = [span_of(job) for _ in range(2)][1:]
        mean_batch_ms = batch_ms(server, heavy.model)
        ask()
        idle, busy, given, lost = [], [], [], []
        for _ in range(1 if effort.is_quick else 3):
            before, yielded = probe_idle(ask), yielded_seconds(server, heavy.model)
            running = pool.submit(span_of, job)
            during = probe(ask, running.done)
            after, yielded = probe_idle(ask), yielded_seconds(server, heavy.model) - yielded
            alone.append(span_of(job))
            start, end = running.result()
            idle += [milliseconds for _, milliseconds in before + after]
            busy += [milliseconds for _, milliseconds in during]
            given.append(yielded / (end - start))
            lost.append(
                1 - statistics.mean(last - first for first, last in alone[-2:]) / (end - start - yielded)
            )
    if panel:
        zero = before[0][0]
        samples = [(second - zero, milliseconds) for second, milliseconds in before + during + after]
        _timelines[panel] = Timeline(samples, (start - zero, end - zero), mean_batch_ms)
    idle_p99, busy_p50, busy_p99 = (
        float(p) for p in (np.percentile(idle, 99), *np.percentile(busy, [50, 99]))
    )
    return [
        heavy.title,
        *(f"{figure(milliseconds)} ms" for milliseconds in (idle_p99, busy_p50, busy_p99)),
        against_target(busy_p99 - idle_p99, _MOST_ADDED_MS, " ms"),
        f"{statistics.median(given):.0%}",
        against_target(100 * statistics.median(lost), _MOST_LOST_PERCENT, "%"),
    ]


def summary(_: Sequence[object]) -> str:
    return (
        f"One core serves and another loads. The light caller sends {1 / _PERIOD_SECONDS:g} requests a "
        f"second. The targets are {_MOST_ADDED_MS} ms added and {_MOST_LOST_PERCENT}% lost."
    )


def write(_: Sequence[object]) -> None:
    (ROOT / "docs/yielding.svg").write_text(timeline_plot(_timelines))


ROWS = [
    Row("a small cnn", IMAGES.title, partial(beside, ask_cnn, IMAGES, "a small cnn beside ResNet-50")),
    Row("a MiniLM query", IMAGES.title, partial(beside, ask_query, IMAGES)),
    Row("a small cnn", TEXTS.title, partial(beside, ask_cnn, TEXTS)),
    Row(
        "a MiniLM query",
        TEXTS.title,
        partial(beside, ask_query, TEXTS, "a query beside 2,000 texts, same model"),
    ),
    Row("a MiniLM query", STREAM.title, partial(beside, ask_query, STREAM)),
]
