"""The fork time and the memory of a snapshot beside a 2 GB model."""

import statistics
import time

import psutil
import torch

from pytest_rcti.measurement.activity import TargetActivity
from pytest_rcti.measurement.snapshot.factory import take_snapshot
from pytest_rcti.meters.factory import create_meter

from .machine import measure_seconds

LAYER_WIDTH, LAYER_COUNT = 4096, 30  # 2.01 GB of float32 weights
REPEAT_COUNT = 5


def test_snapshot_beside_large_model(record_metric):
    layers = (torch.nn.Linear(LAYER_WIDTH, LAYER_WIDTH) for _ in range(LAYER_COUNT))
    model, batch = torch.nn.Sequential(*layers).requires_grad_(False), torch.rand(1, LAYER_WIDTH)
    meter, call_seconds = create_meter("cpu-time"), measure_seconds(model, batch)

    def run_calls(call_count):
        for _ in range(call_count):
            model(batch)

    metrics = []
    for _ in range(REPEAT_COUNT):
        earlier_processes, start = list_forks(), time.perf_counter()
        snapshot = take_snapshot(
            run_calls, meter, TargetActivity(call_seconds, call_seconds, 0, False)
        )
        fork_seconds = time.perf_counter() - start
        restart_seconds = measure_seconds(snapshot.warm_up, 0)
        snapshot.measure(meter, 1)
        private_bytes = sum(map(read_private_bytes, list_forks() - earlier_processes))
        release_seconds = measure_seconds(snapshot.close)
        durations = (1000 * seconds for seconds in (fork_seconds, restart_seconds, release_seconds))
        metrics.append((*durations, private_bytes / 1e6))

    record_metric("model, GB", sum(weight.nbytes for weight in model.parameters()) / 1e9)
    names = "snapshot, ms", "each later fork, ms", "release, ms", "additional memory, MB"
    for name, values in zip(names, zip(*metrics, strict=True), strict=True):
        record_metric(name, statistics.median(values))


def list_forks():
    command = psutil.Process().cmdline()
    processes = psutil.process_iter(["cmdline"])
    return {process for process in processes if process.info["cmdline"] == command}


def read_private_bytes(process):
    """Return the memory that the process shares with no other, page tables included."""
    with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
        page_table_kib = next(int(line.split()[1]) for line in status if line.startswith("VmPTE"))
    return process.memory_full_info().uss + 1024 * page_table_kib
