"""What onnxruntime's quantiser and float16 converter make of other exports."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization
from onnxruntime.transformers import float16

from tools.export.broad import sequences, vision
from tools.export.broad.recipes import Recipe
from tools.harness import Tensors, normal

_SIDE = 224


def converted(original: Recipe, convert: Callable[[Path, Path], object], path: Path) -> Tensors:
    source = path.with_name("float32.onnx")
    request = original(source)
    convert(source, path)
    source.unlink()
    return request


def static_int8(source: Path, path: Path) -> None:
    samples = ({"x": normal(1, 3, _SIDE, _SIDE, seed=seed)} for seed in range(4))
    reader = SimpleNamespace(get_next=partial(next, samples, None))
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(source, path, reader, per_channel=True, activation_type=unsigned)


def half(source: Path, path: Path) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


RECIPES: dict[str, Recipe] = {
    "mobilenet_v2_int8": partial(converted, vision.from_timm("mobilenetv2_100", _SIDE), static_int8),
    "gpt2_int8": partial(converted, sequences.RECIPES["gpt2"], quantization.quantize_dynamic),
    "depth_fp16": partial(converted, vision.RECIPES["depth"], half),
}
