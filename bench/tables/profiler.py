"""What the disabled profiler and the metrics cost, in instructions counted by callgrind."""

import linecache
import re
import tempfile
from collections.abc import Iterator, Sequence
from functools import cache, partial
from pathlib import Path

from bench import workloads
from bench.load import LoadedServer
from bench.measure import Result, Row

REQUESTS = 200
_PROFILER = (
    r"src/core/profiler/(record|snapshot)\.[ch]$",
    r"ND_PROFILED|nd_profiler_|nd_site|nd_invocation|nd_panic",
)
# Every look at the clock is charged to the metrics, though the scheduler needs some of them.
_METRICS = r"src/batching/stats\.[ch]$|src/base/clock\.h$|clock_gettime", r"stats|bd_now_ns"


def own_costs(dump: Path) -> Iterator[tuple[str, int, int]]:
    """File, line and instructions, without those of the functions that the line calls."""
    file = ""
    lines = iter(dump.read_text().splitlines())
    for line in lines:
        if line.startswith(("fl=", "fi=", "fe=")):
            file = line[3:]
        elif line.startswith("calls="):
            next(lines)
        elif line[:1].isdigit():
            number, cost = map(int, line.split())
            yield file, number, cost


@cache
def instructions(requests: int) -> list[tuple[str, int, int]]:
    """The costs over a server's life."""
    with tempfile.NamedTemporaryFile() as dump:
        callgrind = ["valgrind", "--tool=callgrind", "--compress-strings=no", "--compress-pos=no"]
        callgrind.append("--trace-children=yes")  # batchd runs itself again to set up OpenBLAS
        with LoadedServer(
            workloads.mlp(), prefix=[*callgrind, f"--callgrind-out-file={dump.name}"]
        ) as server:
            # One request at a time is the worst case: no batch shares a step's checks or its counting.
            server.load("--count", requests, "--warmup", 0, "--connections", 1, "--binary")
        return list(own_costs(Path(dump.name)))


def measure(files: str, lines: str) -> Result:
    """The share of the files that match, and of the whole of every other line that does."""

    def count(requests: int) -> tuple[int, int]:
        costs = instructions(requests)
        part = sum(
            cost
            for file, number, cost in costs
            if re.search(files, file) or re.search(lines, linecache.getline(file, number))
        )
        return part, sum(cost for _, _, cost in costs)

    # The difference of two runs leaves out loading and warming up.
    runs = zip(count(REQUESTS), count(2 * REQUESTS), strict=True)
    part, total = ((long - short) / REQUESTS for short, long in runs)
    assert part > 0, f"no instruction was traced to {files}: has the build lost its debug information?"
    return Result(part, total, part / total, "instructions a request")


def summary(results: Sequence[Result]) -> str:
    return f"As shares of a request: {' and '.join(f'{result.ratio:.2%}' for result in results)}."


_WHOLE = "the whole of an mlp request"

ROWS = [
    Row("disabled profiler", _WHOLE, partial(measure, *_PROFILER)),
    Row("metrics", _WHOLE, partial(measure, *_METRICS)),
]
