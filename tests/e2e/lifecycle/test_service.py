"""batchd under a supervisor: the units, notices, the watchdog, inherited sockets and the journal."""

import grp
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.repositories import added_by, adder, lay_out
from support.supervision import Supervised, address_of, listening
from support.wire import wait_until
from tools.harness import ROOT, run_batchd
from tools.harness.client import Client, connect
from tools.harness.server import BATCHD

# A sanitizer's runtime does not let another library be loaded before it.
preloads = pytest.mark.heavy


@pytest.fixture
def own():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def models(tmp_path):
    return lay_out(tmp_path / "models", {"m.onnx": adder(1)})


@pytest.fixture
def listener(own):
    return own(listening())


@pytest.fixture
def start(own, tmp_path, listener):
    return lambda *arguments, **options: own(
        Supervised(tmp_path, *arguments, **{"sockets": [listener]} | options)
    )


@pytest.fixture
def start_stalling(start, stall_library, tmp_path):
    return lambda *arguments, **options: start(
        *arguments, LD_PRELOAD=stall_library, STALL=tmp_path, **options
    )


def ask(listener, model="m"):
    with Client(address_of(listener)) as client:
        return added_by(client, model)[1]


@pytest.fixture(params=[False, True], ids=["plain", "gpu"])
def units(request, tmp_path):
    """The units, with the binary under test in place of the installed one."""
    service = (ROOT / "systemd/batchd.service").read_text().replace("/usr/bin/batchd", str(BATCHD))
    lay_out(tmp_path, {"batchd.service": service})
    if request.param:
        lay_out(tmp_path, {"batchd.service.d/gpu.conf": (ROOT / "systemd/gpu.conf").read_text()})
    return [tmp_path / "batchd.service", shutil.copy(ROOT / "systemd/batchd.socket", tmp_path)]


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, check=False)


def test_systemd_finds_no_fault_in_the_units(units):
    result = analyze("verify", "--man=no", *units)

    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_the_sandbox_scores_two_or_lower(units):
    report = analyze("security", "--offline=true", units[0]).stdout

    assert float(re.search(r"exposure level for batchd.service: ([\d.]+)", report)[1]) <= 2.0


@pytest.mark.threaded
def test_each_stage_is_told(start, listener, models):
    daemon = start(models, "--set", "server.shutdown_timeout=100s")
    assert daemon.notice() == {"STATUS": 'loading model "m"'}
    assert daemon.notice() == {"READY": "1", "STATUS": "serving 1 model"}

    lay_out(models, {"new.onnx": adder(2), "broken.onnx": b"junk"})
    before = time.monotonic()
    daemon.process.send_signal(signal.SIGHUP)
    reloading = daemon.notice()
    assert (reloading["RELOADING"], reloading["STATUS"]) == ("1", "reloading")
    assert before <= int(reloading["MONOTONIC_USEC"]) / 1e6 <= time.monotonic()
    assert daemon.notice() == {"READY": "1", "STATUS": "serving 2 models; 1 failed to load"}
    assert ask(listener, "new") == 2

    daemon.process.terminate()
    assert daemon.notice() == {"STOPPING": "1", "EXTEND_TIMEOUT_USEC": "105000000", "STATUS": "shutting down"}
    assert daemon.process.wait(60) == 0


def test_the_status_tells_what_a_reload_left_undone(start, tmp_path):
    config = lay_out(tmp_path, {"batchd.conf": ""}) / "batchd.conf"
    daemon = start("-c", config)
    daemon.wait_for("READY")

    for text, remark in [
        ("thread = 1", f"; reload failed, so the old settings stay: {config}:2: thread: unknown key"),
        ("threads = 1", "; a restart is needed to change threads"),
    ]:
        config.write_text(f"[server]\n{text}")
        daemon.process.send_signal(signal.SIGHUP)
        assert daemon.wait_for("READY")["STATUS"].startswith("serving 0 models" + remark)
    config.write_text("")
    daemon.process.send_signal(signal.SIGHUP)
    assert daemon.wait_for("READY")["STATUS"] == "serving 0 models"


def test_the_status_follows_polling(start, models):
    daemon = start(models, "--set", "server.poll_interval=10ms")
    daemon.wait_for("READY")

    lay_out(models, {"new.onnx": adder(2)})

    assert daemon.notice() == {"STATUS": "serving 2 models"}


def test_a_models_name_cannot_pass_for_a_notice(start, tmp_path):
    daemon = start(lay_out(tmp_path / "odd", {"m\nREADY=1.onnx": adder(1)}))

    assert list(daemon.notice()) == ["STATUS"]


def test_a_server_that_stops_is_never_ready_again(start):
    daemon = start("--set", "server.shutdown_delay=100s")
    daemon.wait_for("READY")
    daemon.process.terminate()
    daemon.wait_for("STOPPING")

    daemon.process.send_signal(signal.SIGHUP)

    assert daemon.is_silent_for(0.3)


@preloads
def test_the_watchdog_is_fed_only_while_the_loop_turns(start_stalling, own, listener, tmp_path):
    daemon = start_stalling(WATCHDOG_USEC=60_000)
    daemon.wait_for("READY")
    assert [daemon.notice() for _ in range(3)] == [{"WATCHDOG": "1"}] * 3

    (tmp_path / "accept4").touch()
    own(connect(address_of(listener)))
    wait_until((tmp_path / "accept4.reached").exists)
    while not daemon.is_silent_for(0):
        daemon.notice()
    assert daemon.is_silent_for(0.3)

    (tmp_path / "accept4").unlink()
    assert daemon.notice() == {"WATCHDOG": "1"}


@pytest.mark.parametrize(
    "watchdog", [{}, {"WATCHDOG_USEC": 30_000, "WATCHDOG_PID": 1}], ids=["none", "other"]
)
def test_nothing_is_sent_without_a_watchdog_of_its_own(start, watchdog):
    daemon = start(**watchdog)
    daemon.wait_for("READY")

    assert daemon.is_silent_for(0.2)


@preloads
def test_a_disk_that_hangs_stops_neither_requests_nor_the_exit(start_stalling, listener, models, tmp_path):
    daemon = start_stalling(models)
    daemon.wait_for("READY")
    lay_out(tmp_path, {"opendir": "", "models/unseen.onnx": adder(2)})

    daemon.process.send_signal(signal.SIGHUP)
    with Client(address_of(listener)) as client:
        indexes = [client.post("/v2/repository/index").checked().json() for _ in range(5)]

    assert indexes == [[{"name": "m", "version": "1", "state": "READY"}]] * 5
    assert daemon.log.count("more than a second to list") == 1
    assert ask(listener) == 1
    daemon.stop()


@preloads
def test_sigterm_ends_a_start_that_hangs(start_stalling, models, tmp_path):
    (tmp_path / "opendir").touch()
    daemon = start_stalling(models, "--listen", f"unix:{tmp_path}/s")
    wait_until((tmp_path / "opendir.reached").exists)
    assert (tmp_path / "s").exists()

    daemon.process.terminate()

    assert (daemon.process.wait(60), (tmp_path / "s").exists()) == (0, False)


@pytest.mark.threaded
@pytest.mark.parametrize("is_unix", [False, True], ids=["tcp", "unix"])
def test_a_restart_refuses_no_connection(start, own, models, tmp_path, is_unix):
    held = own(listening(is_unix and tmp_path / "s"))
    answers, is_over = [], threading.Event()

    def keep_asking():
        while not is_over.is_set() and len(answers) < 20_000:
            answers.append(ask(held))
            time.sleep(0.001)

    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for amount in [2, 3, 4]:
                daemon = start(lay_out(models, {"m.onnx": adder(amount)}), sockets=[held])
                wait_until(lambda wanted=amount: wanted in answers)
                if amount < 4:
                    daemon.stop()
        finally:
            is_over.set()
        for client in clients:
            client.result()

    assert set(answers) == {2, 3, 4}
    assert set(re.findall(r"listening on (\S+)", daemon.log)) == {address_of(held)}


def test_systemds_own_launcher_starts_it_on_the_first_connection(models, tmp_path):
    path = tmp_path / "s"
    command = ["systemd-socket-activate", "-l", path, BATCHD, "serve", models]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        try:
            assert process.stderr.readline().startswith(b"Listening on")
            with Client(f"unix:{path}") as client:
                assert added_by(client, "m") == ("1", 1)
        finally:
            process.terminate()

    assert (process.returncode, path.exists()) == (0, True)


def test_listen_adds_to_the_inherited_sockets_and_may_repeat_them(start, own, listener, tmp_path):
    held = own(listening(tmp_path / "held"))
    (tmp_path / "held").chmod(0o606)
    addresses = [address_of(listener), f"unix:{tmp_path}/./held", f"unix:{tmp_path}/own"]
    flags = [f"--listen={address}" for address in addresses]
    daemon = start(*flags, "--set", "server.socket_mode=600", sockets=[listener, held])
    daemon.wait_for("READY")

    for address in addresses:
        with Client(address) as client:
            assert client.get("/v2").status == 200
    daemon.stop()

    assert daemon.log.count("listening on") == 3
    assert (stat.S_IMODE((tmp_path / "held").stat().st_mode), (tmp_path / "own").exists()) == (0o606, False)


def test_an_address_that_clashes_with_an_inherited_one_points_to_the_socket_unit(start, listener):
    daemon = start("--listen", f"0.0.0.0:{listener.getsockname()[1]}")

    assert daemon.process.wait(60) == 1
    assert f"systemd holds {address_of(listener)} for batchd" in daemon.log


def test_sockets_meant_for_another_process_are_left_alone(start, tmp_path):
    daemon = start("--listen", f"unix:{tmp_path}/s", LISTEN_PID=1)
    daemon.wait_for("READY")

    assert re.findall(r"listening on (\S+)", daemon.log) == [f"unix:{tmp_path}/s"]


@pytest.mark.parametrize("kind", [socket.SOCK_DGRAM, socket.SOCK_STREAM], ids=["datagram", "connected"])
def test_an_inherited_socket_must_be_listening(start, own, kind):
    pair = [own(end) for end in socket.socketpair(socket.AF_UNIX, kind)]

    daemon = start(sockets=pair[:1])

    assert (daemon.process.wait(60), "use ListenStream= and Accept=no" in daemon.log) == (1, True)


@pytest.mark.parametrize("is_journal", [True, False])
def test_lines_have_priorities_only_in_the_journal(start, models, tmp_path, is_journal):
    lay_out(tmp_path, {"log": "", "models/broken.onnx": b"junk", "models/empty/notes": ""})
    stream = (tmp_path / "log" if is_journal else models).stat()
    daemon = start(models, JOURNAL_STREAM=f"{stream.st_dev}:{stream.st_ino}")
    daemon.wait_for("READY")

    starts = {line.split(":")[0] for line in daemon.log.splitlines()}

    assert starts == ({"<3>error", "<4>warning", "<6>info"} if is_journal else {"error", "warning", "info"})


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_it_serves_and_stops_with_its_standard_streams_closed(serve, models, closing):
    server = serve(models, {"server.access_log": "text"}, prefix=["sh", "-c", f'exec "$@" {closing}', "-"])

    assert added_by(server.client, "m") == ("1", 1)
    server.stop()


def other_group():
    """One that this user may give files to, and not its own if there is a choice."""
    groups = [group.gr_gid for group in grp.getgrall()] if os.geteuid() == 0 else os.getgroups()
    return grp.getgrgid(next((group for group in groups if group != os.getegid()), os.getegid()))


@pytest.mark.parametrize(
    ("mode", "group", "expected"),
    [("auto", None, 0o750), ("666", None, 0o666), ("auto", "gr_name", 0o660), ("0620", "gr_gid", 0o620)],
)
def test_a_socket_gets_its_mode_and_group(serve, mode, group, expected):
    settings = {"server.socket_group": getattr(other_group(), group)} if group else {}

    server = serve(
        None, settings | {"server.socket_mode": mode}, prefix=["sh", "-c", 'umask 027; exec "$@"', "-"]
    )

    status = (server.folder / "socket").stat()
    assert stat.S_IMODE(status.st_mode) == expected
    assert status.st_gid == (other_group().gr_gid if group else os.getegid())


@preloads
def test_a_socket_is_shut_until_it_has_its_group(start_stalling, tmp_path):
    (tmp_path / "lchown").touch()
    start_stalling("--listen", f"unix:{tmp_path}/s", "--set", f"server.socket_group={other_group().gr_gid}")

    wait_until((tmp_path / "lchown.reached").exists)

    with pytest.raises(ConnectionRefusedError):
        connect(f"unix:{tmp_path}/s")


@pytest.mark.heavy  # the sanitizers need /proc
def test_a_socket_opens_where_there_is_no_proc(serve):
    prefix = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs none /proc && exec "$@"', "-"]
    if subprocess.run([*prefix, "true"], check=False).returncode:
        pytest.skip("this user cannot have mounts of its own")

    server = serve(None, {"server.socket_mode": 640}, prefix=prefix)

    assert stat.S_IMODE((server.folder / "socket").stat().st_mode) == 0o640


def test_check_knows_a_missing_group():
    result = run_batchd("check", "--set", "server.socket_group=no such")

    assert (result.returncode, result.stderr) == (1, 'error: there is no group "no such"\n')


@pytest.mark.heavy  # the sanitizers have threads of their own
@pytest.mark.parametrize("workers", [1, 3])
def test_the_only_threads_are_loop_clock_log_loader_libuvs_four_and_the_workers(serve, models, workers):
    settings = {"server.threads": workers, "server.loops": 1}
    server = serve(models, settings, prefix=["env", "-u", "OPENBLAS_NUM_THREADS"])
    process = Path(f"/proc/{server.process.pid}")

    assert len(list((process / "task").iterdir())) == 4 + 4 + workers
    assert (process / "comm").read_text() == "batchd\n"


@preloads
def test_openblas_gets_fitting_kernels_on_an_unknown_cpu_unless_the_user_chose_some(start_stalling):
    daemon = start_stalling()
    daemon.wait_for("READY")

    isa, core = re.search(r"engine: (\w+) kernels, OpenBLAS for (\w+)", daemon.log).groups()

    fitting = {"avx2": "Haswell", "avx512": "SkylakeX", "amx": "SkylakeX"}.get(isa, "Prescott")
    assert core.lower() == os.environ.get("OPENBLAS_CORETYPE", fitting).lower()


@preloads
@pytest.mark.parametrize(
    ("has_gpu", "settings", "is_mentioned"),
    [(True, {}, True), (False, {}, False), (True, {"engine.device": "cpu"}, False)],
)
def test_a_gpu_that_is_unused_by_default_is_mentioned(
    serve, models, stall_library, tmp_path, has_gpu, settings, is_mentioned
):
    if has_gpu:
        (tmp_path / "nvidiactl").touch()

    server = serve(models, settings, prefix=["env", f"LD_PRELOAD={stall_library}", f"STALL={tmp_path}"])

    assert ("there is an NVIDIA GPU, which no model uses" in server.log) == is_mentioned
