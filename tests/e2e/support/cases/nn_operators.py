"""Products, convolutions, pools, normalisation and attention."""

import numpy as np
from onnx import helper

from tools.harness import Case, model_from_nodes, normal

MICROSOFT = "com.microsoft"


def requests(shapes, dtype=np.float32):
    """Each entry of `shapes` is one request: the shape of x, or a shape or an array for each input."""
    named = [entry if isinstance(entry, dict) else {"x": entry} for entry in shapes]
    return [
        {
            name: value if isinstance(value, np.ndarray) else normal(*value, seed=7 * i + j).astype(dtype)
            for j, (name, value) in enumerate(entry.items())
        }
        for i, entry in enumerate(named)
    ]


def one(name, op, inputs, shapes, constants=None, outputs="y", opset=21, dtype=np.float32, **attributes):
    """A single node. A constant is an array, or the shape of a random one."""
    sent = requests(shapes, dtype)
    fixed = requests([constants or {}], dtype)[0]
    node = helper.make_node(op, inputs.split(","), outputs.split(","), **attributes)
    if "domain" not in attributes:
        return Case(name, model_from_nodes([node], sent[0], fixed, opset), sent)
    model = model_from_nodes([helper.make_node("Identity", [node.input[0]], ["y"])], sent[0], fixed, opset)
    model.graph.node[0].CopyFrom(node)
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in node.output if name)
    model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
    return Case(name, model, sent)


def ints(*values):
    return np.array(values, np.int32)


ROWS = [(2, 3, 5), (1, 7, 5), (1, 1, 5), (2, 3, 5)]
MATRICES = [(3, 5), (1, 5), (8, 5)]
LINES = [(2, 4, 11), (1, 4, 11), (1, 4, 8)]
IMAGES = [(2, 4, 9, 8), (1, 4, 9, 8), (1, 4, 6, 11)]
VOLUMES = [(2, 4, 5, 6, 4), (1, 4, 5, 6, 4), (1, 4, 4, 4, 5)]
SQUARES = [(2, 4, 4, 4), (1, 4, 4, 4), (1, 4, 2, 4)]  # as wide as they have channels


def pairs(*shapes):
    return [{"x": x, "w": w} for x, w in shapes]


PRODUCTS = [
    one("matmul", "MatMul", "x,w", ROWS, {"w": (5, 19)}),
    one("matmul_vector", "MatMul", "x,w", [(5,), (5,)], {"w": (5, 3)}),
    one("matmul_by_vector", "MatMul", "x,w", ROWS, {"w": (5,)}),
    one("matmul_left_weights", "MatMul", "w,x", [(2, 3, 5), (1, 3, 5), (1, 3, 2)], {"w": (4, 3)}),
    one("matmul_rank3_weights", "MatMul", "x,w", [(2, 3, 5), (1, 3, 5), (2, 4, 5)], {"w": (2, 5, 4)}),
    one("matmul_f64", "MatMul", "x,w", ROWS, {"w": (5, 6)}, dtype=np.float64),
    one("matmul_i64", "MatMul", "x,w", ROWS, {"w": (5, 6)}, dtype=np.int64),
    one(
        "matmul_computed",
        "MatMul",
        "x,w",
        pairs(*2 * [((2, 3, 4, 5), (2, 3, 5, 6))], ((1, 3, 4, 5), (1, 1, 5, 6))),
    ),
    one(
        "matmul_lower_rank",
        "MatMul",
        "x,w",
        pairs(*2 * [((1, 2, 4, 5), (2, 5, 6))], ((1, 2, 4, 5), (1, 5, 6))),
    ),
    one("gemm", "Gemm", "x,w,b", MATRICES, {"w": (7, 5), "b": (7,)}, transB=1, alpha=0.5, beta=-2.0),
    one("gemm_scalar_bias", "Gemm", "x,w,b", MATRICES, {"w": (5, 7), "b": (1, 1)}),
    one("gemm_column_bias", "Gemm", "x,w,b", [(3, 5), (3, 5)], {"w": (5, 3), "b": (3, 1)}, beta=3.0),
    one("gemm_transposed_input", "Gemm", "x,w", [(5, 3), (5, 3), (5, 1)], {"w": (5, 7)}, transA=1),
    one("gemm_f64", "Gemm", "x,w,b", MATRICES, {"w": (7, 5), "b": (7,)}, dtype=np.float64, transB=1),
    one("fused_matmul", "FusedMatMul", "x,w", ROWS, {"w": (6, 5)}, domain=MICROSOFT, alpha=0.25, transB=1),
    one(
        "fused_matmul_moved_batch",
        "FusedMatMul",
        "x,w",
        pairs(*2 * [((4, 2, 3, 5), (6, 2, 3, 5))]),
        domain=MICROSOFT,
        transBatchA=1,
        transBatchB=1,
        transB=1,
    ),
]

KERNEL = {"w": (6, 4, 3, 3), "b": (6,)}
SPREAD = {"w": (4, 3, 3, 2), "b": (3,)}
CONVOLUTIONS = [
    one("conv", "Conv", "x,w,b", IMAGES, KERNEL, pads=[1, 1, 1, 1]),
    one(
        "conv_uneven",
        "Conv",
        "x,w",
        IMAGES,
        {"w": (5, 4, 2, 3)},
        pads=[0, 2, 1, 0],
        strides=[2, 1],
        dilations=[1, 2],
    ),
    one("conv_wide_pads", "Conv", "x,w", IMAGES, {"w": (5, 4, 1, 1)}, pads=[2, 3, 1, 2]),
    one("conv_same_upper", "Conv", "x,w,b", IMAGES, KERNEL, auto_pad="SAME_UPPER", strides=[2, 2]),
    one("conv_same_lower", "Conv", "x,w,b", IMAGES, KERNEL, auto_pad="SAME_LOWER", strides=[2, 4]),
    one("conv_groups", "Conv", "x,w", IMAGES, {"w": (6, 2, 3, 3)}, group=2),
    one("conv_depthwise", "Conv", "x,w", IMAGES, {"w": (4, 1, 3, 3)}, group=4, pads=[1, 1, 1, 1]),
    one("conv_multiplier", "Conv", "x,w", IMAGES, {"w": (8, 1, 3, 3)}, group=4),
    one(
        "conv_1d",
        "Conv",
        "x,w,b",
        LINES,
        {"w": (5, 4, 3), "b": (5,)},
        pads=[2, 1],
        strides=[2],
        dilations=[2],
    ),
    one(
        "conv_3d",
        "Conv",
        "x,w,b",
        VOLUMES,
        {"w": (6, 2, 3, 2, 3), "b": (6,)},
        group=2,
        pads=[1, 0, 1, 0, 1, 1],
    ),
    one("conv_sent_weights", "Conv", "x,w", pairs(*2 * [((2, 4, 7, 6), (3, 4, 2, 2))]), strides=[1, 2]),
    one("conv_in_slabs", "Conv", "x,w", pairs(((1, 8, 150, 140), (2, 8, 3, 3))), pads=[1, 1, 1, 1]),
    one(
        "conv_transpose",
        "ConvTranspose",
        "x,w,b",
        IMAGES,
        SPREAD,
        strides=[2, 3],
        pads=[1, 0, 0, 1],
        output_padding=[1, 2],
    ),
    one("conv_transpose_groups", "ConvTranspose", "x,w", LINES, {"w": (4, 3, 3)}, group=2, dilations=[2]),
    one("conv_transpose_same", "ConvTranspose", "x,w", IMAGES, SPREAD, strides=[2, 2], auto_pad="SAME_LOWER"),
    one(
        "conv_transpose_to_shape",
        "ConvTranspose",
        "x,w",
        IMAGES[:2],
        SPREAD,
        strides=[2, 2],
        output_shape=[18, 15],
    ),
    one("conv_transpose_3d", "ConvTranspose", "x,w", VOLUMES, {"w": (4, 2, 2, 2, 2)}, strides=[2, 1, 2]),
]

WINDOWS = [
    ("MaxPool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 1, 1]}),
    ("MaxPool", {"kernel_shape": [2, 3], "strides": [2, 3], "ceil_mode": 1}),
    ("MaxPool", {"kernel_shape": [2, 2], "dilations": [2, 3]}),
    ("MaxPool", {"kernel_shape": [3, 2], "strides": [2, 2], "auto_pad": "SAME_LOWER"}),
    ("AveragePool", {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 2]}),
    ("AveragePool", {"kernel_shape": [3, 3], "pads": [1, 2, 1, 0], "count_include_pad": 1}),
    (
        "AveragePool",
        {"kernel_shape": [3, 3], "strides": [3, 2], "pads": [1] * 4, "ceil_mode": 1, "count_include_pad": 1},
    ),
    ("LpPool", {"kernel_shape": [2, 3], "p": 3, "strides": [2, 1]}),
    ("GlobalAveragePool", {}),
    ("GlobalMaxPool", {}),
    ("GlobalLpPool", {"p": 1}),
]


def after_conv(name, op, attributes):
    """Behind a convolution, a pool runs with its channels last."""
    nodes = [helper.make_node("Conv", ["x", "w"], ["c"]), helper.make_node(op, ["c"], ["y"], **attributes)]
    sent = requests(IMAGES)
    return Case(name, model_from_nodes(nodes, sent[0], {"w": normal(19, 4, 1, 1)}), sent)


POOLS = [
    *(one(f"pool_{i}_{op}", op, "x", IMAGES, **attributes) for i, (op, attributes) in enumerate(WINDOWS)),
    *(after_conv(f"conv_pool_{i}_{op}", op, attributes) for i, (op, attributes) in enumerate(WINDOWS)),
    one("max_pool_indices", "MaxPool", "x", IMAGES, outputs="y,i", kernel_shape=[3, 2], pads=[1, 1, 0, 0]),
    one(
        "max_pool_f_indices", "MaxPool", "x", VOLUMES, outputs="y,i", kernel_shape=[2, 2, 2], storage_order=1
    ),
    one("max_pool_ties", "MaxPool", "x", IMAGES, outputs="y,i", dtype=np.int8, kernel_shape=[3, 3]),
    one("max_pool_f64", "MaxPool", "x", LINES, dtype=np.float64, kernel_shape=[3], pads=[1, 1]),
    one("average_pool_3d", "AveragePool", "x", VOLUMES, kernel_shape=[2, 3, 2], pads=[1, 1, 0, 0, 1, 1]),
    one("lrn", "LRN", "x", IMAGES, size=3, alpha=0.3, beta=0.6, bias=2.0),
]

AFFINE = {"s": (4,), "b": (4,)}
STATISTICS = AFFINE | {"m": (4,), "v": normal(4) ** 2}
NORMALIZATIONS = [
    one("batch_norm", "BatchNormalization", "x,s,b,m,v", SQUARES, STATISTICS, epsilon=0.1),
    one("batch_norm_rows", "BatchNormalization", "x,s,b,m,v", [(3, 4), (4, 4)], STATISTICS),
    one(
        "batch_norm_sent_mean",
        "BatchNormalization",
        "x,s,b,z,v",
        2 * [{"x": (2, 4, 4), "z": (4,)}],
        STATISTICS,
    ),
    one("instance_norm", "InstanceNormalization", "x,s,b", SQUARES, AFFINE),
    one("group_norm", "GroupNormalization", "x,s,b", SQUARES, AFFINE, num_groups=2),
    one("layer_norm", "LayerNormalization", "x,s,b", SQUARES, AFFINE),
    one("layer_norm_two_axes", "LayerNormalization", "x,s", SQUARES[:2], {"s": (4, 4)}, axis=2),
    one("layer_norm_everything", "LayerNormalization", "x,s", 2 * [(2, 4)], {"s": (2, 4)}, axis=0),
    one("layer_norm_statistics", "LayerNormalization", "x,s,b", SQUARES, AFFINE, outputs="y,mean,inverse"),
    one("layer_norm_f64", "LayerNormalization", "x,s,b", SQUARES, AFFINE, dtype=np.float64),
    one("rms_norm", "RMSNormalization", "x,s", SQUARES, AFFINE, opset=23),
]


def heads(queries, keys, mask=None):
    """Four heads of queries, and two of keys and values."""
    shapes = {"x": (2, 4, queries, 6), "k": (2, 2, keys, 6), "v": (2, 2, keys, 3)}
    return shapes if mask is None else shapes | {"m": mask}


def with_a_nan_query(queries, keys):
    x = normal(2, 4, queries, 6)
    x[1, 2, 1, 0] = np.nan
    return heads(queries, keys) | {"x": x}


def attention(name, inputs, shapes, **options):
    return one(name, "Attention", inputs, shapes, opset=23, **options)


def rotary(name, **attributes):
    sent = [{"x": (2, 3, n, 8), "p": np.arange(2 * n).reshape(2, n)} for n in (4, 2)]
    half = attributes.get("rotary_embedding_dim", 8) // 2
    return one(
        name, "RotaryEmbedding", "x,c,s,p", sent, {"c": (9, half), "s": (9, half)}, opset=23, **attributes
    )


ATTENTIONS = [
    attention("attention", "x,k,v", [heads(3, 5), heads(7, 2)]),
    attention("attention_float_mask", "x,k,v,m", [heads(3, 5, (3, 5)), heads(2, 4, (2, 4))], scale=0.2),
    attention("attention_bool_mask", "x,k,v,m", [heads(n, n, np.tri(n, dtype=bool)) for n in (3, 6)]),
    attention("attention_keeps_nan", "x,k,v", [with_a_nan_query(3, 5), heads(3, 5)]),
    attention("attention_softcap_keeps_nan", "x,k,v", [with_a_nan_query(3, 5), heads(3, 5)], softcap=1.5),
    attention("attention_causal", "x,k,v", [heads(4, 4), heads(2, 2)], is_causal=1),
    attention("attention_softcap", "x,k,v", [heads(3, 5), heads(3, 5)], softcap=1.5),
    attention(
        "attention_with_past",
        "x,k,v,,pk,pv",
        [heads(2, 2) | {"pk": (2, 2, n, 6), "pv": (2, 2, n, 3)} for n in (3, 1)],
        outputs="y,keys,values",
        is_causal=1,
    ),
    attention("attention_rank3", "x,x,x", [(2, 5, 12), (1, 3, 12)], q_num_heads=3, kv_num_heads=3),
    rotary("rotary"),
    rotary("rotary_interleaved_part", interleaved=1, rotary_embedding_dim=4),
]


def bert(name, op, inputs, shapes, constants=None, **options):
    return one(name, op, inputs, shapes, constants, domain=MICROSOFT, **options)


def masked(*masks):
    return [{"x": (2, 4, 8), "m": mask} for mask in masks]


def tokens(length):
    ids = np.arange(2 * length, dtype=np.int32).reshape(2, length)
    return {"x": ids, "t": ids % 2, "m": (ids < 2 * length - 1).astype(np.int32)}


PROJECTION = {"w": normal(8, 24) / 3, "b": (24,)}
TOKENS = [(2, 4, 8), (1, 7, 8)]
TABLES = {"words": (12, 8), "places": (6, 8), "types": (2, 8), "g": (8,), "b": (8,)}
ENCODER = [
    bert("bert_attention", "Attention", "x,w,b", TOKENS, PROJECTION, num_heads=2),
    bert(
        "bert_attention_lengths",
        "Attention",
        "x,w,b,m",
        masked(ints(4, 2), ints(1, 3)),
        PROJECTION,
        num_heads=2,
    ),
    bert("bert_attention_ranges", "Attention", "x,w,b,m", masked(ints(4, 3, 1, 0)), PROJECTION, num_heads=4),
    bert(
        "bert_attention_flags",
        "Attention",
        "x,w,b,m",
        masked(ints([1, 1, 0, 1], [0, 1, 1, 0])),
        PROJECTION,
        num_heads=2,
    ),
    bert(
        "bert_attention_causal",
        "Attention",
        "x,w,b",
        TOKENS,
        PROJECTION,
        num_heads=2,
        unidirectional=1,
        scale=0.3,
    ),
    bert(
        "bert_attention_widths",
        "Attention",
        "x,w,b",
        TOKENS,
        PROJECTION,
        num_heads=2,
        qkv_hidden_sizes=[10, 10, 4],
    ),
    bert(
        "bert_attention_sent_weights",
        "Attention",
        "x,w,b",
        pairs(((1, 3, 8), (8, 24))),
        {"b": (24,)},
        num_heads=2,
    ),
    bert(
        "multi_head",
        "MultiHeadAttention",
        "x,k,k,b,,a",
        [{"x": (2, n, 8), "k": (2, 5, 8), "a": (1, 2, n, 5)} for n in (3, 1)],
        {"b": (24,)},
        num_heads=2,
    ),
    bert(
        "skip_norm",
        "SkipLayerNormalization",
        "x,s,g,b,c",
        [{"x": shape, "s": shape} for shape in TOKENS],
        {"g": (8,), "b": (8,), "c": (8,)},
        outputs="y,,,sum",
    ),
    bert(
        "skip_norm_shared",
        "SkipLayerNormalization",
        "x,s,g",
        2 * [{"x": (2, 4, 8), "s": (1, 4, 8)}],
        {"g": (8,)},
    ),
    bert(
        "embed_norm",
        "EmbedLayerNormalization",
        "x,t,words,places,types,g,b,m",
        [tokens(5), tokens(5), tokens(3)],
        TABLES,
        outputs="y,lengths,sum",
    ),
    bert("gelu", "Gelu", "x", TOKENS),
    bert("bias_gelu", "BiasGelu", "x,b", TOKENS, {"b": (8,)}),
    bert("fast_gelu", "FastGelu", "x,b", TOKENS, {"b": (8,)}),
    bert("quick_gelu", "QuickGelu", "x", TOKENS, alpha=1.3),
]

CASES = PRODUCTS + CONVOLUTIONS + POOLS + NORMALIZATIONS + ATTENTIONS + ENCODER
