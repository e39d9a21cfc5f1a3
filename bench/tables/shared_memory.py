"""A 12 MB tensor through shared memory, against the same in binary HTTP over a Unix socket."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bench.measure import LOAD_CORE, SERVER_CORE, Result, Row, alternate, on_cores, pinned
from tools.harness import Server, encode_request, model_from_text, normal
from tools.harness.shared_memory import ALLOWED, SharedObject, shared_input, shared_output

SHAPE, COUNT = (1, 3, 1000, 1000), 10
IN, BOTH_WAYS = "y = GlobalMaxPool(x)", "y = Neg(x)"


def rate(call: Callable[[], None]) -> float:
    start = time.perf_counter()
    for _ in range(COUNT):
        call()
    return COUNT / (time.perf_counter() - start)


def measure(node: str, client_copies: bool) -> Result:
    x = normal(*SHAPE)
    model = model_from_text(f"(float[N,3,H,W] x) => (y) {{ {node} }}")
    with (
        Server({"m": model}, ALLOWED, prefix=on_cores(SERVER_CORE)) as server,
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


def summary(_: Sequence[Result]) -> str:
    return "One request at a time, with the server on one core and the client on another."


_SOCKET = "the Unix socket"

ROWS = [
    Row("12 MB in", _SOCKET, partial(measure, IN, False)),
    Row("12 MB in and 12 MB out", _SOCKET, partial(measure, BOTH_WAYS, False)),
    Row("12 MB in, which the client first copies there", _SOCKET, partial(measure, IN, True)),
    Row("12 MB in and 12 MB out, and the client copies both", _SOCKET, partial(measure, BOTH_WAYS, True)),
]
