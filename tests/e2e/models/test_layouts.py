"""The channels stay last, transposes join, and pictures shrink first, with the answers of onnxruntime."""

import random
import re

import numpy as np
import pytest

from support.plans import computed_steps
from tools.harness import Case, InferError, Suite, assert_same_bits, model_from_text, normal, run_batchd

STEPS = {}
END = 2**31


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def planned(name, text, constants, requests, steps, opset=20, tolerance=1e-4):
    """`steps` is a pattern for the plan's steps, which are separated by spaces."""
    STEPS[name] = steps
    used = {key: value for key, value in constants.items() if re.search(rf"\b{key}\b", text)}
    return Case(name, model_from_text(text, used, opset), requests, tolerance)


def between(name, body, steps, constants=None, *, channels=(12, 12), axes=2, opset=20, sizes=(6, 4, 14)):
    """The body takes `p` to `q`, between two convolutions."""
    ones = [1] * axes
    weights = {"w": normal(channels[0], 3, *ones), "v": normal(5, channels[1], *ones, seed=1) / 3}
    extents = ",".join("DHW"[-axes:])
    text = f"(float[N,3,{extents}] x) => (y) {{ p = Conv(x, w) {body} y = Conv(q, v) }}"
    requests = [
        {"x": normal(images, 3, *[size + 2 * axis for axis in range(axes)], seed=images)}
        for images, size in zip((1, 2, 3), sizes, strict=True)
    ]
    requests.append({"x": requests[0]["x"] * 2})
    steps = f"ChannelsLast {steps} ChannelsFirst"
    return planned(name, text, weights | (constants or {}), requests, steps, opset)


def slices(seed):
    rng = random.Random(seed)
    axes = rng.sample([0, 2, -1], rng.randint(1, 3))
    steps = [rng.choice([1, 2, -1]) for _ in axes]
    bounds = {
        "starts": ints(
            *(-1 if step < 0 else int(axis != 0) for axis, step in zip(axes, steps, strict=True)), 2
        ),
        "ends": ints(*(END * np.sign(step) for step in steps), 9),
        "axes": ints(*axes, 1),
        "steps": ints(*steps, 1),
    }
    body = "q = Slice(p, starts, ends, axes, steps)"
    return between(f"slice_{seed}", body, "Conv Slice Conv", bounds, channels=(12, 7))


def pads(seed):
    rng = random.Random(seed)
    axes, mode = 1 + seed % 2, ["constant", "reflect", "edge", "wrap"][seed % 4]
    amounts = [[0, 0, *(rng.randint(0, 3) for _ in range(axes))] for _ in range(2)]
    amounts[1][1] = 1
    body = f'q = Pad<mode="{mode}">(p, pads, fill)'
    constants = {"pads": ints(*amounts[0], *amounts[1]), "fill": np.float32(seed % 8 / 4)}
    return between(f"pad_{seed}", body, "Conv Pad Conv", constants, channels=(12, 13), axes=axes)


def resizing(rng):
    mode = rng.choice(["nearest", "linear", "linear", "cubic"])
    transform = rng.choice(["half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel"])
    return f'Resize<mode="{mode}", coordinate_transformation_mode="{transform}">'


OWN_SIZES = "s = Shape({0}) kept = Slice(s, start, two) sizes = Concat<axis=0>(kept, size)"
SIZE_BOUNDS = {"start": ints(0), "two": ints(2)}


def resizes(seed):
    rng = random.Random(seed)
    channels = rng.choice([1, 3, 16, 21])
    constants = SIZE_BOUNDS | {
        "scales": floats(1, 1, rng.choice([0.5, 1, 2]), rng.choice([0.5, 2, 4])),
        "size": ints(rng.choice([1, 7, 19]), rng.choice([7, 37])),
    }
    sized = f"{OWN_SIZES.format('p')} q = {resizing(rng)}(p, , , sizes)"
    body = sized.replace("nearest", "linear") if seed % 2 else f"q = {resizing(rng)}(p, , scales)"
    body = body.replace('"nearest", coordinate_transformation_mode="align_corners"', '"nearest"')
    return between(f"resize_{seed}", body, "Conv Resize Conv", constants, channels=(channels, channels))


def picture(name, body, steps, mode="linear", size=(9, 21), outputs="y"):
    """The body takes `f`, a picture of floats with its channels second, to `p`, which is then resized."""
    constants = SIZE_BOUNDS | {
        "size": ints(*size),
        "full": np.float32(255),
        "mean": normal(3, 1, 1),
        "ramp": normal(40),
        "ten": ints(10),
        "one": ints(1),
        "back": ints(-1),
        "past": ints(-END),
        "bgr": ints(2, 1, 0),
    }
    text = f"""(uint8[N,H,40,3] x) => ({outputs}) {{ t = Transpose<perm=[0,3,1,2]>(x) f = Cast<to=1>(t)
        {body} {OWN_SIZES.format("p")} y = Resize<mode="{mode}">(p, , , sizes) }}"""
    rng = np.random.default_rng(0)
    shapes = [(1, 31, 40, 3), (2, 31, 40, 3), (1, 5, 40, 3)]
    requests = [{"x": rng.integers(0, 256, shape, np.uint8)} for shape in shapes]
    return planned(name, text, constants, requests, steps)


def grouped(name, groups, channels, tail, steps, axes=2, back="s", extents="Shape"):
    constants = {
        "shape": ints(0, groups, -1),
        "fixed": ints(-1, channels, 8),
        "g": normal(groups),
        "b": normal(groups, seed=1),
        "gain": normal(channels, *[1] * axes, seed=2),
        "shift": normal(channels, *[1] * axes, seed=3),
        "many": normal(5, 1, 1),
    }
    body = (
        f"r = Reshape(p, shape) n = InstanceNormalization(r, g, b) s = {extents}(p) "
        f"u = Reshape(n, {back}) {tail}"
    )
    sizes = (8, 8, 8) if back == "fixed" else (6, 4, 14)
    after = 5 if "many" in tail else channels
    return between(name, body, steps, constants, channels=(channels, after), axes=axes, sizes=sizes)


def moved(seed):
    """Reshapes and transposes at random, some of which cut across the axes before them."""
    rng = random.Random(seed)
    constants, body = {}, ""
    for i in range(3):
        dims = [1] * rng.randint(2, 4)
        for factor in (2, 2, 2, 3, 3):
            dims[rng.randrange(len(dims))] *= factor
        constants[f"s{i}"] = ints(-1, *dims)
        order = rng.sample(range(len(dims) + 1), len(dims) + 1)
        body += f"r{i} = Reshape(t{i}, s{i}) t{i + 1} = Transpose<perm={order}>(r{i}) "
    text = f"(float[N,72] t0) => (t3, a, b) {{ {body} a = Shape(r1) b = Shape(t2) }}"
    requests = [{"t0": normal(rows, 72, seed=rows)} for rows in (1, 2, 3)]
    return planned(f"moves_{seed}", text, constants, requests, r"\S+")


AFFINE = "m = Mul(u, gain) a = Add(m, shift)"
SHUFFLE = {"halves": ints(0, 2, 6, -1), "tokens": ints(0, 0, -1)}
NORM = {"g": normal(12), "b": normal(12, seed=1), "far": np.float32(300)}
CASES = [
    *map(slices, range(4)),
    *map(pads, range(8)),
    *map(resizes, range(12)),
    *map(moved, range(12)),
    between(
        "old_slice", "q = Slice<starts=[0,2], ends=[9,9]>(p)", "Conv Slice Conv", channels=(12, 7), opset=9
    ),
    between("old_pad", 'q = Pad<mode="edge", pads=[0,0,1,0,0,0,2,3]>(p)', "Conv Pad Conv", opset=9),
    between("upsample", "q = Upsample<scales=[1.0,1.0,2.0,3.0]>(p)", "Conv Upsample Conv", opset=7),
    between("softmax", "q = Softmax<axis=1>(p)", "Conv Softmax Conv"),
    between(
        "old_softmax", "q = Softmax<axis=1>(p)", "Conv ChannelsFirst Softmax ChannelsLast Conv", opset=11
    ),
    between(
        "instance",
        "n = InstanceNormalization(p, g, b) q = Relu(n)",
        r"Conv InstanceNormalization\+Relu Conv",
        NORM,
    ),
    between(
        "off_centre",
        "a = Add(p, far) q = InstanceNormalization(a, g, b)",
        r"\S+ InstanceNormalization Conv",
        NORM,
    ),
    between(
        "groups",
        "q = GroupNormalization<num_groups=3>(p, g, b)",
        "Conv GroupNormalization Conv",
        NORM,
        opset=21,
    ),
    grouped(
        "torch_groups", 5, 35, f"{AFFINE} e = Sigmoid(a) q = Mul(a, e)", r"Conv InstanceNormalization\S+ Conv"
    ),
    grouped("one_group", 1, 20, f"{AFFINE} q = Relu(a)", r"Conv InstanceNormalization\S+ Conv", axes=1),
    grouped(
        "from_zero", 2, 6, "q = Relu(u)", r"Conv InstanceNormalization\S+ Conv", extents="Shape<start=0>"
    ),
    grouped("cut_channels", 2, 3, "q = Relu(u)", r"Conv InstanceNormalization\S+ Conv"),
    grouped("widened", 1, 1, "q = Mul(u, many)", r"Conv InstanceNormalization\S+ Conv"),
    grouped(
        "fixed_groups", 2, 6, "q = Relu(u)", r"Conv InstanceNormalization \S+ Relu Conv", axes=1, back="fixed"
    ),
    between(
        "shuffle",
        "r = Reshape(p, halves) t = Transpose<perm=[0,2,1,3]>(r) s = Shape(p) u = Reshape(t, s) q = Neg(u)",
        "Conv Rearrange Neg Conv",
        SHUFFLE,
    ),
    between(
        "tokens",
        """r = Reshape(p, tokens) t = Transpose<perm=[0,2,1]>(r) n = Relu(t) l = LayerNormalization(n, g, b)
           u = Transpose<perm=[0,2,1]>(l) s = Shape(p) q = Reshape(u, s)""",
        r"Conv\+Relu \S+ LayerNormalization \S+ Conv",
        SHUFFLE | NORM,
    ),
    *(
        between(
            f"to_space_{mode}",
            f'q = DepthToSpace<blocksize=2, mode="{mode}">(p)',
            r"Conv \S+ Conv",
            channels=(20, 5),
        )
        for mode in ("CRD", "DCR")
    ),
    between("to_depth", "q = SpaceToDepth<blocksize=2>(p)", r"Conv \S+ Conv", channels=(5, 20)),
    *(
        planned(
            f"reduce_{'_'.join(map(str, axes))}",
            "(float[N,3,H,W] x) => (y) { p = Conv(x, w) y = ReduceMin<keepdims=0>(p, axes) }",
            {"w": normal(6, 3, 1, 1), "axes": ints(*axes)},
            [{"x": normal(2, 3, 4, 5)}, {"x": normal(1, 3, 4, 5, seed=1)}],
            f"ChannelsLast Conv {steps}",
        )
        for axes, steps in [
            *((axes, "ReduceMin") for axes in [(1,), (1, 3), (2, 3), (0, 2, 3)]),
            *((axes, "ReduceMin ChannelsFirst") for axes in [(2,), (-1,)]),
            ((0, 2), "ChannelsFirst ReduceMin"),
        ]
    ),
    planned(
        "enlarged_last",
        '(float[N,3,H,W] x) => (y) { p = Conv(x, w) y = Resize<mode="linear">(p, , scales) }',
        {"w": normal(6, 3, 1, 1), "scales": floats(1, 1, 3, 2.5)},
        [{"x": normal(2, 3, 4, 6)}, {"x": normal(1, 3, 4, 38)}],
        "ChannelsLast Conv ChannelsFirst Resize",
    ),
    *(
        planned(
            f"two_slices_{axis}",
            """(float[N,H,9] x) => (y) {
                a = Slice(x, one, end, last, two) y = Slice(a, last, one, axis, last) }""",
            {"one": ints(1), "two": ints(2), "last": ints(-1), "end": ints(END), "axis": ints(axis)},
            [{"x": normal(2, 5, 9)}, {"x": normal(1, 3, 9)}],
            steps,
        )
        for axis, steps in [(1, "Slice"), (2, "Slice Slice")]
    ),
    *(
        planned(
            f"expanded_for_{other}",
            f"(float[N,1] x, float[N,5] z) => (y) {{ s = Shape(z) e = Expand(x, s) y = Div({other}, e) }}",
            {},
            [{"x": normal(rows, 1), "z": normal(rows, 5)} for rows in (1, 2)],
            steps,
        )
        for other, steps in [("z", "Div"), ("x", "Expand Div")]
    ),
    *(
        planned(
            f"flattened_norm_{axis}",
            f"""(float[N,1,12] x) => (y) {{ p = MatMul(x, w) f = Flatten<axis={axis}>(p)
                n = BatchNormalization(f, g, b, b, spread) s = Shape(p) y = Reshape(n, s) }}""",
            NORM | {"w": normal(12, 12), "spread": normal(12) ** 2},
            [{"x": normal(2, 1, 12)}, {"x": normal(1, 1, 12)}],
            steps,
        )
        for axis, steps in [(2, r"MatMul\+BatchNormalization"), (1, "MatMul BatchNormalization")]
    ),
    *(
        picture(f"picture_{mode}", "p = Identity(f)", "Resize ChannelsFirst", mode)
        for mode in ("linear", "cubic")
    ),
    picture("picture_nearest", "p = Identity(f)", "Resize ChannelsFirst", "nearest", (31, 80)),
    picture(
        "picture_scaled",
        "g = Gather<axis=1>(f, bgr) d = Div(g, full) p = Sub(d, mean)",
        "Resize ChannelsFirst Gather .*",
    ),
    picture("picture_shaded", "p = Mul(f, ramp)", r"Cast\S* (Mul )?Resize ChannelsFirst"),
    picture("picture_cropped", "p = Slice(f, two, ten, two)", "Slice Resize ChannelsFirst"),
    picture("picture_flipped", "p = Slice(f, back, past, one, back)", "Resize Slice ChannelsFirst"),
    picture("picture_kept", "p = Identity(f) z = Neg(f)", "Cast .*", outputs="y, z"),
]


def test_the_answers_stay(suite, case):
    suite.check(case)


def test_the_plan_has_the_expected_steps(case, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(case.model.SerializeToString())

    listing = run_batchd("inspect", path).stdout

    steps = " ".join(computed_steps(listing))
    assert re.fullmatch(STEPS[case.name], steps)


def test_a_panic_mode_changes_no_bit(suite):
    with Suite(CASES, {"engine.profiler": "any_panic"}) as watchful:
        for case in CASES:
            for actual, expected in zip(watchful.alone(case), suite.alone(case), strict=True):
                assert_same_bits(actual, expected)


def test_joined_transposes_refuse_what_their_reshape_would(suite):
    with pytest.raises(InferError, match=r"400: .*blocksize of 2"):
        suite.infer("to_depth", {"x": normal(1, 3, 5, 4)})


def test_a_step_that_moves_nothing_makes_no_call(tmp_path):
    text = """(float[N,1,64] x) => (y) { t = Transpose<perm=[0,2,1]>(x) s = Slice(t, start, end)
        c = Concat<axis=1>(s) p = Pad(c, none) y = Neg(p) }"""
    path = tmp_path / "model.onnx"
    constants = {"start": ints(0), "end": ints(END), "none": ints(0, 0, 0, 0, 0, 0)}
    path.write_bytes(model_from_text(text, constants).SerializeToString())

    report = run_batchd("profile", path).stdout

    calls = {step: int(count) for count, step in re.findall(r"(\d+) +yes +(\w+) +model:", report)}
    assert calls == {"Transpose": 0, "Slice": 0, "Concat": 0, "Pad": 0, "Neg": 5}
