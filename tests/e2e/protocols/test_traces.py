"""Spans as a collector gets them. A server sends its last ones as it stops, so most tests look after that."""

import json
import re
import socket
import time
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc as triton
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from support import SUPPORT, sequences
from support.collector import Collector, attributes
from support.ensembles import chain
from support.repositories import REQUEST, adder, lay_out
from support.wire import NEGATE, Wire, pair, post, tensor, wait_until
from tools.harness import run_batchd

pytestmark = pytest.mark.threaded

PARENT = "00f067aa0ba902b7"
STAGES = ["decode", "queue", "batch", "encode"]


def trace_id(number):
    return f"ab{number:030x}"


def header(number, flags="01"):
    return {"traceparent": f"00-{trace_id(number)}-{PARENT}-{flags}"}


def ask(server, headers, body=None, model="negate"):
    return server.client.post(f"/v2/models/{model}/infer", body or pair(), headers)


def spans_counted(server, outcome):
    page = server.client.get("/metrics").body.decode()
    return int(re.search(rf"^batchd_spans_{outcome}_total (\d+)", page, re.MULTILINE)[1])


def check_tree(spans, name, stages):
    request, *children = spans
    assert (request.name, request.kind) == (name, Span.SPAN_KIND_SERVER)
    assert [child.name for child in children] == stages
    assert all(child.parent_span_id == request.span_id for child in children)
    assert len({span.span_id for span in spans if len(span.span_id) == 8}) == len(spans)
    times = [time for child in children for time in (child.start_time_unix_nano, child.end_time_unix_nano)]
    times = [request.start_time_unix_nano, *times, request.end_time_unix_nano]
    assert times == sorted(times)
    return request


@pytest.fixture
def collector():
    with Collector() as started:
        yield started


@pytest.fixture
def traced(collector, serve):
    def start(models=None, settings=None, **options):
        endpoint = {"server.otlp_endpoint": collector.url}
        return serve(models or {"negate": NEGATE}, endpoint | (settings or {}), **options)

    return start


def test_a_request_joins_its_callers_trace_with_a_span_for_each_stage(collector, traced):
    server = traced(settings={"batching.max_delay": "30ms", "batching.max_batch_size": 8})
    before = time.time_ns()

    ask(server, header(1)).checked()

    after = time.time_ns()
    wait_until(lambda: spans_counted(server, "sent") == 5)
    spans = collector.traces()[trace_id(1)]
    request = check_tree(spans, "infer negate", STAGES)
    assert request.parent_span_id.hex() == PARENT
    assert before - 10**9 < request.start_time_unix_nano < after + 10**9
    assert attributes(request) == {
        "batchd.model": "negate",
        "batchd.model_version": "1",
        "http.response.status_code": 200,
    }
    assert spans[2].end_time_unix_nano - spans[2].start_time_unix_nano > 20e6
    assert attributes(spans[3]) == {"batchd.batch_members": 1}
    assert attributes(next(collector.resources()).resource)["service.name"] == "batchd"
    path, headers, _ = collector.posts[0]
    assert (path, headers["Content-Type"]) == ("/v1/traces", "application/x-protobuf")


def test_an_ensembles_steps_are_one_span(collector, traced, tmp_path):
    server = traced(lay_out(tmp_path, {"one.onnx": adder(1), "e/config.pbtxt": chain("one", "one")}))

    ask(server, header(1), REQUEST, "e").checked()
    server.stop()

    check_tree(collector.traces()[trace_id(1)], "infer e", ["decode", "batch", "encode"])


def test_each_message_of_grpc_is_a_request(collector, traced):
    server = traced(tcp=True)
    inputs = [triton.InferInput("x", [1, 2], "FP32").set_data_from_numpy(np.ones((1, 2), np.float32))]

    with triton.InferenceServerClient(server.address) as client:
        client.infer("negate", inputs, headers=header(1))
        client.infer("negate", inputs, headers=header(2, "00"))
        client.start_stream(lambda **_: None, headers=header(3))
        for _ in range(2):
            client.async_stream_infer("negate", inputs)
        client.stop_stream()
    server.stop()

    traces = collector.traces()
    assert traces.keys() == {trace_id(1), trace_id(3)}
    assert attributes(check_tree(traces[trace_id(1)], "infer negate", STAGES))["rpc.system"] == "grpc"
    assert [span.name for span in traces[trace_id(3)]] == ["infer negate", *STAGES] * 2


def test_only_a_well_formed_and_sampled_parent_is_joined(collector, traced):
    joined = ["00-{}-{}-01", "00-{}-{}-03", " \t00-{}-{}-01 ", "cc-{}-{}-01", "cc-{}-{}-01-later"]
    ignored = [
        "00-{}-{}-00",
        "00-{}-{}-02",
        "ff-{}-{}-01",
        "00-{}-{}-01-",
        "cc-{}-{}-01.",
        "00-{}-{}-1",
        "{}",
    ]
    ignored += ["00-{}-{}-0B", "00-{}-00F067AA0BA902B7-01", "00-{}-0000000000000000-01", "00_{}_{}_01", ""]
    ignored += ["0-{}-{}-01", "00-{}0-{}-01", "00-{0}-{1}-01\r\nTraceParent: 00-{0}-{1}-01"]
    ignored += [f"00-{'0' * 32}-{PARENT}-01"]
    server = traced()

    for number, form in enumerate(joined + ignored):
        with Wire(server, post(pair(), "TraceParent: " + form.format(trace_id(number), PARENT))) as wire:
            assert wire.reply().status == 200
    server.stop()

    traces = collector.traces()
    assert {key for key in traces if traces[key][0].parent_span_id} == set(map(trace_id, range(len(joined))))
    assert len(traces) > len(joined), "a malformed parent counts as none"


def test_without_a_parent_one_request_a_second_starts_a_trace(collector, traced):
    server, start = traced(), time.monotonic()

    for _ in range(200):
        ask(server, {}).checked()

    seconds = time.monotonic() - start
    server.stop()
    traces = collector.traces()
    assert 1 <= len(traces) <= 1 + seconds
    for key, spans in traces.items():
        assert int(key, 16) and check_tree(spans, "infer negate", STAGES).parent_span_id == b""


def test_texts_and_cache_hits_show_as_counts(collector, traced):
    server = traced(SUPPORT / "text_tasks/encoder", {"model.encoder.response_cache": "1MiB"})

    for number in (1, 2):
        server.client.post("/v1/embeddings", {"input": ["secret", "a b"]}, header(number)).checked()
    server.stop()

    traces = collector.traces()
    assert attributes(check_tree(traces[trace_id(1)], "embed encoder", STAGES))["batchd.texts"] == 2
    hit = check_tree(traces[trace_id(2)], "embed encoder", ["decode", "encode"])
    assert attributes(hit)["batchd.cache_hits"] == 2
    assert b"secret" not in b"".join(collector.accepted)


def test_a_failure_shows_its_kind_and_nothing_that_was_sent(collector, traced, tmp_path):
    (tmp_path / "keys").write_text("secret-key-0123456789\n")
    settings = {"server.api_key_file": tmp_path / "keys", "batching.max_delay": "9s"}
    server = traced(settings=settings | {"batching.max_batch_size": 8})
    key = {"Authorization": "Bearer secret-key-0123456789", "tracestate": "secret=1"}
    misnamed = json.dumps({"id": "secret", "inputs": [tensor([1, 2], name="secret")]}).encode()

    assert b"secret" in ask(server, key | header(1), misnamed).body
    assert b"secret" in ask(server, key | header(2), model="secret").body
    assert ask(server, key | header(3), pair(parameters={"timeout": 1000})).status == 503
    assert ask(server, header(4)).status == 401
    server.client.get("/v2/health/ready", key | header(5)).checked()
    server.stop()

    traces = collector.traces()
    requests = [
        check_tree(traces.pop(trace_id(1)), "infer negate", STAGES[:1]),
        check_tree(traces.pop(trace_id(2)), "infer", []),
        check_tree(traces.pop(trace_id(3)), "infer negate", STAGES[:2]),
    ]
    assert not traces
    assert [attributes(span)["error.type"] for span in requests] == ["INVALID", "NOT_FOUND", "EXPIRED"]
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in requests] == [False, False, True]
    assert b"secret" not in b"".join(collector.accepted)


@pytest.mark.parametrize(("path", "expected"), [("/v1/traces/", "/v1/traces"), ("/otlp/", "/otlp/v1/traces")])
def test_the_endpoint_may_have_a_path_and_a_password(collector, traced, monkeypatch, path, expected):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ranking")
    server = traced(settings={"server.otlp_endpoint": collector.url.replace("//", "//me:pw@") + path})

    ask(server, header(1))
    server.stop()

    assert (collector.posts[0][0], collector.posts[0][1]["Authorization"]) == (expected, "Basic bWU6cHc=")
    assert attributes(next(collector.resources()).resource)["service.name"] == "ranking"


@pytest.mark.parametrize("url", ["localhost:4318", "grpc://localhost:4317", "http://", "http://localhost/?a"])
def test_an_endpoint_that_is_not_http_is_refused(url):
    result = run_batchd("check", "--set", f"server.otlp_endpoint={url}")

    assert result.returncode != 0
    assert "expected a URL with no query, such as http://localhost:4318" in result.stderr


def test_without_an_endpoint_nothing_is_loaded_or_started(serve, traced):
    def extras(server):
        ask(server, header(1)).checked()
        process = Path(f"/proc/{server.process.pid}")
        threads = "".join(name.read_text() for name in process.glob("task/*/comm"))
        return "libcurl" in (process / "maps").read_text(), "batchd-traces" in threads

    server = traced()

    wait_until(lambda: extras(server) == (True, True))
    assert extras(serve({"negate": NEGATE})) == (False, False)


@pytest.mark.slow
def test_a_busy_collector_is_tried_again_and_a_refusal_is_logged_once(collector, traced):
    collector.statuses += [400, 404, 503]
    server = traced()

    for number in (1, 2):
        ask(server, header(number))
        wait_until(lambda number=number: spans_counted(server, "dropped") == 5 * number)
    ask(server, header(3))
    wait_until(lambda: spans_counted(server, "sent") == 5)

    assert (len(collector.posts), list(collector.traces())) == (4, [trace_id(3)])
    assert re.findall("warning: otlp.*", server.log) == [
        "warning: otlp_endpoint: spans are being dropped: it answered with status 400"
    ]


@pytest.mark.slow
def test_a_stalled_collector_holds_up_neither_requests_nor_the_exit(collector, traced):
    collector.is_awake.clear()
    server = traced()
    burst = post(pair(), "traceparent: " + header(1)["traceparent"]) * 100

    with Wire(server) as wire:
        for _ in range(60):
            wire.send(burst)
            assert all(wire.reply().status == 200 for _ in range(100))

    assert spans_counted(server, "dropped") >= 5 * (6000 - 4096 - 512)
    assert spans_counted(server, "sent") == 0
    server.stop()
    assert "the last spans are dropped" in server.log


def test_an_absent_collector_fails_no_request(serve):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{deaf.getsockname()[1]}"
        server = serve({"negate": NEGATE}, {"server.otlp_endpoint": url})

        assert [ask(server, header(number)).status for number in range(20)] == [200] * 20
        server.stop()

    assert server.log.count("spans are being dropped") == 1
    assert "hunter2" not in server.log


def test_a_request_of_a_sequence_has_the_same_stages(collector, traced, tmp_path):
    server = traced(lay_out(tmp_path, sequences.files()))
    requests = (
        sequences.request(1, 3, number == 1, False, f"traceparent: {header(number)['traceparent']}")
        for number in (1, 2)
    )

    with Wire(server, b"".join(requests)) as wire:
        assert [sequences.answer(wire), sequences.answer(wire)] == sequences.folded([3, 3])

    wait_until(lambda: spans_counted(server, "sent") == 10)
    for number in (1, 2):
        check_tree(collector.traces()[trace_id(number)], "infer m", STAGES)
