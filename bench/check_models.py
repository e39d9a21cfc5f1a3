"""Checks real-size models against onnxruntime: answers, speed, memory and time to load."""

import argparse
import math
import os
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from bench.load import LoadedServer
from bench.measure import SERVER_CORE
from bench.report import Table, figure, ratio
from bench.rival import Rival, compare
from bench.workloads import Workload, images, sentences, tables
from tools.export import exported
from tools.harness import Tensors, assert_close, hub

MEGABYTE = 1e6
LEAST_COSINE = 0.999
COLUMNS = [
    "Model",
    "Error",
    "batchd, requests/s",
    "onnxruntime",
    "Ratio",
    "Weights, MB",
    "Resident, MB",
    "Ready, s",
]


@dataclass(frozen=True)
class Entry:
    title: str
    requests: Sequence[Tensors]
    path: Callable[[str], Path] = exported


MODELS = {
    "minilm": Entry("Xenova/all-MiniLM-L6-v2", sentences(48), lambda _: hub.minilm()),
    "minilm_int8": Entry("the same, quantised", sentences(48), lambda _: hub.minilm("model_quantized.onnx")),
    "ms_marco": Entry("cross-encoder/ms-marco-MiniLM-L6-v2", sentences(48)),
    "distilbert_sst2": Entry(
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english", sentences(24, False)
    ),
    "bert_ner": Entry("dslim/bert-base-NER", sentences(16)),
    "resnet50": Entry("timm/resnet50.a1_in1k", images(8, 224)),
    "dinov2_small": Entry("facebook/dinov2-small", images(4, 224)),
    "mobilenet_v3": Entry("MobileNetV3-Large", images(16, 224)),
    "xgboost_500": Entry("XGBoost, 500 trees", tables(16, 256)),
    "lightgbm_500": Entry("LightGBM, 500 trees", tables(16, 256)),
}


def weight_bytes(path: Path) -> int:
    """Initialisers, and the lists of numbers in which tree ensembles keep their nodes."""
    graph = onnx.load(path, load_external_data=False).graph
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(attribute.t for attribute in attributes if attribute.HasField("t"))]
    in_tensors = sum(
        math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
        for tensor in tensors
    )
    return int(in_tensors) + sum(
        4 * len(attribute.floats) + 8 * len(attribute.ints) for attribute in attributes
    )


def cosine(answer: Tensors, expected: Tensors) -> float:
    a, b = (
        np.concatenate([side[name].ravel() for name in expected]).astype(float) for side in (answer, expected)
    )
    return float(a @ b / np.linalg.norm(a) / np.linalg.norm(b))


def checked_error(server: LoadedServer, rival: Rival) -> tuple[str, bool]:
    """The error, and whether it is within bounds. A float model that is not raises at once."""
    workload = server.workload
    replies = server.infer_at_once(workload.name, workload.requests)
    pairs = [
        (reply.outputs(), rival(inputs)) for inputs, reply in zip(workload.requests, replies, strict=True)
    ]
    if not workload.name.endswith("int8"):
        return f"{max(assert_close(*pair) for pair in pairs):.0e}", True
    cosines = np.array([cosine(*pair) for pair in pairs])
    close = int(np.sum(cosines >= LEAST_COSINE))
    spread = f"median {np.median(cosines):.4f}, least {cosines.min():.4f}"
    return f"cosine {LEAST_COSINE} on {close} of {len(pairs)} ({spread})", close == len(pairs)


def add_model(table: Table, name: str) -> tuple[float, bool]:
    """Returns the ratio of speeds, and whether the answers were within bounds."""
    entry = MODELS[name]
    path = entry.path(name)
    rival = Rival(path)
    started = time.perf_counter()
    with LoadedServer(Workload(name, path, entry.requests, connections=16)) as server:
        ready_seconds, resident = time.perf_counter() - started, server.resident_bytes()
        error, is_close = checked_error(server, rival)
        result = compare(server, rival, (1, 2, 4, 8), rounds=5)
    speeds = [figure(result.ours), f"{figure(result.theirs)} ({result.note})", ratio(result.ratio)]
    sizes = [figure(size / MEGABYTE) for size in (weight_bytes(path), resident)]
    table.add_row([entry.title, error, *speeds, *sizes, f"{ready_seconds:.2f}"])
    return result.ratio, is_close


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev check-models", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MODELS))
    parser.add_argument("--write", action="store_true", help="update the table in the docs")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"there is no model {' or '.join(unknown)}")
    if options.write and options.names:
        parser.error("--write takes the whole table")

    names = options.names or list(MODELS)
    for name in names:  # exports and downloads come first, so that their output stays out of the table
        MODELS[name].path(name)
    os.sched_setaffinity(0, {SERVER_CORE})
    table = Table("models", COLUMNS)
    outcomes = {name: add_model(table, name) for name in names}
    mean = statistics.geometric_mean(speed for speed, _ in outcomes.values())
    table.add_caption(f"Geometric mean: {mean:.2f}x onnxruntime {onnxruntime.__version__}.")
    if options.write:
        table.write_to_docs()
    if missed := [name for name, (_, is_close) in outcomes.items() if not is_close]:
        raise SystemExit(f"some answers of {' and '.join(missed)} are below a cosine of {LEAST_COSINE}")


main()
