"""batchd over a socket against an engine in this process."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnxruntime

from bench.load import LoadedServer
from bench.measure import ROUNDS, Result, alternate, calls_per_second
from bench.workloads import Workload
from tools.harness import Tensors
from tools.harness.oracle import open_session
from tools.harness.server import Model
from tools.harness.tensors import Array

BATCH_SIZES = (1, 2, 4, 8, 16, 32)
TURN_SECONDS = 0.6


def batched(requests: Sequence[Tensors], size: int) -> list[Tensors]:
    """Sorted by length, joined `size` at a time, and padded with zeros to the longest of each batch."""
    ordered = sorted(requests, key=lambda inputs: next(iter(inputs.values())).shape)

    def join(group: Sequence[Tensors], name: str) -> Array:
        if len(group) == 1:
            return group[0][name]
        longest = group[-1][name].shape
        padding = ([(0, a - b) for a, b in zip(longest, r[name].shape, strict=True)] for r in group)
        return np.concatenate([np.pad(r[name], pad) for r, pad in zip(group, padding, strict=True)])

    groups = (ordered[start : start + size] for start in range(0, len(ordered), size))
    return [{name: join(group, name) for name in group[0]} for group in groups]


@dataclass(frozen=True)
class Rival:
    run: Callable[[Tensors], object]

    def requests_per_second(self, batches: Sequence[Tensors], requests: int, seconds: float) -> float:
        """The batches are ready beforehand: joining and splitting them is not charged."""
        run = self.run

        def run_all() -> None:
            for batch in batches:
                run(batch)

        return requests * calls_per_second(run_all, seconds)

    def best_batch_size(self, requests: Sequence[Tensors], sizes: Sequence[int]) -> int:
        """Each size gets two tries, so that warming up or one slow moment does not rule it out."""
        candidates = {size: batched(requests, size) for size in sizes if size <= len(requests)}
        rates = [
            (self.requests_per_second(batches, len(requests), 0.1), size)
            for _ in range(2)
            for size, batches in candidates.items()
        ]
        return max(rates)[1]


def onnx_runtime(model: Model, threads: int = 1) -> Rival:
    """With its defaults, which the oracle gives up for exact integer products."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = open_session(model, options)
    return Rival(partial(session.run, [output.name for output in session.get_outputs()]))


def turn_length(workload: Workload, rate_over: Callable[[int], float], seconds: float = TURN_SECONDS) -> int:
    """How many requests fill a turn, in whole passes over the workload. It also warms the server."""
    size = len(workload.requests)
    rate = rate_over(size)
    if rate * seconds > 10 * size:  # too short a run to tell the rate
        rate = rate_over(10 * size)
    return size * math.ceil(rate * seconds / size)


def compare(
    server: LoadedServer, rival: Rival, sizes: Sequence[int], binary: bool = True, rounds: int = ROUNDS
) -> Result:
    """Both sides go through all the requests a whole number of times, so they see the same mix."""
    requests = server.workload.requests
    size = rival.best_batch_size(requests, sizes)
    batches = batched(requests, size)
    count = turn_length(server.workload, partial(server.requests_per_second, binary=binary))
    return alternate(
        lambda: server.requests_per_second(count, binary),
        lambda: rival.requests_per_second(batches, len(requests), TURN_SECONDS),
        "requests/s",
        rounds,
        note=f"batch {size}",
    )
