"""Attention read straight from one projection, and with masks that are added to reshaped scores."""

import re

import numpy as np

from support.warm_up import write_warm_up
from tools.harness import (
    Case,
    Suite,
    assert_close,
    assert_same_bits,
    model_from_text,
    normal,
    run_batchd,
    write_repository,
)
from tools.harness.gpu import GpuServer

STEPS = {}
NUMBERS = {"i0": 0, "i1": 1, "i2": 2, "last": -1, **{f"at{n}": [n] for n in range(4)}}


def graph(name, inputs, body, steps, outputs="y", **shapes):
    """`steps` compute something for a request whose N is 1."""
    values = {key: np.array(value) for key, value in (NUMBERS | shapes).items()} | {"w": normal(8, 24) / 3}
    used = {key: value for key, value in values.items() if re.search(rf"\b{key}\b", body)}
    model = model_from_text(f"({inputs}) => ({outputs}) {{ {body} }}", used, 18)
    requests = [
        {
            key: normal(*(extents.get(dim) or int(dim) for dim in dims.split(",")), seed=9 * i + j)
            for j, (dims, key) in enumerate(re.findall(r"\[(.*?)\] (\w+)", inputs))
        }
        for i, extents in enumerate([{"N": 1, "S": 5}, {"N": 3, "S": 19}, {"N": 1, "S": 1}, {"N": 2, "S": 5}])
    ]
    STEPS[name] = steps.split()
    return Case(name, model, requests)


CORE = "kt = Transpose<perm=[0,1,3,2]>(k) p = MatMul(q, kt) a = Softmax(p) y = MatMul(a, v)"
PACKED = "h = MatMul(x, w) five = Reshape(h, heads) qkv = Transpose<perm=[2,0,3,1,4]>(five)"
SQUEEZES = "q = Squeeze(q5, at0) k = Squeeze(k5, at0) v = Squeeze(v5, at0)"
SPLIT = f"{PACKED} q5, k5, v5 = Split<num_outputs=3>(qkv) {SQUEEZES} {CORE}"
GATHERS = "q = Gather(qkv, i0) k = Gather(qkv, i1) v = Gather(qkv, last)"
SLICES = "q5 = Slice(qkv, at0, at1) k5 = Slice(qkv, at1, at2) v5 = Slice(qkv, at2, at3)"
# As nn.MultiheadAttention has it. With more than one example, no strides give its first reshapes.
POSITIONS_FIRST = """t = Transpose<perm=[1,0,2]>(x) h = MatMul(t, w) four = Reshape(h, thirds)
    qkv = Transpose<perm=[2,0,1,3]>(four) q3 = Gather(qkv, i0) k3 = Gather(qkv, i1) v3 = Gather(qkv, i2)
    qh = Reshape(q3, rows) kh = Reshape(k3, rows) vh = Reshape(v3, rows) q = Transpose<perm=[1,0,2]>(qh)
    kt = Transpose<perm=[1,2,0]>(kh) v = Transpose<perm=[1,0,2]>(vh) p = MatMul(q, kt) a = Softmax(p)
    y = MatMul(a, v)"""
UNEVEN = """h = MatMul(x, w) four = Reshape(h, halves) q4, k4, v4 = Split<axis=3>(four, widths)
    q = Transpose<perm=[0,2,1,3]>(q4) k = Transpose<perm=[0,2,1,3]>(k4) v = Transpose<perm=[0,2,1,3]>(v4)"""


def packed(name, body, steps, outputs="y", **shapes):
    return graph(name, "float[N,S,8] x", body, steps, outputs, **({"heads": [0, 0, 3, 2, 4]} | shapes))


def grouped(name, body, steps="Attention", operands="N,6,2,5,4", masks=("1,6,1,5,5", "2,5,5"), **shapes):
    """q, k and v are all x, with its first two axes joined."""
    swap = "0,1,3,2" if operands.count(",") == 4 else "0,2,1"
    start = f"q = Reshape(x, joined) kt = Transpose<perm=[{swap}]>(q) p = MatMul(q, kt)"
    inputs = f"float[{operands}] x" + "".join(f", float[{dims}] m{i}" for i, dims in enumerate(masks))
    shapes = {"joined": [-1, *map(int, operands.split(",")[2:])]} | shapes
    return graph(name, inputs, f"{start} {body} a = Softmax(s) y = MatMul(a, q)", steps, **shapes)


SWIN = "b = Add(p, m1) g = Reshape(b, groups) masked = Add(g, m0) s = Reshape(masked, whole)"
CLIP = """g = Reshape(p, groups) first = Add(g, m0) back = Reshape(first, whole) again = Reshape(back, groups)
    second = Add(m1, again) s = Reshape(second, whole)"""
WINDOWS = {"groups": [-1, 6, 2, 5, 5], "whole": [-1, 2, 5, 5]}
EXAMPLES = {"operands": "N,2,5,4", "groups": [-1, 2, 5, 5], "whole": [-1, 5, 5]}
GROUPED = [
    grouped("swin", SWIN, **WINDOWS),
    grouped("mask_for_each_image", SWIN, masks=("N,6,2,1,5", "5"), **WINDOWS),
    grouped("mask_of_low_rank", SWIN, masks=("6,1,1,5", "5,1"), **WINDOWS),
    grouped("clip", CLIP, masks=("N,1,5,5", "N,1,1,5"), **EXAMPLES),
    grouped("groups_cut_the_keys", SWIN, masks=("10", "5"), **(WINDOWS | {"groups": [-1, 6, 1, 5, 10]})),
    grouped(
        "two_sizes_of_group",
        CLIP.replace("Reshape(back, groups)", "Reshape(back, pairs)"),
        masks=("6,1,5,5", "2,1,1,5"),
        pairs=[-1, 2, 2, 5, 5],
        **WINDOWS,
    ),
]
CASES = [
    packed("split", SPLIT, "MatMul Attention"),
    packed("gathers", f"{PACKED} {GATHERS} {CORE}", "MatMul Attention"),
    packed("slices", f"{PACKED} {SLICES} {SQUEEZES} {CORE}", "MatMul Attention"),
    packed("uneven", f"{UNEVEN} {CORE}", "MatMul Attention", halves=[0, 0, 2, 12], widths=[3, 3, 6]),
    packed(
        "positions_first", POSITIONS_FIRST, "Transpose MatMul Attention", thirds=[0, 0, 3, 8], rows=[0, -1, 4]
    ),
    packed("values_are_an_output", f"{PACKED} {GATHERS} {CORE}", "MatMul Transpose Gather Attention", "y, v"),
    packed("keys_have_another_reader", f"{SPLIT} z = Neg(k)", "MatMul Transpose Split Attention Neg", "y, z"),
    packed(
        "projection_is_overwritten", SPLIT.replace("p =", "z = Neg(h) p ="), "MatMul Neg Attention", "y, z"
    ),
    packed(
        "every_second_piece",
        f"{PACKED} {SLICES.replace('(qkv, at2, at3)', '(qkv, at2, at3, at0, at2)')} {SQUEEZES} {CORE}",
        "MatMul Transpose Slice Attention",
    ),
    packed(
        "queries_lie_across",
        f"{PACKED.replace('2,0,3,1,4', '2,0,3,4,1')} {GATHERS} {CORE}",
        "MatMul Transpose Gather Gather Gather Attention",
    ),
    *GROUPED,
]


def test_the_answers_stay(suite, case):
    suite.check(case)


def test_the_plan_copies_only_what_it_must(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    steps = re.findall(r"^ +(?:stacked|per member|dynamic) +(\S+)", listing, re.MULTILINE)
    assert [re.sub(r".*\+Softmax\+.*", "Attention", step) for step in steps] == STEPS[case.name]


def test_a_panic_mode_changes_no_bit(suite):
    with Suite(CASES, {"engine.profiler": "any_panic"}) as watchful:
        for case in CASES:
            for actual, expected in zip(watchful.alone(case), suite.alone(case), strict=True):
                assert_same_bits(actual, expected)


def test_the_gpu_takes_groups_too(suite, tmp_path):
    cases = GROUPED[:4]
    folder = write_repository(tmp_path, {case.name: case.model for case in cases})
    for case in cases:
        write_warm_up(folder / case.name, case.requests[0])

    with GpuServer(folder) as server:
        for case in cases:
            assert_close(server.infer(case.name, case.requests[1]), suite.alone(case)[1])
