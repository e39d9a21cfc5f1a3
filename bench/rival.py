"""batchd over a socket against onnxruntime in this process."""

import math
from collections.abc import Sequence

import numpy as np

from bench.load import LoadedServer
from bench.measure import ROUNDS, Result, alternate, calls_per_second
from tools.harness import Oracle, Tensors
from tools.harness.tensors import Array

BATCH_SIZES = (1, 2, 4, 8, 16, 32)
TURN_SECONDS = 0.6


def batched(requests: Sequence[Tensors], size: int) -> list[Tensors]:
    """Sorted by length, joined `size` at a time, and padded with zeros to the longest of each batch."""
    ordered = sorted(requests, key=lambda inputs: next(iter(inputs.values())).shape)

    def join(group: Sequence[Tensors], name: str) -> Array:
        longest = group[-1][name].shape
        padding = ([(0, a - b) for a, b in zip(longest, r[name].shape, strict=True)] for r in group)
        return np.concatenate([np.pad(r[name], pad) for r, pad in zip(group, padding, strict=True)])

    groups = (ordered[start : start + size] for start in range(0, len(ordered), size))
    return [{name: join(group, name) for name in group[0]} for group in groups]


class Rival(Oracle):
    def requests_per_second(self, batches: Sequence[Tensors], requests: int, seconds: float) -> float:
        """The batches are ready beforehand: joining and splitting them is not charged."""
        run, names = self.session.run, self.output_names

        def run_all() -> None:
            for batch in batches:
                run(names, batch)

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


def compare(
    server: LoadedServer, rival: Rival, sizes: Sequence[int], binary: bool = True, rounds: int = ROUNDS
) -> Result:
    """Both sides go through all the requests a whole number of times, so they see the same mix."""
    requests = server.workload.requests
    size = rival.best_batch_size(requests, sizes)
    batches = batched(requests, size)
    rate = server.requests_per_second(len(requests), binary)
    if rate * TURN_SECONDS > 10 * len(requests):  # too short a run to tell the rate
        rate = server.requests_per_second(10 * len(requests), binary)
    count = len(requests) * math.ceil(rate * TURN_SECONDS / len(requests))
    return alternate(
        lambda: server.requests_per_second(count, binary),
        lambda: rival.requests_per_second(batches, len(requests), TURN_SECONDS),
        "requests/s",
        rounds,
        note=f"batch {size}",
    )
