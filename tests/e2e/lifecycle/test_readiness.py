"""What a failed load does to the server's readiness, and how it shows."""

import json
import re
import shutil
import signal

import pytest

from support.repositories import LiveServer, added_by, adder, lay_out
from support.wire import wait_until

CONTROL = {"server.allow_control": True}
TRUNCATED = adder(2).SerializeToString()[:-9]


def is_ready(server):
    return server.client.get("/v2/health/ready").status == 200


def alarms(server):
    """The series of the *_failed metrics that are 1."""
    return set(re.findall(r"^batchd_(\w+_failed.*) 1$", server.client.get("/metrics").body.decode(), re.M))


def failed(model):
    return {f'model_load_failed{{model="{model}"}}'}


def hang_up(server):
    server.process.send_signal(signal.SIGHUP)


def control(server, model, action, **parameters):
    return server.client.post(f"/v2/repository/models/{model}/{action}", {"parameters": parameters})


TROUBLES = {
    "a new model": ("new.onnx", TRUNCATED, failed("new")),
    "a new version": ("m/2/model.onnx", TRUNCATED, failed("m")),
    "a new config": ("m/config.pbtxt", "max_batch_size 8", failed("m")),
    "another backend": ("m/config.pbtxt", 'backend: "python"', failed("m")),
    "a second model of that name": ("m.onnx", adder(2), {"repository_scan_failed"}),
}


@pytest.mark.parametrize(
    ("settings", "trigger"), [({}, hang_up), ({"server.poll_interval": "20ms"}, id)], ids=["SIGHUP", "poll"]
)
@pytest.mark.parametrize(("name", "content", "expected"), TROUBLES.values(), ids=TROUBLES)
def test_a_broken_file_leaves_the_server_ready_and_shows_until_it_is_gone(
    serve, tmp_path, settings, trigger, name, content, expected
):
    server = serve(lay_out(tmp_path, {"m/1/model.onnx": adder(1)}), settings)
    assert alarms(server) == set()

    lay_out(tmp_path, {name: content})
    trigger(server)
    wait_until(lambda: alarms(server) == expected)
    assert is_ready(server)
    assert added_by(server.client, "m") == ("1", 1)

    (tmp_path / name).unlink()
    trigger(server)
    wait_until(lambda: not alarms(server))


def test_a_late_model_that_fails_answers_503_and_serves_once_it_is_whole(serve, tmp_path):
    server = serve(tmp_path, {"server.poll_interval": "20ms"})

    lay_out(tmp_path, {"new.onnx": TRUNCATED})
    wait_until(lambda: alarms(server))
    assert (is_ready(server), server.client.get("/v2/models/new/ready").status) == (True, 503)

    lay_out(tmp_path, {"new.onnx": adder(2)})
    wait_until(lambda: not alarms(server))
    assert added_by(server.client, "new") == ("1", 2)


@pytest.mark.parametrize("mode", ["all", "explicit"])
def test_a_load_request_that_fails_shows_until_the_model_loads_or_is_unloaded(serve, tmp_path, mode):
    server = serve(lay_out(tmp_path, {"m.onnx": adder(1)}), CONTROL | {"server.model_control": mode})
    lay_out(tmp_path, {"new.onnx": TRUNCATED})

    assert control(server, "new", "load").status == 400
    assert control(server, "m", "load", config=json.dumps({"max_batch_size": "x"})).status == 400
    assert (is_ready(server), alarms(server)) == (True, failed("new") | failed("m"))

    control(server, "new", "unload").checked()
    control(server, "m", "load").checked()
    assert alarms(server) == set()


def test_a_model_that_a_reload_selects_cannot_make_the_server_unready(serve, tmp_path):
    settings = "[server]\nmodel_control = explicit\n"
    lay_out(tmp_path, {"models/broken.onnx": TRUNCATED, "batchd.conf": settings})
    server = serve(tmp_path / "models", arguments=["-c", tmp_path / "batchd.conf"])

    lay_out(tmp_path, {"batchd.conf": settings + "startup_model = broken"})
    hang_up(server)

    wait_until(lambda: alarms(server) == failed("broken"))
    assert is_ready(server)


def test_a_refused_config_shows_until_one_is_accepted(serve, tmp_path):
    server = serve(None, arguments=["-c", lay_out(tmp_path, {"batchd.conf": ""}) / "batchd.conf"])

    for text, expected in [("[server]\nthraeds = 2", {"config_reload_failed"}), ("", set())]:
        lay_out(tmp_path, {"batchd.conf": text})
        hang_up(server)
        wait_until(lambda expected=expected: alarms(server) == expected)
        assert is_ready(server)


REMEDIES = {
    "mended": lambda _, folder: lay_out(folder, {"m/1/model.onnx": adder(1)}),
    "deleted": lambda _, folder: shutil.rmtree(folder / "m"),
    "unloaded": lambda server, _: control(server, "m", "unload").checked(),
}


@pytest.mark.parametrize("remedy", REMEDIES.values(), ids=REMEDIES)
def test_a_model_that_fails_at_the_start_holds_up_readiness_only_once(tmp_path, remedy):
    lay_out(tmp_path, {"m/1/model.onnx": TRUNCATED})
    with LiveServer(tmp_path, CONTROL | {"server.poll_interval": "20ms"}) as server:
        assert control(server, "m", "load").status == 400
        assert (is_ready(server), alarms(server)) == (False, failed("m"))

        remedy(server, tmp_path)
        wait_until(lambda: is_ready(server) and not alarms(server))

        lay_out(tmp_path, {"m/1/model.onnx": TRUNCATED})
        assert control(server, "m", "load").status == 400
        assert (is_ready(server), alarms(server)) == (True, failed("m"))
