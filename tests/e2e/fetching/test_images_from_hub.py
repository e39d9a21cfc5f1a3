"""An image classifier that comes from the hub."""

from support.fetching import ADDRESS, ID
from tools.harness.images import PLAIN, flattener, picture, saved


def test_it_comes_with_its_processors_settings(hub, serve):
    settings = {
        "config.json": {"id2label": dict(enumerate("rgb"))},
        "preprocessor_config.json": PLAIN | {"size": 1},
    }
    hub.publish(ID, settings | {"onnx/model.onnx": flattener()})
    green = picture(1, 1)
    green.putpixel((0, 0), (0, 200, 100))

    reply = serve(ADDRESS).client.post(f"/models/{ID}", saved(green, "PNG"))

    assert [each["label"] for each in reply.checked().json()] == ["g", "b", "r"]
