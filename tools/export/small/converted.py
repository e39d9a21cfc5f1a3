"""What onnxruntime's quantiser, optimiser and float16 converter make of the other exports."""

from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
from onnxruntime import quantization
from onnxruntime.quantization import matmul_nbits_quantizer as nbits
from onnxruntime.transformers import float16, optimizer

from tools.export.small import FOLDER, Recipes
from tools.export.small.images import SIDE
from tools.harness import normal

BERT = FOLDER / "bert_ts.onnx"
LEGACY_BERT = FOLDER / "legacy_bert_ts_opset12.onnx"
RESNET = FOLDER / "resnet_ts.onnx"
MOBILENET = FOLDER / "mobilenet_v3_ts.onnx"

_UINT8 = quantization.QuantType.QUInt8


def static_int8(source: Path, path: Path, **options: Any) -> None:
    samples = ({"x": normal(4, 3, SIDE, SIDE, seed=seed)} for seed in range(8))
    reader = SimpleNamespace(get_next=partial(next, samples, None))
    quantization.quantize_static(source, path, reader, **options)


def optimised(source: Path, fused: set[str], path: Path, **options: Any) -> None:
    model = optimizer.optimize_model(str(source), "bert", num_heads=2, hidden_size=24, **options)
    missing = fused - {node.op_type for node in model.nodes()}
    assert not missing, f"the optimiser did not make {missing}"
    model.save_model_to_file(str(path))


def weights_only(source: Path, path: Path, **options: Any) -> None:
    config = nbits.DefaultWeightOnlyQuantConfig(block_size=16, **options)
    quantizer = nbits.MatMulNBitsQuantizer(onnx.load(source), algo_config=config)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))


def half(source: Path, path: Path, **options: Any) -> None:
    onnx.save(float16.convert_float_to_float16(onnx.load(source), **options), path)


_FUSED = {"Attention", "EmbedLayerNormalization", "SkipLayerNormalization", "BiasGelu"}

RECIPES: Recipes = {
    "bert_int8_dynamic": partial(quantization.quantize_dynamic, BERT),
    "bert_int8_per_channel": partial(quantization.quantize_dynamic, LEGACY_BERT, per_channel=True),
    "resnet_int8_dynamic": partial(quantization.quantize_dynamic, RESNET, weight_type=_UINT8),
    "resnet_int8_qoperator": partial(
        static_int8, RESNET, quant_format=quantization.QuantFormat.QOperator, activation_type=_UINT8
    ),
    "resnet_int8_qdq": partial(static_int8, RESNET),
    "mobilenet_int8_per_channel": partial(static_int8, MOBILENET, per_channel=True, activation_type=_UINT8),
    "bert_optimised": partial(optimised, LEGACY_BERT, _FUSED),
    "bert_optimised_sdpa": partial(optimised, BERT, {"SkipLayerNormalization"}),
    "qwen_optimised": partial(
        optimised, FOLDER / "qwen_dynamo.onnx", {"SkipSimplifiedLayerNormalization"}, opt_level=0
    ),
    "bert_q4": partial(weights_only, BERT, op_types_to_quantize=("MatMul", "Gather")),
    "bert_q8": partial(weights_only, BERT, bits=8, is_symmetric=True),
    "bert_half": partial(half, LEGACY_BERT, keep_io_types=True),
    "resnet_half": partial(half, RESNET),
}
