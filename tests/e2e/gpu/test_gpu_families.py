"""On a GPU, safetensors models give transformers' answers."""

import numpy as np
import pytest

from tools.harness import run_batchd
from tools.harness.checkpoints import checkpoints
from tools.harness.gpu import GpuServer

NAMES = [
    "bert-f16",
    "bert-sequence",
    "roberta-tokens",
    "mpnet",
    "modernbert-mean",
    "nomic-dynamic",
    "qwen3-sequence",
    "qwen3-bf16",
    "gemma3-bidirectional",
]
CASES = [checkpoints()[name] for name in NAMES]


def test_a_ragged_batch_gives_transformers_answer(tmp_path, case):
    with GpuServer(case.write(tmp_path / "m"), batch_rows=4) as server:
        assert server.runs_on("m", "cuda:0")
        *_, reply = server.infer_together("m", [*case.texts(), case.request()])

    (output,) = reply.outputs().values()
    np.testing.assert_allclose(case.sample(output), case.answer(), rtol=0, atol=1e-4)


@pytest.mark.parametrize(("name", "words"), [("mpnet", "GPU: supported"), ("deberta-v2", "has no GPU form")])
def test_inspect_says_whether_a_gpu_can_run_it(tmp_path, name, words):
    assert words in run_batchd("inspect", checkpoints()[name].write(tmp_path)).stdout
