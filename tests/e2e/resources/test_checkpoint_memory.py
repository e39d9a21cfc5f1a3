"""What a safetensors model takes to load, to hold, and to read a long text."""

from dataclasses import replace

import numpy as np
import pytest

from support.memory_checks import MIB
from tools.harness.checkpoints import TYPES, checkpoints

CHECKPOINTS = checkpoints()


def text(length):
    ids = np.random.default_rng(0).integers(3, 40, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


@pytest.mark.parametrize("name", ["mpnet", "deberta-long", "modernbert", "qwen3"])
def test_attention_holds_no_score_for_each_pair_of_tokens(serve, tmp_path, name):
    """Those of a single head would take 36 MB."""
    case = CHECKPOINTS[name]
    if name == "mpnet":
        shapes = case.shapes | {"embeddings.position_embeddings.weight": [3002, 24]}
        case = replace(case, shapes=shapes, config=case.config | {"max_position_embeddings": 3002})
    server = serve(case.write(tmp_path / "m"), {"server.max_memory": "32MiB", "server.threads": 1})

    assert np.isfinite(server.infer("m", text(3000))["last_hidden_state"]).all()


@pytest.mark.heavy
@pytest.mark.slow
def test_windowed_layers_read_a_text_that_full_ones_could_not(serve, tmp_path):
    """Those would be past the limit on a request's operations."""
    case = CHECKPOINTS["modernbert-mean"]
    case.write(tmp_path / "full", num_hidden_layers=1)
    case.write(tmp_path / "windowed", num_hidden_layers=1, layer_types=["sliding_attention"])
    server, inputs = serve(tmp_path), text(1_100_000)

    server.client.send_infer("full", inputs)
    assert "operations" in server.client.receive().json()["error"]
    assert np.isfinite(server.infer("windowed", inputs)["logits"]).all()


def enlarged(folder, name, dtype, vocabulary, inner_width):
    """Returns the bytes that its table of words is stored in, and those of all else as FP32."""
    case, sizes = CHECKPOINTS[name], {24: 1024, 40: inner_width}
    weights = {}
    for key, values in case.weights().items():
        shape = [sizes.get(extent, extent) for extent in values.shape]
        if "word_embeddings" in key or key == "cls.predictions.bias":
            shape[0] = vocabulary
        weights[key] = np.full(shape, 0.01, TYPES[dtype])
    case.write(folder, weights, vocab_size=vocabulary, hidden_size=1024, intermediate_size=inner_width)
    words = next(values for key, values in weights.items() if "word_embeddings" in key)
    return words.nbytes, 4 * (sum(values.size for values in weights.values()) - words.size)


@pytest.mark.heavy
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "dtype", "vocabulary", "inner_width"),
    [
        ("bert", "F32", 1000, 12_000),
        ("bert", "F16", 100_000, 1000),
        ("bert", "BF16", 100_000, 1000),
        ("bert-masked", "F16", 60_000, 1000),
    ],
)
def test_loading_takes_little_more_than_the_weights(serve, tmp_path, name, dtype, vocabulary, inner_width):
    words, rest = enlarged(tmp_path / "m", name, dtype, vocabulary, inner_width)
    tied = 2 * words if "masked" in name else 0

    server = serve(tmp_path / "m")

    assert server.resident_bytes() < words + rest + tied + 48 * MIB
    assert server.resident_bytes("VmHWM") < 1.3 * server.resident_bytes() + 64 * MIB
