"""`batchd bench`, against batchd and against a server that is not ours."""

import json
import signal
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from tools.harness import (
    BATCHD,
    assert_same_bits,
    decode_tensors,
    encode_request,
    model_from_text,
    run_batchd,
)

MODEL = model_from_text(
    "(float[N,4] x, int64[N,T] ids) => (float[N,4] y, int64[N,T] z) { y = Neg(x)  z = Neg(ids) }"
)


def request(rows=1, **options):
    inputs = {"x": np.full((rows, 4), 0.1, np.float32), "ids": np.full((rows, 2), 2**53 + 1)}
    return inputs, encode_request(inputs, binary=False, **options)[0]


def bench(address, *flags, model="m", stdin=""):
    result = run_batchd("bench", model, "--address", address, "--json", *flags, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, body=b"{}", chunked=False, close=False):
        self.send_response(status)
        self.send_header(*(("Transfer-Encoding", "chunked") if chunked else ("Content-Length", len(body))))
        if close:
            self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if chunked else body)

    def do_GET(self):
        self.reply(404)

    def do_POST(self):
        self.server.received.append(
            (self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"])))
        )
        self.server.behave(self, len(self.server.received))

    def log_message(self, *_):
        pass


@pytest.fixture
def other():
    """A server with no statistics. `behave(handler, number)` answers each request."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.address = [], f"127.0.0.1:{server.server_port}"
        server.behave = lambda handler, _: handler.reply(200)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def bench_other(other, *flags, body=None):
    return bench(
        other.address, "--request", "-", "--connections", 1, *flags, stdin=(body or request()[1]).decode()
    )


@pytest.mark.parametrize("tcp", [False, True])
@pytest.mark.parametrize("flags", [[], ["--binary"]])
def test_a_generated_request_is_sent_exactly_count_times(serve, tcp, flags):
    server = serve({"m": MODEL}, {"batching.max_batch_size": 4, "batching.max_delay": "100s"}, tcp=tcp)

    report = bench(server.address, "--count", 200, "--connections", 4, *flags)

    assert (report["requests"], report["ok"], report["statuses"]) == (200, 200, {"200": 200})
    assert report["mean_batch_size"] == 4
    assert report["throughput"] == pytest.approx(200 / report["seconds"], rel=0.01)
    latency = report["latency_ms"]
    assert (
        0 < latency["p50"] <= latency["p90"] <= latency["p99"] <= latency["max"] <= 1000 * report["seconds"]
    )
    assert server.client.stats("m")["inference_count"] == 200


def test_it_shows_progress_and_then_a_table(serve):
    server = serve({"m": MODEL})

    result = run_batchd(
        "bench", "m", "--address", server.address, "--rate", 50, "--duration", "1.3s", "--warmup", "50ms"
    )

    assert result.returncode == 0
    assert "measuring: 1." in result.stderr
    for text in ["status 200", "Throughput", "Mean batch size", "p99"]:
        assert text in result.stdout


def test_a_generated_request_has_its_floats_as_python_writes_them(other, monkeypatch):
    metadata = json.dumps({"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 8]}]}).encode()
    monkeypatch.setattr(
        Handler, "do_GET", lambda self: self.reply(404 if "stats" in self.path else 200, metadata)
    )

    bench(other.address, "--count", 1, "--warmup", 0)

    body = other.received[0][2]
    assert json.dumps(np.float32(json.loads(body)["inputs"][0]["data"]).tolist()).encode() in body


def test_requests_from_files_go_in_turn_as_they_stand(other, tmp_path):
    bodies = [request(rows)[1] for rows in (1, 2, 3, 4)]
    (tmp_path / "lines").write_bytes(b"\xef\xbb\xbf" + b"\r\n".join(bodies[:2]))
    (tmp_path / "list").write_bytes(b"[" + b", ".join(bodies[2:]) + b"]\n")
    files = ["--request", tmp_path / "lines", "--request", tmp_path / "list"]

    report = bench(other.address, *files, "--count", 8, "--connections", 1, model="a b")

    assert [body for _, _, body in other.received] == bodies * 2
    assert other.received[0][0] == "/v2/models/a%20b/infer"
    assert report["mean_batch_size"] is None


def test_binary_keeps_every_value_and_the_rest_of_the_envelope(other):
    inputs, body = request(3, outputs=["z"], priority=2)

    bench_other(other, "--binary", "--count", 1, body=body)

    _, headers, sent = other.received[0]
    size = int(headers["Inference-Header-Content-Length"])
    envelope = json.loads(sent[:size])
    assert_same_bits(decode_tensors(envelope["inputs"], sent[size:]), inputs)
    assert len(sent) - size == 3 * (4 * 4 + 2 * 8)
    assert envelope["parameters"]["priority"] == 2
    assert envelope["outputs"] == [{"name": "z", "parameters": {"binary_data": True}}]


def test_a_request_larger_than_the_sockets_buffer_arrives_whole(serve):
    assert bench(serve({"m": MODEL}).address, "--extent", 500_000, "--binary", "--count", 4)["ok"] == 4


@pytest.mark.parametrize(("flags", "is_late"), [([], False), (["--rate", 200], True)])
@pytest.mark.alone
def test_at_a_fixed_rate_a_stall_counts_against_every_request_that_it_delays(other, flags, is_late):
    other.behave = lambda handler, number: (time.sleep(1 if number == 1 else 0), handler.reply(200))

    latency = bench_other(other, "--count", 40, *flags)["latency_ms"]

    assert latency["max"] >= 1000
    assert (latency["p50"] >= 800) == is_late


@pytest.mark.alone
def test_a_fixed_rate_is_not_exceeded_and_what_could_not_be_sent_is_reported(other):
    assert bench_other(other, "--rate", 100, "--count", 30)["seconds"] >= 0.3
    other.behave = lambda handler, _: (time.sleep(0.4), handler.reply(200))

    report = bench_other(other, "--rate", 100, "--duration", "200ms", "--warmup", 0)

    assert (report["requests"], report["unsent"]) == (1, 19)


def test_refusals_hang_ups_silence_and_nonsense_are_each_counted(other):
    def hang_up(handler):
        handler.close_connection = True

    behaviours = [
        lambda handler: handler.reply(200, chunked=True),
        lambda handler: handler.reply(503, close=True),
        hang_up,
        lambda handler: handler.wfile.write(b"nonsense\r\n\r\n"),
        lambda _: None,
        lambda handler: (handler.wfile.write(b"HTTP/1.1 100 Continue\r\n\r\n"), handler.reply(200)),
        lambda handler: (handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n{}"), hang_up(handler)),
    ]
    other.behave = lambda handler, number: behaviours[number - 1](handler)

    report = bench_other(other, "--count", len(behaviours), "--timeout", "1s")

    assert (report["statuses"], report["errors"]) == ({"200": 3, "503": 1}, 3)
    assert report["refusal_latency_ms"]["max"] > 0


@pytest.mark.parametrize("ending", ["interrupt", "server-stops"])
def test_a_run_that_is_cut_short_still_reports(serve, ending):
    server = serve({"m": MODEL})
    command = [BATCHD, "bench", "m", "--address", server.address, "--rate", "200", "--duration", "60s"]
    with subprocess.Popen([*command, "--warmup=0", "--json"], stdout=subprocess.PIPE) as process:
        while server.client.stats("m")["inference_count"] < 5:
            time.sleep(0.01)
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
        else:
            server.stop()

        assert json.loads(process.communicate(timeout=30)[0])["ok"] > 0
        assert process.returncode == 1


@pytest.mark.parametrize(
    ("flags", "stdin", "status", "message"),
    [
        (["absent"], "", 1, "404"),
        (["m", "--request", "-"], '{"inputs":[]}', 1, "is missing"),
        (["m", "--request", "-"], '{"inputs":[]} {"inputs"', 1, "request 2"),
        (["m", "--request", "-"], " ", 1, "no request"),
        (["m", "--request", "-", "--binary"], '{"inputs":[{"name":"x"}]}', 1, "datatype"),
        (["m", "--request", "/absent"], "", 1, "/absent"),
        (["m", "--address", "unix:/absent"], "", 1, "unix:/absent"),
        ([], "", 2, "one model"),
        (["m", "--rate", "0"], "", 2, "--rate"),
        (["m", "--duration", "5"], "", 2, "unit"),
        (["m", "--connections", "-1"], "", 2, "--connections"),
        (["m", "--fast"], "", 2, "--fast"),
    ],
)
def test_a_mistake_is_named(serve, flags, stdin, status, message):
    result = run_batchd("bench", "--address", serve({"m": MODEL}).address, "--count", 1, *flags, stdin=stdin)

    assert result.returncode == status
    assert message in result.stderr
