"""Random operators: their distributions, and which requests, nodes and turns get the same numbers."""

import math
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc as triton

from tools.harness import Case, InferError, Oracle, Server, assert_same_bits, model_from_text, normal

MANY = 200_000
CONSTANTS = {"ratio": np.float32(0.3), "yes": np.array(True), "three": np.array(3), "w": normal(40)}
BODY = "body = b (int64 i, bool go) => (bool on, float[?] r) { on = Identity(go) r = %s }"

# Each draws y, a float[N,40] or the like, with a place for the node's seed.
DRAWS = {
    "uniform": "y = RandomUniform<shape=[2,40] SEED>()",
    "normal": "y = RandomNormal<shape=[2,40] SEED>()",
    "uniform_like": "y = RandomUniformLike<low=-1.0 SEED>(x)",
    "normal_like": "r = RandomNormalLike<scale=2.0 SEED>(x) y = Add(x, r)",
    "like_constant": "r = RandomNormalLike<scale=2.0 SEED>(w) y = Add(x, r)",
    "bernoulli": "p = Sigmoid(x) y = Bernoulli<dtype=1 SEED>(p)",
    "multinomial": "r = Multinomial<sample_size=40 SEED>(x) y = Cast<to=1>(r)",
    "dropout": "y = Dropout<ratio=0.5 SEED>(x, ratio, yes)",
    "in_loop": f"y = Loop<{BODY % 'RandomNormal<shape=[40] SEED>()'}>(three, yes)",
    "in_branch": """s = ReduceMax<keepdims=0>(x) c = Greater(s, ratio)
        y = If<then_branch = a () => (float[?,?] r) { r = RandomNormalLike<mean=1.0 SEED>(x) },
               else_branch = b () => (float[?,?] r) { r = Neg(x) }>(c)""",
}
REQUESTS = [{"x": normal(rows, 40, seed=seed)} for seed, rows in enumerate([2, 2, 3, 2000])]


def drawing(name, seed=""):
    value = seed if name == "dropout" else f"{seed}.0"
    body = DRAWS[name].replace(" SEED", f", seed={value}" if seed else "")
    return model_from_text(f"(float[N,40] x) => (float[?,?] y) {{ {body} }}", CONSTANTS)


CASES = [Case(name, drawing(name, 5), REQUESTS) for name in DRAWS]
SHAPED = {
    "gauss": "(float[N] x) => (float[N] y) { y = RandomNormalLike<mean=3.0, scale=0.5>(x) }",
    "flat": "(float[N] x) => (double[N] y) { y = RandomUniformLike<low=-2.0, high=6.0, dtype=11>(x) }",
    "narrow": "(float[N] x) => (float[N] y) { y = RandomUniformLike<low=1000000.0, high=1000001.0>(x) }",
    "coin": "(double[N,4] x) => (bool[N,4] y) { y = Bernoulli<dtype=9>(x) }",
    "dice": f"(float[N,C] x) => (int64[N,?] y) {{ y = Multinomial<dtype=7, sample_size={MANY}>(x) }}",
    "drop": "(float[N] x, float r, bool t) => (float[N] y, bool[N] m) { y, m = Dropout(x, r, t) }",
    "types": """(int32[N] x) => (float16[N] a, double[2,0] b, float c, int32[2,1] d) {
        a = RandomNormalLike<dtype=10>(x) b = RandomUniform<dtype=11, shape=[2,0]>()
        c = RandomNormal<shape: ints = []>() e = RandomUniform<shape=[2,3]>() d = Multinomial(e) }""",
    "places": f"""(float[N] x) => (float[N] a, float[N] b, float[?,N] c, float[?,N] d, float[?,?,N] e) {{
        a = RandomNormalLike<seed=1.0>(x) b = RandomNormalLike<seed=1.0>(x)
        c = Loop<{BODY % "RandomNormalLike(x)"}>(three, yes)
        d = Loop<{BODY % "RandomNormalLike(x)"}>(three, yes)
        e = Loop<body = o (int64 j, bool g) => (bool h, float[?,?] s) {{
            h = Identity(g) s = Loop<{BODY % "RandomNormalLike(x)"}>(three, yes) }}>(three, yes) }}""",
    "lookup": """(int64[N] x) => (float[N] y) {
        a = RandomNormalLike<dtype=1>(x) b = Gather(w, x) c = RandomNormalLike(b) y = Sum(a, b, c) }""",
}
MODELS = {name: model_from_text(text, CONSTANTS) for name, text in SHAPED.items()}
MODELS |= {name: drawing(name) for name in DRAWS}
ZEROS = {"x": np.zeros(MANY, np.float32)}


@pytest.fixture(scope="module")
def server():
    with Server(MODELS, {"server.threads": 1}, tcp=True) as server:
        yield server


def as_one_batch(serve, name, requests, seeds):
    rows = sum(len(inputs["x"]) for inputs in requests)
    settings = {"batching.max_delay": "10s", "batching.max_batch_size": rows, "server.threads": 4}
    server = serve({name: MODELS[name]}, settings)
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in requests]
        for client, inputs, seed in zip(clients, requests, seeds, strict=True):
            client.send_infer(name, inputs, seed=seed)
        replies = [client.receive() for client in clients]
    assert server.client.stats(name)["execution_count"] == 1
    return replies


def assert_follows(samples, cdf):
    """By Kolmogorov and Smirnov's test, at a level of 0.001."""
    distance = np.abs(cdf(np.sort(samples)) - np.arange(len(samples)) / len(samples)).max()
    assert distance < 1.95 / math.sqrt(len(samples))


def assert_unrelated(rows):
    rows = np.array(rows, float)
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 5 / math.sqrt(rows.shape[1])


def test_a_nodes_seed_gives_the_same_bits_alone_or_together(suite, case):
    suite.check_together_against_alone(case)


def test_both_seeds_have_a_say(suite, server, case):
    inputs = case.requests[0]
    answers = [suite.infer(case.name, inputs, seed=seed) for seed in (None, 0, 1)]

    answers.append(server.infer(case.name, inputs, seed=1))

    assert len({answer["y"].tobytes() for answer in answers}) == 4


@pytest.mark.threaded
@pytest.mark.parametrize("name", DRAWS)
def test_a_requests_seed_decides_its_bits_whatever_the_batch_and_the_threads(serve, server, name):
    requests, seeds = [*REQUESTS, REQUESTS[0], REQUESTS[0]], [0, 2**64 - 1, 7, 7, None, None]

    *seeded, first, second = (reply.outputs() for reply in as_one_batch(serve, name, requests, seeds))

    for answer, inputs, seed in zip(seeded, REQUESTS, seeds, strict=False):
        assert_same_bits(answer, server.infer(name, inputs, seed=seed))
    assert first["y"].tobytes() != second["y"].tobytes()


@pytest.mark.parametrize("name", DRAWS)
def test_without_a_seed_each_request_differs(server, name):
    assert len({server.infer(name, REQUESTS[2])["y"].tobytes() for _ in range(3)}) == 3


def test_a_neighbours_failure_changes_no_bit(serve, server):
    good, bad = {"x": np.arange(9)}, {"x": np.array([99])}

    replies = as_one_batch(serve, "lookup", [good, bad, good], [1, 1, 2])

    assert replies[1].status == 400
    assert_same_bits(replies[0].outputs(), server.infer("lookup", good, seed=1))
    assert_same_bits(replies[2].outputs(), server.infer("lookup", good, seed=2))


def test_nodes_turns_and_neighbouring_seeds_are_unrelated(server):
    answers = [server.infer("places", {"x": ZEROS["x"][:5000]}, seed=seed) for seed in (0, 1, 2)]

    assert_unrelated([row for answer in answers for y in answer.values() for row in y.reshape(-1, 5000)])


def test_grpc_takes_the_same_seed(server):
    x = REQUESTS[0]["x"]
    inputs = [triton.InferInput("x", x.shape, "FP32").set_data_from_numpy(x)]

    with triton.InferenceServerClient(server.address) as client:
        y = client.infer("normal_like", inputs, parameters={"seed": 12}).as_numpy("y")
        with pytest.raises(triton.InferenceServerException, match='"seed"'):
            client.infer("normal_like", inputs, parameters={"seed": "12"})

    assert_same_bits({"y": y}, server.infer("normal_like", {"x": x}, seed=12))


@pytest.mark.parametrize("seed", [-1, 0.5, "1", True, 2**64])
def test_a_bad_seed_is_refused(server, seed):
    with pytest.raises(InferError, match='"seed"'):
        server.infer("normal", REQUESTS[0], seed=seed)


def test_a_model_that_draws_nothing_ignores_any_seed(serve):
    server = serve({"m": model_from_text("(float[N] x) => (float[N] y) { y = Neg(x) }")})

    assert server.infer("m", {"x": np.ones(1, np.float32)}, seed="mine")["y"] == [-1]


def test_normal_numbers(server):
    y = server.infer("gauss", ZEROS, seed=0)["y"]

    assert_follows(y, np.vectorize(lambda value: (1 + math.erf((value - 3) / 0.5 / math.sqrt(2))) / 2))
    assert_unrelated([y[:-2], y[1:-1], y[2:], (y[1:-1] - 3) ** 2])


def test_uniform_numbers(server):
    y = server.infer("flat", ZEROS, seed=0)["y"]

    assert_follows(y, lambda value: (value + 2) / 8)
    assert_unrelated([y[:-1], y[1:]])
    assert server.infer("narrow", ZEROS)["y"].max() < 1_000_001


def test_bernoulli(server):
    y = server.infer("coin", {"x": np.tile([0, 0.1, 0.7, 1], (MANY, 1))}, seed=0)["y"]

    np.testing.assert_allclose(y.mean(0), [0, 0.1, 0.7, 1], rtol=0.02)


def test_multinomial(server):
    weights = np.array([[0, 1, 2, 0, 7, 0], [5, 0, 0, 1, 1, 3]]) / 10
    logits = np.log(weights, where=weights > 0, out=np.full((2, 6), -np.inf)) + 1000
    logits[0, 3] = np.nan

    y = server.infer("dice", {"x": logits.astype(np.float32)}, seed=0)["y"]

    np.testing.assert_allclose([np.bincount(row, minlength=6) / MANY for row in y], weights, rtol=0.03)
    with pytest.raises(InferError, match="row 0 has no finite logit"):
        server.infer("dice", {"x": np.full((1, 3), -np.inf, np.float32)})


def test_dropout_drops_only_in_training_mode(server):
    inputs = {"x": normal(MANY), "r": np.float32(0.25), "t": np.array(True)}

    answer = server.infer("drop", inputs, seed=0)

    assert answer["m"].mean() == pytest.approx(0.75, abs=0.004)
    np.testing.assert_allclose(answer["y"], inputs["x"] * answer["m"] / 0.75, rtol=1e-6)
    for idle in [inputs | {"t": np.array(False)}, inputs | {"r": np.float32(0)}]:
        assert_same_bits(server.infer("drop", idle), Oracle(MODELS["drop"])(idle))
    with pytest.raises(InferError, match="ratio is 1"):
        server.infer("drop", inputs | {"r": np.float32(1)})


def test_types_and_shapes(server):
    answer = server.infer("types", {"x": np.zeros(3, np.int32)})

    expected = [("float16", (3,)), ("float64", (2, 0)), ("float32", ()), ("int32", (2, 1))]
    assert [(y.dtype.name, y.shape) for y in answer.values()] == expected
