"""`precision = bf16` rounds the operands of large products, and only on a CPU that has the instructions."""

from pathlib import Path

import numpy as np
import pytest

from tools.harness import Case, Oracle, Suite, assert_close, assert_same_bits, model_from_text, normal

HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text().split()
BF16 = {"engine.precision": "bf16"}


def halved(x):
    """To 8 significant bits, with ties to even."""
    fraction, exponent = np.frexp(x)
    return np.ldexp(np.round(fraction * 256) / 256, exponent).astype(np.float32)


def layer(name, text, weights, shapes, prepare):
    model = model_from_text(text, {"w": prepare(normal(*weights))})
    return Case(name, model, [{"x": prepare(normal(*shape, seed=i))} for i, shape in enumerate(shapes)])


def layers(prepare=np.asarray):
    product = "(float[N,L,99] x) => (y) { p = MatMul(x, w) y = Relu(p) }"
    conv = "(float[N,5,H,W] x) => (y) { y = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w) }"
    return [
        layer("product", product, (99, 70), [(1, 1, 99), (2, 9, 99), (1, 300, 99)], prepare),
        layer("conv", conv, (40, 5, 3, 3), [(1, 5, 9, 7), (2, 5, 9, 7), (1, 5, 20, 30)], prepare),
    ]


@pytest.mark.skipif(not HAS_BF16, reason="this CPU has no AVX-512 BF16")
def test_the_answers_are_those_of_rounded_operands_alone_or_together():
    with Suite(layers(), BF16) as suite:
        for case, rounded in zip(layers(), layers(halved), strict=True):
            for answer, inputs in zip(suite.alone(case), rounded.requests, strict=True):
                assert_close(answer, Oracle(rounded.model)(inputs), 1e-5)
            suite.check_together_against_alone(case)
        assert "warning" not in suite.log


def test_without_the_instructions_it_warns_and_changes_nothing():
    older = {"engine.isa": "avx2"}
    with Suite(layers(), BF16 | older) as asked, Suite(layers(), older) as plain:
        for case in layers():
            for answer, expected in zip(asked.alone(case), plain.alone(case), strict=True):
                assert_same_bits(answer, expected)
        assert "warning: precision = bf16 needs" in asked.log
        assert "warning" not in plain.log
