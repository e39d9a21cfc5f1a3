"""Connections that idle or leave, over HTTP and gRPC, plain and TLS."""

import os
import re
import resource
import socket
import ssl
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import hpack
import numpy as np
import pytest
from secure import Guarded, issue
from test_grpc_frames import (
    DATA,
    ECHO,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    GOOD,
    HEADERS,
    PREFACE,
    SETTINGS,
    WINDOW_UPDATE,
    Peer,
    frame,
)
from test_grpc_frames import head as grpc_head
from wire import NEGATE, Wire, ask_zeros, pair, post, wait_until

from tools.harness import normal
from tools.harness.client import TIMEOUT_SECONDS, connect
from tools.harness.grpc import SERVICE, framed, infer_request

GREETING = PREFACE + frame(SETTINGS) + frame(SETTINGS, flags=1)
IDLE_IN_TLS = int(os.environ.get("IDLE_CONNECTIONS", "600"))
SMALL = {"http": post(pair()), "grpc": GREETING + grpc_head() + frame(DATA, 1, GOOD, END_STREAM)}


@pytest.fixture(params=["plain", "tls"])
def identity(request, tmp_path, monkeypatch):
    if request.param == "plain":
        return None
    made = issue(tmp_path, "server")
    monkeypatch.setenv("SSL_CERT_FILE", str(made.certificate))
    return made


def holdings(server):
    page = server.client.get("/metrics").body
    gauges = re.findall(rb"^batchd_(?:work_memory|allocator_live)_bytes (\d+)", page, re.M)
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())), *map(int, gauges)


def ask_for_much(protocol):
    """More than the sockets' buffers hold."""
    if protocol == "http":
        return ask_zeros(4_000_000)
    request = framed(infer_request("zeros", {"size": np.array([4_000_000])}).SerializeToString())
    windows = b"".join(frame(WINDOW_UPDATE, stream, (1 << 30).to_bytes(4)) for stream in (0, 1))
    return GREETING + grpc_head() + frame(DATA, 1, request, END_STREAM) + windows


def client_hello():
    outgoing = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        ssl.create_default_context().wrap_bio(
            ssl.MemoryBIO(), outgoing, server_hostname="localhost"
        ).do_handshake()
    return outgoing.read()


def take(client, size):
    with client.makefile("rb") as stream:
        return len(stream.read(size)) == size


def leave(address, sent, is_reset, awaited=0):
    with connect(address) as client:
        client.sendall(sent)
        take(client, awaited)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", is_reset, 0))


@pytest.mark.threaded
@pytest.mark.parametrize("protocol", SMALL)
def test_clients_that_leave_at_any_stage_or_never_read_leak_nothing(identity, protocol):
    """The sanitizers' run also finds what the gauges do not count."""
    small, much, hello = SMALL[protocol], ask_for_much(protocol), client_hello()
    with Guarded(identity, settings={"server.client_timeout": "1s", "server.access_log": "json"}) as server:
        before = holdings(server)
        for is_reset in False, True:
            for size in [*range(0, len(small), 9), len(small)]:
                leave(server.address, small[:size], is_reset)
            for sent in hello[:1], hello[:99], hello, hello + b"\x17\x03\x03\0\x01x", b"\x16" * 99:
                leave(server.port, sent, is_reset)
            leave(server.port, hello, is_reset, awaited=1)
            leave(server.address, much, is_reset)
            leave(server.address, much, is_reset, awaited=100_000)
        with connect(server.address) as deaf:
            deaf.sendall(much)
            assert take(deaf, 100_000)
            wait_until(lambda: holdings(server)[:2] == before[:2])
        assert holdings(server)[2] < before[2] + 500  # the plans of two shapes; no buffer is as small


def wakings(server):
    tasks = Path(f"/proc/{server.process.pid}/task").glob("*/status")
    return sum(
        int(count) for task in tasks for count in re.findall(r"ctxt_switches:\s+(\d+)", task.read_text())
    )


def open_idle(server, protocol, count, stack, together=1):
    """Each has had one answer. `together` of them begin their handshakes before any goes on."""
    context = ssl.create_default_context() if server.address != server.port else None

    def begin():
        client = stack.enter_context(connect(server.port))
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if not context:
            return client
        client.setblocking(False)
        client = context.wrap_socket(client, server_hostname="localhost", do_handshake_on_connect=False)
        with suppress(ssl.SSLWantReadError):
            stack.enter_context(client).do_handshake()
        client.settimeout(TIMEOUT_SECONDS)
        return client

    for _ in range(count // together):
        for client in [begin() for _ in range(together)]:
            client.sendall(SMALL[protocol])
            received = b""
            while b"FP32" not in received:
                received += (more := client.recv(4096))
                assert more


def sleeps_for_a_second(server):
    before = wakings(server)
    time.sleep(1)
    return wakings(server) == before


def weigh_idle(identity, protocol, count, together=1):
    """The server's resident bytes, and those of each connection, once it uses no CPU."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Guarded(identity, settings={"server.client_timeout": "10m"}) as server, ExitStack() as stack:
        open_idle(server, protocol, 1, stack)
        before = server.resident_bytes()
        open_idle(server, protocol, count, stack, together)
        wait_until(lambda: sleeps_for_a_second(server))
        total, peak = server.resident_bytes(), server.resident_bytes("VmHWM")
    each = (total - before) / count
    print(f"{count} connections: {total / 1e6:.0f} MB, {each / 1e3:.1f} kB each, peak {peak / 1e6:.0f} MB")
    return total, each


@pytest.mark.heavy
@pytest.mark.parametrize("protocol", SMALL)
def test_idle_connections_take_little_memory_and_no_cpu(identity, protocol):
    """Handshakes are slow, so TLS gets fewer unless $IDLE_CONNECTIONS says otherwise."""
    total, each = weigh_idle(identity, protocol, IDLE_IN_TLS if identity else 10_000)
    assert each < {"http": 9.5e3, "grpc": 11.5e3}[protocol] if identity else total < 100e6


@pytest.mark.heavy
@pytest.mark.parametrize("identity", ["tls"], indirect=True)
def test_idle_connections_give_back_what_a_rush_of_handshakes_took(identity):
    """During them, each takes over 40 kB."""
    _, each = weigh_idle(identity, "http", IDLE_IN_TLS, together=IDLE_IN_TLS)
    assert each < 25e3


def test_a_grpc_connection_loses_nothing_by_resting(serve):
    """It remembers its header table, its windows and half a frame."""
    large = framed(infer_request("echo", {"x": normal(5000)}).SerializeToString())
    encoder = hpack.Encoder()
    fields = hpack.Decoder().decode(grpc_head()[9:])
    with Peer(serve(ECHO)) as peer:
        for stream in 1, 3, 5:
            block = encoder.encode([tuple(field) for field in fields])
            call = frame(HEADERS, stream, block, END_HEADERS) + frame(DATA, stream, large, END_STREAM)
            peer.send(call[:stream])
            time.sleep(0.4)
            peer.send(call[stream:])
            assert peer.status() == "0 "


def test_a_grpc_client_past_max_connections_is_unavailable(serve):
    server = serve(ECHO, {"server.max_connections": 1})
    wait_until(lambda: server.client.get("/v2").status == 200)
    with grpc.insecure_channel(server.address) as channel, pytest.raises(grpc.RpcError, match="UNAVAILABLE"):
        channel.unary_unary(SERVICE + "ServerLive")(b"")


def test_a_connection_has_at_most_1024_calls(serve):
    with Peer(serve(ECHO)) as peer:
        peer.send(*(grpc_head(2 * i + 1) for i in range(1024)), frame(DATA, 2047, GOOD, END_STREAM))
        assert peer.status() == "0 "
        peer.send(grpc_head(2049), grpc_head(2051))
        assert b"max concurrent streams" in peer.wait_for(GOAWAY)


def test_a_full_queue_is_unavailable_in_grpc(serve):
    with Peer(
        serve(ECHO, {"batching.queue_limit": 1, "batching.max_delay": "100s", "batching.max_batch_size": 99})
    ) as peer:
        peer.send(*(grpc_head(stream) + frame(DATA, stream, GOOD, END_STREAM) for stream in (1, 3)))
        assert peer.status().startswith("14 Exceeds maximum queue size")


def nested(depth):
    return post(pair()[:-1] + b', "a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}")


def control(size):
    return b"POST /v2/repository/index HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % size + b"{}".ljust(size)


def long_head(size):
    return b"GET /v2 HTTP/1.1\r\nA: " + b"x" * (size - len("/v2A")) + b"\r\n\r\n"


@pytest.mark.parametrize(
    ("message", "limit", "status"), [(nested, 64, 400), (control, 64 << 10, 413), (long_head, 32 << 10, 431)]
)
def test_the_fixed_limits_are_where_the_docs_put_them(serve, message, limit, status):
    with Wire(serve({"negate": NEGATE}), message(limit) + message(limit + 1)) as wire:
        assert [wire.reply().status, wire.reply().status] == [200, status]
