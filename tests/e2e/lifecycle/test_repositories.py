"""Versions, and config.pbtxt as people write it."""

import json
import re

import numpy as np
import pytest
import tritonclient.grpc as triton
from google.protobuf import json_format, text_format
from tritonclient.grpc import model_config_pb2

from support.repositories import REQUEST, X, added_by, adder, index, lay_out
from support.wire import ZEROS, data_of, tensor, wait_until
from tools.harness import InferError, model_from_text, run_batchd

SUMS = model_from_text(
    """(float[N,2,2] x, float[N] k) => (float[N] total, float[N,2,2] minus, float[N] same) {
        sums = ReduceSum<keepdims=0>(x, axes)  total = Mul(sums, k)  minus = Neg(x)  same = Identity(k) }""",
    {"axes": np.array([1, 2])},
)
PEOPLES = """# Copied from a tutorial.
name: "m" platform: 'onnx' "runtime_\\x6f\\156nx";
max_batch_size : 0x10,
input [ { name: "x", data_type: TYPE_FP32 format: FORMAT_NONE dims: [ 3 ] } ]  # trailing
output < name: "y" data_type: 11 dims: 3 label_filename: "\\u00e9.txt" >
version_policy: { specific { versions: 1 versions: [ 2 ] } }
dynamic_batching {
  preferred_batch_size: [ 4, 8 ]
  priority_levels: 2 default_priority_level: 2
  priority_queue_policy { key: 1 value: { default_timeout_microseconds: 9007199254740993 } }
}
model_warmup [{ name: "zeros" batch_size: 2
  inputs: { key: "x" value: { data_type: TYPE_FP32 dims: [3] zero_data: True } } }]
"""


def config_of(server, model):
    return server.client.get(f"/v2/models/{model}/config").checked().json()


@pytest.mark.parametrize(
    "saved", [PEOPLES, "\ufeff" + PEOPLES.replace("\n", "\r\n"), PEOPLES.replace("\n", "\r")], ids=range(3)
)
def test_a_config_is_read_as_protobuf_reads_it(serve, tmp_path, saved):
    files = {"m/config.pbtxt": saved, "m/é.txt": "a", "m/1/model.onnx": adder(1)}
    server = serve(lay_out(tmp_path, files))
    expected = text_format.Parse(PEOPLES, model_config_pb2.ModelConfig())
    expected.backend, expected.default_model_filename = "onnxruntime", "model.onnx"
    served = config_of(server, "m")

    assert json_format.ParseDict(served, model_config_pb2.ModelConfig()) == expected
    with triton.InferenceServerClient(server.address) as client:
        assert client.get_model_config("m").config == expected
    assert "warning" not in server.log


def test_a_map_keeps_the_last_entry_of_a_key_and_fills_in_missing_values(serve, tmp_path):
    entries = ["key: 2 value { max_queue_size: 5 }", "key: 1", "key: 2 value { max_queue_size: 6 }"]
    config = "dynamic_batching { priority_levels: 2 default_priority_level: 1 priority_queue_policy [{%s}] }"
    files = {"m/config.pbtxt": config % "}, {".join(entries), "m/1/model.onnx": adder(1)}
    served = serve(lay_out(tmp_path, files)).client.get("/v2/models/m/config").checked()

    json_format.Parse(served.body, model_config_pb2.ModelConfig())  # refuses a repeated key
    policies = served.json()["dynamic_batching"]["priority_queue_policy"]
    assert {key: policy["max_queue_size"] for key, policy in policies.items()} == {"1": 0, "2": 6}


@pytest.mark.parametrize(
    ("policy", "served"),
    [
        ("", ["10"]),
        ("latest { num_versions: 2 }", ["2", "10"]),
        ("all {}", ["0", "1", "2", "10"]),
        ("specific { versions: 0 }", ["0"]),
        ("specific { versions: [1, 2, 7] }", ["1", "2"]),
    ],
)
def test_the_version_policy_chooses_what_serves(serve, tmp_path, policy, served):
    files = {f"m/{number}/model.onnx": adder(int(number)) for number in ["0", "00", "1", "2", "10", "011"]}
    server = serve(lay_out(tmp_path, files | {"m/config.pbtxt": f"version_policy {{ {policy} }}"}))

    assert server.client.get("/v2/models/m").json()["versions"] == served
    assert [entry["version"] for entry in index(server)] == served
    assert [s["version"] for s in server.client.get("/v2/models/m/stats").json()["model_stats"]] == served
    assert re.findall(rb'nv_inference_count.*version="(\d+)"', server.client.get("/metrics").body)[::-1] == [
        number.encode() for number in served
    ]
    assert added_by(server.client, "m") == (served[-1], int(served[-1]))
    for number in served:
        assert added_by(server.client, f"m/versions/{number}") == (number, int(number))
    assert server.client.get("/v2/models/m/versions/11/ready").status == 404


@pytest.mark.parametrize("path", [".", "m"], ids=["in a repository", "by itself"])
def test_a_model_may_have_only_version_0(serve, tmp_path, path):
    server = serve(lay_out(tmp_path, {"m/0/model.onnx": adder(5)}) / path)

    assert added_by(server.client, "m") == added_by(server.client, "m/versions/0") == ("0", 5)
    with triton.InferenceServerClient(server.address) as client:
        assert [client.is_model_ready("m", number) for number in ("", "0", "1")] == [True, True, False]


def test_the_model_may_have_another_name_or_be_a_folder(serve, tmp_path):
    files = {
        "a/config.pbtxt": 'default_model_filename: "net.onnx"',
        "a/3/net.onnx": adder(3),
        "b/1/model.onnx/model.onnx": adder(5),
        "c.onnx/model.onnx": adder(6),
        "d.onnx/2/model.onnx": adder(7),
    }
    server = serve(lay_out(tmp_path, files))

    answers = [added_by(server.client, name) for name in [*"abc", "d.onnx"]]
    assert answers == [("3", 3), ("1", 5), ("1", 6), ("2", 7)]


def test_clients_see_the_configs_shapes_and_outputs(serve, tmp_path):
    config = """max_batch_size: 8
        input [{ name: "k" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } },
               { name: "x" data_type: TYPE_FP32 dims: [4] reshape { shape: [2, 2] } }]
        output [{ name: "minus" data_type: TYPE_FP32 dims: [4, 1] reshape { shape: [2, 2] } },
                { name: "total" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }]"""
    server = serve(lay_out(tmp_path, {"m/config.pbtxt": config, "m/1/model.onnx": SUMS}))
    x, k = np.arange(12, dtype=np.float32).reshape(3, 4), np.float32([[1], [2], [3]])
    metadata = server.client.get("/v2/models/m").json()
    answer, bare = server.infer("m", {"x": x, "k": k}), server.infer("m", {"x": x[1], "k": k[1]})

    assert {port["name"]: port["shape"] for port in metadata["inputs"] + metadata["outputs"]} == {
        "x": [-1, 4],
        "k": [-1, 1],
        "minus": [-1, 4, 1],
        "total": [-1, 1],
    }
    assert {name: y.tolist() for name, y in answer.items()} == {
        "minus": (-x[..., None]).tolist(),
        "total": [[6], [44], [114]],
    }
    assert {name: y.tolist() for name, y in bare.items()} == {n: y[1].tolist() for n, y in answer.items()}
    with pytest.raises(InferError, match=r"400: .*expected shape \[-1,4\]"):
        server.infer("m", {"x": x.reshape(3, 2, 2), "k": k})
    with pytest.raises(InferError, match=r"400: .*no such output"):
        server.infer("m", {"x": x, "k": k}, outputs=["same"])
    request = run_batchd("inspect", "--request", tmp_path / "m").stdout
    outputs = json.loads(run_batchd("run", tmp_path / "m", "-", stdin=request).stdout)["outputs"]
    assert [output["shape"] for output in outputs] == [[1, 4, 1], [1, 1]]


def test_lists_that_are_left_out_come_from_the_model(serve, tmp_path):
    server = serve(lay_out(tmp_path, {"m/config.pbtxt": "max_batch_size: 8", "m/1/model.onnx": SUMS}))
    config = config_of(server, "m")
    inputs = {"x": np.ones((2, 2, 2), np.float32), "k": np.ones((2, 1), np.float32)}

    assert [(i["dims"], i.get("reshape")) for i in config["input"]] == [([2, 2], None), ([1], {"shape": []})]
    assert server.infer("m", inputs)["total"].tolist() == [[4], [4]]


@pytest.mark.parametrize(
    ("config", "size"),
    [
        ('input { name: "x" dims: 3 }', 4),
        ('output { name: "y" dims: 3 }', 4),
        ('output { name: "y" dims: [-1, 3] }', 0),
    ],
)
def test_one_list_may_count_on_the_batch_axis_that_triton_adds(serve, tmp_path, config, size):
    server = serve(lay_out(tmp_path, {"m/config.pbtxt": config, "m/1/model.onnx": adder(1)}))

    assert config_of(server, "m")["max_batch_size"] == size
    assert server.infer("m", {"x": X})["y"].tolist() == (X + 1).tolist()


def test_classes_that_outgrow_max_memory_are_refused(serve):
    server = serve({"zeros": ZEROS}, {"server.max_memory": "8MiB"})

    def classify(count):
        outputs = [{"name": "y", "parameters": {"classification": 1}}]
        request = {"inputs": [tensor([count], None, "INT64", "size")], "outputs": outputs}
        return server.client.post("/v2/models/zeros/infer", request)

    assert data_of(classify(100_000)) == ["0.000000:0"]
    assert "the reply needs" in classify(1_000_000).json()["error"]


def test_other_settings_are_named_and_other_backends_skipped(serve, tmp_path):
    files = {
        "m/config.pbtxt": """instance_group [{ count: 2, kind: KIND_GPU, gpus: [0, 1] }]
parameters { key: "a" value: { string_value: "}" } } dynamic_batching { preserve_ordering: true
default_queue_policy { timeout_action: DELAY } }""",
        "m/1/model.onnx": adder(1),
        "python/config.pbtxt": 'backend: "python"',
        "ragged/config.pbtxt": "batch_input { kind: BATCH_ELEMENT_COUNT }",
        "plan/config.pbtxt": "max_batch_size: 4",
        "plan/1/model.plan": "",
    }
    server = serve(lay_out(tmp_path, files))
    reasons = {entry["name"]: entry.get("reason", "").split(",")[0] for entry in index(server)}

    assert re.findall(r"m/config.pbtxt:(\d+:\d+): (\w+)", server.log) == [
        ("1:1", "instance_group"),
        ("2:1", "parameters"),
        ("2:73", "preserve_ordering"),
        ("3:22", "timeout_action"),
    ]
    assert reasons == {
        "m": "",
        "python": 'its backend is "python"',
        "ragged": "it uses batch_input",
        "plan": "it holds model.plan",
    }
    assert "3 of 4 models would be skipped" in run_batchd("check", tmp_path).stderr


WARMUP = 'model_warmup { name: "w" inputs { key: "x" value { data_type: TYPE_FP32 dims: [1, 3] %s } } }'
MISTAKES = [
    ("\nmax_batch_size 8", "2:16: expected ':'"),
    ("max_batch_size: 2147483648", "1:17: max_batch_size: expected a whole number"),
    ("max_batch_size: -1", "1:17: max_batch_size: expected a whole number, not negative"),
    ("version_policy { all {} latest {} }", "1:32: expected only one of all and latest"),
    ("max_batch_size: [1]", "expected one value"),
    ("max_batch_size: 1\r\nmax_batch_size: 2", "2:1: max_batch_size is given twice"),
    ("name: m", "1:7: name: expected a string in quotes"),
    ("name: “m”", "1:7: expected a value, but got '“'"),
    ('name: "m\n"', "1:7: this string has no closing quote"),
    ('input {\n  name: "x"', "2:12: expected '}' to close the message at 1:7"),
    ('input { name: "x" data_type: TYPE_FLOAT }', "1:30: data_type: expected one of TYPE_INVALID, TYPE_BOOL"),
    ('input { name: "x" dims: [1 3] }', "1:28: expected ',' or ']'"),
    ("a {" * 100_000, "1:99: messages may be nested 32 deep"),
    ("#" * 2**21, "the file may have 1048576 bytes"),
    ("name: 'm'".encode("utf-16"), "save it as UTF-8"),
    ('\n input { name: "z" }', '2:8: input "z": the model has no such input; it has "x"'),
    ('input { name: "x" data_type: TYPE_INT32 }', "the model has FP32, but data_type gives INT32"),
    ('max_batch_size: 2 input { name: "x" dims: [-1, 3] }', "with max_batch_size 2 this gives [-1,-1,3]"),
    ('input { name: "x" dims: [1, 4] reshape { shape: [1, 3] } }', "[1,4] cannot be reshaped to [1,3]"),
    ('output [{ name: "y" }, { name: "y" }]', '1:24: output "y": it is listed twice'),
    ('output { name: "y" label_filename: "absent" }', "absent: No such file"),
    ('output { name: "y" label_filename: "../outside" }', "1:36: expected a file inside the model's folder"),
    ('default_model_filename: "../../outside"', "1:25: expected a file inside the model's folder"),
    ("version_policy { specific { versions: 5 } }", "1:16: version_policy: none of the versions"),
    ("dynamic_batching { priority_levels: 2 }", "1:18: default_priority_level must be"),
    (WARMUP % 'input_data_file: "short"', '1:14: model_warmup "w": input "x": expected 12 bytes'),
    (WARMUP % 'input_data_file: "../../outside"', "expected a file inside the model's folder"),
]


@pytest.mark.parametrize(("config", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_is_reported_with_its_place(tmp_path, config, message):
    files = {"m/config.pbtxt": config, "m/1/model.onnx": adder(1), "m/warmup/short": "123", "outside": "a"}
    result = run_batchd("check", lay_out(tmp_path, files))

    assert result.returncode == 1
    assert message in result.stderr


def test_warm_up_runs_before_the_model_is_ready_and_is_not_counted(serve, tmp_path):
    model = model_from_text("(int64[N,1] i) => (float[N,1] y) { y = Gather(w, i) }", {"w": X[0]})
    config = """max_batch_size: 4 model_warmup { batch_size: 3 count: 2
        inputs { key: "i" value { data_type: TYPE_INT64 dims: 1 input_data_file: "i" } } }"""
    lay_out(
        tmp_path,
        {"m/config.pbtxt": config, "m/1/model.onnx": model, "m/warmup/i": np.int64([2, 9]).tobytes()},
    )
    assert serve(tmp_path).client.stats("m")["inference_count"] == 0

    lay_out(tmp_path, {"m/warmup/i": np.int64(3).tobytes()})
    assert re.search("model_warmup.*Gather", run_batchd("check", tmp_path).stderr)


def waiting(serve, folder, settings, overrides=None):
    """A server whose requests wait for company for an hour."""
    config = f"max_batch_size: 4 dynamic_batching {{ max_queue_delay_microseconds: 3600000000 {settings} }}"
    return serve(lay_out(folder, {"m/config.pbtxt": config, "m/1/model.onnx": adder(1)}), overrides)


@pytest.mark.parametrize(
    ("settings", "overrides", "size"),
    [
        ("", {}, 4),
        ("preferred_batch_size: [3, 4]", {}, 3),
        ("", {"model.m.max_batch_size": 2}, 2),
        ("", {"batching.max_delay": 0}, 1),
    ],
)
def test_batches_form_as_the_config_says_unless_ours_differs(serve, tmp_path, settings, overrides, size):
    server = waiting(serve, tmp_path, settings, overrides)

    assert [reply.status for reply in server.infer_at_once("m", [{"x": X}] * size)] == [200] * size
    assert [batch["batch_size"] for batch in server.client.stats("m")["batch_stats"]] == [size]


def test_each_priority_level_has_its_timeout(serve, tmp_path):
    settings = """priority_levels: 2 default_priority_level: 2
        default_queue_policy { default_timeout_microseconds: 1000 }
        priority_queue_policy { key: 2 value { default_timeout_microseconds: 2000 } }"""
    server = waiting(serve, tmp_path, settings)
    ours = waiting(serve, tmp_path, settings, {"batching.timeout": "3ms"})

    for asked, microseconds in [
        ({"priority": 1}, 1000),
        ({}, 2000),
        ({"priority": 9}, 2000),
        ({"timeout": 5}, 5),
    ]:
        with pytest.raises(InferError, match=f"503: Request timeout expired.* {microseconds} micro"):
            server.infer("m", {"x": X}, **asked)
    with pytest.raises(InferError, match="3000 micro"):
        ours.infer("m", {"x": X})


def test_max_queue_size_refuses_the_rest(serve, tmp_path):
    server = waiting(serve, tmp_path, "default_queue_policy { max_queue_size: 1 }")
    with server.connect() as first:
        first.send_infer("m", {"x": X})
        wait_until(lambda: re.search(rb"pending_request_count{.*} 1", server.client.get("/metrics").body))

        assert (
            "Exceeds maximum queue size" in server.client.post("/v2/models/m/infer", REQUEST).json()["error"]
        )
