"""Validation of a GPU: the meter's accuracy, and the certifiers' energy per draw.

It needs no data set and no flag. Without a GPU it rehearses on the CPU with tiny sizes, and checks
no target.
"""

import math
import statistics
import threading
import time
import timeit
from contextlib import closing, contextmanager
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pynvml
import pytest
import torch

from pytest_rcti import load, measure
from pytest_rcti.certify import Gaussian, Smoothed, optimize_for_inference
from pytest_rcti.measurement.window import measure_settled_window
from pytest_rcti.meters.factory import create_meter
from pytest_rcti.meters.synchronization import synchronize

from ..workloads.runtime import logger
from . import gpu_certifiers
from .gpu_loads import IS_GPU, LOADS
from .machine import PLUGIN_ARGS, measure_seconds, run_python

# The GPU's counter alone, so that no estimate enters a result.
METER = "nvml" if IS_GPU else "cpu-time"
TIME_SCALE = 1 if IS_GPU else 0.01
STEADY_SECONDS = 10 * TIME_SCALE
SAMPLE_SECONDS = (0.1, 0.25, 0.5, 1.1)
# The idle time and the load before each sequential measurement, which set the GPU's temperature.
DRIFT_CONDITIONS = [(4, None), (0, "memory"), (0, "compute")] * 2
POLL_SECONDS = 0.02

PAIR_SUITE = """
import pytest
from benchmarks.peers.gpu_loads import LOADS

for load in LOADS.values():
    load()  # Allocates its tensors.

def test_baseline(rcti):
    rcti(LOADS["compute"])
    rcti.robustness = 0.5

@pytest.mark.rcti(baseline="test_baseline", interleave="in-process")
@pytest.mark.parametrize("name", LOADS)
def test_load(rcti, name):
    rcti(LOADS[name])
    rcti.robustness = 0.6
"""

requires_gpu = pytest.mark.skipif(not IS_GPU, reason="reads NVML directly")


@pytest.fixture
def record(record_metric):
    """Return `record_metric`, without its limits in a rehearsal."""
    return record_metric if IS_GPU else lambda name, value, **limits: record_metric(name, value)


@pytest.fixture(scope="module")
def meter():
    with closing(create_meter(METER)) as opened_meter:
        yield opened_meter


@cache
def get_nvml_handle():
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties().uuid}")


@contextmanager
def poll_sensor(read_sensor):
    """Yield a list that receives (time, value) every POLL_SECONDS during the block."""
    samples, stopped = [], threading.Event()

    def poll():
        while not stopped.wait(POLL_SECONDS):
            samples.append((time.perf_counter(), read_sensor()))

    thread = threading.Thread(target=poll)
    thread.start()
    try:
        yield samples
    finally:
        stopped.set()
        thread.join()


def run_load(name, call_count):
    for _ in range(call_count):
        LOADS[name]()
    synchronize()


@cache
def measure_call_seconds(name):
    run_load(name, 3)
    return measure_seconds(run_load, name, 10) / 10


def count_calls(name, seconds):
    return math.ceil(seconds / measure_call_seconds(name))


def measure_joules_per_call(name, seconds):
    call_count = count_calls(name, seconds)
    with measure(meter=METER) as block:
        run_load(name, call_count)
    assert block.problem is None
    return block.joules / call_count


@cache
def measure_steady_joules(name):
    """Return the joules per call of a long run after a warm-up: the reference for other methods."""
    run_load(name, count_calls(name, STEADY_SECONDS / 5))
    return measure_joules_per_call(name, STEADY_SECONDS)


def compute_error_percent(value, expected):
    return 100 * (value / expected - 1)


def test_meter_reading_cost(record, meter):
    record("microseconds per reading", 1e6 * timeit.timeit(meter.read, number=100) / 100)


@requires_gpu
def test_meter_update_period(record, meter):
    readings, deadline = [], time.perf_counter() + 2
    while time.perf_counter() < deadline:
        readings.append((sum(meter.read().values()), time.perf_counter()))
    update_times = [when for (before, _), (after, when) in pairwise(readings) if after != before]
    period = statistics.median(np.diff(update_times))
    record("milliseconds between updates", 1e3 * period, at_most=1100 * meter.resolution)


@requires_gpu
@pytest.mark.parametrize("name", ["compute", "memory"])
def test_meter_agrees_with_power_and_zeus(record, name):
    from zeus.monitor import ZeusMonitor

    zeus = ZeusMonitor(gpu_indices=[torch.cuda.current_device()], cpu_indices=[])
    read_milliwatts = partial(pynvml.nvmlDeviceGetPowerUsage, get_nvml_handle())
    # NVML's power is a mean over the last second, so the load starts before the window.
    run_load(name, count_calls(name, 1.5))
    with poll_sensor(read_milliwatts) as samples, measure(meter=METER) as block:
        zeus.begin_window(name)
        run_load(name, count_calls(name, 5))
        zeus_joules = zeus.end_window(name).total_energy
    times, milliwatts = np.transpose(samples)
    power_joules = np.trapezoid(milliwatts / 1e3, times) / np.ptp(times) * block.seconds
    record("watts", block.joules / block.seconds)
    for source, joules in (("integrated power", power_joules), ("Zeus", zeus_joules)):
        error = compute_error_percent(block.joules, joules)
        record(f"difference from {source}, %", error, at_least=-5, at_most=5)


@pytest.mark.parametrize(("name", "work_ratio"), [("compute-1.1x", 1.1), ("compute-2x", 2)])
def test_meter_steady_ratio_matches_work(record, name, work_ratio):
    ratio = measure_steady_joules(name) / measure_steady_joules("compute")
    record("ratio", ratio, at_least=0.97 * work_ratio, at_most=1.03 * work_ratio)


@pytest.mark.parametrize("seconds", SAMPLE_SECONDS)
def test_meter_sample_length(record, meter, seconds):
    """Alternate samples of two unlike loads, as interleaving does, at one sample length."""

    def measure_sample(name):
        call_count = count_calls(name, seconds * TIME_SCALE)
        window = measure_settled_window(meter, partial(run_load, name, call_count), call_count)
        return window.compute_joules_per_call(meter)

    expected = {name: measure_steady_joules(name) for name in ("compute", "memory")}
    errors = {name: [] for name in expected}
    for name in ["compute", "memory", "memory", "compute"] * 2:
        errors[name].append(compute_error_percent(measure_sample(name), expected[name]))
    for name, values in errors.items():
        record(f"{name}: mean difference from the steady run, %", statistics.mean(values))
        record(f"{name}: standard deviation, %", statistics.stdev(values))


def test_meter_sequential_drift(record):
    """Repeat one short measurement after an idle period and after each load."""
    joules = []
    for idle_seconds, previous_load in DRIFT_CONDITIONS:
        time.sleep(idle_seconds * TIME_SCALE)
        if previous_load:
            run_load(previous_load, count_calls(previous_load, 2 * TIME_SCALE))
        joules.append(measure_joules_per_call("compute", 1.2 * TIME_SCALE))
        error = compute_error_percent(joules[-1], measure_steady_joules("compute"))
        record(f"after {previous_load or 'idling'}: difference from the steady run, %", error)
    record("largest over smallest, %", compute_error_percent(max(joules), min(joules)))


def test_interleaved_ratios_match_steady_runs(record, tmp_path):
    """Run the plugin itself on pairs of the known loads."""
    expected = {name: measure_steady_joules(name) for name in LOADS}
    (tmp_path / "test_pairs.py").write_text(PAIR_SUITE)
    arguments = [f"--rcti-meter={METER}", "--rcti-json=run.json"]
    arguments += ["-o", f"pythonpath={Path(__file__).parents[2].as_posix()!r}"]
    arguments += [] if IS_GPU else ["--benchmark-max-time=0.05", "--rcti-budget=0.3"]
    run_python(tmp_path, "-m", "pytest", *PLUGIN_ARGS, *arguments)
    comparisons = {row.test: row for row in load(tmp_path / "run.json").comparisons}
    for name in LOADS:
        comparison = comparisons[f"test_pairs.py::test_load[{name}]"]
        assert comparison.in_turns, comparison.why_not_in_turns or comparison.reason
        ratio = 1 + comparison.carbon_change
        error = compute_error_percent(ratio, expected[name] / expected["compute"])
        record(f"{name}: ratio to compute", ratio)
        record(f"{name}: difference from the steady runs, %", error, at_least=-5, at_most=5)


def estimate_draw_rate(certify, min_draws):
    """Return the draws per second after a warm-up, from a run of at least 0.25 s."""
    draws = min_draws
    certify(draws)
    while True:
        start = time.perf_counter()
        draw_count = certify(draws)
        if (seconds := time.perf_counter() - start) >= 0.25 * TIME_SCALE:
            return draw_count / seconds
        draws *= 2


def read_utilization_percent():
    return pynvml.nvmlDeviceGetUtilizationRates(get_nvml_handle()).gpu if IS_GPU else math.nan


def measure_certifier(record, label, certify, draws, min_utilization=None):
    """Record one certifier's speed, energy and GPU utilization, and return its joules per draw."""
    with poll_sensor(read_utilization_percent) as samples, measure(meter=METER) as block:
        draw_count = certify(draws)
    assert block.problem is None
    record(f"{label}: draws per second", draw_count / block.seconds)
    record(f"{label}: millijoules per draw", 1e3 * block.joules / draw_count)
    if IS_GPU:
        # NVML's utilization lags by up to 1 s, so the first third still shows earlier work.
        utilization = statistics.mean(value for _, value in samples[len(samples) // 3 :])
        record(f"{label}: GPU utilization, %", utilization, at_least=min_utilization)
    return block.joules / draw_count


def measure_peer(record, label, create_certifier, batch_sizes):
    """Measure a peer at its fastest batch size, with cuDNN's autotuner enabled."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True):
        rates = {size: estimate_draw_rate(create_certifier(size), size) for size in batch_sizes}
        batch_size = max(rates, key=rates.get)
        record(f"{label}: best batch size", batch_size)
        draws = batch_size * math.ceil(3 * TIME_SCALE * rates[batch_size] / batch_size)
        return measure_certifier(record, label, create_certifier(batch_size), draws)


def measure_predictor(record, label, certify, min_draws, min_utilization=None):
    draws = math.ceil(3 * TIME_SCALE * estimate_draw_rate(certify, min_draws))
    return measure_certifier(record, label, certify, draws, min_utilization)


@pytest.mark.parametrize("name", gpu_certifiers.NETS)
def test_certifier_energy_per_draw(record, name):
    net, images = gpu_certifiers.build_net_and_images(name)
    batch_sizes = gpu_certifiers.NETS[name][2]
    create_art = partial(gpu_certifiers.create_art_certifier, net, images)
    create_loop = partial(gpu_certifiers.create_loop_certifier, net, images)
    art_joules = measure_peer(record, "ART", create_art, batch_sizes)
    loop_joules = measure_peer(record, "plain loop", create_loop, batch_sizes)
    # Not a published certifier: it shows how much of the gain two lines of tuning give.
    create_half_loop = partial(create_loop, half_precision=True)
    measure_peer(record, "float16 channels-last loop", create_half_loop, batch_sizes)
    peer_joules = min(art_joules, loop_joules)

    model = Smoothed(net, Gaussian(gpu_certifiers.SIGMA))
    certify = gpu_certifiers.create_cohen_certifier(model, images)
    joules = measure_predictor(record, "default", certify, batch_sizes[-1])
    record("default: times fewer joules than the better peer", peer_joules / joules)

    start = time.perf_counter()
    # A rehearsal leaves out torch.compile, which would take most of its time.
    optimized = optimize_for_inference(model, images, **{} if IS_GPU else {"compile_timeout": 0})
    record("optimize_for_inference: seconds", time.perf_counter() - start)
    logger.info("%s", optimized.report)
    for label, create_certifier in (
        ("optimized", gpu_certifiers.create_cohen_certifier),
        ("optimized, sequential", gpu_certifiers.create_sequential_certifier),
    ):
        certify = create_certifier(optimized, images)
        joules = measure_predictor(record, label, certify, batch_sizes[-1], min_utilization=90)
        record(
            f"{label}: times fewer joules than the better peer", peer_joules / joules, at_least=3
        )
