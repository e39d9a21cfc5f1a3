"""What onnxruntime's optimiser and quantisers write, node by node."""

import re

import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from support.microsoft_cases import graph_case, integers, microsoft, scales
from support.operator_cases import Rows, indices
from tools.harness import InferError, Oracle, assert_close, normal, run_batchd

STEP, MIDDLE = np.float32(0.02), np.uint8(120)


def unsigned(*shape):
    return Rows(*shape, dtype=np.uint8, low=0, high=256)


def ids(*shape, high):
    return Rows(*shape, dtype=np.int32, low=0, high=high)


def conv(activation, *parameters, residual=None):
    attributes = {"activation": activation} | ({"activation_params": parameters} if parameters else {})
    inputs = [Rows(3, 6, 5), normal(4, 3, 3, 3), normal(4), residual]
    return microsoft("FusedConv", *inputs, pads=[1, 1, 1, 1], **attributes)


def gemm(activation, **attributes):
    return microsoft(
        "FusedGemm", Rows(5), normal(4, 5), normal(4), transB=1, activation=activation, **attributes
    )


def dynamic_attention(mask, **attributes):
    operands = {"x": Rows(5, 8), "w": integers(np.int8, 8, 24), "b": normal(24), "ws": scales(24), "m": mask}
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["q", "s", "z"]),
        make_node(
            "QAttention", ["q", "w", "b", "s", "ws", "m", "z"], ["y"], domain="com.microsoft", **attributes
        ),
    ]
    return graph_case(nodes, operands)


def stacked_past(length):
    return lambda rows, random: random.uniform(-3, 3, (2, rows, 2, length, 4)).astype(np.float32)


def decoder_attention(tokens, past, mask=None, outputs=2):
    inputs = [
        Rows(tokens, 8),
        normal(8, 24) / 3,
        normal(24),
        mask,
        None if past is None else stacked_past(past),
    ]
    return microsoft("Attention", *inputs, outputs=outputs, num_heads=2, unidirectional=1)


def heads(tokens, keys, *more, outputs=1, **attributes):
    inputs = [Rows(tokens, 8), Rows(*keys), Rows(*keys), normal(24), *more]
    return microsoft("MultiHeadAttention", *inputs, outputs=outputs, num_heads=2, **attributes)


def unpadded(keys):
    """A mask that leaves each query its first key."""
    return lambda rows, random: (np.arange(keys) < random.integers(1, keys + 1, (rows, 1))).astype(np.int32)


def embedding(segments):
    tables = [(30, 8), (9, 8), (2, 8) if segments else None, (8,), (8,)]
    return microsoft(
        "QEmbedLayerNormalization",
        ids(6, high=30),
        ids(6, high=2) if segments else None,
        *(shape and integers(np.uint8, *shape, seed=i) for i, shape in enumerate(tables)),
        ids(6, high=2),
        *(shape and np.float32(0.01 * (i + 1)) for i, shape in enumerate(tables)),
        *(shape and np.uint8(100 + i) for i, shape in enumerate(tables)),
        outputs=2,
    )


def lstm(directions=1, dtype=np.int8, by_column=False, lengths=False, outputs=("y", "h", "c"), **attributes):
    """The requests' rows lie on the first axis, and the operator's on the second."""
    grid = (directions, 24) if by_column else (directions,)
    operands = {
        "rows": Rows(7, 5),
        "w": integers(dtype, directions, 5, 24),
        "r": integers(dtype, directions, 6, 24),
        "b": normal(directions, 48),
        "lengths": Rows(dtype=np.int32, low=1, high=8),
        "s": scales(*grid),
        "z": np.full(grid, 0 if dtype == np.int8 else 131, dtype),
        "rs": scales(*grid) / 2,
        "rz": np.full(grid, 0 if dtype == np.int8 else 120, dtype),
    }
    inputs = ["x", "w", "r", "b", "lengths" if lengths else "", "", "", "", "s", "z", "rs", "rz"]
    nodes = [
        make_node("Transpose", ["rows"], ["x"], perm=[1, 0, 2]),
        make_node(
            "DynamicQuantizeLSTM", inputs, outputs, domain="com.microsoft", hidden_size=6, **attributes
        ),
    ]
    return graph_case(nodes, operands)


def angles(pairs, positions=16):
    turns = normal(positions, pairs)
    return np.cos(turns), np.sin(turns)


def group_attention(tokens=5, past=0, packed=False, pairs=0, more=(), padded=False, outputs=3, **attributes):
    """Four heads of 16 values share two of keys."""
    total = past + tokens
    new = [Rows(tokens, 128), None, None] if packed else [Rows(tokens, width) for width in (64, 32, 32)]
    cache = [Rows(2, past, 16) if past else None] * 2
    last = Rows(dtype=np.int32, low=tokens - 1 if past and padded else 0 if padded else total - 1, high=total)
    inputs = [*new, *cache, last, np.int32(total), *(angles(pairs) if pairs else [None] * 2), *more]
    case = microsoft(
        "GroupQueryAttention",
        *inputs,
        outputs=outputs,
        num_heads=4,
        kv_num_heads=2,
        do_rotary=int(pairs > 0),
        **attributes,
    )
    if past and tokens > 1:  # onnxruntime takes only one example then
        case.requests[:] = [{name: x[:1] for name, x in request.items()} for request in case.requests]
    return case


def rotary(*shape, pairs=4, positions=None, **attributes):
    positions = indices(5, low=0, high=16) if positions is None else positions
    return microsoft("RotaryEmbedding", Rows(*shape), positions, *angles(pairs), **attributes)


def round_trip(scale, zero_point, **attributes):
    nodes = [
        make_node("QuantizeLinear", ["x", "s", "z"], ["q"], domain="com.microsoft", **attributes),
        make_node("DequantizeLinear", ["q", "s", "z"], ["y"], domain="com.microsoft", **attributes),
    ]
    return graph_case(nodes, {"x": Rows(3, 4), "s": scale, "z": zero_point})


def of_unknown_rank(case):
    case.model.graph.input[0].type.tensor_type.ClearField("shape")
    return case


GRIDS = [STEP, MIDDLE, np.float32(0.0131), np.uint8(99)]
PADDED_CACHE = group_attention(1, past=6, padded=True, pairs=8)
BAD_POSITIONS = rotary(5, 16)
WITH_PAST = heads(1, (1, 8), unpadded(7), None, Rows(2, 6, 4), Rows(2, 6, 4), outputs=3)
CASES = [
    microsoft("Trilu", Rows(4, 5), np.array(-1), upper=0),
    microsoft("TransposeMatMul", Rows(3, 4), normal(5, 4), transB=1, alpha=0.5),
    microsoft("TransposeMatMul", Rows(4, 3), Rows(4, 5), transA=1),
    microsoft("GatherND", normal(3, 4, 2), Rows(5, 2, dtype=np.int32, low=0, high=3)),
    microsoft("ExpandDims", Rows(3), np.array(-1, np.int32), calls=0),
    microsoft("Range", lambda rows, _: np.array(rows), np.array(11), np.array(3), calls=3),
    microsoft("UnfoldTensor", Rows(2, 11), size=4, step=3),
    microsoft("UnfoldTensor", Rows(5, 3, dtype=np.int64), dim=1, size=2),
    microsoft("UnfoldTensor", Rows(5, 3), dim=-2, size=5, step=99),
    microsoft("UnfoldTensor", Rows(3), dim=0, size=1, step=2, calls=3),
    conv("Relu"),
    conv("Tanh"),
    conv("Sigmoid"),
    conv("LeakyRelu", 0.3),
    conv("HardSigmoid", 0.1, 0.4),
    conv("Clip", -1.0, 2.0),
    conv("Relu", residual=Rows(4, 6, 5)),
    gemm("Relu", alpha=0.5, beta=2.0),
    gemm("LeakyRelu", activation_alpha=0.2),
    gemm("HardSigmoid", activation_alpha=0.1, activation_beta=0.3),
    gemm("Selu", activation_alpha=1.5, activation_gamma=1.1),
    gemm("Softplus"),
    gemm("ScaledTanh", activation_alpha=1.5, activation_beta=0.3),
    microsoft("SimplifiedLayerNormalization", Rows(3, 8), normal(8), domain="", epsilon=0.1),
    microsoft("SimplifiedLayerNormalization", Rows(3, 8), normal(3, 8), domain="", axis=1),
    microsoft("SkipSimplifiedLayerNormalization", Rows(3, 8), Rows(3, 8), normal(8)),
    microsoft(
        "SkipSimplifiedLayerNormalization",
        *(Rows(3, 8), normal(3, 8), normal(8), normal(8, seed=1)),
        outputs=["y", "", "", "sum"],
        epsilon=0.1,
    ),
    microsoft("DynamicQuantizeMatMul", Rows(3, 8), integers(np.int8, 8, 5), STEP),
    microsoft(
        "DynamicQuantizeMatMul",
        *(Rows(8), integers(np.uint8, 8, 5), scales(5), integers(np.uint8, 5), normal(5)),
    ),
    microsoft("DynamicQuantizeMatMul", Rows(3, 8), unsigned(8, 5), STEP, MIDDLE),
    microsoft("MatMulIntegerToFloat", unsigned(3, 8), integers(np.int8, 8, 5), STEP, scales(5)),
    microsoft(
        "MatMulIntegerToFloat",
        *(unsigned(64), integers(np.uint8, 64, 16), STEP, STEP, MIDDLE, np.uint8(7), normal(16)),
    ),
    microsoft("MatMulIntegerToFloat", unsigned(3, 8), unsigned(8, 5), STEP, STEP, MIDDLE, MIDDLE),
    dynamic_attention(Rows(dtype=np.int32, low=1, high=6), num_heads=2),
    dynamic_attention(ids(5, high=2), num_heads=4, scale=0.2),
    microsoft(
        "QAttention",
        *(unsigned(5, 8), integers(np.int8, 8, 24), normal(24), STEP, scales(), None, MIDDLE),
        num_heads=2,
        unidirectional=1,
    ),
    microsoft(
        "QAttention",
        *(
            unsigned(3, 8),
            integers(np.int8, 8, 24),
            normal(24),
            STEP,
            scales(),
            None,
            MIDDLE,
            None,
            stacked_past(4),
        ),
        outputs=2,
        num_heads=2,
        unidirectional=1,
    ),
    decoder_attention(5, None),
    decoder_attention(5, 0),
    decoder_attention(1, 6, unpadded(7)),
    decoder_attention(3, 4, unpadded(7)),
    heads(5, (5, 8), outputs=3, unidirectional=1),
    WITH_PAST,
    heads(3, (3, 8), None, Rows(2, 3, 9), Rows(2, 6, 4), Rows(2, 6, 4), outputs=3, unidirectional=1),
    heads(3, (2, 6, 4)),
    embedding(segments=True),
    embedding(segments=False),
    lstm(),
    lstm(dtype=np.uint8, direction="reverse"),
    lstm(2, by_column=True, direction="bidirectional"),
    lstm(2, lengths=True, direction="bidirectional"),
    lstm(lengths=True, outputs=("", "h")),
    group_attention(),
    group_attention(packed=True, pairs=8, scale=0.1),
    group_attention(pairs=8, rotary_interleaved=1, softcap=2.0),
    group_attention(9, local_window_size=3),
    group_attention(causal=0),
    group_attention(padded=True),
    group_attention(1, past=6, local_window_size=4),
    group_attention(3, past=4, packed=True, pairs=8),
    group_attention(1, past=4, pairs=8, more=[indices(1, low=0, high=16)]),
    group_attention(pairs=8, more=[indices(5, low=0, high=12)]),
    group_attention(more=[None, Rows(1, 5, 5)]),
    PADDED_CACHE,
    BAD_POSITIONS,
    rotary(2, 5, 8, interleaved=1),
    rotary(5, 24, pairs=2, num_heads=3, rotary_embedding_dim=4),
    rotary(5, 16, positions=np.int64([3])),
    round_trip(STEP, np.int8(-3)),
    round_trip(np.float32(1e-4), np.uint16(30000)),
    round_trip(scales(4), integers(np.int8, 4), axis=2),
    round_trip(scales(3), integers(np.int8, 3)),
    microsoft("NhwcMaxPool", unsigned(6, 5, 3), kernel_shape=[3, 2], strides=[2, 1], pads=[1, 0, 1, 1]),
    microsoft("QLinearAveragePool", unsigned(6, 5, 3), *GRIDS, kernel_shape=[3, 3], channels_last=1),
    microsoft("QLinearGlobalAveragePool", unsigned(6, 5, 3), *GRIDS, channels_last=1),
    of_unknown_rank(microsoft("QLinearGlobalAveragePool", unsigned(7, 3), *GRIDS, channels_last=1)),
    microsoft(
        "QLinearConv",
        *(unsigned(6, 5, 3), STEP, MIDDLE, integers(np.int8, 4, 3, 3, 3), scales(4), np.zeros(4, np.int8)),
        *(np.float32(0.11), MIDDLE),
        channels_last=1,
    ),
]


def test_a_node_gives_onnxruntimes_answers(suite, case):
    suite.check_against_onnxruntime(case)


def test_requests_get_the_same_bits_together_as_alone(suite, case):
    suite.check_together_against_alone(case)


@pytest.mark.parametrize("last", [-1, -(2**31), 7, 2**31 - 1])
def test_a_length_outside_the_cache_is_refused(suite, last):
    inputs = PADDED_CACHE.requests[1] | {"in5": np.int32([last])}

    with pytest.raises(InferError, match=f"seqlens_k holds {last},"):
        suite.infer(PADDED_CACHE.name, inputs)


@pytest.mark.parametrize("position", [-1, 16, 2**63 - 1])
def test_a_position_without_an_angle_is_refused(suite, position):
    inputs = BAD_POSITIONS.requests[1] | {"in1": np.full((1, 5), position)}

    with pytest.raises(InferError, match=str(position)):
        suite.infer(BAD_POSITIONS.name, inputs)


@pytest.mark.parametrize("name", ["in6", "in7"])
def test_a_past_of_other_examples_is_refused(suite, name):
    inputs = WITH_PAST.requests[0] | {name: WITH_PAST.requests[1][name]}

    with pytest.raises(InferError, match="the past has shape"):
        suite.infer(WITH_PAST.name, inputs)


def test_a_quantised_lstm_takes_more_rows_than_run_side_by_side(suite):
    """Each group of 128 has its own scale for the hidden state, which moves the answer by a rounding."""
    case = next(case for case in CASES if "LSTM" in case.name)
    inputs = {"rows": normal(300, 7, 5), "lengths": np.ones(300, np.int32)}

    assert_close(suite.infer(case.name, inputs), Oracle(case.model)(inputs), 0.03)


@pytest.mark.parametrize(
    ("op_type", "step"),
    [
        ("FusedConv", r"stacked +Conv\+Relu"),
        ("FusedGemm", r"stacked +Gemm\+Relu"),
        ("DynamicQuantizeMatMul", r"stacked +DynamicDense"),
        ("QAttention", r"stacked +DynamicDense\+Add"),
        ("QEmbedLayerNormalization", r"stacked +QEmbedLayerNormalization"),
        ("SkipSimplifiedLayerNormalization", r"stacked +SimplifiedLayerNormalization"),
    ],
)
def test_a_fused_operator_becomes_steps_that_stack(tmp_path, op_type, step):
    onnx.save(next(case for case in CASES if case.name.startswith(op_type)).model, tmp_path / "model.onnx")

    assert re.search(step, run_batchd("inspect", tmp_path / "model.onnx").stdout)


REFUSED = {
    "activation 'Cosh' is not supported": conv("Cosh"),
    "'smooth_softmax'": group_attention(smooth_softmax=1),
    "'head_sink'": group_attention(more=[None, None, normal(4)]),
    "ORT_ENABLE_EXTENDED": microsoft("ReorderInput", Rows(8, 2, 2), domain="com.microsoft.nchwc"),
}


@pytest.mark.parametrize("words", REFUSED)
def test_what_is_not_supported_is_refused_by_name(tmp_path, words):
    onnx.save(REFUSED[words].model, tmp_path / "model.onnx")

    result = run_batchd("check", tmp_path / "model.onnx")

    assert result.returncode == 1
    assert words in result.stderr
