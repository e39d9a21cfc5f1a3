"""Writes photos into a folder, and prints what transformers' pipeline makes of each. It needs the export
environment: `python -m bench.image_peer MODEL FOLDER`."""

import json
import sys
from pathlib import Path

import transformers
from PIL import Image
from sklearn.datasets import load_sample_image

from tools.harness.hub import HUB_CACHE
from tools.harness.images import saved


def files() -> list[bytes]:
    """scikit-learn's two photographs, in the ways that phones and editors save them."""
    temple, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    large, veiled = temple.resize((1632, 1224)), flower.copy()
    veiled.putalpha(temple.convert("L"))
    kinds = ["JPEG", "PNG", "WEBP"]
    return [
        *(saved((temple, flower)[turn % 2], kinds[turn % 3], turn) for turn in range(1, 9)),
        saved(large, "JPEG", 6, quality=92),
        saved(large, "JPEG", progressive=True),
        saved(flower.convert("L"), "JPEG"),
        saved(temple.convert("CMYK"), "JPEG"),
        saved(flower.quantize(256), "PNG"),
        saved(veiled, "PNG"),
        saved(veiled, "WEBP"),
        saved(flower.resize((96, 64)), "WEBP", lossless=True),
    ]


def main(name: str, folder: str) -> None:
    pipeline = transformers.pipeline("image-classification", name, model_kwargs={"cache_dir": HUB_CACHE})
    answers = {}
    for number, file in enumerate(files()):
        path = Path(folder, str(number))
        path.write_bytes(file)
        answers[str(path)] = pipeline(str(path))
    print(json.dumps(answers))


main(*sys.argv[1:])
