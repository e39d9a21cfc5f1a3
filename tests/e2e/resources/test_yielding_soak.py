"""Long batches pause for light ones over and over, while callers are displaced and leave.

$BATCHD_SOAK_REQUESTS sets its length, as in test_soak.py: a tenth as many light requests are checked.
"""

import os
import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.long_runs import LIGHT, LIGHT_INPUT, LONG_STEPS, SETTINGS, yields
from support.memory_checks import work_bytes
from support.pipelines import HttpPipeline, http_request
from support.wire import wait_until
from tools.harness import encode_request

REQUESTS = int(os.environ.get("BATCHD_SOAK_REQUESTS", "20000")) // 10
QUEUE_LIMIT = 8
GROWTH_ALLOWED = 2 << 20


class Soak:
    def __init__(self, server, inputs):
        self.server, self.inputs = server, inputs
        self.expected = {name: server.infer(name, request) for name, request in inputs.items()}
        self.is_over = threading.Event()

    def check(self, name, reply, counts):
        """An answer has the bits that it had alone, and the only refusal is that of a full queue."""
        if reply.status == 200:
            np.testing.assert_equal(reply.outputs(), self.expected[name])
        else:
            assert "the queue is full" in reply.json()["error"]
        counts[name, reply.status] += 1

    def send_long_ones(self, seed):
        choices, counts = random.Random(seed), Counter()
        while not self.is_over.is_set():
            name = choices.choice(list(LONG_STEPS))
            with self.server.connect() as client:
                client.send_infer(name, self.inputs[name], priority=choices.randrange(3))
                if choices.random() < 0.8:
                    self.check(name, client.receive(), counts)
                else:
                    self.is_over.wait(choices.random() / 50)
        return counts

    def send_light_ones(self, count):
        """One connection keeps overfilling the queue, and the other must never be refused."""
        body, headers = encode_request(LIGHT_INPUT, binary=True)
        lines = {name: value for name, value in headers.items() if name.lower() != "content-length"}
        burst = [http_request("POST /v2/models/light/infer HTTP/1.1", body, lines)] * (QUEUE_LIMIT + 4)
        counts, answer = Counter(), self.server.client.post("/v2/models/light/infer", body, headers).body
        with HttpPipeline(self.server.address) as flood:
            while counts["light", 200] < count:
                flood.send(burst)
                self.check(
                    "light",
                    self.server.client.post("/v2/models/light/infer", body, headers).checked(),
                    counts,
                )
                for reply in flood.receive(len(burst)):
                    assert reply.body == answer if reply.status == 200 else b"the queue is full" in reply.body
                    counts["light", reply.status] += 1
        return counts

    def run(self, count):
        self.is_over.clear()
        with ThreadPoolExecutor(4) as pool:
            callers = [pool.submit(self.send_long_ones, seed) for seed in range(4)]
            try:
                counts = self.send_light_ones(count)
            finally:
                self.is_over.set()
        return sum((caller.result() for caller in callers), counts)

    def come_to_rest(self):
        """The bytes of live buffers, and the resident bytes."""
        wait_until(lambda: work_bytes(self.server) == 0)
        allocator = self.server.client.get("/v2/profile").json()["allocator"]
        return allocator["live_bytes"], self.server.resident_bytes("RssAnon")


@pytest.mark.heavy
@pytest.mark.slow
def test_pauses_lose_nothing_change_no_bit_and_leave_memory_flat(serve):
    cases = {name: make() for name, make in LONG_STEPS.items()} | {"light": (LIGHT, LIGHT_INPUT)}
    settings = SETTINGS | {"server.threads": 2, "batching.queue_limit": QUEUE_LIMIT}
    settings["engine.allocation"] = "direct"  # a cache of buffers would hide what is resident
    server = serve({name: model for name, (model, _) in cases.items()}, settings)
    soak = Soak(server, {name: inputs for name, (_, inputs) in cases.items()})
    soak.run(max(REQUESTS // 10, 2000))
    warm = soak.come_to_rest()

    counts = soak.run(REQUESTS)

    end, pauses = soak.come_to_rest(), sum(yields(server, name) for name in LONG_STEPS)
    print(f"\n{dict(counts)}, {pauses:.0f} pauses\nwarm: {warm}\nend:  {end}")
    assert pauses > REQUESTS / 100
    assert counts["light", 503] > 0
    assert end[0] <= warm[0]
    assert end[1] - warm[1] < GROWTH_ALLOWED
