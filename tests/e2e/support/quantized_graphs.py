"""Small statically quantised graphs with scales that are powers of two, and the steps that they become."""

import re

import numpy as np

from support.plans import computed_steps
from tools.harness import Case, model_from_text, normal, run_batchd

RANDOM = np.random.default_rng(0)


def integers(*shape, dtype=np.int8):
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


CONSTANTS = {
    "s": np.float32(2**-5),
    "t": np.float32(2**-4),
    "ws": np.float32(2**-10),
    "negative": np.float32(-(2**-5)),
    "each": (2.0 ** RANDOM.integers(-12, -9, 64)).astype(np.float32),
    "u": np.uint8(132),
    "i": np.int8(-6),
    "zeros": integers(64) // 8,
    "none": np.zeros(64, np.int8),
    "w": integers(64, 64),
    "wu": integers(64, 64, dtype=np.uint8),
    "w7": integers(64, 64) // 2,
    "narrow": integers(64, 4),
    "b": integers(64) / np.float32(64),
    "bi": integers(64).astype(np.int32) * 100,
    "k": integers(64, 64, 3, 2),
    "k1": integers(64, 64, 1, 1),
    "k7": integers(64, 64, 2, 2) // 2,  # onnxruntime's QLinear operators can saturate with more bits
    "k3": integers(64, 64, 3, 3),
    "ku": integers(64, 64, 2, 2, dtype=np.uint8),
    "stem": integers(64, 3, 7, 7),
    "line": integers(64, 64, 3),
    "filters": integers(64, 1, 3, 3),
    "halves": integers(64, 32, 2, 2),
    "eighths": integers(64, 8, 3, 3),
    "wide": integers(64, 1, 5, 5, dtype=np.uint8),
    "long": integers(64, 1, 11),
    "planes": integers(64, 1, 1) / np.float32(64),
    "three": np.float32(3),
    "six": np.float32(6),
    "zero": np.float32(0),
    "raised": np.full((1, 1, 1, 1), 2, np.float32),
    "twice": np.float32([1, 1, 2, 2]),
    "margins": np.array([0, 0, 1, 0, 0, 0, 2, 1]),
    "start": np.array([8]),
    "stop": np.array([40]),
    "flat": np.array([0, -1, 64]),
    "first": np.array(0),
    "middle": np.array([1]),
}
ROWS = [(2, 3, 64), (1, 3, 64), (1, 8, 64)]
MATRICES = [(3, 64), (1, 64)]
IMAGES = [(2, 64, 5, 6), (1, 64, 5, 6), (1, 64, 4, 9)]
STEPS = {}


def graph(name, body, steps, shapes=ROWS, outputs="y"):
    """`v = Round(x, s, u)` stands for a QuantizeLinear and its DequantizeLinear. `a` is x, rounded."""
    body = re.sub(
        r"(\w+) = Round\((\w+), (.*?)\)",
        r"\1_bytes = QuantizeLinear(\2, \3) \1 = DequantizeLinear(\1_bytes, \3)",
        f"a = Round(x, s, u) {body}",
    )
    extents = ["?", *(str(a[0]) if len(set(a)) == 1 else "?" for a in list(zip(*shapes, strict=True))[1:])]
    model = model_from_text(
        f"(float[{','.join(extents)}] x) => ({outputs}) {{ {body} }}",
        {name: value for name, value in CONSTANTS.items() if re.search(rf"\b{name}\b", body)},
        opset=21,
    )
    STEPS[name] = steps.split()
    return Case(name, model, [{"x": normal(*shape, seed=i) * (1 + i)} for i, shape in enumerate(shapes)])


def steps_of(case, folder):
    path = folder / "model.onnx"
    path.write_bytes(case.model.SerializeToString())
    return computed_steps(run_batchd("inspect", path).stdout)
