"""Exported models on a GPU, held against batchd's own CPU. These need neither onnx nor onnxruntime, nor
anything of the emulation's, so they run on hardware too."""

import numpy as np
import pytest

from support.gpu_models import BERT, MODELS, STEADY, assert_near, make_request, make_requests
from tools.harness.client import InferError
from tools.harness.gpu import GpuServer
from tools.harness.server import Server


@pytest.fixture(scope="module")
def cpu():
    with Server(MODELS, {"engine.device": "cpu"}) as server:
        yield server


@pytest.fixture(scope="module")
def alone():
    with GpuServer(MODELS) as server:
        yield server


@pytest.fixture(scope="module")
def batching():
    """Servers that gather few requests and many, and that log each launch."""
    settings = {"engine.verbose": True}
    with GpuServer(MODELS, settings, batch_rows=3) as few, GpuServer(MODELS, settings, batch_rows=12) as many:
        yield {3: few, 12: many}


@pytest.mark.parametrize("model", MODELS)
def test_a_ragged_batch_agrees_with_each_request_alone_and_with_the_cpu(cpu, alone, batching, model):
    requests = make_requests(cpu, model, 3)

    replies = batching[3].infer_together(model, requests)

    assert alone.runs_on(model, "cuda:0")
    for inputs, reply in zip(requests, replies, strict=True):
        assert_near(reply.outputs(), alone.infer(model, inputs))
        assert_near(reply.outputs(), cpu.infer(model, inputs))


@pytest.mark.parametrize("model", STEADY)
def test_launches_do_not_grow_with_the_number_of_requests(batching, model):
    launches = {}
    for count, server in batching.items():
        before = server.log.count("launch ")
        for reply in server.infer_together(model, make_requests(server, model, count)):
            reply.checked()
        launches[count] = server.log.count("launch ") - before

    assert 0 < launches[12] <= launches[3]


@pytest.mark.parametrize("model", ["bert_ts", "bert_optimised", "distilbert_dynamo"])
def test_a_bad_index_fails_its_own_request_as_on_the_cpu(cpu, batching, model):
    requests = make_requests(cpu, model, 3)
    requests[1]["input_ids"][0, 2] = 100000
    with pytest.raises(InferError, match="400: .*index 100000 is out of range") as expected:
        cpu.infer(model, requests[1])

    replies = batching[3].infer_together(model, requests)

    assert (replies[1].status, replies[1].json()["error"]) == (400, expected.value.message)
    for good in (0, 2):
        assert_near(replies[good].outputs(), cpu.infer(model, requests[good]))


@pytest.mark.parametrize("model", ["resnet_ts", "vit_dynamo"])
def test_a_panic_mode_fails_only_the_request_with_a_nan_and_names_its_node(cpu, model):
    requests = make_requests(cpu, model, 3)
    next(iter(requests[1].values())).flat[5] = np.nan

    with GpuServer({model: MODELS[model]}, {"engine.profiler": "nan_panic"}, batch_rows=3) as server:
        replies = server.infer_together(model, requests)

    assert [reply.status for reply in replies] == [200, 500, 200]
    assert 'node "' in replies[1].json()["error"]
    assert "produced 1 NaN value" in replies[1].json()["error"]
    assert_near(replies[2].outputs(), cpu.infer(model, requests[2]))


@pytest.mark.parametrize("mode", ["operations", "methods", "all", "any_panic"])
def test_no_profiler_mode_changes_an_answer(cpu, mode):
    requests = make_requests(cpu, "legacy_bert_ts_opset12", 3)
    with GpuServer(
        {"bert": MODELS["legacy_bert_ts_opset12"]}, {"server.allow_control": True}, batch_rows=3
    ) as server:
        server.client.post("/v2/profile", {"mode": mode, "reset": True}).checked()

        replies = server.infer_together("bert", requests)

        profile = server.client.get("/v2/profile")
    assert (profile.json()["invocations"] > 0) == (mode in {"operations", "all"})
    assert (b"LayerNormalization" in profile.body) == (mode in {"methods", "all"})
    for inputs, reply in zip(requests, replies, strict=True):
        assert_near(reply.outputs(), cpu.infer("legacy_bert_ts_opset12", inputs))


SETTINGS = [
    {"engine.allocation": "cache_all"},
    {"engine.allocation": "cache_host"},
    {"engine.allocation": "direct"},
    {"engine.debug": True},
    {"batching.mode": "sequential"},
    {"batching.mode": "inplace"},
]


@pytest.mark.threaded
@pytest.mark.parametrize("settings", SETTINGS, ids=lambda settings: str(*settings.items()))
def test_workers_share_the_weights_and_give_all_else_back(cpu, settings):
    requests = make_requests(cpu, "bert_ts", 24)
    with GpuServer(BERT, {"server.threads": 4} | settings) as server:
        weights = server.metric("batchd_device_live_bytes", device="cuda:0")

        replies = server.infer_at_once("bert_ts", requests)

        assert server.metric("batchd_device_live_bytes", device="cuda:0") == weights > 0
    for inputs, reply in zip(requests, replies, strict=True):
        assert_near(reply.outputs(), cpu.infer("bert_ts", inputs))


def test_a_warm_model_asks_the_gpu_for_no_memory(alone):
    inputs = make_request(alone, "bert_ts", 9)
    alone.infer("bert_ts", inputs)
    misses = alone.metric("batchd_device_misses_total", device="cuda:0")

    for _ in range(5):
        alone.infer("bert_ts", inputs)

    assert alone.metric("batchd_device_misses_total", device="cuda:0") == misses > 0


def test_tf32_is_only_by_its_key(cpu, alone):
    inputs = make_request(cpu, "bert_ts", 32)

    with GpuServer(BERT, {"engine.precision": "tf32"}) as server:
        coarse = server.infer("bert_ts", inputs)

    assert_near(alone.infer("bert_ts", inputs), cpu.infer("bert_ts", inputs), 1e-5)
    assert_near(coarse, cpu.infer("bert_ts", inputs), 3e-2)
    assert not np.array_equal(coarse["y"], alone.infer("bert_ts", inputs)["y"])
