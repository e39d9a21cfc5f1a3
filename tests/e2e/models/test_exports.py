"""Small models as their frameworks export them (tools/export/small), served unchanged."""

import pytest

from support.cases.exports import CASES
from tools.harness import Suite, assert_same_bits

SETTINGS = [
    {"batching.mode": "sequential"},
    {"batching.mode": "inplace"},
    {"server.threads": 1},
    {"server.threads": 5},
]


@pytest.fixture(scope="module", params=SETTINGS, ids=lambda settings: str(*settings.values()))
def other_suite(request):
    with Suite(CASES, request.param) as server:
        yield server


def test_an_export_gives_onnxruntimes_answers(suite, case):
    suite.check_against_onnxruntime(case)


@pytest.mark.threaded
def test_a_ragged_batch_gives_the_same_bits_as_alone(suite, case):
    suite.check_together_against_alone(case)


def test_json_gives_the_same_bits_as_binary(suite, case):
    inputs = case.requests[1]

    assert_same_bits(suite.infer(case.name, inputs, binary=False), suite.infer(case.name, inputs))


def test_neither_the_mode_nor_the_thread_count_changes_a_bit(suite, other_suite, case):
    replies = other_suite.infer_at_once(case.name, case.requests * 2)

    for reply, answer in zip(replies, suite.alone(case) * 2, strict=True):
        assert_same_bits(reply.outputs(), answer)
