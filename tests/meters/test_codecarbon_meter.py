"""`--rcti-meter=codecarbon`. The tracker runs in a subprocess, as it caches detected hardware."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from pytest_rcti.meters import codecarbon_meter

SCRIPT = """
import json, os, socket, sys, time
from types import SimpleNamespace
from tests.meters.fakes import FakeGpu, FakeNvml, pynvml
from pytest_rcti.meters.factory import create_meter

socket.socket.connect = socket.getaddrinfo = lambda *args: os._exit(9)
gpus = FakeGpu(model="A"), FakeGpu(model="B")
for gpu in gpus:
    gpu.read_counter_joules = lambda gpu=gpu: gpu.offset_joules
nvml = FakeNvml(*gpus, read_seconds=0)
vars(pynvml).update({name: getattr(nvml, name) for name in dir(nvml) if name.startswith("nvml")})
for name in "Temperature", "ComputeMode", "EnforcedPowerLimit":
    setattr(pynvml, "nvmlDeviceGet" + name, lambda *args: 0)
pynvml.nvmlDeviceGetMemoryInfo = lambda gpu: SimpleNamespace(total=1, free=1, used=0)
pynvml.nvmlDeviceGetGraphicsRunningProcesses = lambda gpu: []

meter, results = create_meter("codecarbon"), {}
perf_counter, time.perf_counter = time.perf_counter, float  # A test freezes time.
for visible_devices in (os.environ["CUDA_VISIBLE_DEVICES"], "0", "", "-1", "0,1", "MIG-unknown"):
    os.environ["CUDA_VISIBLE_DEVICES"] = visible_devices
    meter.begin_observation()
    before = meter.read()
    gpus[0].offset_joules += 100
    gpus[1].offset_joules += 20
    time.sleep(0.02)
    after = meter.read()
    assert after["ram"] > before["ram"]
    gpu_joules = round(after.get("gpu", 0) - before.get("gpu", 0))
    results[visible_devices] = [gpu_joules, *meter.gpu_models]
time.perf_counter = perf_counter
meter.close()
assert sys.modules["urllib3.util.connection"].HAS_IPV6 == socket.has_ipv6
print(json.dumps(results))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="the fake nvidia-smi is a shell script")
def test_meter_follows_cuda_visible_devices_without_side_effects(tmp_path):
    home, nvidia_smi = tmp_path / "home", tmp_path / "nvidia-smi"
    home.mkdir()
    nvidia_smi.write_text("#!/bin/sh\n")
    nvidia_smi.chmod(0o755)
    import_paths = [
        str(Path(__file__).parents[2]),
        *os.environ.get("PYTHONPATH", "").split(os.pathsep),
    ]
    environment = os.environ | {
        "HOME": str(home),
        "TMPDIR": str(home),
        "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": os.pathsep.join(import_paths),
        "CUDA_VISIBLE_DEVICES": "MIG-on-last",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        "CODECARBON_PUE": "2",
    }
    command = [sys.executable, "-W", "error::FutureWarning", "-c", SCRIPT]
    result = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr, list(home.iterdir())) == (0, "", []), result.stderr
    assert json.loads(result.stdout) == {
        "MIG-on-last": [20, "B"],
        "0": [100, "A"],
        "": [0],
        "-1": [0],
        "0,1": [120, "A", "B"],
        "MIG-unknown": [0],
    }


@pytest.mark.parametrize(
    ("mode", "expected_measured"),
    [("intel_rapl", True), ("windows_emi", True), ("cpu_load", False), ("constant", False)],
)
def test_only_cpu_counters_are_labeled_measured(open_meter, monkeypatch, mode, expected_measured):
    tracker = Mock(_hardware=[SimpleNamespace(_mode=mode)], _conf={})
    monkeypatch.setattr(codecarbon_meter, "_start_tracker", lambda: tracker)
    meter = open_meter("codecarbon")
    assert (meter.is_measured("cpu"), meter.is_measured("ram")) == (expected_measured, False)
