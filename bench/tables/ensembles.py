"""What a step of an ensemble costs beyond its model's own time."""

import json
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from bench.measure import LOAD_CORE, ROUNDS, SERVER_CORE, Result, Row, on_cores
from bench.tables.demand import cpu_seconds
from tools.harness import BATCHD, Server, model_from_text

MEMBER = model_from_text("(float[N,16] x) => (float[N,16] y) { y = Neg(x) }")
CHAINS = {"short": 1, "long": 17}
REQUESTS, TARGET_US = 2000, 10


def chain(length: int) -> str:
    steps = ", ".join(
        f'{{ model_name: "member" model_version: -1 input_map {{ key: "x" value: "t{i}" }} '
        f'output_map {{ key: "y" value: "t{i + 1}" }} }}'
        for i in range(length)
    )
    return (
        f'platform: "ensemble" max_batch_size: 8 input {{ name: "t0" data_type: TYPE_FP32 dims: 16 }} '
        f'output {{ name: "t{length}" data_type: TYPE_FP32 dims: 16 }} '
        f"ensemble_scheduling {{ step [{steps}] }}"
    )


def seconds_outside_member(server: Server) -> float:
    batches = server.client.stats("member")["batch_stats"]
    own_ns = sum(
        batch[f"compute_{stage}"]["ns"] for batch in batches for stage in ("input", "infer", "output")
    )
    return cpu_seconds(server) - float(own_ns) / 1e9


def request_microseconds(server: Server, name: str, connections: int) -> float:
    before = seconds_outside_member(server)
    flags = [
        "--count",
        str(REQUESTS),
        "--warmup",
        "0",
        "--connections",
        str(connections),
        "--binary",
        "--json",
    ]
    command = [*on_cores(LOAD_CORE), str(BATCHD), "bench", name, "--address", server.address, *flags]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["ok"] == REQUESTS, report
    return (seconds_outside_member(server) - before) / REQUESTS * 1e6


def step_cost(connections: int, mode: str = "batched") -> Result:
    with tempfile.TemporaryDirectory(prefix="batchd-") as scratch:
        folder = Path(scratch)
        (folder / "member.onnx").write_bytes(MEMBER.SerializeToString())
        for name, length in CHAINS.items():
            (folder / name).mkdir()
            (folder / name / "config.pbtxt").write_text(chain(length))
        with Server(folder, {"model.member.mode": mode}, prefix=on_cores(SERVER_CORE)) as server:
            differences = [
                request_microseconds(server, "long", connections)
                - request_microseconds(server, "short", connections)
                for _ in range(ROUNDS)
            ]
    cost = statistics.median(differences) / (CHAINS["long"] - CHAINS["short"])
    return Result(cost, TARGET_US, cost / TARGET_US, "µs of CPU")


def summary(_: Sequence[Result]) -> str:
    return (
        f"A chain of {CHAINS['long']} steps against one of {CHAINS['short']}, on one core, less the time "
        "that the member's statistics count as computing. Lower ratios are better."
    )


ROWS = [
    Row("a step on the loop, 1 client", "the target", lambda: step_cost(1)),
    Row("a step on the loop, 32 clients", "the target", lambda: step_cost(32)),
    Row("a step on a worker, 1 client", "the target", lambda: step_cost(1, "sequential")),
    Row("a step on a worker, 32 clients", "the target", lambda: step_cost(32, "sequential")),
]
