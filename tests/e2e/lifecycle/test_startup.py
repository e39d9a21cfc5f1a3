"""Starting under a limit on address space, and through the dynamic loader."""

import os
import re
import resource
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from support.repositories import added_by, adder, lay_out
from tools.harness import BATCHD, model_from_text, normal

pytestmark = pytest.mark.heavy  # the sanitizers map terabytes

MIB = 2**20
# In float64, so that it is OpenBLAS's, and too large for OpenBLAS to do without a buffer.
GRAM = model_from_text(
    """(double[N,K] x) => (double[N] y) {
        t = Transpose(x)  g = MatMul(x, t)  y = ReduceSum<keepdims=0>(g, one) }""",
    {"one": np.array([1])},
)


def under(limit, size):
    return ["prlimit", f"--{limit}={size}"]


def work_limit(server):
    return int(re.search(rb"\nbatchd_work_memory_limit_bytes (\d+)", server.client.get("/metrics").body)[1])


@pytest.mark.parametrize("limit", ["as", "data"])
def test_products_are_answered_on_more_workers_than_there_is_room_for_buffers(serve, limit):
    settings = {"server.threads": 8, "batching.mode": "sequential"}
    server = serve({"gram": GRAM}, settings, prefix=under(limit, 1024 * MIB))
    requests = [{"x": normal(1000, 256, seed=seed).astype(np.float64)} for seed in range(16)]

    replies = server.infer_at_once("gram", requests)

    for request, reply in zip(requests, replies, strict=True):
        expected = request["x"] @ request["x"].sum(axis=0)
        np.testing.assert_allclose(reply.checked().outputs()["y"], expected, atol=1e-6)


def test_a_product_is_answered_or_refused_at_any_size_under_a_gibibyte(serve):
    server = serve({"gram": GRAM}, {"server.threads": 2}, prefix=under("as", 1024 * MIB))
    assert 256 * MIB < work_limit(server) < 512 * MIB

    def answer(mebibytes):
        rows = int((mebibytes * MIB / 8) ** 0.5)
        (reply,) = server.infer_at_once("gram", [{"x": np.ones((rows, 2))}])
        assert reply.status != 200 or (reply.outputs()["y"] == 2 * rows).all()
        return reply.status

    assert [answer(size) for size in (950, 800, 650, 100)] == [413, 413, 413, 200]


def test_the_first_product_is_answered_when_too_little_space_is_left_to_map_a_buffer(serve):
    server = serve({"gram": GRAM}, {"server.threads": 2}, prefix=under("as", 1024 * MIB))
    limit = server.resident_bytes("VmSize") + 64 * MIB
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (limit, limit))

    assert (server.infer("gram", {"x": np.ones((500, 300))})["y"] == 500 * 300).all()


def test_without_room_for_a_buffer_a_product_is_refused_and_other_models_serve(serve):
    server = serve({"gram": GRAM, "m": adder(1)}, {"server.threads": 1}, prefix=under("data", 200 * MIB))

    (reply,) = server.infer_at_once("gram", [{"x": np.ones((300, 300))}])

    assert (reply.status, "raise ulimit -v and ulimit -d" in reply.json()["error"]) == (413, True)
    assert added_by(server.client, "m") == ("1", 1)


def test_max_memory_leaves_out_the_weights(serve):
    table = model_from_text(
        "(int64[N] x) => (float[N,4096] y) { y = Gather(w, x) }", {"w": normal(4096, 4096)}
    )
    light, heavy = (serve({"m": model}, prefix=under("as", 1024 * MIB)) for model in (adder(1), table))

    assert work_limit(light) - work_limit(heavy) > 0.9 * 64 * MIB / 2


def test_a_short_command_ends_though_openblas_has_no_room_for_threads(tmp_path):
    limits = [*under("data", 200 * MIB), f"--stack={48 * MIB}"]  # a thread takes a stack and a buffer
    command = [*limits, BATCHD, "check", lay_out(tmp_path, {"m.onnx": adder(1)})]

    subprocess.run(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "8"}, timeout=60, check=True)


def test_too_little_space_to_load_openblas_is_an_error_and_not_a_hang():
    command = [*under("data", 100 * MIB), BATCHD, "--version"]

    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    assert (result.returncode, "raise ulimit -v and ulimit -d" in result.stderr) == (1, True)


def test_it_serves_through_the_loader_with_a_library_that_only_the_loader_finds(serve, tmp_path, monkeypatch):
    needs = subprocess.check_output(["ldd", BATCHD], text=True)
    loader = re.search(r"(/\S*/ld-linux\S+) \(", needs)[1]
    name, library = re.search(r"(libinih\S+) => (\S+)", needs).groups()
    renamed = name.replace("inih", "mine")
    shutil.copy(library, tmp_path / renamed)
    program = tmp_path / "batchd"
    program.write_bytes(BATCHD.read_bytes().replace(name.encode(), renamed.encode()))
    program.chmod(0o755)
    assert subprocess.run([program, "--version"], capture_output=True, check=False).returncode == 127
    monkeypatch.setattr("tools.harness.server.BATCHD", program)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)

    server = serve({"m": adder(1)}, prefix=[loader, "--library-path", tmp_path])

    assert added_by(server.client, "m") == ("1", 1)
    assert b"OPENBLAS_NUM_THREADS=1\0" in Path(f"/proc/{server.process.pid}/environ").read_bytes()
