"""Connections that idle or leave, over HTTP and gRPC, plain and TLS."""

import re
import resource
import socket
import ssl
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import pytest
from secure import Guarded, issue
from test_grpc_frames import DATA, END_STREAM, GOOD, PREFACE, SETTINGS, WINDOW_UPDATE, frame
from test_grpc_frames import head as grpc_head
from wire import ask_zeros, pair, post, wait_until

from tools.harness.client import connect
from tools.harness.grpc import framed, infer_request

GREETING = PREFACE + frame(SETTINGS) + frame(SETTINGS, flags=1)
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


def leave(address, sent, is_reset, awaited=0):
    with connect(address) as client:
        client.sendall(sent)
        while awaited > 0:
            awaited -= len(client.recv(awaited)) or awaited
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
            wait_until(lambda: holdings(server)[1] > 1 << 20)
            wait_until(lambda: holdings(server)[:2] == before[:2])
        assert holdings(server)[2] < before[2] + 500  # the plans of two shapes; no buffer is as small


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


@pytest.mark.heavy
@pytest.mark.parametrize("protocol", SMALL)
def test_ten_thousand_idle_connections_take_under_100_mb_and_no_cpu(identity, protocol):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Guarded(identity) as server, ExitStack() as stack:
        open_idle(server, protocol, 10_000, stack)
        print(server.resident_bytes())
        assert server.resident_bytes() < 100e6

        def sleeps_for_a_second():
            before = wakings(server)
            time.sleep(1)
            return wakings(server) == before

        wait_until(sleeps_for_a_second)
