import numpy as np
import pytest
from scipy import stats

from pytest_rcti.comparison.statistics import Estimate, compute_t_quantile, estimate_outcome_mean

from .helpers import build_paired_run

TRIAL_COUNT = 600


def compute_coverage(truth, intervals):
    estimates = [Estimate.from_interval(0, interval) for interval in intervals]
    return np.mean([low <= truth <= high for _, low, high in estimates])


@pytest.mark.parametrize("degrees_of_freedom", [1, 2, 3, 4, 5, 9, 30, 10_000])
def test_t_quantile_matches_scipy(degrees_of_freedom):
    assert compute_t_quantile(degrees_of_freedom) == pytest.approx(
        stats.t.ppf(0.975, degrees_of_freedom), rel=5e-4
    )


@pytest.mark.parametrize("success_count", [0, 1, 37, 50])
def test_wilson_interval_matches_scipy(success_count):
    expected = stats.binomtest(success_count, 50).proportion_ci(method="wilson")
    assert estimate_outcome_mean([1] * success_count + [0] * (50 - success_count))[
        1:
    ] == pytest.approx(expected)


@pytest.mark.parametrize(("rounds", "max_coverage"), [(2, 1), (3, 1), (10, 0.99), (100, 0.99)])
def test_carbon_interval_covers_the_true_change(rounds, max_coverage):
    random = np.random.default_rng(0)

    def sample_joules(mean):
        return list(mean * random.gamma(100, 1 / 100, rounds))

    comparisons = [
        build_paired_run(("a", (sample_joules(10), 1), (sample_joules(30), 2))).comparisons[0]
        for _ in range(TRIAL_COUNT)
    ]
    assert (
        0.94
        <= compute_coverage(2, [comparison.carbon_interval for comparison in comparisons])
        <= max_coverage
    )


@pytest.mark.parametrize(
    ("baseline", "robust", "examples", "agreement"),
    [(0.5, 0.8, 200, 0.8), (0.7, 0.69, 200, 0.98), (0.1, 0.9, 100, 0), (0.6, 0.02, 100, 0.5)],
)
def test_robustness_and_rcti_intervals_cover_the_truth(baseline, robust, examples, agreement):
    random, comparisons = np.random.default_rng(0), []
    for _ in range(TRIAL_COUNT):
        first = random.random(examples)
        second = np.where(random.random(examples) < agreement, first, random.random(examples))
        joules = [list(mean * random.gamma(400, 1 / 400, 10)) for mean in (10, 30)]
        comparisons += build_paired_run(
            ("a", (joules[0], first < baseline), (joules[1], second < robust))
        ).comparisons
    change = robust / baseline - 1
    assert (
        0.93
        <= compute_coverage(change, [comparison.robustness_interval for comparison in comparisons])
        < 1
    )
    assert (
        compute_coverage(
            2 / abs(change),
            [comparison.rcti_interval for comparison in comparisons if comparison.rcti],
        )
        >= 0.93
    )


def test_pairing_narrows_the_interval():
    baseline, robust = [1] * 50 + [0] * 50, [1] * 55 + [0] * 45
    paired, crossed = (
        build_paired_run(("a", (10, baseline), (20, outcomes))).comparisons[0].robustness_interval
        for outcomes in (robust, robust[::2] + robust[1::2])
    )
    assert paired[1] - paired[0] < (crossed[1] - crossed[0]) / 2
