"""A wrapper around NVML in which an unsupported or failed query returns None."""

from contextlib import suppress
from typing import Any

from .base import UnavailableError

_MILLI = 1e-3
_INSTANT_POWER_FIELD = 186  # NVML_FI_DEV_POWER_INSTANT
_AMPERE_ARCHITECTURE = 7  # NVML_DEVICE_ARCH_AMPERE


class NvmlDriver:
    """An NVML session and the GPUs that it lists.

    Raises:
        UnavailableError: If NVML cannot be initialized.
    """

    def __init__(self) -> None:
        import pynvml

        self._nvml = pynvml
        try:
            pynvml.nvmlInit()
        except pynvml.NVMLError as error:
            raise UnavailableError(f"the nvml meter found no NVIDIA driver: {error}") from error
        self.gpus = [
            GpuDevice(self, index, handle)
            for index in range(self.query("GetCount") or 0)
            # A GPU that a cgroup hides is counted but has no handle.
            if (handle := self.query("GetHandleByIndex", index)) is not None
        ]

    def query(self, function_suffix: str, *arguments: object) -> Any:
        """Return the result of `nvmlDevice<function_suffix>`, or None if it fails."""
        with suppress(self._nvml.NVMLError, UnicodeDecodeError):
            return getattr(self._nvml, f"nvmlDevice{function_suffix}")(*arguments)
        return None

    def close(self) -> None:
        """End the NVML session."""
        self._nvml.nvmlShutdown()


class GpuDevice:
    """One NVIDIA GPU. A method returns None for a value that the GPU does not report."""

    def __init__(self, driver: NvmlDriver, index: int, handle: object) -> None:
        self._driver, self._handle = driver, handle
        self.index, self.name = index, f"gpu{index}"
        self.uuid: str = self._query("GetUUID") or self.name
        self.model: str = self._query("GetName") or "unknown NVIDIA GPU"
        current_mig_mode, _ = self._query("GetMigMode") or (0, 0)
        self.is_partitioned = bool(current_mig_mode)

    def read_joules(self) -> float | None:
        """Return the energy since the driver was loaded."""
        # Some GPUs without an energy counter return 0 instead of an error.
        millijoules = self._query("GetTotalEnergyConsumption")
        return millijoules * _MILLI if millijoules else None

    def read_instant_watts(self) -> float | None:
        """Return the latest power sample."""
        fields = self._query("GetFieldValues", [_INSTANT_POWER_FIELD])
        if not fields or fields[0].nvmlReturn:
            return None
        return fields[0].value.uiVal * _MILLI or None

    def read_watts(self) -> float | None:
        """Return the power, which may be an average: see `may_average_power`."""
        milliwatts = self._query("GetPowerUsage")
        return milliwatts * _MILLI if milliwatts else None

    def may_average_power(self) -> bool:
        """Return True if `read_watts` may be a mean over 1 s, as on most GPUs since Ampere."""
        return (self._query("GetArchitecture") or _AMPERE_ARCHITECTURE) >= _AMPERE_ARCHITECTURE

    def is_running_kernels(self) -> bool | None:
        """Return True if a kernel ran in NVML's last sample period, which lasts 1/6 s to 1 s."""
        rates = self._query("GetUtilizationRates")
        return None if rates is None else rates.gpu > 0

    def list_pids(self) -> list[int] | None:
        """Return the ids of the processes that have a compute context on this GPU."""
        processes = self._query("GetComputeRunningProcesses")
        return None if processes is None else [process.pid for process in processes]

    def _query(self, function_suffix: str, *arguments: object) -> Any:
        return self._driver.query(function_suffix, self._handle, *arguments)
