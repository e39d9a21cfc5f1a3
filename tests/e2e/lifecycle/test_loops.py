"""Several event loops: they share the clients, and all that is one for the process stays one."""

import json
import os
import re
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from support.reloading import Reloading, traffic
from support.repositories import added_by, adder, lay_out
from support.secure import KEY, Guarded, bearer, issue
from support.supervision import Supervised, address_of, listening
from support.wire import HEALTH, IN_PAIRS, NEGATE, Wire, data_of, pair, post, queued, wait_until
from tools.harness import Client, normal, run_batchd
from tools.harness.grpc import infer_request

pytestmark = pytest.mark.threaded

LOOPS = 3
SEVERAL = {"server.loops": LOOPS}


@pytest.fixture
def own():
    """Closes what it is given when the test ends."""
    with ExitStack() as stack:
        yield stack.enter_context


def connections(client):
    """How many each loop has."""
    page = client.get("/metrics", bearer()).body
    return [int(count) for count in re.findall(rb'(?m)^batchd_connections\{loop="\d+"\} (\d+)', page)]


def settled(server):
    """Leaves it with no connection but that of its own client."""
    wait_until(lambda: sum(connections(server.client)) == 1)
    return server


def on_every_loop(server, own):
    """A client for each loop, of a server that has no others but its own."""
    clients = [settled(server).client, *(own(server.connect()) for _ in range(LOOPS - 1))]
    for client in clients:
        client.get("/v2/health/live")
    assert connections(server.client) == [1] * LOOPS
    return clients


@pytest.mark.parametrize("tcp", [False, True], ids=["unix", "tcp"])
def test_a_new_client_goes_to_the_loop_that_has_the_fewest(serve, own, tcp):
    server = settled(serve({"negate": NEGATE}, SEVERAL, tcp=tcp))
    wires = [own(queued(server, b"")) for _ in range(11)]
    assert connections(server.client) == [4, 4, 4]

    for wire in wires[::LOOPS]:
        wire.close()
    wait_until(lambda: sum(connections(server.client)) == 8)
    assert len(set(connections(server.client))) > 1
    for _ in range(4):
        own(queued(server, b""))

    assert connections(server.client) == [4, 4, 4]


def test_the_clients_of_inherited_sockets_are_spread(own, tmp_path):
    sockets = [own(listening()), own(listening(tmp_path / "s"))]
    models = lay_out(tmp_path / "models", {"m.onnx": adder(1)})
    daemon = own(Supervised(tmp_path, models, f"--set=server.loops={LOOPS}", sockets=sockets))
    clients = [own(Client(address_of(each))) for each in sockets for _ in range(LOOPS)]

    assert {added_by(client, "m") for client in clients} == {("1", 1)}
    assert connections(clients[0]) == [2] * LOOPS
    daemon.stop()


def test_a_batch_forms_across_loops_and_each_gets_its_own_answer(serve, own):
    settings = {"batching.max_delay": "100s", "batching.max_batch_size": LOOPS, "server.access_log": "text"}
    server = serve({"negate": NEGATE}, SEVERAL | settings)
    clients = on_every_loop(server, own)

    for turn in range(20):  # the first batch runs on a worker, and later ones may on a loop
        for number, client in enumerate(clients):
            client.request("POST", "/v2/models/negate/infer", pair(turn + number))
        assert [data_of(client.receive())[0] for client in clients] == [-turn - i for i in range(LOOPS)]

    for client in clients:
        stats = client.stats("negate")
        assert (stats["inference_count"], stats["execution_count"]) == (20 * LOOPS, 20)
    wait_until(lambda: server.log.count('"/v2/models/negate/infer" "negate" 200') == 20 * LOOPS)


def test_max_connections_counts_those_of_all_loops(serve, own):
    server = settled(serve({"negate": NEGATE}, SEVERAL | {"server.max_connections": 5}))
    wires = [own(queued(server, b"")) for _ in range(4)]

    for _ in range(LOOPS):
        with Wire(server, HEALTH) as wire:
            assert wire.reply().status == 503
    wires[0].close()
    wait_until(lambda: sum(connections(server.client)) == 4)

    assert own(Wire(server, HEALTH)).reply().status == 200


def test_every_loop_has_a_change_of_models_once_it_is_answered(serve, own):
    server = serve({"m": adder(1)}, SEVERAL | {"server.allow_control": True})
    clients = on_every_loop(server, own)

    for changer in clients * 3:
        for verb, status in (("unload", 404), ("load", 200)):
            changer.post(f"/v2/repository/models/m/{verb}").checked()
            assert {client.get("/v2/models/m").status for client in clients} == {status}


def test_every_loop_has_the_new_keys_once_a_reload_has_finished(own, tmp_path):
    keys = lay_out(tmp_path, {"keys": KEY}) / "keys"
    server = own(Reloading(tmp_path, "api_key_file = keys", SEVERAL))
    clients = on_every_loop(server, own)

    for old, new in ((KEY, "second"), ("second", "third")):
        keys.write_text(new)
        server.reload()
        for client in clients:
            assert [client.get("/v2", bearer(key)).status for key in (old, new)] == [401, 200]


def test_loops_needs_a_restart(own, tmp_path):
    config = lay_out(tmp_path, {"conf": "[server]\nloops = 2"}) / "conf"
    daemon = own(Supervised(tmp_path, "-c", config, sockets=[own(listening())]))
    daemon.wait_for("READY")

    config.write_text("[server]\nloops = 4")
    daemon.process.send_signal(signal.SIGHUP)

    assert daemon.wait_for("READY")["STATUS"].endswith("a restart is needed to change loops")
    daemon.stop()


def test_traffic_does_not_notice_reloads_of_settings_and_models(own, tmp_path):
    server = own(Reloading(tmp_path, settings=SEVERAL))

    with traffic(server) as answers:
        for amount in (2, 3):
            lay_out(tmp_path, {"next.onnx": adder(amount)})
            (tmp_path / "next.onnx").replace(tmp_path / "models/m.onnx")
            server.reload(
                f"client_timeout = {amount}0s\n[engine]\nprofiler = {['all', 'disabled'][amount % 2]}"
            )
            wait_until(lambda amount=amount: ("1", amount) in answers)
            server.client.get("/v2/profile").checked()

    assert {amount for _, amount in answers} <= {1, 2, 3}
    wait_until(lambda: server.gauge("batchd_work_memory_bytes") == 0)


def test_tls_and_grpc_go_on_while_the_certificate_is_replaced(monkeypatch, tmp_path):
    root = issue(tmp_path, "root")
    first, second = issue(tmp_path, "first", root), issue(tmp_path, "second", root)
    monkeypatch.setenv("SSL_CERT_FILE", str(root.certificate))
    trust = grpc.ssl_channel_credentials(root.certificate.read_bytes())
    is_over = threading.Event()

    def over_http():
        with Wire(server, post(pair())) as wire:
            assert data_of(wire.reply()) == [-1, -2]
            return wire.socket.getpeercert()["subject"][0][0][1]

    def over_grpc():
        x = normal(3)
        with grpc.secure_channel(server.port, trust, [("grpc.use_local_subchannel_pool", 1)]) as channel:
            reply = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(
                infer_request("echo", {"x": x})
            )
        assert reply.raw_output_contents[0] == x.tobytes()

    def repeat(ask):
        for _ in range(5000):
            ask()
            if is_over.is_set():
                return

    with Guarded(first, settings=SEVERAL) as server, ThreadPoolExecutor() as pool:
        loads = [pool.submit(repeat, ask) for ask in (over_http, over_http, over_grpc)]
        try:
            assert {over_http() for _ in range(2 * LOOPS)} == {"first"}
            shutil.copy(second.certificate, first.certificate)
            shutil.copy(second.key, first.key)
            server.hang_up(lambda: "reload finished" in server.log)
            assert {over_http() for _ in range(2 * LOOPS)} == {"second"}
        finally:
            is_over.set()
        for load in loads:
            load.result()


def test_large_and_small_requests_under_load_get_their_own_answers(serve):
    server = serve({"negate": NEGATE}, SEVERAL)

    def send(seed):
        with server.connect() as client:
            for turn in range(40):
                x = normal(4000 if turn % 20 == seed else 1 + seed, 2, seed=100 * seed + turn)
                assert np.array_equal(client.infer("negate", {"x": x}, binary=turn % 3 == 0)["y"], -x)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(send, range(6)))

    assert server.client.stats("negate")["inference_stats"]["success"]["count"] == 240


def test_a_shutdown_answers_what_every_loop_has_taken(serve, own):
    server = serve({"negate": NEGATE}, SEVERAL | IN_PAIRS | {"batching.max_batch_size": 100})
    wires = [own(queued(server, post(pair(number)))) for number in range(2 * LOOPS)]

    server.process.terminate()

    assert [data_of(wire.reply())[0] for wire in wires] == [-number for number in range(2 * LOOPS)]
    assert all(wire.is_closed() for wire in wires)
    assert server.process.wait(30) == 0


def test_a_shutdown_under_load_and_reloads_loses_no_answer(serve):
    server = serve({"negate": NEGATE}, SEVERAL | {"server.access_log": "json"}, tcp=True)
    answered = []

    def send(requests_per_connection):
        try:
            for _ in range(5000):
                with Wire(server) as wire:
                    for _ in range(requests_per_connection):
                        if not wire.send(post(pair())).stream.peek(1):
                            return
                        answered.append(data_of(wire.reply()))
        except ConnectionError:
            return

    with ThreadPoolExecutor(6) as pool:
        senders = [pool.submit(send, count) for count in (1, 1, 5, 5, 50, 50)]
        for least in (100, 200, 300):
            wait_until(lambda least=least: len(answered) > least)
            server.process.send_signal(signal.SIGHUP)
        server.process.terminate()
        for sender in senders:
            sender.result()

    assert server.process.wait(30) == 0
    entries = [json.loads(line) for line in server.log.splitlines() if '"model":"negate"' in line]
    assert answered == [[-1, -2]] * len(entries)
    assert "unanswered" not in server.log


def test_a_second_signal_does_not_wait_for_the_clients_of_any_loop(serve, own):
    server = serve(
        {"negate": NEGATE}, SEVERAL | {"server.shutdown_timeout": "1h", "server.client_timeout": "1h"}
    )
    for _ in range(LOOPS):
        own(queued(server, post(pair())[:-1]))

    server.process.terminate()
    wait_until(lambda: "shutting down" in server.log)
    assert server.process.poll() is None
    server.process.terminate()

    assert server.process.wait(30) == 0


@pytest.mark.heavy  # a sanitizer's runtime does not let another library be loaded before it
@pytest.mark.parametrize("stuck", range(2))
def test_the_watchdog_starves_while_any_loop_is_stuck(own, stall_library, tmp_path, stuck):
    listener = own(listening())
    environment = {"LD_PRELOAD": stall_library, "STALL": tmp_path, "WATCHDOG_USEC": 60_000}
    daemon = own(Supervised(tmp_path, "--set=server.loops=2", sockets=[listener], **environment))
    clients = [own(Client(address_of(listener))) for _ in range(2)]
    assert [connections(client) for client in clients][-1] == [1, 1]
    daemon.wait_for("WATCHDOG")

    (tmp_path / "uv_resident_set_memory").touch()
    clients[stuck].request("GET", "/metrics")
    wait_until((tmp_path / "uv_resident_set_memory.reached").exists)
    assert clients[1 - stuck].get("/v2/health/live").status == 200
    while not daemon.is_silent_for(0):
        daemon.notice()
    assert daemon.is_silent_for(0.3)

    (tmp_path / "uv_resident_set_memory").unlink()
    assert daemon.notice() == {"WATCHDOG": "1"}


@pytest.mark.heavy  # the sanitizers have threads of their own
def test_idle_loops_never_wake(serve, own):
    server = serve({"negate": NEGATE}, SEVERAL | {"engine.allocation": "direct"})
    on_every_loop(server, own)
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    loops = [task for task in tasks if (task / "comm").read_text() == "batchd-loop\n"]

    def stay_asleep():
        before = [(task / "schedstat").read_text() for task in loops]
        time.sleep(0.3)
        return before == [(task / "schedstat").read_text() for task in loops]

    assert len(loops) == LOOPS - 1
    wait_until(stay_asleep)


def test_auto_gives_one_loop_for_one_core(serve):
    prefix = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]

    assert len(connections(serve({"negate": NEGATE}, {"server.loops": "auto"}, prefix=prefix).client)) == 1


def test_more_loops_than_open_files_allow_are_refused(tmp_path):
    arguments = ["--listen", f"unix:{tmp_path}/s", "--set=server.loops=200"]

    result = run_batchd("serve", *arguments, prefix=["prlimit", "--nofile=64"])

    assert result.returncode == 1
    assert "loops = 200: cannot set up the event loop: too many open files" in result.stderr
