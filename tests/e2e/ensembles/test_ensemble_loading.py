"""Which ensembles load, and how they follow their members."""

import json

import pytest
import tritonclient.grpc as triton
import tritonclient.http as triton_http

from support.ensembles import chain, ensemble, port, step, successes
from support.on_demand import ON_DEMAND, ballasted, loaded, room_for
from support.reloading import Reloading, traffic
from support.repositories import REQUEST, LiveServer, added_by, adder, index, lay_out
from support.wire import Wire, post, queued, wait_until
from tools.harness import InferError, model_from_text, run_batchd

pytestmark = pytest.mark.threaded

EXPLICIT = {"server.model_control": "explicit", "server.allow_control": True}
WIDE = model_from_text("(float[N,4] x) => (float[N,4] y) { y = Neg(x) }")
FAMILY = {
    "a/config.pbtxt": chain("b", "one"),
    "b/config.pbtxt": chain("one", "ten"),
    "one.onnx": adder(1),
    "ten.onnx": adder(10),
    "other.onnx": adder(0),
}
MISTAKES = {
    "cycle": (
        ensemble(step("one", "t", "y"), step("one", "u", "t"), step("one", "t", "u")),
        "the steps form a cycle",
    ),
    "itself": (chain("itself"), '2:1: step 1 (model "itself"): the ensembles form a cycle'),
    "ping": (chain("pong"), "the ensembles form a cycle"),
    "pong": (chain("ping"), "the ensembles form a cycle"),
    "missing": (chain("one", "nothing"), '3:1: step 2 (model "nothing"): no repository has that model'),
    "foreign": (chain("python"), 'is not served: its backend is "python"'),
    "version": (ensemble(step("one", "x", "y", 2)), "version 2 is not served, but 1 is"),
    "shape": (chain("one", "wide"), 'input "x": expected FP32 [-1,4], but the tensor "t1" is FP32 [-1,3]'),
    "type": (chain("one", inputs=[port("x", dtype="INT32")]), 'the tensor "x" is INT32'),
    "result": (
        chain("one", outputs=[port("y", "3,1")]),
        'the ensemble\'s output "y": expected FP32 [-1,3,1]',
    ),
    "unwritten": (chain("one", outputs=[port("z")]), 'output "z": no step has it in its output_map'),
    "unknown": (ensemble(step("one", "w", "y")), '"w" is neither an input of the ensemble nor'),
    "twice": (ensemble(step("one", "x", "y"), step("one", "x", "y")), 'step 2 (model "one"): it writes "y"'),
    "input": (ensemble(step("one", {"q": "x"}, "y")), 'input "q": the model has no such input'),
    "output": (ensemble(step("one", "x", {"q": "y"})), 'output "q": the model has no such output'),
    "unmapped": (ensemble(step("sum", "x", "y")), 'its input "z" is not in the input_map'),
    "no_map": (ensemble('{ model_name: "one" output_map { key: "y" value: "y" } }'), "an input_map"),
    "empty": ('platform: "ensemble"', "needs ensemble_scheduling with at least one step"),
    "untyped": (chain("one", inputs=['{ name: "x" dims: 3 }']), 'input "x": expected a data_type'),
    "batching": (chain("one") + " dynamic_batching {}", "dynamic_batching belongs in the configs of"),
}


def reasons(server):
    return {entry["name"]: entry.get("reason", "") for entry in index(server)}


def control(server, name, action, body=b""):
    return server.client.post(f"/v2/repository/models/{name}/{action}", body).checked()


def test_each_mistake_is_refused_at_load_with_its_place(tmp_path):
    files = {f"{name}/config.pbtxt": text for name, (text, _) in MISTAKES.items()}
    files |= {"one.onnx": adder(1), "wide.onnx": WIDE, "python/config.pbtxt": 'backend: "python"'}
    files["sum.onnx"] = model_from_text("(float[N,3] x, float[N,3] z) => (float[N,3] y) { y = Add(x, z) }")

    with LiveServer(lay_out(tmp_path, files)) as server:
        found = reasons(server)
        assert loaded(server) == {"one", "wide", "sum"}

    assert {name: found[name] for name, (_, text) in MISTAKES.items() if text not in found[name]} == {}
    assert run_batchd("check", tmp_path).returncode == 1


def test_nesting_has_a_limit(tmp_path):
    files = {f"e{i:02}/config.pbtxt": chain(f"e{i + 1:02}") for i in range(17)} | {"e17.onnx": adder(1)}

    with LiveServer(lay_out(tmp_path, files), ON_DEMAND) as server:
        assert added_by(server.client, "e01") == ("1", 1)
        with pytest.raises(InferError, match="nested 16 deep"):
            added_by(server.client, "e00")


def test_check_and_inspect_take_an_ensemble(serve, tmp_path):
    lay_out(tmp_path, FAMILY)

    shown = run_batchd("inspect", tmp_path / "b").stdout
    request = run_batchd("inspect", "--request", tmp_path / "b").stdout

    assert run_batchd("check", tmp_path).returncode == 0
    assert "   2. ten\n       reads  t1 as x\n       writes y as y\n" in shown
    assert serve(tmp_path).client.post("/v2/models/b/infer", request.encode()).status == 200
    assert "serve the folder that holds both" in run_batchd("check", tmp_path / "b").stderr


def test_a_step_takes_its_version_or_the_highest(serve, tmp_path):
    files = {
        "m/1/model.onnx": adder(1),
        "m/2/model.onnx": adder(10),
        "m/config.pbtxt": "version_policy { all {} }",
    }
    files["e/config.pbtxt"] = "\ufeff" + ensemble(step("m", "x", "t", 1), step("m", "t", "y")).replace(
        "\n", "\r\n"
    )

    assert added_by(serve(lay_out(tmp_path, files)).client, "e") == ("1", 11)


def test_a_startup_model_brings_its_members(serve, tmp_path):
    server = serve(lay_out(tmp_path, FAMILY), EXPLICIT | {"server.startup_model": "a"})

    assert loaded(server) == {"a", "b", "one", "ten"}
    assert added_by(server.client, "a") == ("1", 12)


@pytest.mark.parametrize("library", [triton, triton_http])
def test_unload_dependents_unloads_what_was_loaded_only_for_the_ensemble(serve, tmp_path, library):
    server = serve(lay_out(tmp_path, FAMILY), EXPLICIT, tcp=True)
    with library.InferenceServerClient(server.address) as client:
        client.load_model("a")
        client.unload_model("a")
        assert loaded(server) == {"b", "one", "ten"}

        client.load_model("ten")
        client.load_model("a")
        client.unload_model("a", unload_dependents=True)
        assert loaded(server) == {"ten"}


def test_a_load_call_may_bring_the_steps(serve, tmp_path):
    server = serve(lay_out(tmp_path, FAMILY), EXPLICIT)
    config = {
        "input": [{"name": "x", "data_type": "TYPE_FP32", "dims": [-1, 3]}],
        "output": [{"name": "y", "data_type": "TYPE_FP32", "dims": [-1, 3]}],
        "ensemble_scheduling": {
            "step": [{"model_name": "ten", "input_map": {"x": "x"}, "output_map": {"y": "y"}}]
        },
    }

    control(server, "a", "load", {"parameters": {"config": json.dumps(config)}})

    assert (added_by(server.client, "a"), loaded(server)) == (("1", 10), {"a", "ten"})


@pytest.mark.parametrize("parameters", [{}, {"sequence_id": 1}])
def test_an_ensemble_stops_with_its_member_but_ends_its_requests_and_comes_back(serve, tmp_path, parameters):
    pairs = {"model.one.max_delay": "100s", "model.one.max_batch_size": 2}
    files = FAMILY | {"a/config.pbtxt": chain("b")}
    server = serve(lay_out(tmp_path, files), EXPLICIT | pairs | {"server.startup_model": "a"})
    body = json.dumps(REQUEST | {"parameters": parameters}).encode()

    with queued(server, post(body, model="b")) as wire:
        control(server, "ten", "unload")
        assert loaded(server) == {"one"}
        added_by(server.client, "one")
        assert wire.reply().status == 200
    with pytest.raises(InferError, match=r'503: .*step 2 \(model "ten"\): .*unloaded'):
        added_by(server.client, "a")

    control(server, "ten", "load")
    assert loaded(server) == {"a", "b", "one", "ten"}


def test_reloading_a_member_fails_no_request(serve, tmp_path):
    files = {"m/config.pbtxt": chain("z", "z"), "z/1/model.onnx": adder(1)}
    server = serve(lay_out(tmp_path, files), {"server.allow_control": True}, tcp=True)

    with traffic(server) as answers:
        for version in range(2, 8):
            lay_out(tmp_path, {f"z/{version}/model.onnx": adder(version)})
            control(server, "z", "load")
            wait_until(lambda added=2 * version: ("1", added) in answers)

    assert {added % 2 for _, added in answers} == {0}, "both steps of a request run on one version"
    assert server.log.count('model "m" version 1: loaded') == 1


def test_an_ensemble_waits_for_a_member_that_fits(tmp_path):
    models = lay_out(tmp_path / "models", {"z.onnx": adder(5)})
    with Reloading(tmp_path) as server:
        lay_out(models, {"e/config.pbtxt": chain("m", "new"), "new.onnx": adder(2)})
        server.reload()
        assert added_by(server.client, "e") == ("1", 3)

        lay_out(models, {"new.onnx": WIDE})
        server.reload()
        assert server.serving() == {"m", "new", "z"}
        assert 'step 2 (model "new"): input "x": expected FP32 [-1,4]' in reasons(server)["e"]

        lay_out(models, {"new.onnx": adder(3)})
        server.reload()
        assert added_by(server.client, "e") == ("1", 4)


def test_on_demand_members_load_with_the_ensemble_and_again_after_eviction(serve, tmp_path):
    files = {f"{name}.onnx": ballasted(i) for i, name in enumerate("pqrs", 1)}
    server = serve(lay_out(tmp_path, files | {"e/config.pbtxt": chain("p", "q")}), room_for(2))

    assert added_by(server.client, "e") == ("1", 3)
    assert loaded(server) == {"e", "p", "q"}
    for name in "rs":
        added_by(server.client, name)
    assert not loaded(server) & {"p", "q"}

    assert added_by(server.client, "e") == ("1", 3)
    assert successes(server, "p") == 2


def test_ensembles_that_wait_for_a_member_do_not_keep_each_others_room(serve, tmp_path):
    files = {f"{name}.onnx": ballasted(i) for i, name in enumerate("pqrs", 1)}
    files |= {"e/config.pbtxt": chain("p", "q"), "f/config.pbtxt": chain("r", "s")}
    server = serve(lay_out(tmp_path, files), room_for(2))
    for name in "ef":
        added_by(server.client, name)
    for name in "efqs":
        server.client.get(f"/v2/models/{name}").checked()
    assert loaded(server) == {"e", "f", "q", "s"}

    with Wire(server, b"".join(post(json.dumps(REQUEST).encode(), model=name) for name in "ef")) as wire:
        assert [wire.reply().status for _ in "ef"] == [200, 200]


def test_a_cycle_of_ensembles_that_load_at_once_is_refused(tmp_path):
    files = {"ping/config.pbtxt": chain("big", "pong"), "pong/config.pbtxt": chain("big", "ping")}
    with LiveServer(lay_out(tmp_path, files | {"big.onnx": ballasted(1, 4096)}), ON_DEMAND) as server:
        wires = [queued(server, post(json.dumps(REQUEST).encode(), model=name)) for name in ("ping", "pong")]
        for wire in wires:
            with wire:
                assert "form a cycle" in wire.reply().json()["error"]
