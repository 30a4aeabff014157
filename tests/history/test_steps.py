"""Step detection in one series."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_rcti.comparison.steps import MIN_SEGMENT_LENGTH, find_steps


def find_indices(values):
    return [step.first_index for step in find_steps(values, min_step=0.03, alpha=0.03)]


@pytest.mark.parametrize(
    ("values", "expected_indices"),
    [
        pytest.param([], [], id="empty"),
        pytest.param([0] * 30, [], id="constant"),
        pytest.param([0] * 3 + [0.1] * 3, [3], id="shortest"),
        pytest.param([0] * 10 + [-0.1] * 10, [10], id="decrease"),
        pytest.param([0] * 10 + [0.02] * 10, [], id="below min_step"),
        pytest.param([0] * 10 + [5] + [0] * 10, [], id="one outlier"),
        pytest.param([0] * 10 + [1, 1] + [0] * 10, [], id="two outliers"),
        pytest.param([0] * 10 + [1, 1], [], id="too recent"),
        pytest.param([1, 1] + [0] * 10, [], id="leading outliers"),
        pytest.param([0] * 10 + [0.1] * 3 + [0] * 10, [10, 13], id="reverted"),
        pytest.param([0] * 5 + [0.1] * 5 + [0.2] * 5 + [3] * 5, [5, 10, 15], id="several"),
        pytest.param([0] * 4 + [9] + [0] * 4 + [0.1] * 6, [9], id="step after an outlier"),
        pytest.param([0] * 9 + [0.1, -0.3] + [0.1] * 6, [9], id="outlier after a step"),
        pytest.param([0] * 4 + [0.1] * 3 + [0.3] * 3, [4, 7], id="short history"),
        pytest.param([0, 0.1] * 15, [], id="alternating"),
    ],
)
def test_exact_series_gives_its_lasting_steps(values, expected_indices):
    assert find_indices(values) == expected_indices


def test_levels_exclude_outliers():
    (step,) = find_steps([1, 1, 1, 9, 1, 1, 2, 2, 2, 2], min_step=0.03, alpha=0.03)
    assert step == (6, 1, 2)


@pytest.mark.parametrize("noise", [0.01, 0.025])
def test_noisy_series_meets_the_detection_and_false_report_rates(noise):
    rng = np.random.default_rng(21)
    detected_count = false_count = 0
    for _ in range(200):
        values = rng.normal(0, noise, 30)
        values[rng.integers(30)] += 0.25
        false_count += bool(find_indices(values))
        step_index = rng.integers(5, 26)
        values[step_index:] += np.log(1.1)
        detected_count += any(abs(index - step_index) <= 1 for index in find_indices(values))
    assert detected_count >= 190
    assert false_count <= 10


@given(st.lists(st.floats(-50, 50), max_size=40))
def test_any_series_gives_separated_steps_of_at_least_min_step(values):
    steps = find_steps(values, min_step=0.03, alpha=0.03)
    bounds = [0, *(step.first_index for step in steps), len(values)]
    assert not steps or min(np.diff(bounds)) >= MIN_SEGMENT_LENGTH
    assert all(abs(step.after - step.before) > 0.0299 for step in steps)
