"""From a 2-megapixel JPEG to labels, against Pillow and onnxruntime in this process."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image

from bench.measure import LOAD_CORE, SERVER_CORE, Result, Row, alternate, calls_per_second, on_cores, pinned
from bench.rival import onnx_runtime
from tools.export import exported
from tools.harness import Server
from tools.harness.images import saved, upright

SIZE, SIDE, TURN_SECONDS = (1632, 1224), 224, 0.6


def photo() -> bytes:
    """Noise at every scale, which compresses as a photo does."""
    random = np.random.default_rng(0)
    octaves = [random.integers(0, 256, (3 * side, 4 * side, 3), np.uint8) for side in (1, 4, 16, 64, 256)]
    layers = [np.asarray(Image.fromarray(octave).resize(SIZE)) for octave in octaves]
    return saved(Image.fromarray(np.mean(layers, axis=0).astype(np.uint8)), "JPEG", quality=92)


def resize_and_crop(image: Image.Image) -> Image.Image:
    width, height = (int(256 * side / min(image.size)) for side in image.size)
    left, top = (width - SIDE) // 2, (height - SIDE) // 2
    return image.resize((width, height), Image.Resampling.BICUBIC).crop((left, top, left + SIDE, top + SIDE))


def warp(image: Image.Image) -> Image.Image:
    return image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)


def measure(name: str, shrink: Callable[[Image.Image], Image.Image]) -> Result:
    path, file = exported(name), photo()
    settings = json.loads(path.with_name("preprocessor_config.json").read_text())
    labels = json.loads(path.with_name("config.json").read_text())["id2label"]
    mean, deviation = (np.array(settings[key], np.float32) for key in ("image_mean", "image_std"))
    rival = onnx_runtime(path)

    def in_process() -> list[str]:
        pixels = (np.asarray(shrink(upright(file)), np.float32) / 255 - mean) / deviation
        logits = np.ravel(np.asarray(rival.run({"pixel_values": pixels.transpose(2, 0, 1)[None]})))
        return [labels[str(index)] for index in np.argsort(-logits)[:5]]

    with Server(path.parent, prefix=on_cores(SERVER_CORE), tcp=True) as server:

        def served() -> list[str]:
            return [each["label"] for each in server.client.post("/predict", file).checked().json()]

        def our_rate() -> float:
            with pinned([LOAD_CORE]):
                return calls_per_second(served, TURN_SECONDS)

        assert served() == in_process()
        return alternate(our_rate, partial(calls_per_second, in_process, TURN_SECONDS), "images/s")


def summary(_: Sequence[Result]) -> str:
    return (
        f"One core and one image at a time, of {SIZE[0]} by {SIZE[1]} pixels and {len(photo()) / 1e6:.1f} MB."
    )


RIVAL = "Pillow and onnxruntime"
ROWS = [
    Row("JPEG to microsoft/resnet-50", RIVAL, partial(measure, "hub_resnet50", resize_and_crop), 1.3),
    Row("JPEG to google/vit-base-patch16-224", RIVAL, partial(measure, "hub_vit", warp), 1.3),
]
