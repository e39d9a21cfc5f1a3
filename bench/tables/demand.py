"""A repository of 10,000 models that load on demand, against one with a single model."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from bench.measure import LOAD_CORE, SERVER_CORE, Result, Row, alternate, effort, on_cores
from tools.harness import BATCHD, Server, model_from_text, normal

MODELS, LOADED = 10_000, 3_000
MODEL = model_from_text("(float[N,16] x) => (float[N,16] y) { y = MatMul(x, w) }", {"w": normal(16, 16)})
INPUT = {"x": normal(1, 16)}
SETTINGS = {"server.model_control": "on_demand", "server.log_level": "warning"}
TARGET_READY_MS, TARGET_POLL_PERCENT = 2000, 1


@cache
def repository(count: int) -> tempfile.TemporaryDirectory[str]:
    folder, content = tempfile.TemporaryDirectory(prefix="batchd-"), MODEL.SerializeToString()
    for number in range(count):
        path = Path(folder.name, f"m{number}", "1", "model.onnx")
        path.parent.mkdir(parents=True)
        path.write_bytes(content)
    return folder


@contextmanager
def serving(count: int, loaded: int, **settings: str) -> Iterator[Server]:
    own = SETTINGS | {f"server.{key}": value for key, value in settings.items()}
    with Server(Path(repository(count).name), own, prefix=on_cores(SERVER_CORE)) as server:
        for number in range(loaded):
            server.infer(f"m{number}", INPUT)
        yield server


def cpu_seconds(server: Server) -> float:
    tasks = Path(f"/proc/{server.process.pid}/task")
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks.iterdir()) / 1e9


def time_until_ready() -> Result:
    repository(MODELS)
    times = []
    for _ in range(5):
        start = time.perf_counter()
        with serving(MODELS, 0):
            times.append((time.perf_counter() - start) * 1000)
    median = sorted(times)[len(times) // 2]
    return Result(median, TARGET_READY_MS, median / TARGET_READY_MS, "ms")


def request_microseconds(server: Server) -> float:
    count, before = 20_000, cpu_seconds(server)
    flags = ["--address", server.address, "--count", str(count), "--warmup", "0", "--connections", "8"]
    command = [*on_cores(LOAD_CORE), str(BATCHD), "bench", "m0", *flags, "--binary", "--json"]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert report["ok"] == count, report
    return (cpu_seconds(server) - before) / count * 1e6


def request_cost(loaded: int) -> Result:
    with serving(MODELS, loaded) as many, serving(1, 1, model_control="all") as one:
        return alternate(lambda: request_microseconds(many), lambda: request_microseconds(one), "µs of CPU")


def load_cost() -> Result:
    """Each server has room for ten models, so every request loads one and evicts another."""

    def microseconds(server: Server) -> float:
        count, before = 200, cpu_seconds(server)
        for number in range(count):
            server.infer(f"m{number % 20}", INPUT)
        return (cpu_seconds(server) - before) / count * 1e6

    with (
        serving(MODELS, 20, max_model_memory="750KiB") as many,
        serving(20, 20, max_model_memory="750KiB") as few,
    ):
        return alternate(lambda: microseconds(many), lambda: microseconds(few), "µs of CPU")


def poll_cost(loaded: int) -> Result:
    """The first polls may spend what two minutes allow, so they are left out."""
    warm_up, seconds = (20, 20) if effort.is_quick else (30, 120)
    with serving(MODELS, loaded, poll_interval="1s") as server:
        time.sleep(warm_up)
        before = cpu_seconds(server)
        time.sleep(seconds)
        percent = (cpu_seconds(server) - before) / seconds * 100
    return Result(percent, TARGET_POLL_PERCENT, percent / TARGET_POLL_PERCENT, "% of a core")


def summary(_: Sequence[Result]) -> str:
    return (
        f"{MODELS:,} small models, each as `NAME/1/model.onnx`, on one core. Lower ratios are better: "
        "the aim is under 1 against a target, and under 1.1 for a request."
    )


ROWS = [
    Row("ready", "the target", time_until_ready),
    Row("a request, with 1 model loaded", "a server with one model", lambda: request_cost(1)),
    Row(f"a request, with {LOADED:,} loaded", "a server with one model", lambda: request_cost(LOADED)),
    Row("a load and an eviction", "a repository of 20", load_cost),
    Row("polling each second, with 100 loaded", "the target", lambda: poll_cost(100)),
    Row(f"polling each second, with {LOADED:,} loaded", "the target", lambda: poll_cost(LOADED)),
]
