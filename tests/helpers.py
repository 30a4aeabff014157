"""Suites and records with exact joules."""

import json
import re
import textwrap
from dataclasses import replace
from pathlib import Path

from pytest_rcti.comparison.builder import IndexConfig, build_comparisons
from pytest_rcti.comparison.results import FinishedPair, FinishedTest
from pytest_rcti.comparison.scores import read_robustness
from pytest_rcti.comparison.statistics import Estimate, estimate_mean
from pytest_rcti.formatting import compute_co2_grams
from pytest_rcti.models import Environment, Measurement, Run

ROOT = Path(__file__).parent.parent
QUICK_ARGS = "--benchmark-max-time=0.01", "--benchmark-min-rounds=3"
# Long enough that a busy machine does not make a pair sequential.
LONG_BUDGET_ARGS = *QUICK_ARGS, "--rcti-budget=20"
EXACT_METER = """
class Meter:
    name, measured, resolution = "exact", True, 0
    joules = {"cpu": 0.0}

    def read(self):
        return self.joules

def consume_energy(joules):
    Meter.joules["cpu"] += joules

def run(rcti, joules, score):
    rounds = list(joules) if isinstance(joules, list) else [joules] * 3
    rcti.pedantic(lambda: consume_energy(rounds.pop(0)), rounds=len(rounds))
    rcti.robustness = score
"""
HOOK = """
import exact

def pytest_rcti_make_meter(config):
    return exact.Meter()
"""
ENVIRONMENT = Environment(
    "exact", True, "a test", "Some CPU", (), "world average", 475.0, custom_meter=True
)


class Suite:
    """A user's project. Its tests call `run(rcti, joules, score)` or `consume_energy(joules)`."""

    def __init__(self, pytester):
        self.pytester, self.path = pytester, pytester.path
        pytester.makepyfile(exact=EXACT_METER)
        pytester.makeconftest(HOOK)
        pytester.makeini("[pytest]")

    def use_real_meter(self):
        (self.path / "conftest.py").unlink()

    def write(self, source, name="test_it"):
        header = "import pytest\nfrom exact import Meter, consume_energy, run\n"
        self.pytester.makepyfile(**{name: header + textwrap.dedent(source)})
        # Rewriting within a second would otherwise leave the old bytecode in use.
        for bytecode_path in self.path.glob(f"__pycache__/{name}.*"):
            bytecode_path.unlink()

    def pair(self, base=(10, 0.5), robust=(20, 0.75), marker=""):
        self.write(f"""
            def test_base(rcti):
                run(rcti, *{base!r})

            @pytest.mark.rcti(baseline="test_base", {marker})
            def test_robust(rcti):
                run(rcti, *{robust!r})
        """)

    def run(self, *args, subprocess=False):
        report = self.path / "run.json"
        report.unlink(missing_ok=True)
        runner = self.pytester.runpytest_subprocess if subprocess else self.pytester.runpytest
        result = runner("--rcti-report", "--rcti-json=run.json", *args)
        result.text = " ".join(" ".join([*result.outlines, *result.errlines]).split())
        if report.exists():
            result.json = json.loads(report.read_text(), parse_constant=_reject_constant)
            result.rows = result.json["comparisons"]
            result.measured = {
                strip_module_path(measurement["test"]): measurement
                for measurement in result.json["measurements"]
            }
            result.pairs = {
                strip_module_path(row["test"]): strip_module_path(row["baseline"])
                for row in result.rows
            }
        return result


def read_code_blocks(page, language):
    """Return the code blocks of a Markdown page that are in `language`."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


def strip_module_path(test):
    return test.split("::", 1)[1]


def _reject_constant(constant):
    raise AssertionError(f"{constant} is not strict JSON")


def build_finished_test(test, joules, score, extras=None):
    """Return a FinishedTest. `joules` is per call, a list with one value per round, or None.

    `extras` overrides fields of its measurement.
    """
    measurement = Measurement(test, ENVIRONMENT, None, None)
    if joules is not None:
        rounds = joules if isinstance(joules, list) else [joules] * 3
        mean = estimate_mean(rounds) if len(rounds) > 1 else Estimate.exact(rounds[0])
        measurement = Measurement(
            test,
            ENVIRONMENT,
            mean.value or None,
            compute_co2_grams(mean.value, ENVIRONMENT.grams_per_kwh) or None,
            mean.to_interval() if len(rounds) > 1 else None,
            reason=None if mean.value else "exact read 0 J",
        )
    robustness = read_robustness(score)
    scores = tuple(entry.score for entry in robustness.values())
    return FinishedTest(replace(measurement, scores=scores, **(extras or {})), robustness)


def build_paired_run(*pairs, **index_options):
    """Return a run from (name, baseline, robust), where each side is (joules, score[, extras])."""
    measurements, rows = [], []
    for name, base, robust in pairs:
        tests = (
            build_finished_test(f"t.py::{name}", *robust),
            build_finished_test(f"t.py::base_of_{name}", *base),
        )
        measurements += [test.measurement for test in tests]
        rows += build_comparisons([FinishedPair(*tests)], IndexConfig(**index_options))
    return Run(tuple(measurements), tuple(rows)).sort_records()
