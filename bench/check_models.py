"""Checks real-size models against other runtimes: answers, speed, memory and time to load."""

import argparse
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnxruntime
from onnxruntime import quantization

from bench import check_images, check_published, speech
from bench.load import LoadedServer
from bench.measure import SERVER_CORE, pinned
from bench.report import Table, figure, ratio
from bench.rival import compare, onnx_runtime
from bench.spread import Yardstick
from bench.workloads import Workload, images, pictures, sentences, tables
from tools.export import EXPORTS, exported
from tools.harness import Oracle, Tensors, assert_close, hub

MEGABYTE = 1e6
TOO_FAR = "**too far**"
# From this many filters on, integers replace Winograd.
INTEGER_FILTERS = 0 if "avx512_vnni" in Path("/proc/cpuinfo").read_text() else 512 * 512
COLUMNS = [
    "Model",
    "Error",
    "batchd, requests/s",
    "onnxruntime",
    "Ratio",
    "Weights, MB",
    "Winograd, MB",
    "Resident, MB",
    "Ready, s",
]


@dataclass(frozen=True)
class Entry:
    title: str
    requests: Sequence[Tensors]
    path: Callable[[str], Path] = exported
    judge: Callable[[Path, Sequence[Tensors], Sequence[Tensors]], str] | None = None  # if 1e-4 will not do
    batch_sizes: Sequence[int] = (1, 2, 4, 8)  # for onnxruntime, which gets requests joined along axis 0


def static_resnet(name: str) -> Path:
    """Unsigned activations, since onnxruntime is faster with them than with its default on x86."""
    path = EXPORTS / name / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        samples = SimpleNamespace(get_next=partial(next, iter(images(4, 224)), None))
        draft = path.with_suffix(".part")
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            exported("resnet50"), draft, samples, per_channel=True, activation_type=unsigned
        )
        draft.rename(path)
    return path


MODELS = {
    "minilm": Entry("Xenova/all-MiniLM-L6-v2", sentences(48), lambda _: hub.minilm()),
    "minilm_int8": Entry("the same, quantised", sentences(48), lambda _: hub.minilm("model_quantized.onnx")),
    "ms_marco": Entry("cross-encoder/ms-marco-MiniLM-L6-v2", sentences(48)),
    "distilbert_sst2": Entry(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", sentences(24, False)
    ),
    "bert_ner": Entry("dslim/bert-base-NER", sentences(16)),
    "resnet50": Entry("timm/resnet50.a1_in1k", images(8, 224)),
    "resnet50_int8": Entry("the same, statically quantised", images(8, 224), static_resnet),
    "dinov2_small": Entry("facebook/dinov2-small", images(4, 224)),
    "mobilenet_v3": Entry("MobileNetV3-Large", images(16, 224)),
    "faster_rcnn": Entry("Faster R-CNN, ResNet-50", pictures(2, 400), batch_sizes=[1]),
    "mask_rcnn": Entry("Mask R-CNN, ResNet-50", pictures(2, 400), batch_sizes=[1]),
    "xgboost_500": Entry("XGBoost, 500 trees", tables(16, 256)),
    "lightgbm_500": Entry("LightGBM, 500 trees", tables(16, 256)),
    "piper": Entry(
        "rhasspy/piper-voices, ljspeech",
        speech.piper_requests(),
        lambda _: speech.piper(),
        speech.waveform_error,
        [1],
    ),
    "kokoro": Entry(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        speech.kokoro_requests(),
        lambda _: speech.kokoro(),
        speech.spectrogram_error,
        [1],
    ),
    "silero": Entry("silero-vad", speech.silero_requests(), lambda _: speech.silero(), batch_sizes=[1]),
}


def weight_bytes(graph: onnx.GraphProto) -> int:
    """Initialisers, and the lists of numbers in which tree ensembles keep their nodes."""
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]
    in_tensors = sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in tensors
    )
    in_subgraphs = sum(weight_bytes(attribute.g) for attribute in attributes if attribute.HasField("g"))
    return (
        int(in_tensors)
        + in_subgraphs
        + sum(4 * len(attribute.floats) + 8 * len(attribute.ints) for attribute in attributes)
    )


def winograd_bytes(graph: onnx.GraphProto) -> int:
    """A plain 3 x 3 convolution may also keep each filter as a 6 x 6 transform, if it runs on floats."""
    shapes = {tensor.name: tensor.dims for tensor in graph.initializer}
    for node in graph.node:
        shape = shapes.get(node.input[0]) if node.op_type == "DequantizeLinear" else None
        if shape and math.prod(shape[:2]) < INTEGER_FILTERS:
            shapes[node.output[0]] = shape

    def is_plain(node: onnx.NodeProto) -> bool:
        steps = (a for a in node.attribute if a.name in {"group", "strides", "dilations"})
        return node.op_type == "Conv" and all(max([a.i, *a.ints]) == 1 for a in steps)

    filters = (shapes.get(node.input[1], []) for node in graph.node if is_plain(node))
    return sum(4 * 36 * shape[0] * shape[1] for shape in filters if shape[2:] == [3, 3])


def checked_error(server: LoadedServer, entry: Entry, path: Path) -> str:
    workload = server.workload
    answers = [reply.outputs() for reply in server.infer_at_once(workload.name, workload.requests)]
    if entry.judge:
        return entry.judge(path, workload.requests, answers)
    if not workload.name.endswith("int8"):
        return f"{max(map(assert_close, answers, map(Oracle(workload.model), workload.requests))):.0e}"
    distances = Yardstick(workload.model, workload.requests)(answers)
    verdict = "" if distances.is_within_spread else f", {TOO_FAR}"
    return (
        f"cosine {1 - distances.ours:.5f}{verdict} (onnxruntime unoptimised: {1 - distances.unoptimised:.5f})"
    )


def add_model(table: Table, name: str) -> float:
    """Returns the ratio of speeds."""
    entry = MODELS[name]
    path = entry.path(name)
    rival = onnx_runtime(path)
    started = time.perf_counter()
    with LoadedServer(Workload(name, path, entry.requests, connections=16)) as server:
        ready_seconds, resident = time.perf_counter() - started, server.resident_bytes()
        error = checked_error(server, entry, path)
        result = compare(server, rival, entry.batch_sizes, rounds=5)
    speeds = [figure(result.ours), f"{figure(result.theirs)} ({result.note})", ratio(result.ratio)]
    graph = onnx.load(path, load_external_data=False).graph
    sizes = [figure(size / MEGABYTE) for size in (weight_bytes(graph), winograd_bytes(graph), resident)]
    table.add_row([entry.title, error, *speeds, *sizes, f"{ready_seconds:.2f}"])
    return result.ratio


def check_exports(names: Sequence[str]) -> Table:
    for name in names:  # exports and downloads come first, so that their output stays out of the table
        MODELS[name].path(name)
    table = Table("models", COLUMNS)
    with pinned([SERVER_CORE]):
        mean = statistics.geometric_mean([add_model(table, name) for name in names])
    table.add_caption(f"Geometric mean: {mean:.2f}x onnxruntime {onnxruntime.__version__}.")
    return table


def main() -> None:
    groups = {
        "exports": list(MODELS),
        "published": list(check_published.MODELS),
        "images": list(check_images.MODELS),
    }
    known = [name for group in groups.values() for name in group]
    parser = argparse.ArgumentParser(prog="./dev check-models", description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=", ".join([*groups, *known]) + "; or recipes, alone"
    )
    parser.add_argument("--write", action="store_true", help="update the tables in the docs")
    options = parser.parse_args()
    if unknown := set(options.names) - {*groups, *known}:
        parser.error(f"there is no model {' or '.join(unknown)}")
    if options.write and set(options.names) - set(groups):
        parser.error("--write takes whole tables")

    names = [name for word in options.names or groups for name in groups.get(word, [word])]
    exports, published, classifiers = ([name for name in names if name in group] for group in groups.values())
    results = [check_exports(exports)] if exports else []
    results += check_published.check(published) if published else []
    results += [check_images.check(classifiers)] if classifiers else []
    for table in results if options.write else []:
        table.write_to_docs()
    if any(TOO_FAR in line for table in results for line in table.lines):
        raise SystemExit("a quantised model lies too far from onnxruntime")


main()
