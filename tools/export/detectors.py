"""torchvision's detectors, with random weights that are scaled so that they find things."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torchvision.models.resnet import Bottleneck

from tools.export.exporters import export_torch

# Of the last layers' results. Their own initialisation gives every class the same score, and moves no box.
SPREADS = {"cls_logits": 1.5, "cls_score": 2.0, "bbox_pred": 0.3, "bbox_reg": 0.3, "mask_fcn_logits": 1.0}


class OneImage(nn.Module):
    """A detector takes a list of images, and gives a dictionary for each."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, image: Any) -> Any:
        return tuple(self.detector([image])[0].values())


def calibrate(detector: Any, image: Any) -> None:
    """Gives each layer, in the order in which the image reaches them, results of a useful size."""

    def measure(layer: Any, inputs: Any) -> None:
        layer.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        layer.running_var.copy_(inputs[0].var((0, 2, 3)))

    def rescale(layer: Any, inputs: Any) -> None:
        if layer in spreads:
            layer.weight *= spreads.pop(layer) / layer.forward(inputs[0]).std()

    layers = {layer: name.rpartition(".")[2] for name, layer in detector.named_modules()}
    spreads = {layer: SPREADS[name] for layer, name in layers.items() if name in SPREADS}
    hooks = [layer.register_forward_pre_hook(rescale) for layer in spreads]
    hooks += [layer.register_forward_pre_hook(measure) for layer in layers if hasattr(layer, "running_var")]
    with torch.no_grad():
        # Random residual branches at full strength would magnify a rounding error in every block.
        for block in layers:
            if isinstance(block, Bottleneck):
                block.bn3.weight *= 0.1
        detector.eval()([image])
    for hook in hooks:
        hook.remove()


def export_detector(detector: Any, side: int, path: Path, **options: Any) -> None:
    """It takes one `image` of any size, with values from 0 to 1. Only the older exporter can trace it."""
    image = torch.rand(3, side, side)
    calibrate(detector, image)
    with torch.no_grad():
        outputs = list(detector([image])[0])
        export_torch(
            OneImage(detector), {"image": (image, {1: "height", 2: "width"})}, path, False, outputs, **options
        )
