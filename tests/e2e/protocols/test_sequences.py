"""The life of a sequence: its order, its failures, its owner, its version and its end."""

import random
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http

from support.on_demand import ON_DEMAND, figure, loaded
from support.repositories import X, adder, lay_out
from support.sequences import (
    FAILING,
    STATE,
    answer,
    config,
    files,
    flags,
    folded,
    folding,
    request,
    step,
    stream_to,
)
from support.wire import IN_PAIRS, Wire, inference_count, queued, wait_until
from tools.harness import InferError, Server

pytestmark = pytest.mark.threaded

UNKNOWN = "400: .*must specify the START flag"
CONTROL = {"server.allow_control": True}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = lay_out(tmp_path_factory.mktemp("models"), files() | {"plain/1/model.onnx": adder(1)})
    with Server(folder, tcp=True) as started:
        yield started


def open_count(server, version=1):
    return figure(server, f'batchd_sequences{{model="m",version="{version}"}}')


@pytest.mark.parametrize("library", [tritonclient.http, tritonclient.grpc], ids=["http", "grpc"])
def test_tritonclient_keeps_sequences_apart_by_number_and_by_string(server, library):
    ids, answers = [1, "1", 2**63 - 1, 'zoë "\n', "x" * 128], {}
    with library.InferenceServerClient(server.address) as client:
        for turn in range(3):
            for place, sequence in enumerate(ids):
                x = library.InferInput("x", [1, 1], "INT64").set_data_from_numpy(np.array([[place + turn]]))
                result = client.infer("m", [x], **flags(sequence, turn == 0, turn == 2))
                assert result.as_numpy("after") is None
                answers.setdefault(place, []).append(result.as_numpy("y").item())

    assert answers == {place: folded(range(place, place + 3)) for place in range(len(ids))}


def test_a_stateless_model_ignores_the_sequence(server):
    for sequence in (7, "seven" * 100):
        assert np.array_equal(server.infer("plain", {"x": X}, **flags(sequence, end=True))["y"], X + 1)


@pytest.mark.parametrize(
    ("parameters", "rows", "message"),
    [
        ({}, 1, "400: .*non-zero or non-empty correlation ID"),
        (flags("", start=True), 1, "400: .*non-zero or non-empty correlation ID"),
        (flags(99), 1, UNKNOWN),
        (flags("x" * 129, start=True), 1, "400: .*may have 128 bytes"),
        (flags(1.5, start=True), 1, '400: .*"sequence_id"'),
        (flags(99, start="yes"), 1, '400: .*"sequence_start"'),
        (flags(99, start=True), 2, "400: .*batch-size 1"),
    ],
)
def test_a_bad_request_is_told_why(server, parameters, rows, message):
    with pytest.raises(InferError, match=message):
        server.infer("m", {"x": np.ones((rows, 1), np.int64)}, **parameters)


def test_a_client_cannot_give_or_read_the_state(server):
    one = np.ones((1, 1), np.int64)
    with pytest.raises(InferError, match="400: .*no such input"):
        server.infer("m", {"x": one, "before": one}, **flags(5, start=True))
    with pytest.raises(InferError, match="400: .*no such output"):
        server.infer("m", {"x": one}, outputs=["after"], **flags(5, start=True))


def test_a_start_begins_afresh_and_an_end_forgets(server):
    assert [step(server.client, 10, 4, start=True), step(server.client, 10, 5)] == folded([4, 5])
    assert [step(server.client, 10, 6, start=True), step(server.client, 10, 7, end=True)] == folded([6, 7])
    assert step(server.client, 11, 8, start=True, end=True) == 8
    for sequence in (10, 11):
        with pytest.raises(InferError, match=UNKNOWN):
            step(server.client, sequence, 1)


@pytest.mark.parametrize("more", [{}, {"start": True}, {"end": True}], ids=["middle", "start", "end"])
def test_a_request_that_fails_leaves_the_state_as_it_was(server, more):
    step(server.client, 20, 3, start=True)
    with pytest.raises(InferError, match="400: .*Gather"):
        step(server.client, 20, FAILING, **more)

    assert step(server.client, 20, 4, end=True) == folded([3, 4])[-1]


def test_a_start_that_fails_starts_nothing(server):
    with Wire(server, request(21, FAILING, True) + request(21, 1)) as wire:
        assert b"Gather" in wire.reply().body
        assert b"START flag" in wire.reply().body


def script(seed, count):
    """Turns of three sequences that end and start again. The large ones are decoded on other threads."""
    choose = random.Random(seed)
    turns, so_far = [], {}
    for _ in range(count):
        sequence, value, end = f"{seed}-{choose.randrange(3)}", choose.randrange(1000), choose.random() < 0.1
        values = so_far.setdefault(sequence, [])
        values.append(value)
        turns.append(
            ((sequence, value, len(values) == 1, end), choose.choice([1, 1, 30_000]), folded(values)[-1])
        )
        if end:
            del so_far[sequence]
    return turns


def over_a_pipeline(server, seed):
    turns = script(seed, 60)
    with Wire(
        server, b"".join(request(*turn, size=size, zipped=turn[1] % 4 == 0) for turn, size, _ in turns)
    ) as wire:
        assert [answer(wire) for _ in turns] == [expected for *_, expected in turns]


def over_a_stream(server, seed):
    turns = script(seed, 120)
    with stream_to(server.address) as stream:
        for turn, size, _ in turns:
            stream.send(*turn, size=size)
        assert [stream.answer() for _ in turns] == [expected for *_, expected in turns]


def test_requests_that_are_sent_without_waiting_run_in_order(server):
    with ThreadPoolExecutor(4) as pool:
        for job in [
            pool.submit(send, server, seed) for seed, send in enumerate([over_a_pipeline, over_a_stream] * 2)
        ]:
            job.result()


@pytest.mark.parametrize("mode", ["sequential", "inplace"])
def test_so_they_do_in_the_other_modes(serve, tmp_path, mode):
    over_a_stream(serve(lay_out(tmp_path, files()), {"batching.mode": mode}, tcp=True), 0)


def test_a_stream_goes_on_after_a_failure(server):
    with stream_to(server.address) as stream:
        stream.send(30, 1, size=30_000)
        stream.send(30, 2, start=True)
        stream.send(30, 3, size=30_000, model="nobody")
        stream.send(30, FAILING)
        stream.send(30, 4, end=True)

        assert "START flag" in stream.answer()
        assert stream.answer() == 2
        assert "unknown model" in stream.answer()
        assert "Gather" in stream.answer()
        assert stream.answer() == folded([2, 4])[-1]


def test_it_is_never_cached(serve, tmp_path):
    text = config(outside="max_batch_size: 8 response_cache { enable: true }")
    server = serve(lay_out(tmp_path, files(text=text)))

    for sequence in (1, 2):
        assert [step(server.client, sequence, 3, start=turn == 0) for turn in range(3)] == folded([3] * 3)

    assert server.client.stats("m")["execution_count"] == 6
    assert "response_cache is ignored" in server.log


def together(server, *requests):
    with ExitStack() as stack:
        return [answer(wire) for wire in [stack.enter_context(Wire(server, each)) for each in requests]]


def test_cancelled_and_expired_requests_leave_the_state_as_it_was(serve, tmp_path):
    server = serve(lay_out(tmp_path, files()), IN_PAIRS)
    together(server, request(1, 3, True), request(2, 4, True))

    with pytest.raises(InferError, match="503: .*timeout"):
        step(server.client, 1, 9, timeout=1000)
    with queued(server, request(1, 9)) as in_queue, queued(server, request(1, 9, False, True)) as behind:
        behind.reset()
        wait_until(lambda: inference_count(server, "fail", "m") == 2)
        in_queue.reset()
        wait_until(lambda: inference_count(server, "fail", "m") == 3)

    assert together(server, request(1, 5), request(2, 6)) == [folded([3, 5])[-1], folded([4, 6])[-1]]
    assert server.client.stats("m")["execution_count"] == 2


@pytest.mark.parametrize(
    ("inside", "settings"),
    [
        ("oldest { max_candidate_sequences: 2 }", {}),
        ("oldest { max_candidate_sequences: 1 }", {"batching.max_sequences": 2}),
        ("direct {}", {"batching.max_sequences": 2}),
    ],
)
def test_one_sequence_too_many_is_refused_until_another_ends(serve, tmp_path, inside, settings):
    server = serve(lay_out(tmp_path, files(text=config(STATE + inside))), settings)
    for sequence in (1, 2, 2):
        step(server.client, sequence, 1, start=True)

    with pytest.raises(InferError, match="503: .*2 open sequences"):
        step(server.client, 3, 1, start=True)
    assert open_count(server) == 2
    with Wire(server, request(1, 2, False, True) + request(3, 7, True)) as wire:
        assert [answer(wire), answer(wire)] == [folded([1, 2])[-1], 7]


def test_an_idle_sequence_expires_by_itself_but_not_while_its_request_waits(serve, tmp_path):
    server = serve(lay_out(tmp_path, files(text=config(idle_us=1000))), IN_PAIRS)
    with queued(server, request(1, 3, True)) as first, queued(server, request(1, 4)) as second:
        time.sleep(0.05)
        assert together(server, request(2, 1, True, True)) == [1]
        time.sleep(0.05)
        assert together(server, request(2, 1, True, True)) == [1]
        assert [answer(first), answer(second)] == folded([3, 4])

    wait_until(lambda: open_count(server) == 0)
    assert figure(server, "batchd_sequence_state_bytes") == 0
    with pytest.raises(InferError, match=f"{UNKNOWN}.*idle for 1000 microseconds"):
        step(server.client, 1, 5)


def test_a_sequence_that_waits_wakes_no_thread(serve, tmp_path):
    server = serve(lay_out(tmp_path, files()))
    step(server.client, 1, 1, start=True)
    tasks = Path(f"/proc/{server.process.pid}/task")
    wait_until(lambda: any((task / "comm").read_text() == "batchd-sequence\n" for task in tasks.iterdir()))
    (thread,) = (task for task in tasks.iterdir() if (task / "comm").read_text() == "batchd-sequence\n")

    def sleeps():
        return int(re.search(r"(?m)^voluntary_ctxt_switches:\s*(\d+)", (thread / "status").read_text())[1])

    before = sleeps()
    for _ in range(100):
        step(server.client, 1, 1)
    time.sleep(0.2)
    assert sleeps() - before <= 3


def test_a_sequence_belongs_to_its_key(serve, tmp_path):
    keys = ["alice-0123456789abcdef", "bob-0123456789abcdef"]
    lay_out(tmp_path, {"keys": "\n".join(keys)})
    server = serve(
        lay_out(tmp_path / "models", files()), {"server.api_key_file": tmp_path / "keys"}, tcp=True
    )
    alice, bob = (f"Authorization: Bearer {key}" for key in keys)
    together(server, request(1, 3, True, False, alice))

    with pytest.raises(InferError, match=UNKNOWN):
        together(server, request(1, 9, False, True, bob))
    assert together(server, request(1, 9, True, True, bob)) == [9]
    with stream_to(server.address, headers={"authorization": f"Bearer {keys[0]}"}) as stream:
        stream.send(1, 4)
        assert stream.answer() == folded([3, 4])[-1]


def load(server, folder, changes):
    lay_out(folder, changes)
    server.client.post("/v2/repository/models/m/load").checked()


@pytest.mark.parametrize("number", [1, 2], ids=["overwritten", "added"])
def test_a_sequence_ends_on_the_version_that_it_began_with(serve, tmp_path, number):
    server = serve(lay_out(tmp_path, files()), CONTROL, tcp=True)
    for sequence in ('é"', 2, 3):
        step(server.client, sequence, 3, start=True)

    load(server, tmp_path, {f"m/{number}/model.onnx": folding(7, name="renamed")})

    old = [
        request('é"', 4),
        request('é"', 5, zipped=True),
        request('é"', 6, size=30_000, model="m/versions/1"),
    ]
    with Wire(server, b"".join(old)) as wire:
        assert [answer(wire) for _ in old] == folded([3, 4, 5, 6])[1:]
    with stream_to(server.address) as stream:
        stream.send(2, 4, end=True)
        assert stream.answer() == folded([3, 4])[-1]
    new = [request(3, 1, True, name="renamed"), request(3, 2, False, True, name="renamed")]
    with Wire(server, b"".join(new)) as wire:
        assert [answer(wire) for _ in new] == folded([1, 2], 7)
    with pytest.raises(InferError, match=UNKNOWN):
        together(server, request(3, 1, name="renamed"))


def test_it_also_outlives_its_model(serve, tmp_path):
    server = serve(lay_out(tmp_path, files()), CONTROL)
    step(server.client, 1, 3, start=True)

    server.client.post("/v2/repository/models/m/unload").checked()

    with pytest.raises(InferError, match="404"):
        step(server.client, 2, 1, start=True)
    assert step(server.client, 1, 4, end=True) == folded([3, 4])[-1]
    with pytest.raises(InferError, match="404"):
        step(server.client, 1, 1)


def test_versions_that_serve_side_by_side_each_have_their_own(serve, tmp_path):
    text = config(outside="max_batch_size: 8 version_policy { all {} }")
    server = serve(lay_out(tmp_path, files(text=text) | {"m/2/model.onnx": folding(7)}))
    for version in (2, 1):
        step(server.client, 1, 3, start=True, model=f"m/versions/{version}")

    assert step(server.client, 1, 4, model="m/versions/2") == folded([3, 4], 7)[-1]
    assert step(server.client, 1, 4) == folded([3, 4])[-1]


def test_reloads_under_traffic_break_no_sequence(serve, tmp_path):
    server = serve(lay_out(tmp_path, files()), CONTROL, tcp=True)

    def run(sequence):
        with stream_to(server.address) as stream:
            for _ in range(10):
                for turn in range(8):
                    stream.send(sequence, turn + 1, turn == 0, turn == 7, size=[1, 30_000][turn % 3 == 0])
                answers = [stream.answer() for _ in range(8)]
                assert any(answers == folded(range(1, 9), factor) for factor in range(200)), answers

    with ThreadPoolExecutor(3) as pool:
        jobs = [pool.submit(run, sequence) for sequence in (1, 2, 3)]
        for version in range(2, 200):
            load(server, tmp_path, {f"m/{version}/model.onnx": folding(version)})
            if all(job.done() for job in jobs):
                break
        for job in jobs:
            job.result()


def test_clients_that_clash_and_hang_up_leave_nothing_behind(serve, tmp_path):
    server = serve(
        lay_out(tmp_path, files(text=config(idle_us=2000))), CONTROL | {"batching.max_delay": "1ms"}
    )

    def clash(seed):
        choose = random.Random(seed)
        for _ in range(40):
            turns = [
                (
                    choose.randint(1, 3),
                    choose.choice([1, 1, FAILING]),
                    choose.random() < 0.4,
                    choose.random() < 0.2,
                )
                for _ in range(8)
            ]
            wire = Wire(server, b"".join(request(*turn, zipped=choose.random() < 0.3) for turn in turns))
            assert {wire.reply().status for _ in range(choose.randrange(8))} <= {200, 400}
            wire.reset()

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(clash, seed) for seed in range(4)]
        for version in range(2, 10):
            load(server, tmp_path, {f"m/{version}/model.onnx": folding(version)})
        for job in jobs:
            job.result()

    wait_until(lambda: figure(server, "batchd_sequence_state_bytes") == open_count(server, 9) == 0)
    wait_until(lambda: figure(server, "batchd_work_memory_bytes") == 0)


def test_a_live_sequence_keeps_its_model_from_eviction(serve, tmp_path):
    folder = lay_out(tmp_path, files() | {"plain/1/model.onnx": adder(1)})
    server = serve(folder, ON_DEMAND | {"server.model_idle_timeout": "20ms"})
    with Wire(server, request(1, 3, True) + request(1, 4)) as wire:
        assert [answer(wire), answer(wire)] == folded([3, 4])
    server.infer("plain", {"x": X})

    wait_until(lambda: "plain" not in loaded(server))
    assert step(server.client, 1, 5, end=True) == folded([3, 4, 5])[-1]
    assert 'model "m": evicted' not in server.log.split('model "plain": evicted')[0]
    wait_until(lambda: not loaded(server))


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
@pytest.mark.parametrize("protocol", ["-i http --sync", "-i grpc --sync", "-i grpc --async --streaming"])
def test_perf_analyzer_measures_it(serve, tmp_path, protocol):
    server = serve(lay_out(tmp_path, files()), {"batching.max_delay": "5ms"}, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-m", "m", "--shape", "x:2", "--input-data", "zero"]
    command += [
        "--concurrency-range",
        "4",
        "--request-count",
        "200",
        "--sequence-length",
        "5",
        *protocol.split(),
    ]

    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Sequence count" in result.stdout
    assert inference_count(server, "success", "m") >= 200
    assert inference_count(server, "fail", "m") == 0
