"""The CPU seconds of this process and of all its descendants."""

import os
import sys
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple

from .clocks import get_process_seconds, get_thread_seconds

if TYPE_CHECKING:
    import psutil

if sys.platform != "win32":
    import resource
if sys.platform == "linux":
    from . import procfs

# Windows updates CPU time at each tick of its scheduler.
RESOLUTION = 1 / 64 if sys.platform == "win32" else 0.0


class _CpuUsage(NamedTuple):
    process_seconds: float
    reaped_seconds: float  # of its finished children


_NO_USAGE = _CpuUsage(0, 0)
_overhead_seconds = 0.0


@contextmanager
def exclude_overhead() -> Iterator[None]:
    """Exclude a meter's own work, where it takes milliseconds. No clock may be read inside."""
    global _overhead_seconds
    start = get_thread_seconds()
    try:
        yield
    finally:
        _overhead_seconds += get_thread_seconds() - start


class CpuClock:
    def __init__(self) -> None:
        self._living: dict[Hashable, _CpuUsage] = {}
        self._reaped_seconds = _read_reaped_seconds()
        self._descendant_seconds = 0.0

    def read_seconds(self) -> float:
        living = {}
        if may_have_children():
            with exclude_overhead():
                living = _read_descendant_usage()
        reaped_seconds = _read_reaped_seconds()
        if living or self._living or reaped_seconds != self._reaped_seconds:
            self._add_descendants(living, reaped_seconds)
        return get_process_seconds() - _overhead_seconds + self._descendant_seconds

    def _add_descendants(self, living: dict[Hashable, _CpuUsage], reaped_seconds: float) -> None:
        newly_reaped = reaped_seconds - self._reaped_seconds
        for process, usage in living.items():
            previous = self._living.pop(process, _NO_USAGE)
            self._descendant_seconds += usage.process_seconds - previous.process_seconds
            newly_reaped += usage.reaped_seconds - previous.reaped_seconds
        # A reaped process's total moves to its parent, and part of it has been counted already.
        counted = sum(sum(usage) for usage in self._living.values())
        self._descendant_seconds += max(newly_reaped - counted, 0)
        self._living, self._reaped_seconds = living, reaped_seconds


def may_have_children() -> bool:
    if hasattr(os, "waitid"):
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
    return True


def list_descendant_processes() -> "list[psutil.Process]":
    if not may_have_children():
        return []
    import psutil

    try:
        return psutil.Process().children(recursive=True)
    except (psutil.Error, OSError):  # A test has replaced the file system.
        return []


def _read_reaped_seconds() -> float:
    if sys.platform == "win32":
        return 0.0
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _read_descendant_usage() -> dict[Hashable, _CpuUsage]:
    usage: dict[Hashable, _CpuUsage] = {}
    if sys.platform == "linux":
        for status in procfs.list_descendants():
            with suppress(OSError):
                # The clock that clock_getcpuclockid(3) names. /proc counts in steps of 10 ms.
                seconds = time.clock_gettime(~status.pid << 3 | 2)
                usage[status.pid, status.start_ticks] = _CpuUsage(seconds, status.reaped_seconds)
    else:
        import psutil

        for process in list_descendant_processes():
            with suppress(psutil.Error, OSError):
                times = process.cpu_times()
                reaped_seconds = times.children_user + times.children_system
                usage[process] = _CpuUsage(times.user + times.system, reaped_seconds)
    return usage
