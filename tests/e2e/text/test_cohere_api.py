"""Cohere's /v2/rerank, /v2/embed and /v1/embed, with its client."""

import base64

import cohere
import numpy as np
import pytest

from support.text_apis import (
    QUERY,
    TEXTS,
    assert_near,
    assert_ranking,
    logits,
    oracle,
    pooled,
    serving,
    sigmoid,
    vectors,
)
from tools.harness.text import unit


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("models"), ["vectors", "scores"]) as started:
        yield started


@pytest.fixture(scope="module")
def client(server):
    return cohere.ClientV2(api_key="unused", base_url=f"http://{server.address}")


def embed(client, **fields):
    return client.embed(**{"model": "vectors", "texts": TEXTS, "input_type": "classification"} | fields)


def pairs(reply):
    return [(result.index, result.relevance_score) for result in reply.results]


def test_rerank_gives_the_best_first(client):
    every = client.rerank(model="scores", query=QUERY, documents=TEXTS, priority=3)
    best = client.rerank(model="scores", query=QUERY, documents=TEXTS, top_n=2)

    assert_ranking(pairs(every), sigmoid(logits(TEXTS)))
    assert_ranking(pairs(best), sigmoid(logits(TEXTS)), 2)
    assert every.id != best.id
    assert every.meta.tokens.input_tokens == sum(
        len(oracle("scores").tokenizer.encode(QUERY, text)) for text in TEXTS
    )


def test_rerank_cuts_each_document(client):
    reply = client.rerank(model="scores", query=QUERY, documents=["a b c", "d e"], max_tokens_per_doc=1)

    assert_ranking(pairs(reply), sigmoid(logits(["a", "d"])))


@pytest.mark.parametrize(
    ("input_type", "prompt"),
    [
        ("search_query", "query: "),
        ("search_document", "passage: "),
        ("clustering", "topic: "),
        ("classification", ""),
    ],
)
def test_the_input_type_chooses_the_prompt(client, input_type, prompt):
    reply = embed(client, input_type=input_type)

    assert_near(reply.embeddings.float_, vectors(TEXTS, prompt))
    assert (reply.texts, reply.response_type) == (TEXTS, "embeddings_by_type")


def test_embed_honours_the_limits(client):
    assert_near(embed(client, truncate="START").embeddings.float_, vectors(TEXTS, direction="left"))
    assert_near(embed(client, output_dimension=3).embeddings.float_, unit(pooled(TEXTS)[:, :3]))
    assert_near(embed(client, texts=["a b c"], max_tokens=4).embeddings.float_, vectors(["a b"]))
    assert embed(client, texts=[]).embeddings.float_ == []


@pytest.mark.parametrize("dimensions", [8, 5])
def test_each_type_holds_the_same_vectors(client, dimensions):
    types = ["ubinary", "float", "binary", "base64"]

    found = embed(client, embedding_types=types, output_dimension=dimensions).embeddings

    floats = np.array(found.float_, np.float32)
    packed = np.packbits(floats > 0, axis=1).astype(int)
    assert [base64.b64decode(each) for each in found.base64] == [row.tobytes() for row in floats]
    assert (found.ubinary, found.binary) == (packed.tolist(), (packed - 128).tolist())
    assert embed(client, embedding_types=["binary"]).embeddings.float_ is None


def test_the_first_version_gives_a_plain_list_unless_types_are_named(server):
    client = cohere.Client(api_key="unused", base_url=f"http://{server.address}")

    assert_near(embed(client).embeddings, vectors(TEXTS))
    assert_near(embed(client, embedding_types=["float"]).embeddings.float_, vectors(TEXTS))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"embedding_types": ["float", "int8"]}, 'for "embedding_types", but got "int8"'),
        ({"images": ["data:image/png;base64,"]}, '"images"'),
        ({"inputs": [{"content": [{"type": "text", "text": "x"}]}]}, '"inputs"'),
        ({"input_type": "image"}, '"input_type"'),
        ({"truncate": "NONE"}, "texts[2]: it is too long"),
        ({"texts": None}, '"texts" is missing'),
        ({"model": "scores"}, "is a cross-encoder"),
    ],
)
def test_a_refusal_names_its_cause(client, fields, cause):
    with pytest.raises(cohere.BadRequestError) as raised:
        embed(client, **fields)

    assert cause in raised.value.body["message"]


def test_an_unknown_model_is_not_found(client):
    with pytest.raises(cohere.NotFoundError, match='"other" is not found'):
        client.rerank(model="other", query=QUERY, documents=TEXTS)
