"""The recipe that makes a Piper voice speak."""

import wave
from pathlib import Path

import numpy as np

from tools.harness import Oracle, Server, assert_close
from tools.harness.recipes import recipe


def test_piper_speaks(run):
    fetched = run(recipe("docs/models.md", "piper-voices"))
    model, speak = Path(fetched["model"]), recipe("docs/models.md", "hello.wav")

    with Server(model, tcp=True) as server:
        first, second = (run(speak, table=fetched["table"], address=server.address) for _ in range(2))
        ids = np.array([first["ids"]])
        quiet = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
        assert_close(server.infer(model.stem, quiet), Oracle(model)(quiet), 1e-3)

    assert first["reply"] == second["reply"]
    with wave.open("hello.wav") as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        assert 0.5 < len(samples) / file.getframerate() < 2
    assert 500 < samples.std() < 10_000
