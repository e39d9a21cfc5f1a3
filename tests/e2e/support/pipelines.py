"""Clients of both protocols that send prepared bytes, many calls at a time, for a few microseconds each."""

import ssl
import struct
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

import hpack

from support.wire import Connection
from tools.harness.client import connect
from tools.harness.grpc import SERVICE

DATA, HEADERS, RST_STREAM, SETTINGS, PING, GOAWAY, WINDOW_UPDATE, CONTINUATION = 0, 1, 3, 4, 6, 7, 8, 9
END_STREAM, END_HEADERS, ACK = 1, 4, 1
PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"


class Answer(NamedTuple):
    status: int  # HTTP's or gRPC's
    head: bytes  # HTTP's headers, or gRPC's message
    body: bytes


def http_request(line, body=b"", headers=None):
    """With Transfer-Encoding, the body goes in two chunks."""
    fields = {"Host": "x"} | (headers or {})
    if "Transfer-Encoding" in fields:
        body = b"3;a=b\r\n%s\r\n%x\r\n%s\r\n0\r\nA: b\r\n\r\n" % (body[:3], len(body[3:]), body[3:])
    elif body:
        fields["Content-Length"] = len(body)
    return "".join([line, "\r\n", *(f"{k}: {v}\r\n" for k, v in fields.items()), "\r\n"]).encode() + body


def frame(kind, stream=0, payload=b"", flags=0):
    return len(payload).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + payload


def header_block(method, extra=None):
    """It leaves HPACK's table alone, so it can be sent any number of times."""
    fields = {":method": "POST", ":scheme": "http", ":authority": "localhost", ":path": SERVICE + method}
    fields |= {"content-type": "application/grpc"} | (extra or {})
    return hpack.Encoder().encode([(name, value, True) for name, value in fields.items()], huffman=False)


class Pipeline(Connection):
    """A connection, under TLS if `trust` names a certificate. An early end raises ConnectionError."""

    def __init__(self, address, trust=None):
        connected = connect(address)
        if trust:
            connected = _tls_context(trust, self.protocol).wrap_socket(connected, server_hostname="localhost")
        super().__init__(connected)

    def send(self, requests):
        self.socket.sendall(self.encode(requests))

    def ask(self, request):
        self.send([request])
        return self.receive(1)[0]

    def read(self, size):
        data = self.stream.read(size)
        if len(data) < size:
            raise ConnectionError("the server closed the connection")
        return data


@lru_cache
def _tls_context(trust, protocol):
    context = ssl.create_default_context(cafile=trust)
    context.set_alpn_protocols([protocol])
    return context


class HttpPipeline(Pipeline):
    """A request is its bytes."""

    protocol = "http/1.1"

    def encode(self, requests):
        return b"".join(requests)

    def receive(self, count):
        return [self._receive_one() for _ in range(count)]

    def _receive_one(self):
        status, head, size = int(self.read(len("HTTP/1.1 200"))[-3:]), b"", 0
        while (line := self.stream.readline() or self.read(1)) != b"\r\n":
            head += line
            if line.startswith(b"Content-Length:"):
                size = int(line.split()[1])
        return Answer(status, head, self.read(size))


@lru_cache
def _decode_headers(block):
    return dict(hpack.Decoder().decode(block))


class GrpcPipeline(Pipeline):
    """A request is a header block and framed messages."""

    protocol = "h2"
    # Without a table, a header block always means the same. The windows outlast the connection.
    OPENING = (
        PREFACE
        + frame(SETTINGS, 0, struct.pack(">HIHI", 1, 0, 4, 1 << 30))
        + frame(SETTINGS, flags=ACK)
        + frame(WINDOW_UPDATE, 0, struct.pack(">I", 1 << 30))
    )
    LARGEST_FRAME = 16384
    next_stream = first_unanswered = 1

    def encode(self, requests):
        parts = [self.OPENING] if self.next_stream == 1 else []
        for block, data in requests:
            parts.append(frame(HEADERS, self.next_stream, block, END_HEADERS))
            for start in range(0, len(data), self.LARGEST_FRAME):
                end = start + self.LARGEST_FRAME
                parts.append(frame(DATA, self.next_stream, data[start:end], END_STREAM * (end >= len(data))))
            self.next_stream += 2
        return b"".join(parts)

    def receive(self, count):
        """The answers to all that was sent, in its order."""
        streams = range(self.first_unanswered, self.first_unanswered + 2 * count, 2)
        self.first_unanswered = streams.stop
        bodies, answers = dict.fromkeys(streams, b""), {}
        while len(answers) < count:
            size, flags, stream = struct.unpack(">IBI", self.read(9))
            kind, payload = size & 255, self.read(size >> 8)
            if kind == DATA:
                bodies[stream] += payload
            elif kind == HEADERS and flags & END_STREAM:
                fields = _decode_headers(payload)
                message = unquote_to_bytes(fields.get("grpc-message", ""))
                answers[stream] = Answer(int(fields["grpc-status"]), message, bodies[stream])
            elif kind == GOAWAY or (kind == RST_STREAM and stream in streams and stream not in answers):
                raise ConnectionError(f"the server gave up with frame {kind}: {payload}")
        return [answers[stream] for stream in streams]
