"""What the tests of `max_memory` share."""

import re
from pathlib import Path

MIB = 1 << 20


class Watched:
    """A server whose peak resident memory is held against its level when this was made."""

    def __init__(self, server, limit):
        self.server, self.limit = server, limit
        self.idle = server.resident_bytes()
        self.forget_peak()

    def forget_peak(self):
        Path(f"/proc/{self.server.process.pid}/clear_refs").write_text("5")

    def peak(self):
        return self.server.resident_bytes("VmHWM") - self.idle

    def assert_within_limit(self):
        peak = self.peak()
        assert peak <= 1.1 * self.limit, f"{peak / MIB:.1f} MiB above idle, with {self.limit / MIB} allowed"


def work_bytes(server):
    return int(re.search(rb"^batchd_work_memory_bytes (\d+)", server.client.get("/metrics").body, re.M)[1])
