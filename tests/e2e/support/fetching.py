"""Small repositories for the mock hub, and ways to pull them."""

import os
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from support.repositories import adder
from tools.harness import normal, run_batchd
from tools.harness.checkpoints import checkpoints

ID = "acme/tiny"
ADDRESS = f"hf://{ID}"
WEIGHTS = "model.safetensors"
TOKEN = "hf_0123456789secret"
BERT = checkpoints()["bert"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefghijklmnopqrstuvwxyz"]


def module(kind, path):
    return {"type": f"sentence_transformers.models.{kind}", "path": path}


def embedder(seed=0):
    """Every file changes its vectors, or is needed to load it."""
    dense = {"in_features": 24, "out_features": 5, "activation_function": "torch.nn.modules.activation.Tanh"}
    return {
        "config.json": BERT.config,
        WEIGHTS: save(BERT.weights()),
        "vocab.txt": "\n".join(WORDS).encode(),
        "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": False},
        "sentence_bert_config.json": {"max_seq_length": 6},
        "config_sentence_transformers.json": {"prompts": {"query": "q "}, "default_prompt_name": "query"},
        "modules.json": [
            module("Transformer", ""),
            module("Pooling", "1_Pooling"),
            module("Dense", "2_Dense"),
            module("Normalize", "3_Normalize"),
        ],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "2_Dense/config.json": dense,
        f"2_Dense/{WEIGHTS}": save({"linear.weight": normal(5, 24, seed=seed), "linear.bias": normal(5)}),
    }


def clutter():
    """What else the hub's repositories hold."""
    return {
        "README.md": b"# tiny",
        "pytorch_model.bin": b"pickle",
        "2_Dense/pytorch_model.bin": b"another pickle",
        "onnx/model.onnx": adder(7),
        "openvino/openvino_model.xml": b"<net/>",
        "train/data_config.json": [],
    }


def plain(amount):
    return {"model.onnx": adder(amount)}


def large(megabytes=2):
    """Its weights are only to be downloaded."""
    return {"model.onnx": np.random.default_rng(0).bytes(megabytes * 1_000_000)}


def repository_folder(repository=ID):
    return Path(os.environ["HF_HUB_CACHE"]) / f"models--{repository.replace('/', '--')}"


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


def pull(address=ADDRESS):
    """Returns the snapshot's folder."""
    result = run_batchd("pull", address)
    assert result.returncode == 0, result.stderr
    return Path(result.stdout.strip())


def refusal(*arguments, prefix=()):
    """The last line that a command writes as it fails; by default that is `batchd pull`."""
    result = run_batchd(*(arguments or ("pull", ADDRESS)), prefix=prefix)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert TOKEN not in result.stderr
    return result.stderr.splitlines()[-1]


def offline(*arguments):
    return run_batchd(*arguments, prefix=["env", "HF_HUB_OFFLINE=1"])
