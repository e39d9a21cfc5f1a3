"""gRPC's health client, KServe's gRPC client, and NVIDIA's perf_analyzer over both protocols."""

import csv
import re
import shutil
import subprocess
import sys
import time

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

from tools.harness import model_from_text

NEGATE = {"negate": model_from_text("(float[N,3] x) => (float[N,3] y) { y = Neg(x) }")}

# A process of its own, because kserve and tritonclient define the same protobuf names.
KSERVE = """
import asyncio, sys
import numpy as np
from kserve import InferenceGRPCClient, InferInput, InferRequest

async def main():
    client = InferenceGRPCClient(sys.argv[1])
    assert await client.is_server_live() and await client.is_server_ready()
    assert await client.is_model_ready("negate")
    typed, raw = InferInput("x", [1, 3], "FP32", [1.0, 2.0, 3.0]), InferInput("x", [1, 3], "FP32")
    raw.set_data_from_numpy(np.array([[4, 5, 6]], np.float32))
    for tensor in typed, raw:
        reply = await client.infer(InferRequest("negate", [tensor]))
        print(reply.outputs[0].as_numpy().tolist())
    await client.close()

asyncio.run(main())
"""


def test_health_follows_readiness(serve):
    server = serve(NEGATE, {"server.shutdown_delay": "60s"})
    with grpc.insecure_channel(server.address) as channel:
        check = HealthStub(channel).Check
        assert check(HealthCheckRequest()).status == HealthCheckResponse.SERVING
        server.process.terminate()
        deadline = time.monotonic() + 30
        while check(HealthCheckRequest()).status != HealthCheckResponse.NOT_SERVING:
            assert time.monotonic() < deadline


@pytest.mark.heavy
def test_kserve_sends_typed_and_raw_contents(serve):
    command = [sys.executable, "-c", KSERVE, serve(NEGATE, tcp=True).address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.stdout == "[[-1.0, -2.0, -3.0]]\n[[-4.0, -5.0, -6.0]]\n", result.stderr


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
@pytest.mark.parametrize("flags", ["-i http", "-i http --async", "-i grpc", "-i grpc --async --streaming"])
def test_perf_analyzer_measures_a_model(serve, tmp_path, flags):
    # It reads its first statistics after it has begun to send, so the run must last long enough to be seen.
    server = serve(NEGATE, {"batching.max_delay": "15ms", "batching.max_batch_size": 64}, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-m", "negate", "--shape", "x:2,3", *flags.split()]
    command += ["--concurrency-range", "4", "--request-count", "200", "-f", tmp_path / "report.csv"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    (row,) = csv.DictReader((tmp_path / "report.csv").read_text().splitlines())
    assert float(row["Inferences/Second"]) > 0
    assert "Request count: 200" in result.stdout
    assert 0 < int(re.search(r"Successful request count: (\d+)", result.stdout)[1]) <= 200
    stats = server.client.stats("negate")["inference_stats"]
    assert (stats["success"]["count"], stats["fail"]["count"]) == (200, 0)


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_perf_analyzer_does_not_make_up_an_input_that_has_a_default(serve, protocol):
    text = "(float[2,3] x, int64[1] shape) => (float[6] y) { y = Reshape(x, shape) }"
    server = serve({"m": model_from_text(text, {"shape": [6]})}, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-m", "m", "-i", protocol, "--request-count", "50"]

    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    stats = server.client.stats("m")["inference_stats"]
    assert (stats["success"]["count"], stats["fail"]["count"]) == (50, 0), result.stdout + result.stderr
