"""A library of `bench/peers/encoders.py`, in a process of its own on the server's core."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bench.measure import LOAD_CORE, SERVER_CORE, on_cores, pinned
from tools.harness import ROOT, hub

_PYTHON = hub.CACHE / "python/export/bin/python"
_SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "TQDM_DISABLE": "1",
    "TRANSFORMERS_VERBOSITY": "error",
}

Peer = Callable[[Sequence[str], int], tuple[float, Any]]


@contextmanager
def text_peer(name: str, model: Path | str) -> Iterator[Peer]:
    """Yields a function from texts and a batch size to the seconds that they took, and their results."""
    command = [*on_cores(SERVER_CORE), str(_PYTHON), "-m", "bench.peers.encoders", name, str(model)]
    with subprocess.Popen(
        command,
        cwd=ROOT,
        env=os.environ | _SETTINGS,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:

        def run(texts: Sequence[str], size: int) -> tuple[float, Any]:
            assert process.stdout
            print(json.dumps([texts, size]), file=process.stdin, flush=True)
            seconds, results = json.loads(process.stdout.readline())
            return seconds, results

        yield run


def seconds_of(call: Callable[[], object]) -> float:
    """Of a call to the server, made from the other core."""
    with pinned([LOAD_CORE]):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start
