"""The profiler's routes, and `batchd profile`."""

import json
import re

import onnx
import pytest
from onnx import helper

from tools.harness import InferError, model_from_nodes, normal, run_batchd

X = {"x": normal(3, 16)}
FLIP = "flip\x1b[2J"

# The product's rows are independent, so requests stack. The transpose moves the rows, so they cannot.
MODEL = model_from_nodes(
    [
        helper.make_node("MatMul", ["x", "w"], ["h"], "product"),
        helper.make_node("Transpose", ["h"], ["t"], FLIP),
        helper.make_node("Log", ["t"], ["y"], "logarithm"),
    ],
    X,
    {"w": normal(16, 8)},
)
MODEL.graph.input[0].type.tensor_type.shape.dim[1].dim_value = 16
CONTROLLED = {"server.allow_control": "true"}


def read(server):
    return server.client.get("/v2/profile").checked().json()


def change(server, **message):
    return server.client.post("/v2/profile", message).checked().json()


def line_of(dashboard, text):
    return next(line for line in dashboard.splitlines() if text in line)


@pytest.fixture
def model_file(tmp_path):
    onnx.save(MODEL, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_by_default_nothing_is_recorded_and_nothing_can_be_changed(serve):
    server = serve({"m": MODEL})
    server.infer("m", X)

    assert server.client.post("/v2/profile", {"mode": "all"}).status == 403

    profile = read(server)
    assert (profile["mode"], profile["invocations"], profile["sites"]) == ("disabled", 0, [])
    assert profile["allocator"]["live_bytes"] > 0
    assert "engine.profiler" in run_batchd("profile", "--address", server.address).stdout


def test_the_mode_changes_live_and_a_reset_keeps_it(serve):
    server = serve({"m": MODEL}, CONTROLLED)
    server.infer("m", X)
    assert change(server, mode="ALL")["mode"] == "all"
    for _ in range(5):
        server.infer("m", X)

    profile = read(server)

    sites = {site["node"]: site for site in profile["sites"]}
    assert set(sites) == {"product", FLIP, "logarithm"}
    assert all(site["model"] == "m" and site["calls"] == 5 and site["ns"] > 0 for site in sites.values())
    assert sites["product"]["flops"] == 5 * 2 * 3 * 16 * 8
    assert {op["op"]: op["calls"] for op in profile["ops"]}["log"] == 5
    assert profile["invocations"] == sum(family["calls"] for family in profile["families"]) >= 15
    assert ("NON_EWS_ACCESS", FLIP) in {(row["cause"], row["node"]) for row in profile["penalties"]}
    after = change(server, reset=True)
    assert (after["mode"], after["invocations"], after["sites"]) == ("all", 0, [])


def test_a_panic_mode_can_be_turned_on_and_off_live(serve):
    server = serve({"m": MODEL}, CONTROLLED)
    change(server, mode="nan_panic")
    with pytest.raises(InferError, match=r'500: .*"logarithm"'):
        server.infer("m", X)
    change(server, mode="disabled")
    assert server.infer("m", X)["y"].shape == (8, 3)


def test_a_bad_change_names_its_fault_and_changes_nothing(serve):
    server = serve({"m": MODEL}, CONTROLLED)
    for body, text in [
        ({"mode": "fast"}, "nan_panic"),
        ({"mode": 3}, 'a string for "mode"'),
        ({"mode": "all", "reset": "yes"}, 'true or false for "reset"'),
        ({"mode": "all", "rest": True}, '"rest"'),
        (b"[]", "an object"),
    ]:
        reply = server.client.post("/v2/profile", body)
        assert (reply.status, read(server)["mode"]) == (400, "disabled")
        assert text in reply.json()["error"]


@pytest.mark.parametrize("allocation", ["cache_all", "cache_host", "direct"])
def test_a_warm_server_asks_the_system_for_memory_only_without_a_cache(serve, allocation):
    server = serve({"m": MODEL}, {"engine.allocation": allocation, "batching.mode": "inplace"})

    def after_requests():
        for _ in range(20):
            server.infer("m", X)
        return read(server)["allocator"]

    _, before, after = after_requests(), after_requests(), after_requests()
    is_cached = allocation != "direct"
    assert (after["misses"] == before["misses"]) == is_cached
    assert (after["cached_bytes"] > 0) == is_cached
    assert after["live_bytes"] == before["live_bytes"]


def test_the_command_shows_a_running_servers_figures(serve):
    server = serve({"m": MODEL}, {"engine.profiler": "all"})
    for _ in range(7):
        server.infer("m", X)

    dashboard = run_batchd("profile", "--address", server.address).stdout

    assert f"Profiler: all, {read(server)['invocations']} invocations" in dashboard
    assert re.search(r" 7  transform / log$", dashboard, re.MULTILINE)


def test_the_command_profiles_a_model_on_a_made_up_request(model_file, tmp_path):
    model = onnx.load(model_file)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 3  # one row would need no transposing
    model_file = tmp_path / "m.onnx"
    onnx.save(model, model_file)

    dashboard = run_batchd("profile", model_file, "--batch", 6, "--count", 2).stdout

    assert re.search(r" 2 +\d+\.\d  yes +MatMul", line_of(dashboard, "m: product"))
    assert re.search(r" 12 +no +Transpose", line_of(dashboard, "m: flip"))
    assert "#" * 20 in dashboard
    assert "\x1b" not in dashboard


def test_the_command_takes_a_request_and_a_limit_on_rows(model_file):
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [3, 16], "data": X["x"].tolist()}]}
    dashboard = run_batchd("profile", model_file, "-", "--top", 1, stdin=json.dumps(request)).stdout
    assert "and 2 more" in dashboard
    assert "m: flip" in line_of(dashboard, "NON_EWS_ACCESS")

    refused = run_batchd("profile", model_file, "-", stdin="{")
    assert refused.returncode == 1
    assert "standard input" in refused.stderr


def test_the_command_explains_misuse_and_a_missing_server(model_file, tmp_path):
    address = f"unix:{tmp_path}/none"
    for arguments in [[model_file, "--address", address], ["--batch", 2], [model_file, "--count", 0], "abc"]:
        assert run_batchd("profile", *arguments).returncode == 2
    missing = run_batchd("profile", "--address", address)
    assert missing.returncode == 1
    assert address in missing.stderr
