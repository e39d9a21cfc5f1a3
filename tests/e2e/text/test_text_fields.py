"""What changes a result in OpenAI's, Cohere's, Jina's, Voyage's or TEI's API is honoured, or gets 400."""

import base64

import cohere
import numpy as np
import pytest
from tokenizers import Tokenizer

from support.text_models import classifier, encoder, files, reference
from tools.harness import InferError, Server, hub
from tools.harness.text import embed, quotations, rerank, unit, write_folder

LIMIT = 32
TEXTS = ["", "A lone word", *quotations()[:12], " ".join(quotations()[:9])]
QUERY = "What will tomorrow bring?"
PROMPTS = {"query": "query: ", "passage": "passage: ", "clustering": "topic: "}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    settings = {"sentence_bert_config": {"max_seq_length": LIMIT}}
    write_folder(
        folder / "vectors", files(encoder(), config_sentence_transformers={"prompts": PROMPTS}, **settings)
    )
    write_folder(folder / "scores", files(classifier(), **settings))
    with Server(folder, tcp=True) as started:
        yield started


def assert_near(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def cutting(model, direction):
    made = reference(model)
    made.tokenizer.enable_truncation(LIMIT, direction=direction)
    return made


@pytest.fixture(scope="module")
def vectors():
    return cutting(encoder(), "right")


@pytest.fixture(scope="module")
def logits():
    return cutting(classifier(), "right")


@pytest.mark.parametrize(
    ("fields", "prompt"),
    [
        *(({"input_type": word}, "query: ") for word in ["query", "search_query"]),
        *(({"input_type": word}, "passage: ") for word in ["document", "passage", "search_document"]),
        ({"input_type": "clustering"}, "topic: "),
        ({"task": "retrieval.query"}, "query: "),
        ({"task": "retrieval.passage", "input_type": "document"}, "passage: "),
        ({"prompt_name": "clustering"}, "topic: "),
        ({"input_type": None, "prompt_name": None}, ""),
    ],
)
def test_each_apis_word_chooses_the_prompt(server, vectors, fields, prompt):
    assert_near(embed(server.client, TEXTS, **fields), vectors.embed([prompt + text for text in TEXTS]))


@pytest.mark.parametrize("field", ["normalize", "normalized"])
def test_a_vector_may_keep_its_length(server, vectors, field):
    expected = np.stack([vectors(text).mean(axis=0) for text in TEXTS])

    assert_near(embed(server.client, TEXTS, **{field: False}), expected)
    assert_near(embed(server.client, TEXTS, output_dimension=3, **{field: True}), unit(expected[:, :3]))


@pytest.mark.parametrize(
    ("fields", "direction"),
    [
        ({"truncation_direction": "Left"}, "left"),
        ({"truncation_direction": "left", "truncation": True}, "left"),
        ({"truncate": "START"}, "left"),
        ({"truncate": "END", "truncation_direction": "right"}, "right"),
    ],
)
def test_either_end_may_be_cut(server, fields, direction):
    expected, scorer = cutting(encoder(), direction), cutting(classifier(), direction)
    ids = [encoding.ids for encoding in reference(encoder()).tokenizer.encode_batch(TEXTS)]

    assert_near(embed(server.client, TEXTS, **fields), expected.embed(TEXTS))
    assert_near(embed(server.client, ids, **fields), expected.embed(TEXTS))
    for query in [QUERY, TEXTS[-1]]:
        scores = rerank(server.client, query, TEXTS, raw_scores=True, **fields)
        assert_near(scores, [scorer(query, text)[0] for text in TEXTS])


@pytest.mark.parametrize("field", ["max_tokens_per_doc", "max_doc_length"])
@pytest.mark.parametrize(("direction", "kept"), [("right", slice(3)), ("left", slice(-3, None))])
def test_a_document_is_cut_to_its_own_limit(server, logits, field, direction, kept):
    documents = ["one", "one two three", "one two three four", "five six seven " * 40 + "eight"]
    fields = {field: 3, "truncation_direction": direction, "truncate": False, "raw_scores": True}

    scores = rerank(server.client, QUERY, documents, **fields)

    assert_near(scores, [logits(QUERY, " ".join(text.split()[kept]))[0] for text in documents])


def test_other_names_for_the_best_and_their_texts(server):
    def results(**fields):
        return server.client.post("/v1/rerank", {"query": QUERY, "documents": TEXTS} | fields).checked().body

    assert results(top_k=2, return_text=True) == results(top_n=2, return_documents=True) != results()
    assert results(top_k=2, top_n=2, max_chunks_per_doc=1, raw_scores=False) == results(top_n=2)


def test_jinas_and_voyages_defaults_are_accepted(server):
    fields = {"embedding_type": "base64", "late_chunking": False, "output_dtype": "float", "input": "x"}

    (entry,) = server.client.post("/v1/embeddings", fields).checked().json()["data"]

    vector = embed(server.client, "x", embedding_types=["float"])
    assert base64.b64decode(entry["embedding"]) == vector.tobytes()


def test_no_documents_give_no_results(server):
    def failures():
        (stats,) = server.client.get("/v2/models/scores/stats").json()["model_stats"]
        return stats["inference_stats"]["fail"]["count"]

    client, before = cohere.Client(api_key="unused", base_url=f"http://{server.address}"), failures()

    assert client.rerank(model="scores", query=QUERY, documents=[]).results == []
    assert client.rerank(model="scores", query=QUERY * 9000, documents=[], top_n=3).results == []
    assert failures() == before
    with pytest.raises(InferError, match="404"):
        rerank(server.client, QUERY, [], model="other")


def test_ids_of_openais_tokenizer_are_refused_with_langchains_switch(server):
    tokenizer = Tokenizer.from_file(str(hub.download("openai-community/gpt2", "tokenizer.json")))

    for text in TEXTS[1:]:
        with pytest.raises(InferError, match="400: .*check_embedding_ctx_length=False"):
            embed(server.client, [tokenizer.encode(text).ids])


LONG = "x " * LIMIT
EMBEDDING_REFUSALS = [
    ({"input": [7592, 102]}, "special token 101 at its start"),
    ({"input": [101]}, "special token 102 at its end"),
    ({"input": [101, 7592, 102, 0]}, "special token 102 at its end"),
    ({"input": [101, *[7592] * LIMIT]}, "special token 102 at its end"),
    ({"input": [101, 102], "input_type": "query"}, 'the prompt "query" cannot be put before token ids'),
    ({"prompt_name": "other"}, 'no prompt named "other"; it has "query", "passage", "clustering"'),
    ({"input_type": "classification"}, '"input_type"'),
    ({"task": "text-matching"}, 'no prompt named "text-matching"'),
    ({"task": "retrieval.query", "input_type": "document"}, '"input_type" contradicts'),
    ({"normalize": "yes"}, 'true or false for "normalize"'),
    ({"normalize": True, "normalized": False}, '"normalized" contradicts'),
    ({"dimensions": 2, "output_dimension": 3}, '"output_dimension" contradicts'),
    ({"truncation_direction": "up"}, 'left or right for "truncation_direction"'),
    ({"input": LONG, "truncation": False}, "it is too long"),
    ({"input": LONG, "truncate": "NONE"}, "it is too long"),
    ({"max_tokens": 2}, "leaves no room"),
    ({"embedding_type": "binary"}, 'float or base64 for "embedding_type"'),
    ({"embedding_types": ["float", "int8"]}, 'float or base64 for "embedding_types"'),
    ({"output_dtype": "int8"}, 'only "float" for "output_dtype"'),
    ({"add_special_tokens": False}, 'only true for "add_special_tokens"'),
    *(({name: True}, f'only false for "{name}"') for name in ["late_chunking", "return_multivector"]),
    *(({name: ["x"]}, f'does not support "{name}"') for name in ["images", "inputs", "texts", "prompt"]),
]
RERANK_REFUSALS = [
    ({"max_chunks_per_doc": 10}, 'only 1 for "max_chunks_per_doc"'),
    ({"max_tokens_per_doc": 0}, 'above 0 for "max_tokens_per_doc"'),
    ({"raw_scores": True, "normalize": True}, '"normalize" contradicts'),
    ({"prompt_name": "other"}, "it has none"),
    ({"documents": [{"text": "x", "image": "x.png"}]}, 'documents[0] has an "image"'),
    ({"documents": [LONG], "truncation": False}, "it is too long"),
    ({"instruction": "x"}, 'does not support "instruction"'),
]


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [("embeddings", {"input": "x"} | fields, cause) for fields, cause in EMBEDDING_REFUSALS]
    + [("rerank", {"query": "x", "documents": ["y"]} | fields, cause) for fields, cause in RERANK_REFUSALS],
)
def test_what_cannot_be_honoured_gets_a_400_that_names_it(server, route, body, cause):
    reply = server.client.post(f"/v1/{route}", body)

    assert reply.status == 400
    assert cause in reply.json()["error"]["message"]
