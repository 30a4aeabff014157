"""Attribution of energy to the GPUs that a workload uses."""

import subprocess
import sys
import time

import pytest

from pytest_rcti.meters import cuda_driver, gpu_activity, gpu_ownership
from pytest_rcti.meters.base import DeviceUsage

HOST_PID, FOREIGN_PID = 5_000_001, 5_000_002  # above Linux's maximum pid
LONG_WINDOW_SECONDS = gpu_activity.UTILIZATION_LAG_SECONDS + 0.05


@pytest.fixture(params=["host", "container"])
def pid_namespace(request, nvml, monkeypatch):
    monkeypatch.setattr(gpu_ownership, "_is_in_host_pid_namespace", lambda: request.param == "host")
    if request.param == "container":
        for gpu in nvml.gpus:
            gpu.nvml_pid = HOST_PID
    return request.param


@pytest.fixture
def start_child():
    children = []

    def start_process():
        command = [sys.executable, "-S", "-c", "input()"]
        children.append(subprocess.Popen(command, stdin=subprocess.PIPE))
        return children[-1].pid

    yield start_process
    for process in children:
        process.communicate(b"\n")


def observe_usage(meter, action, *args):
    end_observation = meter.begin_observation()
    action(*args)
    return end_observation()


def mark_busy(gpu, pid):
    gpu.pids.append(pid)
    gpu.set_power(300)


def test_idle_and_foreign_gpus_are_excluded(nvml, open_meter, pid_namespace):
    mark_busy(nvml.gpus[0], FOREIGN_PID)
    assert observe_usage(open_meter(), nvml.gpus[1].run_workload, 0.01) == DeviceUsage(
        frozenset({"gpu1"})
    )


def test_cpu_workload_selects_no_gpu(nvml, open_meter, pid_namespace, start_child):
    mark_busy(nvml.gpus[0], FOREIGN_PID)
    meter = open_meter()
    assert observe_usage(meter, int) == DeviceUsage()
    assert observe_usage(meter, start_child) == DeviceUsage()


def test_open_idle_gpu_is_excluded(nvml, open_meter):
    meter = open_meter()
    for gpu in nvml.gpus:  # As JAX and TensorFlow do.
        gpu.open()
    assert observe_usage(meter, nvml.gpus[2].run_workload, LONG_WINDOW_SECONDS).gpu_names == {
        "gpu2"
    }
    # The utilization still reflects that workload when the next test starts.
    assert observe_usage(meter, time.sleep, LONG_WINDOW_SECONDS) == DeviceUsage()


def test_open_gpu_is_included_in_window_shorter_than_utilization_lag(nvml, open_meter):
    nvml.gpus[1].open()
    assert observe_usage(open_meter(), int).gpu_names == {"gpu1"}


def test_short_lived_child_gpu_is_detected(nvml, open_meter, pid_namespace, start_child):
    def train_in_child():
        pid = start_child()
        mark_busy(nvml.gpus[2], pid if pid_namespace == "host" else HOST_PID)
        time.sleep(LONG_WINDOW_SECONDS)
        nvml.gpus[2].pids.clear()
        nvml.gpus[2].set_power(nvml.gpus[2].idle_watts)

    mark_busy(nvml.gpus[0], FOREIGN_PID)
    assert observe_usage(open_meter(), train_in_child) == DeviceUsage(frozenset({"gpu2"}))


@pytest.mark.parametrize("pid_namespace", ["container"], indirect=True)
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_worker_counts_as_gpu_user_but_multiprocessing_services_do_not(
    nvml, open_meter, pid_namespace, processes
):
    with processes.Pool(1) as pool:
        mark_busy(nvml.gpus[2], HOST_PID)
        assert observe_usage(open_meter(), int).gpu_names == {"gpu2"}
        pool.close()
        pool.join()
    assert observe_usage(open_meter(), int) == DeviceUsage()


def test_gpu_made_visible_after_meter_opens_is_read(nvml, open_meter, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    meter = open_meter()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    usage = observe_usage(meter, nvml.gpus[1].run_workload, 0.01)
    assert list(filter(meter.select_devices(usage.gpu_names).includes_device, meter.read())) == [
        "gpu1",
        "cpu",
    ]


def test_work_on_hidden_gpu_invalidates_measurement(nvml, open_meter, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert (
        "gpu1, which was not read" in observe_usage(open_meter(), nvml.gpus[1].open).error_message
    )


@pytest.mark.parametrize("sensorless_indices", [[1], [0, 1, 2]])
def test_sensorless_gpu_invalidates_measurement_only_if_used(
    nvml, open_meter, pid_namespace, sensorless_indices
):
    for index in sensorless_indices:
        nvml.gpus[index].sensors = set()
    meter = open_meter()
    assert observe_usage(meter, int) == DeviceUsage()
    assert meter.select_devices(frozenset()).name == "cpu-time"
    error_message = observe_usage(meter, nvml.gpus[1].run_workload, 0.01).error_message
    assert "uses gpu1 (Model A), which reports no energy or power" in error_message


def test_mig_partition_is_noted_without_mig_id(nvml, open_meter):
    nvml.gpus[0].is_partitioned, nvml.gpus[0].pids = True, None
    usage = observe_usage(open_meter(), nvml.gpus[0].run_workload, 0.01)
    assert usage == DeviceUsage(
        frozenset({"gpu0"}), ("the energy of gpu0 includes all of its MIG instances",)
    )


def test_sharing_is_noted_only_for_foreign_processes_on_used_gpus(nvml, open_meter, start_child):
    nvml.gpus[0].pids += [FOREIGN_PID, FOREIGN_PID + 1]
    nvml.gpus[1].pids.append(FOREIGN_PID)
    nvml.gpus[2].pids.append(start_child())
    nvml.gpus[2].open()
    notes = observe_usage(open_meter(), nvml.gpus[1].open).notes
    assert notes == ("the energy of gpu1 includes other processes that used it",)


class TestUnknownOwnership:
    @pytest.fixture(autouse=True)
    def _hide_ownership(self, nvml, monkeypatch):
        monkeypatch.setattr(cuda_driver, "_load_library", lambda: None)
        for gpu in nvml.gpus:
            gpu.sensors, gpu.pids, gpu.is_open = {"counter", "power"}, [HOST_PID], True

    def test_visible_gpus_are_included(self, open_meter, monkeypatch):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,2")
        assert observe_usage(open_meter(), int).gpu_names == {"gpu0", "gpu2"}

    def test_power_increase_identifies_used_gpu(self, nvml, open_meter):
        nvml.gpus[2].sensors = set()
        usage = observe_usage(open_meter(), nvml.gpus[1].run_workload, 0.5)
        assert (usage.gpu_names, usage.error_message) == ({"gpu1"}, None)
        assert usage.notes == (
            "gpu2 has no energy or power sensor, so any work on it is not included",
        )

    def test_possible_work_on_sensorless_gpu_invalidates_measurement(self, nvml, open_meter):
        nvml.gpus[2].sensors = set()
        assert "gpu2" in observe_usage(open_meter(), nvml.gpus[2].run_workload, 0.01).error_message
