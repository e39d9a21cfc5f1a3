"""Other servers, each on batchd's core. Each function yields a loopback address."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.measure import SERVER_CORE, on_cores
from bench.workloads import Workload
from tools.harness import ROOT, Client, Oracle, write_repository
from tools.harness.client import TIMEOUT_SECONDS
from tools.harness.hub import CACHE

_HOST = "127.0.0.1"
_ENVIRONMENT = CACHE / "python/servers"

_NGINX = """
daemon off; master_process off; pid pid; error_log stderr; events {}
http {
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
    server { listen ADDRESS; return 200 '{"outputs":[]}'; }
}
"""


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as free:
        return int(free.getsockname()[1])


def _answers(address: str, path: str) -> bool:
    try:
        with Client(address) as client:
            return client.get(path).status == 200
    except ConnectionError:
        return False


@contextmanager
def _scratch(workload: Workload | None = None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="peer-") as name:
        yield write_repository(Path(name), {"onnx": workload.model} if workload else {})


@contextmanager
def _running(command: list[object], folder: Path, port: int, ready: str) -> Iterator[str]:
    address, log = f"{_HOST}:{port}", folder / "log"
    environment = {**os.environ, "MODEL": str(folder / "onnx/model.onnx"), "PYTHONPATH": str(ROOT)}
    words = [*on_cores(SERVER_CORE), *map(str, command)]
    with (
        log.open("w") as output,
        subprocess.Popen(words, cwd=folder, env=environment, stdout=output, stderr=output) as process,
    ):
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not _answers(address, ready):
                assert process.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.02)
            yield address
        finally:
            process.terminate()


@contextmanager
def nginx() -> Iterator[str]:
    """A fixed reply: the least that an HTTP server can do with a request."""
    port = _free_port()
    with _scratch() as folder:
        (folder / "config").write_text(_NGINX.replace("ADDRESS", f"{_HOST}:{port}"))
        command: list[object] = ["/usr/sbin/nginx", "-p", folder, "-c", "config", "-e", "stderr"]
        with _running(command, folder, port, "/") as address:
            yield address


@contextmanager
def fastapi(workload: Workload) -> Iterator[str]:
    port = _free_port()
    command = [
        sys.executable,
        "-m",
        "uvicorn",
        "bench.peers.fastapi_app:app",
        "--host",
        _HOST,
        "--port",
        port,
    ]
    command += ["--loop", "uvloop", "--http", "httptools", "--no-access-log", "--timeout-keep-alive", 600]
    with _scratch(workload) as folder, _running(command, folder, port, "/openapi.json") as address:
        yield address


@contextmanager
def mlserver(workload: Workload) -> Iterator[str]:
    """In one process and without metrics or its access log, which is fastest on one core."""
    port = _free_port()
    settings = {"host": _HOST, "http_port": port, "grpc_port": _free_port(), "metrics_endpoint": None}
    model = {"name": workload.name, "implementation": "bench.peers.mlserver_runtime.Runtime"}
    with _scratch(workload) as folder:
        (folder / "settings.json").write_text(json.dumps(settings | {"debug": False, "parallel_workers": 0}))
        (folder / "model-settings.json").write_text(json.dumps(model))
        command: list[object] = [_ENVIRONMENT / "bin/mlserver", "start", folder]
        with _running(command, folder, port, f"/v2/models/{workload.name}/ready") as address:
            yield address


@contextmanager
def triton(workload: Workload) -> Iterator[str]:
    """With its dynamic batcher, for a model of float tensors."""
    packages = next(_ENVIRONMENT.glob("lib/python*/site-packages"))
    home, python = packages / "pytriton/tritonserver", packages.parent.name.removeprefix("python")
    stub = "triton_python_backend_stub"
    shutil.copy(home / "python_backend_stubs" / python / stub, home / "backends/python" / stub)

    config = [f'backend: "python" max_batch_size: {workload.connections} dynamic_batching {{}}']
    inputs = workload.requests[0]
    for kind, tensors in (("input", inputs), ("output", Oracle(workload.model)(inputs))):
        for name, tensor in tensors.items():
            config.append(f'{kind} {{ name: "{name}" data_type: TYPE_FP32 dims: {list(tensor.shape[1:])} }}')

    port = _free_port()
    command = [home / "bin/tritonserver", "--model-repository=models", f"--backend-directory={home}/backends"]
    command += [
        f"--http-address={_HOST}",
        f"--http-port={port}",
        "--allow-grpc=false",
        "--allow-metrics=false",
    ]
    with _scratch(workload) as folder:
        version = folder / "models" / workload.name / "1"
        version.mkdir(parents=True)
        version.with_name("config.pbtxt").write_text("\n".join(config))
        (version / "model.py").write_text(  # the backend takes no notice of PYTHONPATH
            f"import sys\nsys.path[:0] = {[str(ROOT), str(packages)]}\n"
            "from bench.peers.triton_model import TritonPythonModel\n"
        )
        with _running(command, folder, port, "/v2/health/ready") as address:
            yield address
