"""Recurrent layers wide enough for whole vectors, and long enough for each direction to get a thread."""

import numpy as np
import pytest

from tools.harness import Case, Suite, assert_same_bits, model_from_text, normal

HIDDEN, FEATURES = 53, 20


def layer(name, op, attributes="", has_lengths=False):
    width = {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * HIDDEN
    weights = {
        "w": normal(2, width, FEATURES) / 5,
        "r": normal(2, width, HIDDEN) / 12,
        "b": normal(2, 2 * width),
    }
    inputs = f"float[S,N,{FEATURES}] x, float[2,N,{HIDDEN}] h" + ", int32[N] lengths" * has_lengths
    text = f"""({inputs}) => (y, last) {{
        y, last = {op}<hidden_size={HIDDEN}, direction="bidirectional"{attributes}>
            (x, w, r, b, {"lengths" * has_lengths}, h)
    }}"""
    requests = [
        {"x": normal(steps, rows, FEATURES, seed=steps), "h": normal(2, rows, HIDDEN)}
        | ({"lengths": np.linspace(steps, 1, rows).astype(np.int32)} if has_lengths else {})
        for steps, rows in [(600, 1), (1, 2), (90, 3)]
    ]
    return Case(name, model_from_text(text, weights), requests)


CASES = [
    layer("rnn", "RNN"),
    layer("rnn_with_relu", "RNN", ', activations=["Relu", "Tanh"]', has_lengths=True),
    layer("gru", "GRU", has_lengths=True),
    layer("gru_that_resets_late", "GRU", ", linear_before_reset=1"),
    layer("lstm", "LSTM"),
    layer("lstm_with_lengths", "LSTM", has_lengths=True),
]


def test_the_answers_are_onnxruntimes(suite, case):
    suite.check(case)


@pytest.mark.threaded
def test_threads_change_no_bit():
    with Suite(CASES, {"server.threads": 1}) as one, Suite(CASES, {"server.threads": 4}) as four:
        for case in CASES:
            for actual, expected in zip(four.alone(case), one.alone(case), strict=True):
                assert_same_bits(actual, expected)
