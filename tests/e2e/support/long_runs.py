"""Models that spend a long time in one step, and a light one to run beside them."""

import numpy as np

from tools.harness import model_from_text, normal

# It would run on the event loop, were it not for SETTINGS.
LIGHT = model_from_text(
    "(float[N,64] x) => (y) { h = MatMul(x, w)  t = Transpose(h)  y = MatMul(t, x) }", {"w": normal(64, 64)}
)
LIGHT_INPUT = {"x": normal(8, 64)}
SETTINGS = {"model.light.mode": "sequential"}


def _case(signature, nodes, inputs, **weights):
    return model_from_text(f"({signature}) => (y) {{ {nodes} }}", weights), inputs


def _turns(count):
    body = "g (int64 i, bool c, float[64,64] v) => (bool c, float[64,64] u) { u = Tanh(v) }"
    inputs = {"x": normal(64, 64), "n": np.array(count)}
    return _case("float[64,64] x, int64 n", f"y = Loop(n, , x) <body = {body}>", inputs)


# Each makes a model and a request of some tens of milliseconds.
LONG_STEPS = {
    "wide_layer": lambda: _case(
        "float[N,1100] x", "y = Gemm(x, w, b)", {"x": normal(400, 1100)}, w=normal(1100, 2100), b=normal(2100)
    ),
    "computed_product": lambda: _case(
        "float[M,K] a, float[N,K] b",
        "y = Gemm<transB=1>(a, b)",
        {"a": normal(1030, 1100), "b": normal(1050, 1100, seed=1)},
    ),
    "convolution": lambda: _case(
        "float[N,96,H,W] x",
        "y = Conv<pads=[1,1,1,1]>(x, w)",
        {"x": normal(1, 96, 120, 120)},
        w=normal(192, 96, 3, 3),
    ),
    "attention_head": lambda: _case(
        "float[N,1,T,64] x",
        "t = Transpose<perm=[0,1,3,2]>(x)  s = MatMul(x, t)  p = Softmax<axis=-1>(s)  y = MatMul(p, x)",
        {"x": normal(1, 1, 3000, 64) / np.float32(4)},
    ),
    "recurrent_layer": lambda: _case(
        "float[T,N,16] x",
        "all, y = LSTM<hidden_size=128>(x, w, r)",
        {"x": normal(4000, 1, 16)},
        w=normal(1, 512, 16) / np.float32(4),
        r=normal(1, 512, 128) / np.float32(30),
    ),
    "loop": lambda: _turns(8000),
    "ranking": lambda: _case("float[N] x", "y, i = TopK(x, k)", {"x": normal(400_000)}, k=np.array([60_000])),
}


def metric(server, name, model):
    lines = server.client.get("/metrics").body.decode().splitlines()
    return next(float(line.split()[-1]) for line in lines if line.startswith(f'{name}{{model="{model}"'))


def yields(server, model):
    return metric(server, "batchd_yields_total", model)
