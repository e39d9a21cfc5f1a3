"""The daemon: its other routes, its repositories, its sockets and how it stops."""

import signal
import socket

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from support.wire import (
    HEALTH,
    IN_PAIRS,
    NEGATE,
    ZEROS,
    Wire,
    ask_zeros,
    data_of,
    echo,
    pair,
    post,
    queued,
    wait_until,
)
from tools.harness import Server, model_from_text, normal, run_batchd
from tools.harness.client import Client

ODD_NAME = 'café "1.0"'


def zip_map():
    scores = helper.make_map_type_proto(
        TensorProto.STRING, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    graph = helper.make_graph(
        [helper.make_node("ZipMap", "x", "y", domain="ai.onnx.ml", classlabels_strings=["no", "yes"])],
        "zip",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 2])],
        [helper.make_value_info("y", helper.make_sequence_type_proto(scores))],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("ai.onnx.ml", 1), helper.make_opsetid("", 17)]
    )


def times(factor):
    return model_from_text("(float[N,2] x) => (float[N,2] y) { y = Mul(x, k) }", {"k": np.float32(factor)})


def lay_out(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.SerializeToString() if isinstance(content, onnx.ModelProto) else content)
    return folder


def index(server):
    return {
        entry["name"]: entry.get("version") for entry in server.client.post("/v2/repository/index").json()
    }


@pytest.fixture(scope="module")
def server():
    with Server(
        {"negate": NEGATE, "zip": zip_map(), "words": echo(TensorProto.STRING), ODD_NAME: NEGATE}
    ) as running:
        yield running


def test_health_and_metadata_have_the_protocols_shape(server):
    def get(path):
        return server.client.get(path).checked().json()

    assert get("/v2/health/live") == {"live": True}
    assert get("/v2/health/ready") == {"live": True, "ready": True}
    assert get("/v2/models/negate/versions/1/ready") == {"name": "negate", "ready": True}
    assert run_batchd("--version").stdout == "{name} {version}\n".format(**get("/v2"))
    assert {"binary_tensor_data", "statistics"} <= set(get("/v2")["extensions"])
    assert get("/v2/models/negate") == {
        "name": "negate",
        "versions": ["1"],
        "platform": "onnxruntime_onnx",
        "inputs": [{"name": "x", "datatype": "FP32", "shape": [-1, 2]}],
        "outputs": [{"name": "y", "datatype": "FP32", "shape": [-1, 2]}],
    }
    config = get("/v2/models/words/config")
    assert (config["max_batch_size"], config["input"]) == (
        0,
        [{"name": "x", "data_type": "TYPE_STRING", "format": "FORMAT_NONE", "dims": [-1], "optional": False}],
    )


def test_a_zip_map_is_a_tensor_with_published_classes(server):
    assert server.client.get("/v2/models/zip").json()["outputs"] == [
        {"name": "y", "datatype": "FP32", "shape": [-1, 2], "classes": ["no", "yes"]}
    ]


def test_statistics_count_rows_and_runs(server):
    server.infer(ODD_NAME, {"x": normal(3, 2)})

    stats = server.client.stats(ODD_NAME)

    assert (stats["name"], stats["version"], stats["inference_count"], stats["execution_count"]) == (
        ODD_NAME,
        "1",
        3,
        1,
    )
    assert [batch["batch_size"] for batch in stats["batch_stats"]] == [3]
    counts = {name: duration["count"] for name, duration in stats["inference_stats"].items()}
    ran = ["success", "queue", "compute_input", "compute_infer", "compute_output"]
    assert counts == dict.fromkeys(ran, 1) | dict.fromkeys(["fail", "cache_hit", "cache_miss"], 0)
    assert stats in server.client.get("/v2/models/stats").json()["model_stats"]


@pytest.mark.parametrize(
    ("method", "path", "status"),
    [
        ("GET", "/index.html", 404),
        ("GET", "/v2/models/nobody/ready", 404),
        ("GET", "/v2/models/negat", 404),
        ("GET", "/v2/models/negate%00", 404),
        ("GET", "/v2/models/..%2F%ff", 404),
        ("GET", "/v2/models/negate/versions/2", 404),
        ("GET", "/v2/models/negate" + "/x" * 20, 404),
        ("GET", "/v2/models/negate/infer", 405),
        ("POST", "/v2/health/live", 405),
        ("POST", "/v2/repository/models/negate/unload", 403),
        ("GET", "/v2/systemsharedmemory/status", 501),
        ("POST", "/v2/cudasharedmemory/region/r/register", 501),
        ("GET", "/v2/models/negate/trace/setting", 501),
    ],
)
def test_other_urls_get_a_json_error(server, method, path, status):
    server.client.request(method, path)
    reply = server.client.receive()

    assert (reply.status, list(reply.json())) == (status, ["error"])


@pytest.mark.parametrize("body", [b"[]", b"{} x", b'{"ready":1}', b'{"a":NaN}'])
def test_a_bad_control_message_is_refused(server, body):
    assert server.client.post("/v2/repository/index", body).status == 400


def test_a_repository_serves_the_highest_version_of_each_entry(serve, tmp_path):
    files = {
        **{f"versioned/{version}/model.onnx": times(int(version)) for version in ["2", "10", "9", "011"]},
        "versioned/12/notes.txt": b"",
        "plain/model.onnx": NEGATE,
        "nested/3/model.onnx/model.onnx": NEGATE,
        "file.v2.onnx": NEGATE,
        "README.md": b"",
        ".hidden/model.onnx": b"",
        "other/1/model.pt": b"",
    }
    server = serve(lay_out(tmp_path, files))

    reply = server.client.post("/v2/models/versioned/infer", pair())

    assert index(server) == {"versioned": "10", "plain": "1", "nested": "3", "file.v2": "1"}
    assert (reply.json()["model_version"], data_of(reply)) == ("10", [10, 20])
    assert "other: skipped" in server.log


def test_files_and_model_folders_are_named_after_themselves(serve, tmp_path):
    files = {
        "a.onnx": NEGATE,
        "b/4/model.onnx": NEGATE,
        "c/onnx/model.onnx": NEGATE,
        "c/tokenizer.json": b"{}",
    }
    lay_out(tmp_path, files)
    paths = [tmp_path / "a.onnx", tmp_path / "a.onnx", f"{tmp_path}/b/", tmp_path / "c"]

    server = serve(None, {"model.d.1.path": tmp_path / "b"}, arguments=paths)

    assert index(server) == {"a": "1", "b": "4", "c": "1", "d.1": "4"}


def test_a_broken_model_is_reported_and_the_others_serve(serve, tmp_path):
    lay_out(tmp_path, {"negate.onnx": NEGATE, "broken.onnx": b"junk"})
    (tmp_path / "loop.onnx").symlink_to("loop.onnx")

    server = serve(tmp_path, {"server.strict_readiness": False})

    assert index(server) == {"negate": "1", "broken": None, "loop": None}
    assert "loop.onnx: Too many levels of symbolic links" in server.log
    assert data_of(server.client.post("/v2/models/negate/infer", pair())) == [-1, -2]
    for reply in [
        server.client.post("/v2/models/broken/infer", pair()),
        server.client.get("/v2/models/broken/ready"),
    ]:
        assert (reply.status, "broken.onnx" in reply.json()["error"]) == (503, True)
    assert run_batchd("check", tmp_path).returncode == 1
    assert run_batchd("serve", tmp_path / "broken.onnx", "--listen", "127.0.0.1:0").returncode == 1


def test_strict_readiness_waits_for_every_model(tmp_path):
    class LiveServer(Server):
        def _is_ready(self):
            return "serving" in self.log

    with LiveServer(lay_out(tmp_path, {"broken.onnx": b"junk"})) as server:
        reply = server.client.get("/v2/health/ready")

    assert (reply.status, reply.json()["ready"]) == (503, False)


@pytest.mark.parametrize("tcp", [True, False], ids=["tcp", "unix"])
def test_a_busy_address_is_reported_before_models_load(serve, tmp_path, tcp):
    first = serve(None, tcp=tcp)

    second = run_batchd("serve", lay_out(tmp_path, {"negate.onnx": NEGATE}), "--listen", first.address)

    assert (second.returncode, second.stderr) == (
        1,
        f"error: cannot listen on {first.address}: Address already in use\n",
    )
    assert first.client.get("/v2").status == 200


def test_a_stale_socket_is_replaced_and_removed_at_exit(tmp_path):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))

    with Server(None, arguments=["--listen", f"unix:{path}"]), Client(f"unix:{path}") as client:
        assert client.get("/v2").status == 200

    assert not path.exists()


def test_a_socket_never_replaces_a_file(tmp_path):
    lay_out(tmp_path, {"s": b"precious"})

    result = run_batchd("serve", "--listen", f"unix:{tmp_path}/s")

    assert (result.returncode, "not a socket" in result.stderr) == (1, True)
    assert (tmp_path / "s").read_bytes() == b"precious"


@pytest.mark.threaded
def test_sigterm_fails_readiness_and_serves_through_the_delay(serve):
    server = serve({"negate": NEGATE}, {"server.shutdown_delay": "100s"})
    server.process.send_signal(signal.SIGHUP)
    server.process.terminate()

    wait_until(lambda: server.client.get("/v2/health/ready").status == 503)

    assert server.client.get("/v2/health/live").status == 200
    with Wire(server, post(pair())) as wire:
        assert data_of(wire.reply()) == [-1, -2]


@pytest.mark.threaded
def test_sigterm_answers_all_that_was_accepted(serve):
    server = serve(
        {"negate": NEGATE, "zeros": ZEROS},
        {"model.negate.max_delay": "100s", "server.shutdown_timeout": "100s"},
    )
    with (
        queued(server, post(pair(3)) + post(pair(4))) as waiting,
        queued(server, post(pair(5))[:-9]) as half_sent,
        queued(server, ask_zeros(2_000_000)) as half_read,
        queued(server, b"") as idle,
    ):
        server.process.terminate()
        assert idle.is_closed()
        with pytest.raises(FileNotFoundError):
            Wire(server, HEALTH)
        half_sent.send(post(pair(5))[-9:])

        replies = [waiting.reply(), waiting.reply(), half_sent.reply()]

        assert [data_of(reply)[0] for reply in replies] == [-3, -4, -5]
        assert [reply.headers["Connection"] for reply in replies] == [None, "close", "close"]
        assert half_read.reply().outputs()["y"].size == 2_000_000
    assert server.process.wait(30) == 0


@pytest.mark.threaded
def test_a_stalled_upload_holds_up_no_answer_and_ends_at_shutdown_timeout(serve):
    server = serve({"negate": NEGATE}, IN_PAIRS | {"server.shutdown_timeout": "100ms"})
    with queued(server, post(pair())) as waiting, queued(server, post(pair())[:-1]):
        server.process.terminate()

        assert data_of(waiting.reply()) == [-1, -2]
        assert server.process.wait(20) == 0
