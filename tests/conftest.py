import socket
from importlib.util import find_spec

# pytester unloads the modules that an inner run imports, and these cannot be imported twice.
import filelock  # noqa: F401
import numpy.fft  # noqa: F401
import psutil  # noqa: F401
import pytest
from hypothesis import settings

from .helpers import Suite

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

collect_ignore = [
    directory
    for directory, module in (("attacks", "torch"), ("certify", "torch"), ("workloads", "art"))
    if not find_spec(module)
]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def fail_connection(*args, **kwargs):
        pytest.fail("a test tried to open a network connection")

    monkeypatch.setattr(socket.socket, "connect", fail_connection)
    monkeypatch.setattr(socket, "getaddrinfo", fail_connection)


@pytest.fixture
def suite(pytester, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setenv("PYTEST_ADDOPTS", "-p pytest_benchmark.plugin -p pytest_rcti.plugin")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)
    monkeypatch.setenv("COLUMNS", "200")
    return Suite(pytester)
