"""Keys, readiness, the access log, statistics and limits on every route that takes text."""

import json

import pytest

from support.repositories import LiveServer
from support.secure import KEY, bearer
from support.text_apis import folders, serving
from support.wire import wait_until
from tools.harness.text import write_folder

# A body, the model that answers it, and the keys of an error.
TEI, COHERE, OLLAMA = {"error", "error_type"}, {"message"}, {"error"}
ROUTES = {
    "/embed": ({"inputs": "x"}, "vectors", TEI),
    "/embed_all": ({"inputs": "x"}, "vectors", TEI),
    "/embed_sparse": ({"inputs": "x"}, "sparse", TEI),
    "/rerank": ({"query": "x", "texts": ["y"]}, "scores", TEI),
    "/": ({"query": "x", "texts": ["y"]}, "scores", TEI),
    "/predict": ({"inputs": "x"}, "moods", TEI),
    "/models/moods": ({"inputs": "x"}, "moods", TEI),
    "/v1/embed": ({"texts": ["x"]}, "vectors", COHERE),
    "/v2/embed": ({"texts": ["x"]}, "vectors", COHERE),
    "/v2/rerank": ({"query": "x", "documents": ["y"]}, "scores", COHERE),
    "/api/embed": ({"input": "x"}, "vectors", OLLAMA),
    "/api/embeddings": ({"prompt": "x"}, "vectors", OLLAMA),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text(KEY)
    settings = {"server.api_key_file": keys, "server.access_log": "json", "server.max_request_size": "1KiB"}
    with serving(
        tmp_path_factory.mktemp("models"), ["vectors", "scores", "moods", "sparse"], settings
    ) as made:
        yield made


@pytest.mark.parametrize("path", ROUTES)
def test_a_key_and_the_size_limit_are_checked_in_the_apis_shape(server, path):
    body, _, keys = ROUTES[path]

    with server.connect() as first, server.connect() as second:
        keyless, large = first.post(path, body), second.post(path, body | {"user": "x" * 1024}, bearer())

    assert (keyless.status, set(keyless.json())) == (401, keys)
    assert (large.status, set(large.json())) == (413, keys)


@pytest.mark.parametrize("path", ROUTES)
def test_a_request_is_logged_and_counted_for_its_model(server, path):
    body, model, _ = ROUTES[path]

    def successes():
        (stats,) = server.client.get(f"/v2/models/{model}/stats", bearer()).json()["model_stats"]
        return stats["inference_stats"]["success"]["count"]

    def logged():
        lines = [json.loads(line) for line in server.log.split("\n")[:-1] if line.startswith("{")]
        return [line["model"] for line in lines if (line["path"], line["status"]) == (path, 200)]

    before = successes()
    server.client.post(path, body, bearer()).checked()

    assert successes() == before + 1
    wait_until(logged)
    assert logged() == [model]


def test_only_the_servers_health_needs_no_key(server):
    closed = ["/", "/models/vectors/health", "/models/vectors/info", "/api/tags", "/api/ps", "/api/version"]

    assert server.client.get("/health").status == 200
    assert {server.client.get(path).status for path in closed} == {401}
    assert {server.client.get(path, bearer()).status for path in closed} == {200}


def test_health_follows_readiness(tmp_path):
    write_folder(tmp_path / "vectors", folders()["vectors"])
    write_folder(tmp_path / "broken", folders()["scores"] | {"model.onnx": b"broken"})

    with LiveServer(tmp_path) as server:
        paths = ["/health", "/", "/models/broken/health", "/models/vectors/health", "/models/other/health"]
        assert [server.client.get(path).status for path in paths] == [503, 503, 503, 200, 404]
        reply = server.client.post("/models/broken/rerank", {"query": "x", "texts": ["y"]})
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/embed_all", {"inputs": ["x " * 30] * 1500}),
        ("/tokenize", {"inputs": "x " * 100_000}),
        ("/v2/embed", {"texts": ["\x7f" * 800] * 1000}),  # each byte comes back as six
    ],
)
def test_a_reply_that_max_memory_cannot_hold_is_refused_before_any_text_runs(tmp_path, path, body):
    with serving(tmp_path, ["vectors"], {"server.max_memory": "4MiB"}) as server:
        reply = server.client.post(path, json.dumps(body, ensure_ascii=False).encode())

        assert reply.status == 413
        assert b"max_memory" in reply.body
        assert server.client.get("/v2/models/stats").json()["model_stats"][0]["inference_count"] == 0
