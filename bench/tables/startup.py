"""How long the daemon takes from its start to its first answer of "ready"."""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence

from bench.measure import Result, Row
from tools.harness import BATCHD, ROOT, Client

TARGET_MILLISECONDS = 100
STARTS = 21


def milliseconds_until_ready() -> float:
    with tempfile.TemporaryDirectory(prefix="batchd-") as folder:
        address = f"unix:{folder}/socket"
        command = [str(BATCHD), "serve", str(ROOT / "examples/digits/digits.onnx"), "--listen", address]
        start = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
            try:
                while server.poll() is None:
                    try:
                        with Client(address) as client:
                            client.get("/v2/health/ready").checked()
                        return (time.perf_counter() - start) * 1000
                    except (FileNotFoundError, ConnectionError):
                        time.sleep(0.0005)
            finally:
                server.terminate()
    raise SystemExit(f"batchd ended with {server.returncode}")


def measure() -> Result:
    times = [milliseconds_until_ready() for _ in range(STARTS)]
    median = statistics.median(times)
    note = f"slowest start: {max(times):.0f} ms"
    return Result(median, TARGET_MILLISECONDS, median / TARGET_MILLISECONDS, "ms", note)


def summary(_: Sequence[Result]) -> str:
    return f"The median of {STARTS} starts on one core, from exec to a 200 from `/v2/health/ready`."


ROWS = [Row("ready with the digits example", "the target", measure)]
