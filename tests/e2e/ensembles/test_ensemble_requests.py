"""What an ensemble answers, and how its steps share their request's time and memory."""

import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
import tritonclient.http as triton_http

from support.ensembles import chain, ensemble, port, step, successes
from support.long_runs import metric
from support.on_demand import figure
from support.repositories import REQUEST, X, adder, lay_out
from support.wire import ZEROS, Wire, ask_zeros, data_of, post, queued, wait_until
from tools.harness import InferError, Server, model_from_text, normal

pytestmark = pytest.mark.threaded

MEMBERS = {
    "one.onnx": adder(1),
    "ten.onnx": adder(10),
    "times.onnx": model_from_text("(float[N,3] a, float[N,3] b) => (float[N,3] y) { y = Mul(a, b) }"),
}
# (x + 1) * (x + 10), with its steps in no order.
DIAMOND = ensemble(
    step("times", {"a": "left", "b": "right"}, "y"),
    step("one", "x", "left"),
    step("ten", "x", "right"),
    outputs=[port("y", more='label_filename: "labels.txt"'), port("left")],
)
PAIRS = {"max_delay": "100s", "max_batch_size": 2}


def in_pairs(model):
    """A request of that model waits until a second one fills the batch."""
    return {f"model.{model}.{key}": value for key, value in PAIRS.items()}


def ask(model, **parameters):
    return post(json.dumps(REQUEST | {"parameters": parameters}).encode(), model=model)


def waiting(server, model):
    return metric(server, "nv_inference_pending_request_count", model)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    files = MEMBERS | {
        "diamond/config.pbtxt": DIAMOND,
        "diamond/labels.txt": "a\nb\nc\n",
        "line/config.pbtxt": chain("one", "ten"),
        "nested/config.pbtxt": chain("line", "diamond", "line"),
    }
    folder = lay_out(tmp_path_factory.mktemp("ensembles"), files)
    (folder / "diamond/3").mkdir()
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, tcp=True) as started:
        yield started


@pytest.mark.parametrize("library", [triton, triton_http])
def test_tritonclient_gets_answers_labels_metadata_and_config(server, library):
    x = normal(5, 3)
    inputs = [library.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]
    as_json = {"as_json": True} if library is triton else {}
    with library.InferenceServerClient(server.address) as client:
        result = client.infer("diamond", inputs)
        best = client.infer("diamond", inputs, outputs=[library.InferRequestedOutput("y", class_count=1)])
        metadata = client.get_model_metadata("diamond", **as_json)
        config = client.get_model_config("diamond", **as_json)

    np.testing.assert_array_equal(result.as_numpy("y"), (x + 1) * (x + 10))
    np.testing.assert_array_equal(result.as_numpy("left"), x + 1)
    assert [text[-1:] for text in best.as_numpy("y")[:, 0]] == [b"abc"[i : i + 1] for i in x.argmax(1)]
    assert (metadata["platform"], metadata["versions"]) == ("ensemble", ["3"])
    first = config.get("config", config)["ensemble_scheduling"]["step"][0]
    assert (int(first["model_version"]), first["input_map"]) == (-1, {"a": "left", "b": "right"})


@pytest.mark.parametrize("rows", [1, 7, 40_000])
def test_nested_ensembles_give_each_of_many_requests_its_own_answer(server, rows):
    requests = [{"x": normal(rows, 3, seed=seed)} for seed in range(12)]

    replies = server.infer_at_once("nested", requests)

    for request, reply in zip(requests, replies, strict=True):
        x = request["x"] + 1 + 10
        np.testing.assert_array_equal(reply.outputs()["y"], (x + 1) * (x + 10) + 1 + 10)


def test_an_example_without_its_batch_axis_is_answered_without_it(server):
    assert server.infer("line", {"x": X[0]})["y"].tolist() == [12, 15, 13]


def test_only_the_steps_that_the_outputs_need_run(serve, repository):
    server = serve(repository)

    assert list(server.infer("diamond", {"x": np.tile(X, (4, 1))}, outputs=["left"])) == ["left"]

    assert [successes(server, name) for name in ("diamond", "one", "ten", "times")] == [1, 1, 0, 0]
    stats = server.client.stats("diamond")
    assert (stats["inference_count"], stats["execution_count"]) == (4, 1)
    assert metric(server, "nv_inference_request_success", "diamond") == 1


def test_a_step_batches_with_other_traffic_while_an_independent_one_runs(serve, repository):
    server = serve(repository, in_pairs("one"))

    with queued(server, ask("diamond")) as wire:
        wait_until(lambda: successes(server, "ten") == 1)
        server.infer("one", {"x": X})
        assert data_of(wire.reply()) == [22, 70, 36]

    stats = server.client.stats("one")
    assert (stats["inference_count"], stats["execution_count"]) == (2, 1)


def test_the_timeout_is_of_all_steps_together(serve, repository):
    server = serve(repository, in_pairs("ten") | {"model.one.max_delay": "100ms"})

    with pytest.raises(
        InferError, match=r'in ensemble "line": step 2 \(model "ten"\): Request timeout'
    ) as late:
        server.infer("line", {"x": X}, timeout=600_000)

    assert int(re.search(r"(\d+) microseconds", late.value.message)[1]) <= 600_000 - 90_000


def test_the_ensembles_own_timeout_and_queue_limit_apply(serve, repository):
    server = serve(repository, in_pairs("ten") | {"model.line.timeout": "20ms"})
    with pytest.raises(InferError, match=r"step \d .*Request timeout expired"):
        server.infer("line", {"x": X})

    server = serve(repository, in_pairs("ten") | {"model.line.queue_limit": 1})
    with queued(server, ask("line")), pytest.raises(InferError, match=r"503: .*queue_limit = 1"):
        server.infer("line", {"x": X})


def test_a_step_has_its_requests_priority(serve, tmp_path):
    policy = """max_batch_size: 2 dynamic_batching { max_queue_delay_microseconds: 100000000
        priority_levels: 2 default_priority_level: 2
        priority_queue_policy { key: 1 value { default_timeout_microseconds: 1234 } } }"""
    files = {"m/model.onnx": adder(1), "m/config.pbtxt": policy, "e/config.pbtxt": chain("m")}
    server = serve(lay_out(tmp_path, files))

    with pytest.raises(InferError, match="after 1234 microseconds"):
        server.infer("e", {"x": X}, priority=1)


def test_a_client_that_leaves_takes_its_steps_and_memory_along(serve, repository):
    server = serve(repository, in_pairs("ten"))
    with queued(server, ask("nested")) as wire:
        wait_until(lambda: waiting(server, "ten") == 1)
        wire.reset()

    wait_until(lambda: server.client.stats("nested")["inference_stats"]["fail"]["count"] == 1)
    assert [waiting(server, name) for name in ("ten", "line", "nested")] == [0, 0, 0]
    assert successes(server, "times") == 0


def test_a_failure_names_its_step_and_ends_the_steps_beside_it(serve, tmp_path):
    pick = model_from_text(
        "(float[N,3] x) => (float[N,3] y) { i = Cast<to=7>(x) y = GatherElements<axis=1>(x, i) }"
    )
    steps = step("one", "x", "a"), step("pick", "x", "b"), step("times", {"a": "a", "b": "b"}, "y")
    files = MEMBERS | {"pick.onnx": pick, "e/config.pbtxt": ensemble(*steps), "top/config.pbtxt": chain("e")}
    server = serve(lay_out(tmp_path, files), in_pairs("one"))

    with pytest.raises(InferError, match=r'400: .*step 1 \(model "e"\): .*step 2 \(model "pick"\): .*Gather'):
        server.infer("top", {"x": X})

    assert waiting(server, "one") == 0


def test_a_tensor_with_several_readers_is_not_changed_in_place(serve, tmp_path):
    files = MEMBERS | {
        "relu.onnx": model_from_text("(float[N,3] x) => (float[N,3] y) { y = Relu(x) }"),
        "e/config.pbtxt": ensemble(
            step("one", "x", "a"), step("relu", "a", "b"), step("times", {"a": "a", "b": "b"}, "y"),
            outputs=[port("y"), port("a")],
        ),
    }  # fmt: skip
    x = normal(1000, 3) * np.float32(5)

    outputs = serve(lay_out(tmp_path, files)).infer("e", {"x": x})

    np.testing.assert_array_equal(outputs["a"], x + 1)
    np.testing.assert_array_equal(outputs["y"], (x + 1) * np.maximum(x + 1, 0))


def test_strings_optional_inputs_and_members_without_a_batch_axis(serve, tmp_path):
    text = "(float[3] x, float[3] scale) => (float[3] y) { y = Mul(x, scale) }"
    files = {
        "echo.onnx": model_from_text("(string[N] x) => (string[N] y) { y = Identity(x) }"),
        "scale/model.onnx": model_from_text(text, {"scale": np.full(3, 2, np.float32)}),
        "scale/config.pbtxt": 'input [{ name: "x" }, { name: "scale" optional: true }]',
        "e/config.pbtxt": ensemble(
            step("echo", "name", "t"),
            step("echo", "t", "same"),
            step("scale", {"x": "x", "scale": "by"}, "y"),
            inputs=[port("x"), port("name", "1", "STRING"), port("by", more="optional: true")],
            outputs=[port("y"), port("same", "1", "STRING")],
        ),
    }
    server = serve(lay_out(tmp_path, files))
    inputs = {"x": X, "name": np.array([["żółw" * 50]], object)}

    plain, scaled = server.infer("e", inputs), server.infer("e", inputs | {"by": X})

    assert (plain["y"].tolist(), scaled["y"].tolist()) == ([[2, 8, 4]], [[1, 16, 4]])
    assert plain["same"].shape == (1, 1)
    assert plain["same"][0, 0] in {"żółw" * 50, "żółw".encode() * 50}
    with pytest.raises(InferError, match=r'400: .*step 3 \(model "scale"\): input "x": expected shape \[3\]'):
        server.infer("e", {"x": np.tile(X, (2, 1)), "name": np.array([["a"], ["b"]], object)})


@pytest.fixture
def tight(serve, tmp_path):
    """An ensemble that holds three tensors of the size that it is asked for, under 16 MiB."""
    files = {
        "zeros.onnx": ZEROS,
        "exp.onnx": model_from_text("(float[N] x) => (float[N] y) { y = Exp(x) }"),
        "dot.onnx": model_from_text(
            "(float[N] a, float[N] b) => (float[1] y) { p = Mul(a, b) y = ReduceSum(p) }"
        ),
        "e/config.pbtxt": ensemble(
            step("zeros", {"size": "size"}, "z"),
            step("exp", "z", "a"),
            step("exp", "z", "b"),
            step("dot", {"a": "a", "b": "b"}, "y"),
            inputs=[port("size", "1", "INT64")],
            outputs=[port("y", "1")],
            max_batch_size=0,
        ),
        "wide/config.pbtxt": ensemble(
            step("zeros", {"size": "size"}, "z"),
            step("exp", "z", "y"),
            inputs=[port("size", "1", "INT64")],
            outputs=[port("y", "-1")],
            max_batch_size=0,
        ),
    }
    return serve(lay_out(tmp_path, files), {"server.max_memory": "16MiB"})


def test_the_tensors_between_steps_count_against_max_memory(tight):
    assert tight.infer("e", {"size": np.array([1 << 19])})["y"] == 1 << 19

    # No step alone needs more than two tensors of 6 MiB.
    with pytest.raises(InferError, match=r'(413|503): .*step [23] \(model "exp"\).*max_memory'):
        tight.infer("e", {"size": np.array([3 << 19])})


def test_requests_that_fill_the_memory_between_steps_do_not_deadlock(tight):
    def send(_):
        with tight.connect() as client:
            client.send_infer("e", {"size": np.array([1 << 19])})
            reply = client.receive()
        return float(reply.outputs()["y"][0]) if reply.status == 200 else reply.json()["error"]

    with ThreadPoolExecutor(12) as pool:
        answers = list(pool.map(send, range(36)))

    assert 1 << 19 in answers
    assert [a for a in answers if a != 1 << 19 and ("is busy" not in a or "unread replies" in a)] == []
    wait_until(lambda: figure(tight, "batchd_work_memory_bytes") < 64 << 10)


def test_early_steps_leave_the_later_ones_room(tight):
    """Only a run tells the size of the first step's output."""
    request = ask_zeros(1 << 18).replace(b"models/zeros", b"models/wide")

    with Wire(tight, request * 40) as wire:
        assert [wire.reply().status for _ in range(40)] == [200] * 40


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_perf_analyzer_reports_the_members(serve, tmp_path, protocol):
    files = MEMBERS | {"line/config.pbtxt": chain("one", "ten"), "top/config.pbtxt": chain("line", "one")}
    server = serve(lay_out(tmp_path, files), {"model.ten.max_delay": "10ms"}, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-m", "top", "-i", protocol, "-b", "2"]
    command += ["--concurrency-range", "4", "--request-count", "200"]

    result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Composing models" in result.stdout
    assert re.search(r"ten, version", result.stdout), result.stdout
    assert successes(server, "top") == 200
