"""The operators' own cases on the emulated GPU, whose memory the host cannot touch. Each is refused by name,
or agrees with onnxruntime."""

import re

import pytest
import test_attention_windows
import test_mixing_rows
import test_nn_operators
import test_passes
import test_random_graphs
import test_tensor_operators

from tools.harness import Oracle, assert_close, write_repository
from tools.harness.gpu import ON_HARDWARE, GpuServer
from tools.harness.suite import count_rows
from tools.harness.tensors import datatype_of, to_binary

pytestmark = pytest.mark.skipif(ON_HARDWARE, reason="needs onnxruntime")

MODULES = [
    test_attention_windows,
    test_mixing_rows,
    test_nn_operators,
    test_passes,
    test_random_graphs,
    test_tensor_operators,
]
REFUSAL = r'cuda:0: (node ".*(no GPU form|no strings|not its values)|.* is text|.*no product of integers)'


def write_warm_up(folder, inputs):
    """A made-up request would not suit most of these models."""
    (folder / "warmup").mkdir()
    entries = []
    for index, (name, value) in enumerate(inputs.items()):
        (folder / "warmup" / str(index)).write_bytes(to_binary(value))
        kind = datatype_of(value).replace("BYTES", "STRING")
        fields = f'data_type: TYPE_{kind} dims: {list(value.shape)} input_data_file: "{index}"'
        entries.append(f'inputs {{ key: "{name}" value {{ {fields} }} }}')
    (folder / "config.pbtxt").write_text(f'model_warmup {{ name: "first" {" ".join(entries)} }}')


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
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
