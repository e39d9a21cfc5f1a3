"""Sums of convolutions of one image, which become one convolution where a window holds the others."""

import random
import re

from tools.harness import Case, model_from_text, normal, run_batchd

CHANNELS = 6
LEFT = {}


def conv(window, pads, groups=1, bias=False, source="x", **attributes):
    listed = "".join(f", {key}={value}" for key, value in attributes.items())

    def term(i):
        constants = {f"w{i}": normal(CHANNELS, CHANNELS // groups, *window, seed=i)}
        constants |= {f"b{i}": normal(CHANNELS, seed=i)} if bias else {}
        return f"Conv<pads={pads}, group={groups}{listed}>({source}, {', '.join(constants)})", constants

    return term


def norm(i):
    constants = {f"{name}{i}": abs(normal(CHANNELS, seed=seed)) + 1 for seed, name in enumerate("gbmv")}
    return f"BatchNormalization(x, {', '.join(constants)})", constants


def summed(name, left, *terms, outputs="y"):
    """`left` convolutions remain of the terms."""
    body, constants = "x = Transpose<perm=[0,3,1,2]>(image)", {}
    for i, term in enumerate(terms):
        text, own = term(i)
        body += f" t{i} = {text} s{i} = " + (f"Add(t{i}, s{i - 1})" if i else "Identity(t0)")
        constants |= own
    text = f"(float[N,H,W,{CHANNELS}] image) => ({outputs}) {{ {body} y = Relu(s{len(terms) - 1}) }}"
    LEFT[name] = left
    requests = [
        {"image": normal(rows, *size, CHANNELS)} for rows, size in [(1, (9, 11)), (2, (9, 11)), (1, (8, 8))]
    ]
    return Case(name, model_from_text(text, constants), requests)


def nested(seed):
    rng = random.Random(seed)
    groups, stride, dilation = rng.choice([1, 2, CHANNELS]), rng.choice([1, 1, 2]), rng.choice([1, 2])
    windows = rng.choice([[(1, 1), (3, 3), (3, 3)], [(3, 3), (1, 3), (3, 1)], [(3, 3), (5, 5), (1, 1)]])
    shared = {"strides": [stride] * 2, "dilations": [dilation] * 2}
    terms = [
        conv(window, [size // 2 * dilation for size in window * 2], groups, rng.random() < 0.5, **shared)
        for window in windows
    ]
    if stride == 1:
        terms.insert(rng.randint(0, 3), norm)
    return summed(f"nested_{seed}", 1, *terms)


SQUARE, POINT = conv((3, 3), [1] * 4), conv((1, 1), [0] * 4)
CASES = [
    *map(nested, range(12)),
    summed("in_a_corner", 1, conv((3, 3), [2, 0, 0, 2]), POINT, norm),
    summed("crossed", 2, conv((1, 3), [0, 1, 0, 1]), conv((3, 1), [1, 0, 1, 0])),
    summed("shifted", 2, SQUARE, conv((3, 3), [2, 0, 0, 2])),
    summed("between_taps", 2, conv((2, 2), [1] * 4, dilations=[2, 2]), POINT),
    summed("other_dilation", 2, conv((5, 5), [2] * 4), conv((3, 3), [2] * 4, dilations=[2, 2])),
    summed("other_groups", 2, SQUARE, conv((1, 1), [0] * 4, groups=2)),
    summed("other_image", 2, SQUARE, conv((1, 1), [0] * 4, source="t0")),
    summed("term_is_read", 2, SQUARE, POINT, outputs="y, t0"),
]


def test_the_answers_stay(suite, case):
    suite.check(case)


def test_how_many_convolutions_are_left(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    convolutions = re.findall(r"^ +stacked +(?:ChannelsLast)?Conv", listing, re.MULTILINE)
    assert len(convolutions) == LEFT[case.name], listing
