"""With model_control = on_demand: what starts a load, and what happens to the requests that wait for it."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack

import openai
import pytest
import tritonclient.grpc as triton
import tritonclient.http as triton_http
from tritonclient.utils import InferenceServerException

from support import text_models
from support.on_demand import ON_DEMAND, ballasted, figure, loaded, states
from support.reloading import Reloading, added_over_grpc
from support.repositories import REQUEST, X, added_by, adder, index, lay_out
from support.wire import NEGATE, post, queued, wait_until
from tools.harness import run_batchd

pytestmark = pytest.mark.threaded


def ask(name, **more):
    return post(json.dumps(REQUEST | more).encode(), model=name)


def waiting(server):
    return figure(server, "batchd_load_waiting_requests")


@pytest.fixture
def stalling(serve, stall_library, tmp_path):
    """Starts a server in which the load of "slow" hangs until server.release()."""

    def start(settings=None):
        models = lay_out(tmp_path / "models", {"slow.onnx": ballasted(1, 2048), "quick.onnx": adder(2)})
        prefix = ["env", f"LD_PRELOAD={stall_library}", f"STALL={tmp_path}"]
        prefix.append(f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0")
        server = serve(models, ON_DEMAND | (settings or {}), prefix=prefix, tcp=True)
        (tmp_path / "pread64").touch()
        server.release = (tmp_path / "pread64").unlink
        return server

    return start


@pytest.fixture
def texts(tmp_path):
    def lay_out_texts(*names):
        for name in names:
            lay_out(tmp_path / name, {"model.onnx": text_models.encoder()})
            shutil.copy(text_models.bert_tokenizer(), tmp_path / name / "tokenizer.json")
        return lay_out(tmp_path, {"tensors.onnx": adder(1)})

    return lay_out_texts


def test_a_model_loads_at_its_first_request_over_either_protocol(serve, tmp_path):
    lay_out(tmp_path, {"a.onnx": adder(1), "b/7/model.onnx": adder(2), "c.onnx": adder(3)})
    server = serve(tmp_path, ON_DEMAND, tcp=True)
    assert states(server) == dict.fromkeys("abc", "ON_DEMAND")

    with triton.InferenceServerClient(server.address) as client:
        assert (added_by(server.client, "a"), added_over_grpc(client, "b")) == (("1", 1), ("7", 2))

    assert states(server) == {"a": "READY", "b": "READY", "c": "ON_DEMAND"}
    assert figure(server, 'batchd_models{state="on_demand"}') == 1
    assert b'model="c"' not in server.client.get("/metrics").body
    assert server.client.post("/v2/models/d/infer", REQUEST).status == 404
    assert server.client.post("/v2/models/c/versions/2/infer", REQUEST).status == 404


@pytest.mark.parametrize("protocol", [triton, triton_http], ids=["grpc", "http"])
def test_readiness_loads_nothing_and_a_description_waits_for_the_load(serve, tmp_path, protocol):
    lay_out(tmp_path, {f"{name}.onnx": adder(1) for name in "abcde"} | {"broken.onnx": "no model"})
    server = serve(tmp_path, ON_DEMAND, tcp=True)
    as_json = {"as_json": True} if protocol is triton else {}

    with protocol.InferenceServerClient(server.address) as client:
        assert client.is_server_ready() and client.is_model_ready("a") and not loaded(server)
        assert client.get_model_metadata("a", **as_json)["inputs"][0]["name"] == "x"
        assert "FP32" in str(client.get_model_config("b", **as_json))
        assert client.get_inference_statistics("c", **as_json)["model_stats"][0]["name"] == "c"
        assert client.is_model_ready("d", "1") and not client.is_model_ready("e", "2")
        with pytest.raises(InferenceServerException, match="failed to load"):
            client.get_model_metadata("broken")
        assert client.is_server_ready() and not client.is_model_ready("broken")

    assert loaded(server) == set("abcde")
    assert server.client.get("/v2/models/broken/ready").json()["ready"] is False


@pytest.mark.skipif(not shutil.which("perf_analyzer"), reason="./dev test installs perf_analyzer on x86-64")
@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_perf_analyzer_measures_a_model_that_was_not_loaded(serve, protocol):
    server = serve({"negate": NEGATE}, ON_DEMAND, tcp=True)
    command = ["perf_analyzer", "-u", server.address, "-i", protocol, "-m", "negate", "--shape", "x:1,2"]

    result = subprocess.run([*command, "--request-count", "50"], capture_output=True, text=True, check=True)

    assert "infer/sec" in result.stdout


def test_the_text_routes_list_and_load_models(serve, texts):
    server = serve(texts("a", "b", "c", "d", "e"), ON_DEMAND, tcp=True)

    with openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="none", max_retries=0) as client:
        assert [model.id for model in client.models.list()] == list("abcde")
        assert len(server.client.get("/api/tags").json()["models"]) == 5
        assert server.client.get("/api/ps").json()["models"] == []
        vector = client.embeddings.create(model="acme/a", input="hello").data[0].embedding
        assert client.models.retrieve("b").id == "b"

    assert server.client.post("/models/c/embed", {"inputs": "hello"}).json() == [pytest.approx(vector)]
    assert server.client.post("/api/show", {"model": "d:latest"}).status == 200
    assert loaded(server) == set("abcd")
    assert b"5 models take text" in server.client.post("/embed", {"inputs": "hello"}).body


@pytest.mark.parametrize("path", ["/embed", "/info"])
def test_the_only_text_model_need_not_be_named(serve, texts, path):
    server = serve(texts("a"), ON_DEMAND)

    reply = server.client.get(path) if path == "/info" else server.client.post(path, {"inputs": "hello"})

    assert (reply.status, loaded(server)) == (200, {"a"})


def test_requests_share_a_slow_load_that_holds_up_no_other_model(stalling):
    server = stalling({"batching.queue_limit": 3})

    with ExitStack() as stack:
        wires = [stack.enter_context(queued(server, ask("slow"))) for _ in range(3)]
        wait_until(lambda: waiting(server) == 3 and states(server)["slow"] == "LOADING")
        assert figure(server, "batchd_work_memory_bytes") > 0
        assert (
            b"queue_limit lets 3 requests wait" in server.client.post("/v2/models/slow/infer", REQUEST).body
        )
        assert added_by(server.client, "quick") == ("1", 2)
        frame = run_batchd("top", "--address", server.address, "--count", 1, "--interval", "1ms").stdout
        server.release()

        assert [wire.reply().status for wire in wires] == [200] * 3
    assert server.log.count('"slow" version 1: loaded') == 1
    assert "1 loaded, 1 loading" in frame and "3 requests waiting" in frame
    assert ["loading", "slow"] in [line.split() for line in frame.splitlines()]


def test_a_caller_that_fills_the_places_for_a_load_gives_one_to_another(stalling):
    server = stalling({"batching.queue_limit": 4, "server.loops": 3})

    with queued(server, ask("slow") * 4) as heavy:
        wait_until(lambda: waiting(server) == 4)
        with queued(server, ask("slow")) as light:
            wait_until(lambda: figure(server, "batchd_load_wait_failures_total") == 1)
            server.release()

            assert light.reply().status == 200
        assert [heavy.reply().status for _ in range(4)] == [200, 200, 200, 503]


def test_a_wait_ends_with_its_deadline_or_its_client(stalling):
    server = stalling()
    inputs = [triton.InferInput("x", X.shape, "FP32").set_data_from_numpy(X)]
    with queued(server, ask("slow")) as leaving:
        wait_until(lambda: waiting(server) == 1)
        leaving.reset()

    for padding in ("", " " * 100_000):
        body = json.dumps(REQUEST | {"id": 'a"b', "parameters": {"priority": 1, "timeout": 5000}}) + padding
        assert b"timeout expired while" in server.client.post("/v2/models/slow/infer", body.encode()).body
    with triton.InferenceServerClient(server.address) as client:
        with pytest.raises(InferenceServerException, match="timeout expired while"):
            client.infer("slow", inputs, timeout=5000)
        with pytest.raises(InferenceServerException, match="DEADLINE_EXCEEDED"):
            client.infer("slow", inputs, client_timeout=0.05)

    wait_until(lambda: waiting(server) == 0 and figure(server, "batchd_work_memory_bytes") == 0)
    server.release()
    assert added_by(server.client, "slow") == ("1", 1)


def test_the_configured_timeout_limits_the_wait(stalling):
    server = stalling({"batching.timeout": "20ms"})

    assert b"timeout expired while" in server.client.get("/v2/models/slow").body
    assert figure(server, "batchd_load_wait_failures_total") == 1


def test_a_shutdown_answers_those_that_wait_though_idle_loops_have_stopped(stalling):
    server = stalling({"server.loops": 3})
    with queued(server, ask("slow")) as wire:
        wait_until(lambda: waiting(server) == 1)

        server.process.terminate()
        wait_until(lambda: "shutting down" in server.log)
        server.release()

        assert wire.reply().status == 200


def test_a_failed_load_is_tried_again_only_once_its_files_change(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m.onnx": "no model"}), ON_DEMAND)

    replies = [server.client.post("/v2/models/m/infer", REQUEST) for _ in range(10)]

    assert {(reply.status, b"failed to load" in reply.body) for reply in replies} == {(503, True)}
    assert server.log.count('error: model "m"') <= 2  # a pause may end on a slow machine
    assert (states(server), figure(server, 'batchd_model_load_failed{model="m"}')) == (
        {"m": "UNAVAILABLE"},
        1,
    )
    lay_out(tmp_path, {"m.onnx": adder(1)})
    assert added_by(server.client, "m") == ("1", 1)
    assert index(server) == [{"name": "m", "version": "1", "state": "READY"}]


@pytest.mark.slow
def test_a_failed_load_is_tried_again_after_a_pause(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m.onnx": "no model"}), ON_DEMAND)

    wait_until(lambda: server.client.get("/v2/models/m") and server.log.count('error: model "m"') == 2)


def test_a_request_without_a_key_loads_nothing(serve, tmp_path):
    lay_out(tmp_path, {"models/m.onnx": adder(1), "keys": "k" * 32})
    server = serve(tmp_path / "models", ON_DEMAND | {"server.api_key_file": tmp_path / "keys"}, tcp=True)

    assert server.client.post("/v2/models/m/infer", REQUEST).status == 401
    with (
        triton.InferenceServerClient(server.address) as client,
        pytest.raises(InferenceServerException, match="UNAUTHENTICATED"),
    ):
        client.get_model_metadata("m")

    page = server.client.get("/metrics", {"Authorization": f"Bearer {'k' * 32}"}).body
    assert b'batchd_models{state="on_demand"} 1' in page


def test_polling_finds_new_changed_and_deleted_models_and_loads_only_what_served(serve, tmp_path):
    lay_out(tmp_path, {"a/1/model.onnx": adder(1), "b.onnx": adder(2), "c.onnx": adder(3), "late/notes": ""})
    server = serve(tmp_path, ON_DEMAND | {"server.poll_interval": "10ms"})
    assert (added_by(server.client, "a"), added_by(server.client, "c")) == (("1", 1), ("1", 3))

    lay_out(tmp_path, {"a/2/model.onnx": adder(4), "b.onnx": adder(5), "late/model.onnx": adder(6)})
    (tmp_path / "c.onnx").unlink()

    wait_until(lambda: states(server) == {"a": "READY", "b": "ON_DEMAND", "late": "ON_DEMAND"})
    wait_until(lambda: added_by(server.client, "a") == ("2", 4))
    assert (added_by(server.client, "b"), added_by(server.client, "late")) == (("1", 5), ("1", 6))


@pytest.mark.slow
def test_polling_a_repository_that_has_been_quiet_still_sees_each_kind_of_change(serve, tmp_path):
    """Once the folder's times are a few seconds old, a poll no longer lists it."""
    lay_out(tmp_path, {"a/1/model.onnx": adder(1), "late/notes": ""})
    server = serve(tmp_path, ON_DEMAND | {"server.poll_interval": "10ms"})
    added_by(server.client, "a")
    with pytest.raises(subprocess.TimeoutExpired):
        server.process.wait(3.5)

    lay_out(tmp_path, {"a/2/model.onnx": adder(2)})
    wait_until(lambda: added_by(server.client, "a") == ("2", 2))
    for name in ("late", "new"):
        lay_out(tmp_path, {f"{name}/model.onnx": adder(3)})
        wait_until(lambda name=name: states(server)[name] == "ON_DEMAND")


def test_load_and_unload_requests_keep_their_meaning(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m.onnx": adder(1)}), ON_DEMAND | {"server.allow_control": True})

    server.client.post("/v2/repository/models/m/unload").checked()
    assert server.client.post("/v2/models/m/infer", REQUEST).status == 404

    lay_out(tmp_path, {"new.onnx": adder(2)})
    for name in ("m", "new"):
        server.client.post(f"/v2/repository/models/{name}/load").checked()
    assert loaded(server) == {"m", "new"}


def test_a_reload_turns_it_on_and_off(tmp_path):
    with Reloading(tmp_path) as server:
        server.reload("model_control = on_demand\nmodel_idle_timeout = 1ms")
        wait_until(lambda: states(server) == {"m": "ON_DEMAND"})
        assert added_by(server.client, "m") == ("1", 1)
        wait_until(lambda: states(server) == {"m": "ON_DEMAND"})

        assert "needs model_control = on_demand" in server.reload("model_idle_timeout = 1ms")
        server.write("")
        server.process.send_signal(signal.SIGHUP)

        wait_until(lambda: states(server) == {"m": "READY"})


def test_check_tries_every_model(tmp_path):
    lay_out(tmp_path, {"a.onnx": ballasted(1), "b.onnx": ballasted(2), "c.onnx": ballasted(3, 4096)})
    flags = ["--set=server.model_control=on_demand", "--set=server.max_model_memory=2MiB"]

    result = run_batchd("check", tmp_path, *flags)

    assert result.returncode == 1 and "1 of 3 models failed to load" in result.stderr
    assert run_batchd("check", tmp_path / "c.onnx", *flags).returncode == 1
    assert run_batchd("check", tmp_path / "a.onnx", tmp_path / "b.onnx", *flags).returncode == 0
