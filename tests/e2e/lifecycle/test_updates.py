"""Loading, replacing and unloading models while the server runs."""

import json
import re
import shutil
import signal
import time

import numpy as np
import onnx
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException

from support.reloading import traffic
from support.repositories import REQUEST, added_by, adder, index, lay_out
from support.wire import IN_PAIRS, data_of, post, queued, wait_until
from tools.harness import ROOT, InferError, model_from_text, normal, run_batchd

pytestmark = pytest.mark.threaded

CONTROL = {"server.allow_control": True}
POLL = {"server.poll_interval": "20ms"}


def load(server, name="m", **parameters):
    return server.client.post(f"/v2/repository/models/{name}/load", {"parameters": parameters})


def hang_up(server):
    server.process.send_signal(signal.SIGHUP)


def with_weights(amount, folder):
    """An adder whose weights are in a file of their own."""
    model = model_from_text(
        "(float[N,3] x) => (float[N,3] y) { y = Add(x, w) }", {"w": np.float32([amount] * 3)}
    )
    folder.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    return folder / "weights"


@pytest.mark.parametrize(
    ("settings", "trigger"), [({}, hang_up), (CONTROL, load), (POLL, id)], ids=["SIGHUP", "call", "poll"]
)
def test_new_versions_take_over_with_no_failed_request(serve, tmp_path, settings, trigger):
    lay_out(tmp_path, {"m/1/model.onnx": adder(1), "other.onnx": adder(0)})
    server = serve(tmp_path, settings | {"batching.max_delay": "1ms"})
    steps = [("1", 1), ("2", 2), ("3", 3), ("3", 4)]

    with traffic(server) as answers:
        wait_until(lambda: answers)
        for number, amount in steps[1:]:
            lay_out(tmp_path, {f"m/{number}/model.onnx": adder(amount)})
            trigger(server)
            wait_until(lambda step=(number, amount): step in answers)

    assert answers == set(steps)
    assert server.log.count('"other" version 1: loaded') == 1


@pytest.mark.parametrize(("settings", "trigger"), [({}, hang_up), (POLL, id)], ids=["SIGHUP", "poll"])
def test_a_half_copied_version_is_retried_once_it_is_whole(serve, tmp_path, settings, trigger):
    with_weights(1, tmp_path / "m/1")
    server = serve(tmp_path, settings)

    with traffic(server) as answers:
        weights = with_weights(2, tmp_path / "m/.2")
        whole = weights.read_bytes()
        weights.write_bytes(whole[:5])
        weights.parent.rename(tmp_path / "m/2")
        trigger(server)
        wait_until(lambda: "goes on serving" in server.log)
        assert answers == {("1", 1)}
        assert "2/model.onnx" in index(server)[0]["reason"]
        assert server.client.get("/v2/health/ready").status == 200

        (tmp_path / "m/2/weights").write_bytes(whole)
        wait_until(lambda: ("2", 2) in answers)

    assert index(server) == [{"name": "m", "version": "2", "state": "READY"}]
    assert server.log.count("goes on serving") == 1


def test_overwriting_a_live_models_files_changes_no_answer(serve, tmp_path):
    weights = with_weights(1, tmp_path / "m/1")
    server = serve(tmp_path, CONTROL)
    weights.write_bytes(bytes(12))
    weights.with_name("model.onnx").write_bytes(b"junk")

    assert added_by(server.client, "m") == ("1", 1)
    assert 'failed to load "m"' in load(server).json()["error"]
    assert added_by(server.client, "m") == ("1", 1)


def test_only_the_versions_that_changed_are_loaded(serve, tmp_path):
    lay_out(tmp_path, {"m/1/model.onnx": adder(1), "m/config.pbtxt": "version_policy { all {} }"})
    server = serve(tmp_path, CONTROL)
    added_by(server.client, "m")
    lay_out(tmp_path, {"m/2/model.onnx": adder(2)})
    load(server).checked()

    stats = server.client.get("/v2/models/m/stats").json()["model_stats"]
    assert [(version["version"], version["inference_count"]) for version in stats] == [("1", 1), ("2", 0)]


@pytest.mark.parametrize("action", ["load", "unload"])
def test_a_version_that_leaves_stops_waiting_for_company(serve, tmp_path, action):
    server = serve(lay_out(tmp_path, {"m/1/model.onnx": adder(1)}), CONTROL | IN_PAIRS)
    with queued(server, post(json.dumps(REQUEST).encode(), model="m")) as waiting:
        lay_out(tmp_path, {"m/2/model.onnx": adder(2)})
        server.client.post(f"/v2/repository/models/m/{action}").checked()

        assert data_of(waiting.reply()) == [2, 5, 3]


def as_a_lone_file(model):
    return model.rename(model.with_name("m.onnx"))


def behind_a_link(model):
    models = model.parent.with_name("models")
    (models / "m/1").mkdir(parents=True)
    (models / "m/1/model.onnx").symlink_to(model)
    return models


@pytest.mark.parametrize("place", [as_a_lone_file, behind_a_link])
@pytest.mark.parametrize(
    ("settings", "trigger"), [({}, hang_up), (CONTROL, load), (POLL, id)], ids=["SIGHUP", "call", "poll"]
)
def test_new_weights_are_seen_whatever_their_name(serve, tmp_path, place, settings, trigger):
    weights = with_weights(1, tmp_path / "store")
    server = serve(place(weights.with_name("model.onnx")), settings)
    assert added_by(server.client, "m") == ("1", 1)

    weights.write_bytes(np.float32([2] * 3).tobytes())
    trigger(server)

    wait_until(lambda: added_by(server.client, "m") == ("1", 2))


def test_a_lone_file_is_loaded_once_the_weights_that_it_newly_names_arrive(serve, tmp_path):
    models = lay_out(tmp_path / "models", {"m.onnx": adder(1)})
    server = serve(models, POLL)
    weights = with_weights(2, tmp_path / "store")
    weights.with_name("model.onnx").rename(models / "m.onnx")
    wait_until(lambda: "external data 'weights'" in server.log)

    weights.rename(models / "weights")

    wait_until(lambda: added_by(server.client, "m") == ("1", 2))


def test_a_lone_file_is_not_loaded_again_for_its_neighbours(serve, tmp_path):
    weights = with_weights(1, tmp_path / "models")
    as_a_lone_file(weights.with_name("model.onnx"))
    server = serve(weights.parent, POLL)

    lay_out(weights.parent, {"notes": "", "other.onnx": adder(2)})
    wait_until(lambda: 'model "other" version 1: loaded' in server.log)

    assert server.log.count('model "m" version 1: loaded') == 1


def test_unloading_needs_neither_the_files_nor_a_known_name(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m.onnx": adder(1)}) / "m.onnx", CONTROL)
    (tmp_path / "m.onnx").unlink()

    for name in ["absent", "m"]:
        server.client.post(f"/v2/repository/models/{name}/unload").checked()
    assert server.client.get("/v2/models/m/ready").status == 404


def test_unloading_gives_the_weights_back(serve):
    model = model_from_text(
        "(int64[N] x) => (float[N,4000] y) { y = Gather(w, x) }", {"w": normal(999, 4000)}
    )
    server = serve({"m": model}, CONTROL)

    def held_bytes():
        page = server.client.get("/metrics").body
        return sum(map(int, re.findall(rb"\nbatchd_allocator_\w+_bytes (\d+)", page)))

    assert held_bytes() > 15e6
    server.client.post("/v2/repository/models/m/unload").checked()
    assert held_bytes() < 1e6


def test_sighup_adds_and_removes_models(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"old/1/model.onnx": adder(1), "emptied/1/model.onnx": adder(3)}))
    shutil.rmtree(tmp_path / "old")
    shutil.rmtree(tmp_path / "emptied/1")
    lay_out(tmp_path, {"new.onnx": adder(2)})
    hang_up(server)

    wait_until(
        lambda: (
            [(e["name"], e.get("state")) for e in index(server)] == [("emptied", "READY"), ("new", "READY")]
        )
    )
    assert added_by(server.client, "new") == ("1", 2)


def test_explicit_control_serves_what_is_asked_for(serve, tmp_path):
    lay_out(tmp_path, {"a.onnx": adder(1), "m.onnx": adder(2), "broken.onnx": "junk"})
    server = serve(
        tmp_path, CONTROL | POLL | {"server.model_control": "explicit", "server.startup_model": "a"}
    )
    lay_out(tmp_path, {"z.onnx": adder(3)})
    assert index(server)[1:] == [{"name": "broken"}, {"name": "m"}, {"name": "z"}]
    with pytest.raises(InferError, match=r"404: .*has not been loaded"):
        added_by(server.client, "m")

    assert [load(server, name).status for name in ["m", "broken", "absent"]] == [200, 400, 404]
    server.client.post("/v2/repository/models/a/unload").checked()
    lay_out(tmp_path, {"a.onnx": adder(4), "m.onnx": adder(5)})
    wait_until(lambda: added_by(server.client, "m") == ("1", 5))

    assert index(server)[0] == {"name": "a", "state": "UNAVAILABLE", "reason": "unloaded"}
    assert server.client.get("/v2/health/ready").status == 200
    absent = ["--set", "server.model_control=explicit", "--set", "server.startup_model=absent"]
    assert 'no model "absent"' in run_batchd("check", tmp_path, *absent).stderr


def test_tritons_config_file_loads_every_model(tmp_path):
    result = run_batchd("check", "-c", ROOT / "conf/triton.conf", lay_out(tmp_path, {"a.onnx": adder(1)}))

    assert "1 model loads" in result.stdout


def test_a_load_call_may_bring_its_own_config(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m/1/model.onnx": adder(1), "m/2/model.onnx": adder(2)}), CONTROL)
    config = {
        "maxBatchSize": "8",
        "version_policy": {"specific": {"versions": [1]}},
        "dynamic_batching": None,
    }

    load(server, config=json.dumps(config, indent=1)).checked()
    served = server.client.get("/v2/models/m/config").json()
    assert (served["max_batch_size"], added_by(server.client, "m")) == (8, ("1", 1))
    load(server, config=json.dumps(served)).checked()
    assert server.client.get("/v2/models/m/config").json() == served
    assert "config:1:20: max_batch_size" in load(server, config='{"max_batch_size": "x"}').json()["error"]
    assert [load(server, **{"file:1/model.onnx": "A" * size}).status for size in (4, 10**5)] == [501, 501]
    load(server).checked()
    assert added_by(server.client, "m") == ("2", 2)


def test_a_name_cannot_leave_the_repository(serve, tmp_path):
    lay_out(tmp_path, {"models/m/1/model.onnx": adder(1), "outside/1/model.onnx": adder(2)})
    server = serve(tmp_path / "models", CONTROL)
    names = [
        "..",
        ".",
        "..%2Foutside",
        "../outside",
        f"{tmp_path}/outside".replace("/", "%2F"),
        "m%00",
        "m%2F1",
    ]

    assert [load(server, name).status for name in names] == [404] * len(names)
    assert [entry["name"] for entry in index(server)] == ["m"]


def test_a_load_calls_config_is_small_and_reads_nothing_beside_a_lone_file(serve, tmp_path):
    lay_out(tmp_path, {"m.onnx": adder(1), "secret": "a", "warmup/secret": bytes(12)})
    server = serve(tmp_path / "m.onnx", CONTROL)
    sample = {"data_type": "TYPE_FP32", "dims": [1, 3], "input_data_file": "secret"}

    for config in [
        {"output": [{"name": "y", "label_filename": "secret"}]},
        {"model_warmup": [{"inputs": {"x": sample}}]},
    ]:
        assert "no folder of its own" in load(server, config=json.dumps(config)).json()["error"]
    load(server, config=server.client.get("/v2/models/m/config").body.decode()).checked()
    with (
        triton.InferenceServerClient(server.address) as client,
        pytest.raises(InferenceServerException, match="may have 1048576 bytes"),
    ):
        client.load_model("m", config=" " * 2**21)


def test_a_slow_load_holds_up_neither_requests_nor_shutdown(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m/1/model.onnx": adder(1)}), CONTROL)
    endless = """last_words: 1 model_warmup { count: 4000000000
        inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 3] random_data: true } } }"""
    lay_out(tmp_path, {"m/2/model.onnx": adder(2), "m/config.pbtxt": endless})
    with server.connect() as loader:
        loader.request("POST", "/v2/repository/models/m/load")
        wait_until(lambda: "last_words" in server.log)
        assert added_by(server.client, "m") == ("1", 1)

        server.process.terminate()
        assert loader.receive().json() == {"error": "the server is shutting down"}
    assert server.process.wait(10) == 0


@pytest.mark.heavy
def test_a_reload_waits_for_its_models_though_a_retry_fell_due_before_it(serve, tmp_path):
    """The retry is of a broken file, and a long warm-up keeps the loader from it."""
    slow = model_from_text(
        "(float[1] x) => (y) { a = Expand(x, size)  b = MatMul(a, a)  y = ReduceSum(b) }",
        {"size": np.array([1024, 1024])},
    )
    server = serve(lay_out(tmp_path, {"slow/1/model.onnx": slow}), CONTROL)
    warmup = {
        "name": "w",
        "count": 60,
        "inputs": {"x": {"data_type": "TYPE_FP32", "dims": [1], "zero_data": True}},
    }
    lay_out(tmp_path, {"broken.onnx": "junk"})
    hang_up(server)
    wait_until(lambda: "reload finished" in server.log)

    with server.connect() as loading:
        body = {"parameters": {"config": json.dumps({"model_warmup": [warmup]})}}
        loading.request("POST", "/v2/repository/models/slow/load", json.dumps(body))
        time.sleep(0.6)
        lay_out(tmp_path, {"fresh.onnx": adder(1)})
        hang_up(server)
        wait_until(lambda: server.log.count("reload finished") == 2)

        assert server.client.get("/v2/models/fresh/ready").status == 200
        assert loading.receive().status == 200
