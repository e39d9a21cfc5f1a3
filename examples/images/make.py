"""Writes the pipeline's first model and the sample picture: `./dev export images`."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
from PIL import Image

HERE = Path(__file__).parent

# The digits model takes 8 x 8 amounts of ink, from 0 to 16.
PIXELS = """
<ir_version: 10, opset_import: ["" : 20]>
pixels (uint8[bytes] file) => (float[1, 64] pixels)
<int64[1] last = {2}, int64[2] front = {0, 1}, int64[4] size = {1, 1, 64, 64},
 float white = {255}, float level = {15.9375}>
{
    decoded = ImageDecoder<pixel_format = "Grayscale">(file)
    grey = Cast<to = 1>(decoded)
    plane = Squeeze(grey, last)
    image = Unsqueeze(plane, front)
    square = Resize<mode = "linear", antialias = 1>(image, "", "", size)
    small = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(square)
    ink = Sub(white, small)
    scaled = Div(ink, level)
    whole = Round(scaled)
    pixels = Flatten(whole)
}
"""


def main() -> None:
    onnx.save(onnx.parser.parse_model(PIXELS), HERE / "models/pixels/1/model.onnx")
    ink = json.loads((HERE.parent / "digits/seven.json").read_text())["inputs"][0]["data"]
    grey = (255 - np.reshape(ink, (8, 8)) * 255 / 16).astype(np.uint8)
    Image.fromarray(grey).resize((96, 96), Image.Resampling.NEAREST).save(HERE / "seven.jpg")


main()
