"""No model file and no request takes time or memory without limit, or at its batch-mates' cost."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from tools.harness import InferError, model_from_text, normal, run_batchd

ONES = "ConstantOfShape<value = float[1] {1}>"
LONG_TEXT = "x" * 100_000


def check(tmp_path, model, **options):
    path = tmp_path / "m.onnx"
    path.write_bytes(model.SerializeToString())
    return run_batchd("check", path, **options)


def ints(**lists):
    return {name: np.array(values) for name, values in lists.items()}


def test_constants_that_take_minutes_are_not_folded(tmp_path):
    """Each convolution is 10^11 operations on a megabyte."""
    nodes = " ".join(
        f"c{i} = Conv<pads=[249,249,249,249]>(image, image)  s{i} = ReduceSum(c{i})" for i in range(100)
    )
    total = ", ".join(f"s{i}" for i in range(100))
    model = model_from_text(
        f"(float[1] x) => (y) {{ image = {ONES}(size)  {nodes}  y = Sum(x, {total}) }}",
        ints(size=[1, 1, 499, 499]),
    )

    assert check(tmp_path, model).returncode == 0


COPIES = {
    "scaled": ("Gemm<alpha=2.{i}1>(x, w)", "N,512", [512, 512]),
    "packed": ("Conv<pads=[{i},0]>(x, w)", "N,512,8", [512, 512, 1]),
    "recurrent": ("RNN(x, w, w)", "S,N,512", [1, 512, 512]),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", COPIES)
def test_copies_of_shared_weights_stop_at_the_memory_that_there_is(tmp_path, name):
    node, dims, size = COPIES[name]
    nodes = " ".join(f"c{i} = {node.format(i=i)}" for i in range(1200))
    total = ", ".join(f"c{i}" for i in range(1200))
    text = f"(float[{dims}] x) => (y) {{ w = {ONES}(size)  {nodes}  y = Sum({total}) }}"

    result = check(tmp_path, model_from_text(text, ints(size=size)), prefix=["prlimit", f"--as={1 << 30}"])

    assert result.returncode == 1
    assert "does not fit in memory" in result.stderr


def test_repeated_strings_are_not_folded_into_gigabytes(serve):
    model = model_from_text(
        "(int64[1] i) => (string[1] y) { many = Tile(text, times)  y = Gather(many, i) }",
        ints(times=[60_000]),
    )
    model.graph.initializer.append(helper.make_tensor("text", TensorProto.STRING, [1], [LONG_TEXT.encode()]))
    server = serve({"m": model})

    with pytest.raises(InferError, match='413: node "Tile_many"'):
        server.infer("m", ints(i=[0]))


def test_repeated_strings_count_as_their_text(serve):
    model = model_from_text("(string[1] x, int64[1] times) => (string[?] y) { y = Tile(x, times) }")
    server = serve(
        {"m": model},
        {"batching.max_delay": "50ms", "server.max_memory": "64MiB", "server.max_request_size": "1MiB"},
    )
    requests = [{"x": np.array([LONG_TEXT], object)} | ints(times=[times]) for times in (2, 1000)]

    few, many = server.infer_at_once("m", requests)

    assert (few.status, many.status) == (200, 413)
    assert few.outputs()["y"].size == 2


COSTLY = {
    "attention": (
        "x = {ones}(size) k = Transpose<perm=[0,2,1]>(x) p = MatMul(x, k) a = Softmax(p) z = MatMul(a, x)",
        [1, 2**22, 4],
    ),
    "pool": ("x = {ones}(size)  z = MaxPool<kernel_shape=[2000,2000]>(x)", [1, 1, 8000, 8000]),
}


@pytest.mark.heavy
@pytest.mark.parametrize("name", COSTLY)
def test_a_size_that_would_take_hours_is_refused(serve, name):
    nodes, size = COSTLY[name]
    model = model_from_text(f"(int64[?] size) => (y) {{ {nodes.format(ones=ONES)}  y = ReduceSum(z) }}")

    with pytest.raises(InferError, match=r"413: .* operations"):
        serve({"m": model}).infer("m", ints(size=size))


def loop(nodes):
    """Sums `part` over n turns that can each see all of x."""
    body = f"g (int64 i, bool c, int64 sum) => (bool c, int64 next) {{ {nodes}  next = Add(sum, part) }}"
    return model_from_text(
        f"(int64[?] x, int64 n) => (int64 y) {{ y = Loop(n, , zero) <body = {body}> }}", ints(zero=0)
    )


@pytest.mark.heavy
@pytest.mark.slow
def test_a_loop_may_do_as_much_work_as_a_request_without_one(serve):
    """Two hundred thousand million operations."""
    body = "g (int64 i, bool c, float[64,1024] v) => (bool c, float[64,1024] u) { u = MatMul(v, turn) }"
    turn = np.roll(np.eye(1024, dtype=np.float32), 1, axis=1)
    model = model_from_text(
        f"(float[64,1024] x, int64 n) => (y) {{ y = Loop(n, , x) <body = {body}> }}", {"turn": turn}
    )
    x = normal(64, 1024)

    assert np.array_equal(serve({"m": model}).infer("m", {"x": x} | ints(n=1500))["y"], np.roll(x, 1500, 1))


def test_a_loop_is_refused_with_numbers_for_work_that_no_request_may_do(serve):
    pool = f"a = {ONES}(x)  b = MaxPool<kernel_shape=[2000,2000]>(a)  most = ReduceMax<keepdims=0>(b)"
    server = serve({"m": loop(f"{pool}  part = Cast<to=7>(most)")})

    with pytest.raises(InferError, match=r"413: .*needs \S+e\+14 operations, and may take 1e\+14"):
        server.infer("m", ints(x=[1, 1, 8000, 8000], n=2))


def test_a_loop_pays_only_for_what_it_picks(serve):
    """As the loop of an EmbeddingBag does from all the bags' indices."""
    x = np.arange(2**19)

    answer = serve({"m": loop("part = Gather(x, i)")}).infer("m", {"x": x} | ints(n=50_000))

    assert answer["y"] == x[:50_000].sum()
