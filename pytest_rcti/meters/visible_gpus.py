"""Resolves CUDA_VISIBLE_DEVICES to NVML's GPUs."""

import os

from . import cuda_driver
from .nvml_driver import GpuDevice, NvmlDriver


class VisibleGpuResolver:
    """Reads the environment on each call, because a fixture may change it before CUDA starts."""

    def __init__(self, driver: NvmlDriver) -> None:
        self._driver = driver
        self._cache: dict[tuple[str, bool], list[GpuDevice]] = {}

    def list_visible_gpus(self) -> list[GpuDevice]:
        """Return the GPUs that CUDA would expose if it were initialized at this point."""
        visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
        if visible_devices is None:
            return self._driver.gpus
        key = visible_devices, os.environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
        if key not in self._cache:
            self._cache[key] = self._parse_visible_devices(*key)
        return self._cache[key]

    def _parse_visible_devices(self, visible_devices: str, is_bus_order: bool) -> list[GpuDevice]:
        identifiers = [identifier.strip() for identifier in visible_devices.split(",")]
        # NVML orders GPUs by PCI bus id. CUDA's default order is fastest first.
        has_mixed_models = len({gpu.model for gpu in self._driver.gpus}) > 1
        if identifiers[0].isdecimal() and has_mixed_models and not is_bus_order:
            identifiers = cuda_driver.list_visible_uuids() or identifiers
        gpus = []
        for identifier in identifiers:
            gpu = self._find_gpu(identifier)
            if gpu is None:
                break  # CUDA ignores everything from the first invalid identifier on.
            gpus.append(gpu)
        return list(dict.fromkeys(gpus))

    def _find_gpu(self, identifier: str) -> GpuDevice | None:
        gpus = self._driver.gpus
        if identifier.isdecimal():
            return gpus[int(identifier)] if int(identifier) < len(gpus) else None
        if identifier.startswith("MIG-"):
            parent = self._find_gpu(self._find_parent_uuid(identifier))
            if parent:
                parent.is_partitioned = True
            return parent
        matches = [gpu for gpu in gpus if gpu.uuid.startswith(identifier)]
        return matches[0] if identifier.startswith("GPU-") and len(matches) == 1 else None

    def _find_parent_uuid(self, mig_id: str) -> str:
        if mig_id.startswith("MIG-GPU-"):  # MIG-GPU-<uuid>/<GPU instance>/<compute instance>
            return mig_id.removeprefix("MIG-").partition("/")[0]
        result = mig_id
        for function in ("GetHandleByUUID", "GetDeviceHandleFromMigDeviceHandle", "GetUUID"):
            result = self._driver.query(function, result)
            if result is None:
                return ""
        return result
