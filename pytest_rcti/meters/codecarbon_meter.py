"""A meter on CodeCarbon's offline tracker, for values that must match other CodeCarbon reports."""

import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout, suppress
from typing import Any
from unittest.mock import patch

from ..formatting import JOULES_PER_KWH
from . import gpu_meter
from .base import BaseMeter, DeviceUsage, UnavailableError, UsageGetter
from .clocks import get_wall_seconds
from .nvml_driver import NvmlDriver
from .synchronization import Accelerator
from .visible_gpus import VisibleGpuResolver

_DEVICES = ("cpu", "gpu", "ram")
_CPU_RESOLUTION = 0.02
_CPU_COUNTER_MODES = ("intel_rapl", "windows_emi")  # EMI exposes RAPL on Windows.


class CodeCarbonMeter(BaseMeter):
    """Reads the whole machine's CPU, RAM and visible GPUs."""

    name = "codecarbon"
    method = "CodeCarbon's offline tracker, for the whole machine"
    measured = False  # CodeCarbon estimates the energy of RAM.
    exclusive_resources = ("cpu",)

    def __init__(self) -> None:
        with ExitStack() as cleanup:
            # CodeCarbon resets its logger's level and handlers, but not its filters.
            logger = logging.getLogger("codecarbon")
            logger.addFilter(_reject_log_record)
            cleanup.callback(logger.removeFilter, _reject_log_record)
            self._visibility = None
            with suppress(UnavailableError):
                driver = NvmlDriver()
                cleanup.callback(driver.close)
                self._visibility = VisibleGpuResolver(driver) if driver.gpus else None
            # CodeCarbon imports amdsmi if it is installed, which prints an error without ROCm.
            with redirect_stdout(None):
                self._tracker = _start_tracker()
            cleanup.callback(self._stop_tracker)
            self._total_joules = dict.fromkeys(_DEVICES, 0.0)
            hardware = self._tracker._hardware
            self._gpu_hardware = next((unit for unit in hardware if hasattr(unit, "gpu_ids")), None)
            self._measured_devices = {"gpu"} | {
                "cpu" for unit in hardware if getattr(unit, "_mode", "") in _CPU_COUNTER_MODES
            }
            self._select_visible_gpus()
            self._cleanup = cleanup.pop_all()

    def read(self) -> Mapping[str, float]:
        # A test may have mocked the clock with which CodeCarbon converts watts to joules.
        with patch.object(time, "perf_counter", get_wall_seconds):
            task = self._tracker.stop_task()
            self._tracker._tasks.clear()
            self._tracker.start_task()
        for device in _DEVICES:
            self._total_joules[device] += getattr(task, f"{device}_energy") * JOULES_PER_KWH
        return {
            device: joules
            for device, joules in self._total_joules.items()
            if device != "gpu" or self.gpu_models
        }

    def is_measured(self, device: str) -> bool:
        return device in self._measured_devices

    def supports_accelerator(self, accelerator: str) -> bool:
        is_supported = accelerator in (Accelerator.NVIDIA_GPU, Accelerator.AMD_GPU)
        return is_supported and bool(self.gpu_models)

    def observe_devices(self) -> UsageGetter:
        self._select_visible_gpus()
        return DeviceUsage

    def close(self) -> None:
        self._cleanup.close()

    def _select_visible_gpus(self) -> None:
        # CodeCarbon treats an empty CUDA_VISIBLE_DEVICES as all GPUs, and misparses MIG ids.
        if self._gpu_hardware and self._visibility:
            gpus = self._visibility.list_visible_gpus()
            self._gpu_hardware.gpu_ids = [gpu.index for gpu in gpus]
            self.gpu_models = [gpu.model for gpu in gpus]
        else:
            models = str(self._tracker._conf.get("gpu_model") or "")
            are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
            self.gpu_models = [models] if models and not are_hidden else []
        self.resolution = gpu_meter.RESOLUTION if self.gpu_models else _CPU_RESOLUTION
        self.counter_devices = ["gpu"] if self.gpu_models else []

    def _stop_tracker(self) -> None:
        self._tracker.stop()
        for thread in threading.enumerate():
            if isinstance(thread, threading.Timer) and _is_cancelled_codecarbon_timer(thread):
                thread.join(timeout=2)


def _start_tracker() -> Any:
    from codecarbon import emissions_tracker
    from codecarbon.core import powermetrics

    with (
        # Its config file and environment variables can scale values and add network outputs.
        patch.object(emissions_tracker, "get_hierarchical_config", dict),
        # On macOS, this check runs sudo.
        patch.object(powermetrics, "is_powermetrics_available", bool),
        patch.dict(os.environ),
        _skip_ipv6_probe(),
    ):
        # CodeCarbon rejects or ignores identifiers that are not indices.
        if not os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", "").isdecimal():
            os.environ.pop("CUDA_VISIBLE_DEVICES", None)
        tracker = emissions_tracker.OfflineEmissionsTracker(
            country_iso_code="FRA",  # Required, but it does not affect the energy.
            allow_multiple_runs=True,
            output_methods=[],
        )
        tracker.start_task()
    return tracker


@contextmanager
def _skip_ipv6_probe() -> Iterator[None]:
    """Prevent the socket that urllib3 binds when CodeCarbon's tracker first imports it."""
    module_name = "urllib3.util.connection"
    was_imported = module_name in sys.modules
    with patch.object(socket, "has_ipv6", False):
        yield
    if not was_imported and module_name in sys.modules:
        vars(sys.modules[module_name])["HAS_IPV6"] = socket.has_ipv6


def _reject_log_record(record: logging.LogRecord) -> bool:
    return False


def _is_cancelled_codecarbon_timer(timer: threading.Timer) -> bool:
    return timer.finished.is_set() and "codecarbon" in getattr(timer.function, "__module__", "")
