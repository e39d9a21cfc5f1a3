"""The steps between a quantised model's layers work on bytes, and give the graph's answers as written."""

import re

import pytest

from support.quantized_graphs import IMAGES, STEPS, graph, steps_of
from tools.harness import Oracle, Suite, assert_close, assert_same_bits

LAYER = "FromBytes+QuantizedConv+ToBytes"
TWO = f"{LAYER} {LAYER}"
BOTH = "FromBytes+FromBytes"


def between(name, body, steps, before=LAYER, shapes=IMAGES, outputs="y"):
    """The body makes `v` from `p` and `q`, which are layers' results on two grids. `v` is rounded too."""
    text = f"""m = DequantizeLinear(k1, ws) c = Conv(a, m) p = Round(c, t, u)
               d = Conv(a, m, b) q = Round(d, s, i)
               {body} y = Round(v, t, i)"""
    return graph(
        name,
        text,
        f"ToBytes {before} {steps}" + ("" if steps.endswith("Requantize") else " FromBytes"),
        shapes,
        outputs,
    )


def depthwise(name, weights, attributes, tail="Identity(e)"):
    body = f"n = DequantizeLinear<axis=0>({weights}) e = Conv<group=64, {attributes}>(p, n, b) v = {tail}"
    return between(name, body, "ByteDepthwise")


CASES = [
    between("gate", "g = HardSigmoid<alpha=0.125>(p) r = Round(g, s, u) v = Mul(p, r)", "ByteTable"),
    between(
        "spelt_out_hard_swish",
        "e = Add(p, three) f = Round(e, t, u) g = Clip(f, zero, six) h = Mul(p, g) v = Div(h, six)",
        "ByteTable",
    ),
    between(
        "table_read_twice",
        "g = Abs(p) z = Round(g, s, u) v = Sub(z, p)",
        "ByteTable FromBytes ByteTable",
        outputs="y, z",
    ),
    between("another_grid", "v = Identity(p)", "", "FromBytes+QuantizedConv+Requantize+ToBytes"),
    between(
        "sum",
        "e = Add(p, q) v = Relu(e)",
        "",
        before=f"{LAYER} {BOTH}+QuantizedConv+Add+Relu+Requantize+ToBytes",
    ),
    between("difference", "e = Sub(p, q) v = Relu(e)", "ByteArithmetic", TWO),
    between("product", "v = Mul(p, q)", f"{BOTH}+Mul+ToBytes", TWO),
    between("by_channel", "v = Mul(planes, p)", "FromBytes+Mul+ToBytes"),
    between(
        "excitation",
        "g = GlobalAveragePool(p) r = Round(g, s, u) e = Conv(r, m) f = Round(e, s, u) v = Mul(f, p)",
        f"FromBytes+GlobalAveragePool QuantizedConv+ToBytes {BOTH}+Mul+ToBytes",
        shapes=[(2, 64, 4, 4), (1, 64, 4, 4), (1, 64, 1, 1), (1, 64, 2, 8)],
    ),
    between(
        "each_broadcasts",
        """e = MaxPool<kernel_shape=[5,1]>(p) f = MaxPool<kernel_shape=[1,6]>(q) v = Add(e, f)""",
        f"MaxPool MaxPool {BOTH}+Add+ToBytes",
        TWO,
        IMAGES[:2],
    ),
    between("concat", "v = Concat<axis=1>(p, q, x)", "ToBytes ByteTable ByteTable Concat", TWO),
    between("slice", "v = Slice(p, start, stop, middle)", "Slice ByteTable"),
    between("split", "e, f = Split<axis=1, num_outputs=2>(p) v = Sub(e, f)", f"Split {BOTH}+Sub+ToBytes"),
    between("nearest", "v = Resize(p, , twice)", "Resize ByteTable"),
    between("linear", 'v = Resize<mode="linear">(p, , twice)', "FromBytes Resize Requantize"),
    between("zeros_around", "v = Pad(p, margins)", "Pad ByteTable"),
    between("threes_around", "v = Pad(p, margins, three)", "FromBytes Pad Requantize"),
    between("shape", "e = Shape(p) v = Reshape(q, e)", "ByteTable", TWO),
    depthwise("filters", "filters, each, none", "pads=[1,1,1,1]", "Relu(e)"),
    depthwise(
        "strided_filters", "filters, each, zeros", "pads=[0,1,1,2], strides=[2,2]", "Clip(e, negative, three)"
    ),
    depthwise("unsigned_wide_filters", "wide, ws, u", 'auto_pad="SAME_LOWER"'),
    depthwise("dilated_filters", "filters, ws", "pads=[2,3,2,3], dilations=[2,3]"),
    between(
        "groups",
        "n = DequantizeLinear(eighths, ws) v = Conv<group=8, pads=[1,1,1,1]>(p, n)",
        LAYER,
    ),
    between(
        "groups_with_zero_points",
        "n = DequantizeLinear<axis=0>(halves, each, zeros) v = Conv<group=2>(p, n)",
        "FromBytes Conv+Requantize",
    ),
    graph(
        "long_filters",
        "n = DequantizeLinear(long, ws) c = Conv<group=64, pads=[5,5]>(a, n) y = Round(c, t, u)",
        "ToBytes ByteDepthwise FromBytes",
        [(2, 64, 300), (1, 64, 3)],
    ),
    graph(
        "signed_operators",
        """q = QuantizeLinear(x, s, i) e, f = Split<axis=1, num_outputs=2>(q) g = DequantizeLinear(e, s, i)
           h = DequantizeLinear(f, s, i) v = Add(g, h) y = QuantizeLinear(v, t, i)""",
        f"QuantizeLinear Split ByteTable ByteTable {BOTH}+Add+ToBytes ByteTable",
        IMAGES,
    ),
    graph("no_table_raises_a_rank", "v = Mul(a, raised) y = Round(v, t, u)", "Requantize Mul Requantize"),
    graph(
        "no_table_of_two_values",
        "e = Abs(x) v = Mul(a, e) y = Round(v, t, u)",
        "Requantize Abs Mul Requantize",
    ),
]


def test_the_answers_are_those_of_the_graph_as_written(suite, case):
    oracle = Oracle(case.model, optimise=False)

    for inputs, answer in zip(case.requests, suite.alone(case), strict=True):
        assert_close(answer, oracle(inputs), 0)
    suite.check_together_against_alone(case)


def test_the_plan_has_the_expected_steps(suite, case, tmp_path):
    if re.search("(baseline|neon) kernels", suite.log):
        pytest.skip("floats are faster on this instruction set")

    steps = [step for step in steps_of(case, tmp_path) if not step.startswith("Channels")]

    assert steps == STEPS[case.name]


@pytest.mark.parametrize(
    "settings",
    [{"engine.profiler": "any_panic"}, {"engine.isa": "baseline"}, {"engine.isa": "avx2"}],
    ids=str,
)
def test_a_panic_mode_and_other_kernels_give_the_same_bits(suite, settings):
    with Suite(CASES, settings) as other:
        for case in CASES:
            for actual, expected in zip(other.alone(case), suite.alone(case), strict=True):
                assert_same_bits(actual, expected)


def test_a_smooth_gate_is_at_most_a_step_off(serve):
    case = between("swish", "g = Sigmoid(p) r = Round(g, ws, u) v = Mul(p, r)", "")

    answer = serve({"m": case.model}).infer("m", case.requests[0])["y"]

    difference = abs(answer - Oracle(case.model, optimise=False)(case.requests[0])["y"])
    assert difference.max() <= 2**-4
    assert (difference != 0).mean() < 0.02
