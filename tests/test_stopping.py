"""The ratio estimate and the stopping rule, on simulated samples whose true ratio is known."""

import itertools
import random

import pytest

from pytest_rcti.measurement.ratio import BLOCK_SIZE, estimate_sampled_ratio
from pytest_rcti.measurement.stopping import Budget

SECONDS_PER_PAIR = 0.03


def simulate_pair(draw_robust, draw_baseline, budget, is_undecided=False):
    robust, baseline = [], []
    while True:
        for _ in range(2):
            robust.append(2 * draw_robust())
            baseline.append(draw_baseline())
        elapsed = len(baseline) * SECONDS_PER_PAIR
        if budget.has_enough_pairs(len(baseline), elapsed):
            ratio = estimate_sampled_ratio(robust, baseline)
            may_stop = budget.may_stop(ratio, elapsed) and not is_undecided
            if may_stop or budget.must_stop(ratio, elapsed):
                return ratio, elapsed


def create_noise(generator, spread, spike_probability=0, process_spread=0):
    def generate():
        while True:
            process_bias = generator.lognormvariate(0, process_spread)
            for _ in range(BLOCK_SIZE):
                spike = 2 if generator.random() < spike_probability else 1
                yield process_bias * spike * generator.lognormvariate(0, spread)

    return generate().__next__


@pytest.mark.parametrize(
    "noise", [(0.01,), (0.03,), (0.1,), (0.01, 0.1), (0.1, 0.1), (0.01, 0, 0.03)], ids=str
)
def test_interval_covers_truth_despite_optional_stopping(noise):
    generator = random.Random(0)
    ratios = [
        simulate_pair(create_noise(generator, *noise), create_noise(generator, *noise), Budget())[0]
        for _ in range(300)
    ]
    assert sum(low <= 2 <= high for (_, low, high), *_ in ratios) >= 0.93 * len(ratios)


@pytest.mark.parametrize("cycle", [[1, 1, 3, 3], [1] * 19 + [21], [1] * 9 + [1.2]], ids=str)
def test_ratio_of_uneven_samples_is_that_of_their_means(cycle):
    robust = list(itertools.islice(itertools.cycle(cycle), 40))
    ratio = estimate_sampled_ratio(robust, [1] * 40)
    assert ratio.estimate.value == pytest.approx(sum(cycle) / len(cycle))


@pytest.mark.parametrize(
    ("budget", "is_undecided", "expected_seconds"),
    [
        (Budget(3), False, 3),
        (Budget(3, is_gated=True), True, 15),
        (Budget(3, is_saving=True), False, 15),
    ],
)
def test_noisy_pair_gets_more_time_only_for_a_gate(budget, is_undecided, expected_seconds):
    draw = create_noise(random.Random(0), 0.5)
    _, elapsed = simulate_pair(draw, draw, budget, is_undecided)
    assert elapsed == pytest.approx(expected_seconds, abs=0.13)


@pytest.mark.parametrize(("is_saving", "precision"), [(False, 0.05), (True, 0.015)])
def test_reference_is_sampled_to_a_finer_precision(is_saving, precision):
    draw = create_noise(random.Random(0), 0.07)
    ratio, elapsed = simulate_pair(draw, draw, Budget(3, is_saving=is_saving))
    assert precision / 1.5 < ratio.sampling_error <= precision
    assert (elapsed > 2) == is_saving
