"""Graphs that a pass must rewrite, near misses that it must leave, and the steps that each should have."""

import re

import numpy as np

from tools.harness import Case, model_from_text, normal


def f32(value):
    return np.array(value, np.float32)


CONSTANTS = {
    "w": normal(8, 8) / 3,
    "w2": normal(8, 8, seed=1) / 3,
    "b": normal(8),
    "g": normal(8, seed=1),
    "variance": normal(8) ** 2,
    "b3": normal(1, 1, 8),
    "column": normal(8, 1),
    "k": normal(8, 8, 3, 3) / 8,
    "k1": normal(8, 8, 1, 1) / 3,
    "k2": normal(8, 8, 1, 1, seed=1) / 3,
    "filters": normal(8, 1, 3, 3) / 3,
    "line": normal(8, 8, 3) / 5,
    "planes": normal(8, 1, 1),
    "picture": normal(8, 8),
    "spatial": np.array([2, 3]),
    "last": np.array([-1]),
    "second": np.array([1]),
    "split": np.array([0, 0, 2, 4]),
    "join": np.array([0, 0, 8]),
    "huge": f32(3e38),
    "very_low": np.finfo(np.float32).min,
    "lowest": f32(-np.inf),
    "first_index": np.array(0),
    "last_index": np.array(-1),
    "second_index": np.array(1),
    "deep_one": f32([[[1]]]),
    "root2": f32(2**0.5),
    "c": f32(0.044715),
    "root": f32((2 / np.pi) ** 0.5),
    "eps": f32(1e-3),
    **{
        name: f32(value)
        for name, value in {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6}.items()
    },
}
STEPS = {}
ROWS, IMAGES = "float[N,S,8] x", "float[N,8,8,W] x"
EXTENTS = [{"N": 2, "S": 5, "W": 8}, {"N": 1, "S": 3, "W": 8}, {"N": 1, "S": 5, "W": 5}]


def graph(name, inputs, body, steps, outputs="y", opset=20, constants=None):
    """A case whose plan must compute exactly `steps`, which are separated by spaces."""
    used = {
        key: value for key, value in (CONSTANTS | (constants or {})).items() if re.search(rf"\b{key}\b", body)
    }
    model = model_from_text(f"({inputs}) => ({outputs}) {{ {body} }}", used, opset)
    declared = re.findall(r"\[(.*?)\] (\w+)", inputs)
    requests = [
        {
            key: normal(*(extents.get(dim) or int(dim) for dim in dims.split(",")), seed=9 * i + j)
            for j, (dims, key) in enumerate(declared)
        }
        for i, extents in enumerate(EXTENTS)
    ]
    STEPS[name] = steps.split()
    return Case(name, model, requests)


def rows(name, body, steps, **options):
    return graph(name, ROWS, body, steps, **options)


def images(name, body, steps, **options):
    """The steps between the transposes at the two ends."""
    return graph(name, IMAGES, body, f"ChannelsLast {steps} ChannelsFirst", **options)


EPILOGUES = [
    rows("bias_relu", "p = MatMul(x, w) s = Add(b, p) y = Relu(s)", "MatMul+Add+Relu"),
    rows("residual", "p = MatMul(x, w) s = Add(p, b) t = Add(x, s) y = Tanh(t)", "MatMul+Add+Add+Tanh"),
    rows("clip", "p = MatMul(x, w) y = Clip(p, , half)", "MatMul+Clip"),
    rows("leaky", "p = MatMul(x, w) y = LeakyRelu<alpha=0.3>(p)", "MatMul+LeakyRelu"),
    rows("tanh_gelu_op", 'p = MatMul(x, w) y = Gelu<approximate="tanh">(p)', "MatMul+Gelu"),
    rows("crossed_clip", "p = MatMul(x, w) y = Clip(p, one, zero)", "MatMul Clip"),
    rows("sums_are_an_output", "p = MatMul(x, w) y = Relu(p)", "MatMul Relu", outputs="y, p"),
    rows("doubled", "p = MatMul(x, w) y = Add(p, p)", "MatMul Add"),
    rows(
        "shared_weights",
        "p = MatMul(x, w) q = Relu(p) r = MatMul(q, w) y = Mul(r, g)",
        "MatMul+Relu MatMul Mul",
    ),
    graph(
        "bias_adds_an_axis", "float[S,8] x", "p = MatMul(x, w) s = Add(p, b3) y = Relu(s)", "MatMul+Add+Relu"
    ),
    graph("bias_by_row", "float[N,8,8] x", "p = MatMul(x, w) y = Add(p, column)", "MatMul Add"),
    graph(
        "residual_repeats",
        f"{ROWS}, float[N,1,8] r",
        "p = MatMul(x, w) s = Add(p, r) y = Relu(s)",
        "MatMul+Add+Relu",
    ),
    graph("sums_repeat", "float[N,1,8] x, float[N,S,8] r", "p = MatMul(x, w) y = Add(p, r)", "MatMul+Add"),
    graph("crossed_shapes", "float[S,1,8] x, float[1,S,8] r", "p = MatMul(x, w) y = Add(p, r)", "MatMul+Add"),
]

CONV = "Conv<pads=[1,1,1,1]>"
FOLDS = [
    rows("scale", "p = MatMul(x, w) s = Add(p, b) t = Div(s, g) y = Sub(t, b)", "MatMul+Add+Div+Sub"),
    rows("reversed_div", "p = MatMul(x, w) y = Div(g, p)", "MatMul Div"),
    rows("reversed_sub", "p = MatMul(x, w) y = Sub(g, p)", "MatMul Sub"),
    graph("scale_adds_an_axis", "float[S,8] x", "p = MatMul(x, w) y = Mul(p, b3)", "MatMul Mul"),
    images(
        "batch_norm",
        f"p = {CONV}(x, k, b) n = BatchNormalization(p, g, b, g, variance) s = Add(n, x) y = Relu(s)",
        "Conv+BatchNormalization+Add+Relu",
    ),
    images("channel_scale", "p = Conv(x, k1) y = Mul(planes, p)", "Conv+Mul"),
    images("scale_by_width", "p = Conv(x, k1) y = Mul(p, column)", "Conv Mul"),
    graph(
        "norm_over_rows",
        "float[N,8,8] x",
        "p = MatMul(x, w) y = BatchNormalization(p, g, b, g, variance)",
        "MatMul BatchNormalization",
    ),
]

ERF = "d = Div(x, root2) e = Erf(d) gate = Add(e, one)"
TANH = """t = Mul(cube, c) s = Add(x, t) a = Mul(root, s) h = Tanh(a) gate = Add(h, one)
          u = Mul(x, half) y = Mul(u, gate)"""
RELU6 = "s = Add(x, three) gate = Clip(s, zero, six)"
ACTIVATIONS = [
    rows("gelu_halved_last", f"{ERF} p = Mul(x, gate) y = Mul(p, half)", "Gelu"),
    rows("gelu_halved_gate", f"{ERF} p = Mul(half, gate) y = Mul(x, p)", "Gelu"),
    rows("gelu_halved_input", f"{ERF} p = Div(x, two) y = Mul(p, gate)", "Gelu"),
    rows("gelu_not_halved", f"{ERF} p = Mul(x, gate) y = Mul(p, three)", "Div Erf Add Mul Mul"),
    rows("gelu_of_another", f"{ERF} n = Neg(x) p = Mul(n, gate) y = Mul(p, half)", "Neg Div Erf Add Mul Mul"),
    rows(
        "gelu_shows_its_erf",
        f"{ERF} p = Mul(x, gate) y = Mul(p, half)",
        "Div Erf Add Mul Mul",
        outputs="y, e",
    ),
    graph(
        "gelu_adds_axes",
        "float[S] x",
        "d = Div(x, root2) e = Erf(d) s = Add(e, deep_one) p = Mul(x, s) y = Mul(p, half)",
        "Gelu",
    ),
    rows("tanh_gelu_power", f"cube = Pow(x, three) {TANH}", "TanhGelu"),
    rows("tanh_gelu_products", f"square = Mul(x, x) cube = Mul(x, square) {TANH}", "TanhGelu"),
    rows("tanh_gelu_square", f"cube = Pow(x, two) {TANH}", "Mul Pow Mul Add Mul Tanh Add Mul"),
    rows("swish", "p = MatMul(x, w) s = Sigmoid(p) y = Mul(p, s)", "MatMul+Sigmoid+Mul"),
    rows("mish", "s = Softplus(x) t = Tanh(s) y = Mul(x, t)", "Softplus+Tanh+Mul"),
    rows("mish_of_another", "n = Neg(x) s = Softplus(n) t = Tanh(s) y = Mul(x, t)", "Neg Softplus Tanh Mul"),
    rows("quick_gelu", "a = Mul(x, three) s = Sigmoid(a) y = Mul(x, s)", "Mul+Sigmoid+Mul"),
    rows("swish_of_a_scale", "a = Mul(x, three) s = Sigmoid(a) y = Mul(a, s)", "Mul Sigmoid+Mul"),
    rows("hard_swish", "s = HardSigmoid<alpha=0.16666667>(x) y = Mul(x, s)", "HardSigmoid+Mul"),
    rows("other_hard_sigmoid", "s = HardSigmoid(x) y = Mul(x, s)", "HardSigmoid Mul"),
    rows("relu6_swish", f"{RELU6} p = Mul(x, gate) y = Div(p, six)", "Add+Clip+Mul+Div"),
]


def norm(axes="last", centre="m = ReduceMean(x, AXES) d = Sub(x, m)", tail="s = Mul(n, g) y = Add(s, b)"):
    spread = "q = Pow(d, two) v = ReduceMean(q, AXES) e = Add(v, eps) r = Sqrt(e) n = Div(d, r)"
    return f"{centre} {spread} {tail}".replace("AXES", axes)


NORMS = [
    rows("layer_norm", norm(), "LayerNormalization"),
    rows("layer_norm_bare", norm(tail="y = Neg(n)"), "LayerNormalization Neg"),
    graph(
        "layer_norm_scaled_by_row", "float[N,8,8] x", norm(tail="y = Mul(n, column)"), "LayerNormalization"
    ),
    graph("layer_norm_widened", "float[N,1,8] x", norm(tail="y = Mul(n, column)"), "LayerNormalization"),
    rows("norm_of_columns", norm("second"), "ReduceMean Sub+Pow+ReduceMean Sub Add Sqrt Div Mul Add"),
    rows("rms_norm", norm(centre="d = Neg(x)"), "Neg RMSNormalization"),
    rows(
        "centred_otherwise",
        norm(centre="m = ReduceMean(x, second) d = Sub(x, m)"),
        "ReduceMean Sub RMSNormalization",
    ),
    images(
        "norm_of_channels",
        norm("second", "z = Conv(x, k1) m = ReduceMean(z, AXES) d = Sub(z, m)", "y = Mul(n, planes)"),
        "Conv LayerNormalization",
    ),
]

DEPTHWISE = "Conv<group=8, pads=[1,1,1,1]>"
LAYOUTS = [
    images(
        "inverted_residual",
        f"p = Conv(x, k1, b) r = Relu(p) d = {DEPTHWISE}(r, filters) h = HardSwish(d) "
        "q = Conv(h, k2) y = Add(q, x)",
        "Conv+Relu+Conv+HardSwish+Conv+Add",
    ),
    images(
        "separable_twice",
        'd = Conv<group=8, strides=[2,2], auto_pad="SAME_UPPER">(x, filters) p = Conv(d, k1) '
        f"e = {DEPTHWISE}(p, filters) y = Conv(e, k2)",
        "Conv+Conv Conv+Conv",
    ),
    images(
        "chain_stops_at_a_residual",
        f"p = Conv(x, k1) d = {DEPTHWISE}(p, filters) s = Add(d, p) y = Conv(s, k2)",
        "Conv Conv+Add Conv",
    ),
    images(
        "pooled",
        "p = Conv(x, k1, b) r = Relu(p) m = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(r) "
        f"e = Conv(m, k1) d = {DEPTHWISE}(e, filters) y = AveragePool<kernel_shape=[2,1], ceil_mode=1>(d)",
        "Conv+Relu+MaxPool Conv+Conv+AveragePool",
    ),
    images(
        "pool_shares_its_input",
        "p = Conv(x, k2) m = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(p) y = Sub(m, p)",
        "Conv MaxPool Sub",
    ),
    images(
        "instance_norm",
        "p = Conv(x, k1) n = InstanceNormalization(p, g, b) y = Relu(n)",
        "Conv InstanceNormalization+Relu",
    ),
    images(
        "padded_and_sliced",
        'p = Conv(x, k1) e = Pad<mode="edge">(p, margins) s = Slice(e, second, last, last) y = Conv(s, k2)',
        "Conv Pad Slice Conv",
        constants={"margins": np.array([0, 0, 1, 0, 0, 0, 0, 2])},
    ),
    images("chain_leaves_winograd", f"p = {CONV}(x, k) y = {DEPTHWISE}(p, filters)", "Conv Conv"),
    images(
        "chain_residual_broadcasts",
        f"z = Conv(x, k2) m = ReduceMean(z, spatial) d = {DEPTHWISE}(z, filters) "
        "p = Conv(d, k1) y = Add(p, m)",
        "Conv ReduceMean Conv+Conv+Add",
    ),
    images(
        "squeeze_excite",
        f"p = {CONV}(x, k) m = ReduceMean(p, spatial) e = Conv(m, k1) s = Sigmoid(e) t = Mul(s, p) "
        "y = Conv(t, k2)",
        "Conv ReduceMean Conv+Sigmoid Mul Conv",
    ),
    images(
        "concat_split",
        "p = Conv(x, k1) q = Conv(x, k2) j = Concat<axis=-2>(p, q) "
        "l, r = Split<axis=1, num_outputs=2>(j) y = Max(l, r)",
        "Conv Conv Concat Split Max",
    ),
    images(
        "convnext_block",
        "p = Conv(x, k1) t = Transpose<perm=[0,2,3,1]>(p) m = MatMul(t, w) "
        "u = Transpose<perm=[0,3,1,2]>(m) s = Mul(planes, u) y = Add(s, p)",
        "Conv MatMul+Mul+Add",
    ),
    graph(
        "spatial_constant",
        "float[N,8,8,8] x",
        "p = Conv(x, k1) y = Add(p, picture)",
        "ChannelsLast Conv Add ChannelsFirst",
    ),
    graph(
        "mean_drops_axes",
        IMAGES,
        "p = Conv(x, k1) y = ReduceMean<keepdims=0>(p, spatial)",
        "ChannelsLast Conv ReduceMean",
    ),
    graph(
        "other_transpose",
        IMAGES,
        "p = Conv(x, k1) y = Transpose<perm=[3,1,0,2]>(p)",
        "ChannelsLast Conv Transpose",
    ),
    graph("shape_only", IMAGES, "p = Conv(x, k) y = Shape<start=1, end=-1>(p)", "ChannelsLast Conv"),
    graph(
        "softmax_stops_it",
        IMAGES,
        "p = Conv(x, k1) y = Softmax<axis=1>(p)",
        "ChannelsLast Conv ChannelsFirst Softmax",
    ),
    graph(
        "lower_rank_stops_it",
        f"{IMAGES}, float[W] r",
        "p = Conv(x, k1) y = Mul(p, r)",
        "ChannelsLast Conv ChannelsFirst Mul",
    ),
    graph(
        "one_dimension",
        "float[N,8,S] x",
        "p = Conv<pads=[1,1]>(x, line) m = MaxPool<kernel_shape=[2]>(p) y = Transpose<perm=[0,2,1]>(m)",
        "ChannelsLast Conv MaxPool",
    ),
]

HEADS = """qs = Reshape(x, split) ks = Reshape(z, split) q = Transpose<perm=[0,2,1,3]>(qs)
           v = Transpose<perm=[0,2,1,3]>(ks)"""
KEYS = "kt = Transpose<perm=[0,2,3,1]>(ks)"
MERGE = "t = Transpose<perm=[0,2,1,3]>(o) y = Reshape(t, join)"
EAGER = f"{KEYS} p = MatMul(q, kt) d = Div(p, two) s = Add(m, d) a = Softmax(s) o = MatMul(a, v)"
GUARDED = f"""{KEYS} sq = Mul(q, half) sk = Mul(kt, half) p = MatMul(sq, sk) hidden = Less(m, zero)
              penalty = Where(hidden, lowest, zero) s = Add(p, penalty) a = Softmax(s) n = IsNaN(a)
              safe = Where(n, zero, a) o = MatMul(safe, v)"""
RESHAPED = """kh = Transpose<perm=[0,2,1,3]>(ks) flat = Reshape(kh, flat_shape)
              turned = Transpose<perm=[0,2,1]>(flat)
              kt = Reshape(turned, turned_shape) p = MatMul(q, kt) a = Softmax(p) o = MatMul(a, v)"""


def attention(name, core, steps, mask="N,1,1,6", **options):
    """The keys and the values are both z."""
    inputs = f"{ROWS}, float[N,6,8] z" + (f", float[{mask}] m" if re.search(r"\bm\b", core) else "")
    return graph(name, inputs, f"{HEADS} {core} {MERGE}", steps, **options)


def reshaped(name, flat):
    shapes = {"flat_shape": np.array(flat), "turned_shape": np.array([-1, 2, 4, 6])}
    return attention(name, RESHAPED, "Attention", constants=shapes)


FILL = "hide = Less(m, zero) all = Shape(d) each = Expand(hide, all) s = Where(each, VALUE, d)"
UNFUSED = "Transpose Transpose Transpose MatMul Div Add Softmax MatMul Transpose"
ATTENTIONS = [
    attention("eager", EAGER, "Attention"),
    attention("mask_for_each_head", EAGER, "Attention", mask="2,S,6"),
    attention("mask_for_each_query", EAGER, "Attention", mask="N,1,S,1"),
    attention("two_masks", EAGER.replace("a = Softmax(s)", "s2 = Add(s, m) a = Softmax(s2)"), "Attention"),
    attention(
        "whole_rows_masked",
        GUARDED.replace("Less(m, zero)", "Less(m, one)"),
        "Less Where Attention",
        mask="N,1,S,6",
    ),
    attention(
        "operator",
        "kh = Transpose<perm=[0,2,1,3]>(ks) o = Attention(q, kh, v, m)",
        "Attention",
        mask="S,6",
        opset=23,
    ),
    attention(
        "masked_fill",
        EAGER.replace("s = Add(m, d)", FILL.replace("VALUE", "very_low")),
        "Less Attention",
    ),
    attention(
        "fill_hides_nan_keys",
        f"""{KEYS} hide = Less(m, zero) logs = Log(m) keys = Mul(kt, logs) p = MatMul(q, keys)
            s = Where(hide, very_low, p) a = Softmax(s) o = MatMul(a, v)""",
        "Transpose Less Log Mul Attention",
    ),
    attention(
        "fill_replaces_an_added_mask",
        f"""{KEYS} p = MatMul(q, kt) first = Less(m, zero) penalty = Where(first, very_low, zero)
            d = Add(p, penalty) hide = Less(m, six) s = Where(hide, very_low, d) a = Softmax(s)
            o = MatMul(a, v)""",
        "Less Where Less Attention",
    ),
    rows(
        "fill_hides_nan",
        "r = Sqrt(x) bad = IsNaN(r) s = Where(bad, very_low, r) y = Softmax(s)",
        "Sqrt IsNaN Where Softmax",
    ),
    attention(
        "mild_fill",
        EAGER.replace("s = Add(m, d)", FILL.replace("VALUE", "one")),
        "Transpose Transpose Transpose MatMul Less Div Where Softmax MatMul Transpose",
    ),
    attention("softmax_over_queries", EAGER.replace("Softmax", "Softmax<axis=2>"), "Attention"),
    attention("older_softmax", EAGER.replace("Softmax", "Softmax<axis=2>"), "Attention", opset=11),
    attention("weights_are_an_output", EAGER, UNFUSED, outputs="y, a"),
    reshaped("reshaped_keys", [-1, 6, 4]),
    reshaped("scrambled_keys", [-1, 3, 8]),
    graph(
        "no_heads",
        f"{ROWS}, float[N,6,8] z",
        "kt = Transpose<perm=[0,2,1]>(z) p = MatMul(x, kt) a = Softmax(p) y = MatMul(a, z)",
        "Transpose+MatMul+Softmax+MatMul",
    ),
    graph(
        "shared_keys",
        f"{ROWS}, float[8,6] z, float[6,3] v",
        "p = MatMul(x, z) a = Softmax(p) y = MatMul(a, v)",
        "MatMul+Softmax+MatMul",
    ),
]

BLOCK = "p = MatMul(x, w) s = Add(p, r) n = LayerNormalization(s, g) q = MatMul(n, w2) t = Add(q, n)"


def picked(name, pick, steps, **options):
    return graph(name, f"{ROWS}, float[N,1,8] r", f"{BLOCK} y = {pick}", steps, **options)


WHOLE = "MatMul+Add LayerNormalization MatMul+Add"
PICKS = [
    picked("first_token", "Gather<axis=1>(t, first_index)", f"Gather Gather {WHOLE}"),
    picked("last_token", "Gather<axis=-2>(t, last_index)", f"Gather Gather {WHOLE}"),
    picked("second_token", "Gather<axis=1>(t, second_index)", f"{WHOLE} Gather"),
    picked("first_channel", "Gather<axis=2>(t, first_index)", f"{WHOLE} Gather"),
    picked("all_tokens_too", "Gather<axis=1>(t, first_index)", f"{WHOLE} Gather", outputs="y, t"),
    rows(
        "after_a_computed_reshape",
        """two_axes = Shape<end=2>(x) shape = Concat<axis=0>(two_axes, last) same = Reshape(x, shape)
           p = MatMul(same, w) y = Gather<axis=1>(p, first_index)""",
        "Gather MatMul",
    ),
    graph(
        "two_heads",
        f"{ROWS}, float[N,S,8] r, float[N,S,8] u",
        """s = Add(x, r) p = Mul(s, u) q = Neg(s)
           y = Gather<axis=1>(p, first_index) z = Gather<axis=1>(q, first_index)""",
        "Gather Gather Add Gather Mul Neg",
        outputs="y, z",
    ),
    graph(
        "scale_for_each_token",
        f"{ROWS}, float[N,S,8] r",
        "n = LayerNormalization(x, r) y = Gather<axis=1>(n, first_index)",
        "LayerNormalization Gather",
    ),
]

BRANCHES = """total = ReduceSum<keepdims=0>(x) up = Greater(total, zero) y = If(up) <
    then_branch = a () => (float[N,S,8] t) { p = MatMul(x, w) t = Relu(p) },
    else_branch = z () => (float[N,S,8] e) { q = MatMul(x, w) e = Add(q, b) }>"""
OTHERS = [
    rows("dead_nodes", "p = MatMul(x, w) unused = Relu(p) same = Cast<to=1>(x) y = Neg(same)", "Neg"),
    graph(
        "one_hot_of_an_image",
        IMAGES,
        "p = Conv(x, k1) s = Sign(p) i = Cast<to=7>(s) y = ai.onnx.ml.OneHotEncoder<cats_int64s=[-1,1]>(i)",
        "ChannelsLast Conv Sign Cast ChannelsFirst OneHotEncoder",
    ),
    rows(
        "repeated_module",
        "a = Neg(x) p = MatMul(a, w) r = Relu(p) d = Neg(x) q = MatMul(d, w) s = Relu(q) y = Mul(r, s)",
        "Neg MatMul+Relu Mul",
    ),
    rows(
        "nearly_repeated_modules",
        """a = Elu<alpha=1.0>(x) d = Elu<alpha=2.0>(x) p = MatMul(a, w) q = MatMul(d, w) r = MatMul(a, w2)
           y = Max(p, q, r)""",
        "Elu Elu MatMul MatMul MatMul Max",
    ),
    rows("subgraphs", BRANCHES, "ReduceSum Greater If"),
]

CASES = EPILOGUES + FOLDS + ACTIVATIONS + NORMS + LAYOUTS + ATTENTIONS + PICKS + OTHERS
