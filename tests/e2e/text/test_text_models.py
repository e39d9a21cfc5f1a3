"""all-MiniLM-L6-v2 and ms-marco-MiniLM-L6-v2 against `tokenizers` with onnxruntime."""

import numpy as np
import pytest

from tools.harness import Server
from tools.harness.text import (
    Reference,
    embed,
    minilm_folder,
    ms_marco_folder,
    quotations,
    rerank,
    tutorial_paragraphs,
)

pytestmark = pytest.mark.heavy

TEXTS = ["", *quotations()[::60], *tutorial_paragraphs()[5::2000], " ".join(quotations()[:60])]
BERLIN = "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square kilometers."
QUESTION = "How many people live in Berlin?"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    minilm_folder(folder)
    ms_marco_folder(folder)
    return folder


@pytest.fixture(scope="module")
def server(repository):
    with Server(repository, tcp=True) as started:
        yield started


def reference(folder, limit):
    return Reference(folder / "tokenizer.json", folder / "onnx/model.onnx", limit)


def test_embeddings(server, repository):
    vectors = embed(server.client, TEXTS, model="sentence-transformers/all-MiniLM-L6-v2")

    expected = reference(repository / "all-MiniLM-L6-v2", 256).embed(TEXTS)
    np.testing.assert_allclose(vectors, expected, rtol=0, atol=1e-4)
    np.testing.assert_array_equal(vectors[:6], [embed(server.client, text)[0] for text in TEXTS[:6]])


def test_relevance_scores_and_logits(server, serve, repository):
    folder, documents = repository / "ms-marco-MiniLM-L6-v2", [BERLIN, *TEXTS[::3], TEXTS[-1]]
    model = reference(folder, 512)
    expected = np.array([model(QUESTION, document)[0] for document in documents])

    scores = rerank(server.client, QUESTION, documents)
    logits = rerank(serve(folder, {f"model.{folder.name}.normalize": False}).client, QUESTION, documents)

    np.testing.assert_allclose(scores, 1 / (1 + np.exp(-expected)), rtol=1e-4)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)
    assert logits[0] == pytest.approx(8.607138, abs=1e-4)  # from the model's card
