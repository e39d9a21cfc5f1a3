"""Small models as their frameworks export them (tools/export/small), served unchanged."""

import numpy as np
import onnx
import pytest
from export_requests import EXPORTS, make_input

from tools.harness import Case, Suite, assert_same_bits

# Rows and tokens of each request: members that agree on their trailing axes, and members that do not.
SIZES = [(1, 9), (3, 5), (2, 9), (1, 23), (5, 2)]

# One flipped rounding step moves a quantised answer this far. Float16 models are computed as float32.
TOLERANCES = {"int8": 0.06, "half": 0.01}


def make_case(path):
    random = np.random.default_rng(0)
    ports = onnx.load(path, load_external_data=False).graph.input
    requests = [{port.name: make_input(path.stem, port, *size, random) for port in ports} for size in SIZES]
    tolerance = next((value for word, value in TOLERANCES.items() if word in path.stem), 1e-4)
    return Case(path.stem, path, requests, tolerance)


CASES = [make_case(path) for path in EXPORTS]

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
