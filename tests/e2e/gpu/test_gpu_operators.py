"""The operators' own cases on the emulated GPU, whose memory the host cannot touch. Each is refused by name,
or agrees with onnxruntime."""

import re
from collections import Counter

import pytest

from support.cases import (
    attention_windows,
    mixing_rows,
    nn_operators,
    passes,
    random_graphs,
    tensor_operators,
)
from support.refusals import assert_refused_as_listed
from support.warm_up import write_warm_up
from tools.harness import Oracle, assert_close, write_repository
from tools.harness.gpu import ON_HARDWARE, GpuServer
from tools.harness.suite import count_rows

pytestmark = pytest.mark.skipif(ON_HARDWARE, reason="needs onnxruntime")

MODULES = [
    attention_windows,
    mixing_rows,
    nn_operators,
    passes,
    random_graphs,
    tensor_operators,
]
REFUSAL = r'cuda:0: (node ".*(no GPU form|no strings|not its values)|.* is text|.*no product of integers)'


def name_of(module):
    return module.__name__.rpartition(".")[2]


def listed_names(cases):
    """One-node cases are numbered within their operator, so that a new case renames few others."""
    seen = Counter()
    for case in cases:
        stem, is_numbered = re.subn(r"-\d+-\d+$", "", case.name)
        seen[stem] += 1
        yield f"{stem}-{seen[stem]}" if is_numbered else stem


@pytest.mark.parametrize("module", MODULES, ids=name_of)
def test_every_case_is_refused_by_name_or_right(module, tmp_path):
    write_repository(tmp_path, {case.name: case.model for case in module.CASES})
    settings = {"server.strict_readiness": False, "batching.max_delay": "2s"}
    for case in module.CASES:
        write_warm_up(tmp_path / case.name, case.requests[0])
        settings[f"model.{case.name}.max_batch_size"] = max(1, sum(map(count_rows, case.requests)))
    ran = 0

    with GpuServer(tmp_path, settings) as server:
        refusals = dict(re.findall(r'error: model "(.*?)": (.*)', server.log))
        assert [line for line in refusals.items() if not re.search(REFUSAL, line[1])] == []
        for case in (case for case in module.CASES if case.name not in refusals):
            oracle = Oracle(case.model)
            requests = sorted(case.requests, key=lambda inputs: count_rows(inputs) > 0)
            for inputs, reply in zip(requests, server.infer_at_once(case.name, requests), strict=True):
                try:
                    assert_close(reply.outputs(), oracle(inputs), case.tolerance)
                except Exception as error:
                    error.add_note(f"in case {case.name}")
                    raise
            ran += 1

    assert ran > len(module.CASES) / 2
    reasons = [refusals.get(case.name) for case in module.CASES]
    named = dict(zip(listed_names(module.CASES), reasons, strict=True))
    assert_refused_as_listed(f"gpu_{name_of(module)}", named)
