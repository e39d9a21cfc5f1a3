"""Where external data may lie, files that change while they are read, and protobuf's rarer encodings."""

import json
import os
import subprocess

import numpy as np
import onnx
import pytest
from huggingface_hub.utils import _shared_blobs
from onnx import TensorProto, helper

from support.wire import wait_until
from tools.harness import BATCHD, model_from_text, normal, run_batchd

ADD = "(float[4] x) => (float[4] y) { y = Add(x, w) }"
WEIGHTS = np.array([1, 2, 3, 4], "f4")


def answer(path):
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [4], "data": [0, 0, 0, 0]}]}
    result = run_batchd("run", path, "-", stdin=json.dumps(request))
    return json.loads(result.stdout)["outputs"][0]["data"] if result.returncode == 0 else result.stderr


def reading(location):
    model = model_from_text(ADD)
    model.graph.initializer.add(
        name="w",
        data_type=TensorProto.FLOAT,
        dims=[4],
        data_location=TensorProto.EXTERNAL,
        external_data=[{"key": "location", "value": location}],
    )
    return model.SerializeToString()


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))
    return path


def download(cache, name, content, digest, *, is_shared, repository="models--org--own"):
    """Lays a file out as huggingface_hub does, and returns its path in the snapshot."""
    blob = cache / repository / "blobs" / digest
    blob.parent.mkdir(parents=True, exist_ok=True)
    if is_shared:
        assert _shared_blobs._ensure_prefix_dir(cache, digest)
        link(blob, _shared_blobs.shared_blob_path(cache, digest))
    blob.write_bytes(content)
    return link(cache / repository / "snapshots/0123" / name, blob)


@pytest.mark.parametrize("shares_model", [False, True])
@pytest.mark.parametrize("shares_data", [False, True])
def test_a_snapshot_in_a_hub_cache_loads(tmp_path, shares_model, shares_data):
    cache = tmp_path / "hub"
    model = download(cache, "onnx/model.onnx", reading("data"), "a" * 64, is_shared=shares_model)
    download(cache, "onnx/data", WEIGHTS.tobytes(), "b" * 64, is_shared=shares_data)

    assert answer(model) == [1, 2, 3, 4]
    assert answer(link(tmp_path / "served/model.onnx", model)) == [1, 2, 3, 4]


OTHERS = "aa" + "c" * 62  # in the folder of the model's own blob


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        (f"../../../blobs/aa/{OTHERS}", "outside the model's folder"),
        ("../../../models--org--other/snapshots/0123/data", "outside the model's folder"),
        (f"../../../models--org--other/blobs/{OTHERS}", "outside the model's folder"),
        ("linked_out", "outside the model's folder"),
        (OTHERS, "No such file"),
    ],
)
def test_a_model_in_a_hub_cache_cannot_read_other_files(tmp_path, location, cause):
    cache = tmp_path / "hub"
    model = download(cache, "model.onnx", reading(location), "a" * 64, is_shared=True)
    download(cache, "data", WEIGHTS.tobytes(), OTHERS, is_shared=True, repository="models--org--other")
    WEIGHTS.tofile(cache / "token")
    link(model.with_name("linked_out"), cache / "token")

    assert cause in answer(model)


def test_a_model_outside_a_hub_cache_cannot_link_into_it(tmp_path):
    data = download(tmp_path / "hub", "data", WEIGHTS.tobytes(), OTHERS, is_shared=True)
    link(tmp_path / "model/data", data)
    (tmp_path / "model/model.onnx").write_bytes(reading("data"))

    assert "outside the model's folder" in answer(tmp_path / "model/model.onnx")


def field(number, payload):
    assert len(payload) < 128
    return bytes([number << 3 | 2, len(payload)]) + payload


def unpacked(*numbers):
    return b"".join(b"\x25" + np.float32(number).tobytes() for number in numbers)


def packed(*numbers):
    return field(4, np.array(numbers, "f4").tobytes())


HEAD = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[4]).SerializeToString()
OWN_FIELD = b"\xc0\x3e\x00\xc0\x3e\xff\xff\x7f"  # numbered as the schema's `spans`


def initializer(tensor):
    return field(5, tensor)


def constant_in_two_parts(first, second):
    attribute = onnx.AttributeProto(name="value", type=onnx.AttributeProto.TENSOR).SerializeToString()
    node = helper.make_node("Constant", [], ["w"]).SerializeToString()
    return field(1, node + field(5, attribute + field(5, first) + field(5, second)))


@pytest.mark.parametrize(
    "weights",
    [
        initializer(HEAD + unpacked(1, 2, 3, 4)),
        initializer(packed(1, 2) + HEAD + unpacked(3) + packed() + packed(4)),
        initializer(field(9, bytes(16)) + HEAD + field(9, WEIGHTS.tobytes())),
        initializer(HEAD + OWN_FIELD + packed(1, 2, 3, 4)),
        constant_in_two_parts(packed(1, 2, 3), HEAD + packed(4)),
    ],
    ids=["unpacked", "in_pieces", "given_twice", "beside_an_unknown_field", "merged"],
)
def test_values_are_read_as_protobuf_reads_them(tmp_path, weights):
    content = model_from_text(ADD).SerializeToString() + field(7, weights)
    graph = onnx.load_from_string(content).graph
    tensor = graph.initializer[0] if graph.initializer else graph.node[-1].attribute[0].t
    (tmp_path / "model.onnx").write_bytes(content)

    assert answer(tmp_path / "model.onnx") == onnx.numpy_helper.to_array(tensor).tolist() == [1, 2, 3, 4]


def overwrite(path):
    with path.open("r+b") as file:
        file.write(b"\xff" * path.stat().st_size)


def rewrite(path):
    with path.open("r+b") as file:
        file.write(path.read_bytes())


@pytest.mark.heavy  # a sanitizer does not let another library be loaded before it
@pytest.mark.parametrize("change", [lambda path: os.truncate(path, 99), overwrite, rewrite])
@pytest.mark.parametrize("name", ["model.onnx", "data"])
def test_a_file_that_changes_during_the_load_is_refused(tmp_path, stall_library, name, change):
    weights = {"v": normal(1 << 18), "w": normal(1 << 18)}
    model = model_from_text("(float[N] x) => (float[N] y) { h = Add(x, v)  y = Mul(h, w) }", weights)
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=name == "data", location="data")
    os.utime(tmp_path / name, (0, 0))
    (tmp_path / "pread64").touch()

    with subprocess.Popen(
        [BATCHD, "check", tmp_path / "model.onnx"],
        env=os.environ | {"LD_PRELOAD": str(stall_library), "STALL": str(tmp_path)},
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            wait_until((tmp_path / "pread64.reached").exists)
            change(tmp_path / name)
        finally:
            (tmp_path / "pread64").unlink()
        errors = process.communicate()[1]

    assert process.returncode == 1
    assert "while it was being read" in errors
