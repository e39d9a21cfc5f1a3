"""The config file: what its manual says, and what SIGHUP does with a changed one."""

import json
import os
import re
import shutil
import signal
import threading
from contextlib import ExitStack

import pytest

from support.reloading import Reloading, traffic
from support.repositories import REQUEST, added_by, adder, index, lay_out
from support.wire import HEALTH, Wire, head, post, queued, wait_until
from tools.harness import ROOT, run_batchd

pytestmark = pytest.mark.threaded


def table_of_keys():
    """(section, key) to its default, or None, and the keys that need a restart."""
    source = (ROOT / "src/config/keys.c").read_text()
    rows = re.findall(r'\[BD_KEY_\w+\] = \{(\w+)\("(\w+)", \w+\)(?:,\s+"([^"]*)")?([^}]*)\}', source)
    assert len(rows) == source.count("[BD_KEY_") - source.count("[BD_KEY_COUNT]")
    defaults = {(section.lower(), key): default or None for section, key, default, _ in rows}
    return defaults, {key for _, key, _, rest in rows if "needs_restart" in rest}


def by_section(text, heading, row):
    parts = re.split(heading, text, flags=re.MULTILINE)[1:]
    return {
        (section, key): value
        for section, body in zip(parts[::2], parts[1::2], strict=True)
        for key, value in re.findall(row, body, re.MULTILINE)
    }


def test_the_manual_has_every_key_with_its_default():
    manual = (ROOT / "docs/configuration.md").read_text()
    defaults, need_restart = table_of_keys()

    rows = by_section(manual, r"^## \[?(\w+)", r"^\| `(\w+)` \|([^|]*)\|")

    assert rows.pop(("server", "listen")).strip() == "`127.0.0.1:8000` and `127.0.0.1:8001`"
    del defaults["server", "listen"]
    assert {key: default.strip(" `") or None for key, default in rows.items()} == defaults
    assert set(re.findall(r"`(\w+)`", re.search(r"(?m)^\| At a restart \|(.*)", manual)[1])) == need_restart


def test_the_shipped_config_has_every_key_with_its_default(tmp_path):
    shipped = (ROOT / "conf/batchd.conf").read_text()
    defaults, _ = table_of_keys()

    shown = by_section(shipped, r"^(?:# +)?\[(\w+)", r"^# *(\w+) = (.*)")

    assert shown.keys() - {("model", "timeout")} == defaults.keys()
    assert {key: default and shown[key] for key, default in defaults.items()} == defaults
    for text in [shipped, re.sub(r"(?m)^#(\w+ = )", r"\1", shipped)]:
        result = run_batchd("check", "-c", lay_out(tmp_path, {"batchd.conf": text}) / "batchd.conf")
        assert result.returncode == 0, result.stderr


@pytest.fixture
def start(tmp_path):
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Reloading(tmp_path, *arguments, **options))


def test_settings_change_under_load_with_no_failed_request(start):
    server = start(tcp=True)
    changes = [
        "max_request_size = 1MiB\nlog_level = debug\n[batching]\nmode = sequential",
        "max_memory = 200MiB\n[engine]\nallocation = direct\nprofiler = all",
        "no such thing",
        "client_timeout = 1m\npoll_interval = 5ms\n[model m]\nmax_delay = 1ms\nmax_batch_size = 2",
    ]

    with traffic(server) as answers:
        for text in changes:
            answers.clear()
            wait_until(lambda: answers)
            server.reload(text)
        for text in changes * 10:
            server.write(text)
            server.process.send_signal(signal.SIGHUP)
            assert added_by(server.client, "m") == ("1", 1)
        server.reload("max_request_size = 1KiB")
        wait_until(lambda: server.status_of(1025) == 413)

    assert answers == {("1", 1)}


def test_limits_follow_the_file_and_return_to_their_defaults(start):
    server = start()

    server.reload("max_request_size = 1KiB\nmax_memory = 50MiB")
    assert (server.status_of(1024), server.status_of(1025)) == (200, 413)
    assert server.gauge("batchd_work_memory_limit_bytes") == 50 << 20

    server.reload("")
    assert server.status_of(1025) == 200
    assert server.gauge("batchd_work_memory_limit_bytes") > 50 << 20


def test_a_lowered_limit_holds_for_a_body_that_is_on_its_way(start):
    server = start()
    chunk = b"1000\r\n" + b" " * 0x1000 + b"\r\n"
    with queued(server, head("Transfer-Encoding: chunked", model="m") + chunk) as wire:
        server.reload("max_request_size = 1KiB")

        assert wire.send(chunk + b"0\r\n\r\n").reply().status == 413


def test_the_limits_on_connections_change(start):
    server = start()
    server.client.get("/v2").checked()

    server.reload("max_connections = 1")
    with Wire(server, HEALTH) as refused:
        assert refused.reply().status == 503
    assert server.client.get("/v2").status == 200

    server.reload("client_timeout = 100ms")
    with Wire(server, HEALTH[:-2]) as slow:
        slow.socket.settimeout(20)  # less than the default
        assert slow.reply().status == 408

    server.reload("idle_timeout = 100ms")
    with Wire(server) as idle:
        assert idle.is_closed()


def test_switches_and_the_log_level_change(start, tmp_path):
    lay_out(tmp_path, {"models/broken.onnx": b"junk"})
    server = start("strict_readiness = no")

    def statuses():
        return server.client.get("/v2/health/ready").status, server.client.post("/v2/profile", {}).status

    server.reload("")
    assert (statuses(), "debug:" in server.log) == ((503, 403), False)
    server.reload("strict_readiness = no\nallow_control = yes\nlog_level = debug")
    assert (statuses(), server.client.get("/nowhere").status) == ((200, 200), 404)
    assert "debug: answered 404" in server.log


def test_the_profiler_follows_the_file_only_when_that_changes(start):
    server = start(settings={"server.allow_control": True})
    server.client.post("/v2/profile", {"mode": "all"}).checked()

    for text, mode in [("", "all"), ("[engine]\nprofiler = nan_panic", "nan_panic"), ("", "disabled")]:
        server.reload(text)
        assert server.client.get("/v2/profile").json()["mode"] == mode


def test_allocation_decides_whether_freed_memory_is_kept(start):
    server = start("[engine]\nallocation = direct")

    def kept():
        added_by(server.client, "m")
        return server.gauge("batchd_allocator_cached_bytes")

    assert kept() == 0
    for model in ["cache_all", "direct", "cache_host"]:
        server.reload(f"[engine]\nallocation = {model}")
        assert (kept() > 0) == (model != "direct")


def test_a_new_policy_loads_again_only_the_model_that_it_is_for(start, tmp_path):
    lay_out(tmp_path, {"models/other.onnx": adder(2)})
    server = start()
    request = post(json.dumps(REQUEST).encode(), model="m")

    log = server.reload("[model m]\nmax_delay = 100s\nqueue_limit = 1")

    assert re.findall(r'model "(\w+)" version 1: loaded', log) == ["m"]
    with queued(server, request) as waiting, Wire(server, request) as refused:
        assert refused.reply().status == 503
        server.reload("")
        assert waiting.reply().status == 200
    assert "loaded from" not in server.reload("# a comment\nidle_timeout = 1m")


def test_flags_still_override_the_file(start):
    server = start(settings={"server.max_request_size": "2KiB", "model.m.max_delay": 0})

    log = server.reload("max_request_size = 1KiB\nlisten = unix:other\n[model m]\nmax_delay = 100s")

    assert (server.status_of(2048), server.status_of(2049), "restart" in log) == (200, 413, False)


def test_keys_that_need_a_restart_are_named_until_they_are_put_back(start):
    server = start("threads = 1")
    changed = "threads = 2\nsocket_mode = 600\nmax_request_size = 1KiB\n[engine]\nisa = baseline"

    for _ in range(2):
        assert "warning: a restart is needed to change threads, socket_mode, isa\n" in server.reload(changed)
    assert server.status_of(1025) == 413
    assert "restart" not in server.reload("threads = 1")


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ("thraeds = 2", "batchd.conf:4: thraeds: unknown key; did you mean threads?"),
        ("max_request_size = 3KiB", "batchd.conf:4: max_request_size: line 3 gives it a different value"),
        ("models = /nowhere", "batchd.conf:4: models: /nowhere: No such file"),
        ("[model a]\npath = /nowhere", 'batchd.conf:5: path: model "a": /nowhere: No such file'),
        ("startup_model = m", "batchd.conf:4: startup_model: startup_model needs model_control = explicit"),
        ("api_key_file = /nowhere", "batchd.conf:4: api_key_file: /nowhere: No such file"),
        ("tls_key = /key\ntls_certificate = /nowhere", "batchd.conf:5: tls_certificate: /nowhere: No such"),
        ("tls_key = /key", "batchd.conf:4: tls_key: TLS needs tls_certificate too"),
        ("socket_group = no such", 'batchd.conf:4: socket_group: there is no group "no such"'),
        (None, "batchd.conf: No such file"),
    ],
)
def test_a_bad_config_changes_nothing(start, mistake, words):
    server = start("max_request_size = 1KiB")
    server.config.unlink()

    log = server.reload(mistake and f"max_request_size = 2KiB\n{mistake}")

    assert re.search(f"error: reload failed, so the old settings stay: .*{re.escape(words)}", log), log
    assert (server.status_of(1024), server.status_of(1025)) == (200, 413)
    server.reload("")
    assert server.status_of(1025) == 200


def test_a_folder_that_has_gone_missing_holds_up_no_other_change(start, tmp_path):
    server = start()
    shutil.rmtree(tmp_path / "models")

    assert "the models stay as they are" in server.reload("max_request_size = 1KiB")

    assert (server.status_of(1024), server.status_of(1025)) == (200, 413)


def test_models_come_and_go_with_the_file(start, tmp_path):
    server = start()
    lay_out(tmp_path, {"more/a/1/model.onnx": adder(2), "b.onnx": adder(3), "c.onnx": adder(4)})

    server.reload("models = more/\n[model named]\npath = b.onnx")
    assert [added_by(server.client, name)[1] for name in ["m", "a", "named"]] == [1, 2, 3]

    server.reload("[model named]\npath = c.onnx\n[model alias]\npath = models/m.onnx")
    assert (server.serving(), added_by(server.client, "named")[1]) == ({"m", "named", "alias"}, 4)

    server.reload("")
    assert [entry["name"] for entry in index(server)] == ["m"]


def test_startup_models_follow_the_file_and_leave_requests_their_effect(start, tmp_path):
    lay_out(tmp_path, {f"models/{name}.onnx": adder(2) for name in "abc"})
    explicit = "model_control = explicit\nstartup_model = m\n"
    server = start(explicit + "startup_model = a", {"server.allow_control": True})
    server.client.post("/v2/repository/models/c/load").checked()
    server.client.post("/v2/repository/models/m/unload").checked()

    server.reload(explicit + "startup_model = b")
    assert server.serving() == {"b", "c"}

    lay_out(tmp_path, {"models/a.onnx": adder(3)})  # so that it takes a while to settle
    server.write("")
    server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: server.client.get("/v2/health/ready").checked() and server.serving() == set("abc"))


def test_polling_can_be_turned_on(start, tmp_path):
    server = start()
    server.reload("poll_interval = 10ms")

    lay_out(tmp_path, {"models/new.onnx": adder(2)})

    wait_until(lambda: server.serving() == {"m", "new"})


def test_a_new_shutdown_delay_counts(start):
    server = start()
    server.reload("shutdown_delay = 100s")

    server.process.terminate()

    wait_until(lambda: server.client.get("/v2/health/ready").status == 503)
    assert server.status_of(0) == 200


def test_a_config_from_a_pipe_is_kept(serve, tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=["[server]\nallow_control = true"], daemon=True).start()
    server = serve(None, arguments=["-c", pipe])

    server.process.send_signal(signal.SIGHUP)

    wait_until(lambda: "reload finished" in server.log)
    assert server.client.post("/v2/profile", {}).status == 200
