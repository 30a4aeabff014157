"""The Linux interfaces that snapshots need and Python does not wrap.

This package calls `posix` in place of `os`, which a test may have patched or faked.
"""

import ctypes
import posix
import re
import select
import warnings
from contextlib import suppress
from typing import NamedTuple

from ...meters.procfs import read_file

_PIDFD_OPEN = 434  # the system call's number on every architecture
_OMP_PAUSE_HARD = 2

libc = ctypes.CDLL(None, use_errno=True)


class MemoryMapping(NamedTuple):
    start: int
    end: int
    permissions: str
    offset: int
    path: str


def call_libc(name: str, *arguments: object) -> int:
    """Call a C function with integers as longs. Raise OSError if it returns -1."""
    values = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = libc[name](*values)
    if result == -1:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"{name}: {posix.strerror(error_number)}")
    return result


def open_pidfd(pid: int) -> int:
    """Return a descriptor that becomes readable when the process has exited."""
    return call_libc("syscall", _PIDFD_OPEN, pid, 0)


def wait_until_readable(descriptor: int, timeout: float | None = None) -> bool:
    """Return whether `descriptor` had data or was at its end within `timeout` seconds."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(None if timeout is None else max(timeout, 0) * 1000))


def list_memory_mappings() -> list[MemoryMapping]:
    mappings = []
    for line in read_file("/proc/self/maps").decode(errors="surrogateescape").split("\n")[:-1]:
        addresses, permissions, offset, _, _, *path = line.split(maxsplit=5)
        start, end = (int(address, 16) for address in addresses.split("-"))
        mappings.append(MemoryMapping(start, end, permissions, int(offset, 16), "".join(path)))
    return mappings


def read_anonymous_bytes() -> int:
    """Return the memory of this process that a fork shares, and may later need a copy of."""
    return _read_field("/proc/self/status", "RssAnon:") * 1024


def check_memory() -> None:
    """Raise MemoryError unless a copy of this process fits in the available memory."""
    required_bytes = read_anonymous_bytes()
    available_bytes = _read_field("/proc/meminfo", "MemAvailable:") * 1024
    with suppress(OSError, ValueError):  # There is no container, or it has no limit.
        limit_bytes = int(read_file("/sys/fs/cgroup/memory.max"))
        used_bytes = _read_field("/sys/fs/cgroup/memory.stat", "anon")
        available_bytes = min(available_bytes, limit_bytes - used_bytes)
    if required_bytes > available_bytes:
        raise MemoryError(
            f"it needs up to {required_bytes / 1e9:.1f} GB of memory, and "
            f"{available_bytes / 1e9:.1f} GB is available"
        )


def _read_field(path: str, name: str) -> int:
    match = re.search(rf"^{name}\s+(\d+)", read_file(path).decode(errors="replace"), re.MULTILINE)
    if match is None:
        raise OSError(f"{path} has no field {name}")
    return int(match[1])


class Forker:
    """Forks a process that may have threads."""

    def __init__(self) -> None:
        # A fork of a process with libgomp threads hangs. Each package can bring its own copy.
        paths = {mapping.path for mapping in list_memory_mappings() if "/libgomp" in mapping.path}
        self._pause_functions = []
        for path in paths:
            with suppress(OSError, AttributeError):  # It was deleted, or predates OpenMP 5.
                library = ctypes.CDLL(path, posix.RTLD_NOLOAD)
                self._pause_functions.append(library.omp_pause_resource_all)

    def fork(self) -> int:
        for stop_openmp_threads in self._pause_functions:
            stop_openmp_threads(_OMP_PAUSE_HARD)
        with warnings.catch_warnings(action="ignore"):  # Python and JAX warn about threads.
            return posix.fork()
