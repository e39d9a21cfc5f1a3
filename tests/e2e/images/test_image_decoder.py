"""ONNX's ImageDecoder, against Pillow."""

import io

import numpy as np
import pytest
from PIL import Image

from support.image_files import bad_files, blank_png, good_files, png_of, unsupported_files
from tools.harness import InferError, Server, model_from_text
from tools.harness.images import picture

MODELS = {
    name: model_from_text(
        f'(uint8[N] file) => (uint8[H,W,C] y) {{ y = ImageDecoder<pixel_format="{name}">(file) }}'
    )
    for name in ("RGB", "BGR", "Grayscale")
}


def request_for(file):
    return {"file": np.frombuffer(file, np.uint8)}


@pytest.fixture(scope="module")
def server():
    with Server(MODELS) as running:
        yield running


@pytest.mark.parametrize("name", good_files())
def test_it_gives_pillows_bytes_as_they_are_stored(server, name):
    file = good_files()[name]
    rgb = Image.open(io.BytesIO(file)).convert("RGB")
    expected = {"RGB": rgb, "BGR": np.asarray(rgb)[..., ::-1], "Grayscale": np.atleast_3d(rgb.convert("L"))}

    for model, pixels in expected.items():
        np.testing.assert_array_equal(server.infer(model, request_for(file))["y"], pixels)


def test_grey_of_16_bits_is_scaled_and_not_clipped(server):
    grey = np.asarray(picture(9, 7).convert("L"))
    file = png_of((grey.astype(int) * 257).astype(">u2"), colour=0)

    np.testing.assert_array_equal(server.infer("Grayscale", request_for(file))["y"][..., 0], grey)


@pytest.mark.parametrize("name", bad_files())
def test_a_bad_file_is_refused(server, name):
    file, status, message = bad_files()[name]

    with pytest.raises(InferError, match=f"{status}: .*{message}"):
        server.infer("RGB", request_for(file))


def test_other_formats_are_refused_by_name(server):
    for name, file in unsupported_files().items():
        with pytest.raises(InferError, match=f"501: .*{name} is not supported"):
            server.infer("RGB", request_for(file))


@pytest.mark.threaded
def test_a_bad_file_fails_alone_in_its_batch(serve):
    server = serve(MODELS, {"batching.max_delay": "200ms"})
    files = [good_files()["jpeg"], bad_files()["jpeg_with_hole"][0], good_files()["webp"]]

    replies = server.infer_at_once("RGB", list(map(request_for, files)))

    assert [reply.status for reply in replies] == [200, 400, 200]
    np.testing.assert_array_equal(replies[2].outputs()["y"], Image.open(io.BytesIO(files[2])))


def test_pixels_that_the_memory_could_never_hold_are_refused(serve):
    server = serve(MODELS, {"server.max_memory": "64MiB"})

    with pytest.raises(InferError, match=r"413: .*6000 by 5000 pixels"):
        server.infer("RGB", request_for(blank_png(6000, 5000)))
    assert server.infer("RGB", request_for(blank_png(600, 500)))["y"].shape == (500, 600, 3)
