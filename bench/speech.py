"""Published speech models, their requests, and how their answers are judged."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tools.harness import ROOT, Oracle, Tensors, assert_close, hub, normal, write_repository
from tools.harness.server import Model
from tools.harness.tensors import Array

SILERO = "silero-vad==6.3"


def piper() -> Path:
    return hub.download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")


def kokoro() -> Path:
    return hub.download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx")


def silero() -> Path:
    """From its makers' package, without the PyTorch that it asks for."""
    folder = hub.CACHE / SILERO.replace("==", "-")
    if not folder.exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
        subprocess.run([*command, SILERO], check=True, stdout=2)
    return folder / "silero_vad/data/silero_vad.onnx"


def silero_repository(folder: Path) -> Path:
    """`vad` keeps its state as examples/streaming has it, and `held` leaves that to its clients."""
    write_repository(folder, {"vad": silero(), "held": silero()})
    shutil.copy(ROOT / "examples/streaming/models/vad/config.pbtxt", folder / "vad")
    return folder


def piper_requests() -> list[Tensors]:
    """Letters and blanks between the start and the end. With no noise, so that two engines can agree."""
    random = np.random.default_rng(0)
    rows = [[1, *np.outer(random.integers(14, 39, count), [0, 1]).ravel(), 0, 2] for count in (12, 20, 32)]
    scales = np.array([0, 1, 0], np.float32)
    return [
        {"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": scales} for row in rows
    ]


def kokoro_requests() -> list[Tensors]:
    """Two words in two made-up voices."""
    ids = np.array([[0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 4, 0]])
    speed = np.ones(1, np.float32)
    return [{"input_ids": ids, "style": normal(1, 256, seed=seed) / 20, "speed": speed} for seed in range(2)]


def silero_requests() -> list[Tensors]:
    """32 ms at 16 kHz, and the 64 samples before."""
    return [
        {
            "input": normal(1, 576, seed=seed) / 8,
            "state": normal(2, 1, 128, seed=seed) / 8,
            "sr": np.array(16000),
        }
        for seed in range(32)
    ]


def waveform_error(model: Model, requests: Sequence[Tensors], answers: Sequence[Tensors]) -> str:
    """In float32 onnxruntime itself lies over 1e-4 from what float64 gives."""
    expected = map(Oracle(model), requests)
    return f"{max(assert_close(a, b, 1e-3) for a, b in zip(answers, expected, strict=True)):.0e}"


def log_spectrogram(answers: Sequence[Tensors]) -> Array:
    samples = np.concatenate([tensor.ravel() for answer in answers for tensor in answer.values()])
    frames = np.lib.stride_tricks.sliding_window_view(samples, 1024)[::256]
    return np.asarray(np.log(np.abs(np.fft.rfft(frames * np.hanning(1024))) + 1e-3).ravel())


def spectrogram_error(model: Model, requests: Sequence[Tensors], answers: Sequence[Tensors]) -> str:
    """The yardstick is how far onnxruntime lies from itself with its optimiser off."""
    expected, plain = (list(map(Oracle(model, optimise), requests)) for optimise in (True, False))
    ours, theirs = (
        np.corrcoef(log_spectrogram(x), log_spectrogram(expected))[0, 1] for x in (answers, plain)
    )
    report = f"spectrogram {ours:.3f} (onnxruntime unoptimised: {theirs:.3f})"
    assert 1 - ours <= max(2 * (1 - theirs), 0.01), report
    return report
