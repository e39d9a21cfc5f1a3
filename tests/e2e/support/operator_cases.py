"""Builds a one-node case from a short description of the node's inputs."""

from dataclasses import dataclass
from itertools import count

import numpy as np
from onnx import helper

from tools.harness import Case, model_from_nodes

ROW_COUNTS = (2, 1, 3)
PROFILED = {"engine.profiler": "methods", "server.allow_control": True}
_numbers = count()


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


class Rows:
    """An input that each request brings: its own number of rows, then `shape`, in [low, high)."""

    def __init__(self, *shape, dtype=np.float32, low=-3, high=3):
        self.shape, self.dtype, self.low, self.high = shape, dtype, low, high

    def __call__(self, rows, random):
        values = random.uniform(self.low, self.high, (rows, *self.shape))
        if self.dtype is str:
            return np.floor(values).astype(str).astype(object)
        if self.dtype is bool:
            return values > 0
        return (np.floor(values) if np.issubdtype(self.dtype, np.integer) else values).astype(self.dtype)


def indices(*shape, low, high):
    return Rows(*shape, dtype=np.int64, low=low, high=high)


@dataclass(frozen=True)
class NodeCase(Case):
    calls: int = 1


def node(op_type, *inputs, opset=20, outputs=1, calls=1, **attributes):
    """An input is a function of (rows, generator), a constant, or None if left out.

    `outputs` is a count or names. `calls` is how many calls the three requests take as one batch.
    """
    names = ["" if x is None else f"in{i}" for i, x in enumerate(inputs)]
    given = {name: x for name, x in zip(names, inputs, strict=True) if name}
    random = np.random.default_rng(0)
    requests = [{name: x(rows, random) for name, x in given.items() if callable(x)} for rows in ROW_COUNTS]
    constants = {name: x for name, x in given.items() if not callable(x)}
    if isinstance(outputs, int):
        outputs = [f"out{i}" for i in range(outputs)]
    proto = helper.make_node(op_type, names, outputs, "tested", **attributes)
    model = model_from_nodes([proto], requests[0], constants, opset)
    return NodeCase(f"{op_type}-{opset}-{next(_numbers)}", model, requests, calls=calls)


def check_batch(suite, case):
    """Together, the requests get the bits that they get alone, in as many calls as the case says.

    The suite needs the settings PROFILED.
    """
    suite.client.post("/v2/profile", {"reset": True}).checked()
    suite.check_together_against_alone(case)
    sites = suite.client.get("/v2/profile").checked().json()["sites"]
    calls = [s["calls"] for s in sites if s["model"] == f"{case.name}-together" and s["node"] == "tested"]
    assert sum(calls) == case.calls
