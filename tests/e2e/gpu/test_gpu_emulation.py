"""On the emulated GPU: onnxruntime's answers, copies counted, and faults injected."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.cases import exports
from support.gpu_models import BERT, EXPORTS, MODELS, assert_near, make_request, make_requests
from support.supervision import Supervised, address_of, listening
from tools.harness import (
    BATCHD,
    Client,
    InferError,
    Oracle,
    assert_close,
    model_from_text,
    normal,
    run_batchd,
)
from tools.harness.gpu import EMULATION, ON_HARDWARE, GpuServer

pytestmark = pytest.mark.skipif(ON_HARDWARE, reason="needs the emulation")

CASES = [case for case in exports.CASES if case.name in MODELS]

WEIGHTS = {"w": normal(16, 4096) / 4, "v": normal(4096, 3) / 64}
MLP = model_from_text(
    """(float[N,16] x, float[N,3] shift) => (float[N,3] y, int64[N,1] best) {
        h = MatMul(x, w)  r = Relu(h)  s = MatMul(r, v)  y = Add(s, shift)  best = ArgMax<axis = 1>(y) }""",
    WEIGHTS,
)
TREES = EXPORTS / "lightgbm_regressor.onnx"


def mlp_requests(count, rows=1):
    return [{"x": normal(rows, 16, seed=i), "shift": normal(rows, 3, seed=i)} for i in range(count)]


def check_mlp(requests, replies):
    oracle = Oracle(MLP)
    for inputs, reply in zip(requests, replies, strict=True):
        assert_close(reply.outputs(), oracle(inputs))


def growth(server, before):
    return {name: count - before[name] for name, count in server.counts().items()}


@pytest.fixture
def check(monkeypatch):
    """Runs `batchd check` under `device = cuda`, and gives its exit code and log."""

    def run(model, device="cuda", emulation="devices=1", module=EMULATION):
        monkeypatch.setenv("BATCHD_CUDA_MODULE", str(module))
        monkeypatch.setenv("BATCHD_EMULATION", emulation)
        result = run_batchd("check", model, f"--set=engine.device={device}")
        return result.returncode, result.stderr

    return run


@pytest.fixture(scope="module")
def exports():
    with GpuServer(MODELS) as server:
        yield server


def test_an_export_gives_onnxruntimes_answers(exports, case):
    oracle = Oracle(case.model)

    for inputs, reply in zip(case.requests, exports.infer_at_once(case.name, case.requests), strict=True):
        assert_close(reply.outputs(), oracle(inputs), case.tolerance)


def test_a_batch_is_one_upload_an_input_one_download_an_output_and_one_wait():
    requests = mlp_requests(8)
    with GpuServer({"mlp": MLP}, batch_rows=8) as server:
        before = server.counts()

        check_mlp(requests, server.infer_together("mlp", requests))

        counts = growth(server, before)
    assert (counts["uploads"], counts["uploaded_bytes"]) == (2, 8 * (16 + 3) * 4)
    assert (counts["downloads"], counts["downloaded_bytes"]) == (2, 8 * (3 * 4 + 8))
    assert (counts["waits"], counts["pageable_copies"]) == (1, 0)


@pytest.mark.parametrize("model", ["bert_ts", "distilbert_dynamo", "legacy_bert_ts_opset12", "vit_dynamo"])
def test_copies_do_not_grow_with_the_number_of_requests(model):
    counts = {}
    for count in (3, 20):
        with GpuServer({model: MODELS[model]}, batch_rows=count) as server:
            before = server.counts()
            server.infer_together(model, make_requests(server, model, count))
            counts[count] = growth(server, before)

    assert counts[20]["uploads"] <= counts[3]["uploads"]
    assert (counts[20]["downloads"], counts[20]["waits"]) == (2, 1)  # the output, and the members' flags


@pytest.mark.threaded
def test_one_batchs_upload_overlaps_anothers_compute_on_two_streams():
    requests = mlp_requests(16)
    with GpuServer({"mlp": MLP}, {"server.threads": 6, "batching.max_batch_size": 2}) as server:
        server.emulate("delay_us=20000")

        check_mlp(requests, server.infer_at_once("mlp", requests))

        assert server.counts()["overlapped_uploads"] > 0
        assert server.counts()["streams"] == 2


@pytest.mark.alone
def test_health_is_answered_while_the_gpu_works():
    with GpuServer({"mlp": MLP}) as server, server.connect() as caller:
        for inputs in mlp_requests(20):  # enough for it to pass as a tiny model
            server.infer("mlp", inputs)
        server.emulate("delay_us=400000")

        caller.send_infer("mlp", mlp_requests(1)[0])

        while server.metric("batchd_running_requests", model="mlp") != 1:
            assert server.client.stats("mlp")["execution_count"] == 20, "the batch held up the event loop"
        caller.receive().checked()


def test_models_can_be_put_on_different_gpus():
    settings = {"model.b.device": "cuda:1", "model.c.device": "cpu"}
    with GpuServer(dict.fromkeys("abc", MLP), settings, emulation="devices=2") as server:
        for model, device in {"a": "cuda:0", "b": "cuda:1", "c": "cpu"}.items():
            assert server.runs_on(model, device)
            check_mlp(mlp_requests(4), server.infer_at_once(model, mlp_requests(4)))
        assert 'model "b" runs on cuda:1 (' in server.log


@pytest.mark.heavy
@pytest.mark.alone
def test_auto_takes_the_gpu_for_a_model_that_is_faster_there():
    """The emulation's products are OpenBLAS's, which are several times as fast as the baseline kernels."""
    weights = normal(2048, 2048) / 45
    model = model_from_text(
        "(float[N,64,2048] x) => (float[N,64,2048] y) { y = MatMul(x, w) }", {"w": weights}
    )
    settings = {"engine.device": "auto", "engine.isa": "baseline", "server.threads": 1}

    with GpuServer({"wide": model}, settings | {"batching.max_batch_size": 16}) as server:
        assert server.runs_on("wide", "cuda:0"), server.log
        assert_near(server.infer("wide", {"x": normal(1, 64, 2048)}), {"y": normal(1, 64, 2048) @ weights})


STAYS = {
    "slower": (MLP, "delay_us=300000", "info: ", "a batch of 4 takes"),
    "unsupported": (
        TREES,
        "devices=1",
        "info: ",
        'node "LgbmRegressor" (TreeEnsembleRegressor): it has no GPU',
    ),
    "wrong": (MLP, "wrong=1", "warning: ", 'cuda:0 disagrees with the CPU on the warm-up\'s output "y"'),
    "full": (MLP, "memory=100000", "warning: ", "memory"),
}


@pytest.mark.parametrize(("model", "emulation", "level", "reason"), STAYS.values(), ids=STAYS)
def test_auto_says_why_a_model_stays_on_the_cpu_and_frees_its_copy(model, emulation, level, reason):
    settings = {"engine.device": "auto", "batching.max_batch_size": 4}
    with GpuServer({"m": model}, settings, emulation=emulation) as server:
        (line,) = [line for line in server.log.splitlines() if 'model "m" stays on the CPU' in line]

        assert line.startswith(level)
        assert reason in line
        assert server.runs_on("m", "cpu")
        assert server.metric("batchd_device_live_bytes") == server.metric("batchd_device_cached_bytes") == 0
        if model is MLP:
            check_mlp(mlp_requests(2), server.infer_at_once("m", mlp_requests(2)))


@pytest.mark.parametrize("emulation", ["devices=0", "capability=75"])
def test_auto_without_a_usable_gpu_says_so_once(emulation):
    with GpuServer(dict.fromkeys("ab", MLP), {"engine.device": "auto"}, emulation=emulation) as server:
        assert server.log.count("device = auto takes the CPU: ") == 1
        assert server.runs_on("b", "cpu")


def test_cuda_fails_with_the_reason(check, tmp_path):
    bert = MODELS["bert_ts"]
    assert check(bert)[0] == 0

    for (status, log), reason in [
        (check(bert, emulation="devices=0"), "cannot run on cuda:0: "),
        (check(bert, emulation="capability=75"), "7.5"),
        (check(bert, "cuda:2", emulation="devices=2"), "the last GPU is cuda:1"),
        (check(bert, module=tmp_path / "absent.so"), "the CUDA module cannot be loaded: "),
        (check(bert, emulation="wrong=1"), "disagrees with the CPU"),
        (check(TREES), "(TreeEnsembleRegressor): it has no GPU form"),
    ]:
        assert (status, reason in log) == (1, True), log


def test_the_module_is_found_where_it_is_installed_and_batchd_links_no_cuda(tmp_path, monkeypatch):
    monkeypatch.delenv("BATCHD_CUDA_MODULE", raising=False)
    for folder in ("bin", "lib/batchd"):
        (tmp_path / folder).mkdir(parents=True)
    command = [shutil.copy(BATCHD, tmp_path / "bin"), "check", MODELS["digits"], "--set=engine.device=cuda"]

    without = subprocess.run(command, capture_output=True, text=True, check=False)
    (tmp_path / "lib/batchd/libbatchd-cuda.so").symlink_to(EMULATION)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    (tmp_path / "libcuda.so.1").write_text("not a driver")
    broken = subprocess.run(command, capture_output=True, text=True, check=False)
    (tmp_path / "libcuda.so.1").unlink()
    (tmp_path / "libcuda.so.1").symlink_to(EMULATION)
    installed = subprocess.run(command, capture_output=True, text=True, check=False)

    assert (without.returncode, "libbatchd-cuda.so, is not installed" in without.stderr) == (1, True)
    assert (broken.returncode, "there is no NVIDIA driver" in broken.stderr) == (1, True)
    assert (installed.returncode, "runs on cuda:0" in installed.stderr) == (0, True)
    assert "libcu" not in subprocess.run(["ldd", BATCHD], capture_output=True, text=True, check=True).stdout


def test_inspect_says_whether_a_gpu_can_run_the_model(tmp_path):
    path = tmp_path / "reshape.onnx"
    text = "(float[4] x, int64[2] mask) => (float[A,B] y) { s = Add(mask, mask)  y = Reshape(x, s) }"
    path.write_bytes(model_from_text(text).SerializeToString())

    assert "\nGPU: supported\n" in run_batchd("inspect", MODELS["bert_ts"]).stdout
    assert '\nGPU: not supported: node "LgbmRegressor"' in run_batchd("inspect", TREES).stdout
    assert '"s" must follow from the request\'s shapes' in run_batchd("inspect", path).stdout


def test_the_configs_warm_up_is_what_is_compared(check, tmp_path):
    text = "(int64[N] divisor) => (float[N,3] y) { i = Sub(divisor, k)  r = Gather(t, i)  y = MatMul(r, w) }"
    model = model_from_text(text, {"k": np.int64(1000), "t": normal(4, 8), "w": normal(8, 3)})
    folder = tmp_path / "m"
    (folder / "warmup").mkdir(parents=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert "has no model_warmup that runs" in check(tmp_path)[1]

    (folder / "warmup/data").write_bytes(np.int64(1001).tobytes())
    (folder / "config.pbtxt").write_text("""model_warmup { name: "one" inputs {
        key: "divisor" value { data_type: TYPE_INT64 dims: 1 input_data_file: "data" } } }""")

    assert check(tmp_path)[0] == 0
    assert "disagrees with the CPU" in check(tmp_path, emulation="wrong=1")[1]


@pytest.mark.parametrize(("precision", "is_taken"), [("fp32", False), ("int16", False), ("tf32", True)])
def test_only_coarse_floats_excuse_an_error_of_a_hundredth(monkeypatch, tmp_path, precision, is_taken):
    text = "(float[N,16] x) => (y) { z = Sub(x, x)  e = Exp(z)  m = MatMul(e, w)  y = Add(m, b) }"
    model = model_from_text(text, {"w": np.full((16, 4), 1 / 16, "f4"), "b": np.full(4, 49, "f4")})
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    monkeypatch.setenv("BATCHD_CUDA_MODULE", str(EMULATION))
    monkeypatch.setenv("BATCHD_EMULATION", "wrong=1")

    result = run_batchd("check", path, "--set=engine.device=cuda", f"--set=engine.precision={precision}")

    assert result.returncode == (not is_taken), result.stderr
    assert is_taken or "is 50.5, not 50" in result.stderr


def test_out_of_memory_the_cache_is_emptied_before_a_batch_is_split():
    small, large = mlp_requests(1, rows=40), mlp_requests(1, rows=64)
    with GpuServer({"mlp": MLP}) as server:
        server.infer("mlp", small[0])
        held = server.counts()["device_bytes"]
        server.emulate(f"memory={held + 600_000}")  # the hidden layer takes 16 KiB a row

        check_mlp(large, server.infer_at_once("mlp", large))

        assert server.counts()["device_bytes"] < held + 600_000


def test_out_of_memory_a_batch_is_split_and_only_what_cannot_fit_alone_fails():
    requests = mlp_requests(7, rows=16)
    with GpuServer({"mlp": MLP}, batch_rows=7 * 16 + 64) as server:
        before = server.counts()
        server.emulate(f"memory={before['device_bytes'] + 700_000}")

        replies = server.infer_together("mlp", [*requests[:3], *mlp_requests(1, rows=64), *requests[3:]])

        refused = replies.pop(3)
        assert (refused.status, "memory" in refused.json()["error"]) == (503, True)
        check_mlp(requests, replies)
        assert 2 * 2 < growth(server, before)["downloads"] < 2 * 7
        assert server.client.get("/v2/health/ready").status == 200


def test_a_ragged_batch_survives_every_limit_on_memory():
    with GpuServer(BERT, {"engine.allocation": "direct"}, batch_rows=6) as server:
        requests = make_requests(server, "bert_ts", 6)
        requests[4]["input_ids"][0, 0] = -999
        expected = server.infer_together("bert_ts", requests)
        weights, outcomes = int(server.metric("batchd_device_live_bytes") or 0), set()

        for room in range(250_000, 400_000, 10_000):
            server.emulate(f"memory={weights + room}")
            replies = server.infer_at_once("bert_ts", requests)

            outcomes.add(frozenset(reply.status for reply in replies))
            for reply, wanted in zip(replies, expected, strict=True):
                assert reply.status in {wanted.status, 503}
                if reply.status == 200:
                    assert_near(reply.outputs(), wanted.outputs())
        assert {frozenset({503}), frozenset({200, 400})} <= outcomes
        assert server.metric("batchd_device_live_bytes") == weights


@pytest.mark.parametrize("fault", ["lost=1", "lose_after=5"])
def test_a_lost_device_fails_its_requests_and_the_servers_health(fault):
    settings = {"server.strict_readiness": False, "model.mlp.device": "cpu"}
    with GpuServer(BERT | {"mlp": MLP}, settings) as server:
        inputs = make_request(server, "bert_ts", 5)
        server.emulate(fault)

        with pytest.raises(InferError, match="503: .*cuda:0 is lost"):
            for _ in range(2):  # the emulation reads its settings at the end of the first
                server.infer("bert_ts", inputs)
        with pytest.raises(InferError, match="503: .*cuda:0 is lost"):
            server.infer("bert_ts", inputs)

        assert [server.client.get(f"/v2/health/{route}").status != 200 for route in ("ready", "live")] == [
            True
        ] * 2
        assert server.log.count("batchd must be restarted") == 1
        check_mlp(mlp_requests(1), server.infer_at_once("mlp", mlp_requests(1)))


@pytest.mark.parametrize("device", ["auto", "cuda"])
def test_a_device_that_is_lost_in_a_trial_leaves_the_server_live(device):
    settings = {"engine.device": "cpu", "model.tried.device": device, "server.strict_readiness": False}
    with GpuServer({"tried": MLP, "mlp": MLP}, settings, emulation="lose_after=1") as server:
        assert "cuda:0 is lost" in server.log

        assert [server.client.get(f"/v2/health/{route}").status for route in ("ready", "live")] == [200] * 2
        model = "tried" if device == "auto" else "mlp"
        check_mlp(mlp_requests(1), server.infer_at_once(model, mlp_requests(1)))


def test_by_default_no_gpu_is_opened(serve):
    server = serve({"mlp": MLP}, prefix=["env", f"BATCHD_CUDA_MODULE={EMULATION}"])

    assert b'model="mlp",version="1",device="cpu"' in server.client.get("/metrics").body
    assert EMULATION.name not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_a_lost_device_starves_the_watchdog(tmp_path):
    path = tmp_path / "mlp.onnx"
    path.write_bytes(MLP.SerializeToString())
    variables = {
        "BATCHD_CUDA_MODULE": EMULATION,
        "BATCHD_EMULATION": "lose_after=40",
        "WATCHDOG_USEC": 60_000,
    }
    with (
        listening() as listener,
        Supervised(tmp_path, path, "--set=engine.device=cuda", sockets=[listener], **variables) as daemon,
        Client(address_of(listener)) as client,
    ):
        daemon.wait_for("WATCHDOG")

        with pytest.raises(InferError, match="is lost"):
            for inputs in mlp_requests(40):
                client.infer("mlp", inputs)

        assert client.get("/v2/health/live").status != 200
        while not daemon.is_silent_for(0):
            daemon.notice()
        assert daemon.is_silent_for(0.3)


def test_unloading_a_model_frees_its_device_memory():
    tiny = model_from_text("(float[N,8] x) => (y) { y = MatMul(x, w) }", {"w": normal(8, 8)})
    models = {"resnet": MODELS["resnet_ts"]} | BERT | {"tiny": tiny}
    with GpuServer(models, {"server.allow_control": True}) as server:
        for model in models:
            server.client.post(f"/v2/repository/models/{model}/unload").checked()

        assert server.metric("batchd_device_live_bytes") == server.metric("batchd_device_cached_bytes") == 0
