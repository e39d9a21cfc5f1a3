"""Stateful models, and clients for them."""

import gzip
import queue
from contextlib import contextmanager

import numpy as np
import tritonclient.grpc as triton

from support.wire import post
from tools.harness import encode_request, model_from_text

PRIME = 1_000_003
FAILING = -5
STATE = 'state { input_name: "before" output_name: "after" data_type: TYPE_INT64 dims: [1] }'


def folding(factor=31, name="x"):
    """Its answer depends on every request so far, and on their order. FAILING fails as it runs."""
    return model_from_text(
        f"""(int64[N,M] {name}, int64[N,1] before) => (int64[N,1] y, int64[N,1] after) {{
            least = ReduceMin({name}, one)
            index = Min(least, zero)
            checked = Gather(zeros, index)
            scaled = Mul(before, factor)
            part = Add(scaled, least)
            sum = Add(part, checked)
            after = Mod(sum, prime)
            y = Identity(after)
        }}""",
        {
            "one": np.array([1]),
            "zero": np.array(0),
            "zeros": np.zeros(1, np.int64),
            "factor": np.array(factor),
            "prime": np.array(PRIME),
        },
    )


def folded(values, factor=31):
    """What `folding` answers to each."""
    answers = [0]
    for value in values:
        answers.append((answers[-1] * factor + value) % PRIME)
    return answers[1:]


def config(inside=STATE, outside="max_batch_size: 8", idle_us=600_000_000):
    return f"{outside}\nsequence_batching {{ max_sequence_idle_microseconds: {idle_us}\n{inside} }}"


def files(name="m", model=None, text=None):
    return {f"{name}/1/model.onnx": model or folding(), f"{name}/config.pbtxt": text or config()}


def flags(sequence, start=False, end=False):
    return {"sequence_id": sequence, "sequence_start": start, "sequence_end": end}


def step(client, sequence, value, start=False, end=False, model="m", **options):
    x = np.array([[value]])
    return client.infer(model, {"x": x}, **flags(sequence, start, end), **options)["y"].item()


def request(sequence, value, start=False, end=False, *headers, size=1, name="x", model="m", zipped=False):
    """The bytes of one for `folding`. A large or zipped one is decoded on another thread."""
    body, more = encode_request({name: np.full((1, size), value)}, False, **flags(sequence, start, end))
    assert not more
    if zipped:
        return post(gzip.compress(body), "Content-Encoding: gzip", *headers, model=model)
    return post(body, *headers, model=model)


def answer(wire):
    return wire.reply().outputs()["y"].item()


class Stream:
    """A ModelStreamInfer call of tritonclient's, for `folding`."""

    def __init__(self, client, **options):
        self.client, self.replies = client, queue.Queue()
        client.start_stream(lambda result, error: self.replies.put(error or result), **options)

    def send(self, sequence, value, start=False, end=False, size=1, model="m"):
        x = triton.InferInput("x", [1, size], "INT64").set_data_from_numpy(np.full((1, size), value))
        self.client.async_stream_infer(model, [x], **flags(sequence, start, end))

    def answer(self):
        reply = self.replies.get(timeout=120)
        return str(reply) if isinstance(reply, Exception) else reply.as_numpy("y").item()


@contextmanager
def stream_to(address, **options):
    with triton.InferenceServerClient(address) as client:
        yield Stream(client, **options)
