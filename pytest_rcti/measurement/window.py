"""Measurement windows: the readings around consecutive calls of a target."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from ..meters import synchronization
from ..meters.base import BaseMeter
from ..meters.clocks import get_wall_seconds

# A reading is off by up to one period of its counter, which this limits to a tenth of a window.
MIN_COUNTER_PERIODS = 10
# One period for the work to reach the counter, and two more updates to show its idle slope.
SETTLING_PERIODS = 3.3
_READINGS_PER_PERIOD = 10

type Reading = Mapping[str, float]  # joules by device
type _TimedReadings = Sequence[tuple[float, Reading]]


class Window(NamedTuple):
    energy_deltas: Reading
    seconds: float
    call_count: int
    is_contiguous: bool = False  # It starts at the reading that ended the previous window.
    item_count: float | None = None  # of all its calls, if `rcti.items` is a callable

    @property
    def items_per_call(self) -> float:
        return (self.item_count or 0) / self.call_count

    def compute_joules_per_call(self, meter: BaseMeter) -> float:
        deltas = self.energy_deltas.items()
        joules = sum(delta for device, delta in deltas if meter.includes_device(device))
        return joules / self.call_count

    def compute_cost_per_call(self, meter: BaseMeter) -> float:
        """Return joules, or seconds if the meter's counter is too coarse for one short window."""
        if meter.resolution:
            return self.seconds / self.call_count
        return self.compute_joules_per_call(meter)


def compute_energy_deltas(before: Reading, after: Reading) -> Reading:
    devices = before.keys() | after.keys()
    return {device: after.get(device, math.nan) - before.get(device, 0.0) for device in devices}


def measure_window(meter: BaseMeter, run: Callable[[], object], call_count: int = 1) -> Window:
    synchronization.synchronize()
    before, start = meter.read(), get_wall_seconds()
    synchronization.synchronize(run())
    seconds = get_wall_seconds() - start
    return Window(compute_energy_deltas(before, meter.read()), seconds, call_count)


def measure_settled_window(meter: BaseMeter, run: Callable[[], object], call_count: int) -> Window:
    """Measure with a counter that updates slowly.

    While idle it rises linearly. Extrapolating that line gives its true value at both edges, so
    neither the rounding of an update nor another test's work enters the window.
    """
    synchronization.synchronize()
    idle_before = _read_while_idle(meter)
    before, start = meter.read(), get_wall_seconds()
    synchronization.synchronize(run())
    end, after = get_wall_seconds(), meter.read()
    idle_after = _read_while_idle(meter)
    deltas = dict(compute_energy_deltas(before, after))
    for device, joules in deltas.items():
        if (device in meter.counter_devices or not meter.counter_devices) and math.isfinite(joules):
            start_joules = _extrapolate(idle_before, device, start)
            deltas[device] = _extrapolate(idle_after, device, end) - start_joules
    return Window(deltas, end - start, call_count)


def find_reading_error(window: Window, meter: BaseMeter) -> str | None:
    for device, joules in window.energy_deltas.items():
        if meter.includes_device(device) and not 0 <= joules < math.inf:
            return f"{device} read {joules:.3g} J in a round: it failed or was reset"
    return None


def _read_while_idle(meter: BaseMeter) -> _TimedReadings:
    deadline = get_wall_seconds() + SETTLING_PERIODS * meter.resolution
    time.sleep(meter.resolution)
    readings: list[tuple[float, Reading]] = []
    while not readings or readings[-1][0] < deadline:
        reading = meter.read()
        readings.append((get_wall_seconds(), reading))
        time.sleep(meter.resolution / _READINGS_PER_PERIOD)
    return readings


def _extrapolate(readings: _TimedReadings, device: str, timestamp: float) -> float:
    values = [(read_at, reading.get(device, math.nan)) for read_at, reading in readings]
    if not math.isfinite(sum(joules for _, joules in values)):
        return math.nan
    updates = [
        ((previous_time + next_time) / 2, next_joules)
        for (previous_time, previous_joules), (next_time, next_joules) in pairwise(values)
        if next_joules != previous_joules
    ]
    if len(updates) < 2:
        return values[-1][1]
    (first_time, first_joules), (last_time, last_joules) = updates[0], updates[-1]
    watts = (last_joules - first_joules) / (last_time - first_time)
    # From the nearer update, because the slope is the least certain part.
    nearest_time, nearest_joules = updates[0] if timestamp < first_time else updates[-1]
    return nearest_joules + watts * (timestamp - nearest_time)
