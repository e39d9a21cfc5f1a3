"""Seeded random graphs whose inputs have free extents."""

import random

import numpy as np
from onnx import helper

from tools.harness import normal


class Graph:
    """Grows by one random operator at a time. In a shape, a name stands for an extent of the request."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.nodes, self.constants = [], {}
        width = self.random.choice([1, 3, 4, 17, 40])
        x = self.random.choice(
            [("L",), ("N", width), ("N", "L", width), ("N", width, "L"), ("N", 4, "L", width)]
        )
        self.shapes = {"x": x, "other": self.random.choice([x, x[1:], (*x[:-1], 1)])}
        self.inputs = self.shapes | {"limit": ()}

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def weights(self, *shape):
        return self.constant(normal(*shape, seed=self.random.getrandbits(32)) * np.float32(0.5))

    def integers(self, values):
        return self.constant(np.array(values, np.int64))

    def node(self, op, inputs, shape=None, **attributes):
        """Without a shape, later operators do not pick the result."""
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        if shape is not None:
            self.shapes[name] = tuple(shape)
        return name

    def unary(self, x, shape, _):
        self.node(
            self.random.choice(["Relu", "Tanh", "Sigmoid", "Erf", "Abs", "Gelu", "HardSwish"]), [x], shape
        )

    def combine(self, operands, shape):
        self.random.shuffle(operands)
        self.node(self.random.choice(["Add", "Add", "Sub", "Mul", "Max"]), operands, shape)

    def with_constant(self, x, shape, axis):
        extents = [d if isinstance(d, int) and self.random.random() < 0.7 else 1 for d in shape[axis:]]
        self.combine([x, self.weights(*extents)], shape)

    def with_value(self, x, shape, _):
        def fits(other):
            pairs = zip(other[::-1], shape[::-1], strict=False)
            return len(other) <= len(shape) and all(a in {1, b} for a, b in pairs)

        self.combine([x, self.random.choice([v for v, other in self.shapes.items() if fits(other)])], shape)

    def along_axis(self, x, shape, axis):
        if self.random.random() < 0.3:
            self.node("CumSum", [x, self.integers(axis)], shape)
        else:
            self.node(self.random.choice(["Softmax", "LogSoftmax"]), [x], shape, axis=axis)

    def reduce(self, x, shape, axis):
        keep = len(shape) == 1 or self.random.random() < 0.6
        op = self.random.choice(["ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"])
        self.node(
            op, [x, self.integers([axis])], shape[:axis] + (1,) * keep + shape[axis + 1 :], keepdims=keep
        )

    def transpose(self, x, shape, _):
        order = self.random.sample(range(len(shape)), len(shape))
        self.node("Transpose", [x], [shape[i] for i in order], perm=order)

    def resize_axis(self, x, shape, axis):
        def resized(extent):
            return (*shape[:axis], extent, *shape[axis + 1 :])

        self.random.choice(
            [
                lambda: self.node("Concat", [x, x], resized(shape[axis] * 2), axis=axis),
                lambda: self.node("Gather", [x, self.integers([0, -1])], resized(2), axis=axis),
                lambda: self.node("Slice", [x, *map(self.integers, ([0], [1], [axis]))], resized(1)),
                lambda: self.node("Unsqueeze", [x, self.integers([axis])], (*shape[:axis], 1, *shape[axis:])),
            ]
        )()

    def linear(self, x, shape, _):
        if isinstance(shape[-1], int):
            width = self.random.choice([1, 5, 33])
            product = self.node("MatMul", [x, self.weights(shape[-1], width)])
            self.node("Add", [product, self.weights(width)], (*shape[:-1], width))

    def gram(self, x, shape, _):
        if len(shape) >= 2:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            self.node("MatMul", [x, self.node("Transpose", [x], perm=order)], (*shape[:-1], shape[-2]))

    def convolve(self, x, shape, _):
        if len(shape) in {3, 4} and isinstance(shape[1], int):
            spatial = len(shape) - 2
            weights = self.weights(4, shape[1], *[3] * spatial)
            self.node("Conv", [x, weights, self.weights(4)], (shape[0], 4, *shape[2:]), pads=[1, 1] * spatial)

    def normalize(self, x, shape, _):
        if isinstance(shape[-1], int):
            self.node(
                "LayerNormalization",
                [x, self.weights(shape[-1]), self.weights(shape[-1])],
                shape,
                epsilon=0.1,
            )

    def clip(self, x, shape, _):
        self.node("Clip", [x, "", "limit"], shape)

    def divide_by_extent(self, x, shape, axis):
        extent = self.node("Gather", [self.node("Shape", [x]), self.integers(axis)])
        self.node("Div", [x, self.node("Cast", [extent], to=1)], shape)

    OPERATORS = (
        *(unary, with_constant, with_value, with_value, along_axis, reduce, transpose, resize_axis),
        *(linear, linear, gram, convolve, normalize, clip, divide_by_extent),
    )

    def grow(self):
        x, shape = self.random.choice(list(self.shapes.items())[-3:])
        if 0 < len(shape) <= 5:
            self.random.choice(self.OPERATORS)(self, x, shape, self.random.randrange(len(shape)))
        else:
            self.unary("x", self.shapes["x"], 0)

    def request(self):
        extents = {"N": self.random.choice([1, 1, 2, 5]), "L": self.random.choice([1, 3, 4, 4, 19])}
        seed = self.random.getrandbits(32)
        inputs = {
            k: normal(*(extents.get(d, d) for d in shape), seed=seed) for k, shape in self.inputs.items()
        }
        return inputs | {"limit": np.array(self.random.choice([0.5, 1]), np.float32)}


def grown_graph(seed):
    graph = Graph(seed)
    while len(graph.nodes) < 2 + seed % 12:
        graph.grow()
    return graph
