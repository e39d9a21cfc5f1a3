"""The default scheduling against hand settings, against no batching, and under overload."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from bench import workloads
from bench.load import LoadedServer
from bench.measure import LOAD_CORE, Result, Row, alternate, effort, pinned
from bench.peers.servers import nginx
from bench.plot import Curves, Point, latency_plot
from tools.harness import ROOT


@dataclass(frozen=True)
class Subject:
    """A workload, with about half a second's worth of requests or more, and its grid of hand settings."""

    make: Callable[[], workloads.Workload]
    count: int
    sizes: Sequence[int]
    delays: Sequence[str]


MLP = Subject(cache(workloads.mlp), 24_000, (1, 4, 16, 32, 64), ("0", "100us", "1ms"))
ENCODER = Subject(cache(workloads.encoder), 96, (1, 4, 8, 16, 32), ("0", "5ms"))

_SEQUENTIAL = {"batching.mode": "sequential"}
_OVERLOAD, _HEALTH_LIMIT_MS = 5, 50
_curves: dict[str, Curves] = {}


def rounds() -> int:
    return 2 if effort.is_quick else 7


def throughput(subject: Subject, server: LoadedServer) -> float:
    return server.requests_per_second(subject.count)


@contextmanager
def warm(subject: Subject, settings: dict[str, str] | None = None) -> Iterator[LoadedServer]:
    with LoadedServer(subject.make(), settings) as server:
        server.requests_per_second(subject.count // 3)
        yield server


def race(subject: Subject, ours: LoadedServer, theirs: LoadedServer, repeats: int, note: str = "") -> Result:
    return alternate(
        lambda: throughput(subject, ours), lambda: throughput(subject, theirs), "requests/s", repeats, note
    )


def against_grid(subject: Subject) -> Result:
    """The best setting is found first and measured afresh, or the grid's luckiest run would count."""
    with warm(subject) as ours:

        def against(setting: tuple[int, str], repeats: int) -> Result:
            size, delay = setting
            with warm(subject, {"batching.max_batch_size": str(size), "batching.max_delay": delay}) as theirs:
                return race(subject, ours, theirs, repeats, f"{size} rows, delay {delay}")

        def strongest(settings: Sequence[tuple[int, str]], repeats: int) -> list[tuple[int, str]]:
            return sorted(settings, key=lambda setting: against(setting, repeats).ratio)

        grid = list(product(subject.sizes, subject.delays))
        finalists = strongest(grid[-3:], 1) if effort.is_quick else strongest(strongest(grid, 1)[:3], 2)
        return against(finalists[0], rounds())


def at_rate(server: LoadedServer, rate: float, count: int) -> Point:
    report = server.load("--binary", "--rate", rate, "--count", count)
    assert report["ok"] == count, report
    return Point(rate, report["latency_ms"])


def light_load(subject: Subject) -> Result:
    """30% of what `sequential` can take: a share of our own peak could be more than it bears."""
    with warm(subject) as ours, warm(subject, _SEQUENTIAL) as theirs:
        rate = 0.3 * race(subject, ours, theirs, 1).theirs  # which also shows both every shape
        count = min(subject.count, max(96, round(rate)))

        def p99(server: LoadedServer) -> float:
            return at_rate(server, rate, count).latency_ms["p99"]

        return alternate(partial(p99, ours), partial(p99, theirs), "ms", min(rounds(), 5), f"{rate:,.0f}/s")


def against_sequential(subject: Subject) -> Result:
    """Also traces both modes' latency, each from a light load to more than it can take."""
    with warm(subject) as ours, warm(subject, _SEQUENTIAL) as theirs:
        peaks = race(subject, ours, theirs, 3)
        shares = (0.4, 1.1) if effort.is_quick else (0.2, 0.4, 0.6, 0.8, 0.95, 1.1, 1.4)

        def trace(server: LoadedServer, peak: float) -> list[Point]:
            rates = [share * peak for share in shares]
            return [at_rate(server, rate, max(96, round(rate / 2))) for rate in rates]

        _curves[ours.workload.name] = {
            "batched": trace(ours, peaks.ours),
            "sequential": trace(theirs, peaks.theirs),
        }
        return peaks


def lone_request(binary: bool) -> Result:
    with warm(MLP) as server, nginx() as address:

        def median_us(where: str | None = None) -> float:
            return 1000 * server.latency_ms(4000, binary, where)

        return alternate(median_us, partial(median_us, address), "us", rounds())


@cache
def overload() -> dict[str, Result]:
    """The queue fills in the first third of the run, and is drained after it."""
    seconds = 6 if effort.is_quick else 15
    with pinned([LOAD_CORE]), warm(ENCODER) as server, ThreadPoolExecutor(1) as pool:
        peaks = [throughput(ENCODER, server) for _ in range(3)]
        flags = ["--rate", _OVERLOAD * statistics.median(peaks), "--duration", f"{seconds}s", "--warmup", 0]
        running = pool.submit(server.load, "--binary", "--connections", 1200, *flags)
        health_ms, resident_mib, end = [], [], time.monotonic() + seconds
        while (start := time.monotonic()) < end:
            server.client.get("/v2/health/live").checked()
            health_ms.append(1000 * (time.monotonic() - start))
            resident_mib.append(server.resident_bytes() / 2**20)
            time.sleep(0.02)
        report = running.result()
        peak = statistics.median(peaks + [throughput(ENCODER, server) for _ in range(3)])
    assert report["statuses"].keys() == {"200", "503"}, report
    assert report["errors"] == report["unsent"] == 0, report

    def result(ours: float, theirs: float, unit: str, note: str = "") -> Result:
        return Result(ours, theirs, ours / theirs, unit, note)

    refusals = f"503s take {report['refusal_latency_ms']['p99']:.1f} ms at p99"
    return {
        "answers": result(report["throughput"], peak, "requests/s", refusals),
        "memory": result(resident_mib[-1], resident_mib[len(resident_mib) // 2], "MiB"),
        "health": result(max(health_ms), _HEALTH_LIMIT_MS, "ms"),
    }


def summary(_: Sequence[Result]) -> str:
    return "One core serves and another loads. Higher is better for requests/s, and lower for the rest."


def write(_: Sequence[Result]) -> None:
    (ROOT / "docs/latency.svg").write_text(latency_plot(_curves))


_SUBJECTS = {"mlp": MLP, "encoder": ENCODER}

ROWS = [
    *(
        Row(f"{name}, defaults", "the best hand setting", partial(against_grid, s))
        for name, s in _SUBJECTS.items()
    ),
    *(Row(f"{name}, peak", "`sequential`", partial(against_sequential, s)) for name, s in _SUBJECTS.items()),
    *(
        Row(f"{name}, p99 at 30% load", "`sequential`", partial(light_load, s))
        for name, s in _SUBJECTS.items()
    ),
    Row("mlp, lone binary request", "nginx's fixed reply", partial(lone_request, binary=True)),
    Row("mlp, lone JSON request", "nginx's fixed reply", partial(lone_request, binary=False)),
    Row("encoder at 5x overload, answers", "its peak", lambda: overload()["answers"]),
    Row("encoder at 5x overload, final memory", "memory halfway through", lambda: overload()["memory"]),
    Row("encoder at 5x overload, slowest health check", "the target", lambda: overload()["health"]),
]
