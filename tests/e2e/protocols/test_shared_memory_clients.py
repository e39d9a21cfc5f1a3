"""System shared memory as tritonclient and perf_analyzer use it, over both protocols."""

import shutil
import subprocess
import uuid
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from onnx import TensorProto
from tritonclient.utils import InferenceServerException, shared_memory

from support.wire import echo
from tools.harness import Server, model_from_text, normal
from tools.harness.shared_memory import ALLOWED
from tools.harness.tensors import datatype_of, to_binary

pytestmark = pytest.mark.threaded

MODELS = {
    "pair": model_from_text("(float[N,M] a, float[N,M] b) => (sum, gap) { sum = Add(a, b) gap = Sub(a, b) }"),
    "words": echo(TensorProto.STRING),
    "echo": echo(shape=("N", 4)),
}


@pytest.fixture(scope="module")
def server():
    with Server(MODELS, ALLOWED, tcp=True) as started:
        yield started


@pytest.fixture(params=[tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def api(request):
    return request.param


@pytest.fixture
def client(server, api):
    with api.InferenceServerClient(server.address) as connected:
        yield connected
        connected.unregister_system_shared_memory()


@pytest.fixture
def region(client):
    """Creates and registers one, which begins `offset` bytes into its object."""
    with ExitStack() as stack:

        def make(name, size, offset=0):
            key = f"/batchd-test-{uuid.uuid4().hex}"
            handle = shared_memory.create_shared_memory_region(name, key, offset + size)
            stack.callback(shared_memory.destroy_shared_memory_region, handle)
            client.register_system_shared_memory(name, key, size, offset)
            return handle, key

        yield make


def shared(api, name, array, region, offset=0):
    tensor = api.InferInput(name, array.shape, datatype_of(array))
    tensor.set_shared_memory(region, len(to_binary(array)), offset)
    return tensor


def wanted(api, name, *place):
    output = api.InferRequestedOutput(name)
    output.set_shared_memory(*place)
    return output


def status(client, name=""):
    reply = client.get_system_shared_memory_status(name)
    if isinstance(reply, list):
        return {r["name"]: (r["key"], r["offset"], r["byte_size"]) for r in reply}
    assert all(name == r.name for name, r in reply.regions.items())
    return {r.name: (r.key, r.offset, r.byte_size) for r in reply.regions.values()}


def test_regions_are_listed_until_they_are_unregistered(client, region):
    keys = {name: region(name, 64, 8)[1] for name in ["b", "é %", "a", "ab"]}
    assert status(client) == {name: (key, 8, 64) for name, key in keys.items()}
    assert status(client, "é %") == {"é %": (keys["é %"], 8, 64)}
    with pytest.raises(InferenceServerException, match="already registered"):
        client.register_system_shared_memory("a", keys["b"], 8)

    client.unregister_system_shared_memory("a")
    client.unregister_system_shared_memory("a")
    assert set(status(client)) == {"b", "é %", "ab"}
    with pytest.raises(InferenceServerException, match='no shared memory region "a"'):
        status(client, "a")
    client.unregister_system_shared_memory()
    assert status(client) == {}


@pytest.mark.parametrize("columns", [0, 3, 400_001])
def test_tensors_go_in_and_out_at_any_offset(api, client, region, columns):
    a, b = normal(2, columns), normal(2, columns, seed=1)
    source, _ = region("in", 2 * a.nbytes + 3, 5)
    target, _ = region("out", 2 * a.nbytes + 9)
    shared_memory.set_shared_memory_region(source, [a, b], 8)
    inputs = [shared(api, "a", a, "in", 3), shared(api, "b", b, "in", 3 + a.nbytes)]
    outputs = [wanted(api, "sum", "out", a.nbytes), wanted(api, "gap", "out", a.nbytes + 8, a.nbytes + 1)]

    result = client.infer("pair", inputs, outputs=outputs)

    expected = (a + b).tobytes() + b"\0" + (a - b).tobytes() + bytes(8)
    assert shared_memory.get_contents_as_numpy(target, np.uint8, [len(expected)]).tobytes() == expected
    if api is tritonclient.http:
        assert result.get_output("gap") == {"name": "gap", "datatype": "FP32", "shape": [2, columns]}
    else:
        assert result.get_output("gap").shape == [2, columns]
        assert result.get_response().raw_output_contents == [b"", b""]


def test_shared_and_sent_tensors_mix(api, client, region):
    a, b = normal(2, 5), normal(2, 5, seed=1)
    handle, _ = region("both", a.nbytes)
    shared_memory.set_shared_memory_region(handle, [a])
    inputs = [shared(api, "a", a, "both"), api.InferInput("b", b.shape, "FP32").set_data_from_numpy(b)]

    result = client.infer(
        "pair", inputs, outputs=[wanted(api, "sum", "both", a.nbytes), api.InferRequestedOutput("gap")]
    )

    assert np.array_equal(result.as_numpy("gap"), a - b)
    assert shared_memory.get_contents_as_numpy(handle, np.float32, a.shape).tolist() == (a + b).tolist()


def test_strings_go_in_and_out(api, client, region):
    words = np.array([b"a", b"", b"\xff\0z", "東".encode()], object)
    source, _ = region("in", 64)
    target, _ = region("out", 64)
    shared_memory.set_shared_memory_region(source, [np.frombuffer(to_binary(words), np.uint8)])
    client.infer("words", [shared(api, "x", words, "in")], outputs=[wanted(api, "y", "out", 64)])
    assert shared_memory.get_contents_as_numpy(target, np.object_, [4]).tolist() == words.tolist()


def test_a_shared_input_can_be_classified(api, client, region):
    x = np.array([[1, 4, 2, 3]], np.float32)
    shared_memory.set_shared_memory_region(region("in", 16)[0], [x])
    outputs = [api.InferRequestedOutput("y", class_count=2)]
    result = client.infer("echo", [shared(api, "x", x, "in")], outputs=outputs)
    assert result.as_numpy("y").ravel().tolist() == [b"4.000000:1", b"3.000000:3"]


def test_cuda_regions_are_refused_by_name(client):
    client.unregister_cuda_shared_memory()
    with pytest.raises(InferenceServerException, match="CUDA shared memory is not supported"):
        client.register_cuda_shared_memory("r", b"AAAA", 0, 8)


def test_it_is_off_by_default(serve, server, api):
    plain = serve(MODELS, tcp=True)
    assert "system_shared_memory" in server.client.get("/v2").json()["extensions"]
    assert "system_shared_memory" not in plain.client.get("/v2").json()["extensions"]
    x = normal(1, 4)
    sent = api.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)
    with api.InferenceServerClient(plain.address) as client:
        for call in [
            client.get_system_shared_memory_status,
            client.unregister_system_shared_memory,
            lambda: client.register_system_shared_memory("r", f"/batchd-test-{uuid.uuid4().hex}", 8),
            lambda: client.infer("echo", [shared(api, "x", x, "r")]),
            lambda: client.infer("echo", [sent], outputs=[wanted(api, "y", "r", 16)]),
        ]:
            with pytest.raises(InferenceServerException, match=r"(501|UNIMPLEMENTED).*allow_shared_memory"):
                call()


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
@pytest.mark.parametrize("flags", ["-i http", "-i grpc --async --streaming"])
def test_perf_analyzer_measures_a_model(serve, flags):
    # It begins to measure after it has begun to send, so the run must last long enough to be seen.
    server = serve(MODELS, ALLOWED | {"batching.max_delay": "15ms", "batching.max_batch_size": 64}, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-m", "pair", "--shape", "a:2,3", "--shape", "b:2,3"]
    command += ["--shared-memory", "system", "--concurrency-range", "2", "--request-count", "50"]

    result = subprocess.run(command + flags.split(), capture_output=True, text=True, timeout=120, check=False)

    stats = server.client.stats("pair")["inference_stats"]
    assert (stats["success"]["count"], stats["fail"]["count"]) == (50, 0), result.stdout + result.stderr
