"""examples/streaming, with the real silero-vad."""

import subprocess
import sys
import wave

import numpy as np
import pytest

from bench import speech
from bench.tables.sequences import start_and_check
from tools.harness import ROOT, Oracle

pytestmark = pytest.mark.heavy

RATE = 16000


def babble(seconds):
    """Vowels that change five times a second, as harmonics of a falling pitch under three formants."""
    time = np.arange(int(seconds * RATE)) / RATE
    pitch = 150 - 30 * time / seconds + 8 * np.sin(2 * np.pi * 3 * time)
    vowels = np.array([[730, 1090, 2440], [270, 2290, 3010], [570, 840, 2410], [530, 1840, 2480]] * 4)
    formants = [np.interp(5 * time, range(len(vowels)), column) for column in vowels.T]
    phase = 2 * np.pi * np.cumsum(pitch) / RATE
    sound = sum(
        np.sin(k * phase) / k / (1 + ((k * pitch - formant) / 80) ** 2)
        for k in range(1, 26)
        for formant in formants
    )
    return sound * (0.6 - 0.4 * np.cos(2 * np.pi * 5 * time)) / np.abs(sound).max() / 2


def test_the_example_finds_the_speech_that_onnxruntime_finds(serve, tmp_path):
    server = serve(speech.silero_repository(tmp_path / "models"), tcp=True)
    assert speech.SILERO in (ROOT / "examples/streaming/README.md").read_text()
    samples = (np.concatenate([np.zeros(RATE), babble(2), np.zeros(RATE)]) * 32767).astype("<i2")
    with wave.open(str(tmp_path / "voice.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    oracle, state, is_speech = Oracle(speech.silero()), np.zeros((2, 1, 128), np.float32), [False]
    padded = np.pad(samples.astype(np.float32) / 32768, (64, 0))
    for start in range(0, len(samples), 512):
        outputs = oracle({"input": padded[None, start : start + 576], "state": state, "sr": np.array(RATE)})
        state = outputs["stateN"]
        is_speech.append(outputs["output"].item() > 0.5)
    spans = np.flatnonzero(np.diff(is_speech)).reshape(-1, 2) * 512 / RATE

    command = [sys.executable, ROOT / "examples/streaming/listen.py", "--address", server.address]
    printed = subprocess.check_output([*command, tmp_path / "voice.wav"], text=True, timeout=120)

    assert 0.9 < spans[0, 0] < spans[-1, 1] < 3.3
    assert printed.splitlines() == [f"speech from {start:.2f} s to {end:.2f} s" for start, end in spans]


def test_500_streams_get_the_bits_that_client_held_state_gives(serve, tmp_path):
    repository = speech.silero_repository(tmp_path)
    config = repository / "vad/config.pbtxt"
    in_hundreds = "oldest { preferred_batch_size: [100] max_queue_delay_microseconds: 100000000 }"
    config.write_text(config.read_text().replace("  state {", in_hundreds + " state {"))
    server = serve(repository)

    start_and_check(server)

    assert server.client.stats("vad")["execution_count"] == 15
