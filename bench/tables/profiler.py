"""What the disabled profiler costs, in instructions counted by callgrind."""

import linecache
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from bench import workloads
from bench.load import LoadedServer
from bench.measure import Result, Row

REQUESTS = 200
_PROFILER_FILE = re.compile(r"src/core/profile\w*\.[ch]$")
_PROFILER_LINE = re.compile(r"ND_PROFILED|nd_profiler_|nd_site|nd_invocation|nd_panic")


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


def instructions(requests: int) -> tuple[int, int]:
    """The profiler's and all, over a server's life. The whole of a line that names the profiler counts."""
    with tempfile.NamedTemporaryFile() as dump:
        callgrind = ["valgrind", "--tool=callgrind", "--compress-strings=no", "--compress-pos=no"]
        with LoadedServer(
            workloads.mlp(), prefix=[*callgrind, f"--callgrind-out-file={dump.name}"]
        ) as server:
            # One request at a time is the profiler's worst case: no batch shares a step's checks.
            server.load("--count", requests, "--warmup", 0, "--connections", 1, "--binary")
        costs = list(own_costs(Path(dump.name)))
    profiler = sum(
        cost
        for file, number, cost in costs
        if _PROFILER_FILE.search(file) or _PROFILER_LINE.search(linecache.getline(file, number))
    )
    return profiler, sum(cost for _, _, cost in costs)


def measure() -> Result:
    # The difference of two runs leaves out loading and warming up.
    runs = zip(instructions(REQUESTS), instructions(2 * REQUESTS), strict=True)
    profiler, total = ((long - short) / REQUESTS for short, long in runs)
    assert profiler > 0, (
        "no instruction was traced to the profiler: has the build lost its debug information?"
    )
    return Result(profiler, total, profiler / total, "instructions a request")


def summary(results: Sequence[Result]) -> str:
    return f"The disabled profiler takes {results[0].ratio:.2%} of the instructions."


ROWS = [Row("disabled profiler", "the whole of an mlp request", measure)]
