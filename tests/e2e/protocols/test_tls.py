"""TLS, for HTTP and gRPC, against clients that we did not write."""

import json
import re
import shutil
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException

from support.secure import KEY, Guarded, Identity, bearer, check, issue, openssl
from support.wire import (
    HEALTH,
    IN_PAIRS,
    Wire,
    ask_zeros,
    data_of,
    inference_count,
    pair,
    post,
    queued,
    tensor,
    wait_until,
)
from tools.harness import normal, run_batchd
from tools.harness.client import Client, connect

pytestmark = pytest.mark.threaded


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The one authority that clients trust."""
    made = issue(tmp_path_factory.mktemp("tls"), "root")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SSL_CERT_FILE", str(made.certificate))
        yield made


@pytest.fixture(scope="module")
def identity(root):
    """Clients can verify it only if the server sends its chain."""
    folder = root.key.parent
    return issue(folder, "leaf", issue(folder, "intermediate", root))


@pytest.fixture(scope="module")
def server(identity):
    with Guarded(identity) as running:
        yield running


def shake_hands(server, protocols=None, version=None, ciphers=None, session=None, context=None):
    context = context or ssl.create_default_context()
    if protocols:
        context.set_alpn_protocols(protocols)
    if version:
        context.minimum_version = context.maximum_version = version
    if ciphers:
        context.set_ciphers(ciphers)
    return context.wrap_socket(connect(server.port), server_hostname="localhost", session=session)


def name_of(server):
    with connect(server.address) as client:
        return client.getpeercert()["subject"][0][0][1]


@pytest.mark.parametrize("flags", [[], ["--http2"], ["--http1.0"], ["--tls-max", "1.2"]], ids=str)
def test_curl(server, root, flags):
    url = f"{server.address}/v2/health/live"
    command = ["curl", "-sSf", "--noproxy", "*", "--cacert", root.certificate, *flags, url]
    assert subprocess.check_output(command) == b'{"live":true}'


@pytest.mark.parametrize("module", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_tritonclient_with_a_key_and_large_tensors(identity, root, tmp_path, module):
    (tmp_path / "keys").write_text(KEY)
    trust = (
        {"root_certificates": str(root.certificate)}
        if module is tritonclient.grpc
        else {"ssl_options": {"ca_certs": str(root.certificate)}}
    )
    with (
        Guarded(identity, tmp_path / "keys") as server,
        module.InferenceServerClient(
            server.port.replace("127.0.0.1", "localhost"), ssl=True, **trust
        ) as client,
    ):
        assert client.is_server_ready()
        for x in normal(3), normal(3_000_000):
            inputs = [module.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]
            np.testing.assert_array_equal(client.infer("echo", inputs, headers=bearer()).as_numpy("y"), x)
        with pytest.raises(InferenceServerException, match="needs a key"):
            client.infer("echo", inputs)


@pytest.mark.parametrize(
    ("offered", "chosen"),
    [(["h2", "http/1.1"], "http/1.1"), (["grpc-exp", "h2"], "h2"), (["http/1.1"], "http/1.1"), (None, None)],
)
def test_http2_is_chosen_only_by_those_who_know_nothing_else(server, offered, chosen):
    with shake_hands(server, offered) as client:
        assert client.selected_alpn_protocol() == chosen


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
@pytest.mark.parametrize(
    ("options", "alert"),
    [
        ({"version": ssl.TLSVersion.TLSv1_1, "ciphers": "ALL:@SECLEVEL=0"}, "protocol version"),
        ({"version": ssl.TLSVersion.TLSv1_2, "ciphers": "ECDHE-ECDSA-AES128-SHA"}, "handshake failure"),
        ({"protocols": ["imap"]}, "no application protocol"),
    ],
)
def test_what_is_old_or_foreign_gets_an_alert(server, options, alert):
    with pytest.raises(ssl.SSLError, match=f"alert {alert}"):
        shake_hands(server, **options)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_session_can_be_resumed(server, version):
    context, session = ssl.create_default_context(), None
    for is_second in False, True:
        with shake_hands(server, version=version, session=session, context=context) as client:
            client.sendall(HEALTH)
            assert client.recv(999).startswith(b"HTTP/1.1 200")
            assert client.session_reused == is_second
            session = client.session


def test_plain_clients_are_told_in_their_own_protocol_and_unix_sockets_stay_plain(server):
    with Client(server.port) as client:
        reply = client.get("/v2/health/live")
    assert (reply.status, reply.headers["Connection"]) == (400, "close")
    assert "expects TLS" in reply.json()["error"]
    with (
        tritonclient.grpc.InferenceServerClient(server.port) as client,
        pytest.raises(InferenceServerException, match="expects TLS"),
    ):
        client.is_server_live()
    assert server.client.get("/v2").status == 200


def test_pipelined_requests_past_the_servers_room_are_all_answered(server):
    with Wire(server, b"".join(post(pair(i)) for i in range(500))) as wire:
        assert [data_of(wire.reply())[0] for _ in range(500)] == [-i for i in range(500)]


def test_large_replies_wait_for_a_slow_reader_and_end_with_close_notify(server):
    with Wire(server, ask_zeros(5_000_000) * 2 + post(pair(), "Connection: close")) as wire:
        wait_until(lambda: inference_count(server, "success", "zeros") == 2)
        assert [wire.reply().outputs()["y"].size for _ in range(3)] == [5_000_000, 5_000_000, 2]
        assert wire.is_closed()  # which raises at a bare end of file


class Engine:
    """A TLS client that leaves the moving of bytes to its test."""

    def __init__(self, server, send=socket.socket.sendall):
        self.socket, self.incoming, self.outgoing = connect(server.port), ssl.MemoryBIO(), ssl.MemoryBIO()
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tls = ssl.create_default_context().wrap_bio(
            self.incoming, self.outgoing, server_hostname="localhost"
        )
        self.flush = lambda: send(self.socket, self.outgoing.read())
        self.complete(self.tls.do_handshake)

    def complete(self, step):
        while True:
            with suppress(ssl.SSLWantReadError):
                return step()
            self.flush()
            arrived = self.socket.recv(1 << 16)
            assert arrived, "the server closed without close_notify"
            self.incoming.write(arrived)

    def read_all(self):
        received = b""
        with self.socket, suppress(ssl.SSLZeroReturnError):
            while more := self.complete(lambda: self.tls.read(1 << 16)):
                received += more
        return received


def test_records_may_arrive_in_pieces(server):
    def trickle(stream, data):
        for at in range(0, len(data), 7):
            stream.sendall(data[at : at + 7])
            time.sleep(0.001)

    engine = Engine(server, trickle)
    engine.tls.write(post(pair(), "Connection: close"))
    assert b"[-1,-2]" in engine.read_all().replace(b".0", b"")


@pytest.mark.parametrize("version", ["-tls1_3", "-tls1_2"])
def test_a_connection_may_change_its_keys(server, version):
    """To s_client, K means that both sides are to change theirs."""
    words = ["openssl", "s_client", "-connect", server.port, version]
    asking, changing = (HEALTH, b"200 OK"), (b"K\n", b"KEYUPDATE")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(words, bufsize=0, **pipes) as client:
        for sent, awaited in [asking, *[changing] * (version == "-tls1_3"), asking]:
            client.stdin.write(sent)
            assert any(awaited in line for line in client.stdout)
        client.kill()


def test_requests_that_come_with_the_handshake_and_close_notify_are_answered(server):
    engine = Engine(server)
    engine.tls.write(HEALTH * 300)
    with suppress(ssl.SSLWantReadError):
        engine.tls.unwrap()
    assert engine.read_all().count(b"200 OK") == 300


def test_a_damaged_record_ends_the_connection(server):
    engine = Engine(server)
    engine.flush()
    engine.tls.write(HEALTH)
    record = engine.outgoing.read()
    engine.socket.sendall(record[:-1] + bytes([record[-1] ^ 1]))
    with pytest.raises(ssl.SSLError, match="bad record mac"):
        engine.read_all()


@pytest.mark.alone
def test_handshakes_idlers_and_clients_that_do_not_read_are_let_go(identity):
    with (
        Guarded(identity, settings={"server.client_timeout": "1s", "server.idle_timeout": "1s"}) as server,
        connect(server.port) as silent,
        connect(server.port) as trickling,
        Wire(server) as idle,
        Wire(server, ask_zeros(9_000_000)) as deaf,
    ):
        deaf.stream.peek(1)
        with pytest.raises(ConnectionError):
            for byte in b"\x16\x03\x01\x10\x00" + bytes(600):
                trickling.sendall(bytes([byte]))
                time.sleep(0.05)
        assert silent.recv(1) == b""
        assert idle.is_closed()
        wait_until(lambda: b"\nbatchd_work_memory_bytes 0\n" in server.client.get("/metrics").body)
        with pytest.raises((ssl.SSLError, ConnectionError)):
            deaf.reply()


def test_a_client_past_max_connections_gets_its_503_in_tls(identity):
    with Guarded(identity, settings={"server.max_connections": 1}) as server:
        wait_until(lambda: server.client.get("/v2").status == 200)
        with Wire(server) as wire:
            assert "max_connections" in wire.reply().json()["error"]


def test_shutdown_answers_what_was_accepted(identity):
    with (
        Guarded(identity, settings=IN_PAIRS) as server,
        connect(server.port) as silent,
        queued(server, post(pair())) as wire,
    ):
        server.process.terminate()
        assert data_of(wire.reply()) == [-1, -2]
        assert wire.is_closed()
        assert silent.recv(1) == b""
        server.process.wait(10)


def test_sighup_changes_the_certificate_with_no_failed_request(root, tmp_path):
    first, second = issue(tmp_path, "first", root), issue(tmp_path, "second", root, ["rsa:2048"])
    is_over = threading.Event()

    def ask_on_new_connections():
        while not is_over.is_set():
            with Wire(server, post(pair())) as wire:
                assert data_of(wire.reply()) == [-1, -2]

    with Guarded(first) as server, Wire(server) as early, ThreadPoolExecutor() as pool:
        load = pool.submit(ask_on_new_connections)
        try:
            shutil.copy(second.certificate, first.certificate)
            server.hang_up(lambda: "is not the key of" in server.log)
            assert name_of(server) == "first"
            shutil.copy(second.key, first.key)
            server.hang_up(lambda: name_of(server) == "second")
        finally:
            is_over.set()
        load.result()
        assert early.send(HEALTH).reply().status == 200


def test_check_names_what_is_wrong_with_the_files(identity, root, tmp_path):
    certificate, key = identity.certificate, identity.key
    openssl("pkey", "-in", key, "-aes128", "-passout", "pass:secret", "-out", tmp_path / "locked")
    openssl("x509", "-in", certificate, "-outform", "der", "-out", tmp_path / "der")
    (tmp_path / "cut").write_text(certificate.read_text()[:-200])
    rsa = issue(tmp_path, "rsa", root, ["rsa:2048"])
    faults = [
        (Identity(tmp_path / "none", key).settings, "tls_certificate: .*none: No such file"),
        (Identity(certificate, tmp_path / "none").settings, "tls_key: .*none: No such file"),
        (Identity(key, certificate).settings, "tls_certificate: .*certificate in PEM"),
        (Identity(tmp_path / "der", key).settings, "tls_certificate: .*certificate in PEM"),
        (Identity(tmp_path / "cut", key).settings, "tls_certificate: .*certificate in PEM"),
        (Identity(certificate, certificate).settings, "tls_key: .*private key in PEM"),
        (Identity(certificate, root.key).settings, "tls_key: .*is not the key of"),
        (Identity(certificate, rsa.key).settings, "tls_key: .*is not the key of"),
        (Identity(certificate, tmp_path / "locked").settings, "tls_key: .*is encrypted"),
        ({"server.tls_key": key}, "needs tls_certificate too"),
        ({"server.tls_certificate": certificate}, "needs tls_key too"),
    ]
    for settings, words in faults:
        result = check(settings)
        assert (result.returncode, bool(re.search(words, result.stderr))) == (1, True), result.stderr


def test_one_file_from_windows_may_hold_both(identity, tmp_path):
    both = tmp_path / "both.pem"
    both.write_text(identity.key.read_text() + identity.certificate.read_text(), "utf-8-sig", newline="\r\n")
    with Guarded(Identity(both, both)) as server:
        assert name_of(server) == "leaf"


def test_an_expired_certificate_is_a_warning(root, tmp_path):
    openssl("x509", "-in", root.certificate, "-key", root.key, "-days", 0, "-out", tmp_path / "old")
    result = check(Identity(tmp_path / "old", root.key).settings)
    assert (result.returncode, "has expired" in result.stderr) == (0, True)


COMMANDS = {
    "bench": ["bench", "echo", "--count", 20, "--connections", 3],
    "top": ["top", "--count", 1, "--interval", "1ms"],
    "profile": ["profile"],
}


@pytest.mark.parametrize("name", COMMANDS)
def test_our_commands_take_https_and_a_key(identity, tmp_path, monkeypatch, name):
    (tmp_path / "keys").write_text(KEY)
    with Guarded(identity, tmp_path / "keys") as server:

        def run(key):
            monkeypatch.setenv("BATCHD_API_KEY", key)
            return run_batchd(*COMMANDS[name], "--address", server.address)

        assert run(KEY + "\r").returncode == 0
        assert "needs a key; put it in BATCHD_API_KEY" in run("").stderr
        assert "refused the key" in run("other").stderr
        assert "expected one key" in run("a\r\nHost: b").stderr


def test_bench_sends_large_requests_in_tls(server, tmp_path):
    (tmp_path / "large").write_bytes(json.dumps({"inputs": [tensor([1] * 3_000_000)]}).encode())
    options = ["--request", tmp_path / "large", "--count", 3, "--connections", 1, "--json"]
    result = run_batchd("bench", "echo", "--address", server.address, *options)
    assert json.loads(result.stdout)["statuses"] == {"200": 3}


def test_our_commands_verify_the_server(root, tmp_path):
    stranger, elsewhere = (
        issue(tmp_path, "stranger"),
        issue(tmp_path, "elsewhere", root, hosts="DNS:example.org"),
    )
    for identity, host, words in [
        (stranger, "localhost", "self-signed certificate"),
        (elsewhere, "localhost", "hostname mismatch"),
        (elsewhere, "127.0.0.1", "IP address mismatch"),
    ]:
        with Guarded(identity) as server:
            result = run_batchd("profile", "--address", server.address.replace("127.0.0.1", host))
        assert (result.returncode, words in result.stderr) == (1, True), result.stderr
