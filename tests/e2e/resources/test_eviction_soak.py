"""Many more models than fit are asked for at random, while clients leave and the server reloads.

$BATCHD_SOAK_REQUESTS sets its length, as in test_soak.py: a tenth as many requests are checked.
"""

import os
import random
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.memory_checks import work_bytes
from support.on_demand import ON_DEMAND, figure, loaded
from support.wire import wait_until
from tools.harness import model_from_text, normal

REQUESTS = int(os.environ.get("BATCHD_SOAK_REQUESTS", "20000")) // 10
NAMES = [f"m{number}" for number in range(24)]
INPUT = {"x": normal(2, 64)}
CALLERS = 6
GROWTH_ALLOWED = 2 << 20


def layer(number):
    """From 8 to 350 kB."""
    weights = np.random.default_rng(number).standard_normal((64, 32 + 58 * number), np.float32)
    return model_from_text(
        "(float[N,64] x) => (float[N,W] y) { h = MatMul(x, w)\ny = Tanh(h) }", {"w": weights}
    )


def call(server, expected, seed, count):
    choices, answered = random.Random(seed), Counter()
    with server.connect() as client:
        for _ in range(count):
            name, luck = choices.choice(NAMES), choices.random()
            np.testing.assert_equal(client.infer(name, INPUT), expected[name])
            answered[name] += 1
            if luck < 0.1:
                with server.connect() as leaving:
                    leaving.send_infer("left", INPUT)
            elif luck < 0.15:
                client.get(f"/v2/models/{choices.choice(NAMES)}/config").checked()
            elif luck < 0.152:
                server.process.send_signal(signal.SIGHUP)
    return answered


def run(server, expected, count):
    """The answers of each model; and then, with every model gone, the live and the resident bytes."""
    with ThreadPoolExecutor(CALLERS) as pool:
        callers = [pool.submit(call, server, expected, seed, count // CALLERS) for seed in range(CALLERS)]
    answered = sum((caller.result() for caller in callers), Counter())
    wait_until(lambda: not loaded(server) and work_bytes(server) == 0)
    assert figure(server, "batchd_model_memory_bytes") == 0
    live = server.client.get("/v2/profile").json()["allocator"]["live_bytes"]
    return answered, (live, server.resident_bytes("RssAnon"))


@pytest.mark.heavy
@pytest.mark.slow
def test_eviction_loses_nothing_changes_no_bit_and_leaves_memory_flat(serve):
    models = {name: layer(number) for number, name in enumerate(NAMES)} | {"left": layer(3)}
    resident = serve(models)
    expected = {name: resident.infer(name, INPUT) for name in NAMES}
    limits = {"server.max_model_memory": "2MiB", "server.model_idle_timeout": "100ms"}
    server = serve(
        models, ON_DEMAND | limits | {"server.poll_interval": "20ms", "engine.allocation": "direct"}
    )
    early, warm = run(server, expected, max(REQUESTS // 10, 2000))

    answered, end = run(server, expected, REQUESTS)

    evictions = figure(server, "batchd_model_evictions_total")
    print(f"\n{answered.total()} answers, {evictions:.0f} evictions\nwarm: {warm}\nend:  {end}")
    counted = {name: server.client.stats(name)["inference_stats"]["success"]["count"] for name in NAMES}
    assert counted == early + answered
    assert evictions > REQUESTS / 4
    assert end[0] <= warm[0]
    assert end[1] - warm[1] < GROWTH_ALLOWED
