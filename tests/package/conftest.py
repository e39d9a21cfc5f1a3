"""These tests take the package that `./dev deb` left. `./dev test-package` and `./dev test-systemd` run them."""

import pytest

from tools.harness import ROOT


@pytest.fixture(scope="session")
def deb():
    (path,) = ROOT.glob("batchd_*.deb")
    return path
