"""The five workloads, served over TCP, against onnxruntime called directly and against other peers."""

import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from importlib.metadata import version

from bench import workloads
from bench.load import LoadedServer
from bench.measure import BOTH_CORES, Result, Row, alternate, on_cores, pinned
from bench.peers import servers
from bench.peers.openvino import openvino
from bench.plot import ratio_chart
from bench.report import Table
from bench.rival import BATCH_SIZES, Rival, compare, onnx_runtime, turn_length
from bench.workloads import Workload
from tools.harness import ROOT, Client, Oracle, assert_close, encode_request
from tools.harness.server import Model

Make = Callable[[], Workload]


def check_answers(server: LoadedServer, binary: bool = True) -> None:
    workload = server.workload
    oracle = Oracle(workload.model)
    replies = server.infer_at_once(workload.name, workload.requests, binary=binary)
    for inputs, reply in zip(workload.requests, replies, strict=True):
        assert_close(reply.outputs(), oracle(inputs))


def in_process(
    make: Make, sizes: Sequence[int], binary: bool = True, rival: Callable[[Model], Rival] = onnx_runtime
) -> Result:
    with LoadedServer(make()) as server:
        result = compare(server, rival(server.workload.model), sizes, binary)
        check_answers(server, binary)
    return result


def race(server: LoadedServer, address: str, binary: bool) -> Result:
    """The same load generator and requests, on batchd and on the server at `address`."""
    ours, theirs = (
        partial(server.requests_per_second, binary=binary, address=where) for where in (None, address)
    )
    count, their_count = (turn_length(server.workload, rate) for rate in (ours, theirs))
    return alternate(partial(ours, count), partial(theirs, their_count), "requests/s")


def other_server(
    make: Make, start: Callable[[Workload], AbstractContextManager[str]], binary: bool
) -> Result:
    workload = make()
    with LoadedServer(workload) as server, start(workload) as address, Client(address) as client:
        inputs = workload.requests[0]
        body, headers = encode_request(inputs, binary)
        path = f"/v2/models/{workload.name}/infer"
        reply = client.post(path, body, headers or {"Content-Type": "application/json"})
        assert_close(reply.outputs(), Oracle(workload.model)(inputs))
        result = race(server, address, binary)
        check_answers(server, binary)
    return result


def ceiling() -> Result:
    with LoadedServer(workloads.mlp()) as server, servers.nginx() as address:
        return race(server, address, binary=True)


def on_two_cores(workload: Workload) -> LoadedServer:
    server = LoadedServer(workload, prefix=on_cores(*BOTH_CORES))
    server.load_cores = BOTH_CORES
    return server


def scaling(make: Make) -> Result:
    workload = make()
    with on_two_cores(workload) as two, LoadedServer(workload) as one:
        count = turn_length(workload, two.requests_per_second, seconds=1)
        one.requests_per_second(len(workload.requests))
        ours, theirs = (partial(each.requests_per_second, count) for each in (two, one))
        result = alternate(ours, theirs, "requests/s")
        check_answers(two)
    return result


def lone_request(make: Make, count: int = 40) -> Result:
    workload = make()
    with pinned(BOTH_CORES), on_two_cores(workload) as server:
        rival = onnx_runtime(workload.model, threads=2)

        def theirs() -> float:
            times = []
            for _ in range(count):
                start = time.perf_counter()
                rival.run(workload.requests[0])
                times.append(1000 * (time.perf_counter() - start))
            time.sleep(0.2)  # its second thread spins for a while, and would slow batchd's turn
            return statistics.median(times)

        result = alternate(partial(server.latency_ms, count), theirs, "ms")
        check_answers(server)
    return replace(result, ratio=1 / result.ratio, ratios=[1 / each for each in result.ratios])


def long_sentence() -> Workload:
    return replace(workloads.encoder(), requests=[workloads.sentence(128)])


def many_rows() -> Workload:
    return replace(workloads.mlp(), requests=workloads.tables(256, 1, 784))


def summary(_: Sequence[Result]) -> str:
    peers = ", ".join(f"{name} {version(name.lower())}" for name in ("onnxruntime", "OpenVINO", "FastAPI"))
    return f"{peers}. Every answer checked is within 1e-4 of onnxruntime's."


def write(results: Sequence[Result]) -> None:
    pairs = list(zip(ROWS, results, strict=True))
    bars = [(f"{row.name}, against {row.against}", result.ratio, row.target) for row, result in pairs]
    (ROOT / "docs/speed.svg").write_text(ratio_chart(bars))
    headline = Table("headline", ["Workload", "Against", "Requests/s", "Ratio"], is_printed=False)
    for row, result in pairs[: len(_HEADLINE)]:
        name, against, ours, *_, ratio = row.cells(result)
        headline.add_row([name, against, ours, ratio])
    headline.add_caption(f"onnxruntime {version('onnxruntime')}.")
    headline.write_to_docs()


_SAME = "onnxruntime on the same requests"
_BEST = "onnxruntime at its best"
_TWO = "onnxruntime on two threads"
_TRITON = "Triton 2.51's Python backend"
_LARGE = {workloads.cnn: BATCH_SIZES, workloads.resnet: BATCH_SIZES, workloads.encoder: BATCH_SIZES[:5]}

_HEADLINE = [
    Row("mlp, binary", _SAME, partial(in_process, workloads.mlp, [1]), 2),
    Row("mlp, JSON", _SAME, partial(in_process, workloads.mlp, [1], binary=False), 1.25),
    Row(
        "mlp, JSON",
        "FastAPI with onnxruntime",
        partial(other_server, workloads.mlp, servers.fastapi, False),
        15,
    ),
    *(
        Row(make.__name__, _BEST, partial(in_process, make, sizes), target)
        for (make, sizes), target in zip(_LARGE.items(), (1.25, 1.5, 1.25), strict=True)
    ),
    Row("trees", _SAME, partial(in_process, workloads.trees, [1]), 4),
]

_OTHER_SERVERS = [
    Row("mlp, JSON", "MLServer 1.7", partial(other_server, workloads.mlp, servers.mlserver, False)),
    Row("mlp, binary", _TRITON, partial(other_server, workloads.mlp, servers.triton, True)),
    Row("resnet", _TRITON, partial(other_server, workloads.resnet, servers.triton, True)),
]

ROWS = [
    *_HEADLINE,
    Row("resnet, two cores", "batchd on one", partial(scaling, workloads.resnet), 1.6),
    Row("encoder, two cores", "batchd on one", partial(scaling, workloads.encoder), 1.6),
    Row("one image, two cores", _TWO, partial(lone_request, workloads.resnet), 1.0),
    Row("one 128-token sentence, two cores", _TWO, partial(lone_request, long_sentence), 1.0),
    Row(
        "mlp, binary",
        "OpenVINO on the same requests",
        partial(in_process, workloads.mlp, [1], rival=openvino),
    ),
    *(
        Row(make.__name__, "OpenVINO at its best", partial(in_process, make, sizes, rival=openvino))
        for make, sizes in _LARGE.items()
    ),
    *(_OTHER_SERVERS if sys.version_info < (3, 13) else []),  # see requirements/servers.txt
    Row("mlp, binary", "nginx's fixed reply", ceiling),
    Row("mlp, binary", "onnxruntime on ready-made batches", partial(in_process, many_rows, [256])),
]
