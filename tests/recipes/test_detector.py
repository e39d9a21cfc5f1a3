"""The recipe for a detector, on a Mask R-CNN with random weights."""

from pathlib import Path

import torch
from torchvision.models import detection

from tools.export.detectors import calibrate
from tools.harness import Server, assert_close
from tools.harness.recipes import recipe


def test_a_detector_finds_torchvisions_objects_in_an_image_of_another_size(run):
    torch.manual_seed(0)
    sizes = {"min_size": 128, "rpn_post_nms_top_n_test": 50, "box_detections_per_img": 5}
    detector = detection.maskrcnn_resnet50_fpn(weights_backbone=None, **sizes)
    example, image = torch.rand(3, 128, 128), torch.rand(3, 128, 160)
    calibrate(detector, example)

    run(recipe("docs/models.md", "detector.onnx"), detector=detector, image=example)

    with Server(Path("detector.onnx")) as server, torch.no_grad():
        expected = {name: found.numpy() for name, found in detector([image])[0].items()}
        assert len(expected["boxes"]) == 5
        assert_close(server.infer("detector", {"image": image.numpy()}), expected)
