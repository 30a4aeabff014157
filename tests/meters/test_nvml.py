"""The NVML meter, and meters for a subset of its GPUs."""

import itertools
import math
import threading
import time
from contextlib import closing
from unittest.mock import Mock

import pytest
from codecarbon.core import gpu_nvidia
from codecarbon.core.units import Time

from pytest_rcti.errors import InputError
from pytest_rcti.meters import counters, cuda_driver
from pytest_rcti.meters.clocks import get_process_seconds, get_wall_seconds
from pytest_rcti.meters.factory import create_meter

from .fakes import UPDATE_PERIOD_SECONDS, pynvml

GPU0 = frozenset({"gpu0"})


def list_read_gpu_indices(meter):
    return [int(device[3:]) for device in meter.read() if device.startswith("gpu")]


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        (None, [0, 1, 2]),
        ("2, 0", [0, 2]),
        ("1,7,0", [1]),
        ("GPU-aa22", [1]),
        ("GPU-b", [2]),
        ("GPU-aa", []),
        ("MIG-on-last", [2]),
        ("MIG-GPU-aa22/1/0", [1]),
        ("MIG-unknown", []),
        ("", []),
        ("-1", []),
    ],
)
def test_only_visible_gpus_are_read(nvml, open_meter, monkeypatch, visible_devices, expected):
    for gpu, uuid in zip(nvml.gpus, ("GPU-aa11", "GPU-aa22", "GPU-bb33"), strict=True):
        gpu.uuid = uuid
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert list_read_gpu_indices(open_meter()) == expected


def test_mixed_gpu_models_use_cuda_device_order(nvml, open_meter, monkeypatch):
    nvml.gpus[2].model = "Faster"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(cuda_driver, "list_visible_uuids", lambda: [nvml.gpus[2].uuid])
    assert list_read_gpu_indices(open_meter()) == [2]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert list_read_gpu_indices(open_meter()) == [0]


def test_energy_counter_matches_codecarbon(nvml, open_meter, monkeypatch):
    library = Mock(
        NVMLError=nvml.NVMLError,
        nvmlDeviceGetName=nvml.nvmlDeviceGetName,
        nvmlDeviceGetUUID=nvml.nvmlDeviceGetUUID,
        nvmlDeviceGetTotalEnergyConsumption=nvml.nvmlDeviceGetTotalEnergyConsumption,
        nvmlDeviceGetPowerUsage=nvml.nvmlDeviceGetPowerUsage,
        nvmlDeviceGetEnforcedPowerLimit=lambda gpu: 300_000,
    )
    monkeypatch.setattr(gpu_nvidia, "pynvml", library)
    nvml.gpus[0].read_counter_joules = lambda: 1000
    codecarbon_gpu = gpu_nvidia.NvidiaGPUDevice(handle=nvml.gpus[0], gpu_index=0)
    codecarbon_gpu.start()
    meter = open_meter("nvml+cpu-time")
    nvml.gpus[0].read_counter_joules = lambda: 1250
    codecarbon_gpu.delta(Time(2))
    assert (
        meter.read()["gpu0"]
        == 250
        == pytest.approx(codecarbon_gpu.energy_delta.kWh * 3.6e6, rel=0.01)
    )


def test_counter_decrease_invalidates_one_window(nvml, open_meter):
    meter = open_meter()
    nvml.gpus[0].offset_joules -= 900
    assert [math.isnan(meter.read()["gpu0"]) for _ in range(2)] == [True, False]


@pytest.mark.parametrize(
    ("sensors", "architecture", "method", "resolution"),
    [
        ({"counter"}, "HOPPER", "GPU energy counters", 0.1),
        ({"instant", "power"}, "HOPPER", "sampled GPU power", 0.1),
        ({"power"}, "PASCAL", "sampled GPU power", 0.1),
        ({"power"}, "AMPERE", "sampled GPU power", 1),
    ],
)
def test_each_sensor_is_accurate_within_its_resolution(
    nvml, open_meter, sensors, architecture, method, resolution
):
    gpu = nvml.gpus[0]
    gpu.sensors, gpu.architecture = sensors, getattr(pynvml, f"NVML_DEVICE_ARCH_{architecture}")
    subset = open_meter("nvml").select_devices(GPU0)
    assert (subset.method, subset.resolution) == (method, resolution)
    before, true_joules = subset.read()["gpu0"], gpu.get_true_joules()
    gpu.run_workload(1.05)
    joules, true_joules = subset.read()["gpu0"] - before, gpu.get_true_joules() - true_joules
    # A busy machine may delay the sampling thread by another update period.
    assert joules == pytest.approx(true_joules, abs=300 * (resolution + UPDATE_PERIOD_SECONDS))


def test_zero_energy_counter_falls_back_to_sampled_power(nvml, open_meter):
    nvml.gpus[0].read_counter_joules = lambda: 0
    assert open_meter("nvml").select_devices(GPU0).method == "sampled GPU power"


def test_power_sampling_continues_under_frozen_clock(nvml, open_meter, monkeypatch):
    nvml.gpus[0].sensors = {"instant"}
    subset = open_meter("nvml").select_devices(GPU0)
    # freezegun would inspect every loaded module, and stays active if one of them raises.
    with monkeypatch.context() as patch:
        for name in ("time", "monotonic", "perf_counter"):
            patch.setattr(time, name, lambda: 0.0)
        before, min_joules = subset.read()["gpu0"], -nvml.gpus[0].get_true_joules()
        time.sleep(0.05)
        min_joules += nvml.gpus[0].get_true_joules()
        assert 2.5 <= min_joules <= subset.read()["gpu0"] - before < 1000


@pytest.mark.parametrize("failed_index", [0, 3], ids=["first sample", "later sample"])
@pytest.mark.parametrize("failure", ["zero", "error"])
def test_transient_power_failure_keeps_window_valid(nvml, open_meter, failure, failed_index):
    gpu, sample_indices = nvml.gpus[0], itertools.count()

    def read_instant_watts():
        if next(sample_indices) != failed_index:
            return 200
        if failure == "error":
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return 0

    gpu.sensors, gpu.read_instant_watts = {"instant"}, read_instant_watts
    earliest_start = get_wall_seconds()
    subset = open_meter("nvml").select_devices(GPU0)
    latest_start = get_wall_seconds()
    assert all(math.isfinite(subset.read()["gpu0"]) for _ in range(5))
    earliest_end, joules, latest_end = get_wall_seconds(), subset.read()["gpu0"], get_wall_seconds()
    assert earliest_end - latest_start <= joules / 200 <= latest_end - earliest_start


def test_power_integrator_repeats_last_sample_until_outage_is_too_long(monkeypatch):
    sample_times = [0, 1, 2, 2.25, 3, 4, 5]
    monkeypatch.setattr(counters, "get_wall_seconds", iter(sample_times).__next__)
    samples = [300, None, None, None, 300, None]
    integrator = counters.PowerIntegrator(iter(samples).__next__, initial_watts=100)
    assert [integrator.read_delta() for _ in samples] == [200, 300, 75, None, 525, 300]


def test_sensorless_gpu_does_not_hide_other_gpus(nvml, open_meter):
    nvml.gpus[1].sensors = set()
    assert list_read_gpu_indices(open_meter("nvml")) == [0, 2]


def test_explicit_nvml_without_sensors_raises(nvml):
    for gpu in nvml.gpus:
        gpu.sensors = set()
    with pytest.raises(InputError, match=r"no readable GPU: gpu0 .* no energy or power"):
        create_meter("nvml")


def test_non_utf8_gpu_name_uses_placeholder(nvml, open_meter):
    nvml.gpus[0].model = b"\xf8\x95"
    assert open_meter().select_devices(GPU0).gpu_models == ["unknown NVIDIA GPU"]


def test_subset_describes_and_reads_only_selected_gpus(nvml, open_meter):
    nvml.gpus[1].sensors, nvml.gpus[2].model = {"instant"}, "Model B"
    meter = open_meter()
    subset = meter.select_devices(frozenset({"gpu0", "gpu2"}))
    assert (subset.name, subset.measured, subset.resolution) == ("nvml+cpu-time", False, 0.1)
    assert (subset.gpu_models, subset.counter_devices) == (["Model A", "Model B"], ["gpu0", "gpu2"])
    assert subset.method == f"GPU energy counters; {create_meter('cpu-time').method}"
    included_devices = list(filter(subset.includes_device, meter.read()))
    assert list(subset.read()) == included_devices == ["gpu0", "gpu2", "cpu"]
    assert list(map(subset.is_measured, included_devices)) == [True, True, False]
    assert not subset.is_cpu_time
    assert meter.select_devices(frozenset({"gpu1"})).method.startswith("sampled GPU power; ")


def test_empty_gpu_selection_equals_cpu_time_meter(nvml, open_meter):
    meter, cpu_meter = open_meter(), create_meter("cpu-time")
    subset = meter.select_devices(frozenset())
    for name in ("name", "method", "measured", "resolution", "is_cpu_time"):
        assert getattr(subset, name) == getattr(cpu_meter, name)
    assert (subset.gpu_models, subset.counter_devices, subset.is_cpu_time) == ([], [], True)
    assert list(filter(subset.includes_device, meter.read())) == ["cpu"]
    nvml.nvmlDeviceGetTotalEnergyConsumption = Mock(side_effect=AssertionError)
    assert list(subset.read()) == ["cpu"]


def test_explicit_nvml_selects_visible_gpus_for_cpu_workload(open_meter):
    assert open_meter("nvml").select_devices(frozenset()).counter_devices == [
        "gpu0",
        "gpu1",
        "gpu2",
    ]


def test_cpu_time_estimate_excludes_nvml_read_overhead(nvml, open_meter):
    def read_counter_slowly(gpu):
        end = get_process_seconds() + 0.02
        while get_process_seconds() < end:
            pass
        return 1000

    meter = open_meter()
    estimate = meter.select_devices(frozenset())
    nvml.nvmlDeviceGetTotalEnergyConsumption = read_counter_slowly
    start = estimate.read()["cpu"]
    read_counter_slowly(None)
    middle = estimate.read()["cpu"]
    assert meter.read()["cpu"] - middle < (middle - start) / 2


def test_close_stops_all_threads(nvml):
    nvml.gpus[0].sensors, threads = {"power"}, set(threading.enumerate())
    with closing(create_meter("auto")) as meter:
        meter.begin_observation()
    assert set(threading.enumerate()) <= threads
