"""Fills the folder that the fuzz targets run in: their models, and a target's valid inputs and dictionary.

Usage: python tests/fuzz/seeds.py FOLDER TARGET [SOURCE]...
"""

import base64
import importlib
import json
import re
import sys
import zlib
from pathlib import Path

import numpy as np
import onnx
import tokenizers
from google.protobuf import json_format, text_format
from onnx.helper import np_dtype_to_tensor_dtype
from safetensors.numpy import save
from tritonclient.grpc import model_config_pb2, service_pb2

from support import SUPPORT
from support.fetching import embedder
from support.image_files import good_files, unsupported_files
from support.mixture import AUTHORIZED, TEXT_FILES, embedding, ranking
from support.pipelines import (
    CONTINUATION,
    DATA,
    END_HEADERS,
    END_STREAM,
    GOAWAY,
    HEADERS,
    PING,
    RST_STREAM,
    SETTINGS,
    WINDOW_UPDATE,
    frame,
    header_block,
    http_request,
)
from support.repositories import lay_out
from support.secure import KEY
from support.wire import echo
from tools.harness import DTYPES, ROOT, Case, encode_request, model_from_text, normal
from tools.harness.checkpoints import checkpoints
from tools.harness.grpc import framed, infer_request
from tools.harness.shared_memory import as_grpc, shared_input, shared_output
from tools.harness.tensors import HEADER_LENGTH, datatype_of, to_binary

LARGEST_MODEL = 24 << 10
REST, GRPC, COMPRESSED_REST = range(3)

CONFIG = """
name: "configured"  # a comment
platform: 'onnxruntime_onnx' max_batch_size: 0x10
input [{ name: "x" data_type: TYPE_FP32 dims: [2, 2] reshape: { shape: [4] } format: FORMAT_NONE },
       { name: "ids" data_type: TYPE_INT64 dims: -1 }]
output { name: "y" data_type: TYPE_FP32 dims: [4] }
output < name: "rows"; dims: [-1, 2] >
"""
LABELLED_CONFIG = CONFIG.replace("dims: [4]", "dims: [4] label_filename: 'labels'")
MORE_CONFIG = [
    "",
    "version_policy { specific { versions: [1, 3] } } default_model_filename: 'a\\x62\\143\\n' \"\\u00e9\"",
    "version_policy: { latest: { num_versions: 2 } } instance_group [{ count: 2 kind: KIND_CPU gpus: [0] }]",
    """dynamic_batching { preferred_batch_size: [4, 8] max_queue_delay_microseconds: 100 priority_levels: 3
       default_priority_level: 2 default_queue_policy { timeout_action: DELAY max_queue_size: 5 }
       priority_queue_policy { key: 1 value {
           default_timeout_microseconds: 9 allow_timeout_override: true } } }""",
    """model_warmup { name: "w" batch_size: 2 count: 1 inputs { key: "x" value { data_type: TYPE_FP32
       dims: [2, 2] zero_data: true } } } parameters { key: "k" value { string_value: "v" } }""",
    """ensemble_scheduling { step [
       { model_name: "a" model_version: -1
         input_map { key: "i" value: "t" } output_map { key: "o" value: "y" } },
       { model_name: "b" input_map { key: "i" value: "x" } output_map { key: "o" value: "t" } }] }""",
]
CONTENTS = {
    "BOOL": "bool", "INT8": "int", "INT16": "int", "INT32": "int", "INT64": "int64", "UINT8": "uint",
    "UINT16": "uint", "UINT32": "uint", "UINT64": "uint64", "FP32": "fp32", "FP64": "fp64", "BYTES": "bytes",
}  # fmt: skip


def gzipped(data):
    return zlib.compress(data, wbits=31)


def example(dtype):
    if dtype.kind == "O":
        return np.array([["a", "", 'é"\n😀']], object)
    return (np.abs(normal(2, 12)) * 40).astype(dtype)


# Each name has a model and the inputs of a request. The targets number them in this order.
MODELS = dict(
    sorted(
        {
            "configured": (
                model_from_text(
                    "(float[N,4] x, int64[N,M] ids) => (float[N,4] y, float[N,M,2] rows)"
                    "{ y = Neg(x) rows = Gather(w, ids) }",
                    {"w": normal(5, 2)},
                ),
                {"x": normal(1, 2, 2), "ids": np.array([[1, 4]])},
            ),
            "scalar": (model_from_text("(float x) => (float y) { y = Neg(x) }"), {"x": normal()}),
            "vector": (model_from_text("(float[N] x) => (float[N] y) { y = Neg(x) }"), {"x": normal(300)}),
            **{
                name.lower(): (echo(np_dtype_to_tensor_dtype(dtype), [None, None]), {"x": example(dtype)})
                for name, dtype in DTYPES.items()
            },
        }.items()
    )
)


def rest_requests(inputs):
    """Bodies and their headers."""
    yield encode_request(inputs)
    yield encode_request(inputs, False, priority=1, seed=2)
    nested = json.loads(encode_request(inputs, False, ["y"])[0])
    for entry in nested["inputs"]:
        entry["data"] = np.array(entry["data"], object).reshape(entry["shape"] or -1).tolist()
    nested["outputs"][0]["parameters"]["classification"] = 2
    yield json.dumps({"id": "é", "other": [{"a": None}, True, -1e-9]} | nested, sort_keys=True).encode(), {}
    yield to_binary(inputs["x"]), {HEADER_LENGTH: "0"}


def grpc_requests(name, inputs):
    yield infer_request(name, inputs).SerializeToString()
    request = infer_request(name, inputs, id="7", model_version="1")
    request.parameters["priority"].int64_param = 1
    request.outputs.add(name="y").parameters["classification"].int64_param = 2
    if all(datatype_of(x) in CONTENTS for x in inputs.values()):
        request.ClearField("raw_input_contents")
        for tensor, x in zip(request.inputs, inputs.values(), strict=True):
            values = [v.encode() if isinstance(v, str) else v for v in x.ravel().tolist()]
            getattr(tensor.contents, f"{CONTENTS[tensor.datatype]}_contents").extend(values)
    yield request.SerializeToString()


def shared_requests(number, inputs):
    """For the target's region "r", which holds zeros."""
    zeros = {key: np.full_like(x, b"" if x.dtype == object else 0) for key, x in inputs.items()}
    tensors = [shared_input(key, x, "r", 3) for key, x in zeros.items()]
    body = {"inputs": tensors, "outputs": [shared_output("y", "r", 2040, 2040)]}
    yield bytes([REST, number]) + json.dumps(body).encode()
    yield bytes([GRPC, number]) + as_grpc("", body).SerializeToString()


def request_seeds():
    yield bytes([REST, 0]) + b'{"key": "/frames", "offset": 8, "byte_size": 4096}'
    for number, (name, (_, inputs)) in enumerate(MODELS.items()):
        yield from shared_requests(number, inputs)
        for turn, (body, headers) in enumerate(rest_requests(inputs)):
            size = int(headers.get(HEADER_LENGTH, 0))
            parted = body[:size] + b"\0" + body[size:] if headers else body
            yield bytes([REST, number]) + parted
            if turn == number % 8:
                yield bytes([COMPRESSED_REST, number]) + (gzipped(parted) if turn else zlib.compress(parted))
        yield from (bytes([GRPC, number]) + message for message in grpc_requests(name, inputs))


TEXT_BODIES = [
    ("/", {"inputs": ["A cat.", "東é"], "normalize": False, "dimensions": 3, "truncation_direction": "left"}),
    ("/", {"inputs": {"source_sentence": "cats", "sentences": ["a dog"]}, "parameters": {"truncate": True}}),
    ("/models/a/embedder/embed", {"inputs": [[2, 6, 3]], "prompt_name": "query"}),
    ("/embed_all", {"inputs": "A cat sleeps."}),
    ("/embed_sparse", {"inputs": "A cat sleeps."}),
    ("/rerank", {"query": "cats", "texts": ["A dog.", "a cat"], "raw_scores": True, "return_text": True}),
    ("/predict", {"inputs": ["cats", "A dog."], "raw_scores": False}),
    ("/models/ranker", {"inputs": [["a"], ["a", "cat"]], "parameters": {"top_k": 1, "ignore_labels": ["O"]}}),
    ("/models/embedder/tokenize", {"inputs": ["Cats 東é", ""], "add_special_tokens": False}),
    ("/v1/embed", {"texts": ["a cat"], "input_type": "clustering", "truncate": "START", "max_tokens": 3}),
    ("/v2/embed", {"texts": ["a cat"], "embedding_types": ["binary", "base64"], "output_dimension": 5}),
    ("/v2/rerank", {"model": "ranker", "query": "cats", "documents": ["A dog."], "max_tokens_per_doc": 1}),
    ("/api/embed", {"model": "hf.co/a/embedder:latest", "input": ["a cat"], "options": {"num_ctx": 3}}),
    ("/api/embeddings", {"model": "embedder", "prompt": "a cat"}),
    ("/api/show", {"model": "embedder"}),
]


def http_seeds():
    live = http_request("GET /v2/health/live HTTP/1.1")
    for name in ["configured", "bytes"]:
        line = f"POST /v2/models/{name}/versions/1/infer HTTP/1.1"
        for body, headers in rest_requests(MODELS[name][1]):
            zipped = {"Content-Encoding": "gzip", "Accept-Encoding": "deflate, gzip;q=0.5, identity;q=0"}
            yield http_request(line, body, headers) * 2 + live
            yield http_request(line, body, headers | {"Transfer-Encoding": "chunked"}) + live
            yield http_request(line, gzipped(body), headers | zipped | {"Expect": "100-continue"})
    routes = re.findall(r"(/(?:v[12]|metrics)[\w/{}]*)", (ROOT / "docs/http-api.md").read_text())
    for route in sorted(set(routes)):
        path = re.sub(r"\{\w+\}|[A-Z]+", "configured", route)
        yield http_request(f"GET {path}?a=%20 HTTP/1.1") + http_request(
            f"POST {path} HTTP/1.1", b'{"ready":true}'
        )
    yield (
        http_request("HEAD http://x/v2/models/%66p32/config HTTP/1.0", headers={"Connection": "keep-alive"})
        + live
    )
    yield (
        http_request(
            "GET /v2/models/fp32/stats HTTP/1.1", headers={"Connection": "Upgrade", "Upgrade": "h2c"}
        )
        + live
    )
    yield live * 130
    yield http_request("GET /metrics HTTP/1.1") + http_request(
        "GET /v1/models/ranker HTTP/1.1", b"", AUTHORIZED
    )
    yield embedding(["A cat sleeps.", "東é"]).request
    yield embedding([[2, 6, 3], [2, 3]]).request
    yield ranking("cats", ["A dog.", {"text": "a cat"}]).request
    for path, body in TEXT_BODIES:
        yield http_request(f"POST {path} HTTP/1.1", json.dumps(body).encode(), AUTHORIZED)
    for path in ["/health", "/models/a/ranker/info", "/models/embedder/health", "/api/tags", "/api/version"]:
        yield http_request(f"GET {path} HTTP/1.1", b"", AUTHORIZED)


def grpc_seeds():
    start = frame(SETTINGS) + frame(SETTINGS, flags=1)

    def head(stream, method="ModelInfer", extra=None):
        return frame(HEADERS, stream, header_block(method, extra), END_HEADERS)

    def call(stream, method, message, extra=None):
        return head(stream, method, extra) + frame(DATA, stream, framed(message), END_STREAM)

    for name in ["configured", "bytes", "vector"]:
        first, second = grpc_requests(name, MODELS[name][1])
        zipped = frame(DATA, 1, framed(gzipped(first), 1), END_STREAM)
        halves = frame(DATA, 1, framed(first)[:9]) + frame(DATA, 1, framed(first)[9:] + framed(second))
        yield start + call(1, "ModelInfer", first) + call(3, "ModelInfer", second, {"grpc-timeout": "9S"})
        yield start + head(1, extra={"grpc-encoding": "gzip"}) + zipped
        yield start + head(1, "ModelStreamInfer") + halves + frame(DATA, 1, framed(b"\x0a\x01?"), END_STREAM)
        yield (
            start
            + call(1, "ModelInfer", first)
            + frame(RST_STREAM, 1, bytes(4))
            + call(3, "ModelInfer", first)
        )
        narrow = frame(SETTINGS, payload=b"\0\4\0\0\0\x10")
        yield (
            narrow
            + call(1, "ModelInfer", first)
            + frame(WINDOW_UPDATE, 1, b"\0\1\0\0")
            + frame(PING, 0, bytes(8))
        )
    yield start + call(1, "ModelInfer", first, {"grpc-timeout": "0S"})
    named = service_pb2.ModelMetadataRequest(name="configured", version="1").SerializeToString()
    for method in service_pb2.DESCRIPTOR.services_by_name["GRPCInferenceService"].methods_by_name:
        yield start + call(1, method, named) + call(3, method, b"")
    yield start + call(1, "ModelConfig", named, AUTHORIZED) + call(3, "ModelConfig", named)
    block = header_block("", {":path": "/grpc.health.v1.Health/Check"})
    continued = frame(HEADERS, 1, block[:20]) + frame(CONTINUATION, 1, block[20:], END_HEADERS)
    yield start + continued + frame(DATA, 1, framed(b""), END_STREAM) + frame(GOAWAY, 0, bytes(8))


def pbtxt_seeds():
    for text in [CONFIG + more for more in MORE_CONFIG] + MORE_CONFIG:
        config = text_format.Parse(text, model_config_pb2.ModelConfig())
        yield text.encode()
        yield json_format.MessageToJson(config, preserving_proto_field_name=len(text) % 2 == 0).encode()
    yield LABELLED_CONFIG.encode()


def ini_seeds():
    """The shipped files as they are, and each of their keys alone, in a file and as a flag."""
    for path in sorted(ROOT.glob("conf/*.conf")):
        yield path.read_bytes()
        for section, body in re.findall(r"^[#; ]*\[(.*)\]$([^[]*)", path.read_text(), re.M):
            pairs = re.findall(r"^[#; ]*(\w+) = (.*)", body, re.M)
            yield from (f"[{section}]\n{key} = '{value}' ; why\n".encode() for key, value in pairs)
            yield "\n".join(f"{section.replace(' ', '.')}.{key}={value}" for key, value in pairs).encode()


def tokenizer_seeds():
    texts = ["Abab, ba [SEP] É a cc 中 İ", "e\u0301\U0001d16d\U0001d165\u034f한" * 200, "\U0001d165" * 300]
    yield from (text.encode() for text in texts)
    vocabulary = {"[UNK]": 0, "[CLS]": 1, "[SEP]": 2, "a": 3, "##b": 4}
    tokenizer = tokenizers.BertWordPieceTokenizer(vocabulary)
    tokenizer.add_tokens(["É a"])
    yield f"{tokenizer.to_str()}\0{texts[0]}".encode()
    specials = [("[CLS]", 1), ("[SEP]", 2)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("[CLS] $A", "$A [SEP] $B:1", specials)
    yield f"{tokenizer.to_str()}\0{texts[0]}".encode()
    yield from vocabulary_seeds(
        f"{texts[0]} Ａ\ufb01\u200b<s> the 12's {'a' * 300} {texts[1][:300]}".encode()
    )


def vocabulary_seeds(text):
    def file(name):
        return (SUPPORT / "tokenizer_classes" / name).read_bytes()

    for folder in ["bytes", "fallback", "unigram"]:
        yield b"\0".join([file(f"{folder}/tokenizer.json"), text])
    for first in [b"\1", b"\2"]:
        yield first + b"\0".join([file("wordpiece/vocab.txt"), text])
    for first in [b"\3", b"\4", b"\5"]:
        yield first + b"\0".join([file("bytes/vocab.json"), file("bytes/merges.txt"), text])
    for first, name in [(b"\6", "sentencepiece.bpe"), (b"\7", "sentencepiece.bpe"), (b"\10", "spm")]:
        yield first + b"\0".join([text, file(f"unigram/{name}.model")])

    n, p, d = tokenizers.normalizers, tokenizers.pre_tokenizers, tokenizers.decoders
    vocabulary = {"?": 0, "a": 1, "##a": 2, "aa": 3, "##a.": 4, "aa.": 5}
    model = tokenizers.models.BPE(
        vocabulary, [("a", "##a")], unk_token="?", continuing_subword_prefix="##", end_of_word_suffix="."
    )
    expression = tokenizers.Regex(r"(?i)\b\w+|[^\s\p{L}\x{e0}]{1,3}|\p{Han}|\u4e2d\D")
    for parts in [
        (
            n.Sequence([n.NFKD(), n.StripAccents(), n.Nmt()]),
            p.Split(expression, "removed"),
            d.BPEDecoder("."),
        ),
        (
            n.Prepend("a"),
            p.Metaspace(prepend_scheme="first"),
            d.Sequence([d.Metaspace(), d.Strip("a", 1, 1)]),
        ),
        (n.NFC(), p.Sequence([p.Punctuation(), p.CharDelimiterSplit(" ")]), d.ByteFallback()),
    ]:
        tokenizer = tokenizers.Tokenizer(model)
        tokenizer.normalizer, tokenizer.pre_tokenizer, tokenizer.decoder = parts
        yield tokenizer.to_str().encode() + b"\0" + text


def with_fixed_rows(model, request):
    """All but the first axis get the extents of a request that the model is known to take."""
    for port in model.graph.input:
        for dim, extent in zip(
            port.type.tensor_type.shape.dim[1:], np.shape(request.get(port.name))[1:], strict=False
        ):
            dim.dim_value = extent
    return model


def onnx_seeds():
    """The models of the black-box tests."""
    folder = ROOT / "tests/e2e"
    for path in sorted(folder.glob("*/**/*.py")):
        if not re.search(r"^CASES\b", path.read_text(), re.M):
            continue
        for case in importlib.import_module(".".join(path.relative_to(folder).with_suffix("").parts)).CASES:
            if not isinstance(case, Case):
                continue
            model = onnx.load(case.model) if isinstance(case.model, Path) else case.model
            if model.ByteSize() <= LARGEST_MODEL:
                yield with_fixed_rows(model, case.requests[0]).SerializeToString()
    for model, _, _ in importlib.import_module("operators.test_vectorizers").MAPS.values():
        yield model.SerializeToString()


def safetensors_seeds():
    """Each is a config, an index, a header and a whole file, with zero bytes between them."""
    index = json.dumps({"weight_map": {"a": "model.safetensors", "b": "model.safetensors"}})
    for number, checkpoint in enumerate(checkpoints().values()):
        file = save(checkpoint.weights())
        header = file[8 : 8 + int.from_bytes(file[:8], "little")].decode()
        yield "\0".join([json.dumps(checkpoint.config), index if number % 8 == 0 else "", header, ""])
    yield b'{"model_type": "bert"}\0\0\0' + save({"a": normal(2, 3), "b": np.arange(3)}, {"format": "pt"})


def fetch_seeds():
    commit, checksum = "c" * 40, "d" * 64
    heads = [
        f'HTTP/2 302\r\nx-repo-commit: {commit}\r\nX-Linked-Etag: "{checksum}"\r\nX-Linked-Size: 9\r\n\r\n'
        "HTTP/1.1 206 Partial Content\r\nContent-Range: bytes 4-8/9\r\nContent-Length: 5\r\n\r\n",
        f'HTTP/1.1 200 OK\r\nETag: W/"{commit}"\r\nContent-Length: 5\r\n\r\n',
        "HTTP/2 429\r\nRetry-After: 3\r\nX-Error-Message: not hf_secret\r\n\r\n",
        f"hf://a/b@refs%2Fpr/1\nHF://models/a.b/c-d@{commit.upper()}/",
    ]
    heads += [f"HTTP/2 401\r\nX-Error-Code: {code}\r\n\r\n" for code in ("GatedRepo", "RevisionNotFound")]
    files = embedder()
    documents = [files["modules.json"], files["config.json"], {"weight_map": {"w": "a/1.safetensors"}}]
    return ["\0".join([head, *map(json.dumps, documents)]) for head in heads]


def image_seeds():
    """Files, some of them behind a processor's settings and a '#', and one in JSON."""
    files = [file for file in [*good_files().values(), *unsupported_files().values()] if len(file) < 20_000]
    cases = json.loads((SUPPORT / "image_processors.json").read_text()).values()
    encoded = {"inputs": base64.b64encode(files[0]).decode(), "parameters": {"top_k": 2}}
    configured = [
        json.dumps(case["settings"]).encode() + b"#" + file for case, file in zip(cases, files, strict=False)
    ]
    return [*files, *configured, json.dumps(encoded)]


def dictionary(sources):
    """The short string literals of the code under test, which are the words that it looks for."""
    files = [
        file
        for source in map(Path, sources)
        for file in ([source] if source.is_file() else source.rglob("*.c"))
    ]
    words = {
        word for file in files for word in re.findall(r'"([\w:./+-]{2,40})"', file.read_text(), re.ASCII)
    }
    return "".join(f'"{word}"\n' for word in sorted(words) if not word.endswith(".h"))


def main(folder, target, *sources):
    files = {f"models/{name}/model.onnx": model for name, (model, _) in MODELS.items()}
    files["models/configured/config.pbtxt"] = LABELLED_CONFIG
    files["models/configured/labels"] = "zero\none\n"
    files |= {f"texts/{name}": content for name, content in TEXT_FILES.items()} | {"keys": KEY}
    files[f"{target}.dictionary"] = dictionary(sources)
    files |= {f"seeds/{target}/{number}": seed for number, seed in enumerate(globals()[f"{target}_seeds"]())}
    lay_out(Path(folder), files)


if __name__ == "__main__":
    main(*sys.argv[1:])
