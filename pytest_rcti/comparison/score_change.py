"""The change in one score, for one pair or for all the repeats of a pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ..models import Comparison, Interval, Score, ScoreBasis
from .scores import Robustness
from .statistics import (
    Estimate,
    average_estimates,
    compute_correlation,
    compute_half_width,
    estimate_difference,
    estimate_ratio,
)


@dataclass(frozen=True)
class ScoreChange:
    """The robust test's score against the baseline's. A positive value is an improvement."""

    absolute: float
    relative: float | None = None  # None if the baseline scores 0 and no floor applies
    interval: Interval | None = None  # of `relative`
    floor: float | None = None  # set if it replaced the baseline's score as the divisor


def pool_scores(scores: Sequence[Score], is_fraction: bool) -> Score:
    """Return the mean over repeats, with an interval that covers examples and repeats."""
    if len(scores) == 1:
        return scores[0]
    half_width = compute_half_width([score.value for score in scores])
    mean = _average_scores(scores).widen(half_width, half_width)
    mean = mean.clamp(0, 1 if is_fraction else math.inf)
    counts = [score.examples for score in scores]
    examples = min(filter(None, counts)) if all(counts) else None
    return replace(scores[0], value=mean.value, interval=mean.to_interval(), examples=examples)


def build_score_basis(robust: Sequence[Robustness], baseline: Sequence[Robustness]) -> ScoreBasis:
    """Compare one score of the two sides, each given as its value in every repeat."""
    robust_mean, baseline_mean = (
        fmean(repeat.score.value for repeat in side) for side in (robust, baseline)
    )
    increase, relative = _estimate_increases_from_outcomes(robust, baseline)
    if len(robust) > 1:

        def add_repeat_error(estimate: Estimate | None, weight: float, divisor: float) -> Estimate:
            residuals = [
                robust_repeat.score.value - weight * baseline_repeat.score.value
                for robust_repeat, baseline_repeat in zip(robust, baseline, strict=True)
            ]
            half_width = compute_half_width(residuals) / divisor
            estimate = estimate or Estimate.exact((robust_mean - baseline_mean) / divisor)
            return estimate.widen(half_width, half_width)

        increase = add_repeat_error(increase, 1, 1).clamp(-baseline_mean)
        if baseline_mean:
            relative = add_repeat_error(relative, robust_mean / baseline_mean, baseline_mean)
            relative = relative.clamp(-1)
    sign = -1 if robust[0].score.lower_is_better else 1
    return ScoreBasis(
        _compute_improvement(robust_mean, baseline_mean, sign),
        all(repeat.is_fraction for repeat in (*robust, *baseline)),
        _orient_interval(increase, sign),
        _orient_interval(relative, sign),
    )


def estimate_saved_score_basis(comparison: Comparison) -> ScoreBasis:
    """Approximate the basis that an earlier release did not save, from the two sides' scores."""
    robust, baseline = (side.score for side in comparison.profiles)
    sign = -1 if robust.lower_is_better else 1
    increase = relative = None
    if robust.interval and baseline.interval:
        increase, relative = _estimate_increases([robust], [baseline], correlation=0)
    return ScoreBasis(
        _compute_improvement(robust.value, baseline.value, sign),
        max(robust.value, baseline.value) <= 1,
        _orient_interval(increase, sign),
        _orient_interval(relative, sign) if comparison.floor else comparison.robustness_interval,
    )


def compute_score_change(basis: ScoreBasis, baseline_value: float, floor: float) -> ScoreChange:
    """Return the relative change. `floor` is the minimum divisor for a fraction's improvement."""
    improvement = basis.improvement
    if improvement > 0 and baseline_value < floor and basis.are_fractions:
        estimate = Estimate.from_interval(improvement, basis.improvement_interval).scale(1 / floor)
        interval = basis.improvement_interval and estimate.to_interval()
        return ScoreChange(improvement, improvement / floor, interval, floor)
    if not baseline_value:
        return ScoreChange(improvement, None if improvement else 0.0)
    return ScoreChange(improvement, improvement / baseline_value, basis.relative_interval)


def _compute_improvement(value: float, baseline: float, sign: int) -> float:
    return 0.0 if math.isclose(value, baseline, rel_tol=1e-12) else sign * (value - baseline)


def _orient_interval(increase: Estimate | None, sign: int) -> Interval | None:
    if increase is None:
        return None
    # JSON cannot hold an infinite lower bound, so the negation uses the finite `bounds`.
    low, high = increase.bounds
    return increase.to_interval() if sign > 0 else (-high, -low)


def _estimate_increases_from_outcomes(
    robust: Sequence[Robustness], baseline: Sequence[Robustness]
) -> tuple[Estimate | None, Estimate | None]:
    """Both results are None unless every test has per-example outcomes."""
    if not all(repeat.outcomes for repeat in (*robust, *baseline)):
        return None, None
    correlation = fmean(
        compute_correlation(first.outcomes, second.outcomes)
        if len(first.outcomes) == len(second.outcomes)
        else 0
        for first, second in zip(robust, baseline, strict=True)
    )
    robust_scores, baseline_scores = (
        [repeat.score for repeat in side] for side in (robust, baseline)
    )
    return _estimate_increases(robust_scores, baseline_scores, correlation)


def _estimate_increases(
    robust: Sequence[Score], baseline: Sequence[Score], correlation: float
) -> tuple[Estimate, Estimate | None]:
    """Return the absolute increase, and the relative one unless the baseline scores 0."""
    robust_mean, baseline_mean = _average_scores(robust), _average_scores(baseline)
    increase = estimate_difference(robust_mean, baseline_mean, correlation)
    if not baseline_mean.value:
        return increase, None
    return increase, estimate_ratio(robust_mean, baseline_mean, correlation).shift(-1)


def _average_scores(scores: Sequence[Score]) -> Estimate:
    return average_estimates(
        [Estimate.from_interval(score.value, score.interval) for score in scores]
    )
