"""LangChain's and LlamaIndex's embedders and rerankers, unchanged."""

import json
import subprocess

import pytest

from support import SUPPORT
from support.text_apis import QUERY, TEXTS, assert_near, assert_ranking, logits, serving, sigmoid, vectors
from tools.harness import hub

pytestmark = [pytest.mark.slow, pytest.mark.heavy]

PYTHON = hub.CACHE / "python/frameworks/bin/python"


@pytest.fixture(scope="module")
def answers(tmp_path_factory):
    assert PYTHON.exists(), "`./dev test slow` installs requirements/frameworks.txt"
    folder = tmp_path_factory.mktemp("frameworks")
    names = {"vectors": "vectors", "embed-english-v3.0": "vectors", "scores": "scores"}
    # Nothing is inherited, so no proxy, key or tracing of the user's applies.
    environment = {"HOME": str(folder), "HF_HUB_DISABLE_TELEMETRY": "1", "LANGSMITH_TRACING": "false"}
    with serving(folder / "models", names) as server:
        given = json.dumps({"url": f"http://{server.address}", "query": QUERY, "texts": TEXTS})
        command = [PYTHON, "-I", SUPPORT / "framework_calls.py"]
        done = subprocess.run(
            command, input=given, env=environment, stdout=subprocess.PIPE, text=True, timeout=600, check=True
        )
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("framework", "api"),
    [("langchain", api) for api in ["openai", "cohere", "ollama", "tei"]]
    + [("llama_index", api) for api in ["openai", "openai_like", "cohere", "ollama", "tei"]],
)
def test_an_embedder_gets_the_models_vectors(answers, framework, api):
    query, documents = answers[framework]["embed"][api]

    tells_roles = api == "cohere"
    assert_near([query], vectors([QUERY], "query: " * tells_roles))
    assert_near(documents, vectors(TEXTS, "passage: " * tells_roles))


@pytest.mark.parametrize(
    ("framework", "api", "count"),
    [("langchain", "cohere", 3), ("llama_index", "cohere", 2), ("llama_index", "tei", 5)],
)
def test_a_reranker_keeps_the_best(answers, framework, api, count):
    assert_ranking(answers[framework]["rerank"][api], sigmoid(logits(TEXTS)), count)
