"""Pads that join a convolution or a pool, and extents that the inputs fix."""

import re

import numpy as np

from tools.harness import Case, model_from_text, normal, run_batchd

CONSTANTS = {
    "w": normal(4, 4, 3, 3) / 6,
    "lopsided": np.array([0, 0, 0, 1, 0, 0, 1, 2]),
    "wide": np.array([0, 0, 3, 0, 0, 0, 0, 4]),
    "cropping": np.array([0, 0, -1, 0, 0, 0, 1, 1]),
    "in_batch": np.array([1, 0, 1, 1, 0, 0, 1, 1]),
    "listed": np.array([2, 0, 0, 1]),
    "axes": np.array([-1, 2]),
    "seven_zeros": np.zeros(7, np.int64),
    "first": np.array([0]),
    "last": np.array([-1]),
    "two": np.array([2]),
    "one": np.array(1, np.float32),
    "lowest": np.array(-np.inf, np.float32),
}
STEPS = {}


def graph(name, body, steps, extents="H,W"):
    used = {key: value for key, value in CONSTANTS.items() if re.search(rf"\b{key}\b", body)}
    model = model_from_text(f"(float[N,4,{extents}] x) => (float[?,?,?,?] y) {{ {body} }}", used, opset=18)
    sizes = [(5, 6), (8, 3)] if extents == "H,W" else [(5, 6)]
    STEPS[name] = steps
    return Case(name, model, [{"x": normal(rows, 4, *size)} for size in sizes for rows in (1, 2)])


def padded(name, pad, reader, folds):
    return graph(name, f"p = {pad} y = {reader}", set() if folds else {"Pad"})


CONV = "Conv<strides=[2,2]>(p, w)"
MAX, AVERAGE = "MaxPool<kernel_shape=[3,3]", "AveragePool<kernel_shape=[3,4]"


def by_parity(name, index, extents, steps):
    """Pads the width by an extent's remainder."""
    body = f"""c = Conv<pads=[1,1,1,1]>(x, w) r = Relu(c) s = Shape(r) n = Gather(s, {index}) m = Mod(n, two)
        k = Add(m, two) pads = Concat<axis=0>(seven_zeros, k) p = Pad(r, pads) y = {CONV}"""
    return graph(name, body, steps, extents)


CASES = [
    padded("lopsided", "Pad(x, lopsided)", CONV, True),
    padded("beside_its_own", "Pad(x, wide)", "Conv<pads=[1,0,2,1], dilations=[1,2]>(p, w)", True),
    padded("listed_axes", "Pad(x, listed, , axes)", 'Conv<auto_pad="VALID">(p, w)', True),
    padded("before_same", "Pad(x, lopsided)", 'Conv<auto_pad="SAME_UPPER">(p, w)', False),
    padded("with_ones", "Pad(x, lopsided, one)", CONV, False),
    padded("reflected", 'Pad<mode="reflect">(x, lopsided)', CONV, False),
    padded("cropping", "Pad(x, cropping)", CONV, False),
    padded("in_batch", "Pad(x, in_batch)", CONV, False),
    padded("average", "Pad(x, lopsided)", f"{AVERAGE}>(p)", True),
    padded("average_of_all", "Pad(x, lopsided)", f"{AVERAGE}, pads=[1,1,1,1], count_include_pad=1>(p)", True),
    padded("average_of_some", "Pad(x, lopsided)", f"{AVERAGE}, pads=[1,1,1,1]>(p)", False),
    padded("rounding_up", "Pad(x, lopsided)", f"{AVERAGE}, strides=[2,3], ceil_mode=1>(p)", False),
    padded("wider_than_the_pool", "Pad(x, wide)", f"{AVERAGE}>(p)", False),
    padded("max_of_lowest", "Pad(x, lopsided, lowest)", f"{MAX}>(p)", True),
    padded("max_of_zeros", "Pad(x, lopsided)", f"{MAX}>(p)", False),
    graph("max_after_relu", f"r = Relu(x) p = Pad(r, lopsided) y = {MAX}>(p)", set()),
    by_parity("fixed_width", "last", "5,6", set()),
    by_parity("free_width", "last", "H,W", {"Pad", "Mod"}),
    by_parity("free_batch", "first", "5,6", {"Pad", "Mod"}),
]


def test_the_answers_stay(suite, case):
    suite.check(case)


def test_what_is_left(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    assert "Steps" in listing
    assert set(re.findall(r"^ +\w+(?: member)? +(Pad|Mod) ", listing, re.MULTILINE)) == STEPS[case.name]
