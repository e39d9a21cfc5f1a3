"""Replies reach clients that read slowly, or whose requests were still unread at SIGTERM."""

import fcntl
import re
import socket
import struct
import termios
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import hpack
import numpy as np
import pytest

from support.http2 import GOOD, Peer, head
from support.pipelines import (
    DATA,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    PREFACE,
    SETTINGS,
    WINDOW_UPDATE,
    frame,
)
from support.secure import Guarded, issue
from support.wire import IN_PAIRS, Wire, ask_zeros, data_of, pair, post, queued, wait_until
from tools.harness import model_from_text
from tools.harness.client import connect
from tools.harness.grpc import framed, infer_request

TRANSPORTS = ["tcp", "tls", "unix"]
CLIENT_TIMEOUT = 2
RATE = (16 << 10) * 30 / CLIENT_TIMEOUT  # as 16 KiB/s is to the default of 30 s
INITIAL_WINDOW_SIZE, FIRST_WINDOW = 4, 65535


@pytest.fixture
def identity(tmp_path, monkeypatch):
    made = issue(tmp_path, "server")
    monkeypatch.setenv("SSL_CERT_FILE", str(made.certificate))
    return made


@contextmanager
def serving(transport, identity, settings):
    with Guarded(identity if transport == "tls" else None, settings=settings) as server:
        if transport == "unix":
            server.address = server.local
        yield server


class SlowReader:
    """Reads at RATE for well over client_timeout, and then as fast as it can."""

    def __init__(self, connected):
        self.socket, self.slow_bytes = connected, RATE * CLIENT_TIMEOUT * 2.5

    def read(self, size):
        data = bytearray()
        while len(data) < size:
            more = self.socket.recv(min(size - len(data), 16 << 10))
            assert more, "cut off"
            data += more
            self.slow_bytes -= len(more)
            if self.slow_bytes > 0:
                time.sleep(len(more) / RATE)
        return bytes(data)


def read_http_slowly(address, zeros, is_last=False):
    """After the last request, it sends a byte that a closed socket would answer with a reset."""
    request = ask_zeros(zeros)
    with connect(address) as client:
        client.sendall(request.replace(b"Host: x", b"Connection: close") if is_last else request)
        reader = SlowReader(client)
        first = reader.read(500_000)
        assert first.startswith(b"HTTP/1.1 200")
        if is_last:
            client.sendall(b"\n")
        length = int(first.split(b"\r\nContent-Length: ")[1].split()[0])
        reader.read(first.index(b"\r\n\r\n") + 4 + length - len(first))
        assert length > 4 * zeros


def read_grpc_slowly(address, zeros, window):
    """Like real clients, it gives credit once it has used half of its window."""
    request = framed(infer_request("zeros", {"size": np.array([zeros])}).SerializeToString())
    with connect(address) as client:
        client.sendall(
            PREFACE
            + frame(SETTINGS, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, window))
            + frame(WINDOW_UPDATE, 0, (1 << 30).to_bytes(4))
            + head()
            + frame(DATA, 1, request, END_STREAM)
        )
        reader, decoder, total, used = SlowReader(client), hpack.Decoder(), 0, 0
        while True:
            start = reader.read(9)
            payload = reader.read(int.from_bytes(start[:3]))
            fields = dict(decoder.decode(payload)) if start[3] == HEADERS else {}
            if "grpc-status" in fields:
                break
            if start[3] == DATA:
                total, used = total + len(payload), used + len(payload)
            if used >= window // 2:
                client.sendall(frame(WINDOW_UPDATE, 1, used.to_bytes(4)))
                used = 0
    assert fields["grpc-status"] == "0", fields
    assert total > 4 * zeros


@pytest.mark.slow
@pytest.mark.alone
def test_slow_readers_get_their_whole_replies(identity):
    """All at once, to save time. 32 MB overflow the kernel's queue, while 2 MB fit into it."""
    settings = {"server.client_timeout": f"{CLIENT_TIMEOUT}s"}
    with (
        Guarded(settings=settings) as plain,
        Guarded(identity, settings=settings) as secure,
        ThreadPoolExecutor(15) as pool,
    ):
        readers = {
            (address, *case): pool.submit(case[0], address, *case[1:])
            for address in (plain.address, secure.address, plain.local)
            for case in [
                (read_http_slowly, 8_000_000),
                (read_http_slowly, 500_000, True),
                (read_grpc_slowly, 2_000_000, 1 << 30),
                (read_grpc_slowly, 1_000_000, 2 << 20),
                (read_grpc_slowly, 500_000, FIRST_WINDOW),
            ]
        }
        assert {case: repr(job.exception()) for case, job in readers.items() if job.exception()} == {}


@pytest.mark.alone
def test_pings_do_not_keep_an_unread_reply_alive():
    request = framed(infer_request("zeros", {"size": np.array([100_000])}).SerializeToString())
    with Guarded(settings={"server.client_timeout": "300ms"}) as server, Peer(server) as peer:
        peer.send(head(), frame(DATA, 1, request, END_STREAM), frame(PING, 0, bytes(8)))
        pings = count()
        for kind, flags, payload in peer.frames():
            if kind == HEADERS and flags & END_STREAM:
                assert payload["grpc-message"] == "the reply was not taken within client_timeout"
                return
            if kind == PING:
                assert next(pings) < 1000
                time.sleep(0.02)
                peer.send(frame(PING, 0, bytes(8)))
        pytest.fail("the connection was closed")


def terminate_once_arrived(server, client):
    """TCP's send queue holds what the other end has not acknowledged. A Unix socket delivers at once."""
    if client.family != socket.AF_UNIX:
        wait_until(lambda: fcntl.ioctl(client, termios.TIOCOUTQ, bytes(4)) == bytes(4))
    server.process.terminate()


def waiting(server):
    page = server.client.get("/metrics").body
    return sum(map(int, re.findall(rb"^nv_inference_pending_request_count\S* (\d+)", page, re.M)))


# No batch runs until the server stops.
HELD = IN_PAIRS | {"batching.max_batch_size": 9999, "batching.queue_limit": 9999}


@pytest.mark.threaded
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_sigterm_answers_every_pipelined_request_that_had_arrived(transport, identity):
    """The server reads no more than 128, so some wait in its buffer and the rest in the kernel's."""
    requests = [post(pair(i)) for i in range(300)]
    with serving(transport, identity, HELD) as server, queued(server, b"".join(requests[:200])) as wire:
        wait_until(lambda: waiting(server) == 128)
        wire.send(b"".join(requests[200:]))
        terminate_once_arrived(server, wire.socket)

        replies = [wire.reply() for _ in requests]

        assert [data_of(reply)[0] for reply in replies] == [-i for i in range(300)]
        assert [reply.headers["Connection"] for reply in replies] == [None] * 299 + ["close"]
        assert wire.is_closed()
        assert server.process.wait(30) == 0


@pytest.mark.threaded
def test_a_client_that_keeps_sending_does_not_hold_up_the_exit():
    with Guarded(settings={"server.shutdown_timeout": "1h"}) as server, Wire(server) as wire:
        assert wire.send(post(pair()) * 300).reply().status == 200
        server.process.terminate()
        deadline = time.monotonic() + 30
        while wire.send(post(pair())).reply().headers["Connection"] != "close":
            assert time.monotonic() < deadline


@pytest.mark.threaded
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_sigterm_answers_every_grpc_message_that_had_arrived(transport, identity):
    """A stream runs 1,024 at a time, and this one's replies do not fit its window until the server stops."""
    messages, calls = 4000, range(3, 603, 2)
    with serving(transport, identity, HELD) as server, Peer(server) as peer:
        peer.send(head(1, "ModelStreamInfer"), frame(DATA, 1, GOOD * messages))
        peer.send(*(head(call) + frame(DATA, call, GOOD, END_STREAM) for call in calls))
        peer.send(frame(PING, 0, bytes(8)))
        peer.wait_for(PING)
        server.process.terminate()

        data, statuses, goaways = defaultdict(bytes), [], 0
        for kind, flags, payload in peer.frames():
            if kind == DATA:
                data[peer.stream_id] += payload
            elif kind == HEADERS and flags & END_STREAM:
                statuses.append(payload["grpc-status"])
            elif kind == GOAWAY and (goaways := goaways + 1) == 2:  # the first is only a notice
                peer.send(*(frame(WINDOW_UPDATE, stream, (1 << 30).to_bytes(4)) for stream in (0, 1)))

        assert sorted(statuses) == ["0"] * len(calls) + ["14"]
        assert sum(stream.count(b"FP32") for stream in data.values()) == messages + len(calls)


def test_sigterm_answers_a_request_that_waits_behind_one_whose_client_leaves(serve):
    """The first would run for minutes, long past shutdown_timeout."""
    nodes = " ".join(f"p{i} = MatMul(x{i}, unit)  x{i + 1} = Abs(p{i})" for i in range(3000))
    slow = model_from_text(f"(float[N,512] x0) => (x3000) {{ {nodes} }}", {"unit": np.eye(512, dtype="f4")})
    no_overtaking = {"batching.max_delay": "1ms"}
    server = serve({"m": slow}, {"server.threads": 1, "server.shutdown_timeout": "20s"} | no_overtaking)
    ones = np.ones((1, 512), np.float32)

    def has_one(gauge):
        return re.search(rf"\n{gauge}{{.*}} 1\n", server.client.get("/metrics").body.decode())

    with server.connect() as leaving, server.connect() as staying:
        leaving.send_infer("m", {"x0": ones.repeat(8000, axis=0)})
        wait_until(lambda: has_one("batchd_running_requests"))
        staying.send_infer("m", {"x0": ones})
        wait_until(lambda: has_one("nv_inference_pending_request_count"))

        server.process.terminate()
        leaving.close()

        np.testing.assert_array_equal(staying.receive().checked().outputs()["x3000"], ones)
