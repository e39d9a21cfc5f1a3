"""A 12 MB tensor through shared memory, against the same over a Unix socket."""

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from tritonclient.utils import shared_memory

from bench.measure import LOAD_CORE, SERVER_CORE, Result, Row, alternate, on_cores, pinned
from tools.harness import Server, encode_request, model_from_text, normal
from tools.harness.shared_memory import ALLOWED, SharedObject, shared_input, shared_output
from tools.harness.tensors import Array

SHAPE, COUNT = (1, 3, 1000, 1000), 10
IN, BOTH_WAYS = "y = GlobalMaxPool(x)", "y = Neg(x)"


def model_of(node: str) -> Any:
    return model_from_text(f"(float[N,3,H,W] x) => (y) {{ {node} }}")


def rate(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    for _ in range(COUNT):
        call()
    return COUNT / (time.perf_counter() - start)


def measure(node: str, client_copies: bool) -> Result:
    x = normal(*SHAPE)
    with (
        Server({"m": model_of(node)}, ALLOWED, prefix=on_cores(SERVER_CORE)) as server,
        SharedObject(2 * x.nbytes) as memory,
        pinned([LOAD_CORE]),
    ):
        client, y = server.client, server.infer("m", {"x": x})["y"]
        mapped = np.memmap(memory.path, np.float32, "r+")
        source, target = mapped[: x.size], mapped[x.size : x.size + y.size]
        memory.register(client, "r").checked()
        outputs = [shared_output("y", "r", y.nbytes, x.nbytes)]
        pointers = json.dumps({"inputs": [shared_input("x", x, "r")], "outputs": outputs}).encode()
        body, headers = encode_request({"x": x})
        received, kept = bytearray(y.nbytes + 4096), np.empty_like(y.ravel())

        def post(body: bytes, headers: dict[str, str]) -> None:
            client.request("POST", "/v2/models/m/infer", body, headers)
            response = client.getresponse()
            response.readinto(received)
            assert response.status == 200 and response.isclosed()

        def share() -> None:
            if client_copies:
                source[:] = x.ravel()
            post(pointers, {})
            if client_copies:
                kept[:] = target

        source[:] = x.ravel()
        share()
        assert np.array_equal(target, y.ravel())
        return alternate(partial(rate, share), partial(rate, partial(post, body, headers)), "requests/s")


def measure_tritonclient() -> Result:
    """From one NumPy array to another. Of its two clients, only the one for gRPC takes a Unix socket."""
    x = normal(*SHAPE)
    with (
        Server({"m": model_of(BOTH_WAYS)}, ALLOWED, prefix=on_cores(SERVER_CORE)) as server,
        ExitStack() as stack,
        pinned([LOAD_CORE]),
        triton.InferenceServerClient(server.address) as client,
    ):
        key = f"/batchd-bench-{os.getpid()}"
        handle = shared_memory.create_shared_memory_region("r", key, 2 * x.nbytes)
        stack.callback(shared_memory.destroy_shared_memory_region, handle)
        client.register_system_shared_memory("r", key, 2 * x.nbytes)

        def share() -> Array:
            source, target = triton.InferInput("x", SHAPE, "FP32"), triton.InferRequestedOutput("y")
            shared_memory.set_shared_memory_region(handle, [x])
            source.set_shared_memory("r", x.nbytes)
            target.set_shared_memory("r", x.nbytes, x.nbytes)
            client.infer("m", [source], outputs=[target])
            return np.array(shared_memory.get_contents_as_numpy(handle, np.float32, SHAPE, x.nbytes))

        def send() -> Array:
            source = triton.InferInput("x", SHAPE, "FP32").set_data_from_numpy(x)
            return np.asarray(client.infer("m", [source]).as_numpy("y"))

        assert np.array_equal(share(), -x) and np.array_equal(send(), -x)
        return alternate(partial(rate, share), partial(rate, send), "requests/s")


def summary(_: Sequence[Result]) -> str:
    return "One request at a time, with the server on one core and the client on another."


_SOCKET = "binary HTTP on the Unix socket"

ROWS = [
    Row("12 MB in", _SOCKET, partial(measure, IN, False)),
    Row("12 MB in and 12 MB out", _SOCKET, partial(measure, BOTH_WAYS, False)),
    Row("12 MB in, which the client first copies there", _SOCKET, partial(measure, IN, True)),
    Row("12 MB in and 12 MB out, and the client copies both", _SOCKET, partial(measure, BOTH_WAYS, True)),
    Row("12 MB in and 12 MB out, with tritonclient", "its gRPC on the Unix socket", measure_tritonclient),
]
