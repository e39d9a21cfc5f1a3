"""Boxes, warps and folds: onnxruntime's answers, the same bits together as alone, and odd input."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from support.operator_cases import PROFILED, Rows, check_batch, floats, indices, ints, node
from tools.harness import Case, InferError, Oracle, Server, Suite, assert_close, model_from_text, normal

ALONE = {"calls": 3}
MICROSOFT = {"domain": "com.microsoft"}
ODD = floats(np.nan, np.inf, -np.inf, 3e38, -3e38, 1e12, -1e12, 0, -0.0, 1e-40, 0.5, 7)


def image_numbers(dtype):
    return lambda rows, random: random.integers(0, rows, 9).astype(dtype)


def boxes(low, high, dtype=np.float32, ordered=9):
    """Nine. onnxruntime cannot sample adaptively those whose corners are not in order."""

    def make(_, random):
        corners = random.uniform(low, high, (9, 2, 2))
        corners[:ordered].sort(1)
        return corners.reshape(9, 4).astype(dtype)

    return make


def numbered_boxes(rows, random):
    return np.column_stack([image_numbers(np.float32)(rows, random), boxes(-4, 30, ordered=7)(rows, random)])


def suppression_cases():
    corners, scores = Rows(150, 4, low=-5, high=20), Rows(3, 150)

    def tied(rows, random):
        return scores(rows, random).round()

    def whole(rows, random):
        return corners(rows, random).round() // 4

    settings = [
        (),
        (ints(7),),
        (ints(2**63 - 1), floats(0.3)),
        (np.int64(20), np.float32(0.5), np.float32(1)),
        (ints(500), floats(1)),
        (ints(500), None, floats(0)),
        (ints(-1), floats(0.5)),
    ]
    for given, is_centred in product(settings, (0, 1)):
        yield node("NonMaxSuppression", corners, scores, *given, center_point_box=is_centred, **ALONE)
    yield node("NonMaxSuppression", whole, tied, ints(99), floats(0.5), floats(-1), opset=10, **ALONE)
    yield node("NonMaxSuppression", Rows(0, 4), Rows(2, 0), ints(9), **ALONE)


def region_cases():
    size = {"output_height": 3, "output_width": 4, "spatial_scale": 0.5}
    for channels, mode, ratio, opset in product((2, 75), ("avg", "max"), (0, 2), (10, 16)):
        inputs = Rows(channels, 9, 11), boxes(-6, 28, ordered=7 if ratio else 9), image_numbers(np.int64)
        yield node("RoiAlign", *inputs, mode=mode, sampling_ratio=ratio, opset=opset, **size, **ALONE)
    wide = Rows(9, 1, 40, dtype=np.float64), boxes(-90, 90, np.float64), image_numbers(np.int64)
    yield node("RoiAlign", *wide, coordinate_transformation_mode="output_half_pixel", **ALONE)
    yield node("RoiAlign", Rows(8, 50, 50), boxes(-200, 200), image_numbers(np.int64), **ALONE)
    yield node("MaxRoiPool", Rows(3, 12, 14), numbered_boxes, pooled_shape=[3, 2], spatial_scale=0.5, **ALONE)
    for channels, mode, shape in product((2, 19), ("bilinear", "nearest"), ((1, 5), (20, 17))):
        inputs = Rows(channels, 7, 9), boxes(-0.2, 1.2, ordered=7), image_numbers(np.int32), np.int32(shape)
        yield node("CropAndResize", *inputs, mode=mode, extrapolation_value=-2.0, **MICROSOFT, **ALONE)


def warp_cases():
    for mode, padding, aligns in product(
        ("linear", "nearest", "cubic"), ("zeros", "border", "reflection"), (0, 1)
    ):
        how = {"mode": mode, "padding_mode": padding, "align_corners": aligns}
        yield node("GridSample", Rows(3 + 16 * aligns, 5, 6), Rows(7, 9, 2), **how)
        if mode != "cubic":
            yield node("GridSample", Rows(2, 3, 4, 5), Rows(2, 3, 4, 3), **how)
    yield node("GridSample", Rows(70, 6, 6), Rows(40, 33, 2, low=-1.2, high=1.2))
    yield node("GridSample", Rows(2, 1, 4, dtype=np.float64), Rows(3, 3, 2, dtype=np.float64), mode="cubic")
    yield node(
        "GridSample", Rows(2, 4, 1), Rows(3, 3, 2), mode="bicubic", padding_mode="reflection", opset=16
    )
    yield node("GridSample", Rows(2, 4, 4), Rows(3, 3, 2), mode="bilinear", **MICROSOFT)
    for aligns, size in product((0, 1), ((3, 4, 5), (1, 2, 3, 4))):
        theta = Rows(len(size) - 1, len(size))
        yield node(
            "AffineGrid", theta, lambda rows, _, size=size: ints(rows, *size), align_corners=aligns, **ALONE
        )

    yield node("DeformConv", Rows(3, 6, 7), normal(4, 3, 2, 3), Rows(12, 5, 5))
    window = {"strides": [2, 1], "pads": [1, 0, 2, 1], "dilations": [1, 2], "group": 2, "offset_group": 4}
    yield node(
        "DeformConv", Rows(40, 6, 7), normal(6, 20, 3, 2), Rows(48, 4, 6), normal(6), Rows(24, 4, 6), **window
    )
    yield node("DeformConv", Rows(64, 34, 34), normal(2, 64, 3, 3), Rows(18, 32, 32), None, Rows(9, 32, 32))
    doubles = Rows(2, 4, 4, dtype=np.float64), np.float64(normal(1, 2, 2, 2)), Rows(8, 3, 3, dtype=np.float64)
    yield node("DeformConv", *doubles)


def fold_cases():
    def places(rows, random):
        return random.permutation(rows * 48)[: rows * 12].reshape(rows, 2, 2, 3)

    yield node("Col2Im", Rows(12, 12), ints(5, 5), ints(2, 3))
    yield node(
        "Col2Im", Rows(8, 18), ints(6, 5), ints(2, 2), strides=[2, 1], pads=[1, 1, 0, 2], dilations=[1, 2]
    )
    yield node("Col2Im", Rows(6, 5), ints(7), ints(3))
    yield node("Col2Im", Rows(4, 12), ints(3, 3, 3), ints(1, 2, 2))
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    yield node("MaxUnpool", Rows(2, 2, 3), places, **window, **ALONE)
    yield node(
        "MaxUnpool", Rows(2, 2, 3), indices(2, 2, 3, low=0, high=9), pads=[1, 0, 0, 1], **window, **ALONE
    )
    yield node("MaxUnpool", Rows(2, 2, 3), places, lambda rows, _: ints(rows, 2, 5, 7), **window, **ALONE)


def after_a_convolution(opset):
    text = """(float[N,3,9,9] x, float[R,4] rois, int64[R] images) => (float[R,20,2,2] y) {
        z = Conv(x, w)  y = RoiAlign<output_height=2, output_width=2>(z, rois, images) }"""
    rois = boxes(0, 9)(1, np.random.default_rng(0))
    requests = [{"x": normal(n, 3, 9, 9), "rois": rois, "images": np.arange(9) % n} for n in (1, 2)]
    return Case(f"aligned-{opset}", model_from_text(text, {"w": normal(20, 3, 1, 1)}, opset), requests)


CASES = [*suppression_cases(), *region_cases(), *warp_cases(), *fold_cases()]
CHANNELS_LAST = [after_a_convolution(10), after_a_convolution(16)]


@pytest.fixture(scope="module")
def suite():
    with Suite(CASES + CHANNELS_LAST, PROFILED) as server:
        yield server


def test_answers_are_onnxruntimes(suite, case):
    suite.check_against_onnxruntime(case)


def test_a_batch_keeps_the_bits_and_stacks_as_declared(suite, case):
    check_batch(suite, case)


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_narrower_vectors_give_the_same_answers(isa):
    vectorised = [case for case in CASES if case.name.startswith(("NonMax", "GridSample", "Deform", "Crop"))]
    with Suite(vectorised, {"engine.isa": isa}) as server:
        for case in vectorised:
            server.check_against_onnxruntime(case)


@pytest.mark.parametrize("aligned", CHANNELS_LAST, ids=lambda case: case.name)
def test_regions_are_read_from_a_convolutions_own_layout(suite, aligned):
    suite.check(aligned)
    sites = suite.client.get("/v2/profile").checked().json()["sites"]
    assert [
        s["op"] for s in sites if s["model"].startswith(aligned.name) and s["op"] == "ChannelsFirst"
    ] == []


def test_odd_places_give_an_answer_of_the_usual_shape(suite, case):
    random = np.random.default_rng(1)
    usual = case.requests[0]
    odd = {
        name: random.choice(ODD, x.shape).astype(x.dtype) if x.dtype.kind == "f" else x
        for name, x in usual.items()
    }
    if case.name.startswith("MaxRoiPool"):
        odd["in1"][:, 0] = 0
    first = case.name.startswith("NonMax")  # how many boxes are kept depends on them
    assert (
        suite.infer(case.name, odd)["out0"].shape[first:]
        == suite.infer(case.name, usual)["out0"].shape[first:]
    )


@pytest.mark.parametrize(
    ("operator", "name"),
    [("RoiAlign", "in2"), ("CropAndResize", "in2"), ("MaxRoiPool", "in1"), ("MaxUnpool", "in1")],
)
@pytest.mark.parametrize("index", [1000, -1000])
def test_a_bad_index_fails_only_its_own_request(suite, operator, name, index):
    case = next(case for case in CASES if case.name.startswith(operator))
    good, *others = case.requests
    bad = good | {name: np.full_like(good[name], index)}

    refused, *replies = suite.together(replace(case, requests=[bad, *others]))

    assert refused.status == 400
    assert str(index) in refused.json()["error"]
    for reply, request in zip(replies, others, strict=True):
        assert_close(reply.outputs(), Oracle(case.model)(request))


SUPPRESSION = model_from_text(
    """(float[1,N,4] boxes, float[1,C,N] scores, float[1] overlap) => (int64[K,3] kept) {
        kept = NonMaxSuppression(boxes, scores, limit, overlap) }""",
    {"limit": ints(2**40)},
)


def scattered_boxes(count, classes, overlap):
    random = np.random.default_rng(0)
    corner = random.uniform(0, 1000, (1, count, 2))
    corners = np.concatenate([corner, corner + random.uniform(5, 60, corner.shape)], -1)
    return {"boxes": np.float32(corners), "scores": normal(1, classes, count), "overlap": floats(overlap)}


def test_thousands_of_boxes_are_chosen_as_by_onnxruntime():
    request = scattered_boxes(6000, 2, 0.4)
    with Server({"model": SUPPRESSION}) as server:
        assert_close(server.infer("model", request), Oracle(SUPPRESSION)(request))


def test_the_kept_boxes_count_against_the_requests_memory():
    with Server({"model": SUPPRESSION}, {"server.max_memory": "32MiB"}) as server:
        with pytest.raises(InferError) as refusal:
            server.infer("model", scattered_boxes(20, 100_000, 1))
        assert refusal.value.status == 413
        assert len(server.infer("model", scattered_boxes(20, 3, 1))["kept"]) == 60


@pytest.mark.parametrize("overlap", [-0.1, 1.5, np.nan])
def test_an_impossible_threshold_is_refused(overlap):
    with Server({"model": SUPPRESSION}) as server, pytest.raises(InferError, match="iou_threshold is"):
        server.infer("model", scattered_boxes(5, 1, overlap))
