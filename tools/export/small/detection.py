"""Narrow detectors, and networks that warp their images."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional
from torchvision import ops
from torchvision.models import detection

from tools.export.detectors import export_detector
from tools.export.exporters import export_image_model, export_torch
from tools.export.small import Recipes, randomised

SIDE = 32
WIDTH = 8
CLASSES = 3


class Pyramid(nn.Module):
    out_channels = WIDTH

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Conv2d(3, WIDTH, 4, stride=4)
        self.coarse = nn.Conv2d(WIDTH, WIDTH, 2, stride=2)
        self.merge = ops.FeaturePyramidNetwork([WIDTH, WIDTH], WIDTH)

    def forward(self, x: Any) -> Any:
        fine = self.fine(x).relu()
        return self.merge({"0": fine, "1": self.coarse(fine).relu()})


def mask_rcnn(path: Path) -> None:
    pool = partial(
        ops.MultiScaleRoIAlign, ["0", "1"], sampling_ratio=2, canonical_scale=12, canonical_level=3
    )
    model = detection.MaskRCNN(
        Pyramid(),
        min_size=SIDE,
        max_size=2 * SIDE,
        rpn_anchor_generator=detection.anchor_utils.AnchorGenerator(((8,), (16,)), ((1.0,), (1.0,))),
        rpn_post_nms_top_n_test=12,
        box_roi_pool=pool(2),
        box_head=detection.faster_rcnn.TwoMLPHead(4 * WIDTH, 16),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(16, CLASSES),
        box_detections_per_img=4,
        mask_roi_pool=pool(3),
        mask_head=detection.mask_rcnn.MaskRCNNHeads(WIDTH, [WIDTH], 1),
        mask_predictor=detection.mask_rcnn.MaskRCNNPredictor(WIDTH, WIDTH, CLASSES),
    )
    export_detector(randomised(model), SIDE, path)


class OneStage(nn.Module):
    """Ends in suppression, as YOLO's exports can, and then describes each box that it found."""

    def __init__(self) -> None:
        super().__init__()
        self.head = nn.Conv2d(3, 5 + WIDTH, 8, stride=8)

    def forward(self, x: Any) -> Any:
        cells = self.head(x)
        rows = cells[0, :5].flatten(1).T.sigmoid()
        boxes = ops.box_convert(rows[:, :4] * 4, "cxcywh", "xyxy")
        found = boxes[ops.nms(boxes, rows[:, 4], 0.4)]
        return found, ops.roi_align(
            cells[:, 5:], functional.pad(found, (1, 0)), 2, sampling_ratio=2, aligned=True
        )


class Warper(nn.Module):
    """A spatial transformer, whose result is cut into overlapping patches and put together again."""

    def __init__(self) -> None:
        super().__init__()
        self.locate = nn.Sequential(nn.Conv2d(3, 6, 8, stride=8), nn.AdaptiveAvgPool2d(1), nn.Tanh())
        self.patches = nn.Conv2d(3, 2 * 9, 3, stride=2, padding=1)

    def forward(self, x: Any) -> Any:
        grid = functional.affine_grid(
            self.locate(x).view(-1, 2, 3), [x.shape[0], 3, 12, 12], align_corners=False
        )
        warped = functional.grid_sample(x, grid, padding_mode="border", align_corners=False)
        return functional.fold(self.patches(warped).flatten(2), (12, 12), 3, padding=1, stride=2)


def one_stage(path: Path, dynamo: bool) -> None:
    example = torch.randn(1, 3, SIDE, SIDE)
    export_torch(randomised(OneStage()), {"x": (example, {})}, path, dynamo, ["boxes", "features"])


def export(build: Callable[[], Any], path: Path, dynamo: bool) -> None:
    export_image_model(randomised(build()), SIDE, path, dynamo)


RECIPES: Recipes = {
    "mask_rcnn_ts": mask_rcnn,
    "one_stage_ts_batch1": partial(one_stage, dynamo=False),
    "one_stage_dynamo_batch1": partial(one_stage, dynamo=True),
    "warper_ts": partial(export, Warper, dynamo=False),
    "warper_dynamo": partial(export, Warper, dynamo=True),
}
