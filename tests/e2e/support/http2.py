"""HTTP/2 written by hand, for the calls that no gRPC client would make."""

from contextlib import suppress

import hpack

from support.pipelines import (
    END_HEADERS,
    END_STREAM,
    HEADERS,
    PREFACE,
    SETTINGS,
    frame,
    header_block,
)
from support.wire import Connection
from tools.harness import model_from_text, normal
from tools.harness.client import connect
from tools.harness.grpc import framed, infer_request

ECHO = {"echo": model_from_text("(float[N] x) => (float[N] y) { y = Identity(x) }")}
REQUEST = infer_request("echo", {"x": normal(3)}).SerializeToString()
GOOD = framed(REQUEST)


def head(stream=1, method="ModelInfer", extra=None, flags=END_HEADERS):
    return frame(HEADERS, stream, header_block(method, extra), flags)


class Peer(Connection):
    def __init__(self, server):
        super().__init__(connect(server.address))
        self.decoder = hpack.Decoder()
        self.socket.sendall(PREFACE + frame(SETTINGS))
        self.wait_for(SETTINGS)
        self.send(frame(SETTINGS, flags=1))

    def send(self, *frames):
        with suppress(BrokenPipeError):
            self.socket.sendall(b"".join(frames))

    def frames(self):
        while start := self.stream.read(9):
            payload = self.stream.read(int.from_bytes(start[:3]))
            self.stream_id = int.from_bytes(start[5:])  # of the frame last yielded
            yield start[3], start[4], dict(self.decoder.decode(payload)) if start[3] == HEADERS else payload

    def wait_for(self, kind, flag=0):
        return next(payload for k, flags, payload in self.frames() if k == kind and flags & flag == flag)

    def status(self):
        trailers = self.wait_for(HEADERS, END_STREAM)
        return f"{trailers['grpc-status']} {trailers.get('grpc-message', '')}"
