import multiprocessing
import socket
from contextlib import ExitStack, closing

import joblib  # noqa: F401  # Importing it registers more start methods.
import pytest

from pytest_rcti.meters import rapl
from pytest_rcti.meters.factory import create_meter

from .fakes import FakeGpu, FakeNvml


@pytest.fixture
def nvml(monkeypatch, tmp_path):
    """Simulate a machine with three GPUs and no RAPL."""
    monkeypatch.setattr(rapl, "POWERCAP", tmp_path)
    fake = FakeNvml(FakeGpu(), FakeGpu(), FakeGpu()).install(monkeypatch)
    yield fake
    assert fake.session_count == 0


@pytest.fixture
def open_meter(nvml):
    with ExitStack() as stack:
        yield lambda name="auto": stack.enter_context(closing(create_meter(name)))


@pytest.fixture(params=multiprocessing.get_all_start_methods())
def processes(request, monkeypatch, no_network):
    """Return a context for each start method. A fork server needs its Unix socket allowed."""
    reject_connection = socket.socket.connect

    def connect(self, address):
        is_unix_socket = self.family == socket.AF_UNIX
        return (
            super(socket.socket, self).connect(address)
            if is_unix_socket
            else reject_connection(self, address)
        )

    if request.param == "forkserver":
        monkeypatch.setattr(socket.socket, "connect", connect)
    return multiprocessing.get_context(request.param)
