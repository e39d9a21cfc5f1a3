"""The models that are measured, each with the requests that it is sent."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tools.export import exported
from tools.harness import Tensors, hub, model_from_text, normal
from tools.harness.server import Model
from tools.harness.tensors import Array

_CLS, _SEP = 101, 102


@dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    requests: Sequence[Tensors]
    connections: int = 32


def _layers(*shapes: tuple[int, ...]) -> dict[str, Array]:
    """Weights w0, w1... and biases b0, b1..., scaled so that activations keep their size."""
    constants: dict[str, Array] = {}
    for index, shape in enumerate(shapes):
        constants[f"w{index}"] = normal(*shape) * np.float32(math.sqrt(2 / math.prod(shape[1:])))
        constants[f"b{index}"] = normal(shape[0]) / 10
    return constants


def images(count: int, side: int, name: str = "x") -> list[Tensors]:
    return [{name: normal(1, 3, side, side, seed=seed)} for seed in range(count)]


def pictures(count: int, side: int) -> list[Tensors]:
    """As torchvision's detectors take them."""
    return [
        {"image": np.random.default_rng(seed).random((3, side, side), np.float32)} for seed in range(count)
    ]


def tables(count: int, rows: int, columns: int = 30) -> list[Tensors]:
    return [{"x": normal(rows, columns, seed=seed)} for seed in range(count)]


def sentence(length: int) -> Tensors:
    return _tokens(np.random.default_rng(0), length)


def _tokens(random: np.random.Generator, length: int, token_types: bool = True) -> Tensors:
    ids = np.array([[_CLS, *random.integers(1000, 28000, length - 2), _SEP]], np.int64)
    request = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    return request | {"token_type_ids": np.zeros_like(ids)} if token_types else request


def sentences(count: int, token_types: bool = True) -> list[Tensors]:
    """Random BERT tokens. Lengths are log-normal with median 25 and sigma 0.7, at most 256."""
    random = np.random.default_rng(0)
    quantiles = [NormalDist(math.log(25), 0.7).inv_cdf((i + 0.5) / count) for i in range(count)]
    lengths = random.permutation(np.exp(quantiles).round().clip(3, 256).astype(int))
    return [_tokens(random, length, token_types) for length in lengths]


def mlp() -> Workload:
    text = """(float[N,784] x) => (float[N,10] y) {
        h0 = Gemm<transB=1>(x, w0, b0)   r0 = Relu(h0)
        h1 = Gemm<transB=1>(r0, w1, b1)  r1 = Relu(h1)
        h2 = Gemm<transB=1>(r1, w2, b2)  y = Softmax(h2)
    }"""
    model = model_from_text(text, _layers((256, 784), (128, 256), (10, 128)))
    return Workload("mlp", model, tables(64, 1, 784), connections=64)


def cnn() -> Workload:
    blocks = "".join(
        f"""c{i} = Conv<pads=[1,1,1,1]>({f"p{i - 1}" if i else "x"}, w{i}, b{i})  r{i} = Relu(c{i})
            p{i} = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r{i})
        """
        for i in range(3)
    )
    text = f"""(float[N,3,72,72] x) => (float[N,10] y) {{
        {blocks} pooled = GlobalAveragePool(p2)  flat = Flatten(pooled)  y = Gemm<transB=1>(flat, w3, b3)
    }}"""
    model = model_from_text(text, _layers((16, 3, 3, 3), (32, 16, 3, 3), (64, 32, 3, 3), (10, 64)))
    return Workload("cnn", model, images(32, 72))


def resnet() -> Workload:
    return Workload("resnet", exported("resnet18"), images(8, 224), connections=8)


def encoder() -> Workload:
    return Workload("encoder", hub.minilm(), sentences(96))


def trees() -> Workload:
    return Workload("trees", exported("xgboost_300"), tables(16, 256), connections=8)
