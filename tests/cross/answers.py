"""Prints a digest of the bits of each test model's answers: `./dev answers`."""

import hashlib
import importlib
import tempfile
from pathlib import Path

from tools.harness import Server, text
from tools.harness.tensors import to_binary

MODULES = [
    "operators.test_classical",
    "operators.test_control_flow",
    "models.test_exports",
    "models.test_import",
    "operators.test_nn_operators",
    "models.test_passes",
    "operators.test_quantized",
    "models.test_random_graphs",
    "operators.test_static_quantization",
    "operators.test_tensor_operators",
    "operators.test_text_features",
]


def report(name, tensors):
    print(name, hashlib.sha256(b"".join(map(to_binary, tensors))).hexdigest())


for module in MODULES:
    cases = importlib.import_module(module).CASES
    with Server({case.name: case.model for case in cases}) as server:
        for case in cases:
            answers = [server.infer(case.name, inputs) for inputs in case.requests]
            tensors = [tensor for answer in answers for tensor in answer.values()]
            report(f"{module.partition('.')[2]}/{case.name}", tensors)

with tempfile.TemporaryDirectory() as scratch:
    texts = ["Où est Tromsø?", "東京", "ΟΔΥΣΣΕΥΣ", "Oslo is in Norway.", "A longer text, with commas. " * 30]
    with Server(text.minilm_folder(Path(scratch))) as server:
        report("embeddings", [text.embed(server.client, texts)])
    with Server(text.ms_marco_folder(Path(scratch))) as server:
        report("rerank", [text.rerank(server.client, "Where is Oslo?", texts)])
