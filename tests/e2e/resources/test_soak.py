"""A long mix of good, bad, late and abandoned requests, across reloads, must leave the server as it was.

$BATCHD_SOAK_REQUESTS sets how many are answered and checked; ./dev soak asks for a million.
"""

import json
import os
import random
import signal
import socket
import struct
import time
from collections import Counter
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pytest

from support.mixture import (
    AUTHORIZED,
    CONFIG,
    FORMATS,
    MixedServer,
    Sample,
    embedding,
    encode,
    inference,
    outputs_of,
    ranking,
    refusal,
    refusals,
    sentence,
)
from support.pipelines import GrpcPipeline, HttpPipeline, header_block, http_request
from support.repositories import adder, lay_out
from support.wire import wait_until
from tools.harness import normal
from tools.harness.client import connect
from tools.harness.grpc import framed

REQUESTS = int(os.environ.get("BATCHD_SOAK_REQUESTS", "20000"))
BURST = 32  # small requests, which all fit in a socket's buffer
BURSTS_A_CONNECTION = 10
DEPARTURES_A_BURST = 4
GROWTH_ALLOWED = 2 << 20
BLOCKS_ALLOWED = 128  # OpenSSL keeps some 25 for each of libuv's four threads, once a reload has run on it
ROUTES = [(pipeline, tls) for pipeline in (HttpPipeline, GrpcPipeline) for tls in (False, True)]
OTHER_SETTINGS = "[batching]\nmax_batch_size = 5\nmax_delay = 100us\n[server]\nidle_timeout = 2h\n"


class Holdings(NamedTuple):
    buffer_bytes: int
    heap_blocks: int  # of the whole process
    resident_bytes: int


def addition(form, rows):
    """Reloads switch its model between adding 1 and 2. An answer comes wholly from one of them."""
    x = normal(rows, 3)

    def verify(answer):
        assert any(np.array_equal(outputs_of(form, answer)["y"], x + amount) for amount in (1, 2))

    return Sample(*encode(form, "adder", {"x": x}), verify, variants=2)


def small_samples():
    for form in FORMATS:
        yield from (addition(form, rows) for rows in range(1, 9))
        yield from (inference(form, "digits", {"pixels": normal(rows, 64)}) for rows in (1, 1, 2))
        yield from (inference(form, "nonzero", {"x": normal(rows, 3)}) for rows in (1, 2, 7))
        yield inference(form, "strings", {"x": np.array(["a", "", "東京"], object)})
        yield inference(form, "bert", sentence(2 + FORMATS.index(form)))
    for form in ("json", "binary", "grpc"):
        yield from refusals(form)
    for count in range(1, 6):
        yield embedding(["A cat sleeps.", "dogs " * 9, "東é", "cats", "unknown"][:count])
        yield ranking("cats", ["A dog.", "a cat " * count])
    line = "POST /v2/models/adder/infer HTTP/1.1"
    yield refusal(HttpPipeline, http_request(line, b'{"inputs": [', AUTHORIZED), [400], "expected")
    yield refusal(GrpcPipeline, (header_block("ModelInfer", AUTHORIZED), framed(b"\xff")), [0, 3], "decode")


def lone_samples():
    """Too large to share a burst, or too slow."""
    for form in ("json", "binary", "gzip", "grpc", "grpc gzip"):
        yield addition(form, 6000)
    for form in ("json", "grpc"):
        yield refusal(*encode(form, "patient", {"x": normal(1, 3)}, timeout=1), (503, 14), "timeout")


class Soak:
    def __init__(self, server):
        self.server, self.random, self.counts = server, random.Random(0), Counter()
        self.small, self.lone = list(small_samples()), list(lone_samples())
        self.waiting = [encode(form, "patient", {"x": normal(1, 3)}) for form in ("binary", "grpc")]
        self.small_by_pipeline = {kind: [s for s in self.small if s.pipeline is kind] for kind, _ in ROUTES}

    def is_reloading(self):
        return self.server.log.count("reload finished") < self.counts["reloads"]

    def start_reload(self, amount, settings):
        home = self.server.home
        lay_out(home, {"batchd.conf": CONFIG + settings, "adder": adder(amount)})
        (home / "adder").replace(home / "models/adder.onnx")
        self.server.process.send_signal(signal.SIGHUP)
        self.counts["reloads"] += 1

    def depart(self):
        """Anywhere in the request, or while it is queued, running or being answered."""
        sample = self.random.choice(self.random.choice([self.small, self.small, self.small, self.lone]))
        stage = self.random.choice(["request", "garbage", "queued", "sent", "reply"])
        kind, request = (
            self.random.choice(self.waiting) if stage == "queued" else (sample.pipeline, sample.request)
        )
        with self.server.open(kind, tls=self.random.random() < 0.1) as pipeline:
            data = pipeline.encode([request])
            cut = self.random.randrange(len(data))
            pipeline.socket.sendall(
                {"request": data[:cut], "garbage": data[: cut % 200] + b"\0\xff" * 9}.get(stage, data)
            )
            if stage == "reply":
                pipeline.receive(1) if kind is GrpcPipeline and cut % 2 else pipeline.read(1)
            pipeline.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", cut % 2, 0))
        self.counts["disconnects"] += 1

    def leave_handshake(self):
        with connect(self.server.tls_address) as plain:
            plain.sendall(b"\x16\x03\x01\x02\x00\x01"[: self.random.randrange(7)])
        self.counts["disconnects"] += 1

    def choose_burst(self, kind):
        if self.random.random() < 0.03:
            return [self.random.choice([sample for sample in self.lone if sample.pipeline is kind])]
        return self.random.choices(self.small_by_pipeline[kind], k=BURST)

    def exchange_bursts(self, pipelines):
        """Others come and go while the server works on these."""
        bursts = [self.choose_burst(type(pipeline)) for pipeline in pipelines]
        for pipeline, burst in zip(pipelines, bursts, strict=True):
            pipeline.send([sample.request for sample in burst])
        for _ in range(DEPARTURES_A_BURST):
            self.depart()
        for pipeline, burst in zip(pipelines, bursts, strict=True):
            for sample, answer in zip(burst, pipeline.receive(len(burst)), strict=True):
                sample.check(answer)
                self.counts["refused"] += answer.status not in {0, 200}
            self.counts["checked"] += len(burst)

    def run(self, count):
        goal = self.counts["checked"] + count
        while self.counts["checked"] < goal:
            if not self.is_reloading():
                turn = self.counts["reloads"]
                self.start_reload(1 + turn % 2, OTHER_SETTINGS * (turn % 3 == 0))
            self.leave_handshake()
            with ExitStack() as stack:
                pipelines = [stack.enter_context(self.server.open(*route)) for route in ROUTES * 2]
                for _ in range(BURSTS_A_CONNECTION):
                    self.exchange_bursts(pipelines)

    def come_to_rest(self):
        """Two reloads replace every model, which empties the caches. The last must have taken effect."""
        for amount, settings in [(2, OTHER_SETTINGS), (1, "")]:
            wait_until(lambda: not self.is_reloading())
            self.start_reload(amount, settings)
        wait_until(lambda: not self.is_reloading())
        for sample in [*self.small, *self.lone, inference("json", "adder", {"x": normal(1, 3)})]:
            with self.server.open(sample.pipeline) as pipeline:
                sample.check(pipeline.ask(sample.request))
        blocks = self.server.live_blocks()  # which waits for the descriptors to be back where they began
        assert b"\nbatchd_work_memory_bytes 0\n" in self.server.call("GET /metrics")
        allocator = json.loads(self.server.call("GET /v2/profile"))["allocator"]
        return Holdings(allocator["live_bytes"], blocks, self.server.resident_bytes("RssAnon"))


@pytest.mark.heavy
@pytest.mark.slow
def test_memory_and_descriptors_return_to_where_they_were(tmp_path):
    with MixedServer(tmp_path) as server:
        soak, started = Soak(server), time.monotonic()
        soak.run(max(REQUESTS // 10, 10000))
        warm = soak.come_to_rest()
        soak.run(REQUESTS)
        end = soak.come_to_rest()

        print(f"\n{dict(soak.counts)} in {time.monotonic() - started:.0f} s")
        print(f"warm: {warm}\nend:  {end}\ndescriptors: {server.usual_descriptors} at both")
        assert end.buffer_bytes == warm.buffer_bytes
        assert end.heap_blocks <= warm.heap_blocks + BLOCKS_ALLOWED
        assert end.resident_bytes - warm.resident_bytes < GROWTH_ALLOWED
        assert "failed" not in server.log
