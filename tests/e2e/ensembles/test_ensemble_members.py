"""Ensembles with a stateful or cached member, and with tensors in shared memory."""

import random
import shutil
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import shared_memory

from support import sequences
from support.ensembles import chain, ensemble, port, step, successes
from support.on_demand import figure
from support.repositories import X, adder, lay_out
from support.wire import Wire, wait_until
from tools.harness import InferError, model_from_text
from tools.harness.shared_memory import ALLOWED

pytestmark = pytest.mark.threaded

ENDS = {"inputs": [port("x", "-1", "INT64")], "outputs": [port("y", "1", "INT64")]}


@pytest.fixture
def folding(tmp_path):
    files = {
        "abs.onnx": model_from_text("(int64[N,M] x) => (int64[N,M] y) { y = Abs(x) }"),
        "inner/config.pbtxt": chain("abs", "m", **ENDS),
        "e/config.pbtxt": chain("abs", "inner", **ENDS),
    }
    return lay_out(tmp_path, files | sequences.files())


def test_a_streams_sequences_reach_a_stateful_member_in_order(serve, folding):
    """A large request takes longer through the steps before, so the next could pass it."""
    server = serve(folding, tcp=True)
    values = {"a": range(1, 21), 7: range(101, 121)}
    with triton.InferenceServerClient(server.address) as client:
        stream = sequences.Stream(client)
        for i in range(20):
            for name, own in values.items():
                stream.send(name, own[i], i == 0, i == 19, size=1 if i % 2 else 100_000, model="e")
        answers = {stream.answer() for _ in range(40)}
        client.stop_stream()

    assert answers == {answer for own in values.values() for answer in sequences.folded(own)}
    with pytest.raises(InferError, match=r'400: .*step 2 \(model "m"\)'):
        sequences.step(server.client, 7, 1, model="e")


def test_a_sequence_stays_on_its_members_version(serve, folding):
    server = serve(folding, {"server.allow_control": True})
    sequences.step(server.client, 1, 5, start=True, model="e")

    lay_out(folding, {"m/2/model.onnx": sequences.folding(factor=2)})
    server.client.post("/v2/repository/models/m/load").checked()

    sequences.step(server.client, 2, 5, start=True, model="e")
    assert [sequences.step(server.client, name, 1, model="e") for name in (1, 2)] == [5 * 31 + 1, 5 * 2 + 1]


@pytest.fixture
def failing_late(tmp_path):
    """The ensemble "once" takes x through m, and "e" does so twice. Both then fail if x is above 9."""
    check = model_from_text(
        "(int64[N,1] x, int64[N,M] index) => (int64[N,1] y) { z = Gather(zeros, index)\ny = Add(x, z) }",
        {"zeros": np.zeros(10, np.int64)},
    )
    steps = step("twice", "x", "t"), step("check", {"x": "t", "index": "x"}, "y")
    files = {"twice/config.pbtxt": chain("m", "m", **ENDS), "e/config.pbtxt": ensemble(*steps, **ENDS)}
    files["once/config.pbtxt"] = ensemble(step("m", "x", "t"), steps[1], **ENDS)
    return lay_out(tmp_path, files | sequences.files() | {"check.onnx": check})


def fail(server, sequence, model="once", **flags):
    with pytest.raises(InferError, match=r'400: .*step 2 \(model "check"\)'):
        sequences.step(server.client, sequence, 10, model=model, **flags)


@pytest.mark.parametrize("model", ["once", "e"])
def test_a_request_that_fails_in_a_later_step_leaves_the_state_as_it_was(serve, failing_late, model):
    server = serve(failing_late)
    sequences.step(server.client, 1, 3, start=True, model="once")
    held = figure(server, "batchd_sequence_state_bytes")

    for flags in {}, {"start": True}:
        fail(server, 1, model, **flags)
    fail(server, 1, end=True)
    fail(server, 2, model, start=True)

    assert figure(server, 'batchd_sequences{model="m",version="1"}') == 1
    assert figure(server, "batchd_sequence_state_bytes") == held
    assert sequences.step(server.client, 1, 4, end=True, model="once") == sequences.folded([3, 4])[-1]
    assert figure(server, "batchd_sequence_state_bytes") == 0


def test_so_does_a_start_on_a_new_version(serve, failing_late):
    server = serve(failing_late, {"server.allow_control": True})
    sequences.step(server.client, 1, 3, start=True, model="once")
    lay_out(failing_late, {"m/2/model.onnx": sequences.folding(factor=2)})
    server.client.post("/v2/repository/models/m/load").checked()

    fail(server, 1, start=True)
    assert sequences.step(server.client, 1, 4, model="once") == sequences.folded([3, 4])[-1]

    sequences.step(server.client, 1, 3, start=True, end=True, model="once")
    with pytest.raises(InferError, match="START flag"):
        sequences.step(server.client, 1, 4, model="once")


def test_clients_that_clash_and_hang_up_leave_nothing_behind(serve, failing_late):
    lay_out(failing_late, {"m/config.pbtxt": sequences.config(idle_us=2000)})
    server = serve(failing_late, {"server.allow_control": True, "batching.max_delay": "1ms"})

    def clash(seed):
        choose = random.Random(seed)
        for _ in range(30):
            requests = [
                sequences.request(
                    choose.randint(1, 3),
                    choose.choice([1, 1, 10]),
                    choose.random() < 0.4,
                    choose.random() < 0.2,
                    model=choose.choice(["m", "once", "e"]),
                    zipped=choose.random() < 0.3,
                )
                for _ in range(8)
            ]
            wire = Wire(server, b"".join(requests))
            assert {wire.reply().status for _ in range(choose.randrange(8))} <= {200, 400}
            wire.reset()

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(clash, seed) for seed in range(4)]
        for version in range(2, 10):
            lay_out(failing_late, {f"m/{version}/model.onnx": sequences.folding(version)})
            server.client.post("/v2/repository/models/m/load").checked()
        for job in jobs:
            job.result()

    wait_until(lambda: figure(server, "batchd_sequence_state_bytes") == 0)
    wait_until(lambda: figure(server, "batchd_work_memory_bytes") == 0)


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
def test_perf_analyzer_sends_sequences_for_a_stateful_member(serve, folding):
    server = serve(folding, {"model.m.max_delay": "10ms"}, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-m", "inner", "-i", "grpc", "--streaming"]
    command += [
        "--shape",
        "x:1",
        "--input-data",
        "zero",
        "--concurrency-range",
        "4",
        "--request-count",
        "200",
    ]

    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
    assert successes(server, "m") >= 200


@pytest.mark.parametrize("rows", [1, 20_000])
def test_a_members_response_cache_answers_its_steps(serve, tmp_path, rows):
    files = {"one.onnx": adder(1), "e/config.pbtxt": chain("one", "one")}
    server = serve(lay_out(tmp_path, files), {"model.one.response_cache": "64MiB"})
    x = np.tile(X, (rows, 1))

    answers = [server.infer("e", {"x": x})["y"].tolist() for _ in range(3)]

    assert answers == [(x + 2).tolist()] * 3
    assert server.client.stats("one")["execution_count"] == 2


def test_an_ensemble_reads_and_writes_shared_memory(serve, tmp_path):
    files = {"one.onnx": adder(1), "e/config.pbtxt": chain("one", "one")}
    server = serve(lay_out(tmp_path, files), ALLOWED, tcp=True)
    key = f"/batchd-test-{uuid.uuid4().hex}"
    region = shared_memory.create_shared_memory_region("r", key, 2 * X.nbytes)
    try:
        shared_memory.set_shared_memory_region(region, [X])
        x, y = triton.InferInput("x", X.shape, "FP32"), triton.InferRequestedOutput("y")
        x.set_shared_memory("r", X.nbytes)
        y.set_shared_memory("r", X.nbytes, X.nbytes)
        with triton.InferenceServerClient(server.address) as client:
            client.register_system_shared_memory("r", key, 2 * X.nbytes)
            client.infer("e", [x], outputs=[y])
        assert shared_memory.get_contents_as_numpy(region, np.float32, [6]).tolist() == [1, 4, 2, 3, 6, 4]
    finally:
        shared_memory.destroy_shared_memory_region(region)
