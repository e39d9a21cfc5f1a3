"""Ollama's routes, with its client."""

import ollama
import pytest

from support.text_apis import LIMIT, QUERY, TEXTS, assert_near, oracle, pooled, serving, vectors
from support.text_models import WIDTH
from tools.harness.text import unit


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("models"), ["vectors", "scores"]) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    return ollama.Client(f"http://{server.address}")


@pytest.mark.parametrize("name", ["vectors", "vectors:latest", "hf.co/someone/vectors:latest"])
def test_embed_gives_unit_vectors(client, name):
    reply = client.embed(name, TEXTS, keep_alive="5m", options={"temperature": 0.5, "num_ctx": -1})

    assert_near(reply.embeddings, vectors(TEXTS))
    assert reply.prompt_eval_count == sum(len(oracle("vectors").tokenizer.encode(text)) for text in TEXTS)
    assert (reply.model, reply.total_duration > 0) == ("vectors", True)


def test_embed_honours_the_limits(client):
    assert_near(client.embed("vectors", QUERY, dimensions=3).embeddings, unit(pooled([QUERY])[:, :3]))
    assert_near(client.embed("vectors", QUERY, dimensions=0).embeddings, vectors([QUERY]))
    assert_near(client.embed("vectors", "a b c", options={"num_ctx": 4}).embeddings, vectors(["a b"]))


def test_no_input_gives_no_vectors(client):
    assert client.embed("vectors").embeddings == client.embed("vectors", []).embeddings == []
    assert client.embeddings("vectors").embedding == []
    assert_near(client.embed("vectors", [""]).embeddings, vectors([""]))


def test_the_older_route_embeds_one_prompt(client):
    assert_near(client.embeddings("vectors", QUERY).embedding, vectors([QUERY])[0])


def test_the_embedding_models_are_listed_and_shown(server, client):
    (listed,), (running,), shown = client.list().models, client.ps().models, client.show("vectors:latest")

    assert listed.model == running.model == "vectors:latest"
    assert listed.size > 0
    assert listed.modified_at == shown.modified_at
    assert listed.modified_at.timestamp() == server.client.get("/v1/models/vectors").json()["created"]
    assert shown.capabilities == ["embedding"]
    family = shown.modelinfo["general.architecture"]
    assert [shown.modelinfo[f"{family}.{key}_length"] for key in ["context", "embedding"]] == [LIMIT, WIDTH]
    assert server.client.get("/api/version").json() == {"version": server.client.get("/v2").json()["version"]}


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        (lambda client: client.embed("vectors", TEXTS, truncate=False), 400, "input[2]: it is too long"),
        (lambda client: client.embed("vectors", "x", dimensions=WIDTH + 1), 400, '"dimensions"'),
        (lambda client: client.embed("scores", "x"), 400, "is a cross-encoder"),
        (lambda client: client.embed("vectors:q4", "x"), 404, '"vectors:q4" is not found'),
        (lambda client: client.show("other"), 404, '"other" is not found'),
        (lambda client: client.generate("vectors", "x"), 404, "models are at /api/embed"),
    ],
)
def test_a_refusal_names_its_cause(client, call, status, cause):
    with pytest.raises(ollama.ResponseError) as raised:
        call(client)

    assert raised.value.status_code == status
    assert cause in raised.value.error


@pytest.mark.parametrize(("path", "field"), [("/api/embed", "prompt"), ("/api/embeddings", "input")])
def test_the_other_routes_field_is_refused_rather_than_taken_for_no_text(server, path, field):
    reply = server.client.post(path, {"model": "vectors", field: "x"})

    assert reply.status == 400
    assert f'"{field}"' in reply.json()["error"]
