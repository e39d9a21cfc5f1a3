"""Models of a known size, and what a server that loads them on demand says of them."""

import re

import numpy as np

from support.repositories import index
from tools.harness import model_from_text

ON_DEMAND = {"server.model_control": "on_demand"}


def ballasted(amount, kibibytes=1024):
    """An adder whose file has about that size."""
    return model_from_text(
        "(float[N,3] x) => (float[N,3] y) { w = ReduceMax<keepdims=0>(ballast)\ny = Add(x, w) }",
        {"ballast": np.full(kibibytes * 256, amount, np.float32)},
    )


def room_for(count):
    """Settings under which so many models of a mebibyte fit, and not one more."""
    return ON_DEMAND | {"server.max_model_memory": f"{count * 1100 + 500}KiB"}


def states(server):
    return {entry["name"]: entry.get("state") for entry in index(server)}


def loaded(server):
    return {name for name, state in states(server).items() if state == "READY"}


def figure(server, series):
    page = server.client.get("/metrics").body.decode()
    return float(re.search(rf"(?m)^{re.escape(series)} (\S+)", page)[1])
