"""Measurements of a meter's read time, update period, idle power and linearity."""

import math
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from statistics import median

from ..base import BaseMeter
from ..clocks import get_wall_seconds
from .workloads import Workload

_TIMED_READ_COUNT = 21
_PERIODS_PER_WINDOW = 10
_MIN_WINDOW_SECONDS = 0.02
_MIN_INTERLEAVING_SECONDS = 3.0
_MAX_INTERLEAVING_SECONDS = 12.0
_MIN_PAIR_COUNT = 15


def measure_read_seconds(meter: BaseMeter) -> float:
    """Return the median duration of `meter.read()`."""
    return median(_time_call(meter.read) for _ in range(_TIMED_READ_COUNT))


def measure_update_periods(meter: BaseMeter) -> dict[str, float]:
    """Return the seconds between updates of each counter device.

    A period is 0 if every reading differs, and infinite if fewer than two updates occur.
    """
    update_times: dict[str, list[float]] = {device: [] for device in meter.counter_devices}
    deadline = get_wall_seconds() + _get_idle_seconds(meter)
    previous_reading, reading_count = meter.read(), 0
    while update_times and get_wall_seconds() < deadline:
        reading, reading_time = meter.read(), get_wall_seconds()
        for device, times in update_times.items():
            if reading[device] > previous_reading[device]:
                times.append(reading_time)
        previous_reading, reading_count = reading, reading_count + 1
    return {device: _compute_period(times, reading_count) for device, times in update_times.items()}


def measure_idle_watts(meter: BaseMeter) -> dict[str, float]:
    """Return the mean power of each device while this process sleeps."""
    before, start_time = meter.read(), get_wall_seconds()
    time.sleep(_get_idle_seconds(meter))
    after, seconds = meter.read(), get_wall_seconds() - start_time
    return {device: (after[device] - before[device]) / seconds for device in after}


def calibrate_iteration_count(workload: Workload, target_seconds: float) -> int:
    """Return the iteration count for which `workload` runs for about `target_seconds`."""
    workload(1)  # The first call may initialize a library.
    iteration_count = 1
    while (seconds := _time_call(partial(workload, iteration_count))) < min(target_seconds, 0.2):
        iteration_count *= 2
    return math.ceil(iteration_count * target_seconds / seconds)


def measure_doubling_ratio(meter: BaseMeter, workload: Workload) -> float:
    """Return the median energy ratio of 2n to n iterations, or NaN if a reading is invalid.

    The two sizes are interleaved, so that changes in machine speed affect both.
    """
    window_seconds = max(_MIN_WINDOW_SECONDS, _PERIODS_PER_WINDOW * meter.resolution)
    iteration_count = calibrate_iteration_count(workload, window_seconds)

    def measure_joules(multiplier: int) -> float:
        before = sum(meter.read().values())
        workload(multiplier * iteration_count)
        return sum(meter.read().values()) - before

    # Warm up, so that a lagging counter starts at the workload's power and not at idle power.
    workload(math.ceil(iteration_count * 2 / _PERIODS_PER_WINDOW))
    ratios: list[float] = []
    start_time = get_wall_seconds()
    while _needs_more_pairs(len(ratios), get_wall_seconds() - start_time):
        multipliers = (2, 1) if len(ratios) % 2 else (1, 2)
        joules = {multiplier: measure_joules(multiplier) for multiplier in multipliers}
        if not (joules[1] >= 0 and joules[2] >= 0):
            return math.nan
        ratios.append(joules[2] / joules[1] if joules[1] else math.inf)
    return median(ratios)


def _needs_more_pairs(pair_count: int, elapsed_seconds: float) -> bool:
    is_below_minimum = pair_count < _MIN_PAIR_COUNT or elapsed_seconds < _MIN_INTERLEAVING_SECONDS
    return is_below_minimum and elapsed_seconds < _MAX_INTERLEAVING_SECONDS


def _compute_period(update_times: list[float], reading_count: int) -> float:
    if len(update_times) < 2:
        return math.inf
    if len(update_times) == reading_count:
        return 0.0
    return median(end - start for start, end in pairwise(update_times))


def _get_idle_seconds(meter: BaseMeter) -> float:
    return min(max(0.5, 2 * _PERIODS_PER_WINDOW * meter.resolution), 2.0)


def _time_call(function: Callable[[], object]) -> float:
    start_time = get_wall_seconds()
    function()
    return get_wall_seconds() - start_time
