"""Streams a recording to silero-vad in pieces of 32 ms, and prints when someone speaks."""

import argparse
import itertools
import queue
import uuid
import wave
from collections.abc import Iterator
from typing import Any

import numpy as np
import tritonclient.grpc as triton
from numpy.typing import NDArray

RATE = 16000
PIECE = 512
OVERLAP = 64  # the model wants to hear the end of the piece before


def read_pieces(path: str) -> NDArray[np.float32]:
    with wave.open(path) as file:
        if (file.getnchannels(), file.getsampwidth(), file.getframerate()) != (1, 2, RATE):
            raise SystemExit(f"{path}: expected one channel of 16 bits at {RATE} Hz")
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    padded = np.pad(samples, (OVERLAP, PIECE - len(samples) % PIECE)).astype(np.float32)
    return np.lib.stride_tricks.sliding_window_view(padded, OVERLAP + PIECE)[::PIECE]


def speech_probabilities(address: str, pieces: NDArray[np.float32]) -> Iterator[float]:
    """No piece waits for the answer to the one before: the server runs them in order."""
    sequence = str(uuid.uuid4())
    replies: queue.Queue[Any] = queue.Queue()
    rate = triton.InferInput("sr", [1], "INT64").set_data_from_numpy(np.array([RATE], np.int64))
    with triton.InferenceServerClient(address) as client:
        client.start_stream(lambda result, error: replies.put(error or result))
        for index, piece in enumerate(pieces):
            audio = triton.InferInput("input", [1, len(piece)], "FP32").set_data_from_numpy(piece[None])
            client.async_stream_infer(
                "vad",
                [audio, rate],
                sequence_id=sequence,
                sequence_start=index == 0,
                sequence_end=index == len(pieces) - 1,
            )
        for _ in pieces:
            reply = replies.get()
            if isinstance(reply, Exception):
                raise SystemExit(str(reply))
            yield reply.as_numpy("output").item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", help=f"a WAV file with one channel of 16 bits at {RATE} Hz")
    parser.add_argument("--address", default="127.0.0.1:8001")
    options = parser.parse_args()

    start = 0
    probabilities = speech_probabilities(options.address, read_pieces(options.recording))
    for is_speech, run in itertools.groupby(probability > 0.5 for probability in probabilities):
        end = start + len(list(run)) * PIECE
        if is_speech:
            print(f"speech from {start / RATE:.2f} s to {end / RATE:.2f} s")
        start = end


if __name__ == "__main__":
    main()
