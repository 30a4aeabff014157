"""Python subprocesses, timing, and background CPU load."""

import os
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

PLUGIN_ARGS = ["-p", "pytest_benchmark.plugin", "-p", "pytest_rcti.plugin"]
# Bytecode is enabled because an installed peer has it and a checkout may not.
_ISOLATED_ENV = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": ""}
_CONSTANT_LOAD = "while True: pass"
_BURSTY_LOAD = """
import random, time
while True:
    end = time.monotonic() + random.uniform(0.1, 1.5)
    while time.monotonic() < end: pass
    time.sleep(random.uniform(0.1, 1.5))
"""


def run_python(directory, *arguments):
    """Run Python in `directory` with pytest's plugin autoloading disabled; return its stdout."""
    process = subprocess.run(
        [sys.executable, *arguments],
        cwd=directory,
        env=os.environ | _ISOLATED_ENV,
        capture_output=True,
        text=True,
        check=False,
    )
    assert process.returncode == 0, process.stdout[-2000:] + process.stderr[-2000:]
    return process.stdout


def measure_seconds(function, *arguments):
    """Return the wall time of `function(*arguments)`."""
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


@contextmanager
def run_background_load(process_count, in_bursts=False):
    """Run `process_count` CPU-bound processes for the duration of the block."""
    command = [sys.executable, "-c", _BURSTY_LOAD if in_bursts else _CONSTANT_LOAD]
    with ExitStack() as stack:
        for _ in range(process_count):
            process = stack.enter_context(subprocess.Popen(command))
            stack.callback(process.kill)
        yield
