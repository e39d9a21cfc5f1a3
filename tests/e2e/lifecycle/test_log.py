"""The log on standard error, when its reader is slow or has stalled."""

import os
import pty
import re
import resource
import signal
import socket
import subprocess
import time
import tty
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.wire import NEGATE, Wire, wait_until
from tools.harness import Server

pytestmark = pytest.mark.threaded

FILLS_THE_STREAM, FILLS_THE_QUEUE = 3000, 12_000


def socket_pair():
    return [end.detach() for end in socket.socketpair()]


def terminal():
    ends = pty.openpty()
    tty.setraw(ends[1])
    return ends


def non_blocking_pipe():
    ends = os.pipe()
    os.set_blocking(ends[1], False)
    return ends


@contextmanager
def unread_server(make_stream=os.pipe, settings=None):
    """Yields a server, and the end of its standard error that nobody reads yet."""
    ours, theirs = make_stream()
    was_blocking, popen = os.get_blocking(theirs), subprocess.Popen
    with os.fdopen(ours, "rb", buffering=0) as stream:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                subprocess, "Popen", lambda words, **files: popen(words, **files | {"stderr": theirs})
            )
            server = Server({"negate": NEGATE}, {"server.log_level": "debug"} | (settings or {}))
        try:
            assert os.get_blocking(theirs) == was_blocking
            os.close(theirs)
            yield server, stream
        finally:
            server.client.close()
            server.process.kill()
            server.process.wait()


def provoke(server, count):
    """Each request makes a numbered line of over 130 bytes."""
    with Wire(server) as wire:
        for first in range(0, count, 100):
            wire.send(
                b"".join(b"GET /v2/models/%0100d HTTP/1.1\r\n\r\n" % i for i in range(first, first + 100))
            )
            assert {wire.reply().status for _ in range(100)} == {404}


def numbers_in(log):
    return [int(number) for number in re.findall(rb"^debug: answered 404: \D*(\d{100})\D*$", log, re.M)]


def lost_lines(server):
    return int(re.search(rb"^batchd_log_lost_lines_total (\d+)", server.client.get("/metrics").body, re.M)[1])


@pytest.mark.parametrize("make_stream", [os.pipe, socket_pair, terminal, non_blocking_pipe])
def test_a_stalled_reader_holds_up_no_request_reload_or_exit(make_stream):
    with unread_server(make_stream) as (server, _):
        provoke(server, FILLS_THE_STREAM)
        models = server.folder / "models"
        (models / "added").mkdir()
        (models / "added/model.onnx").write_bytes(NEGATE.SerializeToString())

        server.process.send_signal(signal.SIGHUP)

        wait_until(lambda: server.client.get("/v2/models/added/ready").status == 200)
        server.stop()


def test_dropped_lines_are_counted_and_reported_once_the_reader_is_back():
    with unread_server() as (server, stream):
        provoke(server, FILLS_THE_QUEUE)
        lost, log = lost_lines(server), b""

        while not (report := re.search(rb"warning: the log has lost (\d+) lines", log[-200:])):
            log += stream.read(1 << 20)

        kept = numbers_in(log)
        assert kept == list(range(len(kept)))
        assert 0 < lost == int(report[1]) == FILLS_THE_QUEUE - len(kept)


def test_a_reader_that_keeps_up_loses_nothing():
    with ThreadPoolExecutor() as pool, unread_server() as (server, stream):
        log = pool.submit(stream.readall)
        provoke(server, FILLS_THE_QUEUE)
        server.stop()
        assert numbers_in(log.result()) == list(range(FILLS_THE_QUEUE))


@pytest.mark.parametrize(
    ("number", "settings", "status"),
    [
        (signal.SIGTERM, {}, 0),
        (signal.SIGTERM, {"server.shutdown_timeout": "0s"}, 0),
        (signal.SIGABRT, {}, -signal.SIGABRT),
    ],
    ids=["exit", "hurried exit", "crash"],
)
def test_a_late_reader_gets_the_last_lines(number, settings, status):
    with unread_server(settings=settings) as (server, stream):
        resource.prlimit(server.process.pid, resource.RLIMIT_CORE, (0, 0))
        provoke(server, FILLS_THE_STREAM)

        server.process.send_signal(number)
        time.sleep(0.3)

        assert numbers_in(stream.readall()) == list(range(FILLS_THE_STREAM))
        assert server.process.wait(30) == status


def test_a_reader_that_has_gone_costs_only_the_lines():
    with unread_server() as (server, stream):
        stream.close()
        provoke(server, 100)
        wait_until(lambda: lost_lines(server) >= 100)
        server.stop()
