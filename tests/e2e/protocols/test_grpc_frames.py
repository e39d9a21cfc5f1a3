"""HTTP/2 frames and gRPC messages that no real client would send."""

import gzip
import random
import time

import pytest

from support.http2 import ECHO, GOOD, REQUEST, Peer, head
from support.memory_checks import work_bytes
from support.pipelines import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    PREFACE,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    frame,
)
from tools.harness import Server, normal
from tools.harness.client import connect
from tools.harness.grpc import framed, infer_request


def wait_until_nothing_is_held(server):
    deadline = time.monotonic() + 30
    while work_bytes(server):
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture(scope="module")
def server():
    with Server(ECHO, {"server.max_request_size": "1MiB"}) as server:
        yield server
        wait_until_nothing_is_held(server)


def nested(depth):
    message = b""
    for _ in range(depth):
        message = b"\x2a" + bytes([len(message) & 127 | 128, len(message) >> 7]) + message
    return message


GZIP = {"grpc-encoding": "gzip"}
CALLS = {
    "no message": ({}, b"", "3 the call ended before"),
    "half a prefix": ({}, GOOD[:3], "3 the call ended before"),
    "half a message": ({}, GOOD[:-1], "3 the call ended before"),
    "two messages": ({}, GOOD * 2, "3 expected one message"),
    "not protobuf": ({}, framed(b"\xff" * 9), "3 the message's 9 bytes do not decode"),
    "nested": ({}, framed(REQUEST + nested(5000)), "3 expected 2 raw_input_contents"),
    "nested groups": ({}, framed(b"\x0b" * 100_000), "3 the message's"),
    "empty tensors": ({}, framed(b"\x2a\0" * 400_000), "8 the message would take over"),
    "oversize": ({}, b"\0\xff\xff\xff\xff", "8 the request's body is too large"),
    "flag without encoding": ({}, framed(REQUEST, 1), "13 a message's compression flag is 1"),
    "unknown flag": (GZIP, framed(REQUEST, 2), "13 a message's compression flag is 2"),
    "not gzip": (GZIP, framed(REQUEST, 1), "3 "),
    "bomb": (GZIP, framed(gzip.compress(bytes(20 << 20)), 1), "8 "),
    "plain in a compressed call": (GZIP, GOOD, "0 "),
    "encoding": ({"grpc-encoding": "zstd"}, GOOD, '12 grpc-encoding "zstd"'),
    "timeout": ({"grpc-timeout": "123456789S"}, GOOD, "3 grpc-timeout"),
    "spaces around values": (
        {"grpc-timeout": " 99S\t", "content-type": "application/grpc ", "a": " "},
        GOOD,
        "0 ",
    ),
    "longest timeout": ({"grpc-timeout": "99999999H"}, GOOD, "0 "),
    "headers": ({"padding": "x" * 40_000}, GOOD, "8 the call's headers exceed"),
    "not grpc": ({"content-type": "application/json"}, b"{}", "12 HTTP/2 is for gRPC only"),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_bad_call_gets_its_status_and_spares_the_connection(server, name):
    extra, body, expected = CALLS[name]
    with Peer(server) as peer:
        peer.send(head(1, extra=extra), frame(DATA, 1, body, END_STREAM))
        assert peer.status().startswith(expected)
        peer.send(head(3), frame(DATA, 3, GOOD, END_STREAM))
        assert peer.status() == "0 "


@pytest.mark.parametrize(
    ("accepted", "expected"),
    [
        (None, "gzip"),
        ("identity,deflate,gzip", "gzip"),
        ("zstd , GZIP", "gzip"),
        ("identity", None),
        ("deflate,gzip2", None),
        ("", None),
    ],
)
def test_a_reply_is_compressed_only_in_a_way_that_the_client_accepts(server, accepted, expected):
    x = normal(1000)
    request = framed(gzip.compress(infer_request("echo", {"x": x}).SerializeToString()), 1)
    extra = GZIP if accepted is None else GZIP | {"grpc-accept-encoding": accepted}
    with Peer(server) as peer:
        peer.send(head(1, extra=extra), frame(DATA, 1, request, END_STREAM))
        headers, message = peer.wait_for(HEADERS), peer.wait_for(DATA)

    assert (headers.get("grpc-encoding"), message[0]) == (expected, bool(expected))
    assert x.tobytes() in (gzip.decompress(message[5:]) if expected else message)


def resets():
    call = head()
    for stream in range(1, 40_000, 2):
        yield call[:5] + stream.to_bytes(4) + call[9:] + frame(DATA, stream, GOOD, END_STREAM)
        yield frame(RST_STREAM, stream, (8).to_bytes(4))


FAULTS = {
    "data on no stream": frame(DATA, 0, b"x"),
    "short ping": frame(PING, 0, b"x"),
    "header block": frame(HEADERS, 1, b"\xff" * 9, END_HEADERS),
    "frame size": b"\xff\xff\xff" + bytes(6),
    "pings": frame(PING, 0, bytes(8)) * 20_000,
    "settings": frame(SETTINGS) * 20_000,
    "continuations": head(flags=0) + frame(CONTINUATION, 1) * 20_000,
    "resets": b"".join(resets()),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_frame_or_a_flood_ends_the_connection_with_goaway(server, name):
    with Peer(server) as peer:
        peer.send(FAULTS[name])
        (goaway,) = (payload for kind, _, payload in peer.frames() if kind == GOAWAY)
    assert int.from_bytes(goaway[4:8]) != 0
    assert server.client.get("/v2/health/live").status == 200


@pytest.mark.parametrize(
    ("sent", "answer"), [(PREFACE + frame(SETTINGS), b"\0\0"), (b"POST /v2 HTTP/1.1\r\n\r\n", b"HT")]
)
def test_the_protocol_is_found_a_byte_at_a_time(server, sent, answer):
    with connect(server.address) as client:
        for byte in sent:
            client.sendall(bytes([byte]))
            time.sleep(0.002)
        assert client.recv(2) == answer


@pytest.mark.alone
def test_time_limits(serve):
    settings = {"server.client_timeout": "300ms", "server.idle_timeout": "1s", "batching.max_delay": "60s"}
    with Peer(serve(ECHO, settings | {"batching.max_batch_size": 99})) as peer:
        peer.send(head(1, extra={"grpc-timeout": "20m"}), frame(DATA, 1, GOOD, END_STREAM))
        assert peer.status() == "4 the call's deadline has passed"
        peer.send(head(3), frame(DATA, 3, GOOD[:9]))
        assert peer.status() == "4 the request did not arrive within client_timeout"
        large = framed(infer_request("echo", {"x": normal(50_000)}).SerializeToString())
        peer.send(head(5), frame(DATA, 5, large, END_STREAM))  # and never widens the window
        assert peer.status() == "4 the reply was not taken within client_timeout"
        assert peer.wait_for(GOAWAY)[4:] == bytes(4)


def test_a_stream_that_is_not_read_is_held_back_and_loses_nothing(serve):
    server, count = serve(ECHO, {"batching.queue_limit": 2000}), 10_000
    with Peer(server) as peer:
        peer.send(head(1, "ModelStreamInfer"), frame(DATA, 1, GOOD * count, END_STREAM))
        first = b""
        while len(first) < 65535:  # the whole window
            first += peer.wait_for(DATA)
        assert server.client.stats("echo")["inference_stats"]["success"]["count"] < count / 4
        peer.send(*(frame(WINDOW_UPDATE, stream, (1 << 30).to_bytes(4)) for stream in (0, 1)))
        assert peer.status() == "0 "
    assert server.client.stats("echo")["inference_stats"]["success"]["count"] == count


def test_unread_failures_count_against_max_memory(server):
    request = infer_request("missing", {}, id="x" * 500_000).SerializeToString()
    with Peer(server) as peer:
        peer.send(head(1, "ModelStreamInfer"), frame(DATA, 1, framed(request)))
        peer.wait_for(DATA)
        assert work_bytes(server) > 500_000


@pytest.mark.heavy
def test_floods_and_bombs_take_bounded_memory(serve):
    server = serve(ECHO, {"server.max_request_size": "1MiB"})
    before = server.resident_bytes("VmHWM")
    bombs = frame(DATA, 1, CALLS["bomb"][1] * 40, END_STREAM)
    for flood in [*FAULTS.values(), head(1, "ModelStreamInfer", GZIP) + bombs + FAULTS["short ping"]]:
        with Peer(server) as peer:
            peer.send(flood)
            peer.wait_for(GOAWAY)
    wait_until_nothing_is_held(server)
    assert server.resident_bytes("VmHWM") - before < 32 << 20


@pytest.mark.threaded
def test_damaged_calls_and_departures_leave_nothing_behind(server):
    chance = random.Random(0)
    large = framed(infer_request("echo", {"x": normal(20_000)}).SerializeToString())
    messages = [GOOD, GOOD, framed(gzip.compress(REQUEST), 1), large]
    for _ in range(200):
        with Peer(server) as peer:
            for stream in range(1, 12, 2):
                body = bytearray().join(chance.choices(messages, k=chance.choice([1, 1, 3])))
                if chance.random() < 0.5:
                    body[chance.randrange(len(GOOD))] = chance.randrange(256)
                method = chance.choice(["ModelInfer", "ModelStreamInfer", "ModelConfig"])
                peer.send(
                    head(stream, method, GZIP), frame(DATA, stream, body, chance.choice([0, END_STREAM]))
                )
                if chance.random() < 0.3:
                    peer.send(frame(RST_STREAM, stream, (8).to_bytes(4)))
            peer.send(frame(PING, 0, bytes(8)))
            peer.wait_for(PING)
    wait_until_nothing_is_held(server)
