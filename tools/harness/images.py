"""Pictures and their files, what Pillow makes of them, and folders of tiny image models."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import ExifTags, Image, ImageOps

from tools.harness.client import Reply
from tools.harness.graphs import model_from_text
from tools.harness.tensors import Array

SAMPLES = 40
# Each byte comes out as it is.
PLAIN = {"image_processor_type": "ViTImageProcessor", "do_rescale": False, "do_normalize": False}


def picture(width: int, height: int, channels: int = 3) -> Image.Image:
    """Noise over a slope, so that a pixel from the wrong place shows."""
    noise = np.random.default_rng([width, height]).integers(0, 2, (height, width, channels)) * 128
    slope = np.linspace(0, 60, width)[:, None] + np.linspace(0, 67, height)[:, None, None]
    return Image.fromarray((noise + slope).astype(np.uint8))


def saved(image: Image.Image, kind: str, orientation: int | None = None, **options: Any) -> bytes:
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Make] = "a phone"
        options["exif"][ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def upright(file: bytes) -> Image.Image:
    """As transformers' pipelines open it."""
    return ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGB")


def flattener() -> onnx.ModelProto:
    """Its logits are its input."""
    return model_from_text(
        "(float[N,3,H,W] pixel_values) => (float[N,L] logits) { logits = Flatten(pixel_values) }"
    )


def sampler() -> onnx.ModelProto:
    """Its logits are its input's height and width, and then SAMPLES of its values."""
    return model_from_text(
        f"""(float[1,3,H,W] pixel_values) => (float[1,{SAMPLES + 2}] logits) {{
            flat = Flatten(pixel_values)
            count = Size(pixel_values)
            places = Mod(picks, count)
            values = Gather<axis=1>(flat, places)
            shape = Shape<start=2>(pixel_values)
            sides = Cast<to=1>(shape)
            row = Flatten<axis=0>(sides)
            logits = Concat<axis=1>(row, values)
        }}""",
        {"picks": np.random.default_rng(0).integers(0, 1 << 30, SAMPLES)},
    )


def write_classifier(
    folder: Path, model: onnx.ModelProto, settings: Mapping[str, Any], labels: int, **config: Any
) -> Path:
    """Each label is named after its number."""
    folder.mkdir(parents=True, exist_ok=True)
    names = {str(number): str(number) for number in range(labels)}
    (folder / "config.json").write_text(json.dumps({"id2label": names} | config))
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    onnx.save(model, folder / "model.onnx")
    return folder


def scores_in_order(reply: Reply) -> Array:
    """Of a reply that has every one of such labels."""
    scores = {int(each["label"]): each["score"] for each in reply.checked().json()}
    return np.array([scores[number] for number in range(len(scores))], np.float32)
