"""Lays out model repositories as Triton has them."""

import json

import numpy as np

from tools.harness import Server, model_from_text

X = np.array([[1, 4, 2]], np.float32)
REQUEST = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [1, 3], "data": X.tolist()}]}


def adder(amount):
    """A model whose answer tells which one it is."""
    return model_from_text("(float[N,3] x) => (float[N,3] y) { y = Add(x, w) }", {"w": np.float32(amount)})


def lay_out(folder, files):
    """Writes text, bytes and ModelProtos under their relative paths."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_bytes(content.encode())
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.SerializeToString())
    return folder


def added_by(client, model):
    """The version that answers, and what it adds."""
    client.request("POST", f"/v2/models/{model}/infer", json.dumps(REQUEST))
    reply = client.receive().checked()
    return reply.json()["model_version"], float((reply.outputs()["y"] - X).mean())


def index(server):
    return server.client.post("/v2/repository/index").checked().json()


class LiveServer(Server):
    """One that need not become ready."""

    def _is_ready(self):
        return "info: serving" in self.log
