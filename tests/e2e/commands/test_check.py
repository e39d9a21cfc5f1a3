"""The exit status of `batchd check`: 0 only if all that it was pointed at would serve."""

import pytest

from support.repositories import adder, lay_out
from tools.harness import run_batchd

LEFT_OUT = {
    "another backend": ({"x/config.pbtxt": 'backend: "python"'}, 'its backend is "python"'),
    "another backend's file": ({"x/1/model.plan": ""}, "x: skipped"),
    "no weights": ({"x/tokenizer.json": "{}"}, "download the weights too"),
    "a misnamed version": ({"x/v1/model.onnx": adder(1)}, "neither model.onnx nor VERSION/model.onnx"),
    "batch_input": (
        {"x/1/model.onnx": adder(1), "x/config.pbtxt": 'batch_input [{ target_name: "lengths" }]'},
        "it uses batch_input",
    ),
    "batch_output": (
        {
            "x/1/model.onnx": adder(1),
            "x/config.pbtxt": 'batch_output [{ target_name: "y" source_input: "x" }]',
        },
        "it uses batch_output",
    ),
}


@pytest.mark.parametrize(("files", "reason"), LEFT_OUT.values(), ids=LEFT_OUT)
def test_a_model_that_would_be_skipped_fails_the_check_but_not_the_server(serve, tmp_path, files, reason):
    lay_out(tmp_path, files | {"m.onnx": adder(1)})

    result = run_batchd("check", tmp_path)

    assert (result.returncode, result.stdout) == (1, "")
    assert reason in result.stderr
    assert result.stderr.endswith("error: 1 of 2 models would be skipped\n")
    assert "serving 1 model" in serve(tmp_path).log


@pytest.mark.parametrize("files", [{}, {"README.md": "", "model.safetensors": ""}], ids=["empty", "others"])
def test_a_folder_with_no_model_fails_the_check_but_not_the_server(serve, tmp_path, files):
    (tmp_path / "none").mkdir()
    none, some = lay_out(tmp_path / "none", files), lay_out(tmp_path / "some", {"m.onnx": adder(1)})

    for folders in [none], [some, none], [none, some]:
        result = run_batchd("check", *folders)
        assert (result.returncode, f"{none}: it holds no model" in result.stderr) == (1, True)
    assert "serving 0 models" in serve(none).log


def test_what_is_no_model_or_is_not_asked_for_passes(tmp_path):
    lay_out(tmp_path, {"m.onnx": adder(1), "README.md": "", ".git/HEAD": "", "lost+found/1": ""})

    assert run_batchd("check", tmp_path).returncode == 0
    assert run_batchd("check", tmp_path, "--set=server.model_control=explicit").returncode == 0
    assert run_batchd("check").returncode == 0
