"""Detecting work that happens in a process which the CPU-time estimate cannot see."""

import sys
from contextlib import suppress
from functools import cache

from ..meters.base import BaseMeter
from ..meters.processor import estimate_watts_per_thread, get_processor

if sys.platform == "linux":
    from ..meters.procfs import read_file

_MIN_UTILIZATION = 0.15
_MIN_SECONDS = 0.005


def read_run_queue_seconds() -> float:
    """Return how long this thread has waited for a core so far. Only Linux reports it."""
    if sys.platform == "linux":
        with suppress(OSError):
            return int(read_file("/proc/thread-self/schedstat").split()[1]) / 1e9
    return 0.0


def describe_idle_work(
    meter: BaseMeter,
    joules: float,
    seconds: float,
    run_queue_seconds: float = 0,
    min_utilization: float = _MIN_UTILIZATION,
) -> str | None:
    """Return the cause and the remedy if the work neither used a core nor waited for one."""
    if not meter.is_cpu_time or seconds < _MIN_SECONDS:
        return None
    utilization = joules / _get_watts_per_thread() / seconds
    if utilization + run_queue_seconds / seconds >= min_utilization:
        return None
    return (
        f"it used the CPU for only {utilization:.1%} of its time, so its work happens where the "
        "cpu-time estimate cannot see it, such as in a server that pytest did not start. Start "
        "that server from a fixture, or use a meter of the whole machine (--rcti-meter=rapl)"
    )


@cache
def _get_watts_per_thread() -> float:
    return estimate_watts_per_thread(get_processor())
