"""silero-vad on 500 streams whose states stay on the server, against onnxruntime in this process."""

import json
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import speech
from bench.load import python_json
from bench.measure import LOAD_CORE, SERVER_CORE, Result, Row, alternate, effort, on_cores
from bench.rival import Rival, onnx_runtime
from tools.harness import Server, Tensors, assert_same_bits, normal, run_batchd

STREAMS = 500
BATCH_SIZES = (1, 4, 16, 32, 64, 125, 250, 500)


def pieces(turn: int) -> list[Tensors]:
    """One for each stream."""
    return [{"input": row[None], "sr": np.array([16000])} for row in normal(STREAMS, 576, seed=turn) / 8]


def start_and_check(server: Server) -> None:
    """Each answer has the bits that a client gets alone if it holds the state."""
    states = np.zeros((STREAMS, 2, 1, 128), np.float32)
    with ExitStack() as stack:
        clients = [stack.enter_context(server.connect()) for _ in range(STREAMS)]
        for turn in range(3):
            for stream, piece in enumerate(pieces(turn)):
                clients[stream].send_infer("vad", piece, sequence_id=stream + 1, sequence_start=turn == 0)
            for stream, piece in enumerate(pieces(turn)):
                held = server.infer("held", {**piece, "sr": np.array(16000), "state": states[stream]})
                states[stream] = held.pop("stateN")
                assert_same_bits(clients[stream].receive().outputs(), held)


def cpu_seconds(server: Server) -> float:
    threads = Path(f"/proc/{server.process.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def our_rate(server: Server, requests: Path, turns: int) -> float:
    """With a connection for each stream. All the server's time counts, the kernel's too."""
    count, before = STREAMS * turns, cpu_seconds(server)
    flags = ["--request", requests, "--binary", "--connections", STREAMS, "--count", count, "--json"]
    result = run_batchd("bench", "vad", "--address", server.address, *flags, prefix=on_cores(LOAD_CORE))
    assert json.loads(result.stdout)["ok"] == count, result
    return count / (cpu_seconds(server) - before)


def their_rate(rival: Rival, size: int, turns: int) -> float:
    """The streams stay in fixed groups, so it is not charged for gathering pieces or states."""
    audio = np.concatenate([piece["input"] for piece in pieces(0)])
    groups = [audio[start : start + size] for start in range(0, STREAMS, size)]
    states = [np.zeros((2, len(group), 128), np.float32) for group in groups]
    rate, before = np.array(16000), time.thread_time()
    for _ in range(turns):
        for index, group in enumerate(groups):
            outputs = rival.run({"input": group, "state": states[index], "sr": rate})
            assert isinstance(outputs, Sequence)
            states[index] = outputs[1]
    return STREAMS * turns / (time.thread_time() - before)


def measure() -> Result:
    turns, rival = 10 if effort.is_quick else 30, onnx_runtime(speech.silero())
    size = max((their_rate(rival, size, 2), size) for size in BATCH_SIZES * 2)[1]
    with TemporaryDirectory() as folder:
        repository = speech.silero_repository(Path(folder, "models"))
        requests = Path(folder, "requests.json")
        bodies = (json.loads(python_json(piece)) for piece in pieces(3))
        requests.write_text(
            json.dumps([body | {"parameters": {"sequence_id": i + 1}} for i, body in enumerate(bodies)])
        )
        with Server(repository, prefix=on_cores(SERVER_CORE), tcp=True) as server:
            start_and_check(server)
            return alternate(
                lambda: our_rate(server, requests, turns),
                lambda: their_rate(rival, size, turns),
                "pieces per CPU second",
                note=f"batch {size}",
            )


ROWS = [Row(f"silero-vad, {STREAMS} streams", "onnxruntime", measure, 1)]
