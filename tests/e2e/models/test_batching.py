"""Stacking and tearing over the socket: everyone gets their own answer, in every mode."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tools.harness import InferError, Oracle, assert_close, assert_same_bits, model_from_text, normal

pytestmark = pytest.mark.threaded

CLIENTS = 32

VECTORS = model_from_text("(float[N,100] x) => (float[N,100] y) { y = Neg(x) }")
IMAGES = model_from_text("(float[N,3,72,72] x) => (float[N,3,72,72] y) { y = Neg(x) }")
TWO_INPUTS = model_from_text(
    """(float[N,3,72,72] a, float[N,100,100] b) => (float[N,3,72,72] y, float[N,100,100] z) {
        y = Neg(a)  z = Neg(b)
    }"""
)
TWO_OUTPUTS = model_from_text(
    "(float[N,1] x) => (float[N,10] y, float[N,15] z) { y = Mul(x, ten)  z = Mul(x, fifteen) }",
    {"ten": np.ones(10, np.float32), "fifteen": np.ones(15, np.float32)},
)
LOOKUP = model_from_text(
    "(int64[N,T] ids) => (float[N,T,8] y) { e = Gather(table, ids)  y = MatMul(e, w) }",
    {"table": normal(200, 16), "w": normal(16, 8)},
)
CENTRED = model_from_text(
    """(float[N,24] x) => (float[N,8] y, float total) {
        h = MatMul(x, w)  mean = ReduceMean(h, rows)  y = Sub(h, mean)  total = ReduceSum<keepdims=0>(h)
    }""",
    {"w": normal(24, 8), "rows": np.array([0])},
)


def full(shape, value):
    return np.full(shape, value, np.float32)


def gathering(rows):
    """Settings under which nothing runs until this many rows wait."""
    return {"batching.max_batch_size": rows, "batching.max_delay": "100s"}


def counts(server, model):
    stats = server.client.stats(model)
    return stats["inference_count"], stats["execution_count"]


@pytest.mark.parametrize("lead", [(), (1,)], ids=["bare", "one-row"])
@pytest.mark.parametrize(
    ("model", "inputs", "outputs"),
    [
        (VECTORS, {"x": ((100,), 1, 0)}, {"y": ((100,), -1, 0)}),
        (IMAGES, {"x": ((3, 72, 72), 1, 0)}, {"y": ((3, 72, 72), -1, 0)}),
        (
            TWO_INPUTS,
            {"a": ((3, 72, 72), 1, 0), "b": ((100, 100), 1, 100)},
            {"y": ((3, 72, 72), -1, 0), "z": ((100, 100), -1, -100)},
        ),
        (TWO_OUTPUTS, {"x": ((1,), 1, 0)}, {"y": ((10,), 1, 0), "z": ((15,), 1, 0)}),
    ],
    ids=["vectors", "images", "two-inputs", "two-outputs"],
)
def test_32_clients_share_one_batch_and_each_gets_its_own_part(serve, model, inputs, outputs, lead):
    def tensors(table, i):
        return {name: full(lead + shape, scale * i + base) for name, (shape, scale, base) in table.items()}

    server = serve({"m": model}, gathering(CLIENTS) | {"server.max_memory": "1GiB"})

    replies = server.infer_at_once("m", [tensors(inputs, i) for i in range(CLIENTS)])

    for i, reply in enumerate(replies):
        assert_close(reply.outputs(), tensors(outputs, i), tolerance=0)
    assert counts(server, "m") == (CLIENTS, 1)


def test_k_examples_in_give_k_out_whoever_shares_the_batch(serve):
    server = serve({"m": VECTORS}, gathering(9))
    shapes = [(0, 100), (100,), (1, 100), (5, 100), (2, 100)]
    requests = [{"x": normal(*shape)} for shape in shapes]

    replies = server.infer_at_once("m", requests)

    for inputs, reply in zip(requests, replies, strict=True):
        assert_same_bits(reply.outputs(), {"y": -inputs["x"]})
    assert counts(server, "m") == (9, 1)


def test_a_bad_token_fails_alone_among_sentences_of_other_lengths(serve):
    server = serve({"m": LOOKUP}, gathering(8))
    requests = [{"ids": np.arange(length)[None] * 7} for length in (5, 12, 1, 9, 5, 12, 3, 20)]
    requests[3]["ids"][0, 4] = 200

    for _ in range(2):
        replies = server.infer_at_once("m", requests)

        assert [reply.status for reply in replies] == [200, 200, 200, 400, 200, 200, 200, 200]
        with pytest.raises(InferError, match="200"):
            replies[3].outputs()
        for i in (0, 1, 2, 4, 5, 6, 7):
            assert_close(replies[i].outputs(), Oracle(LOOKUP)(requests[i]))
    stats = server.client.stats("m")["inference_stats"]
    assert (stats["success"]["count"], stats["fail"]["count"]) == (14, 2)


def test_a_model_that_mixes_rows_gives_the_same_bits_in_every_mode(serve):
    requests = [{"x": normal(1 + i % 5, 24, seed=i)} for i in range(CLIENTS)]
    alone = serve({"m": CENTRED})
    expected = [alone.infer("m", inputs) for inputs in requests]
    assert_close(expected[4], Oracle(CENTRED)(requests[4]))
    modes = ["batched", "sequential", "inplace"]
    settings = {f"model.{mode}.mode": mode for mode in modes} | {
        "server.threads": 3,
        "model.batched.max_batch_size": sum(len(inputs["x"]) for inputs in requests),
        "model.batched.max_delay": "100s",
    }
    server = serve(dict.fromkeys(modes, CENTRED), settings)

    for mode in modes:
        for reply, answer in zip(server.infer_at_once(mode, requests), expected, strict=True):
            assert_same_bits(reply.outputs(), answer)

    assert [counts(server, mode)[1] for mode in modes] == [1, CLIENTS, CLIENTS]


def test_with_the_defaults_32_busy_clients_never_get_each_others_rows(serve):
    server = serve({"m": VECTORS})

    def converse(number):
        with server.connect() as client:
            for turn in range(20):
                x = full((1 + turn % 3, 100), 100 * number + turn)
                assert_same_bits(client.infer("m", {"x": x}, binary=turn % 4 > 0), {"y": -x})

    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(converse, range(CLIENTS)))

    assert server.client.stats("m")["inference_stats"]["success"]["count"] == 20 * CLIENTS


def test_max_batch_size_splits_batches_and_a_larger_request_runs_alone(serve):
    server = serve({"m": VECTORS}, gathering(4))

    replies = server.infer_at_once("m", [{"x": full((2, 100), i)} for i in range(6)])
    large = server.infer("m", {"x": full((9, 100), 1)})

    assert [reply.status for reply in replies] == [200] * 6
    assert_same_bits(large, {"y": full((9, 100), -1)})
    sizes = {
        row["batch_size"]: row["compute_infer"]["count"] for row in server.client.stats("m")["batch_stats"]
    }
    assert sizes == {4: 3, 9: 1}


def test_max_delay_holds_a_lone_request_for_that_long(serve):
    server = serve({"m": VECTORS}, {"batching.max_delay": "150ms"})

    server.infer("m", {"x": full(100, 1)})

    assert server.client.stats("m")["inference_stats"]["queue"]["ns"] >= 150e6
