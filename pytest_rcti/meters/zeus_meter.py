"""Meters for AMD GPUs, Apple silicon and Jetson, through the optional Zeus library.

Only Zeus' AMD and system-on-chip (SoC) interfaces are used. Its NVIDIA and CPU interfaces, and
therefore `ZeusMonitor`, connect to the Zeus daemon if a ZEUSD_* variable is set.
"""

import logging
import os
import queue
from collections.abc import Callable, Mapping
from typing import Any
from unittest.mock import patch

from .base import BaseMeter, DeviceUsage, UnavailableError, UsageGetter
from .combined import DeviceSubsetMeter
from .counters import EnergyCounter
from .cpu_clock import exclude_overhead
from .gpu_meter import RESOLUTION, MultiGpuMeter, create_gpu_meter
from .polling import PollingMeter
from .synchronization import Accelerator, get_active_accelerators, list_used_torch_devices

_METER_NAME = "zeus"
_MILLI = 1e-3
_VISIBILITY_VARIABLES = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")


def create_zeus_meter() -> BaseMeter:
    """Open a meter on this machine's AMD GPUs or, if there are none, on its SoC.

    Raises:
        UnavailableError: If Zeus is not installed, or cannot read any such device.
    """
    # Zeus logs a warning on every machine without ROCm.
    with patch.object(logging.getLogger("zeus"), "propagate", False):
        try:
            from zeus.device import gpu, soc
            from zeus.exception import ZeusBaseError
        except ImportError as error:
            raise UnavailableError(
                f'the zeus meter cannot import Zeus ({error}); install "pytest-rcti[zeus]"'
            ) from error
        try:
            if gpu.amdsmi_is_available():
                return AmdMeter(gpu.AMDGPUs())
            chip = soc.get_soc()
            return SocMeter(chip, is_jetson=isinstance(chip, soc.Jetson))
        except UnavailableError:  # It is a ValueError, and already has a specific message.
            raise
        except (ZeusBaseError, ValueError, queue.Empty) as error:
            raise UnavailableError(
                f"the zeus meter found no readable AMD GPU, Apple silicon or Jetson: {error!r}"
            ) from error


class _AmdGpu:
    """Adapts a Zeus GPU to `gpu_meter.GpuSensors`."""

    def __init__(self, zeus_gpu: Any) -> None:
        self._zeus_gpu = zeus_gpu
        self.name, self.uuid = f"gpu{zeus_gpu.gpu_index}", f"amd-gpu{zeus_gpu.gpu_index}"
        self.model: str = zeus_gpu.get_name()

    def read_joules(self) -> float | None:
        return _read_milli_sensor(self._zeus_gpu.get_total_energy_consumption)

    def read_instant_watts(self) -> float | None:
        return _read_milli_sensor(self._zeus_gpu.get_instant_power_usage)

    def read_watts(self) -> float | None:
        return _read_milli_sensor(self._zeus_gpu.get_average_power_usage)

    def may_average_power(self) -> bool:
        return True


class AmdMeter(MultiGpuMeter[_AmdGpu]):
    """Reads the visible GPUs of `manager`, a `zeus.device.gpu.AMDGPUs`.

    Raises:
        UnavailableError: If no visible GPU has an energy or power sensor.
    """

    def __init__(self, manager: Any) -> None:
        self._manager = manager  # Its finalizer shuts down the AMD library.
        self._gpus = [_AmdGpu(gpu) for gpu in manager.gpus]  # in the order of torch's indices
        self._visibility = _read_visibility()
        meters = {gpu: meter for gpu in self._gpus if (meter := create_gpu_meter(gpu))}
        super().__init__(_METER_NAME, meters)
        self.skipped_meters = [
            f"{gpu.name} ({gpu.model}) reports no energy or power"
            for gpu in self._gpus
            if gpu not in meters
        ]
        if not meters:
            causes = "; ".join(self.skipped_meters) or "the driver lists none"
            raise UnavailableError(f"the zeus meter found no readable AMD GPU: {causes}")

    def supports_accelerator(self, accelerator: str) -> bool:
        return accelerator == Accelerator.AMD_GPU

    def observe_devices(self) -> UsageGetter:
        return self._get_usage

    def select_devices(self, gpu_names: frozenset[str]) -> BaseMeter:
        """Return a meter for the GPUs in `gpu_names`, or for all GPUs if it names none."""
        meters = {gpu: meter for gpu, meter in self._meters.items() if gpu.name in gpu_names}
        return DeviceSubsetMeter([MultiGpuMeter(self.name, meters or self._meters)], self)

    def _get_usage(self) -> DeviceUsage:
        if Accelerator.AMD_GPU not in get_active_accelerators():
            return DeviceUsage()
        if (visibility := _read_visibility()) != self._visibility:
            return DeviceUsage(
                error_message=f"the visible GPUs changed from {self._visibility} to {visibility} "
                "after the zeus meter opened; set these variables before pytest starts"
            )
        # Zeus ignores ROCR_VISIBLE_DEVICES, which renumbers torch's devices.
        indices = [] if "ROCR_VISIBLE_DEVICES" in os.environ else list_used_torch_devices()
        gpus = [gpu for index, gpu in enumerate(self._gpus) if index in indices] or self._gpus
        for gpu in gpus:
            if gpu not in self._meters:
                return DeviceUsage(
                    error_message=f"the process uses {gpu.name} ({gpu.model}), which reports no "
                    "energy or power; select another GPU with HIP_VISIBLE_DEVICES"
                )
        return DeviceUsage(frozenset(gpu.name for gpu in gpus))


class SocMeter(PollingMeter):
    """Reads the GPU of an SoC, or the whole module of a Jetson that has no GPU power rail.

    Args:
        chip: A `zeus.device.soc.SoC`.
        is_jetson: True for a Jetson, False for Apple silicon.

    Raises:
        UnavailableError: If no metric of `chip` includes its GPU.
    """

    name = _METER_NAME
    resolution = RESOLUTION
    is_gpu_only = True
    exclusive_resources = ("soc",)

    def __init__(self, chip: Any, *, is_jetson: bool) -> None:
        self._chip = chip
        self._accelerator = Accelerator.NVIDIA_GPU if is_jetson else Accelerator.APPLE_GPU
        self.gpu_models = ["Jetson GPU" if is_jetson else "Apple GPU"]
        metrics, device = chip.get_available_metrics(), "gpu0"
        if "gpu_mj" in metrics:
            self._metrics = metrics & {"gpu_mj", "gpu_sram_mj"}
            self.method = "Apple's GPU energy counters"
        elif "gpu_energy_mj" in metrics:
            self._metrics, self.method = {"gpu_energy_mj"}, "sampled power of the GPU rail"
        elif "total_energy_mj" in metrics:
            self._metrics, self.method = {"total_energy_mj"}, "sampled power of the whole module"
            device, self.is_gpu_only = "soc", False
        else:
            raise UnavailableError(f"the zeus meter found no GPU metric among {sorted(metrics)}")
        super().__init__({device: EnergyCounter(self._try_read_joules, self._read_joules())}, None)

    def read(self) -> Mapping[str, float]:
        with exclude_overhead():
            return super().read()

    def supports_accelerator(self, accelerator: str) -> bool:
        return accelerator == self._accelerator

    def observe_devices(self) -> UsageGetter:
        def get_usage() -> DeviceUsage:
            is_used = self._accelerator in get_active_accelerators()
            return DeviceUsage(frozenset(self.counter_devices if is_used else ()))

        return get_usage

    def _read_joules(self) -> float:
        measurement = self._chip.get_total_energy_consumption()
        return float(sum(getattr(measurement, metric) for metric in self._metrics)) * _MILLI

    def _try_read_joules(self) -> float | None:
        try:
            return self._read_joules()
        except queue.Empty:  # Zeus' polling process on a Jetson did not respond.
            return None


def _read_milli_sensor(sensor: Callable[[], int]) -> float | None:
    """Return a reading of mJ or mW in J or W, or None if it fails or is 0."""
    from zeus.exception import ZeusBaseError

    try:
        return sensor() * _MILLI or None
    except (ZeusBaseError, ValueError):  # AMD's library returns "N/A" for a missing value.
        return None


def _read_visibility() -> dict[str, str]:
    return {name: os.environ[name] for name in _VISIBILITY_VARIABLES if name in os.environ}
