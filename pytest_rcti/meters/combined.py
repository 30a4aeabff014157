"""A meter composed of several meters, and a meter restricted to a subset of devices."""

from collections.abc import Mapping, Sequence

from .base import BaseMeter, DeviceUsage, UsageGetter


class CombinedMeter(BaseMeter):
    """Merges the readings of `meters`, whose device names must be distinct."""

    def __init__(self, meters: Sequence[BaseMeter]) -> None:
        self._meters = meters
        self._update_attributes()

    def read(self) -> Mapping[str, float]:
        return {device: joules for meter in self._meters for device, joules in meter.read().items()}

    def get_gpu_method(self) -> str | None:
        return next(filter(None, (meter.get_gpu_method() for meter in self._meters)), None)

    def is_measured(self, device: str) -> bool:
        return device in self.counter_devices

    def supports_accelerator(self, accelerator: str) -> bool:
        return any(meter.supports_accelerator(accelerator) for meter in self._meters)

    def observe_devices(self) -> UsageGetter:
        usage_getters = [meter.observe_devices() for meter in self._meters]
        self._update_attributes()  # A meter may have added a device.

        def merge_usages() -> DeviceUsage:
            usages = [get_usage() for get_usage in usage_getters]
            return DeviceUsage(
                frozenset(name for usage in usages for name in usage.gpu_names),
                tuple(note for usage in usages for note in usage.notes),
                next((usage.error_message for usage in usages if usage.error_message), None),
            )

        return merge_usages

    def select_devices(self, gpu_names: frozenset[str]) -> BaseMeter:
        meters = [
            meter.select_devices(gpu_names)
            for meter in self._meters
            if not meter.is_gpu_only or not gpu_names.isdisjoint(meter.counter_devices)
        ]
        return DeviceSubsetMeter(meters, self)

    def includes_device(self, device: str) -> bool:
        return any(meter.includes_device(device) for meter in self._meters)

    def close(self) -> None:
        for meter in self._meters:
            meter.close()

    def _update_attributes(self) -> None:
        meters = [meter for meter in self._meters if meter.counter_devices or not meter.is_gpu_only]
        self.name = "+".join(dict.fromkeys(meter.name for meter in meters))
        self.method = "; ".join(dict.fromkeys(meter.method for meter in meters))
        self.measured = all(meter.measured for meter in meters)
        self.resolution = max((meter.resolution for meter in meters), default=0.0)
        self.gpu_models = [model for meter in meters for model in meter.gpu_models]
        self.exclusive_resources = [name for meter in meters for name in meter.exclusive_resources]
        self.counter_devices = [device for meter in meters for device in meter.counter_devices]
        self.uses_cpu_time = any(meter.uses_cpu_time for meter in meters)
        self.is_cpu_time = len(meters) == 1 and meters[0].is_cpu_time


class DeviceSubsetMeter(CombinedMeter):
    """Reads only `meters`. The `parent` meter observes the devices and owns the resources."""

    def __init__(self, meters: Sequence[BaseMeter], parent: BaseMeter) -> None:
        super().__init__(meters)
        self._parent = parent
        if len(meters) == 1:  # Avoids merging dictionaries in every round.
            self.read = meters[0].read  # type: ignore[method-assign]

    def begin_observation(self) -> UsageGetter:
        return self._parent.begin_observation()

    def select_devices(self, gpu_names: frozenset[str]) -> BaseMeter:
        return self._parent.select_devices(gpu_names)

    def close(self) -> None:
        pass
