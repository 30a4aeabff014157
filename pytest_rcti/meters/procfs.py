"""Reading Linux's /proc and /sys while a test has replaced `open`, `os` or `pathlib`.

pyfakefs and mocks patch those names, and leave the `posix` module beneath them alone.
"""

import posix
from collections import defaultdict
from contextlib import suppress
from os import PathLike
from typing import NamedTuple

_CHUNK_BYTES = 2**16


class ProcessStatus(NamedTuple):
    pid: int
    parent_pid: int
    start_ticks: int  # distinguishes two processes that had the same pid
    reaped_seconds: float  # the CPU time of its finished children


def read_file(path: str | PathLike[str]) -> bytes:
    descriptor = posix.open(path, posix.O_RDONLY)
    try:
        return b"".join(iter(lambda: posix.read(descriptor, _CHUNK_BYTES), b""))
    finally:
        posix.close(descriptor)


def list_descendants() -> list[ProcessStatus]:
    """Return the status of each living descendant of this process."""
    children = defaultdict(list)
    for name in filter(str.isdigit, posix.listdir("/proc")):
        with suppress(OSError):  # It has exited.
            status = _read_status(int(name))
            children[status.parent_pid].append(status)
    descendants = children.pop(posix.getpid(), [])
    for status in descendants:
        descendants.extend(children.pop(status.pid, ()))
    return descendants


def _read_status(pid: int) -> ProcessStatus:
    # The fields of proc_pid_stat(5), from the third. The name before them can contain spaces.
    fields = read_file(f"/proc/{pid}/stat").rpartition(b")")[2].split()
    reaped_seconds = (int(fields[13]) + int(fields[14])) / posix.sysconf("SC_CLK_TCK")
    return ProcessStatus(pid, int(fields[1]), int(fields[19]), reaped_seconds)
