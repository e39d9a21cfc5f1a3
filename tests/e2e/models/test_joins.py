"""Convolutions and resizes write straight into the Concat of their channels, whichever kernel they run on."""

import random
import re

import numpy as np
import pytest

from tools.harness import Case, InferError, Suite, assert_same_bits, model_from_text, normal, run_batchd

CHANNELS = 10
CONCATS = {}


def weights_for(kind, width, axes):
    """The operators of a part, from `p` to `$`, and the shapes of their weights."""
    ones, threes = [1] * axes, [3] * axes
    same, wide = f"pads={[1] * 2 * axes}", f"pads={[5] * 2 * axes}, dilations={[5] * axes}"
    plain, deep = (width, CHANNELS, *ones), (width, CHANNELS, *threes)
    return {
        "kept": ("$ = Neg(p)", []),
        "point": ("$ = Conv(p, $w0)", [plain]),
        "window": (f"$a = Conv<{same}>(p, $w0, $w1) $ = Relu($a)", [deep, (width,)]),
        "dilated": (f"$a = Conv<{wide}>(p, $w0) $ = Tanh($a)", [deep]),
        "grouped": (f"$ = Conv<{same}, group=2>(p, $w0)", [(2 * width, CHANNELS // 2, *threes)]),
        "depthwise": (f"$a = Conv<{same}, group=10>(p, $w0) $ = Sigmoid($a)", [(CHANNELS, 1, *threes)]),
        "transposed": (f"$ = ConvTranspose<{same}>(p, $w0)", [(CHANNELS, width, *threes)]),
        "residual": (f"$a = Conv<{same}>(p, $w0) $ = Add($a, p)", [(CHANNELS, CHANNELS, *threes)]),
        "broadcast": (
            "$a = Conv(p, $w0) $m = GlobalMaxPool(p) $ = Add($a, $m)",
            [(CHANNELS, CHANNELS, *ones)],
        ),
        "chain": (
            f"$a = Conv(p, $w0) $ = Conv<{same}, group={width}>($a, $w1)",
            [plain, (width, 1, *threes)],
        ),
    }[kind]


def joined(name, kinds, tail="", axes=2, axis=1, concats=0):
    """`concats` is how many steps of the plan are a plain Concat."""
    rng = random.Random(name)
    constants, body, total = {"first": normal(CHANNELS, 3, *[1] * axes)}, "p = Conv(x, first)", 0
    for i, kind in enumerate(kinds):
        width = rng.choice([2, 8, 19, 48]) if axis == 1 else CHANNELS
        text, shapes = weights_for(kind, width, axes)
        body += " " + text.replace("$", f"v{i}")
        constants |= {f"v{i}w{j}": normal(*shape, seed=i) / 4 for j, shape in enumerate(shapes)}
        total += CHANNELS if not shapes else shapes[0][kind == "transposed"]
    body += f" c = Concat<axis={axis}>({', '.join(f'v{i}' for i in range(len(kinds)))})"
    if "norm" in tail:
        constants |= {"g": normal(total), "b": normal(total, seed=1), "spread": normal(total) ** 2 + 1}
    body += {
        "": " y = Identity(c)",
        "relu": " y = Relu(c)",
        "norm": " y = BatchNormalization(c, g, b, b, spread)",
        "norm_swish": " n = BatchNormalization(c, g, b, b, spread) s = Sigmoid(n) y = Mul(n, s)",
    }[tail]
    model = model_from_text(f"(float[N,3,{','.join('DHW'[-axes:])}] x) => (y) {{ {body} }}", constants)
    sizes = [(1, 13), (2, 13), (1, 1), (3, 4)]
    CONCATS[name] = concats
    return Case(name, model, [{"x": normal(n, 3, *[size] * axes, seed=n)} for n, size in sizes])


def resized(name, mode, size, concats=0):
    """Three parts are brought to the size of a fourth, as in a segmentation head."""
    body = "p = Conv(x, w) big = Conv(z, w) s = Shape(big) size = Slice(s, two, four)"
    for i, source in enumerate(["p", "big", "p"]):
        body += f""" n{i} = Mul({source}, k{i}) s{i} = Shape(n{i}) own{i} = Slice(s{i}, zero, two)
            sizes{i} = Concat<axis=0>(own{i}, size) r{i} = Resize<mode="{mode}">(n{i}, , , sizes{i})"""
    text = f"""(float[N,3,H,W] x, float[N,3,G,V] z) => (y) {{
        {body} c = Concat<axis=1>(r0, r1, r2, big) y = Conv(c, v) }}"""
    constants = {"w": normal(size, 3, 1, 1), "v": normal(2, 4 * size, 1, 1)}
    constants |= {f"k{i}": np.float32(i + 2) for i in range(3)}
    constants |= {"zero": np.array([0]), "two": np.array([2]), "four": np.array([4])}
    extents = [(1, (4, 5), (8, 15)), (2, (4, 5), (8, 15)), (1, (9, 12), (3, 4)), (2, (4, 5), (4, 15))]
    CONCATS[name] = concats
    requests = [{"x": normal(n, 3, *a), "z": normal(n, 3, *b, seed=1)} for n, a, b in extents]
    return Case(name, model_from_text(text, constants), requests)


WRITERS = [
    "point",
    "window",
    "dilated",
    "grouped",
    "depthwise",
    "transposed",
    "residual",
    "broadcast",
    "chain",
]
TAILS = ["", "relu", "norm", "norm_swish"]
CASES = [
    *(
        joined(f"{kind}_{axes}d", ["kept", kind, "point"], TAILS[(i + axes) % 4], axes)
        for i, kind in enumerate(WRITERS)
        for axes in (1, 2)
    ),
    *(resized(f"resized_{width}", "linear", width) for width in (1, 3, 20)),
    resized("resized_nearest", "nearest", 5, concats=1),
    joined("more_writers_than_are_taken", WRITERS + WRITERS),
    joined("dense_block", ["kept"] * 30, "norm_swish"),
    joined("volumes_scaled", ["point", "window"], "norm", axes=3),
    joined("too_many_parts", ["kept"] * 40, "norm", concats=1),
    joined("volumes", ["point", "window"], axes=3, concats=1),
    joined("along_the_height", ["point", "window"], axis=2, concats=1),
]


def test_the_answers_stay(suite, case):
    suite.check(case)


def test_no_plain_concat_is_left_unless_it_must_be(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    steps = re.findall(r"^ +(?:stacked|per member|dynamic) +(\S+)", listing, re.MULTILINE)
    assert steps[0] == "ChannelsLast"
    assert steps.count("Concat") == CONCATS[case.name]


def test_a_panic_mode_changes_no_bit(suite):
    with Suite(CASES, {"engine.profiler": "any_panic"}) as watchful:
        for case in CASES:
            for actual, expected in zip(watchful.alone(case), suite.alone(case), strict=True):
                assert_same_bits(actual, expected)


def test_parts_that_disagree_are_refused(serve):
    text = """(float[1,2,H,4] x, float[1,2,G,4] z) => (y) {
        a = Conv(x, w) b = Conv(z, w) y = Concat<axis=1>(a, b) }"""
    server = serve({"m": model_from_text(text, {"w": normal(3, 2, 1, 1)})})

    with pytest.raises(InferError, match=r"400: .*cannot join"):
        server.infer("m", {"x": normal(1, 2, 4, 4), "z": np.zeros((1, 2, 5, 4), np.float32)})
