"""Products, convolutions, pools, normalisation and attention: onnxruntime's answers, alone and together."""

import numpy as np
import pytest
from onnx import helper

from support.cases.nn_operators import (
    CASES,  # noqa: F401 (conftest.py reads it)
    heads,
    ints,
    masked,
    requests,
    tokens,
)
from tools.harness import InferError, model_from_nodes, model_from_text, normal, run_batchd


def test_operator(suite, case):
    suite.check(case)


def test_float64_convolution_keeps_its_precision(serve):
    x, w = normal(1, 1, 9).astype(np.float64) / 3, normal(1, 1, 4).astype(np.float64) / 7
    server = serve({"m": model_from_nodes([helper.make_node("Conv", ["x", "w"], ["y"])], {"x": x}, {"w": w})})

    answer = server.infer("m", {"x": x})["y"]

    np.testing.assert_allclose(answer.ravel(), np.correlate(x.ravel(), w.ravel()), rtol=1e-13)


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("matmul", (1, 2, 4), "expected a last axis of 5"),
        ("conv", (1, 3, 9, 9), "3 channels; expected 4"),
        ("conv", (1, 4, 0, 9), "extent of 0"),
        ("conv_groups", (1, 4, 2, 9), "too small for a window of 3"),
        ("conv_3d", (1, 6, 4, 4, 4), "6 channels; expected 4"),
        ("conv_sent_weights", {"x": (1, 4, 5, 5), "w": (3, 4, 0, 2)}, "holds 0"),
        ("conv_transpose", (1, 3, 4, 4), "3 channels; expected 4"),
        ("pool_2_MaxPool", (1, 1, 9, 3), "too small for a window of 4"),
        ("batch_norm", (1, 1, 4, 4), "does not broadcast"),
        ("group_norm", (1, 3, 4, 4), "do not make 2 groups"),
        ("layer_norm", (1, 4, 4, 5), "does not broadcast"),
        ("attention", heads(3, 5) | {"v": (2, 2, 4, 3)}, "do not agree"),
        ("attention_float_mask", heads(3, 5, (3, 6)), "does not broadcast"),
        ("attention_rank3", (1, 2, 10), "does not divide into 3 heads"),
        ("rotary", {"x": (1, 1, 1, 8), "p": np.array([[9]])}, "9"),
        ("bert_attention_lengths", masked(ints(1, 2, 3))[0], "does not suit"),
        ("embed_norm", tokens(7), "only 6 positions"),
    ],
)
def test_a_request_that_does_not_fit_is_refused(suite, name, inputs, message):
    with pytest.raises(InferError, match=f"400: .*{message}"):
        suite.infer(name, requests([inputs])[0])


def test_lengths_beyond_the_keys_are_harmless(suite):
    full, beyond = (masked(ints(n, n))[0] | {"x": normal(2, 4, 8)} for n in (4, 2**31 - 1))

    answers = [suite.infer("bert_attention_lengths", inputs)["y"] for inputs in (full, beyond)]

    np.testing.assert_array_equal(*answers)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Conv<strides=[0,1]>(x, w)", "strides holds 0"),
        ("Conv<pads=[1,1]>(x, w)", "pads has shape"),
        ("Conv<dilations=[1,9223372036854775807]>(x, w)", "dilations holds"),
        ("Conv<group=4>(x, w)", "do not make 4 groups"),
        ("Conv<kernel_shape=[2,2]>(x, w)", "kernel_shape does not match"),
        ('Conv<auto_pad="SAME">(x, w)', "auto_pad"),
        ("MaxPool<kernel_shape=[2,2], pads=[2,0,0,0]>(x)", "pads must be smaller"),
        ("MaxPool<kernel_shape=[100000,100000]>(x)", "kernel_shape covers"),
        ("LRN<size=0>(x)", "size"),
    ],
)
def test_a_bad_attribute_is_refused_at_load(tmp_path, node, message):
    text = f"(float[N,4,H,W] x) => (float[N,C,A,B] y) {{ y = {node} }}"
    path = tmp_path / "bad.onnx"
    path.write_bytes(model_from_text(text, {"w": normal(6, 4, 3, 3), "b": normal(4)}).SerializeToString())

    result = run_batchd("check", path)

    assert result.returncode == 1
    assert message in result.stderr
