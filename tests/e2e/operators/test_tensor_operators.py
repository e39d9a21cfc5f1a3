"""The tensor operators, old opsets included: onnxruntime's answers, and the same bits stacked as alone."""

import pytest

from support.cases.tensor_operators import CASES
from support.operator_cases import PROFILED, check_batch
from tools.harness import Suite


@pytest.fixture(scope="module")
def suite():
    with Suite(CASES, PROFILED) as server:
        yield server


def test_answers_are_onnxruntimes(suite, case):
    suite.check_against_onnxruntime(case)


def test_a_batch_keeps_the_bits_and_stacks_as_declared(suite, case):
    check_batch(suite, case)
