"""Runs the batchd binary: $BATCHD, or else build/batchd."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import onnx

from tools.harness.client import TIMEOUT_SECONDS, Client, Reply
from tools.harness.tensors import Array, Tensors

ROOT = Path(__file__).resolve().parents[2]
BATCHD = Path(os.environ.get("BATCHD", ROOT / "build/batchd")).absolute()

Model = onnx.ModelProto | Path


def run_batchd(
    *arguments: object, stdin: str = "", prefix: Sequence[str] = ()
) -> subprocess.CompletedProcess[str]:
    """Runs a subcommand to its end. A crash or a sanitizer's report is an assertion failure."""
    result = subprocess.run(
        [*prefix, BATCHD, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        text=True,
        timeout=TIMEOUT_SECONDS,
        check=False,
    )
    assert result.returncode in {0, 1, 2}, f"batchd ended with {result.returncode}:\n{result.stderr}"
    assert "Sanitizer" not in result.stderr, result.stderr
    return result


def write_repository(folder: Path, models: Mapping[str, Model]) -> Path:
    """Lays out NAME/model.onnx. A file is linked, along with its FILE.data if it has one."""
    for name, model in models.items():
        path = folder / name / "model.onnx"
        path.parent.mkdir(parents=True)
        if isinstance(model, Path):
            path.symlink_to(model.absolute())
            data = model.with_name(model.name + ".data")
            if data.exists():
                path.with_name(data.name).symlink_to(data.absolute())
        else:
            path.write_bytes(model.SerializeToString())
    return folder


class Server:
    """`batchd serve`, ready once constructed. Leaving its `with` block asserts a clean exit on SIGTERM.

    `models` is a file, a repository, an hf:// address, or names for files and ModelProtos. `settings`
    become `--set` flags. It listens on a Unix socket, or with `tcp` on a free loopback port. `prefix`
    wraps the command.
    """

    def __init__(
        self,
        models: Mapping[str, Model] | Path | str | None,
        settings: Mapping[str, object] | None = None,
        *,
        tcp: bool = False,
        arguments: Sequence[object] = (),
        prefix: Sequence[str] = (),
    ) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="batchd-")
        self.folder = Path(self._scratch.name)
        self.address = "127.0.0.1:0" if tcp else f"unix:{self.folder}/socket"
        if isinstance(models, Mapping):
            models = write_repository(self.folder / "models", models)
        command = [*prefix, BATCHD, "serve", *([models] if models else []), "--listen", self.address]
        if "BATCHD_LOOPS" in os.environ:
            settings = {"server.loops": os.environ["BATCHD_LOOPS"], **(settings or {})}
        for key, value in (settings or {}).items():
            command += ["--set", f"{key}={str(value).lower() if isinstance(value, bool) else value}"]
        with (self.folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in [*command, *arguments]],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        try:
            self._wait_until_ready()
        except BaseException:
            self._discard()
            raise
        self.client = Client(self.address)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.stop()
        finally:
            self._discard()

    @property
    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def connect(self) -> Client:
        """A further connection, besides `self.client`."""
        return Client(self.address)

    def infer(self, model: str, inputs: Tensors, **options: Any) -> dict[str, Array]:
        return self.client.infer(model, inputs, **options)

    def infer_at_once(self, model: str, requests: Sequence[Tensors], **options: Any) -> list[Reply]:
        """Sends every request on a connection of its own before it reads any reply."""
        with ExitStack() as stack:
            clients = [stack.enter_context(self.connect()) for _ in requests]
            for client, inputs in zip(clients, requests, strict=True):
                client.send_infer(model, inputs, **options)
            return [client.receive() for client in clients]

    def resident_bytes(self, field: str = "VmRSS") -> int:
        """A memory field of the process's status; "VmHWM" is the peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024

    def stop(self) -> None:
        self.client.close()
        self.process.terminate()
        status = self.process.wait(TIMEOUT_SECONDS)
        assert status == 0, f"batchd ended with {status}:\n{self.log}"

    def _discard(self) -> None:
        self.process.kill()
        self.process.wait()
        self._scratch.cleanup()

    def _is_ready(self) -> bool:
        if self.address.endswith(":0"):
            bound = re.search(r"127\.0\.0\.1:[1-9]\d*(?=\D)", self.log)
            if not bound:
                return False
            self.address = bound[0]
        try:
            with self.connect() as client:
                reply = client.get("/v2/health/ready")
        except (FileNotFoundError, ConnectionError):
            return False
        if b"is being downloaded" in reply.body:
            return False
        # Otherwise it answers only once loading is over, so this answer will not change.
        assert reply.status == 200, f"batchd is not ready:\n{self.log}"
        return True

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not self._is_ready():
            assert self.process.poll() is None, f"batchd ended with {self.process.returncode}:\n{self.log}"
            assert time.monotonic() < deadline, f"batchd did not become ready:\n{self.log}"
            time.sleep(0.003)
