"""The zeus meter, through the installed Zeus with fakes of the vendors' libraries and files."""

import math
import queue
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from zeus.device import gpu as zeus_gpu
from zeus.device import soc as zeus_soc
from zeus.device.gpu import amd
from zeus.device.soc import apple, jetson
from zeus.utils.zeusd import ZeusdClient

from pytest_rcti.errors import InputError
from pytest_rcti.meters.base import DeviceUsage
from pytest_rcti.meters.factory import parse_meter_name

from .fakes import FakeGpu

GPU0 = frozenset({"gpu0"})


class FakeAmdSmi:
    """The amdsmi package, with two GPUs that draw 100 W."""

    class AmdSmiLibraryException(Exception):
        def get_error_code(self):
            return 8

        def get_error_info(self):
            return "timeout"

    AmdSmiException = AmdSmiLibraryException
    AmdSmiInitFlags = SimpleNamespace(INIT_AMD_GPUS=2)
    amdsmi_init = amdsmi_shut_down = staticmethod(lambda *flags: None)

    def __init__(self):
        self.joules, self.has_counter = [1000, 1000], [True, True]
        self.instant_watts, self.average_watts = [100, 100], [100, 100]

    def advance_time(self, seconds):
        for index, has_counter in enumerate(self.has_counter):
            self.joules[index] += 100 * seconds * has_counter

    def amdsmi_get_processor_handles(self):
        return [0, 1]

    def amdsmi_get_gpu_asic_info(self, index):
        return {"market_name": f"Instinct {index}"}

    def amdsmi_get_power_info(self, index):
        return {
            "current_socket_power": self.instant_watts[index],
            "average_socket_power": self.average_watts[index],
        }

    def amdsmi_get_energy_count(self, index):
        if self.joules[index] is None:
            raise self.AmdSmiLibraryException
        return {"energy_accumulator": self.joules[index] * 1e5, "counter_resolution": 10}


@pytest.fixture(autouse=True)
def _isolate_zeus(nvml, monkeypatch):
    """Simulate a machine without GPUs, and fail on any use of the Zeus daemon."""
    nvml.gpus = ()
    monkeypatch.setattr(zeus_gpu, "amdsmi_is_available", lambda: False)
    monkeypatch.setattr(zeus_soc, "_soc", None)
    for name in ("apple_silicon_is_available", "jetson_is_available"):
        monkeypatch.setattr(zeus_soc, name, lambda: False)
    for name in ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    for name in ("torch", "jax", "tensorflow", "cupy"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.setattr(ZeusdClient, "__init__", Mock(side_effect=AssertionError))


@pytest.fixture
def amdsmi(monkeypatch, tmp_path):
    library = FakeAmdSmi()
    monkeypatch.setenv("ZEUSD_SOCK_PATH", str(tmp_path / "zeusd.sock"))
    monkeypatch.setattr(zeus_gpu, "amdsmi_is_available", lambda: True)
    monkeypatch.setattr(amd, "amdsmi", library)
    monkeypatch.setattr(amd, "_hip_to_amdsmi_handle", lambda: {0: 0, 1: 1})
    monkeypatch.setattr(amd, "time", SimpleNamespace(sleep=library.advance_time))

    class FakeAmdGpus(amd.AMDGPUs):
        def __del__(self):
            """Zeus' finalizer may run after the fake library is removed."""

    monkeypatch.setattr(zeus_gpu, "AMDGPUs", FakeAmdGpus)
    return library


@pytest.fixture
def apple_metrics(monkeypatch):
    metrics = apple.AppleSiliconMeasurement(cpu_total_mj=7000, gpu_mj=0, gpu_sram_mj=0)
    monitor = SimpleNamespace(get_cumulative_energy=lambda: metrics)
    library = SimpleNamespace(AppleEnergyMonitor=lambda: monitor)
    monkeypatch.setattr(apple, "zeus_apple_silicon", library)
    monkeypatch.setattr(zeus_soc, "apple_silicon_is_available", lambda: True)
    return metrics


@pytest.fixture
def start_jetson(nvml, monkeypatch):
    """Return a function that runs Zeus' Jetson poller in a thread, on rails of constant mW."""
    nvml.gpus = nvml.cuda.gpus = [FakeGpu(sensors=set())]
    context = SimpleNamespace(Queue=queue.Queue, Process=threading.Thread)
    monkeypatch.setattr(jetson, "mp", SimpleNamespace(get_context=lambda method: context))
    monkeypatch.setattr(jetson, "atexit", Mock())
    for module in (jetson, zeus_soc):
        monkeypatch.setattr(module, "jetson_is_available", lambda: True)

    def configure_rails(**milliwatts):
        rails = {name: Mock(measure_power=value.__float__) for name, value in milliwatts.items()}
        monkeypatch.setattr(jetson.Jetson, "_discover_available_metrics", lambda self: rails)

    yield configure_rails
    zeus_soc._soc.command_queue.put(jetson.Command.STOP)
    zeus_soc._soc.process.join()


def install_rocm_torch(monkeypatch, used_indices):
    cuda = Mock(device_count=lambda: 2, memory_reserved=used_indices.__contains__)
    torch = SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip="7.0"))
    monkeypatch.setitem(sys.modules, "torch", torch)


def observe_usage(meter):
    return meter.begin_observation()()


def test_auto_reads_amd_gpu_that_torch_uses(amdsmi, open_meter, monkeypatch):
    meter = open_meter()
    assert observe_usage(meter) == DeviceUsage()
    assert meter.select_devices(frozenset()).is_cpu_time
    install_rocm_torch(monkeypatch, used_indices={1})
    assert observe_usage(meter) == DeviceUsage(frozenset({"gpu1"}))
    subset = meter.select_devices(frozenset({"gpu1"}))
    assert (parse_meter_name(subset.name), subset.gpu_models) == ("zeus+cpu-time", ["Instinct 1"])
    amdsmi.joules[1] += 250
    reading = subset.read()
    assert (list(reading), reading["gpu1"]) == (["gpu1", "cpu"], pytest.approx(250))
    assert list(map(subset.is_measured, reading)) == [True, False]


@pytest.mark.parametrize(
    ("variable", "expected_names"),
    [("HIP_VISIBLE_DEVICES", {"gpu1"}), ("ROCR_VISIBLE_DEVICES", {"gpu0", "gpu1"})],
)
def test_renumbered_amd_gpu_is_included(amdsmi, open_meter, monkeypatch, variable, expected_names):
    monkeypatch.setenv(variable, "1")
    install_rocm_torch(monkeypatch, used_indices={0})
    assert observe_usage(open_meter()).gpu_names == expected_names


def test_visibility_change_invalidates_amd_measurement(amdsmi, open_meter, monkeypatch):
    meter = open_meter()
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    install_rocm_torch(monkeypatch, used_indices={0})
    assert "HIP_VISIBLE_DEVICES" in observe_usage(meter).error_message


@pytest.mark.parametrize(("instant_watts", "expected_resolution"), [(100, 0.1), ("N/A", 1)])
def test_inaccurate_amd_counter_falls_back_to_sampled_power(
    amdsmi, open_meter, instant_watts, expected_resolution
):
    amdsmi.has_counter[0], amdsmi.instant_watts[0] = False, instant_watts
    subset = open_meter("zeus").select_devices(GPU0)
    assert (subset.method, subset.resolution) == ("sampled GPU power", expected_resolution)
    assert subset.read()["gpu0"] > 0


def test_sensorless_amd_gpu_invalidates_measurement_only_if_used(amdsmi, open_meter, monkeypatch):
    amdsmi.instant_watts[1] = amdsmi.average_watts[1] = "N/A"
    meter = open_meter()
    install_rocm_torch(monkeypatch, used_indices={0})
    assert observe_usage(meter) == DeviceUsage(GPU0)
    install_rocm_torch(monkeypatch, used_indices={0, 1})
    assert "gpu1 (Instinct 1), which reports no energy" in observe_usage(meter).error_message


def test_amd_library_error_invalidates_window(amdsmi, open_meter):
    meter = open_meter("zeus")
    amdsmi.joules[0] = None
    assert math.isnan(meter.read()["gpu0"])


@pytest.mark.parametrize("visible_devices", ["", "GPU-aa11", "7"])
def test_invalid_amd_selection_disables_zeus(amdsmi, open_meter, monkeypatch, visible_devices):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", visible_devices)
    assert open_meter().name == "cpu-time"
    with pytest.raises(InputError, match="the zeus meter found no readable AMD GPU"):
        open_meter("zeus")


def test_auto_reads_apple_gpu_and_sram_once_torch_uses_it(apple_metrics, open_meter, monkeypatch):
    meter = open_meter()
    assert observe_usage(meter) == DeviceUsage()
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(mps=Mock()))
    assert observe_usage(meter) == DeviceUsage(GPU0)
    apple_metrics.gpu_mj, apple_metrics.gpu_sram_mj, apple_metrics.cpu_total_mj = 3000, 500, 9000
    subset = meter.select_devices(GPU0)
    assert (subset.name, subset.read()["gpu0"]) == ("zeus+cpu-time", pytest.approx(3.5))


def test_soc_without_gpu_metric_is_unavailable(apple_metrics, open_meter):
    apple_metrics.gpu_mj = apple_metrics.gpu_sram_mj = None
    with pytest.raises(InputError, match=r"no GPU metric among \['cpu_total_mj'\]"):
        open_meter("zeus")


@pytest.mark.parametrize(
    ("rail", "expected_name", "expected_devices"),
    [("gpu_power_mw", "zeus+cpu-time", ["gpu0", "cpu"]), ("cpu_power_mw", "zeus", ["soc"])],
)
def test_jetson_replaces_sensorless_nvml(
    nvml, start_jetson, open_meter, rail, expected_name, expected_devices
):
    start_jetson(total_power_mw=9000, **{rail: 4000})
    meter = open_meter()
    nvml.gpus[0].open()
    usage = observe_usage(meter)
    subset = meter.select_devices(usage.gpu_names)
    subset.read()  # Zeus integrates up to the previous request.
    reading = subset.read()
    assert (usage.error_message, subset.name) == (None, expected_name)
    assert list(reading) == expected_devices
    assert reading[expected_devices[0]] > 0


def test_auto_prefers_nvml(nvml, amdsmi, open_meter):
    nvml.gpus = nvml.cuda.gpus
    assert open_meter().name == "nvml+cpu-time"


def test_auto_uses_cpu_time_if_zeus_finds_no_device(open_meter):
    meter = open_meter()
    assert meter.name == "cpu-time"
    assert any("zeus meter found no readable" in reason for reason in meter.skipped_meters)


def test_missing_zeus_names_extra(open_meter, monkeypatch):
    monkeypatch.setitem(sys.modules, "zeus.device", None)
    assert open_meter().name == "cpu-time"
    with pytest.raises(InputError, match=r"install \"pytest-rcti\[zeus\]\""):
        open_meter("zeus")
