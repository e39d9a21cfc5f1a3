"""Tiny Hugging Face checkpoints with seeded weights, and what transformers answers for them.

`./dev export families` stores each one's config, the shapes of its tensors and the answers.
"""

import json
import zlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from tools.harness.server import ROOT
from tools.harness.tensors import Array

FOLDER = ROOT / "tests/e2e/support/families"
TYPES = {"F32": np.float32, "F16": np.float16, "BF16": ml_dtypes.bfloat16}
VOCABULARY = 40
STORED_TOKENS = 12  # of a text, evenly spread


def _random(seed: str) -> np.random.RandomState:
    """Unlike a Generator, this gives the same numbers in every version of numpy."""
    return np.random.RandomState(zlib.crc32(seed.encode()))


def _tensor(name: str, shape: list[int]) -> Array:
    """Every layer changes its input about as much as that is large, so that any mistake shows."""
    values = _random(name).standard_normal(shape)
    if len(shape) == 1:
        return values * 0.3 + name.endswith(("weight", "gamma"))
    is_table = any(word in name for word in ("embeddings.weight", "embed_tokens", "attention_bias"))
    return values if is_table else np.asarray(values / np.sqrt(np.prod(shape[1:])))


@dataclass(frozen=True)
class Checkpoint:
    name: str
    config: dict[str, Any]
    shapes: dict[str, list[int]]  # a # stands for the number of each layer
    layers: int = 2
    dtype: str = "F32"
    lengths: tuple[int, ...] = (23, 9)  # of the texts of its request
    padding: int = 0
    pads_left: bool = False
    has_types: bool = False

    def weights(self) -> dict[str, Array]:
        shapes = {
            name.replace("#", str(layer)): shape
            for name, shape in self.shapes.items()
            for layer in range(self.layers)
        }
        return {name: _tensor(name, shape).astype(TYPES[self.dtype]) for name, shape in shapes.items()}

    def write(self, folder: Path, weights: dict[str, Array] | None = None, **changes: Any) -> Path:
        """`changes` are to the config."""
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "config.json").write_text(json.dumps(self.config | changes))
        save_file(weights or self.weights(), folder / "model.safetensors", {"format": "pt"})
        return folder

    def request(self) -> dict[str, Array]:
        """A padded batch. Each text holds the padding's id too, as one can that spells that token out."""
        random, length = _random("request"), max(self.lengths)
        mask = np.arange(length) < np.array(self.lengths)[:, None]
        ids = random.randint(3, VOCABULARY, mask.shape)
        ids[:, 4] = self.padding
        inputs = {"input_ids": np.where(mask, ids, self.padding), "attention_mask": mask}
        if self.has_types:
            inputs["token_type_ids"] = random.randint(0, 2, mask.shape)
        step = -1 if self.pads_left else 1
        return {name: values[:, ::step].astype(np.int64) for name, values in inputs.items()}

    def texts(self) -> list[dict[str, Array]]:
        """The rows of the request, each without its padding."""
        request = self.request()
        return [
            {name: values[row][None, mask == 1] for name, values in request.items()}
            for row, mask in enumerate(request["attention_mask"])
        ]

    def sample(self, output: Array) -> Array:
        """What is stored of the output for the request."""
        if output.ndim == 2:
            return output
        rows = zip(output, self.request()["attention_mask"], strict=True)
        return np.concatenate([spread(row[mask == 1]) for row, mask in rows])

    def answer(self) -> Array:
        with np.load(FOLDER / "answers.npz") as answers:
            return np.asarray(answers[self.name])


def spread(tokens: Array) -> Array:
    return tokens.take(np.unique(np.linspace(0, len(tokens) - 1, STORED_TOKENS).astype(int)), axis=0)


@cache
def checkpoints() -> dict[str, Checkpoint]:
    lines = (FOLDER / "checkpoints.jsonl").read_text().splitlines()
    return {fields["name"]: Checkpoint(**fields) for fields in map(json.loads, lines)}
