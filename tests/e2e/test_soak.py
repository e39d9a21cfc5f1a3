"""The whole server, round after round of good, bad, late and abandoned requests, must hold nothing back.

$BATCHD_SOAK_ROUNDS makes the run longer.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from wire import NEGATE, ZEROS, Wire, ask_zeros, pair, post, wait_until

from tools.harness import ROOT, assert_same_bits

ROUNDS = int(os.environ.get("BATCHD_SOAK_ROUNDS", "50"))
WARM_UP_ROUNDS = 10
DEPARTURES_A_ROUND = 200
VOCABULARY = 50  # at least

MODELS = {"bert": ROOT / "tests/e2e/exports/bert_ts.onnx", "negate": NEGATE, "zeros": ZEROS}


def sentences(server):
    """Token ids of each length from 1 to 16, with whatever else the model takes."""
    names = [port["name"] for port in server.client.get("/v2/models/bert").json()["inputs"]]
    for length in range(1, 17):
        ids = np.arange(length, dtype=np.int64)[None] % VOCABULARY
        yield {name: ids if name == "input_ids" else np.full_like(ids, "mask" in name) for name in names}


def ask(server, clients, requests, answers):
    """Every fourth request has a bad token, and every fourth a deadline that it cannot keep."""
    for turn, (client, inputs) in enumerate(zip(clients, requests, strict=True)):
        spoiled = {"input_ids": inputs["input_ids"] + 10**9} if turn % 4 == 1 else {}
        client.send_infer("bert", inputs | spoiled, binary=turn % 3 > 0, timeout=int(turn % 4 == 2))
    for turn, (client, answer) in enumerate(zip(clients, answers, strict=True)):
        reply = client.receive()
        assert reply.status == [200, 400, 503, 200][turn % 4]
        if reply.status == 200:
            assert_same_bits(reply.outputs(), answer)
    assert server.client.post("/v2/models/negate/infer", pair()[:-1]).status == 400


def depart(server):
    """In the head, in the body, while queued or running, and in the reply."""
    large = post(pair() + b" " * 70_000)
    stages = [large[:20], large[:-5], large, post(pair()) * 3, ask_zeros(100_000)]
    for turn in range(DEPARTURES_A_ROUND):
        wire = Wire(server, stages[turn % len(stages)])
        if turn % 10 == 4:
            wire.stream.read(1)
        (Wire.reset if turn % 3 else Wire.close)(wire)


def holdings(server):
    """Everything but the resident size, which caches move."""
    allocator = server.client.get("/v2/profile").json()["allocator"]
    descriptors = len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))
    return allocator["live_bytes"], allocator["live_blocks"], descriptors


@pytest.mark.heavy
def test_memory_and_descriptors_return_to_where_they_were(serve):
    server = serve(MODELS, {"engine.allocation": "direct", "batching.max_delay": "1ms"})
    requests = list(sentences(server))
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in requests]
        answers = [client.infer("bert", inputs) for client, inputs in zip(clients, requests, strict=True)]
        server.client.post("/v2/models/negate/infer", pair()).checked()
        idle = holdings(server)

        def run(rounds):
            for _ in range(rounds):
                ask(server, clients, requests, answers)
                depart(server)
            wait_until(lambda: holdings(server) == idle)
            return server.resident_bytes()

        warm = run(WARM_UP_ROUNDS)
        assert run(ROUNDS) - warm < 2 << 20
