"""Fakes of the powercap file tree, NVML and the CUDA driver.

In the conftest of a pytester run:

    gpus = [FakeGpu(), FakeGpu()]
    FakeNvml(*gpus).install()

A test then meters `gpus[1].run_workload(seconds, watts)`.
"""

import itertools
import os
import sys
import time
from bisect import bisect_right
from types import SimpleNamespace
from uuid import UUID

import pynvml

from pytest_rcti.meters import cuda_driver
from pytest_rcti.meters.clocks import get_wall_seconds

MAX_MICROJOULES = 262_143_328_850
UPDATE_PERIOD_SECONDS = 0.1
UTILIZATION_SECONDS = 1 / 6


def create_domain(root, directory_name, name, microjoules=5_000_000):
    path = root / directory_name
    path.mkdir(parents=True)
    (path / "name").write_text(f"{name}\n")
    (path / "max_energy_range_uj").write_text(f"{MAX_MICROJOULES}\n")
    counter = path / "energy_uj"
    counter.write_text(f"{microjoules}\n")
    return counter


def add_energy(counter, joules):
    temp_path = counter.with_suffix(".new")
    temp_path.write_text(str((int(counter.read_text()) + round(joules * 1e6)) % MAX_MICROJOULES))
    temp_path.replace(counter)


class FakeGpu:
    """A simulated GPU. `sensors` is a subset of counter, instant, power and utilization."""

    _serial_numbers = itertools.count(1)

    def __init__(self, uuid=None, model="Model A", idle_watts=50, sensors=None):
        self.uuid = uuid or f"GPU-{UUID(int=next(self._serial_numbers))}"
        self.model, self.idle_watts = model, idle_watts
        self.sensors = (
            {"counter", "instant", "power", "utilization"} if sensors is None else sensors
        )
        self.architecture = pynvml.NVML_DEVICE_ARCH_HOPPER
        self.is_partitioned = False
        self.pids = []  # None if NVML denies the query
        self.is_open = False  # by this process
        self.nvml_pid = os.getpid()  # as NVML sees it
        self.offset_joules = 1000
        # (time, watts, cumulative joules, cumulative busy seconds) at each power change
        self._changes = [(get_wall_seconds() - 10, idle_watts, 0.0, 0.0)]

    def open(self):
        if not self.is_open and self.pids is not None:
            self.pids.append(self.nvml_pid)
        self.is_open = True

    def run_workload(self, seconds, watts=300):
        self.open()
        self.set_power(watts)
        time.sleep(seconds)
        self.set_power(self.idle_watts)

    def set_power(self, watts):
        change_time = get_wall_seconds()
        self._changes.append((change_time, watts, *self._get_state(change_time)[1:]))

    def get_true_joules(self):
        return self._get_state(get_wall_seconds())[1]

    def read_counter_joules(self):
        return self.offset_joules + self._get_state(_get_last_update_time(UPDATE_PERIOD_SECONDS))[1]

    def read_instant_watts(self):
        return self._get_state(_get_last_update_time(UPDATE_PERIOD_SECONDS))[0]

    def read_reported_watts(self):
        if self.architecture < pynvml.NVML_DEVICE_ARCH_AMPERE:
            return self.read_instant_watts()
        end = _get_last_update_time(UPDATE_PERIOD_SECONDS)
        return self._get_state(end)[1] - self._get_state(end - 1)[1]

    def read_utilization(self):
        end = _get_last_update_time(UTILIZATION_SECONDS)
        return (
            self._get_state(end)[2] - self._get_state(end - UTILIZATION_SECONDS)[2]
        ) / UTILIZATION_SECONDS

    def _get_state(self, timestamp):
        change_index = bisect_right(self._changes, timestamp, key=lambda change: change[0]) - 1
        change_time, watts, joules, busy_seconds = self._changes[change_index]
        elapsed = timestamp - change_time
        return watts, joules + watts * elapsed, busy_seconds + elapsed * (watts > self.idle_watts)


def _get_last_update_time(period):
    return get_wall_seconds() // period * period


def _require(condition, error=pynvml.NVML_ERROR_NOT_SUPPORTED):
    if not condition:
        raise pynvml.NVMLError(error)


class FakeCuda:
    """The CUDA driver, with the calling convention of ctypes."""

    def __init__(self, gpus):
        self.gpus, self.context_stack, self.retain_count, self.synchronized_devices = (
            gpus,
            [],
            0,
            [],
        )

    def cuDeviceGetCount(self, count):
        count._obj.value = len(self.gpus)
        return 0 if any(gpu.is_open for gpu in self.gpus) else 3  # not initialized

    def cuDeviceGet(self, device, ordinal):
        device._obj.value = ordinal

    def cuDeviceGetUuid(self, raw, device):
        raw.raw = UUID(self.gpus[device.value].uuid.removeprefix("GPU-")).bytes

    def cuDevicePrimaryCtxGetState(self, device, flags, active):
        active._obj.value = self.gpus[device.value].is_open

    def cuDevicePrimaryCtxRetain(self, context, device):
        self.gpus[device.value].open()
        self.retain_count += 1
        context._obj.value = device.value + 1

    def cuDevicePrimaryCtxRelease_v2(self, device):
        self.retain_count -= 1

    def cuCtxPushCurrent_v2(self, context):
        self.context_stack.append(context.value - 1)

    def cuCtxPopCurrent_v2(self, context):
        self.context_stack.pop()

    def cuCtxSynchronize(self):
        self.synchronized_devices.append(self.context_stack[-1])


class FakeNvml:
    NVMLError = pynvml.NVMLError

    def __init__(self, *gpus, read_seconds=0.003):
        self.gpus, self.session_count, self.read_seconds = gpus, 0, read_seconds
        self.cuda = FakeCuda(gpus)

    def __getattr__(self, name):
        if name.startswith("NVML_"):  # Zeus reads these constants on import.
            return getattr(pynvml, name)
        raise AttributeError(name)

    def install(self, monkeypatch=None):
        """Replace pynvml. With `monkeypatch`, also replace the CUDA driver, for one test."""
        if monkeypatch is None:
            sys.modules["pynvml"] = self
        else:
            monkeypatch.setitem(sys.modules, "pynvml", self)
            monkeypatch.setattr(cuda_driver, "_load_library", lambda: self.cuda)
            monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
            monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
        return self

    def nvmlInit(self):
        self.session_count += 1

    def nvmlShutdown(self):
        self.session_count -= 1

    def nvmlDeviceGetCount(self):
        return len(self.gpus)

    def nvmlDeviceGetHandleByIndex(self, index):
        return self.gpus[index]

    def nvmlDeviceGetHandleByUUID(self, uuid):
        _require(uuid == "MIG-on-last", pynvml.NVML_ERROR_NOT_FOUND)
        return uuid

    def nvmlDeviceGetDeviceHandleFromMigDeviceHandle(self, instance):
        return self.gpus[-1]

    def nvmlDeviceGetUUID(self, gpu):
        return gpu.uuid

    def nvmlDeviceGetName(self, gpu):
        return gpu.model.decode() if isinstance(gpu.model, bytes) else gpu.model

    def nvmlDeviceGetArchitecture(self, gpu):
        return gpu.architecture

    def nvmlDeviceGetMigMode(self, gpu):
        _require(gpu.is_partitioned)
        return [1, 1]

    def nvmlDeviceGetTotalEnergyConsumption(self, gpu):
        _require("counter" in gpu.sensors)
        time.sleep(self.read_seconds)
        return max(round(gpu.read_counter_joules() * 1000), 0)

    def nvmlDeviceGetPowerUsage(self, gpu):
        _require("power" in gpu.sensors)
        return round(gpu.read_reported_watts() * 1000)

    def nvmlDeviceGetFieldValues(self, gpu, fields):
        assert fields == [pynvml.NVML_FI_DEV_POWER_INSTANT]
        field_value = pynvml.c_nvmlFieldValue_t()
        field_value.nvmlReturn = 0 if "instant" in gpu.sensors else pynvml.NVML_ERROR_NOT_SUPPORTED
        field_value.value.uiVal = round(gpu.read_instant_watts() * 1000)
        return [field_value]

    def nvmlDeviceGetUtilizationRates(self, gpu):
        _require("utilization" in gpu.sensors and not gpu.is_partitioned)
        return SimpleNamespace(gpu=round(100 * gpu.read_utilization()))

    def nvmlDeviceGetComputeRunningProcesses(self, gpu):
        _require(gpu.pids is not None, pynvml.NVML_ERROR_NO_PERMISSION)
        return [SimpleNamespace(pid=pid) for pid in gpu.pids]
