"""Every test runs the kernels with bounds checks on, and with further compilation switched off."""

import os

os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")

import pytest

from solvers.runtime.compiler import compile_kernels
from tests.support.servers import running_server


@pytest.fixture(scope="session", autouse=True)
def _kernels():
    compile_kernels()


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real service on a loopback port."""
    with running_server(tmp_path_factory.mktemp("data")) as running:
        yield running


@pytest.fixture(scope="session")
def http(server):
    with server.client() as client:
        yield client
