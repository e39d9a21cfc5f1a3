"""No connection and no model takes the memory or the workers that others need."""

import json
import time
from contextlib import ExitStack

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from support.memory_checks import MIB, work_bytes
from support.text_models import files, slow_encoder
from support.wire import NEGATE, ZEROS, Wire, ask_zeros, inference_count, post, tensor, wait_until
from tools.harness import encode_request, model_from_text, normal
from tools.harness.grpc import infer_request
from tools.harness.text import write_folder

pytestmark = [pytest.mark.threaded, pytest.mark.usefixtures("one_loop")]


def spread(mebibytes):
    """Its reply's size follows from the request's shape, unlike that of ZEROS."""
    size = np.array([mebibytes << 18])
    return model_from_text("(float[1] x) => (float[N] y) { y = Expand(x, size) }", {"size": size})


ASK_SPREAD = post(
    json.dumps({"inputs": [tensor([1])], "parameters": {"binary_data_output": True}}).encode(), model="spread"
)
MEGABYTE_REPLIES = {"spread": ASK_SPREAD, "zeros": ask_zeros(1 << 18)}
IMAGE = {"x": normal(50_000, 2)}


def settled(read):
    """Waits until a figure has stopped changing."""
    last = None
    while last != (last := read()):
        time.sleep(0.1)
    return last


@pytest.mark.parametrize("name", MEGABYTE_REPLIES)
def test_connections_that_read_nothing_leave_room_for_all_models(serve, name):
    server = serve({"spread": spread(1), "zeros": ZEROS, "negate": NEGATE}, {"server.max_memory": "64MiB"})
    request = MEGABYTE_REPLIES[name]
    with Wire(server, request * 128) as first, Wire(server, request * 128) as second:
        wait_until(lambda: work_bytes(server) > 32 * MIB)
        assert settled(lambda: work_bytes(server)) <= 64 * MIB

        for _ in range(20):
            assert server.infer("negate", IMAGE)["y"].shape == (50_000, 2)
            with Wire(server, request) as third:
                assert third.reply().status == 200

        assert [wire.reply().status for wire in (first, second) for _ in range(128)] == [200] * 256


@pytest.mark.heavy  # it waits for ten seconds
@pytest.mark.slow
def test_a_request_that_unread_replies_keep_waiting_gets_503_in_the_end(serve):
    server = serve({"zeros": ZEROS}, {"server.max_memory": "64MiB"})
    with Wire(server, ask_zeros(7 << 20)):
        wait_until(lambda: inference_count(server, "success", "zeros") == 1)

        with Wire(server, ask_zeros(7 << 20)) as late:
            reply = late.reply()

    assert reply.status == 503
    assert "unread replies" in reply.json()["error"]


TOTAL = model_from_text("(float[N,2] x) => (float[1,1] y) { y = ReduceSum(x) }")


@pytest.mark.parametrize(("connections", "mebibytes"), [(1, 22), (2, 12), (2, 4)])
def test_no_room_is_kept_for_a_connection_that_reads_nothing(serve, connections, mebibytes):
    server = serve({"spread": spread(mebibytes), "idle": TOTAL}, {"server.max_memory": "64MiB"})
    with ExitStack() as stack:
        for _ in range(connections):
            stack.enter_context(Wire(server, ASK_SPREAD * 128))
        wait_until(lambda: work_bytes(server) > 20 * MIB)
        settled(lambda: (work_bytes(server), inference_count(server, "success", "spread")))

        assert [server.infer("idle", IMAGE)["y"].size for _ in range(5)] == [1] * 5


def test_later_replies_of_another_model_leave_room_for_the_first_of_a_connection(serve):
    server = serve({"zeros": ZEROS, "spread": spread(8)}, {"server.max_memory": "64MiB"})

    with Wire(server, ask_zeros(22 << 18) + ASK_SPREAD * 6) as wire:
        assert [wire.reply().status for _ in range(7)] == [200] * 7


def test_later_replies_of_a_stream_leave_room_for_its_first(serve):
    settings = {
        "server.max_memory": "64MiB",
        "model.large.max_delay": "500ms",
        "model.large.max_batch_size": 9,
    }
    server = serve({"large": spread(14), "small": spread(2)}, settings)
    requests = [infer_request(name, {"x": normal(1)}) for name in ["large"] + ["small"] * 20]

    with grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel:
        replies = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(requests))

        assert [reply.error_message for reply in replies] == [""] * 21


@pytest.mark.heavy
def test_inputs_that_block_each_other_are_parted_while_another_model_runs(serve):
    server = serve({"busy": endless(), "negate": NEGATE}, {"server.max_memory": "64MiB", "server.threads": 2})
    body, headers = encode_request({"x": normal(2_500_000, 2)}, binary=True)
    lines = [f"{name}: {value}" for name, value in headers.items() if name.lower() != "content-length"]
    request = post(body, *lines, model="negate")
    with server.connect() as busy, Wire(server, request[:-1]) as first, Wire(server, request[:-1]) as second:
        busy.send_infer("busy", {"x": normal(1, 2), "n": np.array(10**6)})
        wait_until(lambda: gauge(server, "batchd_running_requests", "busy") == 1)

        wires = [wire.send(request[-1:]) for wire in (first, second)]

        assert sorted(wire.reply().status for wire in wires) == [200, 503]


def test_a_backlog_of_one_model_leaves_room_for_another(serve):
    """`busy` has one worker in a loop without end, so its requests stay in the queue."""
    server = serve({"busy": endless(), "idle": TOTAL}, {"server.max_memory": "16MiB", "server.threads": 2})
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(60)]
        for client in clients:
            client.send_infer("busy", IMAGE | {"n": np.array(10**6)})
        wait_until(lambda: work_bytes(server) > 8 * MIB)
        late = stack.enter_context(server.connect())
        late.send_infer("busy", IMAGE | {"n": np.array(1)})
        refusal = late.receive()
        assert refusal.status == 503
        assert "requests of this model" in refusal.json()["error"]

        assert server.infer("idle", IMAGE)["y"].size == 1


def test_uploads_count_for_their_model_from_the_start(serve):
    server = serve({"busy": TOTAL, "idle": TOTAL}, {"server.max_memory": "16MiB"})
    unfinished = post(bytes(400_000), model="busy")[:-1]
    with ExitStack() as stack:
        for _ in range(60):
            stack.enter_context(Wire(server, unfinished))
        assert settled(lambda: work_bytes(server)) < 11 * MIB

        assert [server.infer("idle", IMAGE)["y"].size for _ in range(26)] == [1] * 26


def test_grpc_calls_on_one_channel_leave_room_for_another(serve):
    settings = {"server.max_memory": "16MiB", "server.threads": 1}
    server = serve({"busy": endless(), "idle": TOTAL}, settings)
    request = infer_request("busy", IMAGE | {"n": np.array(10**6)})
    with grpc.insecure_channel(server.address) as channel:
        calls = [
            service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer.future(request) for _ in range(60)
        ]
        wait_until(lambda: any(call.done() for call in calls))
        assert settled(lambda: work_bytes(server)) < 13 * MIB
        assert {call.code() for call in calls if call.done()} == {grpc.StatusCode.UNAVAILABLE}

        assert server.infer("idle", IMAGE)["y"].size == 1
        for call in calls:
            call.cancel()


def endless():
    """Each turn is a product of some milliseconds."""
    body = "g (int64 i, bool c, float[256,256] v) => (bool c, float[256,256] u) { u = MatMul(v, unit) }"
    return model_from_text(
        f"(float[N,2] x, int64 n) => (y, z) {{ y = Loop(n, , unit) <body = {body}>  z = ReduceSum(x) }}",
        {"unit": np.eye(256, dtype=np.float32)},
    )


def gauge(server, name, model):
    lines = server.client.get("/metrics").body.decode().splitlines()
    return next(int(line.split()[-1]) for line in lines if line.startswith(f'{name}{{model="{model}"'))


def pending(server, model):
    return gauge(server, "nv_inference_pending_request_count", model)


def cancelled(server, model):
    lines = server.client.get("/metrics").body.decode().splitlines()
    return next(
        int(line.split()[-1]) for line in lines if 'reason="CANCELED"' in line and f'"{model}"' in line
    )


def test_a_run_stops_for_the_member_that_left_and_goes_on_for_the_other(serve):
    settings = {"server.threads": 1, "batching.max_delay": "100s", "batching.max_batch_size": 2}
    server = serve({"m": endless()}, settings)
    x = normal(1, 2)
    with server.connect() as leaving, server.connect() as staying:
        leaving.send_infer("m", {"x": x, "n": np.array(10**6)})
        wait_until(lambda: pending(server, "m") == 1)
        staying.send_infer("m", {"x": x, "n": np.array(3)})
        wait_until(lambda: pending(server, "m") == 0)

        leaving.close()

        assert np.array_equal(staying.receive().outputs()["y"], np.eye(256))
    assert cancelled(server, "m") == 1
    wait_until(lambda: work_bytes(server) == 0)


@pytest.mark.heavy  # under a sanitizer one step takes longer than the test waits
def test_a_long_chain_of_steps_stops_when_its_client_leaves(serve):
    """All of it would take some minutes."""
    nodes = " ".join(f"p{i} = MatMul(x{i}, unit)  x{i + 1} = Abs(p{i})" for i in range(3000))
    model = model_from_text(f"(float[N,512] x0) => (x3000) {{ {nodes} }}", {"unit": np.eye(512, dtype="f4")})
    server = serve({"m": model}, {"server.threads": 1})
    with server.connect() as client:
        client.send_infer("m", {"x0": normal(8000, 512)})
        wait_until(lambda: gauge(server, "batchd_running_requests", "m") == 1)

    wait_until(lambda: cancelled(server, "m") == 1)


@pytest.mark.heavy  # likewise
def test_the_texts_of_a_request_stop_when_its_client_leaves(serve, tmp_path):
    settings = {"server.threads": 1, "batching.max_batch_size": 256}
    server = serve(write_folder(tmp_path / "m", files(slow_encoder())), settings)
    with server.connect() as client:
        client.request("POST", "/v1/embeddings", json.dumps({"input": ["word " * 500] * 256}))
        wait_until(lambda: gauge(server, "batchd_running_requests", "m") > 100)

    wait_until(lambda: cancelled(server, "m") == 1)
    assert server.client.stats("m")["inference_count"] < 156
