"""gRPC, through the clients that people use."""

import asyncio
import queue
import time

import grpc
import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.grpc.aio
from tritonclient.grpc import service_pb2, service_pb2_grpc
from tritonclient.utils import InferenceServerException

from tools.harness import Server, assert_same_bits, model_from_text, normal
from tools.harness.grpc import infer_request
from tools.harness.tensors import datatype_of

pytestmark = pytest.mark.threaded

Code = grpc.StatusCode
ECHO = model_from_text("(float[N,M] x) => (float[N,M] y, float[N,M] z) { y = Identity(x) z = Neg(x) }")
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
VALUES = {name: np.array([np.iinfo(name).min, 1, np.iinfo(name).max], name) for name in INTEGERS} | {
    "bool": np.array([True, False, True]),
    "float16": np.array([0.1, -0.0, np.inf], np.float16),
    "float": np.array([555557.5, np.nan, -np.inf], np.float32),
    "double": np.array([0.1, -0.0, 1e308]),
    "string": np.array([b"a\0b", b"", "東京".encode()], object),
}
LISTS = dict.fromkeys(["int8", "int16", "int32"], "int") | dict.fromkeys(
    ["uint8", "uint16", "uint32"], "uint"
)
LISTS |= {"float": "fp32", "double": "fp64", "string": "bytes"}
MODELS = {name: model_from_text(f"({name}[N] x) => ({name}[N] y) {{ y = Identity(x) }}") for name in VALUES}
HELD = {"batching.max_delay": "60s", "batching.max_batch_size": 1000}  # requests stay in the queue
X = normal(2, 3)


@pytest.fixture(scope="module")
def server():
    with Server(MODELS | {"echo": ECHO}, tcp=True) as server:
        yield server


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as client:
        yield client


@pytest.fixture
def stub(server):
    with grpc.insecure_channel(server.address) as channel:
        yield service_pb2_grpc.GRPCInferenceServiceStub(channel)


def inputs(x):
    return [triton.InferInput("x", x.shape, datatype_of(x)).set_data_from_numpy(x)]


def typed(name, values):
    request = service_pb2.ModelInferRequest(model_name=name)
    tensor = request.inputs.add(name="x", datatype=datatype_of(VALUES[name]), shape=[3])
    getattr(tensor.contents, f"{LISTS.get(name, name)}_contents").extend(values)
    return request


def failure(call, *arguments, **options):
    with pytest.raises((grpc.RpcError, InferenceServerException)) as caught:
        call(*arguments, **options)
    if isinstance(caught.value, grpc.RpcError):
        return f"{caught.value.code()}: {caught.value.details()}"
    return f"{caught.value.status()}: {caught.value.message()}"


def wait_for_waiting(server, count):
    deadline = time.monotonic() + 30
    line = f'nv_inference_pending_request_count{{model="echo",version="1"}} {count}\n'.encode()
    while line not in server.client.get("/metrics").body:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_describes_the_server_as_http_does(server, client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("echo", "1")
    assert not client.is_model_ready("missing")
    assert client.get_server_metadata(as_json=True) == server.client.get("/v2").json()
    metadata = client.get_model_metadata("echo")
    assert [(x.name, x.datatype, x.shape) for x in metadata.outputs] == [(n, "FP32", [-1, -1]) for n in "yz"]
    config = client.get_model_config("string", as_json=True)["config"]
    assert config["input"] == [{"name": "x", "data_type": "TYPE_STRING", "dims": ["-1"]}]
    index = client.get_model_repository_index(as_json=True)["models"]
    assert index == server.client.post("/v2/repository/index").json()
    assert "NOT_FOUND: Request for unknown model" in failure(client.get_model_metadata, "echo\0")


def test_statistics_are_those_of_http(server, client):
    client.infer("echo", inputs(X))
    (stats,) = client.get_inference_statistics("echo").model_stats
    expected = server.client.stats("echo")
    assert (stats.inference_count, stats.last_inference) == (
        expected["inference_count"],
        expected["last_inference"],
    )
    assert stats.inference_stats.success.ns == expected["inference_stats"]["success"]["ns"] > 0
    assert len(stats.batch_stats) == len(expected["batch_stats"]) > 0
    assert len(client.get_inference_statistics().model_stats) == len(MODELS) + 1


@pytest.mark.parametrize("name", VALUES)
def test_every_datatype_comes_back_exactly(client, name):
    assert_same_bits({"y": client.infer(name, inputs(VALUES[name])).as_numpy("y")}, {"y": VALUES[name]})


@pytest.mark.parametrize("name", sorted(VALUES.keys() - {"float16"}))
def test_typed_contents_mean_the_same_as_raw(stub, name):
    expected = infer_request(name, {"x": VALUES[name]}).raw_input_contents
    assert stub.ModelInfer(typed(name, VALUES[name].tolist())).raw_output_contents == expected


def test_takes_outputs_ids_and_parameters(client):
    outputs = [triton.InferRequestedOutput("z")]
    result = client.infer("echo", inputs(X), outputs=outputs, request_id="a\0é", priority=1, timeout=10**7)
    reply = result.get_response()
    assert (reply.id, reply.model_name, reply.model_version, len(reply.outputs)) == ("a\0é", "echo", "1", 1)
    assert np.array_equal(result.as_numpy("z"), -X)
    assert client.infer("echo", inputs(X[:0])).get_response().raw_output_contents == [b"", b""]


def test_classifies(client):
    x = np.array([[0.5, 2, 1]], np.float32)
    result = client.infer("echo", inputs(x), outputs=[triton.InferRequestedOutput("y", class_count=2)])
    assert result.as_numpy("y").ravel().tolist() == [b"2.000000:1", b"1.000000:2"]


@pytest.mark.parametrize("compression", [None, "gzip", "deflate"])
def test_large_and_compressed_tensors(client, compression):
    x = np.tile(normal(1, 1000), (3000, 1))
    result = client.infer("echo", inputs(x), compression_algorithm=compression)
    assert np.array_equal(result.as_numpy("y"), x)
    assert np.array_equal(result.as_numpy("z"), -x)


def changed(change):
    request = infer_request("echo", {"x": X})
    change(request)
    return request


MISTAKES = {
    "Request for unknown model": (Code.NOT_FOUND, infer_request("東京 %", {"x": X})),
    'input "x": expected datatype FP32': (
        Code.INVALID_ARGUMENT,
        infer_request("echo", {"x": VALUES["int8"]}),
    ),
    "no negative extent": (Code.INVALID_ARGUMENT, changed(lambda r: r.inputs[0].shape.append(-1))),
    "axes": (Code.INVALID_ARGUMENT, changed(lambda r: r.inputs[0].shape.extend([1] * 99))),
    "expected 48 bytes": (Code.INVALID_ARGUMENT, changed(lambda r: r.inputs[0].shape.append(2))),
    "one for each input": (Code.INVALID_ARGUMENT, changed(lambda r: r.raw_input_contents.append(b""))),
    "got both": (Code.INVALID_ARGUMENT, changed(lambda r: r.inputs[0].contents.fp32_contents.append(1))),
    'output "w"': (Code.INVALID_ARGUMENT, changed(lambda r: r.outputs.add(name="w"))),
    "257, which does not fit UINT8": (Code.INVALID_ARGUMENT, typed("uint8", [0, 257, 0])),
    "-129, which does not fit INT8": (Code.INVALID_ARGUMENT, typed("int8", [0, -129, 0])),
    "expected 3 values in fp32_contents": (Code.INVALID_ARGUMENT, typed("float", [0])),
    '"timeout"': (
        Code.INVALID_ARGUMENT,
        infer_request("echo", {"x": X}, parameters={"timeout": {"int64_param": -1}}),
    ),
    '"sequence_id"': (
        Code.INVALID_ARGUMENT,
        infer_request("echo", {"x": X}, parameters={"sequence_id": {"bool_param": True}}),
    ),
    "shared memory": (Code.UNIMPLEMENTED, changed(lambda r: r.inputs[0].parameters["shared_memory_region"])),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_names_a_mistake(stub, words):
    code, request = MISTAKES[words]
    message = failure(stub.ModelInfer, request)
    assert message.startswith(str(code))
    assert words in message


def test_other_methods_are_unimplemented_and_control_is_off(client):
    assert "UNIMPLEMENTED" in failure(client.get_system_shared_memory_status)
    assert "PERMISSION_DENIED" in failure(client.load_model, "echo")
    assert "PERMISSION_DENIED" in failure(client.unload_model, "echo")


def test_unloads_and_loads_over_a_unix_socket(serve):
    with triton.InferenceServerClient(
        serve({"echo": ECHO}, {"server.allow_control": True}).address
    ) as client:
        client.unload_model("echo")
        assert not client.is_model_ready("echo")
        client.load_model("echo", config='{"max_batch_size": 7}')
        assert client.get_model_config("echo").config.max_batch_size == 7
        assert "UNIMPLEMENTED" in failure(client.load_model, "echo", config="{}", files={"file:1/a": b""})


def test_a_stream_answers_in_order_and_outlives_errors(client):
    results = queue.Queue()
    client.start_stream(lambda result, error: results.put(error or result))
    for index in range(20):
        model = "é" * 200 if index == 7 else "echo"  # a name that the message cuts in mid-character
        client.async_stream_infer(model, inputs(X + index), request_id=str(index))
    for index in range(20):
        result = results.get(timeout=30)
        if index == 7:
            assert "unknown model" in str(result)
        else:
            assert result.get_response().id == str(index)
            assert np.array_equal(result.as_numpy("y"), X + index)
    client.stop_stream()
    assert results.empty()


def test_a_stream_refuses_an_oversize_message_and_goes_on(serve):
    with grpc.insecure_channel(
        serve({"echo": ECHO}, {"server.max_request_size": "64KiB"}).address
    ) as channel:
        requests = [infer_request("echo", {"x": x}) for x in (X, normal(999, 99), X)]
        replies = list(service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter(requests)))
    assert ["max_request_size" in reply.error_message for reply in replies] == [False, True, False]
    assert replies[2].infer_response.raw_output_contents[0] == X.tobytes()


def test_asyncio(server):
    async def requests():
        for index in range(3):
            yield {"model_name": "echo", "inputs": inputs(X + index)}

    async def run():
        async with tritonclient.grpc.aio.InferenceServerClient(server.address) as client:
            results = await asyncio.gather(*(client.infer("echo", inputs(X + i)) for i in range(50)))
            return results + [result async for result, _ in client.stream_infer(requests())]

    for result, index in zip(asyncio.run(run()), [*range(50), *range(3)], strict=True):
        assert np.array_equal(result.as_numpy("y"), X + index)


def test_a_deadline_a_cancellation_and_a_departure_drop_queued_work(serve):
    server = serve({"echo": ECHO}, HELD)
    request = infer_request("echo", {"x": X})
    with grpc.insecure_channel(server.address) as channel:
        infer = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        assert "DEADLINE_EXCEEDED" in failure(infer, request, timeout=0.1)
        impatient = infer_request("echo", {"x": X}, parameters={"timeout": {"int64_param": 1000}})
        assert "UNAVAILABLE: Request timeout expired" in failure(infer, impatient)
        calls = [infer.future(request) for _ in range(2)]
        wait_for_waiting(server, 2)
        calls[0].cancel()
        wait_for_waiting(server, 1)
    wait_for_waiting(server, 0)
    assert server.client.stats("echo")["execution_count"] == 0


def test_shutdown_answers_what_was_accepted_and_ends_open_streams(serve):
    server = serve({"echo": ECHO}, HELD)
    request, outbox = infer_request("echo", {"x": X}), queue.Queue()
    with grpc.insecure_channel(server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        call, stream = stub.ModelInfer.future(request), stub.ModelStreamInfer(iter(outbox.get, None))
        outbox.put(request)
        wait_for_waiting(server, 2)
        server.process.terminate()
        assert call.result(20).raw_output_contents[0] == X.tobytes()
        assert next(stream).infer_response.raw_output_contents[0] == X.tobytes()
        assert "UNAVAILABLE: the server is shutting down" in failure(next, stream)
        assert server.process.wait(20) == 0
    outbox.put(None)
