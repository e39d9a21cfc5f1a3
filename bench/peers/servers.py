"""nginx with a fixed reply: the least that an HTTP server can do with a request."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bench.measure import SERVER_CORE, on_cores

_CONFIG = """
daemon off; master_process off; pid pid; error_log stderr; events {}
http {
    access_log off; keepalive_requests 1000000000;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; scgi_temp_path .; uwsgi_temp_path .;
    server { listen ADDRESS; return 200 '{"outputs":[]}'; }
}
"""


@contextmanager
def nginx() -> Iterator[str]:
    """Runs one process on the server's core, and yields its loopback address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    with tempfile.TemporaryDirectory(prefix="nginx-") as folder:
        (Path(folder) / "config").write_text(_CONFIG.replace("ADDRESS", f"{host}:{port}"))
        command = [*on_cores(SERVER_CORE), "/usr/sbin/nginx", "-p", folder, "-c", "config", "-e", "stderr"]
        with subprocess.Popen(command) as process:
            try:
                while not (Path(folder) / "pid").exists():  # it is written once the port is open
                    assert process.poll() is None, "nginx did not start"
                    time.sleep(0.01)
                yield f"{host}:{port}"
            finally:
                process.terminate()
