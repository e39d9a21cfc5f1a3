"""The digits example, and the way to it that the README shows."""

import json
import socket
import subprocess

import numpy as np
import pytest

from tools.harness import ROOT, Oracle, assert_close

DIGITS = ROOT / "examples/digits"


def test_held_out_digits_are_read_correctly(serve):
    table = np.loadtxt(DIGITS / "held_out.csv", np.float32, delimiter=",")
    labels, inputs = table[:, 0], {"pixels": table[:, 1:].copy()}

    answer = serve(DIGITS / "digits.onnx").infer("digits", inputs, binary=False)

    assert_close(answer, Oracle(DIGITS / "digits.onnx")(inputs))
    assert np.mean(answer["label"] == labels) > 0.97


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.heavy
@pytest.mark.alone
def test_the_line_that_dev_run_prints_gets_a_right_answer(tmp_path):
    command = [ROOT / "dev", "run", f"127.0.0.1:{free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            printed = []
            for line in server.stdout:
                printed.append(line)
                if "listening on" in line:
                    break
            curl = [line for line in printed if line.startswith("curl ")]
            assert len(curl) == 1, printed
            reply = subprocess.run(
                curl[0], shell=True, cwd=tmp_path, capture_output=True, check=True, timeout=30
            )
        finally:
            server.terminate()

    outputs = {output["name"]: output["data"] for output in json.loads(reply.stdout)["outputs"]}
    assert outputs["label"] == [7]
    assert server.returncode == 0
