"""Each pass fires where it should, leaves near misses alone, and changes no answer."""

import re

import numpy as np
import pytest

from support.cases.passes import CASES, CONSTANTS, STEPS, f32, rows
from support.plans import computed_steps
from tools.harness import InferError, Suite, assert_same_bits, model_from_text, normal, run_batchd


def test_the_answers_stay(suite, case):
    suite.check(case)


def test_the_plan_has_the_expected_steps(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    assert computed_steps(listing) == STEPS[case.name]


@pytest.mark.parametrize(
    ("name", "lengths"),
    [
        ("two_heads", {"x": 5, "r": 3, "u": 5}),
        ("two_heads", {"x": 5, "r": 5, "u": 3}),
        ("two_heads", {"x": 1, "r": 5, "u": 3}),
        ("scale_for_each_token", {"x": 1, "r": 5}),
    ],
    ids=str,
)
def test_an_early_pick_refuses_lengths_that_disagree(suite, name, lengths):
    with pytest.raises(InferError, match=r"400: .*broadcast"):
        suite.infer(name, {key: normal(1, length, 8) for key, length in lengths.items()})


def test_an_early_pick_lets_a_length_of_one_broadcast(suite):
    x, r, u = normal(2, 1, 8), normal(2, 5, 8, seed=1), normal(2, 1, 8, seed=2)

    answer = suite.infer("two_heads", {"x": x, "r": r, "u": u})

    assert_same_bits(answer, {"y": ((x + r) * u)[:, 0], "z": -(x + r)[:, 0]})


FINITE = [case for case in CASES if case.name != "whole_rows_masked" and not case.name.startswith("fill_")]


@pytest.fixture(scope="module")
def watchful():
    with Suite(FINITE, {"engine.profiler": "any_panic"}) as server:
        yield server


def test_a_panic_mode_changes_no_bit(suite, watchful):
    for case in FINITE:
        for actual, expected in zip(watchful.alone(case), suite.alone(case), strict=True):
            assert_same_bits(actual, expected)


def filled(value, *shape):
    return np.full(shape, value, np.float32)


@pytest.mark.parametrize(
    ("name", "inputs", "culprit"),
    [
        ("residual_repeats", {"x": filled(0, 1, 2, 8), "r": filled(-np.inf, 1, 1, 8)}, '"Add_s" (Add)'),
        ("tanh_gelu_power", {"x": filled(1e20, 1, 1, 8)}, '"Pow_cube" (Pow)'),
        ("layer_norm", {"x": normal(1, 1, 8) * f32(1e25)}, '"Pow_q" (Pow)'),
        ("swish", {"x": filled(3e38, 1, 1, 8) * np.sign(CONSTANTS["w"][:, 0])}, '"MatMul_p" (MatMul)'),
        (
            "eager",
            {"x": filled(1e30, 1, 2, 8), "z": filled(-1e30, 1, 6, 8), "m": filled(0, 1, 1, 1, 6)},
            '"MatMul_p" (MatMul)',
        ),
        ("batch_norm", {"x": filled(3e38, 1, 8, 8, 8)}, '"Conv_p" (Conv+BatchNormalization)'),
    ],
    ids=lambda value: value if isinstance(value, str) and " " not in value else "",
)
def test_a_fused_step_names_the_node_that_overflowed(watchful, name, inputs, culprit):
    with pytest.raises(InferError, match=f"500: node {re.escape(culprit)}"):
        watchful.infer(name, inputs)


def test_a_nan_that_attention_discards_is_still_reported(serve):
    case = next(case for case in CASES if case.name == "whole_rows_masked")
    server = serve({"m": case.model}, {"engine.profiler": "nan_panic"})

    with pytest.raises(InferError, match=r'500: node "Softmax_a" \(Softmax\)'):
        server.infer("m", case.requests[0] | {"m": filled(0, 2, 1, 5, 6)})


def test_a_scale_that_can_overflow_is_not_folded_out_of_sight(serve):
    case = rows("huge_scale", "p = MatMul(x, w) s = Mul(p, huge) y = Tanh(s)", "")
    server = serve({"m": case.model}, {"engine.profiler": "inf_panic"})

    with pytest.raises(InferError, match=r'500: node "Mul_s" \(Mul\)'):
        server.infer("m", case.requests[0])


@pytest.mark.heavy
def test_weights_that_many_layers_share_are_held_once(serve):
    def resident(layers):
        body = " ".join(f"p{i} = MatMul(x{i}, big) x{i + 1} = Relu(p{i})" for i in range(layers))
        model = model_from_text(f"(float[N,1024] x0) => (x{layers}) {{ {body} }}", {"big": weights})
        return serve({"m": model}).resident_bytes()

    weights = normal(1024, 1024)

    assert resident(12) - resident(1) < weights.nbytes
