"""`pytest-rcti meter`."""

import getpass
import math
import socket

import pytest

from pytest_rcti.meters import gpu_meter, rapl
from pytest_rcti.meters.base import BaseMeter
from pytest_rcti.meters.diagnostics import checks, probes, workloads

from . import fakes


@pytest.fixture(autouse=True)
def _shorten_probes(monkeypatch):
    monkeypatch.setattr(probes, "_MIN_INTERLEAVING_SECONDS", 0)
    monkeypatch.setattr(probes, "_MAX_INTERLEAVING_SECONDS", 2)
    monkeypatch.setattr(probes, "_get_idle_seconds", lambda meter: 0.5)


def run_checks(name="auto"):
    lines = []
    return checks.check_meter(name, lines.append), [" ".join(line.split()) for line in lines]


class SimulatedMeter(BaseMeter):
    """A meter whose clock and energy advance only through its workload."""

    def __init__(self, monkeypatch, compute_joules):
        self.seconds, self.joules, self.compute_joules = 0.0, 0.0, compute_joules
        monkeypatch.setattr(probes, "get_wall_seconds", lambda: self.seconds)
        monkeypatch.setattr(workloads, "run_cpu_workload", self.run_workload)
        monkeypatch.setattr(checks, "create_meter", lambda name: self)

    def run_workload(self, iteration_count):
        self.seconds += iteration_count / 1000
        self.joules += self.compute_joules(iteration_count)

    def read(self):
        self.seconds += 1e-6
        return {"cpu": self.joules}


@pytest.mark.parametrize(
    ("compute_joules", "expected_pass", "expected_text"),
    [
        (float, True, "gave 2.00 times"),
        (math.sqrt, False, "gave 1.41 times"),
        (lambda iteration_count: iteration_count**2, False, "gave 4.00 times"),
        (lambda iteration_count: 0, False, "gave no valid reading"),
        (lambda iteration_count: math.nan, False, "gave no valid reading"),
    ],
)
def test_only_linear_meter_passes(monkeypatch, compute_joules, expected_pass, expected_text):
    SimulatedMeter(monkeypatch, compute_joules)
    passed, lines = run_checks()
    assert passed == expected_pass
    assert expected_text in lines[-2]


def test_gpus_are_described_and_checked_without_private_identifiers(nvml, monkeypatch):
    nvml.gpus[1].sensors = set()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setattr(
        workloads,
        "create_gpu_workload",
        lambda: lambda iteration_count: nvml.gpus[0].run_workload(iteration_count / 1000),
    )
    metered_devices = []
    monkeypatch.setattr(
        probes,
        "measure_doubling_ratio",
        lambda meter, workload: metered_devices.append(list(meter.read())) or 2,
    )
    passed, lines = run_checks()
    assert passed, lines
    assert metered_devices == [["cpu"], ["gpu0", "cpu"]]
    assert {
        "device gpu0, Model A, measured",
        "device cpu, estimated",
        "skipped gpu1 (Model A) reports no energy or power",
        "skipped gpu2 (Model A) is not in CUDA_VISIBLE_DEVICES",
        f"skipped the rapl meter found no CPU counter in {rapl.POWERCAP}",
        "GPU load ok: attributed to gpu0",
    } <= set(lines)
    words = " ".join(lines).replace(",", " ").split()
    assert not {socket.gethostname(), getpass.getuser(), nvml.gpus[0].uuid}.intersection(words)


@pytest.mark.parametrize("update_period", [9, 3 * gpu_meter.RESOLUTION], ids=["constant", "slow"])
def test_slow_counter_fails_period_check(nvml, monkeypatch, update_period):
    monkeypatch.setattr(fakes, "UPDATE_PERIOD_SECONDS", update_period)
    monkeypatch.setattr(workloads, "create_gpu_workload", lambda: None)
    passed, lines = run_checks("nvml")
    assert not passed
    assert any(line.startswith("period FAILED: gpu0") for line in lines)


def test_unavailable_meter_fails(nvml):
    passed, lines = run_checks("rapl")
    assert not passed
    assert lines[-2].startswith("meter FAILED: the rapl meter found no CPU counter")
