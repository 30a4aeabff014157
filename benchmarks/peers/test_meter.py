"""The meter's cost and precision, compared with CodeCarbon's offline tracker."""

import os
import statistics

import pytest

from .machine import PLUGIN_ARGS, run_background_load, run_python

# Each meter runs in a separate process, so the background load is not among its children.
RCTI = """
from pytest_rcti import measure
def measure_window(work):
    with measure(meter="cpu-time") as cost:
        work()
    return cost.joules
"""
CODECARBON = """
from codecarbon import OfflineEmissionsTracker
tracker = OfflineEmissionsTracker(
    country_iso_code="FRA", output_methods=[], log_level="error", tracking_mode="machine"
)
def measure_window(work):
    tracker.start_task()
    work()
    return tracker.stop_task().energy_consumed
"""
PROCESS_MODE = CODECARBON.replace("machine", "process")
WALL_CLOCK = """
def measure_window(work):
    before = time.perf_counter()
    work()
    return time.perf_counter() - before
"""
WORK = """
import statistics, time, timeit
def spin(steps):
    for _ in range(steps): pass
measure_window(list)
"""
TIMED = """
import time, pytest, pytest_benchmark.plugin
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
WHOLE_RUN = TIMED.format("pytest.main({!r})")


def run_for_each_meter(directory, program, meters=(RCTI, CODECARBON, PROCESS_MODE)):
    return [
        float(run_python(directory, "-c", meter + WORK + program).split()[-1]) for meter in meters
    ]


def compute_column_medians(rows):
    return map(statistics.median, zip(*rows, strict=True))


def measure_added_seconds(directory, program, plain, repeats):
    """Alternate the two programs and compare their minimum times, since noise only adds."""
    times = [
        [float(run_python(directory, "-c", source).split()[-1]) for source in (program, plain)]
        for _ in range(repeats)
    ]
    with_feature, without_feature = map(min, zip(*times, strict=True))
    return with_feature - without_feature


@pytest.fixture
def project(tmp_path):
    (tmp_path / "test_it.py").write_text("def test_it(benchmark): benchmark.pedantic(list)")
    (tmp_path / "test_on.py").write_text("def test_it(rcti): rcti.pedantic(list)")
    return tmp_path


def test_disabled_plugin_overhead(project, record_metric):
    run = [WHOLE_RUN.format(["test_it.py", *plugins]) for plugins in (PLUGIN_ARGS, PLUGIN_ARGS[:2])]
    record_metric(
        "milliseconds added", 1e3 * measure_added_seconds(project, *run, repeats=25), at_most=10
    )


def test_startup_time(project, record_metric):
    run = [
        WHOLE_RUN.format(["test_on.py", *PLUGIN_ARGS, *flag]) for flag in (["--rcti-report"], [])
    ]
    rcti_value = measure_added_seconds(project, *run, repeats=7)
    machine_mode_value = measure_added_seconds(
        project, TIMED.format(CODECARBON + WORK), TIMED.format(""), repeats=7
    )
    record_metric("our seconds, report included", rcti_value)
    record_metric("CodeCarbon's seconds", machine_mode_value)
    record_metric("ratio", rcti_value / machine_mode_value, at_most=0.5)


def test_window_overhead(tmp_path, record_metric):
    program = "print(timeit.timeit(lambda: measure_window(list), number=500) / 500)"
    rcti_value, machine_mode_value, process_mode_value = run_for_each_meter(tmp_path, program)
    record_metric("our microseconds", 1e6 * rcti_value, at_most=50)
    record_metric("CodeCarbon's microseconds", 1e6 * machine_mode_value)
    record_metric("in its process mode", 1e6 * process_mode_value)


def test_millisecond_window_variation(tmp_path, record_metric):
    program = """
steps = int(1e-3 * 1e6 / min(timeit.repeat(lambda: spin(10**6), number=1)))
joules = [measure_window(lambda: spin(steps)) for _ in range(200)]
print(statistics.stdev(joules) / statistics.mean(joules))
"""
    meters = (RCTI, CODECARBON, PROCESS_MODE, WALL_CLOCK)
    rcti_value, machine_mode_value, process_mode_value, wall_clock_value = compute_column_medians(
        run_for_each_meter(tmp_path, program, meters) for _ in range(7)
    )
    record_metric("our CV", rcti_value, at_most=0.05)
    record_metric("CodeCarbon's CV", machine_mode_value)
    record_metric("in its process mode", process_mode_value)
    record_metric("wall time's CV, which is the machine's noise", wall_clock_value)


def test_background_load_sensitivity(tmp_path, record_metric):
    program = "print(statistics.median(measure_window(lambda: spin(10**7)) for _ in range(3)))"

    def measure_energy_ratios():
        idle = run_for_each_meter(tmp_path, program)
        with run_background_load(2 * os.cpu_count()):
            loaded = run_for_each_meter(tmp_path, program)
        return [after / before for before, after in zip(idle, loaded, strict=True)]

    rcti_value, machine_mode_value, process_mode_value = compute_column_medians(
        measure_energy_ratios() for _ in range(5)
    )
    record_metric("our change", abs(rcti_value - 1), at_most=0.25)
    record_metric("CodeCarbon's change", abs(machine_mode_value - 1))
    record_metric("in its process mode", abs(process_mode_value - 1))
