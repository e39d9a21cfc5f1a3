"""Seeded random graphs on ragged batches: close to onnxruntime, and the same bits however they are run."""

import pytest

from support.cases.random_graphs import CASES
from tools.harness import Suite, assert_same_bits


def test_close_to_onnxruntime_and_the_same_together(suite, case):
    suite.check(case)


@pytest.mark.parametrize(
    ("mode", "threads"), [("batched", 1), ("batched", 5), ("sequential", 3), ("inplace", 1)]
)
def test_the_same_bits_in_every_mode_and_at_any_thread_count(suite, mode, threads):
    with Suite(CASES, {"batching.mode": mode, "server.threads": threads}) as other:
        for case in CASES:
            replies = other.infer_at_once(case.name, case.requests)
            for reply, alone in zip(replies, suite.alone(case), strict=True):
                assert_same_bits(reply.outputs(), alone)
