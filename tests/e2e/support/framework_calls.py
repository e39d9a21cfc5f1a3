"""Calls a server through LangChain and LlamaIndex, in the environment of requirements/frameworks.txt.

Reads the server's URL, a query and texts as JSON, and prints what each embedder and reranker made of them.
"""

import json
import sys

from huggingface_hub import InferenceClient
from langchain_cohere import CohereEmbeddings, CohereRerank
from langchain_core.documents import Document
from langchain_huggingface import HuggingFaceEndpointEmbeddings
from langchain_ollama import OllamaEmbeddings
from langchain_openai import OpenAIEmbeddings
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.embeddings.cohere import CohereEmbedding
from llama_index.embeddings.ollama import OllamaEmbedding
from llama_index.embeddings.openai import OpenAIEmbedding
from llama_index.embeddings.openai_like import OpenAILikeEmbedding
from llama_index.embeddings.text_embeddings_inference import TextEmbeddingsInference
from llama_index.postprocessor import cohere_rerank, tei_rerank

KEY = "unused"


def langchain(url, query, texts):
    endpoint = HuggingFaceEndpointEmbeddings()
    endpoint.client = InferenceClient(f"{url}/models/vectors", token=KEY)  # `model` may not be a URL
    embedders = {
        "openai": OpenAIEmbeddings(
            model="vectors", base_url=f"{url}/v1", api_key=KEY, check_embedding_ctx_length=False
        ),
        "cohere": CohereEmbeddings(model="vectors", base_url=url, cohere_api_key=KEY),
        "ollama": OllamaEmbeddings(model="vectors", base_url=url, validate_model_on_init=True),
        "tei": endpoint,
    }
    reranker = CohereRerank(model="scores", base_url=url, cohere_api_key=KEY)
    best = reranker.compress_documents([Document(text) for text in texts], query)
    return {
        "embed": {name: [it.embed_query(query), it.embed_documents(texts)] for name, it in embedders.items()},
        "rerank": {"cohere": [(texts.index(it.page_content), it.metadata["relevance_score"]) for it in best]},
    }


def llama_index(url, query, texts):
    embedders = {
        "openai": OpenAIEmbedding(model_name="vectors", api_base=f"{url}/v1", api_key=KEY),
        "openai_like": OpenAILikeEmbedding(model_name="vectors", api_base=f"{url}/v1", api_key=KEY),
        "cohere": CohereEmbedding(base_url=url, api_key=KEY),  # it takes only Cohere's own names
        "ollama": OllamaEmbedding("vectors", url),
        "tei": TextEmbeddingsInference("vectors", f"{url}/models/vectors"),
    }
    rerankers = {
        "cohere": cohere_rerank.CohereRerank(model="scores", base_url=url, api_key=KEY),
        "tei": tei_rerank.TextEmbeddingInference(base_url=url),
    }

    def rank(reranker):
        nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
        return [(texts.index(it.text), it.score) for it in reranker.postprocess_nodes(nodes, query_str=query)]

    return {
        "embed": {
            name: [it.get_query_embedding(query), it.get_text_embedding_batch(texts)]
            for name, it in embedders.items()
        },
        "rerank": {name: rank(it) for name, it in rerankers.items()},
    }


if __name__ == "__main__":
    given = json.load(sys.stdin)
    print(json.dumps({"langchain": langchain(**given), "llama_index": llama_index(**given)}))
