"""The exported test models, and requests made up from the names and shapes of their inputs."""

from pathlib import Path

import numpy as np
import onnx

from tools.harness import normal

EXPORTS = sorted((Path(__file__).parent / "exports").glob("*.onnx"))


def make_input(model_name, port, rows, tokens, random):
    tensor = port.type.tensor_type
    lengths = np.append(tokens, random.integers(1, tokens + 1, rows - 1))
    choices = {
        "city": ["Oslo", "São Paulo", "東京", "", 'not "known"'],
        "plan": ["free", "pro"],
    }
    match port.name:
        case "input_ids":
            return random.integers(2, 64, (rows, tokens))
        case "attention_mask":
            return (np.arange(tokens) < lengths[:, None]).astype(np.int64)
        case "token_type_ids":
            return random.integers(0, 2, (rows, tokens))
        case "lengths":
            return random.permutation(lengths)
        case "items":
            return random.integers(0, 64, rows * tokens)
        case "offsets":
            return np.append(0, np.cumsum(lengths[1:]))
        case "image":
            return random.random((3, 24 + tokens, 56 - tokens), np.float32)
        case "seats":
            return random.integers(0, 6, (rows, 1))
        case "city" | "plan":
            return random.choice(choices[port.name], (rows, 1)).astype(object)
    x = normal(*(extent.dim_value or rows for extent in tensor.shape.dim), seed=tokens)
    if x.ndim == 4:  # pooling makes one image of noise much like another, unless each has its own tint
        x += normal(*x.shape[:2], 1, 1, seed=tokens)
    if "missing" in model_name:
        x[random.random(x.shape) < 0.3] = np.nan
    return x.astype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
