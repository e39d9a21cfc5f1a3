"""Requests and replies of /v1/embeddings, /v1/rerank and /v1/models, with the official clients."""

import json

import cohere
import numpy as np
import openai
import pytest

from support.text_models import WIDTH, classifier, encoder, files, reference
from tools.harness import Server
from tools.harness.text import embed, quotations, rerank, unit, write_folder

LIMIT = 32
TEXTS = ["A lone word", "", "Crème brûlée in 東京 😀", "very " * 100, *quotations()[:20]]
QUERY = "What will tomorrow bring?"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    settings = {"max_seq_length": LIMIT}
    write_folder(folder / "vectors", files(encoder(), sentence_bert_config=settings))
    write_folder(folder / "scores", files(classifier(), sentence_bert_config=settings))
    write_folder(folder / "tensors", {"model.onnx": encoder()})
    with Server(folder, {"server.max_texts": 50}, tcp=True) as started:
        yield started


@pytest.fixture(scope="module")
def vectors():
    return reference(encoder(), LIMIT)


@pytest.fixture(scope="module")
def scores():
    model = reference(classifier(), LIMIT)
    return 1 / (1 + np.exp([-model(QUERY, text)[0] for text in TEXTS]))


@pytest.fixture(scope="module")
def client(server):
    with openai.OpenAI(base_url=f"http://{server.address}/v1", api_key="unused", max_retries=0) as made:
        yield made


def assert_near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def rows(reply):
    assert [entry.index for entry in reply.data] == list(range(len(reply.data)))
    return np.array([entry.embedding for entry in reply.data], np.float32)


def test_a_list_gets_unit_vectors_and_usage(client, vectors):
    reply = client.embeddings.create(model="vectors", input=TEXTS, user="someone")

    assert_near(rows(reply), vectors.embed(TEXTS))
    tokens = sum(len(vectors.tokenizer.encode(text)) for text in TEXTS)
    assert (reply.usage.prompt_tokens, reply.usage.total_tokens) == (tokens, tokens)
    assert (reply.object, reply.model, reply.data[0].object) == ("list", "vectors", "embedding")


def test_floats_base64_and_a_lone_string_have_the_same_bits(client):
    together = rows(client.embeddings.create(model="vectors", input=TEXTS))

    decimal = rows(client.embeddings.create(model="vectors", input=TEXTS, encoding_format="float"))
    alone = [rows(client.embeddings.create(model="vectors", input=text))[0] for text in TEXTS]

    np.testing.assert_array_equal(decimal, together)
    np.testing.assert_array_equal(alone, together)


def test_token_ids_are_read_as_they_are(client, vectors):
    whole = reference(encoder()).tokenizer
    lists = [whole.encode(text).ids for text in TEXTS]

    several = client.embeddings.create(model="vectors", input=lists)
    lone = client.embeddings.create(model="vectors", input=lists[3])

    assert_near(rows(several), vectors.embed(TEXTS))
    assert_near(rows(lone), vectors.embed(TEXTS[3:4]))
    assert lone.usage.total_tokens == LIMIT


@pytest.mark.parametrize("dimensions", [1, 2, 3, WIDTH])
def test_dimensions_cuts_a_vector_and_keeps_its_length(client, vectors, dimensions):
    reply = client.embeddings.create(model="vectors", input=TEXTS, dimensions=dimensions)

    assert_near(rows(reply), unit(vectors.embed(TEXTS)[:, :dimensions]))


def test_the_list_has_the_models_that_take_text(client):
    listed = client.models.list().data

    assert [(model.id, model.object) for model in listed] == [("scores", "model"), ("vectors", "model")]
    assert listed[0].created > 1_600_000_000
    assert client.models.retrieve("someone/vectors") == listed[1]


def test_the_client_raises_its_own_errors(client):
    with pytest.raises(openai.NotFoundError, match='"other" is not found') as unknown:
        client.embeddings.create(model="other", input="x")
    with pytest.raises(openai.BadRequestError, match="is empty") as empty:
        client.embeddings.create(model="vectors", input=[])
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("other")

    assert unknown.value.code == "model_not_found"
    assert empty.value.type == "invalid_request_error"


def test_a_model_may_have_its_publisher_or_be_left_out(server):
    named = embed(server.client, TEXTS, model="vectors")

    np.testing.assert_array_equal(embed(server.client, TEXTS, model="someone/vectors"), named)
    np.testing.assert_array_equal(embed(server.client, TEXTS), named)


def test_nulls_unknown_fields_and_any_layout_change_nothing(server):
    fields = {"input": TEXTS, "dimensions": None, "truncate": None, "extra": {"input": [1]}, "model": None}
    body = "\ufeff" + json.dumps(fields, indent=2, ensure_ascii=False).replace("\n", "\r\n")

    reply = server.client.post("/v1/embeddings", body.encode()).checked()

    assert reply.body == server.client.post("/v1/embeddings", {"input": TEXTS}).body


def test_coheres_client_gets_the_best_documents_first(server, scores):
    client = cohere.Client(api_key="unused", base_url=f"http://{server.address}")
    documents = [text if index % 2 else {"id": "x", "text": text} for index, text in enumerate(TEXTS)]

    best = client.rerank(model="scores", query=QUERY, documents=documents, top_n=5, return_documents=True)
    every = client.rerank(model="scores", query=QUERY, documents=TEXTS, top_n=1000, rank_fields=["text"])

    order = np.argsort(-scores).tolist()
    assert [(result.index, result.document.text) for result in best.results] == [
        (index, TEXTS[index]) for index in order[:5]
    ]
    assert [(result.index, result.document) for result in every.results] == [(index, None) for index in order]
    assert_near([result.relevance_score for result in every.results], scores[order])


def test_equal_documents_keep_their_order_and_come_back_whole(server):
    documents = ['"quoted"\\\n\x00\u2028😀'] * 3

    reply = server.client.post("/v1/rerank", {"query": "", "documents": documents, "return_documents": True})

    results = reply.checked().json()["results"]
    assert [(result["index"], result["document"]["text"]) for result in results] == list(enumerate(documents))


def test_what_just_fits_needs_no_truncation(server):
    assert embed(server.client, "x " * (LIMIT - 2), truncate=False).shape == (1, WIDTH)
    assert embed(server.client, [101, *[1] * (LIMIT - 2), 102], truncate=False).shape == (1, WIDTH)
    assert rerank(server.client, "x " * 9, ["x " * (LIMIT - 12)], truncate=False).shape == (1,)


EMBEDDING_REFUSALS = [
    (b"", "expected an object"),
    (b'["x"]', "expected an object"),
    (b'{"input": "x"} x', "the end of the JSON"),
    (b'{"input": "caf\xe9"}', "invalid UTF-8 at byte 14"),
    (b'{"input": "\xed\xa0\x80"}', "invalid UTF-8"),
    (b'{"input": "\\ud800"}', "surrogate pair"),
    (b'{"input": "x", "input": "y"}', "given twice"),
    ({}, '"input" is missing'),
    ({"input": []}, '"input" is empty'),
    ({"input": 5}, "a string, a list of strings, or token ids"),
    ({"input": ["x", 5]}, 'a string in "input"'),
    ({"input": ["x", None]}, 'a string in "input"'),
    ({"input": [[1], "x"]}, "a list of token ids"),
    ({"input": [[101, 102], []]}, "input[1]: the list of token ids is empty"),
    ({"input": [1, "x"]}, "expected a token id"),
    ({"input": [1.5]}, "expected a token id"),
    ({"input": [-1]}, "token id -1 is not in the model's vocabulary of 30522"),
    ({"input": [[101, 102], [1] * 99 + [30522]]}, "input[1]: the token id 30522"),
    ({"input": ["x"] * 51}, "too many texts: max_texts allows 50"),
    ({"input": [[1]] * 51}, "too many texts"),
    ({"input": ["x", "x " * (LIMIT - 1)], "truncate": False}, "input[1]: it is too long"),
    ({"input": [101, *[1] * (LIMIT - 1), 102], "truncate": False}, f"at most {LIMIT} tokens"),
    ({"input": "x", "truncate": "no"}, 'true or false for "truncate"'),
    ({"input": "x", "dimensions": 0}, 'above 0 for "dimensions"'),
    ({"input": "x", "dimensions": WIDTH + 1}, f"the model's vectors have {WIDTH}"),
    ({"input": "x", "encoding_format": "int8"}, "float or base64"),
    ({"input": "x", "model": 1}, 'a string for "model"'),
    ({"input": "x", "model": "scores"}, "is a cross-encoder; it serves /v1/rerank"),
    ({"input": "x", "model": "tensors"}, "holds its tokenizer.json"),
]
PAIR = {"query": "x", "documents": ["y"]}
RERANK_REFUSALS = [
    (b'{"query": "x", "documents": ["\xff"]}', "invalid UTF-8"),
    ({"documents": ["y"]}, '"query" is missing'),
    ({"query": "x"}, '"documents" is missing'),
    (PAIR | {"documents": "y"}, 'a list for "documents"'),
    (PAIR | {"documents": ["y", {"title": "z"}]}, 'documents[1] has no "text"'),
    (PAIR | {"documents": ["y"] * 51}, "too many texts"),
    (
        PAIR | {"documents": ["y " * (LIMIT - 3)], "truncate": False},
        "documents[0]: with the query, it is too",
    ),
    (PAIR | {"top_n": -1}, 'above 0 for "top_n"'),
    (PAIR | {"rank_fields": ["title"]}, 'only "text"'),
    (PAIR | {"model": "vectors"}, "is an embedding model; it serves /v1/embeddings"),
]


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [("embeddings", *each) for each in EMBEDDING_REFUSALS] + [("rerank", *each) for each in RERANK_REFUSALS],
)
@pytest.mark.parametrize("padding", [0, 100_000], ids=["on the loop", "off the loop"])
def test_a_bad_request_gets_a_400_that_names_the_cause(server, route, body, cause, padding):
    text = body if isinstance(body, bytes) else json.dumps(body).encode()

    reply = server.client.post(f"/v1/{route}", text + b" " * padding)

    assert reply.status == 400
    assert cause in reply.json()["error"]["message"]
