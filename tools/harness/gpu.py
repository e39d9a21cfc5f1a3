"""Servers with a GPU: the emulation, or with $BATCHD_TEST_HARDWARE set, the module that batchd finds."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tools.harness.client import Reply
from tools.harness.server import BATCHD, Model, Server
from tools.harness.tensors import Tensors

ON_HARDWARE = bool(os.environ.get("BATCHD_TEST_HARDWARE"))
EMULATION = BATCHD.parent / "tests/gpu/libbatchd-cuda-emulation.so"


class GpuServer(Server):
    """Its models run on the GPU unless `settings` say otherwise.

    `emulation` holds settings of tests/gpu/emulation/control.h. With `batch_rows`, requests wait for each
    other until they have that many rows.
    """

    def __init__(
        self,
        models: Mapping[str, Model] | Path,
        settings: Mapping[str, object] | None = None,
        *,
        emulation: str = "devices=1",
        batch_rows: int = 0,
    ) -> None:
        self._files = tempfile.TemporaryDirectory(prefix="batchd-gpu-")
        self._report, self._control = Path(self._files.name, "report"), Path(self._files.name, "control")
        variables = [
            f"BATCHD_CUDA_MODULE={EMULATION}",
            f"BATCHD_EMULATION={emulation},report={self._report},control={self._control}",
        ]
        defaults: dict[str, object] = {"engine.device": "cuda"}
        if batch_rows:
            defaults |= {"batching.max_batch_size": batch_rows, "batching.max_delay": "60s"}
        prefix = [] if ON_HARDWARE else ["env", *variables]
        super().__init__(models, defaults | dict(settings or {}), prefix=prefix)

    def _discard(self) -> None:
        super()._discard()
        self._files.cleanup()

    def infer_together(self, model: str, requests: Sequence[Tensors]) -> list[Reply]:
        """As `infer_at_once`, for requests that are shown to have run as one batch."""
        before = self.client.stats(model)["execution_count"]
        replies = self.infer_at_once(model, requests)
        assert self.client.stats(model)["execution_count"] == before + 1, [r.body for r in replies]
        return replies

    def metric(self, name: str, **labels: str) -> float | None:
        for line in self.client.get("/metrics").body.decode().splitlines():
            if line.startswith(name + "{") and all(f'{key}="{text}"' in line for key, text in labels.items()):
                return float(line.split()[-1])
        return None

    def runs_on(self, model: str, device: str) -> bool:
        return self.metric("batchd_model_device", model=model, device=device) == 1

    def counts(self) -> Any:
        """The emulation's, as of its last wait."""
        return json.loads(self._report.read_text())

    def emulate(self, settings: str) -> None:
        """Changes the emulation's settings, from its next allocation or wait."""
        draft = self._control.with_suffix(".new")
        draft.write_text(settings)
        draft.rename(self._control)
