"""A long batch pauses for light requests, and callers take turns. Nothing here is timed."""

import json
import select
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from support.long_runs import LIGHT, LIGHT_INPUT, LONG_STEPS, SETTINGS, metric, yields
from support.text_models import encoder, files, slow_encoder
from support.wire import NEGATE, wait_until
from tools.harness import InferError, Oracle, assert_close, encode_request, normal
from tools.harness.grpc import infer_request
from tools.harness.text import embed, write_folder

pytestmark = pytest.mark.usefixtures("one_loop")

HELD = {"batching.max_delay": "100s", "batching.max_batch_size": 99}
TEXT = "word " * 400


def is_pending(client):
    return not select.select([client.sock], [], [], 0)[0]


def waiting(server):
    return metric(server, "nv_inference_pending_request_count", "m")


def interrupt(server, inputs, pauses):
    """Runs a request among light ones until one run has paused so often. No answer may change."""
    alone, light_alone = server.infer("heavy", inputs), server.infer("light", LIGHT_INPUT)
    with server.connect() as client:
        for _ in range(200):
            before = yields(server, "heavy")
            client.send_infer("heavy", inputs)
            while is_pending(client):
                np.testing.assert_equal(server.infer("light", LIGHT_INPUT), light_alone)
            np.testing.assert_equal(client.receive().outputs(), alone)
            if yields(server, "heavy") - before >= pauses:
                return alone
    pytest.fail(f"no run paused {pauses} times")


@pytest.mark.parametrize("name", LONG_STEPS)
def test_a_long_step_pauses_many_times_and_keeps_its_bits(serve, name):
    model, inputs = LONG_STEPS[name]()
    server = serve({"heavy": model, "light": LIGHT}, SETTINGS | {"server.threads": 1})

    answer = interrupt(server, inputs, pauses=6)

    assert_close(answer, Oracle(model)(inputs), 1e-3)


@pytest.mark.threaded
def test_workers_that_share_a_step_keep_its_bits_and_the_profile_apart(serve):
    model, inputs = LONG_STEPS["wide_layer"]()
    server = serve(
        {"heavy": model, "light": LIGHT}, SETTINGS | {"server.threads": 2, "engine.profiler": "all"}
    )

    interrupt(server, inputs, pauses=1)

    runs = {(site["model"], site["runs"]) for site in server.client.get("/v2/profile").json()["sites"]}
    assert runs == {(name, server.client.stats(name)["execution_count"]) for name in ("heavy", "light")}


def test_a_loop_that_outruns_its_estimate_lets_the_paused_batch_go_on(serve):
    model, inputs = LONG_STEPS["wide_layer"]()
    looping, turns = LONG_STEPS["loop"]()
    server = serve({"heavy": model, "looping": looping}, {"server.threads": 1})
    server.infer("looping", turns | {"n": np.array(1)})
    alone = server.infer("heavy", inputs)

    for _ in range(50):
        with server.connect() as client, server.connect() as endless:
            before = yields(server, "heavy")
            client.send_infer("heavy", inputs)
            wait_until(
                lambda c=client: metric(server, "batchd_running_requests", "heavy") or not is_pending(c)
            )
            endless.send_infer("looping", turns | {"n": np.array(10**12)})

            np.testing.assert_equal(client.receive().outputs(), alone)

            assert is_pending(endless)
            if yields(server, "heavy") > before:
                return
    pytest.fail("the loop never interrupted")


def send_texts(stack, server, count, **fields):
    client = stack.enter_context(server.connect())
    client.request("POST", "/v1/embeddings", json.dumps({"input": [TEXT] * count} | fields))
    return client


@pytest.mark.heavy
def test_a_query_interrupts_the_indexing_of_its_own_model(serve, tmp_path):
    server = serve(write_folder(tmp_path / "m", files(slow_encoder())), {"server.threads": 1})
    alone = embed(server.client, "a query")
    with ExitStack() as stack:
        indexing = send_texts(stack, server, 2000)

        while yields(server, "m") < 10:
            np.testing.assert_array_equal(embed(server.client, "a query"), alone)
            assert is_pending(indexing)

        assert metric(server, "batchd_yielded_seconds_total", "m") > 0


@pytest.mark.heavy
def test_texts_with_a_priority_pass_those_without(serve, tmp_path):
    server = serve(write_folder(tmp_path / "m", files(slow_encoder())), {"server.threads": 1})
    with ExitStack() as stack:
        earlier = send_texts(stack, server, 40)
        wait_until(lambda: server.client.stats("m")["inference_count"] or waiting(server))

        assert send_texts(stack, server, 80, priority=1).receive().status == 200

        assert is_pending(earlier)


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/v1/embeddings", {"input": "a"}),
        ("/embed", {"inputs": "a"}),
        ("/api/embed", {"model": "m", "input": "a"}),
        ("/v2/embed", {"model": "m", "texts": ["a"], "input_type": "search_query"}),
    ],
)
def test_every_text_api_reads_a_priority(serve, tmp_path, route, body):
    server = serve(write_folder(tmp_path / "m", files(encoder())))

    for priority in (0, 7, None):
        server.client.post(route, body | {"priority": priority}).checked()
    for priority in (-1, 1.5, "high"):
        reply = server.client.post(route, body | {"priority": priority})
        assert 400 <= reply.status < 500
        assert b"a whole number that is not negative for" in reply.body


@pytest.mark.threaded
@pytest.mark.parametrize("rows", [1, 100_000], ids=["small", "decoded off the loop"])
def test_a_stream_that_fills_the_queue_gives_a_place_to_another_connection(serve, rows):
    server = serve({"m": NEGATE}, HELD | {"batching.queue_limit": 6, "batching.max_batch_size": 10**6})
    with grpc.insecure_channel(server.address) as channel, server.connect() as other:
        requests = [infer_request("m", {"x": normal(1, 2)})] * 6
        replies = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(requests))
        wait_until(lambda: waiting(server) == 6)

        other.send_infer("m", {"x": normal(rows, 2)}, binary=False)
        wait_until(lambda: server.client.stats("m")["inference_stats"]["fail"]["count"] == 1)
        server.process.terminate()  # which ends the delay

        assert other.receive().status == 200
        errors = [reply.error_message for reply in replies]
    assert errors[:5] == [""] * 5
    assert "this caller has the most requests" in errors[5]


@pytest.mark.threaded
@pytest.mark.parametrize("has_keys", [True, False])
def test_the_connections_of_a_key_are_one_caller_if_the_server_has_keys(serve, tmp_path, has_keys):
    (tmp_path / "keys").write_text("first\nsecond\n")
    keys = {"server.api_key_file": tmp_path / "keys"} if has_keys else {}
    server = serve({"m": NEGATE}, HELD | {"batching.queue_limit": 3} | keys)
    body, headers = encode_request({"x": normal(1, 2)}, binary=True)

    def send(stack, key):
        client = stack.enter_context(server.connect())
        client.request("POST", "/v2/models/m/infer", body, headers | {"Authorization": f"Bearer {key}"})
        return client

    def has_waiting(count):
        page = server.client.get("/metrics", {"Authorization": "Bearer first"}).body.decode()
        return f'nv_inference_pending_request_count{{model="m",version="1"}} {count}\n' in page

    with ExitStack() as stack:
        clients = []
        for count in (1, 2, 3):
            clients.append(send(stack, "first"))
            wait_until(lambda count=count: has_waiting(count))

        newcomer = send(stack, "second")

        with pytest.raises(InferError, match="503: Exceeds maximum queue size"):
            (clients[-1] if has_keys else newcomer).receive().checked()
