"""A model answers to its id on the hub, and an hf:// model never to another publisher's."""

import ollama
import pytest
import tritonclient.grpc

from support.text_apis import QUERY, assert_near, folders, oracle
from support.text_models import encoder, reference
from tools.harness import Server
from tools.harness.text import write_folder

COMMIT = "0123456789" * 4
SEEDS = {"one/twin": 1, "two/twin": 2, "one/lone": 3, "one/rerank": 4, "one/copy": 5}

# Each gives the path and the body that name a model, and the way to the vector in the reply.
ROUTES = {
    "openai": lambda name: ("/v1/embeddings", {"model": name, "input": QUERY}, ["data", 0, "embedding"]),
    "cohere": lambda name: ("/v2/embed", {"model": name, "texts": [QUERY]}, ["embeddings", "float", 0]),
    "ollama": lambda name: ("/api/embed", {"model": f"{name}:latest", "input": QUERY}, ["embeddings", 0]),
    "tei": lambda name: (f"/models/{name}/embed", {"inputs": QUERY}, [0]),
    "tei's root": lambda name: (f"/models/{name}", {"inputs": QUERY}, [0]),
    "tei, escaped": lambda name: (f"/models/{name.replace('/', '%2F')}/embed", {"inputs": QUERY}, [0]),
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    cache = tmp_path_factory.mktemp("hub")
    sources: dict[str, object] = {
        hub_id: write_folder(
            cache / f"models--{hub_id.replace('/', '--')}/snapshots/{COMMIT}",
            folders()["vectors"] | {"model.onnx": encoder(seed=seed)},
        )
        for hub_id, seed in SEEDS.items()
    }
    listing = {"format_version": 1, "files": {name: {} for name in folders()["vectors"]}}
    write_folder(cache / "models--one--lone", {f"trees/{COMMIT}.json": listing})
    sources["one/lone"] = f"hf://one/lone@{COMMIT}"
    plain = write_folder(tmp_path_factory.mktemp("models") / "plain", folders()["vectors"])
    with Server(
        plain,
        {"server.allow_control": True},
        tcp=True,
        arguments=list(sources.values()),
        prefix=["env", f"HF_HUB_CACHE={cache}", "HF_HUB_OFFLINE=1"],
    ) as started:
        yield started


def ask(server, route, name):
    path, body, way = ROUTES[route](name)
    found = server.client.post(path, body).checked().json()
    for step in way:
        found = found[step]
    return [found]


@pytest.mark.parametrize("route", ROUTES)
def test_each_id_gets_its_own_model(server, route):
    for hub_id, seed in SEEDS.items():
        assert_near(ask(server, route, hub_id), reference(encoder(seed=seed)).embed([QUERY]))
    assert ask(server, route, "lone") == ask(server, route, "ONE/Lone") == ask(server, route, "one/lone")


@pytest.mark.parametrize("route", ROUTES)
def test_a_publisher_is_ignored_only_before_the_name_of_a_folder(server, route):
    other, neither, either = (
        server.client.post(*ROUTES[route](name)[:2]) for name in ["two/lone", "three/twin", "twin"]
    )

    assert (other.status, neither.status, either.status) == (404, 404, 404)
    assert b"is one/lone" in other.body
    assert ask(server, route, "original/copy") == ask(server, route, "one/copy")
    assert ask(server, route, "anyone/plain") == ask(server, route, "plain")


def test_the_descriptions_have_the_id(server):
    listed = [model.model for model in ollama.Client(f"http://{server.address}").list().models]

    assert {f"{name}:latest" for name in [*SEEDS, "lone", "plain"]} <= set(listed)
    assert server.client.get("/models/one/lone/info").json()["model_id"] == "one/lone"
    assert server.client.get("/v1/models/two/twin").json()["hub_id"] == "two/twin"
    assert [server.client.get(f"/models/{each}/lone/health").status for each in ["one", "two"]] == [200, 404]


def test_kserves_routes_take_the_id(server):
    inputs = oracle("vectors").inputs(QUERY)

    for rest in ["", "/versions/1", "/config", "/versions/1/stats"]:
        by_id = server.client.get(f"/v2/models/one/lone{rest}").checked()
        assert by_id.body == server.client.get(f"/v2/models/lone{rest}").body
    assert_near(server.infer("two/twin", inputs)["hidden"][0], reference(encoder(seed=2))(QUERY))
    assert server.client.get("/v2/models/two/lone").status == 404
    with tritonclient.grpc.InferenceServerClient(server.address) as client:
        assert client.get_model_metadata("one/lone").name == "lone"


def test_a_model_is_unloaded_and_loaded_by_its_id(server):
    server.client.post("/v2/repository/models/one/lone/unload").checked()
    assert server.client.get("/v2/models/lone/ready").status == 404

    server.client.post("/v2/repository/models/one/lone/load").checked()
    assert server.client.get("/v2/models/lone/ready").status == 200
