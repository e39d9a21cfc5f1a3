"""onnxruntime's optimisers and quantisers, each as a function that writes a case's model anew."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.transformers import fusion_options, optimizer

from tools.harness import Case


def session(level):
    """Without the layouts that are tied to the CPU that wrote the file."""

    def write(model, _requests, path):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath, options.log_severity_level = str(path), 4
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession(
            model.SerializeToString(), options, disabled_optimizers=["NchwcTransformer"]
        )

    return write


def transformers(**settings):
    def write(model, _requests, path):
        options = fusion_options.FusionOptions("bert")
        vars(options).update(settings, enable_shape_inference=False)  # which needs sympy
        optimizer.optimize_by_fusion(model, "bert", optimization_options=options).save_model_to_file(
            str(path)
        )

    return write


def dynamic(**settings):
    def write(model, _requests, path):
        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        quantization.quantize_dynamic(model, path, extra_options=options, **settings)

    return write


class Reader(quantization.CalibrationDataReader):
    def __init__(self, requests):
        self.requests = iter(requests)

    def get_next(self):
        return next(self.requests, None)


def static(**settings):
    def write(model, requests, path):
        quantization.quantize_static(model, path, Reader(requests[:1]), **settings)

    return write


def bnb4(kind):
    def write(model, _requests, path):
        quantizer = MatMulBnb4Quantizer(model, kind, 16)
        quantizer.process()
        quantizer.model.save_model_to_file(str(path))

    return write


MICROSOFT = {"UseQDQContribOps": True}
TOOLS = {
    "extended": session("EXTENDED"),
    "all": session("ALL"),
    "heads": transformers(use_multi_head_attention=True),
    "dynamic": dynamic(),
    "channels": dynamic(per_channel=True),
    "unsigned": dynamic(weight_type=QuantType.QUInt8),
    "qdq": static(per_channel=True, activation_type=QuantType.QUInt8),
    "qoperator": static(quant_format=QuantFormat.QOperator, activation_type=QuantType.QUInt8),
    "16bit": static(activation_type=QuantType.QUInt16, weight_type=QuantType.QInt16, extra_options=MICROSOFT),
    "4bit": static(activation_type=QuantType.QUInt8, weight_type=QuantType.QInt4, extra_options=MICROSOFT),
    "fp4": bnb4(MatMulBnb4Quantizer.FP4),
    "nf4": bnb4(MatMulBnb4Quantizer.NF4),
}


def rewritten(case, tools, tolerance):
    """The case after each of the named tools in turn."""
    model = onnx.load(case.model)
    with tempfile.TemporaryDirectory() as folder:
        for tool in tools:
            path = Path(folder, f"{tool}.onnx")
            TOOLS[tool](model, case.requests, path)
            model = onnx.load(path)
    return Case("-".join([case.name, *tools]), model, case.requests, tolerance)
