"""Plays systemd's part towards batchd."""

import select
import socket
import subprocess
import sys

from tools.harness.client import TIMEOUT_SECONDS
from tools.harness.server import BATCHD

# Run as `python -c LAUNCH DESCRIPTORS COMMAND...`, since only the child knows its process id.
LAUNCH = """
import fcntl, os, sys
spares = [fcntl.fcntl(int(fd), fcntl.F_DUPFD_CLOEXEC, 500) for fd in sys.argv[1].split()]
for fd in sys.argv[1].split():
    os.close(int(fd))
for place, fd in enumerate(spares, 3):
    os.dup2(fd, place)
own = {"LISTEN_FDS": str(len(spares)), "LISTEN_PID": str(os.getpid()), "WATCHDOG_PID": str(os.getpid())}
os.execve(sys.argv[2], sys.argv[2:], os.environ | own)
"""


def listening(path=None):
    """A Unix socket at `path`, or a TCP one on a free loopback port."""
    if path:
        return socket.create_server(str(path), family=socket.AF_UNIX)
    return socket.create_server(("127.0.0.1", 0))


def address_of(listener):
    name = listener.getsockname()
    return f"unix:{name}" if listener.family == socket.AF_UNIX else f"{name[0]}:{name[1]}"


class Supervised:
    """`batchd serve`, just started, with a notify socket and the `sockets` passed to it."""

    def __init__(self, folder, *arguments, sockets=(), **environment):
        self.log_path = folder / "log"
        self.notices = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.notices.bind("")
        self.notices.settimeout(TIMEOUT_SECONDS)
        descriptors = [each.fileno() for each in sockets]
        environment["NOTIFY_SOCKET"] = "@" + self.notices.getsockname()[1:].decode()
        variables = [f"{name}={value}" for name, value in environment.items()]
        launch = [sys.executable, "-Sc", LAUNCH, " ".join(map(str, descriptors))]
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*launch, "/usr/bin/env", *variables, BATCHD, "serve", *map(str, arguments)],
                pass_fds=descriptors,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.notices.close()
        assert "Sanitizer" not in self.log, self.log

    @property
    def log(self):
        return self.log_path.read_text()

    def notice(self):
        return dict(line.split("=", 1) for line in self.notices.recv(65536).decode().split("\n"))

    def wait_for(self, field):
        """The next notice that has it."""
        while field not in (notice := self.notice()):
            continue
        return notice

    def is_silent_for(self, seconds):
        return not select.select([self.notices], [], [], seconds)[0]

    def stop(self):
        self.process.terminate()
        self.wait_for("STOPPING")
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.log
