"""A mask that a graph builds by comparing positions becomes the attention's window, and changes no answer."""

import numpy as np
import pytest

from support import SUPPORT
from support.cases.attention_windows import (
    CASES,  # noqa: F401 (conftest.py reads it)
    FUSED,
)
from support.plans import computed_steps
from tools.harness import Oracle, assert_close, assert_same_bits, run_batchd


def test_the_answer_is_that_of_the_mask(suite, case):
    oracle = Oracle(case.model, optimise=False)

    for inputs, answer, reply in zip(case.requests, suite.alone(case), suite.together(case), strict=True):
        assert_close(answer, oracle(inputs), case.tolerance)
        assert_same_bits(reply.outputs(), answer)


def test_only_a_window_leaves_no_step_that_builds_the_mask(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    steps = set(computed_steps(listing))
    assert any(step.endswith(("Attention", "Softmax")) for step in steps)
    assert steps.isdisjoint({"And", "Or", "WindowMask"}) == FUSED[case.name]


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["qwen_dynamo", "modernbert_dynamo"])
def test_an_export_takes_memory_linear_in_the_length(serve, name):
    def tokens(length):
        return {"input_ids": np.full((1, length), 5), "attention_mask": np.ones((1, length), np.int64)}

    server = serve({"m": SUPPORT / "exports" / f"{name}.onnx"})
    server.infer("m", tokens(100))
    before = server.resident_bytes("VmHWM")

    server.infer("m", tokens(6_000))

    # A mask of floats would take 24,000 bytes for each token.
    assert server.resident_bytes("VmHWM") - before < 6_000 * 6_000
