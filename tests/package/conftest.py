"""Tests of what `./dev deb` left, run by `./dev test-package` and `./dev test-systemd`."""

import pytest

from tools.harness import ROOT


@pytest.fixture(scope="session")
def deb():
    (path,) = ROOT.glob("batchd_*.deb")
    return path
