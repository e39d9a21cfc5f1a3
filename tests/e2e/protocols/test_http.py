"""HTTP/1.1 itself: framing, pipelining, limits, and clients that are slow or leave."""

import itertools
import json
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from support.wire import (
    HEALTH,
    IN_PAIRS,
    NEGATE,
    ZEROS,
    Wire,
    ask_zeros,
    data_of,
    head,
    inference_count,
    pair,
    post,
    queued,
    tensor,
    wait_until,
)
from tools.harness import InferError, Server, encode_request, model_from_text, normal

pytestmark = pytest.mark.threaded

MODELS = {"negate": NEGATE, "zeros": ZEROS}
CHUNKED = "Transfer-Encoding: chunked"


@pytest.fixture(scope="module", params=[True, False], ids=["tcp", "unix"])
def server(request):
    with Server(MODELS, {"server.max_request_size": "4MiB"}, tcp=request.param) as running:
        yield running


def chunks(body, size):
    pieces = [body[i : i + size] for i in range(0, len(body), size)]
    return (
        b"".join(b"%x;note=1\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
        + b"0\r\nTrailer: 1\r\n\r\n"
    )


def binary_post(x):
    body, headers = encode_request({"x": x})
    return post(body, *(f"{name}: {value}" for name, value in headers.items()))


def descriptor_count(server):
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


def test_pipelined_requests_are_answered_in_order(server):
    """Errors and health checks are ready at once, and a large body is decoded on another thread."""
    kinds = [lambda i: post(pair(i)), lambda _: HEALTH, lambda _: post(b"{"), lambda i: post(pair(i))]
    requests = [post(pair(0) + b" " * 100_000)] + [kinds[i % 4](i) for i in range(1, 400)]

    with Wire(server, b"".join(requests)) as wire:
        replies = [wire.reply() for _ in requests]

    assert [reply.status for reply in replies] == [200, 200, 400, 200] * 100
    assert [data_of(replies[i])[0] for i in range(400) if i % 4 in {0, 3}] == [
        -i for i in range(400) if i % 4 in {0, 3}
    ]


@pytest.mark.parametrize(
    "message",
    [post(pair()), head(CHUNKED) + chunks(pair(), 7), binary_post(np.float32([[1, 2]]))],
    ids=["plain", "chunked", "binary"],
)
def test_bytes_may_arrive_one_at_a_time(server, message):
    with Wire(server) as wire:
        if wire.socket.family != socket.AF_UNIX:
            wire.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in message:
            wire.send(bytes([byte]))
            server.client.get("/v2/health/live")  # gives the server time to read that byte by itself

        assert wire.reply().outputs()["y"].tolist() == [[-1, -2]]


@pytest.mark.parametrize("is_chunked", [False, True])
@pytest.mark.parametrize("binary", [False, True])
def test_large_bodies_arrive_whole(server, binary, is_chunked):
    x = normal(200_000 if binary else 20_000, 2)
    body, headers = encode_request({"x": x}, binary)
    lines = [f"{name}: {value}" for name, value in headers.items()]

    message = head(CHUNKED, *lines) + chunks(body, 9999) if is_chunked else post(body, *lines)
    with Wire(server, message + HEALTH) as wire:
        assert np.array_equal(wire.reply().outputs()["y"], -x)
        assert wire.reply().json() == {"live": True}


def test_continue_comes_after_earlier_replies_and_before_the_body(server):
    with Wire(server, post(pair(5)) + head(f"Content-Length: {len(pair())}", "Expect: 100-Continue")) as wire:
        assert data_of(wire.reply()) == [-5, -2]
        assert wire.reply(has_body=False).status == 100
        assert data_of(wire.send(pair()).reply()) == [-1, -2]


@pytest.mark.parametrize(
    ("message", "stays_open"),
    [
        (post(pair(), "Connection: close"), False),
        (post(pair()).replace(b"HTTP/1.1", b"HTTP/1.0"), False),
        (post(pair(), "Connection: keep-alive").replace(b"HTTP/1.1", b"HTTP/1.0"), True),
        (head(CHUNKED, "Connection: keep-alive").replace(b"1.1", b"1.0") + chunks(pair(), 9), False),
        (post(pair(), "Connection: Upgrade", "Upgrade: h2c"), True),
        (b"\r\n" + post(pair(), "X-Empty:", "content-encoding: Identity "), True),
    ],
    ids=["close", "1.0", "1.0 keep-alive", "1.0 chunked", "upgrade", "odd headers"],
)
def test_the_connection_stays_open_unless_the_client_says_otherwise(server, message, stays_open):
    with Wire(server, message + HEALTH) as wire:
        reply = wire.reply()

        assert data_of(reply) == [-1, -2]
        assert (reply.headers["Connection"] == "close") != stays_open
        assert wire.reply().status == 200 if stays_open else wire.is_closed()


FATAL = {
    "junk": (b"hello\r\n\r\n", 400, "malformed HTTP"),
    "tls": (b"\x16\x03\x01\x02\x00\x01", 400, "malformed HTTP"),
    "version": (b"GET /v2 HTTP/2.0\r\n\r\n", 505, "HTTP/1.1"),
    "two lengths": (head("Content-Length: 1", "Content-Length: 2"), 400, "Content-Length"),
    "length and chunks": (head("Content-Length: 1", CHUNKED), 400, "Content-Length"),
    "negative length": (head("Content-Length: -1"), 400, "Content-Length"),
    "space before colon": (head("Content-Length : 1"), 400, "malformed HTTP"),
    "nameless header": (head(": 1"), 400, "malformed HTTP"),
    "chunk size": (head(CHUNKED) + b"zz\r\n", 400, "chunk"),
    "junk after chunk": (head(CHUNKED) + b"1\r\n{junk\r\n0\r\n\r\n", 400, "malformed HTTP"),
    "other coding": (head("Transfer-Encoding: gzip, chunked"), 400, "Transfer-Encoding"),
    "compressed": (post(b"x", "Content-Encoding: br"), 501, "Content-Encoding"),
    "expectation": (head("Expect: miracles"), 417, "100-continue"),
    "json length": (post(b"{}", "Inference-Header-Content-Length: -2"), 400, "Inference-Header"),
    "long url": (b"GET /" + b"a" * 40_000, 414, "32768"),
    "long header": (head("X: " + "a" * 40_000), 431, "32768"),
    "many headers": (head(*["X: a"] * 20_000), 431, "32768"),
    "oversize": (head("Content-Length: 5000000"), 413, "max_request_size"),
    "oversize, expecting": (head("Content-Length: 5000000", "Expect: 100-continue"), 413, "4194304"),
    "largest length": (head(f"Content-Length: {2**64 - 1}"), 413, "max_request_size"),
    "oversize, all sent": (post(bytes(20_000_000)), 413, "max_request_size"),
    "oversize chunks": (head(CHUNKED) + chunks(bytes(5_000_000), 100_000), 413, "max_request_size"),
}


@pytest.mark.parametrize("name", FATAL)
def test_a_stream_that_cannot_go_on_gets_a_json_error_after_its_earlier_replies(server, name):
    message, status, words = FATAL[name]

    with Wire(server, post(pair()) + message) as wire:
        assert data_of(wire.reply()) == [-1, -2]
        reply = wire.reply()

        assert (reply.status, reply.headers["Content-Type"]) == (status, "application/json")
        assert words in reply.json()["error"]
        assert reply.headers["Connection"] == "close"
        assert wire.is_closed()


SMUGGLED = b"GET /v2 HTTP/1.1\r\n\r\n"
LENGTH = f"Content-Length: {len(SMUGGLED)}"
LAST_CHUNK = head(CHUNKED) + b"0\r\n"
AMBIGUOUS = {
    "folded with a space": head(" " + LENGTH),
    "folded with a tab": head("\t" + LENGTH),
    "folded into an empty value": head("A:", " " + LENGTH),
    "folded length": head("Content-Length:", f" {len(SMUGGLED)}"),
    "blank line of spaces": head(" ", LENGTH),
    "space before the first header": head().replace(b"Host: x", b" " + LENGTH.encode()),
    "bare LF after the request line": head().replace(b"1.1\r\n", b"1.1\n"),
    "bare LF in a value": head("A: b\n" + LENGTH),
    "bare LF after an empty value": head("A:\n" + LENGTH),
    "bare LF for the blank line": head()[:-2] + b"\n",
    "bare CR in a value": head("A: b\r" + LENGTH),
    "bare CR after an empty value": head("A:\rX" + LENGTH),
    "bare CR for the blank line": head()[:-1] + b"X",
    "bare LF in a chunk extension": head(CHUNKED) + b"1;a\nb\r\n{\r\n0\r\n\r\n",
    "bare LF after a chunk": head(CHUNKED) + b"1\r\n{\n0\r\n\r\n",
    "no colon": head("A", LENGTH),
    "no name": head(":", LENGTH),
    "space in a name": head("A B: c"),
    "tab before the colon": head(LENGTH.replace(":", "\t:")),
    "zero byte in a value": head("A: b\0c"),
    "folded trailer": LAST_CHUNK + b"A: b\r\n c\r\n\r\n",
    "space before the first trailer": LAST_CHUNK + b" A: b\r\n\r\n",
    "nameless trailer": LAST_CHUNK + b": b\r\n\r\n",
    "trailer without a colon": LAST_CHUNK + b"A\r\n\r\n",
    "bare LF after a trailer": LAST_CHUNK + b"A:\n\r\n",
    "length as a trailer": LAST_CHUNK + LENGTH.encode() + b"\r\n\r\n",
    "coding as a trailer": LAST_CHUNK + CHUNKED.encode() + b"\r\n\r\n",
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_lines_that_a_proxy_could_read_otherwise_get_400_wherever_they_are_split(server, name):
    message = AMBIGUOUS[name] + SMUGGLED
    for split in [0, *(i + 1 for i, byte in enumerate(AMBIGUOUS[name]) if byte in b"\r\n")]:
        with queued(server, message[:split]) as wire:
            reply = wire.send(message[split:]).reply()
            assert (reply.status, reply.headers["Connection"]) == (400, "close")
            assert "malformed HTTP" in reply.json()["error"]
            assert wire.is_closed()


@pytest.mark.parametrize("size", [1, 2, 7, 999])
def test_a_body_may_have_any_lines(server, size):
    body = b"\n \r\n\t\r" + pair() + b"\r\n \n\r"
    with Wire(server, post(body) + b"\n" + head(CHUNKED) + chunks(body, size) + HEALTH) as wire:
        assert [wire.reply().status for _ in range(3)] == [200] * 3


def test_a_reply_to_head_has_no_body(server):
    with Wire(server, HEALTH.replace(b"GET", b"HEAD") + head().replace(b"POST", b"HEAD") + HEALTH) as wire:
        answer, refusal, whole = wire.reply(has_body=False), wire.reply(has_body=False), wire.reply()

        assert (answer.status, int(answer.headers["Content-Length"])) == (200, len(whole.body))
        assert (refusal.status, refusal.headers["Allow"]) == (405, "POST")


@pytest.mark.parametrize(
    "target", ["/v2/models/negate?", "/v2/models/n%65gate/?a=/b", "http://x:1/v2/models/negate"]
)
def test_a_url_may_be_written_in_any_usual_way(server, target):
    with Wire(server, f"GET {target} HTTP/1.1\r\n\r\n".encode()) as wire:
        assert wire.reply().json()["name"] == "negate"


def test_a_reply_larger_than_the_socket_buffers_arrives_whole(server):
    with Wire(server, ask_zeros(4_000_000) + HEALTH) as wire:
        assert wire.reply().outputs()["y"].shape == (4_000_000,)
        assert wire.reply().status == 200


def test_a_client_that_does_not_read_is_no_longer_read_from(serve):
    server = serve(MODELS)
    with Wire(server) as wire:
        wire.socket.settimeout(0.5)
        with pytest.raises(TimeoutError):
            wire.send(post(pair()) * 100_000)

        assert 0 < inference_count(server, "success") < 20_000


@pytest.mark.alone
def test_slow_and_idle_clients_are_let_go(serve):
    server = serve(MODELS, {"server.client_timeout": "200ms", "server.idle_timeout": "300ms"})
    server.client.get("/v2")
    before = descriptor_count(server) - 1  # that connection goes too
    with ExitStack() as stack:
        partial = [stack.enter_context(Wire(server, data)) for data in [b"GET /v2 HT", post(pair())[:-1]]]
        idle, answered, _not_reading = (
            stack.enter_context(Wire(server, data)) for data in [b"", HEALTH, ask_zeros(4_000_000)]
        )
        assert [wire.reply().status for wire in [*partial, answered]] == [408, 408, 200]
        assert all(wire.is_closed() for wire in [*partial, answered, idle])

        wait_until(lambda: descriptor_count(server) <= before)


@pytest.mark.alone
def test_trickling_does_not_keep_a_request_alive(serve):
    server = serve(MODELS, {"server.client_timeout": "200ms"})
    with Wire(server, head("Content-Length: 1000")) as wire:
        for _ in range(8):
            wire.send(b" ")
            time.sleep(0.05)

        wire.socket.settimeout(0.1)
        assert wire.reply().status == 408


def test_a_request_in_the_queue_is_not_a_slow_client(serve):
    server = serve(
        MODELS, {"server.client_timeout": "1s", "server.idle_timeout": "1s", "batching.max_delay": "1200ms"}
    )
    with Wire(server, post(pair())) as wire:
        assert data_of(wire.reply()) == [-1, -2]


@pytest.mark.usefixtures("one_loop")  # which sees a client leave before it accepts the next
def test_connections_past_the_limit_get_503_until_one_leaves(serve):
    server = serve(MODELS, {"server.max_connections": 2})
    server.client.get("/v2")
    with queued(server, b""), Wire(server, HEALTH) as extra:
        refusal = extra.reply()

    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    assert "max_connections" in refusal.json()["error"]
    server.client.get("/v2")
    queued(server, b"").close()


def test_bodies_count_against_max_memory(serve):
    server = serve(MODELS, {"server.max_memory": "1MiB"})
    large = pair() + b" " * 600_000
    with queued(server, post(large)[:50_000]), Wire(server, post(large) + post(pair())) as wire:
        refusal = wire.reply()
        assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
        assert "max_memory" in refusal.json()["error"]
        assert data_of(wire.reply()) == [-1, -2]

    wait_until(lambda: server.client.post("/v2/models/negate/infer", large).status == 200)
    assert server.client.post("/v2/models/negate/infer", large * 2).status == 413


@pytest.mark.parametrize("sent", [0, 1, 3000])
def test_an_upload_that_stalls_holds_little_of_what_it_announced(serve, sent):
    server = serve(MODELS, {"server.max_memory": "1MiB"})
    large = pair() + b" " * 900_000
    cut = len(post(large)) - len(large) + sent
    with queued(server, post(large)[:cut]) as stalled:
        assert data_of(server.client.post("/v2/models/negate/infer", large)) == [-1, -2]
        assert data_of(stalled.send(post(large)[cut:]).reply()) == [-1, -2]


def test_a_body_that_loses_its_room_midway_gets_503_and_the_connection_carries_on(serve):
    server = serve(MODELS, {"server.max_memory": "1MiB"})
    request = post(pair() + b" " * 600_000)
    with queued(server, request[:200]) as late, queued(server, request[:50_000]):
        assert late.send(request[200:] + post(pair())).reply().status == 503
        assert data_of(late.reply()) == [-1, -2]


def test_binary_tensors_survive_each_step_of_a_growing_body(serve):
    server = serve(MODELS)
    x = np.arange(200_000, dtype=np.float32).reshape(-1, 2)
    body, headers = encode_request({"x": x})
    request = post(body, *(f"{name}: {value}" for name, value in headers.items()))
    start = len(request) - len(body)
    with Wire(server) as wire:
        for begin, end in itertools.pairwise([0, start + 5, start + 150, start + 3000, start + 40_000, None]):
            wire.send(request[begin:end])
            server.client.get("/v2/health/live")  # by now that piece has been read
        assert np.array_equal(wire.reply().outputs()["y"], -x)


def test_what_could_never_fit_max_memory_gets_413(serve):
    specks = model_from_text(
        "(int64[1] size) => (float[N] y) { y = ConstantOfShape<value = float[1] {-1.2345678e-20}>(size) }"
    )
    server = serve({"negate": NEGATE, "specks": specks}, {"server.max_memory": "1MiB"})
    widening, _ = encode_request({"x": np.zeros((80_000, 2), np.float32)}, binary=False)
    wordy = json.dumps({"inputs": [tensor([120_000], None, "INT64", "size")]}).encode()

    for model, body, words in [("negate", widening, "its tensors"), ("specks", wordy, "the reply")]:
        with pytest.raises(InferError, match=f"413: .*{words} .*max_memory"):
            server.client.post(f"/v2/models/{model}/infer", body).checked()


@pytest.mark.parametrize("padding", [0, 100_000], ids=["small", "large"])
def test_a_full_queue_answers_503_with_retry_after(serve, padding):
    server = serve(MODELS, {"batching.max_delay": "100s", "batching.queue_limit": 1, "server.threads": 1})
    with queued(server, post(pair())):
        refusal = server.client.post("/v2/models/negate/infer", pair() + b" " * padding)

    assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
    assert "Exceeds maximum queue size" in refusal.json()["error"]


def test_a_request_past_its_timeout_is_refused_and_never_run(serve):
    server = serve(MODELS, IN_PAIRS)

    reply = server.client.post("/v2/models/negate/infer", pair(parameters={"timeout": 1000}))

    assert reply.status == 503
    assert "Request timeout expired" in reply.json()["error"]
    assert server.client.stats("negate")["execution_count"] == 0


@pytest.mark.parametrize(
    "leave",
    [Wire.close, Wire.reset, lambda wire: wire.socket.shutdown(socket.SHUT_WR)],
    ids=["fin", "reset", "half"],
)
def test_queued_work_is_dropped_when_its_client_leaves(serve, leave):
    server = serve(MODELS, IN_PAIRS, tcp=True)
    with queued(server, post(pair())) as wire:
        leave(wire)
        wait_until(lambda: inference_count(server, "fail") == 1)

    assert server.client.stats("negate")["execution_count"] == 0


def test_clients_that_leave_at_any_stage_leak_nothing(serve):
    settings = {"server.max_memory": "64MiB", "model.negate.max_delay": "2ms"}
    server = serve(MODELS, settings, tcp=True)
    server.client.post("/v2/models/negate/infer", pair() + b" " * 100_000)
    before = descriptor_count(server)
    whole = post(pair())
    stages = [b"", whole[:20], whole[:-5], whole, whole * 200, post(pair() + b" " * 100_000), ask_zeros(10)]

    for turn in range(30):
        for stage in stages:
            (Wire.reset if turn % 2 else Wire.close)(Wire(server, stage))
    for leave in [Wire.close, Wire.reset]:
        wire = Wire(server, ask_zeros(2_000_000))
        wire.stream.read(1)
        leave(wire)

    wait_until(lambda: descriptor_count(server) <= before)

    def whole_budget_is_free():
        with Wire(server, head(f"Content-Length: {64 << 20}", "Expect: 100-continue")) as probe:
            return probe.reply(has_body=False).status == 100

    wait_until(whole_budget_is_free)
    assert data_of(server.client.post("/v2/models/negate/infer", pair())) == [-1, -2]
