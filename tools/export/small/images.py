"""Narrow models of torchvision's, timm's and transformers' families, on 32 x 32 images."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from torch import nn
from torchvision import models

from tools.export.exporters import export_image_model, export_torch
from tools.export.small import Recipes, randomised

SIDE = 32
CLASSES = 5


def resnet(**options: Any) -> Any:
    block = options.pop("block", timm.models.resnet.BasicBlock)
    return timm.models.ResNet(block, (1, 1, 1, 1), CLASSES, stem_width=8, channels=(8, 8, 16, 16), **options)


def se_resnext_d() -> Any:
    options = {"cardinality": 2, "base_width": 32, "avg_down": True, "block_args": {"attn_layer": "se"}}
    return resnet(block=timm.models.resnet.Bottleneck, stem_type="deep", **options)


def mobilenet_v3() -> Any:
    block = partial(models.mobilenetv3.InvertedResidualConfig, dilation=1, width_mult=1)
    blocks = [
        block(8, 3, 16, 8, False, "RE", 1),
        block(8, 5, 24, 16, True, "HS", 2),
        block(16, 5, 40, 16, True, "HS", 1),
    ]
    return models.MobileNetV3(blocks, 24, CLASSES)


def efficientnet() -> Any:
    fused, inverted = models.efficientnet.FusedMBConvConfig, models.efficientnet.MBConvConfig
    blocks = [fused(2, 3, 1, 8, 8, 1), inverted(3, 5, 2, 8, 16, 2)]
    return models.EfficientNet(blocks, dropout=0.2, num_classes=CLASSES)


def convnext() -> Any:
    block = models.convnext.CNBlockConfig
    return models.ConvNeXt([block(8, 16, 1), block(16, None, 1)], num_classes=CLASSES)


def dinov2() -> Any:
    """Made for another image size, so that its positions are interpolated."""
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "mlp_ratio": 2}
    config = transformers.Dinov2Config(image_size=24, patch_size=4, num_labels=CLASSES, **sizes)
    return transformers.Dinov2ForImageClassification(config)


def segmenter() -> Any:
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, stride=2, padding=1, padding_mode="reflect"),
        nn.InstanceNorm2d(8, affine=True),
        nn.PReLU(8),
        nn.Conv2d(8, 8, 3, padding=2, dilation=2),
        nn.GroupNorm(2, 8),
        nn.Mish(),
        nn.MaxPool2d(3, stride=2, ceil_mode=True),
        nn.ConvTranspose2d(8, 8, 3, stride=2, padding=1, output_padding=1),
        nn.LeakyReLU(),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Conv2d(8, 3, 1),
        nn.LogSoftmax(dim=1),
    )


def vit() -> Any:
    return models.VisionTransformer(SIDE, 8, 1, 2, 16, 32, num_classes=CLASSES)


def export(build: Callable[[], Any], path: Path, dynamo: bool, **options: Any) -> None:
    export_image_model(randomised(build()), SIDE, path, dynamo, **options)


def export_batch_of_one(build: Callable[[], Any], path: Path, dynamo: bool) -> None:
    export_torch(randomised(build()), {"x": (torch.randn(1, 3, SIDE, SIDE), {})}, path, dynamo)


ts = partial(export, dynamo=False)
dynamo = partial(export, dynamo=True)

_plain_resnet = partial(resnet, stem_type="deep")
_mobilenet_v2 = partial(models.MobileNetV2, CLASSES, 0.25, [[1, 16, 1, 1], [4, 24, 2, 2]])
_densenet = partial(models.DenseNet, 4, (2, 2), 8, 2, num_classes=CLASSES)
_shufflenet = partial(models.ShuffleNetV2, [2, 1, 1], [8, 16, 16, 24, 32], CLASSES)
_swin = partial(models.SwinTransformer, [4, 4], 8, [2, 1], [2, 2], [4, 4], 2, num_classes=CLASSES)
_convnext_v2 = partial(timm.models.ConvNeXt, 3, CLASSES, depths=(1,) * 4, dims=(8, 8, 16, 16), use_grn=True)
_timm_vit = partial(timm.models.VisionTransformer, SIDE, 8, 3, CLASSES, embed_dim=16, depth=2, num_heads=2)
_mixer = partial(timm.models.MlpMixer, CLASSES, SIDE, 3, 8, num_blocks=1, embed_dim=16)

RECIPES: Recipes = {
    "resnet_ts": partial(ts, _plain_resnet),
    "resnet_ts_opset9": partial(ts, _plain_resnet, opset_version=9, do_constant_folding=False),
    "resnet_dynamo_batch1": partial(export_batch_of_one, _plain_resnet, dynamo=True),
    "se_resnext_dynamo": partial(dynamo, se_resnext_d),
    "mobilenet_v2_dynamo": partial(dynamo, _mobilenet_v2),
    "mobilenet_v3_ts": partial(ts, mobilenet_v3),
    "efficientnet_dynamo": partial(dynamo, efficientnet),
    "densenet_ts": partial(ts, _densenet),
    "shufflenet_ts": partial(ts, _shufflenet),
    "convnext_dynamo": partial(dynamo, convnext),
    "convnext_v2_ts": partial(ts, _convnext_v2),
    "vit_ts_batch1": partial(export_batch_of_one, vit, dynamo=False),
    "vit_dynamo": partial(dynamo, _timm_vit),
    "swin_ts": partial(ts, _swin),
    "mixer_dynamo": partial(dynamo, _mixer),
    "dinov2_ts": partial(ts, dinov2),
    "segmenter_ts": partial(ts, segmenter),
    "segmenter_dynamo": partial(dynamo, segmenter),
}
