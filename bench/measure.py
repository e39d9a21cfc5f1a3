"""Rows of a benchmark table, and paired measurements for them."""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from bench.report import figure, median_and_quartiles, ratio

ROUNDS = 7

# batchd and its in-process rivals take turns on one core, and the load comes from another.
_CORES = sorted(os.sched_getaffinity(0))
BOTH_CORES = SERVER_CORE, LOAD_CORE = _CORES[-1], _CORES[0]


@dataclass
class Effort:
    is_quick: bool = False  # a table that takes minutes may shorten its rounds


effort = Effort()


@dataclass(frozen=True)
class Result:
    ours: float
    theirs: float
    ratio: float
    unit: str
    note: str = ""
    ratios: Sequence[float] = ()  # of each round


@dataclass(frozen=True)
class Row:
    name: str
    against: str
    measure: Callable[[], Result | list[str]]
    target: float | None = None  # the least ratio that batchd aims at

    def cells(self, result: Result) -> list[str]:
        against = f"{self.against} ({result.note})" if result.note else self.against
        return [
            self.name,
            against,
            figure(result.ours),
            figure(result.theirs),
            result.unit,
            median_and_quartiles(result.ratios) if len(result.ratios) > 2 else ratio(result.ratio),
        ]


def on_cores(*cores: int) -> list[str]:
    """The prefix that pins a command."""
    return ["taskset", "--cpu-list", ",".join(map(str, cores))]


@contextmanager
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Moves this thread, and the threads that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def calls_per_second(call: Callable[[], object], seconds: float) -> float:
    calls, start = 0, time.perf_counter()
    while True:
        call()
        calls += 1
        elapsed = time.perf_counter() - start
        if elapsed >= seconds:
            return calls / elapsed


def alternate(
    ours: Callable[[], float], theirs: Callable[[], float], unit: str, rounds: int = ROUNDS, note: str = ""
) -> Result:
    """Medians over rounds in which each side gives one figure. A machine's speed drifts, so the ratio
    is the median of each round's own ratio, and the sides take turns to go first."""
    pairs = []
    for index in range(rounds):
        if index % 2:
            their_figure, our_figure = theirs(), ours()
        else:
            our_figure, their_figure = ours(), theirs()
        pairs.append((our_figure, their_figure, our_figure / their_figure))
    our_median, their_median, median_ratio = map(statistics.median, zip(*pairs, strict=True))
    return Result(our_median, their_median, median_ratio, unit, note, [pair[2] for pair in pairs])
