"""The gate's false alarms and detections, beside those of pytest-benchmark's gate.

Each run is a process that measures a baseline, a robust test, and that test with 12% and 20% more
work. All three are compared with the unchanged test of a reference that is saved again for every
five runs. The runs are gated at 5%, and the same runs are then evaluated at 10%. No other option is
set, and pytest-benchmark's gate reads its own timings of the same runs. One more run for each
reference times the unchanged pair at the default tolerance, where fewer results are undecided.
"""

import json
import os
import statistics
from itertools import batched
from xml.etree import ElementTree

import pytest
from pytest_benchmark.utils import parse_compare_fail

from pytest_rcti import load
from pytest_rcti.gates.evaluation import Gates

from .machine import PLUGIN_ARGS, run_background_load, run_python

RUN_COUNT = int(os.environ.get("RCTI_GATE_RUNS", "50"))
RUNS_PER_REFERENCE = 5
BASELINE_STEPS, STEPS_BY_CASE = 25, {"same": 50, "12": 56, "20": 60}

# tolerance: (the regression to detect, maximum false alarms, minimum detections)
TARGETS = {"10%": ("20", 0, 0.98), "5%": ("12", 0.02, 0.94)}
TORCH = """
import torch
layer = torch.nn.Conv2d({channels}, 2 * {channels}, 3).requires_grad_(False)
batch = torch.rand({images}, {channels}, 16, 16)
def step(): layer(batch).relu().sum()
"""
WORKLOADS = {
    "python": "def step(): sum(i * i for i in range(2000))",
    "torch": TORCH.format(images=8, channels=8),
}
# Its operations outlast the waking of a thread, which is much of the small workload's cost.
LARGER_TORCH = TORCH.format(images=32, channels=32)
BASELINE_TEST = f"""
import pytest

def run_steps(count):
    for _ in range(count): step()

def test_base(rcti):
    rcti(run_steps, {BASELINE_STEPS})
    rcti.robustness = 1
"""
ROBUST_TESTS = f"""
@pytest.mark.rcti(baseline="test_base")
@pytest.mark.parametrize("steps", {list(STEPS_BY_CASE.values())}, ids={list(STEPS_BY_CASE)})
def test_robust(rcti, steps):
    rcti(run_steps, steps)
    rcti.robustness = 1
"""
# Each training is measured once. The baseline's takes about 3 s on an idle machine.
TRAINING_TESTS = """
import pytest
from pytest_rcti import measure

def train(rcti, factor):
    with measure() as rcti.training:
        for _ in range(factor * {step_count}): step()
    rcti.robustness = 1

def test_base(rcti): train(rcti, 1)

@pytest.mark.rcti(baseline="test_base")
@pytest.mark.parametrize("factor", [1, 2], ids=["same", "doubled"])
def test_robust(rcti, factor): train(rcti, factor)
"""
CALIBRATION = """
import timeit
count, seconds = timeit.Timer(step).autorange()
print(round(3 * count / seconds))
"""
# Forking saves each run the imports. The wait policy is set first, as the plugin sets it.
DRIVER = """
import json, os, pathlib, sys, pytest, pydantic, pytest_benchmark.plugin, cpuinfo
from pytest_rcti.meters.openmp import set_passive_wait_policy
set_passive_wait_policy()
{imports}
cpuinfo.get_cpu_info = dict

def run_pytest(*flags):
    if not os.fork():
        os._exit(pytest.main([*sys.argv[1:], *flags]))
    return os.waitstatus_to_exitcode(os.wait()[1])

def copy_unchanged_test_to_every_case(path):
    content = json.loads(pathlib.Path(path).read_text())
    for key in ("measurements", "comparisons"):
        same = json.dumps(next(entry for entry in content[key] if "[same]" in entry["test"]))
        content[key] = [entry for entry in content[key] if "[" not in entry["test"]]
        content[key] += [json.loads(same.replace("[same]", f"[{{case}}]")) for case in {cases}]
    pathlib.Path(path).write_text(json.dumps(content))

unchanged = ["test_it.py::test_base", "test_it.py::test_robust[same]"]
assert run_pytest(*unchanged, "--rcti-save={name}.json", "--benchmark-json={name}.times") == 0
copy_unchanged_test_to_every_case("{name}.json")
if {is_timed}:
    assert run_pytest(*unchanged, "--rcti-compare={name}.json", "--junitxml={name}.xml") in (0, 1)
for run in {runs}:
    flags = [f"--rcti-json={{run}}.json", f"--benchmark-json={{run}}.times"]
    flags += [f"--junitxml={{run}}.xml", "--rcti-compare={name}.json"]
    assert run_pytest(*flags, "--rcti-carbon-tolerance=5%") in (0, 1)
"""


@pytest.mark.parametrize("busy_count", [0, 3], ids=["quiet", "busy"])
@pytest.mark.parametrize("workload", WORKLOADS)
def test_interleaved_gate(tmp_path, record_metric, workload, busy_count):
    (tmp_path / "test_it.py").write_text(WORKLOADS[workload] + BASELINE_TEST + ROBUST_TESTS)
    runs = execute_runs(tmp_path, workload, busy_count, list(STEPS_BY_CASE), is_timed=True)

    for tolerance, (regression, max_false_alarms, min_detections) in TARGETS.items():
        for case, name, limit in (
            ("same", f"false alarms at {tolerance}", {"at_most": max_false_alarms}),
            (regression, f"+{regression}% caught at {tolerance}", {"at_least": min_detections}),
        ):
            record_metric(name, compute_failure_rate(runs, case, tolerance), **limit)
            for field in ("min", "mean"):
                failures = [fails_timing_gate(run, case, f"{field}:{tolerance}") for run in runs]
                record_metric(f"pytest-benchmark's {name}, by {field}", statistics.mean(failures))

    comparisons = [entry for run in runs for entry in load(run.with_suffix(".json")).comparisons]
    record_metric("interleaved pairs", statistics.mean(entry.in_turns for entry in comparisons))
    coverage = statistics.mean(map(covers_true_ratio, comparisons))
    record_metric("intervals that cover the truth", coverage, at_least=0.93)
    for tolerance, timed_runs in (("10%", set(map(get_reference_path, runs))), ("5%", runs)):
        seconds = statistics.mean(map(read_seconds_per_pair, timed_runs))
        record_metric(f"seconds per pair, gated at {tolerance}", seconds, at_most=4)


def test_training_gate(tmp_path, record_metric):
    step_count = int(run_python(tmp_path, "-c", WORKLOADS["python"] + CALIBRATION))
    source = WORKLOADS["python"] + TRAINING_TESTS.format(step_count=step_count)
    (tmp_path / "test_it.py").write_text(source)
    runs = execute_runs(tmp_path, "python", 3, ["same", "doubled"], is_timed=False)
    record_metric("false alarms", compute_failure_rate(runs, "same", "10%"), at_most=0.02)
    record_metric("doubled, caught", compute_failure_rate(runs, "doubled", "10%"), at_least=0.8)


@pytest.mark.parametrize(
    "workload", [*WORKLOADS.values(), LARGER_TORCH], ids=[*WORKLOADS, "larger-torch"]
)
def test_joules_under_background_load(tmp_path, record_metric, workload):
    (tmp_path / "test_it.py").write_text(workload + BASELINE_TEST)

    def measure_joules(busy_count):
        with run_background_load(busy_count):
            run_python(tmp_path, "-m", "pytest", *PLUGIN_ARGS, "--rcti-json=run.json")
        return load(tmp_path / "run.json").measurements[0].joules

    ratio = statistics.median(measure_joules(3) / measure_joules(0) for _ in range(7))
    record_metric("joules beside three busy processes, over those alone", ratio)
    record_metric("change beside three busy processes", abs(ratio - 1), at_most=0.25)


def execute_runs(directory, workload, busy_count, cases, is_timed):
    """Save the references and execute the gated runs. Return each run's path without a suffix."""
    with run_background_load(busy_count, in_bursts=True):
        for indexes in batched(range(RUN_COUNT), RUNS_PER_REFERENCE):
            driver = DRIVER.format(
                imports="import torch" if workload == "torch" else "",
                runs=indexes,
                name=get_reference_path(directory / str(indexes[0])).name,
                cases=cases,
                is_timed=is_timed,
            )
            run_python(directory, "-c", driver, *PLUGIN_ARGS)
    return [directory / str(index) for index in range(RUN_COUNT)]


def get_reference_path(run):
    return run.with_name(f"reference-{int(run.name) // RUNS_PER_REFERENCE}")


def compute_failure_rate(runs, case, tolerance):
    """A failure of the baseline counts as a false alarm, and never as a detection."""
    options = {"carbon-tolerance": tolerance, "compare": "reference"}
    names = [f"test_robust[{case}]", *["test_base"] * (case == "same")]
    failures = []
    for run in runs:
        reference = get_reference_path(run).with_suffix(".json")
        gates = Gates.from_options(options, "--", reference, lambda _: "")
        results = load(run.with_suffix(".json")).get_results()
        selected = (results[f"test_it.py::{name}"] for name in names)
        evaluated = (gates.evaluate(result.measurement, result.comparisons) for result in selected)
        failures.append(any(result.failures for result in evaluated))
    return statistics.mean(failures)


def fails_timing_gate(run, case, expression):
    def read_stats(path, parameter):
        benchmarks = json.loads(path.with_suffix(".times").read_bytes())["benchmarks"]
        return next(entry["stats"] for entry in benchmarks if entry["param"] == parameter)

    current, reference = read_stats(run, case), read_stats(get_reference_path(run), "same")
    return bool(parse_compare_fail(expression).fails(current, reference))


def covers_true_ratio(comparison):
    low, high = comparison.carbon_interval
    steps = STEPS_BY_CASE[comparison.test.partition("[")[2][:-1]]
    return low <= steps / BASELINE_STEPS - 1 <= high


def read_seconds_per_pair(run):
    """Return the time of both tests' own rounds and of their interleaving."""
    cases = ElementTree.parse(run.with_suffix(".xml")).iter("testcase")
    baseline_seconds, *robust_seconds = (float(case.get("time")) for case in cases)
    return baseline_seconds + statistics.mean(robust_seconds)
