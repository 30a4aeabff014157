"""Drift in the intervals and the gates, with exact meters."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from pytest_rcti import compare, load, measure
from pytest_rcti.cli import main
from pytest_rcti.comparison.builder import IndexConfig, build_comparisons
from pytest_rcti.comparison.drift import get_default_drift
from pytest_rcti.comparison.results import FinishedPair, InterleavedResult
from pytest_rcti.comparison.statistics import Estimate
from pytest_rcti.gates.evaluation import Gates
from pytest_rcti.measurement.context import MeterContext
from pytest_rcti.models import Limits, Run
from pytest_rcti.storage.schema import serialize_run

from ..helpers import ENVIRONMENT, build_finished_test

COMPARE, SAVE, DRIFT = "--rcti-compare=ref.json", "--rcti-save=ref.json", "--rcti-drift=50%"
CPU_TIME = replace(
    ENVIRONMENT, meter="cpu-time", measured=False, custom_meter=False, uses_cpu_time=True
)
TRAINING_SUITE = """
    from pytest_rcti import measure
    @pytest.mark.rcti(baseline="test_it", params=dict(index=0))
    @pytest.mark.parametrize("index", [0, 1])
    def test_it(rcti, index):
        with measure() as rcti.training:
            consume_energy({}[index])
        rcti.robustness = 0.5 + index / 4
"""


def build_pair(serving=(None, None), training=(None, None), ratio=None, seed=0, **fields):
    """Return a pair under the CPU-time estimate, from (baseline, robust) joules.

    `ratio` is the Estimate of an interleaved pair.
    """
    baseline, robust = (
        build_finished_test(
            f"t.py::{name}[{seed}]",
            joules,
            score,
            {"setup": CPU_TIME, "training_joules": training_joules, **fields},
        )
        for name, joules, training_joules, score in zip(
            ("base", "robust"), serving, training, (0.5, 0.75), strict=True
        )
    )
    return FinishedPair(robust, baseline, InterleavedResult(ratio))


def build_comparison(*pairs, **config):
    (comparison,) = build_comparisons(pairs, IndexConfig(volume=1, **config))
    return comparison


@pytest.fixture
def build_gates(tmp_path):
    """Return a function that saves some repeats of a pair, and returns gates that compare."""

    def build(*pairs, **options):
        tests = [test for pair in pairs for test in (pair.robust, pair.baseline)]
        run = Run(tuple(test.measurement for test in tests), (build_comparison(*pairs),))
        path = tmp_path / "ref.json"
        path.write_text(serialize_run(run))
        return Gates.from_options({"compare": "ref.json", **options}, "--", path, lambda _: "save")

    return build


def evaluate_pairs(gates, *pairs):
    return gates.evaluate(pairs[-1].robust.measurement, [build_comparison(*pairs)])


@pytest.mark.parametrize(
    ("meter", "measured", "is_custom", "expected"),
    [
        ("cpu-time", False, False, 0.5),
        ("codecarbon", False, False, 0.5),
        ("nvml+cpu-time", False, False, 0.5),
        ("nvml+rapl", True, False, 0.05),
        ("wall socket", True, True, 0),
        ("cpu-time", False, True, 0),
    ],
)
def test_default_drift_depends_on_the_meter(meter, measured, is_custom, expected):
    environment = replace(ENVIRONMENT, meter=meter, measured=measured, custom_meter=is_custom)
    assert get_default_drift(environment) == expected


@pytest.mark.parametrize(
    ("pair", "serving", "training", "total"),
    [
        (build_pair((10, 30)), (1, 3.5), None, (1, 3.5)),
        (build_pair(([10], [30])), (1, 3.5), None, (1, 3.5)),
        (build_pair((10, 30), ratio=Estimate.exact(3)), (2, 2), None, (2, 2)),
        (build_pair(training=(10, 30)), None, (1, 3.5), (1, 3.5)),
        (build_pair(training=(10, 30), training_given=True), None, None, None),
        (build_pair((10, 30), (10, 30)), (1, 3.5), (1, 3.5), (1, 3.5)),
        (build_pair((10, 30), (10, 30), Estimate.exact(3)), (2, 2), (1, 3.5), (1.4, 2.75)),
        (build_pair((10, 30), (10, 30), training_given=True), (1, 3.5), None, (1.4, 2.75)),
        (build_pair((10, 10), (0, 30), Estimate.exact(1)), (0, 0), None, (2, 4.5)),
        (build_pair((10, 10), (30, 0), Estimate.exact(1)), (0, 0), None, (-9 / 11, -2 / 3)),
    ],
    ids=[
        "sequential",
        "one round",
        "interleaved",
        "measured training",
        "user-supplied training",
        "both sequential",
        "only training drifts",
        "only serving drifts",
        "no baseline training",
        "no robust training",
    ],
)
def test_only_sequential_parts_include_the_drift(pair, serving, training, total):
    comparison = build_comparison(pair)
    assert comparison.serving_change_interval == pytest.approx(serving)
    assert comparison.training_change_interval == pytest.approx(training)
    assert comparison.carbon_interval == pytest.approx(total)


def test_drift_widens_the_noise_interval_and_the_rcti_interval():
    pair = build_pair(([9.9, 10, 10.1], [29.5, 30, 30.5]))
    low, high = build_comparison(pair, drift=0).carbon_interval
    comparison = build_comparison(pair)
    expected = (1 + low) / 1.5 - 1, (1 + high) * 1.5 - 1
    assert comparison.carbon_interval == pytest.approx(expected)
    assert comparison.rcti_interval == pytest.approx([2 * bound for bound in expected])


@pytest.mark.parametrize("part", ["serving", "training"])
def test_class_is_uncertain_if_drift_could_change_it(part):
    for joules in range(3, 40):
        comparison = build_comparison(build_pair(**{part: (10, joules)}))
        reachable_classes = {
            build_comparison(build_pair(**{part: (10, joules * factor)}), drift=0).eco_class
            for factor in (1 / 1.5, 0.8, 1, 1.2, 1.5)
        }
        assert comparison.in_doubt == (len(reachable_classes) > 1)


def test_repeats_use_their_own_interval():
    pairs = [build_pair((1, 2), (10, 30 + seed), seed=seed) for seed in range(3)]
    assert build_comparison(*pairs) == build_comparison(*pairs, drift=0)


@pytest.mark.parametrize("is_saved_interleaved", [False, True])
@pytest.mark.parametrize("is_interleaved", [False, True])
def test_limit_includes_drift_if_either_run_is_sequential(
    build_gates, is_saved_interleaved, is_interleaved
):
    saved_ratio = Estimate.exact(2) if is_saved_interleaved else None
    gates = build_gates(build_pair((10, 20), ratio=saved_ratio))
    limit = 1.1 if is_saved_interleaved and is_interleaved else 1.65
    for factor, should_fail in ((limit, False), (limit + 0.01, True)):
        ratio = Estimate.exact(2 * factor) if is_interleaved else None
        result = evaluate_pairs(gates, build_pair((10, 20 * factor), ratio=ratio))
        change = result.comparisons[0].drift
        assert (bool(result.failures), change.undecided) == (should_fail, False)
        assert change.carbon_limit == pytest.approx(limit - 1)
    assert f"above the limit of {limit - 1:+.1%}" in result.failures[0]


def test_each_part_has_its_own_limit(build_gates):
    pair = build_pair((10, 20), (10, 30), Estimate.exact(2))
    change = evaluate_pairs(build_gates(pair), pair).comparisons[0].drift
    assert (change.carbon_limit, change.training_limit) == pytest.approx((0.1, 0.65))


@pytest.mark.parametrize(
    ("baseline_training", "is_user_supplied", "should_fail"),
    [(10, True, True), (10, False, False), (0, True, True), (0, False, False)],
)
def test_user_supplied_training_has_no_drift_allowance(
    build_gates, baseline_training, is_user_supplied, should_fail
):
    saved, current = (
        build_pair((1, 1), (baseline_training, joules), training_given=is_user_supplied)
        for joules in (30, 36)
    )
    assert bool(evaluate_pairs(build_gates(saved), current).failures) == should_fail


def test_repeats_replace_the_drift_allowance_with_their_interval(build_gates):
    def build_repeats(*trainings):
        return [
            build_pair(training=(10, joules), seed=seed, pooled=True)
            for seed, joules in enumerate(trainings)
        ]

    gates = build_gates(*build_repeats(29.9, 30, 30.1))
    assert evaluate_pairs(gates, *build_repeats(35.9, 36, 36.1)).failures
    assert not evaluate_pairs(gates, *build_repeats(30, 36, 42)).failures
    assert evaluate_pairs(gates, *build_repeats(20, 55, 90)).failures


def test_unchanged_repeats_never_fail_where_the_tolerance_alone_passes(build_gates):
    generator = random.Random(0)

    def build_repeats():
        return [
            build_pair(training=(10, generator.uniform(24, 36)), seed=seed, pooled=True)
            for seed in range(3)
        ]

    outcomes = set()
    for _ in range(100):
        saved, current = build_repeats(), build_repeats()
        all_gates = build_gates(*saved, drift="0"), build_gates(*saved)
        outcomes.add(tuple(bool(evaluate_pairs(gates, *current).failures) for gates in all_gates))
    assert (True, False) in outcomes
    assert (False, True) not in outcomes


def test_drift_requests_no_more_samples_and_is_not_noise(build_gates):
    pair = build_pair((10, 20), (10, 30), Estimate(2, 1.99, 2.01))
    sequential_pair = build_pair((10, 20), (10, 30))
    gates, limits = build_gates(sequential_pair), Limits(fail_above=3.2)
    for comparison in map(build_comparison, (pair, sequential_pair)):
        assert comparison.rcti_interval[0] < 3.2 < comparison.rcti_interval[1]
        assert not gates.is_undecided([comparison], limits)
        assert gates.find_noisy_tests(Run(comparisons=(comparison,))) == []
    noisy = build_comparison(build_pair((10, 20), (10, 30), Estimate(2, 1.7, 2.3)))
    assert gates.is_undecided([noisy], limits)
    assert gates.find_noisy_tests(Run(comparisons=(noisy,))) == [noisy.test]


@pytest.mark.parametrize(
    ("joules", "drift", "expected_code"),
    [(14, "0", 1), (14, "50%", 0), (16, "50%", 1), (28, "200%", 0), (31, "200%", 1)],
)
def test_fail_above_ignores_a_change_inside_the_drift(suite, joules, drift, expected_code):
    suite.pair(robust=(joules, 0.5), marker="fail_above=1")
    assert suite.run(f"--rcti-drift={drift}").ret == expected_code


@pytest.mark.parametrize(
    ("drift", "trainings", "expected_code"),
    [
        ("50%", (100, 490), 0),
        ("50%", (100, 600), 1),
        ("50%", (260, 780), 1),
        ("200%", (260, 780), 0),
        ("0", (100, 340), 1),
    ],
)
def test_command_gives_the_plugins_result(suite, drift, trainings, expected_code):
    suite.pytester.makeini(f"[pytest]\nrcti_drift = {drift}")
    suite.write(TRAINING_SUITE.format((100, 300)))
    suite.run(SAVE)
    suite.write(TRAINING_SUITE.format(trainings))
    assert suite.run(COMPARE).ret == expected_code
    plugin_run = load("run.json")
    suite.run()
    assert main(["compare", "run.json", "ref.json", "-o", "command.json"]) == expected_code
    command_run = load("command.json")
    assert command_run.comparisons == plugin_run.comparisons
    for actual, expected in zip(command_run.measurements, plugin_run.measurements, strict=True):
        assert actual.failures == expected.failures


def test_command_option_overrides_the_runs_drift(suite):
    suite.pair()
    suite.run(SAVE, DRIFT)
    suite.pair(robust=(28, 0.75))
    suite.run(DRIFT)
    assert main(["compare", "run.json", "ref.json"]) == 0
    assert main(["compare", "run.json", "ref.json", "--drift=10%"]) == 1


@pytest.mark.parametrize(("joules", "expected_code"), [(33, 0), (34, 1)])
def test_reference_without_a_stored_drift_gets_the_allowance(suite, joules, expected_code):
    shutil.copy(Path(__file__).parents[1] / "data" / "version-1.json", suite.path / "ref.json")
    source = f"""
        def test_standard(rcti): run(rcti, 10, {{"pgd-0.1": 0.5, "pgd-0.3": 0}})
        @pytest.mark.rcti(baseline="test_standard")
        def test_adversarial(rcti): run(rcti, {joules}, {{"pgd-0.1": 0.75, "pgd-0.3": 0.5}})
    """
    suite.write(source, name="test_model")
    result = suite.run(COMPARE, DRIFT)
    assert result.ret == expected_code
    assert ("+65.0% (--rcti-carbon-tolerance=10% and --rcti-drift=50%" in result.text) == bool(
        expected_code
    )


@pytest.mark.parametrize("text", ["50", "-1%", "much", "1e300%"])
def test_invalid_drift_is_a_usage_error(suite, text):
    suite.pair()
    result = suite.run(f"--rcti-drift={text}")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    assert "--rcti-drift" in result.text


def test_compare_function_gives_the_plugins_result(suite):
    suite.write(TRAINING_SUITE.format((100, 200)))
    suite.run(DRIFT)
    (expected,) = load("run.json").comparisons
    actual = compare(baseline=(100, 0.5), robust=(200, 0.75), drift="50%")
    assert actual.carbon_interval == pytest.approx(expected.carbon_interval)
    assert actual.rcti_interval == pytest.approx(expected.rcti_interval)
    assert actual.in_doubt is expected.in_doubt is True


def test_compare_function_defaults_to_the_meters_drift(monkeypatch):
    monkeypatch.setattr(MeterContext, "active_contexts", [])
    with measure(meter="cpu-time") as block:
        sum(range(10**6))
    assert compare(baseline=(block, 0.5), robust=(block, 0.75)).machine_drift == 0.5
    assert compare(baseline=(1, 0.5), robust=(2, 0.75)).carbon_interval is None
