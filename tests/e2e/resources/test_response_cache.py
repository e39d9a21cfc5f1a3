"""A server with a response cache answers byte for byte as one without, and runs less."""

import json
import os
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tritonclient.grpc as triton
from onnx import TensorProto

from support import SUPPORT, sequences
from support.ensembles import chain
from support.long_runs import metric
from support.memory_checks import MIB, work_bytes
from support.repositories import added_by, adder, lay_out
from support.wire import ZEROS, echo, wait_until
from tools.harness import InferError, encode_request, model_from_text, normal
from tools.harness.text import edit_folder

pytestmark = pytest.mark.threaded

SOAK_REQUESTS = int(os.environ.get("BATCHD_SOAK_REQUESTS", "20000")) // 4
TWO_WAYS = model_from_text("(float[N,M] x) => (float[N,M] y, float[N,M] z) { y = Neg(x)\n z = Softmax(x) }")
ENABLE = "response_cache { enable: true }"
TASKS = SUPPORT / "text_tasks"


def cached(*names, size="1MiB"):
    return {f"model.{name}.response_cache": size for name in names}


def lookups(server, model="m"):
    stats = server.client.stats(model)["inference_stats"]
    return stats["cache_hit"]["count"], stats["cache_miss"]["count"]


def test_a_hit_is_counted_as_triton_counts_it(serve):
    server = serve({"m": TWO_WAYS, "plain": TWO_WAYS}, cached("m"))

    for model in ["m", "plain"] * 3:
        server.infer(model, {"x": normal(2, 3)})

    stats = server.client.stats("m")
    counts = {name: duration["count"] for name, duration in stats["inference_stats"].items()}
    assert (stats["inference_count"], stats["execution_count"]) == (2, 1)
    assert [counts[name] for name in ("success", "queue", "compute_infer")] == [3, 3, 1]
    assert [metric(server, f"nv_cache_num_{kind}_per_model", "m") for kind in ("hits", "misses")] == [2, 1]
    assert (lookups(server), lookups(server, "plain")) == ((2, 1), (0, 0))


@pytest.mark.parametrize("width", [3, 5000, 50000], ids=["on the loop", "large answer", "large key"])
def test_one_entry_serves_every_form_of_reply(serve, width):
    plain, server = serve({"m": TWO_WAYS}), serve({"m": TWO_WAYS}, cached("m", size="4MiB"), tcp=True)
    x = normal(1, width)
    requests = [
        encode_request({"x": x}, binary, outputs) for binary in (True, False) for outputs in ("y", "zy", "")
    ]
    best = {"id": "7", "outputs": [{"name": "z", "parameters": {"classification": 2}}]}
    requests.insert(0, (json.dumps(json.loads(requests[-1][0]) | best).encode(), {}))
    requests += [requests[0], (requests[-1][0], {"Accept-Encoding": "gzip"})]

    for request in requests:
        ours, theirs = (each.client.post("/v2/models/m/infer", *request) for each in (server, plain))
        assert (ours.status, ours.body) == (200, theirs.body)
    with triton.InferenceServerClient(server.address) as client:
        result = client.infer("m", [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)])

    assert result.as_numpy("z").tobytes() == plain.infer("m", {"x": x})["z"].tobytes()
    assert lookups(server) == (len(requests), 1)
    wait_until(lambda: work_bytes(server) == 0)


def test_inputs_that_differ_in_any_way_are_other_keys(serve):
    server = serve({"m": echo(shape="NM"), "s": echo(TensorProto.STRING)}, cached("m", "s"))
    zeros = np.zeros((2, 3), np.float32)
    numbers = [zeros, -zeros, zeros.reshape(3, 2), zeros[:1], zeros[0], zeros[:0], zeros[:, :0]]
    words = [["ab", "c"], ["a", "bc"], ["abc", ""], ["abc"], ["abc\0"], [""]]

    for _ in range(2):
        for x in numbers:
            y = server.infer("m", {"x": x})["y"]
            assert (y.shape, y.tobytes()) == (x.shape, x.tobytes())
        for x in words:
            assert server.infer("s", {"x": np.array(x, object)})["y"].tolist() == x

    assert (lookups(server), lookups(server, "s")) == ((7, 7), (6, 6))


def test_the_least_recently_used_leave_and_the_size_holds(serve):
    server = serve({"m": echo()}, cached("m", size="100kB"))

    def hits(number, count=2000):
        before = lookups(server)[0]
        server.infer("m", {"x": np.full(count, number, np.float32)})
        assert 0 < metric(server, "batchd_response_cache_bytes", "m") <= 100_000
        return lookups(server)[0] - before

    assert not hits(0)
    for number in range(1, 20):
        assert (hits(number), hits(0)) == (0, 1)
    assert [hits(99, count=7000), hits(99, count=7000)] == [0, 0], "it is over half of the cache"
    assert [hits(19), hits(16), hits(1)] == [1, 1, 0]


def test_an_error_is_not_kept(serve):
    lookup = model_from_text("(int64[N] x) => (float[N] y) { y = Gather(table, x) }", {"table": normal(5)})
    server = serve({"m": lookup}, cached("m"))
    empty = metric(server, "batchd_response_cache_bytes", "m")

    for _ in range(2):
        with pytest.raises(InferError, match="400"):
            server.infer("m", {"x": np.array([5])})

    assert (lookups(server), metric(server, "batchd_response_cache_bytes", "m")) == ((0, 0), empty)


def test_the_reply_to_a_hit_counts_against_max_memory(serve):
    server = serve({"m": ZEROS}, cached("m", size="64MiB") | {"server.max_memory": "8MiB"})
    request = {"size": np.array([800_000])}
    server.infer("m", request)
    ranked = json.loads(encode_request(request, False)[0])
    ranked["outputs"] = [{"name": "y", "parameters": {"classification": 800_000}}]

    assert server.client.post("/v2/models/m/infer", ranked).status == 413
    assert server.infer("m", request)["y"].shape == (800_000,)
    assert lookups(server)[0] == 1
    wait_until(lambda: work_bytes(server) == 0)


def test_a_random_model_is_never_cached(serve):
    noise = model_from_text("(float[N] x) => (float[N] y) { y = RandomUniformLike(x) }")
    server = serve({"m": noise}, cached("m"))

    answers = {server.infer("m", {"x": normal(8)})["y"].tobytes() for _ in range(3)}

    assert (len(answers), lookups(server)) == (3, (0, 0))
    assert 'model "m": response_cache is ignored, as its answers are random' in server.log


def test_sequences_and_ensembles_always_run(serve, tmp_path):
    files = {"add/1/model.onnx": adder(1), "both/config.pbtxt": chain("add", "add"), "both/1/empty": ""}
    server = serve(lay_out(tmp_path, files | sequences.files()), cached("m", "add", "both"))

    answers = [sequences.step(server.client, 1, 5, start=not turn) for turn in range(3)]

    assert answers == sequences.folded([5, 5, 5])
    assert [added_by(server.client, "both") for _ in range(2)] == [("1", 2)] * 2
    assert [lookups(server, name) for name in ("m", "both")] == [(0, 0)] * 2
    assert server.log.count("response_cache is ignored") == 2


def test_config_pbtxt_enables_it_and_the_key_wins(serve, tmp_path):
    configs = {"on": ENABLE, "sized": ENABLE, "barred": ENABLE, "off": "response_cache { enable: false }"}
    for name, config in configs.items():
        lay_out(tmp_path / name, {"1/model.onnx": adder(1), "config.pbtxt": config})
    server = serve(tmp_path, cached("sized") | cached("barred", size="0"))

    for name in [*configs] * 2:
        assert added_by(server.client, name) == ("1", 1)

    assert [lookups(server, name)[0] for name in configs] == [1, 1, 0, 0]
    limits = [metric(server, "batchd_response_cache_limit_bytes", name) for name in ("on", "sized")]
    assert limits == [64 * MIB, MIB]
    shown = [server.client.get(f"/v2/models/{name}/config").json() for name in ("on", "off")]
    assert [config["response_cache"] for config in shown] == [{"enable": True}, {"enable": False}]
    assert "warning" not in server.log


def test_it_goes_with_its_version(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m/1/model.onnx": adder(1)}), cached("m"))
    assert [added_by(server.client, "m") for _ in range(2)] == [("1", 1)] * 2

    lay_out(tmp_path, {"m/1/model.onnx": adder(2)})
    server.process.send_signal(signal.SIGHUP)

    wait_until(lambda: added_by(server.client, "m") == ("1", 2))


def test_a_model_on_demand_counts_its_cache_and_loses_it_when_evicted(serve):
    settings = {"server.model_control": "on_demand", "server.max_model_memory": "3MiB"}
    server = serve({"m": adder(1), "other": adder(2)}, settings | cached("m", "other", size="2MiB"))

    for name in ("m", "m", "other", "m"):
        added_by(server.client, name)

    assert lookups(server) == (1, 2)


@pytest.mark.slow
def test_every_text_task_and_setting_gives_the_same_bytes_from_the_cache(serve, tmp_path):
    """Each model gets every request of its folder, so entries meet requests that did not make them."""
    cases = [json.loads(line) for line in (TASKS / "answers.jsonl").read_text().splitlines()]
    models = {}
    for case in cases:
        name = f"{case['folder']}-{len(models)}"
        if case["edits"] not in [
            each["edits"] for each in models.values() if each["folder"] == case["folder"]
        ]:
            models[name] = case
            edit_folder(TASKS / case["folder"], tmp_path / name, case["edits"])
    plain, server = serve(tmp_path), serve(tmp_path, cached(*models))
    hit_routes = set()

    for name, own in models.items():
        for case in [case for case in cases if case["folder"] == own["folder"]] * 2:
            before = lookups(server, name)[0]
            path = f"/models/{name}/{case['route']}"
            ours, theirs = (each.client.post(path, case["request"]) for each in (server, plain))
            assert (ours.status, ours.body) == (theirs.status, theirs.body), (name, case["name"])
            hit_routes |= {case["route"]} if lookups(server, name)[0] > before else set()

    assert hit_routes == {case["route"] for case in cases} - {"tokenize"}


def test_a_request_runs_only_the_texts_that_are_new(serve):
    plain, server = serve(TASKS / "encoder"), serve(TASKS / "encoder", cached("encoder"))

    for texts, fields in [("a b", {}), ("c a d b", {"dimensions": 2}), ("d d", {"normalize": False})]:
        request = {"input": texts.split()} | fields
        ours, theirs = (each.client.post("/v1/embeddings", request).checked() for each in (server, plain))
        assert ours.body == theirs.body

    stats = server.client.stats("encoder")
    assert (lookups(server, "encoder"), stats["inference_count"]) == ((4, 4), 4)
    assert stats["inference_stats"]["success"]["count"] == 3
    assert metric(server, "nv_inference_pending_request_count", "encoder") == 0


def test_a_hit_needs_a_key_like_any_request(serve, tmp_path):
    (tmp_path / "keys").write_text("0123456789abcdef0123\n")
    server = serve({"m": echo()}, cached("m") | {"server.api_key_file": tmp_path / "keys"})
    body, headers = encode_request({"x": normal(2)}, True)
    key = {"Authorization": "Bearer 0123456789abcdef0123"}

    replies = [server.client.post("/v2/models/m/infer", body, headers | more) for more in (key, {}, key)]

    assert [reply.status for reply in replies] == [200, 401, 200]


def churn(server, seed, count, vectors):
    """Tensors of many sizes and lists of texts, some far likelier than others. One caller in 20 leaves."""
    choices = random.Random(seed)
    with server.connect() as client:
        for _ in range(count):
            number = int(400 * choices.random() ** 3)
            x = np.arange(1 + number * 7919 % 40000, dtype=np.float32) + number
            texts = choices.choices(list(vectors), k=choices.randint(1, 6))
            if choices.random() < 0.05:
                with server.connect() as leaver:
                    leaver.send_infer("m", {"x": x})
                with server.connect() as leaver:
                    leaver.request("POST", "/embed", json.dumps({"inputs": texts}))
            elif choices.random() < 0.5:
                assert client.infer("m", {"x": x})["y"].tobytes() == x.tobytes()
            else:
                assert client.post("/embed", {"inputs": texts}).json() == [vectors[text] for text in texts]


def churner(serve, folder):
    lay_out(folder, {"m/model.onnx": echo()})
    edit_folder(TASKS / "encoder", folder / "encoder", {})
    texts = [" ".join("abcdefgh"[int(digit)] for digit in f"{number:o}") for number in range(100)]
    vectors = dict(zip(texts, serve(folder).client.post("/embed", {"inputs": texts}).json(), strict=True))
    settings = cached("m", size="4MiB") | cached("encoder", size="24KiB")
    server = serve(folder, settings | {"engine.allocation": "direct"})

    def run(count):
        """Returns the bytes of live buffers, and the resident bytes."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda seed: churn(server, seed + count, count // 4, vectors), range(4)))
        wait_until(lambda: work_bytes(server) == 0)
        allocator = server.client.get("/v2/profile").json()["allocator"]
        return allocator["live_bytes"], server.resident_bytes("RssAnon")

    return server, run


def test_callers_share_it_while_it_evicts(serve, tmp_path):
    server, run = churner(serve, tmp_path)

    run(800)

    assert min(*lookups(server), *lookups(server, "encoder")) > 100


@pytest.mark.heavy
@pytest.mark.slow
def test_a_soak_changes_no_bit_and_leaves_memory_flat(serve, tmp_path):
    server, run = churner(serve, tmp_path)
    warm = run(max(SOAK_REQUESTS // 10, 3000))

    end = run(SOAK_REQUESTS)

    print(f"\nhits and misses: {lookups(server)}, {lookups(server, 'encoder')}\nwarm: {warm}\nend:  {end}")
    assert end[0] <= warm[0]
    assert end[1] - warm[1] < 4 * MIB
