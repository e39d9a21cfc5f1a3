"""The extensions of the HTTP API, through tritonclient, kserve and curl."""

import asyncio
import gzip
import json
import subprocess
import sys
import zlib

import numpy as np
import pytest
import tritonclient.http as triton
import tritonclient.http.aio as triton_aio
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from support import SUPPORT
from support.repositories import REQUEST, X, adder, lay_out
from tools.harness import Server, model_from_text, normal

CONFIG = """name: "m" backend: "onnxruntime" max_batch_size: 8 dynamic_batching {}
input { name: "x" data_type: TYPE_FP32 dims: 3 }
output { name: "y" data_type: TYPE_FP32 dims: 3 label_filename: "labels.txt" }"""
ENCODED = {"Content-Encoding": "gzip"}
BODY = json.dumps(REQUEST).encode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    files = {
        "m/config.pbtxt": CONFIG,
        "m/labels.txt": "\ufefftabby cat \t\r\n東京\r\n",
        "m/1/model.onnx": adder(0.5),
        "spare.onnx": adder(1),
        "whole.onnx": model_from_text("(int64[2,2] x) => (int64[2,2] y) { y = Identity(x) }"),
        "words.onnx": model_from_text("(string[N] x) => (string[N] y) { y = Identity(x) }"),
    }
    settings = {"server.allow_control": True, "server.max_request_size": "1MiB"}
    with Server(lay_out(tmp_path_factory.mktemp("models"), files), settings, tcp=True) as started:
        yield started


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def inputs(x):
    return [triton.InferInput("x", x.shape, np_to_triton_dtype(x.dtype)).set_data_from_numpy(x)]


def classes(client, model, x, count):
    outputs = [triton.InferRequestedOutput("y", class_count=count)]
    return np.char.decode(
        client.infer(model, inputs(x), outputs=outputs).as_numpy("y").astype(bytes)
    ).tolist()


def test_classification_gives_the_best_first_with_labels(client):
    x = np.float32([[1, 4, 2], [0, np.nan, 0]])

    assert classes(client, "m", x, 9) == [
        ["4.500000:1:東京", "2.500000:2", "1.500000:0:tabby cat"],
        ["0.500000:0:tabby cat", "0.500000:2", "nan:1:東京"],
    ]
    assert classes(client, "m", x[0], 1) == ["4.500000:1:東京"]
    assert classes(client, "spare", x[:1], 1) == [["5.000000:1"]]
    assert classes(client, "whole", np.array([[2**53, -1], [2**53 + 1, 0]]), 2) == [
        f"{2**53 + 1}:2",
        f"{2**53}:0",
    ]
    with pytest.raises(InferenceServerException, match="classification needs numbers"):
        classes(client, "words", np.array([b"a"], object), 1)


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_tritonclient_compresses_both_ways(client, algorithm):
    x = normal(50_000, 3)
    options = {"request_compression_algorithm": algorithm, "response_compression_algorithm": algorithm}

    assert np.array_equal(client.infer("m", inputs(x), **options).as_numpy("y"), x + 0.5)


@pytest.mark.parametrize(
    ("accepted", "rows", "used"),
    [
        ("GZIP", 1, "gzip"),
        ("deflate", 1, "deflate"),
        ("gzip, deflate", 1, None),
        ("br, gzip;q=0.0 , deflate; q=0.5", 1000, "deflate"),
        ("br", 1000, None),
    ],
)
def test_a_reply_is_compressed_where_it_is_wanted(server, accepted, rows, used):
    request = {"inputs": [REQUEST["inputs"][0] | {"shape": [rows, 3], "data": X.tolist() * rows}]}
    headers = {"Accept-Encoding": accepted}
    reply = server.client.post("/v2/models/m/infer", request, headers)
    inflate = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}[used]

    assert reply.headers.get("Content-Encoding") == used
    assert json.loads(inflate(reply.body))["outputs"][0]["data"] == [1.5, 4.5, 2.5] * rows
    assert server.client.post("/v2/models/m/infer", b"{}", headers).json()["error"]
    assert server.client.post("/v2/repository/index", b"", headers).json()[0]["name"] == "m"


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        (gzip.compress(bytes(1 << 24)), 413, "too large once inflated"),
        (gzip.compress(BODY)[:-3], 400, "ends too early"),
        (gzip.compress(BODY) + b"xy", 400, "2 bytes follow"),
        (BODY, 400, "cannot inflate"),
        (b"", 400, "cannot inflate"),
    ],
    ids=["bomb", "cut", "trailing", "plain", "empty"],
)
def test_a_bad_compressed_body_is_refused(server, body, status, message):
    reply = server.client.post("/v2/models/m/infer", body, ENCODED)

    assert reply.status == status
    assert message in reply.json()["error"]


def test_tritonclient_manages_the_repository(client):
    assert {"classification", "model_repository"} <= set(client.get_server_metadata()["extensions"])
    client.unload_model("spare")
    assert not client.is_model_ready("spare")
    assert client.get_model_repository_index()[1]["state"] == "UNAVAILABLE"

    client.load_model("spare", config='{"max_batch_size": 16}')
    assert client.get_model_config("spare")["max_batch_size"] == 16
    client.infer("spare", inputs(X))
    assert client.get_inference_statistics("spare", "1")["model_stats"][0]["inference_count"] == 1


def test_tritonclient_works_with_asyncio(server):
    async def talk():
        async with triton_aio.InferenceServerClient(server.address) as client:
            await client.load_model("m")
            assert await client.is_server_ready()
            assert (await client.get_model_config("m"))["input"][0]["dims"] == [3]
            calls = [client.infer("m", inputs(X + i), request_compression_algorithm="gzip") for i in range(8)]
            return [result.as_numpy("y").tolist() for result in await asyncio.gather(*calls)]

    assert asyncio.run(talk()) == [(X + i + 0.5).tolist() for i in range(8)]


def test_kserves_rest_client_works(server):
    x = normal(500, 3)
    command = [sys.executable, SUPPORT / "kserve_rest.py", f"http://{server.address}"]
    printed = subprocess.check_output(command, input=json.dumps(x.tolist()), text=True)

    assert json.loads(printed) == [True] * 3 + [(x + 0.5).tolist()] * 2


def test_curl_loads_and_classifies_with_a_compressed_body(server):
    def curl(path, *options, body=b""):
        command = ["curl", "-sSf", "--noproxy", "*", *options, f"http://{server.address}/v2/{path}"]
        return subprocess.run(command, input=body, capture_output=True, check=True).stdout

    request = REQUEST | {"outputs": [{"name": "y", "parameters": {"classification": 1}}]}
    options = ["--compressed", "-H", "Content-Encoding: gzip", "--data-binary", "@-"]

    assert curl("repository/models/m/load", "-X", "POST") == b""
    reply = curl("models/m/infer", *options, body=gzip.compress(json.dumps(request).encode()))
    assert json.loads(reply)["outputs"] == [
        {"name": "y", "datatype": "BYTES", "shape": [1, 1], "data": ["4.500000:1:東京"]}
    ]
