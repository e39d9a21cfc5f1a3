"""Fixtures of the black-box tests. tools/harness has the server, the client and the comparisons."""

import os
import subprocess
from contextlib import ExitStack

import pytest

from support import SUPPORT
from tools.harness import Server, Suite, hub

# Many tests count on the order of different connections' requests, which only one loop keeps.
os.environ.setdefault("BATCHD_LOOPS", "1")


def pytest_generate_tests(metafunc):
    """A test that takes `case` runs once for each of its module's CASES."""
    marked = any("case" in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))
    if "case" in metafunc.fixturenames and not marked:
        metafunc.parametrize("case", metafunc.module.CASES, ids=lambda case: case.name)


@pytest.fixture(scope="module")
def suite(request):
    """One server for all of the module's CASES."""
    with Suite(request.module.CASES) as server:
        yield server


@pytest.fixture(scope="module")
def one_loop():
    """For a module that needs it even in a run with more."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHD_LOOPS", "1")
        yield


@pytest.fixture
def serve():
    """Starts servers, with the arguments of Server, that must stop cleanly when the test ends."""
    with ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


@pytest.fixture(scope="session")
def minilm():
    """The path of all-MiniLM-L6-v2."""
    return hub.minilm()


@pytest.fixture(scope="session")
def stall_library(tmp_path_factory):
    """stall.c, built for LD_PRELOAD."""
    library = tmp_path_factory.mktemp("stall") / "stall.so"
    source = SUPPORT / "stall.c"
    subprocess.run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, source], check=True)
    return library
