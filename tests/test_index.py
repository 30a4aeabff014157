import math

import pytest

from pytest_rcti import compare, lower_is_better
from pytest_rcti.comparison.index import classify, compute_rcti, compute_tradeoff_ratio

from .helpers import build_paired_run


@pytest.mark.parametrize(
    ("carbon", "robustness", "expected", "tradeoff_ratio"),
    [
        (0.5, 1.0, "eco-efficient", 0.5),
        (0.95, 1.0, "eco-neutral", 0.95),
        (1.05, 1.0, "eco-neutral", 1.05),
        (1.06, 1.0, "eco-costly", 1.06),
        (0.5, 0.0, "eco-critical", math.inf),
        (0.1, -0.5, "eco-critical", math.inf),
        (102 / 100 - 1, 0.001, "eco-ideal", 0),
        (98 / 100 - 1, 0.0, "eco-neutral", 0),
        (0.021, 0.0, "eco-critical", math.inf),
        (-0.01, -0.1, "eco-critical", math.inf),
        (-0.5, 0.1, "eco-ideal", 0),
        (-0.9, 0.0, "eco-ideal", 0),
        (-0.8, -0.2, "eco-efficient", 0.25 / 4),
        (-0.5, -0.5, "eco-neutral", 1),
        (-0.9, -1, "eco-costly", math.inf),
        (-0.2, -0.8, "eco-costly", 16),
    ],
)
def test_class_and_tradeoff_ratio_follow_the_signs(carbon, robustness, expected, tradeoff_ratio):
    assert classify(carbon, robustness) == expected
    assert compute_tradeoff_ratio(carbon, robustness) == pytest.approx(tradeoff_ratio)


def test_rcti_is_an_absolute_value():
    assert compute_rcti(-0.8, 0.2) == compute_rcti(0.8, -0.2) == 4
    assert compute_rcti(0.5, 0) is None


@pytest.mark.parametrize(
    ("baseline_score", "robust", "joules", "expected_rcti", "expected", "floor"),
    [
        (0, 0.86, 312, 0.247, "eco-efficient", 0.1),
        (0.002, 0.03, 1000, 32.1, "eco-costly", 0.1),
        (0, 0.86, 80, 0.0233, "eco-ideal", 0.1),
        (0, 0, 137, None, "eco-critical", None),
        (0.555, 0.035, 10.8, 0.952, "eco-costly", None),
        (lower_is_better(0.9), lower_is_better(0.1), 150, 0.5625, "eco-efficient", None),
        (lower_is_better(0.1), lower_is_better(0.4), 50, 1 / 6, "eco-costly", None),
        (0.05, 0.025, 200, 2, "eco-critical", None),
        (0.05, 2, 200, 1 / 39, "eco-efficient", None),
        ([0.0, 0.1, 0.05], [0.1, 0.2, 0.15], 200, 0.5, "eco-efficient", None),
        ([0] * 20, [1, 0] * 10, 200, 0.2, "eco-efficient", 0.1),
    ],
)
def test_floor_applies_only_to_improved_fractions(
    baseline_score, robust, joules, expected_rcti, expected, floor
):
    comparison = compare(baseline=(100, baseline_score), robust=(joules, robust))
    assert (comparison.rcti, comparison.eco_class, comparison.floor) == (
        expected_rcti and pytest.approx(expected_rcti, 2e-3),
        expected,
        floor,
    )


@pytest.mark.parametrize(("joules", "expected"), [(7.2e6, None), (1.8e6, "eco-ideal")])
def test_zero_baseline_without_a_floor_is_classified_by_signs(joules, expected):
    (comparison,) = build_paired_run(("a", (3.6e6, 0), (joules, 0.5)), floor=0).comparisons
    assert (comparison.robustness_change, comparison.rcti, comparison.eco_class) == (
        None,
        None,
        expected,
    )
    assert comparison.grams_per_point == pytest.approx(475 / 50 * (joules / 3.6e6 - 1))
    assert "robustness is 0" in comparison.reason


@pytest.mark.parametrize(
    ("joules", "is_uncertain"), [([19.9, 20, 20.1], False), ([12, 20, 28], True), ([20], False)]
)
def test_class_is_uncertain_when_the_interval_spans_a_boundary(joules, is_uncertain):
    (comparison,) = build_paired_run(("a", (10, 0.5), (joules, 0.75))).comparisons
    assert (comparison.eco_class, comparison.in_doubt) == ("eco-costly", is_uncertain)
    assert (
        (comparison.carbon_interval is None)
        == (comparison.rcti_interval is None)
        == (len(joules) == 1)
    )
