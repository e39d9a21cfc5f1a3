"""With model_control = on_demand: which models leave, and when."""

import json
import re

import numpy as np
import pytest
import tritonclient.grpc as triton

from support.on_demand import ON_DEMAND, ballasted, figure, loaded, room_for, states
from support.reloading import Reloading, traffic
from support.repositories import REQUEST, added_by, adder, lay_out
from support.wire import post, queued, wait_until
from tools.harness import model_from_text, normal

pytestmark = pytest.mark.threaded

# A request for "a" waits in its queue until a second one fills the batch.
A_IN_PAIRS = "[model a]\nmax_delay = 100s\nmax_batch_size = 2"


@pytest.fixture
def models(tmp_path):
    return lay_out(tmp_path / "models", {f"{name}.onnx": ballasted(i) for i, name in enumerate("abcd")})


def use(server, names):
    for name in names:
        assert added_by(server.client, name) == ("1", "abcd".index(name))


def ask(server, name):
    return queued(server, post(json.dumps(REQUEST).encode(), model=name))


def test_the_least_recently_used_make_room(serve, models):
    server = serve(models, room_for(3))

    use(server, "abcad")
    assert loaded(server) == set("acd")
    use(server, "cb")

    assert loaded(server) == set("bcd")
    assert figure(server, "batchd_model_evictions_total") == 2
    assert (
        3 << 20
        < figure(server, "batchd_model_memory_bytes")
        <= figure(server, "batchd_model_memory_limit_bytes")
    )


def test_no_more_leave_than_must(serve, models):
    lay_out(models, {"small.onnx": ballasted(9, 1)})
    server = serve(models, room_for(2))
    added_by(server.client, "small")

    use(server, "abc")

    assert loaded(server) == {"small", "b", "c"}


def test_an_idle_model_leaves_and_its_counters_stay(serve, models):
    server = serve(models, ON_DEMAND | {"server.model_idle_timeout": "20ms"})
    use(server, "aaa")
    assert server.client.post("/v2/models/a/infer", {"inputs": []}).status == 400

    wait_until(lambda: not loaded(server))
    counts = server.client.stats("a")["inference_stats"]
    assert (counts["success"]["count"], counts["fail"]["count"], loaded(server)) == (3, 1, set())
    assert figure(server, 'nv_inference_request_success{model="a",version="1"}') == 3
    assert figure(server, "batchd_model_memory_bytes") == 0

    use(server, "a")
    assert server.client.stats("a")["inference_count"] == 4


@pytest.mark.usefixtures("models")
def test_a_model_in_use_stays_and_another_waits_for_its_room(tmp_path):
    text = f"model_control = on_demand\nmax_model_memory = 1.5MiB\nmodel_idle_timeout = 1ms\n{A_IN_PAIRS}"
    with Reloading(tmp_path, text) as server, ask(server, "a") as first:
        wait_until(lambda: loaded(server) == {"a"})
        with ask(server, "b") as crowded:
            wait_until(lambda: figure(server, "batchd_load_waiting_requests") == 1)
            late = server.client.post("/v2/models/c/infer", REQUEST | {"parameters": {"timeout": 100_000}})
            assert (late.status, loaded(server)) == (503, {"a"})

            use(server, "a")

            assert (first.reply().status, crowded.reply().status) == (200, 200)
        assert server.log.count('"a" version 1: loaded') == 1


@pytest.mark.slow
def test_a_startup_model_is_kept_and_one_with_no_room_is_refused(serve, models):
    server = serve(models, room_for(1) | {"server.startup_model": "a", "server.model_idle_timeout": "1ms"})

    reply = server.client.post("/v2/models/b/infer", REQUEST)

    assert (reply.status, b"no room for model" in reply.body) == (503, True)
    assert (states(server)["a"], states(server)["b"]) == ("READY", "ON_DEMAND")


def test_a_model_past_the_limit_fails_and_evicts_nothing(serve, models):
    server = serve(lay_out(models, {"huge.onnx": ballasted(0, 4096)}), room_for(2))
    use(server, "a")

    reply = server.client.post("/v2/models/huge/infer", REQUEST)

    assert reply.status == 503
    assert re.search(r"it takes 4\.\d+ MiB, and max_model_memory allows 2\.\d+ MiB", reply.json()["error"])
    assert loaded(server) == {"a"}


@pytest.mark.usefixtures("models")
def test_a_lower_limit_takes_effect_at_a_reload(tmp_path):
    with Reloading(tmp_path, "model_control = on_demand") as server:
        use(server, "abc")

        server.reload("model_control = on_demand\nmax_model_memory = 1.5MiB")

        wait_until(lambda: loaded(server) == {"c"})


def test_eviction_under_traffic_fails_no_request(serve, models):
    server = serve(
        lay_out(models, {"m.onnx": ballasted(7)}), room_for(2) | {"server.model_idle_timeout": "1ms"}
    )

    with traffic(server) as answers:
        use(server, "abcd" * 10)

    assert answers == {("1", 7)}
    assert [server.client.stats(name)["inference_count"] for name in "abcd"] == [10] * 4


def test_a_model_counts_as_its_weights_in_memory_and_not_as_its_file(serve, tmp_path):
    halves = model_from_text(
        "(float[N,512] x) => (float[N,1024] y) { w = Cast<to=1>(halves)\ny = MatMul(x, w) }",
        {"halves": normal(512, 1024).astype(np.float16)},
    )
    server = serve(lay_out(tmp_path, {"m.onnx": halves}), room_for(1))

    assert b"it takes 2." in server.client.get("/v2/models/m").body
    assert figure(server, "batchd_model_memory_bytes") == 0


def test_a_page_of_many_models_has_the_loaded_and_the_evicted(serve, tmp_path):
    """With this many, another thread writes it."""
    names = [f"m{number}" for number in range(40)]
    limit = {"server.max_model_memory": "2MiB"}
    server = serve(lay_out(tmp_path, {f"{name}.onnx": adder(1) for name in names}), ON_DEMAND | limit)

    for name in names:
        added_by(server.client, name)
        page = server.client.get("/metrics").body.decode()

    assert set(re.findall(r'nv_inference_request_success{model="(\w+)",version="1"} 1\n', page)) == set(names)
    assert 20 < page.count("batchd_model_device{") == len(loaded(server)) < 40
    assert loaded(server) == set(names[-len(loaded(server)) :])


def test_the_index_and_the_statistics_of_many_models_are_whole_over_either_protocol(serve, tmp_path):
    """With this many, another thread writes them."""
    names = [f"model_{number:030}" for number in range(150)]
    server = serve(lay_out(tmp_path, {f"{name}.onnx": adder(1) for name in names}), ON_DEMAND, tcp=True)
    for name in names[:100]:
        added_by(server.client, name)

    with triton.InferenceServerClient(server.address) as client:
        pages = [server.client.get("/v2/models/stats").json(), client.get_inference_statistics(as_json=True)]
        listed = {model.name: model.state for model in client.get_model_repository_index().models}

    for page in pages:
        counts = [
            (model["name"], int(model["inference_stats"]["success"]["count"]))
            for model in page["model_stats"]
        ]
        assert counts == [(name, 1) for name in names[:100]]
    assert (
        listed
        == states(server)
        == dict.fromkeys(names[:100], "READY") | dict.fromkeys(names[100:], "ON_DEMAND")
    )
