"""The recipes that export or download a text model."""

import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sentence_transformers import CrossEncoder, SentenceTransformer
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from tools.harness import Server, assert_close
from tools.harness.recipes import recipe
from tools.harness.text import MINILM, MS_MARCO, embed, rerank

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
QUERY = "Where is Oslo?"
TEXTS = ["Oslo is in Norway.", "Hello", "Où est Tromsø? 東京", "Bergen is a city on the coast. " * 8]
TOO_LONG = " ".join(f"Ship {number} left Oslo." for number in range(150))


def check_embeddings(folder, texts):
    with Server(folder) as server:
        vectors = embed(server.client, texts)

    np.testing.assert_allclose(vectors, SentenceTransformer(MINILM).encode(texts), atol=1e-5)


def check_scores(folder):
    documents = [*TEXTS, TOO_LONG]
    with Server(folder) as server:
        scores = rerank(server.client, QUERY, documents)

    pairs = [(QUERY, document) for document in documents]
    expected = CrossEncoder(MS_MARCO).predict(pairs, activation_fn=torch.sigmoid)
    np.testing.assert_allclose(scores, expected, rtol=1e-3)
    assert scores[0] == pytest.approx(0.9998, abs=1e-4)


def check_classifier(folder):
    batch = AutoTokenizer.from_pretrained(SST2)(TEXTS, padding=True, return_tensors="pt")
    with Server(folder) as server:
        answer = server.infer(folder.name, {name: tensor.numpy() for name, tensor in batch.items()})

    logits = AutoModelForSequenceClassification.from_pretrained(SST2)(**batch).logits
    assert_close(answer, {"logits": logits.detach().numpy()})


def test_an_embedding_model_and_a_cross_encoder_are_exported(run):
    run(recipe("docs/models.md", "AutoTokenizer"))

    check_embeddings(Path(Path(MINILM).name), [*TEXTS, TOO_LONG])
    check_scores(Path(Path(MS_MARCO).name))


def test_a_classifier_without_token_types_is_exported(run):
    export = run(recipe("docs/models.md", "AutoTokenizer"))["export"]

    export(SST2, AutoModelForSequenceClassification, "logits")

    check_classifier(Path(Path(SST2).name))


def test_a_downloaded_export_embeds_text(tmp_path):
    code = recipe("docs/text.md", "hf download").code
    downloads, served = re.match(r"(?s)(.*?)^batchd serve (\S+)", code, re.MULTILINE).groups()

    subprocess.run(["bash", "-ec", downloads], cwd=tmp_path, check=True)

    check_embeddings(tmp_path / served, TEXTS)


def test_pickled_weights_are_converted(run):
    SentenceTransformer(MINILM).save("FOLDER")
    torch.save(load_file("FOLDER/model.safetensors"), "FOLDER/pytorch_model.bin")
    Path("FOLDER/model.safetensors").unlink()

    run(recipe("docs/families.md", "save_pretrained"))

    check_embeddings(Path("FOLDER"), TEXTS)
