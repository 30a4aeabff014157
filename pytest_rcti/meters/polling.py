"""A meter that accumulates its devices' energy deltas, optionally from a background thread."""

import math
import threading
from collections.abc import Mapping
from typing import Protocol

from .base import BaseMeter


class Counter(Protocol):
    """The energy source of one device."""

    def read_delta(self) -> float | None:
        """Return the joules since the previous call, or None if they are unknown."""


class PollingMeter(BaseMeter):
    """Accumulates the energy of several counters.

    Args:
        counters: The counters, by device name.
        poll_seconds: The interval between background readings, or None to start no thread.
    """

    def __init__(self, counters: Mapping[str, Counter], poll_seconds: float | None) -> None:
        self.counter_devices = list(counters)
        self._counters = counters
        self._total_joules = dict.fromkeys(counters, 0.0)
        self._failed_devices: set[str] = set()
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._thread = None
        if poll_seconds is not None:
            self._thread = threading.Thread(target=self._poll, args=[poll_seconds], daemon=True)
            self._thread.start()

    def read(self) -> Mapping[str, float]:
        """Return the cumulative joules by device.

        After an unknown delta, the device reads NaN once, which invalidates the current window.
        """
        with self._lock:
            self._accumulate_deltas()
            failed_devices, self._failed_devices = self._failed_devices, set()
            return self._total_joules | dict.fromkeys(failed_devices, math.nan)

    def includes_device(self, device: str) -> bool:
        return device in self._counters

    def close(self) -> None:
        self._closed.set()
        if self._thread:
            self._thread.join()

    def _accumulate_deltas(self) -> None:
        for device, counter in self._counters.items():
            joules = counter.read_delta()
            if joules is None:
                self._failed_devices.add(device)
            else:
                self._total_joules[device] += joules

    def _poll(self, poll_seconds: float) -> None:
        while not self._closed.wait(poll_seconds):
            with self._lock:
                self._accumulate_deltas()
