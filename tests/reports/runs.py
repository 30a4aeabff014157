"""Runs with exact joules, in the shape of typical studies."""

from dataclasses import replace

from pytest_rcti.comparison.builder import IndexConfig, build_comparisons
from pytest_rcti.comparison.results import FinishedPair
from pytest_rcti.models import ReferenceChange, Run
from pytest_rcti.reports import get_renderer
from pytest_rcti.reports.text import build_terminal_lines
from pytest_rcti.saved_runs import apply_options

from ..helpers import build_finished_test

ATTACKS = ("pgd-0.3", "pgd-0.2", "pgd-0.1")
# Training joules, joules per call of 1,000 items, accuracy, and a score for each attack.
DEFENCES = {
    "standard": (40, 0.05, 0.99, (0, 0.01, 0.3)),
    "fgsm-training": (95, 0.05, 0.985, (0.06, 0.55, 0.9)),
    "pgd-training": (308, 0.05, 0.98, (0.87, 0.92, 0.96)),
    "art-pgd": (420, 0.05, 0.975, (0.86, 0.91, 0.95)),
    "squeezing": (40, 0.14, 0.988, (0.4, 0.7, 0.85)),
    "smoothing": (60, 2.6, 0.97, (0.6, 0.93, 0.95)),
    "jpeg": (40, 0.9, 0.982, (0, 0.05, 0.6)),
}
ACCEPT_COMMAND = "pytest " + "some/long/path " * 8 + "--rcti-save='a b.json'"


def render(format_name, run):
    """Render a format, or with "without-table" the terminal output without --rcti-report."""
    if format_name == "without-table":
        return "".join(f"{line.text}\n" for line in build_terminal_lines(run, show_table=False))
    return get_renderer(format_name)(run)


def render_flat(format_name, run):
    """Render with all whitespace collapsed to single spaces."""
    return " ".join(render(format_name, run).split())


def require(run, *constraints):
    return apply_options(run, {}, constraints, "--")


def make_outcomes(fraction):
    return [True] * round(fraction * 200) + [False] * (200 - round(fraction * 200))


def assemble_run(measurements, comparisons):
    return Run(tuple(measurements), tuple(comparisons)).sort_records()


def build_run(baseline, *defences, **index_options):
    """Compare each of `defences` with `baseline`."""
    comparisons = [
        comparison
        for test in defences
        for comparison in build_comparisons(
            [FinishedPair(test, baseline)], IndexConfig(**index_options)
        )
    ]
    return assemble_run([test.measurement for test in (baseline, *defences)], comparisons)


def build_study(seeds=(0,), defences=DEFENCES):
    def build_test(name, seed):
        training, joules, accuracy, scores = defences[name]
        extras = {
            "training_joules": training * (1 + seed / 100),
            "items": 1000,
            "accuracy": accuracy,
            "params": {"defence": name, "seed": seed},
            "pooled": len(seeds) > 1,
        }
        robustness = dict(zip(ATTACKS, map(make_outcomes, scores), strict=True))
        rounds = [joules * 0.99, joules, joules * 1.01]
        return build_finished_test(f"t.py::test_defence[{name}-{seed}]", rounds, robustness, extras)

    baseline, *robust_tests = tests_by_defence = [
        [build_test(name, seed) for seed in seeds] for name in defences
    ]
    repeat_over = "seed" if len(seeds) > 1 else None
    comparisons = [
        comparison
        for repeats in robust_tests
        for comparison in build_comparisons(
            list(map(FinishedPair, repeats, baseline)), IndexConfig(), repeat_over
        )
    ]
    return assemble_run(
        [test.measurement for repeats in tests_by_defence for test in repeats], comparisons
    )


def add_regression(run, name, score):
    """Add reference changes, with `score` regressed in each test whose id contains `name`."""

    def add_reference_change(comparison):
        has_regressed = name in comparison.test and comparison.score == score
        change = ReferenceChange(
            0.05,
            (0.01, 0.09),
            undecided=False,
            carbon_limit=0.65,
            reference_robustness=comparison.robustness + 0.1 * has_regressed,
            reference_serving_joules=comparison.profile.serving_joules / 2,
            failed=("score",) * has_regressed,
        )
        return replace(comparison, drift=change)

    failures = (f"{score} fell against the reference",)
    measurements = [
        replace(record, failures=failures, accept_command=ACCEPT_COMMAND)
        if name in record.test
        else record
        for record in run.measurements
    ]
    return assemble_run(measurements, map(add_reference_change, run.comparisons))


def build_sweep(values=(10, 20, 100, 30, 5)):
    """A sweep over one parameter, whose cost is not monotonic."""
    defences = [
        build_finished_test(
            f"t.py::test_fast[{draws}]",
            [2 + draws % 30 / 5, 2.1 + draws % 30 / 5, 2.2 + draws % 30 / 5],
            {"certified": make_outcomes(min(0.6 + draws / 200, 1))},
            {"params": {"draws": draws}},
        )
        for draws in values
    ]
    return build_run(
        build_finished_test("t.py::test_plain", 1, {"certified": make_outcomes(0.5)}), *defences
    )
