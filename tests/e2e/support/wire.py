"""HTTP written by hand, for the tests that a well-behaved client cannot make."""

import http.client
import json
import socket
import struct
import time

from onnx import TensorProto, helper

from tools.harness import model_from_text
from tools.harness.client import Reply, connect

NEGATE = model_from_text("(float[N,2] x) => (float[N,2] y) { y = Neg(x) }")
# A few bytes in, as many zeros out as they ask for.
ZEROS = model_from_text("(int64[1] size) => (float[N] y) { y = ConstantOfShape(size) }")

# With these a request waits in the queue until a second one fills the batch.
IN_PAIRS = {"batching.max_delay": "100s", "batching.max_batch_size": 2}

HEALTH = b"GET /v2/health/live HTTP/1.1\r\nHost: x\r\n\r\n"


def echo(element_type=TensorProto.FLOAT, shape=("N",)):
    ports = [[helper.make_tensor_value_info(name, element_type, shape)] for name in "xy"]
    return helper.make_model(helper.make_graph([helper.make_node("Identity", "x", "y")], "echo", *ports))


def tensor(data, shape=None, datatype="FP32", name="x", **more):
    shape = [len(data)] if shape is None else shape
    return {"name": name, "shape": shape, "datatype": datatype, "data": data, **more}


def pair(first=1, **more):
    """A body for NEGATE."""
    return json.dumps({"inputs": [tensor([first, 2], [1, 2])], **more}).encode()


def head(*headers, model="negate"):
    return "\r\n".join([f"POST /v2/models/{model}/infer HTTP/1.1", "Host: x", *headers, "", ""]).encode()


def post(body, *headers, model="negate"):
    return head(f"Content-Length: {len(body)}", *headers, model=model) + body


def ask_zeros(count):
    request = {"inputs": [tensor([count], None, "INT64", "size")], "parameters": {"binary_data_output": True}}
    return post(json.dumps(request).encode(), model="zeros")


def data_of(reply):
    return reply.checked().json()["outputs"][0]["data"]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def inference_count(server, outcome, model="negate"):
    return server.client.stats(model)["inference_stats"][outcome]["count"]


class Connection:
    """A connected socket, with a buffered `stream` to read it."""

    def __init__(self, connected):
        self.socket = connected
        self.stream = connected.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.stream.close()
        self.socket.close()


class Wire(Connection):
    """A connection that has sent `data`."""

    def __init__(self, server, data=b""):
        super().__init__(connect(server.address))
        self.socket.settimeout(30)
        self.send(data)

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def send(self, data):
        if data:
            self.socket.sendall(data)
        return self

    def reply(self, has_body=True):
        version, status, _ = self.stream.readline().split(b" ", 2)
        assert version == b"HTTP/1.1"
        headers = http.client.parse_headers(self.stream)
        size = int(headers["Content-Length"]) if has_body else 0
        body = self.stream.read(size)
        assert len(body) == size
        return Reply(int(status), headers, body)

    def is_closed(self):
        return self.stream.read(1) == b""


def queued(server, request):
    """A connection whose request is known to have been read: it was sent along with one that is answered."""
    wire = Wire(server, HEALTH + request)
    assert wire.reply().status == 200
    return wire
