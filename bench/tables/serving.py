"""The five workloads, served over TCP, against onnxruntime called directly."""

from collections.abc import Callable, Sequence
from functools import partial

import onnxruntime

from bench import workloads
from bench.load import LoadedServer
from bench.measure import Result, Row
from bench.rival import BATCH_SIZES, Rival, compare
from tools.harness import assert_close


def measure(make: Callable[[], workloads.Workload], sizes: Sequence[int], binary: bool = True) -> Result:
    workload = make()
    rival = Rival(workload.model)
    with LoadedServer(workload) as server:
        result = compare(server, rival, sizes, binary)
        replies = server.infer_at_once(workload.name, workload.requests, binary=binary)
    for inputs, reply in zip(workload.requests, replies, strict=True):
        assert_close(reply.outputs(), rival(inputs))
    return result


def summary(_: Sequence[Result]) -> str:
    return f"onnxruntime {onnxruntime.__version__}; every answer checked is within 1e-4 of its own."


_SAME = "onnxruntime on the same requests"
_BEST = "onnxruntime at its best"

ROWS = [
    Row("mlp, binary", _SAME, partial(measure, workloads.mlp, [1])),
    Row("mlp, JSON", _SAME, partial(measure, workloads.mlp, [1], binary=False)),
    Row("cnn", _BEST, partial(measure, workloads.cnn, BATCH_SIZES)),
    Row("resnet", _BEST, partial(measure, workloads.resnet, BATCH_SIZES)),
    Row("encoder", _BEST, partial(measure, workloads.encoder, BATCH_SIZES[:5])),
    Row("trees", _SAME, partial(measure, workloads.trees, [1])),
]
