"""How the texts of a request share batches, the queue and memory with other requests."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.text_models import encoder, files, reference, slow_encoder
from tools.harness import InferError
from tools.harness.text import embed, quotations, write_folder

pytestmark = [pytest.mark.threaded, pytest.mark.usefixtures("one_loop")]

LONG = "word " * 100
HELD = {"batching.max_batch_size": 4, "batching.max_delay": "3600s"}


@pytest.fixture
def start(serve, tmp_path):
    return lambda model, settings: serve(write_folder(tmp_path / "m", files(model)), settings)


def send(server, texts):
    client = server.connect()
    client.request("POST", "/v1/embeddings", json.dumps({"input": texts}))
    return client


def receive(client):
    with client:
        return np.array([entry["embedding"] for entry in client.receive().checked().json()["data"]], "f4")


def wait_for(condition):
    deadline = time.monotonic() + 100
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def metric(server, name):
    families = text_string_to_metric_families(server.client.get("/metrics").body.decode())
    (value,) = [sample.value for family in families for sample in family.samples if sample.name == name]
    return value


def texts_run(server):
    return server.client.stats("m")["inference_count"]


def waiting(server):
    return metric(server, "nv_inference_pending_request_count")


def memory(server):
    return metric(server, "batchd_work_memory_bytes")


def test_texts_of_several_callers_share_one_batch_with_a_tensor_request(start):
    server, expected = start(encoder(), HELD), reference(encoder())

    callers = [send(server, texts) for texts in (["a", "b c d"], ["e f"])]
    server.infer("m", expected.inputs("g"))

    vectors = np.vstack([receive(caller) for caller in callers])
    np.testing.assert_allclose(vectors, expected.embed(["a", "b c d", "e f"]), atol=1e-5)
    stats = server.client.stats("m")
    assert (stats["execution_count"], stats["inference_count"]) == (1, 4)
    assert stats["inference_stats"]["success"]["count"] == 3


@pytest.mark.parametrize("mode", ["batched", "sequential", "inplace"])
def test_two_thousand_texts_are_one_request(start, mode):
    server = start(encoder(), {"batching.queue_limit": 1, "batching.mode": mode, "server.threads": 3})
    texts = (quotations() * 3)[:2000]

    vectors = embed(server.client, texts)

    stats = server.client.stats("m")
    assert (stats["inference_stats"]["success"]["count"], stats["inference_count"]) == (1, 2000)
    np.testing.assert_array_equal(vectors[::100], [embed(server.client, text)[0] for text in texts[::100]])
    assert waiting(server) == 0


def test_callers_at_once_each_get_their_own_bits(start):
    server = start(encoder(), {"server.threads": 3, "batching.max_batch_size": 16})
    texts = quotations()[:300]
    expected = embed(server.client, texts)
    parts = [slice(begin, begin + size) for begin in range(0, 100, 7) for size in (1, 3, 200)]

    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda part: receive(send(server, texts[part])), parts))

    for part, answer in zip(parts, answers, strict=True):
        np.testing.assert_array_equal(answer, expected[part])


@pytest.mark.parametrize("size", [1, pytest.param("auto", marks=pytest.mark.heavy)])
def test_a_long_request_lets_a_short_one_by_and_is_dropped_when_its_client_leaves(start, size):
    settings = {"server.threads": 1, "batching.queue_limit": 2, "batching.max_batch_size": size}
    server = start(slow_encoder(), settings)
    idle = memory(server)

    with send(server, [LONG] * 2000):
        wait_for(lambda: texts_run(server) > 0)
        embed(server.client, "x")
        assert (waiting(server), texts_run(server) < 1000) == (1, True)
        assert memory(server) > 2000 * 512 * 4

    wait_for(lambda: server.client.stats("m")["inference_stats"]["fail"]["count"] == 1)
    assert (waiting(server), texts_run(server) < 1000) == (0, True)
    wait_for(lambda: memory(server) == idle)


def test_a_request_takes_one_place_in_the_queue(start):
    server = start(encoder(), HELD | {"batching.max_batch_size": 100, "batching.queue_limit": 2})

    with send(server, ["x"] * 10), send(server, ["y"] * 10):
        wait_for(lambda: waiting(server) == 2)
        with pytest.raises(InferError, match="503: .*queue_limit = 2"):
            embed(server.client, "z")
        with pytest.raises(InferError, match="503: .*queue_limit = 2"):
            server.infer("m", reference(encoder()).inputs("z"))


def test_a_text_that_waits_too_long_fails_its_request(start):
    server = start(encoder(), HELD | {"batching.timeout": "50ms"})

    with pytest.raises(InferError, match="503: .*timeout expired"):
        embed(server.client, ["x"] * 6)

    assert server.client.stats("m")["inference_stats"]["fail"]["count"] == 1


def test_a_text_that_fails_in_the_model_fails_only_its_own_request(serve, tmp_path):
    tokenizer = reference(encoder()).tokenizer
    tokenizer.add_tokens(["unheard-of"])
    server = serve(
        write_folder(tmp_path / "m", files(encoder(), tokenizer=tokenizer.to_str().encode())), HELD
    )

    bad, good = send(server, ["x", "unheard-of"]), send(server, ["y", "z"])

    with pytest.raises(InferError, match="400: .*30522"):
        receive(bad)
    np.testing.assert_allclose(receive(good), reference(encoder()).embed(["y", "z"]), atol=1e-5)


@pytest.mark.heavy
def test_vectors_that_max_memory_cannot_hold_are_refused_before_any_runs(start):
    server = start(slow_encoder(), {"server.max_memory": "4MiB"})

    with pytest.raises(InferError, match="413: .*2000 texts: .*max_memory"):
        embed(server.client, ["x"] * 2000)

    assert texts_run(server) == 0
    assert len(embed(server.client, ["x"] * 300)) == 300


@pytest.mark.heavy
def test_a_request_stays_on_the_version_that_it_began_with(start, tmp_path):
    server = start(slow_encoder(), {"server.threads": 1, "server.allow_control": True})
    old = embed(server.client, LONG)
    write_folder(tmp_path / "m", {"model.onnx": slow_encoder(seed=1)})

    caller = send(server, [LONG] * 150)
    wait_for(lambda: waiting(server) or texts_run(server) > 1)
    server.client.post("/v2/repository/models/m/load").checked()

    assert not np.allclose(embed(server.client, LONG), old)
    np.testing.assert_array_equal(receive(caller), np.repeat(old, 150, axis=0))


def test_shutdown_answers_every_text_of_an_accepted_request(start):
    server = start(encoder(), HELD)
    caller = send(server, [LONG] * 41)
    wait_for(lambda: waiting(server) == 1)

    server.process.terminate()

    assert len(receive(caller)) == 41
    assert server.process.wait(100) == 0


@pytest.mark.heavy
def test_the_loop_spends_little_on_long_text_and_large_replies(start):
    server = start(slow_encoder(), {})

    def ticks(place):
        with open(f"/proc/{server.process.pid}/{place}stat") as file:  # noqa: PTH123
            return sum(map(int, file.read().rsplit(")")[1].split()[11:13]))

    for body in [{"input": "\u0301" * 8_000_000}, {"input": [""] * 2000}]:
        before = np.array([ticks(f"task/{server.process.pid}/"), ticks("")])
        server.client.post("/v1/embeddings", body).checked()
        loop, whole = np.array([ticks(f"task/{server.process.pid}/"), ticks("")]) - before
        assert loop < whole / 3
