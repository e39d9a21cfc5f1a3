"""`max_memory` holds for whatever a request takes, and memory goes back to the system afterwards."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from tritonclient.grpc import service_pb2_grpc

from support.memory_checks import MIB, Watched
from support.text_models import classifier, files
from support.wire import NEGATE, ZEROS, tensor, wait_until
from tools.harness import InferError, model_from_text, normal
from tools.harness.grpc import infer_request
from tools.harness.text import write_folder

pytestmark = pytest.mark.heavy

ONES = "ConstantOfShape<value = float[1] {1}>"


@pytest.fixture
def watch(serve):
    """Starts a server on one model, and gives it a small request to map its code."""

    def start(model, small, mebibytes, **settings):
        server = serve({"m": model}, {"server.max_memory": mebibytes * MIB, "server.threads": 2} | settings)
        server.infer("m", small)
        return Watched(server, mebibytes * MIB)

    return start


def each_on_a_thread(server, requests, **options):
    """As clients that read their replies as soon as they come."""

    def ask(inputs):
        with server.connect() as client:
            client.send_infer("m", inputs, **options)
            return client.receive()

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(ask, requests))


def dense_block(layers):
    nodes, weights = [], {}
    for i in range(layers):
        weights |= {f"a{i}": normal(128, 128 + 32 * i, 1, 1) / 20, f"b{i}": normal(32, 128, 3, 3) / 30}
        nodes += [
            f"r{i} = Relu(x{i})  s{i} = Conv(r{i}, a{i})  t{i} = Conv<pads=[1,1,1,1]>(s{i}, b{i})",
            f"x{i + 1} = Concat<axis=1>(x{i}, t{i})",
        ]
    text = f"(float[N,128,56,56] x0) => (y) {{ {' '.join(nodes)}  y = GlobalAveragePool(x{layers}) }}"
    return model_from_text(text, weights)


def test_values_that_only_grow_leave_no_trail_of_buffers(watch):
    watched = watch(dense_block(12), {"x0": normal(1, 128, 56, 56)}, 96)

    for images in (4, 3, 5):
        assert watched.server.infer("m", {"x0": normal(images, 128, 56, 56)})["y"].shape[0] == images

    watched.assert_within_limit()


UPSCALE = model_from_text(
    '(float[N,3,H,W] x) => (y) { y = Resize<mode="nearest">(x, , scales) }',
    {"scales": np.array([1, 1, 4, 4], np.float32)},
)


def test_replies_in_json_count_while_they_are_built(watch):
    """Each reply takes two thirds of the limit, and its output a quarter."""
    watched = watch(UPSCALE, {"x": normal(1, 3, 2, 2)}, 32, **{"batching.max_delay": "300ms"})
    x = normal(1, 3, 200, 200)

    replies = each_on_a_thread(watched.server, [{"x": x}] * 2, binary=False)

    watched.assert_within_limit()
    for reply in replies:
        assert np.array_equal(reply.outputs()["y"], x.repeat(4, 2).repeat(4, 3))


def test_a_reply_past_the_limit_is_refused_within_it(watch):
    watched = watch(UPSCALE, {"x": normal(1, 3, 2, 2)}, 32)

    with pytest.raises(InferError, match="413: the reply .*max_memory"):
        watched.server.infer("m", {"x": normal(1, 3, 260, 260)}, binary=False)

    watched.assert_within_limit()


def test_a_reply_that_is_smaller_than_expected_is_not_refused(watch):
    """Two characters a number, where twelve would not fit."""
    watched = watch(UPSCALE, {"x": normal(1, 3, 2, 2)}, 32)

    y = watched.server.infer("m", {"x": np.zeros((1, 3, 260, 260), np.float32)}, binary=False)["y"]

    assert y.shape == (1, 3, 1040, 1040)
    watched.assert_within_limit()


ATTENTION = model_from_text(
    """(float[1,1,L,8] x) => (y) {
        k = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, k)  p = Softmax(s)  y = MatMul(p, x)
    }"""
)


def test_the_stages_of_a_fused_step_count(watch):
    """A panic mode runs them, whatever the kernel takes."""
    watched = watch(ATTENTION, {"x": normal(1, 1, 4, 8)}, 32, **{"engine.profiler": "nan_panic"})

    assert watched.server.infer("m", {"x": normal(1, 1, 1500, 8)})["y"].shape == (1, 1, 1500, 8)
    with pytest.raises(InferError, match="413: .*max_memory"):
        watched.server.infer("m", {"x": normal(1, 1, 4000, 8)})

    watched.assert_within_limit()


PRODUCT = model_from_text("(float[M,K] a, float[K,N] b) => (y) { y = MatMul(a, b) }")


@pytest.mark.parametrize(("rows", "depth", "columns", "limit"), [(8000, 448, 700, 60), (1, 900_000, 1, 8)])
def test_what_a_product_takes_beside_its_operands_stays_small(watch, rows, depth, columns, limit):
    """OpenBLAS copies the depth of a thin operand and keeps the memory. A tall one goes a block at a time."""
    watched = watch(PRODUCT, {"a": normal(200, 200), "b": normal(200, 200)}, limit)
    a, b = normal(rows, depth), normal(depth, columns, seed=1)

    y = watched.server.infer("m", {"a": a, "b": b})["y"]

    watched.assert_within_limit()
    assert np.allclose(y, a.astype(float) @ b, atol=1e-4 * depth**0.5)


def test_weights_that_come_with_a_request_count_as_they_are_packed(watch):
    """One column is padded to a whole panel."""
    model = model_from_text(
        "(float[1,1,K] x, float[1,1,K] w, float[1,1,1] r) => (y) { y = RNN<hidden_size=1>(x, w, r) }"
    )

    def request(depth):
        return {"x": normal(1, 1, depth), "w": normal(1, 1, depth), "r": normal(1, 1, 1)}

    watched = watch(model, request(2), 32)

    assert watched.server.infer("m", request(20_000))["y"].size == 1
    with pytest.raises(InferError, match="413: .*max_memory"):
        watched.server.infer("m", request(1_500_000))

    watched.assert_within_limit()


@pytest.mark.parametrize("protocol", ["http", "stream"])
def test_a_long_id_counts(watch, protocol):
    watched = watch(NEGATE, {"x": normal(1, 2)}, 32)
    server, x = watched.server, normal(1, 2)

    def is_answered(size):
        if protocol == "http":
            request = {"id": "a" * size, "inputs": [tensor([1, 2], [1, 2])]}
            return server.client.post("/v2/models/m/infer", request).status == 200
        request = infer_request("m", {"x": x})
        request.id = "a" * size
        with grpc.insecure_channel(server.address, [("grpc.max_receive_message_length", -1)]) as channel:
            stream = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(iter([request]))
            return not next(stream).error_message

    assert [is_answered(size * MIB) for size in (4, 24 if protocol == "http" else 14)] == [True, False]
    watched.assert_within_limit()


def test_documents_count_as_they_are_escaped(serve, tmp_path):
    folder = write_folder(tmp_path / "m", files(classifier(), config={"id2label": {"0": "a"}}))
    server = serve(folder, {"server.max_memory": 32 * MIB})

    def rerank(document):
        request = {"query": "a", "documents": [document] * 500, "return_documents": True}
        return server.client.post("/v1/rerank", request).status

    assert rerank("a") == 200
    watched = Watched(server, 32 * MIB)
    assert [rerank("\x01" * size) for size in (2000, 9000)] == [200, 413]
    watched.assert_within_limit()


SQUEEZE_THEN_WIDEN = model_from_text(
    """(float[N,C,L,1] x) => (y) {
        channels = Shape<start=1, end=2>(x)
        single = Equal(channels, one)
        z = If(single) <
            then_branch = a () => (float[N,L,1] kept) { kept = Squeeze(x, one) },
            else_branch = b () => (float[N,C,L,1] same) { same = Identity(x) }>
        wide = MatMul(z, w)
        y = ReduceMax<keepdims=0>(wide, one)
    }""",
    {"one": np.array([1]), "w": normal(1, 1024)},
)


def test_what_lies_behind_an_if_on_shapes_is_foreseen(watch):
    watched = watch(SQUEEZE_THEN_WIDEN, {"x": normal(1, 1, 2, 1)}, 32)
    server, x = watched.server, normal(1, 1, 1500, 1)
    server.infer_at_once("m", [{"x": normal(1, 1, 3, 1)}] * 30)

    replies = server.infer_at_once("m", [{"x": x}] * 100)

    watched.assert_within_limit()
    alone = server.infer("m", {"x": x})["y"]
    assert all(np.array_equal(reply.outputs()["y"], alone) for reply in replies)
    runs = server.client.stats("m")["execution_count"]
    with pytest.raises(InferError, match="413: the request needs .* bytes for intermediate values"):
        server.infer("m", {"x": normal(1, 1, 9000, 1)})
    assert server.client.stats("m")["execution_count"] == runs


def test_members_whose_size_only_the_data_tells_all_get_their_answer(watch):
    model = model_from_text(f"(int64[1] size) => (float[1] y) {{ x = {ONES}(size)  y = ReduceSum(x) }}")
    watched = watch(model, {"size": np.array([5])}, 64, **{"batching.max_delay": "200ms"})
    sizes = [12 << 20] * 16 + [5]

    replies = watched.server.infer_at_once("m", [{"size": np.array([size])} for size in sizes])

    assert [reply.outputs()["y"].item() for reply in replies] == sizes
    watched.assert_within_limit()


def test_replies_whose_size_only_the_data_tells_all_arrive(watch):
    watched = watch(ZEROS, {"size": np.array([5])}, 64, **{"batching.max_delay": "200ms"})

    replies = each_on_a_thread(watched.server, [{"size": np.array([5 << 20])}] * 8)

    assert [reply.outputs()["y"].size for reply in replies] == [5 << 20] * 8
    watched.assert_within_limit()


def test_a_wide_product_of_two_inputs_stays_within_the_limit(watch):
    """The right operand is packed a block at a time."""
    model = model_from_text(
        f"(int64[2] left, int64[2] right) => (y) {{ a = {ONES}(left)  b = {ONES}(right)  y = MatMul(a, b) }}"
    )
    watched = watch(model, {"left": np.array([300, 400]), "right": np.array([400, 300])}, 32)

    y = watched.server.infer("m", {"left": np.array([32, 400]), "right": np.array([400, 16000])})["y"]

    assert (y == 400).all()
    watched.assert_within_limit()


def test_many_shapes_do_not_fill_the_shape_cache_past_the_limit(watch):
    nodes = " ".join(f"x{i + 1} = {('Neg', 'Abs')[i % 2]}(x{i})" for i in range(300))
    watched = watch(model_from_text(f"(float[N] x0) => (x300) {{ {nodes} }}"), {"x0": normal(1)}, 8)

    for length in range(2, 300):
        watched.server.infer("m", {"x0": normal(length)})

    watched.assert_within_limit()


@pytest.mark.slow
def test_memory_goes_back_after_a_burst_though_probes_go_on(watch):
    watched = watch(UPSCALE, {"x": normal(1, 3, 2, 2)}, 512)
    server = watched.server
    for side in (20, 150, 300):
        server.infer_at_once("m", [{"x": normal(1, 3, side + i, side)} for i in range(8)])
    assert server.resident_bytes() - watched.idle > 100 * MIB

    def is_back():
        server.infer("m", {"x": normal(1, 3, 2, 2)})
        return server.resident_bytes() - watched.idle < 4 * MIB

    wait_until(is_back)
