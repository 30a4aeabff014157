"""Helpers for the tests of process snapshots."""

import sys
import time

import psutil
import pytest

if sys.platform == "linux":
    from pytest_rcti.measurement.snapshot.sandbox import is_landlock_available

requires_snapshots = pytest.mark.skipif(
    sys.platform != "linux" or not is_landlock_available(), reason="snapshots need Landlock"
)


def list_processes_in(directory):
    """Return the living processes, other than this one, whose working directory is `directory`."""
    return [
        process
        for process in psutil.process_iter(["cwd"])
        if process.info["cwd"] == str(directory) and process != psutil.Process()
    ]


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
