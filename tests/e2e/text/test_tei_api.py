"""The routes of Text Embeddings Inference, and huggingface_hub's client."""

import numpy as np
import pytest
from huggingface_hub import InferenceClient
from huggingface_hub.errors import HfHubHTTPError

from support.text_apis import (
    LIMIT,
    MOODS,
    QUERY,
    TAGS,
    TEXTS,
    assert_near,
    assert_ranking,
    folders,
    logits,
    oracle,
    pooled,
    serving,
    sigmoid,
    softmax,
    vectors,
)
from support.text_models import encoder, reference
from tools.harness.text import unit


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("models"), list(folders()), {"server.max_texts": 20}) as started:
        yield started


@pytest.fixture
def post(server):
    return lambda path, **fields: server.client.post(path, fields).checked().json()


def client_of(server, path):
    return InferenceClient(f"http://{server.address}{path}", token="unused")


def assert_moods(predictions, scores, count=None):
    assert_ranking([(MOODS.index(each["label"]), each["score"]) for each in predictions], scores, count)


def entities(text):
    """As transformers' simple aggregation, but for the words."""
    encoding, scores = oracle("tags").tokenizer.encode(text), softmax(oracle("tags")(text))
    groups = []
    for (start, end), row in list(zip(encoding.offsets, scores, strict=True))[1:-1]:
        prefix, _, group = TAGS[row.argmax()].rpartition("-")
        if not groups or prefix == "B" or groups[-1][0] != group:
            groups.append([group, start, end, []])
        groups[-1][2] = end
        groups[-1][3].append(row.max())
    return [(group, start, end, np.mean(each)) for group, start, end, each in groups if group != "O"]


def assert_entities(found, text):
    expected = entities(text)
    assert expected
    assert [(each["entity_group"], each["start"], each["end"]) for each in found] == [e[:3] for e in expected]
    assert_near([each["score"] for each in found], [each[3] for each in expected])
    assert all(each["word"] for each in found)


@pytest.mark.parametrize("path", ["/embed", "/models/vectors/embed", "/models/vectors", "/models/vectors/"])
def test_embed_gives_a_list_of_vectors_for_any_form_of_inputs(post, path):
    ids = [oracle("vectors").tokenizer.encode(text).ids for text in TEXTS]

    assert_near(post(path, inputs=TEXTS), vectors(TEXTS))
    assert_near(post(path, inputs=TEXTS[0]), vectors(TEXTS[:1]))
    assert_near(post(path, inputs=ids), vectors(TEXTS))
    assert_near(post(path, inputs=ids[1]), vectors(TEXTS[1:2]))


def test_embed_honours_its_fields(post):
    assert_near(post("/embed", inputs=TEXTS, normalize=False), pooled(TEXTS))
    assert_near(post("/embed", inputs=TEXTS, dimensions=3), unit(pooled(TEXTS)[:, :3]))
    assert_near(post("/embed", inputs=TEXTS, prompt_name="query"), vectors(TEXTS, "query: "))
    assert_near(post("/embed", inputs=TEXTS, truncation_direction="Left"), vectors(TEXTS, direction="left"))
    assert_near(post("/embed", inputs=TEXTS, parameters={"normalize": False}), pooled(TEXTS))


def test_embed_all_gives_each_tokens_vector(post):
    for found, text in zip(post("/embed_all", inputs=TEXTS, prompt_name="query"), TEXTS, strict=True):
        assert_near(found, oracle("vectors")("query: " + text))


@pytest.mark.parametrize("path", ["/embed_sparse", "/models/sparse"])
def test_embed_sparse_gives_the_values_that_are_not_zero(post, path):
    for found, text in zip(post(path, inputs=TEXTS), TEXTS, strict=True):
        expected = np.log1p(np.maximum(oracle("sparse")(text), 0)).max(axis=0)
        dense = np.zeros_like(expected)
        dense[[each["index"] for each in found]] = [each["value"] for each in found]
        assert 0 < len(found) == np.count_nonzero(dense) < len(dense)
        assert_near(dense, expected)


@pytest.mark.parametrize("path", ["/rerank", "/", "/models/scores/rerank", "/models/scores"])
def test_rerank_gives_the_best_first(post, path):
    plain = post(path, query=QUERY, texts=TEXTS, normalize=False)
    raw = post(path, query=QUERY, texts=TEXTS, raw_scores=True, return_text=True, top_n=3)

    assert_ranking([tuple(each.values()) for each in plain], sigmoid(logits(TEXTS)))
    assert_ranking([(each["index"], each["score"]) for each in raw], logits(TEXTS), 3)
    assert [each["text"] for each in raw] == [TEXTS[each["index"]] for each in raw]


@pytest.mark.parametrize("path", ["/models/moods/predict", "/models/moods"])
def test_predict_takes_a_text_a_pair_or_a_batch_of_both(post, path):
    single, pair = softmax(oracle("moods")(TEXTS[0])), softmax(oracle("moods")(*TEXTS[:2]))

    assert_moods(post(path, inputs=TEXTS[0], normalize=False), single)
    assert_moods(post(path, inputs=TEXTS[:1]), single)
    assert_moods(post(path, inputs=TEXTS[:2]), pair)
    assert_moods(post(path, inputs=TEXTS[0], raw_scores=True), oracle("moods")(TEXTS[0]))
    for found, scores in zip(post(path, inputs=[TEXTS[:2], TEXTS[:1]]), [pair, single], strict=True):
        assert_moods(found, scores)


def test_with_parameters_a_list_of_two_is_two_texts(post):
    replies = post("/models/moods", inputs=TEXTS[:2], parameters={"top_k": 1})

    for found, text in zip(replies, TEXTS[:2], strict=True):
        assert_moods(found, softmax(oracle("moods")(text)), 1)


def test_raw_scores_wins_over_the_models_key(tmp_path):
    settings = {"model.moods.normalize": False, "model.scores.normalize": False}

    with serving(tmp_path, ["moods", "scores"], settings) as server:
        for fields, scale in [({}, False), ({"raw_scores": False}, True)]:
            moods = server.client.post("/predict", {"inputs": QUERY} | fields).json()
            (rank,) = server.client.post("/rerank", {"query": QUERY, "texts": ["x"]} | fields).json()
            assert_moods(moods, (softmax if scale else np.array)(oracle("moods")(QUERY)))
            assert_near([rank["score"]], (sigmoid if scale else np.array)(logits(["x"])))


def test_a_cross_encoder_predicts_for_a_pair(post):
    (found,) = post("/models/scores/predict", inputs=[QUERY, TEXTS[0]])

    assert found == {"label": "LABEL_0", "score": pytest.approx(sigmoid(logits(TEXTS[:1]))[0], abs=1e-5)}


def test_predict_gives_a_token_classifiers_entities(post):
    assert_entities(post("/models/tags/predict", inputs=TEXTS[1]), TEXTS[1])
    for found, text in zip(post("/models/tags/predict", inputs=TEXTS[1:3]), TEXTS[1:3], strict=True):
        assert_entities(found, text)


@pytest.mark.parametrize("special", [True, False])
def test_tokenize_gives_every_token_with_its_bytes(post, special):
    reply = post("/models/vectors/tokenize", inputs=TEXTS, add_special_tokens=special, prompt_name="query")

    tokenizer = reference(encoder()).tokenizer
    for found, text in zip(reply, ["query: " + text for text in TEXTS], strict=True):
        encoding = tokenizer.encode(text, add_special_tokens=special)
        expected = [
            (text[start:end], False, len(text[:start].encode()), len(text[:end].encode()))
            if end
            else (token, True, None, None)
            for token, (start, end) in zip(encoding.tokens, encoding.offsets, strict=True)
        ]
        assert [each["id"] for each in found] == encoding.ids
        assert [(each["text"], each["special"], each["start"], each["stop"]) for each in found] == expected


def test_info_describes_each_kind_of_model(server):
    info = {name: server.client.get(f"/models/{name}/info").checked().json() for name in folders()}

    def labels(names):
        ids = {name: index for index, name in enumerate(names)}
        return {"id2label": {str(index): name for name, index in ids.items()}, "label2id": ids}

    assert {name: each["model_type"] for name, each in info.items()} == {
        "vectors": {"embedding": {"pooling": "mean"}},
        "sparse": {"embedding": {"pooling": "splade"}},
        "scores": {"reranker": labels(["LABEL_0"])},
        "moods": {"classifier": labels(MOODS)},
        "tags": {"classifier": labels(TAGS)},
    }
    facts = {"model_id": "vectors", "max_input_length": LIMIT, "max_client_batch_size": 20}
    assert facts.items() <= info["vectors"].items()


def test_the_root_answers_while_one_model_fits(server, tmp_path):
    several = [server.client.post(path, {"inputs": "x"}) for path in ["/", "/predict", "/tokenize"]]
    for reply in [*several, server.client.get("/info")]:
        assert reply.status == 400
        assert "put /models/NAME before it" in reply.json()["error"]

    with serving(tmp_path / "two", ["vectors", "scores"]) as two:
        assert_near(two.client.post("/", {"inputs": TEXTS}).checked().json(), vectors(TEXTS))
        assert len(two.client.post("/predict", {"inputs": [["a", "b"]] * 3}).checked().json()) == 3
        assert "a sparse encoder" in two.client.post("/embed_sparse", {"inputs": "x"}).json()["error"]
    with serving(tmp_path / "one", ["moods"]) as one:
        assert one.client.get("/info").checked().json()["model_id"] == "moods"
        assert len(one.client.post("/tokenize", {"inputs": "x"}).checked().json()[0]) == 3
        assert_moods(client_of(one, "").text_classification(QUERY), softmax(oracle("moods")(QUERY)))


@pytest.mark.parametrize("path", ["/embed", "/models/vectors"])
def test_the_client_extracts_features(server, path):
    client = client_of(server, path)

    fields = {"normalize": False, "prompt_name": "query", "truncate": True, "truncation_direction": "left"}
    assert_near(client.feature_extraction(QUERY), vectors([QUERY]))
    assert_near(client.feature_extraction(TEXTS, **fields), pooled(TEXTS, "query: ", "left"))
    with pytest.raises(HfHubHTTPError, match=r"inputs\[2\]: it is too long"):
        client.feature_extraction(TEXTS, truncate=False)


@pytest.mark.parametrize("path", ["", "/similarity", "/models/vectors"])
def test_the_client_compares_sentences(server, path):
    found = client_of(server, path).sentence_similarity(QUERY, TEXTS)

    assert_near(found, vectors(TEXTS) @ vectors([QUERY])[0])


@pytest.mark.parametrize("path", ["/models/moods", "/models/moods/predict"])
def test_the_client_classifies_text(server, path):
    client, raw = client_of(server, path), oracle("moods")(QUERY)

    assert_moods(client.text_classification(QUERY), softmax(raw))
    assert_moods(client.text_classification(QUERY, top_k=2, function_to_apply="sigmoid"), sigmoid(raw), 2)
    assert_moods(client.text_classification(QUERY, top_k=9, function_to_apply="none"), raw)


def test_the_client_classifies_tokens(server):
    client = client_of(server, "/models/tags")

    assert_entities(client.token_classification(TEXTS[1]), TEXTS[1])
    assert_entities(
        client.token_classification(QUERY, aggregation_strategy="simple", ignore_labels=["O"]), QUERY
    )


X = {"inputs": "x"}
REFUSALS = [
    ("/embed", b"{", 400, "expected"),
    ("/embed", {"input": "x"}, 400, '"inputs" is missing'),
    ("/embed", {"inputs": []}, 400, '"inputs" is empty'),
    ("/embed", {"inputs": ["x", [1]]}, 400, 'a string in "inputs"'),
    ("/embed", {"inputs": ["x"] * 21}, 400, '"inputs" has too many texts: max_texts allows 20'),
    ("/embed", X | {"encoding_format": "base64"}, 400, 'only "float" for "encoding_format"'),
    ("/embed", X | {"add_special_tokens": False}, 400, 'only true for "add_special_tokens"'),
    ("/embed", X | {"normalize": True, "parameters": {"normalize": False}}, 400, '"normalize" contradicts'),
    ("/embed", X | {"parameters": []}, 400, 'an object for "parameters"'),
    ("/embed", {"inputs": [["x", "y"]]}, 422, "but got lists"),
    ("/embed", X | {"prompt_name": "other"}, 422, 'no prompt named "other"'),
    ("/embed", X | {"dimensions": 9}, 422, '"dimensions" is 9'),
    ("/rerank", {"query": "x", "documents": ["y"]}, 400, '"texts" is missing'),
    ("/rerank", {"query": "x", "texts": []}, 400, '"texts" is empty'),
    ("/rerank", {"query": "x", "texts": TEXTS, "truncate": False}, 422, "texts[2]"),
    ("/similarity", X, 400, 'an object for "inputs"'),
    ("/similarity", {"inputs": {"sentences": ["x"]}}, 400, '"source_sentence"'),
    ("/similarity", {"inputs": {"source_sentence": "x", "sentences": []}}, 400, '"sentences"'),
    ("/", {}, 400, "expected at least one text"),
    ("/", {"texts": ["x"]}, 400, 'with a "query"'),
    ("/", X | {"query": "x"}, 400, 'with a "query"'),
    ("/", X | {"query": "x", "texts": ["y"]}, 400, '"texts" contradicts'),
    ("/models/moods", {"inputs": ["x"] * 3}, 422, "one text or one pair"),
    ("/models/moods", {"inputs": [["x"], ["x"] * 3]}, 400, "inputs[1] has 3 texts"),
    ("/models/moods", {"inputs": [101, 102]}, 422, "token ids can only be embedded"),
    ("/models/moods", X | {"raw_scores": True, "function_to_apply": "softmax"}, 400, "contradicts"),
    ("/models/moods", X | {"parameters": {"candidate_labels": ["a"]}}, 400, '"candidate_labels"'),
    ("/models/tags", {"inputs": [["x", "y"]]}, 422, "inputs[0] is a pair"),
    ("/models/tags", X | {"raw_scores": True}, 422, '"raw_scores"'),
    ("/models/tags", X | {"parameters": {"aggregation_strategy": "max"}}, 400, '"aggregation_strategy"'),
    ("/models/tags", X | {"parameters": {"ignore_labels": []}}, 400, '"ignore_labels"'),
    ("/models/tags", X | {"parameters": {"ignore_labels": ["PER", "O"]}}, 400, '"ignore_labels"'),
    ("/models/tags", X | {"parameters": {"stride": 8}}, 400, '"stride"'),
    ("/models/tags/embed", X, 422, "is a token classifier; it serves /predict"),
    ("/models/scores/embed_all", X, 422, "is a cross-encoder"),
    ("/models/other/embed", X, 404, '"other" is not found'),
    ("/models/someone/other/embed", X, 404, '"someone/other" is not found'),
    ("/models/vectors/other", X, 404, "there is no route /models/vectors/other"),
    ("/models/vectors/versions/2/embed", X, 404, "there is no route"),
    ("/info", X, 405, "takes GET"),
]


@pytest.mark.parametrize(("path", "body", "status", "cause"), REFUSALS)
def test_a_refusal_names_its_cause(server, path, body, status, cause):
    reply = server.client.post(path, body)

    assert (reply.status, reply.json()["error_type"]) == (status, "Validation")
    assert cause in reply.json()["error"]
