"""The access log."""

import json
import os
import re
from datetime import UTC, datetime

import grpc
import pytest

from support.secure import Guarded
from support.wire import HEALTH, IN_PAIRS, Wire, pair, post, queued, wait_until
from tools.harness import normal
from tools.harness.grpc import SERVICE, infer_request

FIELDS = ["time", "client", "protocol", "method", "path", "model", "status", "received", "sent", "ms"]
VALUE = r'"(?:[^"\\]|\\.)*"|\S+'


def parse_text(line):
    values = [json.loads(word) if i > 3 else word for i, word in enumerate(re.findall(VALUE, line))]
    return dict(zip(FIELDS, values, strict=True))


def entries(server, count):
    """All lines that follow that of the first request for /start."""

    def lines():
        return (server.folder / "log").read_text().partition('/start"')[2].splitlines()[1:]

    wait_until(lambda: len(lines()) >= count)
    assert len(lines()) == count
    return [json.loads(line) if server.is_json else parse_text(line) for line in lines()]


@pytest.fixture(params=["text", "json"])
def server(request):
    pairs = {key.replace("batching", "model.negate"): value for key, value in IN_PAIRS.items()}
    in_order = {"server.access_log": request.param, "server.loops": 1}
    with Guarded(settings=in_order | pairs) as running:
        running.is_json = request.param == "json"
        running.client.get("/start")
        yield running


def test_http_requests_get_a_line_each(server):
    with Wire(server, post(pair()) * 2 + b"HEAD /v2?secret HTTP/1.1\r\n\r\n\x00") as wire:
        size, client = len(wire.reply().body), "{}:{}".format(*wire.socket.getsockname())
        first, _, third, garbage = entries(server, 4)

    assert list(first) == FIELDS
    assert abs(datetime.fromisoformat(first["time"]) - datetime.now(UTC)).total_seconds() < 60
    assert 0 < first["ms"] < 60_000
    expected = [client, "http", "POST", "/v2/models/negate/infer", "negate", 200, len(pair()), size]
    assert list(first.values())[1:-1] == expected
    assert list(third.values())[3:-1] == ["HEAD", "/v2", "", 200, 0, 0]
    assert list(garbage.values())[3:7] == ["-", "", "", 400]


def test_grpc_calls_get_a_line_each(server):
    request = infer_request("echo", {"x": normal(3)}).SerializeToString()
    with grpc.insecure_channel(server.local) as channel:
        replies = list(channel.stream_stream(SERVICE + "ModelStreamInfer")(iter([request] * 2)))
        with pytest.raises(grpc.RpcError):
            channel.unary_unary("/none")(b"")
    stream, unknown = entries(server, 2)

    sizes = [2 * (5 + len(request)), 2 * (5 + len(replies[0]))]
    assert list(stream.values())[1:-1] == [
        "unix",
        "grpc",
        "POST",
        SERVICE + "ModelStreamInfer",
        "echo",
        0,
        *sizes,
    ]
    assert (unknown["path"], unknown["status"]) == ("/none", 12)


def test_a_client_that_left_is_still_named(server):
    wire = queued(server, post(pair()))
    client = "{}:{}".format(*wire.socket.getsockname())
    wire.reset()
    _, left = entries(server, 2)
    assert (left["client"], left["status"]) == (client, 499)


def test_clients_text_stays_text(server):
    server.client.get("/v2/models/a%0A%22%5C%20%1B%7F%C2%9B%FF%00%E6%9D%B1")
    server.client.get("/v2/models/" + "%01" * 5000)
    odd, long = entries(server, 2)
    assert odd["model"] == 'a\n"\\ \x1b\x7f\x9b\ufffd\0東'
    assert (long["model"], len(long["path"])) == ("\x01" * 256, 256)
    assert server.log.replace("\n", "").isprintable()


def test_a_burst_loses_no_line(server):
    with Wire(server, HEALTH * 1000):
        assert {entry["status"] for entry in entries(server, 1000)} == {200}


def test_it_is_off_by_default():
    with Guarded() as server:
        server.client.get("/start")
        server.stop()
        assert "/start" not in server.log


def test_a_full_disk_is_one_warning_and_no_failed_request():
    prefix = ["sh", "-c", 'exec "$@" >/dev/full', "sh"]
    with Guarded(settings={"server.access_log": "json"}, prefix=prefix) as server:
        assert {server.client.get("/v2").status for _ in range(5)} == {200}
        server.stop()
        assert server.log.count("the access log is losing lines: No space") == 1


@pytest.fixture
def unread(tmp_path):
    """A server whose access log goes to a pipe, and the end that nobody reads yet."""
    os.mkfifo(tmp_path / "pipe")
    prefix = ["sh", "-c", 'exec "$@" >"$0"', tmp_path / "pipe"]
    with (
        os.fdopen(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as pipe,
        Guarded(settings={"server.access_log": "json"}, prefix=prefix) as server,
    ):
        yield server, pipe


def ask_numbered(server, count):
    """Each makes a line of some 400 bytes."""
    with Wire(server) as wire:
        for first in range(0, count, 100):
            wire.send(b"".join(b"GET /%0250d HTTP/1.1\r\n\r\n" % i for i in range(first, first + 100)))
            assert {wire.reply().status for _ in range(100)} == {404}


def numbers_in(lines):
    paths = [json.loads(line)["path"] for line in lines.splitlines()]
    return [int(path[1:]) for path in paths if path.startswith("/0")]


def test_a_stalled_reader_holds_up_no_request_and_is_told_what_it_lost(unread):
    server, pipe = unread
    ask_numbered(server, 4000)
    lines = bytearray()

    wait_until(lambda: lines.extend(pipe.read() or b"") or "has lost" in server.log)

    kept = numbers_in(lines + (pipe.read() or b""))
    assert kept == sorted(set(kept))
    assert 2000 < len(kept) == 4000 - int(re.search(r"has lost (\d+) lines", server.log)[1])


def test_a_late_reader_gets_the_last_lines(unread):
    server, pipe = unread
    ask_numbered(server, 1000)
    server.client.close()
    os.set_blocking(pipe.fileno(), True)

    server.process.terminate()

    assert numbers_in(pipe.read()) == list(range(1000))
    assert server.process.wait(60) == 0


def test_a_stalled_reader_does_not_stop_the_exit(unread):
    server, _ = unread
    ask_numbered(server, 1000)

    server.stop()
