"""Connections that idle or leave, over HTTP and gRPC, plain and TLS."""

import os
import re
import resource
import selectors
import socket
import ssl
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import grpc
import numpy as np
import pytest

from support.http2 import ECHO, GOOD, Peer
from support.http2 import head as grpc_head
from support.pipelines import DATA, END_STREAM, GOAWAY, PREFACE, SETTINGS, WINDOW_UPDATE, frame
from support.secure import Guarded, issue
from support.wire import NEGATE, Wire, ask_zeros, pair, post, wait_until
from tools.harness.client import connect
from tools.harness.grpc import SERVICE, framed, infer_request

GREETING = PREFACE + frame(SETTINGS) + frame(SETTINGS, flags=1)
IDLE_COUNT = int(os.environ.get("IDLE_CONNECTIONS", "300"))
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


def open_connections(server):
    return sum(
        map(int, re.findall(rb"^batchd_connections\S+ (\d+)", server.client.get("/metrics").body, re.M))
    )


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
        wait_until(lambda: open_connections(server) == 1)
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
        # libuv closes a socket a little before it lets its buffers go. 500 is for the plans of two shapes.
        wait_until(lambda: holdings(server)[2] < before[2] + 500)


def wakings(server):
    tasks = Path(f"/proc/{server.process.pid}/task").glob("*/status")
    return sum(
        int(count) for task in tasks for count in re.findall(r"ctxt_switches:\s+(\d+)", task.read_text())
    )


def open_idle(server, protocol, count, stack):
    """Each has had one answer."""
    context = ssl.create_default_context() if server.address != server.port else None
    for _ in range(count):
        client = stack.enter_context(connect(server.port))
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if context:
            client = stack.enter_context(context.wrap_socket(client, server_hostname="localhost"))
        client.sendall(SMALL[protocol])
        received = b""
        while b"FP32" not in received:
            received += (more := client.recv(4096))
            assert more


def sleeps_for_a_second(server):
    before = wakings(server)
    time.sleep(1)
    return wakings(server) == before


@pytest.fixture
def many_files():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@pytest.mark.heavy
@pytest.mark.usefixtures("many_files")
@pytest.mark.parametrize("protocol", SMALL)
@pytest.mark.slow
def test_idle_connections_take_no_cpu_and_no_more_memory_than_is_set_aside(identity, protocol):
    """The bounds are what max_connections = auto allows, less the kernel's part and a handshake's."""
    with Guarded(identity, settings={"server.client_timeout": "1h"}) as server, ExitStack() as stack:
        open_idle(server, protocol, 1, stack)
        before = server.resident_bytes()
        open_idle(server, protocol, IDLE_COUNT, stack)
        wait_until(lambda: sleeps_for_a_second(server))
        total = server.resident_bytes()
    each = (total - before) / IDLE_COUNT
    print(f"{IDLE_COUNT} connections: {total / 1e6:.0f} MB, {each / 1e3:.1f} kB each")
    assert each < (70 if identity else 36) << 10


def begin_handshakes(server, count, stack):
    """The clients send their hellos, and nothing more."""
    hello, clients = client_hello(), [stack.enter_context(connect(server.port)) for _ in range(count)]
    for client in clients:
        client.sendall(hello)
    return clients


def answered(clients):
    with selectors.DefaultSelector() as selector:
        for client in clients:
            selector.register(client, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(0)]


@pytest.mark.parametrize("identity", ["tls"], indirect=True)
def test_handshakes_past_the_limit_wait_for_a_slot(identity):
    settings = {"server.loops": 1, "server.max_connections": 80, "server.client_timeout": "1h"}
    with Guarded(identity, settings=settings) as server, ExitStack() as stack:
        clients = begin_handshakes(server, 35, stack)
        clients.pop().close()  # one may leave the line
        for expected in 10, 10, 10, 4:
            wait_until(lambda least=expected: len(answered(clients)) >= least)
            server.client.get("/v2")  # time to answer more, if it were going to
            served = answered(clients)
            assert len(served) == expected
            for client in served:
                clients.remove(client)
                client.close()


@pytest.mark.parametrize("identity", ["tls"], indirect=True)
def test_stalled_handshakes_give_way_to_clients_that_wait(identity):
    """They lose their slots after 1 s, and not when client_timeout has passed."""
    settings = {"server.loops": 1, "server.max_connections": 64, "server.client_timeout": "20s"}
    with Guarded(identity, settings=settings) as server, ExitStack() as stack:
        clients = begin_handshakes(server, 8, stack)
        wait_until(lambda: len(answered(clients)) == 8)
        start = time.monotonic()
        with Wire(server, post(pair())) as wire:
            assert wire.reply().status == 200
        assert time.monotonic() - start < 15


@pytest.mark.heavy
@pytest.mark.usefixtures("many_files")
@pytest.mark.parametrize("identity", ["tls"], indirect=True)
@pytest.mark.slow
def test_a_rush_of_handshakes_takes_bounded_memory(identity):
    """Each of the 100 that run takes over 40 kB."""
    settings = {"server.max_connections": 800, "server.client_timeout": "1h"}
    with Guarded(identity, settings=settings) as server, ExitStack() as stack:
        open_idle(server, "http", 1, stack)
        before = server.resident_bytes()
        begin_handshakes(server, 790, stack)
        wait_until(lambda: sleeps_for_a_second(server))
        assert server.resident_bytes() - before < 790 * 20e3


@pytest.mark.heavy
@pytest.mark.usefixtures("many_files")
def test_max_connections_follows_the_memory(identity):
    """Connections get an eighth of what the process has left."""
    prefix = ["sh", "-c", 'ulimit -d 524288 && exec "$@"', "sh"]
    settings = {"server.log_level": "debug", "server.threads": 1}
    with Guarded(identity, settings=settings, prefix=prefix) as server, ExitStack() as stack:
        limit = int(re.search(r"max_connections is (\d+)", server.log)[1])
        assert 64 << 20 < limit * 8 * ((80 if identity else 40) << 10) < 512 << 20
        server.client.get("/v2")
        for _ in range(limit - 1):
            stack.enter_context(connect(server.port))
        with Wire(server) as extra:
            assert "max_connections" in extra.reply().json()["error"]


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
