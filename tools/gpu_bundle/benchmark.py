"""batchd over its socket against eager PyTorch in this process, both in true float32.

PyTorch gets requests that are already joined, padded and pinned, in the order of their arrival, and takes
whichever batch size and layout suit it best. On the emulation all is run once, and no figure means anything.
"""

import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import NormalDist
from typing import Any

import numpy as np
import torch

from tools.gpu_bundle import ROOT
from tools.gpu_bundle.models import VOCABULARY, weights_of, with_random_weights
from tools.harness.gpu import ON_HARDWARE, GpuServer
from tools.harness.server import BATCHD
from tools.harness.tensors import Tensors, encode_request

DEVICE = "cuda" if ON_HARDWARE else "cpu"
TOLERANCE = 1e-3  # of the largest output


@dataclass(frozen=True)
class Workload:
    name: str
    target: float
    requests: Sequence[Tensors]
    batch_sizes: Sequence[int]
    connections: int  # of each load generator
    generators: int  # one thread cannot send images as fast as a GPU takes them


def workloads() -> list[Workload]:
    """Sentences have log-normal lengths, with a median of 25 tokens and a sigma of 0.7, and 256 at most."""
    random, count = np.random.default_rng(0), 2048 if ON_HARDWARE else 4
    quantiles = [NormalDist(np.log(25), 0.7).inv_cdf((i + 0.5) / count) for i in range(count)]
    lengths = random.permutation(np.exp(quantiles).round().clip(3, 256).astype(int))
    sentences = [
        {"input_ids": random.integers(0, VOCABULARY, (1, n)), "attention_mask": np.ones((1, n), np.int64)}
        for n in lengths
    ]
    images = [{"x": random.standard_normal((1, 3, 224, 224), np.float32)} for _ in range(2)]
    return [
        Workload("encoder", 1.5, sentences, [16, 32, 64, 128, 256, 512], connections=400, generators=2),
        Workload("resnet", 0.7, images, [32, 64, 128, 256], connections=64, generators=4),
    ]


def batches_of(requests: Sequence[Tensors], size: int) -> list[list[Any]]:
    stream = itertools.cycle(requests)
    batches = []
    for _ in range(max(len(requests) // size, 1)):
        members = list(itertools.islice(stream, size))
        rows = ([torch.from_numpy(member[name][0]) for member in members] for name in members[0])
        inputs = [torch.nn.utils.rnn.pad_sequence(parts, batch_first=True) for parts in rows]
        batches.append([tensor.pin_memory() if ON_HARDWARE else tensor for tensor in inputs])
    return batches


def eager_rate(model: Any, batches: list[list[Any]], layout: Any) -> float:
    """The host waits only after many batches, so PyTorch too may queue one while another runs."""

    def run_all() -> int:
        work = list(itertools.islice(itertools.cycle(batches), max(len(batches), 8 if ON_HARDWARE else 1)))
        for inputs in work:
            on_device = (tensor.to(DEVICE, non_blocking=True) for tensor in inputs)
            outputs = model(*(tensor.contiguous(memory_format=layout) for tensor in on_device))
            outputs.to("cpu", non_blocking=True)
        if ON_HARDWARE:
            torch.cuda.synchronize()
        return sum(len(inputs[0]) for inputs in work)

    run_all()
    start, done = time.perf_counter(), 0
    while not done or (ON_HARDWARE and time.perf_counter() - start < 1):
        done += run_all()
    return done / (time.perf_counter() - start)


def best_eager_rate(model: Any, workload: Workload) -> tuple[float, str]:
    layouts = [torch.contiguous_format, *([torch.channels_last] if workload.name == "resnet" else [])]
    rates = []
    for layout, size in itertools.product(layouts, workload.batch_sizes if ON_HARDWARE else [2]):
        rate = eager_rate(model.to(memory_format=layout), batches_of(workload.requests, size), layout)
        rates.append((rate, f"batch {size}, {layout}"))
        print(f"  PyTorch at {rates[-1][1]}: {rate:.0f}/s", flush=True)
    return max(rates)


def served_rate(server: GpuServer, workload: Workload, folder: Path) -> tuple[float, str]:
    requests = folder / "requests.json"
    requests.write_bytes(b"\n".join(encode_request(inputs, binary=False)[0] for inputs in workload.requests))
    command = [str(BATCHD), "bench", workload.name, "--address", server.address, "--request", str(requests)]
    command += ["--binary", "--json"]
    if ON_HARDWARE:
        command += ["--connections", str(workload.connections), "--warmup", "3s", "--duration", "8s"]
    else:
        command += ["--connections", "1", "--count", "1", "--timeout", "600s"]
    generate = partial(subprocess.run, capture_output=True, text=True, check=False)
    with ThreadPoolExecutor(workload.generators) as pool:
        results = list(pool.map(generate, [command] * workload.generators))
    assert all(result.returncode == 0 for result in results), [result.stderr[-500:] for result in results]
    reports = [json.loads(result.stdout) for result in results]
    assert all(report["ok"] == report["requests"] for report in reports), f"some requests failed: {reports}"
    return sum(report["throughput"] for report in reports), f"mean batch {reports[0]['mean_batch_size']:.0f}"


def measure(workload: Workload, folder: Path) -> bool:
    model = with_random_weights(workload.name)
    graph = Path(shutil.copy(ROOT / "graphs" / f"{workload.name}.onnx", folder))
    with Path(f"{graph}.data").open("wb") as weights:
        weights.writelines(value.numpy().tobytes() for _, value in weights_of(model))
    model.to(DEVICE)

    with GpuServer({workload.name: graph}, {} if ON_HARDWARE else {"batching.max_batch_size": 2}) as server:
        some = workload.requests[:16]
        for inputs, reply in zip(some, server.infer_at_once(workload.name, some), strict=True):
            expected = (
                model(*(torch.from_numpy(tensor).to(DEVICE) for tensor in inputs.values())).cpu().numpy()
            )
            np.testing.assert_allclose(reply.outputs()["y"], expected, 0, TOLERANCE * np.abs(expected).max())
        ours, our_batch = served_rate(server, workload, folder)
    theirs, their_batch = best_eager_rate(model, workload)

    is_met = ours >= workload.target * theirs
    verdict = ("met" if is_met else "MISSED") if ON_HARDWARE else "not judged on the emulation"
    print(
        f"{workload.name}: batchd {ours:.0f}/s ({our_batch}), PyTorch {theirs:.0f}/s ({their_batch}): "
        f"{ours / theirs:.2f}x, target {workload.target}x {verdict}",
        flush=True,
    )
    return is_met or not ON_HARDWARE


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print("PyTorch", torch.__version__, "on", torch.cuda.get_device_name() if ON_HARDWARE else "the CPU")
    with torch.no_grad(), tempfile.TemporaryDirectory() as folder:
        results = [measure(workload, Path(folder)) for workload in workloads()]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
