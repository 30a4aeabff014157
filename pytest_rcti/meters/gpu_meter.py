"""The energy of GPUs, from their energy counters or else from sampled power."""

from collections.abc import Mapping
from typing import Protocol

from .base import BaseMeter
from .counters import SAMPLE_INTERVAL_SECONDS, EnergyCounter, PowerIntegrator, Sensor
from .cpu_clock import exclude_overhead
from .polling import PollingMeter

RESOLUTION = 0.1  # Seconds between updates of NVML's energy and power values, assumed for others.

_POWER_AVERAGING_SECONDS = 1.0
_PROBE_ATTEMPT_COUNT = 3


class GpuSensors(Protocol):
    """A GPU of any vendor, with the semantics of `nvml_driver.GpuDevice`."""

    name: str
    model: str
    uuid: str

    def read_joules(self) -> float | None: ...
    def read_instant_watts(self) -> float | None: ...
    def read_watts(self) -> float | None: ...
    def may_average_power(self) -> bool: ...


class GpuMeter(PollingMeter):
    """Reads one GPU."""

    resolution = RESOLUTION
    is_sampled = False


class MultiGpuMeter[Gpu: GpuSensors](BaseMeter):
    """Reads several GPUs as one meter called `name`."""

    is_gpu_only = True

    def __init__(self, name: str, meters: Mapping[Gpu, GpuMeter]) -> None:
        self.name = name
        self._set_meters(meters)

    def read(self) -> Mapping[str, float]:
        with exclude_overhead():
            return {gpu.name: meter.read()[gpu.name] for gpu, meter in self._meters.items()}

    def includes_device(self, device: str) -> bool:
        return device in self.counter_devices

    def close(self) -> None:
        for meter in self._meters.values():
            meter.close()

    def _set_meters(self, meters: Mapping[Gpu, GpuMeter]) -> None:
        self._meters = {gpu: meters[gpu] for gpu in sorted(meters, key=lambda gpu: gpu.name)}
        is_sampled = any(meter.is_sampled for meter in meters.values())
        self.method = "sampled GPU power" if is_sampled else "GPU energy counters"
        self.resolution = max((meter.resolution for meter in meters.values()), default=RESOLUTION)
        self.counter_devices = [gpu.name for gpu in self._meters]
        self.gpu_models = [gpu.model for gpu in self._meters]
        self.exclusive_resources = [gpu.uuid for gpu in self._meters]


def create_gpu_meter(gpu: GpuSensors) -> GpuMeter | None:
    """Return a meter on the most accurate sensor of `gpu`, or None if it has no sensor."""
    if (joules := _probe_sensor(gpu.read_joules)) is not None:
        return GpuMeter({gpu.name: EnergyCounter(gpu.read_joules, joules)}, None)
    for sensor in (gpu.read_instant_watts, gpu.read_watts):
        if (watts := _probe_sensor(sensor)) is not None:
            meter = GpuMeter({gpu.name: PowerIntegrator(sensor, watts)}, SAMPLE_INTERVAL_SECONDS)
            meter.is_sampled = True
            if sensor == gpu.read_watts and gpu.may_average_power():
                meter.resolution = _POWER_AVERAGING_SECONDS
            return meter
    return None


def _probe_sensor(sensor: Sensor) -> float | None:
    """Return the first valid reading, so that a transient failure does not disable `sensor`."""
    readings = (sensor() for _ in range(_PROBE_ATTEMPT_COUNT))
    return next((reading for reading in readings if reading is not None), None)
