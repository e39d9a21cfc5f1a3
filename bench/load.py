"""A pinned server, and load on it from `batchd bench` on the other core."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from bench.measure import LOAD_CORE, SERVER_CORE, on_cores
from bench.workloads import Workload
from tools.harness import BATCHD, Server, Tensors
from tools.harness.tensors import datatype_of


def python_json(inputs: Tensors) -> str:
    """A request as Python clients write it: a float32 gets a double's 17 digits, and a comma a space."""
    arrays = {name: np.asarray(value) for name, value in inputs.items()}
    entries = [
        {"name": name, "datatype": datatype_of(array), "shape": array.shape, "data": array.ravel().tolist()}
        for name, array in arrays.items()
    ]
    return json.dumps({"inputs": entries})


class LoadedServer(Server):
    """Serves one workload, with batchd's defaults unless `settings` change them."""

    def __init__(
        self,
        workload: Workload,
        settings: Mapping[str, object] | None = None,
        prefix: Sequence[str] = tuple(on_cores(SERVER_CORE)),
        tcp: bool = True,
    ) -> None:
        super().__init__({workload.name: workload.model}, settings, prefix=prefix, tcp=tcp)
        self.workload = workload
        self.load_cores: Sequence[int] = [LOAD_CORE]

    @cached_property
    def request_file(self) -> Path:
        path = self.folder / "requests.json"
        path.write_text("\n".join(map(python_json, self.workload.requests)))
        return path

    def load(self, *flags: object) -> Any:
        """The report of one run of `batchd bench` with these further flags."""
        command = [
            *on_cores(*self.load_cores),
            BATCHD,
            "bench",
            self.workload.name,
            "--address",
            self.address,
        ]
        command += ["--request", self.request_file, "--json", *flags]
        result = subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def _answered(self, count: int, connections: int, binary: bool, address: str | None) -> Any:
        flags = ["--count", count, "--warmup", 0, "--connections", connections]
        report = self.load(*flags, *(["--binary"] if binary else []), "--address", address or self.address)
        assert report["ok"] == report["requests"] == count, report
        return report

    def requests_per_second(self, count: int, binary: bool = True, address: str | None = None) -> float:
        """Closed-loop throughput over `count` requests, every one of which must be answered. With an
        `address`, the same load goes to the server there."""
        connections = min(count, self.workload.connections)
        return float(self._answered(count, connections, binary, address)["throughput"])

    def latency_ms(self, count: int, binary: bool = True, address: str | None = None) -> float:
        """The median, with each request sent once the last is answered."""
        return float(self._answered(count, 1, binary, address)["latency_ms"]["p50"])
