"""gRPC against binary HTTP on mlp, with h2load as the client of both."""

import re
import subprocess
from collections.abc import Sequence
from functools import partial

import numpy as np
import tritonclient.grpc

from bench import workloads
from bench.load import LoadedServer
from bench.measure import LOAD_CORE, Result, Row, alternate, effort, on_cores
from tools.harness import encode_request
from tools.harness.grpc import SERVICE, framed, infer_request


def h2load(server: LoadedServer, path: str, body: bytes, flags: Sequence[str]) -> float:
    """Requests a second. A failed gRPC call is still a 200, so the server's count of successes decides."""

    def successes() -> int:
        return int(server.client.stats("mlp")["inference_stats"]["success"]["count"])

    count, before, file = 10_000 if effort.is_quick else 40_000, successes(), server.folder / "body"
    file.write_bytes(body)
    command = [*on_cores(LOAD_CORE), "h2load", "-n", str(count), "-d", str(file), *flags]
    report = subprocess.check_output([*command, f"http://{server.address}{path}"], text=True)
    rate = re.search(r"([\d.]+) req/s", report)
    assert rate and successes() == before + count, report
    return float(rate[1])


def measure(connections: int) -> Result:
    workload = workloads.mlp()
    inputs = workload.requests[0]
    body, headers = encode_request(inputs)
    http = ["--h1", "-c", str(workload.connections), *(f"-H{name}: {text}" for name, text in headers.items())]
    grpc = ["-c", str(connections), "-m", str(workload.connections // connections)]
    grpc += ["-Hcontent-type: application/grpc", "-Hte: trailers"]
    message = framed(infer_request("mlp", inputs).SerializeToString())
    with LoadedServer(workload) as server, tritonclient.grpc.InferenceServerClient(server.address) as client:
        x = tritonclient.grpc.InferInput("x", inputs["x"].shape, "FP32").set_data_from_numpy(inputs["x"])
        assert np.array_equal(client.infer("mlp", [x]).as_numpy("y"), server.infer("mlp", inputs)["y"])
        return alternate(
            partial(h2load, server, SERVICE + "ModelInfer", message, grpc),
            partial(h2load, server, "/v2/models/mlp/infer", body, http),
            "requests/s",
        )


_HTTP = "binary HTTP on 64 connections"

ROWS = [
    Row("gRPC, 64 connections", _HTTP, partial(measure, 64)),
    Row("gRPC, 4 connections of 16 calls", _HTTP, partial(measure, 4)),
]
