"""The estimate for machines without counters: CPU seconds times watts a thread."""

from collections.abc import Mapping

from . import cpu_clock
from .base import BaseMeter
from .processor import estimate_watts_per_thread, get_processor


class CpuTimeMeter(BaseMeter):
    name = "cpu-time"
    measured = False
    is_cpu_time = uses_cpu_time = True
    resolution = cpu_clock.RESOLUTION

    def __init__(self) -> None:
        self._watts = estimate_watts_per_thread(get_processor())
        self._clock = cpu_clock.CpuClock()
        self.method = f"CPU seconds at {self._watts:.3g} W a thread"

    def read(self) -> Mapping[str, float]:
        return {"cpu": self._clock.read_seconds() * self._watts}

    def includes_device(self, device: str) -> bool:
        return device == "cpu"
