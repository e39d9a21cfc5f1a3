"""What a model is given for an image file: Pillow's very bytes, and what transformers makes of them."""

import base64
import json

import numpy as np
import pytest
from PIL import Image

from support import SUPPORT
from support.image_files import good_files
from tools.harness import Server, normal
from tools.harness.images import (
    PLAIN,
    SAMPLES,
    flattener,
    picture,
    sampler,
    saved,
    scores_in_order,
    upright,
    write_classifier,
)

STORED = json.loads((SUPPORT / "image_processors.json").read_text())
WIDTH, HEIGHT = 13, 37
FAMILIES = {"vit": "ViT", "swinv2": "ViT", "resnet": "ConvNext", "dinov2": "Bit"}
FILTERS = list(map(Image.Resampling, range(6)))


def logits(server, model, file):
    parameters = {"top_k": 1 << 20, "function_to_apply": "none"}
    body = {"inputs": base64.b64encode(file).decode(), "parameters": parameters}
    return scores_in_order(server.client.post(f"/models/{model}/predict", body))


def resized(image, width, height, resample):
    """Rows first, as transformers' default backend has it. Pillow may take the columns first."""
    return np.asarray(image.resize((width, image.height), resample).resize((width, height), resample))


def assert_as_pillow(server, file, resample=Image.Resampling.BICUBIC):
    given = logits(server, resample.name, file).reshape(3, HEIGHT, WIDTH).transpose(1, 2, 0)
    np.testing.assert_array_equal(given, resized(upright(file), WIDTH, HEIGHT, resample))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for resample in FILTERS:
        settings = PLAIN | {"size": [HEIGHT, WIDTH], "resample": resample}
        write_classifier(folder / resample.name, flattener(), settings, 3 * HEIGHT * WIDTH)
    cropping = {"size": {"shortest_edge": 45}, "do_center_crop": True, "crop_size": [HEIGHT, WIDTH]}
    write_classifier(folder / "cropping", flattener(), PLAIN | cropping, 3 * HEIGHT * WIDTH)
    for family in FAMILIES:
        write_classifier(folder / f"family_{family}", sampler(), {}, SAMPLES + 2, model_type=family)
    for name, case in STORED.items():
        write_classifier(folder / f"stored_{name}", sampler(), case["settings"], SAMPLES + 2)
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with Server(folder) as running:
        yield running


@pytest.mark.parametrize("name", good_files())
def test_a_file_as_people_save_it(server, name):
    assert_as_pillow(server, good_files()[name])


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_every_orientation(server, kind):
    for orientation in range(1, 9):
        assert_as_pillow(server, saved(picture(75, 42), kind, orientation))


@pytest.mark.parametrize("isa", ["baseline", "avx2", "auto"])
def test_every_filter_on_pictures_of_any_size(serve, folder, isa):
    server = serve(folder, {"engine.isa": isa, "server.model_control": "on_demand"})
    random = np.random.default_rng(0)
    for resample in FILTERS:
        for orientation in range(1, 9):
            width, height = np.exp(random.uniform(1.5, 6, 2)).astype(int).tolist()
            file = saved(picture(width, height), "PNG", orientation, compress_level=0)
            assert_as_pillow(server, file, resample)


@pytest.mark.parametrize(("width", "height"), [(640, 90), (91, 700), (20, 31), (45, 45)])
def test_a_crop_is_that_of_the_whole_resized_picture(server, width, height):
    for orientation in range(1, 9):
        file = saved(picture(width, height), "JPEG", orientation)
        whole = upright(file)
        across, down = (int(45 * side / min(whole.size)) for side in whole.size)
        left, top = (across - WIDTH) // 2, (down - HEIGHT) // 2
        expected = resized(whole, across, down, Image.Resampling.BILINEAR)

        given = logits(server, "cropping", file).reshape(3, HEIGHT, WIDTH).transpose(1, 2, 0)

        np.testing.assert_array_equal(given, expected[top : top + HEIGHT, left : left + WIDTH])


@pytest.mark.parametrize("name", STORED)
def test_settings_are_followed_as_transformers_does(server, name):
    """Its resizing is torchvision's, which is a level or two from Pillow's."""
    for size, expected in zip(STORED[name]["sizes"], STORED[name]["answers"], strict=True):
        given = logits(server, f"stored_{name}", saved(picture(*size), "PNG"))

        assert given[:2].tolist() == expected[:2]
        np.testing.assert_allclose(given[2:], expected[2:], atol=np.ptp(expected[2:]) / 80)


def test_settings_that_name_no_class_get_that_of_the_models_family(server):
    file = good_files()["png"]
    for family, name in FAMILIES.items():
        np.testing.assert_array_equal(
            logits(server, f"family_{family}", file), logits(server, f"stored_{name}", file)
        )


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"image_processor_type": "PerceiverImageProcessor"}, "PerceiverImageProcessor"),
        ({"image_processor_type": None}, "image_processor_type"),
        ({"do_pad": True, "pad_size": {"height": 9, "width": 9}}, "pad_size"),
        ({"auto_map": {"AutoImageProcessor": "own.Own"}}, "auto_map"),
        ({"resample": 7}, "resample"),
        ({"size": {"longest_edge": 9}}, "size"),
        ({"size": 0}, "size"),
        ({"do_center_crop": True}, "crop_size"),
        ({"do_normalize": True, "image_std": 0}, "image_std"),
        ({"image_mean": [0.5, 0.5]}, "image_mean"),
        ({"do_resize": "yes"}, "do_resize"),
    ],
)
def test_a_setting_that_is_not_followed_is_named_and_tensors_still_work(serve, tmp_path, settings, named):
    write_classifier(tmp_path / "m", flattener(), PLAIN | settings, 12)
    server = serve(tmp_path)
    x = normal(1, 3, 2, 2)

    for path, status in (("/predict", 400), ("/models/m/predict", 422)):
        reply = server.client.post(path, good_files()["png"])
        assert reply.status == status
        assert named in reply.json()["error"]
    assert named in server.log
    np.testing.assert_array_equal(server.infer("m", {"pixel_values": x})["logits"], x.reshape(1, 12))
