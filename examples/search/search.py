"""Semantic search over text files: embeddings find candidates, a cross-encoder ranks them."""

import argparse
import json
import os
import re
from pathlib import Path
from urllib.request import Request, urlopen

import numpy as np
from openai import OpenAI

EMBEDDER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
MOST_TEXTS, CANDIDATES, SHOWN = 2048, 20, 3
KEY = os.environ.get("BATCHD_API_KEY", "none")


def nearest(url: str, query: str, paragraphs: list[str]) -> list[str]:
    client = OpenAI(base_url=url, api_key=KEY)
    texts = [query, *paragraphs]
    replies = (
        client.embeddings.create(model=EMBEDDER, input=texts[start : start + MOST_TEXTS])
        for start in range(0, len(texts), MOST_TEXTS)
    )
    vectors = np.array([entry.embedding for reply in replies for entry in reply.data])
    cosines = vectors[1:] @ vectors[0]  # the vectors have unit length
    return [paragraphs[index] for index in np.argsort(-cosines)[:CANDIDATES]]


def best(url: str, query: str, documents: list[str]) -> list[tuple[float, str]]:
    body = json.dumps({"model": RERANKER, "query": query, "documents": documents, "top_n": SHOWN})
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
    with urlopen(Request(f"{url}/rerank", body.encode(), headers)) as reply:
        results = json.load(reply)["results"]
    return [(result["relevance_score"], documents[result["index"]]) for result in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("query")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1")
    options = parser.parse_args()
    parts = (part for file in options.files for part in re.split(r"\n\s*\n", file.read_text("utf-8-sig")))
    paragraphs = [" ".join(part.split()) for part in parts if part.strip()]
    if not paragraphs:
        parser.error("the files hold no text")
    for score, text in best(options.url, options.query, nearest(options.url, options.query, paragraphs)):
        print(f"{score:.3f}  {text}")


main()
