"""Random ensembles, with clients that leave, requests that expire, and members that are reloaded."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.ensembles import ensemble, port, step
from support.on_demand import figure
from support.repositories import lay_out
from support.wire import Wire, post, wait_until
from tools.harness import encode_request, model_from_text, normal

pytestmark = pytest.mark.threaded

PAIR = model_from_text(
    "(float[N,3] a, float[N,3] b) => (float[N,3] p, float[N,3] q) { p = Add(a, b) q = Sub(a, b) }"
)
MODES = ["batched", "sequential", "inplace"]


def random_ensemble(rng, functions):
    """Its config and its function. It has the ports of PAIR, so that it can be a member in turn."""
    count, names, steps = rng.randint(2, 6), ["a", "b"], []
    for i in range(count):
        writes = (
            ["p", f"u{i}"] if i == count - 2 else [f"t{i}", "q"] if i == count - 1 else [f"t{i}", f"u{i}"]
        )
        steps.append((rng.choice(list(functions)), rng.choices(names, k=2), writes))
        names += writes

    def function(a, b):
        tensors = {"a": a, "b": b}
        for model, reads, writes in steps:
            tensors.update(zip(writes, functions[model](*map(tensors.get, reads)), strict=True))
        return tensors["p"], tensors["q"]

    texts = [
        step(model, dict(zip("ab", reads, strict=True)), dict(zip("pq", writes, strict=True)))
        for model, reads, writes in rng.sample(steps, count)
    ]
    return ensemble(*texts, inputs=[port("a"), port("b")], outputs=[port("p"), port("q")]), function


@pytest.mark.parametrize("seed", range(2))
def test_every_answer_is_right_and_no_memory_is_left_held(serve, tmp_path, seed):
    rng = random.Random(seed)
    functions = dict.fromkeys(MODES, lambda a, b: (a + b, a - b))
    lay_out(tmp_path, {f"{mode}.onnx": PAIR for mode in MODES})
    for name in ("e0", "e1", "e2", "e3"):
        text, functions[name] = random_ensemble(rng, dict(functions))
        lay_out(tmp_path, {f"{name}/config.pbtxt": text})
    settings = {f"model.{mode}.mode": mode for mode in MODES}
    server = serve(tmp_path, settings | {"server.allow_control": True, "server.max_memory": "32MiB"})

    def act(number):
        own = random.Random(1000 * seed + number)
        name, rows = own.choice(list(functions)), own.choice([1, 5, 20_000])
        inputs = {"a": normal(rows, 3, seed=number), "b": normal(rows, 3, seed=number + 1)}
        wanted = own.choice([["p"], ["q"], ["q", "p"]])
        body, headers = encode_request(inputs, True, wanted, timeout=own.choice([0, 0, 0, 300]))
        request = post(body, *(f"{key}: {value}" for key, value in headers.items()), model=name)
        with Wire(server, request) as wire:
            if number % 5 == 0:
                wire.reset()
                return 0
            if number % 30 == 1:
                member = MODES[number // 30 % 3]
                (tmp_path / f"{member}.onnx").touch()
                with server.connect() as client:
                    client.post(f"/v2/repository/models/{member}/load")
            reply = wire.reply()
        if reply.status != 200:
            assert any(text in reply.json()["error"] for text in ("timeout expired", "is busy")), reply.json()
            return 0
        expected = dict(zip("pq", functions[name](*inputs.values()), strict=True))
        assert list(reply.outputs()) == wanted
        for key, value in reply.outputs().items():
            np.testing.assert_array_equal(value, expected[key])
        return 1

    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(act, range(200))) > 80

    wait_until(lambda: figure(server, "batchd_work_memory_bytes") < 16 << 10)
