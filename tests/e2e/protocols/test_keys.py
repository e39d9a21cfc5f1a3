"""Bearer keys: their file, what they guard, and how they change."""

import gzip
import queue
import signal

import grpc
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from support.http2 import GOOD, Peer
from support.http2 import head as grpc_head
from support.pipelines import DATA, END_STREAM, frame
from support.reloading import Reloading
from support.secure import KEY, Guarded, bearer, check
from support.wire import HEALTH, NEGATE, Wire, data_of, head, pair, post, wait_until
from tools.harness import Server, normal
from tools.harness.grpc import SERVICE, infer_request

pytestmark = pytest.mark.threaded

WITH_KEY = f"Authorization: Bearer {KEY}"
SAVED = f"\ufeff{KEY}\r\n\r\n# old-key\r\n; older\r\n\t second/+== \t# of the other team\r\nwith#hash\rlast"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_bytes(SAVED.encode())
    with Guarded(keys=keys, settings={"server.log_level": "debug", "server.access_log": "text"}) as running:
        yield running
        assert KEY[:-1] not in running.log


def status_with(server, key):
    return server.client.get("/v2", bearer(key)).status


def test_a_file_may_be_written_as_people_do(server):
    assert {status_with(server, key) for key in [KEY, "second/+==", "with#hash", "last"]} == {200}
    wrong = ["old-key", "# old-key", "older", "with", "", KEY[:-1], KEY + "0", KEY.upper(), f"{KEY} {KEY}"]
    assert {status_with(server, key) for key in wrong} == {401}


@pytest.mark.parametrize(
    ("value", "status"),
    [(f"bearer   {KEY} ", 200), (KEY, 401), (f"Basic {KEY}", 401), (f"Bearer{KEY}", 401), ("", 401)],
)
def test_the_scheme_is_bearer_in_any_case(server, value, status):
    assert server.client.get("/v2", {"AUTHORIZATION": value}).status == status


FILES = {
    "empty": (b"", "holds no key"),
    "only comments": (b"\xef\xbb\xbf# none yet\r\n \r\n", "holds no key"),
    "spaces": (b"a\r\n\r\nBearer secret\r\n", "keys:3: expected one key"),
    "quotes": (b'"secret"', "keys:1: expected a key without quotes"),
    "no-break space": ("secret\u00a0".encode(), "keys:1: a key may have only printable ASCII"),
    "utf-16": ("secret".encode("utf-16"), "UTF-8"),
    "too many": (b"secret\n" * 1025, "keys:1025: there may be at most 1024"),
    "too large": (b"secret" * 200_000, "larger than 1 MiB"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_bad_file_is_refused_and_not_quoted(tmp_path, name):
    content, words = FILES[name]
    (tmp_path / "keys").write_bytes(content)
    result = check({"server.api_key_file": tmp_path / "keys"})
    assert (result.returncode, words in result.stderr, "secret" in result.stderr) == (1, True, False)


def test_a_file_that_cannot_be_read_is_refused(tmp_path):
    (tmp_path / "conf").write_text("[server]\napi_key_file = none\n")
    assert f"conf:2: api_key_file: {tmp_path}/none: No such file" in check({}, "-c", tmp_path / "conf").stderr
    assert "Is a directory" in check({"server.api_key_file": tmp_path}).stderr


@pytest.mark.parametrize(
    "path",
    [
        *[
            "/v2",
            "/metrics",
            "/v2/profile",
            "/v2/repository/index",
            "/v2/models/stats",
            "/v1/models",
            "/none",
        ],
        *["/v2/models/negate" + rest for rest in ["", "/ready", "/config", "/infer"]],
        *["/v2/health/live/../../models/stats", "/metrics?/v2/health/live", "http://v2/health/live"],
        f"/v2?key={KEY}",
    ],
)
def test_every_route_but_health_needs_a_key(server, path):
    for reply in server.client.get(path), server.client.post(path, pair()):
        assert (reply.status, reply.headers["WWW-Authenticate"]) == (401, 'Bearer realm="batchd"')


def test_health_is_open_unless_it_brings_a_body(server):
    assert server.client.get("/v2/health/live").status == 200
    assert server.client.get("/v2/health/ready/?probe", bearer("wrong")).status == 200
    with Wire(server, HEALTH[:-2] + b"Content-Length: 9999\r\n\r\n") as wire:
        assert wire.reply().status == 401


def test_readiness_names_a_failed_model_only_to_a_caller_with_a_key(tmp_path):
    (tmp_path / "keys").write_text(KEY)
    (tmp_path / "secret.onnx").write_text("not a model")
    config = tmp_path / "batchd.conf"
    config.write_text("[server]\nstrict_readiness = false")
    with Server(tmp_path, {"server.api_key_file": tmp_path / "keys"}, arguments=["-c", config]) as server:
        config.write_text("")
        server.process.send_signal(signal.SIGHUP)
        wait_until(lambda: server.client.get("/v2/health/ready").status == 503)
        assert "secret" in server.client.get("/v2/health/ready", bearer()).json()["error"]
        for headers in None, bearer("wrong"):
            reply = server.client.get("/v2/health/ready", headers)
            error = "the server is not ready; ask with a key to learn why"
            assert (reply.status, reply.json()) == (503, {"live": True, "ready": False, "error": error})
        with grpc.insecure_channel(server.address) as channel:
            answer, call = channel.unary_unary(SERVICE + "ServerReady").with_call(b"")
            assert (answer, call.details(), call.trailing_metadata()) == (b"", "", ())


@pytest.mark.parametrize(
    "headers",
    [
        ["Content-Length: 9999"],
        ["Content-Length: 9999999999"],
        ["Transfer-Encoding: chunked"],
        ["Content-Length: 9", "Expect: 100-continue"],
    ],
    ids=str,
)
def test_the_refusal_comes_before_the_body(server, headers):
    with Wire(server, head(*headers)) as wire:
        assert wire.reply().status == 401


def test_a_key_counts_for_its_own_request_only(server):
    with Wire(server, post(pair(), WITH_KEY) + post(pair()) + post(pair(3), WITH_KEY)) as wire:
        assert data_of(wire.reply()) == [-1, -2]
        assert wire.reply().status == 401
        assert data_of(wire.reply()) == [-3, -2]


def code_of(channel, path, metadata=None, message=b""):
    try:
        return channel.unary_unary(path).with_call(message, metadata=list((metadata or {}).items()))[1].code()
    except grpc.RpcError as error:
        return error.code()


def test_every_method_but_health_needs_a_key(server):
    names = service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name
    health = {SERVICE + "ServerLive", SERVICE + "ServerReady", "/grpc.health.v1.Health/Check"}
    with grpc.insecure_channel(server.address) as channel:
        for path in {SERVICE + name for name in names} | health:
            expected = grpc.StatusCode.OK if path in health else grpc.StatusCode.UNAUTHENTICATED
            assert code_of(channel, path) == code_of(channel, path, bearer("wrong")) == expected
            assert code_of(channel, path, bearer()) != grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(("key", "is_valid"), [("", False), (KEY + " ", True)])
def test_metadata_that_ends_in_a_space_is_trimmed(server, key, is_valid):
    with grpc.insecure_channel(server.address) as channel:
        code = code_of(channel, SERVICE + "ServerMetadata", bearer(key))
    assert code == (grpc.StatusCode.OK if is_valid else grpc.StatusCode.UNAUTHENTICATED)


def test_a_call_is_refused_before_its_message(server):
    with Peer(server) as peer:
        peer.send(grpc_head(1))
        assert peer.status().startswith("16 this server needs a key")
        peer.send(grpc_head(3, "ServerLive"), frame(DATA, 3, b"\0\0\x10\0\0"))
        assert peer.status().startswith("16 ")
        peer.send(grpc_head(5, extra=bearer()), frame(DATA, 5, GOOD, END_STREAM))
        assert peer.status() == "0 "


@pytest.mark.parametrize(("size", "key", "code"), [(1024, {}, "0"), (1026, {}, "16"), (1026, bearer(), "0")])
def test_the_limit_on_an_open_health_check_holds_once_it_is_inflated(server, size, key, code):
    packed = gzip.compress(b"\x08\x00" * (size // 2))
    with Peer(server) as peer:
        peer.send(grpc_head(1, "ServerLive", key | {"grpc-encoding": "gzip"}))
        peer.send(frame(DATA, 1, b"\1" + len(packed).to_bytes(4) + packed, END_STREAM))
        assert peer.status().split()[0] == code


def test_sighup_changes_the_keys_even_for_an_open_stream(tmp_path):
    keys, requests = tmp_path / "keys", queue.Queue()
    keys.write_text(KEY)
    with Guarded(keys=keys) as server, grpc.insecure_channel(server.address) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        replies = stub.ModelStreamInfer(iter(requests.get, None), metadata=list(bearer().items()))

        def ask():
            requests.put(infer_request("echo", {"x": normal(3)}))
            return next(replies).infer_response.model_name

        keys.write_text("")
        server.hang_up(lambda: "holds no key" in server.log)
        assert (status_with(server, KEY), status_with(server, ""), ask()) == (200, 401, "echo")
        keys.write_text(f"new\n{KEY}")
        server.hang_up(lambda: status_with(server, "new") == 200)
        assert ask() == "echo"
        keys.write_text("new")
        server.hang_up(lambda: status_with(server, KEY) == 401)
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            ask()
        requests.put(None)


def test_turning_keys_on_fails_no_open_call_that_has_one(tmp_path):
    (tmp_path / "keys").write_text(KEY)
    with Reloading(tmp_path) as server, Peer(server) as peer:
        peer.send(grpc_head(1, "ServerMetadata", extra=bearer()))
        peer.send(grpc_head(3, "ServerMetadata", extra=bearer("wrong")))
        peer.send(grpc_head(5, "ServerMetadata"), frame(DATA, 5, bytes(5), END_STREAM))
        assert peer.status() == "0 "

        server.reload("api_key_file = keys")

        for stream, status in (1, "0 "), (3, "16 the key is not valid"):
            peer.send(frame(DATA, stream, bytes(5), END_STREAM))
            assert peer.status() == status


@pytest.mark.parametrize(
    ("host", "has_keys", "warning"),
    [
        ("127.0.0.2", False, None),
        ("0.0.0.0", False, "anyone who can reach"),
        ("0.0.0.0", True, "in plain text"),
    ],
)
def test_listening_beyond_loopback_is_warned_of(serve, tmp_path, host, has_keys, warning):
    (tmp_path / "keys").write_text(KEY)
    settings = {"server.api_key_file": tmp_path / "keys"} if has_keys else {}
    log = serve({"m": NEGATE}, settings, arguments=["--listen", f"{host}:0"]).log
    assert warning in log if warning else "warning" not in log


@pytest.mark.parametrize(
    ("message", "status", "kind", "code"),
    [
        ("GET /v1/models HTTP/1.1", 401, "authentication_error", "invalid_api_key"),
        (f"GET /v1/models/none HTTP/1.1\r\n{WITH_KEY}", 404, "invalid_request_error", "model_not_found"),
        (f"GET /v1/embeddings HTTP/1.1\r\n{WITH_KEY}", 405, "invalid_request_error", None),
        (f"GET /v1/none HTTP/1.1\r\n{WITH_KEY}", 404, "invalid_request_error", None),
        (
            f"POST /v1/rerank HTTP/1.1\r\n{WITH_KEY}\r\nContent-Length: 999999999",
            413,
            "invalid_request_error",
            None,
        ),
        (f"GET /v1/{'x' * 40_000} HTTP/1.1", 414, "invalid_request_error", None),
        (f"GET http://host/v1/models HTTP/1.1\r\nA: {'x' * 40_000}", 431, "invalid_request_error", None),
        ("POST /v1/embeddings HTTP/1.1\r\nContent-Encoding: br", 501, "server_error", None),
    ],
    ids=lambda value: str(value)[:12],
)
def test_errors_under_v1_have_openais_shape(server, message, status, kind, code):
    with Wire(server, f"{message}\r\n\r\n".encode()) as wire:
        reply = wire.reply()
    error = reply.json()["error"]
    assert error.pop("message")
    assert (reply.status, error) == (status, {"type": kind, "param": None, "code": code})
