"""Stores samples of what transformers' image processors give: `./dev export image_processors`."""

import json
import tempfile
from pathlib import Path
from typing import Any

import transformers

from tools.harness import ROOT, Oracle
from tools.harness.images import picture, sampler

ANSWERS = ROOT / "tests/e2e/support/image_processors.json"
SIZES = [(61, 40), (33, 90)]
CLASSES = "Beit Bit CLIP ConvNext DeiT EfficientNet Levit MobileNetV1 MobileNetV2 MobileViT PoolFormer Pvt"


def of(name: str, **settings: Any) -> dict[str, Any]:
    return {"image_processor_type": f"{name}ImageProcessor", **settings}


def sides(height: int, width: int) -> dict[str, int]:
    return {"height": height, "width": width}


CASES = {name: of(name) for name in [*CLASSES.split(), "Segformer", "Siglip", "ViT"]} | {
    "resnet": {"feature_extractor_type": "ConvNextFeatureExtractor", "size": 24, "crop_pct": 0.875},
    "two_crops": of("ConvNext", size={"shortest_edge": 25}, crop_pct=0.7, do_center_crop=True, crop_size=20),
    "convnext_unresized": of("ConvNext", do_resize=False),
    "fast": {"image_processor_type": "ViTImageProcessorFast", "size": 20, "do_normalize": None},
    "list": of("ViT", size=[18, 30], resample=1, crop_pct=0.5),
    "number_as_edge": of("Siglip", size=20),
    "told_square": of("Bit", size=30, crop_size=[20, 25], default_to_square=True),
    "longest_edge": of("ViT", size={"shortest_edge": 25, "longest_edge": 45}),
    "within": of("ViT", size={"max_height": 31, "max_width": 27}),
    "padded": of("DeiT", size=sides(20, 30), crop_size=sides(27, 23)),
    "unresized": of("DeiT", do_resize=False, crop_size=30),
    "uncropped": of("CLIP", size=20, do_center_crop=False, do_pad=True),
    "never_cropped": of("Segformer", size=20, do_center_crop=True, crop_size=10),
    "one_mean": of("ViT", size=20, image_mean=0.3, image_std=0.2, rescale_factor=0.002),
    "unscaled": of("ViT", size=20, do_rescale=False, image_mean=[100, 110, 120], image_std=[50, 60, 70]),
    "unnormalised": of("ViT", size=20, do_normalize=False, do_flip_channel_order=True),
    "unflipped": of("MobileViT", size=30, crop_size=24, do_flip_channel_order=False, do_normalize=True),
    "nearest": of("EfficientNet", size=23, resample=0, rescale_offset=True, rescale_factor=2 / 255),
    "without_top": of("EfficientNet", size=23, include_top=False),
    "levit_sides": of("Levit", size=sides(20, 30), crop_size=18),
    "pool_square": of("PoolFormer", size=sides(20, 20), crop_size=20),
    "pool_whole": of("PoolFormer", size=20, crop_size=20, crop_pct=None),
    "pool_sides": of("PoolFormer", size=sides(20, 30), crop_size=20, crop_pct=0.8),
}


def answer(settings: dict[str, Any]) -> list[list[float]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "preprocessor_config.json").write_text(json.dumps(settings))
        processor = transformers.AutoImageProcessor.from_pretrained(folder)
    inputs = (processor(picture(*size), return_tensors="pt")["pixel_values"].numpy() for size in SIZES)
    sample = Oracle(sampler())
    return [[round(float(x), 3) for x in sample({"pixel_values": each})["logits"][0]] for each in inputs]


def main() -> None:
    lines = (
        f'"{name}":'
        + json.dumps({"settings": case, "sizes": SIZES, "answers": answer(case)}, separators=(",", ":"))
        for name, case in CASES.items()
    )
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


main()
