"""Energy per call, from the windows around a test's timed rounds."""

import math
from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import Any

from ..comparison.statistics import Estimate, compute_half_width
from ..formatting import compute_co2_grams, format_energy
from ..meters.base import BaseMeter
from ..models import Device
from .items import adjust_to_item_count
from .window import MIN_COUNTER_PERIODS, Window, find_reading_error

# Adjacent rounds share their noise, so the interval comes from the means of this many blocks.
_BLOCK_COUNT = 10
_COLD_START_FACTOR = 1.5


class Rounds:
    """A test's timed rounds, attributed to the devices of `meter`.

    The methods require that `error_message` is None.
    """

    def __init__(self, windows: Sequence[Window], meter: BaseMeter) -> None:
        self._windows, self._meter = windows, meter
        self._seconds = sum(window.seconds for window in windows)
        self._segment_count = sum(not window.is_contiguous for window in windows)
        self._joules = [window.compute_joules_per_call(meter) for window in windows]
        self.error_message = self._find_error()
        self._excluded_count = int(not self.error_message and self._has_cold_start())

    def estimate_joules_per_call(self) -> Estimate:
        joules = self._joules[self._excluded_count :]
        if mean_items := self.compute_items_per_call():
            items = [window.items_per_call for window in self._windows[self._excluded_count :]]
            joules = adjust_to_item_count(joules, items, mean_items)
        mean = fmean(joules)
        if len(joules) == 1:
            return Estimate.exact(mean)
        half_width = compute_half_width(compute_block_means(joules, _BLOCK_COUNT))
        return Estimate.from_half_width(mean, max(half_width, mean * self._compute_counter_error()))

    def compute_items_per_call(self) -> float | None:
        """Return the mean count of a callable `rcti.items`, or None without one."""
        windows = self._windows[self._excluded_count :]
        if windows[0].item_count is None:
            return None
        return fmean(window.items_per_call for window in windows)

    def build_fields(self, grams_per_kwh: float) -> dict[str, Any]:
        """Return the energy fields of a `Measurement`."""
        joules, windows = self.estimate_joules_per_call(), self._windows[self._excluded_count :]
        call_count = sum(window.call_count for window in windows)
        return {
            "joules": joules.value,
            "co2_grams": compute_co2_grams(joules.value, grams_per_kwh),
            "joules_interval": joules.to_interval() if len(windows) > 1 else None,
            "seconds": sum(window.seconds for window in windows) / call_count,
            "rounds": len(windows),
            "calls": call_count,
            "devices": tuple(
                Device(name, _sum_joules(windows, name) / call_count, self._meter.is_measured(name))
                for name in sorted(filter(self._meter.includes_device, windows[-1].energy_deltas))
            ),
        }

    def list_notes(self) -> list[str]:
        if not self._excluded_count:
            return []
        return [f"its first round, of {format_energy(self._joules[0])}, is excluded as a warm-up"]

    def _compute_counter_error(self) -> float:
        """Return the relative rounding error, which can repeat in every round and so not show."""
        resolution = self._meter.resolution
        return resolution and resolution * math.sqrt(self._segment_count) / self._seconds

    def _has_cold_start(self) -> bool:
        """Return whether the first round paid for imports or other start-up work."""
        first, *later = self._joules
        # A coarse counter can put a whole update in the first of several short rounds.
        is_resolved = self._windows[0].seconds >= MIN_COUNTER_PERIODS * self._meter.resolution
        return is_resolved and len(later) > 1 and first > _COLD_START_FACTOR * max(later) > 0

    def _find_error(self) -> str | None:
        meter = self._meter
        if not self._windows:
            return "no round was timed"
        for window in self._windows:
            if error_message := find_reading_error(window, meter):
                return error_message
        min_seconds = MIN_COUNTER_PERIODS * meter.resolution
        if (seconds := self._seconds / self._segment_count) < min_seconds:
            return (
                f"too short: {meter.name} needs {min_seconds:g} s of uninterrupted work, and got "
                f"{seconds:.2g} s. Use more rounds or iterations, or call rcti(f), which "
                "chooses them"
            )
        for device in meter.counter_devices:
            if not _sum_joules(self._windows, device):
                return f"{device} read 0 J"
        return None if any(self._joules) else f"{meter.name} read 0 J"


def compute_block_means(values: Sequence[float], max_block_count: int) -> list[float]:
    """Split `values` into consecutive blocks of nearly equal size, and return each one's mean."""
    block_count = min(len(values), max_block_count)
    edges = [len(values) * index // block_count for index in range(block_count + 1)]
    return [fmean(values[start:stop]) for start, stop in pairwise(edges)]


def _sum_joules(windows: Sequence[Window], device: str) -> float:
    return sum(window.energy_deltas.get(device, 0.0) for window in windows)
