"""The drop-in for GPUs, read as text: its effect needs an NVIDIA driver."""

import re

from tools.harness.server import ROOT


def values_of(key, unit):
    return re.findall(rf"^{key}=(.*)$", (ROOT / "systemd" / unit).read_text(), re.MULTILINE)


def test_the_commands_before_batchd_may_make_device_files_and_batchd_may_not():
    assert {command[:2] for command in values_of("ExecStartPre", "gpu.conf")} == {"-+"}
    assert [rule.split()[1] for rule in values_of("DeviceAllow", "gpu.conf")] == ["rwm"]
    assert values_of("CapabilityBoundingSet", "batchd.service") == [""]
    assert not values_of("CapabilityBoundingSet", "gpu.conf")
