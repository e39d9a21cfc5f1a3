"""What system shared memory refuses, and clients that change a region while it is in use."""

import json
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from onnx import TensorProto
from tritonclient.grpc import service_pb2, service_pb2_grpc

from support import sequences
from support.ensembles import chain
from support.repositories import lay_out
from support.secure import bearer
from support.wire import echo, wait_until
from tools.harness import InferError, Server, model_from_text, normal
from tools.harness.shared_memory import (
    ALLOWED,
    ROUTE,
    SharedObject,
    as_grpc,
    place,
    shared_input,
    shared_output,
)
from tools.harness.tensors import to_binary

pytestmark = pytest.mark.threaded

NEGATE = model_from_text("(float[N] x) => (float[N] y) { y = Neg(x) }")
MODELS = {
    "negate": NEGATE,
    "waiting": NEGATE,
    "scores": echo(shape=("N", 4)),
    "words": echo(TensorProto.STRING),
    "flags": echo(TensorProto.BOOL),
    "two": model_from_text("(float[N] x) => (y, z) { y = Neg(x) z = Abs(x) }"),
}
# A request for `waiting` stays in its queue until a second comes.
WAITING = {"model.waiting.max_delay": "60s", "model.waiting.max_batch_size": 8}
X = np.array([1, 2, 3, 4], np.float32)
MOST = 2**64 - 1


@pytest.fixture(scope="module")
def server():
    with Server(MODELS, ALLOWED | WAITING | {"server.max_memory": "64MiB"}) as started:
        yield started


@pytest.fixture
def memory(server):
    """The region "r", whose 64 bytes begin with X."""
    with SharedObject(64) as made:
        made.write(X.tobytes())
        made.register(server.client, "r").checked()
        yield made
        server.client.post(f"{ROUTE}/unregister").checked()


def infer(client, model, tensor, *outputs, headers=None):
    body = {"inputs": [tensor], "outputs": outputs}
    return client.post(f"/v2/models/{model}/infer", body, headers)


def open_objects(server):
    count = 0
    for link in Path(f"/proc/{server.process.pid}/fd").iterdir():
        count += os.path.realpath(link).startswith("/dev/shm/batchd-test-")
    return count


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"byte_size": 65}, "65 bytes at offset 0 do not fit"),
        ({"offset": 1}, "do not fit"),
        ({"offset": MOST, "byte_size": 2}, "do not fit"),
        ({"offset": 2, "byte_size": MOST}, "do not fit"),
        ({"offset": 2**63, "byte_size": 2**63}, "do not fit"),
        ({"offset": -1}, "offset"),
        ({"byte_size": MOST + 1}, "byte_size"),
        ({"byte_size": "8"}, "byte_size"),
        ({"key": 7}, "a string"),
        ({"key": "//"}, "not a path"),
        ({"key": ".."}, "not a path"),
        ({"key": "k" * 256}, "255 bytes"),
    ],
)
def test_a_bad_registration_is_refused(server, memory, fields, message):
    with pytest.raises(InferError, match=f"400: .*{message}"):
        memory.register(server.client, "other", **fields).checked()
    assert open_objects(server) == 1


def test_a_key_names_only_a_shared_memory_object(server, memory, tmp_path):
    def refusal(key):
        reply = memory.register(server.client, "other", key=key, byte_size=0)
        assert reply.status == 400
        return reply.json()["error"]

    file, special = tmp_path / "file", Path(f"{memory.path}-special")
    file.write_bytes(bytes(64))
    for key in [str(file), f"/../..{file}", str(memory.path), memory.key + "\0"]:
        assert "not a path" in refusal(key)
    assert "semaphores" in refusal(f"/sem.{special.name}")
    assert "the client must create it" in refusal(special.name)
    for make in [lambda p: p.symlink_to(file), lambda p: p.hardlink_to(memory.path), os.mkfifo, os.mkdir]:
        make(special)
        try:
            assert "a link or a special file" in refusal(special.name)
        finally:
            (os.rmdir if make is os.mkdir else os.unlink)(special)


BAD_PLACES = [
    (404, place("s", 16), 'no shared memory region "s"'),
    (400, place("r", 16, 49), "16 bytes at offset 49 do not fit"),
    (400, place("r", 16, MOST - 7), "do not fit"),
    (400, place("r", MOST, 17), "do not fit"),
    (400, place("r", 12), "16.*12"),
    (400, place("r", 16, -1), "shared_memory_offset"),
    (400, place("r", "16"), "shared_memory_byte_size"),
    (400, place(1, 16), "shared_memory_region"),
    (400, {"shared_memory_region": "r"}, "needs the parameter .shared_memory_byte_size"),
    (400, {"shared_memory_byte_size": 16}, "needs the parameter .shared_memory_region"),
    (400, place("r", 16) | {"shared_memory_ofset": 4}, "unknown parameter"),
]


@pytest.mark.parametrize(("code", "parameters", "message"), BAD_PLACES)
def test_a_bad_place_is_refused_over_http(server, memory, code, parameters, message):
    good = shared_input("x", X, "r")
    with pytest.raises(InferError, match=f'{code}: input "x".*{message}'):
        infer(server.client, "negate", good | {"parameters": parameters}).checked()
    with pytest.raises(InferError, match=f'{code}: output "y".*{message}'):
        infer(server.client, "negate", good, {"name": "y", "parameters": parameters}).checked()
    assert memory.read(100) == X.tobytes() + bytes(48)


@pytest.mark.parametrize(("code", "parameters", "message"), BAD_PLACES)
@pytest.mark.parametrize("side", ["input", "output"])
def test_a_bad_place_is_refused_over_grpc(server, memory, side, code, parameters, message):
    request = service_pb2.ModelInferRequest(model_name="negate")
    tensor = request.inputs.add(name="x", datatype="FP32", shape=[4])
    if side == "output":
        request.raw_input_contents.append(X.tobytes())
        tensor = request.outputs.add(name="y")
    for key, value in parameters.items():
        kind = "string" if isinstance(value, str) else "int64" if value < 2**63 else "uint64"
        setattr(tensor.parameters[key], f"{kind}_param", value)
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError, match=message) as got:
        service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request)
    assert got.value.code().name == ("NOT_FOUND" if code == 404 else "INVALID_ARGUMENT")
    assert memory.read(100) == X.tobytes() + bytes(48)


@pytest.mark.usefixtures("memory")
def test_a_tensor_has_one_place(server):
    tensor, binary = shared_input("x", X, "r"), place("r", 16) | {"binary_data": True}
    with pytest.raises(InferError, match="400: .*both"):
        infer(server.client, "negate", tensor | {"data": X.tolist()}).checked()
    with pytest.raises(InferError, match="400: .*both"):
        infer(server.client, "negate", tensor, {"name": "y", "parameters": binary}).checked()


def test_the_bytes_are_checked_like_those_of_a_body(server, memory):
    memory.write(b"\xff\xff\xff\xff\1")
    with pytest.raises(InferError, match="400: .*expected 1 strings"):
        infer(server.client, "words", shared_input("x", np.array([b"a"], object), "r")).checked()
    with pytest.raises(InferError, match="400: .*0 or 1"):
        infer(server.client, "flags", shared_input("x", np.zeros(4, bool), "r")).checked()


def test_nothing_is_written_unless_every_output_fits(server, memory):
    outputs = shared_output("y", "r", 16, 16), shared_output("z", "r", 15, 32)
    with pytest.raises(InferError, match='400: output "z".*takes 16 bytes'):
        infer(server.client, "two", shared_input("x", X, "r"), *outputs).checked()
    assert memory.read(48, 16) == bytes(48)


def test_classes_can_go_to_a_region(server, memory):
    output = {"name": "y", "parameters": place("r", 48, 16) | {"classification": 2}}
    reply = infer(server.client, "scores", shared_input("x", X[None], "r"), output).checked()
    assert reply.json()["outputs"] == [{"name": "y", "datatype": "BYTES", "shape": [1, 2]}]
    assert memory.read(28, 16) == to_binary(np.array([b"4.000000:3", b"3.000000:2"], object))


@pytest.mark.parametrize("datatype", ["FP32", "BYTES"])
def test_a_copy_counts_against_max_memory(server, memory, datatype):
    memory.resize(1 << 40)
    memory.register(server.client, "huge", byte_size=1 << 40).checked()
    tensor = {"name": "x", "datatype": datatype, "shape": [20 << 20], "parameters": place("huge", 80 << 20)}
    with pytest.raises(InferError, match="413: .*max_memory"):
        infer(server.client, "negate" if datatype == "FP32" else "words", tensor).checked()


@pytest.mark.parametrize("form", ["json", "escaped json", "grpc"])
def test_a_large_copy_stays_off_the_event_loop(serve, form):
    server, size = serve(MODELS, ALLOWED | {"server.loops": 1}), 2 << 20

    def bytes_moved(task=""):
        """By the process, or by one thread. The loop's is the first."""
        fields = Path(f"/proc/{server.process.pid}/{task}/io").read_text().split()
        return np.array([int(fields[fields.index(key) + 1]) for key in ["rchar:", "wchar:"]])

    tensor = shared_input("x", np.zeros(size // 4, np.float32), "r")
    body = {"inputs": [tensor], "outputs": [shared_output("y", "r", size)]}
    loop = f"task/{server.process.pid}"
    with SharedObject(size) as memory:
        memory.register(server.client, "r").checked()
        before, loop_before = bytes_moved(), bytes_moved(loop)
        if form == "grpc":
            with grpc.insecure_channel(server.address) as channel:
                service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(as_grpc("negate", body))
        else:
            text = json.dumps(body).replace("byte", "byte" if form == "json" else "\\u0062yte")
            server.client.post("/v2/models/negate/infer", text.encode()).checked()
    assert (bytes_moved() - before >= size).all()
    assert (bytes_moved(loop) - loop_before < size // 8).all()


def test_an_optional_output_that_holds_nothing_lets_go_of_its_region(serve):
    text = "(float[N] x, optional(float[N]) z) => (optional(float[N]) w, y) { y = Neg(x) w = Identity(z) }"
    server = serve({"m": model_from_text(text)}, ALLOWED)
    with SharedObject(32) as memory:
        memory.write(X.tobytes())
        memory.register(server.client, "r").checked()
        outputs = shared_output("w", "r", 16), shared_output("y", "r", 16, 16)
        reply = infer(server.client, "m", shared_input("x", X, "r"), *outputs).checked()
        assert [output["name"] for output in reply.json()["outputs"]] == ["y"]
        assert memory.read(32) == X.tobytes() + (-X).tobytes()
    server.client.post(f"{ROUTE}/unregister").checked()
    assert open_objects(server) == 0


def test_an_ensemble_takes_and_gives_shared_tensors(serve, tmp_path):
    model, x = model_from_text("(float[N,3] x) => (float[N,3] y) { y = Add(x, x) }"), normal(2, 3)
    files = {"twice/1/model.onnx": model, "chain/config.pbtxt": chain("twice", "twice")}
    server = serve(lay_out(tmp_path, files), ALLOWED)
    with SharedObject(x.nbytes) as memory:
        memory.write(x.tobytes())
        memory.register(server.client, "r").checked()
        infer(server.client, "chain", shared_input("x", x, "r"), shared_output("y", "r", x.nbytes)).checked()
        assert memory.read(x.nbytes) == (4 * x).tobytes()
    server.client.post(f"{ROUTE}/unregister").checked()
    assert open_objects(server) == 0


def test_an_output_that_cannot_be_written_leaves_a_sequence_as_it_was(serve, tmp_path):
    server = serve(lay_out(tmp_path, sequences.files()), ALLOWED)
    sequences.step(server.client, 1, 5, start=True)
    with SharedObject(16) as memory:
        x = np.array([[7]])
        memory.write(x.tobytes())
        memory.register(server.client, "r").checked()
        body = {"inputs": [shared_input("x", x, "r")], "outputs": [shared_output("y", "r", 8, 8)]}
        for size, code in [(8, 400), (16, 200)]:
            memory.resize(size)
            assert (
                server.client.post("/v2/models/m/infer", body | {"parameters": {"sequence_id": 1}}).status
                == code
            )
        assert int.from_bytes(memory.read(8, 8), "little") == sequences.folded([5, 7])[-1]
    server.client.post(f"{ROUTE}/unregister").checked()
    assert open_objects(server) == 0


def test_the_response_cache_goes_by_the_bytes_in_a_region(serve):
    server = serve({"m": NEGATE}, ALLOWED | {"model.m.response_cache": "1MiB"})
    with SharedObject(16) as memory:
        memory.register(server.client, "r").checked()
        for x in [X, 2 * X, X]:
            memory.write(x.tobytes())
            infer(server.client, "m", shared_input("x", x, "r"), shared_output("y", "r", 16)).checked()
            assert memory.read(16) == (-x).tobytes()
    assert server.client.stats("m")["inference_stats"]["cache_hit"]["count"] == 1


def while_queued(server, change):
    """The reply to a request from r[0:16] to r[16:32] that waits during change(). Its neighbour must pass."""
    with server.connect() as client:
        body = {"inputs": [shared_input("x", X, "r")], "outputs": [shared_output("y", "r", 16, 16)]}
        client.request("POST", "/v2/models/waiting/infer", json.dumps(body))
        pending = b'nv_inference_pending_request_count{model="waiting",version="1"} 1'
        wait_until(lambda: pending in server.client.get("/metrics").body)
        change()
        assert np.array_equal(server.infer("waiting", {"x": X})["y"], -X)
        return client.receive()


def test_an_input_that_is_rewritten_in_the_queue_keeps_its_bytes(server, memory):
    while_queued(server, lambda: memory.write(bytes(16))).checked()
    assert memory.read(16, 16) == (-X).tobytes()


def test_a_region_that_is_unregistered_lasts_for_its_request(server, memory):
    while_queued(server, lambda: server.client.post(f"{ROUTE}/region/r/unregister").checked()).checked()
    assert memory.read(16, 16) == (-X).tobytes()
    assert open_objects(server) == 0


@pytest.mark.parametrize("size", [0, 15])
def test_an_object_that_shrinks_fails_its_request_and_stays_small(server, memory, size):
    with pytest.raises(InferError, match='400: output "y".*has shrunk'):
        while_queued(server, lambda: memory.resize(size)).checked()
    assert memory.path.stat().st_size == size
    with pytest.raises(InferError, match='400: input "x".*has shrunk'):
        infer(server.client, "negate", shared_input("x", X, "r")).checked()


def test_neighbours_are_right_while_a_client_meddles(server):
    x, is_over = normal(600_000), threading.Event()

    def use(name, count):
        with server.connect() as client:
            output = shared_output("y", name, x.nbytes, x.nbytes)
            return {infer(client, "negate", shared_input("x", x, name), output).status for _ in range(count)}

    def meddle():
        choices = random.Random(1)
        with server.connect() as client:
            while not is_over.wait(choices.random() / 500):
                shaken.resize(choices.choice([0, x.nbytes + 5, shaken.size, shaken.size]))
                shaken.write(b"\xff" * 99)
                client.post(f"{ROUTE}/region/shaken/unregister").checked()
                shaken.resize(shaken.size)
                shaken.register(client, "shaken")

    with (
        SharedObject(2 * x.nbytes) as steady,
        SharedObject(steady.size) as shaken,
        ThreadPoolExecutor() as pool,
    ):
        steady.write(x.tobytes())
        steady.register(server.client, "steady").checked()
        meddler, victim = pool.submit(meddle), pool.submit(use, "shaken", 60)
        try:
            for _ in range(20):
                steady.write(bytes(x.nbytes), x.nbytes)
                assert use("steady", 1) == {200}
                assert steady.read(x.nbytes, x.nbytes) == (-x).tobytes()
            assert victim.result() <= {200, 400, 404}
        finally:
            is_over.set()
        meddler.result()
    server.client.post(f"{ROUTE}/unregister").checked()
    assert open_objects(server) == 0


def test_a_region_belongs_to_its_api_key(serve, tmp_path):
    keys = ["sk-0123456789abcdef", "sk-fedcba9876543210"]
    (tmp_path / "keys").write_text("\n".join(keys))
    server = serve(MODELS, ALLOWED | {"server.api_key_file": tmp_path / "keys"})
    client, (mine, theirs), tensor = server.client, map(bearer, keys), shared_input("x", X, "r")
    with SharedObject(16) as first, SharedObject(16) as second:
        first.write(X.tobytes())
        assert first.register(client, "r").status == 401
        first.register(client, "r", mine).checked()

        assert client.get(f"{ROUTE}/status", theirs).json() == []
        assert client.get(f"{ROUTE}/region/r/status", theirs).status == 404
        assert infer(client, "negate", tensor, headers=theirs).status == 404
        assert first.register(client, "other", theirs).status == 403
        second.register(client, "r", theirs).checked()
        assert not infer(client, "negate", tensor, headers=theirs).outputs()["y"].any()
        client.post(f"{ROUTE}/unregister", b"", theirs).checked()

        assert np.array_equal(infer(client, "negate", tensor, headers=mine).outputs()["y"], -X)
        with grpc.insecure_channel(server.address) as channel:
            ask = service_pb2_grpc.GRPCInferenceServiceStub(channel).SystemSharedMemoryStatus
            request = service_pb2.SystemSharedMemoryStatusRequest()
            assert [list(ask(request, metadata=[*k.items()]).regions) for k in (mine, theirs)] == [["r"], []]


def test_regions_leave_descriptors_for_connections(serve):
    server = serve(MODELS, ALLOWED | {"server.log_level": "debug"}, prefix=["prlimit", "--nofile=256"])
    limit = int(server.log.split("max_connections is ")[1].split()[0])
    with SharedObject(8) as memory, ExitStack() as stack:
        assert [memory.register(server.client, f"r{i}").status for i in range(65)] == [200] * 64 + [503]
        for _ in range(limit - 2):
            stack.enter_context(server.connect()).get("/v2").checked()
        server.client.post(f"{ROUTE}/region/r0/unregister").checked()
        memory.register(server.client, "r64").checked()


def test_a_write_past_the_limit_on_file_sizes_fails_alone(serve):
    server = serve(MODELS, ALLOWED, prefix=["prlimit", f"--fsize={1 << 20}"])
    with SharedObject(2 << 20) as memory:
        memory.register(server.client, "r").checked()
        reply = infer(
            server.client, "negate", shared_input("x", X, "r"), shared_output("y", "r", 16, 1 << 20)
        )
    assert (reply.status, "File too large" in reply.json()["error"]) == (400, True)
