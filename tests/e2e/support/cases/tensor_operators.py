"""The tensor operators, old opsets included."""

import numpy as np
from onnx import TensorProto

from support.operator_cases import Rows, floats, indices, ints, node
from tools.harness import normal

ALONE = 3
VIEW = 0

x = Rows(5)
cube = Rows(3, 4)
image = Rows(4, 4, 6)
unit = Rows(5, low=-0.9, high=0.9)
positive = Rows(5, low=1, high=4)
flags = Rows(5, dtype=bool)
words = Rows(3, 4, dtype=str)
whole = Rows(5, dtype=np.int32, low=-50, high=50)
octets = Rows(5, dtype=np.uint8, low=0, high=8)
doubles = Rows(3, 4, dtype=np.float64)
tied = Rows(3, 9, dtype=np.int64)


def special(rows, random):
    return random.choice(floats(np.nan, np.inf, -np.inf, 0, 1), (rows, 7))


def single(_rows, random):
    return np.array(random.uniform(), np.float32)


UNARY = [
    *(node(op, x) for op in ["Abs", "Asinh", "Atan", "Ceil", "Cos", "Cosh", "Erf", "Exp", "Floor", "Gelu"]),
    *(node(op, x) for op in ["HardSwish", "Mish", "Neg", "Relu", "Round", "Sigmoid", "Sign", "Sin", "Sinh"]),
    *(node(op, x) for op in ["Softplus", "Softsign", "Tanh", "Selu", "HardSigmoid", "LeakyRelu", "Shrink"]),
    *(node(op, x, alpha=0.7) for op in ["Celu", "Elu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid"]),
    *(node(op, unit) for op in ["Acos", "Asin", "Atanh", "Tan"]),
    *(node(op, positive) for op in ["Acosh", "Log", "Reciprocal", "Sqrt"]),
    *(node(op, whole) for op in ["Abs", "Neg", "Sign", "Relu", "BitwiseNot"]),
    *(node(op, doubles) for op in ["Exp", "Sigmoid", "Tanh"]),
    node("Selu", x, alpha=2.0, gamma=3.0),
    node("Shrink", x, bias=0.3, lambd=1.5),
    node("Gelu", x, approximate="tanh"),
    node("Swish", x, alpha=0.5, opset=24),
    node("Not", flags),
    node("IsNaN", special),
    node("IsInf", special, detect_negative=0),
    node("Cast", x, to=TensorProto.INT64),
    node("Cast", whole, to=TensorProto.UINT8),
    node("Cast", special, to=TensorProto.BOOL, opset=7),
    node("Cast", words, to=TensorProto.DOUBLE),
    *(node("Cast", numbers, to=TensorProto.STRING, calls=ALONE) for numbers in (x, special, whole, flags)),
    node("Clip", x, min=-1.0, opset=7),
    node("Clip", x, None, np.float32(1), opset=11),
    node("Clip", whole, np.int32(-9), np.int32(20)),
    node("Clip", x, single, calls=ALONE),
    node("Dropout", x, np.float32(0.3), outputs=2),
]

BINARY = [
    *(node(op, x, x, opset=7) for op in ["Add", "Sub", "Mul", "Div", "Less", "Greater"]),
    *(node(op, whole, whole) for op in ["Equal", "LessOrEqual", "GreaterOrEqual", "Max", "Min"]),
    *(node(op, whole, whole) for op in ["BitwiseAnd", "BitwiseOr", "BitwiseXor"]),
    *(node(op, flags, flags) for op in ["And", "Or", "Xor"]),
    *(node(op, cube, Rows(1, 4), normal(3, 1)) for op in ["Sum", "Mean", "Max", "Min"]),
    *(node("Mod", whole, np.int32([3, -3, 7, -7, 1]), fmod=fmod) for fmod in (0, 1)),
    *(node("BitShift", octets, octets, direction=direction) for direction in ("LEFT", "RIGHT")),
    node("Div", whole, np.int32(-7)),
    node("Pow", positive, x),
    node("Pow", x, np.int64(3)),
    node("Equal", words, words),
    node("PRelu", image, normal(4, 1, 1)),
    node("Sub", normal(3, 1), cube),
    node("Mul", Rows(4, 4), normal(4, 1)),
    node("Mul", x, single, calls=ALONE),
    node("Add", Rows(1), Rows(), calls=ALONE),
    node("Add", x, normal(2, 1, 1), calls=ALONE),
    node("Where", flags, x, np.float32(-np.inf)),
    node("Where", Rows(3, 1, dtype=bool), words, words),
]

SHAPES = [
    node("Reshape", words, ints(0, -1, 2), calls=VIEW),
    node("Flatten", cube, axis=3, opset=9, calls=VIEW),
    node("Squeeze", Rows(1, 3, 1), axes=[-1], opset=11, calls=VIEW),
    node("Unsqueeze", x, axes=[3, 0], opset=7, calls=VIEW),
    node("Transpose", image, perm=[0, 2, 3, 1]),
    node("Transpose", words, perm=[0, 2, 1]),
    node("Transpose", image, perm=[0, 1, 3, 2]),
    node("Transpose", cube, calls=ALONE),
    node("Expand", Rows(1, 4), ints(1, 3, 1)),
    node("Expand", x, ints(2, 1, 1), calls=ALONE),
    node("Concat", cube, Rows(3, 0), Rows(3, 2), axis=-1),
    node("Concat", words, words, axis=1),
    node("Concat", x, normal(2, 5), axis=0, calls=ALONE),
    node("Split", cube, axis=2, split=[1, 3], outputs=2, opset=7),
    node("Split", words, ints(2, 0, 1), axis=1, outputs=3, opset=13),
    node("Split", x, axis=-1, num_outputs=3, outputs=3),
    node("Slice", cube, starts=[1, -3], ends=[9, -1], axes=[1, 2], opset=9),
    node("Slice", words, ints(0, -1), ints(2**62, -9), ints(0, 2), ints(1, -2)),
    node("Slice", x, ints(-3), ints(3), ints(0), calls=0),
    node("Slice", x, ints(-3, 1), ints(3, 3), ints(0, 1)),
    node("Slice", x, ints(-1), ints(-9), ints(0), ints(-1), calls=ALONE),
    node("Slice", x, ints(-1), ints(2**63 - 1), ints(1), ints(-1)),
    node("Tile", words, ints(1, 2, 3)),
    node("Tile", cube, ints(1, 2, 700)),
    node("Tile", x, ints(2, 1), calls=ALONE),
    node("Pad", cube, pads=[0, 1, 2, 0, 0, 1], value=1.5, opset=7),
    node("Pad", tied, ints(2, -1), np.int64(7), ints(-1)),
    *(node("Pad", cube, ints(0, 2, 1, 0, 1, 3), mode=mode) for mode in ("reflect", "edge", "wrap")),
    node("Pad", x, ints(1, 0, 0, 0), calls=ALONE),
    node("Trilu", image, np.int64(1), upper=0),
    node("Trilu", x, calls=ALONE),
    *(node("DepthToSpace", Rows(8, 2, 3), blocksize=2, mode=mode) for mode in ("DCR", "CRD")),
    node("SpaceToDepth", image, blocksize=2),
    node("ReverseSequence", cube, indices(low=0, high=4), batch_axis=0, time_axis=1, calls=ALONE),
    node("OneHot", indices(3, low=-6, high=6), np.int64(4), floats(-1, 2), axis=1),
    node("OneHot", indices(3, low=0, high=4), np.int64(4), ints(0, 1), opset=9),
    node("OneHot", indices(3, low=0, high=4), np.int64(4), ints(0, 1), axis=0, calls=ALONE),
]

INDEXING = [
    node("Gather", normal(9, 6), indices(4, low=-9, high=9)),
    node("Gather", np.array(["a", "", "é"], object), Rows(dtype=np.int32)),
    node("Gather", cube, np.int64(-1), axis=1),
    node("Gather", words, ints([3, 0], [1, 1]), axis=2),
    node("Gather", x, indices(low=0, high=1), calls=ALONE),
    node("Gather", cube, indices(low=0, high=3), axis=1, calls=ALONE),
    node("Gather", normal(3, 4), indices(low=0, high=4), axis=1, calls=ALONE),
    node("GatherElements", cube, indices(2, 6, low=-4, high=4), axis=2),
    node("GatherElements", x, indices(5, low=0, high=1), calls=ALONE),
    node("GatherND", normal(4, 4, 2), indices(3, 2, low=-4, high=4)),
    node("GatherND", cube, indices(2, 1, low=-3, high=3), batch_dims=1),
    node("Scatter", x, indices(1, low=0, high=5), Rows(1), axis=1, opset=9),
    *(
        node("ScatterElements", cube, indices(5, 3, low=-3, high=3), Rows(5, 3), axis=1, reduction=reduction)
        for reduction in ("none", "add", "mul", "max", "min")
    ),
    node("ScatterND", normal(4, 5), indices(1, low=-4, high=4), x, reduction="add", calls=ALONE),
    node("TopK", cube, k=2, axis=1, outputs=2, opset=9),
    *(node("TopK", tied, ints(k), largest=largest, outputs=2) for k in (1, 4, 9) for largest in (0, 1)),
    node("NonZero", tied, calls=ALONE),
    node("Compress", words, np.array([True, False, True]), axis=2, calls=ALONE),
]

REDUCTIONS = [
    *(
        node(f"Reduce{kind}", Rows(7, 40, low=0.5, high=1.5), axes=axes, keepdims=keep, opset=11)
        for kind in ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
        for axes, keep in [([1], 0), ([-1], 1)]
    ),
    node("ReduceSum", tied, ints(1, 2)),
    node("ReduceMax", flags, ints(1)),
    node("ReduceMean", doubles, ints(2), keepdims=0),
    node("ReduceSum", cube, ints(), noop_with_empty_axes=1),
    node("ReduceMean", cube, calls=ALONE),
    node("ArgMax", cube, axis=1, keepdims=0, opset=7),
    node("ArgMin", Rows(9, dtype=np.int32), axis=-1, select_last_index=1),
    node("ArgMax", x, calls=ALONE),
    node("CumSum", tied, np.int32(-1), exclusive=1, reverse=1),
    node("CumSum", cube, np.int64(1)),
    node("CumSum", cube, np.int64(0), calls=ALONE),
    *(node(op, cube, opset=opset) for op in ["Softmax", "LogSoftmax", "Hardmax"] for opset in (11, 13)),
    node("Softmax", image, axis=1),
    node("Softmax", Rows(1)),
    node("Softmax", doubles, axis=2, opset=7),
    node("Softmax", cube, axis=0, opset=11, calls=ALONE),
    node("LpNormalization", cube, axis=1, p=1),
    node("LpNormalization", Rows(2, low=0, high=0)),
    node("Einsum", cube, Rows(4, 5), equation="bij,bjk->bki"),
    node("Einsum", image, Rows(4, 2, 6), equation="...qd,...kd->...qk"),
    node("Einsum", cube, Rows(3), Rows(4, 2), equation="bij,bi,bjk->bk"),
    node("Einsum", Rows(3, 3), equation="bii->b"),
    node("Einsum", tied, Rows(2, dtype=np.int64), equation="bij,bk->bik"),
    node("Einsum", cube, normal(4, 2), equation="abj,jk", calls=ALONE),
    node("Einsum", cube, normal(1, 4, 2), equation="...ij,...jk->...ik", calls=ALONE),
]

scales = floats(1, 1, 2.5, 0.6)
RESIZING = [
    *(node("Upsample", image, scales=[1.0, 1.0, 2.0, 1.5], mode=m, opset=7) for m in ("nearest", "linear")),
    node("Upsample", image, floats(1, 1, 3, 2), opset=9),
    *(node("Resize", image, scales, mode=mode, opset=10) for mode in ("nearest", "linear")),
    node("Resize", image, floats(), scales, coordinate_transformation_mode="tf_half_pixel_for_nn", opset=11),
    *(
        node("Resize", image, None, scales, mode=mode, coordinate_transformation_mode=transform)
        for mode in ("nearest", "linear", "cubic")
        for transform in ("half_pixel", "half_pixel_symmetric", "align_corners", "asymmetric")
    ),
    *(
        node(
            "Resize",
            Rows(2, 4, 6, dtype=np.uint8, low=0),
            None,
            None,
            ints(8, 4),
            axes=[2, 3],
            nearest_mode=m,
        )
        for m in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    ),
    node("Resize", Rows(2, 20, 40), None, floats(1, 1, 0.25, 0.5), mode="cubic", antialias=1),
    node("Resize", image, None, None, ints(2, 4, 7, 19), mode="nearest", calls=ALONE),
]


def sequences(rows, random):
    return Rows(rows, 3)(9 - 2 * rows, random)


def recurrent(op_type, lengths=False, states=False, direction="forward", **attributes):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op_type]
    ways, hidden = 1 + (direction == "bidirectional"), 5
    weights = [normal(ways, gates * hidden, size) / 2 for size in (3, hidden)]
    inputs = [sequences, *weights, normal(ways, 2 * gates * hidden)]
    inputs.append(Rows(dtype=np.int32, low=0, high=4) if lengths else None)
    if states:
        initial = [lambda rows, random: Rows(rows, hidden)(ways, random)]
        inputs += [*initial, *initial, normal(ways, 3 * hidden)] if op_type == "LSTM" else initial
    attributes.setdefault("outputs", 2 + (op_type == "LSTM"))
    return node(op_type, *inputs, hidden_size=hidden, direction=direction, **attributes)


def many_long_sequences(rows, random):
    return Rows(70 * rows, 2)(12, random)


def own_weights(_rows, random):
    return Rows(3, 3, low=-1, high=1)(1, random)


RECURRENT = [
    *(recurrent(op, opset=7) for op in ["RNN", "GRU", "LSTM"]),
    *(recurrent(op, lengths=True, states=True, direction="bidirectional") for op in ["RNN", "GRU", "LSTM"]),
    recurrent("GRU", states=True, direction="reverse", linear_before_reset=1, clip=0.8),
    recurrent("LSTM", input_forget=1, clip=0.8, outputs=["", "last"]),
    recurrent(
        "LSTM",
        activations=["HardSigmoid", "ScaledTanh", "Softsign"],
        activation_alpha=[0.3, 0.9],
        activation_beta=[0.4, 1.1],
    ),
    node("RNN", sequences, own_weights, own_weights, hidden_size=3),
    node("GRU", many_long_sequences, normal(1, 12, 2), normal(1, 12, 4), hidden_size=4),
]

CASES = [*UNARY, *BINARY, *SHAPES, *INDEXING, *REDUCTIONS, *RESIZING, *RECURRENT]
