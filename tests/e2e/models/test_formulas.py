"""Element-wise steps that run in one pass: which do, and that their bits are those of the steps run apart."""

import re

import numpy as np
import pytest

from tools.harness import (
    Case,
    InferError,
    Oracle,
    assert_close,
    assert_same_bits,
    model_from_text,
    normal,
    run_batchd,
)

CONSTANTS = {
    "row": normal(7),
    "column": normal(3, 1, 1),
    "half": np.array(0.5, np.float32),
    "two": np.array(2),
    "rows": np.array([2]),
    "mixed": np.array([1, -1]),
    "variance": normal(3) ** 2,
    **{f"k{i}": normal(7, seed=i) for i in range(14)},
}
INPUTS = "float[N,3,S,7] x, float[N,3,1,1] g, float[N,1,S,7] m"
REQUESTS = [
    {"x": normal(n, 3, s, 7, seed=s), "g": normal(n, 3, 1, 1, seed=1), "m": normal(n, 1, s, 7, seed=2)}
    for n, s in [(2, 5), (1, 200), (1, 5), (1, 1), (1, 0)]
]


def chain(count, step):
    names = ["x", *(f"v{i}" for i in range(count - 1)), "y"]
    return " ".join(f"{names[i + 1]} = {step.format(names[i], i)}" for i in range(count))


# A name, a body, and the steps of its plan.
PLANS = [
    ("snake", "a = Mul(x, g) s = Sin(a) p = Pow(s, two) q = Div(p, g) y = Add(x, q)", "Mul|Sin|Pow|Div|Add"),
    ("small_part", "a = Abs(g) r = Sqrt(a) d = Div(x, r) y = Add(d, column)", "Abs|Sqrt|Div|Add"),
    ("choice", "c = Less(m, row) n = Not(c) e = Exp(x) y = Where(n, e, half)", "Less|Not|Exp|Where"),
    ("types", "i = Cast<to=7>(x) j = Mul(i, two) f = Cast<to=1>(j) y = Max(f, g, m)", "Cast|Mul|Cast|Max"),
    ("one_bound", "c = Clip(x, half) y = Sub(c, m)", "Clip|Sub"),
    (
        "statistics",
        "n = BatchNormalization(x, variance, variance, variance, variance) y = Relu(n)",
        "BatchNormalization|Relu",
    ),
    ("read_twice_within", "a = Tanh(x) b = Neg(a) y = Mul(a, b)", "Tanh|Neg|Mul"),
    ("read_outside", "a = Tanh(x) s = Softmax(a) y = Mul(a, s)", "Tanh Softmax Mul"),
    ("mean", "a = Mean(x, m) y = Neg(a)", "Mean Neg"),
    ("from_shapes", "s = Shape(x) c = ConstantOfShape(s) a = Cos(c) e = Exp(a) y = Mul(x, e)", "Mul"),
    ("many_terms", chain(18, "Sin({0})"), "Sin|Sin " + "|".join(["Sin"] * 16)),
    ("many_inputs", chain(14, "Add({0}, k{1})"), "Add|Add|Add " + "|".join(["Add"] * 11)),
]


def spread(axes="rows", mean="c = ReduceMean(x, AXES)", square="Mul(d, d)", keeps=1):
    body = f"{mean} d = Sub(x, c) q = {square} v = ReduceMean<keepdims={keeps}>(q, AXES)"
    return body.replace("AXES", axes)


# Fused steps, which need not have the bits of their stages.
ROUNDED_OTHERWISE = [
    ("gate", "s = Sigmoid(x) w = Mul(x, s) y = Add(w, m)", "Sigmoid+Mul|Add"),
    (
        "adaptive_norm",
        f"{spread()} e = Add(v, half) r = Sqrt(e) n = Div(d, r) y = Mul(n, g)",
        "ReduceMean Sub+Mul+ReduceMean Sub|Add|Sqrt|Div|Mul",
    ),
    ("pooled", f"{spread('mixed', keeps=0)} y = Neg(v)", "ReduceMean Sub+Mul+ReduceMean Neg"),
    (
        "about_another_mean",
        f"{spread(mean='c = ReduceMean(x, mixed)')} e = Abs(d) y = Min(v, e)",
        "ReduceMean Sub Mul ReduceMean Abs|Min",
    ),
    (
        "third_moment",
        f"{spread('mixed', square='Mul(d, x)')} y = Neg(v)",
        "ReduceMean Sub|Mul ReduceMean Neg",
    ),
]


def random_body(seed):
    random, names, lines = np.random.default_rng(seed), ["g", "m", "x"], []
    for i in range(random.integers(3, 24)):
        a, b = names[-random.integers(1, 3)], random.choice([*names, "row", "column", "half"])
        unary = random.choice(["Tanh", "Softsign", "Relu", "Neg", "Atan", "Cos", "Elu", "Mish"])
        binary = random.choice(["Add", "Sub", "Mul", "Min", "Max"])
        forms = [f"{unary}({a})", f"{binary}({b}, {a})", f"Where(c, {a}, {b})", f"Clip({a}, , half)"]
        lines.append(f"v{i} = {random.choice(forms, p=[0.4, 0.4, 0.1, 0.1])}")
        names.append(f"v{i}")
    return f"c = Greater(m, g) {' '.join(lines)} y = Add({names[-1]}, x)"


def case_of(name, body, outputs="y"):
    used = {key: value for key, value in CONSTANTS.items() if re.search(rf"\b{key}\b", body)}
    return Case(name, model_from_text(f"({INPUTS}) => ({outputs}) {{ {body} }}", used, 20), REQUESTS)


BODIES = {name: body for name, body, _ in PLANS} | {f"random{seed}": random_body(seed) for seed in range(12)}
JOINED = [case_of(name, body) for name, body in BODIES.items()]
APART = [
    case_of(f"{name}_apart", body, ", ".join(re.findall(r"(\w+) = ", body))) for name, body in BODIES.items()
]
CASES = [
    *JOINED,
    *APART,
    *(case_of(name, body) for name, body, _ in ROUNDED_OTHERWISE),
    case_of("halves", "h = Cast<to=10>(x) f = Cast<to=1>(h) y = Sub(f, x)"),
]


@pytest.mark.parametrize(
    "joined", CASES[: len(JOINED)] + CASES[2 * len(JOINED) : -1], ids=lambda case: case.name
)
def test_the_answers_are_onnxruntimes_alone_and_together(suite, joined):
    suite.check(joined)


@pytest.mark.parametrize(("joined", "apart"), list(zip(JOINED, APART, strict=True)), ids=list(BODIES))
def test_the_bits_are_those_of_the_steps_run_apart(suite, joined, apart):
    for one, every in zip(suite.alone(joined), suite.alone(apart), strict=True):
        assert_same_bits(one, {"y": every["y"]})


def test_a_cast_to_halves_still_rounds(suite):
    x = REQUESTS[1]["x"]

    assert_same_bits(suite.infer("halves", REQUESTS[1]), {"y": x.astype(np.float16).astype(np.float32) - x})


def test_shapes_that_do_not_broadcast_name_their_node(suite):
    with pytest.raises(InferError, match=r"400: .*Where_y.*broadcast"):
        suite.infer("choice", REQUESTS[0] | {"m": normal(2, 1, 4, 7)})


@pytest.mark.parametrize(("name", "body", "steps"), PLANS + ROUNDED_OTHERWISE)
def test_the_plan_has_the_expected_steps(name, body, steps, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case_of(name, body).model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    assert re.findall(r"^ +(?:stacked|per member|dynamic) +(\S+)", listing, re.MULTILINE) == steps.split()


def test_a_cast_of_its_weights_to_halves_leaves_an_attention_fused(serve, tmp_path):
    body = "s = MatMul(q, k) f = Cast<to=1>(s) a = Softmax(f) h = Cast<to=10>(a) y = MatMul(h, v)"
    inputs = "float16[N,2,5,4] q, float16[N,2,4,6] k, float16[N,2,6,4] v"
    model = model_from_text(f"({inputs}) => (float16[N,2,5,4] y) {{ {body} }}")
    shapes = {"q": (1, 2, 5, 4), "k": (1, 2, 4, 6), "v": (1, 2, 6, 4)}
    request = {name: normal(*shape).astype(np.float16) for name, shape in shapes.items()}
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())

    assert "MatMul+Softmax+MatMul" in run_batchd("inspect", path).stdout
    assert_close(serve({"m": model}).infer("m", request), Oracle(model)(request), 2e-3)
