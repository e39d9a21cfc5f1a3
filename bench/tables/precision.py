"""What each precision gains in speed and costs in error, beside the rivals' own."""

import ctypes
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from onnxruntime import quantization

from bench import workloads
from bench.load import LoadedServer
from bench.measure import LOAD_CORE, ROUNDS, SERVER_CORE, Row, effort, on_cores, pinned
from bench.peers import encoders
from bench.peers.openvino import openvino
from bench.plot import Mark, speed_error_plot
from bench.report import cosine, figure, median_and_quartiles
from bench.rival import Rival, batched, onnx_runtime
from bench.tables import text
from bench.workloads import Workload
from tools.export import EXPORTS, exported
from tools.harness import ROOT, Oracle, Server, Tensors
from tools.harness.text import minilm_folder

BASELINE = "onnxruntime fp32"
_PRECISIONS = ("fp32", "int16", "bf16")
_ENGINES = [*(f"batchd {name}" for name in _PRECISIONS), "onnxruntime dynamic int8", "OpenVINO fp32"]
COLUMNS = ["Model", f"{BASELINE}, requests/s", *_ENGINES]
_MOST_ERROR = {"batchd fp32": 1e-4, "batchd int16": 1e-3, "batchd bf16": 0.1}
_BATCH_SIZES = (1, 2, 4, 8)

_marks: list[Mark] = []


@dataclass(frozen=True)
class Contender:
    seconds: Callable[[], float]  # of CPU time, for one pass over the requests
    answers: Sequence[Tensors]


def own_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def server_seconds(server: Server, call: Callable[[], object]) -> float:
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(server.process.pid, ctypes.byref(clock))
    start = time.clock_gettime(clock.value)
    with pinned([LOAD_CORE]):
        call()
    return time.clock_gettime(clock.value) - start


def servers(stack: ExitStack, start: Callable[[Mapping[str, object]], Any]) -> Iterator[tuple[str, Any]]:
    """One for each precision that this CPU has."""
    for precision in _PRECISIONS:
        server = stack.enter_context(start({"engine.precision": precision}))
        if "stay float32" not in server.log:
            yield f"batchd {precision}", server


def at_its_best(rival: Rival, requests: Sequence[Tensors], outputs: Sequence[str]) -> Contender:
    def seconds(size: int) -> float:
        batches = batched(requests, size)
        return own_seconds(lambda: [rival.run(batch) for batch in batches])

    def answer(inputs: Tensors) -> Tensors:
        results: Any = rival.run(inputs)
        return {name: np.array(results[index]) for index, name in enumerate(outputs)}

    answers = [answer(inputs) for inputs in requests]
    sizes = [size for size in _BATCH_SIZES if size <= len(requests)]
    return Contender(partial(seconds, min(sizes * (1 if effort.is_quick else 2), key=seconds)), answers)


def dynamically_quantised(workload: Workload) -> Path:
    """Products only, as onnxruntime advises. A CNN has hardly any, so there it takes the convolutions too."""
    path = EXPORTS / f"{workload.name}_dynamic" / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        if workload.name.startswith("resnet"):
            quantization.quantize_dynamic(workload.model, draft, weight_type=quantization.QuantType.QUInt8)
        else:
            quantization.quantize_dynamic(workload.model, draft, ["MatMul"])
        draft.rename(path)
    return path


def error_of(answer: Tensors, expected: Tensors) -> float:
    return max(
        float(np.abs(answer[name] - want).max() / np.abs(want).max()) for name, want in expected.items()
    )


def judge(title: str, contenders: Mapping[str, Contender], expected: Sequence[Tensors]) -> list[str]:
    """All take turns, in an order that is reversed each round."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for index in range(3 if effort.is_quick else ROUNDS):
        for name in list(contenders)[:: -1 if index % 2 else 1]:
            times[name].append(contenders[name].seconds())

    def cell(name: str) -> str:
        pairs = list(zip(contenders[name].answers, expected, strict=True))
        error = max(error_of(*pair) for pair in pairs)
        assert error < _MOST_ERROR.get(name, np.inf), f"{name} is off by {error:.1e} on {title}"
        angle = max(1 - cosine([answer], [want]) for answer, want in pairs)
        speeds = [theirs / ours for theirs, ours in zip(times[BASELINE], times[name], strict=True)]
        low, median, high = statistics.quantiles(speeds, method="inclusive")
        _marks.append(Mark(name, title, error, median, low, high))
        return f"{median_and_quartiles(speeds)}<br>{error:.0e}; {angle:.0e}"

    rate = len(expected) / statistics.median(times[BASELINE])
    return [figure(rate), *(cell(name) if name in contenders else "" for name in _ENGINES)]


def on_tensors(title: str, make: Callable[[], Workload]) -> list[str]:
    workload = make()
    requests = workload.requests
    expected = list(map(Oracle(workload.model), requests))
    rivals = {
        BASELINE: onnx_runtime(workload.model),
        "onnxruntime dynamic int8": onnx_runtime(dynamically_quantised(workload)),
        "OpenVINO fp32": openvino(workload.model),
    }
    contenders = {name: at_its_best(rival, requests, list(expected[0])) for name, rival in rivals.items()}
    with ExitStack() as stack:
        for name, server in servers(stack, partial(LoadedServer, workload)):
            contenders[name] = Contender(
                partial(server_seconds, server, partial(server.requests_per_second, len(requests))),
                [reply.outputs() for reply in server.infer_at_once(workload.name, requests)],
            )
        return judge(title, contenders, expected)


def on_text(title: str) -> list[str]:
    """All the texts in one request, against tokenizers with onnxruntime."""
    with ExitStack() as stack:
        folder = minilm_folder(Path(stack.enter_context(TemporaryDirectory())))
        encode = partial(encoders.onnx_runtime(folder), text.sentences())
        size = min(_BATCH_SIZES, key=lambda size: own_seconds(partial(encode, size)))
        expected = [{"vector": vector} for vector in encode(1)]
        contenders = {BASELINE: Contender(partial(own_seconds, partial(encode, size)), expected)}
        for name, server in servers(stack, partial(Server, folder, prefix=on_cores(SERVER_CORE), tcp=True)):
            send = partial(text.in_one_request, server)
            contenders[name] = Contender(
                partial(server_seconds, server, send), [{"vector": vector} for vector in send()]
            )
        return judge(title, contenders, expected)


def on_images(name: str, count: int) -> Workload:
    return Workload(name, exported(name), workloads.images(count, 224), connections=count)


def on_sentences(name: str, count: int, token_types: bool = True) -> Workload:
    return Workload(name, exported(name), workloads.sentences(count, token_types))


def write(_: Sequence[object]) -> None:
    (ROOT / "docs/precision.svg").write_text(speed_error_plot(_marks, BASELINE))


_MODELS: dict[str, Callable[[], Workload]] = {
    "all-MiniLM-L6-v2": workloads.encoder,
    "ms-marco-MiniLM-L6-v2": partial(on_sentences, "ms_marco", 48),
    "distilbert-sst-2": partial(on_sentences, "distilbert_sst2", 24, False),
    "bert-base-NER": partial(on_sentences, "bert_ner", 16),
    "dinov2-small": partial(on_images, "dinov2_small", 4),
    "ResNet-50": partial(on_images, "resnet50", 8),
}
_TEXT = "all-MiniLM-L6-v2, `/v1/embeddings`"
ROWS = [Row(title, "", partial(on_tensors, title, make)) for title, make in _MODELS.items()]
ROWS.insert(1, Row(_TEXT, "", partial(on_text, _TEXT)))
