"""Seeded random graphs of the idioms that the passes rewrite, mixed so that the rewrites meet.

onnxruntime runs each idiom as it is added, so one that does not suit its operands is left out.
"""

import random

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from tools.harness import Case, model_from_text, normal


def run(model, requests):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return [session.run(None, request) for request in requests]


class UnsuitableError(Exception):
    pass


class ImageGraph:
    """An idiom is a method that returns the name of its result. Its text names values that begin with `$`."""

    def __init__(self, seed, *, is_large=False):
        self.random = rng = random.Random(seed)
        self.pick = rng.choice
        self.lines, self.constants, self.count = [], {}, 0
        axes, channels = rng.choice([1, 2, 2, 2, 2, 3]), rng.choice([1, 3, 4, 16, 20])
        is_fixed = rng.random() < 0.4
        sizes = [[rng.choice([1, 2, 4, 6, 7, 12][: 7 - axes]) for _ in range(axes)] for _ in range(2)]
        if is_large:
            channels = rng.choice([3, 32, 80, 136])
            sizes = [[d + rng.randrange([300, 24, 4][axes - 1]) for d in size] for size in sizes]
        self.widths = [8, 18, 32, 64] + [100, 144] * is_large
        self.largest = 400_000 if is_large else 60_000
        shapes = [(1, *sizes[0]), (2, *sizes[not is_fixed]), (2, *sizes[0]), (1, *sizes[0])]
        extents = ",".join(map(str, sizes[0]) if is_fixed else "DHW"[:axes])
        xs = [normal(n, channels, *size, seed=i) for i, (n, *size) in enumerate(shapes)]
        self.head = f"float[N,{channels},{extents}] x"
        self.values = {"x": xs}
        if rng.random() < 0.15:
            xs = [np.moveaxis(x * 50 + 128, 1, -1).clip(0, 255).astype(np.uint8, order="C") for x in xs]
            self.head = f"uint8[N,{extents},{channels}] x"
            order = [0, axes + 1, *range(1, axes + 1)]
            self.lines.append(f"t = Transpose<perm={order}>(x) f = Cast<to=1>(t)")
            self.values = {"f": [np.moveaxis(x, -1, 1).astype(np.float32, order="C") for x in xs]}
        self.requests = [{"x": x} for x in xs]
        self.inner, self.is_quantized = [], rng.random() < 0.25

    def constant(self, value):
        name = f"k{len(self.constants)}"
        self.constants[name] = np.asarray(value)
        return name

    def weights(self, *shape, fan=1):
        return self.constant(normal(*shape, seed=self.random.getrandbits(32)) / np.float32(fan**0.5))

    def ints(self, *values):
        return self.constant(np.array(values, np.int64))

    def node(self, op, *inputs):
        self.count += 1
        self.pending.append(f"v{self.count} = {op}({', '.join(inputs)})")
        return f"v{self.count}"

    def extent(self, x, axis):
        extents = {value.shape[axis] for value in self.values[x]}
        if len(extents) > 1 or 0 in extents:
            raise UnsuitableError
        return extents.pop()

    def rank(self, x, least=1):
        if self.values[x][0].ndim < least:
            raise UnsuitableError
        return self.values[x][0].ndim

    def like(self, x, axis=None):
        """A value of the same shape, but perhaps for one axis."""

        def key(name):
            return [(v.ndim, [d for i, d in enumerate(v.shape) if i != axis]) for v in self.values[name]]

        return self.pick([name for name in self.values if key(name) == key(x)])

    def per_channel(self, x):
        if self.random.random() < 0.15:  # it enlarges x
            extents = [self.pick([1, d, 3 if d == 1 else d]) for d in self.values[x][0].shape[1:]]
            return self.weights(*[1] * self.pick([0, 1, 2]), *extents)
        return self.weights(self.extent(x, 1), *[1] * (self.rank(x, 2) - 2))

    def conv(self, x, source=None, is_same=False):
        axes, channels = self.rank(x, 3) - 2, self.extent(x, 1)
        group = self.pick([1, 1, 1, channels, 2 - channels % 2])
        width = channels if group == channels else self.pick([channels, group, *self.widths])
        size, dilation = self.pick([1, 1, 3, 3, 3, 5 if axes < 3 else 1]), self.pick([1, 1, 1, 2])
        pads, stride = [size // 2 * dilation] * 2 * axes, 1
        if not is_same and self.random.random() < 0.3:
            pads, stride = [self.pick([0, 1, 2]) for _ in pads], self.pick([1, 2])
        op, shape = "Conv", (width, channels // group)
        if self.random.random() < 0.15:
            op, shape = "ConvTranspose", (channels, width // group)
        w = self.weights(*shape, *[size] * axes, fan=channels // group * size**axes)
        if self.is_quantized:
            rounded = (self.constants[w] * 40).round().clip(-63, 63).astype(np.int8)
            w = self.node("DequantizeLinear", self.constant(rounded), self.constant(np.float32(0.03171)))
        bias = [self.weights(width)] if self.random.random() < 0.6 and not self.is_quantized else []
        settings = f"group={group}, pads={pads}, strides={[stride] * axes}, dilations={[dilation] * axes}"
        return self.node(f"{op}<{settings}>", source or x, w, *bias)

    def pool(self, x, source=None):
        axes, size = self.rank(x, 3) - 2, self.pick([2, 3])
        if any(min(value.shape[2:]) < size for value in self.values[x]):
            raise UnsuitableError
        op = self.pick(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
        pads = [self.pick([0, 1]) for _ in range(2 * axes)]
        settings = f"kernel_shape={[size] * axes}, pads={pads}, strides={[self.pick([1, 2])] * axes}"
        return self.node(f"{op}{settings}>", source or x)

    def pad(self, x):
        rank = self.rank(x, 3)
        pads = [self.pick([0, 1, 1, 2]) if i % rank > 1 else 0 for i in range(2 * rank)]
        mode = self.pick(["constant", "constant", "constant", "edge"])
        fill = self.constant(np.float32(self.pick([0, 0, 0, 1])))
        padded = self.node(f'Pad<mode="{mode}">', x, self.ints(*pads), fill)
        return self.pick([self.conv, self.pool, lambda *_: padded])(x, padded)

    def activate(self, x):
        if self.random.random() < 0.2:
            return self.node("Mul", x, self.node("Sigmoid", x))
        ops = ["Relu", "Relu", "Relu", "Tanh", "Sigmoid", "HardSwish", "LeakyRelu", "Gelu", "Neg", "Identity"]
        return self.node(self.pick(ops), x)

    def combine(self, x):
        other = self.pick([self.like, self.like, self.per_channel, lambda _: self.weights(1), self.reduce])(x)
        if self.random.random() < 0.15:
            other = self.node("Expand", other, self.node("Shape", x))
        return self.node(self.pick(["Add", "Add", "Sub", "Mul", "Max"]), *self.random.sample([x, other], 2))

    def select(self, x):
        return self.node("Where", self.node("Less", x, self.weights(1)), self.like(x), self.node("Abs", x))

    def reduce(self, x):
        rank = self.rank(x)
        axes = self.pick([range(2, rank), [1], [-1], [self.random.randrange(rank)]]) or [0]
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceSum"])
        return self.node(f"{op}<keepdims={self.pick([1, 1, 1, 0])}>", x, self.ints(*axes))

    def concat(self, x):
        axis = self.pick([1, 1, 1, 1, self.random.randrange(self.rank(x, 2))])
        parts = [self.like(x, axis) for _ in range(self.pick([1, 2, 3]))]
        if axis == 1:
            parts = [self.conv(p, is_same=True) if self.random.random() < 0.5 else p for p in [x, *parts]]
        return self.node(f"Concat<axis={axis}>", *parts, *parts[: self.pick([0, 0, 0, 1])])

    def normalize(self, x):
        channels, rank = self.extent(x, 1 % self.rank(x, 2)), self.rank(x)
        scale, shift = self.weights(channels), self.weights(channels)
        kind = self.pick(["batch", "batch", "instance", "group", "layer", "variance", "softmax"])
        if kind == "batch":
            spread = self.constant(self.constants[scale] ** 2 + 1)
            return self.node("BatchNormalization", x, scale, shift, shift, spread)
        if kind == "instance":
            return self.node("InstanceNormalization<epsilon=0.1>", x, scale, shift)
        if kind == "group":
            groups = 2 - channels % 2
            rows = self.node("Reshape", x, self.ints(0, groups, -1))
            rows = self.node("InstanceNormalization<epsilon=0.1>", rows, *[self.weights(groups)] * 2)
            return self.node("Mul", self.node("Reshape", rows, self.node("Shape", x)), self.per_channel(x))
        if kind == "layer":
            return self.node("LayerNormalization<epsilon=0.1>", x, self.weights(self.extent(x, -1)))
        axis = self.random.randrange(rank)
        if kind == "softmax":
            return self.node(f"Softmax<axis={axis}>", x)
        axes = self.ints(axis)
        centred = self.node("Sub", x, self.node("ReduceMean", x, axes))
        variance = self.node("ReduceMean", self.node("Mul", centred, centred), axes)
        spread = self.node("Sqrt", self.node("Add", variance, self.constant(np.float32(0.1))))
        return self.node("Div", centred, spread)

    def resize(self, x):
        axes, mode = self.rank(x, 3) - 2, self.pick(["nearest", "linear", "linear"])
        op = f'Resize<mode="{mode}">'
        if self.random.random() < 0.5:
            scales = np.array([1, 1, *[self.pick([2, 2, 0.5, 1])] * axes], np.float32)
            return self.node(op, x, "", self.constant(scales))
        own = self.node("Slice", self.node("Shape", x), self.ints(0), self.ints(2))
        size = self.node("Shape<start=2>", self.pick([v for v in self.values if self.rank(v) == axes + 2]))
        return self.node(op, x, "", "", self.node("Concat<axis=0>", own, size))

    def cut(self, x):
        axis = self.pick([1 % self.rank(x), self.random.randrange(self.rank(x))])
        if self.random.random() < 0.2:
            return self.node(f"Gather<axis={axis}>", x, self.constant(self.pick([0, -1, [0], [-1, 0]])))
        if self.random.random() < 0.3:
            part = self.node(f"Split<axis={axis}, num_outputs=2>", x)
            self.pending[-1] = self.pending[-1].replace(
                part, self.pick(["@, @b", "@b, @"]).replace("@", part)
            )
            return part
        bounds = self.pick([(0, 99, 1), (1, 99, 1), (0, -1, 1), (0, 99, 2), (-1, -99, -1), (0, 1, 1)])
        return self.node("Slice", x, *map(self.ints, (*bounds[:2], axis, bounds[2])))

    def move(self, x):
        rank = self.rank(x, 2)
        kind = self.pick(["any", "last", "first", "shuffle", "flat", "depth"])
        if kind == "shuffle":
            halves = self.node("Reshape", x, self.ints(0, 2, self.extent(x, 1) // 2 or 1, -1))
            return self.node("Reshape", self.node("Transpose<perm=[0,2,1,3]>", halves), self.node("Shape", x))
        if kind == "flat":
            return self.node("Transpose<perm=[0,2,1]>", self.node("Reshape", x, self.ints(0, 0, -1)))
        if kind == "depth":
            return self.node(self.pick(["DepthToSpace", "SpaceToDepth"]) + "<blocksize=2>", x)
        orders = {"last": [0, *range(2, rank), 1], "first": [0, rank - 1, *range(1, rank - 1)]}
        return self.node(f"Transpose<perm={orders.get(kind) or self.random.sample(range(rank), rank)}>", x)

    def by_extent(self, x):
        extent = self.node(
            "Gather", self.node("Shape", x), self.constant(self.random.randrange(self.rank(x)))
        )
        return self.node("Add", x, self.node("Cast<to=1>", extent))

    def attend(self, x):
        channels, heads, size = self.extent(x, 1 % self.rank(x, 3)), self.pick([1, 2]), self.pick([1, 4, 16])
        tokens = self.node("Transpose<perm=[0,2,1]>", self.node("Reshape", x, self.ints(0, 0, -1)))
        packed = self.node("MatMul", tokens, self.weights(channels, 3 * heads * size, fan=channels * size))
        parts = self.node("Reshape", packed, self.ints(0, 0, 3, heads, size))
        parts = self.node("Transpose<perm=[2,0,3,1,4]>", parts)
        q, k, v = (self.node("Gather", parts, self.constant(self.pick([i, i, i, 0]))) for i in range(3))
        scores = self.node("MatMul", q, self.node("Transpose<perm=[0,1,3,2]>", k))
        scores = self.node("Mul", scores, self.constant(np.float32(0.5)))
        mixed = self.node("MatMul", self.node("Softmax", scores), v)
        mixed = self.node("Transpose<perm=[0,2,1,3]>", self.pick([mixed, mixed, self.node("Add", mixed, q)]))
        return self.node("Transpose<perm=[0,2,1]>", self.node("Reshape", mixed, self.ints(0, 0, -1)))

    def body(self, x):
        """The text of a few idioms on values from outside, and their result."""
        outer, self.pending = self.pending, []
        result = self.pick([self.conv, self.concat, self.combine, self.pad, self.attend, self.cut])(x)
        result = self.activate(result)
        text, self.pending = " ".join(self.pending), outer
        return text, result

    def branch(self, x):
        is_one = self.node("Equal", self.node("Shape<end=1>", "x"), self.ints(1))
        (then, a), (other, b) = self.body(x), self.body(x)
        graphs = f"then_branch = t () => ({a}) {{ {then} }}, else_branch = e () => ({b}) {{ {other} }}"
        return self.node(f"If<{graphs}>", is_one)

    def loop(self, x):
        (text, made), n = self.body(x), self.count
        graph = f"""body = b (int64 i{n}, bool c{n}, s{n}) => (d{n}, r{n}) {{ {text} d{n} = Identity(c{n})
            m{n} = ReduceMax<keepdims=0>({made}) a{n} = Add(s{n}, m{n}) r{n} = Tanh(a{n}) }}"""
        return self.node(f"Loop<{graph}>", self.constant(2), self.constant(True), x)

    def rounded(self, x):
        scale, zero = (
            self.constant(np.float32(self.pick([0.06137, 0.06137, 0.10391]))),
            self.constant(np.uint8(128)),
        )
        return self.node("DequantizeLinear", self.node("QuantizeLinear", x, scale, zero), scale, zero)

    def grow(self):
        idioms = [self.conv, self.activate, self.combine, self.concat] * 3
        idioms += [self.pad, self.pool, self.resize, self.cut, self.cut, self.move, self.move]
        if not self.is_quantized:
            idioms += [self.normalize] * 3 + [self.select, self.reduce, self.by_extent, self.attend]
            idioms += [self.pick([self.branch, self.loop])]
        names = list(self.values)
        self.pending = []
        try:
            result = self.pick(idioms)(self.pick([names[-1], names[-1], self.pick(names)]))
            if self.is_quantized:
                result = self.rounded(result)
            values = self.evaluate(result)
        except UnsuitableError:
            return
        self.lines += self.pending
        self.values[result] = values
        self.inner += [line.split()[0] for line in self.pending if "," not in line.split()[0]]
        self.last = result

    def evaluate(self, result):
        text = " ".join(self.pending)
        words = set(text.translate(str.maketrans("(),", "   ")).split())
        known = {"x": [request["x"] for request in self.requests]} | self.values
        known = {name: values for name, values in known.items() if name in words}
        graph = onnx.parser.parse_graph(f"g () => ({result}) {{ {text} }}")
        for name, (value, *_) in known.items():
            kind = helper.np_dtype_to_tensor_dtype(value.dtype)
            graph.input.append(helper.make_tensor_value_info(name, kind, [None] * value.ndim))
        graph.initializer.extend(
            onnx.numpy_helper.from_array(value, name)
            for name, value in self.constants.items()
            if name in words
        )
        model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 20)])
        requests = [{name: values[i] for name, values in known.items()} for i in range(len(self.requests))]
        try:
            values = [answer[0] for answer in run(model, requests)]
        except Exception as error:
            raise UnsuitableError from error
        if not all(
            0 < v.size <= self.largest and v.ndim == values[0].ndim > 0 and abs(v).max() < 300 for v in values
        ):
            raise UnsuitableError
        return values

    def case(self, name):
        if self.is_quantized and "x" in self.values:
            self.pending = []
            self.values = {self.rounded("x"): self.values["x"]}
            self.lines += self.pending
        length = len(self.values) + self.pick([2, 5, 9, 14])
        while len(self.values) < length:
            self.grow()
        text = " ".join(self.lines)
        words = text.translate(str.maketrans("(),", "   ")).split()
        outputs = [v for v in self.inner if words.count(v) == 1 or self.random.random() < 0.06]
        outputs = outputs or [self.last]
        constants = {name: value for name, value in self.constants.items() if name in words}
        self.text = f"({self.head}) => ({', '.join(outputs)}) {{ {text} }}"
        return Case(name, model_from_text(self.text, constants), self.requests)
