"""The commands, their exit codes, and the config file as the daemon sees it."""

import json
import re

import onnx
import pytest

from support.wire import NEGATE, data_of, pair
from tools.harness import model_from_text, normal, run_batchd


@pytest.fixture
def model(tmp_path):
    onnx.save(NEGATE, tmp_path / "negate.onnx")
    return tmp_path / "negate.onnx"


@pytest.mark.parametrize("command", ["serve", "check", "run", "inspect", "bench", "top", "profile"])
def test_every_command_has_help(command):
    result = run_batchd(command, "--help")

    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith(f"Usage: batchd {command} ")
    assert f"\n  {command} " in run_batchd("--help").stdout
    assert run_batchd("help", command).stdout == result.stdout


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        ([], 2, "Usage"),
        (["dance"], 2, 'unknown command "dance"'),
        (["serve", "--port", "1"], 2, "unknown option --port"),
        (["serve", "--listen"], 2, "--listen needs a value"),
        (["serve", "--listen", "8000"], 2, "HOST:PORT"),
        (["serve", "--listen", "unix:/" + "a" * 200], 2, "too long"),
        (["check", "--set", "server.thraeds=2"], 2, "did you mean threads"),
        (["check", "--set", "threads=2"], 2, "SECTION.KEY=VALUE"),
        (["run", "model.onnx"], 2, "REQUEST.json"),
        (["inspect"], 2, "MODEL"),
        (["check", "--set", "engine.device=tpu"], 2, "cuda:N"),
        (["check", "--set", "model.typo.mode=inplace"], 1, "no model of that name"),
        (["check", "-c", "/nowhere/batchd.conf"], 1, "/nowhere/batchd.conf: No such file"),
        (["check", "/nowhere/\x1b[2J.onnx"], 1, r"/nowhere/\x1b[2J.onnx: No such file"),
    ],
)
def test_mistakes_have_their_exit_code_and_reason(arguments, code, words):
    result = run_batchd(*arguments)

    assert (result.returncode, result.stdout) == (code, "")
    assert words in result.stderr


def test_run_answers_a_file_or_standard_input(model, tmp_path):
    request = tmp_path / "request.json"
    request.write_bytes(pair(parameters={"binary_data_output": True}))

    for result in [run_batchd("run", model, request), run_batchd("run", model, "-", stdin=pair().decode())]:
        assert (result.returncode, result.stderr) == (0, "")
        assert json.loads(result.stdout)["outputs"][0]["data"] == [-1, -2]


def test_run_names_what_is_wrong_with_a_request(model):
    result = run_batchd("run", model, "-", stdin=pair().decode().replace("FP32", "INT8"))

    assert (result.returncode, result.stdout) == (1, "")
    assert 'standard input: input "x": expected datatype FP32' in result.stderr


def test_inspect_shows_what_stacks_and_a_request_that_runs(tmp_path):
    text = """(int64[N,T] ids) => (float[T,4] y) {
        rows = Gather(table, ids)
        y = ReduceSum<keepdims=0>(rows, first)
    }"""
    path = tmp_path / "bag.onnx"
    onnx.save(model_from_text(text, {"table": normal(5, 4), "first": [0]}), path)

    shown = run_batchd("inspect", path).stdout

    assert re.search(r"ids +INT64 +\[-1,-1\]", shown)
    assert re.search(r"stacked +Gather +\[1,8,4\]", shown)
    request = shown.splitlines()[-1]
    assert run_batchd("inspect", "--request", path).stdout == request + "\n"
    assert json.loads(run_batchd("run", path, "-", stdin=request).stdout)["outputs"][0]["shape"] == [8, 4]


def test_two_models_of_one_name_are_refused(model, tmp_path):
    (tmp_path / "negate").mkdir()
    (tmp_path / "negate/model.onnx").write_bytes(model.read_bytes())

    result = run_batchd("check", tmp_path)

    assert (result.returncode, 'two models are named "negate"' in result.stderr) == (1, True)


def test_the_file_takes_effect_and_flags_override_it(serve, model):
    config = model.with_name("batchd.conf")
    config.write_text(
        "[server]\nlisten = unix:unused\nthreads = 3\nmax_request_size = 1KiB\nlog_level = debug\n"
        "[engine]\nisa = baseline\nallocation = direct\n"
        "[model renamed]\npath = negate.onnx\n"
    )

    server = serve(None, {"server.threads": 1}, arguments=["-c", config])

    assert data_of(server.client.post("/v2/models/renamed/infer", pair())) == [-1, -2]
    assert server.client.post("/v2/models/renamed/infer", bytes(1025)).status == 413
    assert re.search("baseline kernels.* 1 thread,", server.log)
    assert "debug: answered 413" in server.log
    assert not model.with_name("unused").exists()
