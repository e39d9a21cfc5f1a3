"""A server whose models come from the hub: while they download, when that fails, and across reloads."""

import re
import signal
from pathlib import Path

import pytest

from support.fetching import ADDRESS, ID, offline, plain, pull, refusal
from support.reloading import Reloading
from support.repositories import REQUEST, added_by, adder, index, lay_out
from support.supervision import Supervised, listening
from support.wire import wait_until
from tools.harness import Client, run_batchd
from tools.harness.client import TIMEOUT_SECONDS
from tools.harness.mock_hub import Answer

FILE = "model.onnx"


def states(server):
    return {entry["name"]: entry.get("state") for entry in index(server)}


@pytest.fixture
def downloading(hub, tmp_path):
    """A server that has one model from disk and one from the hub, and is stuck in downloading a third."""
    hub.publish(ID, plain(1))
    hub.publish("acme/quick", {f"onnx/{FILE}": adder(2)})
    lay_out(tmp_path, {"local.onnx": adder(3)})
    rest = hub.pause(FILE, 10)
    models = [ADDRESS, "hf://acme/quick", tmp_path / "local.onnx"]
    settings = ["--set=server.strict_readiness=false", "--set=server.allow_control=true"]
    with (
        listening(tmp_path / "s") as held,
        Supervised(tmp_path, *models, *settings, sockets=[held]) as server,
    ):
        while (notice := server.notice())["STATUS"] != "serving 2 models; downloading 1":
            assert "READY" not in notice
        assert "READY" not in notice
        wait_until(lambda: FILE in hub.sent)
        with Client(f"unix:{tmp_path}/s") as server.client:
            server.finish_download = rest.set
            yield server


@pytest.mark.threaded
def test_it_is_live_and_serves_the_others_until_a_download_makes_it_ready(downloading):
    client = downloading.client
    ready, asked = client.get("/v2/health/ready"), client.post("/v2/models/tiny/infer", REQUEST)

    assert client.get("/v2/health/live").status == 200
    assert (added_by(client, "quick"), added_by(client, "local")) == (("1", 2), ("1", 3))
    assert (ready.status, asked.status, client.post("/embed", {"inputs": "a"}).status) == (503, 503, 503)
    assert b"is being downloaded" in ready.body and b"is being downloaded" in asked.body
    assert states(downloading) == {"local": "READY", "quick": "READY", "tiny": "LOADING"}
    assert (client.get("/health").status, client.post("/embed", {"inputs": "x"}).status) == (503, 503)

    downloading.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload finished" in downloading.log)
    downloading.finish_download()

    assert downloading.wait_for("READY")["STATUS"] == "serving 3 models"
    assert (client.get("/v2/health/ready").status, added_by(client, "tiny")) == (200, ("1", 1))
    downloading.stop()


@pytest.mark.threaded
def test_sigterm_does_not_wait_for_a_download_and_the_next_start_resumes_it(
    hub, downloading, serve, tmp_path
):
    wait_until(lambda: any(path.stat().st_size for path in tmp_path.rglob("*.incomplete")))

    downloading.stop()

    assert "trying again" not in downloading.log
    assert added_by(serve(ADDRESS).client, "tiny") == ("1", 1)
    assert hub.ranges(FILE) == [None, "bytes=10-"]


@pytest.mark.threaded
def test_unloading_cancels_a_download_and_loading_begins_it_again(downloading):
    client = downloading.client

    client.post("/v2/repository/models/tiny/unload").checked()
    assert downloading.wait_for("READY")["STATUS"] == "serving 2 models"
    again = client.post("/v2/repository/models/tiny/load")

    assert again.status == 503 and b"will load after that" in again.body
    wait_until(lambda: states(downloading)["tiny"] == "READY")
    downloading.stop()


@pytest.mark.threaded
@pytest.mark.parametrize(("files", "words"), [(None, "no such repository"), ({FILE: b"junk"}, FILE)])
def test_a_model_that_the_start_cannot_fetch_or_load_ends_it(hub, tmp_path, files, words):
    hub.publish("acme/slow", {f"onnx/{FILE}": adder(2)})
    hub.pause(f"onnx/{FILE}", 10)
    if files:
        hub.publish(ID, files)

    with listening() as held, Supervised(tmp_path, "hf://acme/slow", ADDRESS, sockets=[held]) as server:
        assert server.process.wait(TIMEOUT_SECONDS) == 1

        assert len(re.findall("error: ", server.log)) == 1
        assert re.search(f'error: model "tiny": .*{words}', server.log)
        while not server.is_silent_for(0):
            assert "READY" not in server.notice()


def test_a_fetched_model_starts_without_the_hub_or_libcurl(hub, serve):
    hub.publish(ID, plain(1))
    first = serve(ADDRESS)
    hub.publish(ID, plain(2))
    hub.requests.clear()

    second = serve(ADDRESS)

    assert (added_by(second.client, "tiny"), hub.requests) == (("1", 1), [])
    maps = [Path(f"/proc/{server.process.pid}/maps").read_text() for server in (first, second)]
    assert ["libcurl" in each for each in maps] == [True, False]


@pytest.mark.parametrize("command", ["serve", "check", "inspect", "pull"])
def test_offline_a_missing_model_is_refused_without_a_request(hub, tmp_path, command):
    hub.publish(ID, plain(1))

    result = offline(command, ADDRESS, *([f"--listen=unix:{tmp_path}/s"] if command == "serve" else []))

    assert (result.returncode, hub.requests) == (1, [])
    assert (
        f"HF_HUB_OFFLINE is set: it is not in the cache, {tmp_path}/cache; run `batchd pull" in result.stderr
    )


@pytest.mark.threaded
def test_more_models_than_download_at_once_all_arrive(hub):
    for number in range(9):
        hub.publish(f"acme/m{number}", plain(number))

    result = run_batchd("check", *(f"hf://acme/m{number}" for number in range(9)))

    assert result.stdout == "ok: the settings are valid, and 9 models load\n", result.stderr


@pytest.mark.threaded
def test_reloads_add_update_and_drop_a_model_and_never_make_the_server_unready(hub, tmp_path):
    hub.publish(ID, plain(1))
    hub.publish(ID, plain(2), "v2")
    with Reloading(tmp_path) as server:
        for revision, before, after in (("main", 503, 1), ("v2", 200, 2)):
            rest = hub.pause(FILE, 10)
            server.reload(f"[model mine]\npath = {ADDRESS}@{revision}")

            assert server.client.get("/v2/health/ready").status == 200
            assert server.client.post("/v2/models/mine/infer", REQUEST).status == before
            rest.set()
            wait_until(lambda: "mine" in server.serving() and added_by(server.client, "mine")[1] == after)  # noqa: B023

        hub.publish(ID, plain(3), "v2")
        server.reload()
        assert added_by(server.client, "mine") == ("1", 2)
        pull(f"{ADDRESS}@v2")
        server.reload()
        assert added_by(server.client, "mine") == ("1", 3)
        assert "is no longer in the config" in server.reload("")


@pytest.mark.threaded
def test_a_download_that_fails_later_is_tried_again_by_a_reload_and_not_by_polling(hub, tmp_path):
    hub.publish(ID, plain(1))
    hub.fail("GET", FILE, lambda _: Answer(403))
    with Reloading(tmp_path) as server:
        server.reload(f"models = {ADDRESS}\npoll_interval = 10ms")
        wait_until(lambda: states(server)["tiny"] == "UNAVAILABLE")
        lay_out(tmp_path, {"models/polled.onnx": adder(1)})
        wait_until(lambda: "polled" in server.serving())

        assert b"forbids reading" in server.client.post("/v2/models/tiny/infer", REQUEST).body
        assert (server.client.get("/v2/health/ready").status, hub.sent) == (200, [FILE])
        server.reload()
        wait_until(lambda: "tiny" in server.serving())


def test_a_malformed_address_in_the_config_has_its_line(tmp_path):
    lay_out(tmp_path, {"batchd.conf": "[server]\nmodels = hf://tiny\n"})

    assert "batchd.conf:2: models: hf://tiny: expected" in refusal("check", "-c", tmp_path / "batchd.conf")


def test_a_model_answers_to_its_id_however_it_was_given(hub, serve, tmp_path):
    for number, name in enumerate("abcd"):
        hub.publish(f"acme/{name}", plain(number))
    by_path, linked = (lay_out(pull(f"hf://acme/{name}"), {"config.pbtxt": ""}) for name in "cd")
    (tmp_path / "link").symlink_to(linked)

    server = serve("hf://acme/a", {"model.mine.path": "hf://acme/b"}, arguments=[by_path, tmp_path / "link"])

    assert set(states(server)) == {"a", "mine", "c", "link"}
    assert [added_by(server.client, f"acme%2F{name}")[1] for name in "abcd"] == [0, 1, 2, 3]


def test_two_publishers_of_one_name_both_get_theirs_before_it(hub, serve):
    hub.publish(ID, plain(1))
    hub.publish("other/tiny", plain(2))

    server = serve(ADDRESS, arguments=["hf://other/tiny", f"{ADDRESS}@main"])

    assert set(states(server)) == {"acme--tiny", "other--tiny"}
    assert [added_by(server.client, name)[1] for name in ("acme--tiny", "other%2Ftiny")] == [1, 2]
    assert server.client.post("/v2/models/tiny/infer", REQUEST).status == 404


def test_two_revisions_need_names_of_their_own(hub):
    assert "give it a [model NAME] section" in refusal("check", ADDRESS, f"{ADDRESS}@v2")
    assert not hub.requests


@pytest.mark.threaded
def test_on_demand_the_first_request_waits_for_the_download(hub, serve):
    hub.publish(ID, plain(1))
    server = serve(ADDRESS, {"server.model_control": "on_demand"}, arguments=["hf://acme/absent"])
    assert (states(server), FILE in hub.sent) == ({"absent": "ON_DEMAND", "tiny": "ON_DEMAND"}, False)

    assert added_by(server.client, ID) == ("1", 1)

    for _ in range(3):
        assert b"failed to load" in server.client.post("/v2/models/absent/infer", REQUEST).body
    assert server.log.count('error: model "absent"') < 3
    assert server.client.get("/v2/health/ready").status == 200
