"""The NVML meter: it reads every usable NVIDIA GPU and attributes energy to those in use."""

from . import cuda_driver
from .base import BaseMeter, DeviceUsage, UnavailableError, UsageGetter
from .combined import DeviceSubsetMeter
from .gpu_activity import GpuActivity, GpuActivityMonitor
from .gpu_meter import MultiGpuMeter, create_gpu_meter
from .nvml_driver import GpuDevice, NvmlDriver
from .synchronization import Accelerator
from .visible_gpus import VisibleGpuResolver


class NvmlMeter(MultiGpuMeter[GpuDevice]):
    """Reads the NVIDIA GPUs that CUDA may open.

    Args:
        require_sensor: If False, open even if no GPU has a sensor, so that work on those GPUs is
            still detected and reported as unmeasured.

    Raises:
        UnavailableError: If there is no driver, no visible GPU, or no required sensor.
    """

    def __init__(self, require_sensor: bool = True) -> None:
        super().__init__("nvml", {})
        self._driver = NvmlDriver()
        self._visibility = VisibleGpuResolver(self._driver)
        self._sensorless_gpus: set[GpuDevice] = set()
        self._add_usable_gpus()
        self.skipped_meters = [
            self._describe_skipped_gpu(gpu) for gpu in self._driver.gpus if gpu not in self._meters
        ]
        if not self._meters and (require_sensor or not self._sensorless_gpus):
            self._driver.close()
            causes = "; ".join(self.skipped_meters) or "the driver lists none"
            raise UnavailableError(f"the nvml meter found no readable GPU: {causes}")
        self._monitor = GpuActivityMonitor(self._driver.gpus)

    def supports_accelerator(self, accelerator: str) -> bool:
        return accelerator == Accelerator.NVIDIA_GPU

    def observe_devices(self) -> UsageGetter:
        self._add_usable_gpus()
        metered_gpus = set(self._meters)
        get_activity = self._monitor.begin_observation(self._list_usable_gpus)
        return lambda: self._build_usage(get_activity(), metered_gpus)

    def select_devices(self, gpu_names: frozenset[str]) -> BaseMeter:
        """Return a meter for the GPUs in `gpu_names`, or for all usable GPUs if it names none."""
        gpus = (
            [gpu for gpu in self._meters if gpu.name in gpu_names]
            or [gpu for gpu in self._list_usable_gpus() if gpu in self._meters]
            or list(self._meters)
        )
        subset = MultiGpuMeter(self.name, {gpu: self._meters[gpu] for gpu in gpus})
        return DeviceSubsetMeter([subset], self)

    def close(self) -> None:
        self._monitor.close()
        super().close()
        self._driver.close()

    def _list_usable_gpus(self) -> list[GpuDevice]:
        # CUDA reads CUDA_VISIBLE_DEVICES once, so an opened GPU stays usable after it changes.
        visible_gpus = self._visibility.list_visible_gpus()
        opened_uuids = cuda_driver.list_opened_uuids()
        return [gpu for gpu in self._driver.gpus if gpu in visible_gpus or gpu.uuid in opened_uuids]

    def _add_usable_gpus(self) -> None:
        for gpu in set(self._list_usable_gpus()) - self._meters.keys() - self._sensorless_gpus:
            if meter := create_gpu_meter(gpu):
                self._set_meters({**self._meters, gpu: meter})
            else:
                self._sensorless_gpus.add(gpu)

    def _build_usage(self, activity: GpuActivity, metered_gpus: set[GpuDevice]) -> DeviceUsage:
        notes = [
            f"the energy of {gpu.name} includes all of its MIG instances"
            for gpu in activity.used_gpus
            if gpu.is_partitioned
        ]
        notes += [
            f"the energy of {gpu.name} includes other processes that used it"
            for gpu in activity.shared_gpus
        ]
        notes += [
            f"{gpu.name} has no energy or power sensor, so any work on it is not included"
            for gpu in activity.uncertain_gpus
            if gpu in self._sensorless_gpus
        ]
        unmetered_gpus = [gpu for gpu in activity.used_gpus if gpu not in metered_gpus]
        return DeviceUsage(
            frozenset(gpu.name for gpu in activity.used_gpus if gpu in metered_gpus),
            tuple(notes),
            self._describe_unmetered_gpu(unmetered_gpus[0]) if unmetered_gpus else None,
        )

    def _describe_skipped_gpu(self, gpu: GpuDevice) -> str:
        if gpu in self._sensorless_gpus:
            return f"{gpu.name} ({gpu.model}) reports no energy or power"
        return f"{gpu.name} ({gpu.model}) is not in CUDA_VISIBLE_DEVICES"

    def _describe_unmetered_gpu(self, gpu: GpuDevice) -> str:
        if gpu in self._sensorless_gpus:
            return (
                f"the process uses {gpu.name} ({gpu.model}), which reports no energy or power; "
                "use another GPU, or supply a meter with pytest_rcti_make_meter"
            )
        return (
            f"the process uses {gpu.name}, which was not read; "
            "add it to CUDA_VISIBLE_DEVICES before the metered call"
        )
