"""Exports the benchmark's graphs without their weights.

PyTorch's exporter needs the onnx package, which the bundle's machine may lack. So the graphs travel, and
refer to a file of weights that is made there.
"""

from pathlib import Path

import onnx
import torch

from tools.export.exporters import export_image_model, export_torch
from tools.gpu_bundle.models import weights_of, with_random_weights


def export(name: str, path: Path) -> None:
    model = with_random_weights(name)
    # Folding would make weights that the model does not have.
    if name == "resnet":
        export_image_model(model, 224, path, dynamo=False, do_constant_folding=False)
    else:
        example = (torch.ones(2, 7, dtype=torch.int64), {0: "batch", 1: "tokens"})
        inputs = {"input_ids": example, "attention_mask": example}
        export_torch(model, inputs, path, dynamo=False, do_constant_folding=False)

    exported = onnx.load(path)
    stored = {tensor.name: tensor for tensor in exported.graph.initializer}
    offset = 0
    for key, value in weights_of(model):
        onnx.external_data_helper.set_external_data(stored[key], f"{path.name}.data", offset, value.nbytes)
        stored[key].ClearField("raw_data")
        offset += value.nbytes
    path.write_bytes(exported.SerializeToString())
