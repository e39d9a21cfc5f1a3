"""A server with every kind of model and listener, and requests of every kind that know their answers."""

import base64
import ctypes
import gzip
import json
import mmap
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tokenizers import BertWordPieceTokenizer
from tritonclient.grpc import service_pb2

from support.pipelines import GrpcPipeline, HttpPipeline, header_block, http_request
from support.repositories import adder, lay_out
from support.secure import KEY, bearer, issue
from support.wire import wait_until
from tools.harness import (
    ROOT,
    Oracle,
    Server,
    assert_close,
    decode_tensors,
    encode_request,
    model_from_text,
    normal,
)
from tools.harness.grpc import framed, infer_request
from tools.harness.tensors import from_binary

AUTHORIZED = bearer()
FORMATS = ["json", "binary", "gzip", "chunked", "grpc", "grpc gzip", "grpc stream"]

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "##s", "dog", "sleep", "e", ".", "東"]
TOKENIZER = BertWordPieceTokenizer({word: number for number, word in enumerate(WORDS)})
TOKEN_VECTORS = normal(len(WORDS), 8)
_TOKENS = "(int64[B,N] input_ids) => (float[{}] y) {{ x = Gather(vectors, input_ids) {} }}"
TEXT_FILES = {
    "embedder/model.onnx": model_from_text(
        _TOKENS.format("B,N,8", "y = Identity(x)"), {"vectors": TOKEN_VECTORS}
    ),
    "embedder/tokenizer.json": TOKENIZER.to_str(),
    "ranker/model.onnx": model_from_text(
        _TOKENS.format("B,1", "y = ReduceMean<keepdims=0>(x, axes)"),
        {"vectors": TOKEN_VECTORS[:, :1], "axes": [1]},
    ),
    "ranker/tokenizer.json": TOKENIZER.to_str(),
    "ranker/config.json": '{"type_vocab_size": 1}',
}
MODELS = {
    "adder": adder(1),
    "bert": ROOT / "tests/e2e/support/exports/bert_ts.onnx",
    "digits": ROOT / "examples/digits/digits.onnx",
    "nonzero": model_from_text("(float[N,3] x) => (int64[2,M] y) { r = Relu(x) y = NonZero(r) }"),
    "patient": adder(1),  # its requests wait for company that never comes
    "strings": model_from_text("(string[N] x) => (string[M] y) { y = Concat<axis=0>(x, x) }"),
}
CONFIG = """
[server]
models = models
models = texts
api_key_file = keys
tls_certificate = server.pem
tls_key = server.key
allow_control = true
[model patient]
max_delay = 100s
max_batch_size = 1000000
"""


class Panel(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in ("successes", "failures", "live", "only_growth")]


def preload_allocator(home):
    """The Panel of failing_allocator.c, and the words that put it under a command."""
    library, source = home / "failing_allocator.so", Path(__file__).with_name("failing_allocator.c")
    subprocess.run(["cc", "-D_GNU_SOURCE", "-O1", "-shared", "-fPIC", "-o", library, source], check=True)
    with (home / "panel").open("w+b") as file:
        file.truncate(ctypes.sizeof(Panel))
        panel = Panel.from_buffer(mmap.mmap(file.fileno(), 0))
    sanitizer = f"ASAN_OPTIONS={os.environ.get('ASAN_OPTIONS', '')}:verify_asan_link_order=0"
    return panel, ["env", f"LD_PRELOAD={library}", f"FAILING_ALLOCATOR={home}/panel", sanitizer]


def wait_until_asleep(server):
    """By then its threads have started, and it has dealt with every client that left."""
    threads = Path(f"/proc/{server.process.pid}/task")
    wait_until(lambda: all(") S " in file.read_text() for file in [*threads.glob("*/stat")] * 2))


class MixedServer(Server):
    """Plain on its Unix socket, and under TLS on a loopback port. Its files are in `home`."""

    def __init__(self, home, settings=None):
        self.home = home
        files = {
            f"models/{name}.onnx": m.read_bytes() if isinstance(m, Path) else m for name, m in MODELS.items()
        }
        files |= {f"texts/{name}": content for name, content in TEXT_FILES.items()}
        lay_out(home, files | {"keys": KEY, "batchd.conf": CONFIG})
        self.certificate = issue(home, "server").certificate
        self.panel, prefix = preload_allocator(home)
        super().__init__(
            None, settings, arguments=["-c", home / "batchd.conf", "--listen", "127.0.0.1:0"], prefix=prefix
        )
        self.tls_address = re.search(r"127\.0\.0\.1:[1-9]\d*", self.log)[0]
        self.usual_descriptors = self.descriptors()
        # The sanitizer allocates behind the counter's back, and looks for leaks by itself at the exit.
        self.counts_blocks = "libasan" not in Path(f"/proc/{self.process.pid}/maps").read_text()

    def open(self, pipeline, tls=False):
        return pipeline(self.tls_address, self.certificate) if tls else pipeline(self.address)

    def call(self, line):
        with self.open(HttpPipeline) as pipeline:
            answer = pipeline.ask(http_request(f"{line} HTTP/1.1", headers=AUTHORIZED))
        assert answer.status == 200, answer
        return answer.body

    def wait_until_asleep(self):
        wait_until_asleep(self)

    def descriptors(self):
        self.wait_until_asleep()
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

    def live_blocks(self):
        wait_until(lambda: self.descriptors() == self.usual_descriptors)
        return self.panel.live if self.counts_blocks else 0


@dataclass
class Sample:
    """`verify` looks at an answer in depth. From then on, only the same bytes are right."""

    pipeline: type
    request: object
    verify: Callable
    variants: int = 1
    verified: set = field(default_factory=set)

    def check(self, answer):
        if answer not in self.verified:
            self.verify(answer)
            self.verified.add(answer)
            assert len(self.verified) <= self.variants, f"the answer has changed: {self.verified}"


def http_outputs(answer):
    assert answer.status == 200, answer
    body = gzip.decompress(answer.body) if b"Content-Encoding: gzip" in answer.head else answer.body
    header = re.search(rb"Inference-Header-Content-Length: (\d+)", answer.head)
    size = int(header[1]) if header else len(body)
    return decode_tensors(json.loads(body[:size])["outputs"], body[size:])


def grpc_response(answer, is_streamed):
    assert answer.status == 0, answer
    assert int.from_bytes(answer.body[1:5]) == len(answer.body) - 5
    message = gzip.decompress(answer.body[5:]) if answer.body[0] else answer.body[5:]
    return (
        service_pb2.ModelStreamInferResponse if is_streamed else service_pb2.ModelInferResponse
    ).FromString(message)


def grpc_outputs(answer, is_streamed):
    response = grpc_response(answer, is_streamed)
    if is_streamed:
        assert not response.error_message, response.error_message
        response = response.infer_response
    pairs = zip(response.outputs, response.raw_output_contents, strict=True)
    return {port.name: from_binary(data, port.datatype).reshape(port.shape) for port, data in pairs}


def encode(form, model, inputs, headers=AUTHORIZED, **parameters):
    """The kind of pipeline, and the request for it."""
    if form.startswith("grpc"):
        request = infer_request(model, inputs)
        for name, value in parameters.items():
            request.parameters[name].int64_param = value
        data = framed(request.SerializeToString())
        if form == "grpc gzip":
            data, headers = framed(gzip.compress(data[5:]), 1), headers | {"grpc-encoding": "gzip"}
        return GrpcPipeline, (
            header_block("ModelStreamInfer" if form == "grpc stream" else "ModelInfer", headers),
            data,
        )
    body, more = encode_request(inputs, form == "binary", **parameters)
    if form == "gzip":
        body, more = (
            gzip.compress(body),
            {"Content-Encoding": "gzip", "Accept-Encoding": "gzip, identity;q=0"},
        )
    elif form == "chunked":
        more = {"Transfer-Encoding": "chunked"}
    return HttpPipeline, http_request(f"POST /v2/models/{model}/infer HTTP/1.1", body, headers | more)


def outputs_of(form, answer):
    return grpc_outputs(answer, form == "grpc stream") if form.startswith("grpc") else http_outputs(answer)


_oracles = {}


def inference(form, model, inputs):
    if model not in _oracles:
        _oracles[model] = Oracle(MODELS[model])
    expected = _oracles[model](inputs)
    return Sample(
        *encode(form, model, inputs), lambda answer: assert_close(outputs_of(form, answer), expected, 1e-4)
    )


def sentence(length):
    ids = np.arange(length)[None]
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}


def text_call(route, body, verify):
    def verify_answer(answer):
        assert answer.status == 200, answer
        verify(json.loads(answer.body))

    return Sample(
        HttpPipeline,
        http_request(f"POST /v1/{route} HTTP/1.1", json.dumps(body).encode(), AUTHORIZED),
        verify_answer,
    )


def mean_vector(*texts):
    return TOKEN_VECTORS[TOKENIZER.encode(*texts).ids].mean(axis=0)


def embedding(texts):
    def verify(reply):
        for text, entry in zip(texts, reply["data"], strict=True):
            vector, mean = np.frombuffer(base64.b64decode(entry["embedding"]), "<f4"), mean_vector(text)
            np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)

    return text_call("embeddings", {"model": "embedder", "input": texts, "encoding_format": "base64"}, verify)


def ranking(query, documents):
    def verify(reply):
        scores = {result["index"]: result["relevance_score"] for result in reply["results"]}
        expected = [1 / (1 + np.exp(-mean_vector(query, document)[0])) for document in documents]
        np.testing.assert_allclose([scores[i] for i in range(len(documents))], expected, atol=1e-5)

    return text_call("rerank", {"model": "ranker", "query": query, "documents": documents}, verify)


def refusal(pipeline, request, statuses, words):
    """`statuses` are HTTP's and gRPC's."""

    def verify(answer):
        is_grpc = pipeline is GrpcPipeline
        assert answer.status == statuses[is_grpc], answer
        assert words in (answer.head.decode() if is_grpc else json.loads(answer.body)["error"]), answer

    return Sample(pipeline, request, verify)


def refusals(form):
    """One for each stage at which a request can turn out to be wrong."""
    x = {"x": normal(1, 3)}
    bad_token = sentence(3) | {"input_ids": np.array([[1, 10**9, 2]])}
    return [
        refusal(*encode(form, "adder", x, bearer("wrong")), (401, 16), "key"),
        refusal(*encode(form, "absent", x), (404, 5), "absent"),
        refusal(*encode(form, "adder", {"x": normal(1, 4)}), (400, 3), "expected shape"),
        refusal(*encode(form, "bert", bad_token), (400, 3), "1000000000"),
    ]
