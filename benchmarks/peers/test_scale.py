"""The plugin's overhead as a suite grows, compared with the same suite with it disabled."""

import re
from functools import partial

import pytest

from pytest_rcti import reports
from pytest_rcti.storage import reference, schema

from .machine import PLUGIN_ARGS, measure_seconds, run_python

PAIRS = """
import pytest

def measure(rcti, steps, score):
    rcti.pedantic(sum, (range(steps),), rounds=3)
    rcti.robustness = score

@pytest.mark.parametrize("n", range({0}))
def test_base(rcti, n): measure(rcti, 100, 0.5)

@pytest.mark.rcti(baseline="test_base")
@pytest.mark.parametrize("n", range({0}))
def test_robust(rcti, n): measure(rcti, 200, 0.5 + n / {0} / 2)
"""
UNMARKED = "import pytest\n@pytest.mark.parametrize('n', range(10_000))\ndef test_it(n): pass"
PYTEST = ["-m", "pytest", "-q"]
# pytest-benchmark's timing table would dominate the run time.
NO_TIMING_TABLE = "def pytest_benchmark_group_stats(): return []"


@pytest.mark.parametrize("pairs", [10, 1_000, 10_000])
def test_pairs(tmp_path, record_metric, pairs):
    (tmp_path / "test_it.py").write_text(PAIRS.format(pairs))
    (tmp_path / "conftest.py").write_text(NO_TIMING_TABLE)
    path = tmp_path / "run.json"
    enable_flags = ["--rcti-report", f"--rcti-json={path}"]
    for name, flags in (("collection", ["--collect-only"]), ("whole run", [])):
        command = partial(measure_seconds, run_python, tmp_path, *PYTEST, *PLUGIN_ARGS, *flags)
        disabled_seconds, enabled_seconds = (
            min(command(*rcti_flags) for _ in range(2)) for rcti_flags in ([], enable_flags)
        )
        record_metric(f"{name}: seconds added", enabled_seconds - disabled_seconds)
    # At 10 pairs the startup time dominates.
    record_metric(
        "milliseconds per test",
        1e3 * (enabled_seconds - disabled_seconds) / (2 * pairs),
        at_most=2 if pairs > 10 else None,
    )

    run = schema.load_run(path)
    for kind in reports.FORMATS:
        record_metric(f"{kind}: seconds", measure_seconds(reports.get_renderer(kind), run))
    record_metric(
        "save: seconds", measure_seconds(reference.save_reference, run, tmp_path / "saved.json")
    )
    program = "import sys, pytest_rcti.cli as cli; sys.exit(cli.main())"
    for command in (["show", path], ["merge", path, path], ["compare", path, "saved.json"]):
        record_metric(
            f"pytest-rcti {command[0]}: seconds",
            measure_seconds(run_python, tmp_path, "-c", program, *command),
        )


def test_unmarked_tests(tmp_path, record_metric):
    (tmp_path / "test_it.py").write_text(UNMARKED)
    command = partial(measure_seconds, run_python, tmp_path, *PYTEST)
    times = [(command(*PLUGIN_ARGS), command(*PLUGIN_ARGS[:2])) for _ in range(9)]
    installed, absent = map(min, zip(*times, strict=True))
    record_metric("times as long with the plugin installed", installed / absent, at_most=1.01)


def test_function_calls_of_unmarked_tests(tmp_path, record_metric):
    """Count function calls, which are independent of timing noise."""
    (tmp_path / "test_it.py").write_text(UNMARKED)

    def count_calls(plugins):
        output = run_python(tmp_path, "-m", "cProfile", *PYTEST, *plugins)
        return int(re.search(r"(\d+) function calls", output)[1])

    run_python(tmp_path, *PYTEST, *PLUGIN_ARGS, "--collect-only")  # Write the bytecode.
    added = count_calls(PLUGIN_ARGS) / count_calls(PLUGIN_ARGS[:2]) - 1
    record_metric("percent more function calls", 100 * added, at_most=1)
